//! The places in a plan at which a run can wait for the device.

mod flow;

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_codegen::plan::{Instr, Plan, RoutineId};
use syncut_ir::{Origin, descend};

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

/// An instruction, by its address: a plan does not change once it is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct InstrId(usize);

impl InstrId {
    /// What follows the last instruction of a run.
    pub const END: Self = Self(0);

    pub fn of(instr: &Instr) -> Self {
        Self(std::ptr::from_ref(instr).addr())
    }
}

pub(crate) type SiteKey = (InstrId, SyncKind);

/// Which runs wait at a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occurrence {
    /// Those in which the device runs every region, and perhaps others.
    Planned,
    /// Only those in which the host runs a region itself.
    Fallback,
    /// None: nothing is ever outstanding there.
    Never,
}

/// A step that waits if something is outstanding.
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
    /// The loops around it, from the outside in. In a function, they are those of its deepest call.
    pub loops: Vec<Origin>,
    /// Which runs wait there.
    pub occurrence: Occurrence,
    /// Whether it stands in a branch, or can be passed with nothing to wait for.
    pub is_conditional: bool,
    pub(crate) key: SiteKey,
    frequency: f64,
}

/// Every site of the plan's first entry point, in the order of their ids.
pub(crate) fn of(plan: &Plan) -> Vec<Site> {
    let entry = plan.entries[0].routine;
    let whole_run = Context { loops: Vec::new(), frequency: 1.0, is_conditional: false };
    let mut walk = Walk { plan, sites: Vec::new(), callers: FxHashMap::default() };
    walk.callers.insert(entry, whole_run.clone());
    let mut callees_first = Vec::new();
    order_calls(plan, entry, &mut FxHashSet::default(), &mut callees_first);
    for &routine in callees_first.iter().rev() {
        let context = walk.callers[&routine].clone();
        walk.block(&plan.routines[routine].body, &context, &mut Vec::new());
    }
    let mut last_kernel = Origin::default();
    for &routine in &callees_first {
        Instr::walk(&plan.routines[routine].body, &mut |instr| {
            if let Instr::Launch(kernel) = instr {
                last_kernel.clone_from(&plan.kernels[*kernel].origin);
            }
        });
    }
    walk.add((InstrId::END, SyncKind::End), last_kernel, Vec::new(), &whole_run);

    let (mut sites, findings) = (walk.sites, flow::follow(plan, entry));
    for site in &mut sites {
        let Some(finding) = findings.get(&site.key) else { continue };
        site.occurrence = finding.occurrence;
        site.is_conditional |= finding.may_pass;
    }
    sites.sort_by(|a, b| a.occurrence.cmp(&b.occurrence).then(b.frequency.total_cmp(&a.frequency)));
    (1..).zip(&mut sites).for_each(|(id, site)| site.id = id);
    sites
}

fn order_calls(plan: &Plan, routine: RoutineId, seen: &mut FxHashSet<RoutineId>, order: &mut Vec<RoutineId>) {
    if seen.insert(routine) {
        Instr::walk(&plan.routines[routine].body, &mut |instr| {
            if let Instr::Call { routine, .. } = instr {
                descend(|| order_calls(plan, *routine, seen, order));
            }
        });
        order.push(routine);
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
    callers: FxHashMap<RoutineId, Context>,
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

    fn add_reads(&mut self, id: InstrId, reads: Vec<Origin>, otherwise: &Origin, context: &Context) {
        self.add((id, SyncKind::Read), reads.first().unwrap_or(otherwise).clone(), reads, context);
    }

    /// `pending` has the reads that this block has started and not waited for.
    fn block(&mut self, block: &[Instr], context: &Context, pending: &mut Vec<Origin>) {
        descend(|| block.iter().for_each(|instr| self.instr(instr, context, pending)));
    }

    fn instr(&mut self, instr: &Instr, context: &Context, pending: &mut Vec<Origin>) {
        let (id, plan) = (InstrId::of(instr), self.plan);
        match instr {
            Instr::Fetch(reads) => {
                let started: Vec<_> = reads.iter().map(|read| read.origin.clone()).collect();
                // It waits if too much is on its way already.
                let is_full = pending.len() + reads.len() > crate::device::MOST_IN_FLIGHT;
                let earlier = if is_full { std::mem::take(pending) } else { Vec::new() };
                self.add_reads(id, earlier, &started[0], context);
                pending.extend(started);
            }
            Instr::Await => self.add_reads(id, std::mem::take(pending), &Origin::default(), context),
            Instr::Trace { message, .. } | Instr::TraceArray { message, .. } => {
                self.add((id, SyncKind::Trace), plan.messages[*message].origin.clone(), Vec::new(), context);
            }
            Instr::Region { region, host } => {
                let origin = &plan.regions[*region].origin;
                self.add_reads(id, pending.clone(), origin, context);
                self.add((id, SyncKind::Region), origin.clone(), Vec::new(), context);
                self.block(host, context, pending);
            }
            Instr::If { arms, .. } => {
                let frequency = context.frequency / (arms.len() + 1) as f64;
                let inner = Context { frequency, is_conditional: true, ..context.clone() };
                instr.blocks().into_iter().for_each(|arm| self.block(arm, &inner, &mut Vec::new()));
            }
            Instr::For { count, body, origin, .. } => {
                self.block(body, &context.in_loop(origin, count.known()), &mut Vec::new());
            }
            Instr::While { body, origin, .. } => {
                self.block(body, &context.in_loop(origin, None), &mut Vec::new())
            }
            Instr::Call { routine, .. } => {
                let callers = self.callers.entry(*routine);
                callers.and_modify(|known| known.add_caller(context)).or_insert_with(|| context.clone());
            }
            _ => {}
        }
    }
}
