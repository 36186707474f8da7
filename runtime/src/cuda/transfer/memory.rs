//! The memories that a card's transfers read and write.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys;

use super::cards::Context;
use crate::cuda::driver::checked;
use crate::error::Ran;
use crate::transfers::Fault;

const WORD: usize = size_of::<u32>();
/// Memory is filled and checked in pieces of this many words, so that the host needs no second copy of it.
const PIECE: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Location {
    Host(*mut u32),
    Device(u64),
}

/// Words that no transfer is using whenever one of these methods is called.
pub struct Allocation {
    pub context: Arc<Context>,
    pub location: Location,
    words: usize,
    /// What owns the words, unless the driver does.
    unpinned: Option<Vec<u32>>,
}

// SAFETY: it owns the memory that it points to, and the driver's handles belong to no thread.
unsafe impl Send for Allocation {}

impl Allocation {
    pub fn on_device(context: Arc<Context>, words: usize) -> Ran<Self> {
        context.enter()?;
        let mut address = 0;
        // SAFETY: the driver only writes `address`.
        checked(unsafe { sys::cuMemAlloc_v2(&mut address, WORD * words) })?;
        Ok(Self { context, location: Location::Device(address), words, unpinned: None })
    }

    pub fn pinned(context: Arc<Context>, words: usize) -> Ran<Self> {
        context.enter()?;
        let mut pointer = null_mut();
        // SAFETY: the driver only writes `pointer`.
        checked(unsafe { sys::cuMemHostAlloc(&mut pointer, WORD * words, sys::CU_MEMHOSTALLOC_DEVICEMAP) })?;
        Ok(Self { context, location: Location::Host(pointer.cast()), words, unpinned: None })
    }

    /// Nothing is written yet, so its pages are on no node.
    pub fn unpinned(context: Arc<Context>, words: usize) -> Result<Self, Fault> {
        let mut owner = Vec::new();
        owner.try_reserve_exact(words).map_err(|_| Fault::NoRoom(WORD * words))?;
        Ok(Self { context, location: Location::Host(owner.as_mut_ptr()), words, unpinned: Some(owner) })
    }

    /// Where a kernel finds it. Unpinned memory has no such address.
    pub fn device_address(&self) -> Ran<u64> {
        match self.location {
            Location::Device(address) => Ok(address),
            Location::Host(pointer) => {
                self.context.enter()?;
                let mut address = 0;
                // SAFETY: the driver only writes `address`.
                checked(unsafe { sys::cuMemHostGetDevicePointer_v2(&mut address, pointer.cast(), 0) })?;
                Ok(address)
            }
        }
    }

    fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.words).step_by(PIECE).map(|first| first..self.words.min(first + PIECE))
    }

    /// Writes every word, with what `make` gives for each range of them.
    pub fn fill(&self, make: impl Fn(Range<usize>) -> Result<Vec<u32>, Fault>) -> Result<(), Fault> {
        self.context.enter()?;
        for range in self.pieces() {
            let piece = make(range.clone())?;
            assert_eq!(piece.len(), range.len());
            // SAFETY: the range is in bounds, and `piece` outlives the wait.
            unsafe {
                match self.location {
                    Location::Host(words) => {
                        words.add(range.start).copy_from_nonoverlapping(piece.as_ptr(), piece.len())
                    }
                    Location::Device(address) => {
                        let to = address + (WORD * range.start) as u64;
                        checked(sys::cuMemcpyHtoDAsync_v2(
                            to,
                            piece.as_ptr().cast(),
                            WORD * piece.len(),
                            null_mut(),
                        ))?;
                        checked(sys::cuStreamSynchronize(null_mut()))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Shows every word to `look`, in pieces, each with the index of its first. Host memory must have been filled.
    pub fn inspect(&self, mut look: impl FnMut(usize, &[u32]) -> Result<(), Fault>) -> Result<(), Fault> {
        self.context.enter()?;
        for range in self.pieces() {
            let mut piece = vec![0; range.len()];
            // SAFETY: the range is in bounds, and `piece` outlives the wait.
            unsafe {
                match self.location {
                    Location::Host(words) => {
                        words.add(range.start).copy_to_nonoverlapping(piece.as_mut_ptr(), piece.len())
                    }
                    Location::Device(address) => {
                        let from = address + (WORD * range.start) as u64;
                        checked(sys::cuMemcpyDtoHAsync_v2(
                            piece.as_mut_ptr().cast(),
                            from,
                            WORD * piece.len(),
                            null_mut(),
                        ))?;
                        checked(sys::cuStreamSynchronize(null_mut()))?;
                    }
                }
            }
            look(range.start, &piece)?;
        }
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        _ = self.context.enter();
        // SAFETY: each goes back to the allocator that it came from, and its transfer's stream is idle.
        match self.location {
            Location::Device(address) => _ = unsafe { sys::cuMemFree_v2(address) },
            Location::Host(_) if self.unpinned.is_some() => {}
            Location::Host(pointer) => _ = unsafe { sys::cuMemFreeHost(pointer.cast()) },
        }
    }
}
