//! Counts launches and syncs. The executor launches and waits only through the meter.

use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use syncut_codegen::plan::{KernelId, Plan, Read, Reg, RegionId, SiteId, slot};
use syncut_codegen::sites::{Backlog, MOST_IN_FLIGHT, SyncKind};
use syncut_ir::{PrimType, Scalar};

use crate::device::{Constants, Device, Ending, Location, Registers, Report};
use crate::error::{RunError, RunResult};
use crate::failures::{Ledger, Sources};
use crate::profile::{Activity, Recorder};
use crate::timing::{Stopwatch, Timed};

/// What one run asked of the device, from its arguments being there until its work was done and its
/// scalar results were on the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// How often the host waited for the device, for any reason.
    pub syncs: u64,
    /// How many scalars and traced arrays the host fetched.
    pub reads: u64,
    /// How many kernels were launched: copies, fills and transfers of several scalars included.
    pub launches: u64,
    /// How many of those launches were of regions: persistent kernels or graphs that run control flow.
    pub regions: u64,
    /// How many of the launches only served to start a loop's next iteration before its condition had arrived. The host
    /// makes them while it would otherwise wait.
    pub speculative: u64,
    /// How many grid barriers the regions passed between their phases.
    pub barriers: u64,
    /// The bytes that were uploaded. A run's arguments are among them.
    pub bytes_to_device: u64,
    /// The bytes that were fetched or downloaded. A run's results are among them.
    pub bytes_to_host: u64,
}

impl Counts {
    /// Those of two devices together.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            syncs: self.syncs + other.syncs,
            reads: self.reads + other.reads,
            launches: self.launches + other.launches,
            regions: self.regions + other.regions,
            speculative: self.speculative + other.speculative,
            barriers: self.barriers + other.barriers,
            bytes_to_device: self.bytes_to_device + other.bytes_to_device,
            bytes_to_host: self.bytes_to_host + other.bytes_to_host,
        }
    }
}

/// Takes each line that the program traces.
pub(crate) type Tracer<'a> = &'a mut dyn FnMut(&str);

/// One that a context keeps.
pub(crate) type OwnedTracer = Box<dyn FnMut(&str) + Send>;

/// Where traces go unless the caller takes them.
pub(crate) fn to_standard_error(line: &str) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// What a meter had when it was suspended, and when that was.
pub(crate) struct Suspended(Counts, Option<Recorder>, Stopwatch, Option<SiteId>, Option<Instant>);

pub(crate) struct Meter<D: Device> {
    /// Only what neither launches nor waits may go to it directly.
    pub device: D,
    plan: Arc<Plan>,
    pub counts: Counts,
    /// The site to which a wait is put down, or `None` for the end of a run, and what notes it if the run is profiled.
    pub site: Option<SiteId>,
    pub recorder: Option<Recorder>,
    pub stopwatch: Stopwatch,
    pub ledger: Ledger,
    /// The flag that launches depend on, while the host runs ahead of a loop's condition.
    pub only_if: Option<D::Buffer>,
    backlog: Backlog,
    /// Whether an upload may still be on its way.
    is_uploading: bool,
    /// The registers that are waiting for a transfer, and the words that have arrived for them.
    awaited: Vec<Reg>,
    arrived: Vec<u64>,
}

impl<D: Device> Meter<D> {
    pub fn new(device: D, plan: Arc<Plan>) -> Self {
        Self {
            device,
            plan,
            counts: Counts::default(),
            site: None,
            recorder: None,
            stopwatch: Stopwatch::default(),
            ledger: Ledger::default(),
            only_if: None,
            backlog: Backlog::default(),
            is_uploading: false,
            awaited: Vec::new(),
            arrived: Vec::new(),
        }
    }

    /// The time, which is only looked up if the run is profiled.
    fn now(&self) -> Option<Instant> {
        self.recorder.as_ref().map(|_| Instant::now())
    }

    fn record(&mut self, activity: Activity, start: Option<Instant>) {
        if let (Some(recorder), Some(start)) = (&mut self.recorder, start) {
            recorder.record(activity, start);
        }
    }

    fn count_sync(&mut self, kind: SyncKind, start: Option<Instant>) {
        self.counts.syncs += 1;
        self.record(Activity::Wait((self.site, kind)), start);
    }

    /// Starts a call, or any other work, on memory that has these sources.
    pub fn begin(&mut self, sources: Sources, trace: Tracer<'_>) -> RunResult<()> {
        if self.ledger.begin(sources)? { Ok(()) } else { self.wait(SyncKind::End, true, trace) }
    }

    /// Has the device do something, and times it if the stopwatch is running.
    fn timed<T>(&mut self, what: Timed, work: impl FnOnce(&mut D) -> RunResult<T>) -> RunResult<T> {
        let start = self.stopwatch.start(|| self.device.timestamp())?;
        let outcome = work(&mut self.device)?;
        self.stopwatch.stop(what, start, || self.device.timestamp())?;
        Ok(outcome)
    }

    pub fn zeros(&mut self, element: PrimType, count: u64) -> RunResult<D::Buffer> {
        let buffer = self.device.zeros(element, count)?;
        self.counts.launches += 1;
        self.backlog.copy();
        Ok(buffer)
    }

    /// A fresh buffer with these elements.
    pub fn upload(&mut self, element: PrimType, bytes: &[u8]) -> RunResult<D::Buffer> {
        let buffer = self.device.allocate(element, (bytes.len() / element.bytes()) as u64, false)?;
        self.write(&buffer, element, 0, bytes).map(|()| buffer)
    }

    /// It counts as a sync, since the host must wait whenever the device is too far behind.
    pub fn write(
        &mut self,
        buffer: &D::Buffer,
        element: PrimType,
        position: u64,
        bytes: &[u8],
    ) -> RunResult<()> {
        let to = Self::place(buffer, element, position as i64, bytes.len() / element.bytes())?;
        self.counts.syncs += 1;
        self.is_uploading = true;
        self.counts.bytes_to_device += bytes.len() as u64;
        self.timed(Timed::Upload, |device| device.upload(to, bytes))
    }

    pub fn launch(
        &mut self,
        id: KernelId,
        constants: Option<&Constants>,
        registers: &Registers<D::Buffer>,
    ) -> RunResult<()> {
        let (start, on_device) = (self.now(), self.stopwatch.start(|| self.device.timestamp())?);
        let may_fail = self.plan.kernels[id].effects.may_fail;
        if self.device.launch(id, constants, registers, self.ledger.guard(may_fail), self.only_if.as_ref())? {
            self.ledger.note_launch(may_fail);
            self.counts.launches += 1;
            self.backlog.launch(&self.plan.kernels[id]);
            self.record(Activity::Launch(id), start);
            self.stopwatch.stop(Timed::Kernel(id), on_device, || self.device.timestamp())?;
        }
        Ok(())
    }

    /// What will be outstanding once the transfers have arrived, if nothing more is launched.
    pub fn backlog_after_transfers(&self) -> Backlog {
        let mut backlog = self.backlog;
        backlog.wait(backlog.transfers_take_everything());
        backlog
    }

    /// After the wait for them: notes that the launches since then have done nothing.
    pub fn forget_launches(&mut self, backlog: Backlog, trace: Tracer<'_>) -> RunResult<()> {
        if !self.backlog.is_busy() {
            return Ok(());
        }
        self.backlog = backlog;
        self.pass_on(Report::default(), trace)
    }

    /// It counts as no sync, since each upload has.
    pub fn await_uploads(&mut self) -> RunResult<()> {
        if std::mem::take(&mut self.is_uploading) {
            self.device.await_uploads()?;
        }
        Ok(())
    }

    pub fn may_fail(&self) -> bool {
        self.backlog.may_fail()
    }

    /// Copies elements from a position in one buffer to one in another. This does not wait.
    pub fn copy(
        &mut self,
        to: (&D::Buffer, u64),
        from: (&D::Buffer, u64),
        element: PrimType,
        count: u64,
    ) -> RunResult<()> {
        let [to, from] =
            [to, from].map(|(buffer, at)| Self::place(buffer, element, at as i64, count as usize));
        let (to, from) = (to?, from?);
        self.timed(Timed::Copy, |device| device.copy(to, from, count))?;
        self.counts.launches += 1;
        self.backlog.copy();
        Ok(())
    }

    /// One launch of a region, and the wait for it. No transfer may be on its way.
    pub fn run_region(
        &mut self,
        region: RegionId,
        visit: &mut D::Visit,
        registers: &mut Registers<D::Buffer>,
        trace: Tracer<'_>,
    ) -> RunResult<Ending> {
        let (guard, start) = (self.ledger.guard(true), self.now());
        let outcome = self.timed(Timed::Region(region), |device| device.run_region(visit, registers, guard));
        if !matches!(outcome, Err(RunError::NoDevice(_))) {
            self.ledger.note_launch(true);
            self.backlog.start_region();
        }
        let (report, ending, barriers) = outcome?;
        self.backlog.wait(true);
        self.count_region(barriers, start);
        self.pass_on(report, trace).map(|()| ending)
    }

    /// Ends a dynamic region's visit, and says how much of its arena it has used.
    pub fn end_visit(&mut self, visit: D::Visit, registers: &mut Registers<D::Buffer>) -> RunResult<u64> {
        let (copies, used) = self.device.end_visit(visit, registers)?;
        self.counts.launches += copies;
        (0..copies).for_each(|_| self.backlog.copy());
        Ok(used)
    }

    /// Stops counting, while the executor stands in for a region.
    pub fn suspend(&mut self) -> Suspended {
        let start = self.now();
        Suspended(self.counts, self.recorder.take(), std::mem::take(&mut self.stopwatch), self.site, start)
    }

    /// Waits for what has been launched meanwhile, and counts all of it as one region.
    pub fn resume(&mut self, before: Suspended, trace: Tracer<'_>) -> RunResult<()> {
        let (outcome, phases, start) =
            (self.finish(trace), self.counts.launches - before.0.launches, before.4);
        Suspended(self.counts, self.recorder, self.stopwatch, self.site, _) = before;
        self.count_region(phases, start);
        outcome
    }

    fn count_region(&mut self, barriers: u64, start: Option<Instant>) {
        self.count_sync(SyncKind::Region, start);
        self.counts.launches += 1;
        self.counts.regions += 1;
        self.counts.barriers += barriers;
    }

    /// The place of `count` elements, if they are inside their buffer.
    fn place(
        buffer: &D::Buffer,
        element: PrimType,
        position: i64,
        count: usize,
    ) -> RunResult<Location<'_, D::Buffer>> {
        let length = D::length(buffer, element);
        let start = u64::try_from(position).ok().filter(|start| start.saturating_add(count as u64) <= length);
        let outside =
            || RunError::Fault(format!("the host went out of bounds, to element {position} of {length}"));
        Ok(Location { buffer, element, position: start.ok_or_else(outside)? })
    }

    /// Starts one transfer.
    pub fn fetch(
        &mut self,
        reads: &[Read],
        registers: &mut Registers<D::Buffer>,
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        if self.awaited.len() + reads.len() > MOST_IN_FLIGHT {
            self.receive(registers, trace)?;
        }
        let place = |read: &Read| {
            Self::place(
                registers.buffer(read.buffer),
                self.plan.registers[read.dst].element(),
                registers.index(read.position),
                1,
            )
        };
        self.device.fetch(&reads.iter().map(place).collect::<RunResult<Vec<_>>>()?)?;
        self.awaited.extend(reads.iter().map(|read| read.dst));
        self.counts.reads += reads.len() as u64;
        self.counts.bytes_to_host +=
            reads.iter().map(|read| self.plan.registers[read.dst].element().bytes() as u64).sum::<u64>();
        self.counts.launches += u64::from(reads.len() > 1);
        self.backlog.transfer();
        Ok(())
    }

    /// Sets the registers of every transfer that was started, waiting for them if need be.
    pub fn receive(&mut self, registers: &mut Registers<D::Buffer>, trace: Tracer<'_>) -> RunResult<()> {
        if self.arrived.len() < self.awaited.len() {
            self.wait(SyncKind::Read, self.backlog.transfers_take_everything(), trace)?;
        }
        for (reg, word) in self.awaited.drain(..).zip(self.arrived.drain(..)) {
            registers.scalars[slot(reg)] = Scalar::from_bits(self.plan.registers[reg].element(), word).bits();
        }
        Ok(())
    }

    pub fn download(
        &mut self,
        buffer: &D::Buffer,
        element: PrimType,
        position: i64,
        into: &mut [u8],
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        let (first, start) =
            (Self::place(buffer, element, position, into.len() / element.bytes())?, self.now());
        self.counts.reads += 1;
        self.counts.bytes_to_host += into.len() as u64;
        let report = self.timed(Timed::Download, |device| device.download(first, into))?;
        self.backlog.wait(true);
        self.count_sync(SyncKind::Trace, start);
        self.pass_on(report, trace)
    }

    /// Waits for whatever is still running, and forgets transfers that a failure has left unused.
    pub fn finish(&mut self, trace: Tracer<'_>) -> RunResult<()> {
        self.site = None;
        let is_busy = self.backlog.is_busy() || self.arrived.len() < self.awaited.len();
        let outcome = if is_busy { self.wait(SyncKind::End, true, trace) } else { Ok(()) };
        self.awaited.clear();
        self.arrived.clear();
        outcome
    }

    /// Waits only if a kernel may have something to report, which must come before what the host will.
    pub fn catch_up(&mut self, trace: Tracer<'_>) -> RunResult<()> {
        if self.backlog.may_report() { self.wait(SyncKind::Trace, true, trace) } else { Ok(()) }
    }

    /// Reports a failure that is already known. Until there is one, this costs no wait.
    pub fn stop_if_failed(&mut self, trace: Tracer<'_>) -> RunResult<()> {
        if self.backlog.may_fail() && self.device.has_failed() {
            self.wait(SyncKind::End, true, trace)
        } else {
            Ok(())
        }
    }

    fn wait(&mut self, kind: SyncKind, everything: bool, trace: Tracer<'_>) -> RunResult<()> {
        let start = self.now();
        let report = self.device.wait(everything, &mut self.arrived)?;
        self.backlog.wait(everything || !report.failures.is_empty());
        self.is_uploading &= !everything;
        self.count_sync(kind, start);
        self.pass_on(report, trace)
    }

    fn pass_on(&mut self, report: Report, trace: Tracer<'_>) -> RunResult<()> {
        for (message, value) in report.traces {
            trace(&self.plan.messages[message].render(&[value]));
        }
        if report.traces_were_lost {
            trace("(kernels traced more values than are kept between two syncs)");
        }
        // A wait for transfers alone may have left kernels that can still fail.
        if self.backlog.may_fail() { Ok(()) } else { self.ledger.settle(report.failures) }
    }
}
