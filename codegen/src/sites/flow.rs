//! Follows what is outstanding along every path of a plan, to learn which steps really wait.
//!
//! Every branch is taken to be possible, every kernel to have work, and no check to fail.

use std::collections::BTreeSet;

use crate::plan::{HostFuncId, HostOp, Instr, LoopId, Plan, SiteId};
use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::descend;

use super::{Backlog, Declined, MOST_IN_FLIGHT, Occurrence, SiteKey, SyncKind};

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

pub(super) fn follow(plan: &Plan, refusals: &Declined, entry: HostFuncId) -> FxHashMap<SiteKey, Finding> {
    let (findings, loops, calls, followed) = Default::default();
    let mut flow = Flow { plan, refusals, findings, loops, calls, followed, is_complete: false };
    // A recursive call is first taken never to return, and then to end in what the round before has found.
    while !std::mem::replace(&mut flow.is_complete, true) {
        flow.loops.clear();
        flow.followed.clear();
        for state in flow.call(entry, State::default()) {
            flow.note((None, SyncKind::End), state, state.backlog.is_busy() || state.is_in_flight);
        }
    }
    flow.findings
}

struct Flow<'a> {
    plan: &'a Plan,
    refusals: &'a Declined,
    findings: FxHashMap<SiteKey, Finding>,
    /// What each loop and each function makes of a state. Without these, nesting would multiply.
    loops: FxHashMap<(LoopId, State), States>,
    calls: FxHashMap<(HostFuncId, State), States>,
    /// The calls that this round has entered.
    followed: FxHashSet<(HostFuncId, State)>,
    /// Whether this round has added nothing to `calls`.
    is_complete: bool,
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

    fn block(&mut self, block: &[Instr<HostOp>], mut states: States) -> States {
        for instr in block {
            states = descend(|| self.instr(instr, states));
        }
        states
    }

    fn instr(&mut self, instr: &Instr<HostOp>, states: States) -> States {
        match instr {
            Instr::If { .. } => {
                instr.blocks().into_iter().flat_map(|arm| self.block(arm, states.clone())).collect()
            }
            Instr::For { count, .. } if count.known().is_some_and(|trips| trips <= 0) => states,
            Instr::For { id, body, .. } | Instr::While { id, body, .. } => {
                let mut after: States =
                    states.iter().flat_map(|&state| self.repeat(*id, body, state)).collect();
                if !matches!(instr, Instr::For { count, .. } if count.known().is_some()) {
                    after.extend(states);
                }
                after
            }
            Instr::Op(op) => self.op(op, states),
            Instr::Compute { .. } | Instr::Set { .. } | Instr::Check { .. } => states,
        }
    }

    /// The states after one or more iterations.
    fn repeat(&mut self, id: LoopId, body: &[Instr<HostOp>], state: State) -> States {
        if let Some(known) = self.loops.get(&(id, state)) {
            return known.clone();
        }
        let (mut reached, mut new) = (States::new(), States::from([state]));
        while !new.is_empty() {
            new = self.block(body, new);
            new.retain(|&next| reached.insert(next));
        }
        self.loops.insert((id, state), reached.clone());
        reached
    }

    fn call(&mut self, func: HostFuncId, state: State) -> States {
        if self.followed.insert((func, state)) {
            let after = self.block(&self.plan.host_funcs[func].body, States::from([state]));
            self.is_complete &= self.calls.insert((func, state), after.clone()) == Some(after);
        }
        self.calls.get(&(func, state)).cloned().unwrap_or_default()
    }

    fn receive(&mut self, id: Option<SiteId>, state: State) -> State {
        self.note((id, SyncKind::Read), state, state.is_in_flight);
        let everything = state.backlog.transfers_take_everything();
        State { awaited: 0, ..if state.is_in_flight { state.after_wait(everything) } else { state } }
    }

    fn op(&mut self, op: &HostOp, states: States) -> States {
        match op {
            HostOp::Call(call) => states.into_iter().flat_map(|state| self.call(call.func, state)).collect(),
            HostOp::Region { site, region, fallback } if self.refusals.contains_key(region) => {
                let states = states.into_iter().map(|state| self.receive(Some(*site), state)).collect();
                self.block(fallback, states)
            }
            HostOp::Region { site, fallback, .. } => {
                let (mut on_device, mut on_host) = (States::new(), States::new());
                for state in states {
                    let state = self.receive(Some(*site), state);
                    self.note((Some(*site), SyncKind::Region), state, true);
                    on_device.insert(state.after_wait(true));
                    on_host.insert(State { has_fallen_back: true, ..state });
                }
                &on_device | &self.block(fallback, on_host)
            }
            _ => states.into_iter().map(|state| self.plain_op(op, state)).collect(),
        }
    }

    /// For an operation with one way through it.
    fn plain_op(&mut self, op: &HostOp, mut state: State) -> State {
        let id = op.site();
        match op {
            HostOp::Launch { kernel, .. } => state.backlog.launch(&self.plan.kernels[*kernel]),
            HostOp::Fetch { reads, .. } => {
                if state.awaited + reads.len() > MOST_IN_FLIGHT {
                    state = self.receive(id, state);
                }
                state.backlog.transfer();
                (state.awaited, state.is_in_flight) = (state.awaited + reads.len(), true);
            }
            HostOp::Await(_) => state = self.receive(id, state),
            HostOp::Trace { .. } => {
                self.note((id, SyncKind::Trace), state, state.backlog.may_report());
                if state.backlog.may_report() {
                    state = state.after_wait(true);
                }
            }
            HostOp::TraceArray { .. } => {
                self.note((id, SyncKind::Trace), state, true);
                state.backlog.wait(true);
            }
            _ => {}
        }
        state
    }
}
