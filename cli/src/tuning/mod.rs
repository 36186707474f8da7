//! The settings that change a program's speed but not its meaning: their file, and the search for the best.

pub mod file;
pub mod knobs;
pub mod search;
mod sizes;
pub mod trial;

use std::collections::BTreeMap;
use std::fmt;

use syncut::{Control, Form, RunOptions};

/// Where and how an entry point's loops run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loops {
    Auto,
    Host,
    /// On the device, each in the form that is expected to be faster.
    Device,
    Persistent,
    Graph,
}

impl Loops {
    pub const ALL: [Self; 5] = [Self::Auto, Self::Host, Self::Device, Self::Persistent, Self::Graph];

    pub fn configure(self, options: &mut RunOptions) {
        (options.control, options.form) = match self {
            Self::Auto => (Control::Auto, None),
            Self::Host => (Control::Host, None),
            Self::Device => (Control::Device, None),
            Self::Persistent => (Control::Device, Some(Form::Persistent)),
            Self::Graph => (Control::Device, Some(Form::Graph)),
        };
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
    pub fn with(&self, changes: &Self) -> Self {
        let mut changed = self.clone();
        changed.sizes.extend(changes.sizes.clone());
        changed.loops.extend(changes.loops.clone());
        changed.loops.retain(|_, loops| *loops != Loops::Auto);
        changed
    }

    /// The options for an entry point.
    pub fn options(&self, entry: &str) -> RunOptions {
        let mut options = RunOptions::default();
        options.entry = entry.into();
        options.params.clone_from(&self.sizes);
        self.loops.get(entry).into_iter().for_each(|loops| loops.configure(&mut options));
        options
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loops = self.loops.iter().map(|(entry, loops)| format!("{entry}.loops={loops}"));
        let all: Vec<_> =
            loops.chain(self.sizes.iter().map(|(name, value)| format!("{name}={value}"))).collect();
        if all.is_empty() { f.write_str("the defaults") } else { f.write_str(&all.join(" ")) }
    }
}
