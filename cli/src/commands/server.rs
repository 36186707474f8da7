//! `syncut server`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use super::{Consumer, Machine, assignment};
use crate::server::{self, Server};
use crate::{files, terminal};

const EXAMPLES: &str = "Examples:
  printf 'entry_points\\ninputs main\\n' | syncut server solver.fut
  python3 -c \"from futhark_server import Server; print(Server('syncut', 'server', 'solver.fut').cmd_types())\"";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A Futhark program (.fut), or a program in Futhark's GPU IR
    file: PathBuf,
    /// Run the program as it is written: each host read is one sync
    #[arg(long)]
    no_opt: bool,
    /// Read tunable sizes from a file with a NAME=VALUE on each line, as `futhark autotune` writes
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    #[command(flatten)]
    machine: Machine,
}

pub fn run(args: &Args) -> Result<()> {
    if [&args.file].into_iter().chain(&args.tuning).any(|path| files::is_standard(path)) {
        bail!("standard input carries the server's commands, so it cannot stand for a file here");
    }
    let program = files::read_program(&args.file)?;
    let program = if args.no_opt { program } else { args.machine.pass.apply(&program, Consumer::Syncut) };
    let mut options = args.machine.options(!args.no_opt);
    let params = std::mem::take(&mut options.params);
    let mut server = Server::new(&program, options);
    args.tuning.iter().try_for_each(|path| tune(&mut server, path))?;
    for (name, value) in &params {
        server.preset_size(name, *value)?;
    }
    if let Some(executable) = terminal::working("Compiling kernels", || server.start())? {
        args.machine.announce(executable);
    }
    server::serve(&mut server, io::stdin().lock(), io::stdout().lock()).context("the client is out of reach")
}

fn tune(server: &mut Server<'_>, path: &Path) -> Result<()> {
    let text = String::from_utf8_lossy(&files::read(path)?).into_owned();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let place = || format!("{}:{number}", path.display());
        let (name, value) = assignment(line).map_err(|problem| anyhow!(problem)).with_context(place)?;
        server.preset_size(&name, value).with_context(place)?;
    }
    Ok(())
}
