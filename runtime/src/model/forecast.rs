//! Looks through a region with the values at hand, to size its arena and to tell whether it will pay.

use std::collections::BTreeMap;
use std::sync::Arc;

use syncut_codegen::cost::{TRIPS, Work};
use syncut_codegen::cuda::{abi, loss_in_region};
use syncut_codegen::plan::{
    AllocationId, Dynamism, HostReason, Instr, Kernel, Plan, Reached, Reg, Region, RegionOp, Schedule, Shape,
    Supply, Team,
};
use syncut_ir::descend;

use super::values::{Guess, Values};
use crate::MachineProfile;
use crate::config::RegionChoice;
use crate::device::{Device, MemoryUse};

/// A size that depends on data, as a share of the largest around it: the iterations of a search or a selection
/// mostly share the elements among them. Too small a guess also costs far less than too large a one.
const KEPT: f64 = 1.0 / TRIPS;
/// Bounds on the room for arrays whose sizes depend on data.
const SPARE_BYTES: std::ops::RangeInclusive<u64> = 4 << 20..=32 << 20;
/// Only a dynamic region reuses what such arrays have outgrown. It is one if they might take more.
const MOST_SPARE_BYTES: u64 = 256 << 20;
/// How many times as fast as the host a dynamic region must be expected to be. Its sizes are guesses, and on larger ones it
/// loses more than it could have gained. It is still measured.
const LEAST_DYNAMIC_GAIN: f64 = 1.25;
/// What a trial may add to the most memory that has been in use: this share, and these bytes.
const TRIAL_MEMORY: (u64, u64) = (4, 64 << 20);
/// How many times as long as the best a shape may be expected to take, and still turn out to be the best.
const LARGEST_ERROR: f64 = 1.75;

#[derive(Clone)]
pub(crate) struct Forecast {
    /// The nanoseconds that it is expected to take in each shape, and on the host.
    times: [f64; Shape::ALL.len()],
    host_time: f64,
    /// What a dynamic region adds to that.
    dynamic_time: f64,
    /// Whether arrays of changing sizes may take far more memory than on the host, or make it wait more.
    may_overflow: bool,
    /// Whether the usual persistent kernel is dynamic, and whether no other is of any use.
    is_dynamic: bool,
    is_only_dynamic: bool,
    /// The most that they are expected to take.
    spare_bytes: u64,
    pub arena_bytes: u64,
    /// As in [`crate::device::RegionCall`].
    pub supply: Arc<Supply>,
    pub may_outgrow: bool,
    /// Programs hold several versions of a kernel, and the sizes mostly rule out all but one.
    pub reached: Reached,
}

impl Forecast {
    /// `scalars` are the region's scalar inputs, and `largest` is the length of its longest buffer.
    pub fn of(
        plan: &Plan,
        region: &Region,
        machine: &MachineProfile,
        scalars: impl Iterator<Item = (Reg, u64)>,
        largest: u64,
    ) -> Self {
        let mut walk = Walk {
            plan,
            region,
            machine,
            values: Values::exactly(scalars),
            largest,
            widest: None,
            bound: 0.0,
            // The region is a launch and a sync itself.
            times: [machine.launch + machine.read; Shape::ALL.len()],
            host_time: 0.0,
            has_reads: false,
            growth: 0.0,
            phases: 0.0,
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
        let may_overflow = walk.spare_bytes > MOST_SPARE_BYTES || growth > *SPARE_BYTES.end();
        let is_only_dynamic = region.dynamism >= Dynamism::ForCode;
        let is_dynamic = is_only_dynamic || (may_overflow && region.dynamism == Dynamism::ForMemory);
        if region.dynamism == Dynamism::ForRecursion {
            // Only the data say how deep it goes. Each level is taken to launch and to wait.
            walk.host_time = TRIPS * (machine.launch + machine.read);
            walk.times
                .iter_mut()
                .for_each(|time| *time += TRIPS * (machine.phase(Shape::Narrow) + machine.dynamic_phase()));
        }
        Self {
            times: walk.times,
            host_time: walk.host_time,
            dynamic_time: walk.phases * machine.dynamic_phase(),
            may_overflow,
            is_dynamic,
            is_only_dynamic,
            spare_bytes: walk.spare_bytes,
            reached: walk.reached,
            arena_bytes: supply.bytes().saturating_add(spare).min(abi::LARGEST_ARRAY),
            supply: supply.into(),
            may_outgrow: walk.spare_bytes > 0,
        }
    }

    pub fn time(&self, shape: Shape) -> f64 {
        self.times[shape as usize] + if self.is_dynamic(shape, None) { self.dynamic_time } else { 0.0 }
    }

    /// The same, if the region must not be dynamic.
    pub fn if_static(&self) -> Self {
        Self { is_dynamic: false, ..self.clone() }
    }

    /// Whether it is dynamic in a shape. Only the usual one for its team can be, since each takes long to compile.
    pub fn is_dynamic(&self, shape: Shape, team: Option<Team>) -> bool {
        self.is_dynamic && shape == Shape::of(team)
    }

    /// Why the host should run the region, rather than the device in this shape.
    pub fn objection(&self, shape: Shape, team: Option<Team>) -> Option<HostReason> {
        let gain = if self.is_dynamic(shape, team) { LEAST_DYNAMIC_GAIN } else { 1.0 };
        if gain * self.time(shape) >= self.host_time {
            return Some(HostReason::NoGain);
        }
        (self.may_overflow && !self.is_dynamic(shape, team)).then_some(HostReason::Memory)
    }

    /// Whether a choice is near enough to the best to be measured. The call is a real one, so it must not take much more
    /// memory than calls have so far, nor run out of it. `used` is what the region has needed when it was dynamic.
    pub fn is_plausible(&self, choice: RegionChoice, device: &impl Device, used: Option<u64>) -> bool {
        // What the host or a small team does is mostly waiting, which the forecast knows least about.
        let (time, error) = match choice {
            RegionChoice::Device(shape) if shape < Shape::Narrow => (self.time(shape), 2.0 * LARGEST_ERROR),
            RegionChoice::Device(shape) => (self.time(shape), LARGEST_ERROR),
            // Its sizes are guesses, and on larger ones the host is the quicker.
            _ if self.is_dynamic => return true,
            _ => (self.host_time, 2.0 * LARGEST_ERROR),
        };
        let is_safe = || match choice {
            RegionChoice::Device(shape) if !self.is_dynamic(shape, None) => {
                !self.is_only_dynamic
                    && self.is_frugal(device.memory_use(), used)
                    && (!self.may_overflow || self.spare_bytes < device.room() / 8)
            }
            _ => true,
        };
        time <= error * Shape::ALL.map(|shape| self.time(shape)).into_iter().fold(self.host_time, f64::min)
            && is_safe()
    }

    /// All of a static region's buffers exist from its start, and those that grow leave as much again behind them.
    fn is_frugal(&self, memory: MemoryUse, used: Option<u64>) -> bool {
        let used = used.unwrap_or(memory.peak.saturating_sub(memory.live));
        let grown = if self.may_overflow { self.spare_bytes.min(2 * used) } else { 0 };
        memory.live.saturating_add(self.arena_bytes.max(grown))
            <= memory.peak + memory.peak / TRIAL_MEMORY.0 + TRIAL_MEMORY.1
    }
}

struct Walk<'a> {
    plan: &'a Plan,
    region: &'a Region,
    machine: &'a MachineProfile,
    values: Values,
    /// The elements in the largest array that the region is given, or makes with a known size.
    largest: u64,
    /// The points of the largest phase so far.
    widest: Option<f64>,
    /// The largest number that scalar code has taken data away from, or divided data by. A size may come near that too.
    bound: f64,
    times: [f64; Shape::ALL.len()],
    host_time: f64,
    has_reads: bool,
    /// The bytes that arrays of changing sizes would take if each grew by its first size in every iteration.
    growth: f64,
    phases: f64,
    reached: Reached,
    certain: BTreeMap<AllocationId, u64>,
    spare_bytes: u64,
}

fn written(region: &Region, instr: &Instr<RegionOp>) -> Vec<Reg> {
    Vec::from_iter(region.written_by(std::slice::from_ref(instr)))
}

impl Walk<'_> {
    fn widen(&mut self, code: &[Instr<RegionOp>]) {
        self.values.widen(self.region.written_by(code));
    }

    fn scalar(&mut self, instr: &Instr<RegionOp>) {
        self.bound = self.bound.max(self.values.bound_of(instr).unwrap_or(0.0));
        self.values.follow(instr, &|instr| written(self.region, instr));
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
                    (has_read, self.phases) = (false, self.phases + times);
                    self.reached.insert(*phase);
                    let kernel = &self.plan.kernels[self.region.phases[*phase].kernel];
                    let (points, work) = self.work(kernel);
                    self.host_time += times * (launch + work);
                    for (shape, loss) in Shape::ALL.into_iter().zip(loss_in_region(self.plan, kernel, points))
                    {
                        self.times[shape as usize] += times * (machine.phase(shape) + work * (1.0 + loss));
                    }
                }
                Instr::Op(_) => {}
                Instr::If { arms, otherwise } if !instr.is_scalar() => {
                    descend(|| match self.values.choice(arms, otherwise) {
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
                    self.values.set(*index, Some(Guess { bits: 0, is_exact: false }));
                    self.looping(instr, body, times, self.values.size(*count).unwrap_or(TRIPS));
                }
                Instr::While { body, .. } if !instr.is_scalar() => self.looping(instr, body, times, TRIPS),
                _ => self.scalar(instr),
            }
        }
    }

    /// Scalar code between phases, for which only a graph needs a node.
    fn decide(&mut self, times: f64) {
        self.times[Shape::Graph as usize] += times * self.machine.graph_node();
    }

    fn looping(&mut self, instr: &Instr<RegionOp>, body: &[Instr<RegionOp>], times: f64, trips: f64) {
        self.decide(times * trips);
        let made = body.iter().flat_map(|instr| match instr {
            Instr::Op(RegionOp::Alloc(_, made)) => &made[..],
            _ => &[],
        });
        let shapes = Vec::from_iter(made.map(|&id| &self.region.allocations[id].shape[..]));
        let longest = self.values.longest_if_multiplied(instr, &shapes, &|instr| written(self.region, instr));
        self.largest = self.largest.max(longest as u64);
        self.widen(body);
        self.values.advance(body, trips / 2.0, &|instr| written(self.region, instr));
        descend(|| self.block(body, times * trips));
        self.widen(body);
    }

    fn allocate(&mut self, id: AllocationId, times: f64) {
        let array = &self.region.allocations[id];
        if array.is_replicated() {
            return;
        }
        let sizes: Option<Vec<_>> = array.shape.iter().map(|&size| self.values.get(size)).collect();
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
        let size = |atom| self.values.size(atom);
        let (points, each) = (Work::points(kernel, &size), Work::of(kernel, self.plan, &size));
        let threads =
            if let Schedule::Blocks { .. } = kernel.schedule { Region::THREADS as f64 } else { 1.0 };
        let guess = KEPT * self.widest.unwrap_or(self.bound.max(self.largest as f64)) / threads;
        if let Some(points) = points.filter(|&points| points > Region::THREADS as f64) {
            self.widest = Some(self.widest.map_or(points, |widest| widest.max(points)));
        }
        let points = points.unwrap_or(guess);
        (points, each.throughput(points, self.machine.on_device))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// It is expected to take a microsecond in every shape.
    fn forecast(is_dynamic: bool, host_time: f64, arena_bytes: u64) -> Forecast {
        let (dynamic_time, may_overflow, is_only_dynamic, spare_bytes, supply, may_outgrow, reached) =
            Default::default();
        Forecast {
            times: [1000.0; Shape::ALL.len()],
            host_time,
            dynamic_time,
            may_overflow,
            is_dynamic,
            is_only_dynamic,
            spare_bytes,
            arena_bytes,
            supply,
            may_outgrow,
            reached,
        }
    }

    #[test]
    fn only_a_dynamic_region_must_promise_a_clear_gain() {
        let objection =
            |is_dynamic, host_time| forecast(is_dynamic, host_time, 0).objection(Shape::Narrow, None);
        assert_eq!(objection(false, 1100.0), None);
        assert_eq!(objection(true, 1100.0), Some(HostReason::NoGain));
        assert_eq!(objection(true, 2000.0), None);
    }

    #[test]
    fn a_trial_takes_little_more_memory_than_calls_have() {
        let memory = MemoryUse { live: 200 * MIB, peak: 400 * MIB, reserved: 400 * MIB };
        assert!(forecast(false, 2000.0, 360 * MIB).is_frugal(memory, None));
        assert!(!forecast(false, 2000.0, 370 * MIB).is_frugal(memory, None));
        let growing =
            Forecast { may_overflow: true, spare_bytes: 4000 * MIB, ..forecast(false, 2000.0, MIB) };
        let frugal = [None, Some(190 * MIB), Some(100 * MIB)].map(|used| growing.is_frugal(memory, used));
        assert_eq!(frugal, [false, false, true]);
    }
}
