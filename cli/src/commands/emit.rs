//! `syncut emit`.

use std::path::PathBuf;

use anyhow::Result;

use super::{Pass, Sizes, located};
use crate::files;

#[derive(clap::Args)]
pub struct Args {
    /// A program in Futhark's GPU IR, or `-` for standard input
    file: PathBuf,
    /// Take the program as it is written
    #[arg(long)]
    no_opt: bool,
    #[command(flatten)]
    pass: Pass,
    #[command(flatten)]
    sizes: Sizes,
}

pub fn run(args: &Args) -> Result<()> {
    let program = files::read_program(&args.file)?;
    let program = if args.no_opt { program } else { args.pass.apply(&program) };
    let source =
        syncut::cuda_source(&program, &args.sizes.options()).map_err(|error| located(error, &args.file))?;
    files::print(|out| out.write_all(source.as_bytes()))
}
