//! The options that say where control flow runs.

use clap::ValueEnum;
use syncut::{Control, RunOptions};

#[derive(Clone, Copy, ValueEnum)]
enum Place {
    /// On the host, with reads batched and waited for as late as possible
    Host,
}

#[derive(clap::Args)]
pub struct ControlFlow {
    /// Where the optimised program's control flow runs
    #[arg(long, value_enum, default_value = "host")]
    control: Place,
}

impl ControlFlow {
    pub fn configure(&self, options: &mut RunOptions) {
        options.control = match self.control {
            Place::Host => Control::Host,
        };
    }
}
