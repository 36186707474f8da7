//! Checks that every register holds a value wherever it is read.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::descend;

use super::{Checked, InvalidPlan, in_setup, within};
use crate::plan::{
    Atom, Call, DeviceOp, Dynamism, HostOp, Instr, Kernel, Operation, Plan, Reg, Region, RegionOp, Schedule,
    regs, slot, walk,
};

/// What a register holds. Where paths meet, the least of their states holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Unset,
    Fetched,
    Set,
}

pub(super) fn check(plan: &Plan) -> Result<(), InvalidPlan> {
    let mut setup = Flow::new(plan, None);
    setup.change(plan.thresholds.iter().map(|threshold| threshold.reg), State::Set);
    in_setup(setup.block(&plan.setup, &Flow::host_op))?;
    let constants: FxHashSet<_> = setup.states.into_keys().collect();
    for (id, func) in plan.host_funcs.iter() {
        if let Some(reg) = walk(&func.body).flat_map(Instr::writes).find(|reg| constants.contains(reg)) {
            return within("host", slot(id), Err(format!("the constant `{}` is set", Atom::Reg(reg))));
        }
        let flow = Flow::new(plan, Some(&constants));
        within("host", slot(id), flow.code(&func.params, &func.body, &func.results, &Flow::host_op))?;
    }
    for (id, func) in plan.device_funcs.iter() {
        let flow = Flow::new(plan, None);
        within("device", slot(id), flow.code(&func.params, &func.body, &func.results, &Flow::device_op))?;
    }
    for (id, kernel) in plan.kernels.iter() {
        within("kernel", slot(id), in_kernel(plan, kernel))?;
    }
    for (id, region) in plan.regions.iter().filter(|(_, region)| region.dynamism != Dynamism::ForRecursion) {
        let outputs: Vec<_> = region.outputs.iter().map(|&reg| Atom::Reg(reg)).collect();
        let flow = Flow::new(plan, None);
        let checked =
            flow.code(&region.inputs, &region.body, &outputs, &|flow, op| flow.region_op(region, op));
        within("region", slot(id), checked)?;
    }
    Ok(())
}

fn in_kernel(plan: &Plan, kernel: &Kernel) -> Checked {
    let code = |given: &[Reg], body, results: &[Atom]| {
        Flow::new(plan, None).code(&[&kernel.params[..], given].concat(), body, results, &Flow::device_op)
    };
    match &kernel.schedule {
        Schedule::Threads { index, body, .. } | Schedule::Blocks { index, body, .. } => {
            code(&[*index], body, &[])
        }
        Schedule::Reduce(parts) | Schedule::Scan(parts) => {
            code(&[parts.segment, parts.position, parts.flat], &parts.element.body, &parts.element.results)?;
            code(&[&parts.left[..], &parts.right].concat(), &parts.operator.body, &parts.operator.results)?;
            code(&[&[parts.segment, parts.flat], &parts.left[..]].concat(), &parts.store, &[])
        }
    }
}

struct Flow<'a> {
    plan: &'a Plan,
    constants: Option<&'a FxHashSet<Reg>>,
    /// Has no entry for a register that is unset.
    states: FxHashMap<Reg, State>,
    /// Each change so far, with the state before it, so that a branch can be undone.
    trail: Vec<(Reg, State)>,
    /// The registers that the next await may set.
    fetched: Vec<Reg>,
}

/// Checks one kind of operation.
type CheckOp<'a, 'b, Op> = &'b dyn Fn(&mut Flow<'a>, &Op) -> Checked;

impl<'a> Flow<'a> {
    fn new(plan: &'a Plan, constants: Option<&'a FxHashSet<Reg>>) -> Self {
        Self { plan, constants, states: FxHashMap::default(), trail: Vec::new(), fetched: Vec::new() }
    }

    fn state(&self, reg: Reg) -> State {
        self.states.get(&reg).copied().unwrap_or(State::Unset)
    }

    fn replace(&mut self, reg: Reg, state: State) -> State {
        let old =
            if state == State::Unset { self.states.remove(&reg) } else { self.states.insert(reg, state) };
        old.unwrap_or(State::Unset)
    }

    fn change(&mut self, regs: impl IntoIterator<Item = Reg>, state: State) {
        for reg in regs {
            let old = self.replace(reg, state);
            self.trail.push((reg, old));
        }
    }

    fn read(&self, regs: impl IntoIterator<Item = Reg>) -> Checked {
        for reg in
            regs.into_iter().filter(|reg| self.constants.is_none_or(|constants| !constants.contains(reg)))
        {
            match self.state(reg) {
                State::Set => {}
                State::Fetched => return Err(format!("`{}` is read before it has arrived", Atom::Reg(reg))),
                State::Unset => return Err(format!("`{}` may be read with no value", Atom::Reg(reg))),
            }
        }
        Ok(())
    }

    fn code<Op>(
        mut self,
        given: &[Reg],
        body: &[Instr<Op>],
        results: &[Atom],
        op: CheckOp<'a, '_, Op>,
    ) -> Checked {
        self.change(given.iter().copied(), State::Set);
        self.block(body, op)?;
        self.read(regs(results.iter().copied()))
    }

    /// Checks some code, undoes it, and gives the states that it would have left.
    fn trial(&mut self, check: impl FnOnce(&mut Self) -> Checked) -> Result<FxHashMap<Reg, State>, String> {
        let (mark, fetched) = (self.trail.len(), self.fetched.clone());
        descend(|| check(self))?;
        let mut changes = FxHashMap::default();
        for (reg, old) in self.trail.split_off(mark).into_iter().rev() {
            let new = self.replace(reg, old);
            changes.entry(reg).or_insert(new);
        }
        self.fetched = fetched;
        Ok(changes)
    }

    /// Code that runs any number of times. If it takes values away, the next round must do without them.
    fn repeated(&mut self, check: impl Fn(&mut Self) -> Checked) -> Checked {
        loop {
            let mut losses = self.trial(&check)?;
            losses.retain(|&reg, &mut state| state < self.state(reg));
            if losses.is_empty() {
                return Ok(());
            }
            for (reg, state) in losses {
                self.change([reg], state);
            }
        }
    }

    fn block<Op>(&mut self, code: &[Instr<Op>], op: CheckOp<'a, '_, Op>) -> Checked {
        for instr in code {
            self.read(regs(instr.operands_with(|_| Default::default())))?;
            match instr {
                Instr::Compute { dst, .. } | Instr::Set { dst, .. } => self.change([*dst], State::Set),
                Instr::If { arms, otherwise } => {
                    let mut outcomes = Vec::new();
                    for arm in arms.iter().map(|(_, arm)| arm).chain([otherwise]) {
                        outcomes.push(self.trial(|this| this.block(arm, op))?);
                    }
                    let changed: FxHashSet<_> = outcomes.iter().flat_map(|arm| arm.keys().copied()).collect();
                    for reg in changed {
                        let states =
                            outcomes.iter().map(|arm| arm.get(&reg).copied().unwrap_or(self.state(reg)));
                        self.change([reg], states.min().unwrap_or(State::Unset));
                    }
                }
                Instr::For { index, body, .. } => self.repeated(|this| {
                    this.change([*index], State::Set);
                    this.block(body, op)
                })?,
                Instr::While { condition, body, .. } => self.repeated(|this| {
                    this.block(body, op)?;
                    this.read(condition.reg())
                })?,
                Instr::Check { .. } => {}
                Instr::Op(inner) => op(self, inner)?,
            }
        }
        Ok(())
    }

    /// Only these registers keep their values.
    fn keep_only(&mut self, kept: &[Reg]) {
        let lost: Vec<_> = self.states.keys().copied().filter(|reg| !kept.contains(reg)).collect();
        self.change(lost, State::Unset);
    }

    fn call<Op>(&mut self, call: &Call<Op>) -> Checked {
        let Some(recursion) = &call.recursion else { return Ok(()) };
        if let Some(&reg) = self.fetched.first() {
            return Err(format!("`{}` is on its way during a recursive call", Atom::Reg(reg)));
        }
        self.keep_only(&recursion.frame);
        Ok(())
    }

    fn host_op(&mut self, op: &HostOp) -> Checked {
        self.read(regs(op.operands()))?;
        match op {
            HostOp::Release(reg) => self.change([*reg], State::Unset),
            HostOp::Fetch { .. } => {
                self.fetched.extend(op.results());
                self.change(op.results(), State::Fetched);
                return Ok(());
            }
            HostOp::Await(_) => {
                let arrived = std::mem::take(&mut self.fetched);
                self.change(arrived, State::Set);
            }
            HostOp::Call(call) => self.call(call)?,
            HostOp::Foresee(foresight) => {
                _ = self.trial(|this| this.block(&foresight.test, &Self::host_op))?
            }
            HostOp::Region { fallback, .. } => descend(|| self.block(fallback, &Self::host_op))?,
            _ => {}
        }
        self.change(op.results(), State::Set);
        Ok(())
    }

    fn device_op(&mut self, op: &DeviceOp) -> Checked {
        match *op {
            DeviceOp::Exchange { buffer, position, value, operands, ref body, new } => {
                self.read(regs([buffer.into(), position, value]))?;
                self.change(operands, State::Set);
                descend(|| self.block(body, &Self::device_op))?;
                return self.read(new.reg());
            }
            DeviceOp::Scan(ref scan) => {
                self.read(regs([scan.count, scan.length]).chain(scan.arrays.iter().copied()))?;
                return self.repeated(|this| {
                    this.change(op.results(), State::Set);
                    this.block(&scan.operator.body, &Self::device_op)?;
                    this.read(regs(scan.operator.results.iter().copied()))
                });
            }
            _ => self.read(regs(op.operands()))?,
        }
        match op {
            DeviceOp::Locked { body, .. } => descend(|| self.block(body, &Self::device_op)),
            DeviceOp::ParallelFor { index, body, .. } => self.repeated(|this| {
                this.change([*index], State::Set);
                this.block(body, &Self::device_op)
            }),
            _ => {
                if let DeviceOp::Call(call) = op {
                    self.call(call)?;
                }
                self.change(op.results(), State::Set);
                Ok(())
            }
        }
    }

    fn region_op(&mut self, region: &Region, op: &RegionOp) -> Checked {
        let instr = Instr::Op(op.clone());
        self.read(region.reads(&instr, self.plan))?;
        self.change(region.writes(&instr), State::Set);
        Ok(())
    }
}
