//! The calls and the transfers of one device.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use syncut_codegen::cuda::Build;
use syncut_ir::{PrimType, ValueType};

use super::backend::Backend;
use super::state::State;
use crate::array::{Array, Resident, Slice};
use crate::error::RunResult;
use crate::exec::Args;
use crate::failures::Sources;
use crate::interrupt::Interrupt;
use crate::meter::Tracer;
use crate::planning::check_types;

/// How long an entry point's first call waits for its regions at its end. Those that take longer come in the background.
const LINGERING: Duration = Duration::from_secs(3);

/// A device whose lock is let go of for each wait for the compiler, so that other threads' calls go on.
pub(super) type Locked<'a> = MutexGuard<'a, State>;

impl State {
    /// An entry point's position. Its kernels are compiled if it is to have them all.
    pub fn prepare(
        this: &mut Locked<'_>,
        entry: &str,
        loads_all: bool,
        trace: Tracer<'_>,
    ) -> RunResult<usize> {
        this.apply_params(trace)?;
        let position = this.entry(entry)?;
        if this.tuner.is_unprepared(position, loads_all) {
            let pending = this.runner.request_kernels(Some(position), Build::Compact);
            MutexGuard::unlocked(this, pending)?;
        }
        Ok(position)
    }

    /// Runs an entry point's host code.
    pub fn call(
        this: &mut Locked<'_>,
        entry: &str,
        args: Args<'_>,
        trace: Tracer<'_>,
    ) -> RunResult<Vec<Array>> {
        Self::call_until(this, entry, args, None, trace)
    }

    pub fn call_until(
        this: &mut Locked<'_>,
        entry: &str,
        args: Args<'_>,
        interrupt: Option<&Interrupt>,
        trace: Tracer<'_>,
    ) -> RunResult<Vec<Array>> {
        let position = Self::prepare(this, entry, false, trace)?;
        // It is only set while the lock is held, so it stops no other thread's call.
        interrupt.inspect(|&interrupt| this.runner.set_interrupt(Some(interrupt.clone())));
        let outcome = this.counting(|this| {
            let (args, sources) = this.bring(position, args)?;
            this.with_sources(sources, trace, |runner, tuner, trace| {
                tuner.call(runner, position, args, false, trace)
            })
        });
        interrupt.inspect(|_| this.runner.set_interrupt(None));
        if std::mem::take(&mut this.tuner.may_linger) {
            Self::await_compiler(this, LINGERING);
        }
        let (mut results, sources) = outcome?;
        for resident in results.iter_mut().filter_map(|result| Arc::get_mut(&mut result.0)?.device.get_mut())
        {
            resident.sources.add(&sources);
        }
        Ok(results)
    }

    pub fn await_compiler(this: &mut Locked<'_>, patience: Duration) {
        let jit = this.jit.clone();
        MutexGuard::unlocked(this, || jit.await_all(patience));
    }

    /// Gives a call's arguments copies on this device, and finds their sources.
    pub fn bring<'a>(&mut self, entry: usize, mut args: Args<'a>) -> RunResult<(Args<'a>, Sources)> {
        check_types(self.plan.entries[entry].params.iter().map(|&(ty, _)| ty), args.iter().map(Array::ty))?;
        let mut sources = Sources::default();
        for at in 0..args.len() {
            let array = &args[at];
            if array.ty().rank == 0 {
                continue;
            }
            if let Some(resident) = self.resident(array)? {
                sources.add(&resident.sources);
                continue;
            }
            let resident = self.make_resident(array)?;
            if self.resident(array)?.is_none() {
                // Another context has it too, so this copy is only for the call.
                let mut own = args.to_vec();
                own[at] = Array::on_device(array.ty(), array.shape().into(), resident);
                args = Args::Given(own);
            }
        }
        Ok((args, sources))
    }

    /// Does some work to its end, unless that takes longer than a limit. Also gives its time, without compiling, and what a
    /// simulated card would have taken.
    pub fn timed<T>(
        this: &mut Locked<'_>,
        limit: Option<Duration>,
        work: impl FnOnce(&mut Locked<'_>) -> T,
    ) -> (T, Duration, Option<Duration>) {
        let (interrupt, waited) = (limit.map(|limit| Interrupt::after(limit, &this.jit)), this.jit.waited());
        this.runner.set_interrupt(interrupt);
        let (clock, start, outcome) = (this.runner.clock(), Instant::now(), work(this));
        let time = start.elapsed().saturating_sub(this.jit.waited() - waited);
        this.runner.set_interrupt(None);
        (outcome, time, this.runner.clock().zip(clock).map(|(end, start)| end - start))
    }

    /// An array that no failure of earlier work can spoil.
    pub fn fresh_array(&self, ty: ValueType, shape: &[usize], slice: Slice) -> Array {
        Array::on_device(ty, shape.into(), self.holding(slice, Sources::default()))
    }

    pub fn upload(&mut self, ty: ValueType, shape: &[usize], bytes: &[u8]) -> RunResult<Array> {
        let slice = self.with_device(|runner| runner.upload(ty.element, bytes))?;
        Ok(self.fresh_array(ty, shape, slice))
    }

    pub fn read_into(&mut self, array: &Array, into: &mut [u8], trace: Tracer<'_>) -> RunResult<()> {
        let Resident { slice, sources, .. } = self.make_resident(array)?;
        self.with_sources(sources, trace, |runner, _, trace| {
            runner.read(&slice, array.ty().element, into, trace)
        })
        .map(drop)
    }

    /// Waits only if a kernel that an array depends on may yet fail.
    pub fn confirm(&mut self, array: &Array, trace: Tracer<'_>) -> RunResult<()> {
        match self.resident(array)?.filter(|resident| resident.sources.may_fail()) {
            Some(resident) => self
                .with_sources(resident.sources.clone(), trace, |runner, _, trace| runner.finish(trace))
                .map(drop),
            None => Ok(()),
        }
    }

    /// This device, and the address that an array has on it.
    pub fn locate(&mut self, array: &Array) -> RunResult<(Backend, u64)> {
        let Resident { slice, .. } = self.make_resident(array)?;
        Ok((self.backend.clone(), self.runner.address(&slice, array.ty().element)))
    }

    /// A copy of an array that is complete at an address of some card. It does not pass through the host's code.
    pub fn copy_from_card(&mut self, array: &Array, card: &Backend, address: u64) -> RunResult<Array> {
        let (element, count, backend) = (array.ty().element, array.count(), self.backend.clone());
        let slice = self.with_device(|runner| {
            let slice = runner.allocate(element, count)?;
            let bytes = if element == PrimType::Unit { 0 } else { count * element.bytes() as u64 };
            backend.copy_between_cards(runner.address(&slice, element), card, address, bytes).map(|()| slice)
        })?;
        Ok(self.fresh_array(array.ty(), array.shape(), slice))
    }
}
