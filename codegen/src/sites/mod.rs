//! The places in a plan at which a run can wait for the device.

mod backlog;
mod flow;

use std::collections::BTreeMap;

use crate::plan::{Calls, HostFuncId, HostOp, HostReason, Instr, Plan, RegionId, SiteId, ops};
use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{Origin, descend};

pub use backlog::Backlog;

/// Regions that the host runs itself, and why.
pub type Declined = BTreeMap<RegionId, HostReason>;

/// The most elements that are on their way to the host at one time.
pub const MOST_IN_FLIGHT: usize = 1024;

/// What a loop of unknown length is taken to run for, to rank sites by.
const ASSUMED_TRIPS: f64 = 100.0;

/// What the host waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SyncKind {
    /// Scalars that it needs.
    Read,
    /// A traced array, or kernels that may fail or print before it traces.
    Trace,
    /// A persistent kernel or a graph.
    Region,
    /// The work that is left when a run ends.
    End,
}

impl std::fmt::Display for SyncKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Read => "read",
            Self::Trace => "trace",
            Self::Region => "region",
            Self::End => "end",
        })
    }
}

/// A site of the plan, or `None` for the end of a run; and what is waited for there.
pub type SiteKey = (Option<SiteId>, SyncKind);

/// Which runs wait at a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occurrence {
    /// Those in which the device runs every region that the options let it, and perhaps others.
    Planned,
    /// Only those in which the host runs a region itself.
    Fallback,
    /// None: nothing is ever outstanding there.
    Never,
}

/// A place that waits if something is outstanding.
#[derive(Clone, Debug)]
pub struct Site {
    /// Its rank, from 1: by occurrence, and then the costliest first.
    pub id: usize,
    /// What it waits for.
    pub kind: SyncKind,
    /// Its first read, its trace, its region's first loop or the run's last kernel.
    pub origin: Origin,
    /// The statements whose values it waits for.
    pub reads: Vec<Origin>,
    /// The loops around it, from the outside in. In a function, they are those of its deepest call, and
    /// recursion counts as a loop.
    pub loops: Vec<Origin>,
    /// Which runs wait there.
    pub occurrence: Occurrence,
    /// Whether it stands in a branch, or can be passed with nothing to wait for.
    pub is_conditional: bool,
    key: SiteKey,
    frequency: f64,
}

/// Which of the plan's sites this is.
pub fn key(site: &Site) -> SiteKey {
    site.key
}

/// Every site of the plan's first entry point, in the order of their ids.
pub fn of(plan: &Plan, refusals: &Declined) -> Vec<Site> {
    let entry = plan.entries[0].func;
    let whole_run = Context { loops: Vec::new(), frequency: 1.0, is_conditional: false };
    let mut walk = Walk { plan, sites: Vec::new(), callers: FxHashMap::default() };
    walk.callers.insert(entry, whole_run.clone());
    let mut callees_first = Vec::new();
    order_calls(plan, entry, &mut FxHashSet::default(), &mut callees_first);
    for &func in callees_first.iter().rev() {
        let (body, mut context) = (&plan.host_funcs[func].body, walk.callers[&func].clone());
        if let Some(recursion) = ops(body).find_map(Calls::recursion) {
            context = context.in_loop(&plan.messages[recursion.too_deep].origin, None);
        }
        walk.block(body, &context, &mut Vec::new());
    }
    let mut last_kernel = Origin::default();
    for op in callees_first.iter().flat_map(|&func| ops(&plan.host_funcs[func].body)) {
        if let HostOp::Launch { kernel, .. } = op {
            last_kernel.clone_from(&plan.kernels[*kernel].origin);
        }
    }
    walk.add((None, SyncKind::End), last_kernel, Vec::new(), &whole_run);

    let (mut sites, findings) = (walk.sites, flow::follow(plan, refusals, entry));
    for site in &mut sites {
        let Some(finding) = findings.get(&site.key) else { continue };
        site.occurrence = finding.occurrence;
        site.is_conditional |= finding.may_pass;
    }
    sites.sort_by(|a, b| a.occurrence.cmp(&b.occurrence).then(b.frequency.total_cmp(&a.frequency)));
    for (id, site) in (1..).zip(&mut sites) {
        site.id = id;
    }
    sites
}

fn order_calls(plan: &Plan, func: HostFuncId, seen: &mut FxHashSet<HostFuncId>, order: &mut Vec<HostFuncId>) {
    if seen.insert(func) {
        for call in ops(&plan.host_funcs[func].body).filter_map(Calls::call) {
            descend(|| order_calls(plan, call.func, seen, order));
        }
        order.push(func);
    }
}

/// What stands around a block.
#[derive(Clone)]
struct Context {
    loops: Vec<Origin>,
    /// How often a run is expected to get there.
    frequency: f64,
    is_conditional: bool,
}

impl Context {
    fn in_loop(&self, origin: &Origin, trips: Option<i64>) -> Self {
        let mut inner = self.clone();
        inner.loops.push(origin.clone());
        inner.frequency *= trips.map_or(ASSUMED_TRIPS, |trips| trips.max(1) as f64);
        inner
    }

    fn add_caller(&mut self, caller: &Self) {
        if caller.loops.len() > self.loops.len() {
            self.loops.clone_from(&caller.loops);
        }
        self.frequency += caller.frequency;
        self.is_conditional &= caller.is_conditional;
    }
}

struct Walk<'a> {
    plan: &'a Plan,
    sites: Vec<Site>,
    callers: FxHashMap<HostFuncId, Context>,
}

impl Walk<'_> {
    fn add(&mut self, key: SiteKey, origin: Origin, reads: Vec<Origin>, context: &Context) {
        let Context { loops, frequency, is_conditional } = context.clone();
        let (kind, occurrence) = (key.1, Occurrence::Never);
        self.sites.push(Site {
            id: 0,
            kind,
            origin,
            reads,
            loops,
            occurrence,
            is_conditional,
            key,
            frequency,
        });
    }

    fn add_reads(&mut self, id: Option<SiteId>, reads: Vec<Origin>, otherwise: &Origin, context: &Context) {
        self.add((id, SyncKind::Read), reads.first().unwrap_or(otherwise).clone(), reads, context);
    }

    /// `pending` has the reads that this block has started and not waited for.
    fn block(&mut self, block: &[Instr<HostOp>], context: &Context, pending: &mut Vec<Origin>) {
        for instr in block {
            descend(|| self.instr(instr, context, pending));
        }
    }

    fn instr(&mut self, instr: &Instr<HostOp>, context: &Context, pending: &mut Vec<Origin>) {
        let (id, plan) = (instr.op().and_then(HostOp::site), self.plan);
        match instr {
            Instr::Op(HostOp::Fetch { reads, .. }) => {
                let started: Vec<_> = reads.iter().map(|read| read.origin.clone()).collect();
                // It waits if too much is on its way already.
                let is_full = pending.len() + reads.len() > MOST_IN_FLIGHT;
                let earlier = if is_full { std::mem::take(pending) } else { Vec::new() };
                self.add_reads(id, earlier, &started[0], context);
                pending.extend(started);
            }
            Instr::Op(HostOp::Await(_)) => {
                self.add_reads(id, std::mem::take(pending), &Origin::default(), context)
            }
            Instr::Op(HostOp::Trace { message, .. } | HostOp::TraceArray { message, .. }) => {
                self.add((id, SyncKind::Trace), plan.messages[*message].origin.clone(), Vec::new(), context);
            }
            Instr::Op(HostOp::Region { region, fallback, .. }) => {
                let origin = &plan.regions[*region].origin;
                self.add_reads(id, pending.clone(), origin, context);
                self.add((id, SyncKind::Region), origin.clone(), Vec::new(), context);
                self.block(fallback, context, pending);
            }
            Instr::If { arms, .. } => {
                let frequency = context.frequency / (arms.len() + 1) as f64;
                let inner = Context { frequency, is_conditional: true, ..context.clone() };
                for arm in instr.blocks() {
                    self.block(arm, &inner, &mut Vec::new());
                }
            }
            Instr::For { count, body, id, .. } => {
                self.block(body, &context.in_loop(&plan.loops[*id].origin, count.known()), &mut Vec::new());
            }
            Instr::While { body, id, .. } => {
                self.block(body, &context.in_loop(&plan.loops[*id].origin, None), &mut Vec::new())
            }
            Instr::Op(HostOp::Call(call)) => {
                let callers = self.callers.entry(call.func);
                callers.and_modify(|known| known.add_caller(context)).or_insert_with(|| context.clone());
            }
            _ => {}
        }
    }
}
