//! A compiler pass that removes blocking transfers between host and GPU.
//!
//! A program that drives a GPU stalls each time the host waits for a value from the device. syncut finds
//! the fewest values that the host must have, and moves the scalar code before them into kernels.
//!
//! ```
//! use syncut::{MigrationStatus, Operator, PrimType, ProgramBuilder, Type};
//!
//! let mut builder = ProgramBuilder::new();
//! builder.entry("main", |f| {
//!     let xs = f.param("xs", Type::array(PrimType::I64, [2i64.into()]));
//!     let (first, second) = (f.read(xs, &[0i64.into()]), f.read(xs, &[1i64.into()]));
//!     let sum = f.scalar(Operator::Add, &[first, second]);
//!     vec![f.named("sum", sum)]
//! });
//! let program = builder.finish()?;
//!
//! // The device adds, and the host reads one value instead of two.
//! let main = program.entry_named("main").unwrap();
//! let sum = program[main].variable_named("sum").unwrap();
//! assert_eq!(syncut::analyse_prog(&program).status_of(main, sum), MigrationStatus::UsedOnHost);
//! assert!(syncut::optimise(&program).to_string().contains("gpu : {i64}"));
//! # Ok::<(), syncut::Error>(())
//! ```
//!
//! | To | Call | Feature |
//! |---|---|---|
//! | Read Futhark's GPU IR, which a [`Program`] also displays as | [`parse`] | |
//! | Read StableHLO | [`parse_stablehlo`] | |
//! | Learn what moves, and why | [`analyse_prog`], and [`Listing`] to show it | |
//! | Optimise | [`optimise`] | |
//! | Run, and count the syncs | `run`, or `Executable` for more control | `run`; `cuda` for a GPU |
//! | Call entry points from any thread, with arrays that stay on the device | `Context` | `run`; `cuda` for a GPU |
//! | Learn where the syncs that remain are, and why | `explain` | `run` |
//! | Pin what moves and where loops run, in a test | `Snapshot` | `run` |
//! | Optimise again after an edit | `Session` | `incremental` |
//! | Look at a program's statements | [`ir`] | |
//! | Find the cut for another IR | [`problem`] | |

pub mod ir;
mod listing;
pub mod problem;
#[cfg(feature = "incremental")]
mod session;
#[cfg(feature = "run")]
mod snapshot;

pub use listing::Listing;
#[cfg(feature = "incremental")]
pub use session::Session;
#[cfg(feature = "run")]
pub use snapshot::Snapshot;
pub use syncut_analysis::{
    BackEnd, CostModel, CutError, Decision, FunctionTable, HostUse, MigrationStatus, MigrationTable,
    Obstacle, Options, Prices, Reason, analyse_prog, analyse_with,
};
#[cfg(feature = "run")]
pub use syncut_explain::{Explanation, SyncSite, explain, explain_portable};
#[doc(hidden)]
pub use syncut_ir::location;
pub use syncut_ir::{
    CALL_DEPTH_LIMIT, Dialect, Error, Function, FunctionBuilder, FunctionId, Monoid, NESTING_LIMIT, Operand,
    Operator, Origin, Position, PrimType, Program, ProgramBuilder, Scalar, StmId, Type, ValueType, VarId,
    parse,
};
/// What `syncut transfers` is made of. It is not covered by the compatibility promise.
#[cfg(feature = "cuda-own-version")]
#[doc(hidden)]
pub use syncut_measure as transfers;
#[cfg(feature = "cuda-own-version")]
#[doc(hidden)]
pub use syncut_runtime::exit_if_compiling;
#[cfg(feature = "run")]
pub use syncut_runtime::{
    Array, CardChoice, Context, Control, Counts, DeviceChoice, DeviceLoop, DeviceView, Executable, Failure,
    Form, HostLoop, HostReason, Interrupt, LoopControl, MachineProfile, MeasuredSite, MeasuredWork,
    MemoryUse, Outcome, Pipeline, Placement, Processor, Profile, RunError, RunOptions, ScheduledCall,
    SyncKind, Team, Timing, Value, cuda_source, device_loops, interpret, loop_placements, read_values,
};
#[cfg(feature = "run")]
#[doc(hidden)]
pub use syncut_runtime::{Caller, plan_stages, plan_text};
#[cfg(feature = "cuda-own-version")]
pub use syncut_runtime::{KernelBundle, compile_cuda, cudarc};

#[doc(hidden)]
pub use syncut_stablehlo::is_mlir;

use syncut_rewrite::{Stage, rewrite};

/// Reads a StableHLO module in MLIR's generic text form. Its function `@main` becomes the entry point `main`, with its
/// operations fused. A statement whose operation has no location gets its line in this text, which is called `name`.
///
/// # Errors
/// Text that is not valid, or an operation or a type that is not supported, with its place.
pub fn parse_stablehlo(text: &str, name: &str) -> Result<Program, Error> {
    syncut_stablehlo::translate(text, name, syncut_stablehlo::Convention::Values).map(|(program, _)| program)
}

/// The program with the same results and failures, and fewer blocking transfers.
pub fn optimise(program: &Program) -> Program {
    optimise_with(program, &Options::default())
}

/// [`optimise`], with another cost model, other prices or another back end.
pub fn optimise_with(program: &Program, options: &Options) -> Program {
    rewrite(program, &analyse_with(program, options), options.back_end, Stage::Safeguard)
}

/// Optimises a program and runs its entry point `main` once: on a GPU if the feature `cuda` is on and
/// there is one, and otherwise on the simulated device. To run it again, or with other options, optimise
/// for [`BackEnd::Syncut`] and load an [`Executable`].
///
/// ```
/// use syncut::{PrimType, Value};
///
/// let program = syncut::parse(
///     r#"entry("main", {xs: []i64}, {i64}) entry_main (xs_1 : [2i64]i64) : {i64} = {
///          let {a_2 : i64} = xs_1[0i64]
///          let {b_3 : i64} = xs_1[1i64]
///          let {sum_4 : i64} = add64(a_2, b_3)
///          in {sum_4}
///        }"#,
/// )?;
/// let outcome = syncut::run(&program, &[Value::array(PrimType::I64, &[2], [3i64, 4])?])?;
/// assert_eq!((outcome.values, outcome.counts.syncs), (vec![7i64.into()], 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// A program with no `main`, arguments that do not fit, a failed check, or trouble with the device.
#[cfg(feature = "run")]
pub fn run(program: &Program, arguments: &[Value]) -> Result<Outcome, RunError> {
    let mut options = Options::default();
    options.back_end = BackEnd::Syncut;
    Executable::load(&optimise_with(program, &options), &RunOptions::default())?.run(arguments)
}

/// The pass has made a mistake. This is a bug in syncut, whatever the program.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PassError {
    /// A cut is not the one that an independent maximum flow finds.
    #[error(transparent)]
    Cut(#[from] CutError),
    /// A step of the rewrite left a program that is not valid.
    #[error("the step `{step}` left a program that is not valid: {error}")]
    #[non_exhaustive]
    Rewrite {
        /// The step.
        step: String,
        /// What the verifier found.
        error: Error,
    },
}

/// [`optimise_with`], checking each cut against an independent maximum flow and the program after each step.
/// This is far slower.
///
/// # Errors
/// The first check that fails.
pub fn optimise_verified(program: &Program, options: &Options) -> Result<Program, PassError> {
    syncut_analysis::verify_cuts(program, options)?;
    let table = analyse_with(program, options);
    Stage::ALL.into_iter().try_fold(program.clone(), |_, stage| {
        let rewritten = rewrite(program, &table, options.back_end, stage);
        let step = format!("{stage:?}").to_lowercase();
        syncut_ir::verify(&rewritten).map(|()| rewritten).map_err(|error| PassError::Rewrite { step, error })
    })
}
