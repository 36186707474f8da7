//! One stream on a card.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUresult};

use super::card::Card;
use super::context::{CudaContext, Entered};
use super::status::{checked, describe, is_sticky};
use crate::error::{RunError, RunResult};

/// A stream: the caller's, or one of its own in a card's primary context. Work in it runs in order.
pub struct Gpu {
    /// The card.
    pub card: Card,
    context: Arc<CudaContext>,
    stream: sys::CUstream,
    /// The caller's stream, which then also keeps the context.
    borrowed: Option<Arc<CudaStream>>,
    /// Another stream that stands in for it, unless this is null.
    substitute: AtomicPtr<sys::CUstream_st>,
}

// SAFETY: the driver lets any number of threads use a stream.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// A new stream on a card.
    pub fn open(card: &Card) -> RunResult<Arc<Self>> {
        let (context, mut stream) = (CudaContext::primary(card.device)?, null_mut());
        let entered = context.enter()?;
        // The driver keeps such a stream in order with the default stream, on which an application may use our arrays.
        // SAFETY: the driver only writes `stream`.
        checked(unsafe { sys::cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_DEFAULT as u32) })?;
        drop(entered);
        Ok(Arc::new(Self {
            card: card.clone(),
            context,
            stream,
            borrowed: None,
            substitute: AtomicPtr::default(),
        }))
    }

    pub(crate) fn on_stream(stream: Arc<CudaStream>) -> RunResult<Arc<Self>> {
        let device = stream.context().cu_device();
        let card = Card::query(device).map_err(|error| RunError::NoDevice(describe(error)))?;
        let context = CudaContext::borrowed(stream.context().cu_ctx(), device);
        Ok(Arc::new(Self {
            card,
            context,
            stream: stream.cu_stream(),
            borrowed: Some(stream),
            substitute: AtomicPtr::default(),
        }))
    }

    /// Makes its context the thread's for a while. It is an error if the card has been reset.
    pub fn enter(&self) -> RunResult<Entered<'_>> {
        self.context.enter()
    }

    /// Frees a handle in its context, unless a reset has done that.
    pub(crate) fn release(&self, free: impl FnOnce() -> CUresult) {
        if let Ok(_entered) = self.enter() {
            free();
        }
    }

    /// Whether a fault has left its context unable to do anything more. This waits.
    pub(crate) fn is_dead(&self) -> bool {
        // SAFETY: the stream lives as long as `self`.
        self.enter().map_or(true, |_entered| is_sticky(unsafe { sys::cuStreamSynchronize(self.stream()) }))
    }

    /// Lets go of a dead context, so that the driver can end it.
    pub(crate) fn abandon(&self) {
        self.context.abandon();
    }

    /// The handle of its context.
    pub fn context(&self) -> sys::CUcontext {
        self.context.handle
    }

    /// The handle of the stream.
    pub fn stream(&self) -> sys::CUstream {
        Some(self.substitute.load(Relaxed)).filter(|other| !other.is_null()).unwrap_or(self.stream)
    }

    /// Does some work with another stream of its context in place of its own. No other thread may put work into it meanwhile.
    ///
    /// # Safety
    /// The stream must exist.
    pub(crate) unsafe fn with_stream<T>(&self, stream: sys::CUstream, work: impl FnOnce() -> T) -> T {
        /// The driver's other name for the null stream.
        const LEGACY: sys::CUstream = std::ptr::without_provenance_mut(1);
        self.substitute.store(if stream.is_null() { LEGACY } else { stream }, Relaxed);
        let outcome = work();
        self.substitute.store(null_mut(), Relaxed);
        outcome
    }

    /// Lets this card address the memory of another that it [reaches](Card::reaches).
    pub fn connect(&self, owner: &Self) -> RunResult<()> {
        let _entered = self.enter()?;
        // SAFETY: both contexts are alive.
        match unsafe { sys::cuCtxEnablePeerAccess(owner.context(), 0) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            status => checked(status),
        }
    }

    /// Starts a copy within the card.
    pub fn copy(&self, to: u64, from: u64, bytes: u64) -> RunResult<()> {
        // SAFETY: no host memory is involved.
        checked(unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes as usize, self.stream()) })
    }

    /// Copies from a stream's memory on any card, and waits. Where the cards are not peers, the driver goes through the host.
    pub(crate) fn copy_from(&self, to: u64, source: &Self, from: u64, bytes: u64) -> RunResult<()> {
        if bytes == 0 {
            return Ok(());
        }
        if self.context() == source.context() {
            self.copy(to, from, bytes)?;
        } else {
            if self.card.reaches(&source.card) {
                self.connect(source)?;
            }
            // SAFETY: no host memory is involved.
            checked(unsafe {
                sys::cuMemcpyPeerAsync(
                    to,
                    self.context(),
                    from,
                    source.context(),
                    bytes as usize,
                    self.stream(),
                )
            })?;
        }
        self.synchronise()
    }

    /// Starts to fill device memory with zeros.
    pub fn zero(&self, address: u64, bytes: u64) -> RunResult<()> {
        // SAFETY: no host memory is involved.
        checked(unsafe { sys::cuMemsetD8Async(address, 0, bytes as usize, self.stream()) })
    }

    /// Copies to the card as the driver sees fit, and waits.
    pub fn upload(&self, address: u64, bytes: &[u8]) -> RunResult<()> {
        // SAFETY: the driver reads `bytes`, which outlive the wait below.
        checked(unsafe {
            sys::cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), self.stream())
        })?;
        self.synchronise()
    }

    /// Writes the low bytes of a word, with no wait.
    pub(crate) fn store(&self, address: u64, bits: u64, bytes: usize) -> RunResult<()> {
        // SAFETY: the stack is not pinned, so the driver has read the word by the time that it returns.
        checked(unsafe {
            sys::cuMemcpyHtoDAsync_v2(address, (&raw const bits).cast(), bytes.min(8), self.stream())
        })
    }

    /// Copies from the card as the driver sees fit, and waits.
    pub fn download(&self, address: u64, into: &mut [u8]) -> RunResult<()> {
        // SAFETY: the driver writes `into`, which outlives the wait below.
        checked(unsafe {
            sys::cuMemcpyDtoHAsync_v2(into.as_mut_ptr().cast(), address, into.len(), self.stream())
        })?;
        self.synchronise()
    }

    /// Whether all that is in the stream has ended, or never will. This does not wait.
    pub(crate) fn is_idle(&self) -> bool {
        // SAFETY: the stream lives as long as `self`.
        unsafe { sys::cuStreamQuery(self.stream()) != CUresult::CUDA_ERROR_NOT_READY }
    }

    /// Waits for all that is in the stream.
    pub fn synchronise(&self) -> RunResult<()> {
        // SAFETY: the stream lives as long as `self`.
        checked(unsafe { sys::cuStreamSynchronize(self.stream()) })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if self.borrowed.is_none() {
            // SAFETY: everything that uses the stream holds an `Arc` of this.
            self.release(|| unsafe { sys::cuStreamDestroy_v2(self.stream) });
        }
    }
}
