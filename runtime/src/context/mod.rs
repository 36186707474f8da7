//! A program on a device: its constants, its compiled code, and the memory that its arrays share.

mod arrays;
mod backend;
mod state;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use syncut_codegen::plan::HostLoop;
use syncut_ir::Program;

use crate::array::{Array, Resident};
use crate::error::{RunError, RunResult};
use crate::executor::Passed;
use crate::meter::Tracer;
use crate::planning::{Scope, check_types};
use crate::{Counts, MemoryUse, Outcome, RunOptions, Timing, Value};
use backend::Backend;
use state::State;

/// All the entry points of a program on one device, as they are written: optimise the program first.
///
/// A call returns as soon as its kernels are launched, and its [`Array`]s feed the next call with no transfer and
/// no wait. It waits only for what it needs on the host itself: a scalar, or the end of a region. So a kernel's
/// failure may be reported by a later call, read or [`Self::sync`]. The arrays that were pending then are lost;
/// all others, and the context, stay usable.
///
/// Any number of threads may share a context. Their calls take turns, and run on the device in that order.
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
    state: Mutex<State>,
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
        let mut fallback_reason = None;
        let state = State::new(program, options, scope, || {
            let (backend, reason) = Backend::open(options)?;
            fallback_reason = reason;
            Ok(backend)
        });
        Ok(Self::with_state(state?, fallback_reason))
    }

    /// For all entry points, on a stream of the caller's.
    #[cfg(feature = "cuda")]
    pub(crate) fn open_on(
        program: &Program,
        options: &RunOptions,
        stream: std::sync::Arc<cudarc::driver::CudaStream>,
    ) -> RunResult<Self> {
        let open =
            || crate::cuda::Resources::on(crate::driver::Gpu::on_stream(stream)?, options).map(Backend::Cuda);
        Ok(Self::with_state(State::new(program, options, Scope::All, open)?, None))
    }

    fn with_state(state: State, fallback_reason: Option<String>) -> Self {
        let (device, is_simulated) =
            (state.backend.name().into(), matches!(state.backend, Backend::Simulated(_)));
        Self { device, is_simulated, fallback_reason, state: state.into() }
    }

    /// The device's name.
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
        let mut state = self.state.lock();
        state.apply_params()?;
        for name in entries {
            let entry = state.entry(name)?;
            state.with_device(|runner, _| runner.load(entry))?;
        }
        state.with_device(|runner, trace| runner.compute_constants(trace))
    }

    pub(crate) fn compile_all(&self) -> RunResult<()> {
        let mut state = self.state.lock();
        let entries = state.plan.entries.len();
        state.with_device(|runner, _| (0..entries).try_for_each(|entry| runner.load(entry)))
    }

    pub(crate) fn run_first_entry(
        &self,
        args: &[Value],
        runs: usize,
        trace: Tracer<'_>,
    ) -> RunResult<Outcome> {
        self.state.lock().with_device(|runner, _| runner.run(args, runs, trace))
    }

    /// Runs an entry point. A value of an opaque type is passed and returned as its components.
    ///
    /// An argument that the entry point consumes is updated in place if nothing else shares its memory, and is
    /// otherwise copied on the device first. So pass a clone to keep an array.
    ///
    /// # Errors
    /// An entry point that is unknown or not supported, arguments that do not fit, or a failure of this call or an
    /// earlier one.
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
        let may_change = args.iter().all(|array| array.shape().is_empty() || !array.is_on_host());
        self.start(entry, args.into(), usize::from(may_change))
    }

    /// `kept` is how many handles on each argument's memory do not count as sharing it.
    fn start(&self, entry: &str, args: Vec<Array>, kept: usize) -> RunResult<Vec<Array>> {
        let mut state = self.state.lock();
        let (position, plan) = (state.entry(entry)?, state.plan.clone());
        let entry = &plan.entries[position];
        check_types(&entry.params.iter().map(|&(ty, _)| ty).collect::<Vec<_>>(), args.iter().map(Array::ty))?;
        // Each array is dropped here, so that it no longer counts as sharing its memory.
        let pass = |array: Array| match array.host_value().and_then(Value::as_scalar) {
            Some(scalar) => Ok(Passed::Scalar(scalar)),
            None => Ok(Passed::Array(state.make_resident(&array)?.slice, array.shape().into())),
        };
        let args = args.into_iter().map(pass).collect::<RunResult<_>>()?;
        let results = state.with_device(|runner, trace| runner.start(position, args, kept, trace))?;
        let result = |(passed, &ty)| match passed {
            Passed::Scalar(scalar) => Array::from(Value::from(scalar).with_signedness_of(ty)),
            Passed::Array(slice, shape) => {
                Array::on_device(ty, shape, Resident { slice, batch: state.batch.clone() })
            }
        };
        Ok(results.into_iter().zip(&entry.results).map(result).collect())
    }

    /// Waits until the device has done all that it was asked to.
    ///
    /// # Errors
    /// The first failure that has not been reported.
    pub fn sync(&self) -> Result<(), RunError> {
        self.state.lock().with_device(|runner, trace| runner.finish(trace))
    }

    /// Waits for the device, and frees the memory that is only kept for reuse.
    ///
    /// Some faults, such as an unchecked access out of bounds, kill a card's CUDA context. Every use then fails with
    /// that fault until this is called, which resets the card. All that any code in the process kept in the card's
    /// primary context is then lost, and the constants are computed again.
    ///
    /// # Errors
    /// If the driver will not open the card again. After an access out of bounds, NVIDIA's does not for the rest of
    /// the process. Every use then goes on failing with the fault.
    pub fn clear_caches(&self) -> Result<(), RunError> {
        self.state.lock().clear()
    }

    /// The values of tunable sizes that calls run with, as in [`RunOptions::params`].
    pub fn params(&self) -> BTreeMap<String, i64> {
        let state = self.state.lock();
        state.next_params.as_ref().unwrap_or(&state.options.params).clone()
    }

    /// Replaces all of [`Self::params`]. Arrays stay valid. The next call waits for the device, lowers the program
    /// again and computes its constants again.
    ///
    /// # Errors
    /// An unknown size, or a value that it cannot have. Nothing is changed then.
    pub fn set_params(&self, params: BTreeMap<String, i64>) -> Result<(), RunError> {
        self.state.lock().set_params(params)
    }

    /// Hands each line that the program traces to `tracer`, in place of standard error. It runs during a call, and
    /// must not use the context.
    pub fn set_tracer(&self, tracer: Box<dyn FnMut(&str) + Send>) {
        self.state.lock().tracer = tracer;
    }

    /// Starts or stops timing each launch and copy, for [`Self::take_timings`].
    pub fn set_profiling(&self, is_on: bool) {
        let mut state = self.state.lock();
        state.is_timing = is_on;
        state.runner.set_timing(is_on);
    }

    /// What has been timed since this was last called, in order. This waits for that work.
    ///
    /// # Errors
    /// A fault of the device.
    pub fn take_timings(&self) -> Result<Vec<Timing>, RunError> {
        let mut state = self.state.lock();
        let latest = state.with_device(|runner, _| runner.take_timings())?;
        state.timings.extend(latest);
        Ok(std::mem::take(&mut state.timings))
    }

    /// All that it has asked of the device, apart from computing the constants. Each upload and each download
    /// counts as a sync.
    pub fn counts(&self) -> Counts {
        *self.state.lock().runner.counts()
    }

    /// How much of the device's memory it takes, and has taken at most.
    pub fn memory(&self) -> MemoryUse {
        self.state.lock().backend.memory_use()
    }

    /// The loops that the host runs, or has run, although the device was asked to; and why.
    pub fn host_loops(&self) -> Vec<HostLoop> {
        self.state.lock().runner.host_loops()
    }
}
