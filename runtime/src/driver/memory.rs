//! Memory that the driver allocates: on the card, and pinned on the host.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult};

use super::gpu::Gpu;
use super::status::checked;
use crate::error::{RunError, RunResult};

/// An allocation on the card. Making one is slow, and dropping one waits for the card.
pub struct DeviceMemory {
    gpu: Arc<Gpu>,
    address: u64,
}

impl DeviceMemory {
    /// Its contents are unspecified.
    pub fn new(gpu: &Arc<Gpu>, bytes: u64) -> RunResult<Self> {
        let mut address = 0;
        // SAFETY: the driver only writes `address`.
        match unsafe { sys::cuMemAlloc_v2(&mut address, bytes as usize) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_INVALID_VALUE => {
                Err(RunError::OutOfMemory(format!("{} has no room for {bytes} more bytes", gpu.card.name)))
            }
            status => checked(status).map(|()| Self { gpu: gpu.clone(), address }),
        }
    }

    /// How many bytes the current card has left.
    pub(crate) fn available() -> RunResult<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver only writes these two.
        checked(unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }).map(|()| free as u64)
    }

    /// Where it starts.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: no host memory is involved, and the driver waits for kernels that still use the address.
        self.gpu.release(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

/// Host memory that the card reads and writes directly. No reference to it ever exists, since the card may write
/// it at any time. Like any handle it may only be used inside [`Gpu::enter`], since a reset unmaps it.
pub struct PinnedMemory {
    gpu: Arc<Gpu>,
    start: *mut u8,
    bytes: usize,
    device_address: u64,
}

// SAFETY: it owns the memory that it points to.
unsafe impl Send for PinnedMemory {}

impl PinnedMemory {
    /// Its contents are unspecified.
    pub fn new(gpu: &Arc<Gpu>, bytes: usize) -> RunResult<Self> {
        let mut start = null_mut();
        // SAFETY: the driver only writes `start`.
        checked(unsafe { sys::cuMemHostAlloc(&mut start, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP) })?;
        let mut memory = Self { gpu: gpu.clone(), start: start.cast(), bytes, device_address: 0 };
        // SAFETY: the driver only writes the address.
        checked(unsafe { sys::cuMemHostGetDevicePointer_v2(&mut memory.device_address, start, 0) })?;
        Ok(memory)
    }

    /// Where a kernel finds it.
    pub fn device_address(&self) -> u64 {
        self.device_address
    }

    /// Where some of its bytes start. It panics unless they are all inside.
    pub fn pointer(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset);
        self.start.wrapping_add(offset)
    }

    /// Copies into it on the host.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: in bounds, and no reference to the memory exists.
        unsafe { self.pointer(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// As [`Self::write`], but past the caches. The card reads slowly from those of several cores.
    pub fn write_through(&self, offset: usize, bytes: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        let (offset, bytes) = {
            use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
            let (to, (words, rest)) =
                (self.pointer(offset, bytes.len()).cast::<__m128i>(), bytes.as_chunks::<16>());
            assert!(to.is_aligned());
            // SAFETY: as for `write`. The fence comes before any other use of the memory.
            unsafe {
                for (at, word) in words.iter().enumerate() {
                    _mm_stream_si128(to.add(at), word.as_ptr().cast::<__m128i>().read_unaligned());
                }
                _mm_sfence();
            }
            (offset + size_of_val(words), rest)
        };
        self.write(offset, bytes);
    }

    /// Copies out of it on the host.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: as for `write`.
        unsafe { self.pointer(offset, into.len()).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) }
    }

    /// Starts a copy from it to the card.
    pub fn send(&self, offset: usize, address: u64, bytes: usize) -> RunResult<()> {
        let from = self.pointer(offset, bytes).cast();
        // SAFETY: in bounds, and the memory is only freed once the stream is idle.
        checked(unsafe { sys::cuMemcpyHtoDAsync_v2(address, from, bytes, self.gpu.stream()) })
    }

    /// Starts a copy from the card to it.
    pub fn fetch(&self, offset: usize, address: u64, bytes: usize) -> RunResult<()> {
        let to = self.pointer(offset, bytes).cast();
        // SAFETY: as for `send`.
        checked(unsafe { sys::cuMemcpyDtoHAsync_v2(to, address, bytes, self.gpu.stream()) })
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        self.gpu.release(|| {
            _ = self.gpu.synchronise();
            // SAFETY: it came from `cuMemHostAlloc`, and nothing in the stream is left to use it.
            unsafe { sys::cuMemFreeHost(self.start.cast()) }
        });
    }
}

/// Pinned words, through which the host and running kernels tell each other things.
pub struct HostWords(PinnedMemory);

impl HostWords {
    /// They start as zeros.
    pub fn new(gpu: &Arc<Gpu>, count: usize) -> RunResult<Self> {
        let memory = PinnedMemory::new(gpu, 8 * count)?;
        memory.write(0, &vec![0; 8 * count]);
        Ok(Self(memory))
    }

    /// Where a kernel finds the first.
    pub fn device_address(&self) -> u64 {
        self.0.device_address()
    }

    /// Reads one as it is now.
    pub fn get(&self, index: usize) -> u64 {
        // SAFETY: in bounds and aligned, and volatile because the device may write it at any time.
        unsafe { self.0.pointer(8 * index, 8).cast::<u64>().read_volatile() }
    }

    /// Writes one.
    pub fn set(&self, index: usize, word: u64) {
        // SAFETY: in bounds and aligned, and no reference to the memory exists.
        unsafe { self.0.pointer(8 * index, 8).cast::<u64>().write_volatile(word) }
    }

    /// Starts a copy of an element into the low bytes of a word.
    pub fn fetch(&self, index: usize, address: u64, bytes: usize) -> RunResult<()> {
        debug_assert!(bytes <= 8);
        self.0.fetch(8 * index, address, bytes)
    }
}
