//! What running a program gave.

use std::time::Duration;

use syncut_codegen::plan::HostLoop;

use crate::{Counts, Profile, Value};

/// What running a program gave.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The results.
    pub values: Vec<Value>,
    /// What the last run asked of the device.
    pub counts: Counts,
    /// How long each run took, over the span that the counts cover.
    pub times: Vec<Duration>,
    /// How long a GPU is expected to take for the last run. Only the simulated device predicts that, and only
    /// with [`crate::RunOptions::machine`].
    pub predicted_time: Option<Duration>,
    /// How long the executable has spent so far on compiling and loading, or on waiting for that. The times leave this out.
    pub loading_time: Duration,
    /// How long it has spent on [`crate::Context::settle_exactly`], after the first of several runs. The times leave
    /// this out too.
    pub trial_time: Duration,
    /// The loops that the host ran although [`crate::Control::Auto`] or [`crate::Control::Device`] was asked for, and why.
    pub host_loops: Vec<HostLoop>,
    /// Where the last run waited, if [`crate::RunOptions::profile`] was set.
    pub profile: Option<Profile>,
}

impl Outcome {
    /// The middle one of the times; of two, the shorter, since the first run also warms up.
    pub fn median_time(&self) -> Duration {
        let mut times = self.times.clone();
        times.sort_unstable();
        times.get(times.len().saturating_sub(1) / 2).copied().unwrap_or_default()
    }
}
