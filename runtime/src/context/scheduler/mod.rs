//! Runs the calls of one context on several devices.
//!
//! Each call is a task, which waits for the calls that make its arguments, and is then placed on a lane. A call that
//! gives only arrays and may take long gets a thread of its own, and returns at once with arrays that are pending.

mod coherence;
pub(super) mod lanes;
mod placement;
mod rows;
mod task;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use syncut_codegen::plan::Entry;
use syncut_ir::Program;

use super::state::State;
use crate::array::{Array, Copies};
use crate::error::{RunError, RunResult};
use crate::failures::{Caller, Loss, Unreported};
use crate::meter::{OwnedTracer, Tracer, to_standard_error};
use crate::planning::check_types;
use crate::{Counts, MachineProfile, Outcome, Profile, RunOptions, ScheduledCall, Value};
use lanes::Lane;
use placement::Planner;
use rows::Division;
use task::Task;

/// A shorter call is done before a thread for it would have started.
const WORTH_A_THREAD: Duration = Duration::from_micros(200);
/// With so many calls under way, the next waits.
const MOST_DETACHED: usize = 32;
/// How long repeated runs may spend on measuring the devices, ahead of those that are timed.
const SETTLING: Duration = Duration::from_secs(6);

pub(super) struct Scheduler {
    lanes: Vec<Lane>,
    /// One for each lane.
    states: Arc<[Mutex<State>]>,
    /// For each lane: the arrays that it has a part of.
    residents: Vec<Mutex<Vec<Weak<Copies>>>>,
    /// Counts the uses of parts, to tell which was last.
    uses: AtomicU64,
    /// The entry points, which have the same positions in the plans of all lanes, and how each can be divided.
    entries: Vec<Entry>,
    divisions: Vec<Option<Division>>,
    machine: MachineProfile,
    is_simulated: bool,
    planner: Mutex<Planner>,
    /// A call holds this for reading while it runs, or for writing if it needs all the memory.
    turns: RwLock<()>,
    order: Mutex<Order>,
    has_ended: Condvar,
    pub tracer: Mutex<OwnedTracer>,
    /// The calls so far, if they are being logged.
    pub log: Mutex<Option<Vec<ScheduledCall>>>,
}

/// The calls in the order in which they were made.
#[derive(Default)]
pub(super) struct Order {
    made: u64,
    /// Those that run on threads of their own.
    detached: BTreeSet<u64>,
    unreported: Unreported,
}

/// Marks a detached call as ended when it is dropped, even by a panic.
struct Detached(Arc<Scheduler>, u64);

impl Drop for Detached {
    fn drop(&mut self) {
        self.0.order.lock().detached.remove(&self.1);
        self.0.has_ended.notify_all();
    }
}

/// This waits for the call that makes it.
fn loss_of(array: &Array) -> Option<Arc<Loss>> {
    array.shape();
    array.0.spread.get()?.lock().loss.clone()
}

impl Scheduler {
    pub fn new(
        program: &Program,
        options: &RunOptions,
        lanes: Vec<Lane>,
        states: Arc<[Mutex<State>]>,
    ) -> Self {
        let first = states[0].lock();
        let (entries, is_simulated) = (first.plan.entries.clone(), first.backend.is_simulated());
        drop(first);
        Self {
            residents: lanes.iter().map(|_| Mutex::default()).collect(),
            uses: 0.into(),
            divisions: entries
                .iter()
                .map(|entry| Division::of(program, program.entry_named(&entry.name)?))
                .collect(),
            entries,
            machine: options.machine.clone().unwrap_or_default(),
            is_simulated,
            // The times of simulated cards are the same in every run.
            planner: Planner::new(lanes.len(), is_simulated, options.repeatable && !is_simulated).into(),
            turns: RwLock::default(),
            order: Mutex::default(),
            has_ended: Condvar::new(),
            tracer: Mutex::new(Box::new(to_standard_error)),
            log: options.profile.then(Vec::new).into(),
            lanes,
            states,
        }
    }

    fn task(&self, name: &str, args: Vec<Array>) -> RunResult<Task> {
        let position = match self.entries.iter().position(|entry| entry.name == name) {
            Some(position) => position,
            None => self.states[0].lock().entry(name)?,
        };
        let entry = &self.entries[position];
        check_types(&Vec::from_iter(entry.params.iter().map(|&(ty, _)| ty)), args.iter().map(Array::ty))?;
        Ok(Task {
            entry: name.into(),
            position,
            args,
            results: entry.results.iter().map(|&ty| Array::pending(ty)).collect(),
        })
    }

    fn run_task(&self, task: &Task) -> RunResult<bool> {
        self.execute(task, &mut |line| self.tracer.lock()(line))
    }

    pub fn call(self: &Arc<Self>, entry: &str, args: Vec<Array>) -> RunResult<Vec<Array>> {
        let task = self.task(entry, args)?;
        let (results, is_ready) =
            (task.results.clone(), task.args.iter().all(|arg| arg.0.shape.get().is_some()));
        let gives_scalars = results.iter().any(|result| result.ty().rank == 0);
        let is_brief = || {
            task.args.iter().find_map(loss_of).is_some()
                || self.planner.lock().expected(&task.class()).is_some_and(|time| time < WORTH_A_THREAD)
        };
        let is_detached = !(self.is_simulated || gives_scalars || is_ready && is_brief());

        let mut order = self.order.lock();
        self.has_ended.wait_while(&mut order, |order| is_detached && order.detached.len() >= MOST_DETACHED);
        order.made += 1;
        let number = order.made;
        order.detached.extend(is_detached.then_some(number));
        drop(order);

        if is_detached {
            let (detached, caller) = (Detached(self.clone(), number), Caller::current());
            let run = move || {
                let (Detached(this, number), task) = (&detached, task);
                if let Some(loss) = task.args.iter().find_map(loss_of) {
                    task.lose(&loss);
                } else if let Err(cause) = this.run_task(&task) {
                    let loss = Arc::new(Loss { caller, cause });
                    this.order.lock().unreported.add(*number, loss.clone());
                    task.lose(&loss);
                }
            };
            std::thread::Builder::new()
                .spawn(run)
                .map_err(|error| RunError::Request(format!("cannot start a thread: {error}")))?;
        } else if let Some(loss) = task.args.iter().find_map(loss_of) {
            return Err(self.wait(number).unreported.explain(&loss));
        } else if let Err(cause) = self.run_task(&task) {
            return Err(self.wait(number).unreported.in_order(number, cause));
        }
        if gives_scalars {
            self.planner.lock().note_wait(Some(results[0].spread().lock().ready_at));
        }
        Ok(results)
    }

    /// Waits for the calls up to this one.
    pub fn wait(&self, last: u64) -> MutexGuard<'_, Order> {
        let mut order = self.order.lock();
        self.has_ended
            .wait_while(&mut order, |order| order.detached.first().is_some_and(|&first| first <= last));
        order
    }

    /// Waits for the calls that have been made so far.
    fn wait_for_all(&self) -> MutexGuard<'_, Order> {
        let last = self.order.lock().made;
        self.wait(last)
    }

    pub fn sync(&self) -> RunResult<()> {
        let outcome = self.wait_for_all().unreported.take(u64::MAX);
        self.planner.lock().note_wait(None);
        outcome
    }

    /// The host's copy of an array, once its call has ended.
    pub fn read<'a>(&self, array: &'a Array) -> RunResult<&'a Value> {
        if let Some(loss) = loss_of(array) {
            return Err(self.wait_for_all().unreported.explain(&loss));
        }
        let ready_at = array.spread().lock().ready_at;
        self.planner.lock().note_wait(Some(ready_at));
        self.gather(array)
    }

    /// Runs the first entry point several times. Each run is timed from its arguments being on the host until its
    /// results are.
    pub fn run(&self, args: &[Value], runs: usize, trace: Tracer<'_>) -> RunResult<Outcome> {
        let task = || self.task(&self.entries[0].name, args.iter().cloned().map(Array::from).collect());
        let totals = || {
            let of_lanes = self.states.iter().map(|state| {
                let mut state = state.lock();
                (*state.runner.counts(), state.runner.clocks().0)
            });
            of_lanes.fold((Counts::default(), Duration::ZERO), |all, own| (all.0.plus(own.0), all.1 + own.1))
        };
        let (mut values, mut times, mut trial_time, mut predicted_time) =
            (Vec::new(), Vec::new(), Duration::ZERO, None);
        for run in 0..runs {
            if run == 1 {
                let start = Instant::now();
                self.settle_cards(args)?;
                while start.elapsed() < SETTLING && self.execute(&task()?, &mut |_| {})? {}
                trial_time = start.elapsed();
            }
            for state in self.states.iter() {
                *state.lock().runner.counts() = Counts::default();
            }
            self.sync()?;
            let (task, (_, loaded), clock, start) =
                (task()?, totals(), self.planner.lock().now(), Instant::now());
            self.execute(&task, trace)?;
            for result in &task.results {
                self.read(result)?;
            }
            times.push(start.elapsed().saturating_sub(totals().1 - loaded));
            predicted_time = self.is_simulated.then(|| self.planner.lock().now() - clock);
            values = task.results.iter().filter_map(Array::host_value).cloned().collect();
        }
        let (counts, loading_time) = totals();
        let host_loops = self.states[0].lock().runner.host_loops();
        let profile = self.log.lock().as_mut().map(|log| Profile::of_calls(std::mem::take(log)));
        Ok(Outcome { values, counts, times, predicted_time, loading_time, trial_time, host_loops, profile })
    }

    /// Lets each card find its best versions of the kernels first, as it would by itself.
    fn settle_cards(&self, args: &[Value]) -> RunResult<()> {
        for (lane, state) in self.states.iter().enumerate() {
            if self.is_card(lane) {
                match state.lock().with_device(|runner, _| runner.run(args, 2, &mut |_| {})) {
                    Ok(_) | Err(RunError::OutOfMemory(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
