//! Checks what is asked of a program, and lowers it.

use std::collections::BTreeMap;

use syncut_codegen::cuda::{Build, Style, generate_all};
use syncut_codegen::plan::{Form, HostLoop, Plan, Shape};
use syncut_codegen::sites::{self, Site};
use syncut_codegen::{CompileError, Control, Options, PASSES, Target, Tuning, compile, compile_with};
use syncut_ir::{Error, FunctionId, Op, Program, SizeClass, ValueType};

use crate::device_loops::{self, DeviceLoop};
use crate::eligibility::{LoopOptions, certain_host_loops};
use crate::error::{RunError, RunResult};
use crate::value::counted;
use crate::{RunOptions, Value};

/// Which entry points a plan is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// The one that the options name.
    Named,
    All,
    /// Those that the back end supports.
    Supported,
}

/// The entry points that the back end does not support, each with the reason.
pub(crate) type Refusals = Vec<(String, Error)>;

/// The control that the plan must allow for.
fn planned_control(options: &RunOptions, scope: Scope, target: Target) -> Control {
    // The CPU never waits for itself, so a region would save it nothing.
    if !target.is_gpu && options.control != Control::AsWritten {
        return Control::Host;
    }
    let mut of_entries = options.entry_controls.values().filter(|_| scope != Scope::Named);
    let wants_regions = !options.loops.is_empty()
        || of_entries.any(|(control, _)| matches!(control, Control::Auto | Control::Device));
    if options.control == Control::Host && wants_regions { Control::Auto } else { options.control }
}

fn plan_options(program: &Program, options: &RunOptions, scope: Scope, target: Target) -> RunResult<Options> {
    check_params(program, &options.params)?;
    Ok(Options { tuning: options.params.clone(), control: planned_control(options, scope, target), target })
}

pub(crate) fn plan(
    program: &Program,
    options: &RunOptions,
    scope: Scope,
    target: Target,
) -> RunResult<(Plan, Refusals)> {
    let plan_options = plan_options(program, options, scope, target)?;
    let lower = |entries: &[FunctionId]| compile(program, entries, &plan_options);
    let entries: Vec<_> = match scope {
        Scope::Named => vec![find_function(program, &options.entry)?],
        Scope::All | Scope::Supported => entry_points(program).into_iter().map(|(id, _)| id).collect(),
    };
    let whole = lower(&entries);
    if whole.is_ok() || scope != Scope::Supported {
        return Ok((whole?, Refusals::new()));
    }
    let (mut supported, mut refusals) = (Vec::new(), Refusals::new());
    for (id, name) in entry_points(program) {
        match lower(&[id]) {
            Ok(_) => supported.push(id),
            Err(error) => refusals.push((name.into(), error)),
        }
    }
    Ok((lower(&supported)?, refusals))
}

/// The places at which an entry point, as it is written, can wait; and the loops that are certain to stay on the host.
///
/// # Errors
/// An unknown entry point or size, or a construct that is not supported.
pub fn sync_sites(program: &Program, options: &RunOptions) -> Result<(Vec<Site>, Vec<HostLoop>), RunError> {
    let (plan, _) = plan(program, options, Scope::Named, Target::PORTABLE)?;
    let refusals = LoopOptions::new(options).refusals(&plan);
    Ok((sites::of(&plan, &refusals), certain_host_loops(&plan, &refusals)))
}

/// What a large card does with each loop of an entry point, as it is written, once its sizes have lasted. With no arguments,
/// each size and each integer among them is taken to be the same.
///
/// # Errors
/// An unknown entry point or size, or a construct that is not supported.
pub fn device_loops(
    program: &Program,
    options: &RunOptions,
    args: Option<&[Value]>,
) -> Result<Vec<DeviceLoop>, RunError> {
    let (plan, _) = plan(program, options, Scope::Named, Target::PORTABLE)?;
    Ok(device_loops::of(&plan, &plan.entries[0], options, args))
}

/// `lower`, and then the name of each pass over a plan, in order.
pub fn plan_stages() -> impl Iterator<Item = &'static str> {
    ["lower"].into_iter().chain(PASSES.iter().map(|pass| pass.name))
}

/// The text of the plan for every entry point of a program, as it is written, after one of [`plan_stages`] or else
/// after all, with its [`device_loops`]. If `verifies`, the plan is checked after each. `args` are for the options' entry point.
///
/// # Errors
/// An unknown stage or size, a construct that is not supported, or a plan that is not valid.
pub fn plan_text(
    program: &Program,
    options: &RunOptions,
    after: Option<&str>,
    verifies: bool,
    args: Option<&[Value]>,
) -> Result<String, RunError> {
    let count = after.map_or(Some(PASSES.len()), |after| plan_stages().position(|stage| stage == after));
    let count = count.ok_or_else(|| {
        RunError::Request(format!("the stages are {}", listed(&Vec::from_iter(plan_stages()))))
    })?;
    let entries: Vec<_> = entry_points(program).into_iter().map(|(id, _)| id).collect();
    let describe = |own: DeviceLoop| {
        let place = own.origin.position.map_or(String::new(), |at| format!("  // line {}", at.line));
        format!("\ndevice loop, {}{place}\n  {}\n", own.setting, own.facts.join("\n  "))
    };
    match compile_with(
        program,
        &entries,
        &plan_options(program, options, Scope::All, Target::PORTABLE)?,
        &PASSES[..count],
        verifies,
    ) {
        Ok(plan) => {
            let entries = plan.entries.iter().filter(|_| after.is_none());
            let loops = entries.flat_map(|entry| {
                device_loops::of(&plan, entry, options, args.filter(|_| entry.name == options.entry))
            });
            Ok([plan.to_string()].into_iter().chain(loops.map(describe)).collect())
        }
        Err(CompileError::Unsupported(error)) => Err(error.into()),
        Err(invalid @ CompileError::Invalid { .. }) => {
            Err(RunError::Request(format!("this is a bug in syncut: {invalid}")))
        }
    }
}

/// The CUDA source for every entry point of a program, as it is written.
///
/// # Errors
/// An unknown size, or a construct that is not supported.
pub fn cuda_source(program: &Program, options: &RunOptions) -> Result<String, RunError> {
    let shape = if options.form == Some(Form::Graph) { Shape::Graph } else { Shape::of(options.team) };
    let style = Style::new(shape, Build::Compact, options.launch_limit.is_some());
    Ok(generate_all(&plan(program, options, Scope::All, Target::PORTABLE)?.0, style))
}

fn entry_points(program: &Program) -> Vec<(FunctionId, &str)> {
    program.functions().filter_map(|(id, function)| Some((id, &*function.entry()?.name))).collect()
}

pub(crate) fn find_function(program: &Program, name: &str) -> RunResult<FunctionId> {
    program.entry_named(name).ok_or_else(|| unknown_entry(program, name))
}

pub(crate) fn unknown_entry(program: &Program, name: &str) -> RunError {
    let names: Vec<_> = entry_points(program).into_iter().map(|(_, name)| name).collect();
    RunError::Request(format!("there is no entry point `{name}`; the program has {}", listed(&names)))
}

pub(crate) fn check_types(
    types: impl ExactSizeIterator<Item = ValueType>,
    args: impl ExactSizeIterator<Item = ValueType>,
) -> RunResult<()> {
    if types.len() != args.len() {
        return Err(RunError::Request(format!(
            "the entry point takes {}, but got {}",
            counted(types.len(), "argument"),
            args.len()
        )));
    }
    // Signedness only matters in text.
    let differs =
        |(_, (ty, arg)): &(usize, (ValueType, ValueType))| (ty.element, ty.rank) != (arg.element, arg.rank);
    match (1..).zip(types.zip(args)).find(differs) {
        Some((number, (ty, arg))) => {
            Err(RunError::Request(format!("argument {number} must have type {ty}, not {arg}")))
        }
        None => Ok(()),
    }
}

pub(crate) fn check_params(program: &Program, params: &Tuning) -> RunResult<()> {
    let ops =
        program.functions().flat_map(|(_, function)| function.statements().map(|stm| &function[stm].op));
    let sizes = ops.filter_map(|op| match op {
        Op::Size(size) => size.tunable(),
        _ => None,
    });
    let sizes: BTreeMap<_, _> = if params.is_empty() { return Ok(()) } else { sizes.collect() };
    for (name, value) in params {
        let range = match sizes.get(unqualified(program, name)) {
            Some(None) => i64::MIN..=i64::MAX,
            Some(Some(SizeClass::ThreadBlock)) => 1..=1024,
            Some(Some(SizeClass::Tile | SizeClass::RegisterTile)) => 1..=32,
            Some(Some(SizeClass::Threshold(..))) => 0..=i64::MAX,
            Some(Some(_)) => 1..=i64::from(i32::MAX),
            None => {
                let names: Vec<_> = sizes.into_keys().collect();
                return Err(RunError::Request(format!(
                    "there is no tunable size `{name}`; the program has {}",
                    listed(&names)
                )));
            }
        };
        if !range.contains(value) {
            let (least, most) = range.into_inner();
            return Err(RunError::Request(format!(
                "the size `{name}` must be from {least} to {most}, not {value}"
            )));
        }
    }
    Ok(())
}

/// The size's own name, if this one has that of a function in front.
fn unqualified<'a>(program: &Program, name: &'a str) -> &'a str {
    let own = name.rsplit('.').next().unwrap_or(name);
    let is_qualified =
        program.functions().any(|(_, function)| syncut_ir::interface::qualified_size(function, own) == name);
    if is_qualified { own } else { name }
}

fn listed(names: &[&str]) -> String {
    if names.is_empty() { "none".into() } else { format!("`{}`", names.join("`, `")) }
}
