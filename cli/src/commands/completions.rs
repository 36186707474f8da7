//! `syncut completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::files;

const EXAMPLES: &str = "Examples:
  syncut completions bash > ~/.local/share/bash-completion/completions/syncut
  syncut completions fish > ~/.config/fish/completions/syncut.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: &Args, mut command: clap::Command) -> Result<()> {
    // The generator panics if it cannot write, as when a pipe is closed.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "syncut", &mut script);
    files::print(|out| out.write_all(&script))
}
