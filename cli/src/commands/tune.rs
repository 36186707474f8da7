//! `syncut tune`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use syncut::{Program, Value};
use syncut_runtime::transfers::Hardware;

use super::{Consumer, Device, Target, compare, flag_value};
use crate::tuning::knobs::{self, Knob};
use crate::tuning::search::{self, Findings, Rejection, Verdict};
use crate::tuning::trial::{Subject, Trials};
use crate::tuning::{Tuning, file};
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
    let entry = program
        .entry_named(&target.entry)
        .with_context(|| format!("there is no entry point `{}`", target.entry))?;
    let mut start = machine.sizes.read(&program)?;
    file::check_values(&program, &start.sizes)?;
    if let Some(loops) = machine.control.loops() {
        start.loops.insert(target.entry.clone(), loops);
        let own = knobs::lines_reached(&program, entry);
        start.lines.retain(|line, _| !own.contains(line));
    }
    let output = output(args)?;
    if machine.device == Device::Sim {
        bail!(NEEDS_GPU);
    }
    let hardware = Hardware::survey();
    let cards = hardware.cards().map_err(|reason| anyhow!("{NEEDS_GPU}: {reason}"))?;
    let card = cards.first().context(NEEDS_GPU)?;
    let (argument_types, result_types) = program.signature(entry);
    let arguments = target.arguments_of(&argument_types)?;

    let (began, budget) = (Instant::now(), Duration::from_secs(args.time_limit.get().into()));
    let knobs = knobs(target, &program, &|| began.elapsed() < budget / 4);
    let mut flags =
        vec![format!("--entry={}", target.entry), format!("--model={}", flag_value(&machine.pass.model))];
    flags.extend(machine.control.launch_limit.map(|limit| format!("--launch-limit={limit}")));
    flags.extend(machine.pass.costs.as_ref().map(|file| format!("--machine={}", file.path.display())));
    let tolerance: fn(&Value) -> f64 = if args.exact { |_| 0.0 } else { compare::tolerance };
    let mut trials =
        Trials::new(Subject { program: &program, result_types, flags, tolerance }, &ir, &arguments, began)?;
    terminal::say(format_args!("tuning on {card}, for at most {} s", args.time_limit));
    let findings = terminal::working("Tuning", || search::search(&mut trials, &start, &knobs, budget))
        .map_err(|rejection| match rejection {
            Rejection::TooSlow => anyhow!("the program could not even be timed as it is within --time-limit"),
            Rejection::Differs(number) => anyhow!(
                "result {number} differs between two runs with the same settings, so others cannot be checked"
            ),
            Rejection::Failed(error) => anyhow!(error),
        })?;

    let (kept, summary) = conclude(findings, start);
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
        let mut inputs = args.target.input.iter().chain([program]);
        if let Some(input) = inputs.find(|input| files::are_same(input, &output)) {
            bail!("the output would replace {}", input.display());
        }
    }
    Ok(output)
}

fn knobs(target: &Target, program: &Program, has_time: &dyn Fn() -> bool) -> Vec<Knob> {
    let machine = &target.machine;
    let optimised = machine.pass.apply(program, Consumer::Syncut);
    let is_fixed = |name: &str| machine.sizes.params.iter().any(|(fixed, _)| fixed == name);
    let loops = machine.control.loops().is_none().then(|| knobs::for_loops(&target.entry));
    let Some(entry) = optimised.entry_named(&target.entry) else { return Vec::new() };
    let sizes = knobs::for_sizes(&optimised, entry, &is_fixed, has_time);
    let single = if loops.is_some() { knobs::for_each_loop(&optimised, entry) } else { Vec::new() };
    loops.into_iter().chain(sizes).chain(single).collect()
}

/// The settings to keep, and why.
fn conclude(findings: Findings, start: Tuning) -> (Tuning, String) {
    let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
    let (kept, summary) = match findings.verdict {
        Verdict::Faster { winner, before, after } => {
            (winner, format!("{:.3} ms became {:.3} ms", milliseconds(before), milliseconds(after)))
        }
        Verdict::NothingFaster => (start, "nothing was faster".into()),
        Verdict::Unconfirmed => (start, "no gain could be confirmed".into()),
    };
    (
        kept,
        summary
            + if findings.was_cut_short { ", and the time ran out before all had been tried" } else { "" },
    )
}
