//! Values, and how records and sums are put together and taken apart. No array is copied for that.

use std::sync::Arc;

use syncut::{Array, Scalar, Value};

use super::Instance;
use crate::refusal::{Answer, Refusal, check_count};
use crate::types::{Kind, Member, Type, Variant};

/// A value of one of the program's types. Its arrays are on the device, and its scalars on the host.
#[derive(Clone)]
pub struct Datum {
    pub ty: Arc<Type>,
    pub parts: Vec<Array>,
}

impl Datum {
    pub fn check_type(&self, wanted: &str, what: impl FnOnce() -> String) -> Answer<()> {
        if self.ty.name == wanted {
            return Ok(());
        }
        Err(Refusal::Type { what: what(), found: self.ty.name.clone(), wanted: wanted.into() })
    }

    /// Which variant of a sum this is, by number and by definition.
    pub fn variant(&self) -> Answer<(usize, &Variant)> {
        let variants = self.ty.variants()?;
        let tag = || self.parts[0].host_value().and_then(Value::as_scalar).map_or(u64::MAX, Scalar::as_u64);
        let number = if variants.len() == 1 { 0 } else { tag() as usize };
        // A file may hold any tag.
        let variant = variants.get(number).ok_or_else(|| Refusal::Unknown("variant", number.to_string()))?;
        Ok((number, variant))
    }
}

impl Instance {
    /// A field or a payload of a value.
    pub fn member(&self, whole: &Datum, member: &Member) -> Answer<Datum> {
        let parts = member.parts.iter().map(|&at| whole.parts[at].clone()).collect();
        Ok(Datum { ty: self.type_named(&member.ty)?, parts })
    }

    /// A record from its fields, or an array of records from an array for each field.
    pub fn record(&self, ty: &Arc<Type>, given: &[&Datum]) -> Answer<Datum> {
        let fields = ty.fields()?;
        let record = self.assemble(ty, "fields", fields, given)?;
        if let Kind::Array { rank, .. } = ty.kind {
            let first = &record.parts[0].shape()[..rank];
            if let Some(other) =
                record.parts.iter().map(|part| &part.shape()[..rank]).find(|&other| other != first)
            {
                return Err(Refusal::Irregular(first.into(), other.into()));
            }
        }
        Ok(record)
    }

    /// A value of a sum, from the payload of the variant with this number.
    pub fn sum(&self, ty: &Arc<Type>, number: usize, given: &[&Datum]) -> Answer<Datum> {
        let variants = ty.variants()?;
        let variant = variants.get(number).ok_or_else(|| Refusal::Unknown("variant", number.to_string()))?;
        let mut sum = self.assemble(ty, "values", &variant.payload, given)?;
        if variants.len() > 1 {
            sum.parts[0] = Value::from(Scalar::from_bits(ty.parts[0].element, number as u64)).into();
        }
        Ok(sum)
    }

    /// The parts that no member has, which belong to other variants, are zero or empty.
    fn assemble(
        &self,
        ty: &Arc<Type>,
        what: &'static str,
        members: &[Member],
        given: &[&Datum],
    ) -> Answer<Datum> {
        check_count(what, members.len(), given.len())?;
        let mut parts = vec![None; ty.parts.len()];
        for (member, value) in members.iter().zip(given) {
            value.check_type(&member.ty, || format!("the value for `{}`", member.name))?;
            for (&at, part) in member.parts.iter().zip(&value.parts) {
                parts[at] = Some(part.clone());
            }
        }
        let filled = parts.into_iter().zip(&ty.parts).map(|(part, &ty)| match part {
            Some(part) => Ok(part),
            None => Ok(self.context.zeros(ty, &vec![0; ty.rank])?),
        });
        Ok(Datum { ty: ty.clone(), parts: filled.collect::<Answer<_>>()? })
    }
}
