//! Which registers a region will still read, at its start and wherever it makes an array or hands back.

use std::collections::BTreeSet;

use syncut_ir::{SideTable, descend};

use crate::plan::{Atom, Combining, ExitId, Instr, Plan, Reg, Region, Schedule, SiteId, Step};

type Regs = BTreeSet<Reg>;

pub(super) struct Liveness {
    pub at_start: Regs,
    /// Apart from the site's own register.
    pub after_site: SideTable<SiteId, Regs>,
    at_exit: SideTable<ExitId, Regs>,
}

pub(super) fn of(region: &Region, plan: &Plan) -> Liveness {
    let found =
        Liveness { at_start: Regs::new(), after_site: SideTable::default(), at_exit: SideTable::default() };
    let mut sweep = Sweep { region, plan, found, is_recording: true };
    let mut live = region.outputs.iter().copied().collect();
    sweep.steps(&region.steps, &mut live);
    Liveness { at_start: live, ..sweep.found }
}

impl Liveness {
    /// Fills in the region's inputs, and what its exits save.
    pub fn record(self, region: &mut Region) {
        let written = region.written_by(&region.steps);
        for (id, exit) in region.exits.iter_mut() {
            exit.saved = self.at_exit[id].iter().copied().filter(|reg| written.contains(reg)).collect();
        }
        region.inputs = self.at_start.into_iter().collect();
    }
}

/// Goes backwards. Each function turns what is live after some code into what is live before it.
struct Sweep<'a> {
    region: &'a Region,
    plan: &'a Plan,
    found: Liveness,
    /// False while a loop's body is only asked what it reads, so that nested loops are not swept twice over.
    is_recording: bool,
}

fn regs(atoms: impl IntoIterator<Item = Atom>) -> impl Iterator<Item = Reg> {
    atoms.into_iter().filter_map(Atom::reg)
}

/// What is live before a choice among some blocks.
fn before_any<B>(blocks: impl IntoIterator<Item = B>, live: &mut Regs, mut sweep: impl FnMut(B, &mut Regs)) {
    let after = std::mem::take(live);
    for block in blocks {
        let mut before = after.clone();
        sweep(block, &mut before);
        live.extend(before);
    }
}

fn scalar_code(code: &[Instr], live: &mut Regs) {
    for instr in code.iter().rev() {
        match instr {
            Instr::If { .. } => {
                before_any(instr.blocks(), live, |arm, live| descend(|| scalar_code(arm, live)))
            }
            Instr::For { body, .. } | Instr::While { body, .. } => {
                let mut read = Regs::new();
                descend(|| scalar_code(body, &mut read));
                live.extend(read);
            }
            _ => {}
        }
        instr.writes().iter().for_each(|reg| _ = live.remove(reg));
        live.extend(instr.reads());
    }
}

impl Sweep<'_> {
    fn steps(&mut self, steps: &[Step], live: &mut Regs) {
        descend(|| steps.iter().rev().for_each(|step| self.step(step, live)));
    }

    fn step(&mut self, step: &Step, live: &mut Regs) {
        match step {
            Step::Scalar(instr) => scalar_code(std::slice::from_ref(instr), live),
            Step::Claim(_, sites) => {
                for &id in sites.iter().rev() {
                    let site = &self.region.sites[id];
                    live.remove(&site.dst);
                    if self.is_recording {
                        self.found.after_site.insert(id, live.clone());
                    }
                    live.extend(regs(site.shape.iter().copied()));
                }
            }
            Step::Run(phase) => {
                let phase = &self.region.phases[*phase];
                live.extend(self.plan.kernels[phase.kernel].inputs().chain(phase.scratch).chain(phase.spill));
            }
            Step::Barrier(finished) => {
                for kernel in
                    finished.iter().map(|&phase| &self.plan.kernels[self.region.phases[phase].kernel])
                {
                    let Schedule::Reduce(parts) = &kernel.schedule else { continue };
                    let Combining { neutral, operator, store, .. } = &**parts;
                    let mut read: Vec<_> = regs(neutral.iter().chain(&operator.results).copied()).collect();
                    for code in [&operator.body, store] {
                        Instr::walk(code, &mut |instr| read.extend(instr.reads()));
                    }
                    live.extend(read.into_iter().filter(|reg| kernel.params.contains(reg)));
                }
            }
            Step::Pause(_) => {}
            Step::If { arms, .. } => {
                before_any(step.blocks(), live, |arm, live| self.steps(arm, live));
                live.extend(regs(arms.iter().map(|&(condition, _)| condition)));
            }
            Step::For { index, count, body } => {
                self.looping(body, [(*index).into(), *count], live);
                live.remove(index);
            }
            Step::While { condition, body } => self.looping(body, [*condition], live),
        }
        if let (Step::Claim(exit, _) | Step::Pause(exit), true) = (step, self.is_recording) {
            self.found.at_exit.insert(*exit, live.clone());
        }
    }

    fn looping(&mut self, body: &[Step], tested: impl IntoIterator<Item = Atom>, live: &mut Regs) {
        let (was_recording, mut read) = (std::mem::replace(&mut self.is_recording, false), Regs::new());
        self.steps(body, &mut read);
        live.extend(read.into_iter().chain(regs(tested)));
        self.is_recording = was_recording;
        if was_recording {
            self.steps(body, &mut live.clone());
        }
    }
}
