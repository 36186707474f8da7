//! Runs several neighbouring points at once, in vector registers.
//!
//! The points are taken in **runs**, along which each index is linear and each comparison of one stays as it is. What
//! is the same for a whole run, with its checks and the bounds of its accesses, is worked out at its start. The longest
//! part of the code that can runs in vectors, and the rest for one point after another.
//!
//! Vector code never reports a failure. If a point might fail, the scalar code takes over before anything is stored.
//! That also runs the points that fill no vector.

mod arithmetic;
mod body;
mod lanes;
mod order;
mod runs;
mod survey;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, InstBuilder, InstructionData, Opcode, Value};
use cranelift_frontend::Variable;
use lanes::Lanes;
use rustc_hash::{FxHashMap, FxHashSet};
use survey::Survey;
use syncut_codegen::plan::{Atom, Combining, DeviceOp, Instr, Reg};

use super::device::DeviceEmitter;
use crate::abi::Checks;

/// The most points that the scalar code takes before another run is tried, where runs keep being too short.
const LONGEST_PAUSE: i64 = 1024;
/// A constant number of points gets a single run, with its vectors written out, if those have at most so many instructions.
const LONGEST_WRITTEN_OUT: usize = 64;

/// Code for points that do not depend on each other.
#[derive(Clone, Copy)]
pub(super) struct Points<'a> {
    /// The registers that count the points, each with its value at point zero.
    pub indices: &'a [(Reg, Value)],
    pub body: &'a [Instr<DeviceOp>],
    pub sequel: Sequel<'a>,
}

/// What becomes of a point's results.
#[derive(Clone, Copy)]
pub(super) enum Sequel<'a> {
    Nothing,
    Reduce(&'a Combining),
    Scan(&'a Combining),
}

/// The vector code that is being written.
struct Vectors<'e, 'a> {
    e: &'e mut DeviceEmitter<'a>,
    survey: &'e Survey,
    /// The value of each register that does not vary: at the run's first point if it is steady, or else at the vector's.
    scalars: FxHashMap<Reg, Value>,
    strides: FxHashMap<Reg, Value>,
    /// The varying registers that are set once, and the others.
    values: FxHashMap<Reg, Lanes>,
    variables: FxHashMap<Reg, Vec<Variable>>,
    /// Those among the latter that the code so far has set.
    defined: FxHashSet<Reg>,
    /// How far the vector is into its run, once that has started.
    offset: Option<Value>,
    /// Leaves the vector at an offset to the scalar code.
    give_up: Block,
}

impl DeviceEmitter<'_> {
    /// Runs a range of points. `before` and `after` write what comes around each one's scalar code, the latter for the sequel.
    pub(super) fn each_point(
        &mut self,
        points: Points<'_>,
        [start, end]: [Value; 2],
        before: impl Fn(&mut Self, Value),
        after: impl Fn(&mut Self, Value),
    ) {
        let one_by_one = |e: &mut Self, start, end| {
            e.count(start, end, |e, at| {
                before(e, at);
                for &(index, first) in points.indices {
                    let value = e.b.ins().iadd(first, at);
                    e.set(index, value);
                }
                e.block(points.body);
                after(e, at);
            });
        };
        let survey = (self.side.checks == Checks::Bounds).then(|| Survey::of(self, points)).flatten();
        let Some(survey) = survey else { return one_by_one(self, start, end) };

        if let Some((first, last)) = self.known(start).zip(self.known(end))
            && let vectors = usize::try_from(last - first).unwrap_or(0) / survey.lanes()
            && vectors.saturating_mul(survey.length) <= LONGEST_WRITTEN_OUT
        {
            let reached = match vectors {
                0 => start,
                _ => {
                    let most = self.word((vectors * survey.lanes()) as u64);
                    Vectors::new(self, &survey).run(points, start, most, Some(vectors), &after)[0]
                }
            };
            return one_by_one(self, reached, end);
        }

        let [top, scalar, done] = [(); 3].map(|()| self.b.create_block());
        let [at, pause] = [(); 2].map(|()| self.b.append_block_param(top, I64));
        let [from, until, next_pause] = [(); 3].map(|()| self.b.append_block_param(scalar, I64));
        // A count below zero must not wrap around.
        let (end, one) = (self.b.ins().smax(end, start), self.word(1));
        self.b.ins().jump(top, &[start.into(), one.into()]);
        self.b.switch_to_block(top);
        let left = self.b.ins().isub(end, at);
        let fills_one = self.b.ins().icmp_imm(IntCC::SignedGreaterThanOrEqual, left, survey.lanes() as i64);
        self.require(fills_one, scalar, &[at, end, one]);

        let [reached, rest] = Vectors::new(self, &survey).run(points, at, left, None, &after);
        let (has_run, doubled) = (self.b.ins().isub(reached, at), self.b.ins().iadd(pause, pause));
        let longest = self.word(LONGEST_PAUSE as u64);
        let longer = self.b.ins().umin(doubled, longest);
        let (pause, paused) = (self.b.ins().select(has_run, one, longer), self.b.ins().umin(pause, left));
        let paused = self.b.ins().iadd(at, paused);
        let rest = self.b.ins().smax(rest, paused);
        let rest = self.b.ins().smax(rest, reached);
        self.b.ins().jump(scalar, &[reached.into(), rest.into(), pause.into()]);

        self.enter(scalar);
        one_by_one(self, from, until);
        let has_more = self.b.ins().icmp(IntCC::SignedLessThan, until, end);
        self.b.ins().brif(has_more, top, &[until.into(), next_pause.into()], done, &[]);
        self.b.seal_block(top);
        self.enter(done);
    }

    fn known(&self, value: Value) -> Option<i64> {
        let dfg = &self.b.func.dfg;
        match dfg.insts[dfg.value_def(value).inst()?] {
            InstructionData::UnaryImm { opcode: Opcode::Iconst, imm } => Some(imm.bits()),
            _ => None,
        }
    }
}

impl<'e, 'a> Vectors<'e, 'a> {
    fn new(e: &'e mut DeviceEmitter<'a>, survey: &'e Survey) -> Self {
        let (scalars, strides, values, variables, defined) = Default::default();
        let give_up = e.b.create_block();
        e.b.append_block_param(give_up, I64);
        Self { e, survey, scalars, strides, values, variables, defined, offset: None, give_up }
    }

    /// Does the vectors of the run that starts at a point, with at most so many points. Gives the first that is not done,
    /// and the end of those that the scalar code must do. Vectors that are `written_out` run only if the run has all those points.
    fn run(
        mut self,
        points: Points<'_>,
        start: Value,
        most: Value,
        written_out: Option<usize>,
        after: &impl Fn(&mut DeviceEmitter<'a>, Value),
    ) -> [Value; 2] {
        let (lanes, (prefix, suffix)) = (self.survey.lanes(), points.body.split_at(self.survey.prefix));
        let totals = match points.sequel {
            Sequel::Reduce(parts) if self.survey.has_totals => Some(parts),
            _ => None,
        };
        let operator = totals.map_or(&[][..], |parts| &parts.operator.body);
        let length = self.start_run(points.indices, [prefix, operator], start, most);
        if let Some(parts) = totals {
            self.start_totals(parts);
        }
        let (zero, exit) = (self.e.word(0), self.e.b.create_block());
        let [done, rest] = [(); 2].map(|()| self.e.b.append_block_param(exit, I64));
        let vector = |v: &mut Self, offset| {
            v.offset = Some(offset);
            v.block(prefix, None);
            if let Some(parts) = totals {
                v.add_to_totals(parts);
            } else {
                let first = v.e.b.ins().iadd(start, offset);
                v.point_by_point(suffix, first, after);
            }
            v.e.b.ins().iadd_imm(offset, lanes as i64)
        };
        if let Some(vectors) = written_out {
            let is_whole = self.e.b.ins().icmp(IntCC::Equal, length, most);
            self.e.require(is_whole, self.give_up, &[zero]);
            (0..vectors).fold(zero, |offset, _| vector(&mut self, offset));
            self.e.b.ins().jump(exit, &[most.into(), most.into()]);
        } else {
            let (limit, top) = (self.e.b.ins().iadd_imm(length, 1 - lanes as i64), self.e.b.create_block());
            let offset = self.e.b.append_block_param(top, I64);
            let branch = |e: &mut DeviceEmitter<'_>, offset: Value| {
                let fits = e.b.ins().icmp(IntCC::SignedLessThan, offset, limit);
                e.b.ins().brif(fits, top, &[offset.into()], exit, &[offset.into(), length.into()]);
            };
            branch(self.e, zero);
            self.e.b.switch_to_block(top);
            let next = vector(&mut self, offset);
            branch(self.e, next);
            self.e.b.seal_block(top);
        }

        self.e.b.set_cold_block(self.give_up);
        self.e.enter(self.give_up);
        let offset = self.e.b.block_params(self.give_up)[0];
        let next = self.e.b.ins().iadd_imm(offset, lanes as i64);
        self.e.b.ins().jump(exit, &[offset.into(), next.into()]);
        self.e.enter(exit);
        if let Some(parts) = totals {
            self.merge_totals(parts, done);
        }
        [done, rest].map(|offset| self.e.b.ins().iadd(start, offset))
    }

    fn give_up_unless(&mut self, condition: Value) {
        self.e.require(condition, self.give_up, &[self.offset.expect("a vector is under way")]);
    }

    /// Runs the rest of the code for each point of the vector, in order.
    fn point_by_point(
        &mut self,
        suffix: &[Instr<DeviceOp>],
        first: Value,
        after: &impl Fn(&mut DeviceEmitter<'a>, Value),
    ) {
        let handed = &self.survey.handed_over;
        let values = Vec::from_iter(handed.iter().map(|&reg| self.each_lane(Atom::Reg(reg))));
        for lane in 0..self.survey.lanes() {
            for (&reg, values) in handed.iter().zip(&values) {
                self.e.set(reg, values[lane]);
            }
            self.e.block(suffix);
            let at = self.e.b.ins().iadd_imm(first, lane as i64);
            after(self.e, at);
        }
    }
}
