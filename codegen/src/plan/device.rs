//! What only the threads of a kernel can do.

use la_arena::{Arena, Idx};
use smallvec::{SmallVec, smallvec};
use syncut_ir::ScalarOp;

use super::MessageId;
use super::atom::{Atom, Reg};
use super::call::{Call, Calls, Func};
use super::instr::{Block, Instr, Nesting, Operation, walk};

/// A function that kernels call.
pub type DeviceFuncId = Idx<Func<DeviceOp>>;

/// An operation of device code.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum DeviceOp {
    /// Fetches one element.
    Load { dst: Reg, buffer: Reg, position: Atom },
    /// Writes one element.
    Store { buffer: Reg, position: Atom, value: Atom },
    /// Room for `count` elements. Running it again, in the same call, ends the old contents of `dst`.
    Reserve { dst: Reg, count: Atom, space: Space, unspecified: bool },
    /// Combines `value` into an element with an operation that the hardware has.
    Atomic { op: ScalarOp, buffer: Reg, position: Atom, value: Atom },
    /// Combines `value` into an element by compare-and-swap. `body` computes `new` from the two `operands`. It must be
    /// associative and commutative, since it may run again, and on the values of several threads first.
    Exchange { buffer: Reg, position: Atom, value: Atom, operands: [Reg; 2], body: Block<Self>, new: Atom },
    /// Runs `body` while no other thread runs one with the same key. If it `selects`, it loads a bin, chooses among scalars, and ends
    /// by storing all of the bin, so it may be tried out with no lock. A block's own bins may then have `locks` of their own, which start
    /// as zeros, and among which the key is a position.
    Locked { key: Atom, body: Block<Self>, selects: bool, locks: Option<Reg> },
    /// Has the host print the message with one value, at its next wait.
    Trace { message: MessageId, value: Atom },
    /// Runs a device function in this thread.
    Call(Call<Self>),
    /// At block level: shares `count` points among the threads. Thread `t` gets point `t`, if there are enough.
    /// If `joins`, a barrier follows.
    ParallelFor { index: Reg, count: Atom, body: Block<Self>, joins: bool },
    /// At block level: scans arrays in place. A barrier follows.
    Scan(Box<BlockScan>),
    /// At block level: waits for all the block's threads.
    Barrier,
}

/// A block that computes some scalars.
#[derive(Clone, Debug)]
pub struct Code {
    /// The instructions.
    pub body: Block<DeviceOp>,
    /// The scalars.
    pub results: Vec<Atom>,
}

/// Replaces each tuple of scalars in some arrays by the inclusive prefix within its segment.
#[derive(Clone, Debug)]
pub struct BlockScan {
    /// The buffers, one for each scalar of the tuple. The block has reserved them.
    pub arrays: Vec<Reg>,
    /// The elements in each.
    pub count: Atom,
    /// The elements in a segment.
    pub length: Atom,
    /// The operator's first operand.
    pub left: Vec<Reg>,
    /// Its second.
    pub right: Vec<Reg>,
    /// Combines them.
    pub operator: Code,
}

/// Where a kernel keeps an array of its own.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Space {
    /// In the thread's registers or stack. The count is constant.
    Local,
    /// The same, for each of a block's first `threads`. `stride` gets the distance from one thread's
    /// part to the next: 0 where each thread sees only its own.
    Private { threads: i64, stride: Reg },
    /// At this byte offset of the thread's share of the launch's scratch memory. Threads' elements are
    /// interleaved, and `stride` gets the distance from one to the next.
    Thread { offset: Atom, stride: Reg },
    /// At this byte offset of the block's shared memory.
    Block { offset: Atom },
    /// On the launch's heap, since only the thread knows the count. The elements of a warp's threads are interleaved
    /// if their counts are alike, and `stride` gets the distance from one to the next.
    Lanes { stride: Reg },
    /// On the launch's heap, in one piece: it grows in a loop, or a function may return it.
    /// If `is_fresh`, running the reservation again leaves the old array as it is, and takes new memory.
    Heap { is_fresh: bool },
}

/// What some device code may do besides computing and loading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// It writes elements.
    pub stores: bool,
    /// It has checks, or may exhaust the heap.
    pub may_fail: bool,
    /// It has traces.
    pub traces: bool,
    /// It reserves arrays, or the frames of a deep recursion, on the heap.
    pub uses_heap: bool,
}

impl Space {
    /// The heap, as most arrays use it.
    pub const HEAP: Self = Self::Heap { is_fresh: false };
}

impl Effects {
    const HEAP: Self = Self { stores: false, may_fail: true, traces: false, uses_heap: true };

    /// Those of some code, with all that it calls.
    pub fn of(code: &[Instr<DeviceOp>], funcs: &Arena<Func<DeviceOp>>) -> Self {
        let mut effects = Self::default();
        for instr in walk(code) {
            match instr {
                Instr::Op(DeviceOp::Store { .. } | DeviceOp::Atomic { .. } | DeviceOp::Exchange { .. }) => {
                    effects.stores = true;
                }
                Instr::Check { .. } => effects.may_fail = true,
                Instr::Op(DeviceOp::Trace { .. }) => effects.traces = true,
                Instr::Op(
                    DeviceOp::Reserve { space: Space::Lanes { .. } | Space::Heap { .. }, .. }
                    | DeviceOp::Call(Call { recursion: Some(_), .. }),
                ) => effects = effects.or(Self::HEAP),
                Instr::Op(DeviceOp::Call(call)) => effects = effects.or(funcs[call.func].effects),
                _ => {}
            }
        }
        effects
    }

    /// Those of doing both.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            stores: self.stores || other.stores,
            may_fail: self.may_fail || other.may_fail,
            traces: self.traces || other.traces,
            uses_heap: self.uses_heap || other.uses_heap,
        }
    }
}

/// Makes some code read what `replacement` gives for a scalar register, if it gives anything.
pub(crate) fn substitute(code: &mut Block<DeviceOp>, replacement: &dyn Fn(Reg) -> Option<Atom>) {
    for instr in code {
        for atom in instr.atoms_mut() {
            *atom = atom.reg().and_then(replacement).unwrap_or(*atom);
        }
        for nested in instr.blocks_mut() {
            syncut_ir::descend(|| substitute(nested, replacement));
        }
    }
}

impl Instr<DeviceOp> {
    /// The scalars that it reads itself, to replace them.
    pub(crate) fn atoms_mut(&mut self) -> Vec<&mut Atom> {
        self.atoms_mut_with(DeviceOp::atoms_mut)
    }
}

impl DeviceOp {
    pub(crate) fn atoms_mut(&mut self) -> Vec<&mut Atom> {
        match self {
            Self::Store { position, value, .. } | Self::Atomic { position, value, .. } => {
                vec![position, value]
            }
            Self::Exchange { position, value, new, .. } => vec![position, value, new],
            Self::Reserve {
                count, space: Space::Thread { offset, .. } | Space::Block { offset }, ..
            } => {
                vec![count, offset]
            }
            Self::Trace { value: atom, .. }
            | Self::Load { position: atom, .. }
            | Self::Reserve { count: atom, .. }
            | Self::Locked { key: atom, .. }
            | Self::ParallelFor { count: atom, .. } => vec![atom],
            Self::Call(call) => call.args.iter_mut().collect(),
            Self::Scan(scan) => {
                [&mut scan.count, &mut scan.length].into_iter().chain(&mut scan.operator.results).collect()
            }
            Self::Barrier => Vec::new(),
        }
    }
}

impl Nesting for DeviceOp {
    fn body(&self) -> Option<&Block<Self>> {
        match self {
            Self::Exchange { body, .. } | Self::Locked { body, .. } | Self::ParallelFor { body, .. } => {
                Some(body)
            }
            Self::Scan(scan) => Some(&scan.operator.body),
            _ => None,
        }
    }

    fn body_mut(&mut self) -> Option<&mut Block<Self>> {
        match self {
            Self::Exchange { body, .. } | Self::Locked { body, .. } | Self::ParallelFor { body, .. } => {
                Some(body)
            }
            Self::Scan(scan) => Some(&mut scan.operator.body),
            _ => None,
        }
    }
}

impl Operation for DeviceOp {
    fn operands(&self) -> SmallVec<[Atom; 4]> {
        match *self {
            Self::Load { buffer, position, .. } => smallvec![buffer.into(), position],
            Self::Store { buffer, position, value } | Self::Atomic { buffer, position, value, .. } => {
                smallvec![buffer.into(), position, value]
            }
            Self::Exchange { buffer, position, value, new, .. } => {
                smallvec![buffer.into(), position, value, new]
            }

            Self::Reserve {
                count, space: Space::Thread { offset, .. } | Space::Block { offset }, ..
            } => {
                smallvec![count, offset]
            }
            Self::Locked { key, locks: Some(locks), .. } => smallvec![key, locks.into()],
            Self::Reserve { count: atom, .. }
            | Self::Trace { value: atom, .. }
            | Self::Locked { key: atom, .. }
            | Self::ParallelFor { count: atom, .. } => smallvec![atom],
            Self::Call(ref call) => call.args[..].into(),
            Self::Scan(ref scan) => {
                let arrays = scan.arrays.iter().map(|&array| array.into());
                arrays.chain([scan.count, scan.length]).chain(scan.operator.results.iter().copied()).collect()
            }
            Self::Barrier => SmallVec::new(),
        }
    }

    fn results(&self) -> SmallVec<[Reg; 2]> {
        match *self {
            Self::Reserve {
                dst,
                space: Space::Private { stride, .. } | Space::Thread { stride, .. } | Space::Lanes { stride },
                ..
            } => {
                smallvec![dst, stride]
            }
            Self::Load { dst, .. } | Self::Reserve { dst, .. } | Self::ParallelFor { index: dst, .. } => {
                smallvec![dst]
            }
            Self::Exchange { operands, .. } => operands.into(),
            Self::Scan(ref scan) => scan.left.iter().chain(&scan.right).copied().collect(),
            Self::Call(ref call) => call.results[..].into(),
            _ => SmallVec::new(),
        }
    }
}

impl Calls for DeviceOp {
    fn call(&self) -> Option<&Call<Self>> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }

    fn call_mut(&mut self) -> Option<&mut Call<Self>> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }
}
