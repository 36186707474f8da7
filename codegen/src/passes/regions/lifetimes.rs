//! Finds the stretch of a region in which each allocation needs its buffers, so that others can have them elsewhere.
//!
//! The instructions are numbered in the order in which they are written. A lifetime covers every allocation at which
//! the array is live, and every access that no barrier separates from one of the array's own. So where two lifetimes do not
//! overlap, all threads are done with one array before any touches the other.
//!
//! The calls of a function that is inlined share its registers, so this follows what each holds from place to place.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;
use syncut_ir::{SideTable, descend};

use super::liveness::Liveness;
use crate::plan::{AllocationId, Atom, Instr, Plan, Reg, Region, RegionOp};

/// Fills in each allocation's lifetime, and the registers that interfere with it. The barriers must be in place.
pub(super) fn record(region: &mut Region, plan: &Plan, live: &Liveness) {
    let (holds, at_heads, lifetimes, interfering) = Default::default();
    let mut finder =
        Finder { region, plan, live, position: 0, holds, at_heads, has_grown: true, lifetimes, interfering };
    while std::mem::take(&mut finder.has_grown) {
        finder.position = 0;
        finder.holds.clear();
        finder.block(&region.body, &mut Allocations::new());
    }
    let Finder { lifetimes, interfering, .. } = finder;
    for (id, lifetime) in lifetimes {
        let array = &mut region.allocations[id];
        (array.lifetime, array.interfering) = (lifetime, interfering[id].clone());
    }
}

type Allocations = BTreeSet<AllocationId>;
/// The allocations whose arrays each of some registers may hold.
type Holdings = BTreeMap<Reg, Allocations>;

struct Finder<'a> {
    region: &'a Region,
    plan: &'a Plan,
    live: &'a Liveness,
    position: u32,
    holds: Holdings,
    /// What the registers that each loop writes may hold at its start, and whether this sweep has added to that.
    at_heads: FxHashMap<u32, Holdings>,
    has_grown: bool,
    lifetimes: SideTable<AllocationId, Range<u32>>,
    interfering: SideTable<AllocationId, Vec<Reg>>,
}

impl Finder<'_> {
    /// `pending` has the allocations whose arrays may have been touched since the last barrier.
    fn block(&mut self, code: &[Instr<RegionOp>], pending: &mut Allocations) {
        for instr in code {
            self.position += u32::from(instr.op().is_some() || instr.loop_id().is_some());
            descend(|| self.instr(instr, pending));
        }
    }

    fn instr(&mut self, instr: &Instr<RegionOp>, pending: &mut Allocations) {
        match instr {
            &Instr::Set { dst, src: Atom::Reg(src) } if self.plan.is_buffer(dst) => {
                self.holds.insert(dst, self.held_by([src]));
            }
            Instr::Op(RegionOp::Alloc(_, made)) => {
                for &id in made {
                    self.allocate(id);
                }
            }
            Instr::Op(
                op @ (RegionOp::Load { .. } | RegionOp::Run(_) | RegionOp::Hold(_) | RegionOp::Sweep(_)),
            ) => {
                pending.extend(self.held_by(self.region.reads(instr, self.plan)));
                self.cover(pending, self.position);
                if op.is_meeting() {
                    pending.clear();
                }
            }
            Instr::Op(RegionOp::Barrier(_)) => pending.clear(),
            Instr::If { .. } => {
                let (before, held_before) = (std::mem::take(pending), self.written_by(instr));
                let mut held_after = held_before.keys().map(|&reg| (reg, Allocations::new())).collect();
                for arm in instr.blocks() {
                    let mut after = before.clone();
                    self.holds.extend(held_before.clone());
                    self.block(arm, &mut after);
                    pending.extend(after);
                    self.add_to(&mut held_after);
                }
                self.holds.extend(held_after);
            }
            Instr::For { body, .. } | Instr::While { body, .. } => {
                let (head, mut after) = (self.position, pending.clone());
                let mut at_head = self.at_heads.remove(&head).unwrap_or_else(|| self.written_by(instr));
                self.add_to(&mut at_head);
                self.holds.extend(at_head.clone());
                self.block(body, &mut after);
                self.has_grown |= self.add_to(&mut at_head);
                self.holds.extend(at_head.clone());
                self.at_heads.insert(head, at_head);
                // These are still pending when the next iteration starts.
                self.cover(&after, head);
                self.cover(&after, self.position);
                pending.extend(after);
            }
            _ => {}
        }
    }

    fn allocate(&mut self, id: AllocationId) {
        let live = &self.live.after_allocation[id];
        let may_hold = |reg: &Reg| self.holds.get(reg).is_some_and(|held| held.contains(&id));
        self.interfering.insert(id, live.iter().copied().filter(may_hold).collect());
        let mut needed = self.held_by(live.iter().copied());
        needed.insert(id);
        self.cover(&needed, self.position);
        self.holds.insert(self.region.allocations[id].dst, [id].into());
    }

    fn held_by(&self, regs: impl IntoIterator<Item = Reg>) -> Allocations {
        regs.into_iter().filter_map(|reg| self.holds.get(&reg)).flatten().copied().collect()
    }

    /// What the buffer registers that an instruction writes hold before it.
    fn written_by(&self, instr: &Instr<RegionOp>) -> Holdings {
        let written = self.region.written_by(std::slice::from_ref(instr));
        written
            .into_iter()
            .filter(|&reg| self.plan.is_buffer(reg))
            .map(|reg| (reg, self.held_by([reg])))
            .collect()
    }

    /// Adds what some registers hold now, and says whether any of that was new.
    fn add_to(&self, holdings: &mut Holdings) -> bool {
        let mut has_grown = false;
        for (&reg, held) in holdings {
            let before = held.len();
            held.extend(self.held_by([reg]));
            has_grown |= held.len() > before;
        }
        has_grown
    }

    fn cover(&mut self, allocations: &Allocations, position: u32) {
        for &id in allocations {
            let lifetime = self.lifetimes.entry(id).or_insert(position..position);
            *lifetime = lifetime.start.min(position)..lifetime.end.max(position + 1);
        }
    }
}
