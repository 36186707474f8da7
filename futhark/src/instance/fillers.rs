//! A value of a sum has arrays for the variants that it is not of. Nobody reads these fillers, but their shapes must
//! fit: the sizes that an entry point declares, and those of the other elements of an array.

use std::collections::BTreeMap;

use syncut::{Array, Operand, Value};

use super::{Datum, Instance};
use crate::entries::Entry;
use crate::refusal::Answer;
use crate::types::{Kind, Type};

impl Instance {
    pub(super) fn has_sums(&self, ty: &Type) -> bool {
        match &ty.kind {
            Kind::Sum(_) => true,
            Kind::Array { element, .. } => self.has_sums(&self.types[element]),
            _ => ty.members().iter().any(|member| self.has_sums(&self.types[&member.ty])),
        }
    }

    /// For each part of a value: whether it is a filler with no elements, as a constructor leaves it.
    pub(super) fn empty_fillers(&self, datum: &Datum) -> Answer<Vec<bool>> {
        let mut fillers: Vec<_> = datum.parts.iter().map(|part| part.shape().contains(&0)).collect();
        if !fillers.contains(&true) || !self.has_sums(&datum.ty) {
            return Ok(vec![false; fillers.len()]);
        }
        let mut keep = |parts: &mut dyn Iterator<Item = usize>, inner: Vec<bool>| {
            parts.zip(inner).for_each(|(at, is_filler)| fillers[at] &= is_filler);
        };
        if let Kind::Array { .. } = datum.ty.kind {
            // The tags say which elements use a part, and only the host's copy of them is cheap to look through.
            let on_host =
                |part: &Array| match part.ty().rank == datum.shape()?.len() || part.shape().contains(&0) {
                    true => Ok(self.context.read(part)?.into()),
                    false => Ok(part.clone()),
                };
            let array = Datum {
                ty: datum.ty.clone(),
                parts: datum.parts.iter().map(on_host).collect::<Answer<_>>()?,
            };
            let shape = array.shape()?;
            for number in 0..shape.iter().product() {
                let position =
                    Vec::from_iter(super::arrays::position_of(number, shape).into_iter().map(|at| at as i64));
                keep(&mut (0..), self.empty_fillers(&self.index(&array, &position)?)?);
            }
        } else {
            let members = if let Kind::Sum(_) = datum.ty.kind {
                &datum.variant()?.1.payload
            } else {
                datum.ty.fields()?
            };
            for member in members {
                keep(&mut member.parts.iter().copied(), self.empty_fillers(&self.member(datum, member)?)?);
            }
        }
        Ok(fillers)
    }

    /// Gives the empty fillers among the parts of some arguments the shapes that an entry point wants.
    pub(super) fn fit_fillers(&self, entry: &Entry, arguments: &[&Datum], parts: &mut [Array]) -> Answer<()> {
        let mut fillers = Vec::new();
        for argument in arguments {
            fillers.extend(self.empty_fillers(argument)?);
        }
        let function = &self.program[entry.function];
        let params = &function.params()[function.params().len() - parts.len()..];
        let mut sizes = BTreeMap::new();
        for ((part, &param), _) in
            parts.iter().zip(params).zip(&fillers).filter(|&(_, &is_filler)| !is_filler)
        {
            let scalar = part.host_value().and_then(Value::as_scalar);
            sizes.extend(scalar.and_then(|size| Some((param, usize::try_from(size.as_i64()).ok()?))));
            let declared = function.ty(param).shape().iter().zip(part.shape());
            sizes.extend(declared.filter_map(|(size, &actual)| Some((size.var()?, actual))));
        }
        for ((part, &param), _) in
            parts.iter_mut().zip(params).zip(&fillers).filter(|&(_, &is_filler)| is_filler)
        {
            let wanted =
                function.ty(param).shape().iter().zip(part.shape()).map(|(size, &actual)| match *size {
                    Operand::Const(size) => usize::try_from(size.as_i64()).unwrap_or(actual),
                    Operand::Var(size) => *sizes.entry(size).or_insert(actual),
                });
            let wanted = Vec::from_iter(wanted);
            if wanted != part.shape() {
                *part = self.context.zeros(part.ty(), &wanted)?;
            }
        }
        Ok(())
    }
}
