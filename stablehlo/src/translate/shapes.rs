//! Operations that make elements from their positions, or only move them.

use syncut_ir::Operator::{FromBits, LShr, LogAnd, Or, SLt, Shl, Sub, ToBits, ZExt};
use syncut_ir::{Operand, PrimType, Scalar, ValueType};

use super::elementwise::convert;
use super::emit::{Builder, Emit, Outcome, Tensor};
use super::site::{Site, other_axes, picked};
use crate::text::MOST_ELEMENTS;

/// The tensor, and its element if they are all the same.
pub(super) fn constant(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<(Tensor, Option<Scalar>)> {
    let (ty, declared) =
        (site.result()?, super::tensor_type(site.operation, site.operation.result_types[0])?);
    let elements =
        site.attribute("value")?.elements(&declared).filter(|all| all.len() == 1 || declared == *ty);
    Ok(
        match &elements.ok_or_else(|| site.operation.fault("has a value that cannot be read as its type"))?[..]
        {
            [] => (f.filled(ty, f.integer(ty.element.element, 0)), None),
            &[only] => (f.filled(ty, only.into()), Some(only)),
            all => {
                let table = f.literal(&Vec::from_iter(all.iter().map(|&element| element.into())));
                let element = |f: &mut Builder<'_>, at: &[Operand]| {
                    let flat = f.flattened(at, &ty.shape);
                    f.read(table, &[flat])
                };
                (f.tabulate(&ty.shape, ty.element, element), None)
            }
        },
    )
}

pub(super) fn iota(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let ty = site.result()?;
    let axis = site.axis("iota_dimension", ty.shape.len())?;
    Ok(f.tabulate(&ty.shape, ty.element, |f, at| {
        convert(f, at[axis], ValueType::new(PrimType::I64, 0), ty.element)
    }))
}

/// A tensor of some shape, whose elements are the operand's at what `source` gives for each position.
fn moved(
    f: &mut Builder<'_>,
    operand: &Tensor,
    shape: &[i64],
    source: impl FnOnce(&mut Builder<'_>, &[Operand]) -> Vec<Operand>,
) -> Outcome<Tensor> {
    Ok(f.tabulate(shape, operand.ty.element, |f, at| {
        let indices = source(f, at);
        f.element(operand, &indices)
    }))
}

pub(super) fn broadcast(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let ([operand], shape) = (site.take()?, &site.result()?.shape);
    // In an operator that is declared for whole rows, this is one element of a row.
    if shape.is_empty() && operand.rank() == 0 {
        return Ok(operand.clone());
    }
    let axes = site.axes("broadcast_dimensions", shape.len())?;
    let sizes = || operand.shape().iter().zip(&axes);
    site.fits(
        axes.len() == operand.rank() && sizes().all(|(&size, &axis)| size == 1 || size == shape[axis]),
    )?;
    moved(f, operand, shape, |_, at| {
        sizes().map(|(&size, &axis)| if size == 1 { 0i64.into() } else { at[axis] }).collect()
    })
}

pub(super) fn reshape(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let ([operand], ty) = (site.take()?, site.result()?);
    site.fits(operand.ty.count() == ty.count())?;
    moved(f, operand, &ty.shape, |f, at| {
        let flat = f.flattened(at, &ty.shape);
        f.unflattened(flat, operand.shape())
    })
}

pub(super) fn transpose(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let [operand] = site.take()?;
    let order = site.axes("permutation", operand.rank())?;
    site.fits(order.len() == operand.rank())?;
    moved(f, operand, &picked(operand.shape(), &order), |_, at| placed(&[(&order, at)]))
}

/// Indices for all axes, from some for each group of them.
pub(super) fn placed(groups: &[(&[usize], &[Operand])]) -> Vec<Operand> {
    let mut all = Vec::from_iter(groups.iter().flat_map(|(axes, indices)| axes.iter().zip(*indices)));
    all.sort_by_key(|&(axis, _)| axis);
    all.into_iter().map(|(_, &index)| index).collect()
}

pub(super) fn reverse(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let [operand] = site.take()?;
    let axes = site.axes("dimensions", operand.rank())?;
    moved(f, operand, operand.shape(), |f, at| {
        let index = |(axis, &size): (usize, &i64)| {
            if axes.contains(&axis) { f.op(Sub, [(size - 1).into(), at[axis]]) } else { at[axis] }
        };
        operand.shape().iter().enumerate().map(index).collect()
    })
}

pub(super) fn slice(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let [operand] = site.take()?;
    let list = |name| site.integers(name, operand.rank(), None);
    let (starts, ends, steps, axes) =
        (list("start_indices")?, list("limit_indices")?, list("strides")?, 0..operand.rank());
    site.fits(
        axes.clone()
            .all(|axis| steps[axis] > 0 && [0, starts[axis], ends[axis], operand.shape()[axis]].is_sorted()),
    )?;
    let shape =
        Vec::from_iter(axes.clone().map(|axis| (ends[axis] - starts[axis] + steps[axis] - 1) / steps[axis]));
    moved(f, operand, &shape, |f, at| {
        axes.map(|axis| f.stepped(at[axis], steps[axis], starts[axis])).collect()
    })
}

/// The size of a dimension whose elements stand `step` apart, with so many more at its ends.
pub(super) fn padded_size(size: i64, step: i64, padding: i64) -> Option<i64> {
    let spread = if size == 0 { 0 } else { (size - 1).checked_mul(step)?.checked_add(1)? };
    (step > 0 && spread <= MOST_ELEMENTS).then(|| spread + padding)
}

/// Which element is at a position after padding and dilation, and whether any is.
pub(super) fn unpadded(
    f: &mut Builder<'_>,
    at: &[Operand],
    shape: &[i64],
    starts: &[i64],
    steps: &[i64],
) -> (Vec<Operand>, Operand) {
    let (mut indices, mut is_inside) = (Vec::new(), true.into());
    for (axis, &size) in shape.iter().enumerate() {
        let (index, is_hit) = f.among_spaced(at[axis], starts[axis], steps[axis], size);
        indices.push(index);
        is_inside = f.op(LogAnd, [is_inside, is_hit]);
    }
    (indices, is_inside)
}

pub(super) fn pad(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let ([operand, filler], shape) = (site.take()?, &site.result()?.shape);
    let list = |name| site.integers(name, operand.rank(), None);
    let (lows, highs) = (list("edge_padding_low")?, list("edge_padding_high")?);
    let steps = Vec::from_iter(list("interior_padding")?.into_iter().map(|gap| gap + 1));
    let sizes = (0..operand.rank())
        .map(|axis| padded_size(operand.shape()[axis], steps[axis], lows[axis] + highs[axis]));
    site.fits(filler.ty == operand.one(filler.value).ty && sizes.eq(shape.iter().copied().map(Some)))?;
    Ok(f.tabulate(shape, operand.ty.element, |f, at| {
        let (indices, is_inside) = unpadded(f, at, operand.shape(), &lows, &steps);
        let element = f.element(operand, &indices);
        f.select(is_inside, element, filler.value)
    }))
}

pub(super) fn concatenate(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let ty = site.result()?;
    let (rank, axis) = (ty.shape.len(), site.axis("dimension", ty.shape.len())?);
    let across = |shape: &[i64]| picked(shape, &other_axes(&[axis], rank));
    let is_alike = |part: &Tensor| {
        part.ty.element == ty.element && part.rank() == rank && across(part.shape()) == across(&ty.shape)
    };
    site.fits(site.operands.iter().all(is_alike))?;
    site.fits(site.operands.iter().map(|part| part.shape()[axis]).sum::<i64>() == ty.shape[axis])?;
    Ok(f.tabulate(&ty.shape, ty.element, |f, at| {
        let (mut chosen, mut end) = (None, ty.shape[axis]);
        for part in site.operands.iter().rev().filter(|part| part.shape()[axis] > 0) {
            let (mut own, size) = (at.to_vec(), part.shape()[axis]);
            own[axis] = f.among_spaced(at[axis], end - size, 1, size).0;
            let (element, is_before_end) = (f.element(part, &own), f.op(SLt, [at[axis], end.into()]));
            chosen = Some(chosen.map_or(element, |later| f.select(is_before_end, element, later)));
            end -= size;
        }
        chosen.unwrap_or(f.integer(ty.element.element, 0))
    }))
}

/// Between types of different widths, the last dimension has the parts of a wide element, the lowest first.
pub(super) fn bitcast(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let ([operand], ty) = (site.take()?, site.result()?);
    let (from, to) = (operand.element(), ty.element.element);
    let (narrow, wide) = if from.bits() < to.bits() { (&operand.ty, ty) } else { (ty, &operand.ty) };
    let parts = i64::from(from.bits().max(to.bits()) / from.bits().min(to.bits()));
    site.fits(narrow.shape.iter().eq(wide.shape.iter().chain((parts > 1).then_some(&parts))))?;
    site.require((from == PrimType::Bool) == (to == PrimType::Bool), "is not supported for truth values")?;
    let word = PrimType::from_name(&format!("i{}", to.bits())).expect("there is an integer of each width");
    Ok(f.tabulate(&ty.shape, ty.element, |f, at| {
        let bits = |f: &mut Builder<'_>, at: &[Operand]| {
            let element = f.element(operand, at);
            if from.is_float() { f.op(ToBits, [element]) } else { element }
        };
        let value = if parts == 1 {
            bits(f, at)
        } else if from.bits() > to.bits() {
            let (whole, distance) =
                (bits(f, &at[..operand.rank()]), f.stepped(at[operand.rank()], to.bits().into(), 0i64));
            let distance = f.convert(ZExt, distance, f.ty(whole));
            let shifted = f.op(LShr, [whole, distance]);
            f.convert(ZExt, shifted, word)
        } else {
            (0..parts).fold(f.integer(word, 0), |whole, number| {
                let part = bits(f, &[at, &[number.into()]].concat());
                let widened = f.convert(ZExt, part, word);
                let shifted = f.op(Shl, [widened, f.integer(word, number * i64::from(from.bits()))]);
                f.op(Or, [whole, shifted])
            })
        };
        if to.is_float() { f.op(FromBits, [value]) } else { value }
    }))
}
