//! Builds programs in code.

mod arrays;
mod control;
mod kernels;

use std::sync::Arc;

pub use kernels::Monoid;

use crate::{
    Attribute, Body, BodyId, Dialect, EntryParam, EntryPoint, EntryType, Error, Function, MessagePart, Name,
    Op, Operand, Operator, Origin, PrimType, Program, ResultAliasing, ResultType, ScalarOp, Stm, StmId, Type,
    ValueType, VarId, descend, verify,
};

/// Collects the functions of a program.
///
/// Building never fails on the way: [`Self::finish`] reports the first mistake.
///
/// ```
/// # use syncut_ir::{Operator, PrimType, ProgramBuilder, Type};
/// let mut builder = ProgramBuilder::new();
/// builder.entry("main", |f| {
///     let xs = f.param("xs", Type::array(PrimType::I64, [2i64.into()]));
///     let (first, second) = (f.read(xs, &[0i64.into()]), f.read(xs, &[1i64.into()]));
///     vec![f.scalar(Operator::Add, &[first, second])]
/// });
/// assert!(builder.finish()?.to_string().contains("add64"));
/// # Ok::<(), syncut_ir::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct ProgramBuilder {
    functions: Vec<Function>,
    dialect: Dialect,
    mistake: Option<Error>,
}

/// Adds statements to one function. Each method returns what its statement binds.
#[derive(Debug)]
pub struct FunctionBuilder<'a> {
    program: &'a mut ProgramBuilder,
    function: Function,
    /// The statements of the innermost open body.
    stms: Vec<StmId>,
    certificates: Vec<VarId>,
    origin: Origin,
    interface: Interface,
}

/// What callers see of an entry point beside its types.
#[derive(Debug, Default)]
struct Interface {
    /// How many of the parameters, which come first, are only the sizes of others.
    sizes: usize,
    unsigned: Vec<Operand>,
}

impl ProgramBuilder {
    /// A program with no functions.
    pub fn new() -> Self {
        Self::default()
    }

    /// One that is written in this dialect. Only those from 0.25.32 on keep each statement's place in the source.
    pub fn in_dialect(dialect: Dialect) -> Self {
        Self { dialect, ..Self::default() }
    }

    /// Adds a function that later ones can call. `build` returns its results.
    pub fn function(&mut self, name: &str, build: impl FnOnce(&mut FunctionBuilder<'_>) -> Vec<Operand>) {
        self.add(name, build);
    }

    fn add(&mut self, name: &str, build: impl FnOnce(&mut FunctionBuilder<'_>) -> Vec<Operand>) -> Interface {
        let (function, (stms, certificates, origin, interface)) = (Function::empty(name), Default::default());
        let mut builder = FunctionBuilder { program: self, function, stms, certificates, origin, interface };
        if !name.starts_with(char::is_alphabetic) {
            builder.mistake(format!("`{name}` cannot name a function"));
        }
        builder.name(name);
        let results = build(&mut builder);
        let interface = std::mem::take(&mut builder.interface);
        let function = builder.finish(&results);
        self.functions.push(function);
        interface
    }

    /// Adds an entry point, which takes every parameter but its [sizes](FunctionBuilder::size) as an argument. `build` returns its results.
    pub fn entry(&mut self, name: &str, build: impl FnOnce(&mut FunctionBuilder<'_>) -> Vec<Operand>) {
        let Interface { sizes, unsigned } = self.add(&format!("entry_{name}"), build);
        let Some(function) = self.functions.last_mut() else { return };
        let describe = |value: Operand, name: &str, unique| {
            let ty = function.type_of(value);
            let unsigned = ty.element().is_integer() && unsigned.contains(&value);
            let ty =
                EntryType::Value(ValueType { unsigned, ..ValueType::new(ty.element(), ty.shape().len()) });
            EntryParam { name: name.into(), unique, ty }
        };
        let param = |&var: &VarId| describe(var.into(), &function.name_parts(var).base, function[var].unique);
        let params = function.params()[sizes..].iter().map(param).collect();
        let results =
            function[function.body].results.iter().map(|result| describe(result.value, "", false)).collect();
        function.entry = Some(EntryPoint { name: name.into(), params, results, documentation: None });
    }

    /// The program, verified.
    ///
    /// # Errors
    /// The first mistake that was made while building, or what the verifier finds.
    pub fn finish(self) -> Result<Program, Error> {
        self.mistake.map_or(Ok(()), Err)?;
        let program = Program::new(self.dialect, Vec::new(), Function::empty(""), self.functions);
        verify(&program).map(|()| program)
    }
}

impl FunctionBuilder<'_> {
    fn mistake(&mut self, message: String) -> Operand {
        let error = Error::new(format!("in function `{}`: {message}", self.function.name()));
        self.program.mistake.get_or_insert(error);
        0i64.into()
    }

    fn name(&mut self, base: &str) -> Name {
        if base.is_empty() || !crate::text::is_plain_name(base) {
            self.mistake(format!("`{base}` cannot be written as a name"));
        }
        Name { base: Arc::from(base), number: None }
    }

    fn var(&mut self, base: &str, ty: Type) -> VarId {
        let name = self.name(base);
        self.function.add_var(name, ty)
    }

    fn bind(&mut self, base: &str, types: Vec<Type>, op: Op) -> Vec<Operand> {
        let pattern: Vec<_> = types.into_iter().map(|ty| self.var(base, ty)).collect();
        let certificates = self.certificates.drain(..).collect();
        let stm = Stm { certificates, ..Stm::new(pattern.iter().copied(), op) };
        self.stms.push(self.function.add_stm(stm, self.origin.clone()));
        pattern.into_iter().map(Operand::Var).collect()
    }

    fn bind_one(&mut self, base: &str, ty: Type, op: Op) -> Operand {
        self.bind(base, vec![ty], op)[0]
    }

    /// Builds a nested body, and gives the types of its results.
    fn body(
        &mut self,
        params: Vec<VarId>,
        build: impl FnOnce(&mut Self) -> Vec<Operand>,
    ) -> (BodyId, Vec<Type>) {
        let outer = (std::mem::take(&mut self.stms), std::mem::take(&mut self.certificates));
        let results = descend(|| build(self));
        let stms = std::mem::take(&mut self.stms);
        (self.stms, self.certificates) = outer;
        let types = results.iter().map(|&result| self.type_of(result)).collect();
        (
            self.function.add_body(Body {
                params,
                stms,
                results: results.into_iter().map(Into::into).collect(),
            }),
            types,
        )
    }

    fn finish(mut self, results: &[Operand]) -> Function {
        let shared = (0..self.function.params().len()).collect::<Vec<_>>();
        let vars: Vec<_> = results.iter().map(|_| self.var("result", PrimType::I64.into())).collect();
        for (&var, &result) in vars.iter().zip(results) {
            // A size that is no parameter must be a result too.
            let ty = self.type_of(result).with_sizes(&|size| {
                if self.function.params().contains(&size) {
                    return None;
                }
                results.iter().position(|&other| other == size.into()).map(|position| vars[position].into())
            });
            let mut aliasing = ResultAliasing::default();
            if ty.is_array() {
                (aliasing.params, aliasing.results) = (shared.clone(), (0..results.len()).collect());
            }
            self.function[var].ty = ty;
            self.function.results.push(ResultType { var, aliasing });
        }
        let body = self.function.body;
        self.function[body].stms = self.stms;
        self.function[body].results = results.iter().map(|&result| result.into()).collect();
        self.function
    }

    /// The type of a value of this function.
    pub fn type_of(&self, value: Operand) -> Type {
        let is_foreign =
            value.var().is_some_and(|var| var.into_raw().into_u32() as usize >= self.function.vars.len());
        if is_foreign { PrimType::Unit.into() } else { self.function.type_of(value) }
    }

    /// Adds a parameter.
    pub fn param(&mut self, name: &str, ty: impl Into<Type>) -> Operand {
        let (var, body) = (self.var(name, ty.into()), self.function.body);
        self.function[body].params.push(var);
        var.into()
    }

    /// Adds a parameter that may be updated in place. The caller cannot use its argument again.
    pub fn consumed_param(&mut self, name: &str, ty: impl Into<Type>) -> Operand {
        let param = self.param(name, ty);
        param.var().into_iter().for_each(|var| self.function[var].unique = true);
        param
    }

    /// Adds a size for the types of later parameters. An entry point takes it from its arguments' shapes, and any other
    /// function takes all its sizes ahead of its other arguments.
    pub fn size(&mut self, name: &str) -> Operand {
        let (size, body) = (self.param(name, PrimType::I64), self.function.body);
        self.function[body].params[self.interface.sizes..].rotate_right(1);
        self.interface.sizes += 1;
        size
    }

    /// Has callers read and write the integers of an entry point's parameter or result as unsigned.
    pub fn unsigned(&mut self, value: Operand) -> Operand {
        self.interface.unsigned.push(value);
        value
    }

    /// Says where the statements from here on come from, for messages and reports.
    pub fn at(&mut self, origin: Origin) -> &mut Self {
        self.origin = origin;
        self
    }

    /// Renames a value, so that it can be found in tables and text. Constants have no name.
    pub fn named(&mut self, name: &str, value: Operand) -> Operand {
        if let Operand::Var(var) = value {
            let name = self.name(name);
            self.function.source.names.insert(var, name);
        }
        value
    }

    /// Makes the next statement depend on a certificate from [`Self::assert`].
    pub fn after(&mut self, certificate: Operand) -> &mut Self {
        self.certificates.extend(certificate.var());
        self
    }

    /// Puts an attribute, such as `unsafe` or `syncut(host)`, on the statement that was added last.
    pub fn attribute(&mut self, attribute: &str) {
        let (name, argument) = attribute.strip_suffix(')').and_then(|call| call.split_once('(')).unzip();
        for word in name.or(Some(attribute)).into_iter().chain(argument) {
            self.name(word);
        }
        let attribute = Attribute(attribute.into());
        if let Some(&stm) = self.stms.last() {
            self.function[stm].attributes =
                [&self.function[stm].attributes[..], &[attribute]].concat().into();
        }
    }

    /// Scalar arithmetic, at the type of the operands.
    pub fn scalar(&mut self, operator: Operator, args: &[Operand]) -> Operand {
        let typed = args.get(usize::from(operator == Operator::Select));
        let ty = typed.map_or(PrimType::Unit, |&arg| self.type_of(arg).element());
        match ScalarOp::new(operator, ty) {
            Some(op) => {
                self.bind_one(operator.stem(), op.result_type().into(), Op::Scalar { op, args: args.into() })
            }
            None => self.mistake(format!("{operator:?} does not take operands of type {ty}")),
        }
    }

    /// A conversion, such as [`Operator::SExt`], to another type.
    pub fn convert(&mut self, operator: Operator, value: Operand, to: PrimType) -> Operand {
        let from = self.type_of(value).element();
        match ScalarOp::conversion(operator, from, to) {
            Some(op) => {
                self.bind_one(operator.stem(), to.into(), Op::Scalar { op, args: [value][..].into() })
            }
            None => self.mistake(format!("{operator:?} does not convert {from} to {to}")),
        }
    }

    /// Fails with `message`, followed by `values`, unless `condition` holds. Returns a certificate.
    pub fn assert(&mut self, condition: Operand, message: &str, values: &[Operand]) -> Operand {
        let values =
            values.iter().flat_map(|&value| [MessagePart::Text(" ".into()), MessagePart::Value(value)]);
        let message = [MessagePart::Text(message.into())].into_iter().chain(values).collect();
        self.bind_one("checked", PrimType::Unit.into(), Op::Assert { condition, message })
    }

    /// The same value, hidden from optimisers.
    pub fn opaque(&mut self, value: Operand) -> Operand {
        self.bind_one("hidden", self.type_of(value), Op::Opaque(value))
    }

    /// Prints a value after a label, and returns it.
    pub fn trace(&mut self, label: &str, value: Operand) -> Operand {
        self.bind_one("traced", self.type_of(value), Op::Trace { label: label.into(), value })
    }
}
