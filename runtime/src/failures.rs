//! Whose failure is whose.
//!
//! A failure belongs to its call. It loses that call's results and whatever is computed from them, and the thread that
//! made the call is told, in the order of its calls. Nothing else is affected, and none of this takes a wait.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use syncut_codegen::cuda::abi::{CALL_SLOTS, CallSlot, Guard};

use crate::error::{RunError, RunResult};

/// A thread that never syncs must not make the failures pile up. Its arrays still say that they are lost.
const MOST_UNREPORTED: usize = 1 << 12;

thread_local! {
    static ALIVE: Arc<()> = Arc::new(());
}

/// The thread that made a request.
#[derive(Clone, Debug)]
pub struct Caller(Weak<()>);

impl Caller {
    /// This thread.
    pub fn current() -> Self {
        Self(ALIVE.try_with(Arc::downgrade).unwrap_or_default())
    }

    /// Whether this thread is the one to tell: it is the caller, or the caller has ended.
    pub fn is_here(&self) -> bool {
        self.0.strong_count() == 0 || self.0.ptr_eq(&Self::current().0)
    }
}

/// The failure for which some arrays are lost.
#[derive(Debug)]
pub(crate) struct Loss {
    pub caller: Caller,
    pub cause: RunError,
}

/// The failures that their callers have yet to be told of, by the numbers of their calls.
#[derive(Default)]
pub(crate) struct Unreported(BTreeMap<u64, Arc<Loss>>);

impl Unreported {
    pub fn add(&mut self, call: u64, loss: Arc<Loss>) {
        if self.0.len() < MOST_UNREPORTED {
            self.0.insert(call, loss);
        }
    }

    /// Reports the first that this thread is owed, among the calls up to `last`.
    pub fn take(&mut self, last: u64) -> RunResult<()> {
        let first = self.0.range(..=last).find(|(_, loss)| loss.caller.is_here()).map(|(&call, _)| call);
        first.and_then(|call| self.0.remove(&call)).map_or(Ok(()), |loss| Err(loss.cause.clone()))
    }

    /// The error for a call of this thread that has failed by itself. It waits its turn behind an earlier one.
    pub fn in_order(&mut self, call: u64, cause: RunError) -> RunError {
        let Err(earlier) = self.take(call) else { return cause };
        self.add(call, Loss { caller: Caller::current(), cause }.into());
        earlier
    }

    /// The error for using a lost array. Its caller learns the cause once, and any other thread every time.
    pub fn explain(&mut self, loss: &Loss) -> RunError {
        match self.take(u64::MAX) {
            Err(error) => error,
            Ok(()) if !loss.caller.is_here() => loss.cause.clone(),
            Ok(()) => RunError::Request("this array was lost when a kernel failed".into()),
        }
    }
}

/// A call that has launched a kernel which may fail.
pub(crate) struct Call {
    slot: CallSlot,
    number: u64,
    caller: Caller,
    /// Set once the device has been waited for.
    outcome: OnceLock<Result<(), Arc<Loss>>>,
}

/// The calls whose failure would spoil some device memory. Each stands for its own sources too.
#[derive(Clone, Default)]
pub(crate) struct Sources(Vec<Arc<Call>>);

impl Sources {
    /// Those that are known to have succeeded are left out.
    pub fn add(&mut self, other: &Self) {
        self.0.retain(|call| !matches!(call.outcome.get(), Some(Ok(()))));
        for call in other.0.iter().filter(|call| !matches!(call.outcome.get(), Some(Ok(())))) {
            if !self.0.iter().any(|known| Arc::ptr_eq(known, call)) {
                self.0.push(call.clone());
            }
        }
    }

    pub fn may_fail(&self) -> bool {
        self.0.iter().any(|call| call.outcome.get().is_none())
    }

    pub fn loss(&self) -> Option<&Arc<Loss>> {
        self.0.iter().find_map(|call| call.outcome.get()?.as_ref().err())
    }
}

/// The calls on one device that may yet fail. Each has a slot there, which its kernels and those of the calls that depend
/// on it look at.
#[derive(Default)]
pub(crate) struct Ledger {
    /// In the order of their slots, each with its own sources.
    pending: Vec<(Arc<Call>, Sources)>,
    /// Those of the call under way.
    sources: Sources,
    /// Whether that has launched a kernel which may fail, since the last wait.
    may_fail: bool,
    number: u64,
    pub unreported: Unreported,
}

impl Ledger {
    /// Starts a call. False if the device must be waited for first, since a launch could not say what it depends on.
    pub fn begin(&mut self, sources: Sources) -> RunResult<bool> {
        (self.sources, self.may_fail, self.number) = (sources, false, self.number + 1);
        self.check_sources()?;
        Ok(self.pending.len() + 1 < CALL_SLOTS && self.sources.0.len() <= Guard::MOST_SOURCES)
    }

    /// It is an error if an argument of the call under way is lost.
    pub fn check_sources(&self) -> RunResult<()> {
        self.sources.loss().map_or(Ok(()), |loss| Err(loss.cause.clone()))
    }

    /// Slot zero stands for none.
    fn own_slot(&self) -> CallSlot {
        (self.pending.len() + 1) as CallSlot
    }

    /// What cancels the next launch, and where it reports if it `may_fail`.
    pub fn guard(&self, may_fail: bool) -> Guard {
        let mut sources = [0; Guard::MOST_SOURCES];
        for (slot, call) in sources.iter_mut().zip(&self.sources.0) {
            *slot = call.slot;
        }
        let call = if may_fail || self.may_fail { self.own_slot() } else { 0 };
        Guard { may_be_cancelled: self.may_fail || !self.sources.0.is_empty(), call, sources }
    }

    pub fn note_launch(&mut self, may_fail: bool) {
        self.may_fail |= may_fail;
    }

    /// Takes the failures of all that has been launched. It is an error if the call under way is among the lost.
    pub fn settle(&mut self, mut failures: Vec<(CallSlot, RunError)>) -> RunResult<()> {
        let own_slot = self.own_slot();
        let mut take = |slot| Some(failures.remove(failures.iter().position(|found| found.0 == slot)?).1);
        for (call, sources) in self.pending.drain(..) {
            let own = take(call.slot).map(|cause| Arc::new(Loss { caller: call.caller.clone(), cause }));
            if let Some(loss) = &own {
                self.unreported.add(call.number, loss.clone());
            }
            _ = call.outcome.set(own.or_else(|| sources.loss().cloned()).map_or(Ok(()), Err));
        }
        self.may_fail = false;
        self.check_sources()?;
        self.sources.0.clear();
        take(own_slot).map_or(Ok(()), Err)
    }

    /// Ends the call under way. Its results have these sources, and its error is the one that its thread is due.
    pub fn end<T>(&mut self, outcome: RunResult<T>) -> RunResult<(T, Sources)> {
        let mut sources = std::mem::take(&mut self.sources);
        if std::mem::take(&mut self.may_fail) {
            let (slot, caller) = (self.own_slot(), Caller::current());
            let call = Arc::new(Call { slot, number: self.number, caller, outcome: OnceLock::new() });
            self.pending.push((call.clone(), std::mem::replace(&mut sources, Sources(vec![call]))));
        }
        match (outcome, sources.loss()) {
            (_, Some(loss)) => Err(self.unreported.explain(loss)),
            (Err(error), None) => Err(self.unreported.in_order(self.number, error)),
            (Ok(results), None) => Ok((results, sources)),
        }
    }
}
