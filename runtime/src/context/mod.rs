//! A program on a device: its constants, its compiled code, and the memory that its arrays share.

mod arrays;
mod backend;
mod calls;
mod runs;
mod scheduler;
mod settle;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::MutexGuard;
use syncut_codegen::plan::HostLoop;
use syncut_ir::Program;

use crate::array::Array;
use crate::error::{RunError, RunResult};
use crate::exec::Args;
use crate::meter::Tracer;
use crate::planning::Scope;
use crate::{Counts, DeviceChoice, Interrupt, MemoryUse, RunOptions, ScheduledCall, Timing};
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
    fallback_reason: Option<String>,
    scheduler: Arc<Scheduler>,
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
    /// Opens the device and lowers the program. An entry point is only compiled by its first call, and one
    /// that the back end does not support is only refused when it is called. [`RunOptions::entry`] and [`RunOptions::profile`]
    /// are not used.
    ///
    /// # Errors
    /// An unknown size, a device that is not there, or constants that the back end does not support.
    pub fn new(program: &Program, options: &RunOptions) -> Result<Self, RunError> {
        Self::open(program, options, Scope::Supported)
    }

    pub(crate) fn open(program: &Program, options: &RunOptions, scope: Scope) -> RunResult<Self> {
        let (lanes, fallback_reason) =
            lanes::open(options, |options, backend| State::new(program, options, scope, backend))?;
        let moves_arrays = options.device == DeviceChoice::All || options.memory_limit.is_some();
        Ok(Self::with(Scheduler::new(program, options, lanes, moves_arrays), fallback_reason))
    }

    /// For all entry points, on a stream of the caller's.
    #[cfg(feature = "cuda")]
    pub(crate) fn open_on(
        program: &Program,
        options: &RunOptions,
        stream: Arc<cudarc::driver::CudaStream>,
    ) -> RunResult<Self> {
        let resources = crate::cuda::Resources::on(crate::driver::Gpu::on_stream(stream)?, options)?;
        let state = State::new(program, options, Scope::All, backend::Backend::Cuda(resources))?;
        Ok(Self::with(Scheduler::new(program, options, vec![lanes::Lane::new(state, 1.0, &[])], false), None))
    }

    fn with(scheduler: Scheduler, fallback_reason: Option<String>) -> Self {
        let mut names =
            Vec::from_iter(scheduler.lanes.iter().map(|lane| lane.state.lock().backend.name().to_owned()));
        names.dedup();
        Self { device: names.join(" and "), fallback_reason, scheduler: scheduler.into() }
    }

    /// That of the only device, or of the first.
    fn state(&self) -> MutexGuard<'_, State> {
        self.scheduler.lanes[0].state.lock()
    }

    fn each_state(&self) -> impl Iterator<Item = MutexGuard<'_, State>> {
        self.scheduler.lanes.iter().map(|lane| lane.state.lock())
    }

    /// Waits for the calls that have threads of their own, and leaves their failures to be reported later.
    fn await_calls(&self) {
        drop(self.scheduler.wait(u64::MAX));
    }

    /// The device's name, or the names of all of them.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// Whether the device is the simulated one, whose counts are exact but whose times mean nothing.
    pub fn is_simulated(&self) -> bool {
        self.scheduler.is_simulated
    }

    /// Whether its arrays have addresses that others can follow: it has one real device, and no scheduler.
    pub fn has_addresses(&self) -> bool {
        !self.scheduler.moves_arrays && !self.is_simulated()
    }

    /// Its stream, if it has addresses on a card.
    #[cfg(feature = "cuda")]
    #[doc(hidden)]
    pub fn gpu(&self) -> Option<Arc<crate::driver::Gpu>> {
        match &self.state().backend {
            backend::Backend::Cuda(resources) if self.has_addresses() => Some(resources.gpu.clone()),
            _ => None,
        }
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
        let trace = &mut self.scheduler.tracer();
        for mut state in self.each_state() {
            entries.iter().try_for_each(|entry| State::prepare(&mut state, entry, true, trace).map(drop))?;
        }
        self.compute_constants(trace)
    }

    fn compute_constants(&self, trace: Tracer<'_>) -> RunResult<()> {
        for mut state in self.each_state() {
            match state
                .apply_params(trace)
                .and_then(|()| state.with_device(|runner| runner.compute_constants(trace)))
            {
                // A card that is full now is passed over by each call that does not fit.
                Err(RunError::OutOfMemory(_)) if self.scheduler.lanes.len() > 1 => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    pub(crate) fn prepare_all(&self) -> RunResult<()> {
        self.prepare(&Vec::from_iter(self.scheduler.entries.iter().map(|entry| &*entry.name)))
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
        self.scheduler.call(entry, Args::Given(args.into_iter().collect()))
    }

    /// [`Self::call`], which stops at an iteration of a loop, on the host or the device, once `interrupt` is due. A loop
    /// inside a kernel runs to its end, and so does any call in a context with a scheduler.
    ///
    /// # Errors
    /// As for [`Self::call`], or [`RunError::Interrupted`].
    pub fn call_until(
        &self,
        entry: &str,
        args: Vec<Array>,
        interrupt: &Interrupt,
    ) -> Result<Vec<Array>, RunError> {
        if self.scheduler.moves_arrays {
            return self.call(entry, args);
        }
        State::call_until(
            &mut self.state(),
            entry,
            Args::Given(args),
            Some(interrupt),
            &mut self.scheduler.tracer(),
        )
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
        self.scheduler.call(entry, if may_change { Args::InPlace(args) } else { Args::Kept(args) })
    }

    /// Gets an entry point ready to be called again and again with arguments like these, which stay as they are.
    ///
    /// On a card, it measures other versions of kernels than those that the model has chosen, and keeps the quickest that
    /// give the same results but for rounding. **So floats may round otherwise afterwards**, in this context, for arguments
    /// of about these sizes. Then it does what [`Self::settle_exactly`] does. All that takes up to sixteen seconds.
    ///
    /// # Errors
    /// As for [`Self::call`], except that it only stops if the program fails.
    pub fn settle(&self, entry: &str, args: &[Array]) -> Result<(), RunError> {
        self.scheduler.settle(entry, args, false, &mut self.scheduler.tracer())
    }

    /// Does at once what calls with such arguments would do a little at a time: it measures where their loops run best, and
    /// compiles code for their sizes. That changes no bit of any result. It does nothing if runs are to be repeatable.
    ///
    /// # Errors
    /// As for [`Self::settle`].
    pub fn settle_exactly(&self, entry: &str, args: &[Array]) -> Result<(), RunError> {
        self.scheduler.settle(entry, args, true, &mut self.scheduler.tracer())
    }

    /// Waits until the device has done all that it was asked to.
    ///
    /// # Errors
    /// The first failure that has not been reported, among the calls of this thread and of those that have ended.
    pub fn sync(&self) -> Result<(), RunError> {
        self.scheduler.sync(&mut self.scheduler.tracer())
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
        *self.scheduler.tracer.lock() = tracer;
    }

    /// Starts or stops timing each launch and copy, for [`Self::take_timings`], and noting where each call runs, for
    /// [`Self::take_schedule`].
    pub fn set_profiling(&self, is_on: bool) {
        for mut state in self.each_state() {
            state.runner.set_timing(is_on);
        }
        let mut log = self.scheduler.log.lock();
        *log = is_on.then(|| log.take().unwrap_or_default());
    }

    /// Where a scheduler has run each call since this was last called, while profiling is on. This waits for those calls.
    pub fn take_schedule(&self) -> Vec<ScheduledCall> {
        self.await_calls();
        self.scheduler.log.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// What has been timed since this was last called, in order. This waits for that work.
    ///
    /// # Errors
    /// A fault of the device.
    pub fn take_timings(&self) -> Result<Vec<Timing>, RunError> {
        self.await_calls();
        let mut timings = Vec::new();
        for mut state in self.each_state() {
            let latest = state.with_device(|runner| runner.take_timings())?;
            timings.extend(state.timings.drain(..).chain(latest));
        }
        Ok(timings)
    }

    /// All that it has asked of the device, apart from computing the constants. Each upload and each download
    /// counts as a sync.
    pub fn counts(&self) -> Counts {
        self.each_state().fold(Counts::default(), |all, mut state| all.plus(*state.runner.counts()))
    }

    /// The syncs and the launches among [`Self::counts`] that belong to calls and to [`Self::sync`], and not to transfers.
    pub fn counts_of_calls(&self) -> Counts {
        self.each_state().fold(Counts::default(), |all, state| all.plus(state.of_calls))
    }

    /// How much of the device's memory it takes, and has taken at most. With several devices it is the sum over the cards.
    pub fn memory(&self) -> MemoryUse {
        let mut all = MemoryUse::default();
        for state in
            self.each_state().filter(|state| state.backend.is_gpu() || self.scheduler.lanes.len() == 1)
        {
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
