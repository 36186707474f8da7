//! Opens the devices that a scheduler has.

use std::sync::Weak;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::array::Copies;
use crate::context::backend::Backend;
use crate::context::state::State;
use crate::error::{RunError, RunResult};
use crate::{DeviceChoice, Processor, RunOptions};

/// A device, or one stream of a card. It runs one call at a time, and has memory of its own.
pub(in crate::context) struct Lane {
    /// No other lane in the process has it.
    pub id: u64,
    pub name: String,
    /// The first lane whose times are as good as this one's own.
    pub kind: usize,
    /// The first lane on the same card.
    pub card: Option<usize>,
    /// That of a simulated card, against the machine profile's.
    pub speed: f64,
    pub state: Mutex<State>,
    /// The arrays that it has a part of.
    pub residents: Mutex<Vec<Weak<Copies>>>,
}

impl Lane {
    /// The next after some others.
    pub fn new(state: State, speed: f64, others: &[Self]) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let (backend, own) = (&state.backend, others.len());
        let first = |is: &dyn Fn(&Backend, f64) -> bool| {
            others.iter().position(|lane| is(&lane.state.lock().backend, lane.speed))
        };
        let kind = first(&|other, others_speed| other.name() == backend.name() && others_speed == speed)
            .unwrap_or(own);
        let card = backend.is_gpu().then(|| first(&|other, _| other.is_on_card_of(backend)).unwrap_or(own));
        let (id, name) = (OPENED.fetch_add(1, Relaxed), format!("{own}: {}", backend.name()));
        Self { id, name, kind, card, speed, state: state.into(), residents: Mutex::default() }
    }
}

/// The CPU and each card. A card has two streams, so that transfers and small calls overlap, unless its memory is rationed.
fn all_processors(options: &RunOptions) -> Vec<Processor> {
    let streams = if options.memory_limit.is_some() { 1 } else { 2 };
    // If the driver will not list them, the attempt on the first gives the reason.
    let cards = (0..streams)
        .flat_map(|_| 0..Backend::count_cards().max(1))
        .map(|number| Processor::Card(number.into()));
    cards.chain([Processor::Cpu]).collect()
}

/// The options for each lane, and its speed.
fn lane_options(options: &RunOptions) -> RunResult<Vec<(RunOptions, f64)>> {
    if options.device != DeviceChoice::All {
        return Ok(vec![(options.clone(), 1.0)]);
    }
    let processors =
        if options.processors.is_empty() { all_processors(options) } else { options.processors.clone() };
    let simulated =
        processors.iter().filter(|processor| matches!(processor, Processor::Simulated { .. })).count();
    if simulated != 0 && simulated != processors.len() {
        return Err(RunError::Request("simulated cards and real devices cannot share a context".into()));
    }
    let of = |processor| {
        let (device, card, speed) = match processor {
            Processor::Cpu => (DeviceChoice::Cpu, options.card.clone(), 1.0),
            Processor::Card(card) => (DeviceChoice::Cuda, card, 1.0),
            Processor::Simulated { speed } => (DeviceChoice::Simulated, options.card.clone(), speed),
        };
        if !crate::machine::PLAUSIBLE.contains(&speed) {
            return Err(RunError::Request(format!("a simulated card cannot have the speed {speed}")));
        }
        Ok((RunOptions { device, card, ..options.clone() }, speed))
    };
    processors.into_iter().map(of).collect()
}

/// The lanes, and why there is no GPU among them if one would have been taken.
pub(in crate::context) fn open(
    options: &RunOptions,
    mut state: impl FnMut(&RunOptions, Backend) -> RunResult<State>,
) -> RunResult<(Vec<Lane>, Option<String>)> {
    let keeps_time = options.device == DeviceChoice::All || options.memory_limit.is_some();
    let takes_any = options.device == DeviceChoice::All && options.processors.is_empty();
    let (mut lanes, mut full_card) = (Vec::new(), None);
    let mut no_gpu = takes_any.then(Backend::absence_of_cards).flatten();
    for (mut options, speed) in lane_options(options)? {
        if takes_any && options.device == DeviceChoice::Cuda && no_gpu.is_some() {
            continue;
        }
        let opened = Backend::open(&options).and_then(|(backend, reason)| {
            no_gpu = no_gpu.take().or(reason);
            if backend.is_simulated() && keeps_time {
                // With a profile it keeps the time.
                options.machine.get_or_insert_default();
            }
            state(&options, backend)
        });
        match opened {
            Err(full @ RunError::OutOfMemory(_)) if takes_any && options.device == DeviceChoice::Cuda => {
                log::warn!("leaving out a card: {full}");
                full_card = Some(full.to_string());
            }
            opened => lanes.push(Lane::new(opened?, speed, &lanes)),
        }
    }
    let has_card = lanes.iter().any(|lane| lane.card.is_some());
    Ok((lanes, no_gpu.or(full_card.filter(|_| !has_card))))
}
