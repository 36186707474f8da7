//! `syncut compare`.

use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use syncut::{Executable, Outcome, RunError, RunOptions, Value};
use syncut_futhark::compiler::{FrontEnd, Futhark};

use super::{Purpose, Target};
use crate::{files, terminal};

const GPU_RUNS: NonZeroUsize = NonZeroUsize::new(9).unwrap();

const EXAMPLES: &str = "Examples:
  echo 200 1 0.5 | syncut compare solver.fut
  syncut compare solver.fut --entry step -i arguments.txt --device sim";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Run each side this many times, and show the median [default: 9 on a GPU, else 1]
    #[arg(long, short, value_name = "N")]
    runs: Option<NonZeroUsize>,
}

pub fn run(args: &Args) -> Result<()> {
    let ir = files::read_ir(&args.target.file, &FrontEnd::quiet())?;
    let program = ir.parse(&args.target.file)?;
    let load = |optimises| args.target.load(&program, optimises, Purpose::Comparison);
    let mut sides = [load(false)?, load(true)?];
    args.target.machine.announce(sides[0].device(), sides[0].fallback_reason());
    let is_simulated = sides[0].is_simulated();
    let arguments = args.target.arguments(&program)?;
    let runs = args.runs.unwrap_or(if is_simulated { NonZeroUsize::MIN } else { GPU_RUNS });

    let run_both = || sides.each_mut().map(|side| side.run_with(&arguments, runs, &mut |_| {}));
    let (before, after) = match terminal::working("Running before and after the pass", run_both) {
        [Ok(before), Ok(after)] => (before, after),
        [Err(before), Err(after)] if before.to_string() == after.to_string() => return Err(after.into()),
        [before, after] => {
            bail!("the outcomes differ\nbefore: {}\nafter: {}", summary(&before), summary(&after))
        }
    };
    check_agreement(&before, &after, is_simulated)?;

    let machine = &args.target.machine;
    let options = machine.options(machine.sizes.read(&program)?.options(&args.target.entry), false);
    let peer = ir.futhark.as_ref().and_then(|futhark| {
        let run = || after_futharks_pass(&args.target, &options, futhark, &arguments, runs);
        let checked = terminal::working("Running after Futhark's pass", run)
            .and_then(|peer| check_agreement(&before, &peer, is_simulated).map(|()| peer));
        checked
            .inspect_err(|error| {
                terminal::say(format_args!("note: Futhark's own pass has no row: {error:#}"))
            })
            .ok()
    });
    files::print(|out| {
        after.values.iter().try_for_each(|value| writeln!(out, "{value}"))?;
        let heading = match (after.predicted_time, is_simulated) {
            (Some(_), _) => "predicted ms",
            (None, true) => "simulator ms",
            (None, false) => "time ms",
        };
        writeln!(out, "\n{:7} {:>9} {:>9} {heading:>13}", "", "syncs", "launches")?;
        for (name, outcome) in
            [("before", Some(&before)), ("futhark", peer.as_ref()), ("after", Some(&after))]
        {
            let Some(outcome) = outcome else { continue };
            let milliseconds = outcome.predicted_time.unwrap_or(outcome.median_time()).as_secs_f64() * 1e3;
            writeln!(
                out,
                "{name:7} {:9} {:9} {milliseconds:13.3}",
                outcome.counts.syncs, outcome.counts.launches
            )?;
        }
        writeln!(out, "The results agree, on {}.", sides[0].device())
    })?;
    if is_simulated && after.predicted_time.is_none() {
        terminal::say("note: the simulator's times say nothing of a GPU's; `--machine FILE` predicts those");
    }
    Ok(())
}

/// A run of what Futhark's own pass makes of the source, with each host read one sync as in its back end.
fn after_futharks_pass(
    target: &Target,
    options: &RunOptions,
    futhark: &Futhark,
    arguments: &[Value],
    runs: NonZeroUsize,
) -> Result<Outcome> {
    let program = syncut::parse(&String::from_utf8(futhark.lower_with_its_pass(&target.file)?)?)?;
    Ok(Executable::load(&program, options)?.run_with(arguments, runs, &mut |_| {})?)
}

fn check_agreement(before: &Outcome, after: &Outcome, is_simulated: bool) -> Result<()> {
    for (number, (old, new)) in (1..).zip(before.values.iter().zip(&after.values)) {
        if !old.agrees_with(new, if is_simulated { 0.0 } else { old.rounding_tolerance() }) {
            bail!(
                "result {number} differs\nbefore: {:.200}\nafter: {:.200}",
                old.to_string(),
                new.to_string()
            );
        }
    }
    Ok(())
}

fn summary(outcome: &Result<Outcome, RunError>) -> String {
    outcome.as_ref().map_or_else(ToString::to_string, |_| "it ran to its end".into())
}
