//! Looks for faster settings, one knob at a time.

use std::time::Duration;

use syncut_runtime::Search;

use super::Tuning;
use super::knobs::Knob;

/// A knob's best choice can change when another's has.
const MOST_PASSES: usize = 3;
/// A trial gets this many times as long as the first, which also compiled its kernels, and this much more.
const PATIENCE: (u32, Duration) = (5, Duration::from_secs(20));

/// Why settings have no time.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("it did not end in the time that it had")]
    TooSlow,
    #[error("result {0} differs from the first run's")]
    Differs(usize),
    #[error("{0}")]
    Failed(String),
}

/// What measures.
pub trait Bench {
    /// How long the program takes with these settings, if it gives the results that it gave first. The call
    /// itself takes no longer than `limit`.
    fn measure(&mut self, tuning: &Tuning, limit: Duration) -> Result<Duration, Rejection>;

    /// The time since tuning began.
    fn elapsed(&self) -> Duration;
}

#[derive(Debug)]
pub struct Findings {
    pub winner: Tuning,
    /// The times of the settings at the start, and of the winner.
    pub times: [Duration; 2],
    /// Whether the time ran out with settings left to try.
    pub was_cut_short: bool,
}

/// An error is about the settings at the start, which must work, and give the same results twice.
pub fn search(
    bench: &mut impl Bench,
    start: &Tuning,
    knobs: &[Knob],
    budget: Duration,
) -> Result<Findings, Rejection> {
    let (mut search, began) = (Search::new(start.clone()), bench.elapsed());
    search.record(start, Some(bench.measure(start, budget.saturating_sub(began))?));
    let patience = PATIENCE.0 * (bench.elapsed() - began) + PATIENCE.1;
    search.record(start, Some(bench.measure(start, budget.saturating_sub(bench.elapsed()))?));
    let mut changes = (0..MOST_PASSES).flat_map(|_| knobs.iter().flatten());
    let was_cut_short = loop {
        let Some(next) = search.next().cloned() else {
            let Some(change) = changes.next() else { break false };
            search.propose(search.best().with(change));
            continue;
        };
        let left = budget.saturating_sub(bench.elapsed());
        match (!left.is_zero()).then(|| bench.measure(&next, left.min(patience))) {
            Some(outcome) if outcome.is_ok() || bench.elapsed() < budget => {
                search.record(&next, outcome.ok())
            }
            _ => break true,
        }
    };
    // The best may yet have failed.
    let winner = Some(search.best()).filter(|best| search.time(best).is_some()).unwrap_or(start).clone();
    Ok(Findings {
        times: [start, &winner].map(|tuning| search.time(tuning).unwrap_or_default()),
        winner,
        was_cut_short,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRIAL: Duration = Duration::from_secs(1);

    /// Takes its times, in microseconds, from a function of the sizes `a` and `b` and of the trial's number.
    struct Model<F> {
        time: F,
        trials: u64,
        clock: Duration,
    }

    impl<F: FnMut(i64, i64, u64) -> Result<u64, Rejection>> Bench for Model<F> {
        fn measure(&mut self, tuning: &Tuning, limit: Duration) -> Result<Duration, Rejection> {
            let [a, b] = ["a", "b"].map(|name| tuning.sizes.get(name).copied().unwrap_or(0));
            self.trials += 1;
            let time = if limit < TRIAL { Err(Rejection::TooSlow) } else { (self.time)(a, b, self.trials) };
            self.clock += if time == Err(Rejection::TooSlow) { limit } else { TRIAL };
            time.map(Duration::from_micros)
        }

        fn elapsed(&self) -> Duration {
            self.clock
        }
    }

    fn tune(
        seconds: u32,
        time: impl FnMut(i64, i64, u64) -> Result<u64, Rejection>,
    ) -> Result<Findings, Rejection> {
        let knob = |name: &str| {
            (1..=8)
                .map(|value| Tuning { sizes: [(name.into(), value)].into(), ..Tuning::default() })
                .collect()
        };
        let mut model = Model { time, trials: 0, clock: Duration::ZERO };
        let findings = search(&mut model, &Tuning::default(), &[knob("a"), knob("b")], seconds * TRIAL);
        assert!(model.clock <= seconds * TRIAL);
        findings
    }

    fn winner(findings: Result<Findings, Rejection>) -> String {
        let Findings { winner, times: [before, after], .. } = findings.unwrap();
        if winner == Tuning::default() {
            "no change".into()
        } else {
            format!("{winner}: {before:?} to {after:?}")
        }
    }

    #[test]
    fn a_knob_that_only_matters_after_another_is_found() {
        let time = |a, b, _| Ok([[100, 100], [80, 40]][usize::from(b == 2)][usize::from(a == 5)]);
        assert_eq!(winner(tune(200, time)), "a=5 b=2: 100µs to 40µs");
    }

    #[test]
    fn settings_that_differ_fail_or_never_end_are_passed_over() {
        let time = |a, _, _| match a {
            1 => Err(Rejection::Differs(1)),
            2 => Err(Rejection::Failed("device fault".into())),
            3 => Err(Rejection::TooSlow),
            4 => Ok(50),
            _ => Ok(100),
        };
        assert_eq!(winner(tune(200, time)), "a=4: 100µs to 50µs");
        let differs_later = |a, _, trial| {
            if a == 1 && trial > 4 { Err(Rejection::Differs(1)) } else { Ok(if a == 1 { 50 } else { 100 }) }
        };
        assert_eq!(winner(tune(200, differs_later)), "no change");
    }

    #[test]
    fn a_short_budget_keeps_only_what_has_been_confirmed() {
        let time = |a, _, _| Ok(if a == 1 { 50 } else { 100 });
        assert!(tune(10, time).unwrap().was_cut_short && !tune(200, time).unwrap().was_cut_short);
        assert_eq!(winner(tune(26, time)), "a=1: 100µs to 50µs");
        assert_eq!(winner(tune(5, time)), "no change");
        assert_eq!(tune(1, time).unwrap_err(), Rejection::TooSlow);
    }

    #[test]
    fn a_program_that_disagrees_with_itself_is_an_error() {
        let time = |_, _, trial| if trial == 1 { Ok(100) } else { Err(Rejection::Differs(2)) };
        assert_eq!(tune(200, time).unwrap_err(), Rejection::Differs(2));
    }
}
