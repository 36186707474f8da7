//! A program as one launch on a stream of another runtime, which also lends it all its memory.

use std::sync::Arc;

use cudarc::driver::sys::CUstream;
use syncut_codegen::cuda::abi::{ARENA_ALIGNMENT, Guard};
use syncut_codegen::plan::{HostOp, Plan, Reg, Shape, ops, slot};
use syncut_codegen::{Target, compile_guest};
use syncut_ir::Program;

use super::{Buffer, Cuda, Resources};
use crate::RunOptions;
use crate::device::{Device, RegionCall, Registers};
use crate::driver::Event;
use crate::error::{RunError, RunResult};
use crate::jit::{Jit, Need};
use crate::model::Forecast;
use crate::planning::find_function;

/// An entry point that is one region on a card. It must have constant sizes, take only arrays, write its results into
/// those, and be unable to fail. So the host has nothing to wait for.
pub struct Guest {
    device: Cuda,
    registers: Registers<Buffer>,
    /// The region in each shape that is left, from the one that is expected to be slowest.
    calls: Vec<RegionCall>,
    /// The stream of the last launch, and its end. Launches share their barrier, so they must not overlap.
    last_stream: usize,
    end: Event,
}

fn plan(program: &Program, options: &RunOptions, target: Target) -> RunResult<Plan> {
    let plan = compile_guest(program, find_function(program, &options.entry)?, target)?;
    if plan.regions.is_empty() {
        return Err(RunError::Request("it has too much code, or too many arrays, for one kernel".into()));
    }
    Ok(plan)
}

impl Guest {
    /// Whether a program could be one, on any card.
    ///
    /// # Errors
    /// Why not.
    pub fn check(program: &Program, options: &RunOptions) -> Result<(), RunError> {
        plan(program, options, Target::PORTABLE).map(drop)
    }

    /// Starts to compile it in the background, for the card that the options choose.
    ///
    /// # Errors
    /// As for [`Self::check`], or a card that cannot be used or has a watchdog.
    pub fn new(program: &Program, options: &RunOptions) -> Result<Self, RunError> {
        let resources = Resources::open(options)?;
        resources.check_compiler()?;
        if resources.launch_limit().is_some() {
            return Err(RunError::NoDevice("the card drives a display, and would end a long kernel".into()));
        }
        let (gpu, plan) =
            (resources.gpu.clone(), Arc::new(plan(program, options, resources.gpu.card.target)?));
        let _entered = gpu.enter()?;
        let mut device = Cuda::new(plan.clone(), resources.clone(), &Jit::default())?;
        let count = plan.registers.len();
        let mut registers = Registers { scalars: vec![0; count], buffers: vec![None; count] };
        let mut lengths = Vec::new();
        for op in ops(&plan.host_funcs[plan.entries[0].func].body) {
            if let HostOp::Literal { dst, literal } = *op {
                let bytes = plan.literals[literal].bytes();
                let buffer = resources.pool.allocate(bytes.len() as u64)?;
                gpu.upload(buffer.address(), &bytes)?;
                registers.buffers[slot(dst)] = Some(buffer);
                lengths.push((dst, plan.literals[literal].values.len() as u64));
            }
        }
        let function = &program[find_function(program, &options.entry)?];
        let params =
            plan.host_funcs[plan.entries[0].func].params.iter().filter(|&&param| plan.is_buffer(param));
        let sizes = function.params().iter().map(|&param| function.ty(param).known_count().unwrap_or(0));
        lengths.extend(params.copied().zip(sizes));
        let calls = calls(&plan, &resources, options, &lengths);
        calls.last().map(|best| device.has_region(best, Need::Soon)).transpose()?;
        Ok(Self { device, registers, calls, last_stream: 0, end: Event::new(&gpu)? })
    }

    /// Puts a run into a stream, and only waits if its code is not ready yet. `lend` gives the address of so many bytes,
    /// which are only used by what is in the stream when this returns.
    ///
    /// # Errors
    /// Code that cannot be compiled or launched, or what `lend` gives.
    ///
    /// # Safety
    /// The stream must be one of the card's primary context, and there must be an array of the right size for each parameter.
    pub unsafe fn launch(
        &mut self,
        stream: CUstream,
        addresses: &[u64],
        lend: impl FnOnce(u64) -> Result<u64, RunError>,
    ) -> Result<(), RunError> {
        let (gpu, plan) = (self.device.gpu.clone(), self.device.plan.clone());
        let _entered = gpu.enter()?;
        let call = self.ready()?;
        let params =
            plan.host_funcs[plan.entries[0].func].params.iter().filter(|&&param| plan.is_buffer(param));
        for (&param, &address) in params.zip(addresses) {
            self.registers.buffers[slot(param)] = Some(Buffer::foreign(address, 0, ()));
        }
        self.registers.scalars[slot(plan.regions[call.region].blocks)] =
            self.device.resources.most_blocks(call.shape);
        if std::mem::replace(&mut self.last_stream, stream.addr()) != stream.addr() {
            // SAFETY: the caller's promise.
            unsafe { self.end.precede(stream) }?;
        }
        let carve = |sizes: &[u64]| {
            let padded = || sizes.iter().map(|bytes| bytes.max(&1).next_multiple_of(ARENA_ALIGNMENT));
            let mut next = lend(padded().sum::<u64>() + ARENA_ALIGNMENT)?.next_multiple_of(ARENA_ALIGNMENT);
            Ok(padded().map(|bytes| Buffer::foreign((next, next += bytes).0, bytes, ())).collect())
        };
        let work = || {
            let mut visit = self.device.begin_visit(call, &self.registers, carve)?;
            self.device.launch_region(&mut visit, Guard::default(), &self.registers)?;
            self.end.record()
        };
        // SAFETY: the caller's promise, and only this guest has that `Gpu`.
        unsafe { gpu.with_stream(stream, work) }
    }

    /// The best shape that can be built.
    fn ready(&mut self) -> RunResult<RegionCall> {
        while let Some(call) = self.calls.last() {
            match self.device.has_region(call, Need::Now) {
                Err(error) if self.calls.len() > 1 => {
                    log::debug!("{:?} cannot be built: {error}", self.calls.pop().map(|call| call.shape))
                }
                outcome => return outcome.map(|_| call.clone()),
            }
        }
        Err(RunError::NoDevice("the card has no such team".into()))
    }
}

/// `lengths` are those of the buffers that it is given.
fn calls(
    plan: &Plan,
    resources: &Resources,
    options: &RunOptions,
    lengths: &[(Reg, u64)],
) -> Vec<RegionCall> {
    let longest = lengths.iter().map(|own| own.1).max().unwrap_or(0);
    let (id, region) = plan.regions.iter().next().expect("there is one");
    let blocks = [(region.blocks, resources.most_blocks(Shape::Wide))];
    let forecast =
        Forecast::of(plan, region, &options.machine.clone().unwrap_or_default(), blocks.into_iter(), longest);
    let is_open = |&shape: &Shape| {
        shape != Shape::Graph
            && resources.obstacle(shape).is_none()
            && options.team.is_none_or(|team| team == shape.team())
    };
    let mut shapes = Vec::from_iter(Shape::ALL.into_iter().filter(is_open));
    shapes.sort_by(|&a, &b| forecast.time(b).total_cmp(&forecast.time(a)));
    log::debug!(
        "a guest of {} phases is expected to take {:?} ns",
        region.phases.len(),
        Vec::from_iter(shapes.iter().map(|&shape| (shape, forecast.time(shape) as u64)))
    );
    let call = |shape| RegionCall {
        region: id,
        start: None,
        reached: forecast.reached.clone(),
        shape,
        is_dynamic: false,
        arena_bytes: forecast.arena_bytes,
        supply: forecast.supply.clone(),
        may_outgrow: false,
        constants: Some(lengths.iter().map(|&(reg, length)| (reg, (length as i64).into())).collect()),
        longest,
        limit: None,
    };
    shapes.into_iter().map(call).collect()
}
