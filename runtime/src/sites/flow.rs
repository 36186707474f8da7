//! Follows what is outstanding along every path of a plan, to learn which steps really wait.
//!
//! Every branch is taken to be possible, every kernel to have work, and no check to fail.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use syncut_codegen::plan::{Instr, Plan, RoutineId};
use syncut_ir::descend;

use super::{InstrId, Occurrence, SiteKey, SyncKind};
use crate::backlog::Backlog;
use crate::device::MOST_IN_FLIGHT;

pub(super) struct Finding {
    pub occurrence: Occurrence,
    /// Whether a run with no fallback can get there with nothing to wait for.
    pub may_pass: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct State {
    backlog: Backlog,
    /// The scalars that were fetched and not yet received, and whether some have yet to arrive.
    awaited: usize,
    is_in_flight: bool,
    has_fallen_back: bool,
}

impl State {
    fn after_wait(mut self, everything: bool) -> Self {
        self.backlog.wait(everything);
        Self { is_in_flight: false, ..self }
    }
}

type States = BTreeSet<State>;

pub(super) fn follow(plan: &Plan, entry: RoutineId) -> FxHashMap<SiteKey, Finding> {
    let mut flow = Flow { plan, findings: FxHashMap::default(), known: FxHashMap::default() };
    for state in flow.block(&plan.routines[entry].body, State::default()) {
        flow.note((InstrId::END, SyncKind::End), state, state.backlog.is_busy() || state.is_in_flight);
    }
    flow.findings
}

struct Flow<'a> {
    plan: &'a Plan,
    findings: FxHashMap<SiteKey, Finding>,
    /// What each block, by its first instruction, makes of a state. Without this, nesting would multiply.
    known: FxHashMap<(InstrId, State), States>,
}

impl Flow<'_> {
    fn note(&mut self, key: SiteKey, state: State, waits: bool) {
        let finding =
            self.findings.entry(key).or_insert(Finding { occurrence: Occurrence::Never, may_pass: false });
        match (waits, state.has_fallen_back) {
            (true, false) => finding.occurrence = Occurrence::Planned,
            (true, true) => finding.occurrence = finding.occurrence.min(Occurrence::Fallback),
            (false, false) => finding.may_pass = true,
            (false, true) => {}
        }
    }

    fn block(&mut self, block: &[Instr], state: State) -> States {
        let mut states = States::from([state]);
        let Some(key) = block.first().map(|first| (InstrId::of(first), state)) else { return states };
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        for instr in block {
            states = descend(|| states.iter().flat_map(|&state| self.instr(instr, state)).collect());
        }
        self.known.insert(key, states.clone());
        states
    }

    /// The states after one or more iterations.
    fn repeat(&mut self, body: &[Instr], state: State) -> States {
        let (mut reached, mut pending) = (States::new(), vec![state]);
        while let Some(state) = pending.pop() {
            pending.extend(self.block(body, state).into_iter().filter(|&next| reached.insert(next)));
        }
        reached
    }

    fn receive(&mut self, id: InstrId, state: State) -> State {
        self.note((id, SyncKind::Read), state, state.is_in_flight);
        let everything = state.backlog.transfers_take_everything();
        State { awaited: 0, ..if state.is_in_flight { state.after_wait(everything) } else { state } }
    }

    fn instr(&mut self, instr: &Instr, mut state: State) -> States {
        let id = InstrId::of(instr);
        match instr {
            Instr::Launch(kernel) => state.backlog.launch(&self.plan.kernels[*kernel]),
            Instr::Fetch(reads) => {
                if state.awaited + reads.len() > MOST_IN_FLIGHT {
                    state = self.receive(id, state);
                }
                state.backlog.transfer();
                (state.awaited, state.is_in_flight) = (state.awaited + reads.len(), true);
            }
            Instr::Await => state = self.receive(id, state),
            Instr::Trace { .. } => {
                self.note((id, SyncKind::Trace), state, state.backlog.may_report());
                if state.backlog.may_report() {
                    state = state.after_wait(true);
                }
            }
            Instr::TraceArray { .. } => {
                self.note((id, SyncKind::Trace), state, true);
                state.backlog.wait(true);
            }
            Instr::Region { host, .. } => {
                state = self.receive(id, state);
                self.note((id, SyncKind::Region), state, true);
                let mut states = self.block(host, State { has_fallen_back: true, ..state });
                states.insert(state.after_wait(true));
                return states;
            }
            Instr::If { .. } => {
                return instr.blocks().into_iter().flat_map(|arm| self.block(arm, state)).collect();
            }
            Instr::For { count, .. } if count.known().is_some_and(|trips| trips <= 0) => {}
            Instr::For { count, body, .. } if count.known().is_some() => return self.repeat(body, state),
            Instr::For { body, .. } | Instr::While { body, .. } => {
                return self.repeat(body, state).into_iter().chain([state]).collect();
            }
            Instr::Call { routine, .. } => return self.block(&self.plan.routines[*routine].body, state),
            _ => {}
        }
        States::from([state])
    }
}
