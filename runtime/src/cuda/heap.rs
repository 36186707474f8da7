//! How large the heap is, on which a kernel's threads make arrays of sizes that only they know.
//!
//! A kernel cannot ask for memory while it runs. One that exhausts the heap fails, and the executor makes its call again with a
//! larger one. The pool keeps the memory, and gives it back like any other once little of it is used.

use syncut_codegen::cuda::abi;

use super::pool::Pool;
use crate::device::AMPLE_HEAP_BYTES;
use crate::error::{RunError, RunResult};

const SMALL_BYTES: u64 = 16 << 20;

pub(super) struct Heap {
    /// The address and the size that the card has been told.
    extent: [u64; 2],
    /// What the call under way must have.
    least: u64,
    /// Whether that call has launched a kernel with it.
    is_in_use: bool,
    /// The bytes that a thread has asked for in vain.
    refused: Option<u64>,
}

impl Heap {
    pub fn new() -> Self {
        Self { extent: [0; 2], least: AMPLE_HEAP_BYTES, is_in_use: false, refused: None }
    }

    pub fn begin_call(&mut self, may_repeat: bool) {
        (self.least, self.is_in_use) = (if may_repeat { SMALL_BYTES } else { AMPLE_HEAP_BYTES }, false);
    }

    pub fn bytes_in_use(&self) -> Option<u64> {
        self.is_in_use.then_some(self.extent[1])
    }

    /// Gets it ready for a launch, before which the pool must not be used again. Gives its address and size if they are new.
    pub fn prepare(&mut self, pool: &Pool) -> RunResult<Option<[u64; 2]>> {
        // After a call that had only one try, the next one gains.
        self.enlarge(pool);
        let extent = pool.heap(self.least)?;
        self.is_in_use = true;
        Ok((std::mem::replace(&mut self.extent, extent) != extent).then_some(extent))
    }

    /// Notes that a thread has found no room for so many bytes, and gives the error for its call.
    pub fn exhausted(&mut self, bytes: u64) -> RunError {
        if bytes == abi::ARRAY_TOO_LONG {
            let most = abi::COMPACT_LIMIT;
            return RunError::OutOfMemory(format!(
                "a kernel's thread made an array of more than {most} elements"
            ));
        }
        self.refused = Some(bytes);
        let most = self.extent[1] >> 20;
        RunError::OutOfMemory(format!("a kernel's threads made more than {most} MiB of arrays of their own"))
    }

    /// False unless it has been exhausted, and the card has room for a larger one.
    pub fn enlarge(&mut self, pool: &Pool) -> bool {
        let Some(refused) = self.refused.take() else { return false };
        let old = self.extent[1];
        let sizes = [2 * old, old + old / 4].map(|bytes| bytes.max(refused));
        let larger = sizes.into_iter().find(|&bytes| pool.heap(bytes).is_ok());
        self.least = self.least.max(larger.unwrap_or(0));
        larger.is_some()
    }
}
