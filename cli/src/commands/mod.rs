//! One module for each command, and the options that several share.

pub mod compare;
pub mod emit;
pub mod opt;
pub mod run;
pub mod table;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use syncut::{DeviceChoice, Executable, Program, RunError, RunOptions};

use crate::files;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Device {
    /// CUDA if it can be used, and otherwise the simulated device
    Auto,
    /// The simulated device, which counts as a GPU does
    Sim,
    /// The first NVIDIA card
    Cuda,
}

#[derive(clap::Args)]
struct Sizes {
    /// Set a tunable size, such as a threshold between versions of a kernel
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, i64)>,
}

fn assignment(text: &str) -> Result<(String, i64), String> {
    let (name, value) = text.rsplit_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().parse().map_err(|_| format!("`{value}` is not an integer"))?))
}

impl Sizes {
    fn options(&self) -> RunOptions {
        let mut options = RunOptions::default();
        options.params.extend(self.params.iter().cloned());
        options
    }
}

/// What to run, where and on what.
#[derive(clap::Args)]
struct Target {
    /// A program in Futhark's GPU IR
    file: PathBuf,
    /// The entry point
    #[arg(long, short, default_value = "main", value_name = "NAME")]
    entry: String,
    /// The device
    #[arg(long, value_enum, default_value = "auto")]
    device: Device,
    /// Read arguments from this file instead of standard input; several files are read in order
    #[arg(long, short, value_name = "FILE")]
    input: Vec<PathBuf>,
    #[command(flatten)]
    sizes: Sizes,
}

impl Target {
    fn load(&self, program: &Program) -> Result<Executable> {
        let mut options = self.sizes.options();
        options.entry.clone_from(&self.entry);
        options.device = match self.device {
            Device::Auto => DeviceChoice::Auto,
            Device::Sim => DeviceChoice::Simulated,
            Device::Cuda => DeviceChoice::Cuda,
        };
        options.cache = match std::env::var_os("SYNCUT_CACHE") {
            Some(folder) => (!folder.is_empty()).then(|| folder.into()),
            None => dirs::cache_dir().map(|folder| folder.join("syncut")),
        };
        Executable::load(program, &options).map_err(|error| located(error, &self.file))
    }

    /// Says which device was taken, unless the user named it.
    fn announce(&self, executable: &Executable) {
        if self.device == Device::Auto {
            let reason = executable.fallback_reason().map_or(String::new(), |reason| format!(": {reason}"));
            files::say(format_args!("running on {}{reason}", executable.device()));
        }
    }
}

fn located(error: RunError, file: &Path) -> anyhow::Error {
    match error {
        RunError::Unsupported(error) => error.in_file(files::shown(file)).into(),
        other => other.into(),
    }
}
