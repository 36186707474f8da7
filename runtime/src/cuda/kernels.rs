//! Loads a plan's kernels: in their compact build at first, and in the general one when a launch needs that. A
//! kernel whose sizes stay the same also gets a build that is specialised for them.
//!
//! Each is a module of its own, so that they compile side by side, and the cache keeps those that an edit has not changed.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use syncut_codegen::cuda::{Build, Compiled, abi, generate, generate_gather};
use syncut_codegen::plan::{Kernel, KernelId, Plan, Reg, Schedule, slot};
use syncut_ir::{Scalar, SideTable};

use super::background::Job;
use super::compiler::on_all_cores;
use super::geometry::{BLOCKS_PER_PROCESSOR, Geometry};
use super::pool::Buffer;
use super::resources::Resources;
use crate::device::Registers;
use crate::driver::{Grid, Module};
use crate::error::RunResult;

/// One build of a kernel.
pub(super) struct Loaded {
    module: Arc<Module>,
    pub facts: Compiled,
    /// How many of its blocks one multiprocessor holds. At block level that depends on the launch, and this is a guess.
    pub occupancy: u64,
}

impl Loaded {
    fn new(module: Arc<Module>, kernel: &Kernel, facts: Compiled) -> RunResult<Arc<Self>> {
        let occupancy = match kernel.schedule {
            Schedule::Blocks { .. } => BLOCKS_PER_PROCESSOR,
            _ => module.resident_blocks(0, abi::THREADS, 0)?.into(),
        };
        Ok(Arc::new(Self { module, facts, occupancy }))
    }

    pub fn launch(&self, grid: Grid, words: &mut [u64]) -> RunResult<()> {
        self.module.launch(0, grid, words)
    }
}

/// Whether a launch is all that [`Build::Compact`] assumes.
pub(super) fn fits_compact_build(
    plan: &Plan,
    kernel: &Kernel,
    facts: &Compiled,
    shape: &Geometry,
    registers: &Registers<Buffer>,
) -> bool {
    let buffers = kernel.params.iter().filter(|&&param| plan.is_buffer(param));
    let lengths = buffers
        .map(|&param| registers.buffer(param).bytes() / plan.registers[param].element().bytes() as u64);
    let mut sizes =
        lengths.chain(facts.counts.iter().map(|&count| registers.size(count))).chain([shape.scratch_bytes]);
    let address = |&param: &Reg| registers.buffer(param).address();
    let is_written = |param: &Reg| facts.written.iter().any(|other| address(other) == address(param));
    !shape.spills && sizes.all(|size| size <= abi::COMPACT_LIMIT) && !facts.read_only.iter().any(is_written)
}

/// A compact build that takes some registers to be constants.
struct Specialised {
    constants: Vec<(Reg, Scalar)>,
    /// Until it is done, with the time of its start. If it fails, the other builds serve.
    compiling: Option<(Job, Compiled, Instant)>,
    loaded: Option<Arc<Loaded>>,
}

pub(super) struct Kernels {
    plan: Arc<Plan>,
    resources: Arc<Resources>,
    /// For each kernel, its builds.
    loaded: Vec<[Option<Arc<Loaded>>; 2]>,
    specialised: SideTable<KernelId, Specialised>,
    retired: Vec<Arc<Loaded>>,
    /// The kernel that transfers several scalars.
    gather: Option<Module>,
    pub loading_time: Duration,
}

impl Kernels {
    pub fn new(plan: &Arc<Plan>, resources: &Arc<Resources>) -> Self {
        Self {
            loaded: vec![[None, None]; plan.kernels.len()],
            plan: plan.clone(),
            resources: resources.clone(),
            specialised: SideTable::default(),
            retired: Vec::new(),
            gather: None,
            loading_time: Duration::ZERO,
        }
    }

    pub fn has(&self, id: KernelId, build: Build) -> bool {
        self.loaded[slot(id)][build as usize].is_some()
    }

    pub fn get(&mut self, id: KernelId, build: Build) -> RunResult<Arc<Loaded>> {
        loop {
            if let Some(loaded) = &self.loaded[slot(id)][build as usize] {
                return Ok(loaded.clone());
            }
            self.load(&[id], build)?;
        }
    }

    /// The best compact build for a launch.
    pub fn best(&mut self, id: KernelId, registers: &Registers<Buffer>) -> RunResult<Arc<Loaded>> {
        self.finish(id, Duration::ZERO);
        if let Some(Specialised { constants, loaded: Some(loaded), .. }) = self.specialised.get(id)
            && constants.iter().all(|&(reg, value)| registers.bits(reg.into()) == value.bits())
        {
            return Ok(loaded.clone());
        }
        self.get(id, Build::Compact)
    }

    /// This replaces the kernel's last specialised build. A program with a bundle must not need NVRTC.
    pub fn specialise(&mut self, id: KernelId, constants: &[(Reg, Scalar)]) {
        if self.resources.compiler.has_bundle() {
            return;
        }
        let start = Instant::now();
        let (source, facts) =
            generate(&self.plan, &self.plan.kernels[id].specialised(constants), Build::Compact);
        let compiling = self.resources.compiler.start(source).ok().map(|job| (job, facts, start));
        let own = Specialised { constants: constants.into(), compiling, loaded: None };
        // Launches of the old one may still be on their way.
        self.retired.extend(self.specialised.insert(id, own).and_then(|old| old.loaded));
        self.loading_time += start.elapsed();
    }

    /// Waits for each specialised build until it has been compiling for this long, and says whether all are done.
    pub fn await_all(&mut self, patience: Duration) -> bool {
        let ids: Vec<_> = self.specialised.iter().map(|(id, _)| id).collect();
        ids.into_iter().filter(|&id| !self.finish(id, patience)).count() == 0
    }

    fn finish(&mut self, id: KernelId, patience: Duration) -> bool {
        let Some(own) = self.specialised.get_mut(id) else { return true };
        let Some((job, facts, began)) = &own.compiling else { return true };
        let start = Instant::now();
        if let Some(image) = job.finish(patience.saturating_sub(start - *began)) {
            let module = image.and_then(|image| Module::load(&self.resources.gpu, &image, &[&facts.name]));
            own.loaded = module
                .and_then(|module| Loaded::new(module.into(), &self.plan.kernels[id], facts.clone()))
                .ok();
            own.compiling = None;
        }
        self.loading_time += start.elapsed();
        own.compiling.is_none()
    }

    pub fn gather(&mut self) -> RunResult<&Module> {
        let gather = match self.gather.take() {
            Some(gather) => gather,
            None => {
                let (start, gather) =
                    (Instant::now(), self.resources.load(&generate_gather(), &[abi::GATHER])?);
                self.loading_time += start.elapsed();
                gather
            }
        };
        Ok(self.gather.insert(gather))
    }

    /// Loads those that have not been. Kernels with the same code share a module.
    pub fn load(&mut self, ids: &[KernelId], build: Build) -> RunResult<()> {
        let (start, mut by_source) = (Instant::now(), FxHashMap::<_, Vec<_>>::default());
        for &id in ids.iter().filter(|&&id| !self.has(id, build)) {
            let (source, facts) = generate(&self.plan, &self.plan.kernels[id], build);
            by_source.entry(source).or_default().push((id, facts));
        }
        // The longest go first, so that the cores end together.
        let mut units = Vec::from_iter(by_source);
        units.sort_by_key(|(source, _)| Reverse(source.len()));
        let Resources { compiler, gpu, .. } = &*self.resources;
        let images = on_all_cores(&units, |(source, _)| compiler.image(source));
        for ((_, kernels), image) in units.into_iter().zip(images) {
            let module = Arc::new(Module::load(gpu, &image?, &[&kernels[0].1.name])?);
            for (id, facts) in kernels {
                self.loaded[slot(id)][build as usize] =
                    Some(Loaded::new(module.clone(), &self.plan.kernels[id], facts)?);
            }
        }
        self.loading_time += start.elapsed();
        Ok(())
    }
}
