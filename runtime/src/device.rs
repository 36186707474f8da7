//! What the executor needs from a device.

use std::time::Duration;

use syncut_codegen::plan::{Atom, Form, KernelId, MessageId, Reached, Reg, RegionId, slot};
use syncut_ir::{PrimType, ScalarOp};

use crate::error::Ran;

/// A device that runs the kernels of one plan, in the order in which they are launched.
pub(crate) trait Device {
    /// A handle on device memory, which goes back to the device's pool with the last clone.
    /// Only the device can see what is in it.
    type Buffer: Clone + 'static;
    /// A region and its arena, from its first launch until it is done.
    type Visit;

    fn allocate(&mut self, element: PrimType, count: u64, unspecified: bool) -> Ran<Self::Buffer>;

    /// A buffer with these elements, in their little-endian form. This waits.
    fn upload(&mut self, element: PrimType, bytes: &[u8]) -> Ran<Self::Buffer>;

    /// A fresh buffer with `count` elements of another, which must be inside it. This does not wait.
    fn copy(&mut self, start: Place<'_, Self::Buffer>, count: u64) -> Ran<Self::Buffer>;

    /// Starts a kernel, and says whether there was anything to do. This does not wait. If
    /// `may_be_cancelled`, the kernel must do nothing after a failure that has not been reported.
    fn launch(
        &mut self,
        kernel: KernelId,
        registers: &Registers<Self::Buffer>,
        may_be_cancelled: bool,
    ) -> Ran<bool>;

    /// Starts one transfer of some elements to the host, with a kernel if there are several. This does
    /// not wait. Each must be inside its buffer.
    fn fetch(&mut self, elements: &[Place<'_, Self::Buffer>]) -> Ran<()>;

    /// Waits for the transfers that were started, and adds their words to `fetched` in order. With
    /// `everything`, or if a kernel has failed, it also waits for the kernels that were launched after them.
    fn wait(&mut self, everything: bool, fetched: &mut Vec<u64>) -> Ran<Report>;

    /// Waits for all that was launched, and fills `into` with the little-endian form of the elements from
    /// `start` on, unless a kernel has failed. They must be inside the buffer.
    fn download(&mut self, start: Place<'_, Self::Buffer>, into: &mut [u8]) -> Ran<Report>;

    /// The blocks in a region's grid, or why it can run no region in this shape.
    fn grid_blocks(&self, shape: Shape) -> Result<u64, &str>;

    /// Gets a region ready, compiling it if need be.
    fn visit(&mut self, entry: Entry) -> Ran<Self::Visit>;

    /// How long it has spent so far on compiling and loading regions.
    fn loading_time(&self) -> Duration;

    /// Gives the arena this many free bytes, in place of those that it has left.
    fn extend(&mut self, visit: &mut Self::Visit, bytes: u64) -> Ran<()>;

    /// Starts or resumes a region with one launch, and waits for it. If it is done, its outputs are set.
    /// Also gives the number of barriers that it passed. [`crate::RunError::NoDevice`] means that the driver
    /// would not launch it, and that nothing has happened.
    fn run_region(
        &mut self,
        visit: &mut Self::Visit,
        registers: &mut Registers<Self::Buffer>,
        may_be_cancelled: bool,
    ) -> Ran<(Report, Ending, u64)>;

    /// The number of elements in a buffer.
    fn length(buffer: &Self::Buffer, element: PrimType) -> u64;

    /// Whether another handle may be on the same memory.
    fn is_shared(buffer: &Self::Buffer) -> bool;

    /// Where a buffer is, if the device has addresses.
    fn address(buffer: &Self::Buffer) -> Option<u64>;

    /// Makes this the thread's device, after the caller may have used another.
    fn activate(&self) -> Ran<()>;

    /// The time that a GPU would have taken so far, if the device predicts that.
    fn clock(&self) -> Option<Duration>;

    /// Whether a kernel is known to have failed. This neither waits nor asks the device.
    fn has_failed(&self) -> bool;
}

/// A form of region, with its grid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    /// A persistent kernel with one block on each multiprocessor, which has the quickest barriers.
    Narrow,
    /// One with two. They keep more loads in flight, but have half the registers.
    Wide,
    Graph,
}

impl Shape {
    pub const ALL: [Self; 3] = [Self::Narrow, Self::Wide, Self::Graph];

    pub fn form(self) -> Form {
        if self == Self::Graph { Form::Graph } else { Form::Persistent }
    }

    /// The most blocks of a region's size on each multiprocessor.
    #[cfg(feature = "cuda")]
    pub fn blocks_per_processor(self) -> u32 {
        match self {
            Self::Narrow => 1,
            Self::Wide => 2,
            Self::Graph => syncut_codegen::cuda::abi::GRAPH_BLOCKS,
        }
    }
}

/// What a visit to a region starts with.
pub(crate) struct Entry {
    pub region: RegionId,
    pub reached: Reached,
    pub shape: Shape,
    pub arena_bytes: u64,
    /// How long each launch runs before it pauses.
    pub limit: Option<Duration>,
}

/// How a launch of a region ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Done,
    /// The arena lacks this many bytes.
    NeedsRoom(u64),
    Paused,
    /// The report says why.
    Failed,
}

/// The most elements that are on their way to the host at one time.
pub(crate) const MOST_IN_FLIGHT: usize = 1024;

/// An element in device memory.
pub(crate) struct Place<'a, Buffer> {
    pub buffer: &'a Buffer,
    pub element: PrimType,
    pub position: u64,
}

/// What kernels have had to say since the last wait.
#[derive(Default)]
pub(crate) struct Report {
    pub traces: Vec<(MessageId, u64)>,
    /// Whether there were more traces than the device could keep.
    pub traces_were_lost: bool,
    pub failure: Option<(MessageId, Vec<u64>)>,
}

/// The host's registers.
pub(crate) struct Registers<Buffer> {
    pub scalars: Vec<u64>,
    pub buffers: Vec<Option<Buffer>>,
}

impl<Buffer> Registers<Buffer> {
    pub fn bits(&self, atom: Atom) -> u64 {
        match atom {
            Atom::Reg(reg) => self.scalars[slot(reg)],
            Atom::Const(value) => value.bits(),
        }
    }

    pub fn compute(&mut self, dst: Reg, op: ScalarOp, args: [Atom; 3]) {
        let [a, b, c] = args.map(|arg| self.bits(arg));
        self.scalars[slot(dst)] = op.apply_bits(a, b, c);
    }

    pub fn index(&self, atom: Atom) -> i64 {
        self.bits(atom) as i64
    }

    /// A size, where a negative one counts as zero.
    pub fn size(&self, atom: Atom) -> u64 {
        self.index(atom).max(0) as u64
    }

    pub fn buffer(&self, reg: Reg) -> &Buffer {
        self.buffers[slot(reg)].as_ref().expect("a plan releases a buffer only after its last use")
    }
}
