//! Lowers reductions and scans.
//!
//! Tuples of scalars get a schedule of their own, which makes one pass. Anything else, and everything
//! inside a block, stores its elements and combines them in rounds of doubling distance.

use syncut_ir::{BodyId, Operator, Reducer, SegOp, VarId};

use super::view::View;
use super::{Level, Lowering, Value};
use crate::plan::{Atom, Code, Combining, Instr, Reg, Schedule};

/// Larger tuples would not fit a scan's tile into shared memory.
pub(super) const MOST_SCALARS: usize = 16;

fn arrays(values: &[Value]) -> Vec<View> {
    values
        .iter()
        .filter_map(|value| if let Value::Array(view) = value { Some(view.clone()) } else { None })
        .collect()
}

fn operand_count(reducers: &[Reducer]) -> usize {
    reducers.iter().map(|reducer| reducer.neutral.len()).sum()
}

impl Lowering<'_> {
    pub(super) fn reduce(&mut self, pattern: &[VarId], seg: &SegOp, reducers: &[Reducer]) -> Vec<Value> {
        let (function, count) = (self.function(), operand_count(reducers));
        let totals: Vec<_> = pattern[..count].iter().map(|&var| self.fresh(var)).collect();
        let mapped = self.destinations(seg, &pattern[count..], &function[seg.body].results[count..]);
        if self.fits_one_pass(seg, reducers) {
            self.one_pass("segred", seg, reducers, &totals, &mapped, Schedule::Reduce);
            return [totals, mapped].concat();
        }

        let elements = self.arrays_for_results(seg, count);
        self.store_elements(seg, &elements, &mapped);
        let dims = self.atoms(&seg.dims());
        let (&length, segments) = dims.split_last().expect("a reduction has a dimension");
        let (mut elements, mut results) = (arrays(&elements).into_iter(), arrays(&totals).into_iter());
        for reducer in reducers {
            let take =
                |views: &mut std::vec::IntoIter<View>| views.take(reducer.neutral.len()).collect::<Vec<_>>();
            let (elements, results) = (take(&mut elements), take(&mut results));
            self.rounds(length, |this, distance| {
                let (reach, stride) = (this.sub(length, distance), this.add(distance, distance));
                let pairs = this.divide_up(reach, stride);
                this.combine_pairs(seg, reducer, &elements, pairs, |this, pair| {
                    let left = this.mul(pair, stride);
                    (super::emit::TRUE, [left, this.add(left, distance), left])
                });
            });
            let space = [segments, &self.atoms(&reducer.shape)].concat();
            self.for_each_point("segred", &space, |this, indices, _| {
                let (segment, lane) = indices.split_at(segments.len());
                this.bind_point(seg, &[segment, &[Atom::ZERO]].concat(), Atom::ZERO);
                for ((result, all), &neutral) in results.iter().zip(&elements).zip(&reducer.neutral) {
                    let (place, first) =
                        (this.row(result, indices), this.row(all, &[segment, &[Atom::ZERO], lane].concat()));
                    let any = this.less(Atom::ZERO, length);
                    this.either(
                        any,
                        |this| {
                            let total = this.fetch(first);
                            this.write(&place, &total);
                        },
                        |this| this.write(&place, &this.value(neutral)),
                    );
                }
            });
        }
        [totals, mapped].concat()
    }

    pub(super) fn scan(
        &mut self,
        pattern: &[VarId],
        seg: &SegOp,
        reducers: &[Reducer],
        post: Option<BodyId>,
    ) -> Vec<Value> {
        let (results, count) = (&self.function()[seg.body].results, operand_count(reducers));
        let stored = match post {
            Some(_) => self.arrays_for_results(seg, results.len()),
            None => self.destinations(seg, pattern, results),
        };
        let (prefixes, mapped) = stored.split_at(count);
        let dims = self.atoms(&seg.dims());
        if self.fits_one_pass(seg, reducers) {
            self.one_pass("segscan", seg, reducers, prefixes, mapped, Schedule::Scan);
        } else {
            self.store_elements(seg, prefixes, mapped);
            let (length, mut views) = (dims[dims.len() - 1], arrays(prefixes).into_iter());
            for reducer in reducers {
                let elements: Vec<_> = views.by_ref().take(reducer.neutral.len()).collect();
                // In each aligned run of twice the distance, the first half's total joins all of the second.
                self.rounds(length, |this, distance| {
                    this.combine_pairs(seg, reducer, &elements, length, |this, position| {
                        let (half, mask) =
                            (this.binary(Operator::And, position, distance), this.sub(Atom::ZERO, distance));
                        let start = this.binary(Operator::And, position, mask);
                        (this.less(Atom::ZERO, half), [this.sub(start, Atom::ONE), position, position])
                    });
                });
            }
        }
        let Some(post) = post else { return stored };
        let outputs: Vec<_> = pattern.iter().map(|&var| self.fresh(var)).collect();
        self.for_each_point("segscan", &dims, |this, indices, flat| {
            this.bind_point(seg, indices, flat);
            let argument = |value: &Value| match value {
                Value::Array(view) => {
                    let element = this.row_at(view, indices, flat);
                    this.fetch(element)
                }
                acc => acc.clone(),
            };
            let args: Vec<_> = stored.iter().map(argument).collect();
            let results = this.body(post, args);
            outputs
                .iter()
                .zip(&results)
                .for_each(|(output, result)| this.store_row(output, indices, flat, result));
        });
        outputs
    }

    /// Arrays for the first `count` results of every point.
    fn arrays_for_results(&mut self, seg: &SegOp, count: usize) -> Vec<Value> {
        let function = self.function();
        let types = function[seg.body].results[..count]
            .iter()
            .map(|r| function.type_of(r.value).repeated(&seg.dims()));
        types.map(|ty| self.fresh_of_type(&ty)).collect()
    }

    fn store_elements(&mut self, seg: &SegOp, elements: &[Value], mapped: &[Value]) {
        let all = [elements, mapped].concat();
        self.for_each_point("segmap", &self.atoms(&seg.dims()), |this, indices, flat| {
            _ = this.point(seg, &all, indices, flat)
        });
    }

    /// Emits `round` for the distances 1, 2, 4 and so on, below `length`.
    fn rounds(&mut self, length: Atom, round: impl FnOnce(&mut Self, Atom)) {
        let (distance, again) = (self.index_reg(), self.scalar_reg(syncut_ir::PrimType::Bool));
        let advance = |this: &mut Self, next: Atom| {
            let more = this.less(next, length);
            this.set_all(vec![(distance, next), (again, more)]);
        };
        advance(self, Atom::ONE);
        let (body, ()) = self.block(|this| {
            round(this, distance.into());
            let next = this.add(distance.into(), distance.into());
            advance(this, next);
        });
        self.emit(Instr::While { condition: again.into(), body, origin: self.origin.clone() });
    }

    /// In every segment, applies an operator `count` times. `places` gives, for each of those, whether to
    /// do it, and the positions of the left operand, the right operand and the result.
    fn combine_pairs(
        &mut self,
        seg: &SegOp,
        reducer: &Reducer,
        elements: &[View],
        count: Atom,
        places: impl FnOnce(&mut Self, Atom) -> (Atom, [Atom; 3]),
    ) {
        let mut space = self.atoms(&seg.dims());
        let axis = space.len() - 1;
        space[axis] = count;
        space.extend(self.atoms(&reducer.shape));
        self.for_each_point("combine", &space, |this, indices, flat| {
            let (wanted, positions) = places(this, indices[axis]);
            this.bind_point(seg, &indices[..=axis], flat);
            this.when(wanted, |this| {
                let [left, right, result] = positions.map(|position| {
                    let indices = [&indices[..axis], &[position], &indices[axis + 1..]].concat();
                    elements.iter().map(|all| this.row(all, &indices)).collect::<Vec<_>>()
                });
                let operands: Vec<_> =
                    left.into_iter().chain(right).map(|place| this.operand_from(place)).collect();
                let values = this.body(reducer.body, operands);
                result.iter().zip(&values).for_each(|(place, value)| this.write(place, value));
            });
        });
    }

    /// What is in a place, for an operator. It gets a copy of an array, since it may update or return it.
    pub(super) fn operand_from(&mut self, place: View) -> Value {
        if place.dims.is_empty() { self.fetch(place) } else { Value::Array(self.copied(&place)) }
    }

    /// Whether an operator takes scalars, and is the same at every point.
    pub(super) fn is_on_plain_scalars(&self, seg: &SegOp, reducer: &Reducer) -> bool {
        let function = self.function();
        let mut uses_index =
            reducer.neutral.iter().any(|value| seg.indices().any(|index| *value == index.into()));
        function
            .for_each_use_in(reducer.body, &mut |var| uses_index |= seg.indices().any(|index| index == var));
        !uses_index && reducer.neutral.iter().all(|&value| function.type_of(value).scalar().is_some())
    }

    fn fits_one_pass(&self, seg: &SegOp, reducers: &[Reducer]) -> bool {
        self.level == Level::Host
            && (1..=MOST_SCALARS).contains(&operand_count(reducers))
            && reducers
                .iter()
                .all(|reducer| reducer.shape.is_empty() && self.is_on_plain_scalars(seg, reducer))
    }

    fn one_pass(
        &mut self,
        purpose: &'static str,
        seg: &SegOp,
        reducers: &[Reducer],
        combined: &[Value],
        mapped: &[Value],
        schedule: fn(Box<Combining>) -> Schedule,
    ) {
        let dims = self.atoms(&seg.dims());
        let (&length, outer) = dims.split_last().expect("a reduction or scan has a dimension");
        let segments = self.volume(outer);
        let element = |this: &mut Self, [segment, position, flat]: [Atom; 3]| {
            let indices = [this.unflatten(segment, outer), vec![position]].concat();
            this.point(seg, mapped, &indices, flat)
        };
        let places = |this: &mut Self, [segment, _, flat]: [Atom; 3]| {
            let place = |view: View| {
                let at = if view.dims.len() == dims.len() { flat } else { segment };
                this.dense_view(view.buffer, at, Vec::new(), Atom::ONE)
            };
            arrays(combined).into_iter().map(place).collect()
        };
        self.launch(purpose, |this| schedule(this.combining([segments, length], reducers, element, places)));
    }

    /// The code of a kernel that combines what `element` gives, and stores it in what `places` gives. Both get
    /// the segment, the position in it and the position among all elements.
    pub(super) fn combining(
        &mut self,
        [segments, length]: [Atom; 2],
        reducers: &[Reducer],
        element: impl FnOnce(&mut Self, [Atom; 3]) -> Vec<Value>,
        places: impl FnOnce(&mut Self, [Atom; 3]) -> Vec<View>,
    ) -> Box<Combining> {
        let neutral: Vec<_> = reducers.iter().flat_map(|reducer| self.atoms(&reducer.neutral)).collect();
        let code = |(body, values): (_, Vec<Value>)| Code {
            body,
            results: values.iter().map(Value::atom).collect(),
        };
        let point @ [segment, position, flat] = [(); 3].map(|()| self.index_reg());
        let [left, right]: [Vec<Reg>; 2] = [(); 2]
            .map(|()| neutral.iter().map(|&atom| self.scalar_reg(self.type_of(atom).element())).collect());
        let element = code(self.at_level(Level::Thread, |this| element(this, point.map(Atom::Reg))));
        let operator = code(self.at_level(Level::Thread, |this| {
            let mut results = Vec::new();
            for reducer in reducers {
                let own = results.len()..results.len() + reducer.neutral.len();
                let operands = left[own.clone()].iter().chain(&right[own]);
                results.extend(this.body(reducer.body, operands.map(|&reg| Value::Scalar(reg.into()))));
            }
            results
        }));
        let (store, ()) = self.at_level(Level::Thread, |this| {
            for (place, &value) in places(this, point.map(Atom::Reg)).iter().zip(&left) {
                this.write(place, &Value::Scalar(value.into()));
            }
        });
        let commutative = reducers.iter().all(|reducer| reducer.commutative);
        Box::new(Combining {
            segments,
            length,
            commutative,
            segment,
            position,
            flat,
            element,
            neutral,
            left,
            right,
            operator,
            store,
        })
    }
}
