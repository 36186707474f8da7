//! `syncut run`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use syncut::{Executable, HostLoop, HostReason, Outcome};

use super::Target;
use crate::{files, terminal};

/// The version of the format that `--stats` writes.
const STATS_VERSION: u32 = 1;

const EXAMPLES: &str = "Examples:
  echo 200 1 0.5 | syncut run solver.fut
  syncut run solver.fut -i matrix.npy -i vector.npy --npy > solution.npy
  syncut run solver.fut -i arguments.txt --runs 10 --stats -";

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
    /// Print the results in Futhark's binary format
    #[arg(long, short)]
    binary: bool,
    /// Print the results in NumPy's .npy format, one after another
    #[arg(long, conflicts_with = "binary")]
    npy: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let program = files::read_program(&args.target.file)?;
    let mut executable = args.target.load(&program, !args.no_opt)?;
    args.target.machine.announce(&executable);
    let arguments = args.target.arguments(&executable)?;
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
    args.stats
        .iter()
        .try_for_each(|path| files::save(path, |out| writeln!(out, "{:#}", stats(&executable, &outcome))))
}

fn stats(executable: &Executable, outcome: &Outcome) -> serde_json::Value {
    let mut stats = json!({
        "version": STATS_VERSION,
        "device": executable.device(),
        "syncs": outcome.counts.syncs,
        "reads": outcome.counts.reads,
        "launches": outcome.counts.launches,
        "regions": outcome.counts.regions,
        "barriers": outcome.counts.barriers,
        "host_loops": outcome.host_loops.iter().map(host_loop).collect::<Vec<_>>(),
        "runs": outcome.times.len(),
    });
    if !executable.is_simulated() {
        stats["median_us"] = json!(outcome.median_time().as_nanos() as f64 / 1e3);
    }
    stats
}

fn host_loop(stayed: &HostLoop) -> serde_json::Value {
    json!({
        "line": stayed.origin.position.map(|position| position.line),
        "source": stayed.origin.source.as_deref(),
        "reason": stayed.reason.to_string(),
    })
}
