//! A thread for each point.

use super::{Losses, Mapping, Turn};
use crate::cuda::Compiled;
use crate::cuda::device::DeviceWriter;
use crate::cuda::facts::{LONG, has_element_for_each, points_at_once, weight};
use crate::cuda::geometry::{BLOCKS_PER_PROCESSOR, Capacity, Geometry, THREADS};
use crate::plan::{Atom, Block, DeviceOp, Distribution, Form, Kernel, Plan, Reg, ops};

pub(super) struct Threads<'a> {
    pub plan: &'a Plan,
    pub kernel: &'a Kernel,
    pub index: Reg,
    pub count: Atom,
    pub body: &'a Block<DeviceOp>,
}

impl Mapping for Threads<'_> {
    fn describe_launch(&self, facts: &mut Compiled) {
        (facts.batch, facts.is_long) = (points_at_once(self.count, self.body), weight(self.body) > LONG);
        let most = self.plan.target.shared_bytes / THREADS as i64;
        facts.is_on_chip = self.kernel.thread_bytes.known().is_some_and(|bytes| bytes <= most);
        facts.counts.push(self.count);
        // Where two points may write one element, the order would show in the result.
        facts.is_reversible = ops(self.body).all(|op| match *op {
            DeviceOp::Store { position, .. } => position == self.index.into(),
            _ => matches!(op, DeviceOp::Load { .. }),
        });
    }

    fn describe_phase(&self, facts: &mut Compiled) {
        facts
            .counts
            .extend(has_element_for_each([self.index; 2], self.body, self.kernel).then_some(self.count));
        facts.batch = points_at_once(self.count, self.body);
    }

    fn write_members(&self, writer: &mut DeviceWriter<'_>, facts: &Compiled) {
        writer.count(self.count);
        writer.thread(self.index, self.body, facts.batch);
    }

    fn runner(&self, _: &Compiled) -> &'static str {
        "run_threads"
    }

    fn geometry(&self, facts: &Compiled, size: &dyn Fn(Atom) -> u64, card: Capacity) -> Geometry {
        let (count, full) = (size(self.count), card.processors * BLOCKS_PER_PROCESSOR);
        let blocks = count.div_ceil(THREADS);
        // A thread uses its memory on the heap again for each of its points.
        let batched = match self.kernel.effects.uses_heap {
            true => card.resident().min(full / 2),
            false => blocks.div_ceil(facts.batch as u64).max(card.resident()),
        };
        // Past a few waves, a block that takes several turns is cheaper than as many more blocks.
        let most = if facts.is_long { blocks } else { (4 * full).max(blocks / 8) };
        let (blocks, threads) = (blocks.min(batched).min(most), count.min(THREADS));
        // A map has no other use for shared memory, where a thread's arrays are quick at any index.
        Geometry {
            blocks,
            threads,
            lends_shared_memory: true,
            is_reversible: facts.is_reversible,
            ..Geometry::default()
        }
    }

    fn steps(&self, turn: &Turn) -> Vec<String> {
        vec![match (turn.distribution, turn.form) {
            (Distribution::Repeated, _) => "if (!repeat_threads(k)) return false;".into(),
            (_, Form::Graph) => "divide_threads(k);".into(),
            (_, Form::Persistent) => "divide_threads(k, grid.turns_back(k.count()));".into(),
        }]
    }

    fn losses(&self) -> Losses {
        Losses { shares: [0.45, 0.05, 0.05], threads: 1.0 }
    }
}
