//! Chooses the shape of a launch from the sizes at hand.

use syncut_codegen::Target;
use syncut_codegen::cuda::{Compiled, abi};
use syncut_codegen::plan::{Kernel, Schedule};

use crate::device::Registers;
use crate::driver::Grid;

const WARP: u64 = abi::WARP as u64;
const THREADS: u64 = abi::THREADS as u64;
/// The most blocks of [`THREADS`] that one multiprocessor can hold.
pub(super) const BLOCKS_PER_PROCESSOR: u64 = 8;
/// A launch whose threads need memory of their own gets fewer threads rather than more than this.
const SCRATCH_BUDGET: u64 = 1 << 30;

#[derive(Default)]
pub(super) struct Geometry {
    pub blocks: u64,
    pub threads: u64,
    pub shared_bytes: u64,
    /// Whether device memory stands in for shared memory.
    pub spills: bool,
    pub scratch_bytes: u64,
    pub workspace_bytes: u64,
    /// The tiles of a scan.
    pub tiles: u64,
    pub group: u64,
    pub parts: u64,
}

impl Geometry {
    /// `None` if there is nothing to do. `occupancy` is how many of the kernel's blocks one multiprocessor holds. Work
    /// that is shared out evenly must not go to more, or the last few would run by themselves.
    pub fn of<B>(
        kernel: &Kernel,
        compiled: &Compiled,
        registers: &Registers<B>,
        (processors, occupancy): (u64, u64),
        target: &Target,
    ) -> Option<Self> {
        let (resident, full) = (processors * occupancy, processors * BLOCKS_PER_PROCESSOR);
        let tuple_bytes = compiled.tuple_bytes as u64;
        let mut shape = match &kernel.schedule {
            Schedule::Threads { count, .. } => {
                let count = registers.size(*count);
                // Past a few waves, a block that takes several turns is cheaper than as many more blocks.
                let (blocks, batch) = (count.div_ceil(THREADS), compiled.batch as u64);
                // A thread uses its memory on the heap again for each of its points.
                let batched = if kernel.effects.uses_heap {
                    resident.min(full / 2)
                } else {
                    blocks.div_ceil(batch).max(resident)
                };
                let most = if compiled.is_long { blocks } else { (4 * full).max(blocks / 8) };
                Self { blocks: blocks.min(batched).min(most), threads: count.min(THREADS), ..Self::default() }
            }
            Schedule::Blocks { count, threads, .. } => {
                let suggested =
                    registers.size(*threads).clamp(1, abi::MOST_THREADS.into()).next_multiple_of(WARP);
                Self {
                    blocks: registers.size(*count),
                    threads: compiled.threads.map_or(suggested, u64::from),
                    ..Self::default()
                }
            }
            Schedule::Reduce(parts) => Self::reduction(
                registers.size(parts.segments),
                registers.size(parts.length),
                tuple_bytes,
                resident,
            ),
            Schedule::Scan(parts) => {
                let total = registers.size(parts.segments).saturating_mul(registers.size(parts.length));
                // A small scan is quickest when spread thinly, a large one with few tiles to look back over.
                let items = (total.div_ceil(THREADS * processors) | 1).min(compiled.items as u64);
                let tiles = total.div_ceil(THREADS * items);
                Self {
                    blocks: tiles,
                    threads: THREADS,
                    workspace_bytes: 2 * tiles * tuple_bytes,
                    tiles,
                    group: items,
                    ..Self::default()
                }
            }
        };
        if shape.blocks == 0 {
            return None;
        }
        let (thread_bytes, block_bytes) =
            (registers.size(kernel.thread_bytes), registers.size(kernel.block_bytes));
        let spilled = if block_bytes > target.shared_bytes as u64 { block_bytes } else { 0 };
        let mut scratch = thread_bytes.saturating_mul(shape.threads);
        // A map has no other use for shared memory, where a thread's arrays are quick at any index.
        let is_map = matches!(kernel.schedule, Schedule::Threads { .. });
        let on_chip =
            if is_map && scratch <= target.shared_bytes as u64 { std::mem::take(&mut scratch) } else { 0 };
        let most_blocks = SCRATCH_BUDGET
            .checked_div(scratch.saturating_add(spilled))
            .map_or(i32::MAX as u64, |n| n.clamp(1, resident));
        shape.blocks = shape.blocks.min(most_blocks);
        shape.scratch_bytes = scratch.saturating_mul(shape.blocks);
        shape.workspace_bytes += spilled.saturating_mul(shape.blocks);
        (shape.shared_bytes, shape.spills) = (block_bytes - spilled + on_chip, spilled > 0);
        Some(shape)
    }

    pub fn grid(&self) -> Grid {
        Grid {
            blocks: self.blocks as u32,
            threads: self.threads as u32,
            shared_bytes: self.shared_bytes as u32,
        }
    }

    fn reduction(segments: u64, length: u64, tuple_bytes: u64, resident: u64) -> Self {
        // As many threads as the card holds, but no more than there are elements.
        let wanted = (resident * THREADS).div_ceil(segments.max(1));
        let (group, parts) = if wanted > WARP && length > 2 * WARP {
            let parts = (resident / segments.max(1)).min(length.div_ceil(2 * THREADS));
            (
                THREADS,
                if length <= 4 * THREADS || segments > abi::SPLIT_SEGMENTS as u64 { 1 } else { parts.max(1) },
            )
        } else {
            // With threads to spare, a lane for each element; otherwise several, to amortise the shuffles.
            (wanted.max(length / 8).min(length).clamp(1, WARP).next_power_of_two(), 1)
        };
        let workspace_bytes = if parts > 1 { segments * parts * tuple_bytes } else { 0 };
        let blocks = segments.saturating_mul(parts * group).div_ceil(THREADS);
        Self { blocks, threads: THREADS, workspace_bytes, group, parts, ..Self::default() }
    }
}
