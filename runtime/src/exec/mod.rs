//! Runs a plan's host code under a [`Config`].
//!
//! The host runs ahead of the device. So before it fails or prints, it waits for any kernel that may
//! have done either first, and in every loop it looks whether one has failed.

mod ahead;
mod entry;
mod hot_calls;
mod hot_loops;
mod regions;
mod repeats;
mod visits;

use std::sync::Arc;

pub(crate) use entry::{Args, Runner};
use syncut_codegen::cost::Work;
use syncut_codegen::cuda::Build;
use syncut_codegen::plan::{
    Atom, Call, DyingInput, HostFuncId, HostOp, Instr, KernelId, Plan, Reg, slot, walk,
};
use syncut_ir::{CALL_DEPTH_LIMIT, PrimType, ValueType, descend};

use crate::array::Owner;
use crate::config::{Compiling, Config, Observation, Unit};
use crate::device::{Constants, Device, Registers};
use crate::error::{RunError, RunResult, failure};
use crate::interrupt::Interrupt;
use crate::jit::Jit;
use crate::meter::{Meter, Tracer};
use crate::model::Estimate;
use crate::{RunOptions, Value};
use hot_calls::HotCalls;
use hot_loops::HotLoops;
use regions::Regions;
use repeats::Repeats;

/// All that a call is given beside its arguments.
#[derive(Default)]
pub(crate) struct Settings {
    pub config: Arc<Config>,
    pub estimate: Arc<Estimate>,
    pub compiling: Compiling,
}

pub(crate) struct Executor<D: Device> {
    plan: Arc<Plan>,
    jit: Jit,
    owner: Arc<Owner>,
    registers: Registers<D::Buffer>,
    literals: Vec<D::Buffer>,
    has_constants: bool,
    /// How many calls are in progress, apart from that of the entry point.
    depth: usize,
    settings: Settings,
    /// Unless nobody asks.
    observed: Option<Observation>,
    interrupt: Option<Interrupt>,
    regions: Regions,
    hot_loops: HotLoops,
    repeats: Repeats,
    hot_calls: HotCalls,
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
        jit: &Jit,
        owner: &Arc<Owner>,
    ) -> RunResult<Self> {
        let mut meter = Meter::new(device, plan.clone());
        let literals = plan.literals.values().map(|literal| meter.upload(literal.element, &literal.bytes()));
        let literals = literals.collect::<RunResult<_>>()?;
        let count = plan.registers.len();
        Ok(Self {
            repeats: Repeats::new::<D>(&plan),
            plan,
            jit: jit.clone(),
            owner: owner.clone(),
            registers: Registers { scalars: vec![0; count], buffers: vec![None; count] },
            literals,
            has_constants: false,
            depth: 0,
            settings: Settings::default(),
            observed: None,
            interrupt: None,
            regions: Regions::new(options),
            hot_loops: HotLoops::new(jit),
            hot_calls: HotCalls::new(jit),
            meter,
        })
    }

    fn configure(&mut self, settings: Settings) {
        for (at, threshold) in self.plan.thresholds.iter().enumerate() {
            let chosen = settings.config.versions.get(&at).or(settings.estimate.versions.get(&at));
            self.registers.scalars[slot(threshold.reg)] = *chosen.unwrap_or(&threshold.default) as u64;
        }
        self.settings = settings;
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

    /// Runs a function whose parameters have been set.
    fn function(
        &mut self,
        plan: &Plan,
        id: HostFuncId,
        trace: Tracer<'_>,
    ) -> RunResult<Vec<Contents<D::Buffer>>> {
        let func = &plan.host_funcs[id];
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
            self.may_go_on(trace)?;
            frame = &recursion.frame;
        }
        if self.call_natively(plan, call, trace)? {
            return Ok(());
        }
        let (saved, args) =
            (self.get_all(frame.iter().map(|&reg| reg.into())), self.get_all(call.args.iter().copied()));
        self.put_all(&plan.host_funcs[call.func].params, args);
        self.depth += 1;
        let results = self.function(plan, call.func, trace);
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
            Instr::Compute { dst, op, args } => self.registers.compute(*dst, *op, *args),
            Instr::Set { dst, src } => self.put(*dst, self.get(*src)),
            Instr::If { arms, otherwise } => {
                let taken = arms.iter().find(|(condition, _)| self.registers.bits(*condition) != 0);
                self.block(plan, taken.map_or(otherwise, |(_, arm)| arm), trace)?;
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

    /// What each iteration and each recursive call asks first.
    fn may_go_on(&mut self, trace: Tracer<'_>) -> RunResult<()> {
        self.meter.stop_if_failed(trace)?;
        self.interrupt.as_ref().map_or(Ok(()), Interrupt::check)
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
        let foresight = ahead::foresight(looping.blocks()[0]).filter(|_| !self.regions.is_inside);
        let mut start = 0;
        for iteration in 0..trips {
            let body = match looping {
                Instr::For { index, body, .. } => {
                    self.registers.scalars[slot(*index)] = iteration as u64;
                    body
                }
                Instr::While { condition, body, .. } if self.registers.bits(*condition) != 0 => body,
                _ => break,
            };
            self.may_go_on(trace)?;
            if start == 0 && ends(self, trace)? {
                return Ok(true);
            }
            match (looping, foresight.filter(|_| (iteration + 1) % ahead::PLAIN_EVERY > 0)) {
                (&Instr::While { condition, .. }, Some(own)) => {
                    self.iteration_ahead(
                        plan,
                        (condition, body),
                        own,
                        std::mem::replace(&mut start, own.1.prefix),
                        trace,
                    )?;
                }
                _ => self.block(plan, &body[std::mem::take(&mut start)..], trace)?,
            }
        }
        Ok(false)
    }

    /// What the configuration has a unit specialised for, if that holds.
    fn constants(&self, unit: Unit) -> Option<Constants> {
        self.settings.config.constants.get(&unit).filter(|constants| self.registers.have(constants)).cloned()
    }

    fn note_lack_of_code(&mut self) {
        if let Some(observed) = &mut self.observed {
            observed.lacked_code = true;
        }
    }

    fn launch(&mut self, plan: &Plan, id: KernelId) -> RunResult<()> {
        self.interrupt.as_ref().map_or(Ok(()), Interrupt::check)?;
        if !self.meter.device.has_kernel(id, None) {
            // Only a guess at the others, so that they are compiled side by side.
            let expected = self
                .settings
                .estimate
                .kernels
                .iter()
                .filter(|kernel| !kernel.1 || self.regions.fallbacks > 0);
            let kernels = Vec::from_iter(expected.map(|kernel| kernel.0).chain([id]));
            self.meter.device.request_kernels(&kernels, Build::Compact)()?;
        }
        if let Some(observed) = &mut self.observed {
            let (kernel, machine, registers) = (&plan.kernels[id], &self.regions.machine, &self.registers);
            observed.note(Unit::Kernel(id), registers, || {
                // Nothing is gained on a kernel that takes less time than launching it does.
                let is_long = machine.kernel(Work::of_launch(kernel, plan, |size| registers.size(size)))
                    > machine.launch;
                // A thread's arrays can be registers once their size is known.
                let scratch = kernel.thread_bytes.reg().filter(|reg| !kernel.params.contains(reg));
                registers.integers(
                    plan,
                    kernel.inputs().chain(scratch).filter(|&reg| is_long && !plan.is_buffer(reg)),
                )
            });
        }
        let constants = self.constants(Unit::Kernel(id));
        if constants.is_some() && !self.meter.device.has_kernel(id, constants.as_ref()) {
            self.note_lack_of_code();
        }
        self.meter.launch(id, constants.as_ref(), &self.registers)
    }

    fn op(&mut self, plan: &Plan, op: &HostOp, trace: Tracer<'_>) -> RunResult<()> {
        self.meter.site = op.site().or(self.meter.site);
        match op {
            HostOp::Alloc { dst, shape, unspecified, over } => {
                let (element, count) = (plan.registers[*dst].element(), self.volume(shape)?);
                let buffer = self
                    .recycled(over, element, count)
                    .map_or_else(|| self.meter.device.allocate(element, count, *unspecified), Ok)?;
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
                let (buffer, position) = (self.registers.buffer(*buffer), self.registers.index(*position));
                let mut array = Value::zeroed(ty, shape).map_err(RunError::OutOfMemory)?;
                if ty.element != PrimType::Unit && !array.is_empty() {
                    self.meter.download(buffer, ty.element, position, array.bytes_mut(), trace)?;
                }
                trace(&format!("{}{}", plan.messages[*message].pieces[0], array.plain()));
            }
            HostOp::Launch { kernel, .. } => self.launch(plan, *kernel)?,
            HostOp::Foresee(_) => {}
            HostOp::Call(call) => self.nested_call(plan, call, trace)?,
            HostOp::Region { region, fallback, .. } => self.region(plan, *region, fallback, trace)?,
        }
        Ok(())
    }

    /// The first of some inputs that a result can be written over.
    fn recycled(&self, inputs: &[DyingInput], element: PrimType, count: u64) -> Option<D::Buffer> {
        // Ahead of a loop's condition, the rest of the last iteration may yet take a handle. And a region recycles nothing.
        if self.meter.only_if.is_some() || self.regions.is_inside {
            return None;
        }
        let mut aligned = inputs.iter().filter(|input| self.registers.bits(input.offset) == 0);
        aligned.find_map(|input| D::recycled(self.registers.buffer(input.buffer), element, count))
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
}
