//! The CUDA device: a plan's kernels and regions on a card.

mod bare_graph;
mod builds;
pub(crate) mod cache;
mod compiler;
mod graph;
mod guest;
mod heap;
mod pool;
mod region;
mod resources;
mod staging;

use std::ops::Range;
use std::sync::Arc;

use syncut_codegen::cuda::abi::{self, CallSlot, Guard, context, mailbox, report};
use syncut_codegen::cuda::{Build, Compiled, Geometry};
use syncut_codegen::plan::{Atom, HostOp, Kernel, KernelId, MessageId, Plan, Read, Reg, RegType, Shape, ops};
use syncut_codegen::sites::MOST_IN_FLIGHT;
use syncut_ir::{PrimType, Scalar};

use crate::device::{Constants, Device, Ending, Location, MemoryUse, RegionCall, Registers, Report};
use crate::driver::{Event, Gpu, Grid, HostWords};
use crate::error::{RunError, RunResult, failure};
use crate::interrupt::Interrupt;
use crate::jit::{Jit, Need, Pending};
use crate::timing::Timestamp;
pub(crate) use bare_graph::BareGraph;
use builds::Builds;
pub(crate) use builds::bundled_styles;
pub use guest::Guest;
use heap::Heap;
pub(crate) use pool::Buffer;
use region::Visit;
pub(crate) use resources::Resources;

/// Every use of it must be inside [`Gpu::enter`].
pub(crate) struct Cuda {
    plan: Arc<Plan>,
    resources: Arc<Resources>,
    gpu: Arc<Gpu>,
    builds: Builds,
    /// Whether the plan has transfers of several scalars.
    gathers: bool,
    mailbox: HostWords,
    context: Buffer,
    report: HostWords,
    /// Where scalars arrive. The driver copies into pinned memory directly.
    inbox: HostWords,
    in_flight: usize,
    marker: Event,
    /// Whether the marker stands after the last transfer.
    is_marked: bool,
    /// Whether no kernel has been launched since the last wait for everything.
    is_idle: bool,
    /// A scan's tile states, and the launch from which on their stamps may come again.
    states: Option<(Buffer, u64)>,
    heap: Heap,
    launches: u64,
    /// Whether the last launch went through its points backwards. They take turns, so that each starts with what is in the cache.
    went_back: bool,
    words: Vec<u64>,
    interrupt: Option<Interrupt>,
}

impl Cuda {
    pub fn new(plan: Arc<Plan>, resources: Arc<Resources>, jit: &Jit) -> RunResult<Self> {
        let outputs = plan.regions.values().map(|region| region.outputs.len()).max().unwrap_or(0);
        let gathers = |op: &HostOp| matches!(op, HostOp::Fetch { reads, .. } if reads.len() > 1);
        let (gpu, gathers) =
            (resources.gpu.clone(), plan.host_code().flat_map(|code| ops(code)).any(gathers));
        let cuda = Self {
            builds: Builds::new(&plan, &resources, jit)?,
            gathers,
            mailbox: HostWords::new(&gpu, mailbox::OUTPUTS + mailbox::DYNAMIC_WORDS * outputs)?,
            context: resources.pool.allocate(8 * context::WORDS as u64)?,
            report: HostWords::new(&gpu, report::WORDS)?,
            inbox: HostWords::new(&gpu, MOST_IN_FLIGHT)?,
            in_flight: 0,
            marker: Event::new(&gpu)?,
            is_marked: false,
            is_idle: true,
            states: None,
            heap: Heap::new(),
            launches: 0,
            went_back: false,
            words: Vec::new(),
            interrupt: None,
            plan,
            resources,
            gpu,
        };
        cuda.clear_context(0..context::WORDS)?;
        cuda.set_context(context::REPORT, &[cuda.report.device_address()])?;
        Ok(cuda)
    }

    /// This waits.
    fn set_context(&self, first: usize, words: &[u64]) -> RunResult<()> {
        self.gpu.upload(self.context.address() + 8 * first as u64, bytemuck::cast_slice(words))
    }

    fn clear_context(&self, words: Range<usize>) -> RunResult<()> {
        self.gpu.zero(self.context.address() + 8 * words.start as u64, 8 * words.len() as u64)
    }

    /// It is only made when a kernel is about to use it. Nothing may be allocated before that launch.
    fn empty_heap(&mut self) -> RunResult<()> {
        if let Some(extent) = self.heap.prepare(&self.resources.pool)? {
            self.set_context(context::HEAP, &extent)?;
        }
        self.clear_context(context::HEAP_USE)
    }

    fn scan_states(&mut self, words: u64) -> RunResult<u64> {
        let serves = |(states, end): &(Buffer, u64)| states.bytes() >= 8 * words && self.launches < *end;
        if words > 0 && !self.states.as_ref().is_some_and(serves) {
            let states = self.resources.pool.allocate(8 * words.next_power_of_two().max(1024))?;
            self.gpu.zero(states.address(), states.bytes())?;
            self.states = Some((states, self.launches + abi::STAMPS));
        }
        Ok(self.states.as_ref().map_or(0, |(states, _)| states.address()))
    }

    /// Takes what kernels have written into the report. The device must be idle.
    fn take_report(&mut self) -> RunResult<Report> {
        let message = |word: u64| MessageId::from_raw((word as u32).into());
        let mut taken = Report::default();
        for entry in report::TRACES.step_by(2).take_while(|&entry| self.report.get(entry) != 0) {
            taken.traces.push((message(self.report.get(entry) - 1), self.report.get(entry + 1)));
            self.report.set(entry, 0);
        }
        if !taken.traces.is_empty() {
            taken.traces_were_lost = self.report.get(report::TRACES_LOST) != 0;
            self.report.set(report::TRACES_LOST, 0);
            self.clear_context(context::TRACE_COUNT)?;
        }
        if self.report.get(report::HEAP_IS_NEEDED) != 0 {
            self.report.set(report::HEAP_IS_NEEDED, 0);
            self.resources.pool.keep_heap();
        }
        if self.has_failed() {
            let records = (report::FAILURES..).step_by(report::FAILURE_WORDS);
            for record in records.take(self.report.get(report::FAILED) as usize) {
                let words =
                    Vec::from_iter((record..record + report::FAILURE_WORDS).map(|at| self.report.get(at)));
                let cause = match words[1] {
                    abi::HEAP_EXHAUSTED => self.heap.exhausted(words[2]),
                    word => failure(&self.plan, message(word), &words[2..]),
                };
                taken.failures.push((words[0] as CallSlot, cause));
            }
            self.report.set(report::FAILED, 0);
            self.clear_context(context::FAILURES)?;
        }
        Ok(taken)
    }
}

fn address(place: &Location<'_, Buffer>) -> u64 {
    place.buffer.address() + place.position * place.element.bytes() as u64
}

/// Whether a launch is all that [`Build::Compact`] assumes.
fn fits_compact_build(
    plan: &Plan,
    kernel: &Kernel,
    facts: &Compiled,
    shape: &Geometry,
    registers: &Registers<Buffer>,
) -> bool {
    let buffers = kernel.params.iter().filter(|&&param| plan.is_buffer(param));
    let lengths = buffers
        .map(|&param| registers.buffer(param).bytes() / plan.registers[param].element().bytes() as u64);
    let mut sizes =
        lengths.chain(facts.counts.iter().map(|&count| registers.size(count))).chain([shape.scratch_bytes]);
    let address = |&param: &Reg| registers.buffer(param).address();
    let is_written = |param: &Reg| facts.written.iter().any(|other| address(other) == address(param));
    !shape.spills && sizes.all(|size| size <= abi::COMPACT_LIMIT) && !facts.read_only.iter().any(is_written)
}

impl Device for Cuda {
    type Buffer = Buffer;
    type Visit = Visit;
    const HAS_HEAP: bool = true;

    fn begin_call(&mut self, may_repeat: bool) {
        self.heap.begin_call(may_repeat);
    }

    fn heap_in_use(&self) -> Option<u64> {
        self.heap.bytes_in_use()
    }

    fn enlarge_heap(&mut self) -> bool {
        self.heap.enlarge(&self.resources.pool)
    }

    fn request_kernels(&mut self, ids: &[KernelId], build: Build) -> Pending {
        _ = self.builds.gather(if self.gathers { Need::Soon } else { Need::IfThere });
        self.builds.request_kernels(ids, build)
    }

    /// One that has failed is done with too.
    fn has_kernel(&mut self, id: KernelId, constants: Option<&Constants>) -> bool {
        let need = if constants.is_some() { Need::Soon } else { Need::IfThere };
        !matches!(self.builds.kernel(&(id, Build::Compact, constants.cloned()), need), Ok(None))
    }

    fn allocate(&mut self, element: PrimType, count: u64, _: bool) -> RunResult<Buffer> {
        self.resources.pool.allocate(count.saturating_mul(element.bytes() as u64))
    }

    fn recycled(buffer: &Buffer, element: PrimType, count: u64) -> Option<Buffer> {
        buffer.recycled(count.saturating_mul(element.bytes() as u64))
    }

    fn zeros(&mut self, element: PrimType, count: u64) -> RunResult<Buffer> {
        let buffer = self.allocate(element, count, false)?;
        self.gpu.zero(buffer.address(), buffer.bytes()).map(|()| buffer)
    }

    fn upload(&mut self, to: Location<'_, Buffer>, bytes: &[u8]) -> RunResult<()> {
        self.resources.staging.lock().upload(address(&to), bytes)
    }

    fn await_uploads(&mut self) -> RunResult<()> {
        self.gpu.synchronise()
    }

    fn copy(&mut self, to: Location<'_, Buffer>, from: Location<'_, Buffer>, count: u64) -> RunResult<()> {
        self.gpu.copy(address(&to), address(&from), count * to.element.bytes() as u64)
    }

    fn launch(
        &mut self,
        id: KernelId,
        constants: Option<&Constants>,
        registers: &Registers<Buffer>,
        guard: Guard,
        only_if: Option<&Buffer>,
    ) -> RunResult<bool> {
        // A copy arrives sooner than a kernel, but would hold up the kernels around it. A transfer under way needs its marker.
        if std::mem::take(&mut self.is_idle)
            && !guard.may_be_cancelled
            && self.in_flight == 0
            && only_if.is_none()
            && let Some((reg, position, value)) = self.plan.kernels[id].sole_store()
            && let element @ (PrimType::I32 | PrimType::I64 | PrimType::F32 | PrimType::F64) =
                self.plan.registers[reg].element()
        {
            let place =
                Location { buffer: registers.buffer(reg), element, position: registers.bits(position) };
            return self.gpu.store(address(&place), registers.bits(value), element.bytes()).map(|()| true);
        }
        let (plan, builds) = (self.plan.clone(), &mut self.builds);
        let specialised = constants
            .and_then(|own| builds.kernel(&(id, Build::Compact, Some(own.clone())), Need::IfThere).ok()?);
        let mut usual = |build| {
            Ok::<_, RunError>(builds.kernel(&(id, build, None), Need::Now)?.expect("it has been waited for"))
        };
        let kernel = &plan.kernels[id];
        let size = |atom: Atom| match atom.reg().filter(|&reg| plan.is_buffer(reg)) {
            Some(buffer) => Self::length(registers.buffer(buffer), plan.registers[buffer].element()),
            None => registers.size(atom),
        };
        let mut loaded = specialised.map_or_else(|| usual(Build::Compact), Ok)?;
        let Some(mut shape) = Geometry::of(&plan, kernel, &loaded.facts, &size, loaded.capacity) else {
            return Ok(false);
        };
        if !fits_compact_build(&plan, kernel, &loaded.facts, &shape, registers) {
            loaded = usual(Build::General)?;
            shape = Geometry::of(&plan, kernel, &loaded.facts, &size, loaded.capacity).unwrap_or(shape);
        }
        // These go back to the pool at once: whatever takes them next is launched after this kernel.
        let room = |bytes: u64| (bytes > 0).then(|| self.resources.pool.allocate(bytes)).transpose();
        let (scratch, workspace) = (room(shape.scratch_bytes)?, room(shape.workspace_bytes)?);
        let states = self.scan_states(shape.states)?;
        if kernel.effects.uses_heap {
            self.empty_heap()?;
        }
        if self.in_flight > 0 && !std::mem::replace(&mut self.is_marked, true) {
            self.marker.record()?;
        }
        self.launches += 1;
        self.went_back = shape.is_reversible && !self.went_back;
        let launch = abi::Launch {
            context: self.context.address(),
            id: self.launches,
            guard,
            scratch: scratch.as_ref().map_or(0, Buffer::address),
            workspace: workspace.as_ref().map_or(0, Buffer::address),
            states,
            items: shape.items as u32,
            goes_back: self.went_back,
            first_message: loaded.facts.first_message as u64,
            only_if: only_if.map_or(0, Buffer::address),
        };
        self.words.clear();
        self.words.extend(launch.words());
        self.words.extend(kernel.params.iter().map(|&param| match plan.registers[param] {
            RegType::Scalar(_) => registers.bits(param.into()),
            RegType::Buffer(_) => registers.buffer(param).address(),
        }));
        for &divisor in &loaded.facts.divisors {
            let value = Scalar::from_bits(plan.registers[divisor].element(), registers.bits(divisor.into()));
            self.words.push(abi::reciprocal(value.as_i64()));
        }
        self.words.extend(shape.tallies);
        let grid = Grid {
            blocks: shape.blocks as u32,
            threads: shape.threads as u32,
            shared_bytes: shape.shared_bytes as u32,
        };
        loaded.module.launch_early(0, grid, &mut self.words).map(|()| true)
    }

    fn fetch(&mut self, elements: &[Location<'_, Buffer>]) -> RunResult<()> {
        let first = self.in_flight;
        (self.in_flight, self.is_marked) = (first + elements.len(), false);
        if let [only] = elements {
            return self.inbox.fetch(first, address(only), only.element.bytes());
        }
        let gather = self.builds.gather(Need::Now)?.expect("it has been waited for");
        self.words.clear();
        self.words.push(self.inbox.device_address() + 8 * first as u64);
        self.words.extend(elements.iter().flat_map(|place| [address(place), place.element.bytes() as u64]));
        self.words.resize(1 + 2 * Read::MOST_AT_ONCE, 0);
        let grid = Grid { blocks: 1, threads: elements.len() as u32, shared_bytes: 0 };
        gather.launch(0, grid, &mut self.words)
    }

    fn wait(&mut self, everything: bool, fetched: &mut Vec<u64>) -> RunResult<Report> {
        let (in_flight, is_marked) =
            (std::mem::take(&mut self.in_flight), std::mem::take(&mut self.is_marked));
        let is_partial = is_marked && !everything;
        if is_partial {
            self.marker.wait()?;
        }
        let takes_report = !is_partial || self.has_failed();
        if takes_report {
            self.gpu.synchronise()?;
            self.is_idle = true;
        }
        fetched.extend((0..in_flight).map(|index| self.inbox.get(index)));
        if takes_report { self.take_report() } else { Ok(Report::default()) }
    }

    fn download(&mut self, start: Location<'_, Buffer>, into: &mut [u8]) -> RunResult<Report> {
        debug_assert!(!into.is_empty(), "only a real copy waits for the kernels");
        self.resources.staging.lock().download(address(&start), into)?;
        self.take_report()
    }

    fn memory_use(&self) -> MemoryUse {
        self.resources.pool.memory_use()
    }

    fn room(&self) -> u64 {
        self.resources.pool.room()
    }

    fn grid_blocks(&self, shape: Shape) -> Result<u64, &str> {
        self.resources.obstacle(shape).map_or(Ok(self.resources.most_blocks(shape)), Err)
    }

    fn has_region(&mut self, call: &RegionCall, need: Need) -> RunResult<bool> {
        let is_ready = self.builds.region(&self.builds.variant(call, None), need)?.is_some();
        // A visit that hands back must not have to wait for the build that resumes it.
        let resuming = (call.may_outgrow && need != Need::Now).then(|| self.builds.variant(call, Some(0)));
        Ok(resuming
            .map_or(Ok(true), |variant| self.builds.region(&variant, need).map(|build| build.is_some()))?
            && is_ready)
    }

    fn is_cached(&mut self, call: &RegionCall) -> bool {
        self.builds.is_cached(self.builds.variant(call, None))
    }

    fn visit(&mut self, call: RegionCall, registers: &Registers<Buffer>) -> RunResult<Visit> {
        let resources = self.resources.clone();
        self.begin_visit(call, registers, |sizes| {
            sizes.iter().map(|&bytes| resources.pool.allocate(bytes)).collect()
        })
    }

    fn extend(&mut self, visit: &mut Visit, bytes: u64) -> RunResult<()> {
        self.resources.pool.allocate(bytes).map(|part| visit.extend(part))
    }

    fn run_region(
        &mut self,
        visit: &mut Visit,
        registers: &mut Registers<Buffer>,
        guard: Guard,
    ) -> RunResult<(Report, Ending, u64)> {
        self.launch_region(visit, guard, registers)?;
        let is_interrupted = self.await_region()?;
        let (ending, barriers) = self.collect(visit, registers);
        Ok((self.take_report()?, if is_interrupted { Ending::Interrupted } else { ending }, barriers))
    }

    fn end_visit(&mut self, visit: Visit, registers: &mut Registers<Buffer>) -> RunResult<(u64, u64)> {
        self.move_outputs(&visit, registers).map(|copies| (copies, visit.used_bytes()))
    }

    fn set_interrupt(&mut self, interrupt: Option<Interrupt>) {
        self.interrupt = interrupt;
    }

    fn length(buffer: &Buffer, element: PrimType) -> u64 {
        buffer.bytes() / element.bytes() as u64
    }

    fn is_shared(buffer: &Buffer) -> bool {
        buffer.is_shared()
    }

    fn address(buffer: &Buffer) -> u64 {
        buffer.address()
    }

    fn timestamp(&mut self) -> RunResult<Timestamp> {
        let event = Event::timed(&self.gpu)?;
        event.record().map(|()| Timestamp::Card(event))
    }

    fn has_failed(&self) -> bool {
        self.report.get(report::FAILED) != 0
    }
}
