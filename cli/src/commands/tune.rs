//! `syncut tune`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use syncut::transfers::Hardware;
use syncut_futhark::tuning::{Tuned, Tuner, file};

use super::{Consumer, Device, Target, flag_value};
use crate::{files, terminal};

const NEEDS_GPU: &str = "tuning needs a GPU, since the simulated device's times mean nothing";

const EXAMPLES: &str = "Examples:
  syncut tune solver.fut -i arguments.txt
  syncut run solver.fut -i arguments.txt --tuning solver.fut.tuning
  syncut tune solver.fut -i step.txt --entry step --tuning solver.fut.tuning

It starts from --tuning, if that is given. What --param, --control and --form set is not tuned.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Write the settings to this file, or `-` for standard output [default: FILE.tuning]
    #[arg(long, short, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Stop within this time, and keep the best that has been confirmed
    #[arg(long, value_name = "SECONDS", default_value = "120")]
    time_limit: NonZeroU32,
    /// Keep only settings that give the very same floats, and not those that round otherwise
    #[arg(long)]
    exact: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (target, machine) = (&args.target, &args.target.machine);
    let (program, ir) = files::read_program_and_ir(&target.file)?;
    let mut start = machine.sizes.read(&program)?;
    if let Some(loops) = machine.control.loops() {
        start.set_loops(&program, &target.entry, loops);
    }
    let mut flags =
        vec![format!("--entry={}", target.entry), format!("--model={}", flag_value(&machine.pass.model))];
    flags.extend(machine.control.launch_limit.map(|limit| format!("--launch-limit={limit}")));
    flags.extend(machine.pass.input().map(|path| format!("--machine={}", path.display())));
    let tuner = Tuner {
        program: (&program, &ir),
        pass: machine.pass.options(Consumer::Syncut),
        entry: &target.entry,
        start,
        fixed_sizes: machine.sizes.params.iter().map(|(name, _)| name.as_str()).collect(),
        has_fixed_loops: machine.control.loops().is_some(),
        is_exact: args.exact,
        budget: Duration::from_secs(args.time_limit.get().into()),
        command: &syncut_futhark::Invocation::current()?.command,
        flags,
    };
    tuner.check()?;
    let output = output(args)?;
    if machine.device == Device::Sim {
        bail!(NEEDS_GPU);
    }
    if matches!(machine.device, Device::Cpu | Device::All)
        || !machine.cards.is_empty()
        || machine.memory_limit.is_some()
    {
        bail!("tuning takes the whole of the first card; `CUDA_VISIBLE_DEVICES` says which that is");
    }
    let hardware = Hardware::survey();
    let cards = hardware.cards().map_err(|reason| anyhow!("{NEEDS_GPU}: {reason}"))?;
    let card = cards.first().context(NEEDS_GPU)?;
    let arguments = target.arguments(&program)?;

    terminal::say(format_args!("tuning on {card}, for at most {} s", args.time_limit));
    let Tuned { settings: kept, summary } =
        terminal::working("Tuning", || tuner.tune(&arguments, &|line| terminal::say(line)))?;
    files::save(&output, |out| {
        write!(out, "-- Tuned by syncut on {card}: {summary}.\n{}", file::text(&kept, &program))
    })?;
    let place = if files::is_standard(&output) { "standard output".into() } else { files::shown(&output) };
    terminal::say(format_args!("{summary}; wrote {kept} to {place}"));
    Ok(())
}

/// Found before the search, so that its time is not spent in vain.
fn output(args: &Args) -> Result<PathBuf> {
    let program = &args.target.file;
    let output = args.output.clone().unwrap_or_else(|| {
        let mut name = program.clone().into_os_string();
        name.push(if files::is_standard(program) { "" } else { ".tuning" });
        name.into()
    });
    if !files::is_standard(&output) {
        if output.is_dir() || !std::path::absolute(&output)?.parent().is_some_and(|folder| folder.is_dir()) {
            bail!("cannot write {}: it is a folder, or its folder is not there", output.display());
        }
        files::check_output(&output, args.target.inputs())?;
    }
    Ok(output)
}
