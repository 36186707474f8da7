//! A program's entry point, loaded onto a device.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use syncut_codegen::cuda::generate_all;
use syncut_codegen::plan::{Form, HostLoop, Plan};
use syncut_codegen::{Control, Tuning, lower};
use syncut_ir::{FunctionId, Op, Program, SizeClass, ValueType};

use crate::error::{Ran, RunError};
use crate::loading::{self, Loaded};
use crate::sites::{self, Site};
use crate::{Counts, MachineProfile, Profile, Value};

/// Which device to run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// CUDA if it can be used, and otherwise the simulated device.
    #[default]
    Auto,
    /// The simulated device.
    Simulated,
    /// The first CUDA device.
    Cuda,
}

/// Where one loop runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoopControl {
    /// On the host.
    Host,
    /// On the device in this form, if it can.
    Device(Form),
}

/// How to load a program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOptions {
    /// The entry point; `main` by default.
    pub entry: String,
    /// The device.
    pub device: DeviceChoice,
    /// How control flow and reads are run.
    pub control: Control,
    /// The form of every loop that the device runs. By default each gets the one that is expected to be faster.
    pub form: Option<Form>,
    /// Where single loops run, by the line of the IR on which each starts. This goes before `control` and `form`,
    /// unless the program is run as written. A loop around such a one runs on the host, unless it is named too.
    pub loops: BTreeMap<u32, LoopControl>,
    /// How long one launch of a region may run, for a card with a display watchdog. After that it pauses at
    /// the start of a loop's next iteration, and is launched again. By default there is no limit.
    pub launch_limit: Option<Duration>,
    /// Values for the program's tunable sizes, by name, or as `function.name` for one function's alone.
    pub params: Tuning,
    /// What things cost, for choosing where loops run. With it, the simulated device predicts times.
    pub machine: Option<MachineProfile>,
    /// Where compiled kernels are kept between processes. By default they are not.
    pub cache: Option<PathBuf>,
    /// Whether to time each launch and each wait, for [`Outcome::profile`].
    pub profile: bool,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            entry: "main".into(),
            device: DeviceChoice::default(),
            control: Control::default(),
            form: None,
            loops: BTreeMap::new(),
            launch_limit: None,
            params: Tuning::new(),
            machine: None,
            cache: None,
            profile: false,
        }
    }
}

impl RunOptions {
    /// The control that the plan must allow for.
    fn planned_control(&self) -> Control {
        if self.control == Control::Host && !self.loops.is_empty() { Control::Auto } else { self.control }
    }
}

/// What running a program gave.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The results.
    pub values: Vec<Value>,
    /// What the last run asked of the device.
    pub counts: Counts,
    /// How long each run took, over the span that the counts cover.
    pub times: Vec<Duration>,
    /// How long a GPU is expected to take for the last run. Only the simulated device predicts that, and only
    /// with [`RunOptions::machine`].
    pub predicted_time: Option<Duration>,
    /// How long the executable has spent so far on compiling and loading regions, which it does when each is
    /// first entered. The times leave this out.
    pub loading_time: Duration,
    /// The loops that the host ran although [`Control::Auto`] or [`Control::Device`] was asked for, and why.
    pub host_loops: Vec<HostLoop>,
    /// Where the last run waited, if [`RunOptions::profile`] was set.
    pub profile: Option<Profile>,
}

impl Outcome {
    /// The middle one of the times; of two, the shorter, since the first run also warms up.
    pub fn median_time(&self) -> Duration {
        let mut times = self.times.clone();
        times.sort_unstable();
        times.get(times.len().saturating_sub(1) / 2).copied().unwrap_or_default()
    }
}

/// An entry point that is ready to run, as it is written: optimise the program first.
pub struct Executable {
    loaded: Loaded,
    plan: Rc<Plan>,
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Executable").field("device", &self.loaded.device).finish_non_exhaustive()
    }
}

impl Executable {
    /// Lowers an entry point and compiles its kernels.
    ///
    /// # Errors
    /// An unknown entry point or size, a construct that is not supported, or a device that is not there.
    pub fn load(program: &Program, options: &RunOptions) -> Result<Self, RunError> {
        let plan = Rc::new(plan(program, options)?);
        Ok(Self { loaded: loading::load(&plan, options)?, plan })
    }

    /// The device's name.
    pub fn device(&self) -> &str {
        &self.loaded.device
    }

    /// Whether the device is the simulated one, whose counts are exact but whose times mean nothing.
    pub fn is_simulated(&self) -> bool {
        self.loaded.is_simulated
    }

    /// Why [`DeviceChoice::Auto`] did not take a GPU, if it did not.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.loaded.fallback.as_deref()
    }

    /// The type of each argument. A value of an opaque type is passed as its components.
    pub fn argument_types(&self) -> Vec<ValueType> {
        self.plan.entries[0].params.iter().map(|&(ty, _)| ty).collect()
    }

    /// Runs once. Traces go to standard error.
    ///
    /// # Errors
    /// Arguments that do not fit, a failed check, or trouble with the device.
    pub fn run(&mut self, args: &[Value]) -> Result<Outcome, RunError> {
        use std::io::Write;
        self.run_with(args, NonZeroUsize::MIN, &mut |line| _ = writeln!(std::io::stderr(), "{line}"))
    }

    /// Runs several times on the same arguments, and hands each traced line to `trace`.
    ///
    /// # Errors
    /// As for [`Self::run`].
    pub fn run_with(
        &mut self,
        args: &[Value],
        runs: NonZeroUsize,
        trace: &mut dyn FnMut(&str),
    ) -> Result<Outcome, RunError> {
        check_types(&self.argument_types(), args.iter().map(Value::ty))?;
        self.loaded.runner.run(args, runs.get(), trace)
    }
}

fn plan(program: &Program, options: &RunOptions) -> Ran<Plan> {
    check_params(program, &options.params)?;
    Ok(lower(
        program,
        &[find_function(program, &options.entry)?],
        &options.params,
        options.planned_control(),
    )?)
}

/// The steps at which an entry point, as it is written, can wait; and the loops that no region can hold.
///
/// # Errors
/// An unknown entry point or size, or a construct that is not supported.
pub fn sync_sites(program: &Program, options: &RunOptions) -> Result<(Vec<Site>, Vec<HostLoop>), RunError> {
    let plan = plan(program, options)?;
    Ok((sites::of(&plan), plan.host_loops))
}

/// The CUDA source for every entry point of a program, as it is written.
///
/// # Errors
/// An unknown size, or a construct that is not supported.
pub fn cuda_source(program: &Program, options: &RunOptions) -> Result<String, RunError> {
    let form = options.form.unwrap_or(Form::Persistent);
    Ok(generate_all(&plan_of_all(program, options)?, form, options.launch_limit.is_some()))
}

pub(crate) fn plan_of_all(program: &Program, options: &RunOptions) -> Ran<Plan> {
    check_params(program, &options.params)?;
    let entries: Vec<_> = entry_points(program).into_iter().map(|(id, _)| id).collect();
    Ok(lower(program, &entries, &options.params, options.planned_control())?)
}

fn entry_points(program: &Program) -> Vec<(FunctionId, &str)> {
    program.functions().filter_map(|(id, function)| Some((id, &*function.entry()?.name))).collect()
}

pub(crate) fn find_function(program: &Program, name: &str) -> Ran<FunctionId> {
    find_entry(&entry_points(program), |entry| entry.1, name).map(|entry| entry.0)
}

pub(crate) fn find_entry<'a, T>(entries: &'a [T], name_of: impl Fn(&T) -> &str, name: &str) -> Ran<&'a T> {
    entries.iter().find(|entry| name_of(entry) == name).ok_or_else(|| {
        let names: Vec<_> = entries.iter().map(&name_of).collect();
        RunError::Request(format!("there is no entry point `{name}`; the program has {}", listed(&names)))
    })
}

pub(crate) fn check_types(types: &[ValueType], args: impl ExactSizeIterator<Item = ValueType>) -> Ran<()> {
    if types.len() != args.len() {
        return Err(RunError::Request(format!(
            "the entry point takes {} arguments, but got {}",
            types.len(),
            args.len()
        )));
    }
    // Signedness only matters in text.
    let differs =
        |(_, (ty, arg)): &(usize, (&ValueType, ValueType))| (ty.element, ty.rank) != (arg.element, arg.rank);
    match (1..).zip(types.iter().zip(args)).find(differs) {
        Some((number, (ty, arg))) => {
            Err(RunError::Request(format!("argument {number} must have type {ty}, not {arg}")))
        }
        None => Ok(()),
    }
}

fn check_params(program: &Program, params: &Tuning) -> Ran<()> {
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
