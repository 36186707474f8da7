//! Emits statements, each once, and outside every loop and kernel that does not change its operands.

mod linear;
mod ranges;
mod scalars;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use syncut_ir::{
    Body, BodyId, BodyResult, DimIndex, Function, Name, Op, Operand, Origin, PrimType, ScalarOp, SideTable,
    Stm, StmId, Type, VarId,
};

use linear::{Linear, Terms};
pub(crate) use ranges::Range;

/// What a body belongs to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    /// The function, or a branch. Nothing leaves it, except to leave a loop or a kernel around it.
    Branch,
    Loop,
    Kernel,
}

/// A body that is being emitted.
pub(crate) struct Frame {
    number: usize,
    owner: Owner,
    stms: Vec<StmId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Computation {
    Scalar(ScalarOp, SmallVec<[Operand; 2]>),
    Read(VarId, Operand),
}

struct Facts {
    /// The depth and the number of its frame.
    home: (usize, usize),
    definition: Option<Computation>,
    /// Whether it follows from constants and the indices of a kernel alone.
    is_positional: bool,
}

pub(crate) struct Emitter {
    pub function: Function,
    pub origin: Origin,
    frames: Vec<Frame>,
    opened: usize,
    facts: SideTable<VarId, Facts>,
    computed: FxHashMap<Computation, VarId>,
    ranges: SideTable<VarId, Range>,
    /// The sums among the `i64`s, and what is known about some sums beyond the ranges of their terms.
    sums: SideTable<VarId, Linear>,
    bounds: FxHashMap<Terms, Range>,
}

impl Emitter {
    /// It adds to a copy of the function, with which it shares the parameters.
    pub fn new(function: &Function) -> Self {
        let (origin, frames, opened, facts, computed, ranges, sums, bounds) = Default::default();
        let mut emitter = Self {
            function: function.clone(),
            origin,
            frames,
            opened,
            facts,
            computed,
            ranges,
            sums,
            bounds,
        };
        emitter.open(Owner::Branch);
        for &param in function.params() {
            emitter.settle(param, 0);
        }
        emitter
    }

    pub fn open(&mut self, owner: Owner) {
        self.opened += 1;
        self.frames.push(Frame { number: self.opened, owner, stms: Vec::new() });
    }

    /// Sets the innermost body aside, until it is resumed.
    pub fn suspend(&mut self) -> Frame {
        self.frames.pop().expect("a body is open")
    }

    pub fn resume(&mut self, frame: Frame) {
        self.frames.push(frame);
    }

    pub fn close(
        &mut self,
        params: Vec<VarId>,
        results: impl IntoIterator<Item = impl Into<BodyResult>>,
    ) -> BodyId {
        let stms = self.suspend().stms;
        self.function.add_body(Body { params, stms, results: results.into_iter().map(Into::into).collect() })
    }

    fn settle(&mut self, var: VarId, depth: usize) {
        self.facts.insert(
            var,
            Facts { home: (depth, self.frames[depth].number), definition: None, is_positional: false },
        );
    }

    fn variable(&mut self, name: &str, ty: Type, depth: usize) -> VarId {
        let var = self.function.add_var(Name { base: name.into(), number: None }, ty);
        self.settle(var, depth);
        var
    }

    /// One that the innermost body is given.
    pub fn param(&mut self, name: &str, ty: impl Into<Type>) -> VarId {
        self.variable(name, ty.into(), self.frames.len() - 1)
    }

    /// One that counts up to an end, in the innermost body.
    pub fn index(&mut self, end: Operand) -> VarId {
        let index = self.param("index", self.ty(end));
        self.ranges.insert(index, Range::new(0, (self.range(end).high - 1).max(0)));
        self.facts[index].is_positional =
            self.frames.last().is_some_and(|frame| frame.owner == Owner::Kernel);
        index
    }

    pub fn ty(&self, value: Operand) -> PrimType {
        match value {
            Operand::Var(var) => self.function.ty(var).element(),
            Operand::Const(value) => value.ty(),
        }
    }

    pub fn is_array(&self, value: Operand) -> bool {
        value.var().is_some_and(|var| self.function.ty(var).is_array())
    }

    pub fn depth(&self, value: Operand) -> usize {
        value.var().map_or(0, |var| self.facts[var].home.0)
    }

    pub fn is_in_scope(&self, value: Operand) -> bool {
        let home = value.var().map(|var| self.facts[var].home);
        home.is_none_or(|(depth, number)| self.frames.get(depth).is_some_and(|frame| frame.number == number))
    }

    pub fn definition(&self, value: Operand) -> Option<&Computation> {
        self.facts[value.var()?].definition.as_ref()
    }

    fn is_positional(&self, value: Operand) -> bool {
        value.var().is_none_or(|var| self.facts[var].is_positional)
    }

    /// The depth of the outermost body of some kind that is inside the body at a depth.
    pub fn outermost(&self, depth: usize, is_wanted: impl Fn(Owner) -> bool) -> Option<usize> {
        (depth + 1..self.frames.len()).find(|&inner| is_wanted(self.frames[inner].owner))
    }

    /// Binds what may be computed although nothing asks for it, and so may leave loops.
    pub fn bind(&mut self, name: &str, types: Vec<Type>, op: Op) -> Vec<VarId> {
        let (stm, mut depth) = (self.function.add_stm(Stm::new([], op), self.origin.clone()), 0);
        self.function.for_each_deep_use(stm, &mut |var| {
            if self.is_in_scope(var.into()) {
                depth = depth.max(self.depth(var.into()));
            }
        });
        let place = self.outermost(depth, |owner| owner != Owner::Branch).unwrap_or(self.frames.len()) - 1;
        self.place(stm, name, types, place)
    }

    /// Binds something in the innermost body.
    pub fn bind_here(&mut self, name: &str, types: Vec<Type>, op: Op) -> Vec<VarId> {
        let stm = self.function.add_stm(Stm::new([], op), self.origin.clone());
        self.place(stm, name, types, self.frames.len() - 1)
    }

    fn place(&mut self, stm: StmId, name: &str, types: Vec<Type>, depth: usize) -> Vec<VarId> {
        let pattern = Vec::from_iter(types.into_iter().map(|ty| self.variable(name, ty, depth)));
        self.function[stm].pattern = pattern[..].into();
        self.frames[depth].stms.push(stm);
        pattern
    }

    fn compute(&mut self, computation: Computation) -> VarId {
        if let Some(&var) = self.computed.get(&computation).filter(|&&var| self.is_in_scope(var.into())) {
            return var;
        }
        let var = match computation {
            Computation::Scalar(op, ref args) => {
                let var = self.bind(
                    op.operator().stem(),
                    vec![op.result_type().into()],
                    Op::Scalar { op, args: args.clone() },
                )[0];
                self.facts[var].is_positional = args.iter().all(|&arg| self.is_positional(arg));
                var
            }
            Computation::Read(array, position) => self.bind(
                "element",
                vec![self.ty(array.into()).into()],
                Op::Index { array, slice: vec![DimIndex::Fix(position)] },
            )[0],
        };
        self.facts[var].definition = Some(computation.clone());
        self.computed.insert(computation, var);
        var
    }

    /// An element of an array of one dimension.
    pub fn read(&mut self, array: VarId, position: Operand) -> Operand {
        self.compute(Computation::Read(array, position)).into()
    }
}
