//! The instructions of host code and of kernels.

use la_arena::Arena;
use smallvec::SmallVec;
use syncut_ir::{Origin, Scalar, ScalarOp, descend};

use super::{Kernel, KernelId, LiteralId, MessageId, Reg, RegionId, RoutineId};

/// A register or a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    /// A register.
    Reg(Reg),
    /// A constant.
    Const(Scalar),
}

impl Atom {
    /// The index 0.
    pub const ZERO: Self = Self::index(0);
    /// The index 1.
    pub const ONE: Self = Self::index(1);

    /// A constant size or position.
    pub const fn index(value: i64) -> Self {
        Self::Const(Scalar::from_bits(syncut_ir::PrimType::I64, value as u64))
    }

    /// The register, unless this is a constant.
    pub fn reg(self) -> Option<Reg> {
        match self {
            Self::Reg(reg) => Some(reg),
            Self::Const(_) => None,
        }
    }

    /// The value of a constant integer or truth value.
    pub fn known(self) -> Option<i64> {
        match self {
            Self::Reg(_) => None,
            Self::Const(value) => Some(value.as_i64()),
        }
    }
}

impl From<Reg> for Atom {
    fn from(reg: Reg) -> Self {
        Self::Reg(reg)
    }
}

/// Instructions, in order.
pub type Block = Vec<Instr>;

/// One step. Positions and counts are `i64`, and count elements.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Instr {
    /// Scalar arithmetic. Operands past the operation's arity are constants.
    Compute { dst: Reg, op: ScalarOp, args: [Atom; 3] },
    /// Copies a scalar, or a buffer's handle.
    Set { dst: Reg, src: Atom },
    /// Runs the first arm whose condition holds, or else `otherwise`.
    If { arms: Vec<(Atom, Block)>, otherwise: Block },
    /// Runs `body` with `index` from 0 up to `count`.
    For { index: Reg, count: Atom, body: Block, origin: Origin },
    /// Runs `body` as long as `condition` holds.
    While { condition: Atom, body: Block, origin: Origin },
    /// Fails with the message unless `condition` holds.
    Check { condition: Atom, message: MessageId, values: Vec<Atom> },
    /// Prints the message with one value.
    Trace { message: MessageId, value: Atom },

    /// Host: a fresh buffer for an array of this shape. Reading an `unspecified` one is no mistake.
    Alloc { dst: Reg, shape: Vec<Atom>, unspecified: bool },
    /// Host: the buffer of a constant array, which must not be written.
    Literal { dst: Reg, literal: LiteralId },
    /// Host: drops a handle. The buffer goes back to the pool with its last one.
    Release(Reg),
    /// Host: starts one transfer of some elements. Their registers are set by the next `Await`.
    Fetch(Vec<Read>),
    /// Host: waits for every transfer that was started, if there is one. This is a sync.
    Await,
    /// Host: waits for the device and prints the message with a row-major array. This is a sync.
    TraceArray { message: MessageId, buffer: Reg, position: Atom, shape: Vec<Atom> },
    /// Host: starts a kernel, which gets the current values of its parameters.
    Launch(KernelId),
    /// Host: runs a routine.
    Call { routine: RoutineId, args: Vec<Atom>, results: Vec<Reg> },
    /// Host: has the device run a region and waits for it, which is a sync; or else runs `host`, which
    /// does the same.
    Region { region: RegionId, host: Block },

    /// Device: fetches one element.
    Load { dst: Reg, buffer: Reg, position: Atom },
    /// Device: writes one element.
    Store { buffer: Reg, position: Atom, value: Atom },
    /// Device: room for `count` elements. Running it again for the same `dst` ends the old contents.
    Reserve { dst: Reg, count: Atom, space: Space, unspecified: bool },
    /// Device: combines `value` into an element with an operation that the hardware has.
    Atomic { op: ScalarOp, buffer: Reg, position: Atom, value: Atom },
    /// Device: atomically replaces an element, `old`, with `new`, which `body` computes. It may run again.
    Exchange { buffer: Reg, position: Atom, old: Reg, body: Block, new: Atom },
    /// Device: runs `body` while no other thread runs one with the same key.
    Locked { key: Atom, body: Block },
    /// Block: shares `count` points among the threads. Thread `t` gets point `t`, if there are enough.
    /// If `joins`, a barrier follows.
    Spread { index: Reg, count: Atom, body: Block, joins: bool },
    /// Block: waits for all its threads.
    Barrier,
}

/// An element that the host wants.
#[derive(Clone, Debug)]
pub struct Read {
    /// Where it goes.
    pub dst: Reg,
    /// The buffer that has it.
    pub buffer: Reg,
    /// Its position there.
    pub position: Atom,
    /// The statement that reads it.
    pub origin: Origin,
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
    /// On the launch's heap, since only the thread knows the count.
    Heap,
}

impl Read {
    /// The most elements in one transfer.
    pub const MOST_AT_ONCE: usize = 32;
}

impl Instr {
    /// The blocks nested directly inside.
    pub fn blocks(&self) -> SmallVec<[&Block; 2]> {
        match self {
            Self::If { arms, otherwise } => arms.iter().map(|(_, arm)| arm).chain([otherwise]).collect(),
            Self::For { body, .. }
            | Self::While { body, .. }
            | Self::Region { host: body, .. }
            | Self::Exchange { body, .. }
            | Self::Locked { body, .. }
            | Self::Spread { body, .. } => [body].into_iter().collect(),
            _ => SmallVec::new(),
        }
    }

    /// [`Self::blocks`], to change them.
    pub fn blocks_mut(&mut self) -> SmallVec<[&mut Block; 2]> {
        match self {
            Self::If { arms, otherwise } => arms.iter_mut().map(|(_, arm)| arm).chain([otherwise]).collect(),
            Self::For { body, .. }
            | Self::While { body, .. }
            | Self::Region { host: body, .. }
            | Self::Exchange { body, .. }
            | Self::Locked { body, .. }
            | Self::Spread { body, .. } => [body].into_iter().collect(),
            _ => SmallVec::new(),
        }
    }

    /// The registers that the instruction reads, apart from those of nested blocks and launched kernels.
    pub fn reads(&self) -> impl Iterator<Item = Reg> + use<> {
        let of = |atoms: &[Atom]| SmallVec::<[Atom; 4]>::from_slice(atoms);
        let atoms = match self {
            Self::Compute { args, .. } => of(args),
            Self::Set { src: atom, .. }
            | Self::For { count: atom, .. }
            | Self::While { condition: atom, .. }
            | Self::Trace { value: atom, .. }
            | Self::Locked { key: atom, .. }
            | Self::Spread { count: atom, .. } => of(&[*atom]),
            Self::If { arms, .. } => arms.iter().map(|&(condition, _)| condition).collect(),
            Self::Check { condition, values, .. } => values.iter().chain([condition]).copied().collect(),
            Self::Alloc { shape: atoms, .. } | Self::Call { args: atoms, .. } => of(atoms),
            Self::Fetch(reads) => reads.iter().flat_map(|read| [read.buffer.into(), read.position]).collect(),
            Self::Load { buffer, position, .. } => of(&[(*buffer).into(), *position]),
            Self::TraceArray { buffer, position, shape, .. } => {
                shape.iter().copied().chain([(*buffer).into(), *position]).collect()
            }
            Self::Store { buffer, position, value }
            | Self::Atomic { buffer, position, value, .. }
            | Self::Exchange { buffer, position, new: value, .. } => {
                of(&[(*buffer).into(), *position, *value])
            }
            Self::Reserve {
                count, space: Space::Thread { offset, .. } | Space::Block { offset }, ..
            } => of(&[*count, *offset]),
            Self::Reserve { count, .. } => of(&[*count]),
            Self::Literal { .. }
            | Self::Release(_)
            | Self::Launch(_)
            | Self::Region { .. }
            | Self::Barrier
            | Self::Await => of(&[]),
        };
        atoms.into_iter().filter_map(Atom::reg)
    }

    /// [`Self::reads`] for host code: with what a launch reads.
    pub fn inputs(&self, kernels: &Arena<Kernel>) -> SmallVec<[Reg; 8]> {
        match self {
            Self::Launch(kernel) => kernels[*kernel].inputs().collect(),
            _ => self.reads().collect(),
        }
    }

    /// The registers that the instruction writes, apart from those of nested blocks.
    pub fn writes(&self) -> SmallVec<[Reg; 2]> {
        match self {
            Self::Reserve {
                dst,
                space: Space::Private { stride, .. } | Space::Thread { stride, .. },
                ..
            } => [*dst, *stride].into(),
            Self::Compute { dst, .. }
            | Self::Set { dst, .. }
            | Self::Alloc { dst, .. }
            | Self::Literal { dst, .. }
            | Self::Load { dst, .. }
            | Self::Reserve { dst, .. }
            | Self::For { index: dst, .. }
            | Self::Spread { index: dst, .. }
            | Self::Exchange { old: dst, .. } => [*dst].into_iter().collect(),
            Self::Fetch(reads) => reads.iter().map(|read| read.dst).collect(),
            Self::Call { results, .. } => results.iter().copied().collect(),
            _ => SmallVec::new(),
        }
    }

    /// Visits the instructions of a block, each before those nested inside it.
    pub fn walk<'a>(block: &'a [Self], visit: &mut impl FnMut(&'a Self)) {
        for instr in block {
            visit(instr);
            instr.blocks().into_iter().for_each(|nested| descend(|| Self::walk(nested, visit)));
        }
    }

    /// Whether some instruction of a block, or nested inside it, passes a test.
    pub fn any(block: &[Self], test: impl Fn(&Self) -> bool) -> bool {
        let mut found = false;
        Self::walk(block, &mut |instr| found |= test(instr));
        found
    }

    /// Whether the instruction itself can make a kernel fail.
    pub fn may_fail(&self) -> bool {
        matches!(self, Self::Check { .. } | Self::Reserve { space: Space::Heap, .. })
    }
}
