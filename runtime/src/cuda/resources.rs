//! What a context keeps on a card, whichever plan it runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use syncut_codegen::cuda::abi;
use syncut_codegen::plan::{Region, Shape};

use super::compiler::Compiler;
use super::pool::Pool;
use super::staging::Staging;
use crate::device::MemoryUse;
use crate::driver::{Card, Gpu, Module, cards};
use crate::error::{RunError, RunResult};
use crate::nvrtc::{ASYNC_STORES, CLUSTERS, CONDITIONAL_NODES};
use crate::{CardChoice, RunOptions};

/// Locks and scans need threads that are scheduled independently.
const OLDEST_ARCHITECTURE: u32 = 70;
/// A watchdog strikes after two seconds or more, and the display stands still until a launch ends.
const WATCHDOG_LIMIT: Duration = Duration::from_millis(100);

/// Set once a fault has killed a context. That is then why a card cannot be opened.
static HAS_FAULTED: AtomicBool = AtomicBool::new(false);

pub(crate) struct Resources {
    pub gpu: Arc<Gpu>,
    pub(super) pool: Pool,
    pub(super) staging: Mutex<Staging>,
    pub(super) compiler: Arc<Compiler>,
}

fn chosen_card(choice: &CardChoice) -> RunResult<Card> {
    let cards = cards().map_err(RunError::NoDevice)?;
    let mut named = cards.iter().filter(|card| card.name.contains(&choice.name));
    named.nth(choice.number).cloned().ok_or_else(|| {
        let name = if choice.name.is_empty() {
            String::new()
        } else {
            format!(" with `{}` in its name", choice.name)
        };
        let all: Vec<_> =
            cards.iter().enumerate().map(|(number, card)| format!("#{number} {}", card.name)).collect();
        RunError::Request(format!("there is no card #{}{name}; CUDA sees {}", choice.number, all.join(", ")))
    })
}

impl Resources {
    /// On the card that the options choose.
    pub fn open(options: &RunOptions) -> RunResult<Arc<Self>> {
        let gpu = Gpu::open(&chosen_card(&options.card)?).map_err(|error| match error {
            RunError::Fault(why) if HAS_FAULTED.load(Relaxed) => RunError::Fault(format!(
                "the driver will not open the card again after a fault, so the process must start again: {why}"
            )),
            RunError::Fault(why) => RunError::NoDevice(why),
            RunError::OutOfMemory(_) => RunError::OutOfMemory("the card has no room for a CUDA context".into()),
            other => other,
        });
        Self::on(gpu?, options)
    }

    pub fn on(gpu: Arc<Gpu>, options: &RunOptions) -> RunResult<Arc<Self>> {
        if gpu.card.architecture < OLDEST_ARCHITECTURE {
            return Err(RunError::NoDevice(format!(
                "{} is older than compute capability 7.0",
                gpu.card.name
            )));
        }
        let (pool, staging) =
            (Pool::new(gpu.clone(), options.memory_limit), Staging::new(gpu.clone()).into());
        Ok(Arc::new(Self { compiler: Compiler::new(&gpu.card, options).into(), gpu, pool, staging }))
    }

    /// It is an error if there is no way to get kernels for the card.
    pub fn check_compiler(&self) -> RunResult<()> {
        self.compiler.check()
    }

    /// The most blocks of a region's size in a grid.
    pub(super) fn most_blocks(&self, shape: Shape) -> u64 {
        let resident = self.gpu.card.processors * u64::from(shape.blocks_per_processor());
        match shape {
            Shape::Block => 1,
            Shape::Cluster => abi::SMALL_TEAM.into(),
            // One block must be able to combine them.
            Shape::Narrow | Shape::Wide => resident.min(Region::THREADS as u64),
            Shape::Graph => resident,
        }
    }

    /// Why it can run no region in some shape.
    pub(super) fn obstacle(&self, shape: Shape) -> Option<&'static str> {
        Some(match (shape, &self.gpu.card) {
            (Shape::Cluster, card) if card.architecture < CLUSTERS => "the card has no clusters",
            (Shape::Cluster, _) if !self.compiler.is_at_least(ASYNC_STORES) => "NVRTC is older than 12.1",
            (Shape::Narrow | Shape::Wide, card) if !card.cooperates => "the card has no cooperative launch",
            (Shape::Graph, card) if card.driver < CONDITIONAL_NODES => "the driver is older than CUDA 12.4",
            (Shape::Graph, _) if !self.compiler.is_at_least(CONDITIONAL_NODES) => "NVRTC is older than 12.4",
            _ => return None,
        })
    }

    /// How long a launch may run, if the card sets a limit.
    pub fn launch_limit(&self) -> Option<Duration> {
        self.gpu.card.has_watchdog.then_some(WATCHDOG_LIMIT)
    }

    /// Whether a fault has left the card's context unable to do anything more. This waits.
    pub fn is_dead(&self) -> bool {
        let is_dead = self.gpu.is_dead();
        HAS_FAULTED.fetch_or(is_dead, Relaxed);
        is_dead
    }

    pub fn memory_use(&self) -> MemoryUse {
        self.pool.memory_use()
    }

    /// Does some work as one request, after which idle memory may go.
    pub fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        let _request = self.pool.request();
        work()
    }

    /// Frees the memory that is only kept for reuse.
    pub fn clear(&self) {
        self.pool.clear();
        self.staging.lock().clear();
    }

    pub(super) fn load(&self, source: &str, names: &[&str]) -> RunResult<Module> {
        Module::load(&self.gpu, &self.compiler.image(source)?, names)
    }
}
