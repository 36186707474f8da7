//! The options that say where control flow runs.

use std::time::Duration;

use clap::ValueEnum;
use syncut::{Control, Form, RunOptions};

#[derive(Clone, Copy, ValueEnum)]
enum Place {
    /// Whichever is expected to be faster, loop by loop and by the sizes at hand
    Auto,
    /// On the device, for each loop that can run there
    Device,
    /// On the host, with reads batched and waited for as late as possible
    Host,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shape {
    /// One kernel with grid barriers, which suits small arrays
    Persistent,
    /// A CUDA graph with conditional nodes, which suits larger ones
    Graph,
}

#[derive(clap::Args)]

pub struct ControlFlow {
    /// Where the optimised program's control flow runs
    #[arg(long, value_enum, default_value = "auto")]
    control: Place,
    /// How the device runs a loop [default: whichever is expected to be faster]
    #[arg(long, value_enum)]
    form: Option<Shape>,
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
        options.form = self.form.map(|shape| match shape {
            Shape::Persistent => Form::Persistent,
            Shape::Graph => Form::Graph,
        });
        options.launch_limit = self.launch_limit.map(Duration::from_millis);
    }
}
