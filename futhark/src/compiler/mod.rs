//! Drives the Futhark compiler on PATH: up to its own sync pass, and onward from there.

mod back_end;
mod c_compiler;
mod front_end;
mod lost_checks;
mod product;
mod release;
mod scan_fusion;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output};

pub use back_end::BackEnd;
pub use front_end::{FrontEnd, Lowered};
pub use product::{Product, Staged};
pub use release::Release;

use crate::files::WriteError;

/// The status with which Futhark reports a mistake in the source, rather than trouble of its own.
const BAD_SOURCE: i32 = 2;
/// How much is shown of Futhark's own trouble, which may come with a dump of the whole program.
const MOST_LINES: usize = 8;

/// Why a program could not be compiled.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message explains it")]
pub enum CompileError {
    #[error(
        "this needs the Futhark compiler, and there is no `futhark` on PATH. Install release {} to {} from \
         https://futhark-lang.org/releases/, or on Debian 13 with `apt install futhark`",
        Release::OLDEST,
        Release::NEWEST
    )]
    NoFuthark,
    #[error("cannot run `futhark`: {0}")]
    Start(io::Error),
    #[error("Futhark cannot compile {subject} ({status}):\n{said}\n{identity}")]
    Futhark { subject: String, status: ExitStatus, said: String, identity: String },
    #[error("cannot run the C compiler `{0}`, which CC names: {1}")]
    NoCCompiler(String, io::Error),
    #[error("`{compiler}` failed ({status}):\n{said}")]
    CCompiler { compiler: String, status: ExitStatus, said: String },
    #[error("cannot use a temporary file: {0}")]
    Temporary(io::Error),
    #[error(transparent)]
    Write(#[from] WriteError),
}

/// The compiler on PATH.
#[derive(Clone, Debug)]
pub struct Futhark {
    path: PathBuf,
    /// `None` if it does not say.
    release: Option<Release>,
}

impl Futhark {
    /// Finds the compiler, and asks for its release. A link or a script may have given syncut itself that name, for
    /// the sake of tools that cannot be told another. Such a one is passed over.
    pub fn on_path() -> Result<Self, CompileError> {
        for path in which::which_all("futhark").into_iter().flatten() {
            let banner = Command::new(&path).arg("--version").output().map_err(CompileError::Start)?.stdout;
            if !banner.starts_with(b"syncut") {
                return Ok(Self { path, release: Release::of_banner(&String::from_utf8_lossy(&banner)) });
            }
        }
        Err(CompileError::NoFuthark)
    }

    /// Hands the process over to the compiler, so that signals reach it. This returns only if that fails.
    #[cfg(unix)]
    pub fn pass_through(&self, arguments: &[OsString]) -> Result<ExitStatus, CompileError> {
        Err(CompileError::Start(std::os::unix::process::CommandExt::exec(&mut self.standing_in(arguments)?)))
    }

    /// Runs the compiler with this process's streams.
    #[cfg(not(unix))]
    pub fn pass_through(&self, arguments: &[OsString]) -> Result<ExitStatus, CompileError> {
        self.standing_in(arguments)?.status().map_err(CompileError::Start)
    }

    /// Futhark's tools compile with their own executable, wherever they were started from. For CUDA they get this one.
    fn standing_in(&self, arguments: &[OsString]) -> Result<Command, CompileError> {
        let words: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
        // An option may be shortened, and its value may be the next word.
        let value_of = |option: &str| {
            words.iter().enumerate().rev().find_map(|(at, word)| {
                let (name, value) =
                    word.split_once('=').unwrap_or((word, words.get(at + 1).map_or("", |next| next)));
                (name.len() > "--f".len() && option.starts_with(name)).then_some(value)
            })
        };
        let (mut command, (tool, rest)) =
            (Command::new(&self.path), arguments.split_at(arguments.len().min(1)));
        command.args(tool);
        let compiles = tool.iter().any(|tool| COMPILING_TOOLS.iter().any(|name| tool == name));
        if compiles && value_of("--backend") == Some("cuda") && value_of("--futhark").is_none() {
            command.arg("--futhark").arg(crate::Invocation::current().map_err(CompileError::Start)?.command);
        }
        command.args(rest);
        Ok(command)
    }

    /// Its release. One that cannot be told is taken for the newest.
    pub fn release(&self) -> Release {
        self.release.unwrap_or(Release::NEWEST)
    }

    /// Says which release this is, for the end of a message.
    pub fn identity(&self) -> String {
        let known = format!("syncut is known to work with {} to {}.", Release::OLDEST, Release::NEWEST);
        match self.release {
            Some(release) if (Release::OLDEST..=Release::NEWEST).contains(&release) => {
                format!("This is Futhark {release}.")
            }
            Some(release) => format!("This is Futhark {release}. {known}"),
            None => format!("`futhark --version` names no release. {known}"),
        }
    }

    /// Runs the compiler to its end. With a C compiler that does nothing, its back ends only generate C.
    fn run(
        &self,
        subject: impl ToString,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Output, CompileError> {
        let output =
            configure(Command::new(&self.path).env("CC", "true")).output().map_err(CompileError::Start)?;
        if output.status.success() {
            return Ok(output);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(CompileError::Futhark {
            subject: subject.to_string(),
            status: output.status,
            said: if output.status.code() == Some(BAD_SOURCE) { said.trim_end().into() } else { gist(&said) },
            identity: self.identity(),
        })
    }
}

/// Futhark's commands, less `cuda` and `run`, which syncut has too.
const OTHER_COMMANDS: &str = "autotune bench benchcmp c check check-syntax datacmp dataget dataset defs dev doc eval fmt \
                              hash hip imports ispc literate lsp multicore opencl pkg profile pyopencl python query repl \
                              script test thanks tokens wasm wasm-multicore";

/// Those that take `--backend` and `--futhark`.
const COMPILING_TOOLS: [&str; 5] = ["autotune", "bench", "literate", "script", "test"];

/// Whether a command line is one that only Futhark understands.
pub fn is_for_futhark(arguments: &[OsString]) -> bool {
    arguments.first().is_some_and(|command| OTHER_COMMANDS.split_whitespace().any(|other| command == other))
}

/// The first lines of a complaint, without the warnings before it and the list of options after it.
fn gist(said: &str) -> String {
    let start =
        ["Internal compiler error", "Known compiler limitation"].iter().find_map(|sign| said.find(sign));
    let lines = said[start.unwrap_or(0)..].lines().take_while(|line| !line.starts_with("Usage:"));
    let mut lines: Vec<_> = lines.filter(|line| !line.trim().is_empty()).take(MOST_LINES + 1).collect();
    if let Some(excess) = lines.get_mut(MOST_LINES) {
        *excess = "...";
    }
    lines.join("\n")
}
