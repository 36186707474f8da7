//! The builds of a plan's kernels and regions on a card. Each is written, compiled and loaded by a job of its own.
//!
//! A kernel is a module by itself, so that the cache keeps those that an edit has not changed. A region has only the phases
//! that its visits can reach.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use syncut_codegen::cuda::{
    self, BLOCKS_PER_PROCESSOR, Build, Capacity, Compiled, CompiledRegion, Style, Variant, abi, generate,
    generate_gather,
};
use syncut_codegen::plan::{KernelId, Plan, Schedule, Shape};
use syncut_codegen::tailor::generate_region;

use super::compiler::Compiler;
use super::graph::Graph;
use super::pool::Buffer;
use super::resources::Resources;
use crate::device::{Constants, RegionCall};
use crate::driver::{Grid, HostWords, Module};
use crate::error::{RunError, RunResult};
use crate::jit::{self, Jit, Need, Pending};

pub(super) struct LoadedKernel {
    pub module: Arc<Module>,
    pub facts: Compiled,
    pub capacity: Capacity,
}

pub(super) struct LoadedRegion {
    /// With the state that its nodes share. It is first, so that it is dropped before its kernels.
    pub graph: Option<(Graph, Buffer)>,
    pub module: Module,
    pub facts: CompiledRegion,
    /// That of a persistent kernel.
    pub grid: Grid,
}

/// The builds of a region that a bundle has for a shape: the usual one, and one that serves any visit.
pub(crate) fn bundled_styles(shape: Shape) -> [Style; 2] {
    [Style::new(shape, Build::Compact, false), Style::new(shape, Build::General, true)]
}

type SharedModule = Arc<OnceLock<RunResult<Arc<Module>>>>;
type KernelKey = (KernelId, Build, Option<Constants>);

pub(super) struct Builds {
    maker: Arc<Maker>,
    jit: Jit,
    gather: jit::Builds<(), Module>,
    kernels: jit::Builds<KernelKey, LoadedKernel>,
    regions: jit::Builds<Variant, LoadedRegion>,
    is_cached: FxHashMap<Variant, bool>,
    /// Where a graph finds its parameters.
    pub graph_entry: HostWords,
}

/// What a job needs. It does not keep the card's memory from being freed while it compiles.
struct Maker {
    plan: Arc<Plan>,
    compiler: Arc<Compiler>,
    resources: Weak<Resources>,
    graph_entry: u64,
    /// Kernels with the same source share a module.
    modules: Mutex<FxHashMap<String, SharedModule>>,
}

impl Builds {
    pub fn new(plan: &Arc<Plan>, resources: &Arc<Resources>, jit: &Jit) -> RunResult<Self> {
        let graph_entry = HostWords::new(&resources.gpu, plan.target.parameter_bytes as usize / 8)?;
        let maker = Arc::new(Maker {
            plan: plan.clone(),
            compiler: resources.compiler.clone(),
            resources: Arc::downgrade(resources),
            graph_entry: graph_entry.device_address(),
            modules: Mutex::default(),
        });
        let (gather, kernels, regions) =
            (jit::Builds::new(jit), jit::Builds::new(jit), jit::Builds::new(jit));
        Ok(Self {
            maker,
            jit: jit.clone(),
            gather,
            kernels,
            regions,
            is_cached: FxHashMap::default(),
            graph_entry,
        })
    }

    /// The kernel that transfers several scalars.
    pub fn gather(&mut self, need: Need) -> RunResult<Option<Arc<Module>>> {
        self.gather
            .get(&(), need, || self.maker.recipe(|maker| maker.module(&generate_gather(), &[abi::GATHER])))
    }

    pub fn kernel(&mut self, key: &KernelKey, need: Need) -> RunResult<Option<Arc<LoadedKernel>>> {
        self.kernels.get(key, need, || {
            let key = key.clone();
            self.maker.recipe(move |maker| maker.kernel(key))
        })
    }

    pub fn request_kernels(&mut self, ids: &[KernelId], build: Build) -> Pending {
        // Whether a block's arrays fit its shared memory may change from call to call.
        let may_spill = |id: &&KernelId| self.maker.plan.kernels[**id].may_spill && build == Build::Compact;
        let general = Vec::from_iter(ids.iter().filter(may_spill).map(|&id| (id, Build::General, None)));
        let (mut jobs, jit) = (Vec::new(), self.jit.clone());
        for key in ids.iter().map(|&id| (id, build, None)).chain(general) {
            _ = self.kernel(&key, Need::Soon);
            jobs.extend(self.kernels.job(&key).cloned());
        }
        // The pool starts with the first.
        Box::new(move || jit.waiting(|| jobs.iter().rev().try_for_each(|job| job.finish().map(drop))))
    }

    pub fn region(&mut self, variant: &Variant, need: Need) -> RunResult<Option<Arc<LoadedRegion>>> {
        self.regions.get(variant, need, || {
            let variant = variant.clone();
            self.maker.recipe(move |maker| maker.region(variant))
        })
    }

    pub fn is_cached(&mut self, variant: Variant) -> bool {
        let Maker { plan, compiler, .. } = &*self.maker;
        let look =
            |variant: &Variant| self.jit.waiting(|| compiler.has_image(&generate_region(plan, variant).0));
        *self.is_cached.entry(variant).or_insert_with_key(look)
    }

    /// The build for a visit. If it is resuming, `largest_part` is the most bytes that it has been given in one piece.
    pub fn variant(&self, call: &RegionCall, largest_part: Option<u64>) -> Variant {
        let plan = &self.maker.plan;
        if call.is_dynamic {
            let is_short = call.longest < abi::COMPACT_LIMIT && !self.maker.compiler.has_bundle();
            let style = Style::new(call.shape, if is_short { Build::Compact } else { Build::General }, true);
            return Variant::whole(plan, call.region, style.dynamic());
        }
        let inputs = abi::Visit::default().words().count() + plan.regions[call.region].inputs.len();
        let (mut room, mut supplied) = (plan.target.parameter_bytes as usize / 8 - inputs, Vec::new());
        for (&id, own) in &call.supply.buffers {
            if own.len() <= room {
                supplied.push(id);
                room -= own.len();
            }
        }
        let sizes = [call.longest, largest_part.unwrap_or(0), call.rest_beside(&supplied)];
        let is_short = sizes.iter().chain(&call.supply.sizes).all(|&size| size < abi::COMPACT_LIMIT);
        let resumes = largest_part.is_some() || call.limit.is_some() || call.start.is_some();
        let style = Style::new(call.shape, if is_short { Build::Compact } else { Build::General }, resumes);
        if self.maker.compiler.has_bundle() {
            let [usual, general] = bundled_styles(call.shape);
            return Variant::whole(
                plan,
                call.region,
                if style == usual && !call.may_outgrow { usual } else { general },
            );
        }
        let mut variant =
            Variant { region: call.region, reached: call.reached.clone(), style, supplied, constants: None };
        // A second build of so large a region would take too long.
        variant.style.resumes |= call.may_outgrow && variant.calls_phases(plan);
        // A graph has its registers in memory, and phases that are called take theirs as parameters.
        if call.shape != Shape::Graph && !variant.calls_phases(plan) && largest_part.is_none() {
            variant.constants =
                call.constants.as_ref().map(|inputs| cuda::Constants { blocks: 0, inputs: inputs.to_vec() });
        }
        variant
    }
}

impl Maker {
    fn recipe<T, F: FnOnce(&Self) -> RunResult<T>>(
        self: &Arc<Self>,
        make: F,
    ) -> impl FnOnce() -> RunResult<T> + use<T, F> {
        let maker = self.clone();
        move || make(&maker)
    }

    fn on_card<T>(&self, work: impl FnOnce(&Resources) -> RunResult<T>) -> RunResult<T> {
        let resources = self
            .resources
            .upgrade()
            .ok_or_else(|| RunError::Request("the context has been dropped".into()))?;
        let _entered = resources.gpu.enter()?;
        work(&resources)
    }

    fn module(&self, source: &str, names: &[&str]) -> RunResult<Module> {
        log::trace!("{source}");
        let image = self.compiler.image(source)?;
        self.on_card(|resources| Module::load(&resources.gpu, &image, names))
    }

    fn kernel(&self, (id, build, constants): KernelKey) -> RunResult<LoadedKernel> {
        let specialised = constants.map(|constants| self.plan.kernels[id].specialised(&constants));
        let kernel = specialised.as_ref().unwrap_or(&self.plan.kernels[id]);
        let (source, facts) = generate(&self.plan, kernel, build);
        let shared = self.modules.lock().entry(source.clone()).or_default().clone();
        let module = shared.get_or_init(|| self.module(&source, &[&facts.name]).map(Arc::new)).clone();
        let module = module.inspect_err(|_| _ = self.modules.lock().remove(&source))?;
        self.on_card(|resources| {
            let occupancy = match kernel.schedule {
                // That depends on the launch, so this is a guess.
                Schedule::Blocks { .. } => BLOCKS_PER_PROCESSOR,
                _ => module
                    .resident_blocks(0, facts.threads.unwrap_or(abi::THREADS), facts.shared_bytes)?
                    .into(),
            };
            Ok(LoadedKernel {
                module,
                facts,
                capacity: Capacity { processors: resources.gpu.card.processors, occupancy },
            })
        })
    }

    fn region(&self, mut variant: Variant) -> RunResult<LoadedRegion> {
        let shape = variant.style.shape;
        let mut most = self.on_card(|resources| Ok(resources.most_blocks(shape)))?;
        loop {
            let blocks = variant.team_blocks(&self.plan, most);
            variant.constants =
                variant.constants.take().map(|constants| cuda::Constants { blocks, ..constants });
            let (source, facts) = generate_region(&self.plan, &variant);
            log::debug!("building {:?} as {:?} in {blocks} blocks", variant.region, variant.style);
            let module =
                self.module(&source, &Vec::from_iter(facts.kernels.iter().map(|kernel| &*kernel.name)))?;
            let mut loaded =
                self.on_card(|resources| self.prepare(resources, module, facts, shape, blocks as u32))?;
            // Only a loaded kernel can tell how large a cluster the card has room for.
            most = loaded.grid.blocks.into();
            loaded.grid.blocks = variant.team_blocks(&self.plan, most) as u32;
            if most == blocks || variant.constants.is_none() {
                return Ok(loaded);
            }
        }
    }

    fn prepare(
        &self,
        resources: &Resources,
        module: Module,
        facts: CompiledRegion,
        shape: Shape,
        blocks: u32,
    ) -> RunResult<LoadedRegion> {
        let (gpu, first, mut graph) = (&resources.gpu, &facts.kernels[0], None);
        let mut grid = Grid { blocks, threads: first.threads, shared_bytes: first.shared_bytes };
        if shape == Shape::Graph {
            let state = resources.pool.allocate(8 * facts.state_words)?;
            gpu.zero(state.address(), state.bytes())?;
            let shared =
                abi::GraphNode { state: state.address(), entry: self.graph_entry, blocks: blocks.into() };
            graph = Some((Graph::new(gpu, &module, &facts, shared)?, state));
        } else if module.resident_blocks(0, grid.threads, grid.shared_bytes)? < shape.blocks_per_processor() {
            return Err(RunError::Fault("its blocks do not all fit the card at once".into()));
        } else if shape == Shape::Cluster {
            grid.blocks = module.largest_cluster(0, grid)?;
        }
        Ok(LoadedRegion { graph, module, facts, grid })
    }
}
