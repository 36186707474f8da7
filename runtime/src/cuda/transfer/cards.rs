//! The machine's cards, their contexts, and the kernels that transfers need.

use std::collections::hash_map::{Entry, HashMap};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};

use crate::cuda::compile_cuda;
use crate::cuda::driver::{checked, describe, probe};
use crate::error::{Ran, RunError};
use crate::transfers::{Executor, Transfer, pattern};

/// The threads in each block of the kernel.
pub const THREADS: usize = 256;

pub struct Card {
    device: sys::CUdevice,
    architecture: u32,
    pub name: String,
    pub bytes: usize,
}

/// A card's architecture, and the numbers of sources and destinations.
type KernelKey = (u32, usize, usize);

pub struct Cards {
    /// Or why there is none.
    found: Result<Vec<Card>, String>,
    contexts: HashMap<usize, Arc<Context>>,
    images: HashMap<KernelKey, Vec<u8>>,
}

impl Cards {
    pub fn survey() -> Self {
        let found = probe().and_then(|()| list().map_err(describe));
        Self { found, contexts: HashMap::new(), images: HashMap::new() }
    }

    pub fn all(&self) -> Result<&[Card], &str> {
        self.found.as_deref().map_err(String::as_str)
    }

    pub fn get(&self, card: usize) -> Result<&Card, String> {
        let all = self.all()?;
        all.get(card).ok_or_else(|| format!("cards are numbered from 0, and CUDA sees {}", all.len()))
    }

    /// Whether one card can address the memory of another.
    pub fn reaches(&self, card: usize, owner: usize) -> bool {
        let (Ok(from), Ok(to), mut can) = (self.get(card), self.get(owner), 0) else { return false };
        // SAFETY: both devices came from the driver, which only writes `can`.
        card == owner
            || checked(unsafe { sys::cuDeviceCanAccessPeer(&mut can, from.device, to.device) }).is_ok()
                && can != 0
    }

    pub(super) fn context(&mut self, card: usize) -> Ran<Arc<Context>> {
        let device = self.get(card).map_err(RunError::NoDevice)?.device;
        if let Some(context) = self.contexts.get(&card) {
            return Ok(context.clone());
        }
        let mut handle = null_mut();
        // SAFETY: `device` came from the driver, which only writes `handle`.
        checked(unsafe { sys::cuDevicePrimaryCtxRetain(&mut handle, device) })?;
        Ok(self.contexts.entry(card).or_insert(Arc::new(Context { device, handle })).clone())
    }

    /// Lets one card address the memory of another, if it can.
    pub(super) fn connect(&mut self, card: usize, owner: usize) -> Ran<()> {
        if card == owner || !self.reaches(card, owner) {
            return Ok(());
        }
        let peer = self.context(owner)?;
        self.context(card)?.enter()?;
        // SAFETY: both contexts are retained.
        match unsafe { sys::cuCtxEnablePeerAccess(peer.handle, 0) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            status => checked(status),
        }
    }

    /// Compiles the transfer's kernel, if it has one.
    pub fn compile_for(&mut self, transfer: &Transfer) -> Ran<()> {
        match transfer.executor {
            Executor::Kernel(card) => self.image(card, transfer).map(drop),
            Executor::Cpu(_) | Executor::CopyEngine(_) => Ok(()),
        }
    }

    pub(super) fn image(&mut self, card: usize, transfer: &Transfer) -> Ran<&[u8]> {
        let architecture = self.get(card).map_err(RunError::NoDevice)?.architecture;
        let (sources, destinations) = (transfer.sources.len(), transfer.destinations.len());
        Ok(match self.images.entry((architecture, sources, destinations)) {
            Entry::Occupied(image) => image.into_mut(),
            Entry::Vacant(slot) => slot.insert(compile_cuda(&source(sources, destinations), architecture)?),
        })
    }
}

fn source(sources: usize, destinations: usize) -> String {
    format!(
        "#define SOURCES {sources}\n#define DESTINATIONS {destinations}\n#define THREADS {THREADS}\n#define FILLER {}u\n{}",
        pattern::FILLER,
        include_str!("transfer.cu")
    )
}

fn list() -> Result<Vec<Card>, DriverError> {
    result::init()?;
    let cards = (0..result::device::get_count()?).map(|ordinal| {
        let device = result::device::get(ordinal)?;
        // SAFETY: `device` came from the driver.
        unsafe {
            let attribute =
                |attribute| result::device::get_attribute(device, attribute).map(i32::unsigned_abs);
            let architecture = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let (name, bytes) = (result::device::get_name(device)?, result::device::total_mem(device)?);
            Ok(Card { device, architecture, name, bytes })
        }
    });
    cards.collect()
}

/// A card's primary context.
pub(super) struct Context {
    device: sys::CUdevice,
    pub handle: sys::CUcontext,
}

// SAFETY: the driver lets any number of threads use a context.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Makes it the one that the calling thread's driver calls are about.
    pub fn enter(&self) -> Ran<()> {
        // SAFETY: the context is retained until `drop`.
        checked(unsafe { sys::cuCtxSetCurrent(self.handle) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything that lives in the context holds an `Arc` of this.
        _ = unsafe { result::primary_ctx::release(self.device) };
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_each_shape_of_kernel() {
    for (sources, destinations) in [(1, 1), (0, 1), (1, 0), (16, 16)] {
        assert!(!compile_cuda(&source(sources, destinations), 90).unwrap().is_empty());
    }
}
