//! Has several threads work through a list, with the calling thread among them.
//!
//! A kernel often takes less time than waking a thread does. So the caller starts at once, and never waits for a helper
//! that has not arrived. Rayon's own scopes would wait for each.

use std::sync::Arc;
use std::thread::available_parallelism;

use parking_lot::{Mutex, RwLock};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::process::PerProcess;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// Work that helpers may join until this is dropped, which waits for those that have.
struct Invitation(Arc<RwLock<Option<Work<'static>>>>);

impl Drop for Invitation {
    fn drop(&mut self) {
        // A helper is within one piece of its end, which is sooner than a sleeping thread would wake.
        loop {
            if let Some(mut work) = self.0.try_write() {
                *work = None;
                return;
            }
            std::thread::yield_now();
        }
    }
}

/// A thread for each core that the process may use, but the caller's.
fn helpers() -> Option<&'static ThreadPool> {
    static HELPERS: PerProcess<Option<ThreadPool>> = PerProcess::new();
    let start = || {
        let others =
            available_parallelism().ok().map(|cores| cores.get() - 1).filter(|&others| others > 0)?;
        ThreadPoolBuilder::new().num_threads(others).thread_name(|_| "syncut-cpu".into()).build().ok()
    };
    HELPERS.get_or_init(start).as_ref()
}

/// How many threads share a kernel.
pub(crate) fn count() -> usize {
    1 + helpers().map_or(0, ThreadPool::current_num_threads)
}

/// Runs `work` with 0 on this thread, and with each other number below `threads` on another, if one comes in time.
fn together(threads: usize, work: Work<'_>) {
    // SAFETY: helpers only reach it under the lock, and the invitation takes it out before this function is left.
    let lent = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) };
    let invitation = Invitation(Arc::new(Some(lent).into()));
    for number in 1..threads {
        let shared = invitation.0.clone();
        helpers().expect("there are several threads").spawn(move || {
            if let Some(work) = *shared.read() {
                work(number);
            }
        });
    }
    work(0);
}

/// Does each piece, with a state that each thread makes for itself. The error is that of the first piece that has one,
/// and later pieces may then be left undone.
pub(super) fn try_each<Piece: Send, State, Error: Send>(
    pieces: impl Iterator<Item = Piece>,
    state: impl Fn() -> State + Sync,
    each: impl Fn(&mut State, Piece) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let pieces: Vec<_> = pieces.map(|piece| Mutex::new(Some(piece))).collect();
    let (threads, first_error) = (count().min(pieces.len()), Mutex::new(None));
    together(threads, &|thread| {
        // A thread starts at the same place in every kernel, where its core's cache has the data.
        let (start, mut state) = (thread * pieces.len() / threads.max(1), state());
        for number in (start..pieces.len()).chain((0..start).rev()) {
            let Some(piece) = pieces[number].lock().take() else { continue };
            let matters =
                |first: &Option<(usize, Error)>| first.as_ref().is_none_or(|(first, _)| number < *first);
            if !matters(&first_error.lock()) {
                continue;
            }
            if let Err(error) = each(&mut state, piece) {
                let mut first = first_error.lock();
                if matters(&first) {
                    *first = Some((number, error));
                }
            }
        }
    });
    first_error.into_inner().map_or(Ok(()), |(_, error)| Err(error))
}
