//! Points in a stream, to wait for or to time.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUresult};

use super::gpu::Gpu;
use super::status::checked;
use crate::error::{RunError, RunResult};

/// A point in a stream. Until it is first recorded, it counts as reached.
pub struct Event {
    gpu: Arc<Gpu>,
    handle: CUevent,
}

// SAFETY: the driver's handles belong to no thread.
unsafe impl Send for Event {}

impl Event {
    /// One that can only be waited for, which is cheaper.
    pub fn new(gpu: &Arc<Gpu>) -> RunResult<Self> {
        Self::with_flags(gpu, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// One that can also be timed.
    pub fn timed(gpu: &Arc<Gpu>) -> RunResult<Self> {
        Self::with_flags(gpu, CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn with_flags(gpu: &Arc<Gpu>, flags: CUevent_flags) -> RunResult<Self> {
        let mut handle = null_mut();
        // SAFETY: the driver only writes `handle`.
        checked(unsafe { sys::cuEventCreate(&mut handle, flags as u32) })?;
        Ok(Self { gpu: gpu.clone(), handle })
    }

    /// Puts it after all that is in the stream.
    pub fn record(&self) -> RunResult<()> {
        // SAFETY: the event and the stream live as long as `self`.
        checked(unsafe { sys::cuEventRecord(self.handle, self.gpu.stream()) })
    }

    /// Puts it after all that is in any stream of the context. A driver before 12.5 can only wait for that.
    pub fn record_after_all_streams(&self) -> RunResult<()> {
        type RecordEvent = unsafe extern "C" fn(sys::CUcontext, CUevent) -> CUresult;
        // SAFETY: the driver is loaded for good, this is the function's type, and both handles are alive.
        checked(unsafe {
            match sys::culib().get::<RecordEvent>(b"cuCtxRecordEvent\0") {
                Ok(record) => record(self.gpu.context(), self.handle),
                Err(_) => sys::cuCtxSynchronize(),
            }
        })
    }

    /// Holds back what is put into a stream from now on, until the event is reached. The host does not wait.
    ///
    /// # Safety
    /// The stream must exist.
    pub unsafe fn precede(&self, stream: sys::CUstream) -> RunResult<()> {
        // SAFETY: the caller's promise, and the event lives as long as `self`.
        checked(unsafe { sys::cuStreamWaitEvent(stream, self.handle, 0) })
    }

    /// Waits until the stream has reached it.
    pub fn wait(&self) -> RunResult<()> {
        // SAFETY: the event lives as long as `self`.
        checked(unsafe { sys::cuEventSynchronize(self.handle) })
    }

    /// Whether the stream has reached it, or never will. This does not wait.
    pub fn is_reached(&self) -> bool {
        // SAFETY: the event lives as long as `self`.
        unsafe { sys::cuEventQuery(self.handle) != CUresult::CUDA_ERROR_NOT_READY }
    }

    /// Waits for it, and gives the time since an earlier one by the card's clock.
    pub fn since(&self, start: &Self) -> RunResult<Duration> {
        type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;
        self.wait()?;
        let mut milliseconds = 0.0;
        // cudarc would ask for the second version of this function, which drivers before 12.8 lack.
        // SAFETY: the driver is loaded for good, this is the function's type, and it only writes `milliseconds`.
        unsafe {
            let elapsed_time = sys::culib().get::<ElapsedTime>(b"cuEventElapsedTime\0");
            let elapsed_time = elapsed_time.map_err(|error| RunError::NoDevice(error.to_string()))?;
            checked(elapsed_time(&mut milliseconds, start.handle, self.handle))?;
        }
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is only reachable through `self`.
        self.gpu.release(|| unsafe { sys::cuEventDestroy_v2(self.handle) });
    }
}
