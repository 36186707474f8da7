//! Writes a loop of host code.
//!
//! The function's words are the host's own, one for each register. Those that only the loop's arithmetic sets are kept
//! in the processor's registers, and are written out for each step that reads them and at the end. The rest stay there.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::{FunctionBuilder, Variable};
use rustc_hash::FxHashSet;
use syncut_codegen::plan::{HostOp, Instr, Plan, Reg, slot};

use super::Emitter;
use super::control::Side;
use super::registers::Registers;
use crate::abi::{DONE, POLL_EVERY};
use crate::worker::Worker;

struct Host {
    /// The address of the host's words.
    scalars: Variable,
    /// The iterations until the next poll, if it polls.
    fuel: Option<Variable>,
    /// The registers that do not live in the host's words.
    kept: FxHashSet<Reg>,
}

/// `looping` must outlive the code, which has the addresses of its instructions. Only the registers that are
/// mentioned `outside` have a value before it, or need one after it.
pub(crate) fn host_loop(
    mut b: FunctionBuilder<'_>,
    plan: &Plan,
    looping: &Instr<HostOp>,
    outside: &FxHashSet<Reg>,
    polls: bool,
) {
    let (mut writes, mut by_steps) = (Vec::new(), FxHashSet::default());
    for instr in looping.tree() {
        match instr {
            Instr::Op(_) => by_steps.extend(instr.tree().flat_map(Instr::writes)),
            _ => writes.extend(instr.writes()),
        }
    }
    writes.retain(|reg| !by_steps.contains(reg) && !plan.is_buffer(*reg));
    let kept: FxHashSet<_> = writes.iter().copied().collect();
    let carried = Vec::from_iter(kept.intersection(outside).copied());

    let (scalars, fuel) = (b.declare_var(I64), polls.then(|| b.declare_var(I64)));
    let mut registers = Registers::written(writes.into_iter().chain(carried.iter().copied()));
    let all = looping.tree().flat_map(|instr| instr.reads().chain(instr.writes()));
    registers.shared = Some((scalars, all.filter(|reg| !kept.contains(reg)).collect()));
    let (mut e, words) = Emitter::open(b, plan, Host { scalars, fuel, kept }, registers);
    e.b.def_var(scalars, words);
    if let Some(fuel) = fuel {
        e.refuel(fuel);
    }
    for &reg in &carried {
        e.receive(&[reg], words, slot(reg));
    }
    if let Instr::For { index, .. } = *looping {
        let start = e.load_word(words, slot(index));
        e.for_from(start, looping);
    } else {
        e.instr(looping);
    }
    e.write_out(carried);
    e.finish(DONE);
    e.close();
}

impl Side for Host {
    type Op = HostOp;

    fn operation(e: &mut Emitter<'_, Self>, instr: &Instr<HostOp>) {
        let read: FxHashSet<_> =
            instr.tree().flat_map(Instr::reads).filter(|reg| e.side.kept.contains(reg)).collect();
        e.write_out(read);
        e.step(std::ptr::from_ref(instr) as u64);
    }

    fn iteration(e: &mut Emitter<'_, Self>) {
        if let Some(fuel) = e.side.fuel {
            e.now_and_then(fuel, |e| e.step(0));
        }
    }
}

impl Emitter<'_, Host> {
    fn write_out(&mut self, regs: impl IntoIterator<Item = Reg>) {
        let base = self.b.use_var(self.side.scalars);
        for reg in regs {
            let value = self.get(reg);
            self.store_scalar(self.type_of(reg), base, slot(reg), value);
        }
    }

    fn step(&mut self, instr: u64) {
        let scalars = self.ask_host(instr);
        self.b.def_var(self.side.scalars, scalars);
    }
}

impl<S> Emitter<'_, S> {
    /// Has the host run the instruction at an address, or with zero say whether to go on. Gives the address of its words.
    pub(super) fn ask_host(&mut self, instr: u64) -> Value {
        let instr = self.word(instr);
        let scalars = self.service(Worker::step as _, &[instr]);
        self.require(scalars, self.stopped, &[]);
        scalars
    }

    pub(super) fn refuel(&mut self, fuel: Variable) {
        let full = self.word(POLL_EVERY);
        self.b.def_var(fuel, full);
    }

    /// Runs `poll` each time that the fuel is spent.
    pub(super) fn now_and_then(&mut self, fuel: Variable, poll: impl FnOnce(&mut Self)) {
        let left = self.b.use_var(fuel);
        let left = self.b.ins().iadd_imm(left, -1);
        self.b.def_var(fuel, left);
        let is_spent = self.b.ins().icmp_imm(IntCC::Equal, left, 0);
        self.when(is_spent, |e| {
            e.b.set_cold_block(e.b.current_block().expect("a block is open"));
            poll(e);
            e.refuel(fuel);
        });
    }
}
