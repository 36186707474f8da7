//! The state of one thread that runs native code, and the services that the code calls.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use syncut_codegen::cuda::abi::TRACES;
use syncut_codegen::plan::{HostOp, Instr, MessageId};
use syncut_ir::{CALL_DEPTH_LIMIT, PrimType, descend};

use crate::abi::{DONE, Function, NO_MESSAGE, POLL_EVERY, STOPPED, reservation};
use crate::storage::{BadAccess, Storage};

/// The most that the arrays of one thread may take.
const HEAP_BYTES: u64 = 4 << 30;
/// What keeping one of those costs, beside its elements.
const BYTES_PER_ARRAY: u64 = 64;

/// Why code ended early.
#[derive(Debug)]
pub enum Stop {
    /// A check failed, with this message and these values.
    Failed(MessageId, Vec<u64>),
    /// It was about to touch an element that it must not.
    Fault(BadAccess),
    /// There is no room for an array of so many elements.
    Exhausted(u64),
    /// The [`Host`] said so.
    Asked,
}

/// A load or a store that is inside its buffer.
#[derive(Clone, Copy)]
pub struct Access {
    /// The address of the buffer's first element.
    pub buffer: u64,
    /// The element.
    pub position: u64,
    /// The point, if the same point is the same thread in every phase of a region.
    pub point: Option<u64>,
    /// Whether it is a store.
    pub writes: bool,
}

/// Whoever runs the rest of the host's code, around a native loop.
pub trait Host {
    /// A word for each register of the plan.
    fn scalars(&mut self) -> &mut [u64];

    /// Runs an instruction that touches a buffer or the device. False if the loop must stop.
    fn step(&mut self, instr: &Instr<HostOp>) -> bool;

    /// False if the loop must stop.
    fn may_go_on(&mut self) -> bool;
}

type Observer<'a> = &'a mut dyn FnMut(Access) -> Result<(), BadAccess>;

/// What one thread needs in order to run native code.
#[derive(Default)]
pub struct Worker<'a> {
    /// What the code has traced, up to the number that a card keeps and then one more.
    pub traces: Vec<(MessageId, u64)>,
    /// Sees each access of code that was compiled for that.
    pub observer: Option<Observer<'a>>,
    /// With the number of the plan's registers.
    pub(crate) host: Option<(&'a mut dyn Host, usize)>,
    stop: Option<Stop>,
    panic: Option<Box<dyn Any + Send>>,
    point: Option<u64>,
    /// The kernel's arrays, and those of its calls.
    own: Vec<Storage>,
    of_calls: Vec<Storage>,
    heap_bytes: u64,
    /// The function that is running, and how many calls are in progress. In a kernel, only recursive ones count.
    pub(crate) running: Option<Function>,
    pub(crate) depth: usize,
    host_calls: u64,
}

/// Where a frame notes the array that it has for one reservation: its position in the worker's list plus one, or zero.
type Room = u64;

fn message(number: u64) -> MessageId {
    MessageId::from_raw((number as u32).into())
}

impl Worker<'_> {
    /// # Safety
    /// The words must be what the function was compiled for.
    pub(crate) unsafe fn run(&mut self, function: Function, words: *mut u64) -> Result<(), Stop> {
        // SAFETY: the caller's promise.
        let status = descend(|| unsafe { function(std::ptr::from_mut(self).cast(), words) });
        if let Some(panic) = self.panic.take() {
            resume_unwind(panic);
        }
        self.own.clear();
        self.of_calls.clear();
        (self.heap_bytes, self.point) = (0, None);
        debug_assert_eq!(status == DONE, self.stop.is_none());
        self.stop.take().map_or(Ok(()), Err)
    }

    pub(crate) unsafe extern "C" fn fail(&mut self, number: u64, values: *const u64, count: usize) {
        // SAFETY: the code has just filled this part of its frame.
        let values = unsafe { std::slice::from_raw_parts(values, count) };
        self.stop = Some(Stop::Failed(message(number), values.into()));
    }

    pub(crate) extern "C" fn outside(&mut self, position: i64, length: u64) {
        self.stop = Some(Stop::Fault(BadAccess::Outside { position, length }));
    }

    pub(crate) extern "C" fn unwritten(&mut self, position: u64) {
        self.stop = Some(Stop::Fault(BadAccess::Unwritten { position }));
    }

    pub(crate) extern "C" fn trace(&mut self, number: u64, value: u64) {
        if self.traces.len() <= TRACES {
            self.traces.push((message(number), value));
        }
    }

    pub(crate) extern "C" fn note_point(&mut self, point: u64) {
        self.point = Some(point);
    }

    pub(crate) extern "C" fn observe(&mut self, buffer: u64, position: u64, writes: u64) -> u64 {
        let access = Access { buffer, position, point: self.point, writes: writes != 0 };
        let Some(Err(problem)) = self.observer.as_mut().map(|observer| observer(access)) else { return DONE };
        self.stop = Some(Stop::Fault(problem));
        STOPPED
    }

    /// The address of room for an array, or zero if there is none.
    pub(crate) extern "C" fn reserve(&mut self, room: &mut Room, count: u64, element: u64, how: u64) -> u64 {
        let has = |bit| how & bit != 0;
        let (element, tracks_writes) = (PrimType::ALL[element as usize], has(reservation::TRACKS_WRITES));
        let arrays = if has(reservation::IN_CALL) { &mut self.of_calls } else { &mut self.own };
        let held = room.checked_sub(1).map(|position| arrays[position as usize].capacity());
        let needed = Storage::bytes_for(element, count, tracks_writes);
        // An array that is too small is kept, since registers may still point into it. Doubling bounds that waste.
        if held.is_none_or(|held| held < needed) {
            let (ample, mut storage) =
                (count.max(2 * held.unwrap_or(0) / element.bytes() as u64), Storage::empty(tracks_writes));
            let bytes = Storage::bytes_for(element, ample, tracks_writes).saturating_add(BYTES_PER_ARRAY);
            if bytes > HEAP_BYTES.saturating_sub(self.heap_bytes)
                || storage.renew(element, ample, false).is_none()
            {
                self.stop = Some(Stop::Exhausted(count));
                return 0;
            }
            self.heap_bytes += storage.capacity() + BYTES_PER_ARRAY;
            arrays.push(storage);
            *room = arrays.len() as u64;
        }
        let storage = &mut arrays[*room as usize - 1];
        storage.renew(element, count, has(reservation::UNSPECIFIED)).expect("it has room");
        storage.span().address
    }

    /// Frees the arrays of calls, from this one on.
    pub(crate) extern "C" fn release(&mut self, first: usize) {
        for storage in self.of_calls.drain(first..) {
            self.heap_bytes -= storage.capacity() + BYTES_PER_ARRAY;
        }
    }

    /// Calls a function, or with none the one that is running. Going through here lets the stack grow.
    pub(crate) unsafe extern "C" fn call(
        &mut self,
        callee: Option<Function>,
        words: *mut u64,
        too_deep: u64,
        returns_arrays: u64,
    ) -> u64 {
        let levels = usize::from(too_deep != NO_MESSAGE);
        if levels > 0 && self.depth >= CALL_DEPTH_LIMIT {
            self.stop = Some(Stop::Failed(message(too_deep), Vec::new()));
            return STOPPED;
        }
        let (caller, arrays) = (self.running, self.of_calls.len());
        let callee = callee.or(caller).expect("only a function can call itself");
        (self.running, self.depth) = (Some(callee), self.depth + levels);
        // SAFETY: the calling code has laid out the callee's arguments, with room for its results.
        let status = descend(|| unsafe { callee(std::ptr::from_mut(self).cast(), words) });
        (self.running, self.depth) = (caller, self.depth - levels);
        if returns_arrays == 0 {
            self.release(arrays);
        }
        status
    }

    /// The same for a host function's family, in which every call counts towards the depth, as it does for the executor.
    pub(crate) unsafe extern "C" fn call_on_host(&mut self, words: *mut u64, too_deep: u64) -> u64 {
        self.host_calls += 1;
        if self.host_calls.is_multiple_of(POLL_EVERY) && self.step(None) == 0 {
            return STOPPED;
        }
        let uncounted = usize::from(too_deep == NO_MESSAGE);
        self.depth += uncounted;
        // SAFETY: the calling code has laid out the words. It has no arrays to release.
        let status = unsafe { self.call(None, words, too_deep, 1) };
        self.depth -= uncounted;
        status
    }

    /// Has the host run an instruction, or with none asks whether to go on. Gives the address of its scalars, or zero.
    pub(crate) extern "C" fn step(&mut self, instr: Option<&Instr<HostOp>>) -> u64 {
        let (host, registers) = self.host.as_mut().expect("a loop is run for a host");
        // A panic cannot unwind through native code.
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let goes_on = match instr {
                Some(instr) => host.step(instr),
                None => host.may_go_on(),
            };
            goes_on.then(|| host.scalars()[..*registers].as_mut_ptr() as u64)
        }));
        match outcome {
            Ok(Some(scalars)) => return scalars,
            Ok(None) => self.stop = Some(Stop::Asked),
            Err(panic) => self.panic = Some(panic),
        }
        0
    }
}
