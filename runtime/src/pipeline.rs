//! A context for one thread, which has everything ready before its first call and can share a stream.

#[cfg(feature = "cuda")]
use std::sync::Arc;

#[cfg(feature = "cuda")]
use cudarc::driver::{CudaSlice, CudaStream, DevicePtrMut};
use syncut_ir::Program;

use crate::error::{RunError, RunResult};
use crate::planning::Scope;
use crate::{Array, Context, Counts, DeviceView, RunOptions, Value};

/// A program's entry points on one device, as they are written: optimise the program first.
///
/// Calls and failures are as in a [`Context`]. A pipeline compiles every entry point when it is loaded, keeps the
/// host's copy of each array that it reads, and can run on a stream of the caller's. Traces go to standard error.
pub struct Pipeline {
    context: Context,
    #[cfg(feature = "cuda")]
    stream: Option<Arc<CudaStream>>,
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
        Self::start(Context::open(program, options, Scope::All)?)
    }

    fn start(context: Context) -> RunResult<Self> {
        context.prepare_all()?;
        Ok(Self {
            context,
            #[cfg(feature = "cuda")]
            stream: None,
        })
    }

    /// The device's name.
    pub fn device(&self) -> &str {
        self.context.device()
    }

    /// All that it has asked of the device since it was loaded. Each upload and each download is a sync.
    pub fn counts(&self) -> Counts {
        self.context.counts()
    }

    /// Gives an array a copy on the device now, and not when it is first used there, and waits for that. A scalar
    /// needs none.
    ///
    /// # Errors
    /// If the device has no room, or the array is lost or belongs to another pipeline.
    pub fn upload(&mut self, array: &Array) -> Result<(), RunError> {
        if array.shape().is_empty() { Ok(()) } else { self.context.make_resident(array) }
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
        self.context.call(entry, args)
    }

    /// An array's value. Unless the host has a current copy, this waits for the device.
    ///
    /// # Errors
    /// A failure of an earlier call, or an array that is lost or belongs to another pipeline.
    pub fn read<'a>(&mut self, array: &'a Array) -> Result<&'a Value, RunError> {
        match array.host_value() {
            Some(value) => Ok(value),
            None => self.context.read(array).map(|value| array.0.host.get_or_init(|| value)),
        }
    }

    /// Waits for all that the calls so far have launched.
    ///
    /// # Errors
    /// The first failure among them.
    pub fn wait(&mut self) -> Result<(), RunError> {
        self.context.sync()
    }

    /// Where a kernel on the pipeline's stream can read an array. This does not wait, unless the array must be
    /// uploaded.
    ///
    /// # Errors
    /// On the simulated device, which has no addresses; for a scalar; or as for [`Self::upload`].
    pub fn view<'a>(&mut self, array: &'a Array) -> Result<DeviceView<'a>, RunError> {
        self.upload(array)?;
        let address = self.context.address(array)?;
        if self.context.is_simulated() {
            return Err(RunError::Request("the simulated device has no addresses".into()));
        }
        Ok(DeviceView::new(address, array.shape()))
    }

    /// Where a kernel can change an array. The host's copy is stale from here on, and memory that the array
    /// shares with any other is copied first.
    ///
    /// # Errors
    /// As for [`Self::view`].
    pub fn view_mut<'a>(&mut self, array: &'a mut Array) -> Result<DeviceView<'a>, RunError> {
        self.view(array)?;
        self.context.make_writable(array)?;
        self.view(array)
    }
}

#[cfg(feature = "cuda")]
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
        let pipeline = Self::start(Context::open_on(program, options, stream.clone())?)?;
        Ok(Self { stream: Some(stream), ..pipeline })
    }

    /// Takes a buffer as an array in row-major order, with no copy. It is freed with the last array that uses it.
    ///
    /// # Errors
    /// If it is not on the stream that was given to [`Self::load_on`], or its length is not that of the shape.
    pub fn adopt<T: Into<syncut_ir::Scalar> + Default + 'static>(
        &mut self,
        mut buffer: CudaSlice<T>,
        shape: &[usize],
    ) -> Result<Array, RunError> {
        let refused = |why: String| Err(RunError::Request(why));
        let Some(stream) = self.stream.as_ref().filter(|&stream| Arc::ptr_eq(stream, buffer.stream())) else {
            return refused("a buffer must be on the stream that was given to `Pipeline::load_on`".into());
        };
        let (element, bytes) = (T::default().into().ty(), buffer.num_bytes());
        if shape.is_empty() || crate::value::byte_count(element, shape) != Some(bytes) {
            return refused(format!("{} elements do not make an array of shape {shape:?}", buffer.len()));
        }
        let address = buffer.device_ptr_mut(stream).0;
        let slice = crate::array::Slice::new(crate::cuda::Buffer::foreign(address, bytes as u64, buffer), 0);
        Ok(self.context.fresh_array(syncut_ir::ValueType::new(element, shape.len()), shape, slice))
    }
}
