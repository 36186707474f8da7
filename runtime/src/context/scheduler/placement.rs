//! Decides where a call runs: where it is expected to finish first, by the times of earlier calls like it.
//!
//! The first calls of a class measure each kind of device in turn, the cards first, and then the call's being divided.

use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::lanes::Lane;
use crate::choices::Class;

/// A card's first calls compile and allocate, and its loops start on the host.
const SAMPLES: u32 = 3;
/// A device that is this many times as slow as the best is given up, even in the middle of a call.
const HOPELESS: u32 = 8;
/// One that is this much slower needs no second sample.
const CLEARLY_SLOWER: u32 = 3;
/// A shorter call is not worth dividing.
const DIVISIBLE: Duration = Duration::from_micros(100);
/// What a call is booked as before any like it has ended.
const UNKNOWN: Duration = Duration::from_millis(1);
const MOST_CLASSES: usize = 4096;

/// What is known of one way to run a class of calls.
#[derive(Clone, Copy, Default)]
struct Record {
    time: Option<Duration>,
    samples: u32,
    is_given_up: bool,
    /// Whether a call that is to measure it has not ended.
    is_being_measured: bool,
}

impl Record {
    fn usable_time(self) -> Option<Duration> {
        self.time.filter(|_| !self.is_given_up)
    }

    fn wants_sample(self, best: Duration) -> bool {
        let is_clear = self.time.is_some_and(|time| time > best * CLEARLY_SLOWER);
        self.samples < SAMPLES && !self.is_given_up && !is_clear
    }
}

/// The records for each kind of lane, and last that for dividing.
type History = Vec<Record>;

/// A lane's part in a call: all of it, or some rows.
#[derive(Clone)]
pub(super) struct Share {
    pub lane: usize,
    pub rows: Option<Range<usize>>,
}

/// A call, as far as its place depends on it.
pub(super) struct Request<'a> {
    pub class: &'a Class,
    /// When its arguments are there.
    pub ready_at: Duration,
    /// How long it would take to bring a share's arguments to its lane.
    pub transfers: &'a dyn Fn(&Share) -> Duration,
    /// Its rows if it can be divided, and any shares in which an argument already lies.
    pub rows: Option<(usize, Option<Vec<Share>>)>,
    /// The kinds of lane that could not run it.
    pub excluded: &'a [usize],
}

pub(super) struct Decision {
    pub shares: Vec<Share>,
    /// How long it may take, if it measures a device that may be hopeless.
    pub limit: Option<Duration>,
    pub reason: Reason,
    record: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Measuring,
    /// It is expected to take so long, with its wait and its transfers.
    Soonest(Duration),
    Fixed,
}

/// When each lane is expected to be free. Simulated cards keep a time of their own, which only waits advance.
pub(super) struct Planner {
    epoch: Instant,
    simulated_now: Option<Duration>,
    is_fixed: bool,
    free_at: Vec<Duration>,
    booked: Vec<u32>,
    histories: FxHashMap<Class, History>,
}

impl Planner {
    pub fn new(lanes: usize, is_simulated: bool, is_fixed: bool) -> Self {
        Self {
            epoch: Instant::now(),
            simulated_now: is_simulated.then_some(Duration::ZERO),
            is_fixed,
            free_at: vec![Duration::ZERO; lanes],
            booked: vec![0; lanes],
            histories: FxHashMap::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.simulated_now.unwrap_or_else(|| self.epoch.elapsed())
    }

    /// The host has waited for something that was ready then, or with `None` for everything.
    pub fn note_wait(&mut self, until: Option<Duration>) {
        if let Some(now) = &mut self.simulated_now {
            *now = until.or(self.free_at.iter().max().copied()).unwrap_or_default().max(*now);
        }
    }

    /// The shortest time that such a call has been seen to need.
    pub fn expected(&self, class: &Class) -> Option<Duration> {
        self.histories.get(class)?.iter().filter_map(|record| record.usable_time()).min()
    }

    /// Chooses, and books the lanes. `None` if all are excluded.
    pub fn place(&mut self, lanes: &[Lane], request: &Request<'_>) -> Option<Decision> {
        if self.histories.len() >= MOST_CLASSES && !self.histories.contains_key(request.class) {
            self.histories.clear();
        }
        let mut history =
            self.histories.remove(request.class).unwrap_or(vec![Record::default(); lanes.len() + 1]);
        let decision = self.choose(lanes, request, &history);
        if let Some(decision) = &decision {
            let record = &mut history[decision.record];
            record.is_being_measured |= decision.reason == Reason::Measuring;
            for share in &decision.shares {
                self.booked[share.lane] += 1;
                if self.simulated_now.is_none() {
                    self.free_at[share.lane] = self.start(share, request) + record.time.unwrap_or(UNKNOWN);
                }
            }
        }
        self.histories.insert(request.class.clone(), history);
        decision
    }

    /// When a share's arguments would be on its lane, with the lane free for it.
    fn start(&self, share: &Share, request: &Request<'_>) -> Duration {
        self.free_at[share.lane].max(self.now()).max(request.ready_at) + (request.transfers)(share)
    }

    fn choose(&self, lanes: &[Lane], request: &Request<'_>, history: &History) -> Option<Decision> {
        let whole = |lane: usize| (lanes[lane].kind, vec![Share { lane, rows: None }]);
        let allowed = (0..lanes.len()).filter(|&lane| !request.excluded.contains(&lanes[lane].kind));
        let mut ways: Vec<(usize, Vec<Share>)> = allowed.map(whole).collect();
        // The CPU may be far slower than a card, so it is measured once that is known.
        ways.sort_by_key(|&(kind, _)| lanes[kind].card.is_none());
        if self.is_fixed || ways.len() == 1 {
            let (record, shares) = ways.into_iter().next()?;
            return Some(Decision { shares, limit: None, reason: Reason::Fixed, record });
        }
        let best = ways.iter().filter_map(|&(record, _)| history[record].usable_time()).min();
        if let Some(shares) = best.and_then(|best| divided(lanes, request, history, best)) {
            ways.push((lanes.len(), shares));
        }

        let wants_sample =
            |record: usize| history[record].wants_sample(best.unwrap_or(Duration::MAX / CLEARLY_SLOWER));
        let unsettled = ways.iter().map(|&(record, _)| record).find(|&record| wants_sample(record));
        let measured = unsettled.filter(|&record| best.is_none() || !history[record].is_being_measured);
        match (measured, best) {
            (Some(measured), _) => ways.retain(|&(record, _)| record == measured),
            (None, Some(_)) => ways.retain(|&(record, _)| history[record].usable_time().is_some()),
            (None, None) => {}
        }
        let end = |(record, shares): &(usize, Vec<Share>)| {
            let start = shares.iter().map(|share| self.start(share, request)).max().unwrap_or_default();
            start + history[*record].time.unwrap_or(UNKNOWN)
        };
        // On a real clock each look is a little later, so a tie goes to the earlier lane as well.
        let (end, (record, shares)) =
            ways.into_iter().map(|way| (end(&way), way)).min_by_key(|&(end, _)| end)?;
        let is_first_sample = history[record].samples == 0 && self.simulated_now.is_none();
        Some(Decision {
            shares,
            limit: best.filter(|_| is_first_sample).map(|best| best * HOPELESS + UNKNOWN),
            reason: if measured.is_some() {
                Reason::Measuring
            } else {
                Reason::Soonest(end.saturating_sub(self.now()))
            },
            record,
        })
    }

    /// A share has ended, after it held its lane for so long. Gives the time at which it began.
    pub fn release(&mut self, lane: usize, ready_at: Duration, held: Duration) -> Duration {
        let now = self.now();
        self.booked[lane] -= 1;
        if self.simulated_now.is_some() {
            let start = self.free_at[lane].max(now).max(ready_at);
            self.free_at[lane] = start + held;
            return start;
        }
        if self.booked[lane] == 0 {
            self.free_at[lane] = now;
        }
        now.saturating_sub(held)
    }

    /// Notes how a decision has turned out.
    pub fn learn(&mut self, class: &Class, decision: &Decision, lesson: Lesson) {
        let Some(history) = self.histories.get_mut(class) else { return };
        let record = &mut history[decision.record];
        record.is_being_measured &= decision.reason != Reason::Measuring;
        match lesson {
            Lesson::Took(time) => {
                // Noise only ever adds time, so the estimate falls at once and rises slowly.
                let old = record.time.map_or(time, |old| old.min(time));
                (record.time, record.samples) =
                    (Some(old + (time - old) / 8), record.samples.saturating_add(1));
            }
            Lesson::Hopeless => record.is_given_up = true,
            Lesson::Nothing => {}
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Lesson {
    Took(Duration),
    /// It was too slow, or had no room.
    Hopeless,
    /// The program failed, as it would have anywhere.
    Nothing,
}

/// Shares for the devices, in proportion to their speeds, if the call may gain by that.
fn divided(lanes: &[Lane], request: &Request<'_>, history: &History, best: Duration) -> Option<Vec<Share>> {
    let (rows, ref existing) =
        *request.rows.as_ref().filter(|_| best >= DIVISIBLE && request.excluded.is_empty())?;
    if existing.is_some() {
        return existing.clone();
    }
    let speed = |(number, lane): (usize, &Lane)| {
        let time = history[lane.kind].usable_time().filter(|&time| time <= best * HOPELESS)?;
        lane.card.is_none_or(|first| first == number).then(|| (number, 1.0 / time.as_secs_f64()))
    };
    let speeds: Vec<_> = lanes.iter().enumerate().filter_map(speed).collect();
    let total: f64 = speeds.iter().map(|&(_, speed)| speed).sum();
    let (mut shares, mut start, mut so_far) = (Vec::new(), 0, 0.0);
    for (position, &(lane, speed)) in speeds.iter().enumerate() {
        so_far += speed;
        let end = if position + 1 == speeds.len() {
            rows
        } else {
            rows.min((rows as f64 * so_far / total) as usize)
        };
        if start < end {
            shares.push(Share { lane, rows: Some(start..end) });
            start = end;
        }
    }
    (shares.len() > 1).then_some(shares)
}
