//! The simulated device.
//!
//! It runs each kernel at once, as if one point after another, but behaves like a GPU towards the host: a
//! failure is only reported by the next wait, and later kernels do nothing until then. Unlike a GPU, it
//! notices every access outside a buffer and every read of memory that nothing has written, and in a region
//! a barrier that is missing.

mod batched;
mod clock;
mod lanes;
mod memory;
mod races;
mod region;

use std::sync::Arc;
use std::time::{Duration, Instant};

use syncut_codegen::plan::{Atom, Kernel, KernelId, Plan, RegType, Region, RegionId, Schedule, Shape, slot};
use syncut_ir::{PrimType, Scalar};

use crate::RunOptions;
use crate::bytecode::{Bytecode, Machine, Stop};
use crate::device::{Device, Ending, Entry, Place, Registers, Report};
use crate::error::{RunError, RunResult};
use batched::Batched;
use clock::Clock;
pub(crate) use memory::{Budget, Buffer};
use races::Watch;
use region::Visit;

/// The blocks of a persistent kernel. Only the room for their scratch memory depends on this.
const GRID_BLOCKS: u64 = 2;

pub(crate) struct Simulator {
    plan: Arc<Plan>,
    /// Each kernel, compiled when it is first launched.
    compiled: Vec<Option<(Bytecode, Batched)>>,
    /// One for each region.
    watches: Vec<Watch>,
    budget: Budget,
    clock: Option<Clock>,
    report: Report,
    fault: Option<RunError>,
    in_flight: Vec<u64>,
}

impl Simulator {
    pub fn new(plan: Arc<Plan>, options: &RunOptions, budget: Budget) -> Self {
        let compiled = plan.kernels.values().map(|_| None).collect();
        Self {
            watches: plan.regions.values().map(|_| Watch::default()).collect(),
            plan,
            compiled,
            budget,
            clock: options.machine.clone().map(Clock::new),
            report: Report::default(),
            fault: None,
            in_flight: Vec::new(),
        }
    }

    /// An element, for the host. After a failure it is no fault if it was never written.
    fn load(&mut self, buffer: &Buffer, position: u64) -> u64 {
        buffer.memory().load(position).unwrap_or_else(|problem| {
            if !self.has_failed() {
                self.fault = Some(RunError::Fault(format!("the host {problem}")));
            }
            0
        })
    }

    /// Runs a kernel, by itself or as a phase of a region.
    fn run_kernel(&mut self, id: KernelId, registers: &Registers<Buffer>, region: Option<(RegionId, Shape)>) {
        let kernel = &self.plan.kernels[id];
        if let Some(clock) = &mut self.clock {
            clock.kernel(kernel, &self.plan, registers, region.map(|(_, shape)| shape));
        }
        let (code, batched) = self.compiled[slot(id)]
            .get_or_insert_with(|| (Bytecode::of(kernel, &self.plan), Batched::of(kernel, &self.plan)));
        let mut machine = Machine::new(code, &mut self.report);
        let mut lent: Vec<&Buffer> = Vec::new();
        for (place, &param) in kernel.params.iter().enumerate() {
            machine.frame[place] = match self.plan.registers[param] {
                RegType::Scalar(_) => registers.bits(param.into()),
                RegType::Buffer(_) => {
                    let buffer = registers.buffer(param);
                    let known = lent.iter().position(|other| other.is(buffer)).unwrap_or_else(|| {
                        machine.memories.push(std::mem::take(&mut *buffer.memory()));
                        lent.push(buffer);
                        lent.len() - 1
                    });
                    (code.reservations + known) as u64
                }
            };
        }
        let identities: Vec<_> = lent.iter().map(|buffer| buffer.identity()).collect();
        let watch = region.map(|(region, _)| &mut self.watches[slot(region)]).filter(|watch| watch.is_on());
        let batched = Some(batched).filter(|_| watch.is_none());
        let outcome = match batched.and_then(|batched| batched.run(kernel, registers, &mut machine)) {
            Some(()) => Ok(()),
            None => match watch {
                Some(watch) => watch.run(&mut machine, code, &identities),
                None => machine.run(),
            },
        };
        for (buffer, memory) in lent.iter().zip(machine.memories.drain(code.reservations..)) {
            *buffer.memory() = memory;
        }

        let place = kernel.origin.position.map_or(String::new(), |at| format!(" from line {}", at.line));
        match outcome {
            Ok(()) => {}
            Err(Stop::Failed(message, values)) => self.report.failure = Some((message, values)),
            Err(Stop::Fault(problem)) => {
                self.fault = Some(RunError::Fault(format!("a kernel{place} {problem}")))
            }
            Err(Stop::Exhausted(error)) => self.fault = Some(error),
        }
    }

    fn take_report(&mut self) -> RunResult<Report> {
        let report = std::mem::take(&mut self.report);
        self.fault.take().map_or(Ok(report), Err)
    }
}

fn has_work(kernel: &Kernel, registers: &Registers<Buffer>) -> bool {
    match &kernel.schedule {
        Schedule::Threads { count, .. } | Schedule::Blocks { count, .. } => registers.size(*count) > 0,
        Schedule::Reduce(parts) => registers.size(parts.segments) > 0,
        Schedule::Scan(parts) => registers.size(parts.segments) > 0 && registers.size(parts.length) > 0,
    }
}

impl Device for Simulator {
    type Buffer = Buffer;
    type Visit = Visit;
    type Timestamp = Instant;

    fn load_kernels(&mut self, _: &[KernelId]) -> RunResult<()> {
        Ok(())
    }

    fn allocate(&mut self, element: PrimType, count: u64, unspecified: bool) -> RunResult<Buffer> {
        self.budget.allocate(element, count, unspecified)
    }

    fn zeros(&mut self, element: PrimType, count: u64) -> RunResult<Buffer> {
        self.budget.allocate(element, count, true)
    }

    fn upload(&mut self, to: Place<'_, Buffer>, bytes: &[u8]) -> RunResult<()> {
        let mut memory = to.buffer.memory();
        for (position, bytes) in (to.position..).zip(bytes.chunks_exact(to.element.bytes())) {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            let bits = Scalar::from_bits(to.element, u64::from_le_bytes(word)).bits();
            memory.store(position, bits).map_err(|problem| RunError::Fault(format!("the host {problem}")))?;
        }
        Ok(())
    }

    fn await_uploads(&mut self) -> RunResult<()> {
        Ok(())
    }

    fn copy(&mut self, to: Place<'_, Buffer>, from: Place<'_, Buffer>, count: u64) -> RunResult<()> {
        debug_assert!(!to.buffer.is(from.buffer));
        let elements = from.position as usize..(from.position + count) as usize;
        to.buffer.memory().copy_from(to.position as usize, &from.buffer.memory(), elements);
        Ok(())
    }

    fn launch(
        &mut self,
        id: KernelId,
        registers: &Registers<Buffer>,
        may_be_cancelled: bool,
    ) -> RunResult<bool> {
        if !has_work(&self.plan.kernels[id], registers) {
            return Ok(false);
        }
        if let Some(clock) = &mut self.clock {
            clock.launch();
        }
        if self.fault.is_some() || (may_be_cancelled && self.report.failure.is_some()) {
            return Ok(true);
        }
        let kernel = &self.plan.kernels[id];
        if kernel.thread_bytes != Atom::ZERO {
            let users = kernel
                .scratch_users()
                .map_or(u64::MAX, |[a, b]| registers.size(a).saturating_mul(registers.size(b)));
            let holders = users.min(GRID_BLOCKS * Region::THREADS as u64);
            self.budget.count_briefly(holders.saturating_mul(registers.size(kernel.thread_bytes)));
        }
        self.run_kernel(id, registers, None);
        Ok(true)
    }

    fn fetch(&mut self, elements: &[Place<'_, Buffer>]) -> RunResult<()> {
        if let Some(clock) = &mut self.clock {
            clock.fetch(elements.len());
        }
        for place in elements {
            let word = self.load(place.buffer, place.position);
            self.in_flight.push(word);
        }
        Ok(())
    }

    fn wait(&mut self, everything: bool, fetched: &mut Vec<u64>) -> RunResult<Report> {
        if let Some(clock) = &mut self.clock {
            clock.wait(everything);
        }
        fetched.append(&mut self.in_flight);
        self.take_report()
    }

    fn download(&mut self, start: Place<'_, Buffer>, into: &mut [u8]) -> RunResult<Report> {
        if let Some(clock) = &mut self.clock {
            clock.wait(true);
        }
        for (position, bytes) in (start.position..).zip(into.chunks_exact_mut(start.element.bytes())) {
            bytes.copy_from_slice(&self.load(start.buffer, position).to_le_bytes()[..start.element.bytes()]);
        }
        self.take_report()
    }

    fn grid_blocks(&self, _: Shape) -> Result<u64, &str> {
        Ok(GRID_BLOCKS)
    }

    fn has_kernel(&self, _: KernelId) -> bool {
        true
    }

    fn is_ready(&mut self, _: &Entry, _: bool) -> bool {
        true
    }

    fn await_compiling(&mut self, _: Duration) -> bool {
        true
    }

    fn visit(&mut self, entry: Entry, _: &Registers<Buffer>) -> RunResult<Visit> {
        debug_assert!(entry.start.is_none(), "the host only starts a region that is not ready");
        Ok(Visit::new(entry))
    }

    fn loading_time(&self) -> Duration {
        Duration::ZERO
    }

    fn extend(&mut self, visit: &mut Visit, bytes: u64) -> RunResult<()> {
        visit.room = bytes;
        Ok(())
    }

    fn run_region(
        &mut self,
        visit: &mut Visit,
        registers: &mut Registers<Buffer>,
        may_be_cancelled: bool,
    ) -> RunResult<(Report, Ending, u64)> {
        if let Some(clock) = &mut self.clock {
            clock.launch();
        }
        let is_cancelled = self.fault.is_some() || (may_be_cancelled && self.report.failure.is_some());
        let (ending, barriers) =
            if is_cancelled { (Ending::Failed, 0) } else { region::run(self, visit, registers)? };
        if let Some(clock) = &mut self.clock {
            clock.wait(true);
        }
        Ok((self.take_report()?, ending, barriers))
    }

    fn length(buffer: &Buffer, _: PrimType) -> u64 {
        buffer.memory().cells.len() as u64
    }

    fn is_shared(buffer: &Buffer) -> bool {
        buffer.is_shared()
    }

    fn address(buffer: &Buffer) -> u64 {
        buffer.address()
    }

    fn timestamp(&mut self) -> RunResult<Instant> {
        Ok(Instant::now())
    }

    fn time_between(start: &Instant, end: &Instant) -> RunResult<Duration> {
        Ok(*end - *start)
    }

    fn clock(&self) -> Option<Duration> {
        self.clock.as_ref().map(Clock::now)
    }

    fn has_failed(&self) -> bool {
        self.report.failure.is_some() || self.fault.is_some()
    }
}
