//! Sorts by counting, for each element, those that come before it. That takes two phases whatever the length, and work that
//! grows with its square, so it suits the short arrays of a loop that is bound by launches.

use syncut_ir::Operator::{Add, BToI, Neg, SExt, SLt};
use syncut_ir::{Operand, PrimType, ValueType};

use super::Translator;
use super::elementwise::{compare, total_order};
use super::emit::{Builder, Emit, Outcome, Tensor, caught, operands};
use super::reduction::totals;
use super::site::Site;

/// What a comparison costs, in products.
const COMPARISON: f64 = 4.0;

fn replaced(at: &[Operand], axis: usize, index: Operand) -> Vec<Operand> {
    [&at[..axis], &[index], &at[axis + 1..]].concat()
}

impl<'a> Translator<'a> {
    /// Moves what `element` gives to its place in a stable order along an axis. Places past the end of the results are dropped.
    fn in_order(
        &mut self,
        f: &mut Builder<'_>,
        site: &Site<'a>,
        axis: usize,
        mut is_less: impl FnMut(&mut Self, &mut Builder<'_>, [&[Operand]; 2]) -> Operand,
        element: impl FnOnce(&mut Builder<'_>, &[Operand]) -> Vec<Operand>,
    ) -> Outcome<Vec<Tensor>> {
        let (keys, _) = site.first()?;
        let (shape, length) = (keys.shape(), keys.shape()[axis]);
        self.note_kernel(2, COMPARISON * keys.ty.count() as f64 * length as f64, &[&keys.ty]);
        let monoid = f.monoid(&[0i32.into()], |f, left, right| vec![f.op(Add, [left[0], right[0]])]);
        let ranks = totals(
            f,
            [shape, &[length]],
            (monoid.commutative(), &[ValueType::new(PrimType::I32, 0)]),
            |f, own, inner| {
                let other = replaced(own, axis, inner[0]);
                let (is_smaller, is_larger) =
                    (is_less(self, f, [&other, own]), is_less(self, f, [own, &other]));
                let (is_earlier, is_no_larger) = (f.op(SLt, [inner[0], own[axis]]), f.op(Neg, [is_larger]));
                let is_before = f.select(is_earlier, is_no_larger, is_smaller);
                vec![f.convert(BToI, is_before, PrimType::I32)]
            },
        );
        let rooms =
            Vec::from_iter(site.types.iter().map(|ty| f.filled(ty, f.integer(ty.element.element, 0)).value));
        let sorted = f.scatter(&rooms, &operands(shape), |f, at| {
            let rank = f.index(&ranks[0], at);
            (replaced(at, axis, rank), element(f, at))
        });
        Ok(sorted.into_iter().zip(&site.types).map(|(value, ty)| Tensor { value, ty: ty.clone() }).collect())
    }

    pub(super) fn sort(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        let (inputs, (first, _), mut outcome) = (&site.operands, site.first()?, Ok(()));
        site.fits(
            inputs.iter().all(|input| input.shape() == first.shape())
                && inputs.iter().map(|input| &input.ty).eq(&site.types),
        )?;
        let is_less = |this: &mut Self, f: &mut Builder<'_>, sides: [&[Operand]; 2]| {
            let args =
                inputs.iter().flat_map(|input| sides.map(|at| input.one(f.element(input, at)))).collect();
            caught(&mut outcome, this.operator(f, site, args))
                .first()
                .map_or(false.into(), |result| result.value)
        };
        let axis = site.axis("dimension", first.rank())?;
        let sorted = self.in_order(f, site, axis, is_less, |f, at| {
            inputs.iter().map(|input| f.element(input, at)).collect()
        });
        outcome.and(sorted)
    }

    pub(super) fn top_k(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        let ([input], count) = (site.take()?, site.integer("k")?);
        let (&length, rows) =
            input.shape().split_last().ok_or_else(|| site.operation.fault("needs a dimension"))?;
        let types = site.types.iter().map(|ty| (ty.element, &ty.shape[..]));
        let shape = [rows, &[count]].concat();
        site.fits(
            count <= length
                && types.eq([input.ty.element, ValueType::new(PrimType::I32, 0)].map(|ty| (ty, &shape[..]))),
        )?;
        let is_greater = |_: &mut Self, f: &mut Builder<'_>, sides: [&[Operand]; 2]| {
            let [x, y] = sides
                .map(|at| f.element(input, at))
                .map(|x| if input.element().is_float() { total_order(f, x) } else { x });
            let ty = if input.element().is_float() { ValueType::new(f.ty(x), 0) } else { input.ty.element };
            compare(f, "GT", ty, x, y).expect("that is a direction")
        };
        self.in_order(f, site, rows.len(), is_greater, |f, at| {
            vec![f.element(input, at), f.convert(SExt, at[rows.len()], PrimType::I32)]
        })
    }
}
