//! Compiles and loads the builds of regions, each with only the phases that its visits can reach.
//!
//! A region takes far longer to compile than its kernels do, and many runs never enter it. So that waits until it is
//! asked for, and can go on in the background.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use syncut_codegen::cuda::{Build, CompiledRegion, Constants, Style, Variant, abi, generate_region};
use syncut_codegen::plan::{Plan, Region, Shape};

use super::background::Job;
use super::graph::Graph;
use super::pool::Buffer;
use super::resources::Resources;
use crate::device::Entry;
use crate::driver::{Gpu, Grid, HostWords, Module};
use crate::error::{RunError, RunResult};
use crate::nvrtc::{ASYNC_STORES, CLUSTERS, CONDITIONAL_NODES};

/// The most blocks of a region's size in a grid.
pub(super) fn blocks(gpu: &Gpu, shape: Shape) -> u64 {
    let resident = gpu.card.processors * u64::from(shape.blocks_per_processor());
    match shape {
        Shape::Block => 1,
        Shape::Cluster => abi::SMALL_TEAM.into(),
        // One block must be able to combine them.
        Shape::Narrow | Shape::Wide => resident.min(Region::THREADS as u64),
        Shape::Graph => resident,
    }
}

pub(super) fn grid_blocks(resources: &Resources, shape: Shape) -> Result<u64, &'static str> {
    let card = &resources.gpu.card;
    match shape {
        Shape::Cluster if card.architecture < CLUSTERS => Err("the card has no clusters"),
        Shape::Cluster if !resources.compiler.is_at_least(ASYNC_STORES) => Err("NVRTC is older than 12.1"),
        Shape::Narrow | Shape::Wide if !card.cooperates => Err("the card has no cooperative launch"),
        Shape::Graph if card.driver < CONDITIONAL_NODES => Err("the driver is older than CUDA 12.4"),
        Shape::Graph if !resources.compiler.is_at_least(CONDITIONAL_NODES) => Err("NVRTC is older than 12.4"),
        _ => Ok(blocks(&resources.gpu, shape)),
    }
}

/// The builds of a region that a bundle has for a shape: the usual one, and one that serves any visit.
pub(crate) fn bundled_styles(shape: Shape) -> [Style; 2] {
    [Style::new(shape, Build::Compact, false), Style::new(shape, Build::General, true)]
}

pub(super) struct Loaded {
    /// With the state that its nodes share. It is first, so that it is dropped before its kernels.
    pub graph: Option<(Graph, Buffer)>,
    pub module: Module,
    pub facts: CompiledRegion,
    /// The blocks of a persistent kernel.
    pub blocks: u32,
}

enum Progress {
    /// Neither a bundle nor the cache had it.
    Missing,
    Compiling(Job, CompiledRegion, Instant),
    /// A failure is kept too.
    Done(RunResult<Arc<Loaded>>),
}

pub(super) struct Variants {
    plan: Arc<Plan>,
    resources: Arc<Resources>,
    known: FxHashMap<Variant, Progress>,
    /// The most blocks that a cluster can have, as far as that is known. Only a loaded kernel can tell.
    cluster_blocks: u64,
    /// Where a graph finds its parameters.
    pub entry: HostWords,
    pub loading_time: Duration,
}

impl Variants {
    pub fn new(plan: &Arc<Plan>, resources: &Arc<Resources>) -> RunResult<Self> {
        let entry = HostWords::new(&resources.gpu, plan.target.parameter_bytes as usize / 8)?;
        let ((known, loading_time), cluster_blocks) =
            (Default::default(), blocks(&resources.gpu, Shape::Cluster));
        Ok(Self {
            plan: plan.clone(),
            resources: resources.clone(),
            known,
            cluster_blocks,
            entry,
            loading_time,
        })
    }

    /// `largest_part` is the most bytes that the visit has been given in one piece since its start.
    fn variant_for(&self, entry: &Entry, largest_part: u64, is_resuming: bool) -> Variant {
        let region = &self.plan.regions[entry.region];
        let mut room = self.plan.target.parameter_bytes as usize / 8
            - abi::Visit::default().words().count()
            - region.inputs.len();
        let mut supplied = Vec::new();
        for (&id, own) in &entry.supply.buffers {
            if own.len() <= room {
                supplied.push(id);
                room -= own.len();
            }
        }
        let sizes = [entry.longest, largest_part, entry.rest_beside(&supplied)];
        let is_short = sizes.iter().chain(&entry.supply.sizes).all(|&size| size < abi::COMPACT_LIMIT);
        let build = if is_short { Build::Compact } else { Build::General };
        let style =
            Style::new(entry.shape, build, is_resuming || entry.limit.is_some() || entry.start.is_some());
        let mut variant = Variant {
            region: entry.region,
            reached: entry.reached.clone(),
            style,
            supplied,
            constants: None,
        };
        // A second build of so large a region would keep the host waiting for long.
        variant.style.resumes |= entry.may_outgrow && variant.calls_phases();
        variant
    }

    /// A graph has its registers in memory, and phases that are called take theirs as parameters.
    fn specialised(&self, entry: &Entry, variant: &Variant) -> Option<Variant> {
        let inputs =
            entry.constants.clone().filter(|_| entry.shape != Shape::Graph && !variant.calls_phases())?;
        let blocks = if entry.shape == Shape::Cluster {
            self.cluster_blocks
        } else {
            blocks(&self.resources.gpu, entry.shape)
        };
        let constants = Constants { blocks, inputs };
        Some(Variant { constants: Some(constants), ..variant.clone() })
    }

    /// A program with a bundle must not need NVRTC.
    pub fn specialise(&mut self, entry: &Entry) -> Option<bool> {
        if self.resources.compiler.has_bundle() {
            return None;
        }
        let variant = self.specialised(entry, &self.variant_for(entry, 0, false))?;
        let is_done = self.advance(&variant, true, Duration::ZERO);
        (!matches!(self.known.get(&variant), Some(Progress::Done(Err(_))))).then_some(is_done)
    }

    /// This waits for as long as it takes.
    pub fn get(&mut self, entry: &Entry, largest_part: u64, is_resuming: bool) -> RunResult<Arc<Loaded>> {
        let variant = self.variant_for(entry, largest_part, is_resuming);
        if let Some(Progress::Done(Ok(loaded))) =
            self.specialised(entry, &variant).and_then(|own| self.known.get(&own))
        {
            return Ok(loaded.clone());
        }
        loop {
            if let Some(Progress::Done(loaded)) = self.known.get(&variant) {
                let loaded = loaded.clone();
                // A card that is full now may have room later.
                if let Err(RunError::OutOfMemory(_)) = loaded {
                    self.known.remove(&variant);
                }
                return loaded;
            }
            self.advance(&variant, true, Duration::MAX);
        }
    }

    pub fn is_ready(&mut self, entry: &Entry, compiles: bool) -> bool {
        self.advance(&self.variant_for(entry, 0, false), compiles, Duration::ZERO)
    }

    /// Waits for each compilation until it has gone on for this long, and says whether all are done.
    pub fn await_all(&mut self, patience: Duration) -> bool {
        let mut running = Vec::new();
        for (variant, progress) in &self.known {
            if let Progress::Compiling(.., start) = progress {
                running.push((variant.clone(), *start));
            }
        }
        let mut are_done = true;
        for (variant, start) in running {
            are_done &= self.advance(&variant, true, patience.saturating_sub(start.elapsed()));
        }
        are_done
    }

    /// Looks for a variant, starts to compile it if it `compiles`, and waits for so long. True if it is done.
    fn advance(&mut self, variant: &Variant, compiles: bool, patience: Duration) -> bool {
        match self.known.get(variant) {
            Some(Progress::Done(_)) => return true,
            Some(Progress::Missing) if !compiles => return false,
            _ => {}
        }
        let start = Instant::now();
        let mut progress = self.known.remove(variant).unwrap_or_else(|| self.look_up(variant));
        if matches!(progress, Progress::Missing) && compiles {
            let ((source, facts), compiler) =
                (generate_region(&self.plan, variant), &self.resources.compiler);
            progress = match patience {
                Duration::MAX => Progress::Done(
                    compiler.image(&source).and_then(|image| self.load(variant, &image, facts)),
                ),
                _ => match compiler.start(source) {
                    Ok(job) => Progress::Compiling(job, facts, start),
                    Err(error) => Progress::Done(Err(error)),
                },
            };
        }
        if let Progress::Compiling(job, facts, _) = &progress
            && let Some(image) = job.finish(patience)
        {
            progress = Progress::Done(image.and_then(|image| self.load(variant, &image, facts.clone())));
        }
        let is_done = matches!(progress, Progress::Done(_));
        if let (Shape::Cluster, Progress::Done(Ok(loaded))) = (variant.style.shape, &progress) {
            self.cluster_blocks = self.cluster_blocks.min(loaded.blocks.into());
        }
        self.known.insert(variant.clone(), progress);
        self.loading_time += start.elapsed();
        if let (Shape::Cluster, Some(constants)) = (variant.style.shape, &variant.constants)
            && constants.blocks > self.cluster_blocks
        {
            let constants = Some(Constants { blocks: self.cluster_blocks, ..constants.clone() });
            return self.advance(&Variant { constants, ..variant.clone() }, compiles, patience);
        }
        is_done
    }

    /// A bundle has only whole variants, which serve for any.
    fn look_up(&self, variant: &Variant) -> Progress {
        let (compiler, shape) = (&self.resources.compiler, variant.style.shape);
        let [usual, general] = bundled_styles(shape);
        let whole =
            Variant::whole(&self.plan, variant.region, if variant.style == usual { usual } else { general });
        for candidate in compiler.has_bundle().then_some(&whole).into_iter().chain([variant]) {
            let (source, facts) = generate_region(&self.plan, candidate);
            if let Some(image) = compiler.ready_image(&source) {
                return Progress::Done(self.load(candidate, &image, facts));
            }
        }
        Progress::Missing
    }

    fn load(&self, variant: &Variant, image: &[u8], facts: CompiledRegion) -> RunResult<Arc<Loaded>> {
        let (gpu, shape) = (&self.resources.gpu, variant.style.shape);
        let names: Vec<_> = facts.kernels.iter().map(|kernel| kernel.name.as_str()).collect();
        let (module, first) = (Module::load(gpu, image, &names)?, &facts.kernels[0]);
        let (mut blocks, mut graph) = (blocks(gpu, shape) as u32, None);
        if shape == Shape::Graph {
            let state = self.resources.pool.allocate(8 * facts.state_words)?;
            gpu.zero(state.address(), state.bytes())?;
            let entry = self.entry.device_address();
            let shared = abi::GraphNode { state: state.address(), entry, blocks: blocks.into() };
            graph = Some((Graph::new(gpu, &module, &facts, shared)?, state));
        } else if module.resident_blocks(0, first.threads, first.shared_bytes)? < shape.blocks_per_processor()
        {
            return Err(RunError::Fault("its blocks do not all fit the card at once".into()));
        } else if shape == Shape::Cluster {
            let blocks_wanted =
                variant.constants.as_ref().map_or(blocks, |constants| constants.blocks as u32);
            blocks = module.largest_cluster(
                0,
                Grid { blocks: blocks_wanted, threads: first.threads, shared_bytes: first.shared_bytes },
            )?;
        }
        Ok(Arc::new(Loaded { graph, module, facts, blocks }))
    }
}
