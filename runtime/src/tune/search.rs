//! The one way in which candidates are compared by their times.
//!
//! Each challenges the best so far. One that is no quicker in two samples is out. But the best of many noisy times flatters
//! its candidate, so one that looks quicker must then win a duel of fresh samples. Each side goes first in turn, so that a
//! card that warms up or slows down favours neither.

use std::time::Duration;

/// A challenger must take at most this share of the best's time, and this much less.
const MARGIN: (f64, Duration) = (0.97, Duration::from_micros(2));
/// The samples of a candidate after which the first, which finds caches cold, no longer counts.
const SAMPLES: u32 = 2;
/// One that takes this many times as long needs no second, nor one that loses more than a cold start could explain.
const HOPELESS: u32 = 3;
const COLD_START: Duration = Duration::from_millis(100);
/// The pairs of a duel, of which the challenger may lose one. Two do, if it wins each by this factor.
const PAIRS: usize = 6;
const CLEAR: f64 = 1.2;
/// Two also do if the sides are this many times as far apart as the times of either.
const STEADY: u32 = 10;

/// Says which candidate to measure next, and is told its time. It runs nothing itself.
#[derive(Clone, Debug)]
pub struct Search<C> {
    entrants: Vec<Entrant<C>>,
    best: usize,
    challenger: usize,
    /// The times of the best and of the challenger, once that has looked quicker.
    duel: Option<[Vec<Duration>; 2]>,
}

#[derive(Clone, Debug)]
struct Entrant<C> {
    candidate: C,
    /// `None` before its first sample, and after it has failed.
    time: Option<Duration>,
    samples: u32,
}

fn beats(time: Duration, other: Duration) -> bool {
    time + MARGIN.1 <= other.mul_f64(MARGIN.0)
}

impl<C: PartialEq> Search<C> {
    /// The first candidate is the best until another beats it.
    pub fn new(first: C) -> Self {
        Self {
            entrants: vec![Entrant { candidate: first, time: None, samples: 0 }],
            best: 0,
            challenger: 1,
            duel: None,
        }
    }

    /// Adds a challenger, and says whether it is new.
    pub fn propose(&mut self, candidate: C) -> bool {
        let is_new = self.position(&candidate).is_none();
        self.entrants.extend(is_new.then_some(Entrant { candidate, time: None, samples: 0 }));
        is_new
    }

    fn position(&self, candidate: &C) -> Option<usize> {
        self.entrants.iter().position(|entrant| entrant.candidate == *candidate)
    }

    /// The winner so far.
    pub fn best(&self) -> &C {
        &self.entrants[self.best].candidate
    }

    /// How long a candidate is expected to take, unless it has failed or has no sample.
    pub fn time(&self, candidate: &C) -> Option<Duration> {
        self.entrants[self.position(candidate)?].time
    }

    /// What to measure, unless no challenger is left.
    pub fn next(&self) -> Option<&C> {
        let (best, challenger) = (&self.entrants[self.best], self.entrants.get(self.challenger)?);
        let is_turn_of_best = match &self.duel {
            Some([old, new]) => matches!((old.len() + new.len()) % 4, 0 | 3),
            None => best.samples < SAMPLES,
        };
        Some(&if is_turn_of_best { best } else { challenger }.candidate)
    }

    /// Lets the other challengers go before this one, unless its duel has begun.
    pub fn postpone(&mut self, candidate: &C) {
        if self.duel.is_none() && self.position(candidate) == Some(self.challenger) {
            self.entrants[self.challenger..].rotate_left(1);
        }
    }

    /// Takes a candidate's time, or `None` if it has failed. Out of turn, that only changes [`Self::time`].
    pub fn record(&mut self, candidate: &C, time: Option<Duration>) {
        let (Some(at), is_in_turn) = (self.position(candidate), self.next() == Some(candidate)) else {
            return;
        };
        let own = &mut self.entrants[at];
        // Noise only ever adds time, so the estimate falls at once and rises slowly.
        own.time =
            time.map(|time| own.time.filter(|&old| old < time).map_or(time, |old| old + (time - old) / 8));
        own.samples = if time.is_some() { own.samples.saturating_add(1) } else { SAMPLES };
        let (samples, is_challenger) = (own.samples, at == self.challenger);
        let wins = match (time, self.entrants[self.best].time, &mut self.duel) {
            (None, ..) if is_challenger => false,
            (_, None, Some(_)) => true,
            (Some(_), None, _) if is_challenger => true,
            (Some(time), _, Some(duel)) if is_in_turn => {
                duel[usize::from(is_challenger)].push(time);
                let Some(wins) = verdict(duel) else { return };
                wins
            }
            (Some(time), Some(best), None) if is_in_turn && is_challenger => {
                self.duel = beats(time, best).then(Default::default);
                if self.duel.is_some()
                    || (samples < SAMPLES && time < (HOPELESS * best).min(best + COLD_START))
                {
                    return;
                }
                false
            }
            _ => return,
        };
        (self.best, self.challenger, self.duel) =
            (if wins { self.challenger } else { self.best }, self.challenger + 1, None);
    }
}

/// Whether the challenger has won a duel, once that is over.
fn verdict([old, new]: &mut [Vec<Duration>; 2]) -> Option<bool> {
    let pairs = || old.iter().zip(&*new);
    if pairs().filter(|(old, new)| new >= old).count() > 1 {
        return Some(false);
    }
    let range = |times: &[Duration]| Some((*times.iter().min()?, *times.iter().max()?));
    let (old_range, new_range) = range(old).zip(range(new))?;
    let noise = (old_range.1 - old_range.0).max(new_range.1 - new_range.0);
    let is_steady = new_range.1 + STEADY * noise < old_range.0;
    let is_clear =
        pairs().count() >= 2 && (is_steady || pairs().all(|(&old, new)| beats(new.mul_f64(CLEAR), old)));
    (is_clear || pairs().count() == PAIRS).then(|| {
        let [old, new] = [old, new].map(|times| {
            times.sort_unstable();
            times[times.len() / 2]
        });
        beats(new, old)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The winner among two candidates, from the microseconds that each takes in the search's nth sample and its own.
    fn winner(time: impl Fn(usize, u64, u64) -> Option<u64>) -> usize {
        let (mut search, mut own) = (Search::new(0), [0; 2]);
        search.propose(1);
        for sample in 0..20 {
            let Some(&candidate) = search.next() else { return *search.best() };
            search.record(&candidate, time(candidate, sample, own[candidate]).map(Duration::from_micros));
            own[candidate] += 1;
        }
        panic!("it does not end");
    }

    #[test]
    fn a_steady_gain_wins_unless_it_is_tiny() {
        for (times, expected) in
            [([1000, 500], 1), ([1000, 950], 1), ([1000, 990], 0), ([10, 9], 0), ([500, 1000], 0)]
        {
            assert_eq!(winner(|candidate, _, _| Some(times[candidate])), expected, "{times:?}");
        }
    }

    #[test]
    fn a_duel_is_short_unless_the_times_are_noisy() {
        let samples = |noise: u64| {
            let taken = std::cell::Cell::new(0);
            let time = |candidate: usize, sample, own| {
                taken.set(sample + 1);
                Some([1000, 900][candidate] + own % 2 * noise)
            };
            assert_eq!(winner(time), 1);
            taken.get()
        };
        assert_eq!([samples(2), samples(40)], [3 + 2 * 2, 3 + 2 * PAIRS as u64]);
    }

    #[test]
    fn a_long_call_that_is_far_slower_is_not_made_twice() {
        for (times, expected) in [([200, 500], 2), ([200_000, 250_000], 2), ([200_000, 500_000], 1)] {
            let samples = std::cell::Cell::new(0);
            let time = |candidate: usize, _, _| {
                samples.set(samples.get() + candidate);
                Some(times[candidate])
            };
            assert_eq!((winner(time), samples.get()), (0, expected), "{times:?}");
        }
    }

    #[test]
    fn neither_luck_nor_a_cold_start_nor_drift_decides() {
        assert_eq!(winner(|candidate, _, own| Some(if candidate == 1 && own == 0 { 100 } else { 1000 })), 0);
        assert_eq!(winner(|candidate, _, own| Some([1000, if own == 0 { 2000 } else { 500 }][candidate])), 1);
        assert_eq!(winner(|_, sample, _| Some(2000 - 80 * sample)), 0);
    }

    #[test]
    fn a_challenger_that_is_not_ready_holds_up_no_other() {
        let mut search = Search::new(1000);
        assert!(search.propose(100) && search.propose(500));
        let mut run = |is_ready: fn(u64) -> bool| {
            for _ in 0..20 {
                match search.next().copied() {
                    Some(time) if is_ready(time) => search.record(&time, Some(Duration::from_micros(time))),
                    Some(time) => search.postpone(&time),
                    None => break,
                }
            }
            (*search.best(), search.next().copied())
        };
        assert_eq!(run(|time| time != 100), (500, Some(100)));
        assert_eq!(run(|_| true), (100, None));
    }

    #[test]
    fn a_candidate_that_fails_loses() {
        assert_eq!(
            winner(|candidate, _, own| (candidate == 0 || own < 2).then_some([1000, 500][candidate])),
            0
        );
        assert_eq!(winner(|candidate, _, _| (candidate == 1).then_some(1000)), 1);
    }
}
