//! Finds the host code that can run on the device, and makes regions of it.
//!
//! A region reaches from the first read or loop of a block to the last, so that the reads around a loop
//! cost nothing either. It ends at anything that only the host can do; a loop that holds such a thing
//! stays, and regions are looked for inside it. They are also looked for in a region's own host code,
//! for the runs in which the whole would not pay but one of its loops would.

mod access;
mod barriers;
mod late_loads;
pub(super) mod libraries;
mod lifetimes;
mod liveness;
mod memory;
mod positions;
mod survey;
mod translate;

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{Origin, descend};

use crate::plan::{
    Block, Calls, HostFuncId, HostLoop, HostOp, HostReason, Instr, Plan, Reg, Region, Schedule, ids, ops,
    regs, walk,
};
use liveness::Liveness;
use memory::{HostMemory, Memory};
use survey::{Survey, Surveyor, spans};

/// What a persistent kernel needs of its parameters and of its shared memory, whatever its region.
const RESERVED_PARAMETER_BYTES: i64 = 512;
const RESERVED_SHARED_BYTES: i64 = 8 * 1024;

/// How many regions may enclose the same code, beside that of its innermost loop. Each is a copy of that code.
const DEEPEST_FALLBACK: usize = 4;

pub(super) fn run(plan: &mut Plan) {
    let (mut surveyor, mut bodies) = (Surveyor::default(), Vec::new());
    // Callees are inlined as they were, so no function changes until all are done.
    for id in ids(&plan.host_funcs) {
        let mut body = plan.host_funcs[id].body.clone();
        // Recursion repeats its launches and reads as a loop would, and no region can hold it.
        if let Some(recursion) = ops(&body).find_map(Calls::recursion)
            && surveyor.block(&body, plan).is_busy()
        {
            let origin = plan.messages[recursion.too_deep].origin.clone();
            plan.host_loops.push(HostLoop { origin, reason: HostReason::Recursion });
        }
        Finder::new(plan, &mut surveyor, id).search(&mut body, Place::default());
        bodies.push(body);
    }
    for (func, body) in plan.host_funcs.values_mut().zip(bodies) {
        func.body = body;
    }
}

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
        let (literals, region) = Finder::new(plan, &mut surveyor, id).region(
            &code,
            survey.busy_loop.clone().unwrap_or_default(),
            false,
        );
        if !survey.is_too_large() && fits_one_kernel(&region, plan) {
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
}

/// Searches one function.
struct Finder<'a> {
    plan: &'a mut Plan,
    surveyor: &'a mut Surveyor,
    /// How often the function reads each register.
    readers: FxHashMap<Reg, usize>,
    memory: HostMemory,
}

fn count(regs: impl Iterator<Item = Reg>) -> FxHashMap<Reg, usize> {
    let mut counts = FxHashMap::default();
    for reg in regs {
        *counts.entry(reg).or_default() += 1;
    }
    counts
}

impl<'a> Finder<'a> {
    fn new(plan: &'a mut Plan, surveyor: &'a mut Surveyor, id: HostFuncId) -> Self {
        let func = &plan.host_funcs[id];
        let readers =
            count(walk(&func.body).flat_map(Instr::reads).chain(regs(func.results.iter().copied())));
        let memory = HostMemory::of(&func.body, &func.params, plan);
        Self { plan, surveyor, readers, memory }
    }

    fn search(&mut self, block: &mut Block<HostOp>, place: Place) {
        let surveys: Vec<_> = block.iter().map(|instr| self.surveyor.instr(instr, self.plan)).collect();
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
        let origin = total.busy_loop.or(total.first_read).unwrap_or_default();
        let (literals, mut region) = self.region(&host, origin, place.is_in_loop);
        if !fits_one_kernel(&region, self.plan) {
            return block
                .extend(host.into_iter().map(|instr| self.leave(instr, Some(HostReason::TooLarge), place)));
        }
        let loops = surveys.iter().filter(|survey| survey.busy_loop.is_some()).count();
        let (inside, mut fallback) = (Place { regions: place.regions + 1, ..place }, Block::new());
        for (mut instr, survey) in host.into_iter().zip(surveys) {
            if survey.busy_loop.is_none() {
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
                region.is_one_loop = !matches!(instr, Instr::If { .. } | Instr::Op(HostOp::Call(_)));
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
        if instr.loop_id().is_some() {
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
        origin: Origin,
        is_in_loop: bool,
    ) -> (Block<HostOp>, Region) {
        let (literals, mut region) = translate::region(self.plan, host, origin);
        let (plan, inside) = (&*self.plan, count(walk(host).flat_map(Instr::reads)));
        let released =
            ops(host).filter_map(|op| if let HostOp::Release(reg) = *op { Some(reg) } else { None });
        // A loop around the region may bring what it wrote back to its start.
        let carried: FxHashSet<_> = match is_in_loop {
            true => Liveness::of(&region, plan).at_start.into_iter().collect(),
            false => FxHashSet::default(),
        };
        let is_wanted = |reg: &Reg| self.readers.get(reg) != inside.get(reg) || carried.contains(reg);
        region.outputs = walk(host).flat_map(Instr::writes).filter(is_wanted).collect();
        region.outputs.sort_unstable();
        region.outputs.dedup();
        region.released = released.chain(literals.iter().flat_map(Instr::writes)).collect();
        region.released.retain(|reg| !region.outputs.contains(reg));

        let live = Liveness::of(&region, plan);
        let memory = Memory::of(&region, plan, &live.at_start, &self.memory);
        late_loads::sink(&mut region, plan, &memory);
        let live = Liveness::of(&region, plan);
        memory.find_interference(&mut region, &live);
        memory.replicate(&mut region, plan);
        barriers::place(&mut region, plan, &memory);
        // A deferred reduction keeps its result alive for longer.
        let live = Liveness::of(&region, plan);
        lifetimes::record(&mut region, plan, &live);
        live.record(&mut region);
        memory.allow_taking_over(&mut region, plan);
        (literals, region)
    }
}

fn fits_one_kernel(region: &Region, plan: &Plan) -> bool {
    8 * region.inputs.len() as i64 + RESERVED_PARAMETER_BYTES <= plan.target.parameter_bytes
        && shared_bytes(region, plan) as i64 + RESERVED_SHARED_BYTES <= plan.target.shared_bytes
}

/// A bound on what each block keeps: its allocations' buffers, and a tuple for each warp, once for each size of tuple.
fn shared_bytes(region: &Region, plan: &Plan) -> usize {
    let arrays = region.allocations.values().map(|array| {
        let element = plan.registers[array.dst].element().bytes();
        let replica = array.known_count().filter(|_| array.is_replicated).unwrap_or(0) as usize * element;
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
