//! Writes device functions.

use rustc_hash::FxHashSet;
use syncut_ir::{CALL_DEPTH_LIMIT, descend};

use super::calls::{close_frames, open_frames};
use super::code::Writer;
use super::device::{Surroundings, declare};
use crate::plan::{Calls, DeviceFuncId, DeviceOp, Plan, ops, slot};

/// The functions that a translation unit has.
#[derive(Default)]
pub(super) struct DeviceFuncs(FxHashSet<DeviceFuncId>);

impl DeviceFuncs {
    /// Adds those that some operations call and the text lacks, each after its own callees.
    pub fn write_callees<'a>(
        &mut self,
        plan: &'a Plan,
        callers: impl Iterator<Item = &'a DeviceOp>,
        text: &mut String,
    ) {
        for call in callers.filter_map(Calls::call) {
            if self.0.is_empty() {
                *text += &format!(
                    "\nconstexpr i64 CALL_DEPTH_LIMIT = {CALL_DEPTH_LIMIT};\n\n{}",
                    include_str!("calls.cuh")
                );
            }
            if self.0.insert(call.func) {
                descend(|| self.write_callees(plan, ops(&plan.device_funcs[call.func].body), text));
                *text += &function(plan, call.func);
            }
        }
    }
}

fn function(plan: &Plan, id: DeviceFuncId) -> String {
    let func = &plan.device_funcs[id];
    let mut out = Writer::for_threads(plan, func.is_exact, 0);
    let mut params: String =
        func.params.iter().map(|&reg| format!(", {} {}", out.type_name(reg), out.reg(reg))).collect();
    for (position, &result) in func.results.iter().enumerate() {
        params += &format!(", {}& out{position}", out.type_name(result));
    }
    out.open(&format!(
        "\nstatic __device__ __noinline__ bool function_{}(const Launch launch, i64 point{params}) {{",
        slot(id)
    ));
    declare(&mut out, &func.body, &func.params, false);
    let recursions: Vec<_> = ops(&func.body).filter_map(Calls::recursion).collect();
    let frames = (!recursions.is_empty()).then(|| open_frames(&mut out, id, &recursions));
    Surroundings::in_func(frames.as_ref()).statements(&mut out, &func.body);
    for (position, &result) in func.results.iter().enumerate() {
        let line = format!("out{position} = {};", out.atom(result));
        out.line(&line);
    }
    if let Some(frames) = &frames {
        close_frames(&mut out, frames);
    }
    out.line("return true;");
    out.close("}");
    out.finish()
}
