//! Makes arrays, their views and their updates. No index is checked: that takes an assertion.

use super::FunctionBuilder;
use crate::{DimIndex, FlatSlice, Op, Operand, PrimType, ReshapeKind, Type, VarId};

impl FunctionBuilder<'_> {
    pub(super) fn array(&mut self, value: Operand) -> Option<VarId> {
        let array = value.var().filter(|_| self.type_of(value).is_array());
        if array.is_none() {
            let what = if value.var().is_some() { "a scalar" } else { "a constant" };
            self.mistake(format!("{what} cannot be indexed, or stand for an array"));
        }
        array
    }

    /// The array, and a slice that takes the whole of the dimensions that `leading` leaves out.
    pub(super) fn sliced(&mut self, array: Operand, leading: &[DimIndex]) -> Option<(VarId, Vec<DimIndex>)> {
        let rest = self.type_of(array).row(leading.len());
        let slice = leading.iter().copied().chain(rest.shape().iter().map(|&size| DimIndex::whole(size)));
        Some((self.array(array)?, slice.collect()))
    }

    fn with_shape(
        &mut self,
        base: &str,
        array: VarId,
        shape: impl IntoIterator<Item = Operand>,
        op: Op,
    ) -> Operand {
        self.bind_one(base, Type::array(self.function.ty(array).element(), shape), op)
    }

    /// An element or a row of an array. The indices are not checked.
    pub fn read(&mut self, array: Operand, indices: &[Operand]) -> Operand {
        self.slice(array, &fixed(indices))
    }

    /// A view of what a slice selects from the leading dimensions. It is not checked.
    pub fn slice(&mut self, array: Operand, slice: &[DimIndex]) -> Operand {
        let Some((array, slice)) = self.sliced(array, slice) else { return array };
        self.with_shape("element", array, Vec::from_iter(DimIndex::shape(&slice)), Op::Index { array, slice })
    }

    /// The array with an element or a row replaced in place. The old array cannot be used again.
    pub fn update(&mut self, array: Operand, indices: &[Operand], value: Operand) -> Operand {
        self.update_slice(array, &fixed(indices), value)
    }

    /// The array with what a slice selects replaced in place. The old array cannot be used again.
    pub fn update_slice(&mut self, array: Operand, slice: &[DimIndex], value: Operand) -> Operand {
        let Some((var, slice)) = self.sliced(array, slice) else { return array };
        self.bind_one("updated", self.type_of(array), Op::Update { array: var, slice, value, checked: false })
    }

    /// A view of an array of one dimension, from `offset` on, with a size and a stride for each of its own.
    pub fn strided(&mut self, array: Operand, offset: Operand, dims: &[(Operand, Operand)]) -> Operand {
        let Some(array) = self.array(array) else { return array };
        let slice = Box::new(FlatSlice { offset, dims: dims.into() });
        self.with_shape("view", array, dims.iter().map(|dim| dim.0), Op::FlatIndex { array, slice })
    }

    /// The array with such a view replaced in place.
    pub fn update_strided(
        &mut self,
        array: Operand,
        offset: Operand,
        dims: &[(Operand, Operand)],
        value: Operand,
    ) -> Operand {
        let Some((var, value)) = self.array(array).zip(self.array(value)) else { return array };
        let slice = Box::new(FlatSlice { offset, dims: dims.into() });
        self.bind_one("updated", self.type_of(array), Op::FlatUpdate { array: var, slice, value })
    }

    /// The same elements, in row-major order, in a shape with as many.
    pub fn reshape(&mut self, array: Operand, shape: &[Operand]) -> Operand {
        let Some(array) = self.array(array) else { return array };
        self.with_shape(
            "reshaped",
            array,
            shape.iter().copied(),
            Op::Reshape { array, kind: ReshapeKind::Arbitrary },
        )
    }

    /// A view whose dimensions are those of the array in this order.
    pub fn transpose(&mut self, array: Operand, order: &[usize]) -> Operand {
        let Some(array) = self.array(array) else { return array };
        let shape = Vec::from_iter(
            order.iter().filter_map(|&axis| self.function.ty(array).shape().get(axis).copied()),
        );
        self.with_shape("transposed", array, shape, Op::Rearrange { array, order: order.into() })
    }

    /// Arrays joined along an axis, where their sizes add up to `total`.
    pub fn concat(&mut self, axis: usize, total: Operand, arrays: &[Operand]) -> Operand {
        let arrays = Vec::from_iter(arrays.iter().filter_map(|&array| self.array(array)));
        let Some(&first) = arrays.first() else { return self.mistake("there is no array to join".into()) };
        let mut shape = self.function.ty(first).shape().to_vec();
        shape.get_mut(axis).into_iter().for_each(|size| *size = total);
        self.with_shape("joined", first, shape, Op::Concat { axis, arrays })
    }

    /// An array whose elements are unspecified until they are written.
    pub fn scratch(&mut self, element: PrimType, shape: &[Operand]) -> Operand {
        self.bind_one("scratch", Type::array(element, shape.iter().copied()), Op::Scratch)
    }

    /// An array with these rows, of which there must be at least one.
    pub fn literal(&mut self, rows: &[Operand]) -> Operand {
        let Some(&first) = rows.first() else { return self.mistake("a literal needs a row".into()) };
        self.bind_one(
            "literal",
            self.type_of(first).repeated(&[(rows.len() as i64).into()]),
            Op::Literal(rows.into()),
        )
    }

    /// The integers from 0 up to `count`.
    pub fn iota(&mut self, count: Operand) -> Operand {
        self.bind_one(
            "iota",
            Type::array(PrimType::I64, [count]),
            Op::Iota { start: 0i64.into(), step: 1i64.into() },
        )
    }

    /// Copies of `value` in the given shape. With an empty shape, one fresh copy.
    pub fn replicate(&mut self, shape: &[Operand], value: Operand) -> Operand {
        self.bind_one("copies", self.type_of(value).repeated(shape), Op::Replicate(value))
    }
}

pub(super) fn fixed(indices: &[Operand]) -> Vec<DimIndex> {
    indices.iter().map(|&index| DimIndex::Fix(index)).collect()
}
