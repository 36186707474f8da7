//! Compiles the host loops that do much arithmetic to native code, and switches to that between two iterations.

use std::sync::Arc;

use syncut_codegen::plan::{HostOp, Instr, LoopId, Plan};
use syncut_ir::SideTable;
use syncut_native::{Host, NativeLoop, Stop};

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

    fn native_code(&mut self, id: LoopId, looping: &Instr<HostOp>, heat: i64) -> Option<Arc<NativeLoop>> {
        let cost = || HEAT_PER_LOOP + HEAT_PER_INSTRUCTION * looping.tree().count() as i64;
        let cold = self.hot_loops.cold.entry(id).or_insert_with(cost);
        *cold = if *cold > 0 { cold.saturating_sub(heat) } else { 0 };
        if *cold > 0 {
            return None;
        }
        let (may_stop, waits) = (
            self.meter.may_fail() || self.interrupt.is_some(),
            self.settings.compiling != Compiling::Background,
        );
        let recipe = || {
            let (plan, looping) = (self.plan.clone(), looping.clone());
            move || {
                let code =
                    NativeLoop::compile(&plan, &looping, may_stop).inspect_err(|error| log::warn!("{error}"));
                code.map_err(|error| RunError::Request(error.to_string()))
            }
        };
        self.hot_loops
            .code
            .get(&(id, may_stop), if waits { Need::Now } else { Need::Soon }, recipe)
            .ok()
            .flatten()
    }
}
