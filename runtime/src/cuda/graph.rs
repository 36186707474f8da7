//! Builds a region's CUDA graph once, and launches it.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys;
use rustc_hash::FxHashMap;
use syncut_codegen::cuda::{CompiledRegion, Node, abi};

use crate::driver::{Gpu, Module, checked};
use crate::error::RunResult;

pub(super) struct Graph {
    gpu: Arc<Gpu>,
    graph: sys::CUgraph,
    executable: sys::CUgraphExec,
}

// SAFETY: the driver's handles belong to no thread.
unsafe impl Send for Graph {}
// SAFETY: the driver serialises the launches of one graph.
unsafe impl Sync for Graph {}

struct Builder<'a> {
    gpu: &'a Gpu,
    module: &'a Module,
    facts: &'a CompiledRegion,
    shared: abi::GraphNode,
    handles: FxHashMap<usize, sys::CUgraphConditionalHandle>,
}

impl Graph {
    /// The module must have the kernels of `facts`, and outlive the graph.
    pub fn new(
        gpu: &Arc<Gpu>,
        module: &Module,
        facts: &CompiledRegion,
        shared: abi::GraphNode,
    ) -> RunResult<Self> {
        let mut built = Self { gpu: gpu.clone(), graph: null_mut(), executable: null_mut() };
        // SAFETY: the driver only writes the handle.
        checked(unsafe { sys::cuGraphCreate(&mut built.graph, 0) })?;
        Builder { gpu, module, facts, shared, handles: FxHashMap::default() }
            .fill(built.graph, &facts.nodes)?;
        // SAFETY: the graph is alive, and the driver only writes the handle.
        checked(unsafe { sys::cuGraphInstantiateWithFlags(&mut built.executable, built.graph, 0) })?;
        Ok(built)
    }

    pub fn launch(&self) -> RunResult<()> {
        // SAFETY: both handles live as long as `self`.
        checked(unsafe { sys::cuGraphLaunch(self.executable, self.gpu.stream()) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if !self.executable.is_null() {
            // SAFETY: the handle is the driver's, and the host waits for every launch of a graph.
            self.gpu.release(|| unsafe { sys::cuGraphExecDestroy(self.executable) });
        }
        if !self.graph.is_null() {
            // SAFETY: the handle is the driver's, and nothing uses it any more.
            self.gpu.release(|| unsafe { sys::cuGraphDestroy(self.graph) });
        }
    }
}

fn start_of(nodes: &[sys::CUgraphNode]) -> *const sys::CUgraphNode {
    if nodes.is_empty() { null() } else { nodes.as_ptr() }
}

impl Builder<'_> {
    fn fill(&mut self, graph: sys::CUgraph, nodes: &[Node]) -> RunResult<()> {
        // A handle belongs to the graph that has its node, and the kernels that set it come first.
        for node in nodes {
            if let Node::Conditional { condition, .. } = *node {
                let handle = self.handles.entry(condition).or_default();
                // SAFETY: the graph and the context are alive, and the driver only writes the handle.
                checked(unsafe {
                    sys::cuGraphConditionalHandleCreate(handle, graph, self.gpu.context(), 0, 0)
                })?;
            }
        }
        let mut before = Vec::new();
        for node in nodes {
            before = match node {
                Node::Control { kernel, conditions } => {
                    vec![self.kernel(graph, &before, *kernel, conditions)?]
                }
                Node::Phases(phases) => {
                    let mut ends = Vec::new();
                    for kernels in phases {
                        let mut last = before.clone();
                        for &kernel in kernels {
                            last = vec![self.kernel(graph, &last, kernel, &[])?];
                        }
                        ends.extend(last);
                    }
                    ends
                }
                Node::Conditional { condition, repeats, body } => {
                    let (node, inner) =
                        self.conditional(graph, &before, self.handles[condition], *repeats)?;
                    syncut_ir::descend(|| self.fill(inner, body))?;
                    vec![node]
                }
            };
        }
        Ok(())
    }

    fn kernel(
        &self,
        graph: sys::CUgraph,
        before: &[sys::CUgraphNode],
        kernel: usize,
        conditions: &[usize],
    ) -> RunResult<sys::CUgraphNode> {
        let facts = &self.facts.kernels[kernel];
        // Blocks that had to wait for a turn would find the others done, and the card mostly idle.
        let resident = self.module.resident_blocks(kernel, facts.threads, facts.shared_bytes)?;
        let blocks = facts.most_blocks.map_or(1, |most| most.min(resident) * self.gpu.card.processors as u32);
        let handles = conditions.iter().map(|condition| self.handles[condition]);
        let mut words: Vec<u64> = self.shared.words().into_iter().chain(handles).chain([0]).collect();
        let (mut params, mut node) = ([words.as_mut_ptr().cast::<c_void>()], null_mut());
        let description = sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.module.functions[kernel],
            gridDimX: blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: facts.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: facts.shared_bytes,
            kernelParams: params.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        // SAFETY: the kernel's one parameter is a struct of at most as many words, which the driver copies.
        checked(unsafe {
            sys::cuGraphAddKernelNode_v2(&mut node, graph, start_of(before), before.len(), &description)
        })?;
        Ok(node)
    }

    /// The node, and the graph inside it, which the node owns.
    fn conditional(
        &self,
        graph: sys::CUgraph,
        before: &[sys::CUgraphNode],
        handle: sys::CUgraphConditionalHandle,
        repeats: bool,
    ) -> RunResult<(sys::CUgraphNode, sys::CUgraph)> {
        use sys::CUgraphConditionalNodeType::{CU_GRAPH_COND_TYPE_IF, CU_GRAPH_COND_TYPE_WHILE};
        let type_ = if repeats { CU_GRAPH_COND_TYPE_WHILE } else { CU_GRAPH_COND_TYPE_IF };
        let mut node = null_mut();
        // SAFETY: zeros are a valid description, and what the driver wants in the reserved fields. On
        // success it has pointed `phGraph_out` at an array of one graph.
        unsafe {
            let mut description: sys::CUgraphNodeParams = std::mem::zeroed();
            description.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            description.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
                handle,
                type_,
                size: 1,
                phGraph_out: null_mut(),
                ctx: self.gpu.context(),
            };
            checked(sys::cuGraphAddNode_v2(
                &mut node,
                graph,
                start_of(before),
                null(),
                before.len(),
                &mut description,
            ))?;
            Ok((node, *description.__bindgen_anon_1.conditional.phGraph_out))
        }
    }
}
