//! Reductions. A kernel works out from its sizes in which order it combines, and from its grid who does what. So any
//! number of blocks gives the same bits.

use super::{Losses, Mapping, Turn, tuples};
use crate::cuda::device::DeviceWriter;
use crate::cuda::facts::{has_element_for_each, points_at_once};
use crate::cuda::geometry::{Capacity, Geometry, THREADS};
use crate::cuda::{Compiled, abi};
use crate::plan::{Atom, Combining, DeviceOp, Distribution, Instr, Kernel, Plan, ops};

/// One block is done with so many elements before several would have met.
const SHORT: u64 = 4 * THREADS;

/// The lanes of `order_of` for several segments of a constant length, if each has a single row.
pub(crate) fn lanes_of_short_segment(parts: &Combining) -> Option<i64> {
    let size = |size: Atom| u64::try_from(size.known()?).ok().filter(|&size| size > 1);
    let (segments, length, warp) =
        (size(parts.segments)?.min(abi::LEAVES), size(parts.length)?, abi::WARP.into());
    let grain = Some(2 * tuples::grain(parts) as u64).filter(|&doubled| doubled > 2).unwrap_or(1);
    let leaves =
        (2 * abi::LEAVES / segments.next_power_of_two()).min(length.div_ceil(grain).next_power_of_two());
    (leaves <= warp).then(|| (length / 8).next_power_of_two().max(leaves).min(warp) as i64)
}

pub(super) struct Reduce<'a> {
    pub plan: &'a Plan,
    pub kernel: &'a Kernel,
    pub parts: &'a Combining,
}

impl Mapping for Reduce<'_> {
    fn describe(&self, facts: &mut Compiled) {
        tuples::describe(self.plan, self.parts, facts);
    }

    fn describe_phase(&self, facts: &mut Compiled) {
        let Combining { commutative: true, length, position, flat, ref element, .. } = *self.parts else {
            return;
        };
        facts
            .counts
            .extend(has_element_for_each([position, flat], &element.body, self.kernel).then_some(length));
        let at_once = points_at_once(length, &element.body);
        facts.overlaps = at_once > 1 || (facts.batch == 1 && !facts.counts.is_empty());
        if facts.overlaps && ops(&element.body).any(|op| matches!(op, DeviceOp::Store { .. })) {
            facts.batch = at_once;
        }
    }

    fn write_members(&self, writer: &mut DeviceWriter<'_>, facts: &Compiled) {
        let (commutes, is_free, grain) =
            (self.parts.commutative, self.parts.is_free(), tuples::grain(self.parts));
        let constants = format!("COMMUTATIVE = {commutes}, IS_FREE = {is_free}, GRAIN = {grain}");
        tuples::write_members(writer, self.parts, facts, &constants);
    }

    fn runner(&self, _: &Compiled) -> &'static str {
        "run_reduce"
    }

    fn geometry(&self, facts: &Compiled, size: &dyn Fn(Atom) -> u64, card: Capacity) -> Geometry {
        let (segments, length) = (size(self.parts.segments), size(self.parts.length));
        let useful = match segments {
            1 if length <= SHORT => 1,
            1 => length.div_ceil(THREADS).next_power_of_two(),
            _ => segments.saturating_mul((2 * length).div_ceil(facts.batch as u64).max(1)).div_ceil(THREADS),
        };
        // Segments that do not fill the card are shared evenly, so all blocks must run at once. Many take a warp at most.
        let resident = card.resident().min(abi::SPLIT_SEGMENTS as u64);
        let blocks =
            useful.min(segments.div_ceil(THREADS / u64::from(abi::WARP)).clamp(resident, 8 * resident));
        let workspace_bytes = if blocks > segments { blocks * facts.tuple_bytes as u64 } else { 0 };
        Geometry { blocks, threads: THREADS, workspace_bytes, ..Geometry::default() }
    }

    fn steps(&self, turn: &Turn) -> Vec<String> {
        vec![match turn.distribution {
            Distribution::Repeated => "repeat_reduce(k);".into(),
            Distribution::Deferred => {
                let backwards =
                    if self.parts.is_free() { "turns_back(k.count())" } else { "goes_forwards()" };
                format!("begin_reduce(k, {}, grid.{backwards});", turn.post("outgoing"))
            }
            Distribution::Divided => {
                let tuple = format!("{}_code::Tuple", turn.name);
                format!("divide_reduce(k, {}, {});", turn.area(&tuple, 0), turn.area("u32", 1))
            }
        }]
    }

    fn losses(&self) -> Losses {
        let is_unrolled = |instr: &Instr<DeviceOp>| matches!(instr, Instr::For { count: Atom::Const(_), .. });
        let shares = match self.parts.segments {
            Atom::ONE if self.kernel.schedule.instrs().any(is_unrolled) => [0.1, 0.5, 0.1],
            Atom::ONE => [0.3, 0.05, 0.05],
            _ => [0.1, 0.5, 1.0],
        };
        Losses { shares, threads: 1.0 }
    }
}
