//! What a kernel's CUDA form is like, apart from its text.

use rustc_hash::FxHashSet;
use syncut_ir::{Operator, PrimType};

use super::routes::Routes;
use super::scalar::Division;
use super::{abi, schedule, tallies};
use crate::plan::{Aliases, Atom, Block, DeviceOp, Instr, Kernel, Plan, Reg, Schedule, ops, slot, walk};

/// The [`weight`] past which points are run one at a time.
pub(super) const LONG: usize = 96;

/// What some generated code may assume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Build {
    /// No buffer has more than [`abi::COMPACT_LIMIT`] elements, so positions have 32 bits, and nor has any of the
    /// [`Compiled::counts`]. No buffer is both [`Compiled::read_only`] and [`Compiled::written`]. A block's arrays are in
    /// shared memory, and there is a block for each point unless its threads need scratch memory.
    Compact,
    /// Nothing.
    General,
}

/// What a launcher must know about a kernel's CUDA form.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The `__global__` function. Kernels with the same code share one.
    pub name: String,
    /// The threads in a block, if the code depends on that.
    pub threads: Option<u32>,
    /// The shared memory that a launch gives each block, if that is more than the plan says.
    pub shared_bytes: u32,
    /// The room for a block's partial results, if those are more than a tuple.
    pub(super) partial_bytes: u64,
    /// The fields of a scan's tuple that have 32 bits in place of 64.
    pub(super) counters: Vec<usize>,
    /// The bytes of the tuple that a reduction or scan combines.
    pub(super) tuple_bytes: usize,
    /// The most elements that one thread of a scan takes at a time.
    pub(super) items: usize,
    /// How many points or elements a thread starts before it finishes any.
    pub(super) batch: usize,
    /// Whether a point takes so long that starting a block costs nothing beside it.
    pub(super) is_long: bool,
    /// Whether its blocks may take their points in either order.
    pub(super) is_reversible: bool,
    /// The parameters that it divides by. The [`abi::reciprocal`] of each follows the parameters.
    pub divisors: Vec<Reg>,
    /// The buffers of which a launch may give each block a copy.
    pub(super) tallies: Vec<Reg>,
    /// The numbers of points that it counts up to in 32 bits.
    pub counts: Vec<Atom>,
    /// The buffers that it takes to stay as they are.
    pub read_only: Vec<Reg>,
    /// The buffers that it may write, if there are any of those.
    pub written: Vec<Reg>,
    /// What it counts the numbers of messages from, so that they do not depend on the code before it.
    pub first_message: usize,
    /// The buffers that it reads past the cache.
    pub(super) streamed: Vec<Reg>,
    pub(super) build: Build,
    pub(super) is_phase: bool,
    /// Whether its scratch memory is certain to be in shared memory.
    pub(super) is_on_chip: bool,
    /// Whether each element of a reduction or scan starts the next of its batch, as a map's points do.
    pub(super) overlaps: bool,
    pub(super) tuple_alignment: usize,
    /// Whether device memory may stand in for shared memory. Every access must then find out which it is.
    pub(super) may_spill: bool,
    pub(super) routes: Routes,
}

impl Compiled {
    /// With no assumptions, and one point at a time.
    fn general(plan: &Plan, kernel: &Kernel) -> Self {
        let mut facts = Self {
            name: String::new(),
            threads: Some(abi::THREADS),
            shared_bytes: 0,
            partial_bytes: 0,
            counters: Vec::new(),
            tuple_bytes: 0,
            items: 1,
            batch: 1,
            is_long: false,
            is_reversible: false,
            divisors: Vec::new(),
            tallies: Vec::new(),
            counts: Vec::new(),
            read_only: Vec::new(),
            written: Vec::new(),
            first_message: 0,
            streamed: Vec::new(),
            build: Build::General,
            is_phase: false,
            is_on_chip: false,
            overlaps: false,
            tuple_alignment: 4,
            may_spill: kernel.may_spill,
            routes: Routes::default(),
        };
        schedule::with(plan, kernel, |mapping| mapping.describe(&mut facts));
        facts
    }

    /// For a phase of a region, whose sizes no launcher sees. Its compact build only assumes that buffers are short.
    /// `has_reciprocal` says for which registers the region can work one out at its start.
    pub(super) fn for_phase(
        plan: &Plan,
        kernel: &Kernel,
        build: Build,
        has_reciprocal: &dyn Fn(Reg) -> bool,
    ) -> Self {
        let mut facts = Self { build, is_phase: true, ..Self::general(plan, kernel) };
        if build == Build::General {
            return facts;
        }
        facts.divisors = divisors(kernel);
        facts.divisors.retain(|&divisor| has_reciprocal(divisor));
        schedule::with(plan, kernel, |mapping| mapping.describe_phase(&mut facts));
        facts
    }

    /// For a kernel that the host launches.
    pub(super) fn for_launch(plan: &Plan, kernel: &Kernel, build: Build) -> Self {
        let mut facts = Self {
            build,
            divisors: divisors(kernel),
            tallies: tallies::candidates(plan, kernel),
            first_message: first_message(kernel),
            ..Self::general(plan, kernel)
        };
        schedule::with(plan, kernel, |mapping| mapping.describe_launch(&mut facts));
        let taken = abi::Launch::default().words().len() + kernel.params.len();
        let room = (plan.target.parameter_bytes as usize / 8).saturating_sub(taken);
        facts.divisors.truncate(room);
        facts.tallies.truncate(room - facts.divisors.len());
        if build == Build::General {
            facts.counts.clear();
        } else {
            facts.may_spill = false;
            // Host code that has moved may read an array by one name, and then update it by another.
            if !kernel.exact {
                (facts.written, facts.read_only) = written_and_read_only(plan, kernel);
            }
        }
        facts
    }
}

/// Both are empty unless some load comes after a store to device memory, which it could then overtake. Otherwise a
/// plain load is better, since the compiler cannot see through a read-only one to simplify its address.
fn written_and_read_only(plan: &Plan, kernel: &Kernel) -> (Vec<Reg>, Vec<Reg>) {
    let aliases = Aliases::of(kernel, plan);
    let written_by =
        |code: &[Instr<DeviceOp>]| aliases.origins(ops(code).flat_map(|op| op.written_buffers(plan)));
    let all_written: FxHashSet<_> =
        kernel.schedule.blocks().into_iter().flat_map(|code| written_by(code)).collect();
    let buffers = kernel.params.iter().filter(|&&param| plan.is_buffer(param));
    let (written, read_only): (Vec<_>, Vec<_>) = buffers.partition(|param| all_written.contains(param));

    let loads = |code: &[Instr<DeviceOp>]| {
        ops(code).any(|op| matches!(op, DeviceOp::Load { buffer, .. } if read_only.contains(buffer)))
    };
    let stores = |code: &[Instr<DeviceOp>]| written_by(code).iter().any(|buffer| written.contains(buffer));
    let overtakes = match &kernel.schedule {
        Schedule::Threads { body, .. } | Schedule::Blocks { body, .. } => {
            let last = body.iter().rposition(|instr| loads(std::slice::from_ref(instr)));
            last.is_some_and(|last| stores(&body[..=last]))
        }
        Schedule::Reduce(parts) | Schedule::Scan(parts) => stores(&parts.element.body),
    };
    if overtakes { (written, read_only) } else { Default::default() }
}

/// The buffers of which each point of a map reads only its own element, if the map also updates scattered ones. On large
/// arrays, those would push the scattered elements out of the cache.
pub(super) fn streams(plan: &Plan, kernel: &Kernel) -> Vec<Reg> {
    let Schedule::Threads { index, ref body, .. } = kernel.schedule else { return Vec::new() };
    let (mut own, mut others, mut scatters) = (Vec::new(), Vec::new(), false);
    for op in ops(body) {
        match *op {
            DeviceOp::Load { buffer, position, .. } if position == index.into() => own.push(buffer),
            DeviceOp::Load { buffer, .. } => others.push(buffer),
            DeviceOp::Atomic { .. } | DeviceOp::Exchange { .. } => scatters = true,
            _ => {}
        }
        others.extend(op.written_buffers(plan));
    }
    let is_wide = |buffer: Reg| plan.registers[buffer].element().bytes() >= 4;
    own.retain(|&buffer| {
        scatters && is_wide(buffer) && kernel.params.contains(&buffer) && !others.contains(&buffer)
    });
    own
}

/// A function counts from zero, whichever kernel calls it.
fn first_message(kernel: &Kernel) -> usize {
    let number = |instr: &Instr<DeviceOp>| match *instr {
        Instr::Check { message, .. } | Instr::Op(DeviceOp::Trace { message, .. }) => Some(slot(message)),
        Instr::Op(DeviceOp::Call(_)) => Some(0),
        _ => None,
    };
    kernel.schedule.instrs().filter_map(number).min().unwrap_or(0)
}

/// The parameters that it divides by, in 32 or 64 bits.
fn divisors(kernel: &Kernel) -> Vec<Reg> {
    let mut divisors = Vec::new();
    for instr in kernel.schedule.instrs() {
        if let Instr::Compute { op, args: [_, Atom::Reg(divisor), _], .. } = *instr
            && Division::of(op).is_some()
            && matches!(op.ty(), PrimType::I32 | PrimType::I64)
            && kernel.params.contains(&divisor)
            && !divisors.contains(&divisor)
        {
            divisors.push(divisor);
        }
    }
    divisors
}

/// Whether every point touches an element of its own, so that there are no more of them than a buffer has elements.
/// Either of `points` is the point's number.
pub(super) fn has_element_for_each(points: [Reg; 2], body: &Block<DeviceOp>, kernel: &Kernel) -> bool {
    let mut own = points.map(Atom::Reg).to_vec();
    let is_uniform = |atom: Atom| atom.reg().is_none_or(|reg| kernel.params.contains(&reg));
    for instr in body {
        match *instr {
            Instr::Compute { dst, op, args: [a, b, _] }
                if op.operator() == Operator::AddNoWrap && is_uniform(a) && own.contains(&b) =>
            {
                own.push(dst.into());
            }
            Instr::Op(DeviceOp::Load { position, .. } | DeviceOp::Store { position, .. })
                if own.contains(&position) =>
            {
                return true;
            }
            _ => {}
        }
    }
    false
}

pub(super) fn types_of(plan: &Plan, regs: &[Reg]) -> Vec<PrimType> {
    regs.iter().map(|&reg| plan.registers[reg].element()).collect()
}

/// The size and the alignment of a struct of these fields. It is a whole number of words, which is how it is moved.
pub(super) fn tuple_layout(fields: &[PrimType]) -> (usize, usize) {
    let sizes = fields.iter().map(|field| field.bytes());
    let packed = sizes.clone().fold(0usize, |end, size| end.next_multiple_of(size) + size);
    let alignment = sizes.fold(4, usize::max);
    (packed.next_multiple_of(alignment), alignment)
}

/// One load for each thread is too few to keep the memory busy. More points at once keep more in flight, but repeat
/// the code, and would share whatever memory the thread has to itself.
pub(super) fn points_at_once(count: Atom, body: &Block<DeviceOp>) -> usize {
    let is_plain = |op: &DeviceOp| {
        matches!(op, DeviceOp::Load { .. } | DeviceOp::Store { .. } | DeviceOp::Atomic { .. })
    };
    let is_few = count.known().is_some_and(|count| count <= i64::from(abi::MOST_THREADS));
    if is_few || last_load(body).is_none() || !ops(body).all(is_plain) {
        return 1;
    }
    match weight(body) {
        0..=32 => 4,
        33..=LONG => 2,
        _ => 1,
    }
}

/// The position of the last instruction that loads, or holds one that does.
pub(super) fn last_load(body: &Block<DeviceOp>) -> Option<usize> {
    body.iter().rposition(|instr| instr.tree().any(|inner| matches!(inner, Instr::Op(DeviceOp::Load { .. }))))
}

/// About how much machine code it makes, and how long it runs.
pub(super) fn weight(code: &Block<DeviceOp>) -> usize {
    let is_long =
        |instr: &Instr<DeviceOp>| instr.loop_id().is_some() || matches!(instr, Instr::Op(DeviceOp::Call(_)));
    walk(code).map(|instr| if is_long(instr) { 100 } else { 1 }).sum()
}
