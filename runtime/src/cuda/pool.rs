//! Keeps device memory for reuse, since the driver's allocator is slow and its `free` waits.
//!
//! All work is on one stream, so a buffer can be handed out again while kernels that use it are queued. A small buffer
//! is an allocation of its own, which is kept for the next of its size. A large one may be a part of any larger
//! allocation, so arrays of changing sizes need little more memory than they hold at once. Smaller buffers
//! keep out of one that is idle or far larger, where they can, since it could not be given back while they live.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use range_alloc::RangeAllocator;
use rustc_hash::FxHashMap;

use crate::device::MemoryUse;
use crate::driver::{DeviceMemory, Gpu};
use crate::error::{RunError, RunResult};
use crate::idle::{self, Idleness, Moment, Request, Stock as _};

/// The driver aligns to this anyway. It also pads narrow elements to the words that atomics work on.
const SMALLEST: u64 = 256;
const LARGE: u64 = 1 << 20;
/// Unused allocations are given back before the pool grows past its peak use by an eighth, and this much.
const SLACK: u64 = 32 << 20;
/// An allocation is needed while at least this part of it is in use.
const FAIR_SHARE: u64 = 4;
/// A buffer of at most this part of the largest allocation is minor. Minor ones may have allocations of their own, up to the
/// second part in all.
const MINOR_SHARE: u64 = 64;
const ALL_MINORS_SHARE: u64 = 16;

pub(super) struct Pool {
    gpu: Arc<Gpu>,
    stock: Arc<Mutex<Stock>>,
    /// The most bytes that may be live.
    limit: u64,
}

#[derive(Default)]
struct Stock {
    /// The small allocations that are free, by capacity, and since when.
    small: FxHashMap<u64, Vec<(DeviceMemory, Moment)>>,
    /// All the large ones, by capacity and address.
    large: BTreeMap<(u64, u64), Chunk>,
    /// It counts as live, but holds nothing between two launches.
    heap: Option<Heap>,
    bytes: MemoryUse,
    idleness: Idleness,
    /// Once the pool has gone, an allocation goes straight back to the driver.
    is_closed: bool,
}

/// Some or all of an allocation.
#[derive(Clone)]
pub(crate) struct Buffer {
    /// Whatever frees the memory when it is dropped.
    owner: Arc<dyn Any + Send + Sync>,
    address: u64,
    bytes: u64,
}

struct Chunk {
    _memory: DeviceMemory,
    addresses: RangeAllocator<u64>,
    used: u64,
    needed: Moment,
}

struct Heap {
    memory: DeviceMemory,
    bytes: u64,
    needed: Moment,
}

enum Room {
    Small(DeviceMemory),
    Part { chunk: (u64, u64), addresses: Range<u64> },
}

struct Loan {
    room: Option<Room>,
    capacity: u64,
    stock: Arc<Mutex<Stock>>,
}

/// The next of so many sizes between two powers of two.
fn rounded(bytes: u64, sizes: u64) -> Option<u64> {
    bytes.checked_next_multiple_of(((1 << bytes.ilog2()) / sizes).max(SMALLEST))
}

impl Pool {
    pub fn new(gpu: Arc<Gpu>, limit: Option<u64>) -> Self {
        Self { gpu, stock: Arc::default(), limit: limit.unwrap_or(u64::MAX) }
    }

    fn exhausted(&self, bytes: u64) -> RunError {
        RunError::OutOfMemory(format!("{} has no room for {bytes} more bytes", self.gpu.card.name))
    }

    pub fn allocate(&self, bytes: u64) -> RunResult<Buffer> {
        let exhausted = || self.exhausted(bytes);
        let capacity = rounded(bytes.max(1), if bytes < LARGE { 4 } else { 64 }).ok_or_else(exhausted)?;
        let mut stock = self.stock.lock();
        if !stock.fits_within(self.limit, capacity) {
            return Err(exhausted());
        }
        let room = match stock.take(capacity, true) {
            Some(room) => room,
            None => {
                self.grow(&mut stock, capacity)?;
                stock.take(capacity, true).or_else(|| stock.take(capacity, false)).ok_or_else(exhausted)?
            }
        };
        let address = match &room {
            Room::Small(memory) => memory.address(),
            Room::Part { addresses, .. } => addresses.start,
        };
        let live = stock.bytes.live + capacity;
        stock.bytes.set_live(live);
        let loan = Loan { room: Some(room), capacity, stock: self.stock.clone() };
        Ok(Buffer { owner: Arc::new(loan), address, bytes })
    }

    /// The address and the size of the heap, which has at least so many bytes. They hold until the pool is next used.
    pub fn heap(&self, least: u64) -> RunResult<[u64; 2]> {
        let mut stock = self.stock.lock();
        let now = stock.idleness.clock.now;
        if let Some(heap) = stock.heap.as_mut().filter(|heap| heap.bytes >= least) {
            if least >= heap.bytes / FAIR_SHARE {
                heap.needed = now;
            }
            return Ok([heap.memory.address(), heap.bytes]);
        }
        stock.drop_heap();
        let memory =
            if stock.fits_within(self.limit, least) { self.reserve(&mut stock, least)? } else { None };
        let memory = memory.ok_or_else(|| self.exhausted(least))?;
        let (address, live) = (memory.address(), stock.bytes.live + least);
        stock.bytes.set_live(live);
        stock.heap = Some(Heap { memory, bytes: least, needed: now });
        Ok([address, least])
    }

    /// Notes that kernels have used a fair share of the heap.
    pub fn keep_heap(&self) {
        let Stock { heap, idleness, .. } = &mut *self.stock.lock();
        heap.iter_mut().for_each(|heap| heap.needed = idleness.clock.now);
    }

    /// It does nothing if the card has no room.
    fn grow(&self, stock: &mut Stock, capacity: u64) -> RunResult<()> {
        // An array that grows by a little then fits again.
        let rounded = rounded(capacity, 8).unwrap_or(capacity);
        let MemoryUse { live, peak, reserved } = stock.bytes;
        let needed = peak.max(live.saturating_add(rounded));
        if capacity >= LARGE
            && !stock.may_stand_apart(capacity)
            && (reserved - stock.minor_bytes()).saturating_add(rounded)
                > needed.saturating_add(needed / 8 + SLACK)
        {
            stock.drop_unused_chunks(|_| true);
        }
        let Some(memory) = self.reserve(stock, rounded)? else { return Ok(()) };
        let (start, now) = (memory.address(), stock.idleness.clock.now);
        if rounded < LARGE {
            stock.small.entry(rounded).or_default().push((memory, now));
        } else {
            let addresses = RangeAllocator::new(start..start + rounded);
            stock.large.insert((rounded, start), Chunk { _memory: memory, addresses, used: 0, needed: now });
        }
        Ok(())
    }

    /// `None` if the card has no room, even without the unused allocations.
    fn reserve(&self, stock: &mut Stock, bytes: u64) -> RunResult<Option<DeviceMemory>> {
        let memory = DeviceMemory::new(&self.gpu, bytes).or_else(|_| {
            stock.clear();
            DeviceMemory::new(&self.gpu, bytes)
        });
        let memory = match memory {
            Err(RunError::OutOfMemory(_)) => return Ok(None),
            memory => memory?,
        };
        stock.bytes.reserved += bytes;
        stock.idleness.note_growth(bytes);
        idle::watch(&self.stock, &mut stock.idleness, stock.bytes.reserved);
        Ok(Some(memory))
    }

    /// No idle memory goes while the result lives.
    pub fn request(&self) -> impl Sized {
        Request::begin(&self.stock)
    }

    /// Gives what is not in use back to the driver.
    pub fn clear(&self) {
        self.stock.lock().clear();
    }

    /// How many more bytes could be had.
    pub fn room(&self) -> u64 {
        DeviceMemory::available().unwrap_or(0).min(self.limit.saturating_sub(self.memory_use().live))
    }

    pub fn memory_use(&self) -> MemoryUse {
        self.stock.lock().bytes
    }
}

impl Stock {
    /// Whether so many more bytes can be live, if need be without the heap.
    fn fits_within(&mut self, limit: u64, bytes: u64) -> bool {
        let fits = |stock: &Self| stock.bytes.live.saturating_add(bytes) <= limit;
        if !fits(self) {
            self.drop_heap();
        }
        fits(self)
    }

    /// From the smallest allocation that has room. If it `is_choosy`, it passes by those that the buffer had better keep out of.
    fn take(&mut self, capacity: u64, is_choosy: bool) -> Option<Room> {
        if capacity < LARGE {
            return self.small.get_mut(&capacity)?.pop().map(|(memory, _)| Room::Small(memory));
        }
        let (clock, stands_apart) = (self.idleness.clock, self.may_stand_apart(capacity));
        self.large.range_mut((capacity, 0)..).find_map(|(&chunk, own)| {
            let is_fair = own.used + capacity >= chunk.0 / FAIR_SHARE;
            let is_far_larger = stands_apart && capacity <= chunk.0 / MINOR_SHARE;
            if is_choosy && !is_fair && (is_far_larger || clock.is_idle(own.needed)) {
                return None;
            }
            let addresses = own.addresses.allocate_range(capacity).ok()?;
            own.used += capacity;
            if is_fair {
                own.needed = clock.now;
            }
            Some(Room::Part { chunk, addresses })
        })
    }

    fn largest(&self) -> u64 {
        self.large.last_key_value().map_or(0, |(chunk, _)| chunk.0)
    }

    fn minor_bytes(&self) -> u64 {
        self.large.range(..=(self.largest() / MINOR_SHARE, u64::MAX)).map(|(chunk, _)| chunk.0).sum()
    }

    /// Whether a buffer is minor, and there is still room for it to have an allocation of its own.
    fn may_stand_apart(&self, capacity: u64) -> bool {
        let largest = self.largest();
        capacity <= largest / MINOR_SHARE && self.minor_bytes() + capacity <= largest / ALL_MINORS_SHARE
    }

    fn drop_unused_chunks(&mut self, chosen: impl Fn(Moment) -> bool) {
        self.large.retain(|&(capacity, _), chunk| {
            let stays = chunk.used > 0 || !chosen(chunk.needed);
            self.bytes.reserved -= if stays { 0 } else { capacity };
            stays
        });
    }

    fn drop_heap(&mut self) {
        let bytes = self.heap.take().map_or(0, |heap| heap.bytes);
        self.bytes.live -= bytes;
        self.bytes.reserved -= bytes;
    }

    fn clear(&mut self) {
        self.free(|_| true);
    }
}

impl idle::Stock for Stock {
    fn idleness(&mut self) -> &mut Idleness {
        &mut self.idleness
    }

    fn unused(&self) -> impl Iterator<Item = (u64, Moment)> {
        let small =
            self.small.iter().flat_map(|(&capacity, free)| free.iter().map(move |own| (capacity, own.1)));
        let large =
            self.large.iter().filter(|(_, own)| own.used == 0).map(|(chunk, own)| (chunk.0, own.needed));
        small.chain(large).chain(self.heap.as_ref().map(|heap| (heap.bytes, heap.needed)))
    }

    fn free(&mut self, chosen: impl Fn(Moment) -> bool) {
        self.drop_unused_chunks(&chosen);
        for (capacity, free) in &mut self.small {
            self.bytes.reserved -= capacity * free.extract_if(.., |own| chosen(own.1)).count() as u64;
        }
        if self.heap.as_ref().is_some_and(|heap| chosen(heap.needed)) {
            self.drop_heap();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut stock = self.stock.lock();
        stock.clear();
        stock.is_closed = true;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut stock = self.stock.lock();
        stock.bytes.live -= self.capacity;
        let now = stock.idleness.clock.now;
        match self.room.take() {
            Some(Room::Small(memory)) => stock.small.entry(self.capacity).or_default().push((memory, now)),
            Some(Room::Part { chunk, addresses }) => {
                let own = stock.large.get_mut(&chunk).expect("a chunk in use is kept");
                if own.used >= chunk.0 / FAIR_SHARE {
                    own.needed = now;
                }
                own.used -= self.capacity;
                own.addresses.free_range(addresses);
            }
            None => {}
        }
        if stock.is_closed {
            stock.clear();
        }
    }
}

impl Buffer {
    /// Memory that is not the pool's, and that lives as long as `owner`.
    pub fn foreign(address: u64, bytes: u64, owner: impl Any + Send + Sync) -> Self {
        Self { owner: Arc::new(owner), address, bytes }
    }

    /// As [`crate::device::Device::recycled`].
    pub(super) fn recycled(&self, bytes: u64) -> Option<Self> {
        // A part of a region's arena would keep all of that alive.
        let fits = |loan: &Loan| bytes <= self.bytes && loan.capacity <= bytes + bytes / 4 + SMALLEST;
        (!self.is_shared() && self.owner.downcast_ref().is_some_and(fits))
            .then(|| Self { bytes, ..self.clone() })
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.owner) > 1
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
        Some(Self { owner: self.owner.clone(), address, bytes: self.bytes - skipped })
    }
}
