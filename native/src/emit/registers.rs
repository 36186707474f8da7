//! Keeps track of what each register holds.

use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlags, Type, Value};
use cranelift_frontend::Variable;
use rustc_hash::{FxHashMap, FxHashSet};
use syncut_codegen::plan::{Atom, Reg, slot};
use syncut_ir::{PrimType, Scalar};

use super::Emitter;

/// Most registers are set once, and are then just that value. Only the others are Cranelift's variables, each of
/// which costs it memory for every block.
#[derive(Default)]
pub(super) struct Registers {
    mutable: FxHashSet<Reg>,
    values: FxHashMap<(Reg, Word), Value>,
    variables: FxHashMap<(Reg, Word), Variable>,
    /// In host code: the address of the host's own words, and the registers that live there.
    pub shared: Option<(Variable, FxHashSet<Reg>)>,
}

/// Which of a register's values is meant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Word {
    /// A scalar, or a buffer's address.
    First,
    Length,
}

#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub address: Value,
    pub length: Value,
}

impl Registers {
    /// For code that sets these, each as often as it is listed.
    pub fn written(writes: impl IntoIterator<Item = Reg>) -> Self {
        let mut seen = FxHashSet::default();
        Self { mutable: writes.into_iter().filter(|&reg| !seen.insert(reg)).collect(), ..Self::default() }
    }

    pub fn is_mutable(&self, reg: Reg) -> bool {
        self.mutable.contains(&reg)
    }

    /// Whether a register that a branch sets may be read after it, which needs it to be set elsewhere too.
    pub fn outlasts_its_branch(&self, reg: Reg) -> bool {
        self.mutable.contains(&reg) || self.shared.as_ref().is_some_and(|(_, shared)| shared.contains(&reg))
    }
}

/// A `bool` is 0 or 1, and an `f16` is its bits.
pub(super) fn machine_type(ty: PrimType) -> Type {
    match (ty, ty.bytes()) {
        (PrimType::F32, _) => F32,
        (PrimType::F64, _) => F64,
        (_, 1) => I8,
        (_, 2) => I16,
        (_, 4) => I32,
        _ => I64,
    }
}

impl<Side> Emitter<'_, Side> {
    pub(super) fn type_of(&self, atom: impl Into<Atom>) -> PrimType {
        self.plan.type_of(atom.into()).element()
    }

    fn variable(&mut self, reg: Reg, word: Word) -> Variable {
        let ty = if self.plan.is_buffer(reg) { I64 } else { machine_type(self.type_of(reg)) };
        *self.registers.variables.entry((reg, word)).or_insert_with(|| self.b.declare_var(ty))
    }

    fn held(&mut self, reg: Reg, word: Word) -> Value {
        if let Some(&value) = self.registers.values.get(&(reg, word)) {
            return value;
        }
        let variable = self.variable(reg, word);
        self.b.use_var(variable)
    }

    fn hold(&mut self, reg: Reg, word: Word, value: Value) {
        if self.registers.mutable.contains(&reg) {
            let variable = self.variable(reg, word);
            self.b.def_var(variable, value);
        } else {
            self.registers.values.insert((reg, word), value);
        }
    }

    /// The address of the host's words, if the register lives there.
    fn home(&mut self, reg: Reg) -> Option<Value> {
        let (base, _) = self.registers.shared.as_ref().filter(|(_, shared)| shared.contains(&reg))?;
        Some(self.b.use_var(*base))
    }

    pub(super) fn get(&mut self, atom: impl Into<Atom>) -> Value {
        match atom.into() {
            Atom::Const(value) => self.constant(value),
            Atom::Reg(reg) => match self.home(reg) {
                Some(base) => self.load_scalar(self.type_of(reg), base, slot(reg)),
                None => self.held(reg, Word::First),
            },
        }
    }

    pub(super) fn set(&mut self, reg: Reg, value: Value) {
        match self.home(reg) {
            Some(base) => self.store_scalar(self.type_of(reg), base, slot(reg), value),
            None => self.hold(reg, Word::First, value),
        }
    }

    pub(super) fn get_all(&mut self, atoms: &[impl Copy + Into<Atom>]) -> Vec<Value> {
        atoms.iter().map(|&atom| self.get(atom)).collect()
    }

    pub(super) fn set_all(&mut self, regs: &[Reg], values: &[Value]) {
        for (&reg, &value) in regs.iter().zip(values) {
            self.set(reg, value);
        }
    }

    pub(super) fn buffer(&mut self, reg: Reg) -> Buffer {
        Buffer { address: self.held(reg, Word::First), length: self.held(reg, Word::Length) }
    }

    pub(super) fn set_buffer(&mut self, reg: Reg, buffer: Buffer) {
        self.hold(reg, Word::First, buffer.address);
        self.hold(reg, Word::Length, buffer.length);
    }

    pub(super) fn constant(&mut self, value: Scalar) -> Value {
        match value.ty() {
            PrimType::F32 => self.b.ins().f32const(f32::from_bits(value.bits() as u32)),
            PrimType::F64 => self.b.ins().f64const(f64::from_bits(value.bits())),
            ty => self.b.ins().iconst(machine_type(ty), value.as_u64() as i64),
        }
    }

    /// A scalar in the form of [`Scalar::bits`].
    pub(super) fn bits(&mut self, ty: PrimType, value: Value) -> Value {
        let integer = self.reinterpret(machine_type(ty).as_int(), value);
        self.resize(I64, integer, ty.is_integer())
    }

    /// The reverse of [`Self::bits`].
    pub(super) fn scalar(&mut self, ty: PrimType, bits: Value) -> Value {
        let integer = self.resize(machine_type(ty).as_int(), bits, false);
        self.reinterpret(machine_type(ty), integer)
    }

    pub(super) fn reinterpret(&mut self, ty: Type, value: Value) -> Value {
        if self.b.func.dfg.value_type(value) == ty {
            value
        } else {
            self.b.ins().bitcast(ty, MemFlags::new(), value)
        }
    }

    /// Extends or truncates an integer.
    pub(super) fn resize(&mut self, ty: Type, value: Value, is_signed: bool) -> Value {
        match self.b.func.dfg.value_type(value).bits().cmp(&ty.bits()) {
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.b.ins().ireduce(ty, value),
            std::cmp::Ordering::Less if is_signed => self.b.ins().sextend(ty, value),
            std::cmp::Ordering::Less => self.b.ins().uextend(ty, value),
        }
    }

    /// The scalar in a word of memory, whose low bytes come first.
    pub(super) fn load_scalar(&mut self, ty: PrimType, base: Value, position: usize) -> Value {
        self.b.ins().load(machine_type(ty), MemFlags::trusted(), base, 8 * position as i32)
    }

    pub(super) fn store_scalar(&mut self, ty: PrimType, base: Value, position: usize, value: Value) {
        let bits = self.bits(ty, value);
        self.store_word(base, position, bits);
    }

    /// The words that stand for some scalars and buffers.
    pub(super) fn words(&mut self, atoms: &[Atom]) -> Vec<Value> {
        let mut words = Vec::new();
        for &atom in atoms {
            if let Some(reg) = atom.reg().filter(|&reg| self.plan.is_buffer(reg)) {
                let Buffer { address, length } = self.buffer(reg);
                words.extend([address, length]);
            } else {
                let value = self.get(atom);
                words.push(self.bits(self.type_of(atom), value));
            }
        }
        words
    }

    /// Sets registers from such words in memory.
    pub(super) fn receive(&mut self, regs: &[Reg], base: Value, mut position: usize) {
        for &reg in regs {
            if self.plan.is_buffer(reg) {
                let [address, length] = [0, 1].map(|word| self.load_word(base, position + word));
                self.set_buffer(reg, Buffer { address, length });
                position += 2;
            } else {
                let value = self.load_scalar(self.type_of(reg), base, position);
                self.set(reg, value);
                position += 1;
            }
        }
    }
}
