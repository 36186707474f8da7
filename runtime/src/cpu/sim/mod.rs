//! What the simulated device does beyond the CPU device: it runs regions, looks for races in them, and predicts times.

mod clock;
mod races;
mod region;

pub(super) use clock::Clock;
pub(super) use races::Watch;
pub(crate) use region::Visit;
pub(super) use region::run as run_region;

/// The blocks of a persistent kernel. Only the room for their scratch memory depends on this.
pub(super) const GRID_BLOCKS: u64 = 2;
