//! Compiles and runs a host function that only computes, with all that it calls. It may recurse.

use rustc_hash::FxHashSet;
use syncut_codegen::plan::{HostFuncId, HostOp, Instr, Plan, Reg, ops, regs, slot, walk};

use crate::abi::frame;
use crate::code::{Code, CompileError};
use crate::emit;
use crate::worker::{Host, Stop, Worker};

/// A host function as native code.
pub struct NativeFunction {
    code: Code,
    /// The registers from outside the functions that they read.
    constants: Vec<Reg>,
    params: usize,
    results: usize,
}

/// A function, and then the others that it may come to call.
fn family(plan: &Plan, id: HostFuncId) -> Vec<HostFuncId> {
    let others = plan.callees(&plan.host_funcs[id].body).into_iter().filter(|&other| other != id);
    [id].into_iter().chain(others).collect()
}

impl NativeFunction {
    /// Whether a function, with all that it calls, needs neither buffers nor the device.
    pub fn only_computes(plan: &Plan, id: HostFuncId) -> bool {
        family(plan, id).into_iter().map(|id| &plan.host_funcs[id]).all(|func| {
            let mentioned = walk(&func.body).flat_map(Instr::reads).chain(regs(func.results.iter().copied()));
            ops(&func.body).all(|op| matches!(op, HostOp::Call(_)))
                && !mentioned.chain(func.params.iter().copied()).any(|reg| plan.is_buffer(reg))
        })
    }

    /// A function that [`Self::only_computes`]. It asks the host now and then whether it may go on.
    ///
    /// # Errors
    /// If this machine can run no new code.
    pub fn compile(plan: &Plan, id: HostFuncId) -> Result<Self, CompileError> {
        assert!(Self::only_computes(plan, id));
        let (family, mut own, mut constants) = (family(plan, id), FxHashSet::default(), Vec::new());
        for func in family.iter().map(|&id| &plan.host_funcs[id]) {
            own.extend(walk(&func.body).flat_map(Instr::writes).chain(func.params.iter().copied()));
            constants
                .extend(walk(&func.body).flat_map(Instr::reads).chain(regs(func.results.iter().copied())));
        }
        constants.retain(|&reg| own.insert(reg));
        let code = Code::new(Vec::new(), |b| emit::host_functions(b, plan, &family, &constants))?;
        let func = &plan.host_funcs[id];
        Ok(Self { code, constants, params: func.params.len(), results: func.results.len() })
    }

    /// Calls it, with `depth` calls in progress once it has started. Scalars are in the form of `Scalar::bits`.
    ///
    /// # Errors
    /// A check that failed, or the host's wish to stop.
    pub fn run(&self, host: &mut dyn Host, args: &[u64], depth: usize) -> Result<Vec<u64>, Stop> {
        let constants = Vec::from_iter(self.constants.iter().map(|&reg| host.scalars()[slot(reg)]));
        let mut words = vec![0; frame::WORDS + self.params.max(self.results)];
        words[frame::CONSTANTS] = constants.as_ptr() as u64;
        words[frame::WORDS..][..self.params].copy_from_slice(args);
        let mut worker = Worker::default();
        (worker.host, worker.running, worker.depth) = (Some((host, 0)), Some(self.code.entry), depth);
        // SAFETY: the words are those of the first function, with room for its results.
        unsafe { worker.run(self.code.entry, words.as_mut_ptr()) }?;
        Ok(words[frame::WORDS..][..self.results].into())
    }
}
