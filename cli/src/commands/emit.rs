//! `syncut emit`.

use std::path::PathBuf;

use anyhow::Result;

use super::{Consumer, ControlFlow, FILE_HELP, Pass, Sizes, located};
use crate::files;

const EXAMPLES: &str = "Examples:
  syncut emit solver.fut > kernels.cu";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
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
    let source = syncut::cuda_source(&program, &options).map_err(|error| located(error, &args.file))?;
    files::print(|out| out.write_all(source.as_bytes()))
}
