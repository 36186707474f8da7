//! Lets a kernel of one thread make a write of one element that would otherwise be a transfer of its own.

use smallvec::SmallVec;
use syncut_analysis::BackEnd;
use syncut_ir::{Body, Function, Op, Operand, Stm, StmId, VarId};

use crate::residence::{Residence, start};

/// How many statements a write may be delayed by.
const LONGEST_DELAY: usize = 64;

pub(crate) fn run(function: &mut Function, back_end: BackEnd) {
    let mut pending = vec![function.body()];
    while let Some(body) = pending.pop() {
        pending.extend(function[body].stms.iter().flat_map(|&stm| function.host_bodies(stm)));
        let mut stms: Vec<StmId> = Vec::new();
        for stm in std::mem::take(&mut function[body].stms) {
            let mut outermost = stm;
            if matches!(function[stm].op, Op::Gpu(_))
                && function.pattern(stm).iter().all(|&var| can_return(function, var, back_end))
                && let Some(position) = delayable_write(function, &stms, stm)
            {
                outermost = stms.remove(position);
                absorb(function, outermost, stm, back_end, &mut stms);
            }
            stms.push(outermost);
        }
        function[body].stms = stms;
    }
}

/// Whether a kernel that writes to an accumulator can also have this result.
fn can_return(function: &Function, result: VarId, back_end: BackEnd) -> bool {
    let rank = function.ty(result).shape().len();
    rank == 1 || (rank > 1 && back_end == BackEnd::Syncut)
}

/// The position of a write whose result nothing uses up to and including `kernel`. Nothing can see the
/// delay, since the array that it updates is consumed.
fn delayable_write(function: &Function, before: &[StmId], kernel: StmId) -> Option<usize> {
    let is_write = |stm: StmId| {
        matches!(function[stm].op, Op::Update { value, .. } if function.type_of(value).scalar().is_some())
            && function[stm].attributes.is_empty()
    };
    let position = (before.len().saturating_sub(LONGEST_DELAY)..before.len())
        .rfind(|&position| is_write(before[position]))?;
    let (written, mut is_used) = (function.pattern(before[position])[0], false);
    for &later in before[position + 1..].iter().chain([&kernel]) {
        function.for_each_deep_use(later, &mut |var| is_used |= var == written);
    }
    (!is_used).then_some(position)
}

/// One element that a kernel is to write.
struct Write {
    array: VarId,
    indices: Vec<Operand>,
    value: Operand,
    certificates: SmallVec<[VarId; 2]>,
}

/// Turns `write` into a statement that lends the array to `kernel` as an accumulator. `outer` gets what must
/// come before it.
fn absorb(function: &mut Function, write: StmId, kernel: StmId, back_end: BackEnd, outer: &mut Vec<StmId>) {
    let Op::Gpu(inside) = function[kernel].op else { return };
    let Stm { pattern, op: Op::Update { array, slice, value, .. }, certificates, .. } =
        function[write].clone()
    else {
        return;
    };
    let mut writes = vec![Write { array, indices: slice.iter().map(start).collect(), value, certificates }];
    let cells = function[kernel].pattern.clone();
    let Body { mut stms, mut results, .. } = std::mem::take(&mut function[inside]);
    let mut new = Residence::for_statement(function, write);
    let mut anchor = None;
    if back_end != BackEnd::Syncut {
        // Futhark copies any other array that the statement returns, so the kernel's cells are lent too.
        for (&cell, result) in cells.iter().zip(results.drain(..)) {
            let array = new.twin(cell);
            new.emit(outer, Stm::new([array], Op::Scratch));
            writes.push(Write {
                array,
                indices: vec![0i64.into()],
                value: result.value,
                certificates: result.certificates,
            });
        }
        anchor = Some(new.anchor(outer, &mut stms));
    }

    let arrays: Vec<_> = writes.iter().map(|write| write.array).collect();
    let returned_cells: Vec<_> = cells[..results.len()].iter().map(|&cell| new.twin(cell)).collect();
    let (mut tokens, mut accumulators, mut inner) = (Vec::new(), Vec::new(), Vec::new());
    for Write { array, indices, value, mut certificates } in writes {
        let (token, [lent, written, returned]) = new.accumulator_for(array);
        certificates.extend(anchor);
        let op = Op::UpdateAcc { acc: lent, indices, values: vec![value], checked: true };
        new.emit(&mut stms, Stm { certificates, ..Stm::new([written], op) });
        results.insert(inner.len(), written.into());
        tokens.push(token);
        accumulators.push(lent);
        inner.push(returned);
    }
    inner.extend(returned_cells);
    new.function[inside] = Body { params: Vec::new(), stms, results };
    new.function[kernel].pattern = inner.as_slice().into();

    let results = inner.into_iter().map(Into::into).collect();
    let body =
        new.function.add_body(Body { params: [tokens, accumulators].concat(), stms: vec![kernel], results });
    new.function[write] = Stm::new(pattern.into_iter().chain(cells), new.lending(&arrays, body));
}
