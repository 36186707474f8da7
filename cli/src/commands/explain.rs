//! `syncut explain`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::ValueEnum;
use syncut::{Executable, Explanation, Outcome, Program, RunOptions, Value, location};

use super::control::ControlFlow;
use super::{Consumer, FILE_HELP, Pass, Sizes, located, named_or_all};
use crate::{files, terminal};

const EXAMPLES: &str = "Examples:
  syncut explain solver.fut --control host
  syncut explain solver.fut --format html -o syncs.html
  syncut explain solver.fut --format dot | dot -Tsvg > cut.svg
  syncut explain solver.fut --deny in-loop --max-syncs 2
  syncut explain solver.fut --deny in-loop -i arguments.txt";

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Diagnostics, with snippets
    Text,
    /// Everything, for scripts
    Json,
    /// The graph and its cut, for Graphviz
    Dot,
    /// One page, with the code beside the graph
    Html,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Denied {
    /// A sync inside a loop that the host runs
    InLoop,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
    /// The entry point [default: all of them, or with `-i` main]
    #[arg(long, short, value_name = "NAME")]
    entry: Option<String>,
    /// What to print
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(long, short, default_value = "-", hide_default_value = true, value_name = "OUT")]
    output: PathBuf,
    /// Exit with status 1 if there is such a sync
    #[arg(long, value_enum, value_name = "KIND")]
    deny: Vec<Denied>,
    /// Exit with status 1 if an entry point has more sync sites than this; one in a loop counts once
    #[arg(long, value_name = "N")]
    max_syncs: Option<usize>,
    /// Run on the arguments in this file, and report where that run waits; several files are read in order
    #[arg(long, short, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// The back end that will run the program: `any` explains what `build` ships
    #[arg(long, value_enum, default_value = "syncut", conflicts_with_all = ["control", "form", "launch_limit"])]
    back_end: Consumer,
    #[command(flatten)]
    control: ControlFlow,
    #[command(flatten)]
    pass: Pass,
    #[command(flatten)]
    sizes: Sizes,
}

pub fn run(args: &Args) -> Result<()> {
    let inputs = [Some(args.file.as_path()), args.pass.input(), args.sizes.tuning.as_deref()];
    files::check_output(
        &args.output,
        inputs.into_iter().flatten().chain(args.input.iter().map(PathBuf::as_path)),
    )?;
    let (program, ir) = files::read_program_and_ir(&args.file)?;
    let (tuning, ir_name) = (args.sizes.read(&program)?, files::shown_ir(&args.file));
    let entries =
        named_or_all(args.entry.as_deref().or((!args.input.is_empty()).then_some("main")), &program);
    let explain = match args.back_end {
        Consumer::Syncut => syncut::explain,
        Consumer::Any => syncut::explain_portable,
    };
    let mut explanations = Vec::new();
    for &entry in &entries {
        let mut options = tuning.options(entry);
        args.control.configure(&mut options, matches!(args.back_end, Consumer::Syncut));
        let mut explanation = terminal::working("Explaining", || {
            explain(&program, &args.pass.options(args.back_end), &options)
        })
        .map_err(|error| located(error, &args.file))?
        .quoting(&ir_name, &ir, |name| files::read_named_source(name, &args.file));
        if !args.input.is_empty() {
            let arguments = crate::arguments::read(&args.input, &program, entry)?;
            explanation = explanation
                .of_run(&profiled_run(args, &program, options, &arguments)?)
                .with_arguments(&arguments)?;
        }
        explanations.push((entry, explanation));
    }
    let text = shown(args, &explanations)?;
    files::save(&args.output, |out| out.write_all(text.as_bytes()))?;
    check_budget(args, &explanations, &ir_name)
}

/// The formats other than text hold one entry point, so they show `main` if there is one.
fn shown(args: &Args, explanations: &[(&str, Explanation)]) -> Result<String> {
    let has_colour = files::is_standard(&args.output) && terminal::has_colour(&std::io::stdout());
    let main =
        explanations.iter().find(|(entry, _)| *entry == "main" && !matches!(args.format, Format::Text));
    let chosen = main.map_or(explanations, std::slice::from_ref);
    if chosen.len() > 1 && matches!(args.format, Format::Html) {
        let names = Vec::from_iter(chosen.iter().map(|&(entry, _)| entry));
        bail!("a page shows one entry point, so choose among `{}` with `--entry`", names.join("`, `"));
    }
    let text = |(_, explanation): &(&str, Explanation)| match args.format {
        Format::Text if has_colour => explanation.to_ansi(),
        Format::Text => explanation.to_string(),
        Format::Json => explanation.to_json() + "\n",
        Format::Dot => explanation.to_dot(),
        Format::Html => explanation.to_html(),
    };
    Ok(Vec::from_iter(chosen.iter().map(text)).join("\n"))
}

/// On the device that `run` would take. It is repeatable, so that a budget does not depend on times.
fn profiled_run(
    args: &Args,
    program: &Program,
    mut options: RunOptions,
    arguments: &[Value],
) -> Result<Outcome> {
    (options.profile, options.repeatable, options.cache) = (true, true, files::cache_folder());
    options.machine = args.pass.costs.as_ref().map(|file| file.profile.clone());
    let optimised = args.pass.apply(&location::with_inferred_sources(program), args.back_end);
    let mut executable = terminal::working("Compiling kernels", || Executable::load(&optimised, &options))?;
    Ok(terminal::working("Running", || executable.run(arguments))?)
}

fn check_budget(args: &Args, explanations: &[(&str, Explanation)], ir_name: &str) -> Result<()> {
    let mut breaches = Vec::new();
    for (entry, explanation) in explanations {
        let (syncs, of) = (
            explanation.syncs(),
            if explanations.len() > 1 { format!("in `{entry}`, ") } else { String::new() },
        );
        let in_loop = syncs.iter().find(|sync| !sync.loops.is_empty());
        if let Some(sync) = in_loop.filter(|_| args.deny.contains(&Denied::InLoop)) {
            let at = location::shown(&sync.origin, ir_name);
            breaches
                .push(format!("{of}sync {} at {at} is in a loop, which `--deny in-loop` forbids", sync.id));
        }
        if let Some(most) = args.max_syncs.filter(|&most| syncs.len() > most) {
            breaches.push(format!(
                "{of}the number of sync sites is {}, and `--max-syncs` allows {most}",
                syncs.len()
            ));
        }
    }
    if !breaches.is_empty() {
        bail!("{}", breaches.join("; "));
    }
    let has_budget = !args.deny.is_empty() || args.max_syncs.is_some();
    if has_budget && explanations.iter().any(|(_, explanation)| !explanation.fallback_syncs().is_empty()) {
        terminal::say(
            "the budget holds if the sizes and the card let the device run every region; `-i ARGUMENTS` checks one run",
        );
    }
    Ok(())
}
