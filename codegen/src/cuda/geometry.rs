//! The shape of a launch, from the sizes at hand.

use super::{Compiled, abi, schedule, tallies};
use crate::plan::{Atom, Kernel, Plan};

pub(super) const THREADS: u64 = abi::THREADS as u64;
/// The most blocks of [`abi::THREADS`] that one multiprocessor can hold.
pub const BLOCKS_PER_PROCESSOR: u64 = 8;
/// A launch whose threads need memory of their own gets fewer threads rather than more than this.
const SCRATCH_BUDGET: u64 = 1 << 30;

/// How much of a kernel a card holds at once.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Its multiprocessors.
    pub processors: u64,
    /// The kernel's blocks that each holds.
    pub occupancy: u64,
}

impl Capacity {
    /// Work that is shared out evenly must not go to more blocks, or the last few would run by themselves.
    pub(super) fn resident(self) -> u64 {
        self.processors * self.occupancy
    }
}

/// The shape of a launch, and the memory that it needs.
#[derive(Debug, Default)]
pub struct Geometry {
    /// The blocks.
    pub blocks: u64,
    /// The threads in each.
    pub threads: u64,
    /// The dynamic shared memory of each.
    pub shared_bytes: u64,
    /// Whether device memory stands in for shared memory.
    pub spills: bool,
    /// The bytes at [`abi::Launch::scratch`].
    pub scratch_bytes: u64,
    /// The bytes at [`abi::Launch::workspace`].
    pub workspace_bytes: u64,
    /// The words at [`abi::Launch::states`].
    pub states: u64,
    /// As [`abi::Launch::items`].
    pub items: u64,
    /// Whether it may be given [`abi::Launch::goes_back`].
    pub is_reversible: bool,
    /// A word for each buffer that the kernel only adds to: the length of a block's own copy, or zero, above its offset.
    pub tallies: Vec<u64>,
    /// Whether shared memory may stand in for scratch memory.
    pub(super) lends_shared_memory: bool,
}

impl Geometry {
    /// `None` if there is nothing to do. The `size` of a buffer is its length.
    pub fn of(
        plan: &Plan,
        kernel: &Kernel,
        facts: &Compiled,
        size: &dyn Fn(Atom) -> u64,
        card: Capacity,
    ) -> Option<Self> {
        let mut shape = schedule::with(plan, kernel, |mapping| mapping.geometry(facts, size, card));
        if shape.blocks == 0 {
            return None;
        }
        let (block_bytes, room) = (size(kernel.block_bytes), plan.target.shared_bytes as u64);
        let spilled = if block_bytes > room { block_bytes } else { 0 };
        let mut scratch = size(kernel.thread_bytes).saturating_mul(shape.threads);
        let on_chip =
            if shape.lends_shared_memory && scratch <= room { std::mem::take(&mut scratch) } else { 0 };
        let most_blocks = SCRATCH_BUDGET
            .checked_div(scratch.saturating_add(spilled))
            .map_or(i32::MAX as u64, |n| n.clamp(1, card.resident()));
        shape.blocks = shape.blocks.min(most_blocks);
        shape.scratch_bytes = scratch.saturating_mul(shape.blocks);
        shape.workspace_bytes += spilled.saturating_mul(shape.blocks);
        shape.shared_bytes = (block_bytes - spilled + on_chip).max(facts.shared_bytes.into());
        shape.spills = spilled > 0;
        tallies::place(plan, kernel, &facts.tallies, size, card, &mut shape);
        Some(shape)
    }
}
