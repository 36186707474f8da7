//! Writes calls in device code.
//!
//! A function that calls itself does not recurse in C++, since a GPU thread's stack is small and running over it is
//! a fault. It pushes a frame onto a `CallStack` of its own and jumps to its start, and at its end it jumps back to
//! the call that the top frame names.

use std::cell::Cell;
use std::collections::BTreeSet;

use super::code::Writer;
use crate::plan::{Call, DeviceFuncId, DeviceOp, Recursion, Reg, Space, ops, slot};

/// What the recursive calls of a function share.
pub(super) struct Frames {
    /// Forgets the function's arrays on the heap, so that another call of it reserves its own.
    forget_arrays: String,
    /// How many of the calls have been written.
    calls: Cell<usize>,
}

/// Declares a function's stack, and marks its start.
pub(super) fn open_frames(out: &mut Writer<'_>, id: DeviceFuncId, recursions: &[&Recursion]) -> Frames {
    let saved: BTreeSet<Reg> = recursions.iter().flat_map(|recursion| &recursion.frame).copied().collect();
    let fields: String =
        saved.into_iter().map(|reg| format!(" {} {};", out.type_name(reg), out.reg(reg))).collect();
    let number = if recursions.len() <= 256 { "unsigned char" } else { "u32" };
    out.line(&format!("struct Frame {{{fields} {number} call; }};"));
    out.line("CallStack<Frame> stack;");
    out.line("enter:;");
    let mut forget_arrays = String::new();
    for op in ops(&out.plan.device_funcs[id].body) {
        if let DeviceOp::Reserve { dst, space: Space::Heap { .. }, .. } = *op {
            forget_arrays += &format!(" {}_room = -1;", out.reg(dst));
        }
    }
    Frames { forget_arrays, calls: Cell::new(0) }
}

/// At a function's end: goes back to the call that the top frame names, unless there is none.
pub(super) fn close_frames(out: &mut Writer<'_>, frames: &Frames) {
    for call in 0..frames.calls.get() {
        out.line(&format!("if (stack.depth > 0 && stack.top().call == {call}) goto returned_{call};"));
    }
    out.line("stack.finish(launch);");
}

pub(super) fn write_call(out: &mut Writer<'_>, call: &Call<DeviceOp>, frames: Option<&Frames>) {
    let args: Vec<_> = call.args.iter().map(|&arg| out.atom(arg)).collect();
    let results: Vec<_> = call.results.iter().map(|&result| out.reg(result)).collect();
    let (Some(recursion), Some(Frames { forget_arrays, calls })) = (&call.recursion, frames) else {
        let all: String = args.iter().chain(&results).map(|value| format!(", {value}")).collect();
        return out.line(&format!("if (!function_{}(launch, point{all})) return false;", slot(call.func)));
    };
    let number = calls.replace(calls.get() + 1);
    let saved: Vec<_> = recursion.frame.iter().map(|&reg| out.reg(reg)).collect();

    out.line(&format!("if (!stack.push(launch, point, {})) return false;", slot(recursion.too_deep)));
    out.line(&format!("stack.top().call = {number};"));
    for name in &saved {
        out.line(&format!("stack.top().{name} = {name};"));
    }
    let (mut taken, mut given) = (String::new(), String::new());
    for (position, (&param, arg)) in out.plan.device_funcs[call.func].params.iter().zip(&args).enumerate() {
        taken += &format!(" {} argument{position} = {arg};", out.type_name(param));
        given += &format!(" {} = argument{position};", out.reg(param));
    }
    out.line(&format!("{{{taken}{given} }}{forget_arrays}"));
    out.line("goto enter;");

    out.line(&format!("returned_{number}: stack.depth--;{forget_arrays}"));
    for name in &saved {
        out.line(&format!("{name} = stack.popped().{name};"));
    }
    for (position, name) in results.iter().enumerate() {
        out.line(&format!("{name} = out{position};"));
    }
}
