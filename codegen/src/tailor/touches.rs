//! Which elements of its buffers each thread of a phase touches.

use std::collections::{BTreeMap, BTreeSet};

use super::Tailor;
use super::lattice::{Lattice, Pointwise};
use crate::plan::{DeviceOp, Distribution, Instr, PhaseId, Reg, Schedule, walk};

/// What a phase does with one buffer, apart from the loads that it holds in registers.
#[derive(Default)]
pub(super) struct Touch {
    pub reads: bool,
    pub writes: bool,
    /// Whether some access is no plain load or store.
    pub is_opaque: bool,
    /// How far from its own element each point reads, if it writes no other and stays with its thread.
    pub shifts: Option<BTreeSet<i64>>,
}

impl Tailor {
    /// Whether each point of a phase goes to the thread that has it in any other such phase.
    pub(super) fn keeps_points(&self, id: PhaseId) -> bool {
        let phase = &self.region.phases[id];
        match (&self.plan.kernels[phase.kernel].schedule, phase.distribution) {
            (Schedule::Threads { .. }, Distribution::Divided) => true,
            (Schedule::Reduce(parts), Distribution::Deferred) => parts.commutative,
            _ => false,
        }
    }

    pub(super) fn touches(&self, id: PhaseId) -> BTreeMap<Reg, Touch> {
        let (phase, mut touches) = (&self.region.phases[id], BTreeMap::<Reg, Touch>::new());
        let kernel = &self.plan.kernels[phase.kernel];
        let is_held = |dst: Reg| phase.held.as_ref().is_some_and(|held| held.loads.contains(&dst));
        let code = Pointwise::of(kernel).filter(|_| self.keeps_points(id));
        for (piece, block) in kernel.schedule.blocks().into_iter().enumerate() {
            for instr in walk(block).filter(|instr| !instr.writes().into_iter().any(is_held)) {
                for buffer in
                    instr.reads().filter(|&reg| self.plan.is_buffer(reg) && kernel.params.contains(&reg))
                {
                    let touch = touches.entry(buffer).or_insert_with(|| Touch {
                        shifts: code.map(|_| BTreeSet::new()),
                        ..Touch::default()
                    });
                    match instr {
                        Instr::Op(DeviceOp::Load { .. }) => touch.reads = true,
                        Instr::Op(DeviceOp::Store { .. }) => touch.writes = true,
                        _ => (touch.reads, touch.writes, touch.is_opaque) = (true, true, true),
                    }
                    touch.shifts = touch.shifts.take().filter(|_| piece == 0 && !touch.is_opaque);
                }
            }
        }
        let Some(code) = code else { return touches };
        let lattice = Lattice::of(&[code]);
        for seen in lattice
            .survey(code, lattice.zones())
            .sightings
            .into_iter()
            .filter(|seen| !seen.dst.is_some_and(is_held))
        {
            let Some(touch) = touches.get_mut(&seen.buffer) else { continue };
            match (&mut touch.shifts, seen.shift.filter(|&shift| shift == 0 || seen.dst.is_some())) {
                (Some(shifts), Some(shift)) => _ = shifts.insert(shift),
                _ => touch.shifts = None,
            }
        }
        touches
    }
}
