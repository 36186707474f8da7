//! Lets several sweeps over an array share a meeting: the iterations of a loop, or else the stages within one of them.
//!
//! The tiles run ahead of the scalar code that tests their results. That code then catches up, an iteration at a time. If it
//! ends the loop sooner, the tiles start again from the same input, and stop there. If a check fails on a tile, the plain code
//! takes over from that input. So the count, the results and the first failure are those of the plain loop.

mod neighbours;
mod parts;
mod rewrite;
mod stages;
mod tiling;

use rustc_hash::FxHashMap;
use syncut_ir::descend;

use super::{Finding, Obstacle, Tailor};
use crate::plan::{Atom, Block, Instr, LoopId, Reg, RegionOp, walk};
pub(super) use neighbours::meet_neighbours;
use parts::Parts;

/// How often some code reads each register.
type Readers = FxHashMap<Reg, usize>;

impl Tailor {
    fn readers(&self, code: &[Instr<RegionOp>]) -> Readers {
        let mut readers = Readers::default();
        for reg in walk(code).flat_map(|instr| self.region.reads(instr, &self.plan)) {
            *readers.entry(reg).or_default() += 1;
        }
        readers
    }

    /// The region must have no barriers.
    pub(super) fn tile(&mut self) {
        let mut body = std::mem::take(&mut self.region.body);
        let mut readers = self.readers(&body);
        self.region.outputs.iter().for_each(|&reg| *readers.entry(reg).or_default() += 1);
        self.tile_in(&mut body, None, &readers);
        self.region.body = body;
    }

    fn tile_in(&mut self, code: &mut Block<RegionOp>, around: Option<LoopId>, readers: &Readers) {
        for mut instr in std::mem::take(code) {
            if let Some(id) = instr.loop_id().filter(|_| !instr.is_scalar()) {
                match self.tile_loop(id, &instr, readers) {
                    Ok(tiled) => {
                        code.extend(tiled);
                        continue;
                    }
                    Err(obstacle) => self.findings.push((id, Finding::NoSweeps(obstacle))),
                }
            }
            let around = instr.loop_id().or(around);
            instr
                .blocks_mut()
                .into_iter()
                .for_each(|nested| descend(|| self.tile_in(nested, around, readers)));
            code.push(instr);
        }
        if let Some(id) = around {
            self.tile_stages(id, code, readers);
        }
    }

    fn tile_loop(
        &mut self,
        id: LoopId,
        looping: &Instr<RegionOp>,
        readers: &Readers,
    ) -> Result<Block<RegionOp>, Obstacle> {
        let (mut code, mut body) = (Block::new(), looping.blocks()[0][1..].to_vec());
        let condition = match *looping {
            Instr::While { condition, .. } => condition.reg().ok_or(Obstacle::Control)?,
            Instr::For { index, count, .. } => {
                let number = |value| {
                    Atom::Const(syncut_ir::Scalar::from_bits(self.plan.registers[index].element(), value))
                };
                let ([zero, one], condition) = ([0, 1].map(number), self.plan.like(Atom::TRUE));
                let next = self.plan.compute(syncut_ir::Operator::Add, &[index.into(), one], &mut body);
                for (code, value) in [(&mut code, zero), (&mut body, next.into())] {
                    code.push(Instr::Set { dst: index, src: value });
                    let goes_on = self.plan.compute(syncut_ir::Operator::SLt, &[index.into(), count], code);
                    code.push(Instr::Set { dst: condition, src: goes_on.into() });
                }
                condition
            }
            _ => unreachable!("it is a loop"),
        };
        let inside = self.readers(looping.blocks()[0]);
        let parts = Parts::of(self, &body, Some(condition), &|reg| readers.get(&reg) != inside.get(&reg))?;
        let trips = if let Instr::For { count, .. } = *looping { count.known() } else { None };
        code.extend(self.rewrite(id, &body, &parts, trips)?);
        Ok(code)
    }

    /// Tiles each longest stretch of a block that has several stages and needs nothing from a meeting.
    fn tile_stages(&mut self, id: LoopId, code: &mut Block<RegionOp>, readers: &Readers) {
        let is_quiet = |instr: &Instr<RegionOp>| {
            matches!(instr, Instr::Compute { .. } | Instr::Set { .. } | Instr::Op(RegionOp::Alloc(..)))
        };
        let is_phase = |instr: &Instr<RegionOp>| matches!(instr, Instr::Op(RegionOp::Run(_)));
        let mut start = 0;
        while start < code.len() {
            let straight = (start..code.len()).take_while(|&at| is_quiet(&code[at]) || is_phase(&code[at]));
            let ends = Vec::from_iter(
                straight.filter(|&at| is_phase(&code[at])).take(stages::MOST).map(|at| at + 1),
            );
            let tiled = ends.iter().skip(1).rev().find_map(|&end| {
                let inside = self.readers(&code[start..end]);
                let is_wanted = |reg| readers.get(&reg) != inside.get(&reg);
                let parts = Parts::of(self, &code[start..end], None, &is_wanted).ok()?;
                Some((end, self.rewrite(id, &code[start..end], &parts, None).ok()?))
            });
            start = match tiled {
                Some((end, tiled)) => {
                    let next = start + tiled.len();
                    code.splice(start..end, tiled);
                    next
                }
                None => ends.first().copied().unwrap_or(start + 1),
            };
        }
    }
}
