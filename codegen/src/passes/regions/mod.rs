//! Finds the host code that can run on the device, and makes regions of it.
//!
//! A region reaches from the first read or loop of a block to the last, so that the reads around a loop
//! cost nothing either. It ends at anything that only the host can do; a loop that holds such a thing
//! stays, and regions are looked for inside it. They are also looked for in a region's own host code,
//! for the runs in which the whole would not pay but one of its loops would.

pub(crate) mod access;
mod barriers;
mod late_loads;
pub(crate) mod libraries;
mod lifetimes;
mod liveness;
mod memory;
mod positions;
mod survey;
mod translate;

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::descend;

use crate::plan::liveness::live_before;
use crate::plan::{
    Block, Dynamism, HostFuncId, HostLoop, HostOp, HostReason, Instr, Loop, LoopId, Plan, Reg, Region,
    Schedule, ids, ops, regs, walk,
};
use liveness::Liveness;
use memory::HostMemory;
pub(crate) use memory::{Memory, Object};
use survey::{Survey, Surveyor, recursion_in, spans};

/// What a persistent kernel needs of its parameters and of its shared memory, whatever its region.
const RESERVED_PARAMETER_BYTES: i64 = 512;
pub(crate) const RESERVED_SHARED_BYTES: i64 = 8 * 1024;

/// With more, a kernel that may have to hand back at each of its allocations takes many seconds to compile.
const MOST_STATIC_PHASES: usize = 48;

/// How many regions may enclose the same code, beside that of its innermost loop. Each is a copy of that code.
const DEEPEST_FALLBACK: usize = 4;

pub(super) fn run(plan: &mut Plan) {
    let (mut surveyor, mut bodies) = (Surveyor::default(), Vec::new());
    // Recursion repeats its launches and reads as a loop would.
    let mut recursions = FxHashMap::default();
    for (id, func) in plan.host_funcs.iter() {
        let origin = recursion_in(&func.body, plan).filter(|_| surveyor.block(&func.body, plan).is_busy());
        recursions.extend(origin.map(|origin| (id, origin)));
    }
    let recursions: Recursions = ids(&plan.host_funcs)
        .filter_map(|id| {
            Some((id, plan.loops.alloc(Loop { origin: recursions.remove(&id)?, is_pinned: false })))
        })
        .collect();
    // Callees are inlined as they were, so no function changes until all are done.
    for id in ids(&plan.host_funcs) {
        let (mut body, known) = (plan.host_funcs[id].body.clone(), plan.host_loops.len());
        Finder::new(plan, &mut surveyor, &recursions, id).search(&mut body, Place::default());
        let own = recursions
            .get(&id)
            .map(|&own| HostLoop { origin: plan.loops[own].origin.clone(), reason: HostReason::Recursion });
        bodies.push((body, Vec::from_iter(own.into_iter().chain(plan.host_loops.drain(known..)))));
    }
    let loops = Vec::from_iter(
        plan.host_funcs.values_mut().zip(bodies).map(|(func, (body, loops))| (func.body = body, loops).1),
    );
    let on_host = outside_regions(plan);
    plan.host_loops = ids(&plan.host_funcs)
        .zip(loops)
        .filter(|(id, _)| on_host.contains(id))
        .flat_map(|own| own.1)
        .collect();
}

/// The functions that the host runs even if the device runs every region.
fn outside_regions(plan: &Plan) -> FxHashSet<HostFuncId> {
    let mut found = FxHashSet::from_iter(plan.entries.iter().map(|entry| entry.func));
    let mut pending =
        Vec::from_iter(found.iter().map(|&func| &plan.host_funcs[func].body).chain([&plan.setup]));
    while let Some(code) = pending.pop() {
        for instr in code {
            match instr.op() {
                Some(HostOp::Call(call)) if found.insert(call.func) => {
                    pending.push(&plan.host_funcs[call.func].body)
                }
                Some(_) => {}
                None => pending.extend(instr.blocks()),
            }
        }
    }
    found
}

/// What stands for each recursive function among the loops.
type Recursions = FxHashMap<HostFuncId, LoopId>;

/// Makes one region of all that each entry point does after it has checked its arguments, if one kernel can hold that. The
/// host never runs it, so its scalar code may round as the card does.
pub(super) fn run_for_guest(plan: &mut Plan) {
    let mut surveyor = Surveyor::default();
    for id in Vec::from_iter(plan.entries.iter().map(|entry| entry.func)) {
        let mut body = plan.host_funcs[id].body.clone();
        let code = body.split_off(
            body.iter().rposition(|instr| matches!(instr, Instr::Check { .. })).map_or(0, |last| last + 1),
        );
        let survey = surveyor.block(&code, plan);
        let (literals, region) =
            Finder::new(plan, &mut surveyor, &Recursions::default(), id).region(&code, &survey, false);
        if !survey.is_too_large() && !survey.recurses && fits_one_kernel(&region, plan) {
            let (site, region) = (plan.new_site(), plan.regions.alloc(region));
            plan.host_funcs[id].body =
                [body, literals, vec![Instr::Op(HostOp::Region { site, region, fallback: code })]].concat();
        }
    }
}

/// What is around a block.
#[derive(Clone, Copy, Default)]
struct Place {
    is_in_loop: bool,
    regions: usize,
    /// Whether one of them recurses. Another for the same recursion would only be as much code again.
    is_in_recursion: bool,
}

/// Searches one function.
struct Finder<'a> {
    plan: &'a mut Plan,
    surveyor: &'a mut Surveyor,
    /// How often the function reads each register.
    readers: FxHashMap<Reg, usize>,
    memory: HostMemory,
    recursions: &'a Recursions,
}

fn count(regs: impl Iterator<Item = Reg>) -> FxHashMap<Reg, usize> {
    let mut counts = FxHashMap::default();
    for reg in regs {
        *counts.entry(reg).or_default() += 1;
    }
    counts
}

impl<'a> Finder<'a> {
    fn new(
        plan: &'a mut Plan,
        surveyor: &'a mut Surveyor,
        recursions: &'a Recursions,
        id: HostFuncId,
    ) -> Self {
        let func = &plan.host_funcs[id];
        let readers =
            count(walk(&func.body).flat_map(Instr::reads).chain(regs(func.results.iter().copied())));
        let memory = HostMemory::of(&func.body, &func.params, plan);
        Self { plan, surveyor, readers, memory, recursions }
    }

    fn search(&mut self, block: &mut Block<HostOp>, place: Place) {
        let mut surveys: Vec<_> = block.iter().map(|instr| self.surveyor.instr(instr, self.plan)).collect();
        for survey in surveys.iter_mut().filter(|survey| survey.recurses && place.is_in_recursion) {
            survey.obstacle = Some(HostReason::Recursion);
        }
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
    fn enclose(
        &mut self,
        host: Block<HostOp>,
        surveys: &[Survey],
        total: Survey,
        place: Place,
        block: &mut Block<HostOp>,
    ) {
        let is_innermost =
            matches!(host[..], [Instr::For { .. } | Instr::While { .. }]) && total.busy_loops == 1;
        if place.regions >= DEEPEST_FALLBACK && !is_innermost {
            return self.enclose_innermost(host, surveys, place, block);
        }
        let (literals, mut region) = self.region(&host, &total, place.is_in_loop);
        if !fits_one_kernel(&region, self.plan) {
            return block
                .extend(host.into_iter().map(|instr| self.leave(instr, Some(HostReason::TooLarge), place)));
        }
        let loops = surveys.iter().filter(|survey| survey.busy_loop.is_some()).count();
        let (inside, mut fallback) = (
            Place {
                regions: place.regions + 1,
                is_in_recursion: place.is_in_recursion || total.recurses,
                ..place
            },
            Block::new(),
        );
        for (mut instr, survey) in host.into_iter().zip(surveys) {
            if survey.busy_loop.is_none() {
                fallback.push(instr);
            } else if loops > 1 && !survey.recurses {
                self.enclose(
                    vec![instr],
                    std::slice::from_ref(survey),
                    survey.clone(),
                    inside,
                    &mut fallback,
                );
            } else {
                region.is_one_loop =
                    loops == 1 && !matches!(instr, Instr::If { .. } | Instr::Op(HostOp::Call(_)));
                self.search_inside(&mut instr, inside);
                fallback.push(instr);
            }
        }
        block.extend(literals);
        let (site, region) = (self.plan.new_site(), self.plan.regions.alloc(region));
        block.push(Instr::Op(HostOp::Region { site, region, fallback }));
    }

    /// Adds some host code to a block, with a region for each loop that has no other inside it.
    fn enclose_innermost(
        &mut self,
        host: Block<HostOp>,
        surveys: &[Survey],
        place: Place,
        block: &mut Block<HostOp>,
    ) {
        for (mut instr, survey) in host.into_iter().zip(surveys) {
            if instr.loop_id().is_some() && survey.busy_loops == 1 {
                self.enclose(vec![instr], std::slice::from_ref(survey), survey.clone(), place, block);
                continue;
            }
            if survey.busy_loops > 0 {
                self.search_inside(&mut instr, place);
            }
            block.push(instr);
        }
    }

    /// Leaves an instruction to the host, apart from the regions inside it.
    fn leave(
        &mut self,
        mut instr: Instr<HostOp>,
        obstacle: Option<HostReason>,
        place: Place,
    ) -> Instr<HostOp> {
        let Some(reason) = obstacle else { return instr };
        if instr.loop_id().is_some() && !place.is_in_recursion {
            let origin = self.surveyor.instr(&instr, self.plan).busy_loop;
            self.plan.host_loops.extend(origin.map(|origin| HostLoop { origin, reason }));
        }
        self.search_inside(&mut instr, place);
        instr
    }

    fn search_inside(&mut self, instr: &mut Instr<HostOp>, mut place: Place) {
        place.is_in_loop |= instr.loop_id().is_some();
        for nested in instr.blocks_mut() {
            descend(|| self.search(nested, place));
        }
    }

    /// The region for some host code, and what the host must do before entering it.
    fn region(
        &mut self,
        host: &[Instr<HostOp>],
        survey: &Survey,
        is_in_loop: bool,
    ) -> (Block<HostOp>, Region) {
        let origin = survey.busy_loop.clone().or(survey.first_read.clone()).unwrap_or_default();
        let (literals, mut region) = translate::region(self.plan, host, origin, survey.recurses);
        let (plan, inside) = (&*self.plan, count(walk(host).flat_map(Instr::reads)));
        let released =
            ops(host).filter_map(|op| if let HostOp::Release(reg) = *op { Some(reg) } else { None });
        // A loop around the region may bring what it wrote back to its start.
        let carried: FxHashSet<_> = match is_in_loop {
            true => live_before(host, &[]).into_iter().collect(),
            false => FxHashSet::default(),
        };
        let is_wanted = |reg: &Reg| self.readers.get(reg) != inside.get(reg) || carried.contains(reg);
        region.outputs = walk(host).flat_map(Instr::writes).filter(is_wanted).collect();
        region.outputs.sort_unstable();
        region.outputs.dedup();
        region.released = released.chain(literals.iter().flat_map(Instr::writes)).collect();
        region.released.retain(|reg| !region.outputs.contains(reg));

        region.groups = self.memory.groups(walk(host).flat_map(Instr::reads));
        if survey.recurses {
            let funcs = plan.callees(host);
            let called = || funcs.iter().flat_map(|&func| walk(&plan.host_funcs[func].body));
            let own = FxHashSet::from_iter(
                called()
                    .flat_map(Instr::writes)
                    .chain(funcs.iter().flat_map(|&func| plan.host_funcs[func].params.clone())),
            );
            let returned = regs(funcs.iter().flat_map(|&func| plan.host_funcs[func].results.clone()));
            let mut inputs = live_before(host, &region.outputs);
            inputs.extend(called().flat_map(Instr::reads).chain(returned).filter(|reg| !own.contains(reg)));
            region.inputs = inputs.into_iter().collect();
            let loops =
                walk(host).chain(called()).filter(|instr| !instr.is_scalar()).filter_map(Instr::loop_id);
            region.loops =
                funcs.iter().filter_map(|func| self.recursions.get(func)).copied().chain(loops).collect();
        } else {
            arrange(&mut region, plan);
            region.dynamism = dynamism(&region, plan);
        }
        // The host's code reads all of them, even if the region's own does not.
        region.inputs.extend(region.literals.iter().map(|own| own.1));
        region.inputs.sort_unstable();
        region.inputs.dedup();
        (literals, region)
    }
}

fn dynamism(region: &Region, plan: &Plan) -> Dynamism {
    // What is set again, or loaded, may differ from one time to the next.
    let mut varying = FxHashSet::default();
    for instr in walk(&region.body) {
        if !matches!(instr, Instr::Compute { .. })
            || region.reads(instr, plan).any(|reg| varying.contains(&reg))
        {
            varying.extend(region.writes(instr).into_iter().filter(|&reg| !plan.is_buffer(reg)));
        }
        if instr.loop_id().is_some() {
            varying.extend(
                instr
                    .tree()
                    .filter(|inner| matches!(inner, Instr::Set { .. }))
                    .flat_map(|inner| region.writes(inner)),
            );
        }
    }
    match regs(region.allocations.values().flat_map(|array| array.shape.clone()))
        .any(|size| varying.contains(&size))
    {
        false => Dynamism::Never,
        true if region.phases.len() > MOST_STATIC_PHASES => Dynamism::ForCode,
        true => Dynamism::ForMemory,
    }
}

/// Works out, for a region with no barriers, where its arrays are, who runs each phase and where its blocks meet.
pub(crate) fn arrange(region: &mut Region, plan: &Plan) -> Memory {
    let live = Liveness::of(region, plan);
    let memory = Memory::of(region, plan, &live.at_start);
    late_loads::sink(region, plan, &memory);
    let live = Liveness::of(region, plan);
    memory.find_interference(region, &live);
    memory.replicate(region, plan);
    barriers::place(region, plan, &memory);
    // A deferred reduction keeps its result alive for longer.
    let live = Liveness::of(region, plan);
    lifetimes::record(region, plan, &live);
    live.record(region);
    memory.allow_taking_over(region, plan);
    memory
}

fn fits_one_kernel(region: &Region, plan: &Plan) -> bool {
    8 * region.inputs.len() as i64 + RESERVED_PARAMETER_BYTES <= plan.target.parameter_bytes
        && shared_bytes(region, plan) as i64 + RESERVED_SHARED_BYTES <= plan.target.shared_bytes
}

/// A bound on what each block keeps: its allocations' buffers, and a tuple for each warp, once for each size of tuple.
pub(crate) fn shared_bytes(region: &Region, plan: &Plan) -> usize {
    let arrays = region.allocations.values().map(|array| {
        let element = plan.registers[array.dst].element().bytes();
        let replica = array.known_count().filter(|_| array.is_replicated()).unwrap_or(0) as usize * element;
        (16 + replica) * array.buffers()
    });
    let fields = region.phases.values().filter_map(|phase| match &plan.kernels[phase.kernel].schedule {
        Schedule::Reduce(parts) | Schedule::Scan(parts) => Some(parts.left.len()),
        _ => None,
    });
    // Sizes are multiples of half a word, so all up to the largest come to less than its square.
    let (words, most) =
        fields.fold((0, 0), |(words, most), fields| (words + fields + 1, most.max(fields + 1)));
    arrays.sum::<usize>() + 17 * 8 * words.min(most * (most + 1))
}
