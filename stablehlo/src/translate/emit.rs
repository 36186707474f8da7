//! Tensors, and shorthand over the builder.

pub(super) use syncut_ir::FunctionBuilder as Builder;
use syncut_ir::Operator::{
    self, Add, Eq, LogAnd, Mul, SExt, SLe, SLt, SMax, SMin, SQuot, SRem, Select, Sub, UMin, ZExt,
};
use syncut_ir::{Operand, PrimType, Scalar, ValueType};

use crate::text::{Fault, MOST_ELEMENTS, TensorType};

pub(super) type Outcome<T> = Result<T, Fault>;

/// An array, or a scalar if it has no dimensions.
#[derive(Clone)]
pub(super) struct Tensor {
    pub value: Operand,
    pub ty: TensorType,
}

impl Tensor {
    pub fn new(value: Operand, element: ValueType, shape: &[i64]) -> Self {
        Self { value, ty: TensorType { element, shape: shape.into() } }
    }

    pub fn shape(&self) -> &[i64] {
        &self.ty.shape
    }

    pub fn rank(&self) -> usize {
        self.ty.shape.len()
    }

    pub fn element(&self) -> PrimType {
        self.ty.element.element
    }

    /// A scalar with the type of its elements.
    pub fn one(&self, value: Operand) -> Self {
        Self::new(value, self.ty.element, &[])
    }
}

pub(super) fn operands(sizes: &[i64]) -> Vec<Operand> {
    sizes.iter().map(|&size| size.into()).collect()
}

pub(super) fn values(tensors: &[Tensor]) -> Vec<Operand> {
    tensors.iter().map(|tensor| tensor.value).collect()
}

/// The builder's closures cannot fail, so their first fault is kept aside. What is built after that is thrown away.
pub(super) fn caught<T: Default>(first: &mut Outcome<()>, outcome: Outcome<T>) -> T {
    outcome.unwrap_or_else(|fault| {
        if first.is_ok() {
            *first = Err(fault);
        }
        T::default()
    })
}

pub(super) trait Emit {
    fn op<const ARITY: usize>(&mut self, operator: Operator, args: [Operand; ARITY]) -> Operand;
    fn ty(&self, value: Operand) -> PrimType;
    /// Zero is also the float and the truth value with no bits set.
    fn integer(&self, ty: PrimType, value: i64) -> Operand {
        Scalar::from_bits(ty, value as u64).into()
    }
    /// A float of the type of another.
    fn like(&self, model: Operand, value: f64) -> Operand {
        Scalar::from_float(self.ty(model), value).into()
    }
    fn select(&mut self, condition: Operand, then: Operand, otherwise: Operand) -> Operand {
        self.op(Select, [condition, then, otherwise])
    }
    /// `position * step + start`.
    fn stepped(&mut self, position: Operand, step: i64, start: impl Into<Operand>) -> Operand {
        let distance = self.op(Mul, [position, step.into()]);
        self.op(Add, [distance, start.into()])
    }
    /// The nearest position from 0 to `last`.
    fn clamped(&mut self, position: Operand, last: i64) -> Operand {
        let natural = self.op(SMax, [position, 0i64.into()]);
        self.op(SMin, [natural, last.into()])
    }
    fn is_below(&mut self, position: Operand, end: i64) -> Operand {
        let [natural, short] = [self.op(SLe, [0i64.into(), position]), self.op(SLt, [position, end.into()])];
        self.op(LogAnd, [natural, short])
    }
    /// Which of `size` elements is at a position, if they stand `step` apart from `start` on; and whether any is.
    fn among_spaced(&mut self, position: Operand, start: i64, step: i64, size: i64) -> (Operand, Operand) {
        let distance = self.op(Sub, [position, start.into()]);
        let (near, is_inside) =
            (self.clamped(distance, (size - 1) * step), self.is_below(distance, (size - 1) * step + 1));
        let (index, gap) = (self.op(SQuot, [near, step.into()]), self.op(SRem, [near, step.into()]));
        let is_hit = self.op(Eq, [gap, 0i64.into()]);
        (index, self.op(LogAnd, [is_inside, is_hit]))
    }
    fn flattened(&mut self, indices: &[Operand], shape: &[i64]) -> Operand {
        indices.iter().zip(shape).fold(0i64.into(), |flat, (&index, &size)| self.stepped(flat, size, index))
    }
    fn unflattened(&mut self, mut flat: Operand, shape: &[i64]) -> Vec<Operand> {
        let mut indices = vec![flat; shape.len()];
        for (index, &size) in indices.iter_mut().zip(shape).rev() {
            *index = self.op(SRem, [flat, size.max(1).into()]);
            flat = self.op(SQuot, [flat, size.max(1).into()]);
        }
        indices
    }
    /// An element. That of a scalar is the scalar, whatever the indices.
    fn element(&mut self, tensor: &Tensor, indices: &[Operand]) -> Operand;
    /// An element of a tensor of integers as an index. One that is far out of bounds comes nearer, so that sums cannot overflow.
    fn index(&mut self, tensor: &Tensor, indices: &[Operand]) -> Operand;
    /// Tensors of a shape, with these types of elements.
    fn tabulate_all(
        &mut self,
        shape: &[i64],
        types: &[ValueType],
        element: impl FnOnce(&mut Self, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Tensor>;
    fn tabulate(
        &mut self,
        shape: &[i64],
        ty: ValueType,
        element: impl FnOnce(&mut Self, &[Operand]) -> Operand,
    ) -> Tensor {
        self.tabulate_all(shape, &[ty], |f, at| vec![element(f, at)]).remove(0)
    }
    fn filled(&mut self, ty: &TensorType, value: Operand) -> Tensor {
        self.tabulate(&ty.shape, ty.element, |_, _| value)
    }
}

impl Emit for Builder<'_> {
    fn op<const ARITY: usize>(&mut self, operator: Operator, args: [Operand; ARITY]) -> Operand {
        self.scalar(operator, &args)
    }

    fn ty(&self, value: Operand) -> PrimType {
        self.type_of(value).element()
    }

    fn element(&mut self, tensor: &Tensor, indices: &[Operand]) -> Operand {
        match tensor.ty.count() {
            _ if tensor.rank() == 0 => tensor.value,
            // Whoever asks has no use for it.
            0 => self.integer(tensor.element(), 0),
            _ => self.read(tensor.value, indices),
        }
    }

    fn index(&mut self, tensor: &Tensor, indices: &[Operand]) -> Operand {
        let (value, is_unsigned) = (self.element(tensor, indices), tensor.ty.element.unsigned);
        match (tensor.element(), is_unsigned) {
            (PrimType::I64, true) => self.op(UMin, [value, MOST_ELEMENTS.into()]),
            (PrimType::I64, false) => {
                let low = self.op(SMax, [value, (-MOST_ELEMENTS).into()]);
                self.op(SMin, [low, MOST_ELEMENTS.into()])
            }
            _ => self.convert(if is_unsigned { ZExt } else { SExt }, value, PrimType::I64),
        }
    }

    fn tabulate_all(
        &mut self,
        shape: &[i64],
        types: &[ValueType],
        element: impl FnOnce(&mut Self, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Tensor> {
        let mut values =
            if shape.is_empty() { element(self, &[]) } else { self.map_nest(&operands(shape), element) };
        // Only after a fault are there too few.
        values.resize(types.len(), false.into());
        values.into_iter().zip(types).map(|(value, &ty)| Tensor::new(value, ty, shape)).collect()
    }
}
