//! What the pass minimises, and for whom.

/// How the pass decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    /// What the cut minimises.
    pub model: CostModel,
    /// What things cost, for [`CostModel::Time`].
    pub prices: Prices,
    /// Which back end will run the result.
    pub back_end: BackEnd,
}

/// What the cut minimises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CostModel {
    /// The time for syncs, launches and steps on one GPU thread, weighed by how often each happens.
    #[default]
    Time,
    /// The number of reads, those in deeper loops first, whatever that costs in launches.
    FewestReads,
}

/// What things cost, in nanoseconds. The defaults are those of an H200.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Prices {
    /// The host waits for a scalar.
    pub sync: u32,
    /// The host launches a small kernel.
    pub launch: u32,
    /// One GPU thread runs a scalar statement, beyond what the host would take.
    pub step: u32,
}

impl Default for Prices {
    fn default() -> Self {
        Self { sync: 11_000, launch: 5_000, step: 3 }
    }
}

/// Which back end will run the optimised program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackEnd {
    /// Futhark's or syncut's. The program itself sees to it that failures are reported promptly and in
    /// order, and does not count on a kernel's result staying where it is.
    #[default]
    Any,
    /// syncut's runtime alone, which does both.
    Syncut,
}
