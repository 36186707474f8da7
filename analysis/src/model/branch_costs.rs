//! What it saves to leave a branch's results on the device, or to move the branch whole.
//!
//! The graph counts the reads and launches of every case in full, as if each always ran. That is right for a
//! trade inside one case, however often it runs. But a read that only some cases make must not buy a launch
//! or a read that every run pays for. So each way of sparing such a read is charged what it saves, less a
//! token amount: the read goes if that is free, and otherwise stays. Where a branch has a
//! [usual case](super::usual), that one is taken to run always.
//!
//! One kind of case is given even odds: a read chooses it, and it reads several values that its loop's condition
//! tests. That is how a solver takes a whole step, and such a loop waits in each iteration as it is.

use rustc_hash::FxHashSet;
use syncut_ir::{Operand, PrimType, StmId, Uses, VarId};

use super::Model;
use super::costs::{Source, Tally};
use crate::{Cost, HostUse, Region, State};

/// One case of the branch that is being priced.
struct Case<'a> {
    tally: &'a mut Tally,
    /// Whether a move must pay when this case runs.
    is_expected: bool,
    /// The results that its own reads lead to.
    fresh: Vec<Fresh>,
}

struct Fresh {
    result: VarId,
    value: Operand,
    sole_read: Option<StmId>,
    /// Whether leaving it on the device takes a kernel in the case.
    needs_kernel: bool,
    /// Whether every expected case reads for this result.
    is_certain: bool,
}

impl Case<'_> {
    /// The most syncs and launches that its reads can cost: each is made, or a kernel computes the results.
    fn toll(&self) -> (u32, u32) {
        let results = (self.fresh.len() as u32).max(1);
        (self.tally.reads.min(results), u32::from(self.tally.reads > results))
    }
}

impl Model<'_> {
    pub(super) fn price_branch(
        &mut self,
        id: StmId,
        inner: Region,
        outer: Region,
        tallies: &mut [Tally],
        tally: &mut Tally,
    ) {
        let usual = self.usual.cases(&self.function[id].op);
        let case = |(tally, is_expected)| Case { tally, is_expected, fresh: Vec::new() };
        let mut cases: Vec<_> = tallies.iter_mut().zip(usual).map(case).collect();
        for position in 0..self.function.pattern(id).len() {
            self.price_result(id, position, inner, &mut cases, tally.depth);
        }
        let mut is_chosen_by_read = false;
        self.function[id]
            .op
            .for_each_use(&mut |var| is_chosen_by_read |= self.fresh_source(var.into(), tally).is_some());
        for case in &cases {
            self.discount_uncertain_results(case, inner, is_chosen_by_read);
        }

        let expected = || cases.iter().filter(|case| case.is_expected);
        let cost = |(syncs, launches)| Cost::syncs(syncs).plus(Cost::launches(launches));
        let certain = expected().map(Case::toll).min().unwrap_or_default();
        let most = cases.iter().map(|case| case.toll().0).max().unwrap_or(0);
        let all = cases.iter().map(|case| cost(case.toll())).fold(Cost::default(), Cost::plus);
        let uncertain = all.minus(cost(certain)).minus(Cost::possible_syncs(most - certain.0));
        self.problem.charge(State::Computed(self.problem.gate(inner)), State::Never, uncertain, outer);

        tally.reads += certain.0;
        tally.writes += expected().map(|case| case.tally.writes).min().unwrap_or(0);
        let steps = cases.iter().map(|case| case.tally.steps).max().unwrap_or(0);
        self.price_region(id, inner, outer, steps, tally);
    }

    /// Prices the cells in which the cases return one result.
    fn price_result(
        &mut self,
        id: StmId,
        position: usize,
        inner: Region,
        cases: &mut [Case<'_>],
        depth: usize,
    ) {
        let function = self.function;
        let result = function.pattern(id)[position];
        let Some(&node) = self.nodes.get(result) else { return };
        let bodies = function[id].op.bodies();
        let values = || bodies.iter().map(|&body| function[body].results[position].value);
        let is_certain = values()
            .zip(&*cases)
            .all(|(value, case)| !case.is_expected || self.fresh_source(value, case.tally).is_some());

        let mut reading_cases = 0;
        for (value, case) in values().zip(cases) {
            // A parameter that goes round unchanged is in the loop's own cell.
            let needs_kernel = !self.survey.is_carried_over(value, result)
                && self.needs_cell(node, value, inner, case.tally);
            if let Some(Source { sole_read, .. }) = self.fresh_source(value, case.tally) {
                case.fresh.push(Fresh { result, value, sole_read, needs_kernel, is_certain });
                reading_cases += 1;
            }
        }
        if is_certain {
            // The graph has a read in each of these cases, but a run makes only one of them.
            self.charge_for_leaving(result, inner, Cost::syncs(reading_cases - 1));
            self.sources.insert(result, Source { depth, sole_read: None });
        }
        self.branch_gates.insert(result, self.problem.gate(inner));
    }

    /// Takes back what the graph saves by leaving results on the device that other cases make with no read.
    fn discount_uncertain_results(&mut self, case: &Case<'_>, inner: Region, is_chosen_by_read: bool) {
        let uncertain = || case.fresh.iter().filter(|fresh| !fresh.is_certain);
        let has_even_odds = is_chosen_by_read
            && case.is_expected
            && uncertain().filter(|fresh| self.usual.is_tested(fresh.result)).count() > 1;
        let worth = if has_even_odds { Cost::EVEN_SYNC } else { Cost::possible_syncs(1) };
        // The host would read each source and compute the rest, so leaving adds a kernel, which the graph has.
        let mut adds_kernel = case.fresh.iter().all(|fresh| fresh.sole_read.is_some());
        let mut spared = FxHashSet::default();
        for fresh in uncertain() {
            let Some(var) =
                fresh.value.var().filter(|&var| self.function.ty(var).element() != PrimType::Unit)
            else {
                continue;
            };
            self.problem.explain(inner, self.nodes[var], HostUse::RareResult);
            if fresh.sole_read.is_some_and(|read| !spared.insert(read)) {
                continue;
            }
            let kernels = u32::from(fresh.needs_kernel && std::mem::take(&mut adds_kernel));
            let saving = Cost::syncs(1).minus(Cost::launches(kernels));
            self.charge_for_leaving(fresh.result, inner, saving.minus(worth));
        }
    }

    /// A charge that is made if the branch stays and leaves the result on the device.
    fn charge_for_leaving(&mut self, result: VarId, inner: Region, cost: Cost) {
        let (result, gate) = (self.nodes[result], self.problem.gate(inner));
        self.problem.charge(State::Computed(result), State::Computed(gate), cost, inner);
    }
}
