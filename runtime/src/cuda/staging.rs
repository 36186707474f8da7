//! Copies between ordinary host memory and the card, through pinned buffers.
//!
//! The card's copy engine only reaches pinned memory, and is several times as fast as one core's `memcpy`. So a
//! copy goes in chunks, the host copying one while the engine moves another, and a large copy is shared among
//! threads that each have a lane of buffers. All lanes use the one stream, so a copy keeps its place among kernels.

use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;

use parking_lot::Mutex;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::driver::{Event, Gpu, PinnedMemory};
use crate::error::RunResult;

const SLOT_BYTES: usize = 2 << 20;
/// A smaller chunk takes less time than the driver calls for it.
const SMALLEST_CHUNK: usize = 256 << 10;
/// A lane's share is split into about this many chunks, since its first and its last overlap with nothing.
const CHUNKS: usize = 8;
/// A smaller share takes less time than waking a thread for it.
const SMALLEST_SHARE: usize = 256 << 10;
/// About as many cores as it takes to fill the link.
const MOST_LANES: usize = 8;
/// Small uploads start at multiples of this within a slot.
const ALIGNMENT: usize = 256;

pub(super) struct Staging {
    gpu: Arc<Gpu>,
    /// Pinning is slow, so each is made when it is first needed.
    lanes: Vec<Lane>,
    /// Starting a thread takes as long as copying megabytes, so they are kept from the first large copy on.
    helpers: OnceLock<Option<ThreadPool>>,
}

/// Two slots that take turns.
struct Lane {
    memory: PinnedMemory,
    /// For each slot, a point in the stream after the last copy that uses it, apart from the current slot's uploads.
    done: [Event; 2],
    /// The slot that uploads are filling, and how many of its bytes they have taken.
    slot: usize,
    used: usize,
}

fn chunk_bytes(total: usize) -> usize {
    (total / CHUNKS).clamp(SMALLEST_CHUNK, SLOT_BYTES).next_multiple_of(ALIGNMENT)
}

impl Lane {
    fn new(gpu: &Arc<Gpu>) -> RunResult<Self> {
        let memory = PinnedMemory::new(gpu, 2 * SLOT_BYTES)?;
        Ok(Self { memory, done: [Event::new(gpu)?, Event::new(gpu)?], slot: 0, used: 0 })
    }

    /// This only waits for a slot that is still on its way, so small uploads mostly do not wait at all.
    fn upload(&mut self, mut address: u64, bytes: &[u8]) -> RunResult<()> {
        for chunk in bytes.chunks(chunk_bytes(bytes.len())) {
            if self.used + chunk.len() > SLOT_BYTES {
                self.done[self.slot].record()?;
                (self.slot, self.used) = (1 - self.slot, 0);
                self.done[self.slot].wait()?;
            }
            let offset = self.slot * SLOT_BYTES + self.used;
            self.memory.write_through(offset, chunk);
            self.memory.send(offset, address, chunk.len())?;
            self.used += chunk.len().next_multiple_of(ALIGNMENT);
            address += chunk.len() as u64;
        }
        Ok(())
    }

    /// The slots need no wait before they are used, since earlier uploads from them come first in the stream.
    fn download(&mut self, gpu: &Gpu, address: u64, into: &mut [u8]) -> RunResult<()> {
        let (total, size) = (into.len(), chunk_bytes(into.len()));
        let is_last = |number: usize| (number + 1) * size >= total;
        let fetch = |number: usize| {
            let (slot, start) = (number % 2, number * size);
            self.memory.fetch(slot * SLOT_BYTES, address + start as u64, size.min(total - start))?;
            if total > size { self.done[slot].record() } else { Ok(()) }
        };
        fetch(0)?;
        for (number, chunk) in into.chunks_mut(size).enumerate() {
            if !is_last(number) {
                fetch(number + 1)?;
            }
            if total > size { self.done[number % 2].wait() } else { gpu.synchronise() }?;
            self.memory.read(number % 2 * SLOT_BYTES, chunk);
        }
        self.used = 0;
        Ok(())
    }
}

impl Staging {
    pub fn new(gpu: Arc<Gpu>) -> Self {
        Self { gpu, lanes: Vec::new(), helpers: OnceLock::new() }
    }

    pub fn clear(&mut self) {
        self.lanes.clear();
    }

    /// When this returns, `bytes` are no longer needed, but they may not have arrived.
    pub fn upload(&mut self, address: u64, bytes: &[u8]) -> RunResult<()> {
        let share = share_bytes(bytes.len());
        self.in_lanes(bytes.chunks(share), |lane, _, number, part| {
            lane.upload(address + (number * share) as u64, part)
        })
    }

    /// This waits for all that was in the stream, unless there is nothing to copy.
    pub fn download(&mut self, address: u64, into: &mut [u8]) -> RunResult<()> {
        let share = share_bytes(into.len());
        self.in_lanes(into.chunks_mut(share), |lane, gpu, number, part| {
            lane.download(gpu, address + (number * share) as u64, part)
        })
    }

    /// Gives each part a lane, and each but the first a helper.
    fn in_lanes<Part: Send>(
        &mut self,
        parts: impl ExactSizeIterator<Item = Part>,
        copy: impl Fn(&mut Lane, &Gpu, usize, Part) -> RunResult<()> + Sync,
    ) -> RunResult<()> {
        while self.lanes.len() < parts.len() {
            self.lanes.push(Lane::new(&self.gpu)?);
        }
        let (gpu, copy) = (&*self.gpu, &copy);
        let mut jobs = self.lanes.iter_mut().zip(parts).enumerate();
        let Some((_, (first_lane, first_part))) = jobs.next() else { return Ok(()) };
        if jobs.len() == 0 {
            return copy(first_lane, gpu, 0, first_part);
        }
        // Whoever is free takes the next job, so that the copy is not held up by a helper that is slow to wake.
        let (count, jobs) = (jobs.len(), Mutex::new(Vec::from_iter(jobs)));
        let work = || {
            let (_entered, next) = (gpu.enter()?, || jobs.lock().pop());
            while let Some((number, (lane, part))) = next() {
                copy(lane, gpu, number, part)?;
            }
            Ok(())
        };
        let own_work = || copy(first_lane, gpu, 0, first_part).and_then(|()| work());
        let Some(helpers) = self.helpers.get_or_init(start_helpers) else { return own_work() };
        let mut outcomes = vec![Ok(()); count];
        helpers.in_place_scope(|scope| {
            for outcome in &mut outcomes {
                scope.spawn(|_| *outcome = work());
            }
            own_work()
        })?;
        outcomes.into_iter().collect()
    }
}

fn most_lanes() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    MOST_LANES.min(*CORES)
}

fn start_helpers() -> Option<ThreadPool> {
    let pool =
        ThreadPoolBuilder::new().num_threads(most_lanes() - 1).thread_name(|_| "syncut-copy".into()).build();
    pool.inspect_err(|error| log::warn!("large copies have only one thread: {error}")).ok()
}

/// The bytes of a copy that each lane takes.
fn share_bytes(total: usize) -> usize {
    let lanes = (total / SMALLEST_SHARE).clamp(1, most_lanes());
    total.div_ceil(lanes).max(1).next_multiple_of(ALIGNMENT)
}
