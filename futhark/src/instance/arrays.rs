//! Arrays of any type: making them, and reading and writing their elements.

use std::sync::Arc;

use syncut::{Array, Value, ValueType};

use super::{Datum, Instance};
use crate::refusal::{Answer, Refusal, check_count};
use crate::types::Type;

/// A shape as a caller gives it, with the number of its elements, if an array can have it.
pub(crate) fn checked_shape(sizes: &[i64]) -> Answer<(Vec<usize>, usize)> {
    let shape: Option<Vec<usize>> = sizes.iter().map(|&size| size.try_into().ok()).collect();
    let count = match &shape {
        Some(shape) if shape.contains(&0) => Some(0),
        Some(shape) => shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size)),
        None => None,
    };
    // No element has more than eight bytes.
    let count = count.filter(|&count| count <= isize::MAX as usize / 8);
    shape.zip(count).ok_or_else(|| Refusal::Shape(sizes.into()))
}

/// The bytes of a part's elements.
pub(crate) fn byte_count(part: &Array) -> usize {
    part.shape().iter().fold(part.ty().element.bytes(), |bytes, &size| bytes.saturating_mul(size))
}

fn check_same(shape: &[usize], other: &[usize]) -> Answer<()> {
    if shape == other { Ok(()) } else { Err(Refusal::Irregular(shape.into(), other.into())) }
}

/// The indices of an element, from its number in row-major order.
pub(super) fn position_of(mut number: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (index, size) in position.iter_mut().zip(shape).rev() {
        (number, *index) = (number / size, number % size);
    }
    position
}

impl Datum {
    /// The shape of an array, without the dimensions of its elements.
    pub fn shape(&self) -> Answer<&[usize]> {
        let (rank, _) = self.ty.as_array()?;
        Ok(&self.parts[0].shape()[..rank])
    }

    fn position(&self, indices: &[i64]) -> Answer<Vec<usize>> {
        let shape = self.shape()?;
        check_count("indices", shape.len(), indices.len())?;
        let inside =
            |(&index, &size): (&i64, &usize)| usize::try_from(index).ok().filter(|&index| index < size);
        let position = indices.iter().zip(shape).map(inside).collect::<Option<_>>();
        position.ok_or_else(|| Refusal::Bounds(indices.into(), shape.into()))
    }
}

impl Instance {
    /// A scalar on the host, or an array on the device, from its elements in their little-endian form.
    pub fn part(&self, ty: ValueType, shape: &[usize], bytes: &[u8]) -> Answer<Array> {
        Ok(self.context.upload(ty, shape, bytes)?)
    }

    /// One element. This waits if the element has a scalar part.
    pub fn index(&self, array: &Datum, indices: &[i64]) -> Answer<Datum> {
        let position = array.position(indices)?;
        let parts = array.parts.iter().map(|part| self.context.index(part, &position));
        Ok(Datum { ty: self.type_named(&array.ty.as_array()?.1)?, parts: parts.collect::<Result<_, _>>()? })
    }

    /// Replaces one element. Other values that share the array's memory do not change.
    pub fn set(&self, array: &mut Datum, indices: &[i64], element: &Datum) -> Answer<()> {
        let position = array.position(indices)?;
        element.check_type(&array.ty.as_array()?.1, || "the element".into())?;
        let (mut grown, mut skipped) = (Vec::new(), Vec::new());
        for (at, (part, new)) in array.parts.iter().zip(&element.parts).enumerate() {
            let (outer, inner) = part.shape().split_at(position.len());
            match check_same(inner, new.shape()) {
                Err(_) if self.empty_fillers(element)?[at] => skipped.push(at),
                Err(_) if self.empty_fillers(array)?[at] => {
                    grown.push((at, self.context.zeros(part.ty(), &[outer, new.shape()].concat())?));
                }
                outcome => outcome?,
            }
        }
        for (at, part) in grown {
            array.parts[at] = part;
        }
        for at in (0..array.parts.len()).filter(|at| !skipped.contains(at)) {
            self.context.update(&mut array.parts[at], &position, &element.parts[at])?;
        }
        Ok(())
    }

    /// An array of these elements, in row-major order. If there are none, their own dimensions are taken as zero.
    pub fn array(&self, ty: &Arc<Type>, sizes: &[i64], elements: &[&Datum]) -> Answer<Datum> {
        let ((rank, element_type), (outer, count)) = (ty.as_array()?, checked_shape(sizes)?);
        check_count("sizes", rank, outer.len())?;
        check_count("elements", count, elements.len())?;
        for (number, element) in elements.iter().enumerate() {
            element.check_type(&element_type, || format!("element {number}"))?;
        }
        let fillers =
            elements.iter().map(|element| self.empty_fillers(element)).collect::<Answer<Vec<_>>>()?;
        let part = |(at, &ty): (usize, _)| {
            let rows = elements.iter().map(|element| &element.parts[at]).enumerate();
            self.stack(ty, &outer, rows.filter(|&(number, _)| !fillers[number][at]).collect())
        };
        Ok(Datum { ty: ty.clone(), parts: ty.parts.iter().enumerate().map(part).collect::<Answer<_>>()? })
    }

    /// Each row comes with its number. Those that are left out are zeros.
    fn stack(&self, ty: ValueType, outer: &[usize], rows: Vec<(usize, &Array)>) -> Answer<Array> {
        if ty.rank == outer.len() {
            let scalars = rows.iter().filter_map(|(_, row)| row.host_value());
            return self.part(ty, outer, &scalars.flat_map(Value::bytes).copied().collect::<Vec<_>>());
        }
        let inner =
            rows.first().map_or_else(|| vec![0; ty.rank - outer.len()], |(_, row)| row.shape().into());
        let mut stacked = self.context.zeros(ty, &[outer, &inner].concat())?;
        for (number, row) in rows {
            check_same(&inner, row.shape())?;
            self.context.update(&mut stacked, &position_of(number, outer), row)?;
        }
        Ok(stacked)
    }
}
