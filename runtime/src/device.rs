//! What the executor needs from a device.

use std::sync::Arc;
use std::time::Duration;

use syncut_codegen::cuda::Build;
use syncut_codegen::cuda::abi::{CallSlot, Guard};
use syncut_codegen::plan::{
    Atom, CheckpointId, KernelId, MessageId, Plan, Reached, Reg, RegType, Region, RegionId, Shape, Supply,
    slot,
};
use syncut_ir::{PrimType, Scalar, ScalarOp};

use crate::error::{RunError, RunResult};
use crate::interrupt::Interrupt;
use crate::jit::{Need, Pending};
use crate::timing::Timestamp;

/// The least heap of a call that has only one try.
pub(crate) const AMPLE_HEAP_BYTES: u64 = 1 << 30;

/// A device that runs the kernels of one plan, in the order in which they are launched.
pub(crate) trait Device: Send {
    /// A handle on device memory, which goes back to the device's pool with the last clone.
    /// Only the device can see what is in it.
    type Buffer: Clone + Send + Sync + 'static;
    /// A region and its arena, from its first launch until it is done.
    type Visit;
    /// Whether its threads share a heap that cannot grow while they run.
    const HAS_HEAP: bool = false;

    /// Starts a call, which `may_repeat` if it is ready to be made again with a larger heap.
    fn begin_call(&mut self, _may_repeat: bool) {}

    /// The size of the heap, if that call has launched a kernel which uses it.
    fn heap_in_use(&self) -> Option<u64> {
        None
    }

    /// False unless a kernel has been found to have exhausted the heap, and there is room for a larger one.
    fn enlarge_heap(&mut self) -> bool {
        false
    }

    /// Has these kernels compiled side by side in the background.
    fn request_kernels(&mut self, _kernels: &[KernelId], _build: Build) -> Pending {
        Box::new(|| Ok(()))
    }

    /// Whether a launch would have nothing to wait for. A build for constants is compiled in the background.
    fn has_kernel(&mut self, _kernel: KernelId, _constants: Option<&Constants>) -> bool {
        true
    }

    fn allocate(&mut self, element: PrimType, count: u64, unspecified: bool) -> RunResult<Self::Buffer>;

    /// Another handle on a buffer, to stand for a fresh one of `count` such elements as it has. There is none unless the
    /// buffer is of about that size, is the pool's, and has no other handle.
    fn recycled(buffer: &Self::Buffer, element: PrimType, count: u64) -> Option<Self::Buffer>;

    /// A buffer of zeros. This does not wait.
    fn zeros(&mut self, element: PrimType, count: u64) -> RunResult<Self::Buffer>;

    /// Writes elements, given in their little-endian form, which must fit the buffer. This may wait.
    fn upload(&mut self, to: Location<'_, Self::Buffer>, bytes: &[u8]) -> RunResult<()>;

    /// Waits until every upload has arrived. What kernels have to report is left for the next [`Self::wait`].
    fn await_uploads(&mut self) -> RunResult<()>;

    /// Copies `count` elements from one buffer to another. They must be inside both. This does not wait.
    fn copy(
        &mut self,
        to: Location<'_, Self::Buffer>,
        from: Location<'_, Self::Buffer>,
        count: u64,
    ) -> RunResult<()>;

    /// Starts a kernel, and says whether there was anything to do. This does not wait. The kernel does nothing
    /// after a failure, of a call that the guard names, which has not been reported. Nor does it unless the first element of `only_if` is true. Any
    /// constants must hold.
    fn launch(
        &mut self,
        kernel: KernelId,
        constants: Option<&Constants>,
        registers: &Registers<Self::Buffer>,
        guard: Guard,
        only_if: Option<&Self::Buffer>,
    ) -> RunResult<bool>;

    /// Starts one transfer of some elements to the host, with a kernel if there are several. This does
    /// not wait. Each must be inside its buffer.
    fn fetch(&mut self, elements: &[Location<'_, Self::Buffer>]) -> RunResult<()>;

    /// Waits for the transfers that were started, and adds their words to `fetched` in order. With
    /// `everything`, or if a kernel has failed, it also waits for the kernels that were launched after them.
    fn wait(&mut self, everything: bool, fetched: &mut Vec<u64>) -> RunResult<Report>;

    /// Waits for all that was launched, and fills `into` with the little-endian form of the elements from
    /// `start` on, unless a kernel has failed. They must be inside the buffer.
    fn download(&mut self, start: Location<'_, Self::Buffer>, into: &mut [u8]) -> RunResult<Report>;

    /// The blocks in a region's grid, or why it can run no region in this shape.
    fn grid_blocks(&self, shape: Shape) -> Result<u64, &str>;

    /// Whether a visit could start with no compiling. It is an error if it never will.
    fn has_region(&mut self, _call: &RegionCall, _need: Need) -> RunResult<bool> {
        Ok(true)
    }

    /// Whether getting a region ready would take only loading.
    fn is_cached(&mut self, _call: &RegionCall) -> bool {
        false
    }

    /// Gets a region and its memory ready. The registers matter if it takes over from the host.
    fn visit(&mut self, call: RegionCall, registers: &Registers<Self::Buffer>) -> RunResult<Self::Visit>;

    /// A device that can stop a kernel or a region does so once this is due.
    fn set_interrupt(&mut self, _interrupt: Option<Interrupt>) {}

    /// Gives the arena this many free bytes, in place of those that it has left.
    fn extend(&mut self, visit: &mut Self::Visit, bytes: u64) -> RunResult<()>;

    /// Starts or resumes a region with one launch, and waits for it. If it is done, its outputs are set.
    /// Also gives the number of barriers that it passed. [`crate::RunError::NoDevice`] means that the driver
    /// would not launch it, and that nothing has happened.
    fn run_region(
        &mut self,
        visit: &mut Self::Visit,
        registers: &mut Registers<Self::Buffer>,
        guard: Guard,
    ) -> RunResult<(Report, Ending, u64)>;

    /// After a dynamic region is done: moves its small outputs out of its arena, which they would keep alive. This does not
    /// wait. It gives the number of copies, and how much of the arena has been used.
    fn end_visit(
        &mut self,
        _visit: Self::Visit,
        _registers: &mut Registers<Self::Buffer>,
    ) -> RunResult<(u64, u64)> {
        Ok((0, 0))
    }

    /// Whether the executor is to run a dynamic region's code for it, from now on until this is called with no shape.
    fn leaves_region_to_executor(&mut self, _shape: Option<Shape>) -> bool {
        false
    }

    /// The number of elements in a buffer.
    fn length(buffer: &Self::Buffer, element: PrimType) -> u64;

    /// Whether another handle may be on the same memory.
    fn is_shared(buffer: &Self::Buffer) -> bool;

    /// Where a buffer is. Only the device can follow the address.
    fn address(buffer: &Self::Buffer) -> u64;

    /// Notes when the work so far ends. This does not wait.
    fn timestamp(&mut self) -> RunResult<Timestamp>;

    /// The time that a GPU would have taken so far, if the device predicts that.
    fn clock(&self) -> Option<Duration> {
        None
    }

    /// Whether a kernel is known to have failed. This neither waits nor asks the device.
    fn has_failed(&self) -> bool;

    /// Only a card measures its regions, and so has to know this.
    fn memory_use(&self) -> MemoryUse {
        MemoryUse::default()
    }

    /// How many more bytes it is sure to have.
    fn room(&self) -> u64 {
        0
    }
}

/// How much of a device's memory is taken, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// What arrays and working memory hold now.
    pub live: u64,
    /// The most that they have held at once.
    pub peak: u64,
    /// What has been taken from the driver: the live memory, and what is kept for reuse.
    pub reserved: u64,
}

impl MemoryUse {
    pub(crate) fn set_live(&mut self, bytes: u64) {
        (self.live, self.peak) = (bytes, self.peak.max(bytes));
    }
}

/// The values of some registers.
pub(crate) type Constants = Arc<[(Reg, Scalar)]>;

/// What a visit to a region starts with.
#[derive(Clone)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a card has code built for a visit"))]
pub(crate) struct RegionCall {
    pub region: RegionId,
    /// Where it takes over, if the host has run it that far.
    pub start: Option<CheckpointId>,
    pub reached: Reached,
    pub shape: Shape,
    /// Whether it runs the host's code as it stands.
    pub is_dynamic: bool,
    /// All the memory that it starts with.
    pub arena_bytes: u64,
    /// The part of that memory which is for the allocations whose sizes are certain.
    pub supply: Arc<Supply>,
    /// Whether there are others, for which it may have to hand back.
    pub may_outgrow: bool,
    /// The inputs that its code is specialised for.
    pub constants: Option<Constants>,
    /// The elements in the longest buffer that it is given.
    pub longest: u64,
    /// How long each launch runs before it pauses.
    pub limit: Option<Duration>,
}

impl RegionCall {
    /// The bytes of its first arena, if the launcher brings the buffers of these allocations, which are in order.
    #[cfg(feature = "cuda")]
    pub fn rest_beside(&self, supplied: &[syncut_codegen::plan::AllocationId]) -> u64 {
        self.arena_bytes
            .saturating_sub(self.supply.bytes())
            .saturating_add(self.supply.bytes_without(supplied))
    }

    /// The registers that it takes over, beside its inputs.
    pub fn saved<'a>(&self, plan: &'a Plan) -> &'a [Reg] {
        self.start.map_or(&[], |start| &plan.regions[self.region].checkpoints[start].saved)
    }
}

/// How a launch of a region ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Done,
    /// The arena lacks this many bytes.
    NeedsRoom(u64),
    Paused,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a card has to be told"))]
    Interrupted,
    /// The report says why.
    Failed,
}

/// An element in device memory.
pub(crate) struct Location<'a, Buffer> {
    pub buffer: &'a Buffer,
    #[cfg_attr(
        not(feature = "cuda"),
        expect(dead_code, reason = "only a card's buffers do not know theirs")
    )]
    pub element: PrimType,
    pub position: u64,
}

/// What kernels have had to say since the last wait.
#[derive(Default)]
pub(crate) struct Report {
    pub traces: Vec<(MessageId, u64)>,
    /// Whether there were more traces than the device could keep.
    pub traces_were_lost: bool,
    /// The first failure of each call that has had one of its own.
    pub failures: Vec<(CallSlot, RunError)>,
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

    /// The values of the integers among some registers. That of a buffer's is what was noted as its length.
    pub fn integers(&self, plan: &Plan, regs: impl Iterator<Item = Reg>) -> Constants {
        let integer = |reg: Reg| match plan.registers[reg] {
            RegType::Scalar(ty) if ty.is_integer() => {
                Some((reg, Scalar::from_bits(ty, self.bits(reg.into()))))
            }
            RegType::Scalar(_) => None,
            RegType::Buffer(_) => Some((reg, Scalar::from(self.index(reg.into())))),
        };
        regs.filter_map(integer).collect()
    }

    /// Those among a region's inputs, apart from the number of its blocks, which depends on its shape.
    pub fn sizes(&self, plan: &Plan, region: &Region) -> Constants {
        self.integers(plan, region.inputs.iter().copied().filter(|&reg| reg != region.blocks))
    }

    pub fn have(&self, constants: &[(Reg, Scalar)]) -> bool {
        constants.iter().all(|&(reg, value)| self.bits(reg.into()) == value.bits())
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
