//! A block for each point.

use super::{Losses, Mapping, Turn};
use crate::cuda::device::DeviceWriter;
use crate::cuda::geometry::{Capacity, Geometry};
use crate::cuda::{Build, Compiled, abi};
use crate::plan::{Atom, Block, DeviceOp, Kernel, Plan, Reg, Region, ops};

pub(super) struct Blocks<'a> {
    pub plan: &'a Plan,
    pub kernel: &'a Kernel,
    pub index: Reg,
    pub count: Atom,
    pub threads: Atom,
    pub body: &'a Block<DeviceOp>,
}

impl Blocks<'_> {
    /// A scan needs them whole.
    fn in_warps(&self, threads: i64) -> u32 {
        (threads.clamp(1, self.plan.target.block_threads) as u32).next_multiple_of(abi::WARP)
    }
}

impl Mapping for Blocks<'_> {
    fn describe(&self, facts: &mut Compiled) {
        facts.threads = self.threads.known().map(|threads| self.in_warps(threads));
    }

    fn describe_launch(&self, facts: &mut Compiled) {
        facts.counts.push(self.count);
        for op in ops(self.body) {
            if let DeviceOp::ParallelFor { count: count @ Atom::Reg(reg), .. } = *op
                && self.kernel.params.contains(&reg)
                && !facts.counts.contains(&count)
            {
                facts.counts.push(count);
            }
        }
    }

    fn write_members(&self, writer: &mut DeviceWriter<'_>, _: &Compiled) {
        writer.count(self.count);
        writer.function("bool block(i64 point)", &[(self.index, "point".into())], self.body, &[]);
    }

    fn runner(&self, facts: &Compiled) -> &'static str {
        let has_block_for_each = facts.build == Build::Compact && self.kernel.thread_bytes == Atom::ZERO;
        if has_block_for_each { "run_block" } else { "run_blocks" }
    }

    fn geometry(&self, facts: &Compiled, size: &dyn Fn(Atom) -> u64, _: Capacity) -> Geometry {
        let threads = facts.threads.unwrap_or_else(|| self.in_warps(size(self.threads) as i64));
        Geometry { blocks: size(self.count), threads: threads.into(), ..Geometry::default() }
    }

    fn steps(&self, _: &Turn) -> Vec<String> {
        vec!["divide_blocks(k);".into()]
    }

    fn losses(&self) -> Losses {
        // A small block leaves threads idle, and has no other blocks to hide its barriers behind.
        let is_small = self.threads.known().is_none_or(|own| own < Region::THREADS);
        let shares = if is_small { [3.0, 2.0, 0.25] } else { [0.45, 0.05, 0.05] };
        Losses { shares, threads: Region::THREADS as f64 }
    }
}
