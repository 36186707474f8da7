//! Several sweeps over an array between two meetings, in a region that is tailored to its sizes.
//!
//! A block takes a tile with a halo around it, and keeps its cells in registers. Each sweep spoils the outermost cells that
//! are still right, so the halo is as deep as all the sweeps reach together.

use la_arena::{Arena, Idx};

use super::KernelId;
use super::atom::{Atom, Reg};
use super::instr::{Block, Nesting};

/// A run of sweeps of a region.
pub type StencilId = Idx<Stencil>;

/// The most dimensions of a stencil. One with fewer starts with axes of a single cell.
pub const AXES: usize = 3;
/// A number for each axis, from the outermost.
pub type Vector = [i64; AXES];

/// Runs some iterations of a loop on tiles, and then has the team meet. It changes none of its inputs.
#[derive(Clone, Debug)]
pub struct Stencil {
    /// How the points are shared out.
    pub tiling: Tiling,
    /// One iteration. What it sets is private to a tile, where a buffer register stands for a field of cells.
    pub code: Block<StencilOp>,
    /// Its kernels.
    pub stages: Arena<Stage>,
    /// The most iterations, which are no more than the tiling's depth.
    pub limit: Atom,
    /// They also end when this register of the code is false.
    pub condition: Option<Reg>,
    /// The registers of the code that start with a value, and the region's registers that have it.
    pub inputs: Vec<(Reg, Reg)>,
    /// The fields that are wanted afterwards, and the region's buffers that get them.
    pub outputs: Vec<(Reg, Reg)>,
    /// All the fields.
    pub fields: Vec<Reg>,
    /// The other registers of the region that the code reads.
    pub uniforms: Vec<Reg>,
    /// Gets whether no check has failed, if there are any. Such a failure is not reported, since it may be in an iteration
    /// that the loop never comes to.
    pub passed: Option<Reg>,
}

/// An operation of a stencil's code.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum StencilOp {
    /// Fetches one element of an array that stays as it is.
    Load { dst: Reg, buffer: Reg, position: Atom },
    /// Computes every cell of the tile.
    Run(Idx<Stage>),
}

impl Nesting for StencilOp {
    fn body(&self) -> Option<&Block<Self>> {
        None
    }

    fn body_mut(&mut self) -> Option<&mut Block<Self>> {
        None
    }
}

/// A map, or a reduction in any order that stores the total of each iteration at that iteration's number.
#[derive(Clone, Debug)]
pub struct Stage {
    /// For tiles that touch no edge of the array.
    pub interior: StageKernel,
    /// For any tile.
    pub general: StageKernel,
    /// The fields whose neighbouring cells it reads. They pass through shared memory.
    pub published: Vec<Reg>,
    /// The buffers that get an element for each point in each iteration: the terms of a sum whose order is fixed.
    pub terms: Vec<Reg>,
}

/// A stage's code for some tiles.
#[derive(Clone, Debug)]
pub struct StageKernel {
    /// The code.
    pub kernel: KernelId,
    /// Each load from a field, by the register that it sets, with the way to its cell if that is the same from all cells.
    pub reads: Vec<(Reg, Option<Vector>)>,
    /// The registers whose quotients may be wrong for extreme operands, if their cells are then mended.
    pub quotients: Vec<Reg>,
}

/// How an array is cut into tiles.
#[derive(Clone, Debug)]
pub struct Tiling {
    /// The axes, from the outermost.
    pub axes: [Axis; AXES],
    /// The axis along which each thread has several cells.
    pub along: usize,
    /// How many.
    pub rows: i64,
    /// The most iterations between two meetings.
    pub depth: i64,
    /// The cells at each end of an axis that a tile must not have to count as interior.
    pub margin: i64,
    /// Whether every cell runs the interior's code, and those for which that is wrong are mended afterwards.
    pub mends: bool,
    /// How far outside a tile, in the order of its cells, its outermost may read.
    pub pad: i64,
    /// The most fields that a stage publishes, and the bytes of shared memory for each.
    pub planes: (i64, i64),
    /// All the shared memory that it needs.
    pub shared_bytes: i64,
}

/// One dimension of a tiling.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// The cells of the array.
    pub extent: i64,
    /// Those of a tile, with its halo.
    pub side: i64,
    /// Those of the halo at each end. A tile has none where the array ends, unless that wraps.
    pub halo: i64,
    /// Whether the cells at one end read those at the other.
    pub wraps: bool,
}

impl Axis {
    /// How far each tile starts from the one before.
    pub fn step(self) -> i64 {
        self.side - 2 * self.halo
    }

    /// How many tiles there are.
    pub fn tiles(self) -> i64 {
        let covering = |cells: i64| (cells.max(0) + self.step() - 1) / self.step();
        if self.wraps { covering(self.extent) } else { 1 + covering(self.extent - self.side) }
    }

    /// Whether one of them is clear of both margins. An axis that is all margin does not count.
    pub fn has_interior(self, margin: i64) -> bool {
        let first = if self.wraps { -self.halo } else { 0 };
        let start = first + (margin - first + self.step() - 1) / self.step() * self.step();
        self.extent <= 2 * margin + 1 || start + self.side <= self.extent - margin
    }
}

impl Tiling {
    /// How many tiles there are.
    pub fn tiles(&self) -> i64 {
        self.axes.iter().map(|axis| axis.tiles()).product()
    }

    /// The cells of a tile.
    pub fn cells(&self) -> i64 {
        self.axes.iter().map(|axis| axis.side).product()
    }

    /// Whether some tile touches no edge.
    pub fn has_interior(&self) -> bool {
        self.axes.iter().all(|axis| axis.has_interior(self.margin))
    }
}
