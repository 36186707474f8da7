//! `syncut opt`.

use std::path::PathBuf;

use anyhow::{Context, Result};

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
}

pub fn run(args: &Args) -> Result<()> {
    let program = files::read_program(&args.file)?;
    let optimised = match args.verify {
        true => syncut::optimise_verified(&program).context("this is a bug in syncut")?,
        false => syncut::optimise(&program),
    };
    files::save(&args.output, |out| write!(out, "{optimised}"))
}
