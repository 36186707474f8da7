//! Shares buffers among those of a region's allocations whose sizes are certain.

use std::collections::BTreeMap;

use crate::plan::{AllocationId, Plan, Region};
use rustc_hash::FxHashMap;

/// The buffers that a visit is given at its start.
#[derive(Debug, Default)]
pub struct Supply {
    /// The bytes of each buffer.
    pub sizes: Vec<u64>,
    /// The buffers of each allocation, as positions among those.
    pub buffers: BTreeMap<AllocationId, Vec<usize>>,
}

impl Supply {
    /// `certain` has the bytes of each allocation's arrays. Only arrays of one size and type share a buffer, so that none
    /// which the region returns holds more memory than it needs.
    pub fn new(plan: &Plan, region: &Region, certain: BTreeMap<AllocationId, u64>) -> Self {
        let mut certain = Vec::from_iter(certain);
        certain.sort_by_key(|&(id, _)| region.allocations[id].lifetime.start);
        let (mut supply, mut free_from) = (Self::default(), Vec::new());
        let mut by_kind: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for (id, bytes) in certain {
            let array = &region.allocations[id];
            let alike = by_kind.entry((plan.registers[array.dst].element(), bytes)).or_default();
            let free = alike.iter().copied().filter(|&buffer| free_from[buffer] <= array.lifetime.start);
            let mut own: Vec<_> = free.take(array.buffers()).collect();
            while own.len() < array.buffers() {
                own.push(supply.sizes.len());
                alike.push(supply.sizes.len());
                supply.sizes.push(bytes);
                free_from.push(0);
            }
            for &buffer in &own {
                free_from[buffer] = array.lifetime.end;
            }
            supply.buffers.insert(id, own);
        }
        supply
    }

    /// Of all the buffers together.
    pub fn bytes(&self) -> u64 {
        self.sizes.iter().copied().fold(0, u64::saturating_add)
    }

    /// What the arena needs for all but the `supplied` allocations, since it shares nothing.
    pub fn bytes_without(&self, supplied: &[AllocationId]) -> u64 {
        let others = self.buffers.iter().filter(|(id, _)| supplied.binary_search(id).is_err());
        others.flat_map(|(_, own)| own).map(|&buffer| self.sizes[buffer]).fold(0, u64::saturating_add)
    }
}
