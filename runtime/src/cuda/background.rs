//! Compiles on other threads, and keeps the process from ending under them.
//!
//! NVRTC crashes or hangs if `exit` destroys its statics during a compilation. So `exit` first waits for all jobs.

use std::io::Write;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::error::{RunError, RunResult};
use crate::nvrtc::Toolchain;
use crate::process::PerProcess;

/// NVRTC's parser and optimiser recurse deeply.
pub(crate) const STACK_BYTES: usize = 64 << 20;

static WORKERS: PerProcess<Workers> = PerProcess::new();

struct Workers {
    pool: Option<ThreadPool>,
    unfinished: Mutex<usize>,
    has_finished: Condvar,
}

impl Workers {
    fn start() -> Self {
        // One core is left to the program.
        let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).clamp(1, 8));
        let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).panic_handler(drop);
        Self { pool: pool.build().ok(), unfinished: 0.into(), has_finished: Condvar::new() }
    }
}

/// Counts among the unfinished jobs while it lives.
struct Ticket(&'static Workers);

impl Drop for Ticket {
    fn drop(&mut self) {
        *self.0.unfinished.lock() -= 1;
        self.0.has_finished.notify_all();
    }
}

extern "C" fn wait_for_all() {
    if let Some(workers) = WORKERS.get() {
        workers.has_finished.wait_while(&mut workers.unfinished.lock(), |count| *count > 0);
    }
}

struct WaitsAtExit;

impl Drop for WaitsAtExit {
    fn drop(&mut self) {
        wait_for_all();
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

/// For an `exit` on any other thread. Handlers run in reverse order, so this must come after a first compilation, in
/// which NVRTC makes its statics.
fn guard_other_threads(toolchain: Toolchain) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        _ = toolchain.compile(&syncut_codegen::cuda::generate_gather());
        // SAFETY: the handler only waits.
        unsafe { libc::atexit(wait_for_all) };
    });
}

/// Ends the process with this status if kernels are being compiled in the background, which `exit` would wait for.
/// Only standard output is flushed.
pub fn exit_if_compiling(status: i32) {
    if WORKERS.get().is_some_and(|workers| *workers.unfinished.lock() > 0) {
        _ = std::io::stdout().flush();
        // SAFETY: it runs no code of the process.
        unsafe { libc::_exit(status) }
    }
}

/// A compilation. If it is dropped before a thread has taken it up, none does.
pub(super) struct Job {
    image: Receiver<RunResult<Vec<u8>>>,
    _wanted: Arc<()>,
}

impl Job {
    pub fn start(
        toolchain: Toolchain,
        compile: impl FnOnce() -> RunResult<Vec<u8>> + Send + 'static,
    ) -> Self {
        guard_main_thread();
        let workers = WORKERS.get_or_init(Workers::start);
        *workers.unfinished.lock() += 1;
        let ((sender, image), wanted) = (mpsc::channel(), Arc::new(()));
        let (interest, ticket) = (Arc::downgrade(&wanted), Ticket(workers));
        let work = move || {
            let _ticket = ticket;
            if interest.strong_count() > 0 {
                guard_other_threads(toolchain);
                _ = sender.send(compile());
            }
        };
        match &workers.pool {
            Some(pool) => pool.spawn(work),
            None => work(),
        }
        Self { image, _wanted: wanted }
    }

    /// The outcome, which is given once, if it comes within this time.
    pub fn finish(&self, patience: Duration) -> Option<RunResult<Vec<u8>>> {
        match self.image.recv_timeout(patience) {
            Ok(image) => Some(image),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                Some(Err(RunError::Fault("the compiler's thread failed".into())))
            }
        }
    }
}
