//! How this process was started, for what starts it again.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

/// An executable file and its arguments.
#[derive(Clone)]
pub struct Invocation {
    /// The file.
    pub command: PathBuf,
    /// The words after its name.
    pub arguments: Vec<OsString>,
}

static SCRIPT: OnceLock<Invocation> = OnceLock::new();

impl Invocation {
    /// That of the process, or of the script that it runs.
    pub fn current() -> io::Result<Self> {
        let own = || {
            Ok(Self { command: std::env::current_exe()?, arguments: std::env::args_os().skip(1).collect() })
        };
        SCRIPT.get().cloned().map_or_else(own, Ok)
    }

    /// Says that the process is an interpreter, and that this is its script.
    pub fn declare_script(self) {
        _ = SCRIPT.set(self);
    }
}
