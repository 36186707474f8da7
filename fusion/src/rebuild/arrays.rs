//! Arrays while a function is rebuilt. One that is delayed has no memory: each read computes its element.

use std::rc::Rc;

use syncut_ir::Operator::{Eq, Select};
use syncut_ir::{Op, Operand, PrimType, ReshapeKind, Scalar, SegOp, Type, VarId, descend};

use super::layout::Layout;
use super::{Rebuilder, Values};
use crate::emit::Owner;
use crate::subset::{size, volume};

/// A shorter array is as good as in the cache in any order.
const WORTH_TRANSPOSING: i64 = 256;

pub(super) struct Array<'a> {
    pub shape: Vec<i64>,
    pub element: PrimType,
    pub content: Content<'a>,
}

pub(super) enum Content<'a> {
    /// Each is an array of one dimension, or a scalar that stands for all its elements.
    Parts(Layout, Vec<Operand>),
    /// A result of a map.
    Delayed(Rc<Closure<'a>>, usize),
}

/// A map, with the values that were in its scope.
pub(super) struct Closure<'a> {
    pub number: usize,
    pub map: &'a SegOp,
    pub values: Values<'a>,
}

pub(super) fn vector(element: PrimType, length: i64) -> Type {
    Type::array(element, [length.into()])
}

impl<'a> Array<'a> {
    pub fn of_parts(layout: &Layout, element: PrimType, parts: Vec<Operand>) -> Rc<Self> {
        Rc::new(Self { shape: layout.shape(), element, content: Content::Parts(layout.clone(), parts) })
    }
}

impl<'a> Rebuilder<'a> {
    /// The number of the part that has an element, and its position there.
    pub(super) fn locate(&mut self, layout: &Layout, indices: &[Operand]) -> [Operand; 2] {
        [true, false].map(|choose| {
            let own = layout.axes.iter().zip(indices).filter(|(axis, _)| axis.1 == choose);
            self.out.flattened(own.map(|(axis, &index)| (index, axis.0)))
        })
    }

    /// The indices of the element at a position in a part.
    pub(super) fn indices(&mut self, layout: &Layout, part: i64, position: Operand) -> Vec<Operand> {
        let mut outer = self.out.unflattened(part.into(), &layout.sizes(true)).into_iter();
        let mut inner = self.out.unflattened(position, &layout.sizes(false)).into_iter();
        layout.axes.iter().filter_map(|axis| if axis.1 { outer.next() } else { inner.next() }).collect()
    }

    pub(super) fn element(&mut self, array: &Array<'a>, indices: &[Operand]) -> Operand {
        match &array.content {
            Content::Delayed(closure, result) => self.computed(closure, indices)[*result],
            Content::Parts(layout, parts) => {
                let ([number, position], mut chosen) = (self.locate(layout, indices), None);
                for (at, &part) in (0i64..).zip(parts) {
                    let is_own = self.out.op(Eq, [number, at.into()]);
                    if is_own != false.into() {
                        let element = self.element_of_part(part, position);
                        chosen = Some(
                            chosen.map_or(element, |other| self.out.op(Select, [is_own, element, other])),
                        );
                    }
                }
                chosen.unwrap_or(Scalar::from_bits(array.element, 0).into())
            }
        }
    }

    fn computed(&mut self, closure: &Closure<'a>, indices: &[Operand]) -> Rc<[Operand]> {
        let key = (closure.number, indices.to_vec());
        if let Some(known) =
            self.elements.get(&key).filter(|known| known.iter().all(|&value| self.out.is_in_scope(value)))
        {
            return known.clone();
        }
        let outer = std::mem::replace(&mut self.values, closure.values.clone());
        let results: Rc<[Operand]> = descend(|| self.point(closure.map, indices)).into();
        self.values = outer;
        self.elements.insert(key, results.clone());
        results
    }

    fn element_of_part(&mut self, part: Operand, position: Operand) -> Operand {
        let Some(array) = part.var().filter(|_| self.out.is_array(part)) else { return part };
        let constant =
            || self.literals.get(&array)?.get(usize::try_from(position.constant()?.as_i64()).ok()?).copied();
        constant()
            .or_else(|| self.element_of_transpose(array, position))
            .unwrap_or_else(|| self.out.read(array, position))
    }

    /// Where neighbouring threads would read far apart in an array that a loop does not change, they get its transpose.
    fn element_of_transpose(&mut self, array: VarId, position: Operand) -> Option<Operand> {
        let (fastest, length) =
            (self.fastest.filter(|_| self.round.transposes)?, size(self.out.function.ty(array).shape()[0]));
        let (_, stride) = self.out.terms(position).find(|term| term.0 == fastest)?;
        let looping = self.out.outermost(self.out.depth(array.into()), |owner| owner != Owner::Branch)?;
        let in_loop = looping..self.out.depth(fastest.into());
        // An array of which each iteration reads another part is not worth a pass.
        let is_read_again = !in_loop.is_empty()
            && self.out.terms(position).all(|term| !in_loop.contains(&self.out.depth(term.0.into())));
        if stride < 2
            || length < WORTH_TRANSPOSING
            || length % stride != 0
            || !is_read_again
            || self.out.range(position).low < 0
        {
            return None;
        }
        let (rows, known) = (length / stride, self.transposes.get(&(array, stride)).copied());
        let transpose = known.filter(|&known| self.out.is_in_scope(known)).unwrap_or_else(|| {
            self.mapped(length, |this, position| {
                let [column, row] = this.out.divided(position, rows);
                let source = this.out.flattened([(row, rows), (column, stride)]);
                vec![this.out.read(array, source)]
            })[0]
        });
        self.transposes.insert((array, stride), transpose);
        let [row, column] = self.out.divided(position, stride);
        let position = self.out.flattened([(column, stride), (row, rows)]);
        Some(self.out.read(transpose.var()?, position))
    }

    /// The parts of some arrays with these elements, one array after another.
    pub(super) fn tabulated(
        &mut self,
        layout: &Layout,
        count: usize,
        mut elements: impl FnMut(&mut Self, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Vec<Operand>> {
        let mut all = |this: &mut Self, position| {
            let mut all = Vec::new();
            for part in 0..layout.parts() {
                let indices = this.indices(layout, part, position);
                all.extend(elements(this, &indices));
            }
            all
        };
        let parts =
            if layout.length() == 1 { all(self, 0i64.into()) } else { self.mapped(layout.length(), all) };
        (0..count).map(|array| parts.iter().skip(array).step_by(count).copied().collect()).collect()
    }

    pub(super) fn parts(&mut self, array: &Array<'a>, layout: &Layout) -> Vec<Operand> {
        match &array.content {
            Content::Parts(own, parts) if own == layout => parts.clone(),
            _ => self.tabulated(layout, 1, |this, indices| vec![this.element(array, indices)]).remove(0),
        }
    }

    /// A part that has memory.
    pub(super) fn stored(&mut self, part: Operand, length: i64) -> VarId {
        part.var().filter(|_| self.out.is_array(part)).unwrap_or_else(|| self.filled(part, length))
    }

    /// All of an array, in one dimension.
    pub(super) fn whole(&mut self, array: &Array<'a>) -> VarId {
        match volume(&array.shape) {
            0 => self.out.bind_here("empty", vec![vector(array.element, 0)], Op::Scratch)[0],
            length => {
                let part = self.parts(array, &Layout::whole(&array.shape))[0];
                self.stored(part, length)
            }
        }
    }

    pub(super) fn reshaped(&mut self, array: VarId, ty: Type) -> VarId {
        if *self.out.function.ty(array) == ty {
            return array;
        }
        let reshaped =
            self.out.bind("reshaped", vec![ty], Op::Reshape { array, kind: ReshapeKind::Arbitrary })[0];
        self.lent.extend(self.lent.contains(&array).then_some(reshaped));
        reshaped
    }

    /// An array of any rank that has memory, as one of some shape.
    pub(super) fn adopted(&mut self, array: VarId, shape: &[i64]) -> Rc<Array<'a>> {
        let element = self.out.ty(array.into());
        let flat = self.reshaped(array, vector(element, volume(shape)));
        Array::of_parts(&Layout::whole(shape), element, vec![flat.into()])
    }
}
