//! Calls, loops and branches.

use syncut_ir::Operator::{Add, SExt, Sub};
use syncut_ir::{Operand, PrimType};

use super::Translator;
use super::emit::{Builder, Emit, Outcome, Tensor, caught, values};
use super::site::Site;
use crate::text::{Operation, Region, TensorType, ValueName};

/// What a loop of unknown length is taken to run.
const TRIPS: f64 = 32.0;

fn typed(values: &[Operand], types: &[TensorType]) -> Vec<Tensor> {
    values.iter().zip(types).map(|(&value, ty)| Tensor { value, ty: ty.clone() }).collect()
}

fn definition<'a>(region: &'a Region<'a>, name: ValueName<'_>) -> Option<&'a Operation<'a>> {
    region.operations.iter().find(|operation| operation.results.contains(&name))
}

fn position(region: &Region<'_>, name: ValueName<'_>) -> Option<usize> {
    region.params.iter().position(|&(param, _)| (param, 0) == name)
}

impl<'a> Translator<'a> {
    pub(super) fn call(
        &mut self,
        f: &mut Builder<'_>,
        site: &Site<'a>,
        attribute: &str,
    ) -> Outcome<Vec<Tensor>> {
        let callee = self
            .module
            .functions
            .get(site.attribute(attribute)?.name())
            .and_then(|callee| callee.regions.first());
        let body = callee.ok_or_else(|| site.operation.fault("names no function of the module"))?;
        let outer = std::mem::take(&mut self.values);
        let results = self.region(f, site.operation, body, site.operands.clone());
        self.values = outer;
        results
    }

    /// A region that must give the operation's own results.
    fn arm(
        &mut self,
        f: &mut Builder<'_>,
        site: &Site<'a>,
        number: usize,
        args: &[Operand],
    ) -> Outcome<Vec<Operand>> {
        let results = self.region(f, site.operation, site.region(number)?, typed(args, &site.types))?;
        site.fits(results.iter().map(|result| &result.ty).eq(&site.types)).map(|()| values(&results))
    }

    pub(super) fn branch(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        let ([selector], count, mut outcome) = (site.take()?, site.operation.regions.len(), Ok(()));
        let is_if = site.operation.name.ends_with("if");
        site.fits(
            selector.rank() == 0 && selector.element() == if is_if { PrimType::Bool } else { PrimType::I32 },
        )?;
        let number = if is_if { f.select(selector.value, 0i32.into(), 1i32.into()) } else { selector.value };
        self.effort.decision(self.times);
        let results =
            f.switch(number, count, |f, number| caught(&mut outcome, self.arm(f, site, number, &[])));
        outcome.map(|()| typed(&results, &site.types))
    }

    pub(super) fn looping(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        site.fits(site.operands.iter().map(|operand| &operand.ty).eq(&site.types))?;
        let (inits, outer_times, mut outcome) = (values(&site.operands), self.times, Ok(()));
        let counting = self.counting(site);
        let known = counting.and_then(|(counter, end)| {
            Some(end.constant()?.as_i64() as f64 - inits[counter].constant()?.as_i64() as f64)
        });
        self.times *= known.map_or(TRIPS, |trips| trips.max(0.0));
        let changing = site
            .region(1)?
            .params
            .iter()
            .zip(site.region(1)?.operations.last().into_iter().flat_map(|last| &last.operands));
        let moved = site
            .types
            .iter()
            .zip(changing)
            .filter(|(_, (param, next))| (param.0, 0) != **next)
            .map(|(ty, _)| ty);
        // The largest are mostly only written a slice at a time.
        let smallest_array = moved.filter(|ty| !ty.shape.is_empty()).min_by_key(|ty| ty.count());
        self.note_kernel(1, 0.0, &Vec::from_iter(smallest_array));
        if known.is_none() {
            self.effort.decision(self.times);
        }
        let results = if let Some((counter, end)) = counting {
            let (start, ty) = (inits[counter], site.operands[counter].element());
            let [first, end] = [start, end].map(|bound| f.convert(SExt, bound, PrimType::I64));
            let trips = f.op(Sub, [end, first]);
            f.for_loop(trips, &inits, |f, iteration, carried| {
                // In this form, the counter's range is known.
                let (wide, mut carried) = (f.op(Add, [first, iteration]), carried.to_vec());
                carried[counter] = f.convert(SExt, wide, ty);
                caught(&mut outcome, self.arm(f, site, 1, &carried))
            })
        } else {
            let first = self.with_condition(f, site, inits)?;
            let mut step = |f: &mut Builder<'_>, carried: &[Operand]| {
                self.arm(f, site, 1, carried).and_then(|next| self.with_condition(f, site, next))
            };
            f.while_loop(&first, |f, carried| caught(&mut outcome, step(f, &carried[1..]))).split_off(1)
        };
        self.times = outer_times;
        outcome.map(|()| typed(&results, &site.types))
    }

    /// Whether the loop goes on with these values, and then the values.
    fn with_condition(
        &mut self,
        f: &mut Builder<'_>,
        site: &Site<'a>,
        carried: Vec<Operand>,
    ) -> Outcome<Vec<Operand>> {
        let results = self.region(f, site.operation, site.region(0)?, typed(&carried, &site.types))?;
        site.fits(matches!(&results[..], [only] if only.rank() == 0 && only.element() == PrimType::Bool))?;
        Ok([values(&results), carried].concat())
    }

    /// If a loop counts a signed value up by one to a fixed end: the position of that value, and the end.
    fn counting(&self, site: &Site<'a>) -> Option<(usize, Operand)> {
        let (test, body) = (site.region(0).ok()?, site.region(1).ok()?);
        let returned =
            |region: &'a Region<'a>, at: usize| region.operations.last()?.operands.get(at).copied();
        let fixed = |region: &'a Region<'a>, name: ValueName<'a>| match (
            definition(region, name),
            position(region, name),
        ) {
            (Some(constant), _) if constant.name == "stablehlo.constant" => {
                let ty =
                    TensorType::parse(constant.result_types.first()?).filter(|ty| ty.shape.is_empty())?;
                Some(Operand::from(constant.attribute("value")?.elements(&ty)?[0]))
            }
            (None, Some(at)) if position(body, returned(body, at)?) == Some(at) => {
                Some(site.operands.get(at)?.value)
            }
            (None, None) => Some(self.values.get(&name)?.value),
            _ => None,
        };
        let comparison =
            definition(test, returned(test, 0)?).filter(|own| own.name == "stablehlo.compare")?;
        let &[counter, end] = &comparison.operands[..] else { return None };
        let (at, end) = (position(test, counter)?, fixed(test, end)?);
        let sum = definition(body, returned(body, at)?).filter(|own| own.name == "stablehlo.add")?;
        let &[old, step] = &sum.operands[..] else { return None };
        let start = site.operands.get(at)?;
        // The distance between two 64-bit values may not fit one.
        let is_near = start.element() != PrimType::I64
            || start.value.constant().is_some_and(|start| start.as_i64() == 0);
        let is_signed = start.rank() == 0 && start.element().is_integer() && !start.ty.element.unsigned;
        let counts = position(body, old) == Some(at) && fixed(body, step)?.constant()?.as_i64() == 1;
        (is_near && is_signed && counts && comparison.attribute("comparison_direction")?.case() == "LT")
            .then_some((at, end))
    }
}
