//! Keeps in registers what a phase loads from the same place in every iteration of a loop, such as its part of a matrix.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use syncut_ir::Operator;

use super::fold::rename;
use super::{Finding, Tailor};
use crate::cuda::abi::LEAVES;
use crate::cuda::lanes_of_short_segment;
use crate::plan::{
    Atom, Block, Code, Deal, DeviceOp, Distribution, Held, Instr, LoopId, PhaseId, Reg, RegionOp, Schedule,
    regs, walk,
};

/// The registers that a thread needs beside those.
const OTHER_REGISTERS: i64 = 56;
/// The code of a phase is written out for each point of a thread, up to so many instructions.
const MOST_INSTRUCTIONS: i64 = 1024;

impl Tailor {
    /// Adds what must come before a loop. `is_steady` says whether a register, and any array in it, stays as it is there.
    pub(super) fn hold(
        &mut self,
        id: LoopId,
        body: &[Instr<RegionOp>],
        is_steady: &dyn Fn(Reg) -> bool,
        before: &mut Block<RegionOp>,
    ) {
        let mut room = self.crew.registers(self.threads) - OTHER_REGISTERS;
        // The phases that every iteration runs have the first claim.
        let (rare, usual): (Vec<_>, Vec<_>) =
            body.iter().partition(|instr| matches!(instr, Instr::If { .. }));
        for phase in
            usual.into_iter().chain(rare).flat_map(|instr| RegionOp::phases(std::slice::from_ref(instr)))
        {
            let Some(deal) = self.deal(phase) else { continue };
            let held = self.held(id, phase, deal.rounds * deal.each, &mut room, is_steady);
            before.extend(held.is_some().then_some(Instr::Op(RegionOp::Hold(phase))));
            // A short segment's code is quicker if it is written out anyway.
            self.region.phases[phase].deal = (held.is_some() || deal.each * deal.lanes > 1).then_some(deal);
            self.region.phases[phase].held = held;
        }
    }

    fn deal(&self, id: PhaseId) -> Option<Deal> {
        let (phase, team) = (&self.region.phases[id], self.crew.blocks * self.threads);
        let kernel = &self.plan.kernels[phase.kernel];
        let rounds = |threads: i64| (threads > 0).then(|| (threads - 1) / team + 1);
        let pointwise = |threads| Some(Deal { rounds: rounds(threads)?, lanes: 1, each: 1, run: 1 });
        let deal = match (&kernel.schedule, phase.distribution) {
            (Schedule::Threads { count, .. }, Distribution::Divided) => pointwise(count.known()?)?,
            (Schedule::Reduce(parts), Distribution::Deferred) if parts.commutative => {
                let length = parts.length.known().filter(|length| (1..=LEAVES as i64).contains(length))?;
                pointwise(if parts.is_free() { length } else { (length as u64).next_power_of_two() as i64 })?
            }
            (Schedule::Reduce(parts), Distribution::Divided) => {
                let (segments, length) = (parts.segments.known()?, parts.length.known()?);
                let lanes = lanes_of_short_segment(parts)?;
                let each = (length - 1) / lanes + 1;
                let run = if parts.commutative { 1 } else { each.min(8) };
                Deal {
                    rounds: rounds(segments.checked_mul(lanes)?)?,
                    lanes,
                    each: ((each - 1) / run + 1) * run,
                    run,
                }
            }
            _ => return None,
        };
        let is_plain =
            kernel.schedule.ops().all(|op| !matches!(op, DeviceOp::Reserve { .. } | DeviceOp::Call(_)));
        let size =
            deal.rounds.saturating_mul(deal.each).saturating_mul(kernel.schedule.instrs().count() as i64);
        (is_plain && size <= MOST_INSTRUCTIONS).then_some(deal)
    }

    fn held(
        &mut self,
        id: LoopId,
        phase: PhaseId,
        slots: i64,
        room: &mut i64,
        is_steady: &dyn Fn(Reg) -> bool,
    ) -> Option<Held> {
        let kernel = self.plan.kernels[self.region.phases[phase].kernel].clone();
        let mut steady = BTreeSet::from_iter(kernel.params.iter().copied().filter(|&reg| is_steady(reg)));
        steady.extend(kernel.schedule.bound());
        let (mut body, mut loads) = (Block::new(), Vec::new());
        for instr in walk(kernel.schedule.blocks()[0]) {
            match *instr {
                _ if !instr.reads().all(|reg| steady.contains(&reg)) => continue,
                // It now runs whatever the conditions around it are.
                Instr::Compute { op, args, .. }
                    if !op.ty().is_float()
                        && (!op.operator().needs_nonzero_divisor() || args[1].known() > Some(0)) =>
                {
                    body.push(instr.clone());
                }
                Instr::Op(DeviceOp::Load { dst, buffer, position }) => {
                    let words = slots * self.plan.registers[dst].element().bytes().div_ceil(4) as i64;
                    let Some(length) =
                        self.known.integer(buffer).filter(|&length| length > 0 && words <= *room)
                    else {
                        continue;
                    };
                    let inside =
                        self.plan.compute(Operator::UMin, &[position, Atom::index(length - 1)], &mut body);
                    body.push(Instr::Op(DeviceOp::Load { dst, buffer, position: inside.into() }));
                    *room -= words;
                    loads.push(dst);
                    self.findings.push((id, Finding::InRegisters(self.named(buffer))));
                }
                _ => continue,
            }
            steady.extend(instr.writes());
        }
        let mut names = FxHashMap::default();
        rename(&mut self.plan, &mut body, &mut names);
        let inputs =
            BTreeSet::from_iter(body.iter().flat_map(Instr::reads).filter(|reg| kernel.params.contains(reg)));
        let results = Vec::from_iter(loads.iter().map(|load| names[load]));
        regs(results.clone()).next().map(|_| Held {
            loads,
            code: Code { body, results },
            inputs: inputs.into_iter().collect(),
        })
    }
}
