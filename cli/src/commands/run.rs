//! `syncut run`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use syncut::HostReason;

use super::{Purpose, Target};
use crate::stats::Stats;
use crate::{files, profile, terminal};

const EXAMPLES: &str = "Examples:
  echo 200 1 0.5 | syncut run solver.fut
  syncut run solver.fut -i matrix.npy -i vector.npy --npy > solution.npy
  syncut run solver.fut -i arguments.txt --runs 10 --stats -
  syncut run solver.fut -i arguments.txt --runs 2 --profile --trace timeline.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Run the program as it is written: each host read is one sync
    #[arg(long)]
    no_opt: bool,
    /// Run this many times on the same arguments
    #[arg(long, short, value_name = "N", default_value = "1")]
    runs: NonZeroUsize,
    /// Write one run's syncs and launches, and on a GPU the median time, as JSON
    #[arg(long, value_name = "OUT.json")]
    stats: Option<PathBuf>,
    /// List the last run's kernels, regions and waits by time, each with its place; waits are numbered as in `explain`
    #[arg(long)]
    profile: bool,
    /// Write the last run's launches and waits as a timeline that Perfetto opens
    #[arg(long, value_name = "OUT.json")]
    trace: Option<PathBuf>,
    /// Print the results in Futhark's binary format
    #[arg(long, short)]
    binary: bool,
    /// Print the results in NumPy's .npy format, one after another
    #[arg(long, conflicts_with = "binary")]
    npy: bool,
}

pub fn run(args: &Args) -> Result<()> {
    for output in args.stats.iter().chain(&args.trace) {
        files::check_output(output, args.target.inputs().chain(args.target.machine.sizes.tuning.as_deref()))?;
    }
    let program = files::read_program(&args.target.file)?;
    let began = Instant::now();
    let purpose = if args.profile || args.trace.is_some() { Purpose::Profile } else { Purpose::Run };
    let mut executable = args.target.load(&program, !args.no_opt, purpose)?;
    let start_up = began.elapsed();
    args.target.machine.announce(executable.device(), executable.fallback_reason());
    let arguments = args.target.arguments(&program)?;
    let outcome = terminal::working("Running", || {
        executable.run_with(&arguments, args.runs, &mut |line| terminal::say(line))
    })?;
    // The other reasons lie in the program, and are no news to someone who runs it.
    for stayed in outcome.host_loops.iter().filter(|stayed| matches!(stayed.reason, HostReason::Device(_))) {
        terminal::say(format_args!("a loop ran on the host, since {}", stayed.reason));
    }
    files::print(|out| {
        outcome.values.iter().try_for_each(|value| match (args.binary, args.npy) {
            (true, _) => value.write_binary(&mut *out),
            (_, true) => value.write_npy(&mut *out),
            _ => writeln!(out, "{value}"),
        })
    })?;
    let ir_name = files::shown_ir(&args.target.file);
    if let Some(measured) = &outcome.profile {
        if args.profile {
            terminal::say(profile::table(measured, &ir_name, executable.is_simulated()));
        }
        args.trace
            .iter()
            .try_for_each(|path| files::save(path, |out| measured.write_trace(out, &ir_name)))?;
    }
    if let Some(path) = &args.stats {
        let stats = serde_json::to_string_pretty(&Stats::new(&executable, &outcome, start_up, &ir_name))?;
        files::save(path, |out| writeln!(out, "{stats}"))?;
    }
    Ok(())
}
