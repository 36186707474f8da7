//! Views: slices, transposes and most reshapes only change how positions are computed.

use syncut_ir::{DimIndex, FlatSlice, Operator, PrimType, Scalar};

use super::emit::TRUE;
use super::{Level, Lowering, Value};
use crate::plan::{Atom, Instr, Read, Reg};

/// An array as a buffer, an offset, and a size and stride for each dimension. It may have none.
#[derive(Clone, PartialEq)]
pub(super) struct View {
    pub element: PrimType,
    pub buffer: Reg,
    pub offset: Atom,
    pub dims: Vec<Atom>,
    pub strides: Vec<Atom>,
    /// Whether it is known that each stride is the next one times the next size.
    pub dense: bool,
    /// The number of threads, if the outer dimensions number a block's threads, and each thread can
    /// reach only its own part.
    pub private: Option<i64>,
}

impl View {
    /// Whether it is known that the elements lie side by side in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.dense && self.strides.last().is_none_or(|&stride| stride == Atom::ONE)
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        let pick = |atoms: &[Atom]| order.iter().map(|&axis| atoms[axis]).collect();
        Self {
            dims: pick(&self.dims),
            strides: pick(&self.strides),
            dense: self.dense && order.is_sorted(),
            ..self.clone()
        }
    }

    /// The same values again and again along new outer dimensions.
    pub fn broadcast(&self, outer: &[Atom]) -> Self {
        let strides = outer.iter().map(|_| Atom::ZERO).chain(self.strides.iter().copied()).collect();
        let dense = self.dense && outer.is_empty();
        Self { dims: [outer, &self.dims].concat(), strides, dense, ..self.clone() }
    }
}

impl Lowering<'_> {
    /// A row-major view whose neighbouring elements are `step` apart.
    pub(super) fn dense_view(&mut self, buffer: Reg, offset: Atom, dims: Vec<Atom>, step: Atom) -> View {
        let mut strides = vec![step; dims.len()];
        for axis in (1..dims.len()).rev() {
            strides[axis - 1] = self.mul(strides[axis], dims[axis]);
        }
        View {
            element: self.plan.registers[buffer].element(),
            buffer,
            offset,
            dims,
            strides,
            dense: true,
            private: None,
        }
    }

    fn advanced(&mut self, offset: Atom, index: Atom, stride: Atom) -> Atom {
        let distance = self.mul(index, stride);
        self.add(offset, distance)
    }

    /// What is at the given outer indices.
    pub(super) fn row(&mut self, view: &View, indices: &[Atom]) -> View {
        let offset = indices
            .iter()
            .zip(&view.strides)
            .fold(view.offset, |at, (&i, &stride)| self.advanced(at, i, stride));
        let (dims, strides) = (view.dims[indices.len()..].to_vec(), view.strides[indices.len()..].to_vec());
        let private = view.private.filter(|_| indices.is_empty());
        // A thread's own part of a private array is an ordinary local one.
        let is_own_part =
            view.private.is_some_and(|threads| known_product(&view.dims[..indices.len()]) == Some(threads));
        View { offset, dense: view.dense || is_own_part || dims.len() <= 1, dims, strides, private, ..*view }
    }

    /// What is at a point of the outer dimensions, given both as indices and as a row-major position.
    pub(super) fn row_at(&mut self, view: &View, indices: &[Atom], flat: Atom) -> View {
        let Some(last) = indices.len().checked_sub(1).filter(|_| view.dense) else {
            return self.row(view, indices);
        };
        let mut shortcut = vec![Atom::ZERO; indices.len()];
        shortcut[last] = flat;
        self.row(view, &shortcut)
    }

    /// `count` rows from `start` along one axis.
    pub(super) fn narrowed(&mut self, view: &View, axis: usize, start: Atom, count: Atom) -> View {
        let mut part = View { dense: view.dense && axis == 0, ..view.clone() };
        part.offset = self.advanced(view.offset, start, view.strides[axis]);
        part.dims[axis] = count;
        part
    }

    pub(super) fn sliced(&mut self, view: &View, slice: &[DimIndex]) -> View {
        let fixed = slice
            .iter()
            .map_while(|dim| if let DimIndex::Fix(index) = dim { Some(self.atom(*index)) } else { None });
        let fixed: Vec<_> = fixed.collect();
        let rest = self.row(view, &fixed);
        let mut result = View { dims: Vec::new(), strides: Vec::new(), ..rest };
        for (axis, &dim) in slice[fixed.len()..].iter().enumerate() {
            let (DimIndex::Fix(start) | DimIndex::Range { start, .. }) = dim;
            result.offset = self.advanced(result.offset, self.atom(start), rest.strides[axis]);
            if let DimIndex::Range { count, stride, .. } = dim {
                let (count, stride) = (self.atom(count), self.atom(stride));
                result.dense &= stride == Atom::ONE && (axis == 0 || count == rest.dims[axis]);
                result.dims.push(count);
                result.strides.push(self.mul(stride, rest.strides[axis]));
            } else {
                result.dense &= rest.dims[axis] == Atom::ONE;
            }
        }
        result.dense |= result.dims.len() <= 1;
        result
    }

    pub(super) fn flat_sliced(&mut self, view: &View, slice: &FlatSlice) -> View {
        let offset = self.advanced(view.offset, self.atom(slice.offset), view.strides[0]);
        let dims: Vec<_> = slice.dims.iter().map(|&(size, _)| self.atom(size)).collect();
        let strides =
            slice.dims.iter().map(|&(_, stride)| self.mul(self.atom(stride), view.strides[0])).collect();
        View { offset, dense: dims.len() <= 1, dims, strides, ..*view }
    }

    /// Whether all that a slice selects is inside the view.
    pub(super) fn slice_in_bounds(&mut self, view: &View, slice: &[DimIndex]) -> Atom {
        slice.iter().zip(&view.dims).fold(TRUE, |all, (&dim, &size)| {
            let inside = match dim {
                DimIndex::Fix(index) => self.in_bounds(&[self.atom(index)], &[size]),
                DimIndex::Range { start, count, stride } => {
                    let steps = self.sub(self.atom(count), Atom::ONE);
                    let last = self.advanced(self.atom(start), steps, self.atom(stride));
                    self.in_bounds(&[self.atom(start), last], &[size, size])
                }
            };
            self.and(all, inside)
        })
    }

    /// The same elements in another shape, copied only if no view can show them.
    pub(super) fn reshaped(&mut self, view: &View, dims: Vec<Atom>) -> View {
        if view.dense {
            return self.dense_view(
                view.buffer,
                view.offset,
                dims,
                view.strides.last().copied().unwrap_or(Atom::ONE),
            );
        }
        let mut old = view.dims.iter().zip(&view.strides).filter(|&(&dim, _)| dim != Atom::ONE);
        if old.clone().map(|(dim, _)| dim).eq(dims.iter().filter(|&&dim| dim != Atom::ONE)) {
            let stride = |&dim: &Atom| {
                if dim == Atom::ONE { None } else { old.next() }.map_or(Atom::ZERO, |(_, &s)| s)
            };
            return View { strides: dims.iter().map(stride).collect(), dims, ..*view };
        }
        let whole = self.contiguous(view);
        self.reshaped(&whole, dims)
    }

    /// The view as a dense one, on the host a contiguous one. If its strides are not known to be right,
    /// that is tested when the program runs.
    pub(super) fn contiguous(&mut self, view: &View) -> View {
        if view.is_contiguous() {
            return view.clone();
        }
        if self.level != Level::Host {
            return self.copied(view);
        }
        let (buffer, offset) = (self.buffer_reg(view.element), self.index_reg());
        let result = self.dense_view(buffer, offset.into(), view.dims.clone(), Atom::ONE);
        let fits =
            self.all_hold(Operator::Eq, view.strides.iter().copied().zip(result.strides.iter().copied()));
        let take = |this: &mut Self, from: &View| {
            this.set_all(vec![(buffer, from.buffer.into()), (offset, from.offset)])
        };
        self.either(
            fits,
            |this| take(this, view),
            |this| {
                let copy = this.copied(view);
                take(this, &copy);
            },
        );
        result
    }

    /// The view as a value: its one element, if it has no dimensions.
    pub(super) fn fetch(&mut self, view: View) -> Value {
        if !view.dims.is_empty() {
            return Value::Array(view);
        }
        if view.element == PrimType::Unit {
            return Value::Scalar(Atom::Const(Scalar::UNIT));
        }
        let (dst, buffer, position) = (self.scalar_reg(view.element), view.buffer, view.offset);
        match self.level {
            Level::Host => {
                self.emit(Instr::Fetch(vec![Read { dst, buffer, position, origin: self.origin.clone() }]));
                self.emit(Instr::Await);
            }
            Level::Thread => self.emit(Instr::Load { dst, buffer, position }),
            Level::Block => {
                self.emit(Instr::Load { dst, buffer, position });
                // No thread may overwrite the element until all have seen it.
                self.emit(Instr::Barrier);
            }
        }
        Value::Scalar(dst.into())
    }
}

pub(super) fn known_product(dims: &[Atom]) -> Option<i64> {
    dims.iter().try_fold(1i64, |product, dim| product.checked_mul(dim.known()?.max(0)))
}
