//! Chooses among the versions of each kernel, from an entry point's arguments. Versions add floats in different orders, so
//! this must never depend on a measurement.
//!
//! It goes through the host's code once, and at each branch that a threshold decides it compares the two sides. A size that
//! depends on data leaves its threshold as it is.

use rustc_hash::FxHashMap;
use syncut_codegen::cost::{TRIPS, launch_time};
use syncut_codegen::plan::{Atom, Block, HostOp, Instr, KernelId, Plan, Reg, RegionId, walk};
use syncut_ir::{Operator, descend};

use super::values::{Guess, Values};
use crate::MachineProfile;
use crate::config::Versions;

/// How many times as fast another version must be expected to be, since the defaults are seldom far off.
const LEAST_GAIN: f64 = 1.5;
/// The same if it has fewer kernels, since what that saves is certain.
const LEAST_GAIN_WITH_FEWER: f64 = 1.15;
/// How far a threshold is lowered, for a trial, if the size that it will meet is not known.
const LOWERED: i64 = 8;
/// The instructions after which it follows no more calls.
const MOST_STEPS: usize = 100_000;

/// What a call is expected to do.
#[derive(Debug, Default)]
pub(crate) struct Estimate {
    /// In nanoseconds.
    pub time: f64,
    /// The thresholds that it changes.
    pub versions: Versions,
    /// Those that decide a branch, each with a value that would decide it otherwise.
    pub forks: Vec<(usize, i64)>,
    /// The kernels that it may launch, and for each whether that is only in place of a region.
    pub kernels: Vec<(KernelId, bool)>,
    /// The regions that it may come to, each with those of its inputs that are certain. That of a buffer is its length.
    pub visits: Vec<(RegionId, Vec<(Reg, u64)>)>,
    /// Whether it has a kernel whose time is not known.
    is_vague: bool,
}

impl Estimate {
    /// `known` has the values of the constants and of the code's parameters. `given` thresholds stay as they are.
    pub fn of(
        plan: &Plan,
        machine: &MachineProfile,
        code: &[Instr<HostOp>],
        known: impl Iterator<Item = (Reg, u64)>,
        given: &Versions,
    ) -> Self {
        let (values, gates) = (Values::exactly(known), FxHashMap::default());
        Walk { plan, machine, given, values, gates, is_in_region: false, steps: 0 }.block(code)
    }

    /// Adds code that is run so often. Of two choices for one threshold, the first stands.
    fn add(&mut self, other: Self, often: f64) {
        (self.time, self.is_vague) = (self.time + often * other.time, self.is_vague || other.is_vague);
        for (threshold, value) in other.versions {
            self.versions.entry(threshold).or_insert(value);
        }
        self.forks.extend(other.forks);
        self.kernels.extend(other.kernels);
        self.visits.extend(other.visits);
    }
}

/// A truth value that holds exactly if a size meets a threshold.
#[derive(Clone, Copy)]
struct Gate {
    threshold: usize,
    size: Option<i64>,
}

struct Walk<'a> {
    plan: &'a Plan,
    machine: &'a MachineProfile,
    given: &'a Versions,
    values: Values,
    gates: FxHashMap<Reg, Gate>,
    is_in_region: bool,
    steps: usize,
}

fn written(code: &[Instr<HostOp>]) -> Vec<Reg> {
    walk(code).flat_map(Instr::writes).collect()
}

impl Walk<'_> {
    fn block(&mut self, code: &[Instr<HostOp>]) -> Estimate {
        let mut total = Estimate::default();
        self.steps += code.len();
        for instr in code {
            descend(|| self.instr(instr, &mut total));
        }
        total
    }

    fn instr(&mut self, instr: &Instr<HostOp>, total: &mut Estimate) {
        match instr {
            Instr::If { arms, otherwise } if !instr.is_scalar() => total.add(self.arms(arms, otherwise), 1.0),
            Instr::For { count: trips, body, .. } | Instr::While { condition: trips, body, .. }
                if !instr.is_scalar() =>
            {
                let mut times = TRIPS;
                if let Instr::For { index, .. } = *instr {
                    times = self.values.size(*trips).unwrap_or(TRIPS);
                    self.values.set(index, Some(Guess { bits: (times / 2.0) as u64, is_exact: false }));
                }
                self.values.widen(written(body));
                total.add(self.block(body), times);
                self.values.widen(written(body));
            }
            Instr::Op(HostOp::Launch { kernel, .. }) => {
                let size = |atom| self.values.size(atom);
                let matters = !self.plan.thresholds.is_empty();
                let time =
                    matters.then(|| launch_time(self.plan, &self.plan.kernels[*kernel], &size)).flatten();
                total.time += time.unwrap_or(0.0) + self.machine.launch / 2.0;
                total.is_vague |= time.is_none();
                total.kernels.push((*kernel, self.is_in_region));
            }
            Instr::Op(HostOp::Alloc { dst, shape, .. }) => {
                let exact = |&size: &Atom| {
                    self.values
                        .get(size)
                        .filter(|guess| guess.is_exact)
                        .map(|guess| (guess.bits as i64).max(0) as u64)
                };
                let length = shape.iter().try_fold(1u64, |length, size| length.checked_mul(exact(size)?));
                self.values.set(*dst, length.map(|bits| Guess { bits, is_exact: true }));
            }
            Instr::Op(HostOp::Literal { dst, literal }) => {
                self.values.set(
                    *dst,
                    Some(Guess { bits: self.plan.literals[*literal].values.len() as u64, is_exact: true }),
                );
            }
            Instr::Op(HostOp::Region { region, fallback, .. }) => {
                let exact = |&reg: &Reg| {
                    Some((reg, self.values.get(reg.into()).filter(|guess| guess.is_exact)?.bits))
                };
                total
                    .visits
                    .push((*region, self.plan.regions[*region].inputs.iter().filter_map(exact).collect()));
                let outer = std::mem::replace(&mut self.is_in_region, true);
                total.add(self.block(fallback), 1.0);
                self.is_in_region = outer;
            }
            Instr::Op(HostOp::Call(call)) if call.recursion.is_none() && self.steps < MOST_STEPS => {
                let func = &self.plan.host_funcs[call.func];
                self.pass(&func.params, &call.args);
                total.add(self.block(&func.body), 1.0);
                self.pass(&call.results, &func.results);
            }
            _ => {
                total.time += if let Instr::Op(HostOp::Await(_)) = instr { self.machine.read } else { 0.0 };
                self.note_gate(instr);
                self.values.follow(instr, &|instr| written(std::slice::from_ref(instr)));
            }
        }
    }

    fn pass(&mut self, regs: &[Reg], atoms: &[Atom]) {
        for (&reg, guess) in regs.iter().zip(Vec::from_iter(atoms.iter().map(|&atom| self.values.get(atom))))
        {
            self.values.set(reg, guess);
        }
    }

    fn note_gate(&mut self, instr: &Instr<HostOp>) {
        let &Instr::Compute { dst, op, args: [a, b, _] } = instr else { return };
        let exact =
            |atom| self.values.get(atom).filter(|guess| guess.is_exact).map(|guess| guess.bits as i64);
        let joined = |gate: Atom, other: Atom| {
            let gate = self.gates.get(&gate.reg()?).filter(|_| op.operator() == Operator::LogAnd)?;
            exact(other).map_or(Some(Gate { size: None, ..*gate }), |holds| (holds != 0).then_some(*gate))
        };
        let own = self.plan.thresholds.iter().position(|threshold| a == threshold.reg.into());
        match own
            .map(|threshold| Gate { threshold, size: exact(b) })
            .or_else(|| joined(a, b))
            .or_else(|| joined(b, a))
        {
            Some(gate) => self.gates.insert(dst, gate),
            None => self.gates.remove(&dst),
        };
    }

    fn arms(&mut self, arms: &[(Atom, Block<HostOp>)], otherwise: &Block<HostOp>) -> Estimate {
        let [(condition, arm), rest @ ..] = arms else { return self.block(otherwise) };
        let gate = condition.reg().and_then(|reg| self.gates.get(&reg)).copied();
        match self.values.get(*condition).filter(|guess| guess.is_exact) {
            Some(Guess { bits: 0, .. }) => return descend(|| self.arms(rest, otherwise)),
            Some(_) => return self.block(arm),
            None => {}
        }
        let (met, unmet, mut total) =
            (self.block(arm), descend(|| self.arms(rest, otherwise)), Estimate::default());
        let least = |at: usize| self.given.get(&at).copied().unwrap_or(self.plan.thresholds[at].default);
        let Some(Gate { threshold, size: Some(size) }) = gate else {
            let forks = gate.map(|Gate { threshold: at, .. }| [(at, least(at) / LOWERED), (at, i64::MAX)]);
            total.forks.extend(forks.into_iter().flatten());
            total.add(met, 0.5);
            total.add(unmet, 0.5);
            // Versions give the same sizes.
            self.values.widen(written(arm).into_iter().filter(|_| gate.is_none()));
            return total;
        };
        // The sizes that it was given are rounded, so a new value keeps well clear of this one.
        let (usual, other, value) = match size >= least(threshold) {
            true => (met, unmet, size.saturating_mul(2).saturating_add(1)),
            false => (unmet, met, (size + 1) / 2),
        };
        let is_open =
            !self.given.contains_key(&threshold) && !self.plan.thresholds[threshold].depends_on_data;
        let gain = if other.kernels.len() < usual.kernels.len() { LEAST_GAIN_WITH_FEWER } else { LEAST_GAIN };
        if is_open && !usual.is_vague && !other.is_vague && gain * other.time < usual.time {
            total.versions.insert(threshold, value);
            total.forks.push((threshold, least(threshold)));
            total.add(other, 1.0);
        } else {
            total.forks.extend((size > 0).then_some((threshold, value)));
            total.add(usual, 1.0);
        }
        total
    }
}
