//! Transposes, once before a loop, a matrix that the loop's kernels would read across its rows.
//!
//! Neighbouring threads then read neighbouring elements in every iteration. Outside a loop the copy would
//! cost about what it saves.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use syncut_ir::{BodyId, DimIndex, Function, LoopForm, Op, Operand, Operator, SegOp, StmId, VarId};

use super::emit::TRUE;
use super::view::View;
use super::{Level, Lowering, Value};
use crate::plan::Atom;

/// With less than any of these, the copy would not pay.
const LEAST_ELEMENTS: i64 = 1 << 15;
const SHORTEST_SIDE: i64 = 8;
const FEWEST_TRIPS: i64 = 4;
/// A program that fitted the card without the copy should fit it still.
const MOST_BYTES: i64 = 1 << 30;

/// A matrix, and the axis along which it is wanted side by side.
pub(super) type Wish = (VarId, usize);

/// The matrices that a kernel indexes, every time, with its fastest index on one and the same axis.
fn wishes(function: &Function, kernel: StmId) -> Vec<Wish> {
    let mut fastest = FxHashSet::default();
    let mut axes: BTreeMap<VarId, Option<usize>> = BTreeMap::new();
    for stm in function.statement_tree(kernel) {
        let is_fastest = |operand: &Operand| operand.var().is_some_and(|v| fastest.contains(&v));
        let mut axis = None;
        match &function[stm].op {
            Op::Seg(seg) if seg.level != syncut_ir::Level::Block => fastest.extend(last_index(seg)),
            Op::Scalar { op, args }
                if matches!(op.operator(), Operator::Add | Operator::AddNoWrap)
                    && args.iter().any(is_fastest) =>
            {
                fastest.extend(function.pattern(stm));
            }
            Op::Index { slice, .. } => {
                let follows = |dim: &DimIndex| matches!(dim, DimIndex::Fix(index) if is_fastest(index));
                axis =
                    slice.iter().position(follows).filter(|&first| !slice[first + 1..].iter().any(follows));
            }
            _ => {}
        }
        function.for_each_own_use(stm, &mut |var| {
            if function.ty(var).shape().len() == 2 {
                let known = axes.entry(var).or_insert(axis);
                *known = known.filter(|&known| Some(known) == axis);
            }
        });
    }
    axes.into_iter().filter_map(|(matrix, axis)| Some((matrix, axis?))).collect()
}

fn last_index(seg: &SegOp) -> Option<VarId> {
    seg.space.last().map(|&(index, _)| index)
}

impl Lowering<'_> {
    /// Emits a loop, after the copies that its kernels are better off with. A loop cannot update an array
    /// that it does not carry, so they stay current.
    pub(super) fn with_layouts<R>(
        &mut self,
        form: LoopForm,
        body: BodyId,
        emit: impl FnOnce(&mut Self) -> R,
    ) -> R {
        if self.level != Level::Host {
            return emit(self);
        }
        let function = self.function();
        let (mut own, mut wanted): (FxHashSet<_>, _) =
            (function[body].params.iter().copied().collect(), Vec::new());
        let mut next = function[body].stms.to_vec();
        while let Some(stm) = next.pop() {
            if let Op::Seg(_) = function[stm].op {
                wanted.extend(wishes(function, stm));
            }
            next.extend(function.host_bodies(stm).into_iter().flat_map(|nested| &function[nested].stms));
        }
        for stm in function.statements_in(body).take_while(|_| !wanted.is_empty()) {
            own.extend(function.pattern(stm).iter().copied().chain(function.inner_binders(stm)));
        }
        let mut added = Vec::new();
        for wish @ (matrix, axis) in wanted.into_iter().filter(|(matrix, _)| !own.contains(matrix)) {
            let Value::Array(view) = self.value(matrix) else { continue };
            if view.strides[axis] != Atom::ONE && !self.frames[self.frame].layouts.contains_key(&wish) {
                let laid_out = self.laid_along(wish, &view, form);
                self.frames[self.frame].layouts.insert(wish, laid_out);
                added.push(wish);
            }
        }
        let result = emit(self);
        added.iter().for_each(|wish| _ = self.frames[self.frame].layouts.remove(wish));
        result
    }

    /// Emits a kernel, which sees the copies that were made for it.
    pub(super) fn with_copies<R>(&mut self, kernel: StmId, emit: impl FnOnce(&mut Self) -> R) -> R {
        let mut originals = Vec::new();
        if self.level == Level::Host && !self.frames[self.frame].layouts.is_empty() {
            for wish @ (matrix, _) in wishes(self.function(), kernel) {
                if let Some(copy) = self.frames[self.frame].layouts.get(&wish).cloned() {
                    originals.push((matrix, self.value(matrix)));
                    self.bind(matrix, Value::Array(copy));
                }
            }
        }
        let result = emit(self);
        originals.into_iter().for_each(|(matrix, value)| self.bind(matrix, value));
        result
    }

    /// Whether all of an array is inside its buffer. A view costs nothing, so it may have been made ahead of the
    /// check or branch that guards its use.
    fn is_readable(&mut self, mut array: VarId) -> Atom {
        let (function, mut all) = (self.function(), TRUE);
        loop {
            let Some(&stm) = self.frames[self.frame].definitions.get(array) else { return all };
            let (source, holds) = match function[stm].op {
                Op::Index { array, ref slice } => (array, self.slice_in_bounds(&self.view(array), slice)),
                Op::Reshape { array: source, ref kind } => {
                    let [old, new] = [source, array].map(|var| self.view(var).dims);
                    let same = match kind.is_coercion() {
                        true => old.into_iter().zip(new).collect(),
                        false => vec![(self.volume(&old), self.volume(&new))],
                    };
                    (source, self.all_hold(Operator::Eq, same))
                }
                Op::Rearrange { array, .. }
                | Op::Trace { value: Operand::Var(array), .. }
                | Op::Atom(Operand::Var(array))
                | Op::Opaque(Operand::Var(array))
                | Op::Replicate(Operand::Var(array))
                    if function.ty(array).is_array() =>
                {
                    (array, TRUE)
                }
                Op::FlatIndex { .. } => return Atom::Const(false.into()),
                _ => return all,
            };
            (array, all) = (source, self.and(all, holds));
        }
    }

    /// The matrix with its elements side by side along an axis, or as it is if the sizes speak against that.
    fn laid_along(&mut self, (matrix, axis): Wish, view: &View, form: LoopForm) -> View {
        let (count, side) =
            (self.volume(&view.dims), self.binary(Operator::SMin, view.dims[0], view.dims[1]));
        let mut bounds = vec![
            (Atom::index(LEAST_ELEMENTS), count),
            (count, Atom::index(MOST_BYTES / view.element.bytes() as i64)),
            (Atom::index(SHORTEST_SIDE), side),
            (Atom::index(2), view.strides[axis]),
        ];
        if let LoopForm::For(trips) = form {
            let trips = self.atom(trips);
            let fewest = syncut_ir::Scalar::from_bits(self.type_of(trips).element(), FEWEST_TRIPS as u64);
            bounds.push((Atom::Const(fewest), trips));
        }
        let (is_large, is_readable) = (self.all_hold(Operator::SLe, bounds), self.is_readable(matrix));
        let pays = self.and(is_large, is_readable);
        if pays.known() == Some(0) {
            return view.clone();
        }

        let (buffer, [offset, down, across]) =
            (self.buffer_reg(view.element), [(); 3].map(|()| self.index_reg()));
        let take = |this: &mut Self, from: &View| {
            let atoms = [from.buffer.into(), from.offset, from.strides[0], from.strides[1]];
            this.set_all([buffer, offset, down, across].into_iter().zip(atoms).collect());
        };
        let order = [1 - axis, axis];
        let transpose = |this: &mut Self| {
            let copy = this.allocate(view.element, view.permuted(&order).dims).permuted(&order);
            this.transpose(&copy, view, axis, 1 - axis);
            take(this, &copy);
        };
        self.either(pays, transpose, |this| take(this, view));
        let strides = vec![down.into(), across.into()];
        View { buffer, offset: offset.into(), strides, dense: false, ..view.clone() }
    }
}
