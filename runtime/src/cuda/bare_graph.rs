//! Times a graph that loops over kernels which need nothing looked up, for calibration.

use std::sync::Arc;
use std::time::{Duration, Instant};

use syncut_codegen::cuda::{CompiledRegion, GraphKernel, Node, abi};
use syncut_codegen::plan::Shape;

use super::graph::Graph;
use super::pool::Buffer;
use super::resources::Resources;
use crate::RunOptions;
use crate::driver::{Gpu, Module};
use crate::error::RunResult;

const THREADS: u32 = 256;

/// The first word counts the iterations, and the rest are the threads' elements.
const SOURCE: &str = r#"typedef unsigned long long u64;
struct Node { u64 *words, trips, unused, again; };
extern "C" __device__ void cudaGraphSetConditional(u64 handle, unsigned value);
extern "C" __global__ void start(const Node node) { node.words[0] = 0, cudaGraphSetConditional(node.again, 1); }
extern "C" __global__ void work(const Node node) { node.words[1 + blockIdx.x * blockDim.x + threadIdx.x] += 1; }
extern "C" __global__ void decide(const Node node) { cudaGraphSetConditional(node.again, ++node.words[0] < node.trips); }
"#;

pub(crate) struct BareGraph {
    gpu: Arc<Gpu>,
    module: Module,
    facts: CompiledRegion,
    words: Buffer,
}

impl BareGraph {
    /// `None` if graphs cannot loop here.
    pub fn load(kernels_in_loop: usize, options: &RunOptions) -> RunResult<Option<Self>> {
        let resources = Resources::open(options)?;
        let (gpu, _entered) = (resources.gpu.clone(), resources.gpu.enter()?);
        if resources.obstacle(Shape::Graph).map_or(Ok(resources.most_blocks(Shape::Graph)), Err).is_err() {
            return Ok(None);
        }
        let shapes = [("start", 1, None), ("work", THREADS, Some(1)), ("decide", 1, None)];
        let module = resources.load(SOURCE, &shapes.map(|shape| shape.0))?;
        let kernels = shapes.map(|(name, threads, most_blocks)| GraphKernel {
            name: name.into(),
            threads,
            shared_bytes: 0,
            most_blocks,
        });
        let control = |kernel| Node::Control { kernel, conditions: vec![0] };
        let body =
            std::iter::repeat_n(Node::Phases(vec![vec![1]]), kernels_in_loop).chain([control(2)]).collect();
        let nodes = vec![control(0), Node::Conditional { condition: 0, repeats: true, body }];
        let facts = CompiledRegion { kernels: kernels.into(), nodes, ..CompiledRegion::default() };
        let words = resources.pool.allocate(8 * (1 + gpu.card.processors * u64::from(THREADS)))?;
        gpu.zero(words.address(), words.bytes())?;
        Ok(Some(Self { gpu, module, facts, words }))
    }

    /// How long so many iterations take, once the graph has been built and has run.
    pub fn time(&self, trips: u64) -> RunResult<Duration> {
        let _entered = self.gpu.enter()?;
        let shared = abi::GraphNode { state: self.words.address(), entry: trips, blocks: 0 };
        let graph = Graph::new(&self.gpu, &self.module, &self.facts, shared)?;
        let run = || graph.launch().and_then(|()| self.gpu.synchronise());
        run()?;
        let start = Instant::now();
        run().map(|()| start.elapsed())
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_bare_graph() {
    assert!(!crate::compile_cuda(SOURCE, 90).unwrap().is_empty());
}
