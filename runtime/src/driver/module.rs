//! Compiled kernels on a card, and their launches.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys;

use super::gpu::Gpu;
use super::status::checked;
use crate::error::{RunError, RunResult};

/// The first compute capability whose kernels can wait for those before them.
const EARLY_LAUNCHES: i32 = 90;

/// The size of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The blocks.
    pub blocks: u32,
    /// The threads in each.
    pub threads: u32,
    /// The dynamic shared memory of each.
    pub shared_bytes: u32,
}

/// Compiled kernels. Each is named by its position among the names that it was loaded with.
pub struct Module {
    gpu: Arc<Gpu>,
    handle: sys::CUmodule,
    pub(crate) functions: Vec<sys::CUfunction>,
    /// Whether it was compiled for [`EARLY_LAUNCHES`]. That may be for less than the card has.
    can_wait: bool,
}

// SAFETY: the driver's handles belong to no thread.
unsafe impl Send for Module {}
// SAFETY: the driver lets any number of threads use a module.
unsafe impl Sync for Module {}

impl Module {
    /// `image` must be what NVRTC gave.
    pub fn load(gpu: &Arc<Gpu>, image: &[u8], names: &[&str]) -> RunResult<Self> {
        let mut handle = null_mut();
        // SAFETY: the image describes its own length, and one that was stored has had its digest checked.
        checked(unsafe { sys::cuModuleLoadData(&mut handle, image.as_ptr().cast()) })?;
        let mut loaded = Self { gpu: gpu.clone(), handle, functions: Vec::new(), can_wait: false };
        for name in names {
            let (name, mut function) = (CString::new(*name).unwrap_or_default(), null_mut());
            // SAFETY: the module is loaded, and the name ends with a zero.
            checked(unsafe { sys::cuModuleGetFunction(&mut function, handle, name.as_ptr()) })?;
            loaded.functions.push(function);
        }
        if let Some(&function) = loaded.functions.first() {
            let (which, mut architecture) = (sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION, 0);
            // SAFETY: the function is loaded, and the driver only writes `architecture`.
            checked(unsafe { sys::cuFuncGetAttribute(&mut architecture, which, function) })?;
            loaded.can_wait = architecture >= EARLY_LAUNCHES;
        }
        Ok(loaded)
    }

    /// Starts a kernel. `words` must be the struct that it takes.
    pub fn launch(&self, kernel: usize, grid: Grid, words: &mut [u64]) -> RunResult<()> {
        let (Grid { blocks, threads, shared_bytes: shared }, stream) = (grid, self.gpu.stream());
        let (function, params) = (self.functions[kernel], &mut words.as_mut_ptr().cast::<c_void>());
        // SAFETY: the kernel's one parameter is a struct of as many words, which the driver copies at once.
        checked(unsafe {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, params, null_mut())
        })
    }

    /// [`Self::launch`], for a kernel that itself waits for those before it if it was compiled for a card that can. Its blocks
    /// are then set up while the last kernel ends.
    pub(crate) fn launch_early(&self, kernel: usize, grid: Grid, words: &mut [u64]) -> RunResult<()> {
        if !self.can_wait {
            return self.launch(kernel, grid, words);
        }
        self.launch_with(kernel, grid, words, |early| {
            early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            early.value.programmaticStreamSerializationAllowed = 1;
        })
    }

    /// [`Self::launch`], with the promise that all the blocks run at once.
    pub(crate) fn launch_together(&self, kernel: usize, grid: Grid, words: &mut [u64]) -> RunResult<()> {
        let (Grid { blocks, threads, shared_bytes: shared }, stream) = (grid, self.gpu.stream());
        let (function, params) = (self.functions[kernel], &mut words.as_mut_ptr().cast::<c_void>());
        // SAFETY: as for `launch`.
        checked(unsafe {
            sys::cuLaunchCooperativeKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, params)
        })
    }

    /// [`Self::launch`], with all the blocks in one cluster.
    pub(crate) fn launch_as_cluster(&self, kernel: usize, grid: Grid, words: &mut [u64]) -> RunResult<()> {
        self.launch_with(kernel, grid, words, |cluster| {
            cluster.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            let size = &mut cluster.value;
            (size.clusterDim.x, size.clusterDim.y, size.clusterDim.z) = (grid.blocks, 1, 1);
        })
    }

    /// [`Self::launch`], with the one attribute that `set` fills in.
    fn launch_with(
        &self,
        kernel: usize,
        grid: Grid,
        words: &mut [u64],
        set: impl FnOnce(&mut sys::CUlaunchAttribute),
    ) -> RunResult<()> {
        // SAFETY: zeros are a valid attribute.
        let mut attribute = unsafe { std::mem::zeroed() };
        set(&mut attribute);
        let config = sys::CUlaunchConfig { attrs: &mut attribute, numAttrs: 1, ..self.config(grid) };
        let params = &mut words.as_mut_ptr().cast::<c_void>();
        // SAFETY: the attribute outlives the call. The rest is as for `launch`.
        checked(unsafe { sys::cuLaunchKernelEx(&config, self.functions[kernel], params, null_mut()) })
    }

    fn config(&self, grid: Grid) -> sys::CUlaunchConfig {
        sys::CUlaunchConfig {
            gridDimX: grid.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: grid.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: grid.shared_bytes,
            hStream: self.gpu.stream(),
            attrs: null_mut(),
            numAttrs: 0,
        }
    }

    /// Lets a kernel have clusters as large as the card allows, and says how many of a grid's blocks fit one.
    pub(crate) fn largest_cluster(&self, kernel: usize, grid: Grid) -> RunResult<u32> {
        let (function, mut blocks) = (self.functions[kernel], 0);
        let beyond_eight = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
        // SAFETY: the function is loaded, and the driver only writes `blocks`.
        unsafe {
            checked(sys::cuFuncSetAttribute(function, beyond_eight, 1))?;
            checked(sys::cuOccupancyMaxPotentialClusterSize(&mut blocks, function, &self.config(grid)))?;
        }
        if blocks <= 1 {
            return Err(RunError::Fault("the card has no room for a cluster".into()));
        }
        Ok(grid.blocks.min(blocks.unsigned_abs()))
    }

    /// Lets a kernel have this much dynamic shared memory beside its own, and says how many of its blocks
    /// one multiprocessor then holds. It is an error if none fits.
    pub(crate) fn resident_blocks(&self, kernel: usize, threads: u32, shared: u32) -> RunResult<u32> {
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
        if blocks <= 0 {
            return Err(RunError::Fault("one of its blocks does not fit a multiprocessor".into()));
        }
        Ok(blocks.unsigned_abs())
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.gpu.release(|| {
            _ = self.gpu.synchronise();
            // SAFETY: its functions are only reachable through `self`, and none of them is running.
            unsafe { sys::cuModuleUnload(self.handle) }
        });
    }
}
