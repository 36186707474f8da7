//! From Futhark source to GPU IR.

use std::path::Path;

use anyhow::Result;

use super::{futhark, run};
use crate::terminal;

/// Futhark's GPU pipeline, up to its own sync pass.
const PASSES: &str = "-s --extract-kernels -e --optimise-generalized-reductions -e --tile-loops -e \
                      --hist-accs --unstream --cse -e --sink";

/// The options of `futhark cuda` that concern the source.
#[derive(Default, clap::Args)]
pub struct FrontEnd {
    /// Disable Futhark's warnings
    #[arg(short = 'w')]
    no_warnings: bool,
    /// Treat Futhark's warnings as errors
    #[arg(long = "Werror")]
    warnings_are_errors: bool,
    /// Ignore `#[unsafe]` in the source
    #[arg(long)]
    safe: bool,
    /// Treat this function as an additional entry point
    #[arg(long = "entry-point", value_name = "NAME")]
    entry_points: Vec<String>,
}

impl FrontEnd {
    pub fn quiet() -> Self {
        Self { no_warnings: true, ..Self::default() }
    }

    /// The path ends up in the program's source locations as it is given here.
    pub fn gpu_ir(&self, source: &Path) -> Result<Vec<u8>> {
        let mut command = futhark();
        command.arg("dev").args(PASSES.split_whitespace());
        let flags = [(self.no_warnings, "-w"), (self.warnings_are_errors, "--Werror"), (self.safe, "--safe")];
        command.args(flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)));
        command.args(self.entry_points.iter().map(|name| format!("--entry-points={name}")));
        command.arg("--").arg(source);

        let failure = format!("Futhark cannot compile {}", source.display());
        let output = terminal::working("Compiling with Futhark", || run(&mut command, &failure))?;
        if !output.stderr.is_empty() {
            terminal::say(String::from_utf8_lossy(&output.stderr).trim_end());
        }
        Ok(output.stdout)
    }
}
