//! How long the device took over each thing that it was asked to do.

use std::time::{Duration, Instant};

use syncut_codegen::plan::{KernelId, Plan, RegionId, slot};
use syncut_ir::Origin;

use crate::error::RunResult;

/// One launch or copy, timed by the device's own clock.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// What it was. Every launch of one kernel or region has the same name, and no other has it.
    pub name: String,
    /// The statement that it belongs to. A copy that the caller asked for has none.
    pub origin: Origin,
    /// How long it took.
    pub duration: Duration,
}

/// A point in a device's work, by its own clock.
pub(crate) enum Timestamp {
    Host(Instant),
    #[cfg(feature = "cuda")]
    Card(crate::driver::Event),
}

impl Timestamp {
    pub fn is_reached(&self) -> bool {
        match self {
            Self::Host(_) => true,
            #[cfg(feature = "cuda")]
            Self::Card(event) => event.is_reached(),
        }
    }

    /// The time from an earlier point on the same device. This waits for it.
    pub fn since(&self, start: &Self) -> RunResult<Duration> {
        match (self, start) {
            (Self::Host(end), Self::Host(start)) => Ok(*end - *start),
            #[cfg(feature = "cuda")]
            (Self::Card(end), Self::Card(start)) => end.since(start),
            #[cfg(feature = "cuda")]
            _ => unreachable!("both are of one device"),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Timed {
    Kernel(KernelId),
    Region(RegionId),
    Upload,
    Download,
    Copy,
}

/// Takes timestamps while it runs. They are only read later, so that timing adds no wait.
#[derive(Default)]
pub(crate) struct Stopwatch {
    pub is_running: bool,
    spans: Vec<(Timed, Timestamp, Timestamp)>,
}

impl Stopwatch {
    pub fn start(&self, now: impl FnOnce() -> RunResult<Timestamp>) -> RunResult<Option<Timestamp>> {
        self.is_running.then(now).transpose()
    }

    pub fn stop(
        &mut self,
        what: Timed,
        start: Option<Timestamp>,
        now: impl FnOnce() -> RunResult<Timestamp>,
    ) -> RunResult<()> {
        if let Some(start) = start {
            self.spans.push((what, start, now()?));
        }
        Ok(())
    }

    /// What has been timed since this was last asked, in order. This waits for it.
    pub fn take(&mut self, plan: &Plan) -> RunResult<Vec<Timing>> {
        let mut timings = Vec::new();
        for (what, start, end) in self.spans.drain(..) {
            let (name, origin) = match what {
                Timed::Kernel(id) => {
                    let kernel = &plan.kernels[id];
                    (format!("{}_{}", kernel.purpose, slot(id)), kernel.origin.clone())
                }
                Timed::Region(id) => (format!("region_{}", slot(id)), plan.regions[id].origin.clone()),
                Timed::Upload => ("upload".into(), Origin::default()),
                Timed::Download => ("download".into(), Origin::default()),
                Timed::Copy => ("copy_on_device".into(), Origin::default()),
            };
            timings.push(Timing { name, origin, duration: end.since(&start)? });
        }
        Ok(timings)
    }
}
