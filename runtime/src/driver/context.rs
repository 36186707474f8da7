//! A card's CUDA context: making it current for a while, and giving it up after a fault.
//!
//! The driver resets a primary context once all who have retained it have let go. We never force that, since the
//! application may have memory in it. A reset frees every handle and all memory in the context, pinned memory included, and later allocations may
//! get the same addresses. So all who use a card's primary context share one [`CudaContext`], nothing is used or
//! freed except inside [`CudaContext::enter`], and giving it up waits for those who are inside and shuts out the rest.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use cudarc::driver::sys;
use parking_lot::Mutex;

use super::status::checked;
use crate::error::{RunError, RunResult};

/// The contexts that are in use. The lock is also held during a reset.
static OPEN: Mutex<Vec<Weak<CudaContext>>> = Mutex::new(Vec::new());

pub(super) struct CudaContext {
    pub handle: sys::CUcontext,
    /// The card, if this is its primary context and has been retained.
    retained: Option<sys::CUdevice>,
    users: AtomicUsize,
    is_reset: AtomicBool,
}

// SAFETY: the driver lets any number of threads use a context.
unsafe impl Send for CudaContext {}
// SAFETY: as above.
unsafe impl Sync for CudaContext {}

/// While this lives, the thread's driver calls are about one context. Then the one before it is current again.
/// A thread that had none keeps this one, since each switch costs as much as a small call.
#[must_use]
pub struct Entered<'a> {
    context: &'a CudaContext,
    previous: sys::CUcontext,
    capture_mode: Option<sys::CUstreamCaptureMode>,
    on_one_thread: PhantomData<*const ()>,
}

impl CudaContext {
    pub fn primary(device: sys::CUdevice) -> RunResult<Arc<Self>> {
        let mut open = OPEN.lock();
        open.retain(|context| context.strong_count() > 0);
        let is_current =
            |context: &Arc<Self>| context.retained == Some(device) && !context.is_reset.load(SeqCst);
        if let Some(context) = open.iter().filter_map(Weak::upgrade).find(is_current) {
            return Ok(context);
        }
        let mut handle = null_mut();
        // SAFETY: `device` came from the driver, which only writes `handle`.
        checked(unsafe { sys::cuDevicePrimaryCtxRetain(&mut handle, device) })?;
        let context = Self::new(handle, Some(device));
        open.push(Arc::downgrade(&context));
        Ok(context)
    }

    /// A context that the caller keeps alive.
    pub fn borrowed(handle: sys::CUcontext, device: sys::CUdevice) -> Arc<Self> {
        // Mostly it is the primary one, whose reset this must then learn of.
        let primary = Self::primary(device).ok().filter(|primary| primary.handle == handle);
        primary.unwrap_or_else(|| Self::new(handle, None))
    }

    fn new(handle: sys::CUcontext, retained: Option<sys::CUdevice>) -> Arc<Self> {
        Arc::new(Self { handle, retained, users: 0.into(), is_reset: false.into() })
    }

    pub fn enter(&self) -> RunResult<Entered<'_>> {
        self.users.fetch_add(1, SeqCst);
        let mut entered =
            Entered { context: self, previous: self.handle, capture_mode: None, on_one_thread: PhantomData };
        if self.is_reset.load(SeqCst) {
            return Err(RunError::Fault("the card was reset after a fault".into()));
        }
        // SAFETY: the context is alive, and the driver only writes `previous` and `mode`.
        unsafe {
            checked(sys::cuCtxGetCurrent(&mut entered.previous))?;
            if entered.previous != self.handle {
                checked(sys::cuCtxSetCurrent(self.handle))?;
            }
            // In the default mode, an allocation or a wait would break a graph that another thread is capturing.
            let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            checked(sys::cuThreadExchangeStreamCaptureMode(&mut mode))?;
            entered.capture_mode = Some(mode);
        }
        Ok(entered)
    }

    /// Does nothing if another of syncut's contexts has done it already. The calling thread must not be inside it.
    pub fn abandon(&self) {
        let _none_may_open_it = OPEN.lock();
        let Some(device) = self.retained.filter(|_| !self.is_reset.swap(true, SeqCst)) else { return };
        while self.users.load(SeqCst) > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        // SAFETY: no handle of the old context is used from here on, since none can enter it. It was retained once,
        // and is not released again when this is dropped.
        _ = unsafe { sys::cuDevicePrimaryCtxRelease_v2(device) };
    }
}

impl Drop for CudaContext {
    fn drop(&mut self) {
        if let Some(device) = self.retained
            && !*self.is_reset.get_mut()
        {
            // SAFETY: everything that lives in the context holds an `Arc` of this.
            _ = unsafe { sys::cuDevicePrimaryCtxRelease_v2(device) };
        }
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if let Some(mode) = &mut self.capture_mode {
            // SAFETY: the driver only writes `mode`.
            _ = unsafe { sys::cuThreadExchangeStreamCaptureMode(mode) };
        }
        if self.previous != self.context.handle && !self.previous.is_null() {
            // SAFETY: it was this thread's current context.
            _ = unsafe { sys::cuCtxSetCurrent(self.previous) };
        }
        self.context.users.fetch_sub(1, SeqCst);
    }
}
