//! Rebuilds scatters and histograms.

use std::rc::Rc;

use syncut_ir::Operator::{Eq, LogAnd, Neg, SMax, SMin, Select, ULt};
use syncut_ir::{BodyResult, DimIndex, HistOp, Op, Operand, ResultForm, SegKind, SegOp, VarId};

use super::Rebuilder;
use super::arrays::{Array, Content, vector};
use super::layout::Layout;
use crate::emit::{Computation, Range};
use crate::subset::{fixed, space_of, volume};

/// A condition in a map, which an element of an array must meet, or must not, to be updated.
#[derive(Clone, Copy)]
pub(super) struct Guard<'a> {
    map: &'a SegOp,
    condition: Operand,
    wanted: bool,
}

impl<'a> Rebuilder<'a> {
    /// The nearest indices that are within a shape, and whether they are the given ones.
    fn clamped(&mut self, indices: &[Operand], shape: &[i64]) -> (Vec<Operand>, Operand) {
        // An earlier round has done this already.
        if let (Some(Computation::Scalar(op, args)), &[size]) = (self.out.definition(indices[0]), shape)
            && op.operator() == Select
            && args[2] == (-1i64).into()
            && self.out.range(args[1]).is_within(Range::new(0, (size - 1).into()))
        {
            return (vec![args[1]], args[0]);
        }
        let (mut near, mut is_inside) = (Vec::new(), true.into());
        for (&index, &size) in indices.iter().zip(shape) {
            let (natural, fits) =
                (self.out.op(SMax, [index, 0i64.into()]), self.out.op(ULt, [index, size.into()]));
            near.push(self.out.op(SMin, [natural, (size - 1).into()]));
            is_inside = self.out.op(LogAnd, [is_inside, fits]);
        }
        (near, is_inside)
    }

    /// An array after one result of a map has been scattered into it.
    pub(super) fn scatter(
        &mut self,
        seg: &SegOp,
        result: usize,
        dest: Rc<Array<'a>>,
        guard: Option<Guard<'a>>,
    ) -> Rc<Array<'a>> {
        let ResultForm::Scatter(writes) = &self.old[seg.body].results[result].form else {
            unreachable!("it is a scatter")
        };
        let (position, points) = (fixed(&writes[0].0).expect("it is an element"), Layout::of(&space_of(seg)));
        if volume(&dest.shape) == 0 {
            return dest;
        }
        // A parameter that may be updated keeps its memory.
        let is_lent =
            matches!(&dest.content, Content::Parts(_, parts) if parts.iter().any(|&part| self.is_lent(part)));
        let layout = Some(Layout::of(&dest.shape))
            .filter(|own| own.length() > 1 && !is_lent)
            .unwrap_or(Layout::whole(&dest.shape));
        let mut parts = self.parts(&dest, &layout);
        for (source, (number, part)) in (0..points.parts())
            .flat_map(|source| (0..layout.parts()).map(move |number| (source, (number, number as usize))))
        {
            let array = self.stored(parts[part], layout.length());
            let space = self.open_kernel(&[points.length()]);
            let point = self.indices(&points, source, space.indices[0]);
            let value = self.point(seg, &point)[result];
            let (indices, is_inside) = self.clamped(&self.scalars(&position), &dest.shape);
            let [own, place] = self.locate(&layout, &indices);
            let conditions = [
                self.out.op(Eq, [own, number.into()]),
                guard.map_or(true.into(), |guard| self.passes(guard, &indices)),
            ];
            let writes =
                conditions.into_iter().fold(is_inside, |all, holds| self.out.op(LogAnd, [all, holds]));
            let form = ResultForm::Scatter(vec![(
                vec![DimIndex::Fix(self.out.op(Select, [writes, place, (-1i64).into()]))],
                value,
            )]);
            let body = self.close_kernel(&space, [BodyResult { form, ..array.into() }]);
            if writes != false.into() {
                parts[part] = self.bind_kernel(
                    "scattered",
                    vec![vector(dest.element, layout.length())],
                    SegKind::Map,
                    space,
                    body,
                )[0]
                .into();
                self.lent.extend(parts[part].var().filter(|_| is_lent));
            }
        }
        Array::of_parts(&layout, dest.element, parts)
    }

    fn is_lent(&self, part: Operand) -> bool {
        part.var().is_some_and(|var| self.lent.contains(&var))
    }

    fn passes(&mut self, guard: Guard<'a>, indices: &[Operand]) -> Operand {
        self.enter(guard.map, indices);
        let holds = self.value(guard.condition).scalar();
        if guard.wanted { holds } else { self.out.op(Neg, [holds]) }
    }

    fn definition(&self, value: Operand) -> Option<&'a Op> {
        Some(&self.old[*self.definitions.get(value.var()?)?].op)
    }

    /// A map's result, if that chooses between an array and its update. It is then the update of only the chosen elements,
    /// which needs no copy. JAX makes such a choice of each buffer in a loop under `vmap`.
    pub(super) fn choice_of_update(&mut self, map: &'a SegOp, result: Operand) -> Option<Rc<Array<'a>>> {
        let Op::Scalar { op, args } = self.definition(result).filter(|_| map.space.len() == 1)? else {
            return None;
        };
        let &[condition, then, otherwise] = &args[..] else { return None };
        let own_element = |value| match self.definition(value)? {
            Op::Index { array, slice }
                if slice[..] == [DimIndex::Fix(map.space[0].0.into())]
                    && self.old.ty(*array).shape() == map.dims() =>
            {
                Some(*array)
            }
            _ => None,
        };
        let (then, otherwise) =
            (own_element(then).filter(|_| op.operator() == Select)?, own_element(otherwise)?);
        let (updates, base, wanted) = [(then, otherwise, true), (otherwise, then, false)]
            .into_iter()
            .find_map(|(new, old, wanted)| Some((self.updates(new, old)?, old, wanted)))?;
        let guard = Some(Guard { map, condition, wanted });
        Some(
            updates
                .into_iter()
                .rev()
                .fold(self.value(base).array(), |dest, (seg, result)| self.scatter(seg, result, dest, guard)),
        )
    }

    /// The scatters that make one old array of another, from the last.
    fn updates(&self, mut array: VarId, base: VarId) -> Option<Vec<(&'a SegOp, usize)>> {
        let mut updates = Vec::new();
        while array != base {
            let stm = *self.definitions.get(array)?;
            let (Op::Seg(seg), at) =
                (&self.old[stm].op, self.old.pattern(stm).iter().position(|&var| var == array)?)
            else {
                return None;
            };
            let result = self.old[seg.body]
                .results
                .get(at)
                .filter(|result| matches!(result.form, ResultForm::Scatter(_)))?;
            updates.push((&**seg, at));
            array = result.value.var()?;
        }
        Some(updates)
    }

    pub(super) fn histogram(&mut self, seg: &SegOp, old: &HistOp) -> Vec<Rc<Array<'a>>> {
        let (arrays, count) =
            (Vec::from_iter(old.dests.iter().map(|&dest| self.value(dest).array())), space_of(seg)[0]);
        let (shape, bins) = (arrays[0].shape.clone(), volume(&arrays[0].shape));
        if count == 0 || bins == 0 {
            return arrays;
        }
        let (dests, reducer) =
            (arrays.iter().map(|array| self.whole(array)).collect(), self.reducer(&old.reducer));
        let space = self.open_kernel(&[count]);
        let mut indices = self.point(seg, &space.indices);
        let (values, (near, is_inside)) = (indices.split_off(shape.len()), self.clamped(&indices, &shape));
        let place = self.out.flattened(near.into_iter().zip(shape.iter().copied()));
        let bin = self.out.op(Select, [is_inside, place, (-1i64).into()]);
        let body = self.close_kernel(&space, [bin].into_iter().chain(values));
        let kind =
            SegKind::Hist(vec![HistOp { bins: vec![bins.into()], race_factor: 1i64.into(), dests, reducer }]);
        let results = self.bind_kernel(
            "binned",
            arrays.iter().map(|array| vector(array.element, bins)).collect(),
            kind,
            space,
            body,
        );
        results.into_iter().map(|array| self.adopted(array, &shape)).collect()
    }
}
