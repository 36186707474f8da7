//! Runs a region as a persistent kernel does: with only its inputs, with arrays from its allocations' buffers, and
//! with only the saved registers after handing back. It reports a barrier that is missing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use syncut_codegen::cuda::abi;
use syncut_codegen::plan::{
    AllocationId, Atom, CheckpointId, Distribution, Instr, PendingFailure, PhaseId, Plan, Reached, Reg,
    Region, RegionId, RegionOp, Shape, slot,
};
use syncut_ir::descend;

use crate::cpu::{Buffer, Cpu};
use crate::device::{Device, Ending, RegionCall, Registers};
use crate::error::{RunError, RunResult};

/// What a register holds that the region has no claim to.
const POISON: u64 = 0xdead_dead_dead_dead;

pub(crate) struct Visit {
    region: RegionId,
    reached: Reached,
    shape: Shape,
    limit: Option<Duration>,
    /// The free bytes of the arena.
    pub(in crate::cpu) room: u64,
    slots: Vec<Slot>,
    /// The positions of each allocation's slots. Those of the supply come first.
    places: BTreeMap<AllocationId, Vec<usize>>,
    resume: Option<CheckpointId>,
    saved: Vec<(Reg, u64, Option<Buffer>)>,
    /// Reductions that the next barrier must finish.
    unfinished: Vec<PhaseId>,
    pending: PendingFailure,
}

#[derive(Clone, Default)]
struct Slot {
    buffer: Option<Buffer>,
    capacity: u64,
}

impl Visit {
    pub(in crate::cpu) fn new(call: RegionCall) -> Self {
        let RegionCall { region, reached, arena_bytes: room, supply, limit, shape, .. } = call;
        let (saved, unfinished) = Default::default();
        Self {
            region,
            reached,
            shape,
            limit,
            room,
            slots: vec![Slot::default(); supply.sizes.len()],
            places: supply.buffers.clone(),
            resume: None,
            saved,
            unfinished,
            pending: PendingFailure::None,
        }
    }
}

/// Why the region did not reach its end.
enum Break {
    HandBack(Ending),
    Error(RunError),
}

impl From<RunError> for Break {
    fn from(error: RunError) -> Self {
        Self::Error(error)
    }
}

type Flow = Result<(), Break>;

struct Grid<'a> {
    device: &'a mut Cpu,
    plan: &'a Plan,
    region: &'a Region,
    visit: &'a mut Visit,
    registers: Registers<Buffer>,
    deadline: Option<Instant>,
    barriers: u64,
}

/// How one launch of a region ended, and the barriers that it passed.
pub(in crate::cpu) fn run(
    device: &mut Cpu,
    visit: &mut Visit,
    host: &mut Registers<Buffer>,
) -> RunResult<(Ending, u64)> {
    let plan = device.plan.clone();
    let (region, count) = (&plan.regions[visit.region], plan.registers.len());
    let mut registers = Registers { scalars: vec![POISON; count], buffers: vec![None; count] };
    for &input in &region.inputs {
        copy(input, host, &mut registers);
    }
    device.watches[slot(visit.region)].barrier();
    let deadline = visit.limit.and_then(|limit| Instant::now().checked_add(limit));
    let mut grid = Grid { device, plan: &plan, region, visit, registers, deadline, barriers: 0 };
    let ending = match grid.block(&region.body) {
        Ok(()) if !grid.visit.unfinished.is_empty() => return Err(missing_barrier("at its end")),
        Ok(()) => {
            for &output in &region.outputs {
                copy(output, &grid.registers, host);
            }
            for buffer in grid.visit.slots.iter().flat_map(|slot| &slot.buffer) {
                buffer.set_replicated(false);
            }
            Ending::Done
        }
        Err(Break::HandBack(ending)) => ending,
        Err(Break::Error(error)) => return Err(error),
    };
    Ok((ending, grid.barriers))
}

fn copy(reg: Reg, from: &Registers<Buffer>, to: &mut Registers<Buffer>) {
    to.scalars[slot(reg)] = from.scalars[slot(reg)];
    to.buffers[slot(reg)].clone_from(&from.buffers[slot(reg)]);
}

fn missing_barrier(place: &str) -> RunError {
    RunError::Fault(format!("a region lacks a barrier {place}"))
}

impl Grid<'_> {
    fn block(&mut self, code: &[Instr<RegionOp>]) -> Flow {
        descend(|| code.iter().try_for_each(|instr| self.instr(instr)))
    }

    /// Whether to go into some code: by `condition`, unless the region is on its way to where it resumes.
    fn enters(&self, code: &[Instr<RegionOp>], condition: impl FnOnce(&Registers<Buffer>) -> bool) -> bool {
        match self.visit.resume {
            Some(resume) => RegionOp::checkpoints(code).is_some_and(|inside| inside.contains(&resume)),
            None => condition(&self.registers),
        }
    }

    fn instr(&mut self, instr: &Instr<RegionOp>) -> Flow {
        if self.visit.resume.is_none() && instr.loop_id().is_some() {
            self.expect_no_failure()?;
        }
        match *instr {
            Instr::If { ref arms, ref otherwise } => {
                let taken =
                    arms.iter().find(|(condition, arm)| self.enters(arm, |r| r.bits(*condition) != 0));
                self.block(taken.map_or(otherwise, |(_, arm)| arm))?;
            }
            Instr::For { index, count, ref body, .. } => {
                if self.visit.resume.is_none() {
                    self.registers.scalars[slot(index)] = 0;
                }
                while self.enters(body, |r| r.index(index.into()) < r.index(count)) {
                    self.block(body)?;
                    self.registers.scalars[slot(index)] += 1;
                }
            }
            Instr::While { condition, ref body, .. } => {
                while self.enters(body, |r| r.bits(condition) != 0) {
                    self.block(body)?;
                }
            }
            Instr::Op(ref op) if op.checkpoint().is_some_and(|own| self.visit.resume == Some(own)) => {
                self.visit.resume = None;
                for (reg, scalar, buffer) in self.visit.saved.drain(..) {
                    (self.registers.scalars[slot(reg)], self.registers.buffers[slot(reg)]) = (scalar, buffer);
                }
                if let RegionOp::Alloc(..) = op {
                    self.op(op)?;
                }
            }
            _ if self.visit.resume.is_some() => {}
            Instr::Compute { dst, op, args } => self.registers.compute(dst, op, args),
            Instr::Set { dst, src } => {
                let registers = &mut self.registers;
                registers.scalars[slot(dst)] = registers.bits(src);
                registers.buffers[slot(dst)] = src.reg().and_then(|src| registers.buffers[slot(src)].clone());
            }
            Instr::Check { condition, .. } if self.registers.bits(condition) != 0 => {}
            Instr::Check { message, ref values, .. } => {
                let values = Vec::from_iter(values.iter().map(|&value| self.registers.bits(value)));
                self.device.fail(message, &values);
                return Err(Break::HandBack(Ending::Failed));
            }
            Instr::Op(ref op) => self.op(op)?,
        }
        Ok(())
    }

    fn op(&mut self, op: &RegionOp) -> Flow {
        match *op {
            RegionOp::Load { dst, buffer, position } => self.load(dst, buffer, position),
            RegionOp::Alloc(checkpoint, ref made) => {
                made.iter().try_for_each(|&id| self.allocate(id, checkpoint))
            }
            RegionOp::Run(phase) => self.phase(phase),
            RegionOp::Barrier(ref finished) | RegionOp::AllReduce(ref finished) => {
                if std::mem::take(&mut self.visit.unfinished) != *finished {
                    return Err(missing_barrier("after a reduction").into());
                }
                (self.barriers, self.visit.pending) = (self.barriers + 1, PendingFailure::None);
                if let Some(clock) = &mut self.device.clock {
                    clock.barrier(self.visit.shape);
                }
                let watch = &mut self.device.watches[slot(self.visit.region)];
                if let RegionOp::Barrier(_) = op {
                    watch.barrier()
                } else {
                    watch.all_reduce()
                }
                Ok(())
            }
            RegionOp::Pause(checkpoint) => {
                self.expect_no_failure()?;
                self.device.cores.interrupt.as_ref().map_or(Ok(()), crate::Interrupt::check)?;
                let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
                if is_late { Err(self.hand_back(checkpoint, Ending::Paused)) } else { Ok(()) }
            }
            RegionOp::Hold(_) | RegionOp::Sweep(_) | RegionOp::MeetNeighbours(_) => {
                unreachable!("only a card's builds are tailored")
            }
        }
    }

    fn hand_back(&mut self, checkpoint: CheckpointId, ending: Ending) -> Break {
        let save =
            |&reg: &Reg| (reg, self.registers.scalars[slot(reg)], self.registers.buffers[slot(reg)].take());
        self.visit.saved = self.region.checkpoints[checkpoint].saved.iter().map(save).collect();
        self.visit.resume = Some(checkpoint);
        Break::HandBack(ending)
    }

    fn expect_no_failure(&self) -> RunResult<()> {
        if self.visit.pending != PendingFailure::None {
            Err(missing_barrier("after a phase that may fail"))
        } else {
            Ok(())
        }
    }

    fn load(&mut self, dst: Reg, buffer: Reg, position: Atom) -> Flow {
        self.expect_no_failure()?;
        let (buffer, position) = (self.registers.buffer(buffer), self.registers.bits(position));
        let watch = &mut self.device.watches[slot(self.visit.region)];
        watch.begin_phase(Distribution::Repeated);
        let bits = (watch.access(buffer.identity(), position, None, false))
            .and_then(|()| buffer.storage().load(position))
            .map_err(|problem| RunError::Fault(format!("a region {problem}")))?;
        self.registers.scalars[slot(dst)] = bits;
        Ok(())
    }

    fn allocate(&mut self, id: AllocationId, checkpoint: CheckpointId) -> Flow {
        let (array, registers) = (&self.region.allocations[id], &self.registers);
        let count =
            array.shape.iter().fold(1u64, |count, &size: &Atom| count.saturating_mul(registers.size(size)));
        let is_held = |own: &Slot| {
            let mut held = array.interfering.iter().flat_map(|&reg| &registers.buffers[slot(reg)]);
            own.buffer.as_ref().is_some_and(|own| held.any(|held| held.is(own)))
        };
        let slots = &mut self.visit.slots;
        let places = self.visit.places.entry(id).or_insert_with(|| {
            let first = slots.len();
            slots.resize(first + array.buffers(), Slot::default());
            (first..slots.len()).collect()
        });
        let free = places.iter().find(|&&place| !is_held(&slots[place]));
        let free = &mut slots[*free.expect("an allocation has a buffer to spare")];
        let element = self.plan.registers[array.dst].element().bytes() as u64;
        let bytes = count.saturating_mul(element).clamp(1, abi::LARGEST_ARRAY);
        if bytes > free.capacity {
            let capacity = bytes.max(2 * free.capacity).next_multiple_of(abi::ARENA_ALIGNMENT);
            match self.visit.room.checked_sub(if array.is_replicated() { 0 } else { capacity }) {
                Some(room) => (self.visit.room, *free) = (room, Slot { buffer: None, capacity }),
                None => return Err(self.hand_back(checkpoint, Ending::NeedsRoom(capacity))),
            }
        }
        let buffer = match free.buffer.take() {
            Some(buffer) => buffer.renew(count, array.unspecified).map(|()| buffer),
            None => self.device.allocate(self.plan.registers[array.dst].element(), count, array.unspecified),
        };
        let buffer = free.buffer.insert(buffer?);
        buffer.set_replicated(array.is_replicated());
        self.registers.buffers[slot(array.dst)] = Some(buffer.clone());
        Ok(())
    }

    fn phase(&mut self, id: PhaseId) -> Flow {
        if !self.region.phases[id].can_run_in(self.visit.pending, self.plan) {
            self.expect_no_failure()?;
        }
        if !self.visit.reached.contains(&id) {
            return Err(RunError::Fault("a region came to a phase that was ruled out".into()).into());
        }
        let phase = &self.region.phases[id];
        self.device.watches[slot(self.visit.region)].begin_phase(phase.distribution);
        self.device.run_kernel(phase.kernel, &self.registers, Some((self.visit.region, self.visit.shape)))?;
        self.visit.pending = self.visit.pending.max(phase.pending_failure(self.plan));
        self.visit.unfinished.extend((phase.distribution == Distribution::Deferred).then_some(id));
        if self.device.is_lost() { Err(Break::HandBack(Ending::Failed)) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use syncut_codegen::{Control, Options, compile};
    use syncut_ir::{Operator, PrimType, ProgramBuilder};

    use super::*;
    use crate::exec::{Args, Executor, Runner};
    use crate::{RunOptions, Value};

    /// Each iteration mirrors an array, and then adds its sum to it.
    fn plan() -> Plan {
        let mut builder = ProgramBuilder::new();
        builder.entry("main", |f| {
            let n = f.param("n", PrimType::I64);
            let (start, last) = (f.iota(n), f.scalar(Operator::Sub, &[n, 1i64.into()]));
            f.for_loop(3i64.into(), &[start], |f, _, carried| {
                let mirrored = f.map(n, |f, index| {
                    let other = f.scalar(Operator::Sub, &[last, index]);
                    vec![f.read(carried[0], &[other])]
                });
                let sum = f.reduce(n, Operator::Add, 0i64.into(), |f, index| f.read(mirrored[0], &[index]));
                f.map(n, |f, index| {
                    let terms = [f.read(mirrored[0], &[index]), f.read(sum, &[0i64.into()])];
                    vec![f.scalar(Operator::Add, &terms)]
                })
            })
        });
        let program = builder.finish().unwrap();
        compile(&program, &[program.entry_named("main").unwrap()], &Options::default()).unwrap()
    }

    fn run(plan: Plan) -> RunResult<String> {
        let (plan, options) =
            (Arc::new(plan), RunOptions { control: Control::Device, ..RunOptions::default() });
        let (jit, trace, mut bytes) = (Default::default(), &mut |_: &str| {}, [0; 24]);
        let device = Cpu::new(plan.clone(), &options, crate::cpu::Pool::simulated(None), &jit);
        let mut executor = Executor::new(device, plan, &options, &jit, &Arc::default())?;
        let args = Args::Given(vec![Value::from(3i64).into()]);
        let results = executor.call(0, args, Default::default(), None, trace)?;
        executor.read(&results[0].0.device.get().unwrap().slice, PrimType::I64, &mut bytes, trace)?;
        Ok(Value::from_bytes(results[0].ty(), &[3], bytes.into())?.to_string())
    }

    fn loop_body(plan: &mut Plan) -> &mut Vec<Instr<RegionOp>> {
        plan.regions.values_mut().next().unwrap().body.last_mut().unwrap().blocks_mut().remove(0)
    }

    #[test]
    fn every_barrier_is_needed_and_a_missing_one_is_reported() {
        assert_eq!(run(plan()).unwrap(), "[65i64, 64i64, 63i64]");
        let body = loop_body(&mut plan()).clone();
        let barriers: Vec<_> =
            (0..body.len()).filter(|&at| body[at].op().is_some_and(RegionOp::is_meeting)).collect();
        assert_eq!(barriers.len(), 3);
        for position in barriers {
            let mut plan = plan();
            loop_body(&mut plan).remove(position);
            let error = run(plan).unwrap_err().to_string();
            assert!(error.contains("lacks a barrier"), "{error}");
        }
    }

    #[test]
    fn arrays_that_share_a_buffer_too_soon_are_reported() {
        let mut plan = plan();
        for (id, array) in plan.regions.values_mut().next().unwrap().allocations.iter_mut() {
            array.lifetime = slot(id) as u32..slot(id) as u32 + 1;
        }
        assert!(matches!(run(plan), Err(RunError::Fault(_))));
    }
}
