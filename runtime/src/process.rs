//! Threads do not survive a `fork`, so what relies on them is made again in the child.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};

/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A static that each process makes for itself. A child never touches its parent's, whose locks may be held for good.
pub(crate) struct PerProcess<T> {
    value: OnceLock<T>,
    of_child: OnceLock<Box<Self>>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self { value: OnceLock::new(), of_child: OnceLock::new() }
    }

    fn own(&self) -> &OnceLock<T> {
        &(0..FORKS.load(Relaxed))
            .fold(self, |parent, _| parent.of_child.get_or_init(|| Self::new().into()))
            .value
    }

    pub fn get(&self) -> Option<&T> {
        self.own().get()
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Relaxed);
        }
        static COUNTING: Once = Once::new();
        // SAFETY: the handler only counts, which a child of any process may do.
        COUNTING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        self.own().get_or_init(make)
    }
}
