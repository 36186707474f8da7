//! Reads and writes at positions that are computed. A read's start is clamped, as is that of a dynamic update. A scatter
//! drops each window that does not fit whole, as XLA does.

use syncut_ir::Operand;
use syncut_ir::Operator::{Add, Sub};

use super::Translator;
use super::emit::{Builder, Emit, Outcome, Tensor, caught, operands, values};
use super::shapes::unpadded;
use super::site::{Site, are_axes, other_axes, picked};
use crate::text::{Attribute, TensorType};

/// The clamped starts of a window of some shape.
fn starts(
    f: &mut Builder<'_>,
    site: &Site<'_>,
    whole: &Tensor,
    window: &[i64],
    given: &[Tensor],
) -> Outcome<Vec<Operand>> {
    let are_integers = given.iter().all(|start| start.rank() == 0 && start.element().is_integer());
    let is_inside = window.iter().zip(whole.shape()).all(|(part, size)| (0..=*size).contains(part));
    site.fits(are_integers && is_inside && given.len() == whole.rank() && window.len() == whole.rank())?;
    let start = |axis: usize| {
        let wanted = f.index(&given[axis], &[]);
        f.clamped(wanted, whole.shape()[axis] - window[axis])
    };
    Ok((0..whole.rank()).map(start).collect())
}

fn shifted(f: &mut Builder<'_>, at: &[Operand], starts: &[Operand]) -> Vec<Operand> {
    at.iter().zip(starts).map(|(&index, &start)| f.op(Add, [index, start])).collect()
}

/// Where a position is in a window, and whether it is.
fn in_window(
    f: &mut Builder<'_>,
    at: &[Operand],
    starts: &[Operand],
    sizes: &[i64],
) -> (Vec<Operand>, Operand) {
    let distances = Vec::from_iter(at.iter().zip(starts).map(|(&index, &start)| f.op(Sub, [index, start])));
    unpadded(f, &distances, sizes, &vec![0; sizes.len()], &vec![1; sizes.len()])
}

/// Whether an update is a map over the whole operand. That fuses with its neighbours, which pays if the operand is small or
/// has few such windows.
fn is_written_whole(operand: &Tensor, update: &Tensor) -> bool {
    const SMALL: i64 = 512;
    const FEW: i64 = 8;
    operand.ty.count() <= SMALL.max(FEW * update.ty.count())
}

pub(super) fn dynamic_slice(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let (operand, given) = site.first()?;
    let shape = site.integers("slice_sizes", operand.rank(), None)?;
    let starts = starts(f, site, operand, &shape, given)?;
    Ok(f.tabulate(&shape, operand.ty.element, |f, at| {
        let indices = shifted(f, at, &starts);
        f.element(operand, &indices)
    }))
}

/// How the elements of a gather's result, or of a scatter's updates, relate to those of the operand.
struct Windows<'t> {
    operand: &'t [i64],
    indices: &'t Tensor,
    /// The axis of `indices` along which a start lies. It may be one past the last.
    vector_axis: usize,
    /// The operand's axis for each part of a start.
    started: Vec<usize>,
    /// The axes of the operand and of `indices` that go together.
    batches: Vec<(usize, usize)>,
    /// The axes within a window, in the outer tensor and in the operand.
    within: Vec<(usize, usize)>,
    /// The outer tensor's other axes, which choose the window.
    choosing: Vec<usize>,
    /// The size of a window along each axis of the operand.
    sizes: Vec<i64>,
}

impl<'t> Windows<'t> {
    /// `names` are those of the fields for the window's axes, the collapsed ones, the two batches and the started ones.
    fn new(
        site: &Site<'_>,
        numbers: Attribute<'_>,
        names: [&str; 5],
        [operand, indices]: [&'t Tensor; 2],
        outer: &[i64],
    ) -> Outcome<Self> {
        let ranks = [outer.len(), operand.rank(), operand.rank(), indices.rank(), operand.rank()];
        let axes = |at: usize| site.axes_in(numbers, names[at], ranks[at]);
        let (window, collapsed, own_batch, other_batch, started) =
            (axes(0)?, axes(1)?, axes(2)?, axes(3)?, axes(4)?);
        let vector_axis =
            numbers.field("index_vector_dim").and_then(Attribute::integer).unwrap_or(0) as usize;
        let (dropped, choosing) = ([collapsed, own_batch.clone()].concat(), other_axes(&window, outer.len()));
        let kept = other_axes(&dropped, operand.rank());
        site.fits(
            indices.element().is_integer()
                && vector_axis <= indices.rank()
                && *indices.shape().get(vector_axis).unwrap_or(&1) == started.len() as i64
                && are_axes(&dropped, operand.rank())
                && are_axes(&[&started[..], &own_batch].concat(), operand.rank())
                && kept.len() == window.len()
                && !other_batch.contains(&vector_axis)
                && picked(operand.shape(), &own_batch) == picked(indices.shape(), &other_batch)
                && picked(outer, &choosing)
                    == picked(indices.shape(), &other_axes(&[vector_axis], indices.rank())),
        )?;
        let (within, mut sizes) = (Vec::from_iter(window.into_iter().zip(kept)), vec![1; operand.rank()]);
        site.fits(within.iter().all(|&(axis, own)| outer[axis] <= operand.shape()[own]))?;
        within.iter().for_each(|&(axis, own)| sizes[own] = outer[axis]);
        let batches = own_batch.into_iter().zip(other_batch).collect();
        Ok(Self { operand: operand.shape(), indices, vector_axis, started, batches, within, choosing, sizes })
    }

    /// The outer tensor's element for one of the operand, and whether there is one. Each batch must have one window.
    fn source(&self, f: &mut Builder<'_>, at: &[Operand]) -> (Vec<Operand>, Operand) {
        let mut outer = vec![0i64.into(); self.within.len() + self.choosing.len()];
        for &(own, other) in &self.batches {
            outer[self.choosing[other - usize::from(other > self.vector_axis)]] = at[own];
        }
        let starts = self.position(f, &outer, false);
        let (within, is_inside) = in_window(f, at, &starts, &self.sizes);
        self.within.iter().for_each(|&(axis, own)| outer[axis] = within[own]);
        (outer, is_inside)
    }

    /// The operand's element for one of the outer tensor. A start that is out of bounds `clamps`, or gives a position that is too.
    fn position(&self, f: &mut Builder<'_>, at: &[Operand], clamps: bool) -> Vec<Operand> {
        let (mut position, mut chosen) = (vec![0i64.into(); self.operand.len()], picked(at, &self.choosing));
        chosen.insert(self.vector_axis, 0i64.into());
        self.batches.iter().for_each(|&(own, other)| position[own] = chosen[other]);
        self.within.iter().for_each(|&(axis, own)| position[own] = at[axis]);
        for (part, &axis) in (0i64..).zip(&self.started) {
            chosen[self.vector_axis] = part.into();
            let (mut start, last) = (
                f.index(self.indices, &chosen[..self.indices.rank()]),
                self.operand[axis] - self.sizes[axis],
            );
            if clamps {
                start = f.clamped(start, last);
            } else if self.sizes[axis] > 1 {
                let fits = f.is_below(start, last + 1);
                start = f.select(fits, start, self.operand[axis].into());
            }
            position[axis] = f.op(Add, [position[axis], start]);
        }
        position
    }
}

pub(super) fn gather(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    const NAMES: [&str; 5] = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];
    let ([operand, indices], shape) = (site.take()?, &site.result()?.shape);
    let windows = Windows::new(site, site.attribute("dimension_numbers")?, NAMES, [operand, indices], shape)?;
    Ok(f.tabulate(shape, operand.ty.element, |f, at| {
        let position = windows.position(f, at, true);
        f.element(operand, &position)
    }))
}

impl<'a> Translator<'a> {
    pub(super) fn dynamic_update_slice(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Tensor> {
        let [operand, update, given @ ..] = &site.operands[..] else {
            return Err(site.operation.fault("has too few operands"));
        };
        site.fits(operand.ty.element == update.ty.element)?;
        let starts = starts(f, site, operand, update.shape(), given)?;
        if operand.shape() == update.shape() {
            return Ok(update.clone());
        }
        self.note_kernel(0, 0.0, &[&update.ty]);
        if is_written_whole(operand, update) {
            return Ok(f.tabulate(operand.shape(), operand.ty.element, |f, at| {
                let (within, is_inside) = in_window(f, at, &starts, update.shape());
                let (new, old) = (f.element(update, &within), f.element(operand, at));
                f.select(is_inside, new, old)
            }));
        }
        let copy = f.replicate(&[], operand.value);
        let value = f.scatter(&[copy], &operands(update.shape()), |f, at| {
            (shifted(f, at, &starts), vec![f.element(update, at)])
        })[0];
        Ok(Tensor { value, ..operand.clone() })
    }

    pub(super) fn scatter(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        const NAMES: [&str; 5] = [
            "update_window_dims",
            "inserted_window_dims",
            "input_batching_dims",
            "scatter_indices_batching_dims",
            "scatter_dims_to_operand_dims",
        ];
        let count = site.operands.len() / 2;
        site.fits(count > 0 && site.operands.len() % 2 == 1)?;
        let (inputs, indices, updates) =
            (&site.operands[..count], &site.operands[count], &site.operands[count + 1..]);
        let (shape, region, mut outcome) = (updates[0].shape(), site.region(0)?, Ok(()));
        let is_alike = |(input, update): (&Tensor, &Tensor)| {
            input.shape() == inputs[0].shape()
                && update.ty == TensorType { shape: shape.into(), ..input.ty.clone() }
        };
        site.fits(inputs.iter().zip(updates).all(is_alike))?;
        let windows = Windows::new(
            site,
            site.attribute("scatter_dimension_numbers")?,
            NAMES,
            [&inputs[0], indices],
            shape,
        )?;
        site.require(inputs[0].rank() > 0 && !self.is_in_kernel, "into a scalar is not supported")?;
        if inputs[0].ty.count() == 0 || updates[0].ty.count() == 0 {
            return Ok(inputs.into());
        }
        self.note_kernel(1, 0.0, &[&updates[0].ty]);
        let elements = |f: &mut Builder<'_>, tensors: &[Tensor], at: &[Operand]| {
            Vec::from_iter(tensors.iter().map(|tensor| f.element(tensor, at)))
        };
        let overwrites = matches!(&region.operations[..], [only] if only.operands.iter().map(|name| name.0).eq(region.params.iter().skip(count).map(|param| param.0)));
        // Windows of different batches never meet.
        let rivals = windows.choosing.iter().map(|&axis| shape[axis]).product::<i64>();
        let are_alone = rivals <= windows.batches.iter().map(|&(own, _)| inputs[0].shape()[own]).product();
        if are_alone && is_written_whole(&inputs[0], &updates[0]) {
            let results = f.tabulate_all(
                inputs[0].shape(),
                &Vec::from_iter(inputs.iter().map(|input| input.ty.element)),
                |f, at| {
                    let (source, is_inside) = windows.source(f, at);
                    let (old, given) = (elements(f, inputs, at), elements(f, updates, &source));
                    let new = caught(&mut outcome, self.combined(f, site, inputs, &old, &given));
                    new.into_iter().zip(old).map(|(new, old)| f.select(is_inside, new, old)).collect()
                },
            );
            return outcome.map(|()| results);
        }
        let copies = Vec::from_iter(inputs.iter().map(|input| f.replicate(&[], input.value)));
        let results = if overwrites || are_alone || site.flag("unique_indices") {
            let space = operands(if shape.is_empty() { &[1] } else { shape });
            f.scatter(&copies, &space, |f, at| {
                let position = windows.position(f, at, false);
                let inside = Vec::from_iter(
                    position.iter().zip(inputs[0].shape()).map(|(&index, &size)| f.clamped(index, size - 1)),
                );
                let (old, new) = (elements(f, inputs, &inside), elements(f, updates, at));
                (position, caught(&mut outcome, self.combined(f, site, inputs, &old, &new)))
            })
        } else {
            let neutral = self.identity(site, &inputs[0]).filter(|_| count == 1);
            let neutral = neutral.ok_or_else(|| {
                site.operation.fault("is only supported with this operator if its indices are unique")
            })?;
            let monoid = f.monoid(&[neutral], |f, left, right| {
                caught(&mut outcome, self.combined(f, site, inputs, left, right))
            });
            f.histogram(&copies, updates[0].ty.count().into(), monoid, |f, flat| {
                let at = f.unflattened(flat, shape);
                [windows.position(f, &at, false), elements(f, updates, &at)].concat()
            })
        };
        outcome.map(|()| {
            results.into_iter().zip(inputs).map(|(value, input)| Tensor { value, ..input.clone() }).collect()
        })
    }

    /// The operation's operator, on two tuples of the elements of some tensors.
    pub(super) fn combined(
        &mut self,
        f: &mut Builder<'_>,
        site: &Site<'a>,
        tensors: &[Tensor],
        left: &[Operand],
        right: &[Operand],
    ) -> Outcome<Vec<Operand>> {
        let typed = |side: &[Operand]| {
            Vec::from_iter(tensors.iter().zip(side).map(|(tensor, &value)| tensor.one(value)))
        };
        let results = self.operator(f, site, [typed(left), typed(right)].concat())?;
        site.fits(
            results.iter().map(|result| result.ty.element).eq(tensors.iter().map(|tensor| tensor.ty.element)),
        )?;
        Ok(values(&results))
    }
}
