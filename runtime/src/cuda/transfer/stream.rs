//! A stream whose work is timed by the card's own clock.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent, CUresult};

use super::cards::Context;
use crate::cuda::driver::checked;
use crate::error::{Ran, RunError};

type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

pub struct TimedStream {
    context: Arc<Context>,
    stream: sys::CUstream,
    start: CUevent,
    end: CUevent,
    elapsed_time: ElapsedTime,
}

impl TimedStream {
    pub fn new(context: Arc<Context>) -> Ran<Self> {
        context.enter()?;
        // cudarc would ask for the second version of this function, which drivers before 12.8 lack.
        // SAFETY: the driver is loaded for good, and this is the function's type.
        let elapsed_time = *unsafe { sys::culib().get::<ElapsedTime>(b"cuEventElapsedTime\0") }
            .map_err(|error| RunError::NoDevice(error.to_string()))?;
        let mut new = Self { context, stream: null_mut(), start: null_mut(), end: null_mut(), elapsed_time };
        // SAFETY: the driver only writes the handles.
        unsafe {
            checked(sys::cuStreamCreate(
                &mut new.stream,
                sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32,
            ))?;
            checked(sys::cuEventCreate(&mut new.start, sys::CUevent_flags::CU_EVENT_DEFAULT as u32))?;
            checked(sys::cuEventCreate(&mut new.end, sys::CUevent_flags::CU_EVENT_DEFAULT as u32))?;
        }
        Ok(new)
    }

    /// Waits for what `enqueue` puts in the stream, and says how long it took.
    pub fn time(&self, enqueue: impl FnOnce(sys::CUstream) -> CUresult) -> Ran<Duration> {
        self.context.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: the stream and the events live as long as `self`, and the driver only writes `milliseconds`.
        unsafe {
            checked(sys::cuEventRecord(self.start, self.stream))?;
            checked(enqueue(self.stream))?;
            checked(sys::cuEventRecord(self.end, self.stream))?;
            checked(sys::cuStreamSynchronize(self.stream))?;
            checked((self.elapsed_time)(&mut milliseconds, self.start, self.end))?;
        }
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for TimedStream {
    fn drop(&mut self) {
        _ = self.context.enter();
        // SAFETY: the handles are only reachable through `self`. After an error, work may still be under way.
        unsafe {
            if !self.stream.is_null() {
                _ = sys::cuStreamSynchronize(self.stream);
                _ = sys::cuStreamDestroy_v2(self.stream);
            }
            for event in [self.start, self.end].into_iter().filter(|event| !event.is_null()) {
                _ = sys::cuEventDestroy_v2(event);
            }
        }
    }
}
