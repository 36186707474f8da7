//! Buffers in the host's memory, and the pool that they come from.

use std::any::Any;
use std::sync::{Arc, Weak};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use syncut_ir::PrimType;
use syncut_native::Storage;

use crate::device::MemoryUse;
use crate::error::{RunError, RunResult};
use crate::idle::{self, Idleness, Moment, Request};

/// The most elements in all of a simulated device's buffers together.
const SIMULATED_ELEMENTS: u64 = 1 << 30;
/// A made-up address has the buffer's number above this many bits, and a byte's offset in them.
const OFFSET_BITS: u32 = 34;
/// The system's allocator is quick for less. More it may take from the kernel each time, a page fault at a time.
const LEAST_POOLED_BYTES: u64 = 16 << 10;
const MOST_SPARES: usize = 32;

/// The memory of the CPU device, or of a simulated one. It outlives any one plan. A clone is the same pool.
#[derive(Clone)]
pub(crate) struct Pool {
    is_simulated: bool,
    /// The most bytes that may be live.
    limit: u64,
    ledger: Arc<Mutex<Ledger>>,
}

#[derive(Default)]
struct Ledger {
    /// The elements that live buffers hold.
    elements: u64,
    /// The bytes that those would take on a card.
    bytes: MemoryUse,
    made: u64,
    /// The live buffers whose made-up address has been asked for, by number.
    addressed: FxHashMap<u64, Weak<Allocation>>,
    /// What dropped buffers have left, the oldest first, and when.
    spares: Vec<(Storage, Moment)>,
    idleness: Idleness,
}

#[derive(Clone)]
pub(crate) struct Buffer(Arc<Allocation>);

struct Allocation {
    number: u64,
    element: PrimType,
    contents: Mutex<Contents>,
    pool: Pool,
    /// What keeps memory alive that is not the pool's.
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

struct Contents {
    storage: Storage,
    /// The elements that the pool is charged for.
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
    }

    fn spare_bytes(&self) -> u64 {
        self.spares.iter().map(|(spare, _)| spare.capacity()).sum()
    }

    /// The latest spare that is large enough, and not twice as large. The latest is the likeliest to be in a cache.
    fn take_spare(&mut self, bytes: u64) -> Option<Storage> {
        let fits =
            |(spare, _): &(Storage, Moment)| (bytes..bytes.saturating_mul(2)).contains(&spare.capacity());
        self.spares.iter().rposition(fits).map(|position| self.spares.remove(position).0)
    }

    fn keep_spare(&mut self, storage: Storage) {
        self.spares.push((storage, self.idleness.clock.now));
        while self.spares.len() > MOST_SPARES || self.spare_bytes() > 2 * self.bytes.peak {
            self.spares.remove(0);
        }
    }
}

impl idle::Stock for Ledger {
    fn idleness(&mut self) -> &mut Idleness {
        &mut self.idleness
    }

    fn unused(&self) -> impl Iterator<Item = (u64, Moment)> {
        self.spares.iter().map(|(spare, dropped)| (spare.capacity(), *dropped))
    }

    fn free(&mut self, chosen: impl Fn(Moment) -> bool) {
        self.spares.retain(|&(_, dropped)| !chosen(dropped));
    }
}

impl Pool {
    pub fn real() -> Self {
        Self { is_simulated: false, limit: u64::MAX, ledger: Arc::default() }
    }

    /// Its buffers know which of their elements have been written.
    pub fn simulated(limit: Option<u64>) -> Self {
        Self { is_simulated: true, limit: limit.unwrap_or(u64::MAX), ledger: Arc::default() }
    }

    pub fn is_simulated(&self) -> bool {
        self.is_simulated
    }

    pub fn device_name(&self) -> &'static str {
        if self.is_simulated { "the simulated device" } else { "the CPU" }
    }

    pub(super) fn exhausted(&self, count: u64) -> RunError {
        RunError::OutOfMemory(format!("{} has no room for an array of {count} elements", self.device_name()))
    }

    fn buffer(
        &self,
        element: PrimType,
        owner: Option<Arc<dyn Any + Send + Sync>>,
        storage: impl FnOnce(&mut Ledger) -> Storage,
    ) -> Buffer {
        let mut ledger = self.ledger.lock();
        ledger.made += 1;
        let contents = Contents { storage: storage(&mut ledger), count: 0, is_replicated: false }.into();
        Buffer(Arc::new(Allocation { number: ledger.made, element, contents, pool: self.clone(), owner }))
    }

    pub(super) fn allocate(&self, element: PrimType, count: u64, unspecified: bool) -> RunResult<Buffer> {
        let bytes = Storage::bytes_for(element, count, self.is_simulated);
        let buffer = self.buffer(element, None, |ledger| {
            ledger.take_spare(bytes).unwrap_or(Storage::empty(self.is_simulated))
        });
        buffer.renew(count, unspecified).map(|()| buffer)
    }

    /// Lets the peak include memory that a card would need for one launch, and that is not needed here.
    pub(super) fn count_briefly(&self, bytes: u64) {
        let bytes_in_use = &mut self.ledger.lock().bytes;
        bytes_in_use.peak = bytes_in_use.peak.max(bytes_in_use.live.saturating_add(bytes));
    }

    pub fn memory_use(&self) -> MemoryUse {
        let ledger = self.ledger.lock();
        let kept = if self.is_simulated { 0 } else { ledger.spare_bytes() };
        MemoryUse { reserved: ledger.bytes.live + kept, ..ledger.bytes }
    }

    /// Does some work as one request, after which idle memory may go.
    pub fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        let _request = Request::begin(&self.ledger);
        work()
    }

    /// Frees the memory that is only kept for reuse.
    pub fn clear(&self) {
        self.ledger.lock().spares.clear();
    }

    /// The buffer of such elements that an address is in, and the element's position. A simulated device can only follow
    /// an address from [`Buffer::address`].
    ///
    /// # Safety
    /// For the CPU, the address must be that of `count` elements, for as long as the buffer exists.
    pub unsafe fn buffer_at(
        &self,
        owner: Arc<dyn Any + Send + Sync>,
        address: u64,
        element: PrimType,
        count: u64,
    ) -> Option<(Buffer, u64)> {
        if !self.is_simulated {
            // SAFETY: the caller's promise.
            return Some((
                self.buffer(element, Some(owner), |_| unsafe { Storage::foreign(address, element, count) }),
                0,
            ));
        }
        let allocation = self.ledger.lock().addressed.get(&(address >> OFFSET_BITS))?.upgrade()?;
        let (offset, size) = (address % (1 << OFFSET_BITS), element.bytes() as u64);
        (allocation.element == element && offset.is_multiple_of(size))
            .then(|| (Buffer(allocation), offset / size))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (mut ledger, contents) = (self.pool.ledger.lock(), self.contents.get_mut());
        ledger.resize(self.element, contents.count, 0);
        ledger.addressed.remove(&self.number);
        if contents.storage.capacity() >= LEAST_POOLED_BYTES {
            ledger.keep_spare(std::mem::replace(&mut contents.storage, Storage::empty(false)));
        }
    }
}

impl Buffer {
    /// Nothing else of this buffer may be used while the result is held.
    pub(super) fn storage(&self) -> MappedMutexGuard<'_, Storage> {
        MutexGuard::map(self.0.contents.lock(), |contents| &mut contents.storage)
    }

    /// Makes this a fresh array, for every handle on it.
    pub(super) fn renew(&self, count: u64, unspecified: bool) -> RunResult<()> {
        let Allocation { element, ref pool, .. } = *self.0;
        let (mut contents, mut ledger) = (self.0.contents.lock(), pool.ledger.lock());
        let had = contents.storage.capacity();
        let is_too_many =
            pool.is_simulated && count > SIMULATED_ELEMENTS - (ledger.elements - contents.count);
        let added = count.saturating_sub(contents.count).saturating_mul(element.bytes() as u64);
        if is_too_many
            || ledger.bytes.live.saturating_add(added) > pool.limit
            || contents.storage.renew(element, count, unspecified).is_none()
        {
            return Err(pool.exhausted(count));
        }
        ledger.resize(element, std::mem::replace(&mut contents.count, count), count);
        let capacity = contents.storage.capacity();
        if capacity > had && capacity >= LEAST_POOLED_BYTES {
            let held = ledger.bytes.live + ledger.spare_bytes();
            ledger.idleness.note_growth(capacity);
            idle::watch(&pool.ledger, &mut ledger.idleness, held);
        }
        Ok(())
    }

    /// As [`crate::device::Device::recycled`].
    pub(super) fn recycled(&self, count: u64) -> Option<Self> {
        let is_free = !self.is_shared() && self.0.owner.is_none();
        let Contents { count: own, is_replicated, .. } = *self.0.contents.lock();
        (is_free && own == count && !is_replicated).then(|| self.clone())
    }

    pub(super) fn identity(&self) -> Identity {
        Identity { number: self.0.number, is_replicated: self.0.contents.lock().is_replicated }
    }

    pub(super) fn set_replicated(&self, is_replicated: bool) {
        self.0.contents.lock().is_replicated = is_replicated;
    }

    /// That of a simulated buffer is made up, since the host cannot follow a card's either.
    pub(super) fn address(&self) -> u64 {
        if !self.0.pool.is_simulated {
            return self.storage().span().address;
        }
        self.0.pool.ledger.lock().addressed.insert(self.0.number, Arc::downgrade(&self.0));
        self.0.number << OFFSET_BITS
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
