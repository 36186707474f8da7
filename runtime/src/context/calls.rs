//! The calls and the transfers of one device.

use std::time::{Duration, Instant};

use syncut_ir::{PrimType, ValueType};

use super::backend::Backend;
use super::state::State;
use crate::Value;
use crate::array::{Array, Resident};
use crate::error::RunResult;
use crate::executor::{Passed, Slice};
use crate::failures::Sources;
use crate::planning::check_types;

impl State {
    /// An entry point's position, its arguments on this device, and their sources.
    fn pass(&mut self, entry: &str, args: Vec<Array>) -> RunResult<(usize, Vec<Passed>, Sources)> {
        let (position, mut sources) = (self.entry(entry)?, Sources::default());
        let entry = &self.plan.entries[position];
        check_types(&entry.params.iter().map(|&(ty, _)| ty).collect::<Vec<_>>(), args.iter().map(Array::ty))?;
        // Each array is dropped here, so that it no longer counts as sharing its memory.
        let pass = |array: Array| match array.host_value().and_then(Value::as_scalar) {
            Some(scalar) => Ok(Passed::Scalar(scalar)),
            None => {
                let resident = self.make_resident(&array)?;
                sources.add(&resident.sources);
                Ok(Passed::Array(resident.slice, array.shape().into()))
            }
        };
        Ok((position, args.into_iter().map(pass).collect::<RunResult<_>>()?, sources))
    }

    pub fn prepare(&mut self, entries: &[&str]) -> RunResult<()> {
        self.apply_params()?;
        for name in entries {
            let entry = self.entry(name)?;
            self.with_device(|runner, _| runner.load(entry))?;
        }
        self.with_device(|runner, trace| runner.compute_constants(trace))
    }

    pub fn settle(&mut self, entry: &str, args: Vec<Array>) -> RunResult<()> {
        let (position, args, sources) = self.pass(entry, args)?;
        self.with_sources(sources, |runner, trace| runner.settle(position, args, trace)).map(drop)
    }

    /// Runs an entry point's host code. `kept` is how many handles on each argument's memory do not count as sharing it.
    pub fn start(&mut self, entry: &str, args: Vec<Array>, kept: usize) -> RunResult<Vec<Array>> {
        let (position, args, sources) = self.pass(entry, args)?;
        let (results, sources) =
            self.with_sources(sources, |runner, trace| runner.start(position, args, kept, trace))?;
        let result = |(passed, &ty)| match passed {
            Passed::Scalar(scalar) => Array::from(Value::from(scalar).with_signedness_of(ty)),
            Passed::Array(slice, shape) => Array::on_device(ty, shape, self.holding(slice, sources.clone())),
        };
        Ok(results.into_iter().zip(&self.plan.entries[position].results).map(result).collect())
    }

    /// Runs an entry point to its end, unless that takes longer than a limit. Also gives the time, which is a simulated
    /// card's own, and leaves out compiling.
    pub fn timed_call(
        &mut self,
        entry: &str,
        args: Vec<Array>,
        limit: Option<Duration>,
    ) -> (RunResult<Vec<Array>>, Duration) {
        if let Err(error) = self
            .apply_params()
            .and_then(|()| self.with_device(|runner, trace| runner.compute_constants(trace)))
        {
            return (Err(error), Duration::ZERO);
        }
        let ((loaded, clock), start) = (self.runner.clocks(), Instant::now());
        self.runner.set_time_limit(limit);
        // The clones keep the call from updating its arguments in place.
        let results = self.start(entry, args.clone(), 0);
        self.runner.set_time_limit(None);
        let finished = self.sync();
        let (loading, predicted) = self.runner.clocks();
        let time = predicted
            .zip(clock)
            .map_or(start.elapsed().saturating_sub(loading - loaded), |(end, start)| end - start);
        (finished.and(results), time)
    }

    /// An array that no failure of earlier work can spoil.
    pub fn fresh_array(&self, ty: ValueType, shape: &[usize], slice: Slice) -> Array {
        Array::on_device(ty, shape.into(), self.holding(slice, Sources::default()))
    }

    pub fn upload(&mut self, ty: ValueType, shape: &[usize], bytes: &[u8]) -> RunResult<Array> {
        let slice = self.with_device(|runner, _| runner.upload(ty.element, bytes))?;
        Ok(self.fresh_array(ty, shape, slice))
    }

    pub fn read_into(&mut self, array: &Array, into: &mut [u8]) -> RunResult<()> {
        let Resident { slice, sources, .. } = self.make_resident(array)?;
        self.with_sources(sources, |runner, trace| runner.read(&slice, array.ty().element, into, trace))
            .map(drop)
    }

    /// This device, and the address that an array has on it.
    pub fn locate(&mut self, array: &Array) -> RunResult<(Backend, u64)> {
        let Resident { slice, .. } = self.make_resident(array)?;
        Ok((self.backend.clone(), self.runner.address(&slice, array.ty().element)))
    }

    /// A copy of an array that is complete at an address of some card. It does not pass through the host's code.
    pub fn copy_from_card(&mut self, array: &Array, card: &Backend, address: u64) -> RunResult<Array> {
        let (element, count, backend) = (array.ty().element, array.count(), self.backend.clone());
        let slice = self.with_device(|runner, _| {
            let slice = runner.allocate(element, count)?;
            let bytes = if element == PrimType::Unit { 0 } else { count * element.bytes() as u64 };
            backend.copy_between_cards(runner.address(&slice, element), card, address, bytes).map(|()| slice)
        })?;
        Ok(self.fresh_array(array.ty(), array.shape(), slice))
    }
}
