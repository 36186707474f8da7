//! Loops that keep arrays on the chip, share meetings, reuse memory or recurse give what `futhark c` gives in each team, and
//! the very bits and failures of the host's loop.

use std::path::Path;
use std::sync::Mutex;

use syncut::{Control, DeviceChoice, Executable, Form, Program, RunError, RunOptions, Team};

use super::loop_generator::{self, Kind};
use super::{check, reference, seeds, stated_inputs};

/// Checks so many programs, and gives all that `explain` would say of their loops.
fn facts_of(kind: Kind, count: u64) -> String {
    let sources = seeds(count).map(|seed| (format!("{kind:?}_{seed}"), loop_generator::program(kind, seed)));
    let facts = Mutex::new(String::new());
    check(sources.collect(), |source, program, executable| {
        stated_inputs(source).flat_map(|input| mistakes(program, executable, input, &facts)).collect()
    });
    facts.into_inner().unwrap()
}

fn mistakes(program: &Program, executable: &Path, input: &str, facts: &Mutex<String>) -> Vec<String> {
    let (parameters, results) = program.signature(program.entry_named("main").unwrap());
    let (arguments, mut pass) =
        (syncut::read_values(input.as_bytes(), &parameters).unwrap(), syncut::Options::default());
    pass.back_end = syncut::BackEnd::Syncut;
    let optimised = syncut::optimise_with(program, &pass);
    let run = |team: Option<Team>| {
        let mut options = RunOptions::default();
        (options.device, options.cache) = (DeviceChoice::Cuda, Some(executable.with_file_name("kernels")));
        (options.control, options.repeatable) = (team.map_or(Control::Host, |_| Control::Device), true);
        (options.team, options.form, options.fixed_sizes) =
            (team, team.map(|_| Form::Persistent), team.is_some());
        for each in syncut::device_loops(&optimised, &options, Some(&arguments)).unwrap() {
            facts.lock().unwrap().push_str(&each.facts.join("\n"));
        }
        match Executable::load(&optimised, &options).and_then(|mut loaded| loaded.run(&arguments)) {
            Ok(outcome) if team.is_some() && outcome.counts.syncs > 10 => {
                Err(format!("{} syncs", outcome.counts.syncs))
            }
            Ok(outcome) => Ok(Ok(outcome.values)),
            Err(error @ RunError::Failed(_)) => Ok(Err(error.to_string())),
            Err(error) => Err(error.to_string()),
        }
    };
    let on_host = run(None);
    let is_right = match (&on_host, reference(executable, "main", input, &results)) {
        (Ok(Ok(values)), Some(wanted)) => values.iter().zip(&wanted).all(|(a, b)| a.agrees_with(b, 1e-4)),
        (outcome, wanted) => matches!((outcome, wanted), (Ok(Err(_)), None)),
    };
    let teams = [Team::Block, Team::Cluster, Team::Grid].map(|team| (Some(team), run(Some(team))));
    let wrong = teams
        .into_iter()
        .filter(|(_, outcome)| *outcome != on_host)
        .chain((!is_right).then(|| (None, on_host.clone())));
    let describe = |(team, outcome): (_, Result<Result<_, _>, _>)| {
        let what = outcome.and_then(|own| own).err().unwrap_or("other results".into());
        format!("{} on `{input}`, team {team:?}: {what}\n", executable.display())
    };
    wrong.map(describe).collect()
}

#[test]
#[ignore = "needs Futhark, and the emulator or a GPU"]
fn on_the_emulator_stencils_agree_with_futhark_c() {
    let facts = facts_of(Kind::Stencil, 4);
    assert!(
        facts.contains("sweeps share a meeting, on tiles") && facts.contains("made afterwards"),
        "{facts}"
    );
}

#[test]
#[ignore = "needs Futhark, and the emulator or a GPU"]
fn on_the_emulator_resident_arrays_agree_with_futhark_c() {
    let facts = facts_of(Kind::Resident, 3);
    assert!(facts.contains("stays in shared memory"), "{facts}");
}

#[test]
#[ignore = "needs Futhark, and the emulator or a GPU"]
fn on_the_emulator_arrays_that_change_size_agree_with_futhark_c() {
    facts_of(Kind::Changing, 2);
}

/// No package of Debian's can compile these, so their IR is among the fixtures too.
#[test]
#[ignore = "needs Futhark 0.27, and the emulator or a GPU"]
fn recursions_agree_with_a_later_futhark_c() {
    assert!(facts_of(Kind::Recursive, 4).contains("with a stack"));
}
