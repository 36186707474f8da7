//! Keeps device memory for reuse, since the driver's allocator is slow and its `free` waits.
//!
//! All work is on one stream, so a buffer can be handed out again while kernels that use it are queued.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::driver::Gpu;
use crate::error::{Ran, RunError};

/// The driver aligns to this anyway. It also pads narrow elements to the words that atomics work on.
const SMALLEST: u64 = 256;

pub(super) struct Pool(Rc<Shelves>);

struct Shelves {
    gpu: Rc<Gpu>,
    /// The addresses of free allocations, by capacity.
    free: RefCell<FxHashMap<u64, Vec<u64>>>,
}

/// Some or all of an allocation.
#[derive(Clone)]
pub(crate) struct Buffer {
    /// Whatever frees the memory when it is dropped.
    loan: Rc<dyn Any>,
    address: u64,
    bytes: u64,
}

struct Loan {
    address: u64,
    capacity: u64,
    shelves: Rc<Shelves>,
}

impl Pool {
    pub fn new(gpu: Rc<Gpu>) -> Self {
        Self(Rc::new(Shelves { gpu, free: RefCell::default() }))
    }

    pub fn allocate(&self, bytes: u64) -> Ran<Buffer> {
        let shelves = &self.0;
        let exhausted =
            || RunError::OutOfMemory(format!("{} has no room for {bytes} more bytes", shelves.gpu.name));
        // Four capacities between two powers of two waste at most a fifth.
        let step = (1 << bytes.max(1).ilog2() >> 2).max(SMALLEST);
        let capacity = bytes.max(1).checked_next_multiple_of(step).ok_or_else(exhausted)?;
        let mut address = shelves.free.borrow_mut().get_mut(&capacity).and_then(Vec::pop);
        if address.is_none() {
            address = shelves.gpu.allocate(capacity)?;
        }
        if address.is_none() {
            shelves.clear();
            address = shelves.gpu.allocate(capacity)?;
        }
        let address = address.ok_or_else(exhausted)?;
        Ok(Buffer { loan: Rc::new(Loan { address, capacity, shelves: shelves.clone() }), address, bytes })
    }
}

impl Shelves {
    fn clear(&self) {
        self.free.take().into_values().flatten().for_each(|address| self.gpu.free(address));
    }
}

impl Drop for Shelves {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.shelves.free.borrow_mut().entry(self.capacity).or_default().push(self.address);
    }
}

impl Buffer {
    /// Memory that is not the pool's, and that lives as long as `owner`.
    pub fn foreign(address: u64, bytes: u64, owner: impl Any) -> Self {
        Self { loan: Rc::new(owner), address, bytes }
    }

    pub(super) fn is_shared(&self) -> bool {
        Rc::strong_count(&self.loan) > 1
    }

    pub(super) fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The rest of this from an address on, if the address is inside. It keeps the whole allocation.
    pub(super) fn tail(&self, address: u64) -> Option<Self> {
        let skipped = address.checked_sub(self.address).filter(|&skipped| skipped < self.bytes)?;
        Some(Self { loan: self.loan.clone(), address, bytes: self.bytes - skipped })
    }
}
