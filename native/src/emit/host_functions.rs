//! Writes host functions that call each other as one function, whose first word says which of them is meant.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::{FunctionBuilder, Variable};
use syncut_codegen::plan::{Calls, HostFuncId, HostOp, Instr, Plan, Reg, walk};

use super::Emitter;
use super::control::Side;
use super::registers::Registers;
use crate::abi::{DONE, frame};
use crate::worker::Worker;

struct Family<'f> {
    members: &'f [HostFuncId],
    /// The address of the constants' words.
    constants: Variable,
    fuel: Variable,
}

/// The members must do nothing but compute and call each other.
pub(crate) fn host_functions(
    mut b: FunctionBuilder<'_>,
    plan: &Plan,
    members: &[HostFuncId],
    constants: &[Reg],
) {
    let funcs = || members.iter().map(|&id| &plan.host_funcs[id]);
    let writes = funcs().flat_map(|func| walk(&func.body).flat_map(Instr::writes).chain(func.params.clone()));
    let side = Family { members, constants: b.declare_var(I64), fuel: b.declare_var(I64) };
    let (mut e, words) = Emitter::open(b, plan, side, Registers::written(writes));
    let [member, address] = [frame::MEMBER, frame::CONSTANTS].map(|word| e.load_word(words, word));
    e.b.def_var(e.side.constants, address);
    e.receive(constants, address, 0);
    e.refuel(e.side.fuel);
    for (number, func) in (0..).zip(funcs()) {
        let is_meant = e.b.ins().icmp_imm(IntCC::Equal, member, number);
        e.when(is_meant, |e| {
            e.receive(&func.params, words, frame::WORDS);
            e.block(&func.body);
            for (position, word) in (frame::WORDS..).zip(e.words(&func.results)) {
                e.store_word(words, position, word);
            }
        });
    }
    e.finish(DONE);
    e.close();
}

impl Side for Family<'_> {
    type Op = HostOp;

    fn operation(e: &mut Emitter<'_, Self>, instr: &Instr<HostOp>) {
        let call = instr.op().and_then(Calls::call).expect("the functions only compute and call");
        let member = e.side.members.iter().position(|&id| id == call.func).expect("all callees are members");
        let head: [Value; frame::WORDS] = [e.word(member as u64), e.b.use_var(e.side.constants)];
        let args = e.words(&call.args);
        let words = e.spill(&[&head[..], &args].concat(), frame::WORDS + call.results.len());
        let too_deep = e.too_deep(call);
        let status = e.service(Worker::call_on_host as _, &[words, too_deep]);
        e.require_done(status);
        e.receive(&call.results, words, frame::WORDS);
    }

    fn iteration(e: &mut Emitter<'_, Self>) {
        e.now_and_then(e.side.fuel, |e| _ = e.ask_host(0));
    }
}
