//! `syncut server`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use syncut_futhark::Settings;
use syncut_futhark::server::Server;

use super::{Consumer, Machine};
use crate::files;

const EXAMPLES: &str = "Examples:
  printf 'entry_points\\ninputs main\\n' | syncut server solver.fut
  python3 -c \"from futhark_server import Server; print(Server('syncut', 'server', 'solver.fut').cmd_types())\"";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A Futhark program (.fut), or a program in Futhark's GPU IR or StableHLO's generic form
    file: PathBuf,
    /// Run the program as it is written: each host read is one sync
    #[arg(long)]
    no_opt: bool,
    #[command(flatten)]
    machine: Machine,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: &Args) -> Result<()> {
    if files::is_standard(&args.file) {
        bail!("standard input carries the server's commands, so it cannot stand for a file here");
    }
    let program = syncut::location::with_inferred_sources(&files::read_program(&args.file)?);
    let options = args.machine.options(args.machine.sizes.read(&program)?.options_for_all(), !args.no_opt);
    let program = if args.no_opt { program } else { args.machine.pass.apply(&program, Consumer::Syncut) };
    let inputs = [Some(args.file.as_path()), args.machine.pass.input(), args.machine.sizes.tuning.as_deref()];
    let inputs = inputs.into_iter().flatten().map(Into::into).collect();
    let mut server = Server::new(program, options, &args.settings, inputs)?.with_plain_sizes();
    args.machine.announce(server.context().device(), server.context().fallback_reason());
    server.serve().context("the server cannot go on")
}
