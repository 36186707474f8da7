//! Shares a kernel's work among the cores.

use std::ops::Range;
use std::time::Instant;

use syncut_codegen::cost::Work;
use syncut_codegen::plan::{DeviceOp, Instr, Kernel, KernelId, Plan, Schedule};
use syncut_ir::SideTable;
use syncut_native::{Arguments, NativeKernel, Part, Task, Worker};

use super::bins::{Bins, Tally};
use super::segments::{self, Segments};
use super::{Buffer, Code, Halt, Pool, threads};
use crate::device::Registers;
use crate::interrupt::Interrupt;

/// The instructions in a piece of work that is worth handing to another core. They take a few microseconds.
const PIECE: f64 = 48_000.0;
/// Those of a piece that takes under a millisecond.
const LONGEST_PIECE: f64 = 64.0 * PIECE;
const NANOSECONDS_PER_INSTRUCTION: f64 = 0.2;
/// More pieces than threads even out their loads.
const PIECES_PER_THREAD: u64 = 8;
const MOST_PIECES: u64 = 1 << 12;
/// The instructions that an atomic update is as slow as.
const ATOMIC: f64 = 48.0;

#[derive(Default)]
pub(super) struct Cores {
    /// What is known of each kernel that has been launched.
    traits: SideTable<KernelId, Traits>,
    pub interrupt: Option<Interrupt>,
}

#[derive(Clone)]
struct Traits {
    /// Traces must come in order, and threads would mostly wait for a lock.
    is_sequential: bool,
    has_atomics: bool,
    bins: Option<Bins>,
    /// Whether it combines floats, where even a minimum depends on the order, by the sign of a zero.
    rounds: bool,
    /// If the code does not tell how long it runs: how much longer than its estimate it took last time.
    underestimate: Option<f64>,
}

impl Traits {
    fn of(kernel: &Kernel, plan: &Plan) -> Self {
        let has = |is: fn(&DeviceOp) -> bool| kernel.schedule.ops().any(is);
        let is_open_ended = |instr: &Instr<DeviceOp>| match instr {
            Instr::For { count, .. } => count.reg().is_some_and(|count| !kernel.params.contains(&count)),
            _ => matches!(instr, Instr::While { .. } | Instr::Op(DeviceOp::Call(_))),
        };
        Self {
            is_sequential: kernel.effects.traces || has(|op| matches!(op, DeviceOp::Locked { .. })),
            has_atomics: has(|op| matches!(op, DeviceOp::Atomic { .. } | DeviceOp::Exchange { .. })),
            bins: Bins::of(kernel),
            rounds: match &kernel.schedule {
                Schedule::Reduce(parts) => {
                    parts.rounds()
                        || parts.left.iter().any(|&field| plan.registers[field].element().is_float())
                }
                Schedule::Scan(parts) => parts.rounds(),
                Schedule::Threads { .. } | Schedule::Blocks { .. } => false,
            },
            underestimate: kernel.schedule.instrs().any(is_open_ended).then_some(f64::INFINITY),
        }
    }
}

/// A range in so many pieces of about the same length, none of which is empty.
fn split(range: Range<u64>, pieces: u64) -> impl Iterator<Item = Range<u64>> {
    let length = (range.end - range.start).div_ceil(pieces).max(1);
    range.clone().step_by(length as usize).map(move |start| start..range.end.min(start + length))
}

/// One launch.
pub(super) struct Launch<'a> {
    pub plan: &'a Plan,
    pub id: KernelId,
    pub code: &'a mut Code,
    pub registers: &'a Registers<Buffer>,
    pub pool: &'a Pool,
}

/// A thread's part in a launch. The arguments are those of its kernel, and stay valid meanwhile.
pub(super) struct Thread<'a, 'w> {
    worker: &'a mut Worker<'w>,
    arguments: &'a mut Arguments,
    interrupt: Option<&'a Interrupt>,
}

impl Thread<'_, '_> {
    pub fn run(&mut self, code: &NativeKernel, task: Task<'_>) -> Result<(), Halt> {
        self.interrupt.map_or(Ok(()), Interrupt::check)?;
        // SAFETY: the arguments are this kernel's, and valid.
        Ok(unsafe { code.run(self.worker, self.arguments, task) }?)
    }

    /// Does each piece: in order on this thread, or else on all.
    pub fn share<Piece: Send>(
        &mut self,
        is_shared: bool,
        mut pieces: impl Iterator<Item = Piece>,
        each: impl Fn(&mut Thread<'_, '_>, Piece) -> Result<(), Halt> + Sync,
    ) -> Result<(), Halt> {
        if !is_shared {
            return pieces.try_for_each(|piece| each(self, piece));
        }
        let (own, interrupt) = (&*self.arguments, self.interrupt);
        let each = |arguments: &mut _, piece| {
            each(&mut Thread { worker: &mut Worker::default(), arguments, interrupt }, piece)
        };
        threads::try_each(pieces, || own.clone(), each)
    }
}

impl Cores {
    /// Runs a kernel with `count` points or segments. Any traces go to `worker`.
    pub fn run(
        &mut self,
        launch: Launch<'_>,
        count: u64,
        worker: &mut Worker<'_>,
        mut arguments: Arguments,
    ) -> Result<(), Halt> {
        let Launch { plan, id, code, registers, pool } = launch;
        // The simulated device keeps to one core.
        let may_share = !pool.is_simulated();
        let (kernel, threads) = (&plan.kernels[id], if may_share { threads::count() as u64 } else { 1 });
        let mut thread = Thread { worker, arguments: &mut arguments, interrupt: self.interrupt.as_ref() };
        let traits = self.traits.entry(id).or_insert_with(|| Traits::of(kernel, plan));
        let (points, work) = if may_share {
            Work::of_launch(kernel, plan, |size| registers.size(size))
        } else {
            Default::default()
        };
        let (each, instructions) = (work.instructions(), points * work.instructions());
        let atomics_cost_more = traits.has_atomics && (each + ATOMIC) / threads as f64 > 0.8 * each;
        let could_share = !traits.is_sequential && threads > 1;
        let is_shared = could_share && !atomics_cost_more;
        // A kernel can only be stopped between its pieces.
        let most_to_stop = if self.interrupt.is_some() { MOST_PIECES } else { 1 };
        let pieces_for = |instructions: f64, is_shared: bool| {
            let most = if is_shared { threads * PIECES_PER_THREAD } else { 1 };
            let up_to = |each: f64, most| ((instructions / each) as u64).clamp(1, most);
            up_to(PIECE, most).max(up_to(LONGEST_PIECE, most_to_stop))
        };

        if let Schedule::Reduce(parts) | Schedule::Scan(parts) = &kernel.schedule
            && let (length, chunk) = (registers.size(parts.length), segments::chunk(plan, parts))
            && let pieces =
                if count < threads && is_shared { pieces_for(instructions / count as f64, true) } else { 1 }
            && length > chunk
            && !parts.left.is_empty()
            && (pieces > 1 || traits.rounds || self.interrupt.is_some() && instructions > LONGEST_PIECE)
        {
            let spread = matches!(kernel.schedule, Schedule::Scan(_))
                .then(|| code.kernel(id, Part::Spread))
                .transpose()?;
            let (fold, merge) = (code.kernel(id, Part::Fold)?, code.kernel(id, Part::Merge)?);
            let neutral = parts.neutral.iter().map(|&atom| registers.bits(atom)).collect();
            let segments = Segments { fold, merge, spread, length, chunk, neutral, pieces };
            let shares = if pieces > 1 { 1 } else { pieces_for(instructions, is_shared).min(count) };
            return thread.share(is_shared && shares > 1, split(0..count, shares), |thread, mut range| {
                range.try_for_each(|segment| segments.run(thread, segment))
            });
        }

        let expected = instructions * traits.underestimate.unwrap_or(1.0);
        let tally = traits.bins.as_ref().filter(|_| may_share && !traits.is_sequential).and_then(|bins| {
            let (tally, usual) =
                (Tally { bins, plan, kernel, registers, pool }, pieces_for(expected, could_share));
            let known = if expected.is_finite() { expected } else { instructions };
            tally.pieces(count, known, usual.min(count), threads).map(|pieces| (tally, pieces))
        });
        let (pieces, is_shared) = match tally {
            Some((_, pieces)) => (pieces, could_share),
            None => (pieces_for(expected, is_shared).min(count).max(1), is_shared),
        };
        let is_shared = is_shared && pieces > 1;
        let is_concurrent = is_shared && traits.has_atomics && tally.is_none();
        let code = code.kernel(id, if is_concurrent { Part::Concurrent } else { Part::Whole })?;
        let start = traits.underestimate.map(|_| Instant::now());
        let outcome = thread.share(is_shared, split(0..count, pieces), |thread, range| {
            let task = Task { range, ..Task::default() };
            let Some((tally, _)) = &tally else { return thread.run(&code, task) };
            tally.in_copies(|arguments| {
                Thread { worker: thread.worker, arguments, interrupt: thread.interrupt }.run(&code, task)
            })
        });
        traits.underestimate = start.map(|start| {
            start.elapsed().as_nanos() as f64 * threads.min(pieces) as f64
                / (instructions * NANOSECONDS_PER_INSTRUCTION).max(1.0)
        });
        outcome
    }
}
