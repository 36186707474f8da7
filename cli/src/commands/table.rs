//! `syncut table`.

use std::path::PathBuf;

use anstyle::AnsiColor;
use anyhow::Result;
use syncut::{Listing, MigrationStatus};

use super::{Consumer, FILE_HELP, Pass};
use crate::{files, terminal};

const EXAMPLES: &str = "Examples:
  syncut table solver.fut
  syncut table solver.fut --model fewest-reads --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = FILE_HELP)]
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
    let options = args.pass.options(args.back_end);
    let table = terminal::working("Analysing", || syncut::analyse_with(&program, &options));
    let listing = Listing::new(&program, &table);
    files::print(|out| match (args.json, terminal::has_colour(&std::io::stdout())) {
        (true, _) => writeln!(out, "{}", listing.to_json()),
        (false, false) => write!(out, "{listing}"),
        (false, true) => listing.to_string().lines().try_for_each(|line| writeln!(out, "{}", coloured(line))),
    })
}

/// What moves is green, and what the host still waits for is yellow.
fn coloured(line: &str) -> String {
    let colours =
        [(MigrationStatus::MoveToDevice, AnsiColor::Green), (MigrationStatus::UsedOnHost, AnsiColor::Yellow)];
    colours.into_iter().fold(line.to_owned(), |line, (status, colour)| {
        let style = colour.on_default();
        line.replacen(&format!("  {status}  "), &format!("  {style}{status}{style:#}  "), 1)
    })
}
