//! Where a run waited, and for how long.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde_json::json;
use syncut_codegen::plan::{KernelId, Plan, slot};
use syncut_codegen::sites::{self, Declined, SiteKey, SyncKind};
use syncut_ir::{Origin, location};

use crate::Timing;

/// The version of the timeline's names and arguments.
const TRACE_VERSION: u32 = 1;
/// Keeps a long run's timeline within memory, and within what a viewer opens.
const MOST_EVENTS: usize = 1 << 20;

/// What the host and the device did in one run. [`crate::RunOptions::profile`] asks for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The sites at which it waited, the longest total first. Their syncs add up to [`crate::Counts::syncs`].
    pub sites: Vec<MeasuredSite>,
    /// The kernels, regions and copies that it ran, the longest total first.
    pub work: Vec<MeasuredWork>,
    /// With several devices, where every run went. There are no sites then.
    pub calls: Vec<ScheduledCall>,
    /// The kind and the origin of each of the plan's kernels.
    kernels: Vec<(&'static str, Origin)>,
    events: Vec<Event<usize>>,
    lost_events: u64,
    duration: Duration,
}

/// Where a context with several devices has run a call, or a share of one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScheduledCall {
    /// The entry point.
    pub entry: String,
    /// The device's number in the context, and its name.
    pub device: String,
    /// The rows, if the call was divided.
    pub rows: Option<Range<usize>>,
    /// When it began, since the context was made. On simulated cards, all times are predicted.
    pub start: Duration,
    /// How long it took, with its transfers and without any compiling.
    pub duration: Duration,
    /// How long it took to bring its arguments there.
    pub transfers: Duration,
    /// Why it ran there.
    pub reason: String,
}

/// A place where a run waited for the device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MeasuredSite {
    /// The number that an explanation with the same options gives it.
    pub id: usize,
    /// What the host waited for.
    pub kind: SyncKind,
    /// Where it is.
    pub origin: Origin,
    /// How often the host waited.
    pub syncs: u64,
    /// For how long in all, which includes the time that the device needed to get there.
    pub waited: Duration,
}

/// A kernel, a region or a kind of copy, timed by the device's own clock.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MeasuredWork {
    /// As in a [`Timing`].
    pub name: String,
    /// The statement that it belongs to.
    pub origin: Origin,
    /// How often it ran.
    pub count: u64,
    /// For how long in all.
    pub time: Duration,
}

fn totals(timings: Vec<Timing>) -> Vec<MeasuredWork> {
    let mut by_name = BTreeMap::new();
    for Timing { name, origin, duration } in timings {
        let own = by_name.entry(name.clone()).or_insert(MeasuredWork {
            name,
            origin,
            count: 0,
            time: Duration::ZERO,
        });
        (own.count, own.time) = (own.count + 1, own.time + duration);
    }
    let mut work = Vec::from_iter(by_name.into_values());
    work.sort_by_key(|work| std::cmp::Reverse(work.time));
    work
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Activity<Site = SiteKey> {
    Launch(KernelId),
    Wait(Site),
}

#[derive(Clone, Copy, Debug)]
struct Event<Site = SiteKey> {
    activity: Activity<Site>,
    start: Duration,
    duration: Duration,
}

/// Collects the profile of the run that is going on.
pub(crate) struct Recorder {
    start: Instant,
    totals: FxHashMap<SiteKey, (u64, Duration)>,
    events: Vec<Event>,
    lost_events: u64,
}

impl Recorder {
    pub fn start() -> Self {
        Self { start: Instant::now(), totals: FxHashMap::default(), events: Vec::new(), lost_events: 0 }
    }

    /// Notes something that has just ended.
    pub fn record(&mut self, activity: Activity, start: Instant) {
        let duration = start.elapsed();
        if let Activity::Wait(site) = activity {
            let (syncs, waited) = self.totals.entry(site).or_default();
            (*syncs, *waited) = (*syncs + 1, *waited + duration);
        }
        if self.events.len() < MOST_EVENTS {
            self.events.push(Event { activity, start: start - self.start, duration });
        } else {
            self.lost_events += 1;
        }
    }

    pub fn finish(self, plan: &Plan, refusals: &Declined, timings: Vec<Timing>) -> Profile {
        let duration = self.start.elapsed();
        let measured = sites::of(plan, refusals).into_iter().filter_map(|site| {
            let &(syncs, waited) = self.totals.get(&sites::key(&site))?;
            Some((
                sites::key(&site),
                MeasuredSite { id: site.id, kind: site.kind, origin: site.origin, syncs, waited },
            ))
        });
        let mut measured: Vec<_> = measured.collect();
        measured.sort_by_key(|(_, site)| std::cmp::Reverse(site.waited));
        let places: FxHashMap<_, _> =
            measured.iter().enumerate().map(|(place, (key, _))| (*key, place)).collect();
        let events = self.events.into_iter().filter_map(|Event { activity, start, duration }| {
            let activity = match activity {
                Activity::Launch(kernel) => Activity::Launch(kernel),
                Activity::Wait(key) => Activity::Wait(*places.get(&key)?),
            };
            Some(Event { activity, start, duration })
        });
        Profile {
            work: totals(timings),
            calls: Vec::new(),
            events: events.collect(),
            sites: measured.into_iter().map(|(_, site)| site).collect(),
            kernels: plan.kernels.values().map(|kernel| (kernel.purpose, kernel.origin.clone())).collect(),
            lost_events: self.lost_events,
            duration,
        }
    }
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

impl Profile {
    pub(crate) fn of_calls(calls: Vec<ScheduledCall>) -> Self {
        let duration = calls.iter().map(|call| call.start + call.duration).max().unwrap_or_default();
        Self {
            sites: Vec::new(),
            work: Vec::new(),
            calls,
            kernels: Vec::new(),
            events: Vec::new(),
            lost_events: 0,
            duration,
        }
    }

    /// A row for each device, with the calls that it ran.
    fn write_calls(&self, mut out: impl Write) -> io::Result<()> {
        let devices: BTreeSet<_> = self.calls.iter().map(|call| &call.device).collect();
        for (row, device) in (2..).zip(devices) {
            write!(
                out,
                ",\n{}",
                json!({ "ph": "M", "pid": 1, "tid": row, "name": "thread_name", "args": { "name": device } })
            )?;
            for call in self.calls.iter().filter(|call| &call.device == device) {
                let [start, duration, transfers] =
                    [call.start, call.duration, call.transfers].map(microseconds);
                let args = json!({ "reason": call.reason, "rows": call.rows, "transfers_us": transfers });
                let slice = json!({
                    "ph": "X", "pid": 1, "tid": row, "ts": start, "dur": duration, "cat": "call", "name": call.entry, "args": args,
                });
                write!(out, ",\n{slice}")?;
            }
        }
        Ok(())
    }

    /// Writes the host's launches and waits in Chrome's trace-event format, which Perfetto opens. Places
    /// that the source does not give are in the IR, which is called `ir_name`.
    ///
    /// # Errors
    /// Those of `out`.
    pub fn write_trace(&self, mut out: impl Write, ir_name: &str) -> io::Result<()> {
        let label = |category: &str, what: String, origin: &Origin| {
            let name = format!("{what} at {}", location::shown_with_call(origin, ir_name));
            let args = json!({ "location": location::shown(origin, ir_name), "ir_line": origin.position.map(|at| at.line) });
            format!(r#""cat":"{category}","name":{},"args":{args}"#, json!(name))
        };
        let launches: Vec<_> =
            self.kernels.iter().map(|(what, at)| label("launch", (*what).into(), at)).collect();
        let wait =
            |site: &MeasuredSite| label("sync", format!("sync {} ({})", site.id, site.kind), &site.origin);
        let waits: Vec<_> = self.sites.iter().map(wait).collect();

        let about = json!({ "version": TRACE_VERSION, "lost_events": self.lost_events });
        writeln!(out, r#"{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":["#)?;
        writeln!(out, r#"{{"ph":"M","pid":1,"tid":1,"name":"process_name","args":{{"name":"syncut"}}}},"#)?;
        write!(out, r#"{{"ph":"M","pid":1,"tid":1,"name":"thread_name","args":{{"name":"host"}}}}"#)?;
        let mut slice = |label: &str, start: Duration, duration: Duration| {
            let [start, duration] = [start, duration].map(microseconds);
            write!(out, ",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":1,\"ts\":{start},\"dur\":{duration},{label}}}")
        };
        slice(r#""cat":"run","name":"run""#, Duration::ZERO, self.duration)?;
        for event in &self.events {
            let label = match event.activity {
                Activity::Launch(kernel) => &launches[slot(kernel)],
                Activity::Wait(place) => &waits[place],
            };
            slice(label, event.start, event.duration)?;
        }
        self.write_calls(&mut out)?;
        writeln!(out, "\n]}}")
    }
}
