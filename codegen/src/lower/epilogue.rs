//! Lets a segmented reduction do the short map that follows it, for each segment as it stores the total.
//!
//! Flattening leaves that pair for every `map` around a `reduce`. As one kernel it saves a launch, or a grid
//! barrier.

use super::{Control, Lowering};
use crate::plan::{Atom, Instr, Kernel, Reg, Schedule};

/// One thread of each group stores, so a longer map is better off with a kernel of its own.
const MOST_INSTRUCTIONS: usize = 32;

/// The buffers that some code stores into.
fn stored(code: &[Instr]) -> Vec<Reg> {
    code.iter()
        .filter_map(|instr| if let Instr::Store { buffer, .. } = *instr { Some(buffer) } else { None })
        .collect()
}

/// The buffers that are made at the end of some host code, and where the arithmetic and allocations there start.
fn made_last(code: &[Instr]) -> (Vec<Reg>, usize) {
    let is_quiet = |instr: &Instr| matches!(instr, Instr::Compute { .. } | Instr::Alloc { .. });
    let start = code.iter().rposition(|instr| !is_quiet(instr)).map_or(0, |last| last + 1);
    let made = code[start..].iter().filter(|instr| matches!(instr, Instr::Alloc { .. }));
    (made.flat_map(Instr::writes).collect(), start)
}

impl Lowering<'_> {
    /// False if `map` must be launched after all.
    pub(super) fn append_to_reduction(&mut self, map: &Kernel) -> bool {
        let Schedule::Threads { index, count, ref body } = map.schedule else { return false };
        let host = self.blocks.last_mut().expect("code is emitted into a block");
        let (outputs, gap) = made_last(host);
        let Some((&Instr::Launch(id), earlier)) = host[..gap].split_last() else { return false };
        let reduction = &mut self.plan.kernels[id];
        let Schedule::Reduce(parts) = &mut reduction.schedule else { return false };

        // Fresh buffers have no other names, so these are all the ways in which the two can meet.
        let (totals, fresh) = (stored(&parts.store), made_last(earlier).0);
        let keeps_to_its_segment = |instr: &Instr| match *instr {
            Instr::Compute { .. } => true,
            Instr::Load { buffer, position, .. } if totals.contains(&buffer) => position == index.into(),
            Instr::Load { buffer, .. } => !fresh.contains(&buffer) && !outputs.contains(&buffer),
            Instr::Store { buffer, position, .. } => outputs.contains(&buffer) && position == index.into(),
            _ => false,
        };
        let writes = |instr: &Instr| match *instr {
            Instr::Store { buffer, .. } => !fresh.contains(&buffer),
            _ => matches!(instr, Instr::Atomic { .. } | Instr::Exchange { .. }),
        };
        let fits = self.control != Control::AsWritten
            // Every block of a region finishes a lone total for itself, which is better still.
            && count != Atom::ONE
            && count == parts.segments
            && !reduction.may_fail
            && parts.store.len() + body.len() <= MOST_INSTRUCTIONS
            && body.iter().all(keeps_to_its_segment)
            && !Instr::any(&parts.element.body, writes)
            && !Instr::any(&parts.store, writes);
        if fits {
            parts.store.push(Instr::Set { dst: index, src: parts.segment.into() });
            parts.store.extend(body.iter().cloned());
            let new: Vec<_> = map.params.iter().filter(|param| !reduction.params.contains(param)).collect();
            reduction.params.extend(new);
            // It now needs the map's allocations.
            host[gap - 1..].rotate_left(1);
        }
        fits
    }
}
