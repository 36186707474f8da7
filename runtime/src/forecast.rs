//! Looks through a region with the values at hand, to size its arena and to tell whether it will pay.
//!
//! A persistent kernel saves launches and syncs, but has a quarter or half of the threads that a kernel of its
//! own can have, so it loses on phases that are limited by bandwidth or arithmetic. A graph mostly loses less,
//! and saves less.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use syncut_codegen::cuda::abi;
use syncut_codegen::plan::{
    AllocationId, Atom, HostReason, Instr, Kernel, Plan, Reached, Reg, Region, RegionOp, Schedule, Shape,
};
use syncut_ir::{Operator, descend};

use crate::MachineProfile;
use crate::machine::{TRIPS, Work};
use crate::supply::Supply;

/// A size that depends on data, as a share of the largest around it: the iterations of a search or a selection
/// mostly share the elements among them. Too small a guess also costs far less than too large a one.
const KEPT: f64 = 1.0 / TRIPS;
/// Bounds on the room for arrays whose sizes depend on data.
const SPARE_BYTES: std::ops::RangeInclusive<u64> = 4 << 20..=32 << 20;
/// An arena does not reuse what such arrays have outgrown. If they might take more, only a trial runs the region.
const MOST_SPARE_BYTES: u64 = 256 << 20;
/// How many times as long as the best a shape may be expected to take, and still turn out to be the best.
const LARGEST_ERROR: f64 = 1.75;

/// A small team's arrays stay in the cache, so each of its multiprocessors needs this share of the usual time.
const SMALL_TEAM_TIME: f64 = 0.3;

/// The share of a kernel's time that it is expected to lose in a region. The figures are rounded from runs on
/// an H200 of large inputs in each shape.
pub(crate) fn loss(kernel: &Kernel, points: f64, shape: Shape, plan: &Plan) -> f64 {
    let target = &plan.target;
    let is_unrolled =
        || kernel.schedule.instrs().any(|instr| matches!(instr, Instr::For { count: Atom::Const(_), .. }));
    let (losses, threads) = match &kernel.schedule {
        // A small block leaves threads idle, and has no other blocks to hide its barriers behind.
        Schedule::Blocks { threads, .. } if threads.known().is_none_or(|own| own < Region::THREADS) => {
            ([3.0, 2.0, 0.25], Region::THREADS as f64)
        }
        Schedule::Blocks { .. } => ([0.45, 0.05, 0.05], Region::THREADS as f64),
        Schedule::Threads { .. } => ([0.45, 0.05, 0.05], 1.0),
        Schedule::Scan(_) if kernel.is_repeatable_scan(plan) => ([0.8, 0.4, 0.4], 1.0),
        // A graph leaves such a scan to one block. The rest need their registers, which a wide kernel is short of.
        Schedule::Scan(_) => ([0.8, 1.2, target.multiprocessors as f64], 1.0),
        Schedule::Reduce(parts) if parts.segments != Atom::ONE => ([0.1, 0.5, 1.0], 1.0),
        Schedule::Reduce(_) if is_unrolled() => ([0.1, 0.5, 0.1], 1.0),
        Schedule::Reduce(_) => ([0.3, 0.05, 0.05], 1.0),
    };
    let [narrow, wide, graph] = losses;
    let share =
        |blocks: u32| (1.0 + narrow) * SMALL_TEAM_TIME * target.multiprocessors as f64 / f64::from(blocks);
    match shape {
        Shape::Block => share(1),
        Shape::Cluster => share(abi::SMALL_TEAM),
        // With no more points than a narrow kernel has threads, each has its own.
        _ if points * threads <= (target.multiprocessors * Region::THREADS) as f64 => 0.0,
        Shape::Narrow => narrow,
        Shape::Wide => wide,
        Shape::Graph => graph,
    }
}

pub(crate) struct Forecast {
    /// The nanoseconds that it is expected to take in each shape, and on the host.
    times: [f64; Shape::ALL.len()],
    host_time: f64,
    /// Whether arrays of changing sizes may take far more memory than on the host, or make it wait more.
    may_overflow: bool,
    pub arena_bytes: u64,
    /// As in [`crate::device::Entry`].
    pub supply: Arc<Supply>,
    pub may_outgrow: bool,
    /// Programs hold several versions of a kernel, and the sizes mostly rule out all but one.
    pub reached: Reached,
}

impl Forecast {
    pub fn time(&self, shape: Shape) -> f64 {
        self.times[shape as usize]
    }

    /// Why the host should run the region, rather than the device in this shape.
    pub fn objection(&self, shape: Shape) -> Option<HostReason> {
        if self.time(shape) >= self.host_time {
            return Some(HostReason::NoGain);
        }
        self.may_overflow.then_some(HostReason::Memory)
    }

    /// Whether a shape is near enough to the best to be measured.
    pub fn is_plausible(&self, shape: Shape) -> bool {
        // What a small team does is mostly waiting, which the forecast knows least about.
        let error = if shape < Shape::Narrow { 2.0 * LARGEST_ERROR } else { LARGEST_ERROR };
        self.time(shape) <= error * self.times.into_iter().fold(self.host_time, f64::min)
    }
}

#[derive(Clone, Copy)]
struct Guess {
    bits: u64,
    /// Otherwise it is only one value that it may have, such as that of the first iteration.
    is_exact: bool,
}

struct Walk<'a> {
    plan: &'a Plan,
    region: &'a Region,
    machine: &'a MachineProfile,
    values: FxHashMap<Reg, Guess>,
    /// The elements in the largest array that the region is given, or makes with a known size.
    largest: u64,
    /// The points of the largest phase so far.
    widest: Option<f64>,
    times: [f64; Shape::ALL.len()],
    host_time: f64,
    has_reads: bool,
    /// The bytes that arrays of changing sizes would take if each grew by its first size in every iteration.
    growth: f64,
    reached: Reached,
    certain: BTreeMap<AllocationId, u64>,
    spare_bytes: u64,
}

/// `scalars` are the region's scalar inputs, and `largest` is the length of its longest buffer.
pub(crate) fn of(
    plan: &Plan,
    region: &Region,
    machine: &MachineProfile,
    scalars: impl Iterator<Item = (Reg, u64)>,
    largest: u64,
) -> Forecast {
    let values = scalars.map(|(reg, bits)| (reg, Guess { bits, is_exact: true })).collect();
    let mut walk = Walk {
        plan,
        region,
        machine,
        values,
        largest,
        widest: None,
        // The region is a launch and a sync itself.
        times: [machine.launch + machine.read; Shape::ALL.len()],
        host_time: 0.0,
        has_reads: false,
        growth: 0.0,
        reached: Reached::new(),
        certain: BTreeMap::new(),
        spare_bytes: 0,
    };
    walk.block(&region.body, 1.0);
    // A loop with no read to save must not wait for room either.
    let growth = if walk.has_reads { 0 } else { walk.growth as u64 };
    let spare = match walk.spare_bytes.max(growth) {
        0 => 0,
        bytes => bytes.clamp(*SPARE_BYTES.start(), *SPARE_BYTES.end()),
    };
    let supply = Supply::new(plan, region, walk.certain);
    let arena_bytes = supply.bytes().saturating_add(spare).min(abi::LARGEST_ARRAY);
    Forecast {
        times: walk.times,
        host_time: walk.host_time,
        may_overflow: walk.spare_bytes > MOST_SPARE_BYTES || growth > *SPARE_BYTES.end(),
        reached: walk.reached,
        supply: supply.into(),
        may_outgrow: walk.spare_bytes > 0,
        arena_bytes,
    }
}

impl Walk<'_> {
    fn get(&self, atom: Atom) -> Option<Guess> {
        match atom {
            Atom::Reg(reg) => self.values.get(&reg).copied(),
            Atom::Const(value) => Some(Guess { bits: value.bits(), is_exact: true }),
        }
    }

    fn set(&mut self, reg: Reg, guess: Option<Guess>) {
        match guess {
            Some(guess) => self.values.insert(reg, guess),
            None => self.values.remove(&reg),
        };
    }

    fn size(&self, atom: Atom) -> Option<f64> {
        self.get(atom).map(|guess| (guess.bits as i64).max(0) as f64)
    }

    /// Notes that whatever some code writes may have other values too.
    fn widen(&mut self, code: &[Instr<RegionOp>]) {
        for reg in self.region.written_by(code) {
            self.values.entry(reg).and_modify(|guess| guess.is_exact = false);
        }
    }

    fn scalar(&mut self, instr: &Instr<RegionOp>) {
        match instr {
            Instr::Compute { dst, op, args } => {
                let guess = match args.map(|arg| self.get(arg)) {
                    [Some(a), Some(b), Some(c)] => Some(Guess {
                        bits: op.apply_bits(a.bits, b.bits, c.bits),
                        // The device's library may round otherwise.
                        is_exact: a.is_exact && b.is_exact && c.is_exact && !op.result_type().is_float(),
                    }),
                    _ => None,
                };
                // One operand that is certain to be false settles a conjunction.
                let settled = args[..2]
                    .iter()
                    .filter(|_| op.operator() == Operator::LogAnd)
                    .filter_map(|&arg| self.get(arg))
                    .find(|known| known.is_exact && known.bits == 0);
                self.set(*dst, settled.or(guess));
            }
            Instr::Set { dst, src } => self.set(*dst, self.get(*src)),
            Instr::If { arms, otherwise } if self.choice(arms, otherwise).is_some() => {
                for inner in self.choice(arms, otherwise).into_iter().flatten() {
                    descend(|| self.scalar(inner));
                }
            }
            _ => {
                for reg in self.region.written_by(std::slice::from_ref(instr)) {
                    self.set(reg, None);
                }
            }
        }
    }

    /// The arm that is always taken, if there is one.
    fn choice<'c, C>(&self, arms: &'c [(Atom, C)], otherwise: &'c C) -> Option<&'c C> {
        for (condition, arm) in arms {
            if self.get(*condition).filter(|guess| guess.is_exact)?.bits != 0 {
                return Some(arm);
            }
        }
        Some(otherwise)
    }

    fn block(&mut self, code: &[Instr<RegionOp>], times: f64) {
        // Reads with no phase between them would be one transfer.
        let mut has_read = false;
        let machine @ &MachineProfile { read, launch, .. } = self.machine;
        for instr in code {
            match instr {
                Instr::Op(RegionOp::Load { .. }) => {
                    if !std::mem::replace(&mut has_read, true) {
                        (self.host_time, self.has_reads) =
                            (self.host_time + times * read, self.has_reads || times > 1.0);
                        self.decide(times);
                    }
                    self.scalar(instr);
                }
                Instr::Op(RegionOp::Alloc(_, made)) => {
                    for &id in made {
                        self.allocate(id, times);
                    }
                }
                Instr::Op(RegionOp::Run(phase)) => {
                    has_read = false;
                    self.reached.insert(*phase);
                    let kernel = &self.plan.kernels[self.region.phases[*phase].kernel];
                    let (points, work) = self.work(kernel);
                    self.host_time += times * (launch + work);
                    for shape in Shape::ALL {
                        let work = work * (1.0 + loss(kernel, points, shape, self.plan));
                        self.times[shape as usize] += times * (machine.phase(shape) + work);
                    }
                }
                Instr::Op(RegionOp::Barrier(_) | RegionOp::AllReduce(_) | RegionOp::Pause(_)) => {}
                Instr::If { arms, otherwise } if !instr.is_scalar() => {
                    descend(|| match self.choice(arms, otherwise) {
                        Some(taken) => self.block(taken, times),
                        None => {
                            self.decide(2.0 * times);
                            for arm in instr.blocks() {
                                self.block(arm, times / (arms.len() + 1) as f64);
                                self.widen(arm);
                            }
                        }
                    })
                }
                Instr::For { index, count, body, .. } if !instr.is_scalar() => {
                    self.set(*index, Some(Guess { bits: 0, is_exact: false }));
                    self.looping(body, times * self.size(*count).unwrap_or(TRIPS));
                }
                Instr::While { body, .. } if !instr.is_scalar() => self.looping(body, times * TRIPS),
                _ => self.scalar(instr),
            }
        }
    }

    /// Scalar code between phases, for which only a graph needs a node.
    fn decide(&mut self, times: f64) {
        self.times[Shape::Graph as usize] += times * self.machine.graph_node();
    }

    fn looping(&mut self, body: &[Instr<RegionOp>], times: f64) {
        self.decide(times);
        self.widen(body);
        descend(|| self.block(body, times));
        self.widen(body);
    }

    fn allocate(&mut self, id: AllocationId, times: f64) {
        let array = &self.region.allocations[id];
        if array.is_replicated {
            return;
        }
        let sizes: Option<Vec<_>> = array.shape.iter().map(|&size| self.get(size)).collect();
        let is_exact = sizes.as_ref().is_some_and(|sizes| sizes.iter().all(|size| size.is_exact));
        let count = sizes.map_or(0, |sizes| {
            sizes.iter().fold(1u64, |count, size| count.saturating_mul((size.bits as i64).max(0) as u64))
        });
        let element = self.plan.registers[array.dst].element().bytes() as u64;
        let each = |count: u64| {
            count.saturating_mul(element).clamp(1, abi::LARGEST_ARRAY).next_multiple_of(abi::ARENA_ALIGNMENT)
        };
        let room = |count: u64| each(count).saturating_mul(array.buffers() as u64);
        if is_exact {
            self.certain.insert(id, each(count));
            self.largest = self.largest.max(count);
        } else {
            // A buffer that doubles as it grows leaves as much again behind it.
            self.growth += 2.0 * times * room(count) as f64;
            self.spare_bytes =
                self.spare_bytes.saturating_add(room(count.max(self.largest)).saturating_mul(2));
        }
    }

    /// A kernel's points, and the nanoseconds that it takes with the whole card.
    fn work(&mut self, kernel: &Kernel) -> (f64, f64) {
        let size = |atom| self.size(atom);
        let (points, each) = (Work::points(kernel, &size), Work::of(kernel, self.plan, &size));
        let threads =
            if let Schedule::Blocks { .. } = kernel.schedule { Region::THREADS as f64 } else { 1.0 };
        let guess = KEPT * self.widest.unwrap_or(self.largest as f64) / threads;
        if let Some(points) = points.filter(|&points| points > Region::THREADS as f64) {
            self.widest = Some(self.widest.map_or(points, |widest| widest.max(points)));
        }
        let points = points.unwrap_or(guess);
        (points, each.throughput(points, self.machine))
    }
}
