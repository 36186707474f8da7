//! The one place where code is compiled: a pool of threads, and tables of what has been asked of it.
//!
//! NVRTC crashes or hangs if `exit` destroys its statics during a compilation. So `exit` first waits for all jobs, and
//! `fork` for those that have begun, since a child would inherit their locks.

use std::hash::Hash;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use rustc_hash::FxHashMap;

use crate::error::{RunError, RunResult};
use crate::process::PerProcess;

/// NVRTC's parser and optimiser recurse deeply.
const STACK_BYTES: usize = 64 << 20;

/// The threads, and the jobs of all contexts.
static POOL: PerProcess<(Option<ThreadPool>, Jit)> = PerProcess::new();

fn start_pool() -> (Option<ThreadPool>, Jit) {
    // One core is left to the program, whose thread helps when it has to wait.
    let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).clamp(1, 16));
    let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).panic_handler(drop);
    (pool.thread_name(|_| "syncut-jit".into()).build().ok(), Jit::default())
}

/// How urgently a build is needed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// The caller waits for it.
    Now,
    /// It is compiled in the background.
    Soon,
    /// Only if that has been done.
    IfThere,
}

/// One context's account of its jobs. A clone is the same.
#[derive(Clone, Default)]
pub(crate) struct Jit(Arc<Account>);

#[derive(Default)]
struct Account {
    unfinished: Mutex<usize>,
    has_finished: Condvar,
    nanoseconds_waited: AtomicU64,
}

/// Counts among the unfinished jobs while it lives.
struct Ticket(Jit);

impl Drop for Ticket {
    fn drop(&mut self) {
        *self.0.0.unfinished.lock() -= 1;
        self.0.0.has_finished.notify_all();
    }
}

type Work<T> = Box<dyn FnOnce() -> RunResult<T> + Send>;

/// A compilation. If it is dropped before a thread has taken it up, none does.
pub(crate) struct Job<T> {
    work: Mutex<Option<Work<T>>>,
    outcome: OnceLock<RunResult<Arc<T>>>,
}

impl<T> Job<T> {
    /// Does the work, unless another thread has begun it. Then this waits.
    pub fn finish(&self) -> RunResult<Arc<T>> {
        let work =
            || self.work.lock().take().ok_or_else(|| RunError::Fault("the compiler has panicked".into()));
        self.outcome.get_or_init(|| without_forks(work()?).map(Arc::new)).clone()
    }
}

/// Does some work, during which no thread forks.
pub(crate) fn without_forks<T>(work: impl FnOnce() -> T) -> T {
    static GATE: PerProcess<RwLock<()>> = PerProcess::new();
    extern "C" fn close() {
        std::mem::forget(GATE.get_or_init(RwLock::default).write());
    }
    extern "C" fn reopen() {
        // SAFETY: `close` has locked it on this thread, and has forgotten the guard.
        unsafe { GATE.get_or_init(RwLock::default).force_unlock_write() };
    }
    static HANDLERS: Once = Once::new();
    let gate = GATE.get_or_init(RwLock::default);
    // SAFETY: the handlers only lock and unlock, and a child makes a gate of its own.
    HANDLERS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(close), Some(reopen), None) });
    let _inside = gate.read();
    work()
}

/// Waits for some builds. It borrows nothing, so that no lock need be held meanwhile.
pub(crate) type Pending = Box<dyn FnOnce() -> RunResult<()>>;

impl Jit {
    fn ticket(&self) -> Ticket {
        *self.0.unfinished.lock() += 1;
        Ticket(self.clone())
    }

    /// A job, which the pool starts unless the caller is about to.
    pub fn job<T: Send + Sync + 'static>(
        &self,
        need: Need,
        work: impl FnOnce() -> RunResult<T> + Send + 'static,
    ) -> Arc<Job<T>> {
        let job = Arc::new(Job { work: Mutex::new(Some(Box::new(work))), outcome: OnceLock::new() });
        if need != Need::Now {
            guard_main_thread();
            let ((pool, all), wanted) = (POOL.get_or_init(start_pool), Arc::downgrade(&job));
            let tickets = [self.ticket(), all.ticket()];
            let run = move || drop((wanted.upgrade().map(|job| job.finish().is_ok()), tickets));
            if let Some(pool) = pool { pool.spawn(run) } else { run() }
        }
        job
    }

    pub fn is_idle(&self) -> bool {
        *self.0.unfinished.lock() == 0
    }

    /// Waits until it is idle, for at most so long.
    pub fn await_all(&self, patience: Duration) {
        let Account { unfinished, has_finished, .. } = &*self.0;
        self.waiting(|| has_finished.wait_while_for(&mut unfinished.lock(), |count| *count > 0, patience));
    }

    /// Does something whose time counts as [`Self::waited`].
    pub fn waiting<T>(&self, work: impl FnOnce() -> T) -> T {
        let (start, outcome) = (Instant::now(), work());
        self.0.nanoseconds_waited.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        outcome
    }

    /// How long callers have spent so far on compiling and loading, or on waiting for that.
    pub fn waited(&self) -> Duration {
        Duration::from_nanos(self.0.nanoseconds_waited.load(Relaxed))
    }
}

/// The builds of one kind that have been asked for. A failure is kept too.
pub(crate) struct Builds<Key, T> {
    jit: Jit,
    jobs: FxHashMap<Key, Arc<Job<T>>>,
}

impl<Key: Clone + Eq + Hash, T: Send + Sync + 'static> Builds<Key, T> {
    pub fn new(jit: &Jit) -> Self {
        Self { jit: jit.clone(), jobs: FxHashMap::default() }
    }

    #[cfg(feature = "cuda")]
    pub fn job(&self, key: &Key) -> Option<&Arc<Job<T>>> {
        self.jobs.get(key)
    }

    /// A build, if it is done. `recipe` gives the work, in case that has to be started.
    pub fn get<W>(&mut self, key: &Key, need: Need, recipe: impl FnOnce() -> W) -> RunResult<Option<Arc<T>>>
    where
        W: FnOnce() -> RunResult<T> + Send + 'static,
    {
        let job = match self.jobs.get(key) {
            Some(job) => job,
            None if need == Need::IfThere => return Ok(None),
            None => self.jobs.entry(key.clone()).or_insert(self.jit.job(need, recipe())),
        };
        let outcome = job
            .outcome
            .get()
            .cloned()
            .or_else(|| (need == Need::Now).then(|| self.jit.waiting(|| job.finish())));
        // A card that is full now may have room later.
        if let Some(Err(RunError::OutOfMemory(_))) = outcome {
            self.jobs.remove(key);
        }
        outcome.transpose()
    }
}

pub(crate) extern "C" fn await_all_jobs() {
    if let Some((_, Jit(all))) = POOL.get() {
        all.has_finished.wait_while(&mut all.unfinished.lock(), |count| *count > 0);
    }
}

struct WaitsAtExit;

impl Drop for WaitsAtExit {
    fn drop(&mut self) {
        await_all_jobs();
    }
}

/// `exit` drops its thread's locals before any static. Only the main thread's are dropped by nothing else.
fn guard_main_thread() {
    thread_local! {
        static GUARD: WaitsAtExit = const { WaitsAtExit };
    }
    // SAFETY: it takes no arguments.
    if unsafe { libc::syscall(libc::SYS_gettid) } == libc::c_long::from(std::process::id()) {
        _ = GUARD.try_with(|_| {});
    }
}

/// Ends the process with this status if kernels are being compiled in the background, which `exit` would wait for.
/// Only standard output is flushed.
#[cfg(feature = "cuda")]
pub fn exit_if_compiling(status: i32) {
    if POOL.get().is_some_and(|(_, all)| !all.is_idle()) {
        _ = std::io::Write::flush(&mut std::io::stdout());
        // SAFETY: it runs no code of the process.
        unsafe { libc::_exit(status) }
    }
}
