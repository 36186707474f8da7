//! Writes a region's steps as C++ statements.
//!
//! To resume, the region goes through its code with `resume` set: it does nothing, and enters only the
//! branches and loops around that exit. In the usual build `resume` is a constant zero, and costs nothing.

use std::collections::BTreeSet;

use syncut_ir::{SideTable, descend};

use crate::cuda::code::Writer;
use crate::plan::{
    Atom, ExitId, Form, Instr, Kernel, PhaseId, Plan, Reg, Region, Schedule, Sharing, SiteId, Step, slot,
};

#[derive(Clone)]
pub(super) struct PhaseCode {
    pub name: String,
    /// Where its two areas start in a block's share of the workspace, and the size of each.
    pub offset: u64,
    pub bytes: u64,
    pub threads: u32,
    pub shared_bytes: u32,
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
    /// Each site's first slot or, if it is replicated, its first word and the words of one array.
    pub places: SideTable<SiteId, (u64, u64)>,
}

/// Exits are numbered from one in the kernel, where zero means that it is not resuming.
fn number(exit: ExitId) -> usize {
    slot(exit) + 1
}

/// Whether the kernel is resuming somewhere among some steps.
pub(super) fn resumes_in(steps: &[Step]) -> String {
    Step::exits(steps).map_or("false".into(), |exits| {
        format!("{} <= resume && resume <= {}", number(*exits.start()), number(*exits.end()))
    })
}

impl<'a> RegionWriter<'a> {
    /// The members that the launcher fills in.
    pub fn parameters(&mut self) {
        self.out.line("Visit visit;");
        for (position, &input) in self.region.inputs.iter().enumerate() {
            self.out.line(&format!("alignas(8) {} input{position};", self.out.type_name(input)));
        }
    }

    /// Every register that some steps read or write.
    pub fn registers(&self, steps: &[Step]) -> BTreeSet<Reg> {
        let mut regs = self.region.written_by(steps);
        Step::walk(steps, &mut |step| match step {
            Step::Scalar(instr) => Instr::walk(std::slice::from_ref(instr), &mut |i| regs.extend(i.reads())),
            Step::Claim(_, sites) => {
                for site in sites.iter().map(|&site| &self.region.sites[site]) {
                    regs.extend(site.shape.iter().filter_map(|size| size.reg()).chain(site.rivals.clone()));
                }
            }
            Step::Run(phase) => {
                let phase = &self.region.phases[*phase];
                regs.extend(self.plan.kernels[phase.kernel].inputs().chain(phase.scratch).chain(phase.spill));
            }
            Step::If { arms, .. } => regs.extend(arms.iter().filter_map(|(condition, _)| condition.reg())),
            Step::For { count: atom, .. } | Step::While { condition: atom, .. } => regs.extend(atom.reg()),
            Step::Barrier(_) | Step::Pause(_) => {}
        });
        regs
    }

    /// A run that comes to a block comes to all of its phases, and to some arm of each of its branches.
    pub fn is_ruled_out(&self, steps: &[Step]) -> bool {
        steps.iter().any(|step| match step {
            Step::Run(phase) => !self.phases.contains_idx(*phase),
            Step::If { .. } | Step::For { .. } | Step::While { .. } => {
                step.blocks().into_iter().all(|nested| descend(|| self.is_ruled_out(nested)))
            }
            _ => false,
        })
    }

    pub fn finish(&mut self) {
        self.leave("DONE", 0, "visit.mailbox->outputs", &self.region.outputs);
    }

    fn leave(&mut self, status: &str, exit: usize, into: &str, regs: &[Reg]) {
        self.out.open(&format!("if (grid.leave({status}, {exit})) {{"));
        for (position, &reg) in regs.iter().enumerate() {
            let line = format!("{into}[{position}] = grid.exported({});", self.out.reg(reg));
            self.out.line(&line);
        }
        self.out.close("}");
        self.out.line("return false;");
    }

    /// A graph has its registers in memory anyway.
    fn saved_at(&self, exit: ExitId) -> &'a [Reg] {
        if self.form == Form::Graph { &[] } else { &self.region.exits[exit].saved }
    }

    fn hand_back_unless(&mut self, condition: &str, status: &str, exit: ExitId) {
        self.out.open(&format!("if (!resume && !({condition})) {{"));
        self.leave(status, number(exit), "visit.saved", self.saved_at(exit));
        self.out.close("}");
    }

    fn restore(&mut self, exit: ExitId) {
        self.out.open(&format!("if (resume == {}) {{", number(exit)));
        for (position, &reg) in self.saved_at(exit).iter().enumerate() {
            let line = format!("grid.import({}, visit.saved[{position}]);", self.out.reg(reg));
            self.out.line(&line);
        }
        self.out.line("resume = 0;");
        self.out.close("}");
    }

    pub fn steps(&mut self, steps: &[Step]) {
        let is_plain = |step: &Step| matches!(step, Step::Scalar(_) | Step::Run(_) | Step::Barrier(_));
        for run in steps.chunk_by(|a, b| is_plain(a) && is_plain(b)) {
            if is_plain(&run[0]) {
                self.out.open("if (!resume) {");
                run.iter().for_each(|step| self.step(step));
                self.out.close("}");
            } else {
                descend(|| self.step(&run[0]));
            }
        }
    }

    fn nested(&mut self, open: &str, steps: &[Step]) {
        self.out.open(open);
        if !self.is_ruled_out(steps) {
            self.steps(steps);
        }
        self.out.close("}");
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Scalar(instr) => self.out.statement(instr),
            Step::Claim(exit, sites) => self.claim(*exit, sites),
            Step::Run(phase) => self.phase(*phase),
            Step::Barrier(finished) => {
                self.out.line("if (!grid.barrier()) return false;");
                for &phase in finished.iter().filter(|_| self.form == Form::Persistent).collect::<Vec<_>>() {
                    let line = format!(
                        "finish_reduce({}, {});",
                        self.code(phase),
                        self.area(phase, None, "1 - grid.turn()")
                    );
                    self.out.line(&line);
                }
            }
            Step::Pause(exit) => {
                self.hand_back_unless("grid.has_time()", "PAUSED", *exit);
                self.restore(*exit);
            }
            Step::If { arms, otherwise } => {
                for (position, (condition, arm)) in arms.iter().enumerate() {
                    let start = if position == 0 { "if" } else { "else if" };
                    let open =
                        format!("{start} (resume ? {} : {}) {{", resumes_in(arm), self.out.atom(*condition));
                    self.nested(&open, arm);
                }
                self.nested("else {", otherwise);
            }
            Step::For { index, count, body } => {
                let (index, count, resumes) = (self.out.reg(*index), self.out.atom(*count), resumes_in(body));
                self.out.line(&format!("if (!resume) {index} = 0;"));
                self.nested(&format!("for (; resume ? {resumes} : {index} < {count}; {index}++) {{"), body);
            }
            Step::While { condition, body } => {
                let open =
                    format!("while (resume ? {} : {}) {{", resumes_in(body), self.out.atom(*condition));
                self.nested(&open, body);
            }
        }
    }

    fn claim(&mut self, exit: ExitId, sites: &[SiteId]) {
        let (mut replicas, mut claims) = (Vec::new(), Vec::new());
        for &id in sites {
            let (site, (first, words)) = (&self.region.sites[id], self.places[id]);
            let rivals: String =
                site.rivals.iter().map(|&rival| format!(", {}", self.out.reg(rival))).collect();
            let dst = self.out.reg(site.dst);
            if site.is_replicated {
                replicas.push(format!("if (!resume) grid.claim_replica({dst}, {first}, {words}{rivals});"));
            } else {
                let element = self.plan.registers[site.dst].element().bytes().to_string();
                let bytes = site
                    .shape
                    .iter()
                    .fold(element, |bytes, &size| format!("times({bytes}, {})", self.out.atom(size)));
                claims.push(format!("grid.claim({dst}, {first}, {bytes}{rivals})"));
            }
        }
        if !claims.is_empty() {
            self.restore(exit);
            self.hand_back_unless(&claims.join(" && "), "NEEDS_ROOM", exit);
        }
        replicas.iter().for_each(|line| self.out.line(line));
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
                Kernel::SHARED_BYTES,
                self.out.reg(spill)
            )
        });
        let params: String =
            kernel.params.iter().map(|&param| format!(", {}", self.out.atom(Atom::Reg(param)))).collect();
        let is_node = self.form == Form::Graph && phase.sharing != Sharing::Repeated;
        let node = if is_node { format!(", {}", slot(id) + 1) } else { String::new() };
        format!("{}_code{{grid.launch({scratch}, {spill}{node}){params}}}", self.phases[id].name)
    }

    fn area(&self, phase: PhaseId, element: Option<&str>, which: &str) -> String {
        let PhaseCode { name, offset, bytes, .. } = &self.phases[phase];
        let element = element.map_or(format!("{name}_code::Tuple"), str::to_owned);
        format!("grid.area<{element}>({offset}, {bytes}, {which})")
    }

    fn phase(&mut self, id: PhaseId) {
        let (phase, code) = (&self.region.phases[id], self.code(id));
        let PhaseCode { offset, bytes, .. } = self.phases[id];
        self.out.line(&match (&self.plan.kernels[phase.kernel].schedule, phase.sharing) {
            (_, Sharing::Repeated) => format!("if (!repeat_threads({code})) return false;"),
            _ if self.form == Form::Graph => {
                format!("if (grid.leads()) state.phase{0} = {code}, state.runs{0} = 1;", slot(id))
            }
            (_, Sharing::Deferred) => {
                format!("begin_reduce({code}, {});", self.area(id, None, "grid.turn()"))
            }
            (Schedule::Threads { .. }, _) => format!("divide_threads({code});"),
            (Schedule::Blocks { .. }, _) => format!("run_blocks({code});"),
            (Schedule::Reduce(_), _) => {
                format!(
                    "divide_reduce({code}, {}, {});",
                    self.area(id, None, "0"),
                    self.area(id, Some("u32"), "1")
                )
            }
            (Schedule::Scan(_), _) => {
                format!("if (!divide_scan({code}, grid, {offset}, {bytes})) return false;")
            }
        });
    }
}
