//! Lowers maps and kernels of one thread, and stores what any parallel operation maps.

use syncut_ir::{BodyId, BodyResult, Level as SegLevel, Operand, ResultForm, SegKind, SegOp, Type, VarId};

use super::view::View;
use super::{Level, Lowering, Value};
use crate::plan::Atom;

impl Lowering<'_> {
    pub(super) fn gpu_body(&mut self, pattern: &[VarId], body: BodyId) -> Vec<Value> {
        let results = &self.function()[body].results;
        let in_place: Vec<_> =
            results.iter().map(|result| self.updated_in_place(body, result.value)).collect();
        let cell = |(&var, in_place): (&VarId, &Option<View>)| match in_place {
            Some(array) => Value::Array(array.broadcast(&[Atom::ONE])),
            None => self.fresh(var),
        };
        let cells: Vec<_> = pattern.iter().zip(&in_place).map(cell).collect();
        self.for_each_point("gpu", &[], |this, _, _| {
            this.configure(|kernel| kernel.exact = true);
            for ((cell, result), _) in
                cells.iter().zip(this.body(body, [])).zip(&in_place).filter(|(_, array)| array.is_none())
            {
                this.store_row(cell, &[Atom::ZERO], Atom::ZERO, &result);
            }
        });
        cells
    }

    /// The host's array that a kernel of one thread consumes and returns, and so need not copy.
    fn updated_in_place(&self, body: BodyId, result: Operand) -> Option<View> {
        let function = self.function();
        let result = result.var().filter(|&var| function.ty(var).is_array())?;
        let (source, is_consumed) = function.updated_source(body, result);
        let is_own = function.statements_in(body).any(|stm| function.pattern(stm).contains(&source));
        // Two results must not share memory, even if the body returns one array twice.
        let times = function[body].results.iter().filter(|other| other.value == result.into()).count();
        (is_consumed && !is_own && times == 1).then(|| self.view(source))
    }

    pub(super) fn seg_op(&mut self, pattern: &[VarId], seg: &SegOp) -> Vec<Value> {
        if self.level == Level::Thread {
            self.refuse("a parallel operation inside an accumulator's operator");
        }
        let results = match &seg.kind {
            SegKind::Map => self.map(pattern, seg),
            SegKind::Reduce(reducers) => self.reduce(pattern, seg, reducers),
            SegKind::Scan(reducers, post) => self.scan(pattern, seg, reducers, *post),
            SegKind::Hist(ops) => self.histogram(seg, ops),
        };
        // A reduction with no segments gives scalars.
        results
            .into_iter()
            .map(|value| if let Value::Array(view) = value { self.fetch(view) } else { value })
            .collect()
    }

    /// Room for a variable.
    pub(super) fn fresh(&mut self, var: VarId) -> Value {
        self.fresh_of_type(self.function().ty(var))
    }

    pub(super) fn fresh_of_type(&mut self, ty: &Type) -> Value {
        match ty.accumulator() {
            Some(acc) => self.value(acc.token),
            None => Value::Array(self.allocate(ty.element(), self.shape(ty))),
        }
    }

    /// The arrays that mapped results go into.
    pub(super) fn destinations(
        &mut self,
        seg: &SegOp,
        pattern: &[VarId],
        results: &[BodyResult],
    ) -> Vec<Value> {
        let destination = |(&var, result): (&VarId, &BodyResult)| {
            let ty = self.function().ty(var);
            match result.form {
                ResultForm::Scatter(_) => self.value(result.value),
                ResultForm::Private if ty.is_array() && seg.kind == SegKind::Map => {
                    Value::Array(self.allocate_private(ty.element(), self.shape(ty), seg.space.len()))
                }
                _ => self.fresh(var),
            }
        };
        pattern.iter().zip(results).map(destination).collect()
    }

    pub(super) fn bind_point(&mut self, seg: &SegOp, indices: &[Atom], flat: Atom) {
        let vars: Vec<_> = seg.indices().collect();
        self.bind_all(&vars, indices.iter().chain([&flat]).map(|&index| Value::Scalar(index)));
    }

    /// Emits the body at one point, and stores its last results in `mapped`. Gives the others.
    pub(super) fn point(
        &mut self,
        seg: &SegOp,
        mapped: &[Value],
        indices: &[Atom],
        flat: Atom,
    ) -> Vec<Value> {
        self.bind_point(seg, indices, flat);
        let mut values = self.body(seg.body, []);
        let first = values.len() - mapped.len();
        for ((dest, result), value) in
            mapped.iter().zip(&self.function()[seg.body].results[first..]).zip(values.split_off(first))
        {
            match (&result.form, dest, &value) {
                (ResultForm::Scatter(writes), Value::Array(dest), _) => {
                    for (slice, value) in writes {
                        let inside = self.slice_in_bounds(dest, slice);
                        self.when(inside, |this| {
                            let place = this.sliced(dest, slice);
                            this.write(&place, &this.value(*value));
                        });
                    }
                }
                (ResultForm::Tile(dims), Value::Array(dest), Value::Array(tile)) => {
                    self.store_tile(dest, tile, indices, dims.len(), 0)
                }
                (ResultForm::RegisterTile(dims), Value::Array(dest), Value::Array(tile)) => {
                    self.store_tile(dest, tile, indices, dims.len(), dims.len());
                }
                _ => self.store_row(dest, indices, flat, &value),
            }
        }
        values
    }

    pub(super) fn store_row(&mut self, dest: &Value, indices: &[Atom], flat: Atom, value: &Value) {
        if let Value::Array(dest) = dest {
            let place = self.row_at(dest, indices, flat);
            self.write(&place, value);
        }
    }

    /// Stores the part of a block's tile that is inside `dest`. The tile has `rank` dimensions that are
    /// shared among the threads, then `inner` that each thread goes through.
    fn store_tile(&mut self, dest: &View, tile: &View, block: &[Atom], rank: usize, inner: usize) {
        let (among_threads, within) = tile.dims[..rank + inner].split_at(rank);
        self.for_each_point("tile", among_threads, |this, thread, _| {
            let own = this.row(tile, thread);
            this.for_each_point("tile", within, |this, register, _| {
                let position = |axis: usize| {
                    let start = this.mul(block[axis], among_threads[axis]);
                    let coarse = this.add(start, thread[axis]);
                    let scaled = this.mul(coarse, within.get(axis).copied().unwrap_or(Atom::ONE));
                    this.add(scaled, register.get(axis).copied().unwrap_or(Atom::ZERO))
                };
                let indices: Vec<_> = (0..rank).map(position).collect();
                let inside = this.in_bounds(&indices, &dest.dims);
                this.when(inside, |this| {
                    let (place, element) = (this.row(dest, &indices), this.row(&own, register));
                    let element = this.fetch(element);
                    this.write(&place, &element);
                });
            });
        });
    }

    fn map(&mut self, pattern: &[VarId], seg: &SegOp) -> Vec<Value> {
        let dims = self.atoms(&seg.dims());
        let mapped = self.destinations(seg, pattern, &self.function()[seg.body].results);
        let point = |this: &mut Self, indices: &[Atom], flat| _ = this.point(seg, &mapped, indices, flat);
        if seg.level == SegLevel::Block && self.level == Level::Host {
            let threads = seg.grid.map_or(Atom::index(256), |grid| self.atom(grid.threads));
            self.for_each_block("segmap", &dims, threads, point);
        } else {
            self.for_each_point("segmap", &dims, point);
        }
        mapped
    }
}
