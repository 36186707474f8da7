//! What a context's lock guards: its device and its plan.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use syncut_codegen::Tuning;
use syncut_codegen::plan::Plan;
use syncut_ir::Program;

use super::backend::Backend;
use crate::array::{Array, ELSEWHERE, Owner, Resident, Slice};
use crate::error::{RunError, RunResult};
use crate::exec::Runner;
use crate::failures::Sources;
use crate::jit::Jit;
use crate::meter::Tracer;
use crate::planning::{self, Refusals, Scope};
use crate::tune::Tuner;
use crate::{Counts, RunOptions, Timing};

pub(super) struct State {
    program: Program,
    scope: Scope,
    /// Those that the plan was made with.
    pub options: RunOptions,
    /// The sizes for the next call, if they differ from those.
    pub next_params: Option<Tuning>,
    pub plan: Arc<Plan>,
    refusals: Refusals,
    pub backend: Backend,
    pub runner: Box<dyn Runner>,
    pub jit: Jit,
    pub tuner: Tuner,
    owner: Arc<Owner>,
    /// The fault that killed the device.
    fatal: Option<RunError>,
    /// The syncs and launches of calls, and of waiting for them.
    pub of_calls: Counts,
    /// Those of earlier plans, until they are taken.
    pub timings: Vec<Timing>,
}

impl State {
    pub fn new(program: &Program, options: &RunOptions, scope: Scope, backend: Backend) -> RunResult<Self> {
        let (plan, refusals) = planning::plan(program, options, scope, backend.target(options))?;
        let (plan, jit, owner) = (Arc::new(plan), Jit::default(), Arc::default());
        let mut runner = backend.load(&plan, options, &jit, &owner)?;
        *runner.counts() = Default::default();
        Ok(Self {
            program: program.clone(),
            scope,
            options: options.clone(),
            next_params: None,
            tuner: Tuner::new(&jit, options, plan.entries.len(), backend.is_card()),
            plan,
            refusals,
            backend,
            runner,
            jit,
            owner,
            fatal: None,
            of_calls: Counts::default(),
            timings: Vec::new(),
        })
    }

    pub fn check_alive(&self) -> RunResult<()> {
        self.fatal.clone().map_or(Ok(()), Err)
    }

    /// Has the device do something with memory that has these sources, and gives those of what it makes.
    pub fn with_sources<T>(
        &mut self,
        sources: Sources,
        trace: Tracer<'_>,
        work: impl FnOnce(&mut dyn Runner, &mut Tuner, Tracer<'_>) -> RunResult<T>,
    ) -> RunResult<(T, Sources)> {
        self.check_alive()?;
        let Self { backend, runner, tuner, .. } = self;
        let outcome =
            backend.enter(|| runner.begin(sources, trace).and_then(|()| work(&mut **runner, tuner, trace)));
        let outcome = self.noting_death(outcome);
        self.runner.ledger().end(outcome)
    }

    /// Adds what some work asks of the device to [`Self::of_calls`].
    pub fn counting<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (before, outcome, after) = (*self.runner.counts(), work(self), *self.runner.counts());
        self.of_calls.syncs += after.syncs - before.syncs;
        self.of_calls.launches += after.launches - before.launches;
        outcome
    }

    /// Waits for the device, and reports the first failure that this thread is owed.
    pub fn sync(&mut self, trace: Tracer<'_>) -> RunResult<()> {
        self.counting(|this| this.with_device(|runner| runner.finish(trace)))?;
        self.runner.ledger().unreported.take(u64::MAX)
    }

    /// Has the device do something that no failure can spoil.
    pub fn with_device<T>(&mut self, work: impl FnOnce(&mut dyn Runner) -> RunResult<T>) -> RunResult<T> {
        self.check_alive()?;
        let outcome = self.backend.enter(|| work(&mut *self.runner));
        self.noting_death(outcome)
    }

    fn noting_death<T>(&mut self, outcome: RunResult<T>) -> RunResult<T> {
        if let Err(fault @ RunError::Fault(_)) = &outcome
            && self.backend.is_dead()
        {
            log::error!("{} can do nothing more until it is reset: {fault}", self.backend.name());
            self.fatal = Some(fault.clone());
        }
        outcome
    }

    /// The position of an entry point in the plan.
    pub fn entry(&self, name: &str) -> RunResult<usize> {
        if let Some((_, error)) = self.refusals.iter().find(|(refused, _)| refused == name) {
            return Err(error.clone().into());
        }
        let position = self.plan.entries.iter().position(|entry| entry.name == name);
        position.ok_or_else(|| planning::unknown_entry(&self.program, name))
    }

    pub fn set_params(&mut self, params: Tuning) -> RunResult<()> {
        planning::check_params(&self.program, &params)?;
        self.next_params = (params != self.options.params).then_some(params);
        Ok(())
    }

    /// Makes the plan again if the sizes have changed.
    pub fn apply_params(&mut self, trace: Tracer<'_>) -> RunResult<()> {
        let Some(params) = self.next_params.clone() else { return Ok(()) };
        // A failure can only be reported by the plan that it comes from.
        let timings = self.with_device(|runner| runner.finish(trace).and_then(|()| runner.take_timings()))?;
        self.timings.extend(timings);
        let options = RunOptions { params, ..self.options.clone() };
        let (plan, refusals) = planning::plan(&self.program, &options, self.scope, self.plan.target)?;
        let plan = Arc::new(plan);
        let mut runner = self.backend.load(&plan, &options, &self.jit, &self.owner)?;
        std::mem::swap(runner.ledger(), self.runner.ledger());
        self.replace_runner(runner);
        (self.plan, self.refusals, self.options, self.next_params) = (plan, refusals, options, None);
        Ok(())
    }

    fn replace_runner(&mut self, mut runner: Box<dyn Runner>) {
        *runner.counts() = *self.runner.counts();
        runner.set_timing(self.runner.is_timing());
        self.tuner =
            Tuner::new(&self.jit, &self.options, runner.plan().entries.len(), self.backend.is_card());
        self.runner = runner;
    }

    /// Resets a device that a fault has killed, whether or not a call has met that yet. Otherwise it frees the
    /// memory that is kept for reuse.
    pub fn clear(&mut self) -> RunResult<()> {
        if self.fatal.is_none() && !self.backend.is_dead() {
            self.backend.clear();
            return Ok(());
        }
        log::info!("resetting {}", self.backend.name());
        self.owner.is_reset.store(true, Relaxed);
        self.backend.abandon();
        let (reopened, owner) = (Backend::open_card(&self.options), Arc::default());
        let loaded = reopened
            .and_then(|backend| Ok((backend.load(&self.plan, &self.options, &self.jit, &owner)?, backend)));
        let (runner, backend) =
            loaded.inspect_err(|error| _ = self.fatal.get_or_insert_with(|| error.clone()))?;
        self.replace_runner(runner);
        (self.backend, self.owner, self.fatal) = (backend, owner, None);
        Ok(())
    }

    pub fn holding(&self, slice: Slice, sources: Sources) -> Resident {
        Resident { slice, owner: self.owner.clone(), sources }
    }

    /// It is an error if a failure is known to have spoilt the memory.
    fn check_not_lost(&mut self, resident: &Resident) -> RunResult<()> {
        resident.sources.loss().map_or(Ok(()), |loss| Err(self.runner.ledger().unreported.explain(loss)))
    }

    /// An array's current copy on this device. With none, it has one on the host.
    pub fn resident<'a>(&mut self, array: &'a Array) -> RunResult<Option<&'a Resident>> {
        self.check_alive()?;
        let Some(resident @ Resident { owner, .. }) = array.0.device.get() else {
            return if array.is_on_host() { Ok(None) } else { Err(RunError::Request(ELSEWHERE.into())) };
        };
        let problem = if owner.is_reset.load(Relaxed) {
            "this array was lost when the device was reset"
        } else if !Arc::ptr_eq(owner, &self.owner) {
            ELSEWHERE
        } else {
            return self.check_not_lost(resident).map(|()| Some(resident));
        };
        if array.is_on_host() { Ok(None) } else { Err(RunError::Request(problem.into())) }
    }

    /// An array's current copy on this device, which is uploaded if need be.
    pub fn make_resident(&mut self, array: &Array) -> RunResult<Resident> {
        if let Some(resident) = self.resident(array)? {
            return Ok(resident.clone());
        }
        let value = array.host_value().expect("an array has a copy on one side or the other");
        let slice = self.with_device(|runner| runner.upload(value.ty().element, value.bytes()))?;
        let resident = self.holding(slice, Sources::default());
        // If another context has the array too, this one does not keep its copy.
        _ = array.0.device.set(resident.clone());
        Ok(resident)
    }

    /// Gives an array memory on this device that nothing else shares, and drops its copy on the host.
    pub fn make_writable<'a>(&mut self, array: &'a mut Array) -> RunResult<&'a mut Resident> {
        let resident = self.make_resident(array)?;
        let (element, count) = (array.ty().element, array.count());
        let copies = Arc::make_mut(&mut array.0);
        copies.device = resident.into();
        let resident = copies.device.get_mut().expect("it has just been set");
        resident.slice = self.with_device(|runner| runner.unique(&resident.slice, false, element, count))?;
        copies.host.take();
        copies.spread.take();
        Ok(resident)
    }
}
