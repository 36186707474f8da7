//! Gives each block of a launch its own copy of a small accumulator, in shared memory.
//!
//! Updates of one line of device memory take turns, so the gradient of a few weights over millions of points would wait for
//! little else. Only the launcher knows how long a buffer is, so the same code serves with and without a copy.

use syncut_ir::Operator;

use super::code::Writer;
use super::geometry::{Capacity, Geometry};
use crate::plan::{Atom, DeviceOp, Instr, Kernel, Nesting, Plan, Reg, Schedule, walk};

/// The shared memory that all of a block's copies may take.
const MOST_BYTES: u64 = 8 << 10;
/// With fewer threads, the updates end sooner than the copies would be cleared and added up.
const LEAST_THREADS: u64 = 1 << 14;
/// A map's blocks then take several turns, so that there are fewer copies.
const WAVES: u64 = 4;

/// The buffers that a map only adds to.
pub(super) fn candidates(plan: &Plan, kernel: &Kernel) -> Vec<Reg> {
    use Operator::*;
    // A histogram has copies in its plan.
    if kernel.purpose != "segmap" || matches!(kernel.schedule, Schedule::Reduce(_) | Schedule::Scan(_)) {
        return Vec::new();
    }
    let is_sum = |instr: &Instr<DeviceOp>| match instr.op() {
        Some(DeviceOp::Atomic { op, .. }) => matches!(op.operator(), Add | AddNoWrap | FAdd),
        _ => false,
    };
    // A block that makes one update has nothing to add up.
    let is_lone = |op: &&DeviceOp| matches!(op, DeviceOp::ParallelFor { count: Atom::ONE, .. });
    let lone = kernel.schedule.ops().filter(is_lone).filter_map(Nesting::body).flat_map(|body| walk(body));
    let mut buffers = Vec::from_iter(kernel.params.iter().copied().filter(|&param| plan.is_buffer(param)));
    for read in kernel.schedule.instrs().filter(|instr| !is_sum(instr)).chain(lone).flat_map(Instr::reads) {
        buffers.retain(|&buffer| buffer != read);
    }
    buffers
}

/// Writes a member for each, which is one of the launch's words, and the functions that go through them.
pub(super) fn write_members(out: &mut Writer<'_>, buffers: &[Reg]) {
    let names = Vec::from_iter(buffers.iter().map(|&buffer| out.reg(buffer)));
    let calls =
        |function| Vec::from_iter(names.iter().map(|name| format!("{name}_tally.{function}({name})")));
    for name in &names {
        out.line(&format!("Tally {name}_tally;"));
    }
    if !names.is_empty() {
        out.line(&format!("DEVICE bool clear_tallies() const {{ return {}; }}", calls("clear").join(" | ")));
        out.line(&format!("DEVICE void hand_in_tallies() const {{ {}; }}", calls("hand_in").join(", ")));
    }
}

/// Adds the copies that pay to a launch. The `size` of a buffer is its length.
pub(super) fn place(
    plan: &Plan,
    kernel: &Kernel,
    buffers: &[Reg],
    size: &dyn Fn(Atom) -> u64,
    card: Capacity,
    shape: &mut Geometry,
) {
    let (blocks, threads_in_all) = match kernel.schedule {
        Schedule::Threads { count, .. } => (shape.blocks.min(WAVES * card.resident()), size(count)),
        _ => (shape.blocks, shape.blocks * shape.threads),
    };
    let limit = (shape.shared_bytes + MOST_BYTES).min(plan.target.shared_bytes as u64);
    for &buffer in buffers {
        let (length, start) = (size(buffer.into()), shape.shared_bytes.next_multiple_of(8));
        let end = start + length * plan.registers[buffer].element().bytes() as u64;
        let pays = threads_in_all >= LEAST_THREADS && 2 * length <= threads_in_all / blocks && end <= limit;
        shape.tallies.push(if pays { length << 32 | start } else { 0 });
        if pays {
            (shape.blocks, shape.shared_bytes) = (blocks, end);
        }
    }
}
