//! The simulated device's buffers, and the budget that they share.

use std::sync::{Arc, Weak};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use syncut_ir::PrimType;

use crate::bytecode::{CAPACITY, Memory, exhausted};
use crate::device::MemoryUse;
use crate::error::RunResult;

/// A made-up address has the buffer's number above this many bits, and a byte's offset in them.
const OFFSET_BITS: u32 = 34;

/// The memory of one simulated device. It outlives any one plan. A clone is the same budget.
#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// The elements that live buffers hold.
    elements: u64,
    /// The bytes that those would take on a card.
    bytes: MemoryUse,
    made: u64,
    /// The live buffers whose address has been asked for, by number.
    addressed: FxHashMap<u64, Weak<Allocation>>,
}

#[derive(Clone)]
pub(crate) struct Buffer(Arc<Allocation>);

struct Allocation {
    number: u64,
    element: PrimType,
    contents: Mutex<Contents>,
    budget: Budget,
}

#[derive(Default)]
struct Contents {
    memory: Memory,
    /// The elements that the budget is charged for.
    count: u64,
    is_replicated: bool,
}

/// Which memory a buffer is.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub number: u64,
    /// Whether each block of a region has its own copy.
    pub is_replicated: bool,
}

impl Ledger {
    /// Charges for `new` elements in place of `old`.
    fn resize(&mut self, element: PrimType, old: u64, new: u64) {
        let size = element.bytes() as u64;
        self.elements = self.elements - old + new;
        self.bytes.set_live(self.bytes.live - old * size + new * size);
        self.bytes.reserved = self.bytes.live;
    }
}

impl Budget {
    pub(super) fn allocate(&self, element: PrimType, count: u64, unspecified: bool) -> RunResult<Buffer> {
        let number = {
            let mut ledger = self.0.lock();
            ledger.made += 1;
            ledger.made
        };
        let allocation = Allocation { number, element, contents: Mutex::default(), budget: self.clone() };
        let buffer = Buffer(Arc::new(allocation));
        buffer.renew(count, unspecified).map(|()| buffer)
    }

    /// Lets the peak include memory that a card would need for one launch, and that is not needed here.
    pub(super) fn count_briefly(&self, bytes: u64) {
        let bytes_in_use = &mut self.0.lock().bytes;
        bytes_in_use.peak = bytes_in_use.peak.max(bytes_in_use.live.saturating_add(bytes));
    }

    pub fn memory_use(&self) -> MemoryUse {
        self.0.lock().bytes
    }

    /// The buffer of such elements that an address from [`Buffer::address`] is in, and the element's position.
    pub fn buffer_at(&self, address: u64, element: PrimType) -> Option<(Buffer, u64)> {
        let allocation = self.0.lock().addressed.get(&(address >> OFFSET_BITS))?.upgrade()?;
        let (offset, size) = (address % (1 << OFFSET_BITS), element.bytes() as u64);
        (allocation.element == element && offset.is_multiple_of(size))
            .then(|| (Buffer(allocation), offset / size))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut ledger = self.budget.0.lock();
        ledger.resize(self.element, self.contents.get_mut().count, 0);
        ledger.addressed.remove(&self.number);
    }
}

impl Buffer {
    /// Nothing else of this buffer may be used while the result is held.
    pub(super) fn memory(&self) -> MappedMutexGuard<'_, Memory> {
        MutexGuard::map(self.0.contents.lock(), |contents| &mut contents.memory)
    }

    /// Makes this a fresh array in the same memory, for every handle on it.
    pub(super) fn renew(&self, count: u64, unspecified: bool) -> RunResult<()> {
        let (mut contents, mut ledger) = (self.0.contents.lock(), self.0.budget.0.lock());
        if count > CAPACITY - (ledger.elements - contents.count) {
            return Err(exhausted(count));
        }
        contents.memory.renew(count, unspecified)?;
        ledger.resize(self.0.element, std::mem::replace(&mut contents.count, count), count);
        Ok(())
    }

    pub(super) fn identity(&self) -> Identity {
        Identity { number: self.0.number, is_replicated: self.0.contents.lock().is_replicated }
    }

    pub(super) fn set_replicated(&self, is_replicated: bool) {
        self.0.contents.lock().is_replicated = is_replicated;
    }

    /// A made-up address, which only [`Budget::buffer_at`] can follow.
    pub(super) fn address(&self) -> u64 {
        self.0.budget.0.lock().addressed.insert(self.0.number, Arc::downgrade(&self.0));
        self.0.number << OFFSET_BITS
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
