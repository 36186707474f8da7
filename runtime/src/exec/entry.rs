//! The executor as a context sees it: entry points, and arrays that stay on the device.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use syncut_codegen::cuda::Build;
use syncut_codegen::plan::{Entry, HostLoop, Instr, Plan, slot, walk};
use syncut_ir::{PrimType, Scalar, ValueType};

use super::repeats::may_need_repeating;
use super::{Contents, Executor, Settings};
use crate::array::{Resident, Slice};
use crate::config::{Observation, Versions};
use crate::device::Device;
use crate::error::RunResult;
use crate::failures::{Ledger, Sources};
use crate::interrupt::Interrupt;
use crate::jit::Pending;
use crate::meter::{Counts, Tracer};
use crate::model::Estimate;
use crate::profile::Recorder;
use crate::timing::{Stopwatch, Timestamp, Timing};
use crate::{Array, Profile, Value};

/// A call's arguments, and what it may do to those that it consumes. It never updates memory that another array shares.
pub(crate) enum Args<'a> {
    /// It updates one of which there is no clone.
    Given(Vec<Array>),
    /// It updates them, clones and all.
    InPlace(&'a [Array]),
    /// It copies them.
    Kept(&'a [Array]),
}

impl Deref for Args<'_> {
    type Target = [Array];

    fn deref(&self) -> &[Array] {
        match self {
            Self::Given(args) => args,
            Self::InPlace(args) | Self::Kept(args) => args,
        }
    }
}

/// A plan on a device, whichever that is. An entry point is named by its position in the plan. Each slice must be
/// of this device's memory.
pub(crate) trait Runner: Send {
    fn plan(&self) -> &Arc<Plan>;
    /// Has the kernels of an entry point, or else of the constants, compiled.
    fn request_kernels(&mut self, entry: Option<usize>, build: Build) -> Pending;
    /// Computes the constants, unless that has been done. The counts leave this out.
    fn compute_constants(&mut self, trace: Tracer<'_>) -> RunResult<()>;
    /// What a call is expected to do, from the sizes and integers among its arguments. It needs the constants.
    fn estimate(&self, entry: usize, sizes: &[i64], given: &Versions) -> Estimate;
    /// Runs an entry point's host code, and does not wait for its last kernels. Its arrays must be on this device.
    fn call(
        &mut self,
        entry: usize,
        args: Args<'_>,
        settings: Settings,
        observed: Option<&mut Observation>,
        trace: Tracer<'_>,
    ) -> RunResult<Vec<Array>>;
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
    /// Starts its counts and its list of such loops afresh, and a profile if one is wanted.
    fn begin_run(&mut self, profiles: bool);
    fn take_profile(&mut self) -> RunResult<Option<Profile>>;
    fn is_timing(&self) -> bool;
    fn set_timing(&mut self, is_on: bool);
    fn timestamp(&mut self) -> RunResult<Timestamp>;
    /// A simulated device's own time, if it keeps one.
    fn clock(&self) -> Option<Duration>;
    fn set_interrupt(&mut self, interrupt: Option<Interrupt>);
    fn take_timings(&mut self) -> RunResult<Vec<Timing>>;

    fn allocate(&mut self, element: PrimType, count: u64) -> RunResult<Slice>;
    fn zeros(&mut self, element: PrimType, count: u64) -> RunResult<Slice>;
    fn upload(&mut self, element: PrimType, bytes: &[u8]) -> RunResult<Slice>;
    fn write(&mut self, to: &Slice, element: PrimType, bytes: &[u8]) -> RunResult<()>;
    /// This waits, and learns of the failures before it even if there is nothing to read.
    fn read(&mut self, from: &Slice, element: PrimType, into: &mut [u8], trace: Tracer<'_>) -> RunResult<()>;
    /// The two must be in different buffers.
    fn copy(&mut self, to: &Slice, from: &Slice, element: PrimType, count: u64) -> RunResult<()>;
    /// The same elements at the start of a buffer of their own, unless they are that already.
    fn unique(&mut self, slice: &Slice, is_shared: bool, element: PrimType, count: u64) -> RunResult<Slice>;
    fn address(&self, slice: &Slice, element: PrimType) -> u64;
}

impl<D: Device> Executor<D> {
    /// Puts the arguments into the entry point's registers.
    fn bind(&mut self, plan: &Plan, entry: &Entry, args: &Args<'_>) -> RunResult<()> {
        // Those that are only read go first, so that an array that is passed twice counts as shared.
        for updates in [false, true] {
            let mut regs = plan.host_funcs[entry.func].params.iter().map(|&reg| slot(reg));
            for (arg, &(ty, is_consumed)) in args.iter().zip(&entry.params) {
                let first = regs.next().expect("each argument has its registers");
                for (&size, reg) in arg.shape().iter().zip(&mut regs) {
                    self.registers.scalars[reg] = size as u64;
                }
                if let Some(scalar) = arg.host_value().and_then(Value::as_scalar) {
                    self.registers.scalars[first] = scalar.bits();
                } else if is_consumed == updates {
                    let slice = &arg.0.device.get().expect("it is on this device").slice;
                    let is_shared = match args {
                        Args::Given(_) => Arc::strong_count(&arg.0) > 1,
                        _ => matches!(args, Args::Kept(_)),
                    };
                    self.registers.buffers[first] = Some(match is_consumed || slice.position != 0 {
                        true => self
                            .unique(slice, is_shared, ty.element, arg.count())?
                            .buffer::<D::Buffer>()
                            .clone(),
                        false => slice.buffer::<D::Buffer>().clone(),
                    });
                }
            }
        }
        Ok(())
    }

    /// Runs an entry point whose arguments are in its registers. If it fails, it waits for the device.
    fn run_bound(&mut self, plan: &Plan, entry: &Entry, trace: Tracer<'_>) -> RunResult<Vec<Array>> {
        match self.function(plan, entry.func, trace) {
            Ok(contents) => Ok(self.results(entry, contents)),
            Err(error) => self.meter.finish(trace).and(Err(error)),
        }
    }

    fn results(&self, entry: &Entry, contents: Vec<Contents<D::Buffer>>) -> Vec<Array> {
        let mut contents = contents.into_iter();
        let result = |&ty: &ValueType| match contents.next().expect("each result has its registers") {
            Contents(_, Some(buffer)) if ty.rank > 0 => {
                let mut words = contents.by_ref().take(1 + ty.rank).map(|word| word.0);
                let slice = Slice::new(buffer, words.next().unwrap_or(0));
                let resident = Resident { slice, owner: self.owner.clone(), sources: Sources::default() };
                Array::on_device(ty, words.map(|size| (size as i64).max(0) as usize).collect(), resident)
            }
            Contents(bits, _) => {
                Value::from(Scalar::from_bits(ty.element, bits)).with_signedness_of(ty).into()
            }
        };
        entry.results.iter().map(result).collect()
    }
}

impl<D: Device> Runner for Executor<D> {
    fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    fn request_kernels(&mut self, entry: Option<usize>, build: Build) -> Pending {
        self.meter
            .device
            .request_kernels(&self.plan.kernels_of(entry.map(|entry| &self.plan.entries[entry])), build)
    }

    fn compute_constants(&mut self, trace: Tracer<'_>) -> RunResult<()> {
        if !self.has_constants {
            let (plan, counts) = (self.plan.clone(), self.meter.counts);
            self.request_kernels(None, Build::Compact)()?;
            self.configure(Settings::default());
            let attempt = |this: &mut Self, trace: Tracer<'_>| {
                // A kernel's failure comes before the host's own.
                let outcome = this.block(&plan, &plan.setup, trace);
                this.meter.finish(trace).and(outcome)
            };
            let may_repeat = may_need_repeating(&plan, None);
            self.meter.device.begin_call(may_repeat);
            if may_repeat { self.repeating(None, trace, attempt) } else { attempt(self, trace) }?;
            (self.has_constants, self.meter.counts) = (true, counts);
        }
        Ok(())
    }

    fn estimate(&self, entry: usize, sizes: &[i64], given: &Versions) -> Estimate {
        let (plan, func) = (&*self.plan, self.plan.entries[entry].func);
        let is_integer = |&reg: &_| !plan.is_buffer(reg) && plan.registers[reg].element().is_integer();
        let params = plan.host_funcs[func].params.iter().copied().filter(is_integer).zip(sizes);
        let params = params
            .map(|(reg, &size)| (reg, Scalar::from_bits(plan.registers[reg].element(), size as u64).bits()));
        let constants =
            walk(&plan.setup).flat_map(Instr::writes).map(|reg| (reg, self.registers.bits(reg.into())));
        Estimate::of(plan, &self.regions.machine, &plan.host_funcs[func].body, constants.chain(params), given)
    }

    fn call(
        &mut self,
        position: usize,
        args: Args<'_>,
        settings: Settings,
        mut observed: Option<&mut Observation>,
        trace: Tracer<'_>,
    ) -> RunResult<Vec<Array>> {
        let plan = self.plan.clone();
        let entry = &plan.entries[position];
        self.regions.select(&entry.name);
        self.configure(settings);
        let consumes = entry.params.iter().any(|&(ty, is_consumed)| is_consumed && ty.rank > 0);
        let may_repeat = self.repeats.begin(position, &args, consumes && !matches!(args, Args::Kept(_)));
        self.meter.device.begin_call(may_repeat);
        self.observed = observed.as_deref_mut().map(std::mem::take);
        let bind = |this: &mut Self| this.bind(&plan, entry, &args).inspect_err(|_| this.release_all(&plan));
        let outcome = if may_repeat {
            self.repeating(Some(position), trace, |this, trace| {
                bind(this).and_then(|()| this.run_bound(&plan, entry, trace))
            })
        } else {
            let bound = bind(self);
            // The memory of an argument that was given away is free once the program is done with it.
            drop(args);
            bound.and_then(|()| self.run_bound(&plan, entry, trace))
        };
        if let Some((lent, own)) = observed.zip(self.observed.take()) {
            *lent = own;
        }
        outcome
    }

    fn finish(&mut self, trace: Tracer<'_>) -> RunResult<()> {
        self.repeats.note_wait();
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

    fn is_timing(&self) -> bool {
        self.meter.stopwatch.is_running
    }

    fn begin_run(&mut self, profiles: bool) {
        (self.meter.counts, self.meter.recorder) = (Counts::default(), profiles.then(Recorder::start));
        self.meter.stopwatch = Stopwatch::default();
        self.set_timing(profiles);
        self.regions.declined.clear();
    }

    fn take_profile(&mut self) -> RunResult<Option<Profile>> {
        let Some(recorder) = self.meter.recorder.take() else { return Ok(None) };
        let timings = std::mem::take(&mut self.meter.stopwatch).take(&self.plan)?;
        Ok(Some(recorder.finish(&self.plan, &self.regions.options.refusals(&self.plan), timings)))
    }

    fn timestamp(&mut self) -> RunResult<Timestamp> {
        self.meter.device.timestamp()
    }

    fn clock(&self) -> Option<Duration> {
        self.meter.device.clock()
    }

    fn set_interrupt(&mut self, interrupt: Option<Interrupt>) {
        self.meter.device.set_interrupt(interrupt.clone());
        self.interrupt = interrupt;
    }

    fn take_timings(&mut self) -> RunResult<Vec<Timing>> {
        self.meter.stopwatch.take(&self.plan)
    }

    fn allocate(&mut self, element: PrimType, count: u64) -> RunResult<Slice> {
        // Certificates take no room.
        let room = if element == PrimType::Unit { 0 } else { count };
        Ok(Slice::new(self.meter.device.allocate(element, room, false)?, 0))
    }

    fn zeros(&mut self, element: PrimType, count: u64) -> RunResult<Slice> {
        Ok(Slice::new(self.meter.zeros(element, count)?, 0))
    }

    fn upload(&mut self, element: PrimType, bytes: &[u8]) -> RunResult<Slice> {
        Ok(Slice::new(self.meter.upload(element, bytes)?, 0))
    }

    fn write(&mut self, to: &Slice, element: PrimType, bytes: &[u8]) -> RunResult<()> {
        self.meter.write(to.buffer::<D::Buffer>(), element, to.position, bytes)
    }

    fn read(&mut self, from: &Slice, element: PrimType, into: &mut [u8], trace: Tracer<'_>) -> RunResult<()> {
        self.repeats.note_wait();
        if element == PrimType::Unit || into.is_empty() {
            into.fill(0);
            return self.meter.catch_up(trace);
        }
        self.meter.download(from.buffer::<D::Buffer>(), element, from.position as i64, into, trace)
    }

    fn copy(&mut self, to: &Slice, from: &Slice, element: PrimType, count: u64) -> RunResult<()> {
        // Certificates take no room, and the position of an array with no elements may be anything.
        if element == PrimType::Unit || count == 0 {
            return Ok(());
        }
        self.meter.copy(
            (to.buffer::<D::Buffer>(), to.position),
            (from.buffer::<D::Buffer>(), from.position),
            element,
            count,
        )
    }

    fn unique(&mut self, slice: &Slice, is_shared: bool, element: PrimType, count: u64) -> RunResult<Slice> {
        if is_shared
            || slice.position != 0
            || Arc::strong_count(&slice.buffer) > 1
            || D::is_shared(slice.buffer::<D::Buffer>())
        {
            let copy = self.allocate(element, count)?;
            return self.copy(&copy, slice, element, count).map(|()| copy);
        }
        Ok(slice.clone())
    }

    fn address(&self, slice: &Slice, element: PrimType) -> u64 {
        D::address(slice.buffer::<D::Buffer>())
            .wrapping_add(slice.position.wrapping_mul(element.bytes() as u64))
    }
}
