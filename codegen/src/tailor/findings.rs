//! What tailoring has done with each loop, and why not more.

use std::fmt;

use syncut_ir::PrimType;

use crate::plan::{Atom, Home, Readers, Reg, Tiling};

/// A fact about one loop.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Finding {
    /// Each thread keeps the elements that it reads of an array in its registers.
    InRegisters(Named),
    /// An array is in shared memory.
    InSharedMemory(Named, Home),
    /// An array stays where it is.
    InDeviceMemory(Named, Obstacle),
    /// So many stages of each iteration run on tiles. If it `speculates`, they run ahead of the loop's test.
    Sweeps { tiling: Tiling, stages: usize, speculates: bool },
    /// Its iterations do not share a meeting.
    NoSweeps(Obstacle),
    /// Each block only waits for so many others.
    Neighbours(usize),
    /// All its phases fit one warp, which needs no barrier.
    OneWarp,
}

/// An array, as a register of the plan that holds it, its elements and their number.
#[derive(Clone, Copy, Debug)]
pub struct Named(pub(super) Reg, pub(super) PrimType, pub(super) Option<i64>);

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: [{}]{}",
            Atom::Reg(self.0),
            self.2.map_or(String::new(), |length| length.to_string()),
            self.1
        )
    }
}

/// Why an array does not stay on the chip, or iterations do not share a meeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message explains it")]
pub enum Obstacle {
    #[error("it has branches or loops between its kernels")]
    Control,
    #[error("its arrays are so small that each block computes them for itself")]
    Small,
    #[error("one of its kernels is no map and no reduction of a whole array")]
    Schedule,
    #[error("its arrays differ in size")]
    Sizes,
    #[error("a kernel writes other elements than its own of a new array")]
    InPlace,
    #[error("its scalar code reads an element of an array that is swept")]
    Element,
    #[error("a sweep needs a total, or a small array that the loop makes")]
    Total,
    #[error("a point reads further than its near neighbours")]
    Far,
    #[error("the values that are swept decide what a kernel reads, or how long it runs")]
    Data,
    #[error("no point reads its neighbours")]
    NoNeighbours,
    #[error("the halos are expected to cost more than they save")]
    NoGain,
    #[error("it may be updated by another name")]
    Aliased,
    #[error("it is updated atomically, or by a function")]
    Atomic,
    #[error("other blocks read too much of it")]
    Shared,
    #[error("shared memory has no room for it")]
    Room,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::InRegisters(array) => {
                write!(f, "`{array}` stays in the registers of the threads that read it")
            }
            Self::InSharedMemory(array, home) => {
                write!(f, "`{array}` stays in shared memory")?;
                match home {
                    Home::Owners => f.write_str(", each element with its own thread"),
                    Home::Mirrors(Readers(blocks @ 2..)) => {
                        write!(f, ", with each element in {} blocks", blocks.count_ones())
                    }
                    _ => Ok(()),
                }
            }
            Self::InDeviceMemory(array, why) => {
                write!(f, "`{array}` stays in device memory: {why}")
            }
            Self::Sweeps { ref tiling, stages, speculates } => {
                let axes = tiling.axes.iter().filter(|axis| axis.extent > 1);
                let sides = Vec::from_iter(axes.map(|axis| axis.side.to_string())).join(" by ");
                write!(
                    f,
                    "{} sweeps share a meeting, on tiles of {sides} cells",
                    tiling.depth * stages as i64
                )?;
                f.write_str(if speculates { ", and the loop's test is made afterwards" } else { "" })
            }
            Self::NoSweeps(why) => write!(f, "its iterations do not share a meeting: {why}"),
            Self::Neighbours(blocks) => write!(f, "each block waits only for {blocks} others"),
            Self::OneWarp => f.write_str("one warp runs it, with no barrier"),
        }
    }
}
