//! A program: its functions, its constants, and how the outside calls it.

use std::fmt;
use std::sync::Arc;

use la_arena::Idx;
use rustc_hash::FxHashMap;

use crate::{Dialect, Function, PrimType};

/// A function of one program.
pub type FunctionId = Idx<Function>;

/// A program that has passed the verifier. It displays as Futhark's GPU IR.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub(crate) dialect: Dialect,
    pub(crate) types: Vec<OpaqueType>,
    /// The constants come first. A pass shares the functions that it leaves alone.
    pub(crate) functions: Vec<Arc<Function>>,
    by_name: FxHashMap<Arc<str>, FunctionId>,
}

fn id_at(position: usize) -> FunctionId {
    FunctionId::from_raw((position as u32).into())
}

impl Program {
    pub(crate) fn new(
        dialect: Dialect,
        types: Vec<OpaqueType>,
        constants: Function,
        functions: impl IntoIterator<Item = Function>,
    ) -> Self {
        let functions: Vec<_> = [constants].into_iter().chain(functions).map(Arc::new).collect();
        let by_name = functions
            .iter()
            .enumerate()
            .skip(1)
            .map(|(position, f)| (f.name.clone(), id_at(position)))
            .collect();
        Self { dialect, types, functions, by_name }
    }

    /// The version of the text format that the program was read from, and is written in.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// The top-level constants, as a function with no parameters. It returns those that others use.
    pub fn constants(&self) -> FunctionId {
        id_at(0)
    }

    /// The constants, then every function.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = (FunctionId, &Function)> {
        self.functions.iter().enumerate().map(|(position, function)| (id_at(position), &**function))
    }

    /// The function with this name.
    pub fn function_named(&self, name: &str) -> Option<FunctionId> {
        self.by_name.get(name).copied()
    }

    /// The function that the outside calls by this name.
    pub fn entry_named(&self, name: &str) -> Option<FunctionId> {
        self.functions().find(|(_, f)| f.entry().is_some_and(|entry| *entry.name == *name)).map(|(id, _)| id)
    }

    /// The names of the entry points, in alphabetical order.
    pub fn entry_names(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.functions().filter_map(|(_, f)| Some(&*f.entry()?.name)));
        names.sort_unstable();
        names
    }

    /// The function that a call in this program refers to.
    ///
    /// # Panics
    /// If there is none, which the verifier rules out.
    pub fn callee(&self, call: &crate::Call) -> FunctionId {
        self.by_name[&call.callee]
    }

    /// A program with some functions replaced. Names and signatures must stay as they are.
    #[must_use]
    pub fn map_functions(&self, mut replace: impl FnMut(FunctionId, &Function) -> Option<Function>) -> Self {
        Self {
            dialect: self.dialect,
            types: self.types.clone(),
            functions: self
                .functions()
                .zip(&self.functions)
                .map(|((id, f), old)| replace(id, f).map_or_else(|| old.clone(), Arc::new))
                .collect(),
            by_name: self.by_name.clone(),
        }
    }

    /// The program with one more function, which uses no constants, under a name that is not yet taken.
    #[must_use]
    pub(crate) fn with_function(mut self, name: Arc<str>, mut function: Function) -> Self {
        function.name = name;
        function.source.position = None;
        for origin in function.source.origins.values_mut() {
            *origin = crate::Origin::default();
        }
        self.define(function);
        self
    }

    /// Puts a function in place of the one with its name, or else after all others.
    pub(crate) fn define(&mut self, function: Function) -> FunctionId {
        let id = *self.by_name.entry(function.name.clone()).or_insert(id_at(self.functions.len()));
        match self.functions.get_mut(id.into_raw().into_u32() as usize) {
            Some(old) => *old = Arc::new(function),
            None => self.functions.push(Arc::new(function)),
        }
        id
    }

    /// The scalars and arrays that the outside passes to an entry point, and those that it gets back.
    pub fn signature(&self, function: FunctionId) -> (Vec<ValueType>, Vec<ValueType>) {
        let components = |declared: &[EntryParam]| {
            declared.iter().flat_map(|param| self.components(&param.ty).unwrap_or_default()).collect()
        };
        let entry = self[function].entry();
        entry.map(|entry| (components(&entry.params), components(&entry.results))).unwrap_or_default()
    }

    /// The scalars and arrays that a value of an entry point's type consists of, or `None` if an
    /// opaque type is undefined, contains itself or is unreasonably large.
    pub(crate) fn components(&self, ty: &EntryType) -> Option<Vec<ValueType>> {
        const STEP_LIMIT: usize = 100_000;
        let mut components = Vec::new();
        let mut pending = vec![ty];
        for _ in 0..STEP_LIMIT {
            match pending.pop() {
                None => return Some(components),
                Some(EntryType::Value(value)) => components.push(*value),
                Some(EntryType::Opaque(name)) => match &self.types.iter().find(|t| t.name == *name)?.shape {
                    // This is how 0.27 spells `()`, which is still passed as a value.
                    OpaqueShape::Record(fields) if fields.is_empty() => {
                        components.push(ValueType::new(PrimType::Unit, 0));
                    }
                    OpaqueShape::Record(fields) | OpaqueShape::RecordArray(_, _, fields) => {
                        pending.extend(fields.iter().rev().map(|(_, field)| field));
                    }
                    OpaqueShape::Opaque(values)
                    | OpaqueShape::Sum(values, _)
                    | OpaqueShape::Array(_, _, values) => {
                        components.extend(values);
                    }
                },
            }
        }
        None
    }
}

impl std::ops::Index<FunctionId> for Program {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.functions[id.into_raw().into_u32() as usize]
    }
}

/// How the outside calls a function. The function may take and return sizes ahead of these values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryPoint {
    /// The name by which it is called.
    pub name: Box<str>,
    /// The parameters.
    pub params: Vec<EntryParam>,
    /// The results, whose names are empty.
    pub results: Vec<EntryParam>,
    /// The author's description.
    pub documentation: Option<Box<str>>,
}

/// A parameter or result of an entry point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryParam {
    /// Its name.
    pub name: Box<str>,
    /// Whether it is consumed, or fresh.
    pub unique: bool,
    /// Its type.
    pub ty: EntryType,
}

/// A type as callers see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryType {
    /// A scalar or an array.
    Value(ValueType),
    /// The name of a type of the source program, such as a record.
    Opaque(Box<str>),
}

/// The type of a scalar or array that is passed in or out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValueType {
    /// The type of the elements.
    pub element: PrimType,
    /// Whether integers are read and written as unsigned.
    pub unsigned: bool,
    /// The number of dimensions.
    pub rank: usize,
}

impl ValueType {
    /// A type whose integers are signed.
    pub fn new(element: PrimType, rank: usize) -> Self {
        Self { element, unsigned: false, rank }
    }

    /// The scalar type with this name, such as `u8` or `f32`.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.strip_prefix('u').and_then(|bits| PrimType::from_name(&format!("i{bits}"))) {
            Some(element) => Some(Self { element, unsigned: true, rank: 0 }),
            None => PrimType::from_name(name).map(|element| Self::new(element, 0)),
        }
    }

    /// The same elements in this many dimensions.
    #[must_use]
    pub fn with_rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&"[]".repeat(self.rank))?;
        if self.unsigned { write!(f, "u{}", self.element.bits()) } else { self.element.fmt(f) }
    }
}

/// A named type of the source program that an entry point uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpaqueType {
    /// Its name.
    pub name: Box<str>,
    /// What it consists of.
    pub shape: OpaqueShape,
}

/// A constructor of a sum type: its name, and each payload with the positions of its components.
pub(crate) type Variant = (Box<str>, Vec<(EntryType, Vec<usize>)>);

/// What an [`OpaqueType`] consists of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OpaqueShape {
    /// Components whose meaning is hidden.
    Opaque(Vec<ValueType>),
    /// Named fields.
    Record(Vec<(Box<str>, EntryType)>),
    /// The components, and the constructors that share them.
    Sum(Vec<ValueType>, Vec<Variant>),
    /// An array of another opaque type: the rank, that type's name and the components.
    Array(usize, Box<str>, Vec<ValueType>),
    /// An array of records: the rank, the record's name and an array for each field.
    RecordArray(usize, Box<str>, Vec<(Box<str>, EntryType)>),
}
