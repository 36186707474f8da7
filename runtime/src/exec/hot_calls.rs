//! Compiles the host functions that are called often and only compute, which is how recursion becomes native code.

use std::sync::Arc;

use syncut_codegen::plan::{Call, HostFuncId, HostOp, Plan, slot};
use syncut_ir::SideTable;
use syncut_native::NativeFunction;

use super::Executor;
use crate::device::Device;
use crate::error::RunResult;
use crate::jit::{Builds, Jit};
use crate::meter::Tracer;

/// Walking so many calls takes about as long as compiling.
const HOT_CALLS: u32 = 2_000;

#[derive(Clone, Copy)]
enum Heat {
    Calls(u32),
    Hot,
    /// It needs the executor.
    Never,
}

pub(super) struct HotCalls {
    heat: SideTable<HostFuncId, Heat>,
    code: Builds<HostFuncId, NativeFunction>,
}

impl HotCalls {
    pub fn new(jit: &Jit) -> Self {
        Self { heat: SideTable::default(), code: Builds::new(jit) }
    }
}

impl<D: Device> Executor<D> {
    /// Makes a call as native code, if its function has any. False if the call is still to be made.
    pub(super) fn call_natively(
        &mut self,
        plan: &Plan,
        call: &Call<HostOp>,
        trace: Tracer<'_>,
    ) -> RunResult<bool> {
        let Some(code) = self.native_function(call.func) else { return Ok(false) };
        let (args, depth) =
            (Vec::from_iter(call.args.iter().map(|&arg| self.registers.bits(arg))), self.depth + 1);
        let results = self.natively(plan, trace, |host| code.run(host, &args, depth))?;
        for (&reg, bits) in call.results.iter().zip(results) {
            self.registers.scalars[slot(reg)] = bits;
        }
        Ok(true)
    }

    fn native_function(&mut self, id: HostFuncId) -> Option<Arc<NativeFunction>> {
        let heat = self.hot_calls.heat.entry(id).or_insert_with(|| Heat::Calls(0));
        *heat = match *heat {
            Heat::Calls(calls @ ..HOT_CALLS) => Heat::Calls(calls + 1),
            Heat::Calls(_) if NativeFunction::only_computes(&self.plan, id) => Heat::Hot,
            Heat::Calls(_) => Heat::Never,
            settled => settled,
        };
        let Heat::Hot = heat else { return None };
        let recipe = || {
            let plan = self.plan.clone();
            move || NativeFunction::compile(&plan, id).map_err(super::hot_loops::refusal)
        };
        self.hot_calls.code.get(&id, self.need_of_native_code(), recipe).ok().flatten()
    }
}
