//! Adds to a problem what moving costs and saves, apart from reads.
//!
//! Nothing is known about how often a case of a branch is taken, so a move must pay either way: a launch
//! in a case counts in full, and a read that it saves counts only if every case would save one.

use syncut_ir::{BodyId, LoopForm, Op, Operand, StmId, Uses, VarId};

use super::rules::Rule;
use super::{Fate, Model};
use crate::{Cost, HostUse, Mobility, Node, Region, State, is_read};

/// What the statements of one body have added up to.
#[derive(Default)]
pub(super) struct Tally {
    /// How many bodies enclose it.
    pub depth: usize,
    /// The kernel of one thread that statements moved at this point would share.
    site: Option<Node>,
    /// The reads and the writes that happen whenever the body runs.
    reads: u32,
    writes: u32,
    steps: u32,
}

impl Tally {
    pub fn inside(outer: &Self) -> Self {
        Self { depth: outer.depth + 1, ..Self::default() }
    }
}

impl Model<'_> {
    /// Makes the body pay for a kernel of one thread whenever `state` holds.
    fn needs_kernel(&mut self, state: State, region: Region, tally: &mut Tally) {
        let site = *tally.site.get_or_insert_with(|| {
            let site = self.problem.junction(region);
            self.problem.charge(State::Computed(site), State::Moved(region), Cost::LAUNCH, region);
            site
        });
        self.problem.implies(state, site);
    }

    /// Whether a read in the body itself leads to the value.
    fn is_fresh(&self, value: Operand, tally: &Tally) -> bool {
        value.var().is_some_and(|var| self.read_depths.get(var) == Some(&tally.depth))
    }

    /// If `holder` is on the device, `value` must be in an array of its own.
    fn needs_cell(&mut self, holder: Node, value: Operand, region: Region, tally: &mut Tally) {
        if !value.var().is_some_and(|var| self.survey.is_in_memory(self.function, var)) {
            self.needs_kernel(State::Computed(holder), region, tally);
        }
    }

    /// Prices a statement that is no branch or loop.
    pub(super) fn price_statement(
        &mut self,
        id: StmId,
        fate: Fate,
        rule: Option<Rule>,
        region: Region,
        tally: &mut Tally,
    ) {
        let stm = &self.function[id];
        tally.steps += 1;
        let mut depth = None;
        stm.op.for_each_use(&mut |input| depth = depth.max(self.read_depths.get(input).copied()));
        match fate {
            Fate::Follows(node) => {
                let is_repeatable = stm.pattern.first().is_some_and(|&var| self.survey.recipe(var).is_some());
                if is_read(self.function, id) {
                    (tally.reads, depth) = (tally.reads + 1, Some(tally.depth));
                    if !is_repeatable {
                        self.needs_kernel(State::Kept(node), region, tally);
                    }
                    // At a position that only the device knows, a kernel must first fetch the element.
                    stm.op.for_each_use(&mut |input| {
                        if let Some(&position) = self.nodes.get(input) {
                            self.problem.charge(
                                State::Kept(position),
                                State::Kept(node),
                                Cost::LAUNCH,
                                region,
                            );
                        }
                    });
                } else if is_repeatable {
                    self.problem.launch_to_read(node);
                } else if matches!(stm.op, Op::Replicate(_) | Op::Literal(_)) {
                    // It takes a launch wherever it runs.
                    tally.writes += 1;
                } else {
                    self.needs_kernel(State::Computed(node), region, tally);
                }
                let scalars = stm.pattern.iter().filter(|&&var| self.nodes.contains_idx(var));
                self.read_depths.extend(scalars.filter_map(|&var| Some((var, depth?))));
            }
            Fate::Moves => tally.writes += 1,
            Fate::Stays(_) if matches!(stm.op, Op::Size(_)) => {}
            Fate::Stays(_)
                if rule == Some(Rule::View)
                    && !matches!(stm.op, Op::Update { .. } | Op::FlatUpdate { .. }) => {}
            Fate::Stays(_) | Fate::Region(_) => {
                tally.writes += u32::from(rule == Some(Rule::View));
                tally.site = None;
            }
        }
    }

    /// What moving a whole branch or loop costs, and what it takes along.
    fn price_region(&mut self, id: StmId, inner: Region, outer: Region, steps: u32, tally: &mut Tally) {
        let (gate, pattern) = (self.problem.gate(inner), self.function.pattern(id));
        tally.steps += 1;
        self.problem.implies(State::Computed(self.problem.gate(outer)), gate);
        self.problem.charge(State::Computed(gate), State::Never, Cost::steps(steps), inner);
        if pattern.first().is_some_and(|&var| self.survey.recipe(var).is_some()) {
            for result in pattern.iter().map(|&var| self.nodes[var]) {
                self.problem.charge(State::Computed(gate), State::Kept(result), Cost::LAUNCH, outer);
            }
        } else {
            self.needs_kernel(State::Computed(gate), outer, tally);
        }
        if self.problem.mobility(inner) != Mobility::Free {
            tally.site = None;
        }
    }

    pub(super) fn price_branch(
        &mut self,
        id: StmId,
        inner: Region,
        outer: Region,
        cases: &mut [Tally],
        tally: &mut Tally,
    ) {
        let function = self.function;
        let (gate, bodies) = (self.problem.gate(inner), function[id].op.bodies());
        let mut fresh_results = vec![0; cases.len()];
        for (position, &var) in function.pattern(id).iter().enumerate() {
            let Some(&result) = self.nodes.get(var) else { continue };
            let values = || bodies.iter().map(|&body| function[body].results[position].value);
            let is_sure = values().zip(&*cases).all(|(value, case)| self.is_fresh(value, case));
            for ((value, case), fresh) in values().zip(&mut *cases).zip(&mut fresh_results) {
                self.needs_cell(result, value, inner, case);
                *fresh += u32::from(self.is_fresh(value, case));
                if !is_sure
                    && self.is_fresh(value, case)
                    && function.type_of(value).element() != syncut_ir::PrimType::Unit
                {
                    self.need_all(inner, &value, HostUse::RareResult);
                }
            }
            if is_sure {
                // The graph has a read in every case, but a run makes only one of them.
                let others = Cost::syncs(cases.len() as u32 - 1);
                self.problem.charge(State::Computed(result), State::Computed(gate), others, outer);
                self.read_depths.insert(var, tally.depth);
            }
        }
        let reads = cases.iter().zip(fresh_results).map(|(case, fresh)| case.reads.min(fresh.max(1)));
        let certain = reads.clone().min().unwrap_or(0);
        self.problem.charge(
            State::Computed(gate),
            State::Never,
            Cost::syncs(reads.sum::<u32>() - certain),
            outer,
        );
        tally.reads += certain;
        tally.writes += cases.iter().map(|case| case.writes).min().unwrap_or(0);
        self.price_region(id, inner, outer, cases.iter().map(|case| case.steps).max().unwrap_or(0), tally);
    }

    pub(super) fn price_loop(
        &mut self,
        id: StmId,
        inner: Region,
        outer: Region,
        slots: &[Option<Node>],
        each: &mut Tally,
        tally: &mut Tally,
    ) {
        let function = self.function;
        let Op::Loop { inits, form, body } = &function[id].op else { return };
        for (position, slot) in
            slots.iter().enumerate().filter_map(|(position, slot)| Some((position, (*slot)?)))
        {
            self.needs_cell(slot, inits[position], outer, tally);
            let next = function[*body].results[position].value;
            if next != function[*body].params[position].into() {
                self.needs_cell(slot, next, inner, each);
            }
            if self.is_fresh(next, each) {
                self.read_depths.insert(function.pattern(id)[position], tally.depth);
            }
        }
        // One thread is several times slower than the host, which only waiting can make up for.
        if trip_count(*form).is_none() && each.reads + each.writes == 0 {
            self.problem.restrict(inner, Mobility::Pinned);
        }
        if self.problem.mobility(inner) == Mobility::Free {
            self.problem.charge(
                State::Always,
                State::Computed(self.problem.gate(inner)),
                Cost::launches(each.writes),
                inner,
            );
        }
        (tally.reads, tally.writes) = (tally.reads + each.reads, tally.writes + each.writes);
        self.price_region(id, inner, outer, each.steps + 1, tally);
    }

    /// Whether a kernel of one thread can return a carried array, which the loop updates in place.
    pub(super) fn returns_in_place(&self, id: StmId, form: LoopForm, body: BodyId, position: usize) -> bool {
        const SHORT_COPY: i64 = 1024;
        let function = self.function;
        let (param, next) = (function[body].params[position], function[body].results[position].value);
        if !function[param].unique
            || next.var().map(|next| function.updated_source(body, next).0) != Some(param)
        {
            return false;
        }
        // Futhark's back end copies the array, on that one thread. The loop must be worth as much.
        match (function.ty(function.pattern(id)[position]).shape(), form) {
            (sizes, _)
                if sizes
                    .iter()
                    .any(|size| size.var().is_some_and(|size| function.pattern(id).contains(&size))) =>
            {
                false
            }
            _ if self.options.back_end == crate::BackEnd::Syncut => true,
            ([Operand::Const(size)], _) if size.as_i64() <= SHORT_COPY => true,
            ([Operand::Const(size)], LoopForm::For(Operand::Const(trips))) => {
                size.as_i64() / 16 <= trips.as_i64()
            }
            ([Operand::Var(size)], LoopForm::For(Operand::Var(trips))) => {
                self.base(*size) == self.base(trips)
            }
            _ => false,
        }
    }

    fn base(&self, var: VarId) -> VarId {
        self.bases.get(&var).copied().unwrap_or(var)
    }

    /// Notes a scalar that differs from another by a constant.
    pub(super) fn note_offset(&mut self, id: StmId) {
        use syncut_ir::Operator::{Add, AddNoWrap, SExt, Sub, SubNoWrap};
        if let Op::Scalar { op, args } = &self.function[id].op
            && let (
                Add | AddNoWrap | Sub | SubNoWrap | SExt,
                [Operand::Var(var)] | [Operand::Var(var), Operand::Const(_)],
            )
            | (Add | AddNoWrap, [Operand::Const(_), Operand::Var(var)]) = (op.operator(), &args[..])
        {
            self.bases.insert(self.function.pattern(id)[0], self.base(*var));
        }
    }
}

pub(super) fn trip_count(form: LoopForm) -> Option<u64> {
    match form {
        LoopForm::For(Operand::Const(count)) => Some(count.as_i64().max(0) as u64),
        _ => None,
    }
}
