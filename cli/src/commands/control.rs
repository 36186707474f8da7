//! The options that say where control flow runs.

use std::time::Duration;

use clap::ValueEnum;
use syncut::{Control, Form, RunOptions, Team};
use syncut_futhark::tuning::Loops;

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

#[derive(Clone, Copy, ValueEnum)]
enum Blocks {
    /// One block, which suits a few thousand elements
    Block,
    /// One cluster of blocks, on a card that has them
    Cluster,
    /// The whole card
    Grid,
}

#[derive(clap::Args)]
pub struct ControlFlow {
    /// Where the optimised program's control flow runs [default: auto]
    #[arg(long, value_enum)]
    control: Option<Place>,
    /// How the device runs a loop [default: whichever is expected to be faster]
    #[arg(long, value_enum)]
    form: Option<Shape>,
    /// The blocks that run a persistent kernel [default: whichever are expected to be faster]
    #[arg(long, value_enum)]
    team: Option<Blocks>,
    /// Compile each loop for the very sizes at hand from the start, and not only once they have lasted for some calls
    #[arg(long)]
    fixed_sizes: bool,
    /// Pause a loop on the device after this many milliseconds and launch it again, for a card with a display watchdog
    #[arg(long, value_name = "MS")]
    pub launch_limit: Option<u64>,
}

impl ControlFlow {
    /// Either of `--control` and `--form` replaces all that a tuning file says about loops. A program that
    /// is not optimised runs as it is written, whatever they say.
    pub fn configure(&self, options: &mut RunOptions, optimises: bool) {
        if !optimises {
            options.control = Control::AsWritten;
            options.entry_controls.clear();
            return;
        }
        options.launch_limit = self.launch_limit.map(Duration::from_millis);
        options.fixed_sizes = self.fixed_sizes;
        options.team = self.team.map(|blocks| match blocks {
            Blocks::Block => Team::Block,
            Blocks::Cluster => Team::Cluster,
            Blocks::Grid => Team::Grid,
        });
        if self.control.is_none() && self.form.is_none() {
            return;
        }
        options.loops.clear();
        options.entry_controls.clear();
        options.control = match self.control {
            None | Some(Place::Auto) => Control::Auto,
            Some(Place::Device) => Control::Device,
            Some(Place::Host) => Control::Host,
        };
        options.form = self.form.map(|shape| match shape {
            Shape::Persistent => Form::Persistent,
            Shape::Graph => Form::Graph,
        });
    }

    /// The nearest that a tuning file can say, if either option is given. There, a form implies the device.
    pub fn loops(&self) -> Option<Loops> {
        Some(match (self.control, self.form) {
            (None, None) => return None,
            (Some(Place::Host), _) => Loops::Host,
            (_, Some(Shape::Persistent)) => Loops::Persistent,
            (_, Some(Shape::Graph)) => Loops::Graph,
            (Some(Place::Device), None) => Loops::Device,
            (Some(Place::Auto), None) => Loops::Auto,
        })
    }
}
