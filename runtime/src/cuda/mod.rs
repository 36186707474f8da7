//! The CUDA device: a plan's kernels and regions on a card.

mod background;
mod bare_graph;
pub(crate) mod cache;
mod compiler;
mod geometry;
mod graph;
mod kernels;
mod pool;
mod region;
mod resources;
mod specialised;
mod staging;
mod variants;

use std::sync::Arc;
use std::time::Duration;

use syncut_codegen::cuda::Build;
use syncut_codegen::cuda::abi::{self, CallSlot, Guard, context, report};
use syncut_codegen::plan::{KernelId, MessageId, Plan, Read, Reg, RegType, Shape};
use syncut_ir::{PrimType, Scalar};

use crate::device::{Device, Ending, Entry, MOST_IN_FLIGHT, Place, Registers, Report};
use crate::driver::{Event, Gpu, Grid, HostWords};
use crate::error::{RunError, RunResult, failure};
pub use background::exit_if_compiling;
pub(crate) use bare_graph::BareGraph;
pub(crate) use compiler::on_all_cores;
use geometry::Geometry;
use kernels::{Kernels, fits_compact_build};
pub(crate) use pool::Buffer;
use region::{Regions, Visit};
pub(crate) use resources::Resources;
use specialised::Specialised;
pub(crate) use variants::bundled_styles;

/// The heap of a kernel whose threads make arrays of sizes that only they know.
const HEAP_BYTES: u64 = abi::COMPACT_LIMIT;

/// Every use of it must be inside [`Gpu::enter`].
pub(crate) struct Cuda {
    plan: Arc<Plan>,
    resources: Arc<Resources>,
    gpu: Arc<Gpu>,
    kernels: Kernels,
    specialised: Specialised,
    regions: Regions,
    context: Buffer,
    report: HostWords,
    /// Where scalars arrive. The driver copies into pinned memory directly.
    inbox: HostWords,
    in_flight: usize,
    marker: Event,
    /// Whether the marker stands after the last transfer.
    is_marked: bool,
    /// A scan's tile states.
    states: Option<Buffer>,
    heap: Option<Buffer>,
    launches: u64,
    words: Vec<u64>,
}

impl Cuda {
    pub fn new(plan: Arc<Plan>, resources: Arc<Resources>) -> RunResult<Self> {
        let gpu = resources.gpu.clone();
        let cuda = Self {
            kernels: Kernels::new(&plan, &resources),
            specialised: Specialised::new(&plan, &resources),
            regions: Regions::new(&plan, &resources)?,
            context: resources.pool.allocate(8 * context::WORDS as u64)?,
            report: HostWords::new(&gpu, report::WORDS)?,
            inbox: HostWords::new(&gpu, MOST_IN_FLIGHT)?,
            in_flight: 0,
            marker: Event::new(&gpu)?,
            is_marked: false,
            states: None,
            heap: None,
            launches: 0,
            words: Vec::new(),
            plan,
            resources,
            gpu,
        };
        cuda.clear_context(0, context::WORDS)?;
        cuda.set_context(context::REPORT, &[cuda.report.device_address()])?;
        Ok(cuda)
    }

    /// This waits.
    fn set_context(&self, first: usize, words: &[u64]) -> RunResult<()> {
        self.gpu.upload(self.context.address() + 8 * first as u64, bytemuck::cast_slice(words))
    }

    fn clear_context(&self, first: usize, words: usize) -> RunResult<()> {
        self.gpu.zero(self.context.address() + 8 * first as u64, 8 * words as u64)
    }

    /// It is only made when a kernel is about to use it.
    fn empty_heap(&mut self) -> RunResult<()> {
        if self.heap.is_none() {
            let heap = self.resources.pool.allocate(HEAP_BYTES)?;
            self.set_context(context::HEAP, &[heap.address(), HEAP_BYTES])?;
            self.heap = Some(heap);
        }
        self.clear_context(context::HEAP_USE, 2)
    }

    fn scan_states(&mut self, tiles: u64) -> RunResult<u64> {
        if tiles > 0 && self.states.as_ref().is_none_or(|states| states.bytes() < 8 * tiles) {
            let states = self.resources.pool.allocate(8 * tiles.next_power_of_two().max(1024))?;
            self.gpu.zero(states.address(), states.bytes())?;
            self.states = Some(states);
        }
        Ok(self.states.as_ref().map_or(0, Buffer::address))
    }

    /// Takes what kernels have written into the report. The device must be idle.
    fn take_report(&mut self) -> RunResult<Report> {
        let message = |word: u64| MessageId::from_raw((word as u32).into());
        self.specialised.judge()?;
        let mut taken = Report::default();
        for entry in report::TRACES.step_by(2).take_while(|&entry| self.report.get(entry) != 0) {
            taken.traces.push((message(self.report.get(entry) - 1), self.report.get(entry + 1)));
            self.report.set(entry, 0);
        }
        if !taken.traces.is_empty() {
            taken.traces_were_lost = self.report.get(report::TRACES_LOST) != 0;
            self.report.set(report::TRACES_LOST, 0);
            self.clear_context(context::TRACE_COUNT, 1)?;
        }
        if self.has_failed() {
            let records = (report::FAILURES..).step_by(report::FAILURE_WORDS);
            for record in records.take(self.report.get(report::FAILED) as usize) {
                let words =
                    Vec::from_iter((record..record + report::FAILURE_WORDS).map(|at| self.report.get(at)));
                let cause = match words[1] {
                    abi::HEAP_EXHAUSTED => RunError::OutOfMemory(format!(
                        "a kernel's threads made more than {} MiB of arrays of their own",
                        HEAP_BYTES >> 20
                    )),
                    word => failure(&self.plan, message(word), &words[2..]),
                };
                taken.failures.push((words[0] as CallSlot, cause));
            }
            self.report.set(report::FAILED, 0);
            self.clear_context(context::FAILURES.start, context::FAILURES.len())?;
        }
        Ok(taken)
    }
}

fn address(place: &Place<'_, Buffer>) -> u64 {
    place.buffer.address() + place.position * place.element.bytes() as u64
}

impl Device for Cuda {
    type Buffer = Buffer;
    type Visit = Visit;
    type Timestamp = Event;

    const SPECIALISES: bool = true;

    fn load_kernels(&mut self, ids: &[KernelId]) -> RunResult<()> {
        self.kernels.load(ids, Build::Compact)
    }

    fn has_kernel(&self, id: KernelId) -> bool {
        self.kernels.has(id, Build::Compact)
    }

    fn allocate(&mut self, element: PrimType, count: u64, _: bool) -> RunResult<Buffer> {
        self.resources.pool.allocate(count.saturating_mul(element.bytes() as u64))
    }

    fn zeros(&mut self, element: PrimType, count: u64) -> RunResult<Buffer> {
        let buffer = self.allocate(element, count, false)?;
        self.gpu.zero(buffer.address(), buffer.bytes()).map(|()| buffer)
    }

    fn upload(&mut self, to: Place<'_, Buffer>, bytes: &[u8]) -> RunResult<()> {
        self.resources.staging.lock().upload(address(&to), bytes)
    }

    fn await_uploads(&mut self) -> RunResult<()> {
        self.gpu.synchronise()
    }

    fn copy(&mut self, to: Place<'_, Buffer>, from: Place<'_, Buffer>, count: u64) -> RunResult<()> {
        self.gpu.copy(address(&to), address(&from), count * to.element.bytes() as u64)
    }

    fn launch(&mut self, id: KernelId, registers: &Registers<Buffer>, guard: Guard) -> RunResult<bool> {
        let plan = self.plan.clone();
        let kernel = &plan.kernels[id];
        let specialised = self.specialised.get(id, registers);
        let is_specialised = specialised.is_some();
        let mut loaded = specialised.map_or_else(|| self.kernels.get(id, Build::Compact), Ok)?;
        let capacity = (self.gpu.card.processors, loaded.occupancy);
        let Some(mut shape) = Geometry::of(kernel, &loaded.facts, registers, capacity, &plan.target) else {
            return Ok(false);
        };
        if !fits_compact_build(&plan, kernel, &loaded.facts, &shape, registers) {
            loaded = self.kernels.get(id, Build::General)?;
            shape = Geometry::of(kernel, &loaded.facts, registers, capacity, &plan.target).unwrap_or(shape);
        }
        // These go back to the pool at once: whatever takes them next is launched after this kernel.
        let room = |bytes: u64| (bytes > 0).then(|| self.resources.pool.allocate(bytes)).transpose();
        let (scratch, workspace) = (room(shape.scratch_bytes)?, room(shape.workspace_bytes)?);
        if kernel.effects.uses_heap {
            self.empty_heap()?;
        }
        if self.in_flight > 0 && !std::mem::replace(&mut self.is_marked, true) {
            self.marker.record()?;
        }
        self.launches += 1;
        let launch = abi::Launch {
            context: self.context.address(),
            id: self.launches,
            guard,
            scratch: scratch.as_ref().map_or(0, Buffer::address),
            workspace: workspace.as_ref().map_or(0, Buffer::address),
            states: self.scan_states(shape.tiles)?,
            group: shape.group,
            parts: shape.parts,
            first_message: loaded.facts.first_message as u64,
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
        self.specialised
            .timing(id, is_specialised, registers, || loaded.launch(shape.grid(), &mut self.words))?;
        Ok(true)
    }

    fn fetch(&mut self, elements: &[Place<'_, Buffer>]) -> RunResult<()> {
        let first = self.in_flight;
        (self.in_flight, self.is_marked) = (first + elements.len(), false);
        if let [only] = elements {
            return self.inbox.fetch(first, address(only), only.element.bytes());
        }
        let gather = self.kernels.gather()?;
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
        }
        fetched.extend((0..in_flight).map(|index| self.inbox.get(index)));
        if takes_report { self.take_report() } else { Ok(Report::default()) }
    }

    fn download(&mut self, start: Place<'_, Buffer>, into: &mut [u8]) -> RunResult<Report> {
        debug_assert!(!into.is_empty(), "only a real copy waits for the kernels");
        self.resources.staging.lock().download(address(&start), into)?;
        self.take_report()
    }

    fn grid_blocks(&self, shape: Shape) -> Result<u64, &str> {
        variants::grid_blocks(&self.resources, shape)
    }

    fn is_ready(&mut self, entry: &Entry, compiles: bool) -> bool {
        self.regions.variants.is_ready(entry, compiles)
    }

    fn specialise_region(&mut self, entry: &Entry) -> Option<bool> {
        self.regions.variants.specialise(entry)
    }

    fn specialise_kernel(&mut self, kernel: KernelId, constants: &[(Reg, Scalar)]) {
        self.specialised.start(kernel, constants);
    }

    fn await_compiling(&mut self, patience: Duration) -> bool {
        self.specialised.await_all(patience) & self.regions.variants.await_all(patience)
    }

    fn visit(&mut self, entry: Entry, registers: &Registers<Buffer>) -> RunResult<Visit> {
        self.regions.visit(entry, registers)
    }

    fn loading_time(&self) -> Duration {
        self.kernels.loading_time + self.specialised.loading_time + self.regions.variants.loading_time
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
        let Entry { region, shape, ref reached, .. } = visit.entry;
        let phases = &self.plan.regions[region].phases;
        if reached.iter().any(|&phase| self.plan.kernels[phases[phase].kernel].effects.uses_heap) {
            self.empty_heap()?;
        }
        if let Shape::Narrow | Shape::Wide = shape {
            self.clear_context(context::BARRIER, 1)?;
        }
        self.launches += 1;
        let launch =
            abi::Launch { context: self.context.address(), id: self.launches, guard, ..Default::default() };
        // A graph's nodes take the numbers after its own.
        self.launches += self.plan.regions[region].phases.len() as u64;
        self.regions.launch(visit, launch, registers)?;
        self.gpu.synchronise()?;
        let (ending, barriers) = self.regions.collect(visit, registers);
        Ok((self.take_report()?, ending, barriers))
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

    fn timestamp(&mut self) -> RunResult<Event> {
        let event = Event::timed(&self.gpu)?;
        event.record().map(|()| event)
    }

    fn time_between(start: &Event, end: &Event) -> RunResult<Duration> {
        end.since(start)
    }

    fn clock(&self) -> Option<Duration> {
        None
    }

    fn has_failed(&self) -> bool {
        self.report.get(report::FAILED) != 0
    }
}
