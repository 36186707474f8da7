//! Writes a function again, in the pure form and with arrays of one dimension. On the way it inlines maps into those that read
//! them, takes short axes apart, unrolls short loops, folds what is known, and hoists what a loop does not change.
//!
//! It leaves much dead code behind.

mod arrays;
mod control;
mod kernels;
mod layout;
mod reductions;
mod updates;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{BodyId, Function, Op, Operand, SideTable, StmId, VarId, descend};

use crate::emit::Emitter;
use crate::inlining::{self, Policy};
use crate::subset::{fixed, shape_of};
use arrays::Array;
pub use reductions::FEWEST_PRODUCTS;

#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub policy: Policy,
    /// Whether it makes transposed copies, which a later round would inline again.
    pub transposes: bool,
}

#[derive(Clone)]
enum Value<'a> {
    Scalar(Operand),
    Array(Rc<Array<'a>>),
}

/// What has become of the old function's variables.
type Values<'a> = FxHashMap<VarId, Value<'a>>;

struct Rebuilder<'a> {
    old: &'a Function,
    out: Emitter,
    round: Round,
    /// The results of maps that are inlined.
    delayed: FxHashSet<VarId>,
    definitions: SideTable<VarId, StmId>,
    values: Values<'a>,
    closures: usize,
    /// The results of delayed maps at the points that have been read.
    elements: FxHashMap<(usize, Vec<Operand>), Rc<[Operand]>>,
    literals: FxHashMap<VarId, &'a [Operand]>,
    /// The arrays whose memory is that of a consumed parameter.
    lent: FxHashSet<VarId>,
    transposes: FxHashMap<(VarId, i64), Operand>,
    /// In a kernel, the index in which neighbouring threads differ.
    fastest: Option<VarId>,
    /// How much more code unrolling may make.
    allowance: usize,
}

pub(crate) fn function(old: &Function, round: Round) -> Function {
    let (values, closures, elements, literals, lent, transposes, fastest) = Default::default();
    let definitions =
        old.statements().flat_map(|stm| old.pattern(stm).iter().map(move |&var| (var, stm))).collect();
    let (out, delayed) = (Emitter::new(old), inlining::choose(old, round.policy));
    let allowance = if round.policy == Policy::Views { control::ALLOWANCE } else { 0 };
    let mut this = Rebuilder {
        old,
        out,
        round,
        delayed,
        definitions,
        values,
        closures,
        elements,
        literals,
        lent,
        transposes,
        fastest,
        allowance,
    };
    this.lent.extend(old.params().iter().filter(|&&param| old[param].unique));
    let given = |&param: &VarId| match old.ty(param).is_array() {
        true => Value::Array(this.adopted(param, &shape_of(old.ty(param)))),
        false => Value::Scalar(param.into()),
    };
    let args = Vec::from_iter(old.params().iter().map(given));
    let mut results = Vec::new();
    for (value, declared) in this.body(old.body(), args).into_iter().zip(old.result_types()) {
        results.push(match value {
            Value::Scalar(value) => value,
            Value::Array(array) => {
                let whole = this.whole(&array);
                this.reshaped(whole, old.ty(declared.var).clone()).into()
            }
        });
    }
    let body = this.out.close(old.params().into(), results);
    let mut new = this.out.function;
    new[old.body()] = std::mem::take(&mut new[body]);
    new
}

impl<'a> Value<'a> {
    fn scalar(&self) -> Operand {
        match self {
            Self::Scalar(value) => *value,
            Self::Array(_) => unreachable!("the function has been verified"),
        }
    }

    fn array(self) -> Rc<Array<'a>> {
        match self {
            Self::Array(array) => array,
            Self::Scalar(_) => unreachable!("the function has been verified"),
        }
    }
}

impl<'a> Rebuilder<'a> {
    fn value(&self, old: impl Into<Operand>) -> Value<'a> {
        match old.into() {
            Operand::Var(var) => self.values[&var].clone(),
            constant => Value::Scalar(constant),
        }
    }

    fn scalars(&self, old: &[Operand]) -> Vec<Operand> {
        old.iter().map(|&old| self.value(old).scalar()).collect()
    }

    fn statements(&mut self, body: BodyId) {
        for &stm in &self.old[body].stms {
            let results = descend(|| self.statement(stm));
            self.values.extend(self.old.pattern(stm).iter().copied().zip(results));
        }
    }

    fn body(&mut self, body: BodyId, args: impl IntoIterator<Item = Value<'a>>) -> Vec<Value<'a>> {
        let origin = self.out.origin.clone();
        self.values.extend(self.old[body].params.iter().copied().zip(args));
        self.statements(body);
        self.out.origin = origin;
        self.old[body].results.iter().map(|result| self.value(result.value)).collect()
    }

    fn scalar_body(&mut self, body: BodyId, args: &[Operand]) -> Vec<Operand> {
        self.body(body, args.iter().map(|&arg| Value::Scalar(arg))).iter().map(Value::scalar).collect()
    }

    fn statement(&mut self, stm: StmId) -> Vec<Value<'a>> {
        let old = self.old;
        self.out.origin = old.origin(stm).clone();
        let result = match &old[stm].op {
            // A copy only serves an update.
            Op::Atom(value) | Op::Replicate(value) => self.value(*value),
            Op::Scalar { op, args } => Value::Scalar(self.out.scalar(*op, &self.scalars(args))),
            Op::Index { array, slice } => {
                let indices = self.scalars(&fixed(slice).expect("it is an element"));
                Value::Scalar(self.element(&self.value(*array).array(), &indices))
            }
            op @ (Op::Literal(_) | Op::Scratch) => {
                let ty = old.ty(old.pattern(stm)[0]);
                let array = self.out.bind("literal", vec![ty.clone()], op.clone())[0];
                self.literals.insert(array, if let Op::Literal(elements) = op { elements } else { &[] });
                Value::Array(self.adopted(array, &shape_of(ty)))
            }
            // Only an earlier round makes these, of what is whole.
            Op::Reshape { array, .. } => {
                let whole = self.whole(&self.value(*array).array());
                Value::Array(self.adopted(whole, &shape_of(old.ty(old.pattern(stm)[0]))))
            }
            Op::Match { scrutinees, cases, default, .. } => return self.branch(scrutinees, cases, *default),
            Op::Loop { inits, form, body } => return self.looping(inits, *form, *body),
            Op::Seg(seg) => return self.kernel(stm, seg).into_iter().map(Value::Array).collect(),
            _ => unreachable!("the function is in the subset"),
        };
        vec![result]
    }
}
