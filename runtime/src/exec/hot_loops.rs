//! Compiles the host loops that do much arithmetic to native code, and switches to that between two iterations.

use std::sync::Arc;

use syncut_codegen::plan::{HostOp, Instr, LoopId, Plan};
use syncut_ir::SideTable;
use syncut_native::{CompileError, Host, NativeLoop, Stop};

use super::Executor;
use crate::config::Compiling;
use crate::device::Device;
use crate::error::{RunError, RunResult, failure};
use crate::jit::{Builds, Jit, Need};
use crate::meter::Tracer;

/// What compiling costs, in instructions walked: for a loop, and for each instruction in it.
const HEAT_PER_LOOP: i64 = 20_000;
const HEAT_PER_INSTRUCTION: i64 = 1_000;
/// A loop gains little unless it has this much arithmetic for each launch or transfer.
const INSTRUCTIONS_PER_OPERATION: i64 = 32;

pub(super) struct HotLoops {
    /// Goes up with each instruction that is walked, and down with each operation.
    heat: i64,
    /// The heat that each loop lacks to be worth compiling.
    cold: SideTable<LoopId, i64>,
    /// By whether a failure or an interrupt may stop it.
    code: Builds<(LoopId, bool), NativeLoop>,
}

impl HotLoops {
    pub fn new(jit: &Jit) -> Self {
        Self { heat: 0, cold: SideTable::default(), code: Builds::new(jit) }
    }

    pub fn note(&mut self, instr: &Instr<HostOp>) {
        let gain = match instr.op() {
            None | Some(HostOp::Call(_)) => 1,
            Some(_) => -INSTRUCTIONS_PER_OPERATION,
        };
        self.heat = self.heat.wrapping_add(gain);
    }
}

/// The executor goes on without the code, so only the log tells of this.
pub(super) fn refusal(error: CompileError) -> RunError {
    log::warn!("{error}");
    RunError::Request(error.to_string())
}

/// The executor, as native code sees it.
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
        self.error = self.executor.may_go_on(self.trace).err();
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
            let Some(code) = this.native_code(id, looping, gained + 1) else { return Ok(false) };
            this.natively(plan, trace, |host| code.run(host)).map(|()| true)
        };
        self.looping(plan, looping, trace, ends).map(drop)
    }

    /// Runs native code that calls this executor back.
    pub(super) fn natively<T>(
        &mut self,
        plan: &Plan,
        trace: Tracer<'_>,
        run: impl FnOnce(&mut dyn Host) -> Result<T, Stop>,
    ) -> RunResult<T> {
        let mut around = Around { executor: self, plan, trace, error: None };
        run(&mut around).map_err(|stop| match stop {
            Stop::Failed(message, values) => failure(plan, message, &values),
            _ => around.error.expect("host code touches no memory, so the executor has stopped it"),
        })
    }

    pub(super) fn need_of_native_code(&self) -> Need {
        if self.settings.compiling == Compiling::Background { Need::Soon } else { Need::Now }
    }

    fn native_code(&mut self, id: LoopId, looping: &Instr<HostOp>, heat: i64) -> Option<Arc<NativeLoop>> {
        let cost = || HEAT_PER_LOOP + HEAT_PER_INSTRUCTION * looping.tree().count() as i64;
        let cold = self.hot_loops.cold.entry(id).or_insert_with(cost);
        *cold = if *cold > 0 { cold.saturating_sub(heat) } else { 0 };
        if *cold > 0 {
            return None;
        }
        let may_stop = self.meter.may_fail() || self.interrupt.is_some();
        let recipe = || {
            let (plan, looping) = (self.plan.clone(), looping.clone());
            move || NativeLoop::compile(&plan, &looping, may_stop).map_err(refusal)
        };
        self.hot_loops.code.get(&(id, may_stop), self.need_of_native_code(), recipe).ok().flatten()
    }
}
