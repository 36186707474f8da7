//! Compiles and runs a loop of host code.

use rustc_hash::FxHashSet;
use syncut_codegen::plan::{Call, HostFuncId, HostOp, Instr, Plan, Reg, regs, walk};
use syncut_ir::descend;

use crate::code::{Code, CompileError};
use crate::emit;
use crate::worker::{Host, Stop, Worker};

/// The most instructions that calls add to a loop.
const MOST_INLINED: usize = 4096;

/// A host loop as native code. It does the arithmetic and the control flow, and leaves the rest to a [`Host`].
pub struct NativeLoop {
    code: Code,
    /// The code has the addresses of instructions in here.
    _source: Box<Instr<HostOp>>,
    registers: usize,
}

impl NativeLoop {
    /// It asks the host every few thousand iterations whether it may go on, if something `may_stop` it or it could launch a kernel.
    ///
    /// # Errors
    /// If this machine can run no new code.
    pub fn compile(plan: &Plan, looping: &Instr<HostOp>, may_stop: bool) -> Result<Self, CompileError> {
        let (mut source, mut inliner) =
            (Box::new(looping.clone()), Inliner { plan, room: MOST_INLINED, inlined: FxHashSet::default() });
        inliner.inside(&mut source);
        let (outside, polls) =
            (mentioned_outside(plan, looping, &inliner.inlined), may_stop || !source.is_scalar());
        let code = Code::new(Vec::new(), |b| emit::host_loop(b, plan, &source, &outside, polls))?;
        Ok(Self { code, _source: source, registers: plan.registers.len() })
    }

    /// Runs it from the start of an iteration to its end. The index of a counted loop says which iteration that is.
    ///
    /// # Errors
    /// A check that failed, or the host's wish to stop.
    pub fn run(&self, host: &mut dyn Host) -> Result<(), Stop> {
        let (scalars, mut worker) = (host.scalars()[..self.registers].as_mut_ptr(), Worker::default());
        worker.host = Some((host, self.registers));
        // SAFETY: there is a word for each register, and the code takes their address anew after each call of the host.
        unsafe { worker.run(self.code.entry, scalars) }
    }
}

/// Puts the code of functions that only compute in place of their calls.
struct Inliner<'a> {
    plan: &'a Plan,
    room: usize,
    inlined: FxHashSet<HostFuncId>,
}

impl Inliner<'_> {
    fn inside(&mut self, instr: &mut Instr<HostOp>) {
        // The host runs an operation whole, with any code that it holds.
        if instr.op().is_some() {
            return;
        }
        for block in instr.blocks_mut() {
            for mut instr in std::mem::take(block) {
                match instr {
                    Instr::Op(HostOp::Call(ref call)) if self.fits(call) => {
                        block.push(descend(|| self.expand(call)))
                    }
                    _ => {
                        descend(|| self.inside(&mut instr));
                        block.push(instr);
                    }
                }
            }
        }
    }

    fn fits(&self, call: &Call<HostOp>) -> bool {
        let func = &self.plan.host_funcs[call.func];
        let only_computes = |instr: &Instr<HostOp>| match instr {
            Instr::Op(HostOp::Call(call)) => call.recursion.is_none(),
            _ => instr.op().is_none(),
        };
        call.recursion.is_none()
            && walk(&func.body).count() < self.room
            && walk(&func.body).all(only_computes)
            && !func.params.iter().chain(&call.results).any(|&reg| self.plan.is_buffer(reg))
    }

    fn expand(&mut self, call: &Call<HostOp>) -> Instr<HostOp> {
        let func = &self.plan.host_funcs[call.func];
        self.room -= walk(&func.body).count() + 1;
        self.inlined.insert(call.func);
        let set = |(&dst, &src)| Instr::Set { dst, src };
        let (before, after) =
            (func.params.iter().zip(&call.args).map(set), call.results.iter().zip(&func.results).map(set));
        let mut whole = Instr::If {
            arms: Vec::new(),
            otherwise: before.chain(func.body.iter().cloned()).chain(after).collect(),
        };
        self.inside(&mut whole);
        whole
    }
}

/// The registers that other host code reads or sets. Those of a function that is inlined hold nothing between its calls.
fn mentioned_outside(
    plan: &Plan,
    looping: &Instr<HostOp>,
    inlined: &FxHashSet<HostFuncId>,
) -> FxHashSet<Reg> {
    let (mut mentioned, mut pending) = (FxHashSet::default(), vec![&plan.setup]);
    for (_, func) in plan.host_funcs.iter().filter(|(id, _)| !inlined.contains(id)) {
        mentioned.extend(regs(func.results.iter().copied()).chain(func.params.iter().copied()));
        pending.push(&func.body);
    }
    while let Some(code) = pending.pop() {
        for instr in code.iter().filter(|instr| instr.loop_id() != looping.loop_id()) {
            mentioned.extend(instr.reads().chain(instr.writes()));
            pending.extend(instr.blocks());
        }
    }
    mentioned
}
