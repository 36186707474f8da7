//! What the variables of a program have become.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{
    Aliases, BodyId, DimIndex, Function, FunctionId, Operand, Program, Scalar, SideTable, Type, VarId,
};

use super::inlining::CallGraph;
use super::interleaving;
use crate::build::{Builder, Select, View};
use crate::options::{Options, Tuning};
use crate::plan::{Atom, DeviceFuncId, Func, HostFuncId};

#[derive(Clone)]
pub(super) enum Value {
    Scalar(Atom),
    Array(View),
    /// An accumulator, or its token.
    Acc(Rc<Accumulator>),
}

pub(super) struct Accumulator {
    pub arrays: Vec<View>,
    pub operator: Option<BodyId>,
    /// The depth of the scope whose variables the operator sees.
    pub depth: usize,
    /// Whether one thread made it, and so has it to itself.
    pub exclusive: bool,
}

impl Value {
    pub const CERTIFICATE: Self = Self::Scalar(Atom::Const(Scalar::UNIT));

    /// What is in a place: its one element, if it has no dimensions.
    pub fn at(b: &mut Builder, place: View) -> Self {
        if place.dims.is_empty() { Self::Scalar(b.load(&place)) } else { Self::Array(place) }
    }

    /// [`Self::at`], for an operator. It gets a copy of an array, since it may update or return it.
    pub fn operand_at(b: &mut Builder, place: View) -> Self {
        if place.dims.is_empty() { Self::at(b, place) } else { Self::Array(b.copied(&place)) }
    }

    /// The scalar. Anything else counts as a certificate.
    pub fn atom(&self) -> Atom {
        if let Self::Scalar(atom) = self { *atom } else { Atom::Const(Scalar::UNIT) }
    }

    pub fn view(&self) -> Option<&View> {
        if let Self::Array(view) = self { Some(view) } else { None }
    }

    /// Makes `dst` hold this value. A scalar goes into every element.
    pub fn write_to(&self, b: &mut Builder, dst: &View) {
        match self {
            Self::Scalar(value) => b.fill(dst, *value),
            Self::Array(src) => b.copy(dst, src),
            Self::Acc(_) => {}
        }
    }
}

/// Makes each place hold its value.
pub(super) fn write_all(b: &mut Builder, places: &[View], values: &[Value]) {
    for (place, value) in places.iter().zip(values) {
        value.write_to(b, place);
    }
}

/// The top-level constants that some code can see, by slot.
pub(super) type Constants = BTreeMap<usize, Value>;

/// What all scopes share.
pub(super) struct Lowering<'a> {
    pub program: &'a Program,
    pub tuning: &'a Tuning,
    pub calls: CallGraph,
    is_for_gpu: bool,
    aliases: SideTable<FunctionId, OnceCell<Aliases>>,
    interleaved: SideTable<FunctionId, OnceCell<FxHashSet<VarId>>>,
    host_funcs: RefCell<FxHashMap<FunctionId, HostFuncId>>,
    /// Those of them that have yet to get their code.
    pending: RefCell<Vec<(FunctionId, HostFuncId)>>,
    /// By their function, and whether they are [exact](Builder::exact).
    pub device_funcs: RefCell<FxHashMap<(FunctionId, bool), DeviceFuncId>>,
}

impl<'a> Lowering<'a> {
    pub fn new(program: &'a Program, options: &'a Options) -> Self {
        Self {
            program,
            tuning: &options.tuning,
            is_for_gpu: options.target.is_gpu,
            calls: CallGraph::of(program),
            aliases: program.functions().map(|(id, _)| (id, OnceCell::new())).collect(),
            interleaved: program.functions().map(|(id, _)| (id, OnceCell::new())).collect(),
            host_funcs: RefCell::default(),
            pending: RefCell::default(),
            device_funcs: RefCell::default(),
        }
    }

    /// The host function for a function of the program. It gets its code later.
    pub fn host_func(&self, b: &mut Builder, id: FunctionId) -> HostFuncId {
        *self.host_funcs.borrow_mut().entry(id).or_insert_with(|| {
            let func = b.plan.host_funcs.alloc(Func::named(self.program[id].name()));
            self.pending.borrow_mut().push((id, func));
            func
        })
    }

    pub fn next_host_func(&self) -> Option<(FunctionId, HostFuncId)> {
        self.pending.borrow_mut().pop()
    }
}

/// The variables of one function, or of one place where it is inlined.
///
/// A variable is bound before it is used and never changes while it is in use, so the closures that emit nested
/// code can all share one scope.
pub(super) struct Scope<'a> {
    pub lowering: &'a Lowering<'a>,
    pub id: FunctionId,
    pub function: &'a Function,
    pub constants: &'a Constants,
    /// The scope that it is inlined into, and how many of those there are.
    pub caller: Option<&'a Scope<'a>>,
    pub depth: usize,
    values: RefCell<SideTable<VarId, Value>>,
    /// Where some arrays that have yet to be made are to be built.
    homes: RefCell<FxHashMap<VarId, View>>,
}

impl<'a> Scope<'a> {
    pub fn new(lowering: &'a Lowering<'a>, id: FunctionId, constants: &'a Constants) -> Self {
        let function = &lowering.program[id];
        let imports = function.imports().iter().map(|import| (import.var, constants[&import.slot].clone()));
        Self {
            lowering,
            id,
            function,
            constants,
            caller: None,
            depth: 0,
            values: RefCell::new(imports.collect()),
            homes: RefCell::default(),
        }
    }

    /// The scope for a callee that is inlined here.
    pub fn inlining(&'a self, callee: FunctionId) -> Self {
        Self { caller: Some(self), depth: self.depth + 1, ..Self::new(self.lowering, callee, self.constants) }
    }

    /// This scope, and then those that it is inlined into.
    pub fn outwards(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.caller)
    }

    pub fn aliases(&self) -> &'a Aliases {
        self.lowering.aliases[self.id].get_or_init(|| Aliases::of_values(self.function))
    }

    /// Whether the rows of a map's result are stored interleaved.
    pub fn is_interleaved(&self, result: VarId) -> bool {
        self.lowering.is_for_gpu
            && self.lowering.interleaved[self.id]
                .get_or_init(|| interleaving::of(self.function))
                .contains(&result)
    }

    pub fn set_home(&self, array: VarId, home: View) {
        self.homes.borrow_mut().insert(array, home);
    }

    pub fn take_home(&self, array: VarId) -> Option<View> {
        self.homes.borrow_mut().remove(&array)
    }

    /// The place to build an array in: its home, or else fresh memory.
    pub fn room_for(&self, b: &mut Builder, array: VarId) -> View {
        let ty = self.function.ty(array);
        self.take_home(array).unwrap_or_else(|| b.allocate(ty.element(), self.shape(ty)))
    }

    pub fn bind(&self, var: VarId, value: Value) {
        self.values.borrow_mut().insert(var, value);
    }

    pub fn bind_all(&self, vars: &[VarId], values: impl IntoIterator<Item = Value>) {
        for (&var, value) in vars.iter().zip(values) {
            self.bind(var, value);
        }
    }

    pub fn value(&self, operand: impl Into<Operand>) -> Value {
        match operand.into() {
            Operand::Const(value) => Value::Scalar(Atom::Const(value)),
            // Every accumulator with the same token is the same memory.
            Operand::Var(var) => {
                let holder = self.function.ty(var).accumulator().map_or(var, |acc| acc.token);
                self.values.borrow()[holder].clone()
            }
        }
    }

    pub fn values(&self, operands: &[Operand]) -> Vec<Value> {
        operands.iter().map(|&operand| self.value(operand)).collect()
    }

    pub fn atom(&self, operand: Operand) -> Atom {
        self.value(operand).atom()
    }

    pub fn atoms(&self, operands: &[Operand]) -> Vec<Atom> {
        operands.iter().map(|&operand| self.atom(operand)).collect()
    }

    pub fn view(&self, array: VarId) -> View {
        match self.value(array) {
            Value::Array(view) => view,
            _ => unreachable!("the verifier has checked that this is an array"),
        }
    }

    pub fn shape(&self, ty: &Type) -> Vec<Atom> {
        self.atoms(ty.shape())
    }

    pub fn slice(&self, slice: &[DimIndex]) -> Vec<Select> {
        let select = |&dim: &DimIndex| match dim {
            DimIndex::Fix(index) => Select::Fix(self.atom(index)),
            DimIndex::Range { start, count, stride } => {
                Select::Range { start: self.atom(start), count: self.atom(count), stride: self.atom(stride) }
            }
        };
        slice.iter().map(select).collect()
    }

    /// Room for a value of a type.
    pub fn fresh(&self, b: &mut Builder, ty: &Type) -> Value {
        match ty.accumulator() {
            Some(acc) => self.value(acc.token),
            None => Value::Array(b.allocate(ty.element(), self.shape(ty))),
        }
    }
}
