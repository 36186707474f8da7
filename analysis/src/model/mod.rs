//! States one function of syncut's IR as a [`Problem`].

mod branch_costs;
mod costs;
mod decide;
mod exits;
mod facts;
mod logic;
mod rules;
mod usual;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use syncut_ir::calls::tail_path;
use syncut_ir::{
    AccInput, BodyId, BodyResult, Call, Function, LoopForm, Op, Operand, PrimType, SideTable, StmId, Uses,
    VarId, descend,
};

use costs::{Source, Tally};
pub use facts::{Summary, Surroundings};
use rules::{Pin, Rule};
use usual::UsualValues;

use crate::cells::must_allocate;
use crate::{BackEnd, CostModel, HostUse, Mobility, Node, Obstacle, Options, Problem, Region, State, Survey};

/// How a host statement's fate follows from the solution.
#[derive(Clone, Copy)]
enum Fate {
    /// It moves if this node is on the device.
    Follows(Node),
    /// It is a branch or a loop.
    Region(Region),
    Moves,
    Stays(Obstacle),
}

pub(crate) struct Model<'a> {
    pub problem: Problem,
    surroundings: &'a Surroundings,
    options: &'a Options,
    function: &'a Function,
    survey: Survey,
    /// Every scalar outside kernels has a node.
    nodes: SideTable<VarId, Node>,
    /// Every statement outside kernels has a fate.
    fates: SideTable<StmId, Fate>,
    /// Tokens of the accumulators whose operators need the host.
    host_accumulators: FxHashSet<VarId>,
    /// For each scalar that always depends on a read.
    sources: SideTable<VarId, Source>,
    /// For each scalar that a branch returns, the gate of that branch.
    branch_gates: FxHashMap<VarId, Node>,
    usual: UsualValues,
    /// Inside a loop: the region around the outermost one.
    outside_loops: Option<Region>,
    /// For an integer that is another plus a constant: that other.
    bases: FxHashMap<VarId, VarId>,
    /// The branches and loops that must stay, since the back end could not allocate for them in a kernel.
    allocating: FxHashSet<StmId>,
}

impl<'a> Model<'a> {
    /// `function` must have its known elements forwarded.
    pub fn of(function: &'a Function, surroundings: &'a Surroundings, options: &'a Options) -> Self {
        let survey = Survey::of(function);
        let mut model = Self {
            problem: Problem::bare((options.model == CostModel::Time).then_some(options.prices)),
            surroundings,
            options,
            function,
            usual: UsualValues::of(function, &survey),
            survey,
            nodes: SideTable::default(),
            fates: SideTable::default(),
            host_accumulators: FxHashSet::default(),
            sources: SideTable::default(),
            branch_gates: FxHashMap::default(),
            outside_loops: None,
            bases: FxHashMap::default(),
            allocating: match options.back_end {
                BackEnd::Any => must_allocate(function),
                BackEnd::Syncut => FxHashSet::default(),
            },
        };
        if surroundings.runs_in_kernel {
            return model;
        }
        model.body(function.body(), Region::ROOT, &mut Tally::default());

        // A read after the branch around a tail call would make that call an ordinary one.
        for case in tail_path(function).into_iter().flat_map(|stm| function[stm].op.bodies()) {
            model.need_all(Region::ROOT, &function[case].results, HostUse::ReturnedToCaller);
        }
        for result in &function[function.body()].results {
            result.for_each_use(&mut |var| match surroundings.called {
                true => model.need(Region::ROOT, var, HostUse::ReturnedToCaller),
                // Every run ends by waiting for its checks.
                false if model.is_certificate(var) => {}
                false => model.need(Region::ROOT, var, HostUse::Result),
            });
        }
        model
    }

    fn counts_time(&self) -> bool {
        self.options.model == CostModel::Time
    }

    fn is_certificate(&self, var: VarId) -> bool {
        self.function.ty(var).scalar() == Some(PrimType::Unit)
    }

    fn feed(&mut self, user: Node, inputs: &(impl Uses + ?Sized)) {
        inputs.for_each_use(&mut |input| match self.nodes.get(input) {
            Some(&check) if self.is_certificate(input) => self.problem.guarded_by(user, check),
            Some(&node) => self.problem.depends(user, node),
            None => {}
        });
    }

    fn need(&mut self, region: Region, var: VarId, reason: HostUse) {
        if let Some(&node) = self.nodes.get(var) {
            let reason = if self.is_certificate(var) { HostUse::Guard } else { reason };
            self.problem.host_use_unless_moved(region, node, reason);
        }
    }

    fn need_all(&mut self, region: Region, user: &(impl Uses + ?Sized), reason: HostUse) {
        user.for_each_use(&mut |var| self.need(region, var, reason));
    }

    /// Keeps the host from computing these scalars ahead of a check.
    fn mark_hazards(&mut self, user: &impl Uses) {
        user.for_each_use(&mut |var| {
            if let Some(&node) = self.nodes.get(var) {
                self.problem.hazard(node);
            }
        });
    }

    /// Gives a node to each scalar among `vars`. One that is a size of another cannot be read back,
    /// since the other would be bound before it.
    fn declare(&mut self, vars: &[VarId], region: Region) {
        let mut sizes = FxHashSet::default();
        for &var in vars {
            self.function.ty(var).for_each_use(&mut |size| _ = sizes.insert(size));
        }
        for &var in vars.iter().filter(|&&var| self.function.ty(var).scalar().is_some()) {
            let node = if sizes.contains(&var) {
                self.problem.junction(region)
            } else {
                self.problem.computation(region)
            };
            self.nodes.insert(var, node);
        }
    }

    fn body(&mut self, body: BodyId, region: Region, tally: &mut Tally) {
        for &stm in &self.function[body].stms {
            descend(|| self.statement(stm, region, tally));
        }
    }

    fn statement(&mut self, id: StmId, region: Region, tally: &mut Tally) {
        let function = self.function;
        let stm = &function[id];
        let mut rule = None;
        let fate = match &stm.op {
            Op::Match { scrutinees, .. } => self.branch(id, scrutinees, region, tally),
            Op::Loop { inits, form, body } => self.looping(id, inits, *form, *body, region, tally),
            Op::WithAcc { inputs, body } => self.with_acc(id, inputs, *body, region, tally),
            Op::Call(call) if self.can_move(call) && rules::pin(stm) != Some(Pin::Host) => {
                let node = self.problem.junction(region);
                self.problem.hazard(node);
                self.feed(node, stm);
                self.declare(&stm.pattern, region);
                for &var in &stm.pattern {
                    self.problem.depends(self.nodes[var], node);
                }
                Fate::Follows(node)
            }
            _ => self.simple(id, *rule.insert(self.rule(id)), region),
        };
        self.fates.insert(id, fate);
        self.note_offset(id);
        if self.counts_time() && !matches!(fate, Fate::Region(_)) {
            self.price_statement(id, fate, rule, region, tally);
        }
        match (rules::pin(stm), fate) {
            (Some(Pin::Device), Fate::Follows(node)) => self.problem.implies(State::Always, node),
            (Some(Pin::Device), Fate::Region(inner)) if self.problem.mobility(inner) == Mobility::Free => {
                self.problem.implies(State::Always, self.problem.gate(inner));
            }
            _ => {}
        }

        // Sizes are the host's business, even inside kernels: it allocates for them.
        let inner = if let Fate::Region(inner) = fate { inner } else { region };
        for &var in &stm.pattern {
            self.need_all(region, function.ty(var), HostUse::Size);
        }
        for &var in &function.inner_binders(id) {
            self.need_all(inner, function.ty(var), HostUse::Size);
        }
        for nested in function.device_bodies(id).into_iter().flat_map(|body| function.statements_in(body)) {
            for &var in function.pattern(nested).iter().chain(&function.inner_binders(nested)) {
                self.need_all(region, function.ty(var), HostUse::Size);
            }
        }
    }

    fn can_move(&self, call: &Call) -> bool {
        let callee = self.surroundings.callee(call);
        // Futhark's back end would fuse the callee's products into its sums, and so change their bits.
        let rounds_otherwise = callee.multiplies_floats && self.options.back_end == BackEnd::Any;
        !(callee.host_only || rounds_otherwise || (callee.loops && self.counts_time()))
    }

    fn rule(&self, id: StmId) -> Rule {
        let stm = &self.function[id];
        match &stm.op {
            Op::Seg(_) | Op::Gpu(_) => Rule::Pinned(Obstacle::Kernel, HostUse::Launch),
            _ if rules::pin(stm) == Some(Pin::Host) => Rule::Pinned(Obstacle::Attribute, HostUse::Attribute),
            Op::Call(_) => Rule::Pinned(Obstacle::HostFunction, HostUse::Argument),
            Op::UpdateAcc { acc, .. }
                if self
                    .function
                    .ty(*acc)
                    .accumulator()
                    .is_some_and(|acc| self.host_accumulators.contains(&acc.token)) =>
            {
                Rule::Pinned(Obstacle::ArrayWork, HostUse::Operand)
            }
            _ => rules::rule(self.function, id),
        }
    }

    fn simple(&mut self, id: StmId, rule: Rule, region: Region) -> Fate {
        let stm = &self.function[id];
        let (obstacle, reason) = match rule {
            Rule::Read | Rule::Computation => {
                let node = if rule == Rule::Read {
                    self.problem.read(region)
                } else {
                    self.problem.computation(region)
                };
                if stm.op.may_divide_by_zero() || matches!(stm.op, Op::Index { .. } | Op::Reshape { .. }) {
                    self.problem.hazard(node);
                }
                self.feed(node, stm);
                if self.function.ty(stm.pattern[0]).scalar().is_some() {
                    self.nodes.insert(stm.pattern[0], node);
                }
                return Fate::Follows(node);
            }
            Rule::Write => return Fate::Moves,
            Rule::View => (Obstacle::ArrayResult, HostUse::Index),
            Rule::Pinned(obstacle, reason) => {
                self.problem.restrict(region, Mobility::Pinned);
                (obstacle, reason)
            }
        };
        match &stm.op {
            _ if obstacle == Obstacle::Attribute => self.need_all(region, stm, reason),
            // A kernel can take its place, and get the position, the value and the checks from the device.
            Op::Update { slice, checked: false, .. } => self.mark_hazards(slice),
            Op::Index { slice, .. } if self.survey.is_copied_row(id) => self.mark_hazards(slice),
            _ if self.survey.copied_row(id).is_some() => {}
            Op::Update { slice, .. } => {
                self.need_all(region, &(stm.certificates.to_vec(), slice.clone()), reason)
            }
            // A scalar that is replicated can be taken from device memory.
            Op::Replicate(_) => self.need_all(region, &stm.certificates[..], reason),
            _ => self.need_all(region, stm, reason),
        }
        self.declare(&stm.pattern, region);
        Fate::Stays(obstacle)
    }

    /// Declares the results of a branch or loop.
    fn open(&mut self, id: StmId, inner: Region, outer: Region) {
        let stm = &self.function[id];
        if rules::pin(stm) == Some(Pin::Host) || self.allocating.contains(&id) {
            self.problem.restrict(inner, Mobility::Pinned);
        }
        self.declare(&stm.pattern, outer);
        let gate = self.problem.gate(inner);
        for &var in &stm.pattern {
            if let Some(&result) = self.nodes.get(var) {
                self.problem.depends(result, gate);
            }
        }
    }

    /// A body's result becomes `target`, which is `None` for an array.
    fn pass_out(&mut self, result: &BodyResult, target: Option<Node>, region: Region) {
        match target {
            Some(node) => self.feed(node, result),
            None => self.need_all(region, result, HostUse::Guard),
        }
    }

    fn branch(&mut self, id: StmId, scrutinees: &[Operand], outer: Region, tally: &mut Tally) -> Fate {
        let function = self.function;
        let inner = self.problem.branch(outer);
        self.open(id, inner, outer);
        if !function.pattern(id).iter().all(|&var| function.ty(var).is_single()) {
            self.problem.restrict(inner, Mobility::WithParent);
        }
        self.need_all(inner, scrutinees, HostUse::BranchCondition);
        let mut cases = Vec::new();
        for body in function[id].op.bodies() {
            let mut case = Tally::inside(tally);
            self.body(body, inner, &mut case);
            cases.push(case);
            for (result, &var) in function[body].results.iter().zip(&function[id].pattern) {
                self.pass_out(result, self.nodes.get(var).copied(), inner);
            }
        }
        let certificates = &function[id].certificates[..];
        if self.problem.mobility(inner) == Mobility::Free {
            // The branch must wait for its checks only if it leads to a hazard.
            self.feed(self.problem.gate(inner), certificates);
        } else {
            self.need_all(inner, certificates, HostUse::Guard);
        }
        if self.counts_time() {
            self.price_branch(id, inner, outer, &mut cases, tally);
        }
        Fate::Region(inner)
    }

    fn looping(
        &mut self,
        id: StmId,
        inits: &[Operand],
        form: LoopForm,
        body: BodyId,
        outer: Region,
        tally: &mut Tally,
    ) -> Fate {
        let function = self.function;
        let (params, pattern) = (&function[body].params, &function[id].pattern);
        let inner = self.problem.looping(outer, costs::trip_count(form));
        self.open(id, inner, outer);
        self.need_all(inner, &form, HostUse::LoopCondition);
        self.need_all(inner, &function[id].certificates[..], HostUse::Guard);
        self.declare(params, inner);

        // A slot is where a carried scalar is kept. If that is device memory, so is the loop's result.
        let mut slots: SmallVec<[Option<Node>; 8]> = SmallVec::new();
        for ((init, &param), &result) in inits.iter().zip(params).zip(pattern) {
            slots.push(self.nodes.get(param).copied().map(|param| {
                let slot = self.problem.junction(inner);
                self.feed(slot, init);
                self.problem.depends(param, slot);
                self.problem.depends(self.nodes[result], slot);
                slot
            }));
        }
        if let LoopForm::While(position) = form
            && let Some(slot) = slots[position]
        {
            self.problem.host_use_unless_moved(inner, slot, HostUse::LoopCondition);
        }
        let mut each = Tally::inside(tally);
        let outside_loops = self.outside_loops;
        self.outside_loops = outside_loops.or(Some(outer));
        self.body(body, inner, &mut each);
        for (result, &slot) in function[body].results.iter().zip(&slots) {
            self.pass_out(result, slot, inner);
        }
        let is_cheap = |position: usize| {
            function.ty(pattern[position]).is_single() || self.returns_in_place(id, form, body, position)
        };
        if self.problem.mobility(inner) == Mobility::Free && !(0..pattern.len()).all(is_cheap) {
            self.problem.restrict(inner, Mobility::WithParent);
        }
        if self.counts_time() {
            self.price_next_values(id, inner, &slots, &mut each, tally);
        }
        self.outside_loops = outside_loops;
        if self.counts_time() {
            self.price_loop(id, inner, outer, &slots, &each, tally);
        }
        Fate::Region(inner)
    }

    fn with_acc(
        &mut self,
        id: StmId,
        inputs: &[AccInput],
        body: BodyId,
        region: Region,
        tally: &mut Tally,
    ) -> Fate {
        let function = self.function;
        let fate = self.simple(id, Rule::Pinned(Obstacle::ArrayWork, HostUse::Operand), region);
        for (input, &token) in inputs.iter().zip(&function[body].params) {
            let Some(operator) = &input.operator else { continue };
            let on_arrays = function[operator.body].params.iter().any(|&param| function.ty(param).is_array());
            // Any other operator only ever runs in kernels, where it can read device memory.
            if on_arrays || function.statements_in(operator.body).any(|stm| function[stm].op.is_kernel()) {
                self.host_accumulators.insert(token);
                function.for_each_use_in(operator.body, &mut |var| self.need(region, var, HostUse::Operand));
            }
        }
        self.body(body, region, tally);
        for (result, &var) in
            function[body].results[inputs.len()..].iter().rev().zip(function[id].pattern.iter().rev())
        {
            self.pass_out(result, self.nodes.get(var).copied(), region);
        }
        fate
    }
}
