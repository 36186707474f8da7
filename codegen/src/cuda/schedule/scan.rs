//! Scans: in any order if the operator does not round, and otherwise in that of `ordered_scan.cuh`.

use super::{Losses, Mapping, Turn, tuples};
use crate::cuda::device::DeviceWriter;
use crate::cuda::facts::{has_element_for_each, points_at_once};
use crate::cuda::geometry::{Capacity, Geometry, THREADS};
use crate::cuda::{Build, Compiled, abi};
use crate::plan::{Atom, Combining, Distribution, Form, Kernel, Plan, Region};

/// The shared memory that the tile of a scan in any order may take.
const TILE_BYTES: usize = 36 * 1024;
/// The elements for each thread of such a scan. Only one that fills the card several times over takes the most.
const USUAL_ITEMS: usize = 15;
const MOST_ITEMS: usize = 31;
/// The registers that hold a thread's part of the tile of an ordered scan.
const THREAD_BYTES: usize = 64;

pub(super) struct Scan<'a> {
    pub plan: &'a Plan,
    pub kernel: &'a Kernel,
    pub parts: &'a Combining,
}

impl Scan<'_> {
    /// An odd number spreads each thread's run over the banks of shared memory.
    fn items_in_any_order(&self, facts: &Compiled) -> usize {
        let fitting = TILE_BYTES / THREADS as usize / facts.tuple_bytes;
        match fitting >= MOST_ITEMS && self.parts.segments == Atom::ONE {
            true => MOST_ITEMS,
            false => (fitting.clamp(1, USUAL_ITEMS) - 1) | 1,
        }
    }
}

impl Mapping for Scan<'_> {
    fn describe(&self, facts: &mut Compiled) {
        tuples::describe(self.plan, self.parts, facts);
        if self.parts.rounds() {
            facts.items = (THREAD_BYTES / facts.tuple_bytes).clamp(1, facts.batch);
            facts.overlaps = points_at_once(self.parts.flat.into(), &self.parts.element.body) > 1;
            facts.threads = Some(Region::THREADS as u32);
        } else {
            facts.items = self.items_in_any_order(facts);
        }
    }

    fn describe_launch(&self, facts: &mut Compiled) {
        if facts.build == Build::Compact {
            self.describe_phase(facts);
        }
    }

    fn describe_phase(&self, facts: &mut Compiled) {
        // There are then no more elements than 32 bits can count.
        if !self.parts.rounds() && has_element_for_each([self.parts.flat; 2], &self.parts.store, self.kernel)
        {
            tuples::narrow_counts(self.plan, self.parts, facts);
            facts.items = self.items_in_any_order(facts);
        }
    }

    fn write_members(&self, writer: &mut DeviceWriter<'_>, facts: &Compiled) {
        let (items, is_segmented) = (facts.items, self.parts.segments != Atom::ONE);
        let constants =
            format!("ITEMS = {items}, USUAL_ITEMS = {}, SEGMENTED = {is_segmented}", items.min(USUAL_ITEMS));
        tuples::write_members(writer, self.parts, facts, &constants);
    }

    fn runner(&self, _: &Compiled) -> &'static str {
        if self.parts.rounds() { "run_ordered_scan" } else { "run_scan" }
    }

    fn geometry(&self, facts: &Compiled, size: &dyn Fn(Atom) -> u64, card: Capacity) -> Geometry {
        let total = size(self.parts.segments).saturating_mul(size(self.parts.length));
        let (most_items, tuple_bytes) = (facts.items as u64, facts.tuple_bytes as u64);
        if !self.parts.rounds() {
            // A small scan is quickest when spread thinly, a large one with few tiles to look back over.
            let is_long = total >= 2 * card.resident() * THREADS * most_items;
            let most_items = if is_long { most_items } else { most_items.min(USUAL_ITEMS as u64) };
            let items = (total.div_ceil(THREADS * card.processors) | 1).min(most_items);
            let blocks = total.div_ceil(THREADS * items);
            let states = blocks * tuple_bytes / 4;
            return Geometry { blocks, threads: THREADS, states, items, ..Geometry::default() };
        }
        // At least as many as it has tiles.
        let (threads, branches) = (Region::THREADS as u64, u64::from(abi::WARP));
        let rows = total.div_ceil(threads);
        let blocks = rows.div_ceil(most_items.min(4)).min(rows.div_ceil(most_items).max(branches));
        let slots = if blocks > 1 { abi::tile_slots(blocks.next_power_of_two()) } else { 0 };
        Geometry { blocks, threads, states: slots * tuple_bytes / 4, ..Geometry::default() }
    }

    fn steps(&self, turn: &Turn) -> Vec<String> {
        let Turn { offset, bytes, has_passes, .. } = *turn;
        vec![match (self.parts.rounds(), turn.distribution, turn.form) {
            (true, Distribution::Repeated, _) => "repeat_ordered_scan(k);".into(),
            (true, _, Form::Persistent) => "divide_ordered_scan(k, team_blocks(), grid.meetings);".into(),
            // A node's blocks need not run at once, so they cannot wait for each other.
            (true, _, Form::Graph) => "divide_ordered_scan(k, 1, 0);".into(),
            (false, Distribution::Repeated, _) => "repeat_scan(k);".into(),
            (false, _, Form::Persistent) => {
                format!("if (!divide_scan<{has_passes}>(k, grid, {offset}, {bytes})) return false;")
            }
            (false, _, Form::Graph) if has_passes => {
                let workspace = turn.area(&format!("Run<{}_code::Tuple>", turn.name), 0);
                return ["total_shares", "scan_shares"].map(|pass| format!("{pass}(k, {workspace});")).into();
            }
            (false, _, Form::Graph) => "scan_alone(k);".into(),
        }]
    }

    fn losses(&self) -> Losses {
        let one_block = self.plan.target.multiprocessors as f64;
        let shares = match self.kernel.can_scan_in_passes(self.plan) {
            true => [0.8, 0.4, 0.4],
            false if self.parts.rounds() => [0.8, 0.4, one_block],
            // It needs its registers, which a wide kernel is short of.
            false => [0.8, 1.2, one_block],
        };
        Losses { shares, threads: 1.0 }
    }
}
