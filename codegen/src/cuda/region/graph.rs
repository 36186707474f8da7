//! A region as a CUDA graph with conditional nodes.
//!
//! Each phase that the grid shares is a kernel node with a launch shape of its own. The code between them
//! runs in control kernels of one block. A control kernel takes the registers from the graph's state, leaves
//! the parameters of the phases after it there, and sets the conditions of the nodes after those. So the
//! graph itself never changes. A region that has stopped has a `resume` that matches no checkpoint, and so turns
//! every later phase and condition off.

use std::collections::BTreeSet;

use syncut_ir::descend;

use super::CompiledRegion;
use super::writer::{RegionWriter, resumes_in};
use crate::cuda::abi;
use crate::plan::{Distribution, Instr, PhaseId, Reg, Region, RegionOp, Shape, slot};

/// A kernel of a region.
#[derive(Clone, Debug)]
pub struct GraphKernel {
    /// The `__global__` function.
    pub name: String,
    /// The threads in a block.
    pub threads: u32,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// The most blocks for each multiprocessor, or `None` for one block in all.
    pub most_blocks: Option<u32>,
}

/// A node of a graph, which waits for the one before it. Kernels and conditions are known by their numbers.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Node {
    /// Runs a control kernel, which takes these conditions' handles after an [`abi::GraphNode`].
    Control { kernel: usize, conditions: Vec<usize> },
    /// Runs phases side by side. Each is one kernel, or several in a row.
    Phases(Vec<Vec<usize>>),
    /// Runs `body` once if the condition is set or, if it `repeats`, for as long as it is.
    Conditional { condition: usize, repeats: bool, body: Vec<Node> },
}

struct GraphWriter<'a, 'b> {
    writer: RegionWriter<'a>,
    facts: &'b mut CompiledRegion,
    conditions: usize,
    /// The code of the control kernel that is open.
    open: Vec<Instr<RegionOp>>,
    /// Its phases, in groups that can run side by side.
    waves: Vec<Vec<PhaseId>>,
    starts_wave: bool,
}

/// What a control kernel does after its code.
#[derive(Default)]
struct Ending {
    statement: String,
    /// Conditions, and their values.
    conditions: Vec<(usize, String)>,
    reads: Vec<Reg>,
    writes: Option<Reg>,
    is_last: bool,
}

pub(super) fn write(writer: RegionWriter<'_>, facts: &mut CompiledRegion) -> String {
    let region = writer.region;
    let mut graph =
        GraphWriter { writer, facts, conditions: 0, open: Vec::new(), waves: Vec::new(), starts_wave: true };
    graph.state();
    let mut nodes = Vec::new();
    graph.block(&region.body, &mut nodes);
    graph.close(Ending { reads: region.outputs.clone(), is_last: true, ..Ending::default() }, &mut nodes);
    graph.facts.nodes = nodes;
    graph.writer.out.finish()
}

impl GraphWriter<'_, '_> {
    fn is_node(&self, phase: PhaseId) -> bool {
        self.writer.phases.contains_idx(phase)
            && self.writer.region.phases[phase].distribution != Distribution::Repeated
    }

    fn may_fail(&self, phase: PhaseId) -> bool {
        self.writer.plan.kernels[self.writer.region.phases[phase].kernel].effects.may_fail
    }

    fn state(&mut self) {
        let (region, name) = (self.writer.region, self.writer.name.clone());
        let mut regs = self.writer.registers(&region.body);
        regs.extend(region.outputs.iter().chain(&region.inputs));
        let nodes: Vec<_> = region.phases.iter().map(|(id, _)| id).filter(|&id| self.is_node(id)).collect();
        let mut words = abi::Visit::default().words().count()
            + region.inputs.len()
            + self.writer.buffers
            + regs.len()
            + 3;
        self.writer.out.open(&format!("struct {name}_entry {{"));
        self.writer.parameters();
        self.writer.out.close("};");
        let RegionWriter { out, phases, plan, .. } = &mut self.writer;
        out.open(&format!("struct {name}_state {{"));
        out.line(&format!("{name}_entry entry;"));
        out.line("u64 resume, start, barriers;");
        for reg in regs {
            let line = format!("alignas(8) {} {};", out.type_name(reg), out.reg(reg));
            out.line(&line);
        }
        for phase in nodes {
            out.line(&format!("{}_code phase{1}; u64 runs{1};", phases[phase].turn.name, slot(phase)));
            words += abi::Launch::default().words().len()
                + plan.kernels[region.phases[phase].kernel].params.len()
                + 1;
        }
        out.close("};");
        out.line(&format!("static_assert(sizeof({name}_state) == 8 * {words}, \"the launcher's layout\");"));
        self.facts.state_words = words as u64;
    }

    /// Whether an instruction must come after the phases so far, where the control kernel would run it before them.
    fn must_wait(&self, instr: &Instr<RegionOp>) -> bool {
        let may_have_failed = self.waves.iter().flatten().any(|&phase| self.may_fail(phase));
        let depends = |inner: &Instr<RegionOp>| match inner {
            Instr::Op(RegionOp::Load { .. } | RegionOp::Pause(_)) => true,
            Instr::Op(RegionOp::Run(phase)) => !self.is_node(*phase),
            Instr::Check { .. } | Instr::For { .. } | Instr::While { .. } => may_have_failed,
            _ => false,
        };
        !self.waves.is_empty() && instr.tree().any(depends)
    }

    fn block(&mut self, code: &[Instr<RegionOp>], nodes: &mut Vec<Node>) {
        for instr in code {
            descend(|| self.instr(instr, nodes));
        }
    }

    fn instr(&mut self, instr: &Instr<RegionOp>, nodes: &mut Vec<Node>) {
        let has_nodes = instr
            .tree()
            .any(|inner| matches!(*inner, Instr::Op(RegionOp::Run(phase)) if self.is_node(phase)));
        match instr {
            Instr::If { arms, otherwise } if has_nodes => {
                let mut live = instr.blocks().into_iter().filter(|arm| !self.writer.is_ruled_out(arm));
                if let (Some(only), None) = (live.next(), live.next()) {
                    return self.block(only, nodes);
                }
                let (mut earlier, mut choices, mut ending) = (String::new(), Vec::new(), Ending::default());
                for (test, arm) in
                    arms.iter().map(|(test, arm)| (Some(*test), arm)).chain([(None, otherwise)])
                {
                    ending.reads.extend(test.and_then(|test| test.reg()));
                    let test = test.map_or("true".into(), |test| self.writer.out.atom(test));
                    if !arm.is_empty() && !self.writer.is_ruled_out(arm) {
                        let condition = self.condition();
                        ending
                            .conditions
                            .push((condition, format!("resume ? {} : {earlier}{test}", resumes_in(arm))));
                        choices.push((condition, arm));
                    }
                    earlier += &format!("!{test} && ");
                }
                self.close(ending, nodes);
                for (condition, arm) in choices {
                    let body = self.body(arm, Ending::default());
                    nodes.push(Node::Conditional { condition, repeats: false, body });
                }
            }
            Instr::For { index, count, body, .. } if has_nodes => {
                let (name, bound) = (self.writer.out.reg(*index), self.writer.out.atom(*count));
                let reads: Vec<_> = count.reg().into_iter().collect();
                let [start, advance] = ["= 0", "+= 1"].map(|change| Ending {
                    statement: format!("if (!resume) {name} {change};"),
                    reads: reads.clone(),
                    writes: Some(*index),
                    ..Ending::default()
                });
                self.looping(&format!("{name} < {bound}"), [start, advance], body, nodes);
            }
            Instr::While { condition, body, .. } if has_nodes => {
                let test = self.writer.out.atom(*condition);
                let endings = [(); 2]
                    .map(|()| Ending { reads: condition.reg().into_iter().collect(), ..Ending::default() });
                self.looping(&test, endings, body, nodes);
            }
            &Instr::Op(RegionOp::Run(phase)) if has_nodes => {
                // A kernel must not learn of a failure while it runs, or its threads would disagree.
                let is_alone = !self.writer.region.phases[phase].is_independent || self.may_fail(phase);
                match self.waves.last_mut().filter(|_| !self.starts_wave && !is_alone) {
                    Some(wave) => wave.push(phase),
                    None => self.waves.push(vec![phase]),
                }
                self.starts_wave = self.may_fail(phase);
                self.open.push(instr.clone());
            }
            _ => {
                if self.must_wait(instr) {
                    self.close(Ending::default(), nodes);
                }
                self.starts_wave |= instr.tree().any(|inner| inner.op().is_some_and(RegionOp::is_meeting));
                self.open.push(instr.clone());
            }
        }
    }

    fn condition(&mut self) -> usize {
        self.conditions += 1;
        self.conditions - 1
    }

    fn body(&mut self, code: &[Instr<RegionOp>], ending: Ending) -> Vec<Node> {
        let mut nodes = Vec::new();
        self.block(code, &mut nodes);
        self.close(ending, &mut nodes);
        nodes
    }

    fn looping(
        &mut self,
        test: &str,
        [mut before, mut after]: [Ending; 2],
        body: &[Instr<RegionOp>],
        nodes: &mut Vec<Node>,
    ) {
        let condition = self.condition();
        before.conditions.push((condition, format!("resume ? {} : {test}", resumes_in(body))));
        after.conditions.push((condition, format!("!resume && {test}")));
        self.close(before, nodes);
        let body = self.body(body, after);
        nodes.push(Node::Conditional { condition, repeats: true, body });
    }

    /// Starts a `__global__` function, and gives its number. Unless it `needs_all` its blocks, it gets as many as fit.
    fn kernel(
        &mut self,
        (threads, shared_bytes): (u32, u32),
        most_blocks: Option<u32>,
        needs_all: bool,
        conditions: usize,
    ) -> usize {
        let bounds =
            most_blocks.filter(|_| needs_all).map_or(threads.to_string(), |all| format!("{threads}, {all}"));
        let (region, number) = (&self.writer.name, self.facts.kernels.len());
        let name = format!("{region}_node_{number}");
        let parameter = format!("const GraphNode<{}> node", conditions.max(1));
        self.writer.out.open(&format!(
            "extern \"C\" __global__ void __launch_bounds__({bounds}) {name}({parameter}) {{"
        ));
        self.writer.out.line(&format!("{region}_state& state = *({region}_state*)node.state;"));
        self.facts.kernels.push(GraphKernel { name, threads, shared_bytes, most_blocks });
        number
    }

    /// Writes the control kernel that is open, and its phases.
    fn close(&mut self, ending: Ending, nodes: &mut Vec<Node>) {
        let (code, waves) = (std::mem::take(&mut self.open), std::mem::take(&mut self.waves));
        if code.is_empty() && ending.conditions.is_empty() && !ending.is_last {
            return;
        }
        let kernel = self.kernel((Region::THREADS as u32, 0), None, false, ending.conditions.len());
        self.control(&code, &waves.concat(), &ending, kernel == 0);
        nodes.push(Node::Control {
            kernel,
            conditions: ending.conditions.iter().map(|condition| condition.0).collect(),
        });
        for wave in waves {
            nodes.push(Node::Phases(wave.into_iter().map(|phase| self.phase(phase)).collect()));
        }
    }

    fn control(&mut self, code: &[Instr<RegionOp>], phases: &[PhaseId], ending: &Ending, is_first: bool) {
        let writer = &mut self.writer;
        let sizes = writer.sizes.clone();
        if is_first {
            writer.out.open("if (enter_graph(state, node.entry)) {");
            for (position, &input) in writer.region.inputs.iter().enumerate() {
                let line = format!("state.{} = state.entry.input{position};", writer.out.reg(input));
                writer.out.line(&line);
            }
            writer.out.close("}");
            writer.out.line("__syncthreads();");
        }
        writer.out.line("const Visit& visit = state.entry.visit;");
        if writer.buffers > 0 {
            writer.out.line("char* const* buffers = state.entry.buffers;");
        }
        writer.out.line(&format!(
            "Grid{sizes} grid{{visit, *(Replica{sizes}*)visit.home, state.barriers, state.start}};"
        ));
        if is_first {
            writer.out.line("grid.begin();");
        }
        writer.out.line("u32 resume = visit.launch.failed_launch() ? STOPPED : state.resume;");
        let mut regs = writer.registers(code);
        regs.extend(ending.reads.iter().chain(&ending.writes));
        for &reg in &regs {
            let line = format!("{} {1} = state.{1};", writer.out.type_name(reg), writer.out.reg(reg));
            writer.out.line(&line);
        }
        writer.out.line("__syncthreads();");
        for &phase in phases {
            writer.out.line(&format!("if (grid.leads()) state.runs{} = 0;", slot(phase)));
        }
        writer.out.open("const bool goes_on = [&] {");
        writer.block(code);
        if ending.is_last {
            writer.out.line("if (resume) return true;");
            writer.finish();
        } else {
            writer.out.line("return true;");
        }
        writer.out.close("}();");
        writer.out.line("if (!grid.leads()) return;");
        writer.out.line("if (!goes_on) resume = STOPPED;");
        if !ending.statement.is_empty() {
            writer.out.line(&ending.statement);
        }
        writer.out.line("state.resume = resume, state.start = grid.start, state.barriers = grid.barriers;");
        let written: BTreeSet<_> = writer.region.written_by(code).into_iter().chain(ending.writes).collect();
        for reg in written {
            let line = format!("state.{0} = {0};", writer.out.reg(reg));
            writer.out.line(&line);
        }
        for (position, (_, value)) in ending.conditions.iter().enumerate() {
            writer.out.line(&format!("cudaGraphSetConditional(node.conditions[{position}], {value});"));
        }
        writer.out.close("}");
    }

    fn phase(&mut self, id: PhaseId) -> Vec<usize> {
        let (phase, code) = (&self.writer.region.phases[id], self.writer.phases[id].clone());
        let kernel = &self.writer.plan.kernels[phase.kernel];
        // There is scratch memory for so many blocks of the usual size, but a spill for only so many of any.
        let narrower = if phase.spill.is_some() { 1 } else { Region::THREADS as u32 / code.threads };
        // Each thread holds its part of the heap to the end, so they are no more than those of a launch. The two
        // passes of a scan must have the same blocks.
        let shape = if kernel.effects.uses_heap || code.turn.has_passes { Shape::Wide } else { Shape::Graph };
        let (number, mut kernels) = (slot(id), Vec::new());
        for step in &code.steps {
            let most_blocks = Some(shape.blocks_per_processor() * narrower);
            kernels.push(self.kernel(
                (code.threads, code.shared_bytes),
                most_blocks,
                code.turn.has_passes,
                0,
            ));
            let out = &mut self.writer.out;
            out.line(&format!("const auto k = state.phase{number};"));
            out.line(&format!("if (!state.runs{number} || k.launch.is_cancelled()) return;"));
            out.line(step);
            if kernel.effects.uses_heap {
                out.line("leave_heap(k.launch.context);");
            }
            out.close("}");
        }
        kernels
    }
}
