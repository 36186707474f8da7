//! Writes device code for one thread, which runs a block's points one after another.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, MemFlags, Value};
use cranelift_frontend::FunctionBuilder;
use rustc_hash::{FxHashMap, FxHashSet};
use syncut_codegen::plan::{
    Atom, BlockScan, Call, DeviceFuncId, DeviceOp, Func, Instr, Plan, Reg, Space, slot, walk,
};
use syncut_ir::PrimType;

use super::control::Side;
use super::registers::{Buffer, Registers, machine_type};
use super::{CHECKED, Emitter};
use crate::abi::{self, Checks, DONE, reservation};
use crate::worker::Worker;

/// The functions that some code calls, apart from itself.
pub(crate) type Callees = FxHashMap<DeviceFuncId, abi::Function>;

pub(super) struct Device {
    pub checks: Checks,
    callees: Callees,
    is_function: bool,
    /// Whether other threads may update the elements that this one does.
    pub is_concurrent: bool,
    /// For each reserved buffer: the word of the frame in which the worker notes its room.
    rooms: FxHashMap<Reg, Value>,
    /// The blocks that report a position outside a length, and one that is not written.
    outside: Block,
    unwritten: Block,
}

pub(super) type DeviceEmitter<'a> = Emitter<'a, Device>;

/// Writes a device function, which finds its arguments in its words and leaves its results there.
pub(crate) fn function(
    b: FunctionBuilder<'_>,
    plan: &Plan,
    callees: Callees,
    checks: Checks,
    func: &Func<DeviceOp>,
) {
    let (mut e, words) =
        DeviceEmitter::start(b, plan, callees, checks, walk(&func.body), func.params.clone());
    e.side.is_function = true;
    e.receive(&func.params, words, 0);
    e.block(&func.body);
    for (position, word) in e.words(&func.results).into_iter().enumerate() {
        e.store_word(words, position, word);
    }
    e.end();
}

impl Side for Device {
    type Op = DeviceOp;

    fn operation(e: &mut DeviceEmitter<'_>, instr: &Instr<DeviceOp>) {
        match *instr {
            Instr::Op(ref op) => e.op(op),
            Instr::Set { dst, src: Atom::Reg(src) } => {
                let buffer = e.buffer(src);
                e.set_buffer(dst, buffer);
            }
            _ => unreachable!("no constant is a buffer"),
        }
    }
}

impl<'a> DeviceEmitter<'a> {
    /// Opens a function for some instructions. It also sets the registers that are `bound`.
    pub(super) fn start<'code>(
        mut b: FunctionBuilder<'a>,
        plan: &'a Plan,
        callees: Callees,
        checks: Checks,
        instrs: impl Iterator<Item = &'code Instr<DeviceOp>>,
        mut bound: Vec<Reg>,
    ) -> (Self, Value) {
        let (mut reserved, mut seen) = (Vec::new(), FxHashSet::default());
        for instr in instrs {
            bound.extend(instr.writes());
            if let Instr::Op(DeviceOp::Reserve { dst, .. }) = *instr
                && seen.insert(dst)
            {
                reserved.push(dst);
            }
        }
        let [outside, unwritten] = [2, 1].map(|params| {
            let block = b.create_block();
            b.set_cold_block(block);
            for _ in 0..params {
                b.append_block_param(block, I64);
            }
            block
        });
        let rooms = FxHashMap::default();
        let side =
            Device { checks, callees, is_function: false, is_concurrent: false, rooms, outside, unwritten };
        let (mut e, words) = Self::open(b, plan, side, Registers::written(bound));
        for dst in reserved {
            let none = e.word(0);
            let room = e.spill(&[none], 1);
            e.side.rooms.insert(dst, room);
        }
        (e, words)
    }

    pub(super) fn end(mut self) {
        self.finish(DONE);
        for (block, report) in
            [(self.side.outside, Worker::outside as _), (self.side.unwritten, Worker::unwritten as _)]
        {
            self.b.switch_to_block(block);
            let args = self.b.block_params(block).to_vec();
            self.service(report, &args);
            self.b.ins().jump(self.stopped, &[]);
        }
        self.close();
    }

    fn op(&mut self, op: &DeviceOp) {
        match *op {
            DeviceOp::Load { dst, buffer, position } => {
                let position = self.get(position);
                let value = self.load(buffer, position);
                self.set(dst, value);
            }
            DeviceOp::Store { buffer, position, value } => {
                let (position, value) = (self.get(position), self.get(value));
                self.store(buffer, position, value);
            }
            DeviceOp::Reserve { dst, count, space, unspecified } => {
                self.reserve(dst, count, space, unspecified)
            }
            DeviceOp::Atomic { op, buffer, position, value } => self.update(buffer, position, |e, old| {
                let value = e.get(value);
                e.apply(op, &[old, value])
            }),
            DeviceOp::Exchange { buffer, position, value, operands, ref body, new } => {
                self.update(buffer, position, |e, old| {
                    let value = e.get(value);
                    e.set_all(&operands, &[old, value]);
                    e.block(body);
                    e.get(new)
                });
            }
            DeviceOp::Locked { ref body, .. } => self.block(body),
            DeviceOp::Trace { message, value } => {
                let args = [self.word(slot(message) as u64), self.words(&[value])[0]];
                self.service(Worker::trace as _, &args);
            }
            DeviceOp::Call(ref call) => self.call_function(call),
            DeviceOp::ParallelFor { index, count, ref body, .. } => {
                let (start, end) = (self.word(0), self.get(count));
                self.points(index, start, end, body, |_, _| {});
            }
            DeviceOp::Scan(ref scan) => self.scan(scan),
            DeviceOp::Barrier => {}
        }
    }

    /// The address of an element, after the checks of an access to it.
    fn element(&mut self, reg: Reg, position: Value, writes: bool) -> Value {
        let Buffer { address, length } = self.buffer(reg);
        let is_inside = self.b.ins().icmp(IntCC::UnsignedLessThan, position, length);
        self.require(is_inside, self.side.outside, &[position, length]);
        if self.side.checks >= Checks::Observed {
            let writes = self.word(writes.into());
            let status = self.service(Worker::observe as _, &[address, position, writes]);
            self.require_done(status);
        }
        if self.side.checks >= Checks::Writes {
            let after_flag = self.b.ins().isub(address, position);
            if writes {
                let one = self.b.ins().iconst(I8, 1);
                self.b.ins().store(CHECKED, one, after_flag, -1);
            } else {
                let is_written = self.b.ins().load(I8, CHECKED, after_flag, -1);
                self.require(is_written, self.side.unwritten, &[position]);
            }
        }
        self.address(reg, address, position)
    }

    pub(super) fn address(&mut self, buffer: Reg, first: Value, position: Value) -> Value {
        let shift = self.type_of(buffer).bytes().ilog2();
        let offset = self.b.ins().ishl_imm(position, i64::from(shift));
        self.b.ins().iadd(first, offset)
    }

    pub(super) fn load(&mut self, buffer: Reg, position: Value) -> Value {
        let address = self.element(buffer, position, false);
        self.load_at(buffer, address)
    }

    pub(super) fn load_at(&mut self, buffer: Reg, address: Value) -> Value {
        let ty = self.type_of(buffer);
        let value = self.b.ins().load(machine_type(ty), CHECKED, address, 0);
        // A `bool` that is unspecified may be any byte.
        if ty == PrimType::Bool { self.b.ins().icmp_imm(IntCC::NotEqual, value, 0) } else { value }
    }

    fn store(&mut self, buffer: Reg, position: Value, value: Value) {
        let address = self.element(buffer, position, true);
        self.b.ins().store(CHECKED, value, address, 0);
    }

    /// Replaces an element by a function of it: by compare-and-swap, if other threads may be doing the same.
    fn update(&mut self, buffer: Reg, position: Atom, new: impl FnOnce(&mut Self, Value) -> Value) {
        let position = self.get(position);
        if !self.side.is_concurrent || self.side.rooms.contains_key(&buffer) {
            let old = self.load(buffer, position);
            let new = new(self, old);
            return self.store(buffer, position, new);
        }
        let (ty, address) = (machine_type(self.type_of(buffer)), self.element(buffer, position, true));
        let [retry, done] = [(); 2].map(|()| self.b.create_block());
        let expected = self.b.append_block_param(retry, ty.as_int());
        let first = self.b.ins().load(ty.as_int(), CHECKED, address, 0);
        self.b.ins().jump(retry, &[BlockArg::Value(first)]);
        self.b.switch_to_block(retry);
        let old = self.reinterpret(ty, expected);
        let new = new(self, old);
        let new = self.reinterpret(ty.as_int(), new);
        let changes = self.b.ins().icmp(IntCC::NotEqual, new, expected);
        self.require(changes, done, &[]);
        let found = self.b.ins().atomic_cas(MemFlags::trusted(), address, expected, new);
        let is_swapped = self.b.ins().icmp(IntCC::Equal, found, expected);
        self.b.ins().brif(is_swapped, done, &[], retry, &[BlockArg::Value(found)]);
        self.b.seal_block(retry);
        self.enter(done);
    }

    fn reserve(&mut self, dst: Reg, count: Atom, space: Space, unspecified: bool) {
        let (count, zero, room) = (self.get(count), self.word(0), self.side.rooms[&dst]);
        let mut length = self.b.ins().smax(count, zero);
        match space {
            Space::Private { threads, stride } => {
                self.set(stride, length);
                length = self.b.ins().imul_imm(length, threads);
            }
            Space::Thread { stride, .. } | Space::Lanes { stride } => {
                let one = self.word(1);
                self.set(stride, one);
            }
            Space::Heap { is_fresh: true } => self.store_word(room, 0, zero),
            Space::Local | Space::Block { .. } | Space::Heap { .. } => {}
        }
        let element = PrimType::ALL.iter().position(|&ty| ty == self.type_of(dst)).expect("all are there");
        let how = (u64::from(self.side.checks >= Checks::Writes) * reservation::TRACKS_WRITES)
            | (u64::from(unspecified) * reservation::UNSPECIFIED)
            | (u64::from(self.side.is_function) * reservation::IN_CALL);
        let args = [room, length, self.word(element as u64), self.word(how)];
        let address = self.service(Worker::reserve as _, &args);
        self.require(address, self.stopped, &[]);
        self.set_buffer(dst, Buffer { address, length });
    }

    pub(super) fn returns_arrays(&self, call: &Call<DeviceOp>) -> bool {
        call.results.iter().any(|&result| self.plan.is_buffer(result))
    }

    fn call_function(&mut self, call: &Call<DeviceOp>) {
        let args = self.words(&call.args);
        let words = self.spill(&args, 2 * call.results.len());
        let callee = self.side.callees.get(&call.func).map_or(0, |&callee| callee as usize as u64);
        let too_deep = self.too_deep(call);
        let args = [self.word(callee), words, too_deep, self.word(self.returns_arrays(call).into())];
        let status = self.service(Worker::call as _, &args);
        self.require_done(status);
        self.receive(&call.results, words, 0);
    }

    fn scan(&mut self, scan: &BlockScan) {
        let (zero, count, length) = (self.word(0), self.get(scan.count), self.get(scan.length));
        // The first element of the next segment.
        let boundary = self.b.declare_var(I64);
        self.b.def_var(boundary, zero);
        self.count(zero, count, |e, at| {
            let next = e.b.use_var(boundary);
            let (is_inside, later) =
                (e.b.ins().icmp(IntCC::NotEqual, at, next), e.b.ins().iadd(next, length));
            let next = e.b.ins().select(is_inside, next, later);
            e.b.def_var(boundary, next);
            e.when(is_inside, |e| {
                for (operands, position) in [(&scan.left, e.b.ins().iadd_imm(at, -1)), (&scan.right, at)] {
                    let values: Vec<_> = scan.arrays.iter().map(|&array| e.load(array, position)).collect();
                    e.set_all(operands, &values);
                }
                e.block(&scan.operator.body);
                for (&array, value) in scan.arrays.iter().zip(e.get_all(&scan.operator.results)) {
                    e.store(array, at, value);
                }
            });
        });
    }
}
