//! Rebuilds maps, and has what all kernels share.

use std::rc::Rc;

use syncut_ir::{
    BodyId, BodyResult, Level, Op, Operand, PrimType, ResultForm, SegKind, SegOp, StmId, Type, VarId,
    Virtualisation,
};

use super::arrays::{Array, Closure, Content, vector};
use super::layout::Layout;
use super::{Rebuilder, Value, Values};
use crate::emit::{Computation, Owner};
use crate::subset::space_of;

/// A kernel whose body is open.
pub(super) struct Space {
    pub indices: Vec<Operand>,
    space: Vec<(VarId, Operand)>,
    flat_index: VarId,
    outer: Option<VarId>,
}

impl<'a> Rebuilder<'a> {
    pub(super) fn open_kernel(&mut self, sizes: &[i64]) -> Space {
        self.out.open(Owner::Kernel);
        let space = Vec::from_iter(sizes.iter().map(|&size| (self.out.index(size.into()), size.into())));
        let indices = space
            .iter()
            .map(|&(index, size)| if size == Operand::from(1i64) { 0i64.into() } else { index.into() })
            .collect();
        let outer = std::mem::replace(&mut self.fastest, space.last().map(|&(index, _)| index));
        Space { indices, space, flat_index: self.out.param("thread", PrimType::I64), outer }
    }

    pub(super) fn close_kernel(
        &mut self,
        space: &Space,
        results: impl IntoIterator<Item = impl Into<BodyResult>>,
    ) -> BodyId {
        self.fastest = space.outer;
        self.out.close(Vec::new(), results)
    }

    pub(super) fn bind_kernel(
        &mut self,
        name: &str,
        types: Vec<Type>,
        kind: SegKind,
        space: Space,
        body: BodyId,
    ) -> Vec<VarId> {
        let (Space { space, flat_index, .. }, virtualisation) = (space, Virtualisation::Virtual);
        let seg = SegOp { kind, level: Level::Thread, virtualisation, grid: None, space, flat_index, body };
        self.out.bind(name, types, Op::Seg(Box::new(seg)))
    }

    /// The parts with these elements. One whose elements are all the same, or are those of another, takes no memory.
    pub(super) fn mapped(
        &mut self,
        length: i64,
        elements: impl FnOnce(&mut Self, Operand) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let (space, mut stored) = (self.open_kernel(&[length]), Vec::new());
        let (position, depth) = (space.indices[0], self.out.depth(space.flat_index.into()));
        let values = elements(self, position);
        let part = |value: Operand| match self.out.definition(value) {
            _ if self.out.depth(value) < depth => Ok(value),
            Some(&Computation::Read(array, at))
                if at == position && self.out.function.ty(array).shape() == [length.into()] =>
            {
                Ok(array.into())
            }
            _ => Err(stored.iter().position(|&other| other == value).unwrap_or_else(|| {
                stored.push(value);
                stored.len() - 1
            })),
        };
        let parts = Vec::from_iter(values.into_iter().map(part));
        let types = stored.iter().map(|&value| vector(self.out.ty(value), length)).collect();
        let body = self.close_kernel(&space, stored);
        let arrays = self.bind_kernel("mapped", types, SegKind::Map, space, body);
        parts.into_iter().map(|part| part.unwrap_or_else(|at| arrays[at].into())).collect()
    }

    pub(super) fn filled(&mut self, value: Operand, length: i64) -> VarId {
        let space = self.open_kernel(&[length]);
        let body = self.close_kernel(&space, [value]);
        self.bind_kernel("filled", vec![vector(self.out.ty(value), length)], SegKind::Map, space, body)[0]
    }

    /// Emits an old kernel's body at a point.
    pub(super) fn enter(&mut self, seg: &SegOp, indices: &[Operand]) {
        let origin = self.out.origin.clone();
        self.values.extend(seg.space.iter().zip(indices).map(|(&(old, _), &new)| (old, Value::Scalar(new))));
        self.statements(seg.body);
        self.out.origin = origin;
    }

    /// The same, and gives the results. That of a scatter is the value that it writes.
    pub(super) fn point(&mut self, seg: &SegOp, indices: &[Operand]) -> Vec<Operand> {
        self.enter(seg, indices);
        let value = |result: &BodyResult| {
            if let ResultForm::Scatter(writes) = &result.form { writes[0].1 } else { result.value }
        };
        self.old[seg.body].results.iter().map(|result| self.value(value(result)).scalar()).collect()
    }

    pub(super) fn kernel(&mut self, stm: StmId, seg: &'a SegOp) -> Vec<Rc<Array<'a>>> {
        match &seg.kind {
            SegKind::Map => self.map(stm, seg),
            SegKind::Reduce(reducers) => self.reduce(seg, reducers),
            SegKind::Scan(reducers, _) => self.scan(seg, reducers),
            SegKind::Hist(ops) => self.histogram(seg, &ops[0]),
        }
    }

    fn closure(&mut self, stm: StmId, map: &'a SegOp) -> Rc<Closure<'a>> {
        let mut values = Values::default();
        self.old.for_each_deep_use(stm, &mut |var| {
            values.extend(self.values.get(&var).map(|value| (var, value.clone())))
        });
        self.closures += 1;
        Rc::new(Closure { number: self.closures, map, values })
    }

    fn map(&mut self, stm: StmId, seg: &'a SegOp) -> Vec<Rc<Array<'a>>> {
        let (old, shape, mut closure) = (self.old, space_of(seg), None);
        let mut arrays = Vec::new();
        for (at, (&var, result)) in old.pattern(stm).iter().zip(&old[seg.body].results).enumerate() {
            arrays.push(if let ResultForm::Scatter(_) = result.form {
                Some(self.scatter(seg, at, self.value(result.value).array(), None))
            } else if let Some(updated) = self.choice_of_update(seg, result.value) {
                Some(updated)
            } else if self.delayed.contains(&var) {
                let content =
                    Content::Delayed(closure.get_or_insert_with(|| self.closure(stm, seg)).clone(), at);
                Some(Rc::new(Array { shape: shape.clone(), element: old.ty(var).element(), content }))
            } else {
                None
            });
        }
        let (stored, layout) =
            (Vec::from_iter((0..arrays.len()).filter(|&at| arrays[at].is_none())), Layout::of(&shape));
        if !stored.is_empty() {
            let all = self.tabulated(&layout, stored.len(), |this, indices| {
                let values = this.point(seg, indices);
                stored.iter().map(|&at| values[at]).collect()
            });
            for (&at, parts) in stored.iter().zip(all) {
                arrays[at] = Some(Array::of_parts(&layout, old.ty(old.pattern(stm)[at]).element(), parts));
            }
        }
        arrays.into_iter().flatten().collect()
    }
}
