//! `syncut opt`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Consumer, Pass};
use crate::files;

#[derive(clap::Args)]
pub struct Args {
    /// A program in Futhark's GPU IR, or `-` for standard input
    file: PathBuf,
    /// Write to this file instead of standard output
    #[arg(long, short, value_name = "OUT", default_value = "-", hide_default_value = true)]
    output: PathBuf,
    /// Check each cut against an independent maximum flow, and the program after each step (slow)
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    pass: Pass,
    /// The back end that will run the result
    #[arg(long, value_enum, default_value = "any")]
    back_end: Consumer,
}

pub fn run(args: &Args) -> Result<()> {
    let program = files::read_program(&args.file)?;
    let options = args.pass.options(args.back_end);
    let optimised = match args.verify {
        true => syncut::optimise_verified(&program, &options).context("this is a bug in syncut")?,
        false => syncut::optimise_with(&program, &options),
    };
    files::save(&args.output, |out| write!(out, "{optimised}"))?;
    // The process is about to end, and freeing a large program piece by piece takes a while.
    std::mem::forget((program, optimised));
    Ok(())
}
