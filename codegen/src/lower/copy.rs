//! Writes values into views.

use syncut_ir::PrimType;

use super::view::{View, known_product};
use super::{Level, Lowering, Value};
use crate::plan::{Atom, Instr};

/// The side of the square that a block transposes.
const TILE: i64 = 64;
/// With a dimension shorter than this, most of a tile would be empty.
const SHORTEST_TILED: i64 = 8;

impl Lowering<'_> {
    /// Makes `dst` hold `value`. A scalar goes into every element.
    pub(super) fn write(&mut self, dst: &View, value: &Value) {
        match value {
            Value::Acc(_) => {}
            _ if dst.element == PrimType::Unit => {}
            Value::Array(src) => self.copy(dst, src),
            &Value::Scalar(value) => self.for_each_point("fill", &dst.dims, |this, indices, flat| {
                let position = this.row_at(dst, indices, flat).offset;
                this.emit(Instr::Store { buffer: dst.buffer, position, value });
            }),
        }
    }

    /// A fresh dense array with the same elements.
    pub(super) fn copied(&mut self, view: &View) -> View {
        let copy = self.allocate(view.element, view.dims.clone());
        self.copy(&copy, view);
        copy
    }

    fn copy_point(&mut self, dst: &View, src: &View, indices: &[Atom], flat: Atom) {
        let (to, from) = (self.row_at(dst, indices, flat), self.row_at(src, indices, flat));
        let value = self.fetch(from);
        self.write(&to, &value);
    }

    fn copy(&mut self, dst: &View, src: &View) {
        if dst.element == PrimType::Unit || dst == src {
            return;
        }
        if let (Some(threads), Level::Block) = (dst.private.or(src.private), self.level) {
            // Each thread must copy its own part, and needs no barrier for what others cannot see.
            let outer = (0..=dst.dims.len()).rfind(|&rank| known_product(&dst.dims[..rank]) == Some(threads));
            let Some(outer) = outer else {
                return self.refuse("this view of an array that is private to threads");
            };
            let joins = dst.private.is_none() || src.private.is_none();
            return self.spread(&dst.dims[..outer], joins, |this, indices, flat| {
                this.copy_point(dst, src, indices, flat)
            });
        }
        let direct = |this: &mut Self| {
            this.for_each_point("copy", &dst.dims, |this, indices, flat| {
                this.copy_point(dst, src, indices, flat)
            });
        };
        let fastest = |view: &View| {
            (0..view.dims.len())
                .rfind(|&axis| view.strides[axis] == Atom::ONE && view.dims[axis] != Atom::ONE)
        };
        match (fastest(dst), fastest(src)) {
            (Some(written), Some(read)) if written != read && self.level == Level::Host => {
                let shorter = self.binary(syncut_ir::Operator::SMin, dst.dims[written], dst.dims[read]);
                let is_thin = self.less(shorter, Atom::index(SHORTEST_TILED));
                self.either(is_thin, direct, |this| this.transpose(dst, src, written, read));
            }
            _ => direct(self),
        }
    }

    /// Copies through tiles in shared memory, so that neighbouring threads touch neighbouring elements
    /// both along the axis that is `read` fastest and along the one that is `written` fastest.
    pub(super) fn transpose(&mut self, dst: &View, src: &View, written: usize, read: usize) {
        let others = (0..dst.dims.len()).filter(|&axis| axis != written && axis != read);
        let order: Vec<_> = others.chain([written, read]).collect();
        let (dst, src) = (dst.permuted(&order), src.permuted(&order));
        let (batch, plane) = dst.dims.split_at(order.len() - 2);
        let side = Atom::index(TILE);
        let tiles = [batch, &[self.divide_up(plane[0], side), self.divide_up(plane[1], side)]].concat();

        self.for_each_block("transpose", &tiles, Atom::index(512), |this, indices, _| {
            let (matrix, tile) = indices.split_at(batch.len());
            let (to, from) = (this.row(&dst, matrix), this.row(&src, matrix));
            let corner = [this.mul(tile[0], side), this.mul(tile[1], side)];
            // The extra column spreads each column over all the banks.
            let staged = this.allocate(dst.element, vec![side, Atom::index(TILE + 1)]);
            for loading in [true, false] {
                this.for_each_point("transpose", &[side, side], |this, point, _| {
                    let local = if loading { [point[0], point[1]] } else { [point[1], point[0]] };
                    let global = [this.add(corner[0], local[0]), this.add(corner[1], local[1])];
                    let inside = this.in_bounds(&global, plane);
                    this.when(inside, |this| {
                        let (near, far) =
                            (this.row(&staged, &local), this.row(if loading { &from } else { &to }, &global));
                        let (target, source) = if loading { (near, far) } else { (far, near) };
                        let value = this.fetch(source);
                        this.write(&target, &value);
                    });
                });
            }
        });
    }
}
