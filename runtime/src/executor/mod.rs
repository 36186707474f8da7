//! Runs a plan's host code.
//!
//! The host runs ahead of the device. So before it fails or prints, it waits for any kernel that may
//! have done either first, and in every loop it looks whether one has failed.

mod entry;
mod habits;
mod hot_loops;
mod lookahead;
mod regions;
mod shapes;
mod takeover;
mod trials;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use entry::{Passed, Runner, Slice};
use syncut_codegen::plan::{Atom, Call, HostFuncId, HostOp, Instr, KernelId, Plan, Reg, slot, walk};
use syncut_ir::{CALL_DEPTH_LIMIT, PrimType, ValueType, descend};

use crate::choices::{Choice, Chooser};
use crate::device::{Device, Registers};
use crate::error::{RunError, RunResult, failure};
use crate::meter::{Meter, Tracer};
use crate::{RunOptions, Value};
use habits::Habits;
use hot_loops::HotLoops;
use regions::Regions;
use takeover::StandIn;
use trials::Trial;

pub(crate) struct Executor<D: Device> {
    plan: Arc<Plan>,
    registers: Registers<D::Buffer>,
    literals: Vec<D::Buffer>,
    has_constants: bool,
    /// For each entry point: whether all its kernels are loaded.
    is_loaded: Vec<bool>,
    /// The function of the entry point that is running.
    running: Option<HostFuncId>,
    profiles: bool,
    is_called_once: bool,
    /// How many calls are in progress, apart from that of the entry point.
    depth: usize,
    regions: Regions,
    stand_in: StandIn,
    habits: Habits,
    /// `None` if every choice is fixed.
    chooser: Option<Chooser>,
    /// The choices that are in effect.
    choice: Arc<Choice>,
    trial: Option<Trial>,
    /// The most memory that a trial may hold.
    bytes_for_trials: u64,
    /// When the call must have ended, and how long compiling had taken when that was set.
    deadline: Option<(Instant, Duration)>,
    hot_loops: HotLoops,
    // Last, so that every buffer is dropped before its device.
    meter: Meter<D>,
}

/// What a register holds, on its way to another.
#[derive(Clone)]
struct Contents<Buffer>(u64, Option<Buffer>);

impl<D: Device> Executor<D> {
    pub fn new(
        device: D,
        plan: Arc<Plan>,
        options: &RunOptions,
        chooser: Option<Chooser>,
    ) -> RunResult<Self> {
        let mut meter = Meter::new(device, plan.clone());
        let literals = plan.literals.values().map(|literal| {
            let size = literal.element.bytes();
            let bytes: Vec<_> =
                literal.values.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(size)).collect();
            meter.upload(literal.element, &bytes)
        });
        let literals = literals.collect::<RunResult<_>>()?;
        let mut registers =
            Registers { scalars: vec![0; plan.registers.len()], buffers: vec![None; plan.registers.len()] };
        for threshold in &plan.thresholds {
            registers.scalars[slot(threshold.reg)] = threshold.default as u64;
        }
        Ok(Self {
            is_loaded: vec![false; plan.entries.len()],
            running: None,
            plan,
            registers,
            literals,
            has_constants: false,
            profiles: options.profile,
            is_called_once: options.called_once,
            depth: 0,
            regions: Regions::new(options),
            stand_in: StandIn::new(options),
            habits: Habits::new::<D>(options),
            chooser,
            choice: Arc::default(),
            trial: None,
            bytes_for_trials: 0,
            deadline: None,
            hot_loops: HotLoops::default(),
            meter,
        })
    }

    fn get(&self, atom: Atom) -> Contents<D::Buffer> {
        Contents(
            self.registers.bits(atom),
            atom.reg().and_then(|reg| self.registers.buffers[slot(reg)].clone()),
        )
    }

    fn put(&mut self, reg: Reg, Contents(scalar, buffer): Contents<D::Buffer>) {
        self.registers.scalars[slot(reg)] = scalar;
        self.registers.buffers[slot(reg)] = buffer;
    }

    fn get_all(&self, atoms: impl Iterator<Item = Atom>) -> Vec<Contents<D::Buffer>> {
        atoms.map(|atom| self.get(atom)).collect()
    }

    fn put_all(&mut self, regs: &[Reg], values: Vec<Contents<D::Buffer>>) {
        for (&reg, value) in regs.iter().zip(values) {
            self.put(reg, value);
        }
    }

    fn call(
        &mut self,
        plan: &Plan,
        id: HostFuncId,
        args: Vec<Contents<D::Buffer>>,
        trace: Tracer<'_>,
    ) -> RunResult<Vec<Contents<D::Buffer>>> {
        let func = &plan.host_funcs[id];
        self.put_all(&func.params, args);
        if self.depth == 0 {
            self.running = Some(id);
        }
        if let Err(error) = self.block(plan, &func.body, trace) {
            if self.depth == 0 {
                self.release_all(plan);
            }
            return Err(error);
        }
        let results = self.get_all(func.results.iter().copied());
        for &reg in &func.handed_over {
            self.registers.buffers[slot(reg)] = None;
        }
        Ok(results)
    }

    /// Drops the buffers that a failure has kept from being released.
    fn release_all(&mut self, plan: &Plan) {
        for func in plan.host_funcs.values() {
            for reg in walk(&func.body).flat_map(Instr::writes).chain(func.params.iter().copied()) {
                self.registers.buffers[slot(reg)] = None;
            }
        }
    }

    /// A call from host code. Every call of a function uses the same registers, so a recursive one keeps the
    /// caller's frame aside meanwhile.
    fn nested_call(&mut self, plan: &Plan, call: &Call<HostOp>, trace: Tracer<'_>) -> RunResult<()> {
        let mut frame: &[Reg] = &[];
        if let Some(recursion) = &call.recursion {
            if self.depth >= CALL_DEPTH_LIMIT {
                return Err(failure(plan, recursion.too_deep, &[]));
            }
            self.meter.stop_if_failed(trace)?;
            frame = &recursion.frame;
        }
        let (saved, args) =
            (self.get_all(frame.iter().map(|&reg| reg.into())), self.get_all(call.args.iter().copied()));
        self.depth += 1;
        let results = self.call(plan, call.func, args, trace);
        self.depth -= 1;
        self.put_all(frame, saved);
        self.put_all(&call.results, results?);
        Ok(())
    }

    fn block(&mut self, plan: &Plan, block: &[Instr<HostOp>], trace: Tracer<'_>) -> RunResult<()> {
        descend(|| block.iter().try_for_each(|instr| self.instr(plan, instr, trace)))
    }

    fn instr(&mut self, plan: &Plan, instr: &Instr<HostOp>, trace: Tracer<'_>) -> RunResult<()> {
        self.hot_loops.note(instr);
        match instr {
            Instr::Compute { dst, op, args } => {
                if let Some(trial) = &mut self.trial {
                    trial.note_computation(plan, *dst, *args, args.map(|arg| self.registers.index(arg)));
                }
                self.registers.compute(*dst, *op, *args);
            }
            Instr::Set { dst, src } => self.put(*dst, self.get(*src)),
            Instr::If { arms, otherwise } => {
                let mut taken = otherwise;
                for (condition, arm) in arms {
                    if let Some(trial) = &mut self.trial {
                        trial.note_branch(*condition);
                    }
                    if self.registers.bits(*condition) != 0 {
                        taken = arm;
                        break;
                    }
                }
                self.block(plan, taken, trace)?;
            }
            Instr::For { id, .. } | Instr::While { id, .. } => self.run_loop(plan, *id, instr, trace)?,
            Instr::Check { condition, .. } if self.registers.bits(*condition) != 0 => {}
            Instr::Check { message, values, .. } => {
                let values: Vec<_> = values.iter().map(|&value| self.registers.bits(value)).collect();
                return Err(failure(plan, *message, &values));
            }
            Instr::Op(op) => self.op(plan, op, trace)?,
        }
        Ok(())
    }

    /// Runs a loop, until `ends` says so at the start of an iteration. True if it did.
    fn looping(
        &mut self,
        plan: &Plan,
        looping: &Instr<HostOp>,
        trace: Tracer<'_>,
        mut ends: impl FnMut(&mut Self, Tracer<'_>) -> RunResult<bool>,
    ) -> RunResult<bool> {
        let trips =
            if let Instr::For { count, .. } = *looping { self.registers.index(count) } else { i64::MAX };
        for iteration in 0..trips {
            let body = match looping {
                Instr::For { index, body, .. } => {
                    self.registers.scalars[slot(*index)] = iteration as u64;
                    body
                }
                Instr::While { condition, body, .. } if self.registers.bits(*condition) != 0 => body,
                _ => break,
            };
            self.meter.stop_if_failed(trace)?;
            if ends(self, trace)? {
                return Ok(true);
            }
            self.block(plan, body, trace)?;
        }
        Ok(false)
    }

    /// Loads a kernel, and with it those that the call is expected to launch.
    fn load_ahead(&mut self, plan: &Plan, kernel: KernelId) -> RunResult<()> {
        let is_on_host = |region| self.regions.declined.contains_key(&region) || self.stand_in.has_run;
        let expected =
            self.running.map(|func| lookahead::kernels(plan, func, &self.registers.scalars, &is_on_host));
        let (start, kernels) = (
            Instant::now(),
            Vec::from_iter(expected.into_iter().flatten().chain([kernel]).collect::<BTreeSet<_>>()),
        );
        self.meter.load_kernels(&kernels)?;
        if let Some(trial) = &mut self.trial {
            trial.note_set_up(start.elapsed());
        }
        Ok(())
    }

    fn op(&mut self, plan: &Plan, op: &HostOp, trace: Tracer<'_>) -> RunResult<()> {
        self.meter.site = op.site().or(self.meter.site);
        match op {
            HostOp::Alloc { dst, shape, unspecified } => {
                let (element, count) = (plan.registers[*dst].element(), self.volume(shape)?);
                let buffer = match &mut self.trial {
                    Some(trial) => trial.allocate(count.saturating_mul(element.bytes() as u64), || {
                        self.meter.allocate(element, count, *unspecified)
                    })?,
                    None => self.meter.allocate(element, count, *unspecified)?,
                };
                self.registers.buffers[slot(*dst)] = Some(buffer);
            }
            HostOp::Literal { dst, literal } => {
                self.registers.buffers[slot(*dst)] = Some(self.literals[slot(*literal)].clone());
            }
            HostOp::Release(reg) => self.registers.buffers[slot(*reg)] = None,
            HostOp::Fetch { reads, .. } => self.meter.fetch(reads, &mut self.registers, trace)?,
            HostOp::Await(_) => self.meter.receive(&mut self.registers, trace)?,
            HostOp::Trace { message, value, .. } => {
                self.meter.catch_up(trace)?;
                trace(&plan.messages[*message].render(&[self.registers.bits(*value)]));
            }
            HostOp::TraceArray { message, buffer, position, shape, .. } => {
                let ty = ValueType::new(plan.registers[*buffer].element(), shape.len());
                let shape = shape.iter().map(|&size| self.registers.size(size) as usize).collect();
                let (buffer, position) =
                    (self.registers.buffer(*buffer).clone(), self.registers.index(*position));
                let array = self.download(ty, &buffer, position, shape, trace)?;
                trace(&format!("{}{}", plan.messages[*message].pieces[0], array.plain()));
            }
            HostOp::Launch { kernel, .. } => {
                self.trial.as_ref().map_or(Ok(()), Trial::check_time)?;
                if let Some((deadline, loaded)) = self.deadline
                    && Instant::now() > deadline + (self.meter.device().loading_time() - loaded)
                {
                    return Err(RunError::Request("the call is too slow on this device".into()));
                }
                if !self.meter.device().has_kernel(*kernel) {
                    self.load_ahead(plan, *kernel)?;
                }
                self.note_launch(plan, *kernel);
                self.meter.launch(*kernel, &self.registers)?;
            }
            HostOp::Call(call) => self.nested_call(plan, call, trace)?,
            HostOp::Region { region, fallback, .. } => self.region(plan, *region, fallback, trace)?,
        }
        Ok(())
    }

    /// The elements of an array of some shape.
    fn volume(&self, shape: &[Atom]) -> RunResult<u64> {
        let sizes = || shape.iter().map(|&size| self.registers.size(size));
        if sizes().any(|size| size == 0) {
            return Ok(0);
        }
        let too_large =
            || RunError::OutOfMemory(format!("no array can have the shape {:?}", Vec::from_iter(sizes())));
        sizes().try_fold(1, u64::checked_mul).ok_or_else(too_large)
    }

    fn download(
        &mut self,
        ty: ValueType,
        buffer: &D::Buffer,
        position: i64,
        shape: Vec<usize>,
        trace: Tracer<'_>,
    ) -> RunResult<Value> {
        let mut value = Value::zeroed(ty, shape).map_err(RunError::OutOfMemory)?;
        if ty.element != PrimType::Unit && !value.is_empty() {
            self.meter.download(buffer, ty.element, position, value.bytes_mut(), trace)?;
        }
        Ok(value)
    }
}
