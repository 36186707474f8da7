//! One module for each command, and the options that several share.

pub mod build;
pub mod calibrate;
pub mod compare;
mod compilation;
pub mod completions;
mod control;
pub mod cuda;
pub mod emit;
pub mod explain;
pub mod ir;
pub mod opt;
pub mod plan;
pub mod run;
pub mod server;
pub mod snapshot;
pub mod table;
pub mod transfers;
pub mod tune;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;
use clap::builder::{PathBufValueParser, TypedValueParser};
use syncut::{
    BackEnd, CardChoice, CostModel, DeviceChoice, Executable, Options, Processor, Program, RunError,
    RunOptions, Value,
};
use syncut_futhark::tuning::{self, Tuning};

use crate::machine::{self, ProfileFile};
use crate::{files, terminal};
use control::ControlFlow;

const FILE_HELP: &str = "A Futhark program (.fut), a program in Futhark's GPU IR or StableHLO's generic form, or `-` for IR on standard input";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Device {
    /// A card if the machine has one, and otherwise the simulated device
    Auto,
    /// The simulated device, which counts as a GPU does
    Sim,
    /// An NVIDIA card
    Cuda,
    /// The host's own cores
    Cpu,
    /// The CPU and every card, with each call where it is expected to end first
    All,
}

#[derive(Clone, Copy, ValueEnum)]
enum Model {
    /// The time for syncs, launches and steps on one GPU thread
    Cost,
    /// The number of reads, whatever that costs in launches
    FewestReads,
}

#[derive(Clone, Copy, ValueEnum)]
enum Consumer {
    /// Futhark's back end or syncut's
    Any,
    /// syncut's alone, which `run`, `compare` and `emit` optimise for
    Syncut,
}

#[derive(clap::Args)]
struct Pass {
    /// What the pass minimises
    #[arg(long, value_enum, default_value = "cost")]
    model: Model,
    /// Take what things cost from a profile that `syncut calibrate` wrote
    #[arg(long = "machine", id = "machine", value_name = "FILE", value_parser = PathBufValueParser::new().try_map(machine::read))]
    costs: Option<ProfileFile>,
}

impl Pass {
    fn input(&self) -> Option<&Path> {
        self.costs.as_ref().map(|file| file.path.as_path())
    }

    fn options(&self, consumer: Consumer) -> Options {
        let mut options = Options::default();
        options.model = match self.model {
            Model::Cost => CostModel::Time,
            Model::FewestReads => CostModel::FewestReads,
        };
        options.prices = self.costs.as_ref().map_or(options.prices, |file| file.profile.prices());
        options.back_end = match consumer {
            Consumer::Any => BackEnd::Any,
            Consumer::Syncut => BackEnd::Syncut,
        };
        options
    }

    fn apply(&self, program: &Program, consumer: Consumer) -> Program {
        terminal::working("Optimising", || syncut::optimise_with(program, &self.options(consumer)))
    }
}

#[derive(clap::Args)]
struct Sizes {
    /// Set a tunable size, such as a threshold between versions of a kernel
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, i64)>,
    /// Read sizes and the form of loops from a file that `syncut tune` or `futhark autotune` wrote; other options go first
    #[arg(long, value_name = "FILE", value_parser = named_file)]
    tuning: Option<PathBuf>,
}

fn assignment(text: &str) -> Result<(String, i64), String> {
    let (name, value) = text.rsplit_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().parse().map_err(|_| format!("`{value}` is not an integer"))?))
}

fn named_file(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    if files::is_standard(&path) { Err("standard input cannot stand for this file") } else { Ok(path) }
}

/// As it is typed.
fn flag_value(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

impl Sizes {
    fn read_file(&self, program: &Program) -> Result<Tuning> {
        Ok(self
            .tuning
            .as_ref()
            .map(|path| tuning::file::read(path, program))
            .transpose()?
            .unwrap_or_default())
    }

    fn read(&self, program: &Program) -> Result<Tuning> {
        let mut tuning = self.read_file(program)?;
        tuning::override_sizes(&mut tuning.sizes, self.params.clone());
        Ok(tuning)
    }
}

/// Where and how to run.
#[derive(clap::Args)]
struct Machine {
    /// The device
    #[arg(long, value_enum, default_value = "auto")]
    device: Device,
    /// The card: a part of its name, or `#k` for the one of that number. `--device all` takes it several times
    #[arg(long = "card", value_name = "NAME")]
    cards: Vec<CardChoice>,
    /// The most memory to take on each card; arrays that are not in use are then evicted to the host
    #[arg(long, value_name = "MIB")]
    memory_limit: Option<u64>,
    /// Keep the default versions of kernels and places of loops, and do not choose by measuring
    #[arg(long)]
    repeatable: bool,
    #[command(flatten)]
    control: ControlFlow,
    #[command(flatten)]
    pass: Pass,
    #[command(flatten)]
    sizes: Sizes,
}

impl Machine {
    /// Completes the options of a tuning file: for a program after the pass, or else for one as it is written.
    fn options(&self, mut options: RunOptions, optimises: bool) -> RunOptions {
        self.control.configure(&mut options, optimises);
        options.device = match self.device {
            Device::Auto if self.cards.is_empty() => DeviceChoice::Auto,
            Device::Sim => DeviceChoice::Simulated,
            Device::Auto | Device::Cuda => DeviceChoice::Cuda,
            Device::Cpu => DeviceChoice::Cpu,
            Device::All => DeviceChoice::All,
        };
        if let Some(last) = self.cards.last() {
            options.card = last.clone();
            options.processors =
                self.cards.iter().cloned().map(Processor::Card).chain([Processor::Cpu]).collect();
        }
        options.memory_limit = self.memory_limit.map(|mebibytes| mebibytes.saturating_mul(1 << 20));
        options.machine = self.pass.costs.as_ref().map(|file| file.profile.clone());
        options.cache = files::cache_folder();
        options.repeatable = self.repeatable || tuning::is_repeatable();
        options
    }

    /// Says which device was taken, unless the user named it.
    fn announce(&self, device: &str, fallback_reason: Option<&str>) {
        if matches!(self.device, Device::Auto | Device::All) {
            let reason = fallback_reason.map_or(String::new(), |reason| format!(": {reason}"));
            terminal::say(format_args!("running on {device}{reason}"));
        }
    }
}

/// What a program is loaded for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Run,
    Profile,
    /// A run beside others, which must differ from it only in what is being compared.
    Comparison,
}

/// What to run, where and on what.
#[derive(clap::Args)]
struct Target {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
    /// The entry point
    #[arg(long, short, default_value = "main", value_name = "NAME")]
    entry: String,
    /// Read arguments from this file instead of standard input; several files are read in order
    #[arg(long, short, value_name = "FILE")]
    input: Vec<PathBuf>,
    #[command(flatten)]
    machine: Machine,
}

impl Target {
    /// The files that are read, apart from a tuning file.
    fn inputs(&self) -> impl Iterator<Item = &Path> {
        let standard = self.input.is_empty().then_some(Path::new("-"));
        let named = self.input.iter().chain([&self.file]).map(PathBuf::as_path);
        named.chain(standard).chain(self.machine.pass.input())
    }

    /// Loads the program after the pass, or else as it is written.
    fn load(&self, program: &Program, optimises: bool, purpose: Purpose) -> Result<Executable> {
        let (tuning, profiles) = (self.machine.sizes.read(program)?, purpose == Purpose::Profile);
        // As `explain` does, so that both name the same places.
        let program = &syncut::location::with_inferred_sources(program);
        let optimised = optimises.then(|| self.machine.pass.apply(program, Consumer::Syncut));
        let program = optimised.as_ref().unwrap_or(program);
        let mut options = self.machine.options(tuning.options(&self.entry), optimises);
        // Every run has the same arguments.
        (options.profile, options.called_once) = (profiles, true);
        options.repeatable |= purpose == Purpose::Comparison;
        terminal::working("Compiling kernels", || Executable::load(program, &options))
            .map_err(|error| located(error, &self.file))
    }

    fn arguments(&self, program: &Program) -> Result<Vec<Value>> {
        let from_stdin = self.input.is_empty() || self.input.iter().any(|path| files::is_standard(path));
        if from_stdin
            && files::is_standard(&self.file)
            && !syncut_futhark::parameters(program, &self.entry).is_empty()
        {
            bail!("standard input held the program, so the arguments must come from a file: use `-i FILE`");
        }
        crate::arguments::read(&self.input, program, &self.entry)
    }
}

fn located(error: RunError, file: &Path) -> anyhow::Error {
    match error {
        RunError::Unsupported(error) => error.in_file(files::shown_ir(file)).into(),
        other => other.into(),
    }
}

/// A program with no entry point is left to fail for its lack of `main`, so that no check passes for nothing.
fn named_or_all<'a>(entry: Option<&'a str>, program: &'a Program) -> Vec<&'a str> {
    match (entry, program.entry_names()) {
        (None, all) if !all.is_empty() => all,
        (entry, _) => vec![entry.unwrap_or("main")],
    }
}
