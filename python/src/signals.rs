//! Lets Ctrl-C stop a call that has released the GIL.

use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::prelude::*;
use syncut::Interrupt;

const INTERVAL: Duration = Duration::from_millis(40);

struct Watch {
    /// Python only runs handlers on its main thread, so no other than the caller's need ask.
    caller: ThreadId,
    last_look: Mutex<Instant>,
    exception: OnceLock<PyErr>,
}

impl Watch {
    fn is_due(&self) -> bool {
        if self.exception.get().is_none() && thread::current().id() == self.caller {
            let mut last_look = self.last_look.lock();
            if last_look.elapsed() >= INTERVAL {
                if let Some(Err(exception)) = Python::try_attach(|py| py.check_signals()) {
                    _ = self.exception.set(exception);
                }
                *last_look = Instant::now();
            }
        }
        self.exception.get().is_some()
    }
}

/// Does some work without the GIL. Its interrupt runs Python's handlers of signals, and is due once one of them has raised.
pub fn interruptibly<T: Send>(py: Python<'_>, work: impl FnOnce(&Interrupt) -> T + Send) -> PyResult<T> {
    let (caller, last_look) = (thread::current().id(), Instant::now().into());
    let watch = Arc::new(Watch { caller, last_look, exception: OnceLock::new() });
    let shared = watch.clone();
    let outcome = py.detach(|| work(&Interrupt::when(move || shared.is_due())));
    watch.exception.get().map_or(Ok(outcome), |exception| Err(exception.clone_ref(py)))
}
