//! Finds the host code that can run on the device, and makes regions of it.
//!
//! A region reaches from the first read or loop of a block to the last, so that the reads around a loop
//! cost nothing either. It ends at anything that only the host can do; a loop that holds such a thing
//! stays, and regions are looked for inside it. They are also looked for in a region's own host code,
//! for the runs in which the whole would not pay but one of its loops would.

mod access;
mod barriers;
mod liveness;
mod memory;
mod translate;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{Origin, descend};

use crate::plan::{Block, HostLoop, HostReason, Instr, Plan, Reg, Region, RoutineId, Schedule, Space};
use memory::{HostMemory, Memory};

/// Limits on one region, which keep its analysis and its compilation quick.
const MOST_PHASES: usize = 256;
const MOST_INSTRUCTIONS: usize = 20_000;
/// A kernel's parameters may take 4 KiB.
const MOST_INPUTS: usize = 448;
/// And it may declare 48 KiB of shared memory.
const MOST_SHARED_BYTES: usize = 40 * 1024;

/// How many regions may enclose the same code.
const DEEPEST_FALLBACK: usize = 4;

/// Wraps each stretch of host code that is worth running on the device in an [`Instr::Region`].
pub(crate) fn form(plan: &mut Plan) {
    let ids: Vec<_> = plan.routines.iter().map(|(id, _)| id).collect();
    let mut finder = Finder { plan, callees: FxHashMap::default(), context: Context::default() };
    let mut bodies = Vec::new();
    // Callees are inlined as they were, so no routine changes until all are done.
    for &id in &ids {
        let routine = &finder.plan.routines[id];
        let mut body = routine.body.clone();
        let mut readers = reads_in(&body, finder.plan);
        routine.results.iter().filter_map(|r| r.reg()).for_each(|reg| *readers.entry(reg).or_default() += 1);
        finder.context = Context { readers, memory: HostMemory::of(&body, &finder.plan.registers) };
        finder.search(&mut body, Place::default());
        bodies.push(body);
    }
    ids.into_iter().zip(bodies).for_each(|(id, body)| plan.routines[id].body = body);
}

/// What some host code does, with all that it calls.
#[derive(Clone, Default)]
struct Survey {
    obstacle: Option<HostReason>,
    instructions: usize,
    phases: usize,
    waits: usize,
    /// Whether a branch launches kernels.
    branches: bool,
    /// Its first loop that launches or reads.
    busy_loop: Option<Origin>,
    first_read: Option<Origin>,
}

impl Survey {
    fn add(&mut self, other: &Self) {
        self.obstacle = self.obstacle.take().or_else(|| other.obstacle.clone());
        self.busy_loop = self.busy_loop.take().or_else(|| other.busy_loop.clone());
        self.first_read = self.first_read.take().or_else(|| other.first_read.clone());
        self.instructions = self.instructions.saturating_add(other.instructions);
        self.phases = self.phases.saturating_add(other.phases);
        self.waits = self.waits.saturating_add(other.waits);
        self.branches |= other.branches;
        if self.phases > MOST_PHASES || self.instructions > MOST_INSTRUCTIONS {
            self.obstacle.get_or_insert(HostReason::TooLarge);
        }
    }

    /// Whether the host would have to wait for it, or to launch again and again.
    fn needs_control(&self) -> bool {
        self.busy_loop.is_some() || self.first_read.is_some() || self.waits > 0
    }
}

/// What is known about the routine that is being searched.
#[derive(Default)]
struct Context {
    readers: FxHashMap<Reg, usize>,
    memory: HostMemory,
}

/// What is around a block.
#[derive(Clone, Copy, Default)]
struct Place {
    is_in_loop: bool,
    regions: usize,
}

struct Finder<'a> {
    plan: &'a mut Plan,
    callees: FxHashMap<RoutineId, Survey>,
    context: Context,
}

fn reads_in(code: &[Instr], plan: &Plan) -> FxHashMap<Reg, usize> {
    let mut readers = FxHashMap::default();
    Instr::walk(code, &mut |instr| {
        instr.inputs(&plan.kernels).into_iter().for_each(|reg| *readers.entry(reg).or_default() += 1);
    });
    readers
}

fn survey(code: &[Instr], plan: &Plan, callees: &mut FxHashMap<RoutineId, Survey>) -> Survey {
    let mut total = Survey::default();
    for instr in code {
        let mut own = Survey { instructions: 1, ..Survey::default() };
        instr.blocks().into_iter().for_each(|nested| own.add(&descend(|| survey(nested, plan, callees))));
        match instr {
            Instr::Trace { .. } | Instr::TraceArray { .. } => own.obstacle = Some(HostReason::Traces),
            Instr::Fetch(reads) => own.first_read = reads.first().map(|read| read.origin.clone()),
            Instr::If { .. } => own.branches = own.phases > 0,
            Instr::Await => own.waits = 1,
            Instr::For { origin, .. } | Instr::While { origin, .. } if own.phases + own.waits > 0 => {
                own.busy_loop = Some(origin.clone());
            }
            Instr::Launch(kernel) => {
                let kernel = &plan.kernels[*kernel];
                let is_wide = |instr: &Instr| match instr {
                    Instr::Reserve { space: Space::Private { threads, .. }, .. } => {
                        *threads > Region::THREADS
                    }
                    _ => false,
                };
                own.phases = 1;
                own.obstacle = (kernel.traces.then_some(HostReason::Traces))
                    .or(kernel.uses_heap.then_some(HostReason::Heap))
                    .or(kernel.schedule.any(is_wide).then_some(HostReason::WideBlocks));
            }
            Instr::Call { routine, .. } => {
                if !callees.contains_key(routine) {
                    let callee = descend(|| survey(&plan.routines[*routine].body, plan, callees));
                    callees.insert(*routine, callee);
                }
                own.add(&callees[routine]);
            }
            _ => {}
        }
        total.add(&own);
    }
    total
}

impl Finder<'_> {
    fn search(&mut self, block: &mut Block, place: Place) {
        let surveys: Vec<_> = block.chunks(1).map(|one| survey(one, self.plan, &mut self.callees)).collect();
        let mut spans = spans(&surveys).into_iter().peekable();
        let mut code = std::mem::take(block).into_iter().enumerate();
        while let Some((position, instr)) = code.next() {
            match spans.next_if(|(span, _)| span.start == position) {
                Some((span, total)) if place.regions == 0 || total.busy_loop.is_some() => {
                    let rest = code.by_ref().take(span.len() - 1).map(|(_, instr)| instr);
                    self.enclose(
                        [instr].into_iter().chain(rest).collect(),
                        &surveys[span],
                        total,
                        place,
                        block,
                    );
                }
                _ => block.push(self.leave(instr, surveys[position].obstacle.clone(), place)),
            }
        }
    }

    /// Adds a region for some host code to a block, or else the code itself.
    fn enclose(&mut self, host: Block, surveys: &[Survey], total: Survey, place: Place, block: &mut Block) {
        let origin = total.busy_loop.or(total.first_read).unwrap_or_default();
        let (literals, mut region) = self.region(&host, origin, place.is_in_loop);
        if region.inputs.len() > MOST_INPUTS || shared_bytes(&region, self.plan) > MOST_SHARED_BYTES {
            return block
                .extend(host.into_iter().map(|instr| self.leave(instr, Some(HostReason::TooLarge), place)));
        }
        let loops = surveys.iter().filter(|survey| survey.busy_loop.is_some()).count();
        let (inside, mut fallback) = (Place { regions: place.regions + 1, ..place }, Block::new());
        for (mut instr, survey) in host.into_iter().zip(surveys) {
            if survey.busy_loop.is_none() || inside.regions == DEEPEST_FALLBACK {
                fallback.push(instr);
            } else if loops > 1 {
                self.enclose(
                    vec![instr],
                    std::slice::from_ref(survey),
                    survey.clone(),
                    inside,
                    &mut fallback,
                );
            } else {
                region.is_one_loop = !matches!(instr, Instr::If { .. } | Instr::Call { .. });
                self.search_inside(&mut instr, inside);
                fallback.push(instr);
            }
        }
        block.extend(literals);
        block.push(Instr::Region { region: self.plan.regions.alloc(region), host: fallback });
    }

    /// Leaves an instruction to the host, apart from the regions inside it.
    fn leave(&mut self, mut instr: Instr, obstacle: Option<HostReason>, place: Place) -> Instr {
        let Some(reason) = obstacle else { return instr };
        if let Instr::For { .. } | Instr::While { .. } = instr {
            let origin = survey(std::slice::from_ref(&instr), self.plan, &mut self.callees).busy_loop;
            self.plan.host_loops.extend(origin.map(|origin| HostLoop { origin, reason }));
        }
        self.search_inside(&mut instr, place);
        instr
    }

    fn search_inside(&mut self, instr: &mut Instr, mut place: Place) {
        place.is_in_loop |= matches!(instr, Instr::For { .. } | Instr::While { .. });
        instr.blocks_mut().into_iter().for_each(|nested| descend(|| self.search(nested, place)));
    }

    /// The region for some host code, and what the host must do before entering it.
    fn region(&mut self, host: &[Instr], origin: Origin, is_in_loop: bool) -> (Block, Region) {
        let (literals, mut region) = translate::region(self.plan, host, origin);
        let (plan, inside) = (&*self.plan, reads_in(host, self.plan));
        let (mut written, mut released) = (Vec::new(), Vec::new());
        Instr::walk(host, &mut |instr| match instr {
            Instr::Release(reg) => released.push(*reg),
            _ => written.extend(instr.writes()),
        });
        // A loop around the region may bring what it wrote back to its start.
        let carried: FxHashSet<_> = match is_in_loop {
            true => liveness::of(&region, plan).at_start.into_iter().collect(),
            false => FxHashSet::default(),
        };
        let is_wanted = |reg: &Reg| self.context.readers.get(reg) != inside.get(reg) || carried.contains(reg);
        region.outputs = written.into_iter().filter(is_wanted).collect();
        region.outputs.sort_unstable();
        region.outputs.dedup();
        region.released = released.into_iter().chain(literals.iter().flat_map(Instr::writes)).collect();
        region.released.retain(|reg| !region.outputs.contains(reg));

        let live = liveness::of(&region, plan);
        let memory = Memory::of(&region, plan, &live.at_start, &self.context.memory);
        memory.find_rivals(&mut region, &live);
        memory.replicate(&mut region, plan);
        barriers::place(&mut region, plan, &memory);
        // A deferred reduction keeps its result alive for longer.
        let live = liveness::of(&region, plan);
        memory.find_rivals(&mut region, &live);
        live.record(&mut region);
        (literals, region)
    }
}

/// A bound on what each block keeps: its sites' buffers, and a tuple for each warp of each reduction and scan.
fn shared_bytes(region: &Region, plan: &Plan) -> usize {
    let sites = region.sites.values().map(|site| {
        let element = plan.registers[site.dst].element().bytes();
        let replica = site.known_count().filter(|_| site.is_replicated).unwrap_or(0) as usize * element;
        (16 + replica) * (site.rivals.len() + 1)
    });
    let tuples = region.phases.values().map(|phase| match &plan.kernels[phase.kernel].schedule {
        Schedule::Reduce(parts) | Schedule::Scan(parts) => 17 * 8 * (parts.left.len() + 1),
        _ => 0,
    });
    sites.chain(tuples).sum()
}

/// The stretches of a block that are worth a region, which itself costs a launch and a sync.
fn spans(surveys: &[Survey]) -> Vec<(Range<usize>, Survey)> {
    let (mut spans, mut next) = (Vec::new(), 0);
    let can_start = |survey: &Survey| survey.needs_control() && survey.obstacle.is_none();
    while let Some(start) = surveys[next..].iter().position(can_start).map(|skipped| next + skipped) {
        let (mut reach, mut total) = (Survey::default(), Survey::default());
        for (position, survey) in surveys.iter().enumerate().skip(start) {
            reach.add(survey);
            if reach.obstacle.is_some() {
                break;
            }
            if survey.needs_control() || (survey.branches && total.busy_loop.is_none()) {
                (next, total) = (position + 1, reach.clone());
            }
        }
        if total.busy_loop.is_some() || total.waits + usize::from(total.branches) > 1 {
            spans.push((start..next, total));
        }
    }
    spans
}
