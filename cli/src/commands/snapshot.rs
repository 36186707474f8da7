//! `syncut snapshot`.

use std::path::PathBuf;

use anyhow::Result;
use syncut::Snapshot;

use super::control::ControlFlow;
use super::{Consumer, FILE_HELP, Pass, Sizes, located, named_or_all};
use crate::{files, terminal};

const EXAMPLES: &str = "Examples:
  syncut snapshot solver.fut -o solver.snapshot
  syncut snapshot solver.fut | diff solver.snapshot -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
    /// The entry point [default: all of them]
    #[arg(long, short, value_name = "NAME")]
    entry: Option<String>,
    /// Write to this file instead of standard output
    #[arg(long, short, default_value = "-", hide_default_value = true, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    control: ControlFlow,
    #[command(flatten)]
    pass: Pass,
    #[command(flatten)]
    sizes: Sizes,
}

pub fn run(args: &Args) -> Result<()> {
    let inputs = [Some(args.file.as_path()), args.pass.input(), args.sizes.tuning.as_deref()];
    files::check_output(&args.output, inputs.into_iter().flatten())?;
    let program = files::read_program(&args.file)?;
    let tuning = args.sizes.read(&program)?;
    let mut runs =
        Vec::from_iter(named_or_all(args.entry.as_deref(), &program).iter().map(|name| tuning.options(name)));
    runs.iter_mut().for_each(|options| args.control.configure(options, true));
    let snapshot = terminal::working("Deciding", || {
        Snapshot::of_entries(&program, &args.pass.options(Consumer::Syncut), &runs)
    })
    .map_err(|error| located(error, &args.file))?;
    files::save(&args.output, |out| write!(out, "{snapshot}"))
}
