//! Compiles the host loops that do much arithmetic to native code, and switches to that between two iterations.

use std::sync::Arc;

use syncut_codegen::plan::{HostOp, Instr, LoopId, Plan};
use syncut_ir::SideTable;
use syncut_native::{Host, NativeLoop, Stop};

use super::Executor;
use crate::device::Device;
use crate::error::{RunError, RunResult, failure};
use crate::meter::Tracer;

/// What compiling costs, in instructions walked: for a loop, and for each instruction in it.
const HEAT_PER_LOOP: i64 = 20_000;
const HEAT_PER_INSTRUCTION: i64 = 1_000;
/// A loop gains little unless it has this much arithmetic for each launch or transfer.
const INSTRUCTIONS_PER_OPERATION: i64 = 32;

#[derive(Default)]
pub(super) struct HotLoops {
    /// Goes up with each instruction that is walked, and down with each operation.
    heat: i64,
    loops: SideTable<LoopId, Loop>,
}

struct Loop {
    /// The heat that it lacks to be worth compiling.
    cold: i64,
    has_operations: bool,
    /// For while no kernel may fail, and for while one may. `Some(None)` if it could not be compiled.
    code: [Option<Option<Arc<NativeLoop>>>; 2],
}

impl HotLoops {
    pub fn note(&mut self, instr: &Instr<HostOp>) {
        let gain = match instr.op() {
            None | Some(HostOp::Call(_)) => 1,
            Some(_) => -INSTRUCTIONS_PER_OPERATION,
        };
        self.heat = self.heat.wrapping_add(gain);
    }
}

/// The executor, as a native loop sees it.
struct Around<'a, 't, D: Device> {
    executor: &'a mut Executor<D>,
    plan: &'a Plan,
    trace: Tracer<'t>,
    error: Option<RunError>,
}

impl<D: Device> Host for Around<'_, '_, D> {
    fn scalars(&mut self) -> &mut [u64] {
        &mut self.executor.registers.scalars
    }

    fn step(&mut self, instr: &Instr<HostOp>) -> bool {
        self.error = self.executor.instr(self.plan, instr, self.trace).err();
        self.error.is_none()
    }

    fn may_go_on(&mut self) -> bool {
        self.error = self.executor.meter.stop_if_failed(self.trace).err();
        self.error.is_none()
    }
}

impl<D: Device> Executor<D> {
    /// Walks a loop until it is hot, and runs the rest as native code.
    pub(super) fn run_loop(
        &mut self,
        plan: &Plan,
        id: LoopId,
        looping: &Instr<HostOp>,
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        let mut heat = self.hot_loops.heat;
        let ends = |this: &mut Self, trace: Tracer<'_>| {
            let gained = this.hot_loops.heat.wrapping_sub(std::mem::replace(&mut heat, this.hot_loops.heat));
            let Some(code) = this.native_code(plan, id, looping, gained + 1) else { return Ok(false) };
            let mut around = Around { executor: this, plan, trace, error: None };
            match code.run(&mut around) {
                Ok(()) => Ok(true),
                Err(Stop::Failed(message, values)) => Err(failure(plan, message, &values)),
                Err(_) => {
                    Err(around.error.expect("host code touches no memory, so the executor has stopped it"))
                }
            }
        };
        self.looping(plan, looping, trace, ends).map(drop)
    }

    fn native_code(
        &mut self,
        plan: &Plan,
        id: LoopId,
        looping: &Instr<HostOp>,
        heat: i64,
    ) -> Option<Arc<NativeLoop>> {
        let known = self.hot_loops.loops.entry(id).or_insert_with(|| Loop {
            cold: HEAT_PER_LOOP + HEAT_PER_INSTRUCTION * looping.tree().count() as i64,
            has_operations: !looping.is_scalar(),
            code: [None, None],
        });
        if known.cold > 0 {
            known.cold = known.cold.saturating_sub(heat.saturating_mul(self.habits.repeats.max(1) as i64));
        }
        // A trial must see each comparison that chooses a kernel.
        if known.cold > 0 || (known.has_operations && self.trial.is_some()) {
            return None;
        }
        let may_fail = self.meter.may_fail();
        let compile =
            || NativeLoop::compile(plan, looping, may_fail).inspect_err(|error| log::warn!("{error}"));
        known.code[usize::from(may_fail)].get_or_insert_with(|| compile().ok().map(Into::into)).clone()
    }
}
