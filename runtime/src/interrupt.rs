//! Stops a call before its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::{RunError, RunResult};
use crate::jit::Jit;

/// Says whether a call is to stop. It is asked very often, from any of the threads that work on the call.
#[derive(Clone)]
pub struct Interrupt(Arc<dyn Fn() -> bool + Send + Sync>);

impl std::fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Interrupt").finish_non_exhaustive()
    }
}

impl Interrupt {
    /// Once `is_due` is true, it must stay so until the call has ended. It must not use the context.
    pub fn when(is_due: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(is_due))
    }

    /// After some time, in which waiting for the compiler does not count.
    pub(crate) fn after(limit: Duration, jit: &Jit) -> Self {
        let (end, waited, jit) = (Instant::now() + limit, jit.waited(), jit.clone());
        Self::when(move || Instant::now() > end + (jit.waited() - waited))
    }

    pub(crate) fn check(&self) -> RunResult<()> {
        if self.0() { Err(RunError::Interrupted) } else { Ok(()) }
    }
}
