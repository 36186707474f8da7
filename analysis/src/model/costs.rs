//! Adds to a problem what moving costs and saves, apart from reads.

use std::cmp::Ordering;

use syncut_ir::{BodyId, LoopForm, Op, Operand, StmId, Uses, VarId};

use super::rules::Rule;
use super::{Fate, Model};
use crate::{Cost, Mobility, Node, Region, State, is_read};

/// What the statements of one body have added up to.
#[derive(Default)]
pub(super) struct Tally {
    /// How many bodies enclose it.
    pub depth: usize,
    /// The kernel of one thread that statements moved at this point would share.
    site: Option<Node>,
    /// The reads and the writes that happen whenever the body runs.
    pub reads: u32,
    pub writes: u32,
    pub steps: u32,
}

/// The innermost reads that a scalar always depends on.
#[derive(Clone, Copy)]
pub(super) struct Source {
    /// How many bodies enclose them.
    pub depth: usize,
    /// The read, if there is just one.
    pub sole_read: Option<StmId>,
}

impl Source {
    fn join(self, other: Self) -> Self {
        match self.depth.cmp(&other.depth) {
            Ordering::Less => other,
            Ordering::Equal if self.sole_read != other.sole_read => Self { sole_read: None, ..self },
            Ordering::Equal | Ordering::Greater => self,
        }
    }
}

impl Tally {
    pub fn inside(outer: &Self) -> Self {
        Self { depth: outer.depth + 1, ..Self::default() }
    }
}

impl Model<'_> {
    /// Makes the body pay for a kernel of one thread whenever `state` holds.
    fn needs_kernel(&mut self, state: State, region: Region, tally: &mut Tally) {
        self.problem.needs_kernel(state, region, &mut tally.site);
    }

    /// The reads in the body itself that lead to the value, if any do.
    pub(super) fn fresh_source(&self, value: Operand, tally: &Tally) -> Option<Source> {
        self.sources.get(value.var()?).copied().filter(|source| source.depth == tally.depth)
    }

    /// If `holder` is on the device, `value` must be in an array of its own. Returns whether that takes a
    /// kernel in the body itself.
    pub(super) fn needs_cell(
        &mut self,
        holder: Node,
        value: Operand,
        region: Region,
        tally: &mut Tally,
    ) -> bool {
        let held = State::Computed(holder);
        if value.var().is_some_and(|var| self.survey.is_in_memory(self.function, var)) {
            return false;
        }
        if let Some(outside) = self.outside_loops
            && self.survey.is_invariant(value)
        {
            self.problem.charge(held, State::Moved(region), Cost::LAUNCH, outside);
            return false;
        }
        // A branch that stays has left its result in a cell. One that moves has not, unless it gets a kernel.
        if let Some(var) = value.var()
            && let Some(&gate) = self.branch_gates.get(&var)
            && self.problem.region_of(gate) == region
        {
            self.problem.charge(held, State::Computed(self.nodes[var]), Cost::LAUNCH, region);
            self.needs_kernel(State::Computed(gate), region, tally);
            return false;
        }
        self.needs_kernel(held, region, tally);
        true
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
        let mut source = None;
        stm.op.for_each_use(&mut |input| {
            source = source.into_iter().chain(self.sources.get(input).copied()).reduce(Source::join);
        });
        match fate {
            Fate::Follows(node) => {
                let is_repeatable = stm.pattern.first().is_some_and(|&var| self.survey.recipe(var).is_some());
                if is_read(self.function, id) {
                    tally.reads += 1;
                    source = Some(Source { depth: tally.depth, sole_read: Some(id) });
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
                self.sources.extend(scalars.filter_map(|&var| Some((var, source?))));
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
    pub(super) fn price_region(
        &mut self,
        id: StmId,
        inner: Region,
        outer: Region,
        steps: u32,
        tally: &mut Tally,
    ) {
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

    /// Prices the cells in which an iteration hands on the scalars that stay on the device.
    pub(super) fn price_next_values(
        &mut self,
        id: StmId,
        inner: Region,
        slots: &[Option<Node>],
        each: &mut Tally,
        tally: &Tally,
    ) {
        let function = self.function;
        let Op::Loop { body, .. } = function[id].op else { return };
        for (position, &slot) in slots.iter().enumerate() {
            let Some(slot) = slot else { continue };
            let next = function[body].results[position].value;
            if next != function[body].params[position].into() {
                self.needs_cell(slot, next, inner, each);
            }
            if self.fresh_source(next, each).is_some() {
                self.sources
                    .insert(function.pattern(id)[position], Source { depth: tally.depth, sole_read: None });
            }
        }
    }

    pub(super) fn price_loop(
        &mut self,
        id: StmId,
        inner: Region,
        outer: Region,
        slots: &[Option<Node>],
        each: &Tally,
        tally: &mut Tally,
    ) {
        let Op::Loop { inits, form, .. } = &self.function[id].op else { return };
        for (&slot, &init) in slots.iter().zip(inits) {
            if let Some(slot) = slot {
                self.needs_cell(slot, init, outer, tally);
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
