//! Memory for arrays.

use std::fmt;
use std::ops::Range;

use syncut_ir::{PrimType, Scalar};

/// The elements of an array, in the layout that they have on a card.
///
/// Storage that tracks writes also has a flag for each element. The flags lie before the elements in reverse order,
/// so that code finds an element's flag from the same address and position.
pub struct Storage {
    block: Block,
    element: PrimType,
    length: usize,
    tracks_writes: bool,
}

enum Block {
    Own(Vec<u64>),
    /// At this address.
    Foreign(usize),
}

/// Where the elements of some storage are, as long as that is neither renewed nor dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The address of the first.
    pub address: u64,
    pub(crate) length: u64,
}

/// An access that a GPU would get wrong in silence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum BadAccess {
    /// The position is not below the length.
    Outside { position: i64, length: u64 },
    /// Nothing has written the element.
    Unwritten { position: u64 },
    /// Another thread may touch the element at the same time.
    Race { position: u64 },
    /// Only one block has written its copy of the element.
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

impl Storage {
    /// No elements, and no room for any.
    pub fn empty(tracks_writes: bool) -> Self {
        Self { block: Block::Own(Vec::new()), element: PrimType::Unit, length: 0, tracks_writes }
    }

    /// Elements in memory of the caller's.
    ///
    /// # Safety
    /// The memory must be aligned, and valid for reads and writes while the storage exists.
    pub unsafe fn foreign(address: u64, element: PrimType, length: u64) -> Self {
        Self {
            block: Block::Foreign(address as usize),
            element,
            length: length as usize,
            tracks_writes: false,
        }
    }

    /// The bytes of its own that it holds.
    pub fn capacity(&self) -> u64 {
        match &self.block {
            Block::Own(words) => size_of_val(&words[..]) as u64,
            Block::Foreign(_) => 0,
        }
    }

    /// The capacity that so many elements need.
    pub fn bytes_for(element: PrimType, length: u64, tracks_writes: bool) -> u64 {
        let flags = if tracks_writes { length.saturating_add(16) } else { 0 };
        length.saturating_mul(element.bytes() as u64).saturating_add(flags)
    }

    /// Makes this a fresh array, in the same memory if that has room. If writes are tracked, `unspecified` elements are
    /// zeros that count as written. `None` if the host has no room, and then nothing has changed.
    pub fn renew(&mut self, element: PrimType, length: u64, unspecified: bool) -> Option<()> {
        let bytes = Self::bytes_for(element, length, self.tracks_writes);
        if bytes > self.capacity() || matches!(self.block, Block::Foreign(_)) {
            let words = usize::try_from(bytes.div_ceil(8)).ok()?;
            self.block = Block::Own(bytemuck::try_zeroed_vec(words).ok()?);
        }
        (self.element, self.length) = (element, length as usize);
        if self.tracks_writes {
            let (flags, elements) = self.parts();
            flags.fill(unspecified.into());
            if unspecified {
                elements.fill(0);
            }
        }
        Some(())
    }

    /// The flags, in reverse order, and the elements.
    fn parts(&mut self) -> (&mut [u8], &mut [u8]) {
        let bytes = self.length * self.element.bytes();
        match &mut self.block {
            Block::Own(words) => {
                let flags = if self.tracks_writes { self.length } else { 0 };
                let start = flags.next_multiple_of(16);
                let (before, after) = bytemuck::cast_slice_mut(words).split_at_mut(start);
                (&mut before[start - flags..], &mut after[..bytes])
            }
            Block::Foreign(address) => {
                // SAFETY: whoever made the storage vouched for this memory.
                (&mut [], unsafe { std::slice::from_raw_parts_mut(*address as *mut u8, bytes) })
            }
        }
    }

    /// [`Self::parts`], for some of the elements.
    fn range(&mut self, start: u64, count: usize) -> Result<(&mut [u8], &mut [u8]), BadAccess> {
        let (length, size) = (self.length, self.element.bytes());
        let end = (start as usize).checked_add(count).filter(|&end| end <= length);
        let Range { start, end } = start as usize
            ..end.ok_or(BadAccess::Outside { position: start as i64, length: length as u64 })?;
        let (flags, elements) = self.parts();
        let flags = if flags.is_empty() { flags } else { &mut flags[length - end..length - start] };
        Ok((flags, &mut elements[start * size..end * size]))
    }

    /// The number of elements.
    pub fn length(&self) -> u64 {
        self.length as u64
    }

    /// For native code to use.
    pub fn span(&mut self) -> Span {
        Span { address: self.parts().1.as_mut_ptr() as u64, length: self.length as u64 }
    }

    /// The elements in their little-endian form, written or not.
    pub fn elements(&mut self) -> &mut [u8] {
        self.parts().1
    }

    /// Makes every element zero.
    pub fn clear(&mut self) {
        let (flags, elements) = self.parts();
        flags.fill(1);
        elements.fill(0);
    }

    /// Takes elements in their little-endian form.
    ///
    /// # Errors
    /// If they do not fit.
    pub fn write(&mut self, start: u64, bytes: &[u8]) -> Result<(), BadAccess> {
        let (flags, elements) = self.range(start, bytes.len() / self.element.bytes())?;
        flags.fill(1);
        elements.copy_from_slice(bytes);
        Ok(())
    }

    /// Gives elements in their little-endian form.
    ///
    /// # Errors
    /// If one is not there, or is known not to have been written.
    pub fn read(&mut self, start: u64, into: &mut [u8]) -> Result<(), BadAccess> {
        let (flags, elements) = self.range(start, into.len() / self.element.bytes())?;
        if flags.contains(&0) {
            let written = flags.iter().rev().take_while(|&&flag| flag != 0).count();
            return Err(BadAccess::Unwritten { position: start + written as u64 });
        }
        into.copy_from_slice(elements);
        Ok(())
    }

    /// One element, as [`Scalar::bits`].
    ///
    /// # Errors
    /// As for [`Self::read`].
    pub fn load(&mut self, position: u64) -> Result<u64, BadAccess> {
        let mut word = [0; 8];
        self.read(position, &mut word[..self.element.bytes()])?;
        Ok(Scalar::from_bits(self.element, u64::from_le_bytes(word)).bits())
    }

    /// Takes elements, written or not, from other storage of the same kind.
    ///
    /// # Errors
    /// If they are not inside both.
    pub fn copy(&mut self, start: u64, other: &mut Self, from: u64, count: u64) -> Result<(), BadAccess> {
        let (to, from) = (self.range(start, count as usize)?, other.range(from, count as usize)?);
        to.0.copy_from_slice(from.0);
        to.1.copy_from_slice(from.1);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_keeps_which_elements_were_written() {
        let [mut to, mut from] = [5, 3].map(|length| {
            let mut storage = Storage::empty(true);
            storage.renew(PrimType::I16, length, false).unwrap();
            storage
        });
        from.write(0, &[7, 0, 255, 255]).unwrap();
        to.copy(1, &mut from, 0, 3).unwrap();
        assert_eq!([to.load(1), to.load(2)], [Ok(7), Ok(u64::MAX)]);
        assert_eq!(to.read(1, &mut [0; 8]), Err(BadAccess::Unwritten { position: 3 }));
        assert_eq!(to.load(0), Err(BadAccess::Unwritten { position: 0 }));
        assert_eq!(to.load(u64::MAX), Err(BadAccess::Outside { position: -1, length: 5 }));
        assert_eq!(to.renew(PrimType::F64, u64::MAX, false), None);
    }
}
