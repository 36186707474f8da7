//! Reduces and scans a long segment in chunks. The order follows from its length alone, so any number of cores gives the
//! same bits. A sum of many short sums is also far more accurate than one long one.

use std::ops::Range;

use syncut_codegen::plan::{Combining, Plan};
use syncut_ir::PrimType;
use syncut_native::{NativeKernel, Task};

use super::Halt;
use super::cores::Thread;

/// The totals of chunks that are combined one after another, and the chunks that a scan keeps between its passes.
const GROUP: usize = 64;

/// The elements in a chunk. A half counts no further than 2,048.
pub(super) fn chunk(plan: &Plan, parts: &Combining) -> u64 {
    if parts.left.iter().any(|&field| plan.registers[field].element() == PrimType::F16) { 16 } else { 4096 }
}

pub(super) struct Segments {
    pub fold: NativeKernel,
    pub merge: NativeKernel,
    /// Only a scan has this.
    pub spread: Option<NativeKernel>,
    pub length: u64,
    pub chunk: u64,
    pub neutral: Vec<u64>,
    /// The pieces in which threads share a segment.
    pub pieces: u64,
}

impl Segments {
    fn chunks(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        range.clone().step_by(self.chunk as usize).map(move |start| start..range.end.min(start + self.chunk))
    }

    /// Replaces each of some tuples by the total up to it. A reduction also stores the last.
    fn merge(&self, thread: &mut Thread<'_, '_>, segment: u64, tuples: &mut [u64]) -> Result<(), Halt> {
        thread.run(
            &self.merge,
            Task { range: 0..(tuples.len() / self.neutral.len()) as u64, segment, tuples, carry: &[] },
        )
    }

    pub fn run(&self, thread: &mut Thread<'_, '_>, segment: u64) -> Result<(), Halt> {
        match &self.spread {
            Some(spread) => self.scan(thread, segment, spread),
            None => self.reduce(thread, segment),
        }
    }

    /// Each chunk gives a total, and those are combined in a tree.
    fn reduce(&self, thread: &mut Thread<'_, '_>, segment: u64) -> Result<(), Halt> {
        let (width, count) = (self.neutral.len(), self.length.div_ceil(self.chunk));
        let (mut totals, each) = (vec![0; count as usize * width], count.div_ceil(self.pieces));
        let pieces =
            (0..).step_by((each * self.chunk) as usize).zip(totals.chunks_mut(each as usize * width));
        thread.share(self.pieces > 1, pieces, |thread, (start, totals)| {
            let mut tasks = self.chunks(start..self.length).zip(totals.chunks_mut(width));
            tasks.try_for_each(|(range, tuples)| {
                thread.run(&self.fold, Task { range, segment, tuples, carry: &[] })
            })
        })?;
        while totals.len() > width {
            let mut next = Vec::new();
            for group in totals.chunks_mut(GROUP.min(self.chunk as usize) * width) {
                self.merge(thread, segment, group)?;
                next.extend(&group[group.len() - width..]);
            }
            totals = next;
        }
        Ok(())
    }

    /// Each chunk is scanned by itself, and then stored with the total of all before it. So each element is computed once.
    fn scan(&self, thread: &mut Thread<'_, '_>, segment: u64, spread: &NativeKernel) -> Result<(), Halt> {
        let (width, stretch, is_shared) = (self.neutral.len(), GROUP as u64 * self.chunk, self.pieces > 1);
        let room = self.chunk as usize * width;
        let (mut staged, mut carries) =
            (vec![0; self.length.min(stretch) as usize * width], self.neutral.clone());
        for start in (0..self.length).step_by(stretch as usize) {
            let ranges = || self.chunks(start..self.length.min(start + stretch));
            let tasks = ranges().zip(staged.chunks_mut(room)).map(|(range, tuples)| Task {
                range,
                segment,
                tuples,
                carry: &[],
            });
            thread.share(is_shared, tasks, |thread, task| thread.run(&self.fold, task))?;

            carries.drain(..carries.len() - width);
            for (range, prefixes) in ranges().zip(staged.chunks(room)) {
                carries.extend(&prefixes[(range.end - range.start - 1) as usize * width..][..width]);
            }
            self.merge(thread, segment, &mut carries)?;

            let tasks = ranges().zip(staged.chunks_mut(room)).zip(carries.chunks(width));
            let tasks = tasks.map(|((range, tuples), carry)| Task { range, segment, tuples, carry });
            thread.share(is_shared, tasks, |thread, task| thread.run(spread, task))?;
        }
        Ok(())
    }
}
