//! Loads a plan's kernels: in their compact build at first, and in the general one when a launch needs that.
//!
//! Each is a module of its own, so that they compile side by side, and the cache keeps those that an edit has not changed.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use syncut_codegen::cuda::{Build, Compiled, abi, generate, generate_gather};
use syncut_codegen::plan::{Kernel, KernelId, Plan, Reg, Schedule, slot};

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
    pub fn new(module: Arc<Module>, kernel: &Kernel, facts: Compiled) -> RunResult<Arc<Self>> {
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

pub(super) struct Kernels {
    plan: Arc<Plan>,
    resources: Arc<Resources>,
    /// For each kernel, its builds.
    loaded: Vec<[Option<Arc<Loaded>>; 2]>,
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
