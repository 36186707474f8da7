//! Computes each value of device code once, undoes the splitting of a position into indices, and drops the offsets
//! that are always zero.
//!
//! A CUDA compiler would do as much. But barriers are placed, and the simulated device runs, before it can.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{Operator, PrimType, ScalarOp, descend};

use crate::plan::{Atom, Block, DeviceOp, HostOp, Instr, Plan, Reg, RegType, Schedule, substitute, walk};

type Computation = (ScalarOp, [Atom; 3]);

pub(super) fn run(plan: &mut Plan) {
    let zeros = zeros(plan);
    plan.edit_host_code(|_, code| set_directly(code, &zeros));
    for kernel in plan.kernels.values_mut() {
        match &mut kernel.schedule {
            Schedule::Threads { body, .. } | Schedule::Blocks { body, .. } => code(body, &mut [], &zeros),
            Schedule::Reduce(parts) | Schedule::Scan(parts) => {
                code(&mut parts.element.body, &mut parts.element.results, &zeros);
                code(&mut parts.operator.body, &mut parts.operator.results, &zeros);
            }
        }
    }
    for func in plan.device_funcs.values_mut() {
        code(&mut func.body, &mut func.results, &zeros);
    }
}

/// The host's indices that are only ever set to zero, as the offset of an array that a loop carries mostly is.
fn zeros(plan: &Plan) -> FxHashSet<Reg> {
    let (mut zeros, mut copies) = (FxHashSet::default(), FxHashMap::<Reg, Vec<Reg>>::default());
    let mut others = Vec::from_iter(plan.host_funcs.values().flat_map(|func| func.params.iter().copied()));
    for instr in plan.host_code().flat_map(|code| walk(code)) {
        match *instr {
            Instr::Set { dst, src: Atom::ZERO } => _ = zeros.insert(dst),
            Instr::Set { dst, src: Atom::Reg(src) } => {
                zeros.insert(dst);
                copies.entry(src).or_default().push(dst);
            }
            _ => others.extend(instr.writes()),
        }
    }
    others.extend(copies.keys().filter(|src| !zeros.contains(src)));
    while let Some(reg) = others.pop() {
        zeros.remove(&reg);
        others.extend(copies.remove(&reg).into_iter().flatten());
    }
    zeros.retain(|&reg| plan.registers[reg] == RegType::Scalar(PrimType::I64));
    zeros
}

/// Registers that only copy each other would keep each other alive.
fn set_directly(code: &mut Block<HostOp>, zeros: &FxHashSet<Reg>) {
    for instr in code {
        if let Instr::Set { dst, src } = instr
            && zeros.contains(dst)
        {
            *src = Atom::ZERO;
        }
        instr.blocks_mut().into_iter().for_each(|nested| descend(|| set_directly(nested, zeros)));
    }
}

pub(crate) fn code(body: &mut Block<DeviceOp>, results: &mut [Atom], zeros: &FxHashSet<Reg>) {
    substitute(body, &|reg| zeros.contains(&reg).then_some(Atom::ZERO));
    let setters =
        walk(body).filter(|instr| matches!(instr, Instr::Set { .. } | Instr::Op(DeviceOp::Reserve { .. })));
    let mut known = Known { changing: setters.flat_map(Instr::writes).collect(), ..Known::default() };
    known.block(body);
    for result in results {
        known.replace(result);
    }
}

#[derive(Default)]
struct Known {
    /// Registers that may be set again while others that were computed from them are in scope.
    changing: FxHashSet<Reg>,
    /// What the blocks that are open have computed.
    holders: FxHashMap<Computation, Reg>,
    definitions: FxHashMap<Reg, Computation>,
    replacements: FxHashMap<Reg, Atom>,
}

impl Known {
    fn replace(&self, atom: &mut Atom) {
        *atom = atom.reg().and_then(|reg| self.replacements.get(&reg).copied()).unwrap_or(*atom);
    }

    fn block(&mut self, block: &mut Block<DeviceOp>) {
        let mut own = Vec::new();
        block.retain_mut(|instr| {
            for nested in instr.blocks_mut() {
                descend(|| self.block(nested));
            }
            for operand in instr.atoms_mut() {
                self.replace(operand);
            }
            let Instr::Compute { dst, op, args } = instr else { return true };
            if args.iter().any(|arg| arg.reg().is_some_and(|reg| self.changing.contains(&reg))) {
                return true;
            }
            if op.operator() == Operator::AddNoWrap && args[..2].contains(&Atom::ZERO) {
                self.replacements.insert(*dst, args[usize::from(args[0] == Atom::ZERO)]);
                return false;
            }
            if let Some([start, whole]) = self.rejoined(*op, *args) {
                if start == Atom::ZERO {
                    self.replacements.insert(*dst, whole);
                    return false;
                }
                args[..2].copy_from_slice(&[start, whole]);
            }
            let commutes = matches!(op.operator(), Operator::AddNoWrap | Operator::MulNoWrap);
            let swapped = commutes.then(|| (*op, [args[1], args[0], args[2]]));
            if let Some(&holder) =
                [(*op, *args)].iter().chain(&swapped).find_map(|same| self.holders.get(same))
            {
                self.replacements.insert(*dst, holder.into());
                return false;
            }
            self.holders.insert((*op, *args), *dst);
            self.definitions.insert(*dst, (*op, *args));
            own.push((*op, *args));
            true
        });
        for computation in &own {
            self.holders.remove(computation);
        }
    }

    fn operands_of(&self, atom: Atom, operator: Operator) -> Option<[Atom; 2]> {
        let (op, [a, b, _]) = *self.definitions.get(&atom.reg()?)?;
        (op.operator() == operator).then_some([a, b])
    }

    /// `[start, whole]`, if this is `(start + part) + (whole - part)`.
    fn rejoined(&self, op: ScalarOp, [left, right, _]: [Atom; 3]) -> Option<[Atom; 2]> {
        if (op.operator(), op.ty()) != (Operator::AddNoWrap, PrimType::I64) {
            return None;
        }
        let [whole, part] = self.operands_of(right, Operator::SubNoWrap)?;
        if left == part {
            return Some([Atom::ZERO, whole]);
        }
        let [start, added] = self.operands_of(left, Operator::AddNoWrap)?;
        (added == part).then_some([start, whole])
    }
}
