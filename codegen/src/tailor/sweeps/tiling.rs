//! Chooses the tiles of a stencil, and how many iterations share a meeting. Times are in cycles of a multiprocessor.

use syncut_ir::{Operator, PrimType};

use super::stages::Reach;
use crate::cuda::abi::WARP;
use crate::plan::{AXES, Axis, DeviceOp, Instr, Kernel, Plan, Region, Shape, Stage, StageKernel, Tiling};
use crate::tailor::Crew;
use crate::tailor::lattice::Lattice;

/// Each warp of a block finishes the total of one iteration.
const DEPTHS: [i64; 8] = [1, 2, 3, 4, 6, 8, 12, 16];
const ROWS: [i64; 10] = [1, 2, 3, 4, 5, 6, 8, 12, 16, 24];
/// The registers that a thread needs beside its cells.
const OTHER_REGISTERS: i64 = 40;
/// Tiles must be expected to take at most this share of the plain loop's time.
const GAIN: f64 = 0.9;
/// A wait for memory, and one for a block's threads and its shared memory.
const MEMORY_LATENCY: f64 = 700.0;
const STAGE_LATENCY: f64 = 90.0;
/// What a warp takes to share out its cells that need mending, and to mend them.
const MENDING: f64 = 600.0;
/// The bytes that a multiprocessor moves in a cycle while all do, from the cache and from device memory.
const BANDWIDTHS: [f64; 2] = [24.0, 12.0];

/// What the time of an iteration depends on.
pub(super) struct Demands<'a> {
    pub lattice: Lattice,
    pub reaches: &'a [Reach],
    /// The instructions that a warp issues for a cell of each stage, in the interior and elsewhere.
    pub work: Vec<[f64; 2]>,
    /// The cycles that mending saves a cell at an edge, on average over the stages.
    pub saved: f64,
    /// The bytes for each cell that a tile loads, stores, and keeps in registers at once.
    pub loaded: i64,
    pub stored: i64,
    pub kept: i64,
    /// The bytes for each cell that go through memory in every iteration, on tiles and in the plain loop.
    pub streamed: i64,
    pub plain: i64,
    /// The bytes of the widest field that is published, and those of a thread's totals in an iteration.
    pub widest: i64,
    pub totals: i64,
    pub most_depth: i64,
    /// The meetings that a run of sweeps needs.
    pub meetings: f64,
    pub speculates: bool,
}

/// About how many instructions a point issues. A branch counts as its longest arm.
pub(super) fn work(kernel: &Kernel) -> f64 {
    fn of(code: &[Instr<DeviceOp>]) -> f64 {
        let one = |instr: &Instr<DeviceOp>| match *instr {
            Instr::Compute { op, .. } if op.ty().is_float() => {
                let own = if op.is_library_function() {
                    16.0
                } else if op.operator() == Operator::FDiv {
                    8.0
                } else {
                    1.0
                };
                if op.ty() == PrimType::F64 { 2.0 * own } else { own }
            }
            Instr::Set { .. } => 0.0,
            Instr::Compute { .. } => 0.5,
            Instr::Op(_) => 2.0,
            _ => {
                let trips = if let Instr::For { count, .. } = instr {
                    count.known().unwrap_or(8) as f64
                } else {
                    1.0
                };
                2.0 + trips
                    * instr
                        .blocks()
                        .into_iter()
                        .map(|nested| syncut_ir::descend(|| of(nested)))
                        .fold(0.0, f64::max)
            }
        };
        code.iter().map(one).sum()
    }
    kernel.schedule.blocks().into_iter().map(|code| of(code)).sum()
}

/// The cycles by which a stage's general code is slower than the interior's, since each arm has arithmetic of its own and each
/// division is a branch.
pub(super) fn saved(plan: &Plan, stage: &Stage) -> f64 {
    let is_heavy = |instr: &&Instr<DeviceOp>| match instr {
        Instr::Compute { op, .. } => op.ty().is_float(),
        _ => instr.op().is_some(),
    };
    let heavy =
        |own: &StageKernel| plan.kernels[own.kernel].schedule.instrs().filter(is_heavy).count() as f64;
    5.0 * (heavy(&stage.general) - heavy(&stage.interior)) + 80.0 * stage.interior.quotients.len() as f64
}

fn meeting(shape: Shape) -> f64 {
    match shape {
        Shape::Block => 60.0,
        Shape::Cluster => 1000.0,
        Shape::Narrow => 1900.0,
        Shape::Wide | Shape::Graph => 2800.0,
    }
}

impl Demands<'_> {
    /// The best tiling, if it pays.
    pub fn tiling(&self, crew: &Crew) -> Option<Tiling> {
        let extents = self.lattice.extents;
        let along = (0..AXES).find(|&axis| !self.lattice.is_short(axis))?;
        let most_rows = (crew.registers(Region::THREADS) - OTHER_REGISTERS) * 4 / self.kept;
        let widths = |axis: usize| match axis <= along || self.lattice.is_short(axis) {
            true => vec![if axis == along { 1 } else { extents[axis] }],
            false => [8, 16, 24, 32, 40, 48, 64, 96, 128, 256].into_iter().chain([extents[axis]]).collect(),
        };
        let mut best = (GAIN * self.plain_time(crew), None);
        for (middle, inner) in
            widths(1).into_iter().flat_map(|middle| widths(2).into_iter().map(move |inner| (middle, inner)))
        {
            let mut sides = [widths(0)[0], middle, inner];
            let strips = Region::THREADS / sides.iter().product::<i64>();
            for (rows, depth) in ROWS.into_iter().flat_map(|rows| DEPTHS.map(|depth| (rows, depth))) {
                // Neighbouring threads must be in different banks.
                let is_spread = along + 1 < AXES || rows % 2 == 1;
                sides[along] = rows * strips;
                if strips > 0 && rows <= most_rows && depth <= self.most_depth && is_spread {
                    let tiling = self
                        .with(sides, along, rows, depth)
                        .filter(|tiling| tiling.shared_bytes <= crew.room);
                    let time = tiling.as_ref().map_or(f64::INFINITY, |tiling| self.time(tiling, crew));
                    best = if time < best.0 { (time, tiling) } else { best };
                }
            }
        }
        best.1
    }

    fn with(&self, sides: [i64; AXES], along: usize, rows: i64, depth: i64) -> Option<Tiling> {
        let margin = self.lattice.margin;
        let axis = |at: usize| {
            let (extent, wraps) =
                (self.lattice.extents[at], self.reaches.iter().any(|reach| reach.wraps[at]));
            if !wraps && sides[at] >= extent {
                let side = if at == along { (extent + rows - 1) / rows * rows } else { extent };
                return Some(Axis { extent, side, halo: 0, wraps });
            }
            let radii =
                self.reaches.iter().map(|reach| if wraps { reach.furthest[at] } else { reach.radius[at] });
            let axis = Axis { extent, side: sides[at], halo: depth * radii.sum::<i64>(), wraps };
            // What a margin reads inwards is then in the part of its tile that stays right.
            let inwards = self.reaches.iter().map(|reach| reach.furthest[at]).max()?;
            (axis.step() >= margin + inwards).then_some(axis)
        };
        let axes = [axis(0)?, axis(1)?, axis(2)?];
        let distance = |way: [i64; AXES]| ((way[0] * axes[1].side + way[1]) * axes[2].side + way[2]).abs();
        let pad = self.reaches.iter().flat_map(Reach::ways).map(distance).max()?;
        let mends = rows as f64 * self.saved > MENDING;
        let mut tiling =
            Tiling { axes, along, rows, depth, margin, mends, pad, planes: (0, 0), shared_bytes: 0 };
        let planes = self.reaches.iter().map(|reach| reach.published.len() as i64).max()?;
        tiling.planes = (planes, ((tiling.cells() + 2 * pad) * self.widest + 15) / 16 * 16);
        tiling.shared_bytes = 2 * planes * tiling.planes.1 + depth * Region::THREADS * self.totals;
        Some(tiling)
    }

    fn bandwidth(&self, crew: &Crew) -> f64 {
        let cells: i64 = self.lattice.extents.iter().product();
        BANDWIDTHS[usize::from(cells * (self.loaded + self.stored) > crew.cache_bytes / 2)]
    }

    fn plain_time(&self, crew: &Crew) -> f64 {
        let cells = self.lattice.extents.iter().product::<i64>() as f64 / crew.processors() as f64;
        let issued = cells / f64::from(4 * WARP) * self.work.iter().map(|work| 12.0 + work[1]).sum::<f64>();
        let meetings = self.reaches.iter().filter(|reach| !reach.published.is_empty()).count().max(1) as f64;
        let latency = meetings
            * (meeting(crew.shape) + if crew.shape == Shape::Block { STAGE_LATENCY } else { MEMORY_LATENCY });
        latency + issued.max(cells * self.plain as f64 / self.bandwidth(crew))
    }

    /// That of one iteration.
    fn time(&self, tiling: &Tiling, crew: &Crew) -> f64 {
        let (cells, depth, tiles) = (tiling.cells() as f64, tiling.depth as f64, tiling.tiles());
        let (waves, sharing) = (
            (tiles + crew.blocks - 1) / crew.blocks,
            (tiles.min(crew.blocks) + crew.processors() - 1) / crew.processors(),
        );
        let edges = if waves > 1 && tiling.has_interior() { 1.0 / waves as f64 } else { 1.0 };
        let (general, at_edge) =
            if tiling.mends { (0.0, MENDING) } else { (edges, tiling.rows as f64 * self.saved) };
        let per_thread =
            |work: &[f64; 2]| 2.0 + (work[0] + general * (work[1] - work[0])) * tiling.rows as f64 + 8.0;
        let warps = (cells / tiling.rows as f64 / f64::from(WARP)).ceil();
        let issued = depth * self.work.iter().map(per_thread).sum::<f64>() * (warps / 4.0).ceil();
        let latency =
            depth * self.work.iter().map(|work| STAGE_LATENCY + 3.0 * work[0] + edges * at_edge).sum::<f64>();
        let core = tiling.axes.iter().map(|axis| axis.step() as f64).product::<f64>();
        let bytes = cells * (self.loaded as f64 + depth * self.streamed as f64) + core * self.stored as f64;
        let moved = bytes / self.bandwidth(crew);
        // Two blocks on a multiprocessor hide each other's waits.
        let wave = (MEMORY_LATENCY + moved + latency + issued).max(sharing as f64 * moved.max(issued));
        let waste = if self.speculates { 1.0 + depth / 256.0 } else { 1.0 };
        waste * (waves as f64 * wave + self.meetings * meeting(crew.shape)) / depth
    }
}
