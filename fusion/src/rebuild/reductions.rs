//! Rebuilds reductions and scans. A short reduction becomes a map, in which one thread does each segment.

use std::rc::Rc;

use syncut_ir::{LoopForm, Op, Operand, Operator, Reducer, SegKind, SegOp, Type};

use super::Rebuilder;
use super::arrays::{Array, vector};
use super::layout::{Layout, SHORT};
use crate::emit::Owner;
use crate::subset::{space_of, volume};

/// Past this length, or with fewer segments than elements in each, the lanes of a warp are quicker than a loop.
const LONGEST_LOOP: i64 = 32;
/// From so many products on, the back end computes a contraction on tiles.
pub const FEWEST_PRODUCTS: i64 = 1 << 24;

impl<'a> Rebuilder<'a> {
    pub(super) fn reducer(&mut self, old: &Reducer) -> Reducer {
        self.out.open(Owner::Kernel);
        let params = Vec::from_iter(
            self.old[old.body]
                .params
                .iter()
                .map(|&param| self.out.param("operand", self.old.ty(param).clone())),
        );
        let results = self.scalar_body(old.body, &Vec::from_iter(params.iter().map(|&param| param.into())));
        Reducer { body: self.out.close(params, results), neutral: self.scalars(&old.neutral), ..old.clone() }
    }

    fn neutral(&self, reducers: &[Reducer]) -> Vec<Operand> {
        reducers.iter().flat_map(|reducer| self.scalars(&reducer.neutral)).collect()
    }

    /// The totals so far, with one more element of a segment.
    fn fold(
        &mut self,
        seg: &SegOp,
        segment: &[Operand],
        position: Operand,
        totals: &[Operand],
    ) -> Vec<Operand> {
        let (elements, mut next) = (self.point(seg, &[segment, &[position]].concat()), Vec::new());
        for reducer in seg.kind.reducers() {
            let own = next.len()..next.len() + reducer.neutral.len();
            next.extend(self.scalar_body(reducer.body, &[&totals[own.clone()], &elements[own]].concat()));
        }
        next
    }

    fn in_sequence(
        &mut self,
        seg: &SegOp,
        segment: &[Operand],
        length: i64,
        neutral: &[Operand],
    ) -> Vec<Operand> {
        if length <= SHORT {
            return (0..length)
                .fold(neutral.into(), |totals, position| self.fold(seg, segment, position.into(), &totals));
        }
        self.out.open(Owner::Loop);
        let types = Vec::from_iter(neutral.iter().map(|&value| Type::from(self.out.ty(value))));
        let (mut params, position) = (
            Vec::from_iter(types.iter().map(|ty| self.out.param("total", ty.clone()))),
            self.out.index(length.into()),
        );
        let next = self.fold(
            seg,
            segment,
            position.into(),
            &Vec::from_iter(params.iter().map(|&param| param.into())),
        );
        params.push(position);
        let op = Op::Loop {
            inits: neutral.into(),
            form: LoopForm::For(length.into()),
            body: self.out.close(params, next),
        };
        self.out.bind("total", types, op).into_iter().map(Into::into).collect()
    }

    pub(super) fn reduce(&mut self, seg: &SegOp, reducers: &[Reducer]) -> Vec<Rc<Array<'a>>> {
        if let Some(sums) = self.contraction(seg, reducers) {
            return vec![sums];
        }
        let (mut shape, neutral) = (space_of(seg), self.neutral(reducers));
        let length = shape.pop().expect("a reduction has a dimension");
        let (layout, count) = (Layout::of(&shape), neutral.len());
        let all = if length <= SHORT || length <= LONGEST_LOOP.min(layout.length()) {
            self.tabulated(&layout, count, |this, segment| this.in_sequence(seg, segment, length, &neutral))
        } else {
            let by_part = Vec::from_iter(
                (0..layout.parts()).map(|part| self.totals(seg, reducers, (&layout, part), length)),
            );
            (0..count).map(|array| by_part.iter().map(|totals| totals[array]).collect()).collect()
        };
        neutral
            .iter()
            .zip(all)
            .map(|(&value, parts)| Array::of_parts(&layout, self.out.ty(value), parts))
            .collect()
    }

    /// A large reduction of products keeps its axes, by which the back end finds its rows and columns.
    fn contraction(&mut self, seg: &SegOp, reducers: &[Reducer]) -> Option<Rc<Array<'a>>> {
        let (sizes, [reducer], [result]) = (space_of(seg), reducers, &self.old[seg.body].results[..]) else {
            return None;
        };
        let (&length, shape) = sizes.split_last()?;
        let Op::Scalar { op, .. } = &self.old[*self.definitions.get(result.value.var()?)?].op else {
            return None;
        };
        if shape.len() < 2
            || length <= SHORT
            || volume(shape).saturating_mul(length) < FEWEST_PRODUCTS
            || !matches!(op.operator(), Operator::FMul | Operator::Mul)
        {
            return None;
        }
        let (kind, space) = (SegKind::Reduce(vec![self.reducer(reducer)]), self.open_kernel(&sizes));
        let products = self.point(seg, &space.indices);
        let ty = Type::array(self.out.ty(products[0]), shape.iter().map(|&size| size.into()));
        let body = self.close_kernel(&space, products);
        let sums = self.bind_kernel("reduced", vec![ty], kind, space, body)[0];
        Some(self.adopted(sums, shape))
    }

    /// A kernel of two dimensions, for the segments in one part. The results have some more dimensions than those.
    fn combining(
        &mut self,
        seg: &SegOp,
        kind: SegKind,
        (layout, part): (&Layout, i64),
        length: i64,
    ) -> Vec<syncut_ir::VarId> {
        let space = self.open_kernel(&[layout.length(), length]);
        let segment = self.indices(layout, part, space.indices[0]);
        let elements = self.point(seg, &[&segment[..], &space.indices[1..]].concat());
        let (name, inner) =
            if let SegKind::Scan(..) = kind { ("scanned", Some(length)) } else { ("reduced", None) };
        let stored = |&value: &Operand| {
            Type::array(self.out.ty(value), [layout.length()].into_iter().chain(inner).map(Operand::from))
        };
        let types = elements.iter().map(stored).collect();
        let body = self.close_kernel(&space, elements);
        self.bind_kernel(name, types, kind, space, body)
    }

    fn totals(
        &mut self,
        seg: &SegOp,
        reducers: &[Reducer],
        part: (&Layout, i64),
        length: i64,
    ) -> Vec<Operand> {
        let kind = SegKind::Reduce(reducers.iter().map(|reducer| self.reducer(reducer)).collect());
        let totals = self.combining(seg, kind, part, length);
        totals
            .into_iter()
            .map(|total| if part.0.length() == 1 { self.out.read(total, 0i64.into()) } else { total.into() })
            .collect()
    }

    pub(super) fn scan(&mut self, seg: &SegOp, reducers: &[Reducer]) -> Vec<Rc<Array<'a>>> {
        let shape = space_of(seg);
        let (&length, segments) = shape.split_last().expect("a scan has a dimension");
        let prefixes = if volume(&shape) == 0 {
            let types =
                Vec::from_iter(self.neutral(reducers).into_iter().map(|value| vector(self.out.ty(value), 0)));
            types.into_iter().map(|ty| self.out.bind_here("empty", vec![ty], Op::Scratch)[0]).collect()
        } else {
            let kind = SegKind::Scan(reducers.iter().map(|reducer| self.reducer(reducer)).collect(), None);
            self.combining(seg, kind, (&Layout::whole(segments), 0), length)
        };
        prefixes.into_iter().map(|array| self.adopted(array, &shape)).collect()
    }
}
