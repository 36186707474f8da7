//! The two devices that run kernels as native code: the CPU device, and the simulated one.
//!
//! Both run each kernel at once, but behave like a GPU towards the host: a failed check is only reported by the next
//! wait, and the kernels that depend on it do nothing until then. Both notice every access outside a buffer. The CPU device uses all cores.
//! The simulated device runs one point after another, and also notices every read of memory that nothing has written,
//! and in a region a barrier that is missing.

mod bins;
mod cores;
mod memory;
mod segments;
mod sim;
pub(crate) mod threads;

use std::sync::Arc;
use std::time::{Duration, Instant};

use syncut_codegen::cuda::abi::{self, CallSlot, Guard};
use syncut_codegen::plan::{
    Atom, Kernel, KernelId, MessageId, Plan, Region, RegionId, Schedule, Shape, slot,
};
use syncut_ir::PrimType;
use syncut_native::{Access, Arguments, BadAccess, Checks, Compiler, NativeKernel, Part, Stop, Worker};

use crate::RunOptions;
use crate::device::{Constants, Device, Ending, Location, RegionCall, Registers, Report};
use crate::error::{RunError, RunResult, failure};
use crate::interrupt::Interrupt;
use crate::jit::Jit;
use crate::timing::Timestamp;
use cores::{Cores, Launch};
pub(crate) use memory::{Buffer, Pool};
use sim::{Clock, GRID_BLOCKS, Visit, Watch};

pub(crate) struct Cpu {
    plan: Arc<Plan>,
    pool: Pool,
    code: Code,
    cores: Cores,
    report: Report,
    /// That of the last launch, and the calls that have failed or depend on one that has.
    guard: Guard,
    lost: Vec<CallSlot>,
    in_flight: Vec<u64>,
    /// Only the simulated device has these: code that lets races be seen, a watch for each region, and maybe a clock.
    observed_code: Code,
    watches: Vec<Watch>,
    clock: Option<Clock>,
}

/// Kernels, each of which is compiled when it is first launched.
struct Code {
    compiler: Compiler,
    jit: Jit,
}

impl Code {
    fn new(plan: &Arc<Plan>, checks: Checks, jit: &Jit) -> Self {
        Self { compiler: Compiler::new(plan.clone(), checks), jit: jit.clone() }
    }

    fn kernel(&mut self, id: KernelId, part: Part) -> RunResult<NativeKernel> {
        let (is_there, mut get) = (self.compiler.has(id, part), || self.compiler.kernel(id, part));
        if is_there { get() } else { self.jit.waiting(get) }
            .map_err(|error| RunError::Request(error.to_string()))
    }
}

/// Why a launch did not come to its end.
enum Halt {
    Stopped(Stop),
    Refused(RunError),
}

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        Self::Stopped(stop)
    }
}

impl From<RunError> for Halt {
    fn from(error: RunError) -> Self {
        Self::Refused(error)
    }
}

fn host_fault(problem: BadAccess) -> RunError {
    RunError::Fault(format!("the host {problem}"))
}

impl Cpu {
    /// The pool says which of the two devices it is.
    pub fn new(plan: Arc<Plan>, options: &RunOptions, pool: Pool, jit: &Jit) -> Self {
        Self {
            code: Code::new(&plan, if pool.is_simulated() { Checks::Writes } else { Checks::Bounds }, jit),
            cores: Cores::default(),
            report: Report::default(),
            guard: Guard::default(),
            lost: Vec::new(),
            in_flight: Vec::new(),
            observed_code: Code::new(&plan, Checks::Observed, jit),
            watches: plan.regions.values().map(|_| Watch::default()).collect(),
            clock: options.machine.clone().filter(|_| pool.is_simulated()).map(Clock::new),
            plan,
            pool,
        }
    }

    /// After a failure it is no fault if the host reads what was never written.
    fn check_host_read<T: Default>(&self, read: Result<T, BadAccess>) -> RunResult<T> {
        read.or_else(|problem| if self.has_failed() { Ok(T::default()) } else { Err(host_fault(problem)) })
    }

    /// Starts a launch, and says whether it is cancelled.
    fn is_cancelled(&mut self, guard: Guard) -> bool {
        self.guard = guard;
        let inherits = guard.sources.iter().any(|source| self.lost.contains(source));
        if inherits && guard.call != 0 && !self.is_lost() {
            self.lost.push(guard.call);
        }
        inherits || self.is_lost()
    }

    /// Whether the call of the last launch has ended.
    fn is_lost(&self) -> bool {
        self.lost.contains(&self.guard.call)
    }

    fn fail(&mut self, message: MessageId, values: &[u64]) {
        let values = &values[..values.len().min(abi::FAILURE_VALUES)];
        self.report.failures.push((self.guard.call, failure(&self.plan, message, values)));
        self.lost.push(self.guard.call);
    }

    /// Runs a kernel, by itself or as a phase of a region.
    fn run_kernel(
        &mut self,
        id: KernelId,
        registers: &Registers<Buffer>,
        region: Option<(RegionId, Shape)>,
    ) -> RunResult<()> {
        let (plan, kernel) = (&*self.plan, &self.plan.kernels[id]);
        if let Some(clock) = &mut self.clock {
            clock.kernel(kernel, plan, registers, region.map(|(_, shape)| shape));
        }
        let watch = region.map(|(region, _)| &mut self.watches[slot(region)]).filter(|watch| watch.is_on());
        let (code, mut lent) =
            (if watch.is_some() { &mut self.observed_code } else { &mut self.code }, Vec::new());
        // The registers keep the buffers alive, and only this device, which is borrowed, ever touches them.
        let span = |reg| {
            let buffer = registers.buffer(reg);
            let span = buffer.storage().span();
            lent.extend(watch.as_ref().map(|_| (span, buffer.identity())));
            span
        };
        let arguments = Arguments::new(kernel, plan, |reg| registers.bits(reg.into()), span);
        let mut observer = watch.map(|watch| move |access: Access| watch.observe(&lent, access));
        let mut worker = Worker::default();
        worker.observer = observer.as_mut().map(|observer| observer as _);

        let launch = Launch { plan, id, code, registers, pool: &self.pool };
        let outcome = self.cores.run(launch, outer_count(kernel, registers), &mut worker, arguments);

        self.report.traces.append(&mut worker.traces);
        self.report.traces_were_lost |= self.report.traces.len() > abi::TRACES;
        self.report.traces.truncate(abi::TRACES);
        match outcome {
            Ok(()) => {}
            Err(Halt::Stopped(Stop::Failed(message, values))) => self.fail(message, &values),
            Err(Halt::Stopped(Stop::Fault(problem))) => {
                let place = syncut_ir::location::shown(&kernel.origin, "the IR");
                return Err(RunError::Fault(format!("a kernel at {place} {problem}")));
            }
            Err(Halt::Stopped(Stop::Exhausted(count))) => return Err(self.pool.exhausted(count)),
            Err(Halt::Stopped(Stop::Asked)) => unreachable!("a kernel asks the host nothing"),
            Err(Halt::Refused(error)) => return Err(error),
        }
        Ok(())
    }

    fn take_report(&mut self) -> Report {
        self.lost.clear();
        std::mem::take(&mut self.report)
    }
}

/// The points or the segments that have something to do.
fn outer_count(kernel: &Kernel, registers: &Registers<Buffer>) -> u64 {
    match &kernel.schedule {
        Schedule::Threads { count, .. } | Schedule::Blocks { count, .. } => registers.size(*count),
        Schedule::Scan(parts) if registers.size(parts.length) == 0 => 0,
        Schedule::Reduce(parts) | Schedule::Scan(parts) => registers.size(parts.segments),
    }
}

impl Device for Cpu {
    type Buffer = Buffer;
    type Visit = Visit;

    fn allocate(&mut self, element: PrimType, count: u64, unspecified: bool) -> RunResult<Buffer> {
        self.pool.allocate(element, count, unspecified)
    }

    fn recycled(buffer: &Buffer, _: PrimType, count: u64) -> Option<Buffer> {
        buffer.recycled(count)
    }

    fn zeros(&mut self, element: PrimType, count: u64) -> RunResult<Buffer> {
        self.pool.allocate(element, count, false).inspect(|buffer| buffer.storage().clear())
    }

    fn upload(&mut self, to: Location<'_, Buffer>, bytes: &[u8]) -> RunResult<()> {
        to.buffer.storage().write(to.position, bytes).map_err(host_fault)
    }

    fn await_uploads(&mut self) -> RunResult<()> {
        Ok(())
    }

    fn copy(&mut self, to: Location<'_, Buffer>, from: Location<'_, Buffer>, count: u64) -> RunResult<()> {
        debug_assert!(!to.buffer.is(from.buffer));
        to.buffer
            .storage()
            .copy(to.position, &mut from.buffer.storage(), from.position, count)
            .map_err(host_fault)
    }

    fn launch(
        &mut self,
        id: KernelId,
        _: Option<&Constants>,
        registers: &Registers<Buffer>,
        guard: Guard,
        only_if: Option<&Buffer>,
    ) -> RunResult<bool> {
        if outer_count(&self.plan.kernels[id], registers) == 0 {
            return Ok(false);
        }
        if let Some(clock) = &mut self.clock {
            clock.launch();
        }
        if self.is_cancelled(guard) || only_if.is_some_and(|flag| flag.storage().load(0) == Ok(0)) {
            return Ok(true);
        }
        let kernel = &self.plan.kernels[id];
        if self.pool.is_simulated() && kernel.thread_bytes != Atom::ZERO {
            let users = kernel
                .scratch_users()
                .map_or(u64::MAX, |[a, b]| registers.size(a).saturating_mul(registers.size(b)));
            let holders = users.min(GRID_BLOCKS * Region::THREADS as u64);
            self.pool.count_briefly(holders.saturating_mul(registers.size(kernel.thread_bytes)));
        }
        self.run_kernel(id, registers, None).map(|()| true)
    }

    fn fetch(&mut self, elements: &[Location<'_, Buffer>]) -> RunResult<()> {
        if let Some(clock) = &mut self.clock {
            clock.fetch(elements.len());
        }
        let load =
            |place: &Location<'_, Buffer>| self.check_host_read(place.buffer.storage().load(place.position));
        let words = elements.iter().map(load).collect::<RunResult<Vec<_>>>()?;
        self.in_flight.extend(words);
        Ok(())
    }

    fn wait(&mut self, everything: bool, fetched: &mut Vec<u64>) -> RunResult<Report> {
        if let Some(clock) = &mut self.clock {
            clock.wait(everything);
        }
        fetched.append(&mut self.in_flight);
        Ok(self.take_report())
    }

    fn download(&mut self, start: Location<'_, Buffer>, into: &mut [u8]) -> RunResult<Report> {
        if let Some(clock) = &mut self.clock {
            clock.wait(true);
        }
        self.check_host_read(start.buffer.storage().read(start.position, into))?;
        Ok(self.take_report())
    }

    fn grid_blocks(&self, _: Shape) -> Result<u64, &str> {
        Ok(GRID_BLOCKS)
    }

    fn visit(&mut self, call: RegionCall, _: &Registers<Buffer>) -> RunResult<Visit> {
        debug_assert!(call.start.is_none(), "the host only starts a region that is not ready");
        Ok(Visit::new(call))
    }

    fn set_interrupt(&mut self, interrupt: Option<Interrupt>) {
        self.cores.interrupt = interrupt;
    }

    fn extend(&mut self, visit: &mut Visit, bytes: u64) -> RunResult<()> {
        visit.room = bytes;
        Ok(())
    }

    fn run_region(
        &mut self,
        visit: &mut Visit,
        registers: &mut Registers<Buffer>,
        guard: Guard,
    ) -> RunResult<(Report, Ending, u64)> {
        if let Some(clock) = &mut self.clock {
            clock.launch();
        }
        let (ending, barriers) = if self.is_cancelled(guard) {
            (Ending::Failed, 0)
        } else {
            sim::run_region(self, visit, registers)?
        };
        if let Some(clock) = &mut self.clock {
            clock.wait(true);
        }
        Ok((self.take_report(), ending, barriers))
    }

    fn leaves_region_to_executor(&mut self, shape: Option<Shape>) -> bool {
        if let Some(clock) = &mut self.clock {
            clock.set_region(shape);
        }
        true
    }

    fn length(buffer: &Buffer, _: PrimType) -> u64 {
        buffer.storage().length()
    }

    fn is_shared(buffer: &Buffer) -> bool {
        buffer.is_shared()
    }

    fn address(buffer: &Buffer) -> u64 {
        buffer.address()
    }

    fn timestamp(&mut self) -> RunResult<Timestamp> {
        Ok(Timestamp::Host(Instant::now()))
    }

    fn clock(&self) -> Option<Duration> {
        self.clock.as_ref().map(Clock::now)
    }

    fn has_failed(&self) -> bool {
        !self.lost.is_empty()
    }
}
