//! Sums of products. They keep the precision of their types, whatever lower one the operation would allow.

use syncut_ir::Operator::{SQuot, Sub};
use syncut_ir::{Operand, PrimType, ValueType};

use super::Translator;
use super::elementwise::{binary, convert};
use super::emit::{Builder, Emit, Outcome, Tensor};
use super::reduction::{Sliding, totals};
use super::shapes::placed;
use super::site::{Site, are_axes, other_axes, picked};

/// The position of each factor, and whether the first is there and not padding.
type Factors = ([Vec<Operand>; 2], Operand);

impl<'a> Translator<'a> {
    fn contract(
        &mut self,
        f: &mut Builder<'_>,
        site: &Site<'a>,
        inner: &[i64],
        factors: impl FnOnce(&mut Builder<'_>, &[Operand], &[Operand]) -> Factors,
    ) -> Outcome<Tensor> {
        let ([left, right], ty) = (site.take()?, site.result()?);
        site.require(!self.is_in_kernel, "is not supported inside an operator")?;
        let products = inner.iter().fold(ty.count() as f64, |count, &size| count * size as f64);
        self.note_kernel(1, products, &[&left.ty, &right.ty, ty]);
        let wide =
            if ty.element.element == PrimType::F16 { ValueType::new(PrimType::F32, 0) } else { ty.element };
        let apply = |f: &mut Builder<'_>, name, x, y| {
            binary(f, name, wide, x, y).expect("every type has sums and products")
        };
        let monoid = f
            .monoid(&[f.integer(wide.element, 0)], |f, left, right| vec![apply(f, "add", left[0], right[0])]);
        let sums = totals(f, [&ty.shape, inner], (monoid.commutative(), &[wide]), |f, outer, inner| {
            let (positions, is_there) = factors(f, outer, inner);
            let [x, y] = [(left, 0), (right, 1)].map(|(side, at)| {
                let element = f.element(side, &positions[at]);
                convert(f, element, side.ty.element, wide)
            });
            let x = f.select(is_there, x, f.integer(wide.element, 0));
            vec![apply(f, "multiply", x, y)]
        });
        Ok(f.tabulate(&ty.shape, ty.element, |f, at| {
            let sum = f.element(&sums[0], at);
            convert(f, sum, wide, ty.element)
        }))
    }

    pub(super) fn dot(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Tensor> {
        let ([left, right], numbers) = (site.take()?, site.attribute("dot_dimension_numbers")?);
        let axes = |side: &Tensor, name| {
            let [batch, summed] = ["batching", "contracting"]
                .map(|kind| site.axes_in(numbers, &format!("{name}_{kind}_dimensions"), side.rank()));
            let (batch, summed) = (batch?, summed?);
            let both = [&batch[..], &summed].concat();
            site.fits(are_axes(&both, side.rank())).map(|()| [batch, summed, other_axes(&both, side.rank())])
        };
        let (own, other) = (axes(left, "lhs")?, axes(right, "rhs")?);
        let [batch, inner, rows] = own.each_ref().map(|axes| picked(left.shape(), axes));
        let [same_batch, same_inner, columns] = other.each_ref().map(|axes| picked(right.shape(), axes));
        site.fits(
            batch == same_batch
                && inner == same_inner
                && site.result()?.shape == [&batch[..], &rows, &columns].concat(),
        )?;
        self.contract(f, site, &inner, |_, outer, inner| {
            let (row, column) = outer[batch.len()..].split_at(rows.len());
            let position = |axes: &[Vec<usize>; 3], free| {
                placed(&[(&axes[0], outer), (&axes[1], inner), (&axes[2], free)])
            };
            ([position(&own, row), position(&other, column)], true.into())
        })
    }

    pub(super) fn convolution(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Tensor> {
        let ([input, kernel], shape, layouts) =
            (site.take()?, &site.result()?.shape, site.attribute("dimension_numbers")?.layouts());
        // The axes of one of the three tensors: those of two letters, and then the spatial ones.
        let axes = |at: usize, letters: [&str; 2]| {
            let layout = layouts.get(at).filter(|layout| layout.len() == shape.len())?;
            let names = letters
                .map(String::from)
                .into_iter()
                .chain((0..shape.len().checked_sub(2)?).map(|axis| axis.to_string()));
            names.map(|name| layout.iter().position(|&own| own == name)).collect::<Option<Vec<_>>>()
        };
        let (Some(of_input), Some(of_kernel), Some(of_result)) =
            (axes(0, ["b", "f"]), axes(1, ["o", "i"]), axes(2, ["b", "f"]))
        else {
            return Err(site.operation.fault("has dimension numbers that cannot be read"));
        };
        site.fits(input.rank() == shape.len() && kernel.rank() == shape.len())?;
        let (given, filter, made) =
            (picked(input.shape(), &of_input), picked(kernel.shape(), &of_kernel), picked(shape, &of_result));
        let (feature_groups, batch_groups) =
            (site.integer("feature_group_count")?, site.integer("batch_group_count")?);
        let sliding = Sliding::new(site, &given[2..], &filter[2..], ["lhs_dilation", "rhs_dilation"])?;
        let reversed = site.integers("window_reversal", shape.len() - 2, Some(0))?;
        let divides = |groups: i64| groups > 0 && filter[0] % groups == 0;
        site.fits(
            divides(feature_groups)
                && divides(batch_groups)
                && made[1] == filter[0]
                && made[2..] == sliding.places,
        )?;
        site.fits(given[..2] == [made[0] * batch_groups, filter[1] * feature_groups])?;
        self.contract(f, site, &filter[1..], |f, outer, inner| {
            let at = picked(outer, &of_result);
            let [batch, feature] = [(batch_groups, made[0], at[0]), (feature_groups, filter[1], inner[0])]
                .map(|(groups, size, own)| {
                    let group = f.op(SQuot, [at[1], (filter[0] / groups).max(1).into()]);
                    f.stepped(group, size, own)
                });
            let turned = |axis: usize| {
                if reversed[axis] == 1 {
                    f.op(Sub, [(filter[2 + axis] - 1).into(), inner[1 + axis]])
                } else {
                    inner[1 + axis]
                }
            };
            let within = Vec::from_iter((0..reversed.len()).map(turned));
            let (spatial, is_inside) = sliding.source(f, &given[2..], &at[2..], &within);
            let own = placed(&[(&of_input, &[&[batch, feature], &spatial[..]].concat())]);
            ([own, placed(&[(&of_kernel, &[&[at[1]], inner].concat())])], is_inside)
        })
    }
}
