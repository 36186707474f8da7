//! The simulated device's memory: a word for each element, and whether it has been written.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt;
use std::rc::Rc;

use crate::error::{Ran, RunError};

/// The most elements in all live buffers together, which take about 9 GiB of the host's memory.
const CAPACITY: u64 = 1 << 30;

#[derive(Default)]
pub(super) struct Memory {
    pub cells: Vec<u64>,
    written: Vec<bool>,
}

/// An access that a GPU would get wrong in silence.
#[derive(Clone, Copy)]
pub(super) enum BadAccess {
    Outside { position: i64, length: usize },
    Unwritten { position: u64 },
    Race { position: u64 },
    Replica { position: u64 },
}

impl fmt::Display for BadAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outside { position, length } => {
                write!(f, "went out of bounds, to element {position} of {length}")
            }
            Self::Unwritten { position } => {
                write!(f, "read element {position} of a buffer before it was written")
            }
            Self::Race { position } => {
                write!(f, "lacks a barrier before it touches element {position} of a buffer")
            }
            Self::Replica { position } => {
                write!(f, "wrote element {position} of a replicated array in only one block")
            }
        }
    }
}

impl Memory {
    /// Makes this `count` elements that count as written only if they are `unspecified`.
    pub fn renew(&mut self, count: u64, unspecified: bool) -> Ran<()> {
        self.cells.clear();
        self.written.clear();
        let length = count as usize;
        if count > CAPACITY
            || self.cells.try_reserve_exact(length).is_err()
            || self.written.try_reserve_exact(length).is_err()
        {
            return Err(exhausted(count));
        }
        self.cells.resize(length, 0);
        self.written.resize(length, unspecified);
        Ok(())
    }

    #[inline(always)]
    pub fn load(&self, position: u64) -> Result<u64, BadAccess> {
        match (self.cells.get(position as usize), self.written.get(position as usize)) {
            (Some(&bits), Some(true)) => Ok(bits),
            (Some(_), _) => Err(BadAccess::Unwritten { position }),
            _ => Err(BadAccess::Outside { position: position as i64, length: self.cells.len() }),
        }
    }

    #[inline(always)]
    pub fn store(&mut self, position: u64, bits: u64) -> Result<(), BadAccess> {
        let length = self.cells.len();
        let place = self.cells.get_mut(position as usize).zip(self.written.get_mut(position as usize));
        let (cell, written) = place.ok_or(BadAccess::Outside { position: position as i64, length })?;
        (*cell, *written) = (bits, true);
        Ok(())
    }
}

fn exhausted(count: u64) -> RunError {
    RunError::OutOfMemory(format!("the simulated device has no room for an array of {count} elements"))
}

#[derive(Default)]
pub(super) struct Budget {
    /// The elements that live buffers hold.
    in_use: Rc<Cell<u64>>,
    made: u64,
}

#[derive(Clone)]
pub(crate) struct Buffer(Rc<Allocation>);

struct Allocation {
    memory: RefCell<Memory>,
    count: Cell<u64>,
    identity: Cell<Identity>,
    in_use: Rc<Cell<u64>>,
}

/// Which memory a buffer is.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub number: u64,
    /// Whether each block of a region has its own copy.
    pub is_replicated: bool,
}

impl Budget {
    pub fn allocate(&mut self, count: u64, unspecified: bool) -> Ran<Buffer> {
        self.made += 1;
        let identity = Identity { number: self.made, is_replicated: false }.into();
        let in_use = self.in_use.clone();
        let buffer =
            Buffer(Rc::new(Allocation { memory: RefCell::default(), count: 0.into(), identity, in_use }));
        buffer.renew(count, unspecified).map(|()| buffer)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.in_use.set(self.in_use.get() - self.count.get());
    }
}

impl Buffer {
    pub(super) fn memory(&self) -> RefMut<'_, Memory> {
        self.0.memory.borrow_mut()
    }

    /// Makes this a fresh array in the same memory, for every handle on it.
    pub(super) fn renew(&self, count: u64, unspecified: bool) -> Ran<()> {
        let others = self.0.in_use.get() - self.0.count.get();
        let total =
            others.checked_add(count).filter(|&total| total <= CAPACITY).ok_or_else(|| exhausted(count))?;
        self.memory().renew(count, unspecified)?;
        self.0.count.set(count);
        self.0.in_use.set(total);
        Ok(())
    }

    pub(super) fn identity(&self) -> Identity {
        self.0.identity.get()
    }

    pub(super) fn set_replicated(&self, is_replicated: bool) {
        self.0.identity.set(Identity { is_replicated, ..self.identity() });
    }

    /// Takes elements of another buffer, written or not.
    pub(super) fn fill_from(&self, other: &Self, start: usize) {
        let (mut to, from) = (self.memory(), other.memory());
        let range = start..start + to.cells.len();
        to.cells.copy_from_slice(&from.cells[range.clone()]);
        to.written.copy_from_slice(&from.written[range]);
    }

    pub(super) fn is_shared(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}
