//! A program on a device: its constants, its compiled code, and the memory that its arrays share.

mod arrays;
mod backend;
mod calls;
mod scheduler;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use syncut_codegen::plan::HostLoop;
use syncut_ir::Program;

use crate::array::Array;
use crate::error::{RunError, RunResult};
use crate::meter::Tracer;
use crate::planning::Scope;
use crate::{Counts, DeviceChoice, MemoryUse, Outcome, RunOptions, ScheduledCall, Timing, Value};
use backend::Backend;
use scheduler::{Scheduler, lanes};
use state::State;

/// All the entry points of a program on one device, as they are written: optimise the program first.
///
/// A call returns as soon as its kernels are launched, and its [`Array`]s feed the next call with no transfer and
/// no wait. It waits only for what it needs on the host itself: a scalar, or the end of a region. So a kernel's
/// failure may be reported later: by [`Self::sync`] on the thread that made the call, or when one of its results is used.
/// Those results are lost, and so is whatever has been computed from them. All other calls and arrays are unaffected.
///
/// Any number of threads may share a context. Their calls take turns, and run on the device in that order.
///
/// With [`DeviceChoice::All`] or a [`RunOptions::memory_limit`], a scheduler places each call and moves its arrays.
/// Calls that do not depend on each other then overlap, and no argument is ever updated in place.
///
/// ```
/// # use syncut_ir::{Operator, PrimType, ProgramBuilder};
/// # use syncut_runtime::{Context, RunOptions, Value};
/// let mut builder = ProgramBuilder::new();
/// builder.entry("squares", |f| {
///     let n = f.param("n", PrimType::I64);
///     f.map(n, |f, i| vec![f.scalar(Operator::Mul, &[i, i])])
/// });
/// let context = Context::new(&builder.finish()?, &RunOptions::default())?;
/// let results = context.call("squares", [Value::from(4i64).into()])?;
/// assert_eq!(context.read(&results[0])?.to_string(), "[0i64, 1i64, 4i64, 9i64]");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Context {
    device: String,
    is_simulated: bool,
    fallback_reason: Option<String>,
    /// One for each device or stream. Only a scheduler has more than one.
    states: Arc<[Mutex<State>]>,
    scheduler: Option<Arc<Scheduler>>,
}

impl Drop for Context {
    fn drop(&mut self) {
        self.await_calls();
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context").field("device", &self.device).finish_non_exhaustive()
    }
}

impl Context {
    /// Opens the device and lowers the program. A kernel is only compiled when a call needs it, and an entry point
    /// that the back end does not support is only refused when it is called. [`RunOptions::entry`] and [`RunOptions::profile`]
    /// are not used.
    ///
    /// # Errors
    /// An unknown size, a device that is not there, or constants that the back end does not support.
    pub fn new(program: &Program, options: &RunOptions) -> Result<Self, RunError> {
        Self::open(program, options, Scope::Supported)
    }

    pub(crate) fn open(program: &Program, options: &RunOptions, scope: Scope) -> RunResult<Self> {
        if options.device != DeviceChoice::All && options.memory_limit.is_none() {
            let (backend, fallback_reason) = Backend::open(options)?;
            return Ok(Self::with_states(
                vec![State::new(program, options, scope, backend)?],
                fallback_reason,
            ));
        }
        let (lanes, states, fallback_reason) =
            lanes::open(options, |options, backend| State::new(program, options, scope, backend))?;
        let mut context = Self::with_states(states, fallback_reason);
        context.scheduler = Some(Arc::new(Scheduler::new(program, options, lanes, context.states.clone())));
        Ok(context)
    }

    /// For all entry points, on a stream of the caller's.
    #[cfg(feature = "cuda")]
    pub(crate) fn open_on(
        program: &Program,
        options: &RunOptions,
        stream: Arc<cudarc::driver::CudaStream>,
    ) -> RunResult<Self> {
        let resources = crate::cuda::Resources::on(crate::driver::Gpu::on_stream(stream)?, options)?;
        Ok(Self::with_states(vec![State::new(program, options, Scope::All, Backend::Cuda(resources))?], None))
    }

    fn with_states(states: Vec<State>, fallback_reason: Option<String>) -> Self {
        let mut names: Vec<_> = states.iter().map(|state| state.backend.name()).collect();
        names.dedup();
        let (device, is_simulated) = (names.join(" and "), states[0].backend.is_simulated());
        Self {
            device,
            is_simulated,
            fallback_reason,
            states: states.into_iter().map(Mutex::new).collect(),
            scheduler: None,
        }
    }

    /// That of the only device, or of the first.
    fn state(&self) -> MutexGuard<'_, State> {
        self.states[0].lock()
    }

    fn each_state(&self) -> impl Iterator<Item = MutexGuard<'_, State>> {
        self.states.iter().map(Mutex::lock)
    }

    /// Waits for the calls that a scheduler has under way, and leaves their failures to be reported later.
    fn await_calls(&self) {
        if let Some(scheduler) = &self.scheduler {
            drop(scheduler.wait(u64::MAX));
        }
    }

    /// The device's name, or the names of all of them.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// Whether the device is the simulated one, whose counts are exact but whose times mean nothing.
    pub fn is_simulated(&self) -> bool {
        self.is_simulated
    }

    /// Why [`crate::DeviceChoice::Auto`] did not take a GPU, if it did not.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_deref()
    }

    /// Computes the constants and compiles these entry points now, and not at the first call that needs them. A
    /// region is still compiled only once a call has come to it, since its code depends on the sizes.
    ///
    /// # Errors
    /// An entry point that is unknown or not supported, or a constant that fails.
    pub fn prepare(&self, entries: &[&str]) -> Result<(), RunError> {
        for mut state in self.each_state() {
            match state.prepare(entries) {
                // A card that is full now is passed over by each call that does not fit.
                Err(RunError::OutOfMemory(_)) if self.states.len() > 1 => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    pub(crate) fn compile_all(&self) -> RunResult<()> {
        for mut state in self.each_state() {
            let entries = state.plan.entries.len();
            state.with_device(|runner, _| (0..entries).try_for_each(|entry| runner.load(entry)))?;
        }
        Ok(())
    }

    pub(crate) fn run_first_entry(
        &self,
        args: &[Value],
        runs: usize,
        trace: Tracer<'_>,
    ) -> RunResult<Outcome> {
        match &self.scheduler {
            Some(scheduler) => scheduler.run(args, runs, trace),
            None => self.state().with_device(|runner, _| runner.run(args, runs, trace)),
        }
    }

    /// Runs an entry point. A value of an opaque type is passed and returned as its components.
    ///
    /// An argument that the entry point consumes is updated in place if nothing else shares its memory, and is
    /// otherwise copied on the device first. So pass a clone to keep an array.
    ///
    /// # Errors
    /// An entry point that is unknown or not supported, arguments that do not fit, or a failure of this call or of
    /// one that made an argument.
    pub fn call(&self, entry: &str, args: impl IntoIterator<Item = Array>) -> Result<Vec<Array>, RunError> {
        self.start(entry, args.into_iter().collect(), 0)
    }

    /// [`Self::call`] with Futhark's rule for arguments that are consumed: the caller keeps them, and they and
    /// their clones may change. One is still copied first if a different array, such as a row of it or a constant,
    /// shares its memory.
    ///
    /// # Errors
    /// As for [`Self::call`].
    pub fn call_in_place(&self, entry: &str, args: &[Array]) -> Result<Vec<Array>, RunError> {
        // A copy on the host would go stale.
        let may_change = args.iter().all(|array| array.ty().rank == 0 || !array.is_on_host());
        self.start(entry, args.into(), usize::from(may_change))
    }

    /// Gets an entry point ready to be called again and again with arguments like these, which stay as they are.
    ///
    /// A context does this by itself, a little at a time and in the background: it tries other versions of kernels and
    /// places for loops, and compiles code for sizes that repeat. Here it does all that at once, which takes up to some
    /// seconds. It does nothing on any device but a single card, or if runs are to be repeatable.
    ///
    /// # Errors
    /// As for [`Self::call`].
    pub fn settle(&self, entry: &str, args: &[Array]) -> Result<(), RunError> {
        match &self.scheduler {
            Some(_) => Ok(()),
            None => self.state().settle(entry, args.into()),
        }
    }

    fn start(&self, entry: &str, args: Vec<Array>, kept: usize) -> RunResult<Vec<Array>> {
        match &self.scheduler {
            Some(scheduler) => scheduler.call(entry, args),
            None => self.state().start(entry, args, kept),
        }
    }

    /// Waits until the device has done all that it was asked to.
    ///
    /// # Errors
    /// The first failure that has not been reported, among the calls of this thread and of those that have ended.
    pub fn sync(&self) -> Result<(), RunError> {
        match &self.scheduler {
            Some(scheduler) => scheduler.sync(),
            None => self.state().sync(),
        }
    }

    /// Waits for the device, and frees the memory that is only kept for reuse.
    ///
    /// Some faults, such as an unchecked access out of bounds, kill a card's CUDA context. Every use then fails with
    /// that fault until this is called, which lets go of the card and opens it again. The arrays on it are then lost,
    /// and the constants are computed again.
    ///
    /// # Errors
    /// If the driver will not open the card again. It does not while other code in the process holds the card's primary
    /// context, nor ever after an access out of bounds. Every use then goes on failing with the fault.
    pub fn clear_caches(&self) -> Result<(), RunError> {
        self.await_calls();
        self.each_state().try_for_each(|mut state| state.clear())
    }

    /// The values of tunable sizes that calls run with, as in [`RunOptions::params`].
    pub fn params(&self) -> BTreeMap<String, i64> {
        let state = self.state();
        state.next_params.as_ref().unwrap_or(&state.options.params).clone()
    }

    /// Replaces all of [`Self::params`]. Arrays stay valid. The next call waits for the device, lowers the program
    /// again and computes its constants again.
    ///
    /// # Errors
    /// An unknown size, or a value that it cannot have. Nothing is changed then.
    pub fn set_params(&self, params: BTreeMap<String, i64>) -> Result<(), RunError> {
        self.await_calls();
        self.each_state().try_for_each(|mut state| state.set_params(params.clone()))
    }

    /// Hands each line that the program traces to `tracer`, in place of standard error. It runs during a call, and
    /// must not use the context.
    pub fn set_tracer(&self, tracer: Box<dyn FnMut(&str) + Send>) {
        match &self.scheduler {
            Some(scheduler) => *scheduler.tracer.lock() = tracer,
            None => self.state().tracer = tracer,
        }
    }

    /// Starts or stops timing each launch and copy, for [`Self::take_timings`], and noting where each call runs, for
    /// [`Self::take_schedule`].
    pub fn set_profiling(&self, is_on: bool) {
        for mut state in self.each_state() {
            state.is_timing = is_on;
            state.runner.set_timing(is_on);
        }
        if let Some(scheduler) = &self.scheduler {
            let mut log = scheduler.log.lock();
            *log = is_on.then(|| log.take().unwrap_or_default());
        }
    }

    /// Where a scheduler has run each call since this was last called, while profiling is on. This waits for those calls.
    pub fn take_schedule(&self) -> Vec<ScheduledCall> {
        self.await_calls();
        let taken =
            self.scheduler.as_ref().and_then(|scheduler| scheduler.log.lock().as_mut().map(std::mem::take));
        taken.unwrap_or_default()
    }

    /// What has been timed since this was last called, in order. This waits for that work.
    ///
    /// # Errors
    /// A fault of the device.
    pub fn take_timings(&self) -> Result<Vec<Timing>, RunError> {
        self.await_calls();
        let mut timings = Vec::new();
        for mut state in self.each_state() {
            let latest = state.with_device(|runner, _| runner.take_timings())?;
            timings.extend(state.timings.drain(..).chain(latest));
        }
        Ok(timings)
    }

    /// All that it has asked of the device, apart from computing the constants. Each upload and each download
    /// counts as a sync.
    pub fn counts(&self) -> Counts {
        self.each_state().fold(Counts::default(), |all, mut state| all.plus(*state.runner.counts()))
    }

    /// How much of the device's memory it takes, and has taken at most. With several devices it is the sum over the cards.
    pub fn memory(&self) -> MemoryUse {
        let mut all = MemoryUse::default();
        for state in self.each_state().filter(|state| state.backend.is_gpu() || self.states.len() == 1) {
            let MemoryUse { live, peak, reserved } = state.backend.memory_use();
            all =
                MemoryUse { live: all.live + live, peak: all.peak + peak, reserved: all.reserved + reserved };
        }
        all
    }

    /// The loops that the host runs, or has run, although the device was asked to; and why.
    pub fn host_loops(&self) -> Vec<HostLoop> {
        self.state().runner.host_loops()
    }
}
