//! The options that say where control flow runs.

use std::time::Duration;

use clap::ValueEnum;
use syncut::{Control, RunOptions};

#[derive(Clone, Copy, ValueEnum)]
enum Place {
    /// Whichever is expected to be faster, loop by loop and by the sizes at hand
    Auto,
    /// On the device, for each loop that can run there
    Device,
    /// On the host, with reads batched and waited for as late as possible
    Host,
}

#[derive(clap::Args)]
pub struct ControlFlow {
    /// Where the optimised program's control flow runs
    #[arg(long, value_enum, default_value = "auto")]
    control: Place,
    /// Pause a loop on the device after this many milliseconds and launch it again, for a card with a display watchdog
    #[arg(long, value_name = "MS")]
    launch_limit: Option<u64>,
}

impl ControlFlow {
    pub fn configure(&self, options: &mut RunOptions) {
        options.control = match self.control {
            Place::Auto => Control::Auto,
            Place::Device => Control::Device,
            Place::Host => Control::Host,
        };
        options.launch_limit = self.launch_limit.map(Duration::from_millis);
    }
}
