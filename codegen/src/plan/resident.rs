//! What keeps a loop's arrays on the chip, in a region that is tailored to its sizes.

use super::atom::Reg;
use super::device::Code;
use crate::target::Target;

/// Where the arrays of an allocation are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// In device memory.
    Device,
    /// Each block computes a copy of its own in shared memory, which then needs no grid barrier.
    Replicas,
    /// Each element is in the shared memory of the block whose thread has the point of that number. No other touches it.
    Owners,
    /// Each block of a small team has room for all elements, and is sent those that it reads.
    Mirrors(Readers),
}

impl Home {
    /// The shared memory that each of so many blocks needs for one array.
    pub(crate) fn chip_bytes(self, length: u64, element_bytes: u64, blocks: u64) -> u64 {
        let warp = Target::WARP as u64;
        let own = if self == Self::Owners { length.div_ceil(warp * blocks) * warp } else { length };
        (own * element_bytes).next_multiple_of(16)
    }
}

/// The blocks that read what one writes. Bit `i` stands for the block that is `i` further round the team.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Readers(pub u32);

impl Readers {
    /// Only the writer.
    pub const OWN: Self = Self(1);
}

/// How the points of a phase with constant sizes are dealt out, so that each has a place in its thread's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deal {
    /// How many points of a map or segments of a reduction each thread has a part in.
    pub rounds: i64,
    /// The threads that share a segment.
    pub lanes: i64,
    /// The elements that each of them has.
    pub each: i64,
    /// How many of those follow one another.
    pub run: i64,
}

/// The loads of a phase that give the same in every iteration of a loop. Their values wait in registers.
#[derive(Clone, Debug)]
pub struct Held {
    /// The registers that those loads set.
    pub loads: Vec<Reg>,
    /// Computes their values ahead of the loop, from the kernel's indices.
    pub code: Code,
    /// The region's registers that it reads.
    pub inputs: Vec<Reg>,
}
