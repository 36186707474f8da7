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

/// The elements that live buffers hold.
#[derive(Default)]
pub(super) struct Budget(Rc<Cell<u64>>);

#[derive(Clone)]
pub(crate) struct Buffer(Rc<Allocation>);

struct Allocation {
    memory: RefCell<Memory>,
    count: u64,
    in_use: Rc<Cell<u64>>,
}

impl Budget {
    pub fn allocate(&self, count: u64, unspecified: bool) -> Ran<Buffer> {
        let total = self
            .0
            .get()
            .checked_add(count)
            .filter(|&total| total <= CAPACITY)
            .ok_or_else(|| exhausted(count))?;
        let mut memory = Memory::default();
        memory.renew(count, unspecified)?;
        self.0.set(total);
        Ok(Buffer(Rc::new(Allocation { memory: memory.into(), count, in_use: self.0.clone() })))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.in_use.set(self.in_use.get() - self.count);
    }
}

impl Buffer {
    pub(super) fn memory(&self) -> RefMut<'_, Memory> {
        self.0.memory.borrow_mut()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}
