//! Times a graph that loops over kernels which need nothing looked up, for calibration.

use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use syncut_codegen::cuda::{CompiledRegion, GraphKernel, Node, abi};

use super::driver::{Gpu, Module};
use super::graph::Graph;
use super::pool::{Buffer, Pool};
use crate::device::Shape;
use crate::error::Ran;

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
    gpu: Rc<Gpu>,
    module: Module,
    facts: CompiledRegion,
    words: Buffer,
}

impl BareGraph {
    /// `None` if the driver's graphs cannot loop.
    pub fn load(kernels_in_loop: usize, cache: Option<&Path>) -> Ran<Option<Self>> {
        let gpu = Rc::new(Gpu::open(None)?);
        if super::region::grid_blocks(&gpu, Shape::Graph).is_err() {
            return Ok(None);
        }
        let shapes = [("start", 1, None), ("work", THREADS, Some(1)), ("decide", 1, None)];
        let image = super::cache::compiled(SOURCE, gpu.architecture, cache)?;
        let module = Module::load(&gpu, &image, &shapes.map(|shape| shape.0))?;
        let kernels = shapes.map(|(name, threads, most_blocks)| GraphKernel {
            name: name.into(),
            threads,
            shared_bytes: 0,
            most_blocks,
        });
        let control = |kernel| Node::Control { kernel, conditions: vec![0] };
        let body = std::iter::repeat_n(Node::Phases(vec![1]), kernels_in_loop).chain([control(2)]).collect();
        let nodes = vec![control(0), Node::Conditional { condition: 0, repeats: true, body }];
        let facts = CompiledRegion { kernels: kernels.into(), nodes, ..CompiledRegion::default() };
        let words = Pool::new(gpu.clone()).allocate(8 * (1 + gpu.processors * u64::from(THREADS)))?;
        gpu.zero(words.address(), words.bytes())?;
        Ok(Some(Self { gpu, module, facts, words }))
    }

    /// How long so many iterations take, once the graph has been built and has run.
    pub fn time(&self, trips: u64) -> Ran<Duration> {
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
    assert!(!super::compile_cuda(SOURCE, 90).unwrap().is_empty());
}
