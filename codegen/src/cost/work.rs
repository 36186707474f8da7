//! The instructions and the bytes of one point of a kernel.

use syncut_ir::descend;

use super::{LIBRARY_FUNCTION, Sizes, TRIPS};
use crate::plan::{Atom, DeviceOp, Instr, Kernel, Plan, Region, Schedule, walk};

/// The instructions that a card runs in the time in which it moves a byte.
const INSTRUCTIONS_PER_BYTE: f64 = 4.0;
/// The share of a thread's accesses in a loop that goes to memory. Its neighbours mostly read the same.
const MISSES_IN_LOOP: f64 = 0.25;
/// The share of a thread's instructions that must wait for the one before.
const DEPENDENT: f64 = 0.5;
/// How often each thread of a warp applies the operator in a scan.
const SHUFFLES: f64 = 5.0;

/// What one point of a kernel does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    instructions: f64,
    bytes: f64,
    /// The instructions of its busiest thread.
    in_sequence: f64,
}

impl Work {
    /// That of one of a kernel's points.
    pub fn of(kernel: &Kernel, plan: &Plan, size: Sizes<'_>) -> Self {
        let mut work = Self::default();
        let each = |share| Self { instructions: share, bytes: share, in_sequence: 1.0 };
        match &kernel.schedule {
            Schedule::Reduce(parts) => {
                work.add(&parts.element.body, each(1.0 / super::reuse(parts)), plan, size);
                work.add(&parts.operator.body, each(1.0), plan, size);
                work.add(&parts.store, each(1.0 / size(parts.length).unwrap_or(TRIPS).max(1.0)), plan, size);
            }
            other => {
                for code in other.blocks() {
                    work.add(code, each(1.0), plan, size);
                }
            }
        }
        work
    }

    /// The points of a kernel that is being launched, and what each does.
    pub fn of_launch(kernel: &Kernel, plan: &Plan, size: impl Fn(Atom) -> u64) -> (f64, Self) {
        let size =
            |atom: Atom| atom.reg().is_none_or(|reg| kernel.params.contains(&reg)).then(|| size(atom) as f64);
        (Self::points(kernel, &size).unwrap_or(0.0), Self::of(kernel, plan, &size))
    }

    /// Its instructions.
    pub fn instructions(self) -> f64 {
        self.instructions
    }

    /// How many points a kernel has, if that is known.
    pub fn points(kernel: &Kernel, size: &dyn Fn(Atom) -> Option<f64>) -> Option<f64> {
        match &kernel.schedule {
            Schedule::Threads { count, .. } | Schedule::Blocks { count, .. } => size(*count),
            Schedule::Reduce(parts) | Schedule::Scan(parts) => {
                Some(size(parts.segments)? * size(parts.length)?)
            }
        }
    }

    /// Adds some code, of which each instruction and each byte counts as much as `weight` says.
    fn add(
        &mut self,
        code: &[Instr<DeviceOp>],
        weight: Self,
        plan: &Plan,
        size: &dyn Fn(Atom) -> Option<f64>,
    ) {
        let scaled = |all: f64, bytes: f64, own: f64| Self {
            instructions: weight.instructions * all,
            bytes: weight.bytes * all * bytes,
            in_sequence: weight.in_sequence * own,
        };
        for instr in code {
            self.instructions += weight.instructions;
            self.in_sequence += weight.in_sequence;
            let inside = match *instr {
                Instr::Op(
                    DeviceOp::Load { buffer, .. }
                    | DeviceOp::Store { buffer, .. }
                    | DeviceOp::Atomic { buffer, .. },
                ) => {
                    self.bytes += weight.bytes * plan.registers[buffer].element().bytes() as f64;
                    continue;
                }
                Instr::Compute { op, .. } if op.is_library_function() => {
                    self.instructions += weight.instructions * LIBRARY_FUNCTION;
                    continue;
                }
                Instr::For { count, .. } => {
                    let trips = size(count).unwrap_or(TRIPS);
                    scaled(trips, MISSES_IN_LOOP, trips)
                }
                // Only its own instructions, since following every call would take as long as making them.
                Instr::Op(DeviceOp::Call(ref call)) => {
                    let size = walk(&plan.device_funcs[call.func].body).count() as f64;
                    self.instructions += weight.instructions * size;
                    self.in_sequence += weight.in_sequence * size;
                    continue;
                }
                Instr::While { .. } => scaled(TRIPS, MISSES_IN_LOOP, TRIPS),
                Instr::Op(DeviceOp::ParallelFor { count, .. }) => {
                    let threads = Region::THREADS as f64;
                    let points = size(count).unwrap_or(threads);
                    scaled(points, 1.0, (points / threads).ceil())
                }
                Instr::Op(DeviceOp::Scan(ref scan)) => {
                    let points = size(scan.count).unwrap_or(Region::THREADS as f64);
                    scaled(points * SHUFFLES, 1.0, 2.0 * SHUFFLES)
                }
                _ => weight,
            };
            for nested in instr.blocks() {
                descend(|| self.add(nested, inside, plan, size));
            }
        }
    }

    /// The nanoseconds for some points, if they keep the whole card busy. Its `bandwidth` is in GB/s.
    pub fn throughput(self, points: f64, bandwidth: f64) -> f64 {
        points * (self.bytes + self.instructions / INSTRUCTIONS_PER_BYTE) / bandwidth
    }

    /// The instructions of a point that must each wait for the one before.
    pub fn depth(self) -> f64 {
        DEPENDENT * self.in_sequence
    }
}
