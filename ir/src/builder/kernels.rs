//! Makes parallel operations.

use super::FunctionBuilder;
use super::arrays::fixed;
use crate::{
    AccInput, AccOperator, AccType, BodyId, BodyResult, HistOp, Level, Op, Operand, Operator, PrimType,
    Reducer, ResultForm, SegKind, SegOp, Type, VarId, Virtualisation,
};

/// An associative operator with its neutral element. It serves one reduction, scan or histogram.
#[derive(Debug)]
pub struct Monoid(Reducer);

impl Monoid {
    /// Says that the order of its operands is free too, which lets a reduction be faster.
    #[must_use]
    pub fn commutative(self) -> Self {
        Self(Reducer { commutative: true, ..self.0 })
    }
}

/// An index space, and what is computed at one of its points.
struct Points {
    space: Vec<(VarId, Operand)>,
    body: BodyId,
    types: Vec<Type>,
}

impl FunctionBuilder<'_> {
    /// An operator on tuples of the types of `neutral`. `combine` takes the left tuple and the right.
    pub fn monoid(
        &mut self,
        neutral: &[Operand],
        combine: impl FnOnce(&mut Self, &[Operand], &[Operand]) -> Vec<Operand>,
    ) -> Monoid {
        let sides =
            ["left", "right"].into_iter().flat_map(|name| neutral.iter().map(move |&value| (name, value)));
        let params = Vec::from_iter(sides.map(|(name, value)| self.var(name, self.type_of(value))));
        let mut left = Vec::from_iter(params.iter().map(|&param| Operand::Var(param)));
        let right = left.split_off(neutral.len());
        let (body, _) = self.body(params, |f| combine(f, &left, &right));
        Monoid(Reducer { body, neutral: neutral.into(), shape: Vec::new(), commutative: false })
    }

    fn points(
        &mut self,
        shape: &[Operand],
        element: impl FnOnce(&mut Self, &[Operand]) -> Vec<Operand>,
    ) -> Points {
        let space = Vec::from_iter(shape.iter().map(|&size| (self.var("index", PrimType::I64.into()), size)));
        let indices = Vec::from_iter(space.iter().map(|&(index, _)| index.into()));
        let (body, types) = self.body(Vec::new(), |f| element(f, &indices));
        Points { space, body, types }
    }

    /// One that has other kernels inside it runs each point in a block, whose threads share those.
    fn kernel(&mut self, base: &str, types: Vec<Type>, kind: SegKind, points: Points) -> Vec<Operand> {
        let (Points { space, body, .. }, mut level) = (points, Level::Thread);
        for stm in Vec::from_iter(self.function.statements_in(body)) {
            if let Op::Seg(inner) = &mut self.function[stm].op {
                (inner.level, level) = (Level::InBlock, Level::Block);
            }
        }
        let (flat_index, virtualisation) =
            (self.var("thread", PrimType::I64.into()), Virtualisation::Virtual);
        let seg = SegOp { kind, level, virtualisation, grid: None, space, flat_index, body };
        self.bind(base, types, Op::Seg(Box::new(seg)))
    }

    /// A kernel that computes `element` for each index below `count`. Returns an array for each result.
    pub fn map(
        &mut self,
        count: Operand,
        element: impl FnOnce(&mut Self, Operand) -> Vec<Operand>,
    ) -> Vec<Operand> {
        self.map_nest(&[count], |f, indices| element(f, indices[0]))
    }

    /// [`Self::map`] over any number of dimensions. `element` may have one level of kernels of its own.
    pub fn map_nest(
        &mut self,
        shape: &[Operand],
        element: impl FnOnce(&mut Self, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let points = self.points(shape, element);
        self.kernel(
            "mapped",
            points.types.iter().map(|ty| ty.repeated(shape)).collect(),
            SegKind::Map,
            points,
        )
    }

    /// A kernel that combines `element` for each index below `count` with an associative operator.
    /// Returns an array of one element, which stays on the device until it is read.
    pub fn reduce(
        &mut self,
        count: Operand,
        operator: Operator,
        neutral: Operand,
        element: impl FnOnce(&mut Self, Operand) -> Operand,
    ) -> Operand {
        let monoid = self.monoid(&[neutral], |f, left, right| vec![f.scalar(operator, &[left[0], right[0]])]);
        self.reduce_nest(&[1i64.into(), count], monoid, |f, indices| vec![element(f, indices[1])])[0]
    }

    /// A kernel that combines `element` along the last dimension, and gives an array of the others for each part of the
    /// operator's tuple. Any further results of `element` are mapped.
    pub fn reduce_nest(
        &mut self,
        shape: &[Operand],
        Monoid(reducer): Monoid,
        element: impl FnOnce(&mut Self, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let (points, segments) = (self.points(shape, element), &shape[..shape.len().saturating_sub(1)]);
        let stored =
            |(at, ty): (usize, &Type)| ty.repeated(if at < reducer.neutral.len() { segments } else { shape });
        let types = points.types.iter().enumerate().map(stored).collect();
        self.kernel("reduced", types, SegKind::Reduce(vec![reducer]), points)
    }

    /// A kernel that gives the inclusive prefixes of `element` along the last dimension. Any further results are mapped.
    pub fn scan(
        &mut self,
        shape: &[Operand],
        Monoid(reducer): Monoid,
        element: impl FnOnce(&mut Self, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let points = self.points(shape, element);
        let types = points.types.iter().map(|ty| ty.repeated(shape)).collect();
        self.kernel("scanned", types, SegKind::Scan(vec![reducer], None), points)
    }

    /// A kernel that combines values into the bins of `dests`, in place and in any order. `element` gives an index for each
    /// dimension of the bins, and then a value for each array. An index that is out of bounds is ignored.
    pub fn histogram(
        &mut self,
        dests: &[Operand],
        count: Operand,
        Monoid(reducer): Monoid,
        element: impl FnOnce(&mut Self, Operand) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let types = Vec::from_iter(dests.iter().map(|&dest| self.type_of(dest)));
        let bins = types.first().map_or(Vec::new(), |ty| ty.shape().into());
        let dests = dests.iter().filter_map(|&dest| self.array(dest)).collect();
        let op = HistOp {
            bins,
            race_factor: 1i64.into(),
            dests,
            reducer: Reducer { commutative: true, ..reducer },
        };
        let points = self.points(&[count], |f, indices| element(f, indices[0]));
        self.kernel("binned", types, SegKind::Hist(vec![op]), points)
    }

    /// A kernel that writes into `dests` in place. `element` gives the indices, and a value for each array. Indices that
    /// are out of bounds are ignored. Of several writes to one place, any may be the last.
    pub fn scatter(
        &mut self,
        dests: &[Operand],
        shape: &[Operand],
        element: impl FnOnce(&mut Self, &[Operand]) -> (Vec<Operand>, Vec<Operand>),
    ) -> Vec<Operand> {
        let mut indices = Vec::new();
        let points = self.points(shape, |f, point| {
            let (own, values) = element(f, point);
            indices = fixed(&own);
            values
        });
        if points.types.len() != dests.len() {
            self.mistake(format!(
                "a scatter into {} arrays gives {} values",
                dests.len(),
                points.types.len()
            ));
        }
        for (at, &dest) in dests.iter().enumerate().take(points.types.len()) {
            let Some((_, slice)) = self.sliced(dest, &indices) else { continue };
            let result = &mut self.function[points.body].results[at];
            *result = BodyResult { form: ResultForm::Scatter(vec![(slice, result.value)]), ..dest.into() };
        }
        self.kernel("scattered", dests.iter().map(|&dest| self.type_of(dest)).collect(), SegKind::Map, points)
    }

    /// Lends an array to `body` as an accumulator, which any number of threads may [update](Self::accumulate). `body` gives
    /// the accumulator back. With no operator, an update overwrites. Returns the array.
    pub fn with_accumulator(
        &mut self,
        array: Operand,
        operator: Option<Monoid>,
        body: impl FnOnce(&mut Self, Operand) -> Operand,
    ) -> Operand {
        let (Some(var), ty) = (self.array(array), self.type_of(array)) else { return array };
        let (token, shape) = (self.var("token", PrimType::Unit.into()), ty.shape().to_vec());
        let operator = operator.map(|Monoid(Reducer { body, neutral, .. })| {
            let indices = Vec::from_iter(shape.iter().map(|_| self.var("index", PrimType::I64.into())));
            self.function[body].params.splice(..0, indices);
            AccOperator { body, neutral }
        });
        let acc = AccType { token, shape: shape.clone(), elements: vec![ty.element().into()] };
        let acc = self.var("accumulator", Type::Acc(Box::new(acc)));
        let (body, _) = self.body(vec![token, acc], |f| vec![body(f, acc.into())]);
        self.bind_one(
            "accumulated",
            ty,
            Op::WithAcc { inputs: vec![AccInput { shape, arrays: vec![var], operator }], body },
        )
    }

    /// Combines a value into an accumulator, unless its indices are out of bounds. Returns the accumulator.
    pub fn accumulate(&mut self, accumulator: Operand, indices: &[Operand], value: Operand) -> Operand {
        let Some(acc) = accumulator.var() else { return self.mistake("a constant is no accumulator".into()) };
        let op = Op::UpdateAcc { acc, indices: indices.into(), values: vec![value], checked: true };
        self.bind_one("accumulator", self.type_of(accumulator), op)
    }
}
