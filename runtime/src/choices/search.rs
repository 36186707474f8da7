//! Looks for the quickest way to run an entry point on arguments of some size, one trial at a time.
//!
//! It first tries the defaults, and then the same with all control on the host. From there it flips one threshold at a
//! time, and keeps each flip that helps. Only the thresholds that have decided a branch are worth flipping, and a flip
//! may bring further ones into play. Flips are tried on the host, since a region would have to be compiled for each.
//! Last, it tries the regions with the best flips, in each shape that might suit them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use syncut_codegen::plan::Shape;

/// A trial must beat another by this share, and by this much, or else the difference may be noise.
const LEAST_GAIN: (f64, Duration) = (0.05, Duration::from_micros(3));
/// A version with too few threads can be slower by the factor by which its threshold was lowered, and a kernel cannot be
/// stopped. So that factor is the most within these bounds that keeps a run within this time.
const FURTHEST_LOWERED: (RangeInclusive<f64>, Duration) = (4.0..=32.0, Duration::from_millis(500));
/// How many times as long as the regions the host may take, and still tell which flips help.
const SLOWEST_HOST: u32 = 8;
const MOST_TRIALS: usize = 32;

/// New values for some of a plan's thresholds, by their positions.
type Flips = BTreeMap<usize, i64>;

/// How to run an entry point.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub thresholds: Flips,
    pub place: Place,
}

/// Where regions run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Place {
    /// Wherever each is expected to be faster.
    #[default]
    Forecast,
    Host,
    /// In this shape, for those that it might suit.
    Device(#[serde(with = "StoredShape")] Shape),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Shape")]
enum StoredShape {
    Block,
    Cluster,
    Narrow,
    Wide,
    Graph,
}

/// A comparison with a threshold that has decided a branch on the host.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Comparison {
    pub threshold: usize,
    /// The threshold's value.
    pub least: i64,
    pub size: i64,
}

/// How a trial went.
#[derive(Default)]
pub(crate) struct Measurement {
    /// `None` if it failed, or was given up.
    pub time: Option<Duration>,
    /// Whether it came to any region, and whether the device ran one.
    pub has_met_regions: bool,
    pub has_used_regions: bool,
    /// The other shapes that might suit some region.
    pub shapes: BTreeSet<Shape>,
    /// Whether the host has run a region because its code was not ready.
    pub was_compiling: bool,
    pub comparisons: Vec<Comparison>,
}

/// What a trial is to do.
pub(crate) struct Attempt {
    pub choice: Choice,
    /// Whether it is to look for [`Measurement::shapes`], and have them compiled.
    pub proposes: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Defaults,
    Flips,
    /// A run with the best flips finds the shapes.
    Proposals,
    Places,
}

#[derive(Default)]
pub(crate) struct Search {
    stage: Stage,
    trials: usize,
    best: Option<(Choice, Duration)>,
    /// The best flips on the host, to which the next are added, and their time.
    kept: (Flips, Option<Duration>),
    pending: VecDeque<Flips>,
    /// The flips that have been queued.
    known: BTreeSet<(usize, i64)>,
    places: Vec<Place>,
    has_regions: bool,
    /// Whether a place could not be timed, since its code was not ready.
    has_gaps: bool,
}

fn beats(time: Duration, other: Option<Duration>) -> bool {
    other.is_none_or(|other| time + other.mul_f64(LEAST_GAIN.0).max(LEAST_GAIN.1) <= other)
}

impl Search {
    /// The quickest so far.
    pub fn best(&self) -> Option<&(Choice, Duration)> {
        self.best.as_ref()
    }

    /// What the next trial is compared with.
    pub fn time_to_beat(&self) -> Option<Duration> {
        let best = self.best.as_ref()?.1;
        Some(if self.stage == Stage::Flips { self.kept.1.unwrap_or(SLOWEST_HOST * best) } else { best })
    }

    /// Whether another process, with more in its cache, could do no better.
    pub fn is_conclusive(&self) -> bool {
        !self.has_gaps
    }

    /// What to try, unless the search is over.
    pub fn next(&self) -> Option<Attempt> {
        let mut thresholds = self.kept.0.clone();
        let place = match self.stage {
            Stage::Defaults | Stage::Proposals => Place::Forecast,
            Stage::Flips => {
                thresholds.extend(self.pending.front()?);
                Place::Host
            }
            Stage::Places => *self.places.last()?,
        };
        Some(Attempt { choice: Choice { thresholds, place }, proposes: self.stage == Stage::Proposals })
    }

    /// Takes the outcome of [`Self::next`].
    pub fn record(&mut self, measurement: &Measurement) {
        let Some(Attempt { choice, .. }) = self.next() else { return };
        self.trials += 1;
        if let Some(time) =
            measurement.time.filter(|&time| beats(time, self.best.as_ref().map(|best| best.1)))
        {
            // A region that has not been timed must not take the credit.
            let stood_in = measurement.was_compiling && !measurement.has_used_regions;
            self.best = Some((
                Choice { place: if stood_in { Place::Host } else { choice.place }, ..choice.clone() },
                time,
            ));
        }
        match self.stage {
            // With no time for the defaults, there is nothing to compare with.
            _ if self.best.is_none() => self.stage = Stage::Places,
            Stage::Defaults if measurement.has_used_regions => {
                (self.stage, self.has_regions) = (Stage::Flips, true);
                self.pending.push_back(Flips::new());
            }
            Stage::Defaults | Stage::Flips => {
                self.has_regions |= measurement.has_met_regions;
                self.queue_flips(&choice, measurement);
                self.stage = match self.pending.is_empty() || self.trials >= MOST_TRIALS {
                    false => Stage::Flips,
                    true if self.has_regions => Stage::Proposals,
                    true => Stage::Places,
                };
            }
            Stage::Proposals => {
                self.places.extend(measurement.shapes.iter().map(|&shape| Place::Device(shape)));
                // Its code may not have been ready, or not specialised like that of the others.
                if measurement.was_compiling || measurement.has_used_regions {
                    self.places.push(Place::Forecast);
                }
                self.stage = Stage::Places;
            }
            Stage::Places => {
                self.places.pop();
                self.has_gaps |= measurement.was_compiling;
            }
        }
    }

    fn queue_flips(&mut self, choice: &Choice, measurement: &Measurement) {
        let mut flips = self.pending.pop_front().unwrap_or_default();
        if measurement.time.is_some_and(|time| beats(time, self.kept.1)) {
            self.kept = (choice.thresholds.clone(), measurement.time);
            flips.clear();
        }
        let (bounds, longest) = FURTHEST_LOWERED;
        let factor = self
            .kept
            .1
            .map_or(0.0, |time| longest.div_duration_f64(time))
            .clamp(*bounds.start(), *bounds.end());
        for &Comparison { threshold, least, size } in &measurement.comparisons {
            let value = if size >= least { i64::MAX } else { least / factor as i64 };
            let changes = (size >= least) != (size >= value);
            if changes && !choice.thresholds.contains_key(&threshold) && self.known.insert((threshold, value))
            {
                let mut further = flips.clone();
                further.insert(threshold, value);
                self.pending.push_back(further);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: i64 = 1000;

    /// A program that takes the version of the first size that reaches its threshold, or else the last.
    fn run(sizes: &[i64], microseconds: &[u64], choice: &Choice) -> Measurement {
        let mut comparisons = Vec::new();
        for (threshold, &size) in sizes.iter().enumerate() {
            let least = choice.thresholds.get(&threshold).copied().unwrap_or(DEFAULT);
            comparisons.push(Comparison { threshold, least, size });
            if size >= least {
                break;
            }
        }
        let failed = comparisons.iter().filter(|comparison| comparison.size < comparison.least).count();
        Measurement {
            time: Some(Duration::from_micros(microseconds[failed])),
            comparisons,
            ..Measurement::default()
        }
    }

    /// The winner, its microseconds, and the number of trials.
    fn search(program: impl Fn(&Choice) -> Measurement) -> Option<(Choice, u128, usize)> {
        let mut search = Search::default();
        while let Some(Attempt { choice, .. }) = search.next() {
            search.record(&program(&choice));
        }
        search.best.map(|(choice, time)| (choice, time.as_micros(), search.trials))
    }

    #[test]
    fn it_looks_past_a_slower_version() {
        let (choice, time, trials) = search(|choice| run(&[5000, 5000], &[400, 900, 100], choice)).unwrap();
        assert_eq!((choice.thresholds, time, trials), ([(0, i64::MAX), (1, i64::MAX)].into(), 100, 3));
    }

    #[test]
    fn a_threshold_is_only_lowered_as_far_as_a_run_can_afford() {
        for (least, slow) in [(31, 400), (100, 50_000), (250, 400_000)] {
            assert_eq!(search(|choice| run(&[least], &[100, slow], choice)).unwrap().1, 100);
            let unchanged = (Choice::default(), slow.into(), 1);
            assert_eq!(search(|choice| run(&[least - 1], &[100, slow], choice)).unwrap(), unchanged);
        }
    }

    #[test]
    fn a_small_gain_leaves_the_defaults() {
        for times in [[1000, 960], [20, 18]] {
            assert_eq!(search(|choice| run(&[5000], &times, choice)).unwrap().0, Choice::default());
        }
    }

    #[test]
    fn the_host_must_beat_the_regions() {
        let with_regions = |microseconds: u64| {
            search(|choice| match choice.place == Place::Host {
                true => run(&[5000], &[400, 300], choice),
                false => Measurement {
                    time: Some(Duration::from_micros(microseconds)),
                    has_used_regions: true,
                    ..Measurement::default()
                },
            })
        };
        assert_eq!(with_regions(200).unwrap(), (Choice::default(), 200, 5));
        let flipped = Choice { thresholds: [(0, i64::MAX)].into(), place: Place::Host };
        assert_eq!(with_regions(350).unwrap(), (flipped, 300, 5));
    }

    #[test]
    fn each_proposed_shape_is_tried_once() {
        let (choice, time, trials) = search(|choice| {
            let microseconds = match choice.place {
                Place::Device(Shape::Cluster) => 100,
                Place::Device(_) | Place::Forecast => 200,
                Place::Host => 900,
            };
            Measurement {
                time: Some(Duration::from_micros(microseconds)),
                has_used_regions: choice.place != Place::Host,
                shapes: if choice.place == Place::Forecast {
                    [Shape::Cluster, Shape::Wide].into()
                } else {
                    [].into()
                },
                ..Measurement::default()
            }
        })
        .unwrap();
        assert_eq!((choice.place, time, trials), (Place::Device(Shape::Cluster), 100, 6));
    }

    #[test]
    fn the_host_keeps_a_loop_whose_code_never_came() {
        let waiting = |choice: &Choice| Measurement {
            time: Some(Duration::from_micros(100)),
            has_met_regions: true,
            was_compiling: choice.place != Place::Host,
            ..Measurement::default()
        };
        assert_eq!(search(waiting).unwrap().0.place, Place::Host);
    }

    #[test]
    fn a_call_that_fails_ends_the_search() {
        assert!(search(|choice| Measurement { time: None, ..run(&[5000], &[400, 100], choice) }).is_none());
    }

    #[test]
    fn the_trials_are_bounded() {
        let times: Vec<_> = (0..=100).map(|version| 1000 + version).collect();
        assert_eq!(search(|choice| run(&[5000; 100], &times, choice)).unwrap().2, MOST_TRIALS);
    }
}
