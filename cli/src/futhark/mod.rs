//! Drives the Futhark compiler on PATH: up to its own sync pass, and onward from there.

mod back_end;
mod c_compiler;
mod front_end;

use std::io::ErrorKind;
use std::process::{Command, Output};

use anyhow::{Result, anyhow, bail};

pub use back_end::{Product, build};
pub use front_end::FrontEnd;

/// The releases whose pipelines and text formats these commands are tested with.
const RELEASES: [&str; 2] = ["0.25.27", "0.25.32"];

fn futhark() -> Command {
    Command::new("futhark")
}

/// Runs Futhark to its end. If it fails, the error is `failure` and what Futhark said.
fn run(command: &mut Command, failure: &str) -> Result<Output> {
    let output = match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "this needs the Futhark compiler, and there is no `futhark` on PATH. Install release {} from \
             https://futhark-lang.org/releases/, or on Debian 13 with `apt install futhark`",
            RELEASES.join(" or ")
        ),
        started => started.map_err(|error| anyhow!("cannot run `futhark`: {error}"))?,
    };
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(doubt_version(anyhow!("{failure} ({}):\n{}", output.status, said.trim_end())));
    }
    Ok(output)
}

/// Adds a note to an error if the Futhark on PATH is a release that is not known to work.
pub fn doubt_version(error: anyhow::Error) -> anyhow::Error {
    let banner = futhark().arg("--version").output().map(|output| output.stdout).unwrap_or_default();
    match String::from_utf8_lossy(&banner).split_whitespace().nth(1).map(|word| word.trim_end_matches('.')) {
        Some(release) if !RELEASES.contains(&release) => {
            anyhow!(
                "{error:#}\nThis is Futhark {release}. syncut is known to work with {}.",
                RELEASES.join(" and ")
            )
        }
        _ => error,
    }
}
