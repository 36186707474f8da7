//! What a program has asked of its device, as the JSON that `futhark profile` reads.

use std::collections::BTreeMap;

use serde::Serialize;
use syncut::Counts;

use super::{Instance, lock};
use crate::refusal::Answer;

const VERSION: u32 = 1;

/// What has been counted since the last report.
pub(super) struct Tally {
    times_kernels: bool,
    is_paused: bool,
    /// Whether calls overlap. Their waits cannot be told apart from those of copies then, so all are counted.
    overlaps: bool,
    syncs: u64,
    launches: u64,
    /// The context's totals at that report.
    reported: Counts,
}

impl Tally {
    pub fn new(times_kernels: bool, overlaps: bool) -> Self {
        Self { times_kernels, is_paused: false, overlaps, syncs: 0, launches: 0, reported: Counts::default() }
    }
}

#[derive(Serialize)]
struct Report {
    version: u32,
    syncs: u64,
    launches: u64,
    bytes_to_device: u64,
    bytes_to_host: u64,
    peak_device_bytes: u64,
    /// The peak again, by Futhark's name for the memory.
    memory: BTreeMap<&'static str, u64>,
    events: Vec<Event>,
}

/// Older releases of Futhark need `description`, and newer ones `provenance` and `details`.
#[derive(Serialize)]
struct Event {
    name: String,
    /// In microseconds.
    duration: f64,
    description: String,
    provenance: String,
    details: Details,
}

#[derive(Serialize)]
struct Details {
    ir_line: Option<u32>,
}

impl Instance {
    /// Does some work, and counts its syncs and launches unless profiling is paused.
    pub(super) fn counting<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut tally = lock(&self.tally);
        if tally.overlaps {
            drop(tally);
            return work();
        }
        let (before, outcome, after) = (self.context.counts(), work(), self.context.counts());
        if !tally.is_paused {
            tally.syncs += after.syncs.saturating_sub(before.syncs);
            tally.launches += after.launches.saturating_sub(before.launches);
        }
        outcome
    }

    pub fn pause_profiling(&self, is_paused: bool) {
        let mut tally = lock(&self.tally);
        tally.is_paused = is_paused;
        self.context.set_profiling(tally.times_kernels && !is_paused);
    }

    /// What has happened since the last report.
    pub fn report(&self) -> Answer<String> {
        let mut tally = lock(&self.tally);
        let event = |timing: syncut::Timing| Event {
            name: timing.name.to_string(),
            duration: timing.duration.as_nanos() as f64 / 1e3,
            description: syncut_ir::location::shown(&timing.origin, "the IR"),
            provenance: timing.origin.source.as_deref().unwrap_or("unknown").into(),
            details: Details { ir_line: timing.origin.position.map(|position| position.line) },
        };
        let events = self.context.take_timings()?.into_iter().map(event).collect();
        let (counts, peak) = (self.context.counts(), self.context.memory().peak);
        if tally.overlaps {
            tally.syncs = counts.syncs.saturating_sub(tally.reported.syncs);
            tally.launches = counts.launches.saturating_sub(tally.reported.launches);
        }
        let report = Report {
            version: VERSION,
            syncs: tally.syncs,
            launches: tally.launches,
            bytes_to_device: counts.bytes_to_device.saturating_sub(tally.reported.bytes_to_device),
            bytes_to_host: counts.bytes_to_host.saturating_sub(tally.reported.bytes_to_host),
            peak_device_bytes: peak,
            memory: [("space 'device'", peak)].into(),
            events,
        };
        *tally = Tally { syncs: 0, launches: 0, reported: counts, ..*tally };
        Ok(serde_json::to_string(&report).expect("a report has only strings for keys"))
    }
}
