//! The settings that change a program's speed but not its meaning: their file, and the search for the best.

pub mod file;
mod knobs;
mod search;
pub(crate) mod sizes;
mod trial;
mod tuner;

use std::collections::BTreeMap;
use std::fmt;

pub use sizes::UnknownSize;
use syncut::{Control, Form, LoopControl, Program, RunOptions};
pub use tuner::{TuneError, Tuned, Tuner};

/// Where and how an entry point's loops run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loops {
    /// Wherever each is expected to be faster.
    Auto,
    /// On the host.
    Host,
    /// On the device, each in the form that is expected to be faster.
    Device,
    /// On the device, as persistent kernels.
    Persistent,
    /// On the device, as graphs.
    Graph,
}

impl Loops {
    const ALL: [Self; 5] = [Self::Auto, Self::Host, Self::Device, Self::Persistent, Self::Graph];

    /// What it means for one loop. `None` leaves that to its entry point.
    fn of_one(self) -> Option<LoopControl> {
        match self {
            Self::Auto | Self::Device => None,
            Self::Host => Some(LoopControl::Host),
            Self::Persistent => Some(LoopControl::Device(Form::Persistent)),
            Self::Graph => Some(LoopControl::Device(Form::Graph)),
        }
    }

    fn control(self) -> (Control, Option<Form>) {
        match self {
            Self::Auto => (Control::Auto, None),
            Self::Host => (Control::Host, None),
            Self::Device => (Control::Device, None),
            Self::Persistent => (Control::Device, Some(Form::Persistent)),
            Self::Graph => (Control::Device, Some(Form::Graph)),
        }
    }
}

impl fmt::Display for Loops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Host => "host",
            Self::Device => "device",
            Self::Persistent => "persistent",
            Self::Graph => "graph",
        })
    }
}

/// What differs from the defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// As [`RunOptions::params`] has them.
    pub sizes: BTreeMap<String, i64>,
    /// By entry point.
    pub loops: BTreeMap<String, Loops>,
    /// Single loops, by their line in the IR.
    pub lines: BTreeMap<u32, Loops>,
}

/// Sets sizes over those that are there. A plain name stands for the size of that name in every function.
pub fn override_sizes(sizes: &mut BTreeMap<String, i64>, changes: impl IntoIterator<Item = (String, i64)>) {
    for (name, value) in changes {
        let qualified = format!(".{name}");
        sizes.retain(|other, _| !other.ends_with(&qualified));
        sizes.insert(name, value);
    }
}

impl Tuning {
    /// These settings, but for those that `changes` has.
    fn with(&self, changes: &Self) -> Self {
        let mut changed = self.clone();
        changed.sizes.extend(changes.sizes.clone());
        changed.loops.extend(changes.loops.clone());
        changed.loops.retain(|_, loops| *loops != Loops::Auto);
        changed.lines.extend(changes.lines.clone());
        changed.lines.retain(|_, one| *one != Loops::Auto);
        changed
    }

    /// Puts all the loops of an entry point in one place, whatever was said of single ones.
    pub fn set_loops(&mut self, program: &Program, entry: &str, loops: Loops) {
        self.loops.insert(entry.into(), loops);
        let own =
            program.entry_named(entry).map(|entry| knobs::lines_reached(program, entry)).unwrap_or_default();
        self.lines.retain(|line, _| !own.contains(line));
    }

    /// The options for an entry point.
    pub fn options(&self, entry: &str) -> RunOptions {
        let mut options = RunOptions::default();
        options.entry = entry.into();
        options.params.clone_from(&self.sizes);
        if let Some(loops) = self.loops.get(entry) {
            (options.control, options.form) = loops.control();
        }
        options.loops = self.lines.iter().filter_map(|(&line, one)| Some((line, one.of_one()?))).collect();
        options
    }

    /// The options for a context, which runs all the entry points.
    pub fn options_for_all(&self) -> RunOptions {
        let mut options = self.options("");
        options.entry_controls =
            self.loops.iter().map(|(entry, loops)| (entry.clone(), loops.control())).collect();
        options
    }

    /// The settings that Futhark does not have, as a file spells them.
    fn own_settings(&self) -> impl Iterator<Item = String> {
        let entries = self.loops.iter().map(|(entry, loops)| format!("{entry}.loops={loops}"));
        entries.chain(self.lines.iter().map(|(line, one)| format!("loop@{line}={one}")))
    }
}

/// Whether the environment asks for [`RunOptions::repeatable`].
pub fn is_repeatable() -> bool {
    std::env::var_os("SYNCUT_REPEATABLE").is_some_and(|value| !value.is_empty() && value != "0")
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all: Vec<_> = self
            .own_settings()
            .chain(self.sizes.iter().map(|(name, value)| format!("{name}={value}")))
            .collect();
        if all.is_empty() { f.write_str("the defaults") } else { f.write_str(&all.join(" ")) }
    }
}
