//! The CUDA device. The driver and NVRTC are loaded when it is first used, and all `unsafe` is in here.

mod bare_graph;
mod cache;
mod driver;
mod geometry;
mod graph;
mod nvrtc;
mod pool;
mod region;
mod transfer;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaStream;
use syncut_codegen::cuda::abi::{self, context, report};
use syncut_codegen::cuda::{Compiled, generate};
use syncut_codegen::plan::{Instr, KernelId, MessageId, Plan, Read, RegType, slot};
use syncut_ir::PrimType;

use crate::RunOptions;
use crate::device::{Device, Ending, Entry, MOST_IN_FLIGHT, Place, Registers, Report, Shape};
use crate::error::{Ran, RunError};
pub(crate) use bare_graph::BareGraph;
use driver::{Gpu, HostWords, Module};
use geometry::Geometry;
pub use nvrtc::compile_cuda;
pub(crate) use pool::Buffer;
use pool::Pool;
use region::{Regions, Visit};
pub(crate) use transfer::{CardTransfer, Cards};

/// The heap of a kernel whose threads make arrays of sizes that only they know.
const HEAP_BYTES: u64 = 1 << 30;

pub(crate) struct Cuda {
    plan: Rc<Plan>,
    gpu: Rc<Gpu>,
    module: Module,
    kernels: Vec<Compiled>,
    regions: Regions,
    pool: Pool,
    context: Buffer,
    report: HostWords,
    /// Where scalars arrive. The driver copies into pinned memory directly.
    inbox: HostWords,
    in_flight: usize,
    /// Whether the stream's marker stands after the last transfer.
    is_marked: bool,
    /// A scan's tile states.
    states: Option<Buffer>,
    _heap: Option<Buffer>,
    launches: u64,
    words: Vec<u64>,
}

impl Cuda {
    pub fn load(plan: Rc<Plan>, options: &RunOptions, stream: Option<Arc<CudaStream>>) -> Ran<Self> {
        let (gpu, cache) = (Rc::new(Gpu::open(stream)?), options.cache.as_deref());
        let source = generate(&plan);
        let kernels: Vec<_> = source.kernels.values().cloned().collect();
        let names: Vec<_> = kernels.iter().map(|kernel| kernel.name.as_str()).chain([abi::GATHER]).collect();
        let gathers = |instr: &Instr| matches!(instr, Instr::Fetch(reads) if reads.len() > 1);
        let is_needed =
            !kernels.is_empty() || plan.routines.values().any(|routine| Instr::any(&routine.body, gathers));
        let (image, names) = match is_needed {
            true => (cache::compiled(&source.text, gpu.architecture, cache)?, names),
            false => Default::default(),
        };
        let module = Module::load(&gpu, &image, &names)?;

        let pool = Pool::new(gpu.clone());
        let regions = Regions::new(&plan, &gpu, options.cache.clone())?;
        let report = HostWords::new(&gpu, report::WORDS)?;
        let heap = plan
            .kernels
            .values()
            .any(|kernel| kernel.uses_heap)
            .then(|| pool.allocate(HEAP_BYTES))
            .transpose()?;
        let mut initial = vec![0u64; context::WORDS];
        initial[context::REPORT] = report.device_address();
        initial[context::HEAP] = heap.as_ref().map_or(0, Buffer::address);
        initial[context::HEAP + 1] = HEAP_BYTES;
        let context = pool.allocate(8 * context::WORDS as u64)?;
        gpu.upload(
            context.address(),
            &initial.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(),
        )?;
        let inbox = HostWords::new(&gpu, MOST_IN_FLIGHT)?;
        Ok(Self {
            plan,
            gpu,
            module,
            kernels,
            regions,
            pool,
            context,
            report,
            inbox,
            in_flight: 0,
            is_marked: false,
            states: None,
            _heap: heap,
            launches: 0,
            words: Vec::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.gpu.name
    }

    fn clear_context(&self, first: usize, words: usize) -> Ran<()> {
        self.gpu.zero(self.context.address() + 8 * first as u64, 8 * words as u64)
    }

    fn scan_states(&mut self, tiles: u64) -> Ran<u64> {
        if tiles > 0 && self.states.as_ref().is_none_or(|states| states.bytes() < 8 * tiles) {
            let states = self.pool.allocate(8 * tiles.next_power_of_two().max(1024))?;
            self.gpu.zero(states.address(), states.bytes())?;
            self.states = Some(states);
        }
        Ok(self.states.as_ref().map_or(0, Buffer::address))
    }

    /// Takes what kernels have written into the report. The device must be idle.
    fn take_report(&mut self) -> Ran<Report> {
        let message = |word: u64| MessageId::from_raw((word as u32).into());
        let mut taken = Report::default();
        for entry in
            (report::TRACES..report::WORDS).step_by(2).take_while(|&entry| self.report.get(entry) != 0)
        {
            taken.traces.push((message(self.report.get(entry) - 1), self.report.get(entry + 1)));
            self.report.set(entry, 0);
        }
        if !taken.traces.is_empty() {
            taken.traces_were_lost = self.report.get(report::TRACES_LOST) != 0;
            self.report.set(report::TRACES_LOST, 0);
            self.clear_context(context::TRACE_COUNT, 1)?;
        }
        if self.has_failed() {
            self.report.set(report::FAILED, 0);
            self.clear_context(context::FAILURE, 2)?;
            if self.report.get(report::MESSAGE) == abi::HEAP_EXHAUSTED {
                let limit = HEAP_BYTES >> 20;
                return Err(RunError::OutOfMemory(format!(
                    "a kernel's threads made more than {limit} MiB of arrays of their own"
                )));
            }
            let values =
                (0..abi::FAILURE_VALUES).map(|value| self.report.get(report::VALUES + value)).collect();
            taken.failure = Some((message(self.report.get(report::MESSAGE)), values));
        }
        Ok(taken)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // A pipeline may end with kernels still running, which write to host memory that is about to go.
        _ = self.gpu.activate().and_then(|()| self.gpu.synchronise());
    }
}

fn address(place: &Place<'_, Buffer>) -> u64 {
    place.buffer.address() + place.position * place.element.bytes() as u64
}

impl Device for Cuda {
    type Buffer = Buffer;
    type Visit = Visit;

    fn allocate(&mut self, element: PrimType, count: u64, _: bool) -> Ran<Buffer> {
        self.pool.allocate(count.saturating_mul(element.bytes() as u64))
    }

    fn upload(&mut self, _: PrimType, bytes: &[u8]) -> Ran<Buffer> {
        let buffer = self.pool.allocate(bytes.len() as u64)?;
        self.gpu.upload(buffer.address(), bytes).map(|()| buffer)
    }

    fn copy(&mut self, start: Place<'_, Buffer>, count: u64) -> Ran<Buffer> {
        let copy = self.allocate(start.element, count, false)?;
        self.gpu.copy(copy.address(), address(&start), copy.bytes()).map(|()| copy)
    }

    fn launch(&mut self, id: KernelId, registers: &Registers<Buffer>, may_be_cancelled: bool) -> Ran<bool> {
        let plan = self.plan.clone();
        let kernel = &plan.kernels[id];
        let Some(shape) = Geometry::of(kernel, &self.kernels[slot(id)], registers, self.gpu.processors)
        else {
            return Ok(false);
        };
        // These go back to the pool at once: whatever takes them next is launched after this kernel.
        let room = |bytes: u64| (bytes > 0).then(|| self.pool.allocate(bytes)).transpose();
        let (scratch, workspace) = (room(shape.scratch_bytes)?, room(shape.workspace_bytes)?);
        if kernel.uses_heap {
            self.clear_context(context::HEAP + 2, 1)?;
        }
        if self.in_flight > 0 && !std::mem::replace(&mut self.is_marked, true) {
            self.gpu.mark()?;
        }
        self.launches += 1;
        let launch = abi::Launch {
            context: self.context.address(),
            id: self.launches,
            may_be_cancelled,
            scratch: scratch.as_ref().map_or(0, Buffer::address),
            workspace: workspace.as_ref().map_or(0, Buffer::address),
            states: self.scan_states(shape.tiles)?,
            group: shape.group,
            parts: shape.parts,
        };
        self.words.clear();
        self.words.extend(launch.words());
        self.words.extend(kernel.params.iter().map(|&param| match plan.registers[param] {
            RegType::Scalar(_) => registers.bits(param.into()),
            RegType::Buffer(_) => registers.buffer(param).address(),
        }));
        self.module.launch(slot(id), &shape, &mut self.words).map(|()| true)
    }

    fn fetch(&mut self, elements: &[Place<'_, Buffer>]) -> Ran<()> {
        let first = self.in_flight;
        (self.in_flight, self.is_marked) = (first + elements.len(), false);
        if let [only] = elements {
            return self.inbox.fetch(first, address(only), only.element.bytes());
        }
        self.words.clear();
        self.words.push(self.inbox.device_address() + 8 * first as u64);
        self.words.extend(elements.iter().flat_map(|place| [address(place), place.element.bytes() as u64]));
        self.words.resize(1 + 2 * Read::MOST_AT_ONCE, 0);
        let shape = Geometry { blocks: 1, threads: elements.len() as u64, ..Geometry::default() };
        self.module.launch(self.kernels.len(), &shape, &mut self.words)
    }

    fn wait(&mut self, everything: bool, fetched: &mut Vec<u64>) -> Ran<Report> {
        let (in_flight, is_marked) =
            (std::mem::take(&mut self.in_flight), std::mem::take(&mut self.is_marked));
        let is_partial = is_marked && !everything;
        if is_partial {
            self.gpu.await_marker()?;
        }
        let takes_report = !is_partial || self.has_failed();
        if takes_report {
            self.gpu.synchronise()?;
        }
        fetched.extend((0..in_flight).map(|index| self.inbox.get(index)));
        if takes_report { self.take_report() } else { Ok(Report::default()) }
    }

    fn download(&mut self, start: Place<'_, Buffer>, into: &mut [u8]) -> Ran<Report> {
        self.gpu.download(address(&start), into).and_then(|()| self.take_report())
    }

    fn grid_blocks(&self, shape: Shape) -> Result<u64, &str> {
        region::grid_blocks(&self.gpu, shape)
    }

    fn visit(&mut self, entry: Entry) -> Ran<Visit> {
        self.regions.visit(entry, &self.pool)
    }

    fn loading_time(&self) -> Duration {
        self.regions.loading_time
    }

    fn extend(&mut self, visit: &mut Visit, bytes: u64) -> Ran<()> {
        self.pool.allocate(bytes).map(|part| visit.extend(part))
    }

    fn run_region(
        &mut self,
        visit: &mut Visit,
        registers: &mut Registers<Buffer>,
        may_be_cancelled: bool,
    ) -> Ran<(Report, Ending, u64)> {
        self.clear_context(context::BARRIER, 1)?;
        self.launches += 1;
        let launch = abi::Launch {
            context: self.context.address(),
            id: self.launches,
            may_be_cancelled,
            ..Default::default()
        };
        // A graph's nodes take the numbers after its own.
        self.launches += self.plan.regions[visit.region()].phases.len() as u64;
        self.regions.launch(visit, launch, registers, &self.pool)?;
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

    fn address(buffer: &Buffer) -> Option<u64> {
        Some(buffer.address())
    }

    fn activate(&self) -> Ran<()> {
        self.gpu.activate()
    }

    fn clock(&self) -> Option<Duration> {
        None
    }

    fn has_failed(&self) -> bool {
        self.report.get(report::FAILED) != 0
    }
}
