//! The time of a launch on a card, closely enough to tell the versions of a kernel apart.
//!
//! A launch is limited by one of three things: the instructions that all its warps issue, the bytes that they move, or the
//! time of one point, as often as the card must be filled. The versions of a kernel mostly differ in the last two, since
//! some have too few threads, and some have threads that each go through a row of their own.

use rustc_hash::FxHashMap;
use syncut_ir::{Operator, PrimType, ScalarOp, descend};

use super::{LIBRARY_FUNCTION, Sizes, TRIPS};
use crate::plan::{Atom, DeviceOp, Instr, Kernel, Plan, Reg, Schedule, Space, walk};

/// For each multiprocessor and nanosecond: the instructions of single threads, and the bytes.
const INSTRUCTIONS: f64 = 130.0;
const BYTES: f64 = 22.0;
/// The nanoseconds that a thread takes over an instruction, a barrier, and a load from near and from far.
const STEP: f64 = 1.5;
const BARRIER: f64 = 30.0;
const NEAR: f64 = 15.0;
const FAR: f64 = 250.0;
/// The iterations of a loop whose loads overlap, if it stores nothing.
const UNROLLED: f64 = 4.0;
/// The least that is moved for an element.
const SECTOR: f64 = 32.0;
const WARP: f64 = crate::Target::WARP as f64;
/// What one multiprocessor holds at once.
const THREADS: f64 = 1280.0;
const BLOCKS: f64 = 32.0;
const SHARED_BYTES: f64 = 200e3;

/// What some code costs one thread.
#[derive(Clone, Copy, Default)]
struct Cost {
    instructions: f64,
    bytes: f64,
    /// The nanoseconds that it takes with the card to itself: on its instructions, and waiting for loads.
    busy: f64,
    waiting: f64,
}

impl Cost {
    fn of(instructions: f64) -> Self {
        Self { instructions, busy: instructions * STEP, ..Self::default() }
    }

    /// Adds code that is run `often` in all, and so many times one after another.
    fn add(&mut self, other: Self, often: f64, in_turn: f64) {
        self.instructions += often * other.instructions;
        self.bytes += often * other.bytes;
        self.busy += in_turn * other.busy;
        self.waiting += in_turn * other.waiting;
    }
}

struct Walk<'a> {
    plan: &'a Plan,
    size: Sizes<'a>,
    /// How far apart a register's values are in neighbouring threads, if at all. A buffer is here if it is a thread's own,
    /// with the distance between their elements.
    strides: FxHashMap<Reg, f64>,
    /// The buffers in registers or in shared memory.
    near: Vec<Reg>,
    /// The threads in a block, at block level.
    threads: f64,
}

/// In nanoseconds, without what launching itself takes. `None` if its number of points is not known.
pub fn launch_time(plan: &Plan, kernel: &Kernel, size: Sizes<'_>) -> Option<f64> {
    let mut walk = Walk { plan, size, strides: FxHashMap::default(), near: Vec::new(), threads: 1.0 };
    let processors = plan.target.multiprocessors as f64;
    let (points, cost, at_once) = match &kernel.schedule {
        Schedule::Threads { index, count, body } => {
            walk.strides.insert(*index, 1.0);
            (size(*count)?, walk.block(body), THREADS)
        }
        Schedule::Blocks { count, threads, body, .. } => {
            walk.threads = (size(*threads)?.clamp(1.0, 1024.0) / WARP).ceil() * WARP;
            let fitting =
                SHARED_BYTES / size(kernel.block_bytes).unwrap_or(0.0).min(plan.target.shared_bytes as f64);
            let blocks = (THREADS / walk.threads).min(BLOCKS).min(fitting).floor().max(1.0);
            (size(*count)? * walk.threads, walk.block(body), blocks * walk.threads)
        }
        Schedule::Reduce(parts) | Schedule::Scan(parts) => {
            let (length, is_scan) = (size(parts.length)?, matches!(kernel.schedule, Schedule::Scan(_)));
            walk.strides.extend([(parts.position, 1.0), (parts.flat, 1.0)]);
            let mut cost = walk.block(&parts.element.body);
            if parts.matrices.is_some() {
                let mut product = Cost::of(1.0);
                product.add(cost, 1.0 / super::reuse(parts), 0.0);
                return Some(
                    size(parts.segments)? * length * product.instructions / INSTRUCTIONS / processors,
                );
            }
            // Its loads are batched.
            cost.waiting /= UNROLLED;
            let (combining, stores) = if is_scan { (3.0, 1.0) } else { (1.5, 1.0 / length.max(1.0)) };
            cost.add(walk.block(&parts.operator.body), combining, combining);
            cost.add(walk.block(&parts.store), stores, stores);
            (size(parts.segments)? * length, cost, THREADS)
        }
    };
    let rounds = (points / processors / at_once).max(points.min(1.0));
    let throughput = (cost.instructions / INSTRUCTIONS).max(cost.bytes / BYTES) * points / processors;
    Some(throughput.max(rounds * (cost.busy + cost.waiting)))
}

/// The instructions that an operation takes.
fn instructions(op: ScalarOp) -> f64 {
    let width = if op.ty() == PrimType::F64 { 2.0 } else { 1.0 };
    match op.operator() {
        Operator::FPow | Operator::Pow => 40.0 * width,
        _ if op.is_library_function() => LIBRARY_FUNCTION * width,
        Operator::FDiv => 10.0 * width,
        operator if operator.needs_nonzero_divisor() => 10.0,
        _ => width,
    }
}

impl Walk<'_> {
    fn stride(&self, atom: Atom) -> f64 {
        atom.reg().and_then(|reg| self.strides.get(&reg)).copied().unwrap_or(0.0)
    }

    fn stride_of(&self, op: ScalarOp, args: [Atom; 3]) -> f64 {
        use Operator::*;
        let ([a, b, c], known) =
            (args.map(|arg| self.stride(arg)), |at: usize| (self.size)(args[at]).unwrap_or(SECTOR));
        match op.operator() {
            Mul | MulNoWrap if b == 0.0 => a * known(1),
            Mul | MulNoWrap if a == 0.0 => b * known(0),
            UDiv | SDiv | SQuot | UDivSafe | SDivSafe | SQuotSafe if b == 0.0 => {
                if known(1) < WARP {
                    a / known(1).max(1.0)
                } else {
                    0.0
                }
            }
            _ => a.max(b).max(c),
        }
    }

    /// The cost of an access, whose loads the caller lets overlap.
    fn access(&self, buffer: Reg, position: Atom) -> Cost {
        let stride = self.strides.get(&buffer).copied().unwrap_or_else(|| self.stride(position));
        let element = self.plan.registers[buffer].element().bytes() as f64;
        match stride == 0.0 || self.near.contains(&buffer) {
            true => Cost { waiting: NEAR, ..Cost::of(2.0) },
            false => Cost { bytes: (stride * element).min(SECTOR), waiting: FAR, ..Cost::of(2.0) },
        }
    }

    fn block(&mut self, code: &[Instr<DeviceOp>]) -> Cost {
        // The loads between two stores are under way together.
        let (mut total, mut longest) = (Cost::default(), 0.0f64);
        for instr in code {
            let cost = descend(|| self.instr(instr));
            total.add(cost, 1.0, 1.0);
            match instr {
                Instr::Op(DeviceOp::Load { .. }) => {
                    total.waiting -= cost.waiting.min(longest);
                    longest = longest.max(cost.waiting);
                }
                Instr::Compute { .. } | Instr::Set { .. } => {}
                _ => longest = 0.0,
            }
        }
        total
    }

    fn instr(&mut self, instr: &Instr<DeviceOp>) -> Cost {
        let mut cost = Cost::of(1.0);
        match *instr {
            Instr::Compute { dst, op, args } => {
                self.strides.insert(dst, self.stride_of(op, args));
                cost = Cost::of(instructions(op));
            }
            Instr::Set { dst, src } => {
                self.near.extend(src.reg().filter(|src| self.near.contains(src)).map(|_| dst));
                self.strides
                    .extend(src.reg().and_then(|src| self.strides.get(&src)).map(|&stride| (dst, stride)));
                cost = Cost::default();
            }
            // A warp runs every arm that any of its threads takes, but mostly one arm has all the work.
            Instr::If { .. } => {
                let arms = instr.blocks().into_iter().map(|arm| self.block(arm));
                let longest = arms.max_by(|a, b| (a.busy + a.waiting).total_cmp(&(b.busy + b.waiting)));
                cost.add(longest.unwrap_or_default(), 1.0, 1.0);
            }
            Instr::For { count: trips, ref body, .. } | Instr::While { condition: trips, ref body, .. } => {
                let is_counted = matches!(instr, Instr::For { .. });
                let (trips, mut each) =
                    ((self.size)(trips).filter(|_| is_counted).unwrap_or(TRIPS), self.block(body));
                let only_loads =
                    |inner: &Instr<DeviceOp>| matches!(inner.op(), None | Some(DeviceOp::Load { .. }));
                each.waiting /= if is_counted && walk(body).all(only_loads) { UNROLLED } else { 1.0 };
                cost.add(each, trips, trips);
            }
            Instr::Check { .. } => {}
            Instr::Op(ref op) => return self.op(op),
        }
        cost
    }

    fn op(&mut self, op: &DeviceOp) -> Cost {
        let mut cost = Cost::of(1.0);
        match *op {
            DeviceOp::Load { dst, buffer, position } => {
                let varies = self.stride(position) > 0.0 || self.strides.contains_key(&buffer);
                self.strides.insert(dst, if varies { SECTOR } else { 0.0 });
                cost = self.access(buffer, position);
            }
            DeviceOp::Store { buffer, position, .. } => {
                cost = Cost { waiting: 0.0, ..self.access(buffer, position) }
            }
            DeviceOp::Atomic { buffer, position, .. } | DeviceOp::Exchange { buffer, position, .. } => {
                cost.add(self.access(buffer, position), 2.0, 1.0);
            }
            DeviceOp::Reserve { dst, space, .. } => match space {
                Space::Local | Space::Private { .. } | Space::Block { .. } => self.near.push(dst),
                Space::Thread { .. } | Space::Lanes { .. } => _ = self.strides.insert(dst, 1.0),
                Space::Heap { .. } => _ = self.strides.insert(dst, SECTOR),
            },
            DeviceOp::Locked { ref body, .. } => cost.add(self.block(body), 4.0, 4.0),
            // Only its own instructions, since following every call would take as long as making them.
            DeviceOp::Call(ref call) => {
                cost = Cost::of(walk(&self.plan.device_funcs[call.func].body).count() as f64)
            }
            DeviceOp::ParallelFor { index, count, ref body, .. } => {
                self.strides.insert(index, 1.0);
                let points = (self.size)(count).unwrap_or(self.threads);
                let mut each = self.block(body);
                // Idle lanes take their turn, but move nothing.
                let lanes = (points / WARP).ceil() * WARP;
                each.bytes *= points / lanes.max(1.0);
                cost.add(each, lanes / self.threads, (points / self.threads).ceil());
            }
            DeviceOp::Scan(ref scan) => {
                let points = (self.size)(scan.count).unwrap_or(self.threads);
                let steps = if points > WARP { 11.0 } else { 5.0 } * (points / self.threads).ceil();
                cost.add(self.block(&scan.operator.body), steps, steps);
                cost.add(
                    Cost { waiting: NEAR, ..Cost::of(2.0 + 2.0 * scan.arrays.len() as f64) },
                    steps,
                    steps,
                );
            }
            DeviceOp::Barrier => cost.waiting = BARRIER,
            DeviceOp::Trace { .. } => {}
        }
        cost
    }
}
