//! What only the host can do.

use la_arena::Idx;
use smallvec::{SmallVec, smallvec};
use syncut_ir::Origin;

use super::atom::{Atom, Reg};
use super::call::{Call, Calls, Func};
use super::instr::{Block, Nesting, Operation};
use super::{KernelId, LiteralId, MessageId, RegionId};

/// A host function of a plan.
pub type HostFuncId = Idx<Func<HostOp>>;

/// A sync site: an operation at which the host may wait for the device. No two have the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub(super) u32);

/// An operation of host code.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum HostOp {
    /// A fresh buffer for an array of this shape. Reading an `unspecified` one is no mistake. It may be one of those that
    /// the next launch can write it `over`, if nothing else holds that.
    Alloc { dst: Reg, shape: Vec<Atom>, unspecified: bool, over: Vec<DyingInput> },
    /// The buffer of a constant array, which must not be written.
    Literal { dst: Reg, literal: LiteralId },
    /// Drops a handle, if the register has one. The buffer goes back to the pool with its last.
    Release(Reg),
    /// Starts one transfer of some elements. Their registers are set by the next `Await`.
    Fetch { site: SiteId, reads: Vec<Read> },
    /// Waits for every transfer that was started, if there is one.
    Await(SiteId),
    /// Prints the message with one value, after whatever kernels have to report.
    Trace { site: SiteId, message: MessageId, value: Atom },
    /// Waits for the device, and prints the message with a row-major array.
    TraceArray { site: SiteId, message: MessageId, buffer: Reg, position: Atom, shape: Vec<Atom> },
    /// Starts a kernel. `args` is derived: it is the kernel's [`super::Kernel::inputs`].
    Launch { kernel: KernelId, args: Vec<Reg> },
    /// Runs a host function.
    Call(Call<Self>),
    /// Has the device run a region and waits for it, or else runs `fallback`, which does the same.
    Region { site: SiteId, region: RegionId, fallback: Block<Self> },
    /// In the body of a `while` loop, after its last read. It changes nothing, and the host may pass it by.
    Foresee(Box<Foresight>),
}

/// A buffer that a launch is the last to use, and of which each point only reads one element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DyingInput {
    /// The buffer.
    pub buffer: Reg,
    /// How far that element is past the point's number. The buffer can only be written over if this is zero.
    pub offset: Atom,
}

/// How the host can start a loop's next iteration before it has the condition.
#[derive(Clone, Debug)]
pub struct Foresight {
    /// A buffer of one truth value. Those launches do nothing unless it is true.
    pub flag: Reg,
    /// Has the device store the condition there.
    pub test: Block<HostOp>,
    /// How many instructions at the start of the body need nothing of the read.
    pub prefix: usize,
    /// The position in the body of the wait for it.
    pub wait: usize,
    /// The registers that the prefix changes.
    pub written: Vec<Reg>,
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

impl Read {
    /// The most elements in one transfer.
    pub const MOST_AT_ONCE: usize = 32;
}

impl HostOp {
    /// Its sync site, if it can wait.
    pub fn site(&self) -> Option<SiteId> {
        match *self {
            Self::Fetch { site, .. }
            | Self::Await(site)
            | Self::Trace { site, .. }
            | Self::TraceArray { site, .. }
            | Self::Region { site, .. } => Some(site),
            _ => None,
        }
    }
}

impl Nesting for HostOp {
    fn body(&self) -> Option<&Block<Self>> {
        match self {
            Self::Region { fallback, .. } => Some(fallback),
            Self::Foresee(foresight) => Some(&foresight.test),
            _ => None,
        }
    }

    fn body_mut(&mut self) -> Option<&mut Block<Self>> {
        match self {
            Self::Region { fallback, .. } => Some(fallback),
            Self::Foresee(foresight) => Some(&mut foresight.test),
            _ => None,
        }
    }
}

impl Operation for HostOp {
    fn operands(&self) -> SmallVec<[Atom; 4]> {
        match self {
            Self::Alloc { shape, over, .. } => shape
                .iter()
                .copied()
                .chain(over.iter().flat_map(|input| [input.buffer.into(), input.offset]))
                .collect(),
            Self::Call(call) => call.args[..].into(),
            Self::Fetch { reads, .. } => {
                reads.iter().flat_map(|read| [read.buffer.into(), read.position]).collect()
            }
            Self::Trace { value, .. } => smallvec![*value],
            Self::TraceArray { buffer, position, shape, .. } => {
                shape.iter().copied().chain([(*buffer).into(), *position]).collect()
            }
            Self::Launch { args, .. } => args.iter().map(|&arg| arg.into()).collect(),
            Self::Literal { .. }
            | Self::Release(_)
            | Self::Await(_)
            | Self::Region { .. }
            | Self::Foresee(_) => SmallVec::new(),
        }
    }

    fn results(&self) -> SmallVec<[Reg; 2]> {
        match self {
            Self::Alloc { dst, .. } | Self::Literal { dst, .. } => smallvec![*dst],
            Self::Fetch { reads, .. } => reads.iter().map(|read| read.dst).collect(),
            Self::Call(call) => call.results[..].into(),
            _ => SmallVec::new(),
        }
    }
}

impl Calls for HostOp {
    fn call(&self) -> Option<&Call<Self>> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }

    fn call_mut(&mut self) -> Option<&mut Call<Self>> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }
}
