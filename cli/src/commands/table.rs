//! `syncut table`.

use std::path::PathBuf;

use anyhow::Result;
use syncut::Listing;

use super::{Consumer, Pass};
use crate::files;

#[derive(clap::Args)]
pub struct Args {
    /// A program in Futhark's GPU IR, or `-` for standard input
    file: PathBuf,
    /// Print JSON, with the insides of kernels too
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pass: Pass,
    /// The back end that will run the result
    #[arg(long, value_enum, default_value = "any")]
    back_end: Consumer,
}

pub fn run(args: &Args) -> Result<()> {
    let program = files::read_program(&args.file)?;
    let table = syncut::analyse_with(&program, &args.pass.options(args.back_end));
    let listing = Listing::new(&program, &table);
    files::print(
        |out| if args.json { writeln!(out, "{}", listing.to_json()) } else { write!(out, "{listing}") },
    )
}
