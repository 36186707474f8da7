//! Writes the code of a region that runs some stages on tiles.

use la_arena::Arena;
use rustc_hash::FxHashMap;
use syncut_ir::{Operator, PrimType};

use super::parts::{self, Parts, Regs};
use super::stages::Reach;
use super::tiling::{self, Demands};
use crate::cuda::abi::COMPACT_LIMIT;
use crate::plan::{
    Atom, Block, Code, Combining, DeviceOp, Home, Instr, Kernel, LoopId, Plan, Reg, RegType, RegionOp,
    Schedule, Stage, Stencil, StencilOp, ids, walk,
};
use crate::tailor::fold::rename;
use crate::tailor::lattice::{Lattice, Pointwise};
use crate::tailor::{Finding, Obstacle, Tailor};

/// A reduction among the stages.
struct Total {
    kernel: Kernel,
    /// For each of its fields: the buffer of one iteration's total, and one with those of all that share a meeting.
    buffers: Vec<(Reg, Reg)>,
    /// If its order is fixed, the tiles only compute its terms, into these.
    terms: Vec<Reg>,
}

fn set(dst: Reg, src: impl Into<Atom>) -> Instr<RegionOp> {
    Instr::Set { dst, src: src.into() }
}

fn bytes<'a>(plan: &Plan, buffers: impl IntoIterator<Item = &'a Reg>) -> i64 {
    buffers.into_iter().map(|&reg| plan.registers[reg].element().bytes() as i64).sum()
}

impl Tailor {
    /// What does the same as some code, or as a loop with it as its body. `trips` are those of that loop.
    pub(super) fn rewrite(
        &mut self,
        id: LoopId,
        code: &[Instr<RegionOp>],
        parts: &Parts,
        trips: Option<i64>,
    ) -> Result<Block<RegionOp>, Obstacle> {
        let (mut stencil, totals) = self.stencil(code, parts, trips)?;
        let (depth, stages) = (stencil.tiling.depth, stencil.stages.len());
        self.findings.push((
            id,
            Finding::Sweeps { tiling: stencil.tiling.clone(), stages, speculates: parts.speculates() },
        ));

        let mut out = Block::from_iter(stencil.inputs.iter().map(|&(own, outer)| set(outer, own)));
        for &(_, buffer) in &stencil.outputs {
            self.allocate(buffer, parts.count, Home::Device, &mut out);
        }
        for Total { buffers, terms, .. } in &totals {
            buffers.iter().for_each(|&(_, all)| self.allocate(all, depth, Home::Replicas, &mut out));
            terms.iter().for_each(|&terms| self.allocate(terms, depth * parts.count, Home::Device, &mut out));
        }
        let (done, limit) = (self.plan.like(Atom::ZERO), self.plan.like(Atom::ZERO));
        let mut catching_up = Block::new();
        for total in totals.iter().filter(|total| !total.terms.is_empty()) {
            let kernel = sums_of_terms(&mut self.plan, total, depth, parts.count);
            self.launch(kernel, &mut catching_up);
        }
        catching_up.push(set(done, Atom::ZERO));
        let mut iteration = self.late_code(code, parts, &totals, done);
        let taking = Block::from_iter(stencil.outputs.iter().map(|&(field, buffer)| set(field, buffer)));
        let passed = stencil.passed.map_or(Atom::TRUE, Atom::Reg);
        let unless_failed = |code: Block<RegionOp>, otherwise: &[Instr<RegionOp>]| match passed {
            Atom::TRUE => code,
            _ => vec![Instr::If { arms: vec![(passed, code)], otherwise: otherwise.to_vec() }],
        };
        stencil.limit = if parts.speculates() { limit.into() } else { Atom::index(depth) };
        let sweep = Instr::Op(RegionOp::Sweep(self.region.stencils.alloc(stencil)));
        let Some(condition) = parts.condition else {
            out.push(sweep);
            out.extend(unless_failed([catching_up, iteration, taking].concat(), code));
            return Ok(out);
        };

        let [has_more, is_due, goes_on] = [(); 3].map(|()| self.plan.like(Atom::TRUE));
        let next = self.plan.compute(Operator::Add, &[done.into(), Atom::ONE], &mut iteration);
        let is_short = self.plan.compute(Operator::SLt, &[next.into(), Atom::index(depth)], &mut iteration);
        let both = self.plan.compute(Operator::LogAnd, &[is_short.into(), condition.into()], &mut iteration);
        iteration.extend([set(done, next), set(has_more, both)]);
        catching_up.extend([set(has_more, Atom::TRUE), self.looping(id, has_more, iteration)]);
        if parts.speculates() {
            // A second round makes the sweeps up to the last again.
            let mut round = vec![sweep, set(is_due, Atom::FALSE)];
            let is_first = self.plan.compute(Operator::Eq, &[limit.into(), Atom::index(depth)], &mut round);
            let is_past =
                self.plan.compute(Operator::SLt, &[done.into(), Atom::index(depth)], &mut catching_up);
            catching_up.extend([set(is_due, is_past), set(limit, done)]);
            round.extend(unless_failed(
                vec![Instr::If { arms: vec![(is_first.into(), catching_up)], otherwise: Block::new() }],
                &[],
            ));
            out.extend([set(limit, Atom::index(depth)), set(is_due, Atom::TRUE)]);
            out.extend(passed.reg().map(|passed| set(passed, Atom::TRUE)));
            out.push(self.looping(id, is_due, round));
            out.extend(unless_failed(taking, &[]));
        } else {
            out.push(sweep);
            out.extend(unless_failed([catching_up, taking].concat(), &[]));
        }
        let both = self.plan.compute(Operator::LogAnd, &[passed, condition.into()], &mut out);
        out.push(set(goes_on, both));
        let mut whole = vec![set(goes_on, condition), self.looping(id, goes_on, out)];
        whole.extend(passed.reg().map(|_| self.looping(id, condition, code.to_vec())));
        Ok(whole)
    }

    fn stencil(
        &mut self,
        code: &[Instr<RegionOp>],
        parts: &Parts,
        trips: Option<i64>,
    ) -> Result<(Stencil, Vec<Total>), Obstacle> {
        let kernels = Vec::from_iter(
            parts.stages.iter().map(|&id| self.plan.kernels[self.region.phases[id].kernel].clone()),
        );
        let codes = Vec::from_iter(kernels.iter().filter_map(Pointwise::of));
        let lattice = Lattice::of(&codes);
        let reaches = codes.iter().map(|&code| Reach::of(&lattice, code, parts, &self.known));
        let reaches = reaches.collect::<Result<Vec<_>, _>>()?;
        if parts.condition.is_none() && reaches.iter().all(|reach| reach.published.is_empty()) {
            return Err(Obstacle::NoNeighbours);
        }
        let all = |own: fn(&Reach) -> &Regs| Regs::from_iter(reaches.iter().flat_map(own).copied());
        let (published, others) = (all(|reach| &reach.published), all(|reach| &reach.others));
        // The scalar code must find its arrays in memory.
        let is_for_scalars = |reg: &Reg| {
            let mut scalar = code.iter().filter(|instr| !matches!(instr, Instr::Op(RegionOp::Run(_))));
            scalar.any(|instr| self.region.reads(instr, &self.plan).any(|read| read == *reg))
        };
        let steady = Regs::from_iter(
            all(|reach| &reach.steady)
                .into_iter()
                .filter(|reg| !others.contains(reg) && !is_for_scalars(reg)),
        );
        let fields = &parts.fields | &steady;

        let (mut stages, mut totals, plan) = (Arena::new(), Vec::new(), &mut self.plan);
        for (kernel, reach) in kernels.iter().zip(&reaches) {
            let (own, total) = for_tiles(plan, kernel);
            let [interior, general] =
                [true, false].map(|is_interior| reach.kernel(plan, &own, &lattice, &fields, is_interior));
            let terms = total.as_ref().map_or(Vec::new(), |total| total.terms.clone());
            stages.alloc(Stage {
                interior,
                general,
                published: reach.published.iter().copied().collect(),
                terms,
            });
            totals.extend(total);
        }
        let ordered = || totals.iter().map(|total| total.terms.len() as i64).filter(|&fields| fields > 0);
        let depths = ordered().map(|fields| {
            (Combining::MOST_SCALARS as i64 / fields).min(COMPACT_LIMIT as i64 / 8 / parts.count)
        });
        let terms = bytes(plan, totals.iter().flat_map(|total| &total.terms));
        let (incoming, widest) = (
            bytes(plan, fields.intersection(&parts.incoming)),
            published.iter().map(|reg| bytes(plan, [reg])).max(),
        );
        let plain =
            kernels.iter().map(|kernel| bytes(plan, kernel.params.iter().filter(|reg| fields.contains(reg))));
        let made =
            codes.iter().map(|&code| bytes(plan, &Regs::from_iter(parts::stored(code)))).max().unwrap_or(0);
        let free = totals.iter().filter(|total| total.terms.is_empty());
        let demands = Demands {
            lattice,
            reaches: &reaches,
            work: stages
                .values()
                .map(|stage| {
                    [&stage.interior, &stage.general].map(|own| tiling::work(&plan.kernels[own.kernel]))
                })
                .collect(),
            saved: stages.values().map(|stage| tiling::saved(plan, stage)).sum::<f64>() / stages.len() as f64,
            loaded: incoming,
            stored: bytes(plan, &parts.outgoing),
            kept: (incoming + made).max(bytes(plan, &(&steady | &parts.outgoing)) + made).max(4),
            streamed: 2 * terms
                + bytes(
                    plan,
                    others
                        .iter()
                        .filter(|&&reg| self.known.integer(reg).is_none_or(|length| length >= parts.count)),
                ),
            plain: plain.sum(),
            widest: widest.ok_or(Obstacle::NoNeighbours)?,
            totals: free.map(|total| 8 * total.buffers.len() as i64).sum(),
            most_depth: depths
                .chain(trips)
                .chain(parts.condition.is_none().then_some(1))
                .min()
                .unwrap_or(i64::MAX),
            meetings: 1.0 + if totals.is_empty() { 0.0 } else { 0.5 } + if terms > 0 { 1.5 } else { 0.0 },
            speculates: parts.speculates(),
        };
        let tiling = demands.tiling(&self.crew).ok_or(Obstacle::NoGain)?;

        let (mut own, mut numbers, mut read) = (Block::new(), ids(&stages), Regs::new());
        for instr in code {
            let mut touched = instr
                .tree()
                .flat_map(|inner| self.region.reads(inner, plan).chain(self.region.writes(inner)));
            match *instr {
                Instr::Op(RegionOp::Run(phase)) if parts.stages.contains(&phase) => {
                    let number = numbers.next().expect("each has its stage");
                    let stage = &stages[number];
                    read.extend(
                        [&stage.general, &stage.interior]
                            .iter()
                            .flat_map(|own| plan.kernels[own.kernel].inputs()),
                    );
                    own.push(Instr::Op(StencilOp::Run(number)));
                    continue;
                }
                Instr::Op(RegionOp::Run(_) | RegionOp::Alloc(..)) => continue,
                _ if touched.any(|reg| parts.late.contains(&reg)) => continue,
                Instr::Op(RegionOp::Load { dst, buffer, position }) => {
                    own.push(Instr::Op(StencilOp::Load { dst, buffer, position }))
                }
                _ => own.extend(instr.as_scalar()),
            }
            read.extend(instr.tree().flat_map(|inner| self.region.reads(inner, plan)));
        }
        let condition = parts.condition.filter(|_| !parts.speculates());
        read.extend(totals.iter().flat_map(|total| total.buffers.iter().map(|pair| pair.1)).chain(condition));
        let is_private = |reg: &Reg| parts.written.contains(reg) || steady.contains(reg);
        let is_input =
            |reg: &Reg| is_private(reg) && (parts.incoming.contains(reg) || Some(*reg) == condition);
        let may_fail = stages.values().any(|stage| plan.kernels[stage.general.kernel].effects.may_fail)
            || walk(&own).any(|instr| matches!(instr, Instr::Check { .. }));
        let stencil = Stencil {
            tiling,
            code: own,
            stages,
            limit: Atom::ZERO,
            condition,
            inputs: read.iter().filter(|reg| is_input(reg)).map(|&reg| (reg, plan.like(reg))).collect(),
            outputs: parts.outgoing.iter().map(|&reg| (reg, plan.like(reg))).collect(),
            fields: fields.into_iter().collect(),
            uniforms: read.iter().copied().filter(|reg| !is_private(reg)).collect(),
            passed: may_fail.then(|| plan.like(Atom::TRUE)),
        };
        Ok((stencil, totals))
    }

    /// An iteration without its stages, which takes their totals from the tiles'. `done` is its number among those.
    fn late_code(
        &mut self,
        code: &[Instr<RegionOp>],
        parts: &Parts,
        totals: &[Total],
        done: Reg,
    ) -> Block<RegionOp> {
        let all = FxHashMap::from_iter(totals.iter().flat_map(|total| total.buffers.iter().copied()));
        let is_stage = |instr: &Instr<RegionOp>| matches!(instr, Instr::Op(RegionOp::Run(id)) if parts.stages.contains(id));
        let others = code
            .iter()
            .filter(|instr| !is_stage(instr) && !matches!(instr, Instr::Op(RegionOp::Load { .. })));
        // A total needs no array of its own if it is only loaded.
        let mut kept = Regs::from_iter(others.flat_map(|instr| self.region.reads(instr, &self.plan)));
        kept.extend(parts.totals.iter().filter(|_| parts.condition.is_none()));
        let mut out = Block::new();
        for instr in code {
            match *instr {
                Instr::Op(RegionOp::Run(phase)) if is_stage(instr) => {
                    let kernel = &self.plan.kernels[self.region.phases[phase].kernel];
                    let (origin, own) = (kernel.origin.clone(), parts::totals(kernel).unwrap_or_default());
                    for buffer in own.into_iter().filter(|buffer| kept.contains(buffer)) {
                        self.copy((buffer, 1), (all[&buffer], done.into()), origin.clone(), &mut out);
                    }
                }
                Instr::Op(RegionOp::Alloc(checkpoint, ref made)) => {
                    let is_needed = |dst: Reg| {
                        !parts.fields.contains(&dst) && (!all.contains_key(&dst) || kept.contains(&dst))
                    };
                    let made = Vec::from_iter(
                        made.iter().copied().filter(|&id| is_needed(self.region.allocations[id].dst)),
                    );
                    out.extend((!made.is_empty()).then_some(Instr::Op(RegionOp::Alloc(checkpoint, made))));
                }
                Instr::Op(RegionOp::Load { dst, buffer, .. }) if all.contains_key(&buffer) => {
                    out.push(Instr::Op(RegionOp::Load { dst, buffer: all[&buffer], position: done.into() }));
                }
                Instr::Set { dst, .. } if parts.fields.contains(&dst) => {}
                _ => out.push(instr.clone()),
            }
        }
        out
    }
}

/// A stage as the tiles run it, and its total if it has one.
fn for_tiles(plan: &mut Plan, original: &Kernel) -> (Kernel, Option<Total>) {
    let mut kernel = original.clone();
    let Schedule::Reduce(parts) = &mut kernel.schedule else { return (kernel, None) };
    let buffers =
        Vec::from_iter(parts::totals(original).into_iter().flatten().map(|own| (own, plan.like(own))));
    let stores = |buffers: &[Reg], position: Reg, values: &[Atom]| {
        let store =
            |(&buffer, &value)| Instr::Op(DeviceOp::Store { buffer, position: position.into(), value });
        Block::from_iter(buffers.iter().zip(values).map(store))
    };
    let mut terms = Vec::new();
    if parts.is_free() {
        let (all, left): (Vec<_>, Vec<_>) =
            buffers.iter().zip(&parts.left).map(|(pair, &own)| (pair.1, Atom::Reg(own))).unzip();
        parts.store = stores(&all, parts.segment, &left);
    } else {
        terms.extend(buffers.iter().map(|pair| plan.like(pair.0)));
        let start = vec![
            Instr::Set { dst: parts.segment, src: Atom::ZERO },
            Instr::Set { dst: parts.flat, src: parts.position.into() },
        ];
        let body =
            [start, parts.element.body.clone(), stores(&terms, parts.position, &parts.element.results)]
                .concat();
        kernel.schedule = Schedule::Threads { index: parts.position, count: parts.length, body };
    }
    (kernel, Some(Total { kernel: original.clone(), buffers, terms }))
}

/// One reduction for the terms of all the iterations, each of which is combined in the order of the original.
fn sums_of_terms(plan: &mut Plan, total: &Total, depth: i64, count: i64) -> Kernel {
    let Schedule::Reduce(original) = &total.kernel.schedule else {
        unreachable!("only a reduction has a total")
    };
    let [segment, position, flat] = [(); 3].map(|()| plan.registers.alloc(RegType::Scalar(PrimType::I64)));
    let [mut element, mut operator] = [(); 2].map(|()| Code { body: Block::new(), results: Vec::new() });
    let (mut neutral, mut left, mut right, mut store) = (Vec::new(), Vec::new(), Vec::new(), Block::new());
    for iteration in 0..depth {
        let at = plan.compute(
            Operator::AddNoWrap,
            &[Atom::index(iteration * count), position.into()],
            &mut element.body,
        );
        let mut names = FxHashMap::default();
        for (field, (&terms, &(_, all))) in total.terms.iter().zip(&total.buffers).enumerate() {
            let [term, first, second] = [(); 3].map(|()| plan.like(original.left[field]));
            element.body.push(Instr::Op(DeviceOp::Load { dst: term, buffer: terms, position: at.into() }));
            element.results.push(term.into());
            names.extend([(original.left[field], first.into()), (original.right[field], second.into())]);
            left.push(first);
            right.push(second);
            store.push(Instr::Op(DeviceOp::Store {
                buffer: all,
                position: Atom::index(iteration),
                value: first.into(),
            }));
        }
        let mut body = original.operator.body.clone();
        rename(plan, &mut body, &mut names);
        operator.body.extend(body);
        for &result in &original.operator.results {
            let own = result.reg().and_then(|reg| names.get(&reg).copied());
            // What a branch sets is not renamed, and the next copy sets it again.
            operator.results.push(own.unwrap_or_else(|| {
                let dst = plan.like(result);
                operator.body.push(Instr::Set { dst, src: result });
                dst.into()
            }));
        }
        neutral.extend(&original.neutral);
    }
    let parts = Combining {
        segment,
        position,
        flat,
        element,
        neutral,
        left,
        right,
        operator,
        store,
        ..*original.clone()
    };
    Kernel { schedule: Schedule::Reduce(parts.into()), ..total.kernel.clone() }
}
