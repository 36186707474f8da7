//! Calls entry points: on values, from upload to download, or on buffers that stay on the device.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use syncut_codegen::plan::{Entry, HostLoop};
use syncut_ir::{PrimType, Scalar, ValueType};

use super::trials::Trials;
use super::{Contents, Executor};
use crate::device::Device;
use crate::error::RunResult;
use crate::failures::{Ledger, Sources};
use crate::meter::{Counts, Tracer};
use crate::profile::Recorder;
use crate::timing::Timing;
use crate::{Outcome, Value};

/// The elements of a buffer from some position on. The buffer is of the device's own kind.
#[derive(Clone)]
pub(crate) struct Slice {
    buffer: Arc<dyn Any + Send + Sync>,
    pub position: u64,
}

impl Slice {
    pub fn new(buffer: impl Any + Send + Sync, position: u64) -> Self {
        Self { buffer: Arc::new(buffer), position }
    }

    pub fn skip(&self, elements: u64) -> Self {
        Self { buffer: self.buffer.clone(), position: self.position + elements }
    }

    fn buffer<D: Device>(&self) -> &D::Buffer {
        self.buffer.downcast_ref().expect("a context passes only its own device's buffers")
    }
}

/// An argument or a result.
pub(crate) enum Passed {
    Scalar(Scalar),
    Array(Slice, Vec<usize>),
}

/// How many calls are taken to follow when a context is asked to settle.
const EXPECTED_CALLS: usize = 16;

pub(super) fn elements_in(shape: &[usize]) -> u64 {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size as u64))
}

/// A plan on a device, whichever that is. An entry point is named by its position in the plan. Each slice must be
/// of this device's memory.
pub(crate) trait Runner: Send {
    /// Compiles the kernels of the constants and of an entry point, unless that has been done.
    fn load(&mut self, entry: usize) -> RunResult<()>;
    /// Computes the constants, unless that has been done. The counts leave this out.
    fn compute_constants(&mut self, trace: Tracer<'_>) -> RunResult<()>;
    /// Runs the first entry point to its end, several times.
    fn run(&mut self, args: &[Value], runs: usize, trace: Tracer<'_>) -> RunResult<Outcome>;
    /// Runs an entry point's host code, and does not wait for its last kernels.
    fn start(
        &mut self,
        entry: usize,
        args: Vec<Passed>,
        kept: usize,
        trace: Tracer<'_>,
    ) -> RunResult<Vec<Passed>>;
    /// As [`crate::Context::settle`].
    fn settle(&mut self, entry: usize, args: Vec<Passed>, trace: Tracer<'_>) -> RunResult<()>;
    /// Waits until the device is idle.
    fn finish(&mut self, trace: Tracer<'_>) -> RunResult<()>;
    /// Waits for the uploads so far, and leaves any failure to be reported later.
    fn await_uploads(&mut self) -> RunResult<()>;

    /// Starts work on memory that has these sources. The ledger ends it.
    fn begin(&mut self, sources: Sources, trace: Tracer<'_>) -> RunResult<()>;
    fn ledger(&mut self) -> &mut Ledger;
    fn counts(&mut self) -> &mut Counts;
    /// The loops that the host has run although the device was asked to.
    fn host_loops(&self) -> Vec<HostLoop>;
    fn set_timing(&mut self, is_on: bool);
    /// The time spent on compiling so far, and a simulated device's own time if it keeps one.
    fn clocks(&self) -> (Duration, Option<Duration>);
    /// From now on, a launch fails once this much time has been spent on anything but compiling.
    fn set_time_limit(&mut self, limit: Option<Duration>);
    fn take_timings(&mut self) -> RunResult<Vec<Timing>>;

    fn allocate(&mut self, element: PrimType, count: u64) -> RunResult<Slice>;
    fn zeros(&mut self, element: PrimType, count: u64) -> RunResult<Slice>;
    fn upload(&mut self, element: PrimType, bytes: &[u8]) -> RunResult<Slice>;
    fn write(&mut self, to: &Slice, element: PrimType, bytes: &[u8]) -> RunResult<()>;
    /// This waits, and learns of the failures before it even if there is nothing to read.
    fn read(&mut self, from: &Slice, element: PrimType, into: &mut [u8], trace: Tracer<'_>) -> RunResult<()>;
    /// The two must be in different buffers.
    fn copy(&mut self, to: &Slice, from: &Slice, element: PrimType, count: u64) -> RunResult<()>;
    /// Copies an array, unless it is at the start of a buffer that has no other handles than `kept` of the caller's.
    fn make_unique(&mut self, slice: &mut Slice, kept: usize, element: PrimType, count: u64)
    -> RunResult<()>;
    fn address(&self, slice: &Slice, element: PrimType) -> u64;
}

impl<D: Device> Executor<D> {
    /// Runs host code to its end, device work included. A kernel's failure comes before the host's own.
    pub(super) fn complete<T>(
        &mut self,
        trace: Tracer<'_>,
        work: impl FnOnce(&mut Self, Tracer<'_>) -> RunResult<T>,
    ) -> RunResult<T> {
        let outcome = work(self, trace);
        self.meter.finish(trace).and(outcome)
    }

    /// What the entry point's registers for one argument hold.
    pub(super) fn contents(arg: &Passed) -> impl Iterator<Item = Contents<D::Buffer>> {
        let (first, shape) = match arg {
            Passed::Scalar(scalar) => (Contents(scalar.bits(), None), &[][..]),
            Passed::Array(slice, shape) => {
                debug_assert_eq!(slice.position, 0, "an entry point takes whole buffers");
                (Contents(0, Some(slice.buffer::<D>().clone())), &shape[..])
            }
        };
        [first].into_iter().chain(shape.iter().map(|&size| Contents(size as u64, None)))
    }

    fn results(entry: &Entry, contents: Vec<Contents<D::Buffer>>) -> Vec<Passed> {
        let mut contents = contents.into_iter();
        let result = |ty: &ValueType| {
            let parts: Vec<_> = contents.by_ref().take(if ty.rank == 0 { 1 } else { 2 + ty.rank }).collect();
            match &parts[..] {
                [Contents(_, Some(buffer)), position, sizes @ ..] => Passed::Array(
                    Slice::new(buffer.clone(), position.0),
                    sizes.iter().map(|size| (size.0 as i64).max(0) as usize).collect(),
                ),
                _ => Passed::Scalar(Scalar::from_bits(ty.element, parts[0].0)),
            }
        };
        entry.results.iter().map(result).collect()
    }

    fn pass(&mut self, value: &Value) -> RunResult<Passed> {
        Ok(match value.as_scalar() {
            Some(scalar) => Passed::Scalar(scalar),
            None => Passed::Array(self.upload(value.ty().element, value.bytes())?, value.shape().into()),
        })
    }

    pub(super) fn copied(&mut self, slice: &Slice, element: PrimType, count: u64) -> RunResult<Slice> {
        let copy = self.allocate(element, count)?;
        self.copy(&copy, slice, element, count).map(|()| copy)
    }

    fn receive(&mut self, result: Passed, ty: ValueType, trace: Tracer<'_>) -> RunResult<Value> {
        match result {
            Passed::Scalar(scalar) => Ok(Value::from(scalar).with_signedness_of(ty)),
            Passed::Array(slice, shape) => {
                self.download(ty, slice.buffer::<D>(), slice.position as i64, shape, trace)
            }
        }
    }
}

impl<D: Device> Runner for Executor<D> {
    fn load(&mut self, entry: usize) -> RunResult<()> {
        if !self.is_loaded[entry] {
            let plan = &self.plan;
            self.meter.load_kernels(&plan.kernels_of(None))?;
            self.meter.load_kernels(&plan.kernels_of(Some(&plan.entries[entry])))?;
            self.is_loaded[entry] = true;
        }
        Ok(())
    }

    fn compute_constants(&mut self, trace: Tracer<'_>) -> RunResult<()> {
        if !self.has_constants {
            let (plan, counts) = (self.plan.clone(), self.meter.counts);
            self.meter.load_kernels(&plan.kernels_of(None))?;
            self.complete(trace, |this, trace| this.block(&plan, &plan.setup, trace))?;
            self.stand_in.missed.clear();
            (self.has_constants, self.meter.counts) = (true, counts);
        }
        Ok(())
    }

    fn run(&mut self, args: &[Value], runs: usize, trace: Tracer<'_>) -> RunResult<Outcome> {
        let plan = self.plan.clone();
        let entry = &plan.entries[0];
        self.compute_constants(trace)?;
        let mut on_device = args.iter().map(|arg| self.pass(arg)).collect::<RunResult<Vec<_>>>()?;
        let (mut results, mut times, mut predicted_time) = (Vec::new(), Vec::new(), None);
        for run in 0..runs {
            results.clear();
            for ((place, arg), &(_, is_consumed)) in on_device.iter_mut().zip(args).zip(&entry.params) {
                if run > 0 && is_consumed {
                    // The old copy goes first, so that the new one can take its memory.
                    *place = Passed::Scalar(Scalar::UNIT);
                    *place = self.pass(arg)?;
                }
            }
            // The first run has shown that the program ends, and has filled the pool.
            self.compile_missed_regions();
            if run == 1 {
                self.rehearse(0, &on_device, runs - 1, trace)?;
            }
            self.choose(
                0,
                &on_device,
                if run == 0 && runs > 1 { Trials::Never } else { Trials::IfDue },
                trace,
            )?;
            self.meter.await_uploads()?;
            self.meter.counts = Counts::default();
            self.regions.declined.clear();
            self.meter.recorder = self.profiles.then(Recorder::start);
            let contents = on_device.iter().flat_map(Self::contents).collect();
            let (start, loaded, clock) =
                (Instant::now(), self.meter.device().loading_time(), self.meter.device().clock());
            results = self.complete(trace, |this, trace| this.call(&plan, entry.func, contents, trace))?;
            times.push(start.elapsed().saturating_sub(self.meter.device().loading_time() - loaded));
            predicted_time = self.meter.device().clock().zip(clock).map(|(end, start)| end - start);
        }
        let mut counts = self.meter.counts;
        let profile = self
            .meter
            .recorder
            .take()
            .map(|recorder| recorder.finish(&plan, &self.regions.wishes.refusals(&plan)));

        let results = Self::results(entry, results).into_iter().zip(&entry.results);
        let values =
            results.map(|(result, &ty)| self.receive(result, ty, trace)).collect::<RunResult<_>>()?;
        let arrays = args.iter().filter(|arg| !arg.shape().is_empty());
        counts.bytes_to_device += arrays.map(|array| array.bytes().len() as u64).sum::<u64>();
        counts.bytes_to_host = self.meter.counts.bytes_to_host;
        let (loading_time, host_loops) = (self.meter.device().loading_time(), self.host_loops());
        let trial_time = self.chooser.as_ref().map_or(Duration::ZERO, |chooser| chooser.spent);
        Ok(Outcome { values, counts, times, predicted_time, loading_time, trial_time, host_loops, profile })
    }

    fn start(
        &mut self,
        entry: usize,
        mut args: Vec<Passed>,
        kept: usize,
        trace: Tracer<'_>,
    ) -> RunResult<Vec<Passed>> {
        self.compute_constants(trace)?;
        let plan = self.plan.clone();
        let (position, entry) = (entry, &plan.entries[entry]);
        self.regions.select(&entry.name);
        for (arg, &(ty, is_consumed)) in args.iter_mut().zip(&entry.params) {
            if let Passed::Array(slice, shape) = arg
                && (is_consumed || slice.position != 0)
            {
                self.make_unique(slice, kept, ty.element, elements_in(shape))?;
            }
        }
        self.choose(position, &args, Trials::IfDue, trace)?;
        let mut contents = Vec::new();
        for arg in args {
            contents.extend(Self::contents(&arg));
        }
        match self.call(&plan, entry.func, contents, trace) {
            Ok(results) => {
                if !self.is_called_once {
                    self.compile_missed_regions();
                }
                Ok(Self::results(entry, results))
            }
            Err(error) => self.meter.finish(trace).and(Err(error)),
        }
    }

    fn settle(&mut self, entry: usize, mut args: Vec<Passed>, trace: Tracer<'_>) -> RunResult<()> {
        self.compute_constants(trace)?;
        let (plan, counts) = (self.plan.clone(), self.meter.counts);
        self.regions.select(&plan.entries[entry].name);
        for (arg, &(ty, _)) in args.iter_mut().zip(&plan.entries[entry].params) {
            if let Passed::Array(slice, shape) = arg
                && slice.position != 0
            {
                self.make_unique(slice, 0, ty.element, elements_in(shape))?;
            }
        }
        let outcome = self.rehearse(entry, &args, EXPECTED_CALLS, trace);
        self.meter.counts = counts;
        outcome
    }

    fn finish(&mut self, trace: Tracer<'_>) -> RunResult<()> {
        self.meter.finish(trace)?;
        self.meter.await_uploads()
    }

    fn await_uploads(&mut self) -> RunResult<()> {
        self.meter.await_uploads()
    }

    fn begin(&mut self, sources: Sources, trace: Tracer<'_>) -> RunResult<()> {
        self.meter.begin(sources, trace)
    }

    fn ledger(&mut self) -> &mut Ledger {
        &mut self.meter.ledger
    }

    fn counts(&mut self) -> &mut Counts {
        &mut self.meter.counts
    }

    fn host_loops(&self) -> Vec<HostLoop> {
        crate::eligibility::host_loops(&self.plan, &self.regions.declined)
    }

    fn set_timing(&mut self, is_on: bool) {
        self.meter.stopwatch.is_running = is_on;
    }

    fn clocks(&self) -> (Duration, Option<Duration>) {
        (self.meter.device().loading_time(), self.meter.device().clock())
    }

    fn set_time_limit(&mut self, limit: Option<Duration>) {
        self.deadline = limit.map(|limit| (Instant::now() + limit, self.meter.device().loading_time()));
    }

    fn take_timings(&mut self) -> RunResult<Vec<Timing>> {
        self.meter.stopwatch.take(&self.plan)
    }

    fn allocate(&mut self, element: PrimType, count: u64) -> RunResult<Slice> {
        // Certificates take no room.
        let room = if element == PrimType::Unit { 0 } else { count };
        Ok(Slice::new(self.meter.allocate(element, room, false)?, 0))
    }

    fn zeros(&mut self, element: PrimType, count: u64) -> RunResult<Slice> {
        Ok(Slice::new(self.meter.zeros(element, count)?, 0))
    }

    fn upload(&mut self, element: PrimType, bytes: &[u8]) -> RunResult<Slice> {
        Ok(Slice::new(self.meter.upload(element, bytes)?, 0))
    }

    fn write(&mut self, to: &Slice, element: PrimType, bytes: &[u8]) -> RunResult<()> {
        self.meter.write(to.buffer::<D>(), element, to.position, bytes)
    }

    fn read(&mut self, from: &Slice, element: PrimType, into: &mut [u8], trace: Tracer<'_>) -> RunResult<()> {
        if element == PrimType::Unit || into.is_empty() {
            into.fill(0);
            return self.meter.catch_up(trace);
        }
        self.meter.download(from.buffer::<D>(), element, from.position as i64, into, trace)
    }

    fn copy(&mut self, to: &Slice, from: &Slice, element: PrimType, count: u64) -> RunResult<()> {
        // Certificates take no room, and the position of an array with no elements may be anything.
        if element == PrimType::Unit || count == 0 {
            return Ok(());
        }
        self.meter.copy((to.buffer::<D>(), to.position), (from.buffer::<D>(), from.position), element, count)
    }

    fn make_unique(
        &mut self,
        slice: &mut Slice,
        kept: usize,
        element: PrimType,
        count: u64,
    ) -> RunResult<()> {
        if slice.position != 0
            || Arc::strong_count(&slice.buffer) > 1 + kept
            || D::is_shared(slice.buffer::<D>())
        {
            *slice = self.copied(slice, element, count)?;
        }
        Ok(())
    }

    fn address(&self, slice: &Slice, element: PrimType) -> u64 {
        D::address(slice.buffer::<D>()).wrapping_add(slice.position.wrapping_mul(element.bytes() as u64))
    }
}
