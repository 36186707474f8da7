//! Writes a region as one persistent kernel. `region.cuh` has what it calls.
//!
//! To resume, the kernel goes through its code with `resume` set: it does nothing, and enters only the
//! branches and loops around that exit. In the usual build `resume` is a constant zero, and costs nothing.

use std::collections::BTreeSet;
use std::fmt::Write;

use syncut_ir::{SideTable, descend};

use super::code::Writer;
use super::{Structs, abi, launch_facts};
use crate::plan::{
    Atom, ExitId, Instr, Kernel, PhaseId, Plan, Reg, Region, Schedule, Sharing, SiteId, Step, slot,
};

/// What a launcher must know about a region's CUDA form.
#[derive(Clone, Debug, Default)]
pub struct Persistent {
    /// The `__global__` function.
    pub name: String,
    /// The bytes of partial results for each block. They must start as zeros.
    pub workspace_bytes: u64,
    /// The words for registers when it hands back.
    pub saved_words: u64,
    /// The bytes at the start of the arena that take what the blocks keep for themselves.
    pub home_bytes: u64,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u64,
}

struct PhaseCode {
    name: String,
    /// Where its two areas start in a block's share of the workspace, and the size of each.
    offset: u64,
    bytes: u64,
}

struct RegionWriter<'a> {
    out: Writer<'a>,
    plan: &'a Plan,
    region: &'a Region,
    phases: SideTable<PhaseId, PhaseCode>,
    /// Each site's first slot or, if it is replicated, its first word and the words of one array.
    places: SideTable<SiteId, (u64, u64)>,
}

pub(super) fn write(plan: &Plan, region: &Region, name: String, structs: &mut Structs) -> Persistent {
    let mut facts = Persistent { name, ..Persistent::default() };
    let mut phases = SideTable::default();
    for (id, phase) in region.phases.iter() {
        let kernel = &plan.kernels[phase.kernel];
        let mut compiled = launch_facts(plan, kernel);
        if let Schedule::Blocks { .. } = kernel.schedule {
            compiled.threads = Some(Region::THREADS as u32);
            let shared = kernel.block_bytes.known().unwrap_or(Kernel::SHARED_BYTES).min(Kernel::SHARED_BYTES);
            facts.shared_bytes = facts.shared_bytes.max(shared as u64);
        }
        // A scan keeps a flag beside each tuple.
        let bytes =
            if compiled.tuple_bytes == 0 { 0 } else { compiled.tuple_bytes.next_multiple_of(8) as u64 + 8 };
        phases.insert(
            id,
            PhaseCode { name: structs.name(plan, kernel, &compiled), offset: facts.workspace_bytes, bytes },
        );
        facts.workspace_bytes += 2 * bytes;
    }
    let (mut slots, mut words, mut places) = (0, 0, SideTable::default());
    for (id, site) in region.sites.iter() {
        let (next, size) = match site.known_count().filter(|_| site.is_replicated) {
            Some(count) => {
                (&mut words, (count * plan.registers[site.dst].element().bytes() as u64).div_ceil(8).max(1))
            }
            None => (&mut slots, 1),
        };
        places.insert(id, (*next, size));
        *next += size * (site.rivals.len() as u64 + 1);
    }
    let (slots, words) = (slots.max(1), words.max(1));
    facts.home_bytes = (8 * (2 * slots + words)).next_multiple_of(abi::ARENA_ALIGNMENT);
    facts.saved_words = region.exits.values().map(|exit| exit.saved.len() as u64).max().unwrap_or(0);

    let mut writer = RegionWriter { out: Writer::for_region(plan), plan, region, phases, places };
    writer.members(&format!("{slots}, {words}"));
    let (name, members, threads) = (&facts.name, writer.out.finish(), Region::THREADS);
    let place = region.origin.position.map_or(String::new(), |at| format!("// From line {}.\n", at.line));
    _ = write!(
        structs.text,
        "\n{place}struct {name}_code {{\n{members}}};\n\
         extern \"C\" __global__ void __launch_bounds__({threads}, 1) {name}(const {name}_code k) {{\n  \
         if (!k.visit.launch.is_cancelled()) k.run();\n}}\n"
    );
    facts
}

/// Exits are numbered from one in the kernel, where zero means that it is not resuming.
fn number(exit: ExitId) -> usize {
    slot(exit) + 1
}

/// Whether the kernel is resuming somewhere among some steps.
fn resumes_in(steps: &[Step]) -> String {
    Step::exits(steps).map_or("false".into(), |exits| {
        format!("{} <= resume && resume <= {}", number(*exits.start()), number(*exits.end()))
    })
}

impl RegionWriter<'_> {
    fn members(&mut self, sizes: &str) {
        let region = self.region;
        self.out.line("Visit visit;");
        for (position, &input) in region.inputs.iter().enumerate() {
            self.out.line(&format!("alignas(8) {} input{position};", self.out.type_name(input)));
        }
        self.out.open("DEVICE bool run() const {");
        self.out.line(&format!("__shared__ Replica<{sizes}> own;"));
        self.out.line(&format!("Grid<{sizes}> grid{{visit, own}};"));
        self.out.line("grid.begin();");
        self.out.line("u32 resume = RESUMES ? visit.resume : 0;");
        let mut regs: BTreeSet<_> =
            region.sites.values().map(|site| site.dst).chain(region.inputs.clone()).collect();
        Step::walk(&region.steps, &mut |step| match step {
            Step::Scalar(instr) => Instr::walk(std::slice::from_ref(instr), &mut |i| regs.extend(i.writes())),
            Step::For { index, .. } => _ = regs.insert(*index),
            _ => {}
        });
        for reg in regs {
            let input = region.inputs.binary_search(&reg).map_or(String::new(), |at| format!("input{at}"));
            let line = format!("{} {}{{{input}}};", self.out.type_name(reg), self.out.reg(reg));
            self.out.line(&line);
        }
        self.steps(&region.steps);
        self.leave("DONE", 0, "visit.mailbox->outputs", &region.outputs);
        self.out.close("}");
    }

    fn leave(&mut self, status: &str, exit: usize, into: &str, regs: &[Reg]) {
        self.out.open(&format!("if (grid.leave({status}, {exit})) {{"));
        for (position, &reg) in regs.iter().enumerate() {
            let line = format!("{into}[{position}] = grid.exported({});", self.out.reg(reg));
            self.out.line(&line);
        }
        self.out.close("}");
        self.out.line("return true;");
    }

    fn hand_back_unless(&mut self, condition: &str, status: &str, exit: ExitId) {
        self.out.open(&format!("if (!resume && !({condition})) {{"));
        self.leave(status, number(exit), "visit.saved", &self.region.exits[exit].saved);
        self.out.close("}");
    }

    fn restore(&mut self, exit: ExitId) {
        self.out.open(&format!("if (resume == {}) {{", number(exit)));
        for (position, &reg) in self.region.exits[exit].saved.iter().enumerate() {
            let line = format!("grid.import({}, visit.saved[{position}]);", self.out.reg(reg));
            self.out.line(&line);
        }
        self.out.line("resume = 0;");
        self.out.close("}");
    }

    fn steps(&mut self, steps: &[Step]) {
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
        self.steps(steps);
        self.out.close("}");
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Scalar(instr) => self.out.statement(instr),
            Step::Claim(exit, sites) => self.claim(*exit, sites),
            Step::Run(phase) => self.phase(*phase),
            Step::Barrier(finished) => {
                self.out.line("if (!grid.barrier()) return false;");
                for &phase in finished {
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
        format!("{}_code{{grid.launch({scratch}, {spill}){params}}}", self.phases[id].name)
    }

    fn area(&self, phase: PhaseId, element: Option<&str>, which: &str) -> String {
        let PhaseCode { name, offset, bytes } = &self.phases[phase];
        let element = element.map_or(format!("{name}_code::Tuple"), str::to_owned);
        format!("grid.area<{element}>({offset}, {bytes}, {which})")
    }

    fn phase(&mut self, id: PhaseId) {
        let (phase, code) = (&self.region.phases[id], self.code(id));
        let PhaseCode { offset, bytes, .. } = self.phases[id];
        self.out.line(&match (&self.plan.kernels[phase.kernel].schedule, phase.sharing) {
            (_, Sharing::Repeated) => format!("if (!repeat_threads({code})) return false;"),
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
