//! An operation with its operands, and the checks that it is well formed.

use super::emit::{Outcome, Tensor};
use crate::text::{Attribute, Operation, Region, TensorType};

pub(super) struct Site<'a> {
    pub operation: &'a Operation<'a>,
    pub operands: Vec<Tensor>,
    /// Those of its results.
    pub types: Vec<TensorType>,
}

/// Whether these are axes of a tensor, and each is there at most once.
pub(super) fn are_axes(axes: &[usize], rank: usize) -> bool {
    axes.iter().enumerate().all(|(at, axis)| *axis < rank && !axes[..at].contains(axis))
}

/// The axes of a tensor that are not among some.
pub(super) fn other_axes(axes: &[usize], rank: usize) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

pub(super) fn picked<T: Copy>(items: &[T], axes: &[usize]) -> Vec<T> {
    axes.iter().map(|&axis| items[axis]).collect()
}

impl<'a> Site<'a> {
    pub fn require(&self, holds: bool, otherwise: &str) -> Outcome<()> {
        if holds { Ok(()) } else { Err(self.operation.fault(otherwise)) }
    }

    pub fn fits(&self, holds: bool) -> Outcome<()> {
        self.require(holds, "has operands, attributes and results that do not fit each other")
    }

    pub fn take<const COUNT: usize>(&self) -> Outcome<&[Tensor; COUNT]> {
        self.operands[..].try_into().map_err(|_| self.operation.fault(format!("must have {COUNT} operands")))
    }

    /// The first operand, and the others.
    pub fn first(&self) -> Outcome<(&Tensor, &[Tensor])> {
        self.operands.split_first().ok_or_else(|| self.operation.fault("has too few operands"))
    }

    /// The type of its first result.
    pub fn result(&self) -> Outcome<&TensorType> {
        self.types.first().ok_or_else(|| self.operation.fault("has no result"))
    }

    pub fn region(&self, number: usize) -> Outcome<&'a Region<'a>> {
        self.operation.regions.get(number).ok_or_else(|| self.operation.fault("lacks a region"))
    }

    pub fn attribute(&self, name: &str) -> Outcome<Attribute<'a>> {
        self.read(name, self.operation.attribute(name))
    }

    fn read<T>(&self, name: &str, value: Option<T>) -> Outcome<T> {
        value.ok_or_else(|| {
            self.operation.fault(format!("lacks a `{name}` that can be read and fits its operands"))
        })
    }

    pub fn flag(&self, name: &str) -> bool {
        self.operation.attribute(name).and_then(Attribute::integer) == Some(1)
    }

    pub fn integer(&self, name: &str) -> Outcome<i64> {
        self.read(name, self.attribute(name)?.integer())
    }

    /// An entry in the configuration of a custom call.
    pub fn setting(&self, name: &str) -> Option<i64> {
        let configuration = |key| self.operation.attribute(key)?.field(name)?.integer();
        configuration("mhlo.backend_config").or_else(|| configuration("backend_config"))
    }

    /// So many integers, each of which is `default` if the attribute is not there.
    pub fn integers(&self, name: &str, count: usize, default: Option<i64>) -> Outcome<Vec<i64>> {
        let own =
            self.operation.attribute(name).map_or(default.map(|each| vec![each; count]), Attribute::integers);
        self.read(name, own.filter(|own| own.len() == count))
    }

    pub fn axis(&self, name: &str, rank: usize) -> Outcome<usize> {
        let axis = self.integer(name)?;
        self.read(
            name,
            usize::try_from(if axis < 0 { axis + rank as i64 } else { axis })
                .ok()
                .filter(|&axis| axis < rank),
        )
    }

    pub fn axes(&self, name: &str, rank: usize) -> Outcome<Vec<usize>> {
        self.axes_of(name, Some(self.attribute(name)?), rank)
    }

    /// Those in a field of a struct, which has none if it is left out.
    pub fn axes_in(&self, numbers: Attribute<'_>, name: &str, rank: usize) -> Outcome<Vec<usize>> {
        self.axes_of(name, numbers.field(name), rank)
    }

    fn axes_of(&self, name: &str, list: Option<Attribute<'_>>, rank: usize) -> Outcome<Vec<usize>> {
        let axes = list
            .map_or(Some(Vec::new()), Attribute::integers)
            .map(|axes| Vec::from_iter(axes.into_iter().map(|axis| axis as usize)));
        self.read(name, axes.filter(|axes| are_axes(axes, rank)))
    }
}
