//! Writes the loops around a kernel's code, for each part of its work.

use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;
use syncut_codegen::plan::{Atom, Calls, Combining, DeviceOp, Instr, Kernel, Plan, Reg, Schedule};

use super::device::{Callees, DeviceEmitter};
use super::vector::{Points, Sequel};
use crate::abi::{Checks, Part, task};
use crate::worker::Worker;

/// Writes one part of a kernel, whose words are a task and then its parameters.
pub(crate) fn kernel(
    b: FunctionBuilder<'_>,
    plan: &Plan,
    callees: Callees,
    checks: Checks,
    kernel: &Kernel,
    part: Part,
) {
    let mut bound = kernel.schedule.bound();
    if let Schedule::Reduce(parts) | Schedule::Scan(parts) = &kernel.schedule {
        // The running total is set again after each element.
        bound.extend(&parts.left);
    }
    let (mut e, words) = DeviceEmitter::start(b, plan, callees, checks, kernel.schedule.instrs(), bound);
    e.side.is_concurrent = part != Part::Whole;
    e.receive(&kernel.params, words, task::WORDS);
    let [start, end] = [task::START, task::END].map(|word| e.load_word(words, word));
    let prologue = Prologue {
        notes_point: checks == Checks::Observed
            && match &kernel.schedule {
                Schedule::Threads { .. } => true,
                Schedule::Reduce(parts) => parts.commutative && parts.segments == Atom::ONE,
                Schedule::Blocks { .. } | Schedule::Scan(_) => false,
            },
        releases: kernel.schedule.ops().filter_map(Calls::call).any(|call| e.returns_arrays(call)),
    };
    match &kernel.schedule {
        // Vectors would only take time to compile.
        Schedule::Threads { index, count: Atom::ONE, body } => e.count(start, end, |e, at| {
            prologue.write(e, at);
            e.set(*index, at);
            e.block(body);
        }),
        Schedule::Threads { index, body, .. } | Schedule::Blocks { index, body, .. } => {
            e.points(*index, start, end, body, |e, at| prologue.write(e, at));
        }
        Schedule::Reduce(parts) | Schedule::Scan(parts) => {
            let is_scan = matches!(kernel.schedule, Schedule::Scan(_));
            Combiner { parts, is_scan, prologue }.write(&mut e, part, words, start, end);
        }
    }
    e.end();
}

/// What comes before each point or element.
#[derive(Clone, Copy)]
struct Prologue {
    notes_point: bool,
    /// Whether calls leave arrays behind, which the last point no longer needs.
    releases: bool,
}

impl Prologue {
    fn write(self, e: &mut DeviceEmitter<'_>, point: Value) {
        if self.notes_point {
            e.service(Worker::note_point as _, &[point]);
        }
        if self.releases {
            let first = e.word(0);
            e.service(Worker::release as _, &[first]);
        }
    }
}

impl DeviceEmitter<'_> {
    /// Runs code for each of a range of points that do not depend on each other.
    pub(super) fn points(
        &mut self,
        index: Reg,
        start: Value,
        end: Value,
        body: &[Instr<DeviceOp>],
        prologue: impl Fn(&mut Self, Value),
    ) {
        let indices = &[(index, self.word(0))];
        self.each_point(Points { indices, body, sequel: Sequel::Nothing }, [start, end], prologue, |_, _| {});
    }

    /// Combines a tuple into the running total.
    pub(super) fn combine(&mut self, parts: &Combining, tuple: &[Value]) {
        self.set_all(&parts.right, tuple);
        self.block(&parts.operator.body);
        let total = self.get_all(&parts.operator.results);
        self.set_all(&parts.left, &total);
    }
}

struct Combiner<'a> {
    parts: &'a Combining,
    is_scan: bool,
    prologue: Prologue,
}

impl Combiner<'_> {
    fn write(&self, e: &mut DeviceEmitter<'_>, part: Part, words: Value, start: Value, end: Value) {
        let parts = self.parts;
        if matches!(part, Part::Whole | Part::Concurrent) {
            e.count(start, end, |e, segment| {
                let (zero, length) = (e.word(0), e.get(parts.length));
                self.fold(e, segment, zero, length, |e, _| e.block(&parts.store));
                if !self.is_scan {
                    self.prologue.write(e, length);
                    e.block(&parts.store);
                }
            });
            return;
        }
        let [segment, tuples, carry] =
            [task::SEGMENT, task::TUPLES, task::CARRY].map(|word| e.load_word(words, word));
        let tuple_at = |e: &mut DeviceEmitter<'_>, at| {
            let number = e.b.ins().isub(at, start);
            let offset = e.b.ins().imul_imm(number, 8 * parts.left.len() as i64);
            e.b.ins().iadd(tuples, offset)
        };
        if part == Part::Fold {
            self.fold(e, segment, start, end, |e, at| {
                let place = tuple_at(e, at);
                self.store_total(e, place);
            });
            if !self.is_scan {
                self.store_total(e, tuples);
            }
        } else if part == Part::Merge {
            self.begin(e, segment);
            e.count(start, end, |e, at| {
                let place = tuple_at(e, at);
                let tuple = self.load_tuple(e, place);
                e.combine(parts, &tuple);
                self.store_total(e, place);
            });
            if !self.is_scan {
                e.block(&parts.store);
            }
        } else {
            let (first, carry) = (self.begin(e, segment), self.load_tuple(e, carry));
            e.count(start, end, |e, at| {
                self.arrive(e, first, at);
                let place = tuple_at(e, at);
                let tuple = self.load_tuple(e, place);
                e.set_all(&parts.left, &carry);
                e.combine(parts, &tuple);
                e.block(&parts.store);
            });
        }
    }

    /// Starts a segment with the neutral element. Gives the flat position of its first.
    fn begin(&self, e: &mut DeviceEmitter<'_>, segment: Value) -> Value {
        let (neutral, length) = (e.get_all(&self.parts.neutral), e.get(self.parts.length));
        e.set(self.parts.segment, segment);
        e.set_all(&self.parts.left, &neutral);
        e.b.ins().imul(segment, length)
    }

    fn arrive(&self, e: &mut DeviceEmitter<'_>, first: Value, at: Value) {
        self.prologue.write(e, at);
        let flat = e.b.ins().iadd(first, at);
        e.set_all(&[self.parts.position, self.parts.flat], &[at, flat]);
    }

    /// Combines a range of a segment's elements. In a scan, `each` comes after each of them.
    fn fold(
        &self,
        e: &mut DeviceEmitter<'_>,
        segment: Value,
        start: Value,
        end: Value,
        each: impl Fn(&mut DeviceEmitter<'_>, Value),
    ) {
        let (parts, first) = (self.parts, self.begin(e, segment));
        let points = Points {
            indices: &[(parts.position, e.word(0)), (parts.flat, first)],
            body: &parts.element.body,
            sequel: if self.is_scan { Sequel::Scan(parts) } else { Sequel::Reduce(parts) },
        };
        let sequel = |e: &mut DeviceEmitter<'_>, at| {
            let element = e.get_all(&parts.element.results);
            e.combine(parts, &element);
            if self.is_scan {
                each(e, at);
            }
        };
        e.each_point(points, [start, end], |e, at| self.prologue.write(e, at), sequel);
    }

    fn load_tuple(&self, e: &mut DeviceEmitter<'_>, place: Value) -> Vec<Value> {
        self.parts
            .left
            .iter()
            .enumerate()
            .map(|(word, &reg)| e.load_scalar(e.type_of(reg), place, word))
            .collect()
    }

    fn store_total(&self, e: &mut DeviceEmitter<'_>, place: Value) {
        for (word, &reg) in self.parts.left.iter().enumerate() {
            let value = e.get(reg);
            e.store_scalar(e.type_of(reg), place, word, value);
        }
    }
}
