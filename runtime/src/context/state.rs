//! What a context's lock guards: its device and its plan.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use syncut_codegen::Tuning;
use syncut_codegen::plan::Plan;
use syncut_ir::Program;

use super::backend::Backend;
use crate::array::{Array, ELSEWHERE, Owner, Resident};
use crate::error::{RunError, RunResult};
use crate::executor::{Runner, Slice};
use crate::failures::Sources;
use crate::meter::{OwnedTracer, Tracer};
use crate::planning::{self, Refusals, Scope};
use crate::{RunOptions, Timing};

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
    owner: Arc<Owner>,
    /// The fault that killed the device.
    fatal: Option<RunError>,
    pub tracer: OwnedTracer,
    pub is_timing: bool,
    /// Those of earlier plans, until they are taken.
    pub timings: Vec<Timing>,
}

impl State {
    pub fn new(program: &Program, options: &RunOptions, scope: Scope, backend: Backend) -> RunResult<Self> {
        let (plan, refusals) = planning::plan(program, options, scope, backend.target(options))?;
        let plan = Arc::new(plan);
        let mut runner = backend.load(&plan, options)?;
        *runner.counts() = Default::default();
        Ok(Self {
            program: program.clone(),
            scope,
            options: options.clone(),
            next_params: None,
            plan,
            refusals,
            backend,
            runner,
            owner: Arc::default(),
            fatal: None,
            tracer: Box::new(crate::meter::to_standard_error),
            is_timing: false,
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
        work: impl FnOnce(&mut dyn Runner, Tracer<'_>) -> RunResult<T>,
    ) -> RunResult<(T, Sources)> {
        self.check_alive()?;
        let outcome =
            self.with_device(|runner, trace| runner.begin(sources, trace).and_then(|()| work(runner, trace)));
        self.runner.ledger().end(outcome)
    }

    /// Waits for the device, and reports the first failure that this thread is owed.
    pub fn sync(&mut self) -> RunResult<()> {
        self.with_device(|runner, trace| runner.finish(trace))?;
        self.runner.ledger().unreported.take(u64::MAX)
    }

    /// Has the device do something. All use of the device goes through here.
    pub fn with_device<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Runner, Tracer<'_>) -> RunResult<T>,
    ) -> RunResult<T> {
        self.check_alive()?;
        let outcome = self.backend.enter(|| work(&mut *self.runner, &mut *self.tracer));
        if let Err(fault @ RunError::Fault(_)) = &outcome
            && self.backend.is_dead()
        {
            log::error!("{} can do nothing more until it is reset: {fault}", self.backend.name());
            self.fatal = Some(fault.clone());
        }
        outcome
    }

    /// The position of an entry point in the plan, which is first made again if the sizes have changed.
    pub fn entry(&mut self, name: &str) -> RunResult<usize> {
        self.apply_params()?;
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

    pub fn apply_params(&mut self) -> RunResult<()> {
        let Some(params) = self.next_params.clone() else { return Ok(()) };
        // A failure can only be reported by the plan that it comes from.
        let timings =
            self.with_device(|runner, trace| runner.finish(trace).and_then(|()| runner.take_timings()))?;
        self.timings.extend(timings);
        let options = RunOptions { params, ..self.options.clone() };
        let (plan, refusals) = planning::plan(&self.program, &options, self.scope, self.plan.target)?;
        let plan = Arc::new(plan);
        let mut runner = self.backend.load(&plan, &options)?;
        std::mem::swap(runner.ledger(), self.runner.ledger());
        self.replace_runner(runner);
        (self.plan, self.refusals, self.options, self.next_params) = (plan, refusals, options, None);
        Ok(())
    }

    fn replace_runner(&mut self, mut runner: Box<dyn Runner>) {
        *runner.counts() = *self.runner.counts();
        runner.set_timing(self.is_timing);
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
        let reopened = Backend::open_card(&self.options);
        let loaded = reopened.and_then(|backend| Ok((backend.load(&self.plan, &self.options)?, backend)));
        let (runner, backend) =
            loaded.inspect_err(|error| _ = self.fatal.get_or_insert_with(|| error.clone()))?;
        self.replace_runner(runner);
        (self.backend, self.owner, self.fatal) = (backend, Arc::default(), None);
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
        let slice = self.with_device(|runner, _| runner.upload(value.ty().element, value.bytes()))?;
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
        self.with_device(|runner, _| runner.make_unique(&mut resident.slice, 0, element, count))?;
        copies.host.take();
        copies.spread.take();
        Ok(resident)
    }
}
