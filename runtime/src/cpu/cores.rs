//! Shares a kernel's work among the cores.

use std::ops::Range;
use std::time::Instant;

use syncut_codegen::plan::{Combining, DeviceOp, Instr, Kernel, KernelId, Plan, Schedule};
use syncut_ir::SideTable;
use syncut_native::{Arguments, NativeKernel, Part, Stop, Task, Worker};

use super::{Buffer, Code, Halt, threads};
use crate::device::Registers;
use crate::machine::Work;

/// The instructions in a piece of work that is worth handing to another core. They take a few microseconds.
const PIECE: f64 = 48_000.0;
const NANOSECONDS_PER_INSTRUCTION: f64 = 0.2;
/// More pieces than threads even out their loads.
const PIECES_PER_THREAD: u64 = 8;
/// The instructions that an atomic update is as slow as.
const ATOMIC: f64 = 48.0;
/// The words that a thread keeps between the two passes of a scan, which fit its cache.
const STAGED_WORDS: u64 = 1 << 15;

/// What is known of each kernel that has been launched.
#[derive(Default)]
pub(super) struct Cores(SideTable<KernelId, Habits>);

#[derive(Clone, Copy)]
struct Habits {
    /// Traces must come in order, and threads would mostly wait for a lock.
    is_sequential: bool,
    has_atomics: bool,
    /// If the code does not tell how long it runs: how much longer than its estimate it took last time.
    underestimate: Option<f64>,
}

impl Habits {
    fn of(kernel: &Kernel) -> Self {
        let has = |is: fn(&DeviceOp) -> bool| kernel.schedule.ops().any(is);
        let is_open_ended = |instr: &Instr<DeviceOp>| match instr {
            Instr::For { count, .. } => count.reg().is_some_and(|count| !kernel.params.contains(&count)),
            _ => matches!(instr, Instr::While { .. } | Instr::Op(DeviceOp::Call(_))),
        };
        Self {
            is_sequential: kernel.effects.traces || has(|op| matches!(op, DeviceOp::Locked { .. })),
            has_atomics: has(|op| matches!(op, DeviceOp::Atomic { .. } | DeviceOp::Exchange { .. })),
            underestimate: kernel.schedule.instrs().any(is_open_ended).then_some(f64::INFINITY),
        }
    }
}

/// A range in so many pieces of about the same length, none of which is empty.
fn split(range: Range<u64>, pieces: u64) -> impl Iterator<Item = Range<u64>> {
    let length = (range.end - range.start).div_ceil(pieces).max(1);
    range.clone().step_by(length as usize).map(move |start| start..range.end.min(start + length))
}

/// One launch. Its arguments are those of its kernel, and stay valid while it exists.
pub(super) struct Launch<'a> {
    pub id: KernelId,
    pub code: &'a mut Code,
    pub arguments: Arguments,
}

impl Launch<'_> {
    /// Runs a part on this thread.
    pub fn alone(&mut self, part: Part, worker: &mut Worker<'_>, task: Task<'_>) -> Result<(), Halt> {
        let code = self.code.kernel(self.id, part)?;
        // SAFETY: the arguments are this kernel's, and valid.
        Ok(unsafe { code.run(worker, &mut self.arguments, task) }?)
    }

    fn shared<'t>(&mut self, part: Part, tasks: impl Iterator<Item = Task<'t>>) -> Result<(), Halt> {
        let code: NativeKernel = self.code.kernel(self.id, part)?;
        // SAFETY: as in `alone`.
        let run = |arguments: &mut Arguments, task| -> Result<(), Stop> {
            unsafe { code.run(&mut Worker::default(), arguments, task) }
        };
        Ok(threads::try_each(tasks, || self.arguments.clone(), run)?)
    }

    /// Each piece of the segment gives a total, and those are then combined in order.
    fn reduce(&mut self, segment: u64, length: u64, width: usize, pieces: u64) -> Result<(), Halt> {
        let count = split(0..length, pieces).count();
        let mut totals = vec![0; count * width];
        let tasks = split(0..length, pieces).zip(totals.chunks_mut(width));
        self.shared(Part::Fold, tasks.map(|(range, tuples)| Task { range, segment, tuples, carry: &[] }))?;
        let task = Task { range: 0..count as u64, segment, tuples: &mut totals, carry: &[] };
        self.alone(Part::Merge, &mut Worker::default(), task)
    }

    /// Goes through the segment a stretch at a time. Each piece of a stretch is scanned by itself, and then stored with
    /// the total of all before it. So each element is computed once.
    fn scan(&mut self, segment: u64, length: u64, neutral: &[u64]) -> Result<(), Halt> {
        let (width, threads) = (neutral.len(), threads::count() as u64);
        let piece = length.div_ceil(threads).min(STAGED_WORDS.div_ceil(width as u64));
        let room = piece as usize * width;
        let (mut staged, mut carries) = (vec![0; threads as usize * room], neutral.to_vec());
        for start in (0..length).step_by((threads * piece) as usize) {
            let ranges = || split(start..length.min(start + threads * piece), threads);
            let tasks = ranges().zip(staged.chunks_mut(room));
            self.shared(
                Part::Fold,
                tasks.map(|(range, tuples)| Task { range, segment, tuples, carry: &[] }),
            )?;

            carries.drain(..carries.len() - width);
            for (range, prefixes) in ranges().zip(staged.chunks(room)) {
                carries.extend(&prefixes[(range.end - range.start - 1) as usize * width..][..width]);
            }
            let task =
                Task { range: 0..(carries.len() / width) as u64, segment, tuples: &mut carries, carry: &[] };
            self.alone(Part::Merge, &mut Worker::default(), task)?;

            let tasks = ranges().zip(staged.chunks_mut(room)).zip(carries.chunks(width));
            self.shared(
                Part::Spread,
                tasks.map(|((range, tuples), carry)| Task { range, segment, tuples, carry }),
            )?;
        }
        Ok(())
    }
}

impl Cores {
    /// Runs a kernel with `count` points or segments. Any traces go to `worker`.
    pub fn run(
        &mut self,
        plan: &Plan,
        mut launch: Launch<'_>,
        count: u64,
        registers: &Registers<Buffer>,
        worker: &mut Worker<'_>,
    ) -> Result<(), Halt> {
        let (kernel, threads) = (&plan.kernels[launch.id], threads::count() as u64);
        let habits = self.0.entry(launch.id).or_insert_with(|| Habits::of(kernel));
        let (points, work) = Work::of_launch(kernel, plan, registers);
        let (each, instructions) = (work.instructions(), points * work.instructions());
        let atomics_cost_more = habits.has_atomics && (each + ATOMIC) / threads as f64 > 0.8 * each;
        let most = if habits.is_sequential || atomics_cost_more || threads == 1 {
            1
        } else {
            threads * PIECES_PER_THREAD
        };
        let pieces_for = |instructions: f64| ((instructions / PIECE) as u64).clamp(1, most);

        // Sharing a segment changes how floats round, so that goes by the sizes alone.
        if let Schedule::Reduce(parts) | Schedule::Scan(parts) = &kernel.schedule
            && count < threads
            && !parts.left.is_empty()
            && let pieces @ 2.. = pieces_for(instructions / count as f64)
        {
            let Combining { length, ref neutral, .. } = **parts;
            let (length, neutral) =
                (registers.size(length), Vec::from_iter(neutral.iter().map(|&atom| registers.bits(atom))));
            return (0..count).try_for_each(|segment| match kernel.schedule {
                Schedule::Scan(_) => launch.scan(segment, length, &neutral),
                _ => launch.reduce(segment, length, neutral.len(), pieces),
            });
        }

        let pieces = pieces_for(instructions * habits.underestimate.unwrap_or(1.0)).min(count);
        let part = if pieces > 1 && habits.has_atomics { Part::Concurrent } else { Part::Whole };
        let start = habits.underestimate.map(|_| (Instant::now(), launch.code.compiling));
        let outcome = match pieces {
            1 => launch.alone(part, worker, Task { range: 0..count, ..Task::default() }),
            _ => launch.shared(part, split(0..count, pieces).map(|range| Task { range, ..Task::default() })),
        };
        habits.underestimate = start.map(|(start, compiled)| {
            let running = start.elapsed().saturating_sub(launch.code.compiling - compiled);
            running.as_nanos() as f64 * threads.min(pieces) as f64
                / (instructions * NANOSECONDS_PER_INSTRUCTION).max(1.0)
        });
        outcome
    }
}
