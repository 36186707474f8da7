//! What is left open about how a plan runs, and what a run tells those who decide it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use syncut_codegen::plan::{KernelId, RegionId, Shape};

use crate::device::{Constants, Registers};

/// New values for some of a plan's thresholds, by their positions.
pub(crate) type Versions = BTreeMap<usize, i64>;

/// How one call is run. It does not change meanwhile. Only other versions can change a result's bits.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Config {
    /// These go before the model's.
    pub versions: Versions,
    pub regions: RegionChoice,
    /// What code is specialised for. That code only runs while the registers have those values.
    pub constants: Arc<FxHashMap<Unit, Constants>>,
}

/// Who runs the regions, as far as the options leave that open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RegionChoice {
    /// Whoever is expected to be faster at each.
    #[default]
    Forecast,
    /// The device in this shape, for those that it might suit.
    Device(Shape),
    Host,
    /// As by the forecast or in a shape, but none is dynamic. Their phases are slower, by more than a forecast can tell.
    Static(Option<Shape>),
}

/// Code that is compiled by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unit {
    Kernel(KernelId),
    Region(RegionId),
}

/// What a call does about a region whose code is not ready. Unless it waits, the host runs the region meanwhile.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Compiling {
    #[default]
    Wait,
    /// An entry point's first call loads what is in the cache. If it may be the `last`, it only has the rest compiled once
    /// the host has spent a while on it.
    First {
        last: bool,
    },
    Background,
}

/// What the calls of one class have shown so far.
#[derive(Default)]
pub(crate) struct Observation {
    /// The integers among each unit's inputs that have always been the same. They only ever get fewer, so a unit is
    /// specialised only a few times, however its sizes change.
    pub constants: FxHashMap<Unit, Constants>,
    /// What else might suit the regions.
    pub choices: BTreeSet<RegionChoice>,
    /// Whether the last call has changed either.
    pub is_new: bool,
    /// Whether it has had to make do with other code than its configuration asks for.
    pub lacked_code: bool,
}

impl Observation {
    /// Notes that a unit is run. `first` gives its constants if it has not been before.
    pub fn note<B>(&mut self, unit: Unit, registers: &Registers<B>, first: impl FnOnce() -> Constants) {
        let known = self.constants.entry(unit).or_insert_with(|| {
            let constants = first();
            self.is_new |= !constants.is_empty();
            constants
        });
        if !registers.have(known) {
            *known = known.iter().copied().filter(|&constant| registers.have(&[constant])).collect();
            self.is_new = true;
        }
    }
}
