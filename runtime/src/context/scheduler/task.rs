//! Runs one call whose arguments are ready.
//!
//! A call changes none of its arguments, since a lane copies what it consumes. So a call that runs out of memory, or that
//! turns out hopelessly slow, can simply be made again elsewhere.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use syncut_analysis::Division;

use super::Scheduler;
use super::placement::{Decision, Reason, Request, Share};
use crate::array::Array;
use crate::context::state::State;
use crate::error::{RunError, RunResult};
use crate::exec::Args;
use crate::failures::{Caller, Loss};
use crate::meter::Tracer;
use crate::tune::Class;
use crate::{ScheduledCall, Value};

pub(super) struct Task {
    pub entry: String,
    /// Its position in the plans.
    pub position: usize,
    pub args: Vec<Array>,
    /// They get their shapes when it ends.
    pub results: Vec<Array>,
}

impl Task {
    /// Ends the results that have no value.
    pub fn lose(&self, loss: &Arc<Loss>) {
        for result in self.results.iter().filter(|result| result.0.shape.get().is_none()) {
            result.spread().lock().loss = Some(loss.clone());
            _ = result.0.shape.set(vec![0; result.ty().rank]);
        }
    }

    pub fn class(&self) -> Class {
        Class::of(self.position, &self.args, Class::COARSE)
    }
}

/// Whoever waits for a result must not wait for ever, whatever has become of its call.
impl Drop for Task {
    fn drop(&mut self) {
        if self.results.iter().any(|result| result.0.shape.get().is_none()) {
            let cause = RunError::Request("the call did not come to its end".into());
            self.lose(&Arc::new(Loss { caller: Caller::current(), cause }));
        }
    }
}

/// What became of a share.
struct Attempt {
    results: RunResult<Vec<Array>>,
    traces: Vec<String>,
    transfers: Duration,
    running: Duration,
}

impl Scheduler {
    /// Gives the results their values. True if the call served to measure a device.
    pub(super) fn execute(&self, task: &Task, trace: Tracer<'_>) -> RunResult<bool> {
        let (class, division) = (task.class(), self.divisions[task.position].as_ref());
        let ready_at = task
            .args
            .iter()
            .filter_map(|arg| Some(arg.0.spread.get()?.lock().ready_at))
            .max()
            .unwrap_or_default();
        let (mut excluded, mut rows) =
            (Vec::new(), division.and_then(|division| self.divisible_rows(task, division)));
        let (mut last_error, mut is_alone) = (None, false);
        loop {
            let _turn =
                if is_alone { (None, Some(self.turns.write())) } else { (Some(self.turns.read()), None) };
            let transfers = |share: &Share| self.transfer_times(task, share);
            let request = Request {
                class: &class,
                ready_at,
                transfers: &transfers,
                rows: rows.take(),
                excluded: &excluded,
            };
            let Some(decision) = self.planner.lock().place(&self.lanes, &request) else {
                return Err(last_error.expect("only an error excludes a lane"));
            };
            let attempts = self.attempt_all(task, &decision);
            let end = self.account(task, &decision, ready_at, &attempts);

            let running = attempts.iter().map(|attempt| attempt.running).max().unwrap_or_default();
            let error = attempts.iter().find_map(|attempt| attempt.results.as_ref().err());
            let is_hopeless = match error {
                Some(RunError::OutOfMemory(_)) if is_alone => true,
                _ => error.is_some() && decision.limit.is_some_and(|limit| running >= limit),
            };
            // A program that fails would do so anywhere.
            let sample = if is_hopeless { Some(None) } else { error.is_none().then_some(Some(running)) };
            self.planner.lock().record(&class, &decision, sample);
            let (outcomes, traces): (Vec<_>, Vec<_>) =
                attempts.into_iter().map(|attempt| (attempt.results, attempt.traces)).unzip();
            match (outcomes.into_iter().collect::<RunResult<Vec<_>>>(), is_hopeless, &decision.shares[..]) {
                // Only the whole call can tell which of its failures comes first.
                (Err(_), _, [_, _, ..]) => {}
                // What other calls are using cannot be evicted, so it tries once more when they are done.
                (Err(RunError::OutOfMemory(_)), ..) if !is_alone => is_alone = true,
                (Err(error @ RunError::OutOfMemory(_)), _, [share]) => {
                    excluded.push(self.lanes[share.lane].kind);
                    last_error = Some(error);
                }
                (Err(_), true, _) => {}
                (outcome, ..) => {
                    for line in traces.iter().flatten() {
                        trace(line);
                    }
                    self.publish(task, &decision.shares, &outcome?, end);
                    return Ok(decision.reason == Reason::Measuring);
                }
            }
        }
    }

    /// How many rows the call has, and the shares in which they already lie, unless its arguments disagree.
    fn divisible_rows(&self, task: &Task, division: &Division) -> Option<(usize, Option<Vec<Share>>)> {
        let divided = || {
            task.args.iter().zip(&division.params).filter(|&(_, &is_divided)| is_divided).map(|(arg, _)| arg)
        };
        let rows = divided().next()?.shape()[0];
        divided()
            .all(|arg| arg.shape()[0] == rows)
            .then(|| (rows, divided().find_map(|arg| self.division_of(arg))))
    }

    /// Each argument, with the rows that a share needs if those are not all.
    fn inputs<'a>(
        &'a self,
        task: &'a Task,
        share: &'a Share,
    ) -> impl Iterator<Item = (&'a Array, Option<&'a Range<usize>>)> {
        let is_divided = |number: usize| {
            self.divisions[task.position].as_ref().is_some_and(|division| division.params[number])
        };
        task.args
            .iter()
            .enumerate()
            .map(move |(number, arg)| (arg, share.rows.as_ref().filter(|_| is_divided(number))))
    }

    fn transfer_times(&self, task: &Task, share: &Share) -> Duration {
        self.inputs(task, share).map(|(arg, rows)| self.transfer_time(arg, share.lane, rows)).sum()
    }

    fn attempt_all(&self, task: &Task, decision: &Decision) -> Vec<Attempt> {
        let (first, others) = decision.shares.split_first().expect("a call has a share");
        std::thread::scope(|scope| {
            let others: Vec<_> = others
                .iter()
                .map(|share| scope.spawn(|| self.attempt(task, share, decision.limit)))
                .collect();
            let first = self.attempt(task, first, decision.limit);
            let joined = others
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            [first].into_iter().chain(joined).collect()
        })
    }

    /// Runs a share, and makes room for it as long as there is something to evict.
    fn attempt(&self, task: &Task, share: &Share, limit: Option<Duration>) -> Attempt {
        let mut count = 1;
        loop {
            let attempt = self.attempt_once(task, share, limit);
            if !matches!(attempt.results, Err(RunError::OutOfMemory(_))) {
                return attempt;
            }
            match self.evict(share.lane, count, &task.args) {
                Ok(true) => count *= 2,
                Ok(false) => return attempt,
                Err(error) => return Attempt { results: Err(error), ..attempt },
            }
        }
    }

    fn attempt_once(&self, task: &Task, share: &Share, limit: Option<Duration>) -> Attempt {
        let (lane, start) = (&self.lanes[share.lane], Instant::now());
        let predicted = self.is_simulated.then(|| self.transfer_times(task, share));
        // Arguments are fetched ahead of the call's turn, so that other lanes can send them while this one is busy.
        let args: RunResult<Vec<_>> =
            self.inputs(task, share).map(|(arg, rows)| self.fetch(arg, share.lane, rows)).collect();
        let transfers = predicted.unwrap_or(start.elapsed());

        let (mut state, mut traces) = (lane.state.lock(), Vec::new());
        let trace = &mut |line: &str| traces.push(line.to_owned());
        // The constants are no part of the time.
        let ready = state
            .apply_params(trace)
            .and_then(|()| state.with_device(|runner| runner.compute_constants(trace)));
        let (results, time, predicted) = State::timed(&mut state, limit, |state| {
            let results =
                ready.and(args).and_then(|args| State::call(state, &task.entry, Args::Kept(&args), trace));
            state.sync(trace).and(results)
        });
        Attempt { results, traces, transfers, running: predicted.unwrap_or(time).div_f64(lane.speed) }
    }

    /// Frees the lanes in the planner's books, and logs the call. Gives the time at which it ended.
    fn account(
        &self,
        task: &Task,
        decision: &Decision,
        ready_at: Duration,
        attempts: &[Attempt],
    ) -> Duration {
        let mut end = Duration::ZERO;
        for (share, attempt) in decision.shares.iter().zip(attempts) {
            let duration = attempt.transfers + attempt.running;
            let start = self.planner.lock().release(share.lane, ready_at, duration);
            end = end.max(start + duration);
            if let Some(log) = &mut *self.log.lock() {
                let reason = match decision.reason {
                    Reason::Measuring => "to measure such calls here".into(),
                    Reason::Soonest(time) => format!("it was expected to end soonest here, in {time:.1?}"),
                    Reason::Fixed => "there was no choice".into(),
                };
                let (entry, device, rows) =
                    (task.entry.clone(), self.lanes[share.lane].name.clone(), share.rows.clone());
                log.push(ScheduledCall {
                    entry,
                    device,
                    rows,
                    start,
                    duration,
                    transfers: attempt.transfers,
                    reason,
                });
            }
        }
        end
    }

    /// Makes the results of the shares those of the call. Rows stay where they were made.
    fn publish(&self, task: &Task, shares: &[Share], of_shares: &[Vec<Array>], end: Duration) {
        for (number, result) in task.results.iter().enumerate() {
            let pieces = || of_shares.iter().map(|results| &results[number]);
            let mut shape = of_shares[0][number].shape().to_vec();
            if shape.is_empty() {
                let mut scalars = pieces().filter_map(|piece| piece.host_value()?.as_scalar());
                let first = scalars.next().expect("a scalar is on the host");
                let op = self.divisions[task.position].as_ref().and_then(|division| division.results[number]);
                let total = scalars
                    .fold(first, |total, scalar| op.expect("the shares have totals").apply(&[total, scalar]));
                _ = result.0.host.set(Value::from(total).with_signedness_of(result.ty()));
            } else {
                shape[0] = pieces().map(|piece| piece.shape()[0]).sum();
                for (share, piece) in shares.iter().zip(pieces()) {
                    self.keep(result, share.lane, share.rows.clone().unwrap_or(0..shape[0]), piece.clone());
                }
            }
            result.spread().lock().ready_at = end;
            _ = result.0.shape.set(shape);
        }
    }
}
