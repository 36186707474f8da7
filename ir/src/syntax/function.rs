//! A function: arenas of variables, statements and bodies, which refer to each other by id.

use std::fmt;
use std::sync::Arc;

use la_arena::{Arena, Idx};
use smallvec::SmallVec;

use crate::{DimIndex, EntryPoint, Op, Operand, Position, ResultAliasing, SideTable, Type};

/// A variable of one function.
pub type VarId = Idx<Var>;
/// A statement of one function.
pub type StmId = Idx<Stm>;
/// A body of one function.
pub type BodyId = Idx<Body>;

/// A variable, which is bound exactly once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Var {
    /// Its type.
    pub ty: Type,
    /// For a parameter: whether it may be updated in place.
    pub unique: bool,
    /// For a parameter: its attributes.
    pub attributes: Box<[Attribute]>,
}

/// The text between `#[` and `]`, without white space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribute(pub Box<str>);

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `let pattern = op`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stm {
    /// The variables that it binds. Their types may use each other as sizes.
    pub pattern: SmallVec<[VarId; 2]>,
    /// What it computes.
    pub op: Op,
    /// The checks that must pass before it runs.
    pub certificates: SmallVec<[VarId; 2]>,
    /// Its attributes.
    pub attributes: Box<[Attribute]>,
}

impl Stm {
    /// Whether it has `#[text]`.
    pub fn has_attribute(&self, text: &str) -> bool {
        self.attributes.iter().any(|attribute| *attribute.0 == *text)
    }

    /// A statement with no certificates and no attributes.
    pub fn new(pattern: impl IntoIterator<Item = VarId>, op: Op) -> Self {
        Self {
            pattern: pattern.into_iter().collect(),
            op,
            certificates: SmallVec::new(),
            attributes: Box::default(),
        }
    }
}

/// Parameters, statements and results: a function, a case, an iteration, an operator or a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Body {
    /// What the enclosing statement, or the caller, binds.
    pub params: Vec<VarId>,
    /// The statements, in order.
    pub stms: Vec<StmId>,
    /// The results.
    pub results: Vec<BodyResult>,
}

/// One result of a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BodyResult {
    /// The value; for a scatter, the destination.
    pub value: Operand,
    /// The checks that must pass before it is used.
    pub certificates: SmallVec<[VarId; 2]>,
    /// How a kernel stores it. Other bodies have only plain results.
    pub form: ResultForm,
}

impl<T: Into<Operand>> From<T> for BodyResult {
    fn from(value: T) -> Self {
        Self { value: value.into(), certificates: SmallVec::new(), form: ResultForm::Plain }
    }
}

/// How a kernel stores a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResultForm {
    /// At the point's own position.
    Plain,
    /// The same, and optimisers must keep the array.
    Manifest,
    /// The same, and only the thread that wrote an element will read it.
    Private,
    /// Values are written at these places of the destination, where they are in bounds.
    Scatter(Vec<(Vec<DimIndex>, Operand)>),
    /// The value is the block's tile of the result: the total size and the tile size of each dimension.
    Tile(Vec<(Operand, Operand)>),
    /// The value is a tile of tiles: the total, block-tile and register-tile size of each dimension.
    RegisterTile(Vec<(Operand, Operand, Operand)>),
}

/// The declared type of a function's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResultType {
    /// A variable that stands for the result, so that the types of others can use it as a size.
    pub var: VarId,
    /// What the result may share memory with.
    pub aliasing: ResultAliasing,
}

/// A top-level constant, as one function sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Import {
    /// The function's own variable for it.
    pub var: VarId,
    /// Its position among the results of [`crate::Program::constants`].
    pub slot: usize,
}

/// What a variable is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    /// Any text.
    pub base: Arc<str>,
    /// The number that tells variables apart. The printer chooses one if there is none, or it is taken.
    pub number: Option<u64>,
}

/// Where a statement came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// Its place in the IR text. A statement that a pass added has the place of its cause.
    pub position: Option<Position>,
    /// Its place in the source program, where the IR says.
    pub source: Option<Arc<str>>,
}

impl Origin {
    /// A place in a text, and one in a source file as `FILE:LINE:COLUMN-COLUMN`.
    pub fn new(position: Option<Position>, source: Option<Arc<str>>) -> Self {
        Self { position, source }
    }
}

/// Names and places, which take no part in comparisons.
#[derive(Clone, Debug, Default)]
pub(crate) struct SourceMap {
    pub(crate) names: SideTable<VarId, Name>,
    pub(crate) origins: SideTable<StmId, Origin>,
    pub(crate) position: Option<Position>,
}

impl PartialEq for SourceMap {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for SourceMap {}

/// A function. Index it with a [`VarId`], a [`StmId`] or a [`BodyId`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub(crate) name: Arc<str>,
    pub(crate) entry: Option<EntryPoint>,
    pub(crate) attributes: Box<[Attribute]>,
    pub(crate) imports: Vec<Import>,
    pub(crate) results: Vec<ResultType>,
    pub(crate) body: BodyId,
    pub(crate) vars: Arena<Var>,
    pub(crate) stms: Arena<Stm>,
    pub(crate) bodies: Arena<Body>,
    pub(crate) source: SourceMap,
}

impl Function {
    pub(crate) fn empty(name: &str) -> Self {
        let mut bodies = Arena::new();
        Self {
            name: name.into(),
            entry: None,
            attributes: Box::default(),
            imports: Vec::new(),
            results: Vec::new(),
            body: bodies.alloc(Body::default()),
            vars: Arena::new(),
            stms: Arena::new(),
            bodies,
            source: SourceMap::default(),
        }
    }

    /// The function's name; empty for the top-level constants.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it is called from outside, if it is an entry point.
    pub fn entry(&self) -> Option<&EntryPoint> {
        self.entry.as_ref()
    }

    /// The attributes on its definition.
    pub fn attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    /// The outermost body.
    pub fn body(&self) -> BodyId {
        self.body
    }

    /// The parameters.
    pub fn params(&self) -> &[VarId] {
        &self[self.body].params
    }

    /// The top-level constants that it uses.
    pub fn imports(&self) -> &[Import] {
        &self.imports
    }

    /// The declared results. The top-level constants declare none.
    pub fn result_types(&self) -> &[ResultType] {
        &self.results
    }

    /// Every variable.
    pub fn variables(&self) -> impl ExactSizeIterator<Item = VarId> + '_ {
        self.vars.iter().map(|(id, _)| id)
    }

    /// Every statement, nested ones too, in the order of the text.
    pub fn statements(&self) -> impl Iterator<Item = StmId> + '_ {
        self.statements_in(self.body)
    }

    /// The variables that a statement binds.
    pub fn pattern(&self, stm: StmId) -> &[VarId] {
        &self[stm].pattern
    }

    /// A variable's type.
    pub fn ty(&self, var: VarId) -> &Type {
        &self[var].ty
    }

    /// An operand's type.
    pub fn type_of(&self, operand: Operand) -> Type {
        match operand {
            Operand::Var(var) => self[var].ty.clone(),
            Operand::Const(value) => Type::Prim(value.ty()),
        }
    }

    /// A variable's name, in parts.
    pub fn name_parts(&self, var: VarId) -> &Name {
        &self.source.names[var]
    }

    /// A variable's name, with its number if it has one.
    pub fn name_of(&self, var: VarId) -> String {
        match self.name_parts(var) {
            Name { base, number: Some(number) } => format!("{base}_{number}"),
            Name { base, number: None } => base.to_string(),
        }
    }

    /// The first variable whose name, with or without its number, is `name`.
    pub fn variable_named(&self, name: &str) -> Option<VarId> {
        let is_bound = |&var: &VarId| self.results.iter().all(|result| result.var != var);
        self.variables()
            .filter(is_bound)
            .find(|&var| &*self.name_parts(var).base == name || self.name_of(var) == name)
    }

    /// Where a statement came from.
    pub fn origin(&self, stm: StmId) -> &Origin {
        &self.source.origins[stm]
    }

    /// Adds a variable, which some statement or body must then bind.
    pub fn add_var(&mut self, name: Name, ty: Type) -> VarId {
        let var = self.vars.alloc(Var { ty, unique: false, attributes: Box::default() });
        self.source.names.insert(var, name);
        var
    }

    /// Adds a variable that is named after another.
    pub fn add_var_like(&mut self, model: VarId, suffix: &str, ty: Type) -> VarId {
        let base = &self.name_parts(model).base;
        let base = if suffix.is_empty() { base.clone() } else { format!("{base}{suffix}").into() };
        self.add_var(Name { base, number: None }, ty)
    }

    /// Adds a statement, which some body must then hold.
    pub fn add_stm(&mut self, stm: Stm, origin: Origin) -> StmId {
        let id = self.stms.alloc(stm);
        self.source.origins.insert(id, origin);
        id
    }

    /// Adds a body, which some statement must then hold.
    pub fn add_body(&mut self, body: Body) -> BodyId {
        self.bodies.alloc(body)
    }
}

macro_rules! index_by {
    ($($item:ty => $arena:ident),*) => {$(
        impl std::ops::Index<Idx<$item>> for Function {
            type Output = $item;

            fn index(&self, id: Idx<$item>) -> &$item {
                &self.$arena[id]
            }
        }

        impl std::ops::IndexMut<Idx<$item>> for Function {
            fn index_mut(&mut self, id: Idx<$item>) -> &mut $item {
                &mut self.$arena[id]
            }
        }
    )*};
}

index_by!(Var => vars, Stm => stms, Body => bodies);
