//! States one function of syncut's IR as a [`Problem`].

mod decide;
mod facts;
mod rules;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use syncut_ir::{
    AccInput, BodyId, BodyResult, Function, FunctionId, LoopForm, Op, Operand, PrimType, Program, SideTable,
    StmId, Uses, VarId, descend,
};

pub use facts::{CallFacts, FunctionFacts};
use rules::Rule;

use crate::{HostUse, Mobility, Node, Obstacle, Problem, Region};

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
    program: &'a Program,
    facts: &'a CallFacts,
    function: &'a Function,
    /// Every scalar outside kernels has a node.
    nodes: SideTable<VarId, Node>,
    /// Every statement outside kernels has a fate.
    fates: SideTable<StmId, Fate>,
    /// Tokens of the accumulators whose operators need the host.
    host_accumulators: FxHashSet<VarId>,
}

impl<'a> Model<'a> {
    pub fn of(program: &'a Program, facts: &'a CallFacts, id: FunctionId) -> Self {
        let function = &program[id];
        let mut model = Self {
            problem: Problem::new(),
            program,
            facts,
            function,
            nodes: SideTable::default(),
            fates: SideTable::default(),
            host_accumulators: FxHashSet::default(),
        };
        if facts.function(id).runs_in_kernel {
            return model;
        }
        model.body(function.body(), Region::ROOT);

        let called = facts.function(id).called;
        for result in &function[function.body()].results {
            result.for_each_use(&mut |var| match called {
                true => model.need(Region::ROOT, var, HostUse::ReturnedToCaller),
                // Every run ends by waiting for its checks.
                false if model.is_certificate(var) => {}
                false => model.need(Region::ROOT, var, HostUse::Result),
            });
        }
        model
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

    /// Gives a node to each scalar among `vars`. One that is a size of another cannot be read back,
    /// since the other would be bound before it.
    fn declare(&mut self, vars: &[VarId], region: Region) {
        let mut sizes = FxHashSet::default();
        vars.iter().for_each(|&var| self.function.ty(var).for_each_use(&mut |size| _ = sizes.insert(size)));
        for &var in vars.iter().filter(|&&var| self.function.ty(var).scalar().is_some()) {
            let node = if sizes.contains(&var) {
                self.problem.junction(region)
            } else {
                self.problem.computation(region)
            };
            self.nodes.insert(var, node);
        }
    }

    fn body(&mut self, body: BodyId, region: Region) {
        let function = self.function;
        descend(|| function[body].stms.iter().for_each(|&stm| self.statement(stm, region)));
    }

    fn statement(&mut self, id: StmId, region: Region) {
        let stm = &self.function[id];
        let fate = match &stm.op {
            Op::Match { scrutinees, .. } => self.branch(id, scrutinees, region),
            Op::Loop { inits, form, body } => self.looping(id, inits, *form, *body, region),
            Op::WithAcc { inputs, body } => self.with_acc(id, inputs, *body, region),
            Op::Call(call) if !self.facts.function(self.program.callee(call)).host_only => {
                let node = self.problem.junction(region);
                self.problem.hazard(node);
                self.feed(node, stm);
                self.declare(&stm.pattern, region);
                stm.pattern.iter().for_each(|&var| self.problem.depends(self.nodes[var], node));
                Fate::Follows(node)
            }
            Op::Call(_) => self.simple(id, Rule::Pinned(Obstacle::HostFunction, HostUse::Argument), region),
            Op::Seg(_) | Op::Gpu(_) => {
                self.simple(id, Rule::Pinned(Obstacle::Kernel, HostUse::Launch), region)
            }
            Op::UpdateAcc { acc, .. }
                if self
                    .function
                    .ty(*acc)
                    .accumulator()
                    .is_some_and(|acc| self.host_accumulators.contains(&acc.token)) =>
            {
                self.simple(id, Rule::Pinned(Obstacle::ArrayWork, HostUse::Operand), region)
            }
            _ => self.simple(id, rules::rule(self.function, id), region),
        };
        self.fates.insert(id, fate);

        // Sizes are the host's business, even inside kernels: it allocates for them.
        let function = self.function;
        let inner = if let Fate::Region(inner) = fate { inner } else { region };
        stm.pattern.iter().for_each(|&var| self.need_all(region, function.ty(var), HostUse::Size));
        function
            .inner_binders(id)
            .iter()
            .for_each(|&var| self.need_all(inner, function.ty(var), HostUse::Size));
        for nested in function.device_bodies(id).into_iter().flat_map(|body| function.statements_in(body)) {
            for &var in function.pattern(nested).iter().chain(&function.inner_binders(nested)) {
                self.need_all(region, function.ty(var), HostUse::Size);
            }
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
            Rule::Write => {
                // Futhark's back end cannot always allocate for an array inside a moved branch or loop.
                if !self.function.ty(stm.pattern[0]).is_single() {
                    self.problem.restrict(region, Mobility::Pinned);
                }
                return Fate::Moves;
            }
            Rule::View => (Obstacle::ArrayResult, HostUse::Index),
            Rule::Pinned(obstacle, reason) => {
                self.problem.restrict(region, Mobility::Pinned);
                (obstacle, reason)
            }
        };
        self.need_all(region, &stm.certificates[..], HostUse::Guard);
        match &stm.op {
            // A scalar that is written or replicated can be copied from device memory.
            Op::Update { slice, .. } => self.need_all(region, slice, reason),
            Op::Replicate(_) => {}
            op => self.need_all(region, op, reason),
        }
        self.declare(&stm.pattern, region);
        Fate::Stays(obstacle)
    }

    /// What every branch and loop has: certificates, results, and a limit to what it may return.
    fn open(&mut self, id: StmId, inner: Region, outer: Region) {
        let stm = &self.function[id];
        if !stm.pattern.iter().all(|&var| self.function.ty(var).is_single()) {
            self.problem.restrict(inner, Mobility::WithParent);
        }
        self.declare(&stm.pattern, outer);
        let gate = self.problem.gate(inner);
        for &var in &stm.pattern {
            self.nodes.get(var).into_iter().for_each(|&result| self.problem.depends(result, gate));
        }
    }

    /// A body's result becomes `target`, which is `None` for an array.
    fn pass_out(&mut self, result: &BodyResult, target: Option<Node>, region: Region) {
        match target {
            Some(node) => self.feed(node, result),
            None => self.need_all(region, result, HostUse::Guard),
        }
    }

    fn branch(&mut self, id: StmId, scrutinees: &[Operand], outer: Region) -> Fate {
        let function = self.function;
        let inner = self.problem.branch(outer);
        self.open(id, inner, outer);
        self.need_all(inner, scrutinees, HostUse::BranchCondition);
        for body in function[id].op.bodies() {
            self.body(body, inner);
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
        Fate::Region(inner)
    }

    fn looping(&mut self, id: StmId, inits: &[Operand], form: LoopForm, body: BodyId, outer: Region) -> Fate {
        let function = self.function;
        let (params, pattern) = (&function[body].params, &function[id].pattern);
        let inner = self.problem.looping(outer);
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
        self.body(body, inner);
        for (result, slot) in function[body].results.iter().zip(slots) {
            self.pass_out(result, slot, inner);
        }
        Fate::Region(inner)
    }

    fn with_acc(&mut self, id: StmId, inputs: &[AccInput], body: BodyId, region: Region) -> Fate {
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
        self.body(body, region);
        for (result, &var) in
            function[body].results[inputs.len()..].iter().rev().zip(function[id].pattern.iter().rev())
        {
            self.pass_out(result, self.nodes.get(var).copied(), region);
        }
        fate
    }
}
