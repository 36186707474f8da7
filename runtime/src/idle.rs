//! When a pool gives back the memory that it only keeps for reuse.
//!
//! Memory is idle once a number of requests, or of seconds between requests, have passed with no need of it. If it is needed
//! again soon after it has gone, the pool waits twice that long from then on. So a loop with any but a very long period frees
//! and allocates again only once.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::jit::without_forks;

/// Less is not worth the wait for the card that freeing takes.
const LEAST_BYTES: u64 = 32 << 20;
const FIRST_PATIENCE: Moment = Moment([512, 2]);
const MOST_PATIENCE: Moment = Moment([1 << 17, 16]);
const REQUESTS_BETWEEN_LOOKS: u64 = 64;
const SECOND: Duration = Duration::from_secs(1);

/// A pool's own time: the requests that have ended, and the seconds that have struck between them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Moment([u64; 2]);

impl Moment {
    const REQUESTS: usize = 0;
    const SECONDS: usize = 1;
}

/// What a pool's lock guards.
pub(crate) trait Stock: Send + Sized + 'static {
    fn idleness(&mut self) -> &mut Idleness;

    /// The size of each piece that could be freed now, and when it was last needed.
    fn unused(&self) -> impl Iterator<Item = (u64, Moment)>;

    /// Frees those among them whose moment is chosen.
    fn free(&mut self, chosen: impl Fn(Moment) -> bool);
}

/// Tells which moments are too long ago.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub now: Moment,
    patience: Moment,
}

impl Default for Clock {
    fn default() -> Self {
        Self { now: Moment::default(), patience: FIRST_PATIENCE }
    }
}

impl Clock {
    pub fn is_idle(self, needed: Moment) -> bool {
        (0..2).any(|unit| self.now.0[unit] - needed.0[unit] >= self.patience.0[unit])
    }
}

#[derive(Default)]
pub(crate) struct Idleness {
    pub clock: Clock,
    requests_under_way: usize,
    /// When the memory that went last had been needed, and how much more the pool must grow to show that it is missed.
    gone: Option<(Moment, u64)>,
    /// The thread that counts the seconds ends when this is dropped.
    watcher: Option<Sender<()>>,
}

impl Idleness {
    /// Notes that the pool has taken more memory from the system.
    pub fn note_growth(&mut self, bytes: u64) {
        let Some((needed, lacking)) = self.gone.take() else { return };
        if bytes < lacking {
            self.gone = Some((needed, lacking - bytes));
            return;
        }
        let Clock { now, patience } = &mut self.clock;
        for (unit, patience) in patience.0.iter_mut().enumerate() {
            let wanted = 2 * (now.0[unit] - needed.0[unit]);
            *patience =
                if wanted > MOST_PATIENCE.0[unit] { FIRST_PATIENCE.0[unit] } else { wanted.max(*patience) };
        }
    }
}

/// Something that is asked of a device: a call, a transfer or a wait. No memory goes while there is one.
pub(crate) struct Request<'a, S: Stock>(&'a Arc<Mutex<S>>);

impl<'a, S: Stock> Request<'a, S> {
    pub fn begin(stock: &'a Arc<Mutex<S>>) -> Self {
        stock.lock().idleness().requests_under_way += 1;
        Self(stock)
    }
}

impl<S: Stock> Drop for Request<'_, S> {
    fn drop(&mut self) {
        let mut stock = self.0.lock();
        let idleness = stock.idleness();
        idleness.requests_under_way -= 1;
        let requests = &mut idleness.clock.now.0[Moment::REQUESTS];
        *requests += 1;
        if requests.is_multiple_of(REQUESTS_BETWEEN_LOOKS) && idleness.requests_under_way == 0 {
            give_back(&mut *stock);
        }
    }
}

/// Has the seconds counted for a pool that has grown to so many bytes, so that it shrinks even if nothing more is asked of it.
pub(crate) fn watch<S: Stock>(shared: &Arc<Mutex<S>>, idleness: &mut Idleness, bytes: u64) {
    if bytes >= LEAST_BYTES && idleness.watcher.is_none() {
        let ((sender, receiver), stock) = (mpsc::channel(), Arc::downgrade(shared));
        let count = move || {
            while receiver.recv_timeout(SECOND) == Err(RecvTimeoutError::Timeout) {
                unless_exiting(&stock);
            }
        };
        // With no thread, only the requests count.
        _ = std::thread::Builder::new().name("syncut-idle".into()).spawn(count);
        idleness.watcher = Some(sender);
    }
}

/// Strikes a second. The driver must not be in use while `exit` takes it down, nor a lock be held across a `fork`.
fn unless_exiting<S: Stock>(stock: &Weak<Mutex<S>>) {
    static IS_EXITING: Mutex<bool> = Mutex::new(false);
    static HANDLER: Once = Once::new();
    extern "C" fn note_exit() {
        *IS_EXITING.lock() = true;
    }
    without_forks(|| {
        // SAFETY: the handler only sets a flag.
        HANDLER.call_once(|| _ = unsafe { libc::atexit(note_exit) });
        let is_exiting = IS_EXITING.lock();
        if let Some(stock) = stock.upgrade().filter(|_| !*is_exiting) {
            strike_second(&mut *stock.lock());
        }
    });
}

fn strike_second(stock: &mut impl Stock) {
    let idleness = stock.idleness();
    if idleness.requests_under_way == 0 {
        idleness.clock.now.0[Moment::SECONDS] += 1;
        give_back(stock);
    }
}

fn give_back(stock: &mut impl Stock) {
    let clock = stock.idleness().clock;
    let idle = || stock.unused().filter(|&(_, needed)| clock.is_idle(needed));
    let bytes: u64 = idle().map(|(bytes, _)| bytes).sum();
    if let Some((_, needed)) = idle().max_by_key(|&(bytes, _)| bytes).filter(|_| bytes >= LEAST_BYTES) {
        log::debug!("giving back {bytes} idle bytes");
        stock.free(|needed| clock.is_idle(needed));
        stock.idleness().gone = Some((needed, bytes / 2));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pool of one piece.
    #[derive(Default)]
    struct Shelf {
        idleness: Idleness,
        piece: Option<(u64, Moment)>,
        allocations: u32,
    }

    impl Stock for Shelf {
        fn idleness(&mut self) -> &mut Idleness {
            &mut self.idleness
        }

        fn unused(&self) -> impl Iterator<Item = (u64, Moment)> {
            self.piece.into_iter()
        }

        fn free(&mut self, chosen: impl Fn(Moment) -> bool) {
            self.piece.take_if(|piece| chosen(piece.1));
        }
    }

    /// The allocations of five rounds that each need so many bytes and then pass some time, and whether the piece is left.
    fn rounds(bytes: u64, requests: u64, seconds: u64) -> (u32, bool) {
        let shared = Arc::new(Mutex::new(Shelf::default()));
        for _ in 0..5 {
            let mut shelf = shared.lock();
            let now = shelf.idleness.clock.now;
            if shelf.piece.replace((bytes, now)).is_none() {
                shelf.allocations += 1;
                shelf.idleness.note_growth(bytes);
            }
            (0..seconds).for_each(|_| strike_second(&mut *shelf));
            drop(shelf);
            (0..requests).for_each(|_| drop(Request::begin(&shared)));
        }
        let shelf = shared.lock();
        (shelf.allocations, shelf.piece.is_some())
    }

    #[test]
    fn a_loop_allocates_again_at_most_once_unless_its_period_is_very_long() {
        assert_eq!([rounds(1 << 30, 400, 0), rounds(1 << 30, 1, 1)], [(1, true); 2]);
        assert_eq!([rounds(1 << 30, 5000, 0), rounds(1 << 30, 1, 8)], [(2, true); 2]);
        assert_eq!([rounds(1 << 30, 70_000, 0), rounds(1 << 30, 1, 9)], [(5, false); 2]);
    }

    #[test]
    fn a_little_memory_is_kept_for_good() {
        assert_eq!(rounds(LEAST_BYTES - 1, 1000, 60), (1, true));
    }

    #[test]
    fn no_time_passes_during_a_request() {
        let shelf = Shelf { piece: Some((1 << 30, Moment::default())), ..Shelf::default() };
        let shared = Arc::new(Mutex::new(shelf));
        let survives = |seconds| {
            (0..seconds).for_each(|_| unless_exiting(&Arc::downgrade(&shared)));
            shared.lock().piece.is_some()
        };
        let request = Request::begin(&shared);
        assert!(survives(60));
        drop(request);
        assert_eq!([survives(1), survives(1)], [true, false]);
    }
}
