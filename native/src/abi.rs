//! What native code and the Rust around it agree on.
//!
//! Every function takes a worker and some words, and says whether it ran to its end. A scalar is one word, in the form
//! of `Scalar::bits`. A buffer is two: the address of its first element, and its length.

use std::ffi::c_void;

/// A function. It returns [`DONE`], or else the worker knows why it stopped.
pub(crate) type Function = unsafe extern "C" fn(worker: *mut c_void, words: *mut u64) -> u64;

pub(crate) const DONE: u64 = 0;
pub(crate) const STOPPED: u64 = 1;

/// In place of a message: the call is not a recursive one.
pub(crate) const NO_MESSAGE: u64 = u64::MAX;

/// The iterations or calls after which host code asks whether it may go on.
pub(crate) const POLL_EVERY: u64 = 4096;

/// The words that a kernel takes ahead of its parameters.
pub(crate) mod task {
    pub const START: usize = 0;
    pub const END: usize = 1;
    pub const SEGMENT: usize = 2;
    pub const TUPLES: usize = 3;
    pub const CARRY: usize = 4;
    pub const WORDS: usize = 5;
}

/// The words that a host function takes ahead of its arguments: which of its family it is, and the constants' address.
pub(crate) mod frame {
    pub const MEMBER: usize = 0;
    pub const CONSTANTS: usize = 1;
    pub const WORDS: usize = 2;
}

/// The bits that describe a reservation.
pub(crate) mod reservation {
    pub const TRACKS_WRITES: u64 = 1;
    pub const UNSPECIFIED: u64 = 2;
    pub const IN_CALL: u64 = 4;
}

/// What code looks for at each access. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checks {
    /// A position outside the buffer.
    Bounds,
    /// A read of an element that nothing has written. All storage must track its writes.
    Writes,
    /// Whatever the worker's observer looks for.
    Observed,
}

/// The share of a kernel's work that some code does. All but the first are steps of a reduction or scan in which
/// several threads share a segment. A tuple has a word for each scalar that the operator combines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// A range of the points, or of whole segments.
    Whole,
    /// The same while other threads run other ranges, so that updates of an element must be atomic.
    Concurrent,
    /// Combines a range of one segment's elements. A reduction gives a tuple with the total, and a scan one with
    /// each prefix.
    Fold,
    /// Replaces each tuple by its inclusive prefix. A reduction then stores the last.
    Merge,
    /// Stores a range of a scan's results: the carry, combined with each of the tuples from [`Self::Fold`].
    Spread,
}
