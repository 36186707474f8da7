//! The driver calls that the device makes, on one stream: the caller's, or one in the first card's
//! primary context.
//!
//! Device addresses are plain numbers to the host: a wrong one faults on the device, and harms no host
//! memory. So the `unsafe` here is only about host pointers and the lifetimes of handles.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaStream, DriverError, result};

use super::geometry::Geometry;
use crate::error::{Ran, RunError};

/// Locks and scans need threads that are scheduled independently.
const OLDEST_ARCHITECTURE: u32 = 70;

pub(super) fn probe() -> Result<(), String> {
    // SAFETY: this only tries to load the driver. Without the probe, cudarc would panic on its absence.
    let is_present = unsafe { sys::is_culib_present() };
    is_present.then_some(()).ok_or_else(|| "NVIDIA's driver library (libcuda) was not found".into())
}

pub(super) fn describe(error: DriverError) -> String {
    error.error_string().map_or_else(|_| format!("{:?}", error.0), |text| text.to_string_lossy().into_owned())
}

pub(super) fn checked(status: CUresult) -> Ran<()> {
    status.result().map_err(|error| match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => RunError::OutOfMemory(describe(error)),
        // A card that is shared may have fewer multiprocessors to give than it says.
        CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => {
            RunError::NoDevice(format!("the card would not run all its blocks at once: {}", describe(error)))
        }
        _ => RunError::Fault(describe(error)),
    })
}

pub(super) struct Gpu {
    device: sys::CUdevice,
    pub context: sys::CUcontext,
    pub stream: sys::CUstream,
    /// The caller's stream, which then also keeps the context.
    borrowed: Option<Arc<CudaStream>>,
    marker: sys::CUevent,
    pub name: String,
    /// The compute capability, such as 90.
    pub architecture: u32,
    pub processors: u64,
    /// Whether it can promise that all the blocks of a grid run at once.
    pub cooperates: bool,
    /// The driver's CUDA version, such as 12040.
    pub version: i32,
}

impl Gpu {
    pub fn open(stream: Option<Arc<CudaStream>>) -> Ran<Self> {
        probe().map_err(RunError::NoDevice)?;
        let gpu = Self::new(stream).map_err(|error| RunError::NoDevice(describe(error)))?;
        if gpu.architecture < OLDEST_ARCHITECTURE {
            return Err(RunError::NoDevice(format!("{} is older than compute capability 7.0", gpu.name)));
        }
        Ok(gpu)
    }

    fn new(borrowed: Option<Arc<CudaStream>>) -> Result<Self, DriverError> {
        result::init()?;
        let device = borrowed
            .as_ref()
            .map_or_else(|| result::device::get(0), |stream| Ok(stream.context().cu_device()))?;
        // SAFETY: `device` came from the driver, and the context is retained until `drop`.
        unsafe {
            let attribute =
                |attribute| result::device::get_attribute(device, attribute).map(i32::unsigned_abs);
            let architecture = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let processors = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.into();
            let cooperates = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0;
            let name = result::device::get_name(device)?;
            let context = match &borrowed {
                Some(stream) => stream.context().cu_ctx(),
                None => result::primary_ctx::retain(device)?,
            };
            let mut version = 0;
            result::ctx::set_current(context)?;
            sys::cuDriverGetVersion(&mut version).result()?;
            let stream = match &borrowed {
                Some(stream) => stream.cu_stream(),
                None => result::stream::create(result::stream::StreamKind::NonBlocking)?,
            };
            let marker = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
            Ok(Self {
                device,
                context,
                version,
                stream,
                borrowed,
                marker,
                name,
                architecture,
                processors,
                cooperates,
            })
        }
    }

    pub fn activate(&self) -> Ran<()> {
        // SAFETY: the context lives as long as `self`.
        checked(unsafe { sys::cuCtxSetCurrent(self.context) })
    }

    pub fn copy(&self, to: u64, from: u64, bytes: u64) -> Ran<()> {
        // SAFETY: no host memory is involved.
        checked(unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes as usize, self.stream) })
    }

    /// `None` if there is no room.
    pub fn allocate(&self, bytes: u64) -> Ran<Option<u64>> {
        let mut address = 0;
        // SAFETY: the driver only writes `address`.
        match unsafe { sys::cuMemAlloc_v2(&mut address, bytes as usize) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_INVALID_VALUE => Ok(None),
            status => checked(status).map(|()| Some(address)),
        }
    }

    pub fn free(&self, address: u64) {
        // SAFETY: no host memory is involved, and the driver waits for kernels that still use the address.
        _ = unsafe { sys::cuMemFree_v2(address) };
    }

    pub fn zero(&self, address: u64, bytes: u64) -> Ran<()> {
        // SAFETY: no host memory is involved.
        checked(unsafe { sys::cuMemsetD8Async(address, 0, bytes as usize, self.stream) })
    }

    pub fn upload(&self, address: u64, bytes: &[u8]) -> Ran<()> {
        // SAFETY: the driver reads `bytes`, which outlive the wait below.
        checked(unsafe {
            sys::cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), self.stream)
        })?;
        self.synchronise()
    }

    pub fn download(&self, address: u64, into: &mut [u8]) -> Ran<()> {
        // SAFETY: the driver writes `into`, which outlives the wait below.
        checked(unsafe {
            sys::cuMemcpyDtoHAsync_v2(into.as_mut_ptr().cast(), address, into.len(), self.stream)
        })?;
        self.synchronise()
    }

    /// Puts the marker after all that is in the stream.
    pub fn mark(&self) -> Ran<()> {
        // SAFETY: the event and the stream live as long as `self`.
        checked(unsafe { sys::cuEventRecord(self.marker, self.stream) })
    }

    pub fn await_marker(&self) -> Ran<()> {
        // SAFETY: the event lives as long as `self`.
        checked(unsafe { sys::cuEventSynchronize(self.marker) })
    }

    pub fn synchronise(&self) -> Ran<()> {
        // SAFETY: the stream lives as long as `self`.
        checked(unsafe { sys::cuStreamSynchronize(self.stream) })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: everything that uses the stream or the context holds an `Rc` of this.
        unsafe {
            _ = sys::cuEventDestroy_v2(self.marker);
            if self.borrowed.is_none() {
                _ = sys::cuStreamDestroy_v2(self.stream);
                _ = result::primary_ctx::release(self.device);
            }
        }
    }
}

/// Pinned host memory that kernels can write too.
pub(super) struct HostWords {
    gpu: Rc<Gpu>,
    words: *mut u64,
    count: usize,
    device_address: u64,
}

impl HostWords {
    pub fn new(gpu: &Rc<Gpu>, count: usize) -> Ran<Self> {
        let (mut pointer, mut device_address) = (null_mut::<c_void>(), 0);
        // SAFETY: the driver writes the two addresses, and the memory has room for `count` words.
        unsafe {
            checked(sys::cuMemHostAlloc(&mut pointer, 8 * count, sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            pointer.cast::<u64>().write_bytes(0, count);
            checked(sys::cuMemHostGetDevicePointer_v2(&mut device_address, pointer, 0))?;
        }
        Ok(Self { gpu: gpu.clone(), words: pointer.cast(), count, device_address })
    }

    pub fn device_address(&self) -> u64 {
        self.device_address
    }

    pub fn get(&self, index: usize) -> u64 {
        assert!(index < self.count);
        // SAFETY: in bounds, and volatile because the device may write it at any time.
        unsafe { self.words.add(index).read_volatile() }
    }

    pub fn set(&self, index: usize, word: u64) {
        assert!(index < self.count);
        // SAFETY: in bounds, and no reference to the memory exists.
        unsafe { self.words.add(index).write_volatile(word) }
    }

    /// Starts a copy of an element into the low bytes of a word.
    pub fn fetch(&self, index: usize, address: u64, bytes: usize) -> Ran<()> {
        assert!(index < self.count && bytes <= 8);
        // SAFETY: in bounds, and no reference to the memory exists.
        checked(unsafe {
            sys::cuMemcpyDtoHAsync_v2(self.words.add(index).cast(), address, bytes, self.gpu.stream)
        })
    }
}

impl Drop for HostWords {
    fn drop(&mut self) {
        // SAFETY: it came from `cuMemHostAlloc`, and the device is idle before anything of it is dropped.
        _ = unsafe { sys::cuMemFreeHost(self.words.cast()) };
    }
}

/// Compiled kernels.
pub(super) struct Module {
    gpu: Rc<Gpu>,
    module: sys::CUmodule,
    pub functions: Vec<sys::CUfunction>,
}

impl Module {
    /// `image` must be what NVRTC gave, unless there are no `names`.
    pub fn load(gpu: &Rc<Gpu>, image: &[u8], names: &[&str]) -> Ran<Self> {
        let mut loaded = Self { gpu: gpu.clone(), module: null_mut(), functions: Vec::new() };
        if !names.is_empty() {
            // SAFETY: the image describes its own length, and the cache has checked its digest.
            checked(unsafe { sys::cuModuleLoadData(&mut loaded.module, image.as_ptr().cast()) })?;
        }
        for name in names {
            let (name, mut function) = (CString::new(*name).unwrap_or_default(), null_mut());
            // SAFETY: the module is loaded, and the name ends with a zero.
            checked(unsafe { sys::cuModuleGetFunction(&mut function, loaded.module, name.as_ptr()) })?;
            loaded.functions.push(function);
        }
        Ok(loaded)
    }

    /// `words` must be the struct that the kernel takes.
    pub fn launch(&self, kernel: usize, shape: &Geometry, words: &mut [u64]) -> Ran<()> {
        let (blocks, threads, shared) =
            (shape.blocks as u32, shape.threads as u32, shape.shared_bytes as u32);
        let mut params = [words.as_mut_ptr().cast::<c_void>()];
        // SAFETY: the kernel's one parameter is a struct of as many words, which the driver copies at once.
        checked(unsafe {
            sys::cuLaunchKernel(
                self.functions[kernel],
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                self.gpu.stream,
                params.as_mut_ptr(),
                null_mut(),
            )
        })
    }

    /// [`Self::launch`], with the promise that all the blocks run at once.
    pub fn launch_together(&self, kernel: usize, shape: &Geometry, words: &mut [u64]) -> Ran<()> {
        let (blocks, threads, shared) =
            (shape.blocks as u32, shape.threads as u32, shape.shared_bytes as u32);
        let (function, stream) = (self.functions[kernel], self.gpu.stream);
        let mut params = [words.as_mut_ptr().cast::<c_void>()];
        // SAFETY: as for `launch`.
        checked(unsafe {
            sys::cuLaunchCooperativeKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                stream,
                params.as_mut_ptr(),
            )
        })
    }

    /// Lets a kernel have this much dynamic shared memory beside its own, and says how many of its blocks
    /// one multiprocessor then holds. It is an error if none fits.
    pub fn resident_blocks(&self, kernel: usize, threads: u32, shared: u32) -> Ran<u32> {
        let (function, mut blocks) = (self.functions[kernel], 0);
        let most_shared = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded, and the driver only writes `blocks`.
        unsafe {
            if shared > 0 {
                checked(sys::cuFuncSetAttribute(function, most_shared, shared as i32))?;
            }
            checked(sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                function,
                threads as i32,
                shared as usize,
            ))?;
        }
        let too_large = || RunError::Fault("one of its blocks does not fit a multiprocessor".into());
        Some(blocks.unsigned_abs()).filter(|&blocks| blocks > 0).ok_or_else(too_large)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if !self.module.is_null() {
            // SAFETY: its functions are only reachable through `self`.
            _ = unsafe { sys::cuModuleUnload(self.module) };
        }
    }
}
