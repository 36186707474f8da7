//! Tailors a region to the sizes of its visits, and to one team.
//!
//! These passes work on a copy of the plan when a specialised build is made, since what fits a chip depends on the sizes. The
//! result has the inputs, the outputs and the bits of the original. It cannot hand back.

mod affine;
mod findings;
mod fold;
mod held;
mod known;
mod lattice;
mod residents;
mod sweeps;
mod touches;

use la_arena::Arena;
use syncut_ir::{Operator, Origin, Scalar, descend};

use crate::cuda::abi::{self, WARP};
use crate::cuda::{self, CompiledRegion, Variant, block_threads};
use crate::passes::regions::{Memory, RESERVED_SHARED_BYTES, arrange, shared_bytes};
use crate::plan::{
    Allocation, Atom, Block, Checkpoint, CheckpointId, DeviceOp, Home, Instr, Kernel, LoopId, Phase, PhaseId,
    Plan, Reg, RegType, Region, RegionId, RegionOp, Schedule, Shape, Supply, Team, edit_ops, ids,
};
pub use findings::{Finding, Named, Obstacle};
use known::Known;

/// The most that is replicated of the arrays that loops only read.
const REPLICA_BYTES: i64 = 8 * 1024;

/// A region for one team and one set of sizes.
pub struct Tailored {
    /// It has that region alone, and its kernels.
    pub plan: Plan,
    /// The threads in each block.
    pub threads: u32,
    /// All its buffers in device memory.
    pub supply: Supply,
    /// What has become of its loops.
    pub findings: Vec<(LoopId, Finding)>,
}

/// The blocks that run the region.
#[derive(Clone, Copy)]
pub(crate) struct Crew {
    shape: Shape,
    blocks: i64,
    /// The shared memory that each has left.
    room: i64,
    block_registers: i64,
    cache_bytes: i64,
}

impl Crew {
    fn processors(&self) -> i64 {
        (self.blocks / i64::from(self.shape.blocks_per_processor())).max(1)
    }

    /// Those of each thread, if a block has so many.
    fn registers(&self, threads: i64) -> i64 {
        (self.block_registers / i64::from(self.shape.blocks_per_processor()) / threads).min(255)
    }

    /// How much further round the team the blocks are that have the points so far past a block's own.
    fn blocks_at(&self, shift: i64) -> [i64; 2] {
        let warp = i64::from(WARP);
        [shift, shift + warp - 1].map(|point| point.div_euclid(warp).rem_euclid(self.blocks))
    }

    fn chip_bytes(&self, home: Home, length: i64, element_bytes: i64) -> i64 {
        home.chip_bytes(length as u64, element_bytes as u64, self.blocks as u64) as i64
    }
}

struct Tailor {
    plan: Plan,
    region: Region,
    known: Known,
    crew: Crew,
    threads: i64,
    replica_room: i64,
    findings: Vec<(LoopId, Finding)>,
}

/// The source for one region, which is tailored if it can be.
pub fn generate_region(plan: &Plan, variant: &Variant) -> (String, CompiledRegion) {
    let Some(Tailored { plan, threads, supply, findings }) = Tailored::new(plan, variant) else {
        return cuda::generate_region(plan, variant, None);
    };
    for (id, finding) in findings {
        log::debug!("{id:?} in a {:?}: {finding}", variant.style.shape);
    }
    let whole = Variant::whole(&plan, RegionId::from_raw(0.into()), variant.style);
    let own = Variant {
        supplied: supply.buffers.keys().copied().collect(),
        constants: variant.constants.clone(),
        ..whole
    };
    let (source, facts) = cuda::generate_region(&plan, &own, Some(threads));
    (source, CompiledRegion { supply: Some(supply.into()), ..facts })
}

impl Tailored {
    /// `None` unless the variant is specialised so far that all its arrays have constant sizes. A contraction has the shared
    /// memory to itself, and takes far longer than a meeting.
    pub fn new(original: &Plan, variant: &Variant) -> Option<Self> {
        let (constants, shape) =
            (variant.constants.as_ref().filter(|_| variant.can_be_tailored())?, variant.style.shape);
        let kernel =
            |&phase: &PhaseId| &original.kernels[original.regions[variant.region].phases[phase].kernel];
        if variant.reached.iter().any(|phase| kernel(phase).matrices().is_some()) {
            return None;
        }
        let (mut plan, mut region) = (original.clone(), original.regions[variant.region].clone());
        let (blocks, inputs) = (constants.blocks as i64, region.inputs.clone());
        let given =
            Vec::from_iter(constants.inputs.iter().copied().chain([(region.blocks, Scalar::from(blocks))]));
        let known = fold::run(&mut plan, &mut region, &variant.reached, &given)?;
        let crate::Target { block_registers, cache_bytes, chip_bytes, .. } = plan.target;
        let crew = Crew { shape, blocks, room: 0, block_registers, cache_bytes };
        let mut tailor = Tailor {
            plan,
            region,
            known,
            crew,
            threads: Region::THREADS,
            replica_room: 0,
            findings: Vec::new(),
        };
        let room = chip_bytes / i64::from(shape.blocks_per_processor()) - RESERVED_SHARED_BYTES;

        tailor.arrange();
        tailor.drop_barriers();
        tailor.crew.room = room - tailor.static_bytes();
        tailor.tile();

        let memory = tailor.arrange();
        tailor.drop_barriers();
        tailor.region.allocations.values_mut().for_each(|array| array.is_settled = true);
        tailor.threads =
            block_threads(&tailor.plan, &tailor.region, shape, ids(&tailor.region.phases)).into();
        tailor.crew.room = room - tailor.static_bytes() - tailor.region.passing_bytes(&tailor.plan);
        tailor.replica_room = REPLICA_BYTES
            .min(tailor.crew.room)
            .min(tailor.plan.target.shared_bytes - RESERVED_SHARED_BYTES - tailor.static_bytes());
        tailor.settle_residents(&memory);

        let memory = tailor.arrange();
        if shape.team() == Team::Grid {
            let mut body = std::mem::take(&mut tailor.region.body);
            sweeps::meet_neighbours(&mut tailor, &memory, &mut body);
            tailor.region.body = body;
        }
        tailor.region.inputs = inputs;
        tailor.finish()
    }
}

impl Tailor {
    fn named(&self, buffer: Reg) -> Named {
        Named(buffer, self.plan.registers[buffer].element(), self.known.integer(buffer))
    }

    fn static_bytes(&self) -> i64 {
        shared_bytes(&self.region, &self.plan) as i64
    }

    fn drop_barriers(&mut self) {
        fn drop_in(code: &mut Block<RegionOp>) {
            code.retain(|instr| !matches!(instr, Instr::Op(RegionOp::Barrier(_) | RegionOp::AllReduce(_))));
            code.iter_mut().flat_map(Instr::blocks_mut).for_each(|nested| descend(|| drop_in(nested)));
        }
        drop_in(&mut self.region.body);
    }

    /// Gives each phase, allocation and checkpoint in the code an id of its own, and then places barriers.
    fn arrange(&mut self) -> Memory {
        let Region { body, allocations, phases, checkpoints, .. } = &mut self.region;
        let (old_allocations, old_phases) = (std::mem::take(allocations), std::mem::take(phases));
        *checkpoints = Arena::new();
        let mut numbers = rustc_hash::FxHashMap::default();
        edit_ops(body, &mut |op| {
            if let RegionOp::Alloc(checkpoint, _) | RegionOp::Pause(checkpoint) = op {
                *checkpoint = checkpoints.alloc(Checkpoint::default());
            }
            match op {
                RegionOp::Alloc(_, made) => {
                    made.iter_mut().for_each(|id| *id = allocations.alloc(old_allocations[*id].clone()))
                }
                RegionOp::Run(id) => {
                    let new = phases.alloc(Phase { is_independent: true, ..old_phases[*id].clone() });
                    numbers.insert(std::mem::replace(id, new), new);
                }
                _ => {}
            }
        });
        edit_ops(body, &mut |op| {
            if let RegionOp::Hold(id) = op {
                *id = numbers[id];
            }
        });
        arrange(&mut self.region, &self.plan)
    }

    fn finish(mut self) -> Option<Tailored> {
        let (plan, region) = (&self.plan, &self.region);
        let bytes = |array: &Allocation| {
            let bytes =
                array.known_count()?.checked_mul(plan.registers[array.dst].element().bytes() as u64)?;
            (bytes < abi::COMPACT_LIMIT).then(|| bytes.max(1).next_multiple_of(abi::ARENA_ALIGNMENT))
        };
        let in_memory = region.allocations.iter().filter(|(_, array)| array.home == Home::Device);
        let supply = Supply::new(
            plan,
            region,
            in_memory.map(|(id, array)| Some((id, bytes(array)?))).collect::<Option<_>>()?,
        );
        let words = abi::Visit::default().words().count()
            + region.inputs.len()
            + supply.buffers.values().map(Vec::len).sum::<usize>();
        if 8 * words as i64 > plan.target.parameter_bytes
            || self.static_bytes() + RESERVED_SHARED_BYTES > plan.target.shared_bytes
        {
            return None;
        }
        if self.crew.blocks * self.threads == i64::from(WARP) {
            self.findings.extend(region.loops.iter().map(|&id| (id, Finding::OneWarp)));
        }
        self.plan.regions = Arena::from_iter([self.region]);
        Some(Tailored { plan: self.plan, threads: self.threads as u32, supply, findings: self.findings })
    }

    /// Its checkpoint is only numbered when the region is arranged.
    fn allocate(&mut self, dst: Reg, length: i64, home: Home, code: &mut Block<RegionOp>) {
        let array =
            Allocation { home, is_settled: true, ..Allocation::new(dst, vec![Atom::index(length)], true) };
        code.push(Instr::Op(RegionOp::Alloc(
            CheckpointId::from_raw(0.into()),
            vec![self.region.allocations.alloc(array)],
        )));
    }

    fn looping(&self, id: LoopId, condition: Reg, mut body: Block<RegionOp>) -> Instr<RegionOp> {
        body.insert(0, Instr::Op(RegionOp::Pause(CheckpointId::from_raw(0.into()))));
        Instr::While { id, condition: condition.into(), body }
    }

    fn launch(&mut self, kernel: Kernel, code: &mut Block<RegionOp>) -> PhaseId {
        let phase = self.region.phases.alloc(Phase::new(self.plan.add_kernel(kernel)));
        code.push(Instr::Op(RegionOp::Run(phase)));
        phase
    }

    /// Fills so many elements of a buffer from a position in another.
    fn copy(
        &mut self,
        (to, length): (Reg, i64),
        (from, start): (Reg, Atom),
        origin: Origin,
        code: &mut Block<RegionOp>,
    ) -> PhaseId {
        let (index, mut body) = (self.plan.like(Atom::ZERO), Block::new());
        let value = self.plan.registers.alloc(RegType::Scalar(self.plan.registers[to].element()));
        let position = if start == Atom::ZERO {
            index
        } else {
            self.plan.compute(Operator::AddNoWrap, &[start, index.into()], &mut body)
        };
        body.push(Instr::Op(DeviceOp::Load { dst: value, buffer: from, position: position.into() }));
        body.push(Instr::Op(DeviceOp::Store { buffer: to, position: index.into(), value: value.into() }));
        self.launch(
            Kernel::new("copy", origin, Schedule::Threads { index, count: Atom::index(length), body }),
            code,
        )
    }
}
