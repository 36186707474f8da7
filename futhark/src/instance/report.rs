//! What a program has asked of its device, as the JSON that `futhark profile` reads.

use std::collections::BTreeMap;

use serde::Serialize;
use syncut::{Context, Counts};

use super::{Instance, lock};
use crate::refusal::Answer;

const VERSION: u32 = 1;

/// What has been counted since the last report.
pub(super) struct Tally {
    times_kernels: bool,
    is_paused: bool,
    /// Whether calls overlap. Their waits cannot be told apart from those of copies then, so all are counted.
    overlaps: bool,
    /// The syncs and the launches while profiling was on, and the context's when they were last added up.
    counted: [u64; 2],
    seen: [u64; 2],
    /// The context's totals at that report.
    reported: Counts,
}

impl Tally {
    pub fn new(times_kernels: bool, overlaps: bool) -> Self {
        Self {
            times_kernels,
            is_paused: false,
            overlaps,
            counted: [0; 2],
            seen: [0; 2],
            reported: Counts::default(),
        }
    }

    fn catch_up(&mut self, context: &Context) {
        let Counts { syncs, launches, .. } =
            if self.overlaps { context.counts() } else { context.counts_of_calls() };
        for ((counted, seen), now) in self.counted.iter_mut().zip(&mut self.seen).zip([syncs, launches]) {
            let added = now.saturating_sub(std::mem::replace(seen, now));
            *counted += if self.is_paused && !self.overlaps { 0 } else { added };
        }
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
    pub fn pause_profiling(&self, is_paused: bool) {
        let mut tally = lock(&self.tally);
        tally.catch_up(&self.context);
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
        tally.catch_up(&self.context);
        let report = Report {
            version: VERSION,
            syncs: tally.counted[0],
            launches: tally.counted[1],
            bytes_to_device: counts.bytes_to_device.saturating_sub(tally.reported.bytes_to_device),
            bytes_to_host: counts.bytes_to_host.saturating_sub(tally.reported.bytes_to_host),
            peak_device_bytes: peak,
            memory: [("space 'device'", peak)].into(),
            events,
        };
        *tally = Tally { counted: [0; 2], reported: counts, ..*tally };
        Ok(serde_json::to_string(&report).expect("a report has only strings for keys"))
    }
}
