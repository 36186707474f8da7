//! Chooses by measuring: which version of each kernel an entry point runs, and where its loops run.
//!
//! The calls of an entry point fall into classes by the sizes of their arguments. A class starts with the defaults.
//! Once it has been in use for a while, some calls are preceded by a trial: a further run on the same arguments, with
//! other choices, whose results are dropped. The winner is kept in the cache, for the card and the class.

mod search;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
pub(crate) use search::{Attempt, Choice, Comparison, Measurement, Place, Search};
use serde::{Deserialize, Serialize};
use syncut_codegen::plan::Plan;

use crate::device::MemoryUse;

/// The share of the time since a class came into use that its trials may take.
const SHARE: f64 = 0.05;
/// A class has no trials until it has been in use for this long.
const SHORTEST_USE: Duration = Duration::from_millis(250);
/// Calls in further classes get the defaults.
const MOST_CLASSES: usize = 256;
/// The runs of one trial, of which the quickest counts.
pub(crate) const RUNS_IN_TRIAL: u32 = 3;
const VERSION: u32 = 1;

/// What choosing needs of a card, beside running on it.
pub(crate) trait Card: Send + Sync {
    /// What was kept for this card under a key, in any process.
    fn recall(&self, key: &str) -> Option<Vec<u8>>;
    fn remember(&self, key: &str, contents: &[u8]);
    fn memory_use(&self) -> MemoryUse;
}

/// An entry point's position, and the number of bits in each size and integer among its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Class(usize, Vec<u8>);

impl Class {
    pub fn new(entry: usize, sizes: impl Iterator<Item = u64>) -> Self {
        Self(entry, sizes.map(|size| (u64::BITS - size.leading_zeros()) as u8).collect())
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    choice: Choice,
}

#[derive(Default)]
struct Standing {
    choice: Arc<Choice>,
    /// `None` once the choice is final.
    search: Option<Search>,
    account: Account,
}

/// How much time a class has earned for trials.
#[derive(Default)]
struct Account {
    /// The time of its first call, by the [`Chooser`]'s clock.
    start: Duration,
    calls: u32,
    spent: Duration,
}

impl Account {
    /// Notes a call, and says whether a trial can be afforded. Until a run has been timed, the time from one call to
    /// the next stands in for that.
    fn allows_trial(&mut self, now: Duration, run: Option<Duration>) -> bool {
        if self.calls == 0 {
            self.start = now;
        }
        self.calls = self.calls.saturating_add(1);
        let used = now.saturating_sub(self.start);
        let expected = RUNS_IN_TRIAL * run.unwrap_or(used / self.calls);
        used >= SHORTEST_USE && self.spent + expected <= used.mul_f64(SHARE)
    }
}

pub(crate) struct Chooser {
    pub card: Arc<dyn Card>,
    plan: Arc<Plan>,
    /// The plan's text, once it has been needed for a key.
    text: Option<String>,
    start: Instant,
    classes: FxHashMap<Class, Standing>,
    /// The time that all trials have taken.
    pub spent: Duration,
}

impl Chooser {
    /// `None` if the plan leaves nothing to choose.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a card's times mean anything"))]
    pub fn new(plan: &Arc<Plan>, card: Arc<dyn Card>) -> Option<Self> {
        let (text, classes, spent) = Default::default();
        let chooser = Self { card, plan: plan.clone(), text, start: Instant::now(), classes, spent };
        (!plan.thresholds.is_empty() || !plan.regions.is_empty()).then_some(chooser)
    }

    fn key(&mut self, class: &Class) -> String {
        format!("{class:?}\n{}", self.text.get_or_insert_with(|| self.plan.to_string()))
    }

    fn recall(&mut self, class: &Class) -> Option<Choice> {
        let key = self.key(class);
        let stored: Stored = serde_json::from_slice(&self.card.recall(&key)?).ok()?;
        (stored.version == VERSION).then_some(stored.choice)
    }

    fn standing(&mut self, class: &Class) -> Option<&mut Standing> {
        if !self.classes.contains_key(class) && self.classes.len() < MOST_CLASSES {
            let standing = match self.recall(class) {
                Some(choice) => Standing { choice: choice.into(), ..Standing::default() },
                None => Standing { search: Some(Search::default()), ..Standing::default() },
            };
            self.classes.insert(class.clone(), standing);
        }
        self.classes.get_mut(class)
    }

    /// The best that is known.
    pub fn choice(&mut self, class: &Class) -> Arc<Choice> {
        self.standing(class).map(|standing| standing.choice.clone()).unwrap_or_default()
    }

    /// Notes a call, and says whether a trial is due. `loading` is all the time so far that has gone on compiling,
    /// which earns none.
    pub fn is_trial_due(&mut self, class: &Class, loading: Duration) -> bool {
        let start = self.start;
        let Some(Standing { search: Some(search), account, .. }) = self.standing(class) else { return false };
        account.allows_trial(start.elapsed().saturating_sub(loading), search.best().map(|best| best.1))
    }

    /// What to try next, and the time to beat.
    pub fn next_trial(&mut self, class: &Class) -> Option<(Attempt, Option<Duration>)> {
        let search = self.standing(class)?.search.as_ref()?;
        Some((search.next()?, search.time_to_beat()))
    }

    /// Takes the outcome of [`Self::next_trial`], and the time that all its runs took.
    pub fn record(&mut self, class: &Class, measurement: &Measurement, cost: Duration) {
        self.spent += cost;
        let Some(Standing { choice, search: Some(search), account }) = self.standing(class) else {
            return;
        };
        account.spent += cost;
        search.record(measurement);
        if let Some((best, _)) = search.best() {
            *choice = best.clone().into();
        }
        if search.next().is_none() {
            self.conclude(class);
        }
    }

    /// Ends the search, and keeps its winner if it has one.
    fn conclude(&mut self, class: &Class) {
        let Some(standing) = self.standing(class) else { return };
        let search = standing.search.take().filter(Search::is_conclusive);
        let Some((choice, time)) = search.as_ref().and_then(Search::best).cloned() else { return };
        log::debug!("{class:?} takes {time:?} with {choice:?}");
        if let Ok(contents) = serde_json::to_vec(&Stored { version: VERSION, choice }) {
            let key = self.key(class);
            self.card.remember(&key, &contents);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of the first call that gets a trial, and the share of all the time that trials take.
    fn calls_of(each: Duration) -> (Option<u32>, f64) {
        let (mut account, mut now, mut first) = (Account::default(), Duration::from_secs(7), None);
        for call in 1..=10_000 {
            if account.allows_trial(now, first.map(|_| each)) {
                first.get_or_insert(call);
                account.spent += RUNS_IN_TRIAL * each;
                now += RUNS_IN_TRIAL * each;
            }
            now += each;
        }
        (first, account.spent.div_duration_f64(now - account.start))
    }

    #[test]
    fn trials_start_late_and_keep_to_their_share() {
        assert_eq!(calls_of(Duration::from_micros(10)), (None, 0.0));
        for (milliseconds, first) in [(1, 251), (1000, 60)] {
            let (found, share) = calls_of(Duration::from_millis(milliseconds));
            assert_eq!(found, Some(first));
            assert!((0.045..=0.05).contains(&share), "{share}");
        }
    }

    #[test]
    fn sizes_within_a_power_of_two_share_a_class() {
        let class = |size: u64| Class::new(0, [size].into_iter());
        assert_eq!(class(1024), class(2047));
        assert_ne!(class(1023), class(1024));
        assert_ne!(class(0), class(1));
    }
}
