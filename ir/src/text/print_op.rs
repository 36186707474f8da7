//! Prints operations, apart from parallel ones.

use super::dialect::Feature;
use super::print::{Commas, Print, Printer, Shape, Shown, put};
use super::string::Quoted;
use crate::scalar::Syntax;
use crate::{
    AccInput, BodyId, Case, DimIndex, FlatSlice, LoopForm, MatchKind, MessagePart, Op, Operand, Operator,
    PrimType, ReshapeKind, ScalarOp, Splice, StmId, Type, VarId,
};

impl Print for DimIndex {
    fn print(&self, printer: &mut Printer<'_>) {
        match *self {
            DimIndex::Fix(index) => put!(printer, index),
            DimIndex::Range { start, count, stride } => put!(printer, start, " :+ ", count, " * ", stride),
        }
    }
}

impl Print for FlatSlice {
    fn print(&self, printer: &mut Printer<'_>) {
        put!(printer, "[", self.offset, "; ");
        printer.commas(&self.dims, |p, &(size, stride)| put!(p, size, " : ", stride));
        put!(printer, "]");
    }
}

impl Print for MessagePart {
    fn print(&self, printer: &mut Printer<'_>) {
        match self {
            MessagePart::Text(text) => put!(printer, Shown(Quoted(text))),
            MessagePart::Value(value) => put!(printer, *value, " : ", printer.function.type_of(*value)),
        }
    }
}

impl Printer<'_> {
    pub(super) fn op(&mut self, id: StmId) {
        let function = self.function;
        let stm = &function[id];
        let declared = stm.pattern.first().map_or(&Type::Prim(PrimType::Unit), |&var| function.ty(var));
        let sizes = declared.shape();
        match &stm.op {
            Op::Atom(value) => put!(self, *value),
            Op::Opaque(value) => put!(self, "opaque(", *value, ")"),
            Op::Trace { label, value } => put!(self, "trace(", Shown(Quoted(label)), ", ", *value, ")"),
            Op::Scalar { op, args } => self.scalar_op(*op, args),
            Op::Assert { condition, message } => {
                put!(self, "assert(", *condition, ", {", Commas(message), "}");
                if self.dialect.has(Feature::ASSERT_LOCATION) {
                    put!(
                        self,
                        ", ",
                        Shown(Quoted(function.origin(id).source.as_deref().unwrap_or_default()))
                    );
                }
                put!(self, ")");
            }
            Op::Literal(rows) => put!(self, "[", Commas(rows), "] : []", declared.row(1)),
            Op::Index { array, slice } => put!(self, *array, "[", Commas(slice), "]"),
            Op::Update { array, slice, value, checked } => {
                put!(
                    self,
                    *array,
                    if *checked { " with? [" } else { " with [" },
                    Commas(slice),
                    "] = ",
                    *value
                );
            }
            Op::FlatIndex { array, slice } => put!(self, *array, **slice),
            Op::FlatUpdate { array, slice, value } => put!(self, *array, " with ", **slice, " = ", *value),
            Op::Iota { start, step } => {
                put!(
                    self,
                    "iota",
                    Shown(declared.element().bits()),
                    "(",
                    Commas(sizes),
                    ", ",
                    *start,
                    ", ",
                    *step,
                    ")"
                );
            }
            Op::Replicate(value) => match &sizes[..sizes.len() - function.type_of(*value).shape().len()] {
                [] if value.var().is_some() => put!(self, "copy(", *value, ")"),
                outer => put!(self, "replicate(", Shape(outer), ", ", *value, ")"),
            },
            Op::Scratch => {
                put!(self, "scratch(", declared.element().name());
                for size in sizes {
                    put!(self, ", ", *size);
                }
                put!(self, ")");
            }
            Op::Reshape { array, kind } => self.reshape(*array, kind, sizes),
            Op::Rearrange { array, order } => self.permutation("rearrange", *array, order),
            Op::Manifest { array, order } => self.permutation("manifest", *array, order),
            Op::Concat { axis, arrays } => {
                put!(self, "concat@", *axis, "(", sizes[*axis], ", ", Commas(arrays), ")")
            }
            Op::UpdateAcc { acc, indices, values, checked } => {
                put!(self, if *checked { "update_acc(" } else { "update_acc_unsafe(" });
                put!(self, *acc, ", {", Commas(indices), "}, {", Commas(values), "})");
            }
            Op::Call(call) => {
                put!(self, if call.checked { "apply " } else { "apply <unsafe> " }, &*call.callee, "(");
                self.commas(&call.args, |p, arg| put!(p, if arg.consumed { "*" } else { "" }, arg.value));
                put!(self, ")");
                self.result_types(&stm.pattern, |position| call.results.get(position));
            }
            Op::Match { kind, scrutinees, cases, default } => {
                self.branch(*kind, scrutinees, cases, *default);
                self.result_types(&stm.pattern, |_| None);
            }
            Op::Loop { inits, form, body } => self.looping(inits, *form, *body),
            Op::WithAcc { inputs, body } => self.with_acc(inputs, *body),
            Op::Size(size) => self.size_op(size),
            Op::Seg(seg) => self.seg_op(seg),
            Op::Gpu(body) => {
                put!(self, "gpu");
                self.returned(*body);
                put!(self, " ");
                self.braced(*body);
            }
        }
    }

    fn scalar_op(&mut self, op: ScalarOp, args: &[Operand]) {
        let (from, to) = (op.ty().name(), op.result_type().name());
        let converts_bits = self.dialect.has(Feature::BITS_CONVERSION);
        match (op.syntax(), op.operator()) {
            (_, Operator::ToBits) if converts_bits => put!(self, "fptobits ", from, " ", args[0], " to ", to),
            (_, Operator::FromBits) if converts_bits => {
                put!(self, "bitstofp ", from, " ", args[0], " to ", to)
            }
            (Syntax::Prefix, _) => put!(self, Shown(op), " ", args[0]),
            (Syntax::Binary, _) => put!(self, Shown(op), "(", Commas(args), ")"),
            (Syntax::Conversion, _) => put!(self, Shown(op), " ", from, " ", args[0], " to ", to),
            (Syntax::Builtin(_), _) => put!(self, "apply ", Shown(op), "(", Commas(args), ") : {", to, "}"),
        }
    }

    fn reshape(&mut self, array: VarId, kind: &ReshapeKind, sizes: &[Operand]) {
        match kind {
            ReshapeKind::Arbitrary if self.dialect.has(Feature::ARRAY_LAST) => {
                put!(self, "reshape(", Shape(sizes), ", ", array, ")")
            }
            ReshapeKind::Arbitrary => {
                let whole =
                    Splice { start: 0, count: self.function.ty(array).shape().len(), shape: sizes.into() };
                self.reshape(array, &ReshapeKind::Spliced(vec![whole]), sizes);
            }
            ReshapeKind::Coerce => put!(self, "coerce(", Shape(sizes), ", ", array, ")"),
            ReshapeKind::Spliced(splices) => {
                put!(self, "reshape(", array, ", (");
                self.commas(splices, |p, splice| {
                    put!(p, splice.start, "::", splice.count, "=>", Shape(&splice.shape))
                });
                put!(self, "; ", Shape(sizes), "))");
            }
        }
    }

    fn permutation(&mut self, keyword: &str, array: VarId, order: &[usize]) {
        if self.dialect.has(Feature::ARRAY_LAST) {
            put!(self, keyword, "((", Commas(order), "), ", array, ")");
        } else {
            put!(self, keyword, "(", array, ", (", Commas(order), "))");
        }
    }

    fn branch(&mut self, kind: MatchKind, scrutinees: &[Operand], cases: &[Case], default: BodyId) {
        let kind = match kind {
            MatchKind::Normal => " ",
            MatchKind::Fallback => " <fallback> ",
            MatchKind::Equivalent => " <equiv> ",
        };
        if let ([condition], [case]) = (scrutinees, cases)
            && case.patterns == [Some(true.into())]
        {
            put!(self, "if", kind, *condition, " then ");
            self.case_body(case.body);
            put!(self, " else ");
            return self.case_body(default);
        }
        put!(self, "match", kind, "{", Commas(scrutinees), "}");
        self.indented(|p| {
            for case in cases {
                p.newline();
                put!(p, "case {");
                p.commas(&case.patterns, |p, pattern| match pattern {
                    Some(value) => put!(p, Shown(value)),
                    None => put!(p, "_"),
                });
                put!(p, "} -> ");
                p.case_body(case.body);
            }
            p.newline();
            put!(p, "default -> ");
            p.case_body(default);
        });
    }

    fn case_body(&mut self, body: BodyId) {
        if self.function[body].stms.is_empty() {
            self.results(&self.function[body].results)
        } else {
            self.braced(body)
        }
    }

    fn looping(&mut self, inits: &[Operand], form: LoopForm, body: BodyId) {
        let function = self.function;
        let (carried, index) = function[body].params.split_at(inits.len());
        put!(self, "loop {");
        self.binders(carried);
        put!(self, "} = {", Commas(inits), "} ");
        match form {
            LoopForm::For(bound) => put!(self, "for ", index[0], ":", *function.ty(index[0]), " < ", bound),
            LoopForm::While(position) => put!(self, "while ", carried[position]),
            LoopForm::WhileOuter(condition) => put!(self, "while ", condition),
        }
        put!(self, " do ");
        self.braced(body);
    }

    fn with_acc(&mut self, inputs: &[AccInput], body: BodyId) {
        put!(self, "with_acc({");
        self.commas(inputs, |p, input| {
            put!(p, "(", Shape(&input.shape), ", {", Commas(&input.arrays), "}");
            if let Some(operator) = &input.operator {
                put!(p, ", (");
                p.lambda(operator.body);
                put!(p, ", {", Commas(&operator.neutral), "})");
            }
            put!(p, ")");
        });
        put!(self, "}, ");
        self.lambda(body);
        put!(self, ")");
    }
}
