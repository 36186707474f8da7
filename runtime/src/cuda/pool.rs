//! Keeps device memory for reuse, since the driver's allocator is slow and its `free` waits.
//!
//! All work is on one stream, so a buffer can be handed out again while kernels that use it are queued. A small buffer
//! is an allocation of its own, which is kept for the next of its size. A large one may be a part of any larger
//! allocation, so arrays of changing sizes need little more memory than they hold at once.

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

/// The driver aligns to this anyway. It also pads narrow elements to the words that atomics work on.
const SMALLEST: u64 = 256;
const LARGE: u64 = 1 << 20;
/// Unused allocations are given back before the pool grows past its peak use by an eighth, and this much.
const SLACK: u64 = 32 << 20;

pub(super) struct Pool {
    gpu: Arc<Gpu>,
    stock: Arc<Mutex<Stock>>,
    /// The most bytes that may be live.
    limit: u64,
}

#[derive(Default)]
struct Stock {
    /// The small allocations that are free, by capacity.
    small: FxHashMap<u64, Vec<DeviceMemory>>,
    /// All the large ones, by capacity and address.
    large: BTreeMap<(u64, u64), Chunk>,
    bytes: MemoryUse,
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

    pub fn allocate(&self, bytes: u64) -> RunResult<Buffer> {
        let exhausted =
            || RunError::OutOfMemory(format!("{} has no room for {bytes} more bytes", self.gpu.card.name));
        let capacity = rounded(bytes.max(1), if bytes < LARGE { 4 } else { 64 }).ok_or_else(exhausted)?;
        let mut stock = self.stock.lock();
        if stock.bytes.live.saturating_add(capacity) > self.limit {
            return Err(exhausted());
        }
        let room = loop {
            match stock.take(capacity) {
                Some(room) => break room,
                None if stock.grow(&self.gpu, capacity)? => {}
                None => return Err(exhausted()),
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
    /// From the smallest allocation that has room.
    fn take(&mut self, capacity: u64) -> Option<Room> {
        if capacity < LARGE {
            return self.small.get_mut(&capacity)?.pop().map(Room::Small);
        }
        self.large.range_mut((capacity, 0)..).find_map(|(&chunk, own)| {
            Some(Room::Part { chunk, addresses: own.addresses.allocate_range(capacity).ok()? })
        })
    }

    /// False if the card has no room, even without the unused allocations.
    fn grow(&mut self, gpu: &Arc<Gpu>, capacity: u64) -> RunResult<bool> {
        // An array that grows by a little then fits again.
        let capacity = rounded(capacity, 8).unwrap_or(capacity);
        let MemoryUse { live, peak, reserved } = self.bytes;
        let needed = peak.max(live.saturating_add(capacity));
        if capacity >= LARGE && reserved.saturating_add(capacity) > needed.saturating_add(needed / 8 + SLACK)
        {
            self.drop_unused_chunks();
        }
        let memory = DeviceMemory::new(gpu, capacity).or_else(|_| {
            self.clear();
            DeviceMemory::new(gpu, capacity)
        });
        let memory = match memory {
            Err(RunError::OutOfMemory(_)) => return Ok(false),
            memory => memory?,
        };
        self.bytes.reserved += capacity;
        let start = memory.address();
        if capacity < LARGE {
            self.small.entry(capacity).or_default().push(memory);
        } else {
            let addresses = RangeAllocator::new(start..start + capacity);
            self.large.insert((capacity, start), Chunk { _memory: memory, addresses });
        }
        Ok(true)
    }

    fn drop_unused_chunks(&mut self) {
        self.large.retain(|&(capacity, _), chunk| {
            let is_used = !chunk.addresses.is_empty();
            self.bytes.reserved -= if is_used { 0 } else { capacity };
            is_used
        });
    }

    fn clear(&mut self) {
        self.drop_unused_chunks();
        for (capacity, free) in self.small.drain() {
            self.bytes.reserved -= capacity * free.len() as u64;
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
        match self.room.take() {
            Some(Room::Small(memory)) => stock.small.entry(self.capacity).or_default().push(memory),
            Some(Room::Part { chunk, addresses }) => {
                stock.large.get_mut(&chunk).expect("a chunk in use is kept").addresses.free_range(addresses);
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
