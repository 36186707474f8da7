//! Translates a plan's code to Cranelift's IR.

mod control;
mod device;
mod host;
mod host_functions;
mod registers;
mod scalar;
mod schedule;
mod vector;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, InstBuilder, MemFlags, Signature, StackSlotData, StackSlotKind, Type, Value,
};
use cranelift_frontend::FunctionBuilder;
pub(crate) use device::{Callees, function};
pub(crate) use host::host_loop;
pub(crate) use host_functions::host_functions;
use registers::Registers;
pub(crate) use schedule::kernel;
use syncut_codegen::plan::{Call, Plan, slot};

use crate::abi::{DONE, NO_MESSAGE, STOPPED};

/// An access that cannot trap, since its position has been checked.
const CHECKED: MemFlags = MemFlags::new().with_notrap();

/// A function that is being written. `Side` has what only host code or only device code needs.
struct Emitter<'a, Side> {
    b: FunctionBuilder<'a>,
    plan: &'a Plan,
    side: Side,
    registers: Registers,
    worker: Value,
    /// Where the code goes once the worker knows why it must stop.
    stopped: Block,
}

impl<'a, Side> Emitter<'a, Side> {
    /// Also gives the address of the function's words.
    fn open(mut b: FunctionBuilder<'a>, plan: &'a Plan, side: Side, registers: Registers) -> (Self, Value) {
        let (entry, stopped) = (b.create_block(), b.create_block());
        b.append_block_params_for_function_params(entry);
        b.switch_to_block(entry);
        b.seal_block(entry);
        b.set_cold_block(stopped);
        let (worker, words) = (b.block_params(entry)[0], b.block_params(entry)[1]);
        (Self { b, plan, side, registers, worker, stopped }, words)
    }

    fn finish(&mut self, status: u64) {
        let status = self.word(status);
        self.b.ins().return_(&[status]);
    }

    /// Ends the function, whose every other block has been ended.
    fn close(mut self) {
        self.b.switch_to_block(self.stopped);
        self.finish(STOPPED);
        self.b.seal_all_blocks();
        self.b.finalize();
    }

    fn word(&mut self, bits: u64) -> Value {
        self.b.ins().iconst(I64, bits as i64)
    }

    fn load_word(&mut self, base: Value, position: usize) -> Value {
        self.b.ins().load(I64, MemFlags::trusted(), base, 8 * position as i32)
    }

    fn store_word(&mut self, base: Value, position: usize, word: Value) {
        self.b.ins().store(MemFlags::trusted(), word, base, 8 * position as i32);
    }

    /// The address of room for some words in the frame, which starts with these.
    fn spill(&mut self, words: &[Value], room: usize) -> Value {
        let bytes = 8 * room.max(words.len()).max(1) as u32;
        let slot = self.b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, bytes, 3));
        let base = self.b.ins().stack_addr(I64, slot, 0);
        for (position, &word) in words.iter().enumerate() {
            self.store_word(base, position, word);
        }
        base
    }

    /// Calls an `extern "C"` function. If that returns nothing, the result means nothing.
    fn call(&mut self, function: *const (), args: &[Value], result: Type) -> Value {
        let mut signature = Signature::new(self.b.func.signature.call_conv);
        signature.params.extend(args.iter().map(|&arg| AbiParam::new(self.b.func.dfg.value_type(arg))));
        signature.returns.push(AbiParam::new(result));
        let (signature, address) = (self.b.import_signature(signature), self.word(function as u64));
        let call = self.b.ins().call_indirect(signature, address, args);
        self.b.inst_results(call)[0]
    }

    /// Calls one of the worker's services.
    fn service(&mut self, method: *const (), args: &[Value]) -> Value {
        self.call(method, &[&[self.worker], args].concat(), I64)
    }

    /// Goes on in a block all of whose predecessors are there.
    fn enter(&mut self, block: Block) {
        self.b.switch_to_block(block);
        self.b.seal_block(block);
    }

    /// Goes on only if a value is not zero, and otherwise leaves for a block.
    fn require(&mut self, condition: Value, otherwise: Block, args: &[Value]) {
        let (next, args) =
            (self.b.create_block(), Vec::from_iter(args.iter().map(|&arg| BlockArg::Value(arg))));
        self.b.ins().brif(condition, next, &[], otherwise, &args);
        self.enter(next);
    }

    /// The number of the message for a call that is nested too deeply.
    fn too_deep<Op>(&mut self, call: &Call<Op>) -> Value {
        self.word(call.recursion.as_ref().map_or(NO_MESSAGE, |recursion| slot(recursion.too_deep) as u64))
    }

    /// Stops unless a function or service has returned [`DONE`].
    fn require_done(&mut self, status: Value) {
        let is_done =
            self.b.ins().icmp_imm(cranelift_codegen::ir::condcodes::IntCC::Equal, status, DONE as i64);
        self.require(is_done, self.stopped, &[]);
    }
}
