//! Finds the kernels that a call may launch, so that they are compiled together and no others are.
//!
//! A program holds several versions of most kernels, and the arguments' sizes rule out all but one. This is only a
//! guess: a kernel that it misses is compiled at its launch.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_codegen::plan::{Atom, HostFuncId, HostOp, Instr, KernelId, Plan, Reg, RegionId, slot, walk};
use syncut_ir::descend;

struct Walk<'a> {
    plan: &'a Plan,
    scalars: &'a [u64],
    is_on_host: &'a dyn Fn(RegionId) -> bool,
    /// The registers that the call sets, with their values where those are known.
    values: FxHashMap<Reg, Option<u64>>,
    called: FxHashSet<HostFuncId>,
    kernels: BTreeSet<KernelId>,
}

/// `scalars` are the host's registers, at any time during the call of `func`.
pub(super) fn kernels(
    plan: &Plan,
    func: HostFuncId,
    scalars: &[u64],
    is_on_host: &dyn Fn(RegionId) -> bool,
) -> BTreeSet<KernelId> {
    let (values, called, kernels) = Default::default();
    let mut found = Walk { plan, scalars, is_on_host, values, called, kernels };
    found.function(func);
    found.kernels
}

impl Walk<'_> {
    fn get(&self, atom: Atom) -> Option<u64> {
        match atom {
            Atom::Const(value) => Some(value.bits()),
            Atom::Reg(reg) => self.values.get(&reg).copied().unwrap_or(Some(self.scalars[slot(reg)])),
        }
    }

    fn function(&mut self, id: HostFuncId) {
        if self.called.insert(id) {
            let body = &self.plan.host_funcs[id].body;
            self.values.extend(walk(body).flat_map(Instr::writes).map(|reg| (reg, None)));
            self.block(body);
        }
    }

    fn block(&mut self, code: &[Instr<HostOp>]) {
        for instr in code {
            descend(|| self.instr(instr));
        }
    }

    fn instr(&mut self, instr: &Instr<HostOp>) {
        match instr {
            Instr::Compute { dst, op, args } => {
                if let [Some(a), Some(b), Some(c)] = args.map(|arg| self.get(arg)) {
                    self.values.insert(*dst, Some(op.apply_bits(a, b, c)));
                }
            }
            Instr::If { arms, otherwise } => {
                for (condition, arm) in arms {
                    match self.get(*condition) {
                        Some(0) => {}
                        Some(_) => return self.block(arm),
                        None => self.block(arm),
                    }
                }
                self.block(otherwise);
            }
            Instr::Op(HostOp::Launch { kernel, .. }) => _ = self.kernels.insert(*kernel),
            Instr::Op(HostOp::Call(call)) => {
                self.values.extend(self.plan.host_funcs[call.func].params.iter().map(|&param| (param, None)));
                self.function(call.func);
            }
            Instr::Op(HostOp::Region { region, .. }) if !(self.is_on_host)(*region) => {}
            _ => {
                for nested in instr.blocks() {
                    self.block(nested);
                }
            }
        }
    }
}
