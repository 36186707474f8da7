//! All the entry points of a program on one device, with arrays that stay there between calls.

mod array;
#[cfg(feature = "cuda")]
mod foreign;

use std::io::Write;
use std::rc::Rc;

pub use array::{Array, DeviceView};
pub(crate) use array::{Batch, Resident};
use syncut_codegen::plan::Plan;
use syncut_ir::Program;

use crate::error::{Ran, RunError};
use crate::executable::{check_types, find_entry, plan_of_all};
use crate::executor::{Buffers, Passed};
use crate::loading::{self, Loaded};
use crate::{Counts, RunOptions, Value};

/// A program's entry points on one device, as they are written: optimise the program first.
///
/// A call returns as soon as its kernels are launched, and its arrays feed the next call with no transfer and
/// no wait. It waits only for what it needs on the host itself: a scalar, or the end of a region. So a
/// kernel's failure may be reported by a later call or read, and the arrays that were pending then are lost.
/// Traces go to standard error.
pub struct Pipeline {
    loaded: Loaded,
    plan: Rc<Plan>,
    batch: Rc<Batch>,
    #[cfg(feature = "cuda")]
    stream: Option<std::sync::Arc<cudarc::driver::CudaStream>>,
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pipeline").field("device", &self.device()).finish_non_exhaustive()
    }
}

impl Pipeline {
    /// Lowers every entry point, compiles the kernels and computes the constants. [`RunOptions::entry`] and
    /// [`RunOptions::profile`] are not used.
    ///
    /// # Errors
    /// An unknown size, a construct that is not supported, a device that is not there, or a constant that fails.
    pub fn load(program: &Program, options: &RunOptions) -> Result<Self, RunError> {
        let plan = Rc::new(plan_of_all(program, options)?);
        Self::start(loading::load(&plan, options)?, plan)
    }

    fn start(loaded: Loaded, plan: Rc<Plan>) -> Ran<Self> {
        let mut pipeline = Self {
            loaded,
            plan,
            batch: Rc::default(),
            #[cfg(feature = "cuda")]
            stream: None,
        };
        pipeline.with_device(|device, trace| device.prepare(trace))?;
        Ok(pipeline)
    }

    /// The device's name.
    pub fn device(&self) -> &str {
        &self.loaded.device
    }

    /// All that it has asked of the device since it was loaded. Each upload and each download is a sync.
    pub fn counts(&self) -> Counts {
        self.loaded.runner.counts()
    }

    /// Does something that may learn of a failure.
    fn with_device<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Buffers, &mut dyn FnMut(&str)) -> Ran<T>,
    ) -> Ran<T> {
        let device = &mut *self.loaded.runner;
        if !device.may_fail() {
            self.batch = self.batch.another();
        }
        let outcome = device
            .activate()
            .and_then(|()| work(device, &mut |line| _ = writeln!(std::io::stderr(), "{line}")));
        if device.has_lost_work() {
            self.batch.has_failed.set(true);
        }
        outcome
    }

    /// An array's current copy on this device, if it has one.
    fn resident<'a>(&self, array: &'a Array) -> Ran<Option<&'a Resident>> {
        let is_own = |resident: &&Resident| Rc::ptr_eq(&resident.batch.pipeline, &self.batch.pipeline);
        match (array.0.device.get().filter(is_own), array.is_on_host()) {
            (Some(resident), _) if !resident.batch.has_failed.get() => Ok(Some(resident)),
            (_, true) => Ok(None),
            (Some(_), false) => Err(RunError::Request("this array was lost when a kernel failed".into())),
            (None, false) => Err(RunError::Request(
                "this array is on another pipeline's device: read it there first".into(),
            )),
        }
    }

    fn copy_on_device(&mut self, array: &Array) -> Ran<Resident> {
        let (None, Some(value)) = (self.resident(array)?, array.0.host.get()) else {
            return Ok(array.0.device.get().cloned().expect("an array has a copy on one side or the other"));
        };
        let buffer = self.with_device(|device, _| device.upload_array(value))?;
        // An upload is not cancelled by a failure before it.
        let batch = self.batch.another();
        let resident = Resident { buffer, position: 0, batch };
        // If another pipeline has the array too, this one does not keep its copy.
        _ = array.0.device.set(resident.clone());
        Ok(resident)
    }

    /// Gives an array a copy on the device now, and not when it is first used there. A scalar needs none.
    ///
    /// # Errors
    /// If the device has no room, or the array is lost or belongs to another pipeline.
    pub fn upload(&mut self, array: &Array) -> Result<(), RunError> {
        if array.shape().is_empty() { Ok(()) } else { self.copy_on_device(array).map(drop) }
    }

    /// Runs an entry point. Pass a clone to keep an array: one that the entry point updates in place is then
    /// copied on the device first.
    ///
    /// # Errors
    /// An unknown entry point, arguments that do not fit, or a failure of this call or an earlier one.
    pub fn call(
        &mut self,
        entry: &str,
        args: impl IntoIterator<Item = Array>,
    ) -> Result<Vec<Array>, RunError> {
        let plan = self.plan.clone();
        let entry = find_entry(&plan.entries, |entry| &entry.name, entry)?;
        let args: Vec<_> = args.into_iter().collect();
        check_types(&entry.params.iter().map(|&(ty, _)| ty).collect::<Vec<_>>(), args.iter().map(Array::ty))?;
        let pass = |array: Array| match array.0.host.get().and_then(Value::as_scalar) {
            Some(scalar) => Ok(Passed::Scalar(scalar)),
            None => self.copy_on_device(&array).map(|Resident { buffer, position, .. }| Passed::Array {
                buffer,
                position,
                shape: array.shape().to_vec(),
            }),
        };
        let args = args.into_iter().map(pass).collect::<Ran<_>>()?;
        let results = self.with_device(|device, trace| device.start(entry, args, trace))?;
        let result = |(passed, &ty)| match passed {
            Passed::Scalar(scalar) => Array::from(Value::from(scalar).with_signedness_of(ty)),
            Passed::Array { buffer, position, shape } => {
                Array::on_device(ty, shape, Resident { buffer, position, batch: self.batch.clone() })
            }
        };
        Ok(results.into_iter().zip(&entry.results).map(result).collect())
    }

    /// An array's value. Unless the host has a current copy, this waits for the device.
    ///
    /// # Errors
    /// A failure of an earlier call, or an array that is lost or belongs to another pipeline.
    pub fn read<'a>(&mut self, array: &'a Array) -> Result<&'a Value, RunError> {
        if let Some(value) = array.0.host.get() {
            return Ok(value);
        }
        let Resident { buffer, position, .. } = self.copy_on_device(array)?;
        let shape = array.shape().to_vec();
        let value = self.with_device(|device, trace| {
            device.download_array(&buffer, position, array.ty(), shape, trace)
        })?;
        Ok(array.0.host.get_or_init(|| value))
    }

    /// Waits for all that the calls so far have launched.
    ///
    /// # Errors
    /// The first failure among them.
    pub fn wait(&mut self) -> Result<(), RunError> {
        self.with_device(|device, trace| device.finish(trace))
    }

    /// Where a kernel can read an array. This does not wait, unless the array must be uploaded.
    ///
    /// # Errors
    /// On the simulated device, which has no addresses; for a scalar; or as for [`Self::upload`].
    pub fn view<'a>(&mut self, array: &'a Array) -> Result<DeviceView<'a>, RunError> {
        let refused = |why: &str| RunError::Request(why.into());
        if array.shape().is_empty() {
            return Err(refused("a scalar is not kept on the device"));
        }
        self.copy_on_device(array)?;
        let resident =
            self.resident(array)?.ok_or_else(|| refused("this array is on another pipeline's device"))?;
        let start = self
            .loaded
            .runner
            .address(&resident.buffer)
            .ok_or_else(|| refused("the simulated device has no addresses"))?;
        Ok(DeviceView::new(start + resident.position * array.ty().element.bytes() as u64, array.shape()))
    }

    /// Where a kernel can change an array. The host's copy is stale from here on, and memory that the array
    /// shares with any other is copied first.
    ///
    /// # Errors
    /// As for [`Self::view`].
    pub fn view_mut<'a>(&mut self, array: &'a mut Array) -> Result<DeviceView<'a>, RunError> {
        self.view(array)?;
        let copies = Rc::make_mut(&mut array.0);
        let (element, count) = (copies.ty.element, copies.shape.iter().product::<usize>() as u64);
        let resident = copies.device.get_mut().expect("an array with a view is on the device");
        self.with_device(|device, _| {
            device.make_own(&mut resident.buffer, &mut resident.position, element, count)
        })?;
        copies.host.take();
        self.view(array)
    }
}
