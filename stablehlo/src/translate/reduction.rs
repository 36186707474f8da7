//! Reductions over dimensions and over windows, and scans.

use syncut_ir::Operator::Sub;
use syncut_ir::{Monoid, Operand, PrimType, Scalar, ValueType};

use super::Translator;
use super::emit::{Builder, Emit, Outcome, Tensor, caught, operands, values};
use super::shapes::{padded_size, placed, unpadded};
use super::site::{Site, other_axes, picked};
use crate::text::MOST_ELEMENTS;

/// For each position in `outer`, the total of `element` over all positions in `inner`.
pub(super) fn totals(
    f: &mut Builder<'_>,
    [outer, inner]: [&[i64]; 2],
    (monoid, types): (Monoid, &[ValueType]),
    element: impl FnOnce(&mut Builder<'_>, &[Operand], &[Operand]) -> Vec<Operand>,
) -> Vec<Tensor> {
    let length = inner.iter().fold(1i64, |length, &size| length.saturating_mul(size));
    let space = operands(&[if outer.is_empty() { &[1] } else { outer }, &[length]].concat());
    let arrays = f.reduce_nest(&space, monoid, |f, at| {
        let within = f.unflattened(at[at.len() - 1], inner);
        element(f, &at[..outer.len()], &within)
    });
    let total = |(array, &ty)| {
        Tensor::new(if outer.is_empty() { f.read(array, &operands(&[0])) } else { array }, ty, outer)
    };
    arrays.into_iter().zip(types).map(total).collect()
}

/// How a window slides along some dimensions, which are padded and dilated first.
pub(super) struct Sliding {
    strides: Vec<i64>,
    lows: Vec<i64>,
    spacings: Vec<i64>,
    window_spacings: Vec<i64>,
    /// How many places the window has.
    pub places: Vec<i64>,
}

impl Sliding {
    /// `dilations` names the attributes for the operand and for the window.
    pub fn new(site: &Site<'_>, shape: &[i64], window: &[i64], dilations: [&str; 2]) -> Outcome<Self> {
        let steps = |name| site.integers(name, shape.len(), Some(1));
        let (strides, spacings, window_spacings) =
            (steps("window_strides")?, steps(dilations[0])?, steps(dilations[1])?);
        let padding = site.integers("padding", 2 * shape.len(), Some(0))?;
        let places = |axis: usize| {
            let room = padded_size(shape[axis], spacings[axis], padding[2 * axis] + padding[2 * axis + 1])?;
            let span = padded_size(window[axis], window_spacings[axis], 0)
                .filter(|&span| span >= 0 && strides[axis] > 0)?;
            Some(if room <= 0 || span > room { 0 } else { (room - span) / strides[axis] + 1 })
        };
        let places = (0..shape.len()).map(places).collect::<Option<Vec<_>>>();
        let elements = window.iter().try_fold(1i64, |count, &size| count.checked_mul(size.max(1)));
        site.fits(places.is_some() && elements.is_some_and(|count| count <= MOST_ELEMENTS))?;
        let lows = padding.into_iter().step_by(2).collect();
        Ok(Self { strides, lows, spacings, window_spacings, places: places.unwrap_or_default() })
    }

    /// The element of the operand that is at a position within the window at some place, and whether there is one.
    pub fn source(
        &self,
        f: &mut Builder<'_>,
        shape: &[i64],
        place: &[Operand],
        within: &[Operand],
    ) -> (Vec<Operand>, Operand) {
        let position = |axis: usize| {
            let offset = f.stepped(within[axis], self.window_spacings[axis], 0i64);
            f.stepped(place[axis], self.strides[axis], offset)
        };
        let padded = Vec::from_iter((0..shape.len()).map(position));
        unpadded(f, &padded, shape, &self.lows, &self.spacings)
    }
}

impl<'a> Translator<'a> {
    /// The neutral element of the operation's operator, if that is one of the usual ones on such elements.
    pub(super) fn identity(&self, site: &Site<'_>, like: &Tensor) -> Option<Operand> {
        let (region, ValueType { element, unsigned, .. }) = (site.region(0).ok()?, like.ty.element);
        let ([only, last], [(left, _), (right, _)]) = (&region.operations[..], &region.params[..]) else {
            return None;
        };
        let takes_both =
            only.operands.len() == 2 && [left, right].iter().all(|&&name| only.operands.contains(&(name, 0)));
        let lowest = if unsigned || element == PrimType::Bool { 0 } else { 1 << (element.bits() - 1) };
        let (float, integer) = match only.name.strip_prefix("stablehlo.")? {
            _ if !takes_both || last.operands.iter().any(|name| !only.results.contains(name)) => return None,
            "add" | "or" | "xor" => (0.0, 0),
            "multiply" => (1.0, 1),
            "and" => (f64::NAN, u64::MAX),
            "maximum" => (f64::NEG_INFINITY, lowest),
            "minimum" => (f64::INFINITY, !lowest),
            _ => return None,
        };
        Some(
            if element.is_float() {
                Scalar::from_float(element, float)
            } else {
                Scalar::from_bits(element, integer)
            }
            .into(),
        )
    }

    /// The inputs of a reduction, and their initial values.
    fn inputs<'s>(&self, site: &'s Site<'a>) -> Outcome<(&'s [Tensor], &'s [Tensor])> {
        let (inputs, inits) = site.operands.split_at(site.operands.len() / 2);
        let is_alike = |(input, init): (&Tensor, &Tensor)| {
            input.shape() == inputs[0].shape() && init.ty.element == input.ty.element
        };
        site.fits(
            !inputs.is_empty() && inputs.len() == inits.len() && inputs.iter().zip(inits).all(is_alike),
        )?;
        site.require(!self.is_in_kernel, "is not supported inside an operator").map(|()| (inputs, inits))
    }

    /// An initial value that is not neutral is combined once, as XLA does. That takes an operator whose neutral element is known.
    fn fold(
        &mut self,
        f: &mut Builder<'_>,
        site: &Site<'a>,
        shapes: [&[i64]; 2],
        element: impl FnOnce(&mut Builder<'_>, &[Operand], &[Operand], &[Operand]) -> Vec<Operand>,
    ) -> Outcome<Vec<Tensor>> {
        let ((inputs, inits), mut outcome) = (self.inputs(site)?, Ok(()));
        site.fits(inits.iter().all(|init| init.rank() == 0) && site.result()?.shape == shapes[0])?;
        let (inits, types) = (values(inits), Vec::from_iter(inputs.iter().map(|input| input.ty.element)));
        let neutral = self
            .identity(site, &inputs[0])
            .filter(|_| inputs.len() == 1)
            .map_or(inits.clone(), |own| vec![own]);
        let monoid = f.monoid(&neutral, |f, left, right| {
            caught(&mut outcome, self.combined(f, site, inputs, left, right))
        });
        // Others may depend on the order, as `argmax` does among NaNs.
        let monoid = if self.identity(site, &inputs[0]).is_some() { monoid.commutative() } else { monoid };
        let mut results =
            totals(f, shapes, (monoid, &types), |f, outer, inner| element(f, outer, inner, &neutral));
        if neutral != inits {
            results = f.tabulate_all(shapes[0], &types, |f, at| {
                let total = f.element(&results[0], at);
                caught(&mut outcome, self.combined(f, site, inputs, &inits, &[total]))
            });
        }
        outcome.map(|()| results)
    }

    pub(super) fn reduce(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        let (inputs, _) = self.inputs(site)?;
        let (shape, mut reduced) = (inputs[0].shape(), site.axes("dimensions", inputs[0].rank())?);
        let kept = other_axes(&reduced, shape.len());
        reduced.sort_unstable();
        self.note_kernel(1, 0.0, &[&inputs[0].ty]);
        self.fold(f, site, [&picked(shape, &kept), &picked(shape, &reduced)], |f, outer, inner, _| {
            let at = placed(&[(&kept, outer), (&reduced, inner)]);
            inputs.iter().map(|input| f.element(input, &at)).collect()
        })
    }

    pub(super) fn reduce_window(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        let (inputs, _) = self.inputs(site)?;
        let (shape, window) =
            (inputs[0].shape(), site.integers("window_dimensions", inputs[0].rank(), None)?);
        let sliding = Sliding::new(site, shape, &window, ["base_dilations", "window_dilations"])?;
        let steps = sliding.places.iter().chain(&window).map(|&size| size as f64).product();
        self.note_kernel(1, steps, &[&inputs[0].ty]);
        self.fold(f, site, [&sliding.places, &window], |f, place, within, neutral| {
            let (at, is_inside) = sliding.source(f, shape, place, within);
            let padded = |(input, &neutral)| {
                let element = f.element(input, &at);
                f.select(is_inside, element, neutral)
            };
            inputs.iter().zip(neutral).map(padded).collect()
        })
    }

    /// CHLO's scan, in the form that JAX gives its cumulative operations on a GPU: the prefixes, and then the totals.
    pub(super) fn scan(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        let ([input, init], mut outcome) = (site.take()?, Ok(()));
        let (axis, element) = (site.axis("dimension", input.rank())?, input.ty.element);
        let (others, length) = (other_axes(&[axis], input.rank()), input.shape()[axis]);
        site.fits(init.ty.element == element && init.shape() == picked(input.shape(), &others))?;
        let neutral = self
            .identity(site, input)
            .ok_or_else(|| site.operation.fault("is not supported with this operator"))?;
        let mut combine = |f: &mut Builder<'_>, left, right| {
            let results =
                caught(&mut outcome, self.operator(f, site, vec![input.one(right), input.one(left)]));
            results.first().map_or(left, |result| result.value)
        };
        let turned = |f: &mut Builder<'_>, index| {
            if site.flag("is_reverse") { f.op(Sub, [(length - 1).into(), index]) } else { index }
        };
        let (monoid, space) = (
            f.monoid(&[neutral], |f, left, right| vec![combine(f, left[0], right[0])]),
            [init.shape(), &[length]].concat(),
        );
        let prefixes = f.scan(&operands(&space), monoid, |f, at| {
            let index = turned(f, at[others.len()]);
            vec![f.element(input, &placed(&[(&others, at), (&[axis], &[index])]))]
        });
        let prefixes = Tensor::new(prefixes[0], element, &space);
        let mut with_init = |f: &mut Builder<'_>, row: &[Operand], index| {
            let (first, rest) = (f.element(init, row), f.element(&prefixes, &[row, &[index]].concat()));
            if length == 0 { first } else { combine(f, first, rest) }
        };
        let all = f.tabulate(input.shape(), element, |f, at| {
            let index = turned(f, at[axis]);
            with_init(f, &picked(at, &others), index)
        });
        let last = f.tabulate(init.shape(), element, |f, at| with_init(f, at, (length - 1).into()));
        self.note_kernel(2, 0.0, &[&input.ty, &input.ty]);
        outcome.map(|()| vec![all, last])
    }
}
