//! The passes, and the order in which they run.
//!
//! Each takes a valid plan to a valid plan with the same results, failures and traces. None needs to mind the fields
//! that are derived from the code, which are worked out again after it. Its file starts with its contract, and
//! `fixtures/passes/NAME` holds the programs whose snapshots show what it does.

mod barriers;
mod contract;
mod contractions;
mod copies;
mod dead_arrays;
pub(crate) mod dead_code;
mod emitter;
mod fuse;
pub(crate) mod hazards;
mod layouts;
mod loads;
mod overlap;
mod overwrite;
mod producers;
pub(crate) mod regions;
mod release;
pub(crate) mod simplify;
mod sizes;
mod speculate;
mod tail_calls;
mod versions;

use syncut_ir::{FunctionId, Program};

use crate::lower::lower;
use crate::options::{Control, Options};
use crate::plan::{InvalidPlan, Plan, verify};
use crate::target::Target;

/// Every pass, in order.
pub const PASSES: &[Pass] = &[
    Pass::on_program("versions", versions::run),
    Pass::on_program("copies", copies::run),
    Pass::on_program("contractions", contractions::run).only_for_gpus(),
    Pass::on_program("siblings", syncut_fusion::siblings).only_under(&[
        Control::Host,
        Control::Device,
        Control::Auto,
    ]),
    Pass::on_program("layouts", layouts::run).only_for_gpus(),
    Pass::on_plan("tail-calls", tail_calls::run),
    Pass::on_plan("simplify", simplify::run),
    Pass::on_plan("dead-code", dead_code::run),
    Pass::on_plan("barriers", barriers::run),
    Pass::on_plan("fuse", fuse::run).only_under(&[Control::Host, Control::Device, Control::Auto]),
    Pass::on_plan("producers", producers::run).only_under(&[Control::Host, Control::Device, Control::Auto]),
    Pass::on_plan("dead-arrays", dead_arrays::run).only_under(&[
        Control::Host,
        Control::Device,
        Control::Auto,
    ]),
    Pass::on_plan("loads", loads::run).only_for_gpus(),
    Pass::on_plan("contract", contract::run).only_for_gpus(),
    Pass::on_plan("libraries", regions::libraries::run).only_for_gpus().only_under(&[
        Control::Host,
        Control::Device,
        Control::Auto,
    ]),
    Pass::on_plan("overlap", overlap::run).only_under(&[Control::Host, Control::Device, Control::Auto]),
    Pass::on_plan("release", release::run),
    Pass::on_plan("regions", regions::run).only_under(&[Control::Device, Control::Auto]),
    Pass::on_plan("speculate", speculate::run).only_for_gpus().only_under(&[
        Control::Host,
        Control::Device,
        Control::Auto,
    ]),
    Pass::on_plan("overwrite", overwrite::run),
];

/// A named step from a program to the plan that runs.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// Its name.
    pub name: &'static str,
    run: Run,
    /// The kinds of control under which it runs, if not all.
    controls: Option<&'static [Control]>,
    needs_gpu: bool,
}

#[derive(Clone, Copy, Debug)]
enum Run {
    /// Ahead of lowering, while arrays still have dimensions.
    OnProgram(fn(&Program) -> Program),
    OnPlan(fn(&mut Plan)),
}

impl Pass {
    const fn on_program(name: &'static str, run: fn(&Program) -> Program) -> Self {
        Self { name, run: Run::OnProgram(run), controls: None, needs_gpu: false }
    }

    const fn on_plan(name: &'static str, run: fn(&mut Plan)) -> Self {
        Self { name, run: Run::OnPlan(run), controls: None, needs_gpu: false }
    }

    const fn only_under(self, controls: &'static [Control]) -> Self {
        Self { controls: Some(controls), ..self }
    }

    const fn only_for_gpus(self) -> Self {
        Self { needs_gpu: true, ..self }
    }

    fn runs_under(&self, options: &Options) -> bool {
        self.controls.is_none_or(|only| only.contains(&options.control))
            && (options.target.is_gpu || !self.needs_gpu)
    }
}

/// Why there is no plan.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CompileError {
    /// The program has a construct that the back end does not support.
    #[error(transparent)]
    Unsupported(#[from] syncut_ir::Error),
    /// A pass has made a mistake. This is a bug in syncut, whatever the program.
    #[error("the pass `{pass}` left a plan that is not valid: {problem}")]
    Invalid {
        /// The pass, or `lower`.
        pass: &'static str,
        /// What the verifier found.
        problem: InvalidPlan,
    },
}

/// The plan for some entry points of a program, after every pass. A debug build verifies it after each.
///
/// # Errors
/// A construct that the back end does not support, by name.
pub fn compile(
    program: &Program,
    entries: &[FunctionId],
    options: &Options,
) -> Result<Plan, syncut_ir::Error> {
    compile_checked(program, entries, options, PASSES)
}

/// The plan for an entry point that is one region from its start to its end, if one kernel can hold it. It must have no
/// trace and no recursion.
///
/// # Errors
/// A construct that the back end does not support, by name.
pub fn compile_guest(program: &Program, entry: FunctionId, target: Target) -> Result<Plan, syncut_ir::Error> {
    let for_host = ["libraries", "regions", "speculate", "overwrite"];
    let passes = PASSES.iter().copied().filter(|pass| !for_host.contains(&pass.name));
    let passes = Vec::from_iter(passes.chain([Pass::on_plan("regions", regions::run_for_guest)]));
    compile_checked(
        program,
        &[entry],
        &Options { target, control: Control::Device, ..Options::default() },
        &passes,
    )
}

fn compile_checked(
    program: &Program,
    entries: &[FunctionId],
    options: &Options,
    passes: &[Pass],
) -> Result<Plan, syncut_ir::Error> {
    compile_with(program, entries, options, passes, cfg!(debug_assertions)).map_err(|error| match error {
        CompileError::Unsupported(error) => error,
        invalid @ CompileError::Invalid { .. } => panic!("{invalid}"),
    })
}

/// The plan after only these passes. If `verifies`, it is checked after lowering and after each of them.
///
/// # Errors
/// A construct that the back end does not support, or the first invariant that a pass has broken.
pub fn compile_with(
    program: &Program,
    entries: &[FunctionId],
    options: &Options,
    passes: &[Pass],
    verifies: bool,
) -> Result<Plan, CompileError> {
    let passes = passes.iter().filter(|pass| pass.runs_under(options));
    let finish = |plan: &mut Plan, pass| {
        plan.derive();
        if verifies {
            verify(plan).map_err(|problem| CompileError::Invalid { pass, problem })
        } else {
            Ok(())
        }
    };
    let mut program = program.clone();
    for pass in passes.clone() {
        if let Run::OnProgram(run) = pass.run {
            program = timed(pass.name, || run(&program));
        }
    }
    let mut plan = timed("lower", || lower(&program, entries, options))?;
    finish(&mut plan, "lower")?;
    for pass in passes {
        if let Run::OnPlan(run) = pass.run {
            timed(pass.name, || run(&mut plan));
            finish(&mut plan, pass.name)?;
        }
    }
    Ok(plan)
}

fn timed<T>(name: &str, pass: impl FnOnce() -> T) -> T {
    let (start, outcome) = (std::time::Instant::now(), pass());
    log::debug!("the pass `{name}` took {:?}", start.elapsed());
    outcome
}
