//! Calls entry points: on values, from upload to download, or on buffers that stay on the device.

use std::any::Any;
use std::rc::Rc;
use std::time::Instant;

use syncut_codegen::plan::Entry;
use syncut_ir::{PrimType, Scalar, ValueType};

use super::{Contents, Executor};
use crate::device::Device;
use crate::error::Ran;
use crate::meter::{Counts, Tracer};
use crate::profile::Recorder;
use crate::{Outcome, Value};

/// An argument or a result. A buffer is of the device's own kind.
pub(crate) enum Passed {
    Scalar(Scalar),
    Array { buffer: Rc<dyn Any>, position: u64, shape: Vec<usize> },
}

/// A loaded plan, whatever its device.
pub(crate) trait Runner: Buffers {
    /// Runs the first entry point.
    fn run(&mut self, args: &[Value], runs: usize, trace: Tracer<'_>) -> Ran<Outcome>;
}

/// What a pipeline needs. Each buffer must have come from the same device.
pub(crate) trait Buffers {
    fn activate(&mut self) -> Ran<()>;
    /// Computes the constants, and starts the counts from zero.
    fn prepare(&mut self, trace: Tracer<'_>) -> Ran<()>;
    /// Runs an entry point's host code, and does not wait for its last kernels.
    fn start(&mut self, entry: &Entry, args: Vec<Passed>, trace: Tracer<'_>) -> Ran<Vec<Passed>>;
    fn finish(&mut self, trace: Tracer<'_>) -> Ran<()>;
    /// Whether work that has not been waited for may fail.
    fn may_fail(&self) -> bool;
    /// Whether any has failed since this was last asked.
    fn has_lost_work(&mut self) -> bool;
    fn counts(&self) -> Counts;
    fn upload_array(&mut self, value: &Value) -> Ran<Rc<dyn Any>>;
    fn download_array(
        &mut self,
        buffer: &Rc<dyn Any>,
        position: u64,
        ty: ValueType,
        shape: Vec<usize>,
        trace: Tracer<'_>,
    ) -> Ran<Value>;
    /// Copies an array, unless nothing else has a handle on its buffer and it is at the start.
    fn make_own(
        &mut self,
        buffer: &mut Rc<dyn Any>,
        position: &mut u64,
        element: PrimType,
        count: u64,
    ) -> Ran<()>;
    fn address(&self, buffer: &Rc<dyn Any>) -> Option<u64>;
}

fn own<D: Device>(buffer: &Rc<dyn Any>) -> &D::Buffer {
    buffer.downcast_ref().expect("a pipeline passes only its own device's buffers")
}

impl<D: Device> Executor<D> {
    /// Runs host code to its end, device work included. A kernel's failure comes before the host's own.
    fn complete<T>(
        &mut self,
        trace: Tracer<'_>,
        work: impl FnOnce(&mut Self, Tracer<'_>) -> Ran<T>,
    ) -> Ran<T> {
        let outcome = work(self, trace);
        self.meter.finish(trace).and(outcome)
    }

    fn contents(buffer: D::Buffer, shape: &[usize]) -> Vec<Contents<D::Buffer>> {
        let sizes = shape.iter().map(|&size| Contents(size as u64, None));
        [Contents(0, Some(buffer))].into_iter().chain(sizes).collect()
    }

    fn upload(&mut self, value: &Value) -> Ran<Vec<Contents<D::Buffer>>> {
        match value.as_scalar() {
            Some(scalar) => Ok(vec![Contents(scalar.bits(), None)]),
            None => Ok(Self::contents(self.meter.upload(value.ty().element, value.bytes())?, value.shape())),
        }
    }

    fn results(entry: &Entry, contents: Vec<Contents<D::Buffer>>) -> Vec<Passed> {
        let mut contents = contents.into_iter();
        let result = |ty: &ValueType| {
            let parts: Vec<_> = contents.by_ref().take(if ty.rank == 0 { 1 } else { 2 + ty.rank }).collect();
            match &parts[..] {
                [Contents(_, Some(buffer)), position, sizes @ ..] => Passed::Array {
                    buffer: Rc::new(buffer.clone()),
                    position: position.0,
                    shape: sizes.iter().map(|size| (size.0 as i64).max(0) as usize).collect(),
                },
                _ => Passed::Scalar(Scalar::from_bits(ty.element, parts[0].0)),
            }
        };
        entry.results.iter().map(result).collect()
    }

    fn copy(
        &mut self,
        buffer: &Rc<dyn Any>,
        position: u64,
        element: PrimType,
        count: u64,
    ) -> Ran<Rc<dyn Any>> {
        // Certificates take no room.
        let count = if element == PrimType::Unit { 0 } else { count };
        Ok(Rc::new(self.meter.copy(
            own::<D>(buffer),
            element,
            if count == 0 { 0 } else { position },
            count,
        )?))
    }
}

impl<D: Device> Runner for Executor<D> {
    fn run(&mut self, args: &[Value], runs: usize, trace: Tracer<'_>) -> Ran<Outcome> {
        let plan = self.plan.clone();
        let entry = &plan.entries[0];
        self.activate().and_then(|()| self.prepare(trace))?;
        let mut on_device = vec![Vec::new(); args.len()];
        let (mut results, mut times, mut predicted_time) = (Vec::new(), Vec::new(), None);
        for run in 0..runs {
            results.clear();
            for ((place, arg), &(_, is_consumed)) in on_device.iter_mut().zip(args).zip(&entry.params) {
                if run == 0 || is_consumed {
                    place.clear();
                    *place = self.upload(arg)?;
                }
            }
            self.meter.counts = Counts::default();
            self.regions.declined.clear();
            self.meter.recorder = self.profiles.then(Recorder::start);
            let (start, loaded, clock) =
                (Instant::now(), self.meter.device().loading_time(), self.meter.device().clock());
            results = self
                .complete(trace, |this, trace| this.call(&plan, entry.routine, on_device.concat(), trace))?;
            times.push(start.elapsed().saturating_sub(self.meter.device().loading_time() - loaded));
            predicted_time = self.meter.device().clock().zip(clock).map(|(end, start)| end - start);
        }
        let counts = self.meter.counts;
        let profile = self.meter.recorder.take().map(|recorder| recorder.finish(&plan));

        let value = |(passed, &ty)| match passed {
            Passed::Scalar(scalar) => Ok(Value::from(scalar).with_signedness_of(ty)),
            Passed::Array { buffer, position, shape } => {
                self.download_array(&buffer, position, ty, shape, trace)
            }
        };
        let values =
            Self::results(entry, results).into_iter().zip(&entry.results).map(value).collect::<Ran<_>>()?;
        let (loading_time, host_loops) = (self.meter.device().loading_time(), self.regions.host_loops(&plan));
        Ok(Outcome { values, counts, times, predicted_time, loading_time, host_loops, profile })
    }
}

impl<D: Device> Buffers for Executor<D> {
    fn activate(&mut self) -> Ran<()> {
        self.meter.device().activate()
    }

    fn prepare(&mut self, trace: Tracer<'_>) -> Ran<()> {
        if !self.has_constants {
            let plan = self.plan.clone();
            self.complete(trace, |this, trace| this.block(&plan, &plan.setup, trace))?;
            self.has_constants = true;
        }
        self.meter.counts = Counts::default();
        Ok(())
    }

    fn start(&mut self, entry: &Entry, args: Vec<Passed>, trace: Tracer<'_>) -> Ran<Vec<Passed>> {
        let mut contents = Vec::new();
        for (arg, &(ty, is_consumed)) in args.into_iter().zip(&entry.params) {
            match arg {
                Passed::Scalar(scalar) => contents.push(Contents(scalar.bits(), None)),
                Passed::Array { mut buffer, mut position, shape } => {
                    // An entry point takes whole buffers.
                    if is_consumed || position != 0 {
                        let count = shape.iter().fold(1u64, |count, &size| count.saturating_mul(size as u64));
                        self.make_own(&mut buffer, &mut position, ty.element, count)?;
                    }
                    contents.extend(Self::contents(own::<D>(&buffer).clone(), &shape));
                }
            }
        }
        let plan = self.plan.clone();
        let results = self.call(&plan, entry.routine, contents, trace);
        results
            .or_else(|error| self.meter.finish(trace).and(Err(error)))
            .map(|results| Self::results(entry, results))
    }

    fn finish(&mut self, trace: Tracer<'_>) -> Ran<()> {
        self.meter.finish(trace)
    }

    fn may_fail(&self) -> bool {
        self.meter.may_fail()
    }

    fn has_lost_work(&mut self) -> bool {
        std::mem::take(&mut self.meter.has_lost_work)
    }

    fn counts(&self) -> Counts {
        self.meter.counts
    }

    fn upload_array(&mut self, value: &Value) -> Ran<Rc<dyn Any>> {
        Ok(Rc::new(self.meter.upload(value.ty().element, value.bytes())?))
    }

    fn download_array(
        &mut self,
        buffer: &Rc<dyn Any>,
        position: u64,
        ty: ValueType,
        shape: Vec<usize>,
        trace: Tracer<'_>,
    ) -> Ran<Value> {
        // An array with no elements takes no transfer, but the work that made it may still fail.
        let value = self.download(ty, own::<D>(buffer), position as i64, shape, trace)?;
        self.meter.catch_up(trace).map(|()| value)
    }

    fn make_own(
        &mut self,
        buffer: &mut Rc<dyn Any>,
        position: &mut u64,
        element: PrimType,
        count: u64,
    ) -> Ran<()> {
        if *position != 0 || Rc::strong_count(buffer) > 1 || D::is_shared(own::<D>(buffer)) {
            (*buffer, *position) = (self.copy(buffer, *position, element, count)?, 0);
        }
        Ok(())
    }

    fn address(&self, buffer: &Rc<dyn Any>) -> Option<u64> {
        D::address(own::<D>(buffer))
    }
}
