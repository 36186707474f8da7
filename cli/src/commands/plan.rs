//! `syncut plan`.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValuesParser;

use super::{Consumer, ControlFlow, FILE_HELP, Pass, Sizes, located};
use crate::files;

const EXAMPLES: &str = "Examples:
  syncut plan solver.fut
  diff <(syncut plan solver.fut --after fuse) <(syncut plan solver.fut --after overlap)";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
    /// Leave out the passes that come after this one; `lower` leaves out all
    #[arg(long, value_name = "PASS", value_parser = PossibleValuesParser::new(syncut::plan_stages()))]
    after: Option<String>,
    /// Check the plan's invariants after lowering and after each pass
    #[arg(long)]
    verify: bool,
    /// Say what becomes of `main`'s loops with the arguments in this file; several files are read in order
    #[arg(long, short, value_name = "FILE", conflicts_with = "after")]
    input: Vec<PathBuf>,
    /// Take the program as it is written
    #[arg(long)]
    no_opt: bool,
    #[command(flatten)]
    control: ControlFlow,
    #[command(flatten)]
    pass: Pass,
    #[command(flatten)]
    sizes: Sizes,
}

pub fn run(args: &Args) -> Result<()> {
    let program = files::read_program(&args.file)?;
    let mut options = args.sizes.read(&program)?.options("main");
    args.control.configure(&mut options, !args.no_opt);
    let program = if args.no_opt { program } else { args.pass.apply(&program, Consumer::Syncut) };
    let arguments = (!args.input.is_empty())
        .then(|| crate::arguments::read(&args.input, &program, "main"))
        .transpose()?;
    let text =
        syncut::plan_text(&program, &options, args.after.as_deref(), args.verify, arguments.as_deref());
    let text = text.map_err(|error| located(error, &args.file))?;
    files::print(|out| out.write_all(text.as_bytes()))
}
