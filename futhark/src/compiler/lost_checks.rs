//! Puts back the bounds checks that Futhark's simplifier loses, in every release that we support.
//!
//! It loses them in two ways, and each leaves a mark on an index that has no certificate:
//!
//! - An index that is hoisted out of a loop is guarded by a branch, which takes over its certificate. If the loop is certain to
//!   start, the branch goes and the certificate with it. The index keeps the name that it got in the branch.
//! - An index that is hoisted out of an inner map becomes a kernel of its own, whose result has the certificate. That is ignored when a
//!   later kernel is made to read the array directly, partly at its own position and partly at one that the host has computed.
//!
//! A few indices with such a mark never had a check, or needed none. One that is in bounds is not harmed by getting one.

use std::collections::{HashMap, HashSet};

use syncut_ir::{
    BodyId, DimIndex, Function, LoopForm, MessagePart, Op, Operand, Operator, PrimType, Program, ScalarOp,
    Stm, StmId, VarId, descend,
};

/// What Futhark calls the result of a branch that it has made.
const GUARDED: &str = "x";

/// The program with those checks, unless it lacks none.
pub(super) fn restored(program: &Program) -> Option<Program> {
    let mut has_lost_any = false;
    let restored = program.map_functions(|_, function| {
        let mut search = Search { function, bounds: HashMap::new(), lost: Vec::new() };
        search.body(function.body(), None);
        let mut restored = (!search.lost.is_empty()).then(|| function.clone())?;
        has_lost_any = true;
        search.lost.into_iter().for_each(|lost| check(&mut restored, lost));
        Some(restored.compacted())
    });
    has_lost_any.then_some(restored)
}

/// An index that needs a check, and each position in doubt with its dimension's size.
struct Lost {
    body: BodyId,
    index: StmId,
    positions: Vec<(Operand, Operand)>,
}

struct Search<'a> {
    function: &'a Function,
    /// What each counter of a loop or a kernel stays below.
    bounds: HashMap<VarId, Operand>,
    lost: Vec<Lost>,
}

impl Search<'_> {
    /// `own` is what the kernel around the body binds, if there is one and no loop stands between.
    fn body(&mut self, body: BodyId, own: Option<&HashSet<VarId>>) {
        let function = self.function;
        for (at, &stm) in function[body].stms.iter().enumerate() {
            let (mut bound_inside, mut inner) = (None, own);
            match &function[stm].op {
                Op::Loop { form, body, .. } => {
                    if let (LoopForm::For(count), Some(&counter)) = (form, function[*body].params.last()) {
                        self.bounds.insert(counter, *count);
                    }
                    inner = None;
                }
                Op::Seg(seg) => {
                    self.bounds.extend(seg.space.iter().copied());
                    let binders =
                        |stm| function.pattern(stm).iter().copied().chain(function.inner_binders(stm));
                    let is_outermost = seg.grid.is_some();
                    bound_inside =
                        is_outermost.then(|| function.statement_tree(stm).flat_map(binders).collect());
                }
                Op::Index { array, slice }
                    if function[stm].certificates.is_empty() && !function[stm].has_attribute("unsafe") =>
                {
                    let was_hoisted = self.was_hoisted(stm, &function[body].stms[at + 1..]);
                    let positions = self.in_doubt(slice, function.ty(*array).shape(), was_hoisted, own);
                    self.lost.extend((!positions.is_empty()).then_some(Lost { body, index: stm, positions }));
                }
                _ => {}
            }
            for nested in function[stm].op.bodies() {
                descend(|| self.body(nested, bound_inside.as_ref().or(inner)));
            }
        }
    }

    /// Whether it has the name of a guarded value, and leads to a loop that is certain to start.
    fn was_hoisted(&self, index: StmId, later: &[StmId]) -> bool {
        let (function, value) = (self.function, self.function.pattern(index)[0]);
        let mut derived = HashSet::from([value]);
        let uses = |stm, derived: &HashSet<VarId>| {
            let mut is_used = false;
            function.for_each_deep_use(stm, &mut |var| is_used |= derived.contains(&var));
            is_used
        };
        let is_certain = |stm: StmId| match &function[stm].op {
            Op::Loop { form: LoopForm::For(count), .. } => count.constant().is_some(),
            Op::Loop { form: LoopForm::While(at), inits, .. } => inits[*at].constant().is_some(),
            _ => false,
        };
        &*function.name_parts(value).base == GUARDED
            && later.iter().any(|&stm| {
                if function[stm].op.bodies().is_empty() && uses(stm, &derived) {
                    derived.extend(function.pattern(stm));
                }
                function.statement_tree(stm).any(|inner| is_certain(inner) && uses(inner, &derived))
            })
    }

    fn in_doubt(
        &self,
        slice: &[DimIndex],
        shape: &[Operand],
        was_hoisted: bool,
        own: Option<&HashSet<VarId>>,
    ) -> Vec<(Operand, Operand)> {
        let fixed = slice.iter().zip(shape).filter_map(|(dim, &size)| match *dim {
            DimIndex::Fix(position) => Some((position, size)),
            DimIndex::Range { .. } => None,
        });
        let is_own = |position: Operand| position.var().zip(own).is_some_and(|(var, own)| own.contains(&var));
        let was_kernel = fixed.clone().any(|(position, _)| is_own(position));
        let is_marked = |position| was_hoisted || was_kernel && !is_own(position);
        fixed.filter(|&(position, size)| is_marked(position) && !self.is_below(position, size)).collect()
    }

    fn is_below(&self, position: Operand, size: Operand) -> bool {
        let limit = match position {
            Operand::Var(var) => self.bounds.get(&var).copied(),
            Operand::Const(value) => (value.as_i64() >= 0).then(|| value.as_i64().saturating_add(1).into()),
        };
        match (limit, size) {
            (Some(Operand::Const(limit)), Operand::Const(size)) => limit.as_i64() <= size.as_i64(),
            _ => limit == Some(size),
        }
    }
}

fn check(function: &mut Function, Lost { body, index, positions }: Lost) {
    let (model, origin) = (function.pattern(index)[0], function.origin(index).clone());
    let at = function[body].stms.iter().position(|&stm| stm == index).expect("the index is in its body");
    let below = ScalarOp::new(Operator::ULt, PrimType::I64).expect("it takes integers");
    for (position, size) in positions {
        let is_inside = function.add_var_like(model, "_is_inside", PrimType::Bool.into());
        let certificate = function.add_var_like(model, "_certificate", PrimType::Unit.into());
        let text = |text: &str| MessagePart::Text(text.into());
        let (middle, value) = (text("] out of bounds for a dimension of size "), MessagePart::Value);
        let message = vec![text("Index ["), value(position), middle, value(size), text(".")];
        let added = [
            Stm::new([is_inside], Op::Scalar { op: below, args: [position, size].into() }),
            Stm::new([certificate], Op::Assert { condition: is_inside.into(), message }),
        ];
        let added = added.map(|stm| function.add_stm(stm, origin.clone()));
        function[body].stms.splice(at..at, added);
        function[index].certificates.push(certificate);
    }
}
