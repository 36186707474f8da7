//! A pipeline on the caller's own stream, and arrays in the caller's own memory.

use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtrMut};
use syncut_ir::{Program, Scalar, ValueType};

use super::{Array, Pipeline, Resident};
use crate::error::RunError;
use crate::executable::plan_of_all;
use crate::{RunOptions, cuda, loading};

impl Pipeline {
    /// [`Self::load`], on a stream of the caller's. Kernels that the caller launches on it keep their order
    /// with the pipeline's. [`RunOptions::device`] is not used.
    ///
    /// # Errors
    /// As for [`Self::load`].
    pub fn load_on(
        program: &Program,
        options: &RunOptions,
        stream: Arc<CudaStream>,
    ) -> Result<Self, RunError> {
        let plan = Rc::new(plan_of_all(program, options)?);
        let mut pipeline = Self::start(loading::load_on_cuda(&plan, options, Some(stream.clone()))?, plan)?;
        pipeline.stream = Some(stream);
        Ok(pipeline)
    }

    /// Takes a buffer as an array in row-major order, with no copy. It is freed with the last array that uses it.
    ///
    /// # Errors
    /// If it is not on the stream that was given to [`Self::load_on`], or its length is not that of the shape.
    pub fn adopt<T: Into<Scalar> + Default + 'static>(
        &mut self,
        mut buffer: CudaSlice<T>,
        shape: &[usize],
    ) -> Result<Array, RunError> {
        let refused = |why: String| Err(RunError::Request(why));
        let Some(stream) = self.stream.as_ref().filter(|&stream| Arc::ptr_eq(stream, buffer.stream())) else {
            return refused("a buffer must be on the stream that was given to `Pipeline::load_on`".into());
        };
        let element = T::default().into().ty();
        let bytes = shape.iter().try_fold(element.bytes(), |bytes, &size| bytes.checked_mul(size));
        if shape.is_empty()
            || bytes != Some(buffer.num_bytes())
            || shape.iter().any(|&size| i64::try_from(size).is_err())
        {
            return refused(format!("{} elements do not make an array of shape {shape:?}", buffer.len()));
        }
        let (bytes, address) = (buffer.num_bytes() as u64, buffer.device_ptr_mut(stream).0);
        let buffer = Rc::new(cuda::Buffer::foreign(address, bytes, buffer));
        let batch = self.batch.another();
        Ok(Array::on_device(
            ValueType::new(element, shape.len()),
            shape.into(),
            Resident { buffer, position: 0, batch },
        ))
    }
}
