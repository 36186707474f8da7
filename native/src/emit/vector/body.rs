//! Writes the instructions for one vector of points.
//!
//! Where points part ways, all lanes run both sides, and each then keeps what its own has set. A mask says which lanes
//! count meanwhile. The others compute with whatever they hold, which is harmless since no arithmetic traps.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use syncut_codegen::plan::{Atom, Block, DeviceOp, Instr, Reg, walk};
use syncut_ir::Scalar;

use super::Vectors;
use super::lanes::{Lanes, Parts};
use super::survey::{CONSECUTIVE, Spread};
use crate::emit::registers::{Buffer, machine_type};
use crate::emit::scalar::cheaper;

/// The most instructions that are run without asking whether any lane wants them.
const LONGEST_UNWANTED: usize = 32;

/// The lanes that count, unless all do.
type Mask<'m> = Option<&'m [Value]>;

type Code = [Instr<DeviceOp>];

impl Vectors<'_, '_> {
    pub(super) fn block(&mut self, code: &Code, mask: Mask<'_>) {
        for instr in code {
            self.instr(instr, mask);
        }
    }

    fn instr(&mut self, instr: &Instr<DeviceOp>, mask: Mask<'_>) {
        match *instr {
            Instr::Set { dst, .. } | Instr::Compute { dst, .. } | Instr::Op(DeviceOp::Load { dst, .. })
                if self.survey.is_steady(dst) => {}
            Instr::Set { dst, .. } | Instr::Compute { dst, .. }
                if self.survey.spread(dst) != Spread::Varying =>
            {
                self.scalar_instr(instr);
            }
            Instr::Set { dst, src } => {
                let lanes = self.get(src);
                self.set(dst, lanes);
            }
            Instr::Compute { dst, op, args } => {
                let (op, args) = cheaper(op, args);
                let lanes = self.compute(op, args);
                self.set(dst, lanes);
            }
            Instr::Check { condition, .. } if self.survey.is_steady(condition) => {}
            Instr::Check { condition, .. } => {
                let holds = self.get(condition).parts;
                let failing = self.without(mask, &holds);
                let fails = self.any(&failing);
                let passes = self.e.b.ins().icmp_imm(IntCC::Equal, fails, 0);
                self.give_up_unless(passes);
            }
            Instr::Op(DeviceOp::Load { dst, buffer, position }) => self.load(dst, buffer, position, mask),
            Instr::Op(DeviceOp::Store { buffer, position, value }) => {
                let (address, parts) = (self.neighbours(buffer, position), self.get(value).parts);
                self.store_neighbours(self.e.type_of(buffer), address, parts);
            }
            Instr::If { ref arms, ref otherwise } => {
                let merged = self.mutables(std::slice::from_ref(instr));
                // Otherwise they would be carried over from the last vector.
                for &reg in &merged {
                    if !self.defined.contains(&reg) {
                        let zeros = self.get(Atom::Const(Scalar::from_bits(self.e.type_of(reg), 0)));
                        self.set(reg, zeros);
                    }
                }
                self.branch(arms, otherwise, &merged, mask);
            }
            Instr::For { index, count, ref body, .. } => {
                let (ty, count) = (machine_type(self.e.type_of(index)), self.first(count));
                let zero = self.e.b.ins().iconst(ty, 0);
                let counted = self.e.open_count(zero, count);
                self.scalars.insert(index, counted.index);
                self.block(body, mask);
                self.e.close_count(counted);
            }
            Instr::While { condition, ref body, .. } => self.repeat(condition, body, mask),
            Instr::Op(_) => unreachable!("the survey has refused it"),
        }
    }

    /// The lanes of a mask in which a condition holds.
    fn within(&mut self, mask: Mask<'_>, holds: &[Value]) -> Parts {
        mask.map_or_else(|| holds.into(), |mask| self.zip(mask, holds, |v, x, y| v.e.b.ins().band(x, y)))
    }

    /// Those in which it does not.
    fn without(&mut self, mask: Mask<'_>, holds: &[Value]) -> Parts {
        let fails = self.map(holds, |v, x| v.e.b.ins().bnot(x));
        self.within(mask, &fails)
    }

    /// The registers that some code sets, and that may outlast it.
    fn mutables(&self, code: &Code) -> Vec<Reg> {
        let mut regs = Vec::from_iter(walk(code).flat_map(Instr::writes));
        regs.retain(|&reg| self.e.registers.is_mutable(reg));
        regs.sort_unstable();
        regs.dedup();
        regs
    }

    fn get_all(&mut self, regs: &[Reg]) -> Vec<Parts> {
        regs.iter().map(|&reg| self.get(reg.into()).parts).collect()
    }

    /// Gives some registers other values in the lanes of a mask.
    fn set_where(&mut self, mask: &[Value], regs: &[Reg], values: &[Parts]) {
        for (&reg, new) in regs.iter().zip(values) {
            let old = self.get(reg.into()).parts;
            let blended = self.blend(mask, new, &old);
            self.set(reg, blended);
        }
    }

    /// Runs some code, and gives what it has left in some registers, which are then as they were.
    fn aside(&mut self, regs: &[Reg], code: impl FnOnce(&mut Self)) -> Vec<Parts> {
        let before = self.get_all(regs);
        code(self);
        let after = self.get_all(regs);
        regs.iter().zip(before).for_each(|(&reg, parts)| self.set(reg, parts));
        after
    }

    fn branch(&mut self, arms: &[(Atom, Block<DeviceOp>)], otherwise: &Code, merged: &[Reg], mask: Mask<'_>) {
        let [(condition, arm), later @ ..] = arms else { return self.block_if_wanted(otherwise, mask) };
        if self.survey.spread(*condition) == Spread::Same {
            let (holds, [next, end]) = (self.first(*condition), [(); 2].map(|()| self.e.b.create_block()));
            self.e.require(holds, next, &[]);
            self.block(arm, mask);
            self.e.b.ins().jump(end, &[]);
            self.e.enter(next);
            self.branch(later, otherwise, merged, mask);
            self.e.b.ins().jump(end, &[]);
            return self.e.enter(end);
        }
        let holds = self.get(*condition).parts;
        let (taking, passing) = (self.within(mask, &holds), self.without(mask, &holds));
        let results = self.aside(merged, |v| v.block_if_wanted(arm, Some(&taking)));
        self.branch(later, otherwise, merged, Some(&passing));
        self.set_where(&holds, merged, &results);
    }

    fn block_if_wanted(&mut self, code: &Code, mask: Mask<'_>) {
        let is_slow = |instr: &Instr<DeviceOp>| match instr {
            Instr::Compute { op, args, .. } => cheaper(*op, *args).0.is_library_function(),
            _ => instr.loop_id().is_some(),
        };
        let Some(lanes) = mask.filter(|_| walk(code).count() > LONGEST_UNWANTED || walk(code).any(is_slow))
        else {
            return self.block(code, mask);
        };
        let (is_wanted, end) = (self.any(lanes), self.e.b.create_block());
        self.e.require(is_wanted, end, &[]);
        self.block(code, mask);
        self.e.b.ins().jump(end, &[]);
        self.e.enter(end);
    }

    /// Goes on until the condition holds in no lane. One in which it does not keeps its registers, and so stays out.
    fn repeat(&mut self, condition: Atom, body: &Code, mask: Mask<'_>) {
        let mut carried = self.mutables(body);
        carried.retain(|reg| self.defined.contains(reg));
        let [top, end] = [(); 2].map(|()| self.e.b.create_block());
        self.e.b.ins().jump(top, &[]);
        self.e.b.switch_to_block(top);
        let holds = self.get(condition).parts;
        let active = self.within(mask, &holds);
        let goes_on = self.any(&active);
        self.e.require(goes_on, end, &[]);
        let results = self.aside(&carried, |v| v.block(body, Some(&active)));
        self.set_where(&active, &carried, &results);
        self.e.b.ins().jump(top, &[]);
        self.e.b.seal_block(top);
        self.e.enter(end);
    }

    fn give_up_unless_inside(&mut self, buffer: Reg, position: Value) {
        let length = self.e.buffer(buffer).length;
        let is_inside = self.e.b.ins().icmp(IntCC::UnsignedLessThan, position, length);
        self.give_up_unless(is_inside);
    }

    /// The address of the first of the elements at a position that is checked ahead, or else is checked here.
    fn neighbours(&mut self, buffer: Reg, position: Atom) -> Value {
        let address = self.e.buffer(buffer).address;
        if let (Atom::Reg(reg), Some(offset), true) = (position, self.offset, self.survey.is_steady(position))
        {
            let of_run = self.e.address(buffer, address, self.scalars[&reg]);
            return self.e.address(buffer, of_run, offset);
        }
        let first = self.first(position);
        self.check_span(buffer, first, 1);
        self.e.address(buffer, address, first)
    }

    /// Checks all the lanes of a position with a small stride that is not negative.
    fn check_span(&mut self, buffer: Reg, first: Value, stride: i64) {
        let (length, span) =
            (self.e.buffer(buffer).length, self.e.word(stride as u64 * (self.survey.lanes() as u64 - 1)));
        let limit = self.e.b.ins().umax(length, span);
        let limit = self.e.b.ins().isub(limit, span);
        let is_inside = self.e.b.ins().icmp(IntCC::UnsignedLessThan, first, limit);
        self.give_up_unless(is_inside);
    }

    fn load(&mut self, dst: Reg, buffer: Reg, position: Atom, mask: Mask<'_>) {
        let (ty, Buffer { address, .. }) = (self.e.type_of(buffer), self.e.buffer(buffer));
        let checked = |v: &mut Self, position| {
            v.give_up_unless_inside(buffer, position);
            let element = v.e.address(buffer, address, position);
            v.e.load_at(buffer, element)
        };
        let lanes: Lanes = match (self.survey.spread(position), mask) {
            (Spread::Same, _) => {
                let position = self.first(position);
                let value = checked(self, position);
                if self.survey.spread(dst) == Spread::Same {
                    self.scalars.insert(dst, value);
                    return;
                }
                self.splat(ty, value).into()
            }
            (CONSECUTIVE, _) => {
                let address = self.neighbours(buffer, position);
                self.load_neighbours(ty, address).into()
            }
            (Spread::Linear(Some(stride @ 0..=0xffff)), _) => {
                let first = self.first(position);
                self.check_span(buffer, first, stride);
                let first = self.e.address(buffer, address, first);
                let load = |lane| {
                    let element = self.e.b.ins().iadd_imm(first, stride * (lane * ty.bytes()) as i64);
                    self.e.load_at(buffer, element)
                };
                let values = (0..self.survey.lanes()).map(load).collect();
                self.pack(ty, values)
            }
            (Spread::Varying, Some(mask)) => {
                // The lanes that do not count read the first element.
                let (positions, mask) = (self.get(position).parts, self.resize(I64, mask.into(), true));
                let positions = self.within(Some(&mask), &positions);
                let positions = self.unpack(self.e.type_of(position), &positions);
                let values = self.map(&positions, checked);
                self.pack(ty, values)
            }
            _ => {
                let positions = self.each_lane(position);
                let values = self.map(&positions, checked);
                self.pack(ty, values)
            }
        };
        self.set(dst, lanes);
    }
}
