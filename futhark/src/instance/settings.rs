//! The options that Futhark's tools may pass to any program that they run.

use std::ffi::OsString;
use std::path::PathBuf;

use syncut::{Program, RunOptions};

use crate::refusal::{Answer, Refusal};
use crate::tuning::sizes;

/// Options of Futhark's executables.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Options of Futhark's executables")]
pub struct Settings {
    /// Say which device runs, what is called, and how each threshold compares
    #[arg(long, short = 'L')]
    log: bool,
    /// Time each kernel, for the report
    #[arg(long, short = 'P')]
    profile: bool,
    /// Both --log and --profile
    #[arg(long, short = 'D')]
    debugging: bool,
    /// Keep compiled kernels in the folder FILE.kernels, and not in the user's cache
    #[arg(long, value_name = "FILE")]
    cache_file: Option<PathBuf>,
    /// Threads in a block, where no other option sets that
    #[arg(long, alias = "default-group-size", value_name = "N")]
    default_thread_block_size: Option<i64>,
    /// Blocks in a launch, likewise
    #[arg(long, alias = "default-num-groups", value_name = "N")]
    default_grid_size: Option<i64>,
    /// The side of a tile, likewise
    #[arg(long, value_name = "N")]
    default_tile_size: Option<i64>,
    /// The side of a tile in registers, likewise
    #[arg(long, value_name = "N")]
    default_reg_tile_size: Option<i64>,
    /// The registers that a block is assumed to have, likewise
    #[arg(long, value_name = "N")]
    default_registers: Option<i64>,
    /// The bytes of cache that are assumed, likewise
    #[arg(long, value_name = "N")]
    default_cache: Option<i64>,
    /// The threshold between versions of a kernel, likewise
    #[arg(long, value_name = "N")]
    default_threshold: Option<i64>,
    /// 1 is refused, since arrays are always in plain device memory
    #[arg(long, value_name = "N")]
    unified_memory: Option<i64>,
    /// Accepted and ignored: the runtime chooses NVRTC's options
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    nvrtc_option: Vec<String>,
}

impl Settings {
    pub(crate) fn logs(&self) -> bool {
        self.log || self.debugging
    }

    pub(crate) fn profiles(&self) -> bool {
        self.profile || self.debugging
    }

    pub(super) fn configure(&self, options: &mut RunOptions, program: &Program) -> Answer<()> {
        if self.unified_memory == Some(1) {
            return Err(Refusal::UnifiedMemory);
        }
        if let Some(file) = &self.cache_file {
            options.cache =
                Some([file.as_os_str(), ".kernels".as_ref()].into_iter().collect::<OsString>().into());
        }
        for (name, value) in [
            ("default_thread_block_size", self.default_thread_block_size),
            ("default_grid_size", self.default_grid_size),
            ("default_tile_size", self.default_tile_size),
            ("default_reg_tile_size", self.default_reg_tile_size),
            ("default_registers", self.default_registers),
            ("default_cache", self.default_cache),
            ("default_threshold", self.default_threshold),
        ] {
            if let Some(value) = value {
                sizes::assign(&mut options.params, program, name, value)?;
            }
        }
        Ok(())
    }
}
