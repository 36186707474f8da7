//! How to load a program.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use syncut_codegen::plan::{Form, Team};
use syncut_codegen::{Control, Tuning};

use crate::MachineProfile;

/// Which device to run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// A CUDA card if the machine has one, and otherwise the simulated device. A card that cannot be used is an error.
    #[default]
    Auto,
    /// The simulated device.
    Simulated,
    /// The CUDA card that [`RunOptions::card`] names.
    Cuda,
    /// The host's own cores.
    Cpu,
    /// The same, but otherwise the CPU. This suits an application, which wants results and not counts.
    CudaOrCpu,
    /// The CPU and every card, or else those that [`RunOptions::processors`] lists. Each call goes where it is expected
    /// to end first.
    All,
}

/// One of the devices of a context that has several.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Processor {
    /// The host's own cores.
    Cpu,
    /// A stream on a card. A card may be listed more than once.
    Card(CardChoice),
    /// A simulated card, which cannot share a context with real devices.
    Simulated {
        /// How many times as fast it is as the card of [`RunOptions::machine`].
        speed: f64,
    },
}

/// Which card to take, of those that CUDA sees. The default is the first.
///
/// It parses from `#1` for the second card, from `H100` for the first with that in its name, and from `#1 H100`
/// for the second of those.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardChoice {
    /// A part of its name.
    pub name: String,
    /// Its position among the cards with such a name, from 0.
    pub number: usize,
}

impl From<usize> for CardChoice {
    fn from(number: usize) -> Self {
        Self { name: String::new(), number }
    }
}

impl FromStr for CardChoice {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let numbered = text.trim().strip_prefix('#').and_then(|rest| {
            let name = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            Some((rest[..rest.len() - name.len()].parse().ok()?, name))
        });
        let (number, name) = numbered.unwrap_or((0, text));
        Ok(Self { name: name.trim().into(), number })
    }
}

/// Where one loop runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoopControl {
    /// On the host.
    Host,
    /// On the device in this form, if it can.
    Device(Form),
}

/// How to load a program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOptions {
    /// The entry point; `main` by default.
    pub entry: String,
    /// The device.
    pub device: DeviceChoice,
    /// The card, if the device is one. Asking for a card that is not among those that CUDA sees is an error, even
    /// under [`DeviceChoice::Auto`].
    pub card: CardChoice,
    /// The devices of [`DeviceChoice::All`], if not the CPU and every card.
    pub processors: Vec<Processor>,
    /// The most bytes that arrays and working memory may take on each card, be it real or simulated. With a limit, as
    /// under [`DeviceChoice::All`], arrays that are not in use are evicted to the host when a card is full.
    pub memory_limit: Option<u64>,
    /// How control flow and reads are run.
    pub control: Control,
    /// The form of every loop that the device runs. By default each gets the one that is expected to be faster.
    pub form: Option<Form>,
    /// The team of every persistent kernel. By default each gets the one that suits its sizes.
    pub team: Option<Team>,
    /// Whether each loop on a card is compiled for the very sizes at hand from the start, which lets it keep its arrays on the
    /// chip. By default that is only done once the sizes have lasted for some calls, and kept if it is measured to be faster.
    pub fixed_sizes: bool,
    /// `control` and `form` for single entry points of a [`crate::Context`] or a [`crate::Pipeline`], by name.
    /// [`Control::AsWritten`] can only be had for the whole program: here it means [`Control::Host`].
    pub entry_controls: BTreeMap<String, (Control, Option<Form>)>,
    /// Where single loops run, by the line of the IR on which each starts. This goes before `control` and `form`,
    /// unless the program is run as written. A loop around such a one runs on the host, unless it is named too.
    pub loops: BTreeMap<u32, LoopControl>,
    /// How long one launch of a region may run, for a card with a display watchdog. After that it pauses at
    /// the start of a loop's next iteration, and is launched again. By default there is a limit only on
    /// such a card.
    pub launch_limit: Option<Duration>,
    /// Values for the program's tunable sizes, by name, or as `function.name` for one function's alone.
    pub params: Tuning,
    /// Whether times and counts are to repeat too, as results always do. Nothing is then chosen by measuring, and a call
    /// waits for whatever code it needs.
    pub repeatable: bool,
    /// Whether a [`crate::Context`] is made for a single call, and so compiles only what that needs. Otherwise an entry
    /// point's first call compiles all its kernels, and waits a few seconds for its loops, so that no later call waits.
    pub called_once: bool,
    /// What things cost, for choosing where loops run. With it, the simulated device predicts times.
    pub machine: Option<MachineProfile>,
    /// Where compiled kernels are kept between processes. By default they are not.
    pub cache: Option<PathBuf>,
    /// Kernels that were compiled ahead of time. NVRTC is only needed for what they lack.
    #[cfg(feature = "cuda")]
    pub kernels: Option<crate::KernelBundle>,
    /// Whether to time each launch and each wait, for [`crate::Outcome::profile`].
    pub profile: bool,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            entry: "main".into(),
            device: DeviceChoice::default(),
            card: CardChoice::default(),
            processors: Vec::new(),
            memory_limit: None,
            control: Control::default(),
            form: None,
            team: None,
            fixed_sizes: false,
            entry_controls: BTreeMap::new(),
            loops: BTreeMap::new(),
            launch_limit: None,
            params: Tuning::new(),
            repeatable: false,
            called_once: false,
            machine: None,
            cache: None,
            #[cfg(feature = "cuda")]
            kernels: None,
            profile: false,
        }
    }
}
