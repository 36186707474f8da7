//! Runs the calls of one context on its devices.
//!
//! Each call is a task, which waits for the calls that make its arguments, and is then placed on a lane. A call that
//! gives only arrays and may take long gets a thread of its own, and returns at once with arrays that are pending.

mod coherence;
pub(super) mod lanes;
mod placement;
mod task;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use syncut_codegen::plan::Entry;
use syncut_ir::Program;

use super::state::State;
use crate::array::Array;
use crate::error::{RunError, RunResult};
use crate::exec::Args;
use crate::failures::{Caller, Loss, Unreported};
use crate::meter::{OwnedTracer, Tracer, to_standard_error};
use crate::planning::check_types;
use crate::{MachineProfile, RunOptions, ScheduledCall, Value};
use lanes::Lane;
use placement::Planner;
use syncut_analysis::Division;
use task::Task;

/// A shorter call is done before a thread for it would have started.
const WORTH_A_THREAD: Duration = Duration::from_micros(200);
/// With so many calls under way, the next waits.
const MOST_DETACHED: usize = 32;
/// How long settling may spend on measuring the devices.
const SETTLING: Duration = Duration::from_secs(6);

pub(super) struct Scheduler {
    pub lanes: Vec<Lane>,
    /// Otherwise there is one lane with all the arrays, and a call is simply made there.
    pub moves_arrays: bool,
    /// Counts the uses of parts, to tell which was last.
    uses: AtomicU64,
    /// The entry points, which have the same positions in the plans of all lanes, and how each can be divided.
    pub entries: Vec<Entry>,
    divisions: Vec<Option<Division>>,
    machine: MachineProfile,
    pub is_simulated: bool,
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
    pub fn new(program: &Program, options: &RunOptions, lanes: Vec<Lane>, moves_arrays: bool) -> Self {
        let first = lanes[0].state.lock();
        let (entries, is_simulated) = (first.plan.entries.clone(), first.backend.is_simulated());
        drop(first);
        Self {
            uses: 0.into(),
            divisions: entries
                .iter()
                .map(|entry| {
                    Division::of(program, program.entry_named(&entry.name).filter(|_| lanes.len() > 1)?)
                })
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
            moves_arrays,
        }
    }

    fn task(&self, name: &str, args: Vec<Array>) -> RunResult<Task> {
        let position = match self.entries.iter().position(|entry| entry.name == name) {
            Some(position) => position,
            None => self.lanes[0].state.lock().entry(name)?,
        };
        let entry = &self.entries[position];
        check_types(entry.params.iter().map(|&(ty, _)| ty), args.iter().map(Array::ty))?;
        Ok(Task {
            entry: name.into(),
            position,
            args,
            results: entry.results.iter().map(|&ty| Array::pending(ty)).collect(),
        })
    }

    /// Hands a line to the context's tracer.
    pub fn tracer(&self) -> impl FnMut(&str) {
        |line| self.tracer.lock()(line)
    }

    fn run_task(&self, task: &Task) -> RunResult<bool> {
        self.execute(task, &mut self.tracer())
    }

    pub fn call(self: &Arc<Self>, entry: &str, args: Args<'_>) -> RunResult<Vec<Array>> {
        if !self.moves_arrays {
            return State::call(&mut self.lanes[0].state.lock(), entry, args, &mut self.tracer());
        }
        let task = self.task(entry, args.to_vec())?;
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

    pub fn sync(&self, trace: Tracer<'_>) -> RunResult<()> {
        if !self.moves_arrays {
            return self.lanes[0].state.lock().sync(trace);
        }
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

    /// A call on this thread, until its results are complete. If arrays move, that is on the host.
    pub fn call_to_end(&self, entry: &str, args: Vec<Array>, trace: Tracer<'_>) -> RunResult<Vec<Array>> {
        if !self.moves_arrays {
            let results = State::call(&mut self.lanes[0].state.lock(), entry, Args::Given(args), trace)?;
            return self.sync(trace).map(|()| results);
        }
        let task = self.task(entry, args)?;
        self.execute(&task, trace)?;
        task.results.iter().try_for_each(|result| self.read(result).map(drop)).map(|()| task.results.clone())
    }

    /// The time that simulated cards would have taken so far, if they keep that.
    pub fn clock(&self) -> Option<Duration> {
        match self.moves_arrays {
            true => self.is_simulated.then(|| self.planner.lock().now()),
            false => self.lanes[0].state.lock().runner.clock(),
        }
    }

    /// Lets each card find its best configuration, as it would by itself, and then measures the devices.
    pub fn settle(&self, entry: &str, args: &[Array], keeps_bits: bool, trace: Tracer<'_>) -> RunResult<()> {
        if !self.moves_arrays {
            return State::settle(&mut self.lanes[0].state.lock(), entry, args, keeps_bits, trace);
        }
        args.iter().try_for_each(|arg| self.read(arg).map(drop))?;
        for lane in (0..self.lanes.len()).filter(|&lane| self.is_card(lane)) {
            let own = args.iter().map(|arg| self.fetch(arg, lane, None)).collect::<RunResult<Vec<_>>>();
            match own.and_then(|own| {
                State::settle(&mut self.lanes[lane].state.lock(), entry, &own, keeps_bits, trace)
            }) {
                Ok(()) | Err(RunError::OutOfMemory(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let (start, log) = (Instant::now(), self.log.lock().take());
        while start.elapsed() < SETTLING
            && self.execute(&self.task(entry, args.into())?, &mut |_| {}).unwrap_or(false)
        {}
        *self.log.lock() = log;
        Ok(())
    }
}
