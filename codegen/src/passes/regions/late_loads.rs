//! Moves each of a region's loads down past the phases that do not need it.
//!
//! The host starts a read as early as it can. In a region, a load needs a barrier before it, and a later one may be there
//! anyway.

use std::collections::BTreeSet;

use syncut_ir::descend;

use super::access;
use super::memory::Memory;
use crate::plan::{Block, Instr, Plan, Reg, Region, RegionOp};

/// How many instructions a load may pass.
const FURTHEST: usize = 64;

pub(super) fn sink(region: &mut Region, plan: &Plan, memory: &Memory) {
    let mut body = std::mem::take(&mut region.body);
    Sinker { region, plan, memory }.block(&mut body);
    region.body = body;
}

struct Sinker<'a> {
    region: &'a Region,
    plan: &'a Plan,
    memory: &'a Memory,
}

impl Sinker<'_> {
    fn block(&self, code: &mut Block<RegionOp>) {
        for at in (0..code.len()).rev() {
            for nested in code[at].blocks_mut() {
                descend(|| self.block(nested));
            }
            let Instr::Op(RegionOp::Load { dst, buffer, position }) = code[at] else { continue };
            let later = code[at + 1..].iter().take(FURTHEST);
            let passed: Vec<_> =
                later.take_while(|instr| self.can_pass(instr, dst, buffer, position.reg())).collect();
            if let Some(last) = passed.iter().rposition(|instr| matches!(instr, Instr::Op(RegionOp::Run(_))))
            {
                code[at..=at + 1 + last].rotate_left(1);
            }
        }
    }

    fn can_pass(&self, instr: &Instr<RegionOp>, dst: Reg, buffer: Reg, position: Option<Reg>) -> bool {
        let is_apart = match *instr {
            Instr::Compute { .. } | Instr::Op(RegionOp::Alloc(..) | RegionOp::Load { .. }) => true,
            // After a phase that may fail, it would need a barrier of its own.
            Instr::Op(RegionOp::Run(phase)) => {
                let kernel = &self.plan.kernels[self.region.phases[phase].kernel];
                let objects: BTreeSet<_> = self.memory.objects(buffer).collect();
                let mut written =
                    access::of_all(kernel, self.plan).into_iter().filter(|access| access.writes);
                !kernel.effects.may_fail
                    && written.all(|access| {
                        self.memory.objects(access.buffer).all(|object| !objects.contains(&object))
                    })
            }
            _ => false,
        };
        let is_own = |reg: Reg| reg == dst || reg == buffer || Some(reg) == position;
        is_apart
            && self.region.reads(instr, self.plan).all(|reg| reg != dst)
            && !self.region.writes(instr).into_iter().any(is_own)
    }
}
