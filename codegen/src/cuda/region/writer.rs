//! Writes a region's code as C++ statements.
//!
//! To resume, the region goes through its code with `resume` set: it does nothing, and enters only the
//! branches and loops around that checkpoint. In the usual build `resume` is a constant zero, and costs nothing.

use std::collections::BTreeSet;

use syncut_ir::{Scalar, SideTable, descend};

use super::tiles::StencilCode;
use crate::cuda::code::Writer;
use crate::cuda::schedule::Turn;
use crate::plan::{
    AllocationId, Atom, CheckpointId, Distribution, Form, Home, Instr, PhaseId, Plan, Reg, Region, RegionOp,
    StencilId, slot, walk,
};

#[derive(Clone)]
pub(super) struct PhaseCode {
    pub turn: Turn,
    /// The statements that run it.
    pub steps: Vec<String>,
    pub threads: u32,
    pub shared_bytes: u32,
    /// The inputs whose reciprocals it takes.
    pub divisors: Vec<Reg>,
}

pub(super) struct RegionWriter<'a> {
    pub out: Writer<'a>,
    pub plan: &'a Plan,
    pub region: &'a Region,
    pub form: Form,
    pub name: String,
    /// The template arguments of `Grid` and `Replica`.
    pub sizes: String,
    /// Those that may be reached.
    pub phases: SideTable<PhaseId, PhaseCode>,
    pub stencils: SideTable<StencilId, StencilCode>,
    /// Where the blocks count their meetings with their neighbours, in a block's share of the workspace.
    pub counters: u64,
    /// The dynamic shared memory, if tiles or arrays need any.
    pub shared_bytes: u32,
    /// Each allocation's first slot, word of the replicas or byte of shared memory, and how many of those one array takes.
    pub places: SideTable<AllocationId, (u64, u64)>,
    /// The first buffer of each allocation that the launcher supplies, and how many it brings in all.
    pub supplied: SideTable<AllocationId, usize>,
    pub buffers: usize,
    /// The inputs whose values are known.
    pub constants: SideTable<Reg, Scalar>,
}

/// Checkpoints are numbered from one in the kernel, where zero means that it is not resuming.
fn number(checkpoint: CheckpointId) -> usize {
    slot(checkpoint) + 1
}

/// Whether the kernel is resuming somewhere in some code.
pub(super) fn resumes_in(code: &[Instr<RegionOp>]) -> String {
    RegionOp::checkpoints(code).map_or("false".into(), |all| {
        format!("{} <= resume && resume <= {}", number(*all.start()), number(*all.end()))
    })
}

impl<'a> RegionWriter<'a> {
    /// The members that the launcher fills in.
    pub fn parameters(&mut self) {
        self.out.line("Visit visit;");
        for (position, &input) in self.region.inputs.iter().enumerate() {
            self.out.line(&format!("alignas(8) {} input{position};", self.out.type_name(input)));
        }
        if self.buffers > 0 {
            self.out.line(&format!("char* buffers[{}];", self.buffers));
        }
    }

    /// Every register that some code reads or writes.
    pub fn registers(&self, code: &[Instr<RegionOp>]) -> BTreeSet<Reg> {
        let mut regs = self.region.written_by(code);
        for instr in walk(code) {
            // Only a persistent kernel finishes a reduction at a barrier, and it has every register anyway.
            if !matches!(instr, Instr::Op(RegionOp::Barrier(_) | RegionOp::AllReduce(_))) {
                regs.extend(self.region.reads(instr, self.plan));
            }
            if let Instr::Op(RegionOp::Sweep(id)) = *instr {
                let stages = self.region.stencils[id].stages.values();
                regs.extend(stages.flat_map(|stage| self.plan.kernels[stage.general.kernel].inputs()));
            }
            if let Instr::Op(RegionOp::Alloc(_, made)) = instr {
                regs.extend(made.iter().flat_map(|&id| &self.region.allocations[id].interfering));
            }
        }
        regs
    }

    pub fn is_ruled_out(&self, code: &[Instr<RegionOp>]) -> bool {
        RegionOp::is_ruled_out(code, &|phase| self.phases.contains_idx(phase))
    }

    pub fn finish(&mut self) {
        self.leave("DONE", 0, "visit.mailbox->outputs", &self.region.outputs);
    }

    fn leave(&mut self, status: &str, checkpoint: usize, into: &str, regs: &[Reg]) {
        self.out.open(&format!("if (grid.leave({status}, {checkpoint})) {{"));
        for (position, &reg) in regs.iter().enumerate() {
            let line = format!("{into}[{position}] = grid.exported({});", self.out.reg(reg));
            self.out.line(&line);
        }
        self.out.close("}");
        self.out.line("return false;");
    }

    /// A graph has its registers in memory anyway.
    fn saved_at(&self, checkpoint: CheckpointId) -> &'a [Reg] {
        if self.form == Form::Graph { &[] } else { &self.region.checkpoints[checkpoint].saved }
    }

    fn hand_back_unless(&mut self, condition: &str, status: &str, checkpoint: CheckpointId) {
        self.out.open(&format!("if (!resume && !({condition})) {{"));
        self.leave(status, number(checkpoint), "visit.saved", self.saved_at(checkpoint));
        self.out.close("}");
    }

    fn restore(&mut self, checkpoint: CheckpointId) {
        self.out.open(&format!("if (resume == {}) {{", number(checkpoint)));
        for (position, &reg) in self.saved_at(checkpoint).iter().enumerate() {
            let line = format!("grid.import({}, visit.saved[{position}]);", self.out.reg(reg));
            self.out.line(&line);
        }
        self.out.line("resume = 0;");
        self.out.close("}");
    }

    pub fn block(&mut self, code: &[Instr<RegionOp>]) {
        let is_plain = |instr: &Instr<RegionOp>| {
            instr.op().map_or_else(|| instr.is_scalar(), |op| op.checkpoint().is_none())
        };
        for run in code.chunk_by(|a, b| is_plain(a) && is_plain(b)) {
            if is_plain(&run[0]) {
                self.out.open("if (!resume) {");
                for instr in run {
                    self.instr(instr);
                }
                self.out.close("}");
            } else {
                descend(|| self.instr(&run[0]));
            }
        }
    }

    fn nested(&mut self, open: &str, code: &[Instr<RegionOp>]) {
        self.out.open(open);
        if !self.is_ruled_out(code) {
            self.block(code);
        }
        self.out.close("}");
    }

    fn op(&mut self, op: &RegionOp) {
        match *op {
            RegionOp::Load { dst, buffer, position } => self.out.load(dst, buffer, position),
            RegionOp::Alloc(checkpoint, ref made) => self.allocate(checkpoint, made),
            RegionOp::Run(phase) => self.phase(phase),
            RegionOp::Barrier(ref finished) => self.barrier(finished, true),
            RegionOp::AllReduce(ref finished) => self.barrier(finished, false),
            RegionOp::Pause(checkpoint) => {
                self.out
                    .line(&format!("if (!grid.goes_on<{}>()) return false;", self.meets_in_loop(checkpoint)));
                self.hand_back_unless("grid.has_time()", "PAUSED", checkpoint);
                self.restore(checkpoint);
            }
            RegionOp::Hold(phase) => self.hold(phase),
            RegionOp::Sweep(stencil) => self.sweep(stencil),
            RegionOp::MeetNeighbours(ref steps) => {
                let steps = Vec::from_iter(steps.iter().map(i64::to_string)).join(", ");
                let counters = format!("grid.area<u64>({}, 0, 0)", self.counters);
                self.out
                    .line(&format!("grid.barriers++, meet_neighbours<{steps}>({counters}, grid.nearby);"));
            }
        }
    }

    /// Whether each iteration of the loop that starts at a checkpoint has a meeting.
    fn meets_in_loop(&self, head: CheckpointId) -> bool {
        let bodies =
            walk(&self.region.body).filter(|instr| instr.loop_id().is_some()).map(|instr| instr.blocks()[0]);
        let mut own = bodies
            .filter(|body| body.first().and_then(Instr::op).and_then(RegionOp::checkpoint) == Some(head));
        own.any(|body| body.iter().filter_map(Instr::op).any(RegionOp::is_meeting))
    }

    fn barrier(&mut self, finished: &[PhaseId], orders_memory: bool) {
        if self.form == Form::Graph || finished.is_empty() {
            return self.out.line("if (!grid.barrier()) return false;");
        }
        self.out.open(&format!("if (!grid.barrier<{orders_memory}>([&](bool& must_stop) {{"));
        for &phase in finished {
            let line = format!(
                "finish_reduce<{orders_memory}>({}, {}, must_stop);",
                self.code(phase),
                self.phases[phase].turn.post("incoming")
            );
            self.out.line(&line);
        }
        self.out.close("})) return false;");
    }

    fn instr(&mut self, instr: &Instr<RegionOp>) {
        match instr {
            Instr::Op(op) => self.op(op),
            Instr::If { arms, otherwise } if !instr.is_scalar() => {
                for (position, (condition, arm)) in arms.iter().enumerate() {
                    let start = if position == 0 { "if" } else { "else if" };
                    let open =
                        format!("{start} (resume ? {} : {}) {{", resumes_in(arm), self.out.atom(*condition));
                    self.nested(&open, arm);
                }
                self.nested("else {", otherwise);
            }
            Instr::For { index, count, body, .. } if !instr.is_scalar() => {
                let (index, count, resumes) = (self.out.reg(*index), self.out.atom(*count), resumes_in(body));
                self.out.line(&format!("if (!resume) {index} = 0;"));
                self.nested(&format!("for (; resume ? {resumes} : {index} < {count}; {index}++) {{"), body);
            }
            Instr::While { condition, body, .. } if !instr.is_scalar() => {
                let open =
                    format!("while (resume ? {} : {}) {{", resumes_in(body), self.out.atom(*condition));
                self.nested(&open, body);
            }
            _ => self.out.statement(instr, &|_, _| unreachable!("scalar code has no operations")),
        }
    }

    fn allocate(&mut self, checkpoint: CheckpointId, made: &[AllocationId]) {
        let (mut certain, mut claims) = (Vec::new(), Vec::new());
        for &id in made {
            let (array, (first, words)) = (&self.region.allocations[id], self.places[id]);
            let interfering: String =
                array.interfering.iter().map(|&reg| format!(", {}", self.out.reg(reg))).collect();
            let dst = self.out.reg(array.dst);
            if array.home != Home::Device {
                let claim = if array.is_replicated() { "grid.claim_replica" } else { "claim_resident" };
                certain.push(format!("{claim}({dst}, {first}, {words}{interfering});"));
            } else if let Some(first) = self.supplied.get(id) {
                certain.push(format!("claim_supplied({dst}, buffers + {first}{interfering});"));
            } else {
                let element = self.plan.registers[array.dst].element().bytes().to_string();
                let bytes = array
                    .shape
                    .iter()
                    .fold(element, |bytes, &size| format!("times({bytes}, {})", self.out.atom(size)));
                claims.push(format!("grid.claim({dst}, {first}, {bytes}{interfering})"));
            }
        }
        if !claims.is_empty() {
            self.restore(checkpoint);
            self.hand_back_unless(&claims.join(" && "), "NEEDS_ROOM", checkpoint);
        }
        for line in &certain {
            self.out.line(&format!("if (!resume) {line}"));
        }
    }

    /// The phase's struct, with the current values of its parameters.
    fn code(&mut self, id: PhaseId) -> String {
        let phase = &self.region.phases[id];
        let kernel = &self.plan.kernels[phase.kernel];
        let scratch = phase.scratch.map_or("nullptr".into(), |scratch| self.out.reg(scratch));
        let spill = phase.spill.map_or("nullptr".into(), |spill| {
            format!(
                "{} > {} ? {} : nullptr",
                self.out.atom(kernel.block_bytes),
                self.plan.target.shared_bytes,
                self.out.reg(spill)
            )
        });
        let mut params: String =
            kernel.params.iter().map(|&param| format!(", {}", self.out.atom(Atom::Reg(param)))).collect();
        for &divisor in &self.phases[id].divisors {
            params += &format!(", {}_reciprocal", self.out.reg(divisor));
        }
        let is_node = self.form == Form::Graph && phase.distribution != Distribution::Repeated;
        let node = if is_node { format!(", {}", slot(id) + 1) } else { String::new() };
        format!("{}_code{{grid.launch({scratch}, {spill}{node}){params}}}", self.phases[id].turn.name)
    }

    fn phase(&mut self, id: PhaseId) {
        let (phase, code) = (&self.region.phases[id], self.code(id));
        self.out.line(&if self.form == Form::Graph && phase.distribution != Distribution::Repeated {
            format!("if (grid.leads()) state.phase{0} = {code}, state.runs{0} = 1;", slot(id))
        } else {
            format!("{{ const auto k = {code}; {} }}", self.phases[id].steps.join(" "))
        });
        if self.form == Form::Persistent && self.plan.kernels[phase.kernel].effects.uses_heap {
            self.out.line("leave_heap(visit.launch.context);");
        }
    }
}
