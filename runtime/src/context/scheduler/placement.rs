//! Decides where a call runs: where it is expected to finish first, by the times of earlier calls like it.
//!
//! The first calls of a class measure each kind of device in turn, the cards first, and then the call's being divided.

use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::lanes::Lane;
use crate::tune::{Class, Search};

/// A device that is this many times as slow as the best is given up, even in the middle of a call.
const HOPELESS: u32 = 8;
/// A shorter call is not worth dividing.
const DIVISIBLE: Duration = Duration::from_micros(100);
/// What a call is booked as before any like it has ended.
const UNKNOWN: Duration = Duration::from_millis(1);
const MOST_CLASSES: usize = 4096;

/// What is known of one class of calls.
struct History {
    /// Among the ways to run them: on each kind of lane, by its number, or [`DIVIDED`].
    search: Search<usize>,
    /// Whether a call that is to be measured has not ended.
    is_measuring: bool,
}

const DIVIDED: usize = usize::MAX;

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
    way: usize,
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
        let search = &self.histories.get(class)?.search;
        search.time(search.best())
    }

    /// Chooses, and books the lanes. `None` if all are excluded.
    pub fn place(&mut self, lanes: &[Lane], request: &Request<'_>) -> Option<Decision> {
        if self.histories.len() >= MOST_CLASSES && !self.histories.contains_key(request.class) {
            self.histories.clear();
        }
        let whole = |lane: usize| (lanes[lane].kind, vec![Share { lane, rows: None }]);
        let mut ways =
            Vec::from_iter((0..lanes.len()).map(whole).filter(|(kind, _)| !request.excluded.contains(kind)));
        // The CPU may be far slower than a card, so it is measured once that is known.
        ways.sort_by_key(|&(kind, _)| lanes[kind].card.is_none());
        let first = ways.first()?.0;
        let new = || History { search: Search::new(first), is_measuring: false };
        let mut history = self.histories.remove(request.class).unwrap_or_else(new);
        ways.extend(divided(lanes, request, &history.search).map(|shares| (DIVIDED, shares)));
        for &(way, _) in &ways {
            history.search.propose(way);
        }
        let decision = self.choose(ways, request, &history);
        history.is_measuring |= decision.reason == Reason::Measuring;
        for share in &decision.shares {
            self.booked[share.lane] += 1;
            if self.simulated_now.is_none() {
                self.free_at[share.lane] =
                    self.start(share, request) + history.search.time(&decision.way).unwrap_or(UNKNOWN);
            }
        }
        self.histories.insert(request.class.clone(), history);
        Some(decision)
    }

    /// When a share's arguments would be on its lane, with the lane free for it.
    fn start(&self, share: &Share, request: &Request<'_>) -> Duration {
        self.free_at[share.lane].max(self.now()).max(request.ready_at) + (request.transfers)(share)
    }

    fn choose(
        &self,
        mut ways: Vec<(usize, Vec<Share>)>,
        request: &Request<'_>,
        history: &History,
    ) -> Decision {
        if self.is_fixed || ways.len() == 1 {
            let (way, shares) = ways.swap_remove(0);
            return Decision { shares, limit: None, reason: Reason::Fixed, way };
        }
        let (search, best) =
            (&history.search, ways.iter().filter_map(|(way, _)| history.search.time(way)).min());
        let is_possible =
            |way: &usize| ways.iter().any(|own| own.0 == *way) && (best.is_none() || !history.is_measuring);
        let measured = search.next().copied().filter(is_possible);
        ways.retain(|(way, _)| {
            measured.map_or(best.is_none() || search.time(way).is_some(), |measured| *way == measured)
        });
        let end = |(way, shares): &(usize, Vec<Share>)| {
            let start = shares.iter().map(|share| self.start(share, request)).max().unwrap_or_default();
            start + search.time(way).unwrap_or(UNKNOWN)
        };
        // On a real clock each look is a little later, so a tie goes to the earlier lane as well.
        let (end, (way, shares)) =
            ways.into_iter().map(|way| (end(&way), way)).min_by_key(|&(end, _)| end).expect("one is left");
        let is_first_sample = search.time(&way).is_none() && self.simulated_now.is_none();
        let reason = if measured.is_some() {
            Reason::Measuring
        } else {
            Reason::Soonest(end.saturating_sub(self.now()))
        };
        Decision {
            shares,
            limit: best.filter(|_| is_first_sample).map(|best| best * HOPELESS + UNKNOWN),
            reason,
            way,
        }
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

    /// Notes that a call has ended, with any sample for [`Search::record`].
    pub fn record(&mut self, class: &Class, decision: &Decision, sample: Option<Option<Duration>>) {
        let Some(history) = self.histories.get_mut(class) else { return };
        history.is_measuring &= decision.reason != Reason::Measuring;
        if let Some(time) = sample {
            history.search.record(&decision.way, time);
        }
    }
}

/// Shares for the devices, in proportion to their speeds, if the call may gain by that.
fn divided(lanes: &[Lane], request: &Request<'_>, search: &Search<usize>) -> Option<Vec<Share>> {
    let best = lanes.iter().filter_map(|lane| search.time(&lane.kind)).min()?;
    let (rows, ref existing) =
        *request.rows.as_ref().filter(|_| best >= DIVISIBLE && request.excluded.is_empty())?;
    if existing.is_some() {
        return existing.clone();
    }
    let speed = |(number, lane): (usize, &Lane)| {
        let time = search.time(&lane.kind).filter(|&time| time <= best * HOPELESS)?;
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
