//! Removes dead arithmetic, and releases each buffer after its last use.

use la_arena::Arena;
use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::descend;

use super::{Control, overlap};
use crate::plan::{Atom, Block, Instr, Kernel, Plan, Reg, RegType, Schedule};

/// How often each register is read.
#[derive(Default)]
struct Readers(FxHashMap<Reg, usize>);

impl Readers {
    fn add(&mut self, regs: impl IntoIterator<Item = Reg>) {
        regs.into_iter().for_each(|reg| *self.0.entry(reg).or_default() += 1);
    }

    /// Goes backwards, so that one sweep removes whole chains.
    fn sweep(&mut self, block: &mut Block) {
        let mut kept = Block::with_capacity(block.len());
        while let Some(mut instr) = block.pop() {
            instr.blocks_mut().into_iter().for_each(|nested| descend(|| self.sweep(nested)));
            let is_dead = match &instr {
                Instr::Compute { dst, .. } | Instr::Set { dst, .. } | Instr::Load { dst, .. } => {
                    self.0.get(dst).is_none_or(|&readers| readers == 0)
                }
                Instr::If { .. } | Instr::For { .. } | Instr::Spread { .. } => {
                    instr.blocks().iter().all(|b| b.is_empty())
                }
                _ => false,
            };
            if is_dead {
                instr.reads().for_each(|reg| *self.0.entry(reg).or_insert(1) -= 1);
            } else {
                kept.push(instr);
            }
        }
        kept.reverse();
        *block = kept;
    }
}

/// Tidies a kernel's code, and gives the registers that it reads, in order.
pub(super) fn device_code(schedule: &mut Schedule) -> Vec<Reg> {
    let reads = |schedule: &Schedule| {
        let mut regs: Vec<_> = schedule.operands().into_iter().filter_map(Atom::reg).collect();
        schedule
            .blocks()
            .into_iter()
            .for_each(|block| Instr::walk(block, &mut |instr| regs.extend(instr.reads())));
        regs
    };
    let mut readers = Readers::default();
    readers.add(reads(schedule));
    schedule.blocks_mut().into_iter().for_each(|block| readers.sweep(block));
    reads(schedule)
}

/// Tidies all host code. Registers below `lasting` belong to the constants.
pub(super) fn host_code(plan: &mut Plan, lasting: Reg, control: Control) {
    let Plan { registers, setup, routines, kernels, .. } = plan;
    let mut readers = Readers::default();
    for routine in routines.values() {
        readers.add(routine.results.iter().filter_map(|result| result.reg()));
        Instr::walk(&routine.body, &mut |instr| readers.add(instr.inputs(kernels)));
    }
    let exported = readers.0.keys().copied().filter(|&reg| reg < lasting).collect();
    Instr::walk(setup, &mut |instr| readers.add(instr.inputs(kernels)));

    for routine in routines.values_mut() {
        readers.sweep(&mut routine.body);
        if control != Control::AsWritten {
            overlap::reads(&mut routine.body, kernels);
        }
        let returned: FxHashSet<_> = routine.results.iter().filter_map(|result| result.reg()).collect();
        let is_own_buffer = |&reg: &Reg| reg >= lasting && matches!(registers[reg], RegType::Buffer(_));
        routine.handed_over =
            routine.results.iter().filter_map(|result| result.reg()).filter(is_own_buffer).collect();
        let releases = |reg: Reg| reg >= lasting && !returned.contains(&reg);
        let mut owned = routine.params.iter().copied().collect();
        Lifetimes { registers, kernels, releases: &releases }.release(
            &mut routine.body,
            &mut owned,
            &routine.params,
        );
    }
    readers.sweep(setup);
    let exported: FxHashSet<Reg> = exported;
    Lifetimes { registers, kernels, releases: &|reg| !exported.contains(&reg) }.release(
        setup,
        &mut FxHashSet::default(),
        &[],
    );
}

struct Lifetimes<'a> {
    registers: &'a Arena<RegType>,
    kernels: &'a Arena<Kernel>,
    releases: &'a dyn Fn(Reg) -> bool,
}

impl Lifetimes<'_> {
    /// A buffer register belongs to the outermost block that mentions it other than inside just one
    /// nested instruction. It is released there, after the last instruction that mentions it.
    fn release(&self, block: &mut Block, owned: &mut FxHashSet<Reg>, params: &[Reg]) {
        let is_buffer =
            |reg: &Reg| matches!(self.registers[*reg], RegType::Buffer(_)) && (self.releases)(*reg);
        // The last instruction to mention each register, and whether the register belongs here.
        let mut last: FxHashMap<Reg, (usize, bool)> =
            params.iter().copied().filter(is_buffer).map(|r| (r, (0, true))).collect();
        for (position, outer) in block.iter().enumerate() {
            Instr::walk(std::slice::from_ref(outer), &mut |instr| {
                for reg in instr.inputs(self.kernels).into_iter().chain(instr.writes()).filter(is_buffer) {
                    let (seen, belongs) = last.entry(reg).or_insert((position, false));
                    *belongs |= *seen != position || std::ptr::eq(instr, outer);
                    *seen = position;
                }
            });
        }
        let mut ends: Vec<_> = last
            .into_iter()
            .filter(|&(reg, (_, belongs))| belongs && (params.contains(&reg) || owned.insert(reg)))
            .map(|(reg, (position, _))| (position, reg))
            .collect();
        ends.sort_unstable();

        let mut ends = ends.into_iter().peekable();
        for (position, mut instr) in std::mem::take(block).into_iter().enumerate() {
            instr.blocks_mut().into_iter().for_each(|nested| descend(|| self.release(nested, owned, &[])));
            block.push(instr);
            while let Some((_, reg)) = ends.next_if(|&(end, _)| end == position) {
                block.push(Instr::Release(reg));
            }
        }
        block.extend(ends.map(|(_, reg)| Instr::Release(reg)));
    }
}
