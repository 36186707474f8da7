//! Where in device memory each moved scalar is, and the statements that fetch it or put it there.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use syncut_analysis::is_cell;
use syncut_ir::{
    AccInput, AccType, Body, BodyId, BodyResult, Case, DimIndex, Function, Grid, Level, MatchKind,
    MessagePart, Name, Op, Operand, Operator, Origin, PrimType, Scalar, ScalarOp, SegKind, SegOp, SideTable,
    Stm, StmId, Type, VarId, Virtualisation, descend,
};

/// An element of an array that nothing updates in place.
#[derive(Clone)]
pub(crate) struct Home {
    pub array: VarId,
    pub slice: Vec<DimIndex>,
    pub certificates: SmallVec<[VarId; 2]>,
    /// Whether a view of the array may leave a branch or be carried by a loop.
    pub may_escape: bool,
}

/// Adds statements to a function on behalf of the statement that is being rewritten.
pub(crate) struct Residence<'a> {
    pub function: &'a mut Function,
    pub homes: SideTable<VarId, Home>,
    pub origin: Origin,
}

pub(crate) fn first_element() -> DimIndex {
    DimIndex::Fix(0i64.into())
}

/// Whether indexing takes the scalar out of an array of one element.
pub(crate) fn is_cell_load(function: &Function, array: VarId, slice: &[DimIndex]) -> bool {
    is_cell(function.ty(array)) && slice == [first_element()]
}

/// The same position, as a slice of one element.
pub(crate) fn widened(slice: &[DimIndex]) -> Vec<DimIndex> {
    let mut slice = slice.to_vec();
    if let Some(last) = slice.last_mut()
        && let DimIndex::Fix(start) = *last
    {
        *last = DimIndex::Range { start, count: 1i64.into(), stride: 1i64.into() };
    }
    slice
}

/// The position of the first element that a slice selects.
pub(crate) fn narrowed(slice: &[DimIndex]) -> Vec<DimIndex> {
    slice.iter().map(|dim| DimIndex::Fix(start(dim))).collect()
}

pub(crate) fn start(dim: &DimIndex) -> Operand {
    match *dim {
        DimIndex::Fix(start) | DimIndex::Range { start, .. } => start,
    }
}

impl<'a> Residence<'a> {
    pub fn new(function: &'a mut Function) -> Self {
        Self { function, homes: SideTable::default(), origin: Origin::default() }
    }

    pub fn for_statement(function: &'a mut Function, stm: StmId) -> Self {
        Self { origin: function.origin(stm).clone(), ..Self::new(function) }
    }

    pub fn emit(&mut self, stms: &mut Vec<StmId>, stm: Stm) {
        stms.push(self.function.add_stm(stm, self.origin.clone()));
    }

    /// A variable for a *cell*: an array of one row that holds `value`.
    pub fn cell_for(&mut self, value: Operand) -> VarId {
        let ty = self.function.type_of(value).repeated(&[1i64.into()]);
        match value {
            Operand::Var(var) => self.function.add_var_like(var, "_dev", ty),
            Operand::Const(_) => {
                self.function.add_var(Name { base: "constant_dev".into(), number: None }, ty)
            }
        }
    }

    /// Binds a fresh variable.
    pub fn define(&mut self, stms: &mut Vec<StmId>, base: &str, ty: Type, op: Op) -> VarId {
        let var = self.function.add_var(Name { base: base.into(), number: None }, ty);
        self.emit(stms, Stm::new([var], op));
        var
    }

    /// A binary operator, at the type of its first operand.
    pub fn binary(&mut self, stms: &mut Vec<StmId>, operator: Operator, a: Operand, b: Operand) -> Operand {
        let op = ScalarOp::new(operator, self.function.type_of(a).element())
            .expect("the rewrite uses operators at their types");
        if let (Operand::Const(a), Operand::Const(b)) = (a, b) {
            return op.apply(&[a, b]).into();
        }
        self.define(stms, operator.stem(), op.result_type().into(), Op::Scalar { op, args: [a, b].into() })
            .into()
    }

    /// A token for lending an array as an accumulator, and three variables for that accumulator.
    pub fn accumulator_for(&mut self, array: VarId) -> (VarId, [VarId; 3]) {
        let token = self.function.add_var_like(array, "_token", PrimType::Unit.into());
        let ty = self.function.ty(array);
        let ty = Type::Acc(Box::new(AccType {
            token,
            shape: ty.shape().into(),
            elements: vec![ty.element().into()],
        }));
        (token, [(); 3].map(|()| self.function.add_var_like(array, "_acc", ty.clone())))
    }

    /// Lends arrays to a body whose writes replace their elements.
    pub fn lending(&self, arrays: &[VarId], body: BodyId) -> Op {
        let input = |&array: &VarId| AccInput {
            shape: self.function.ty(array).shape().into(),
            arrays: vec![array],
            operator: None,
        };
        Op::WithAcc { inputs: arrays.iter().map(input).collect(), body }
    }

    /// `if condition then ... else ...`.
    pub fn branch(&mut self, condition: Operand, then: Body, otherwise: Body) -> Op {
        let cases = vec![Case { patterns: vec![Some(true.into())], body: self.function.add_body(then) }];
        Op::Match {
            kind: MatchKind::Normal,
            scrutinees: vec![condition],
            cases,
            default: self.function.add_body(otherwise),
        }
    }

    /// Keeps a CUDA compiler from fusing the float products among `inner` into the sums that use them,
    /// which would round once where the host rounds twice. Each product is multiplied by a 1 that the
    /// compiler cannot see, and that `outer` gets; fusing that second product changes nothing.
    pub fn round_products(&mut self, outer: &mut Vec<StmId>, inner: &mut Vec<StmId>) {
        self.round_products_with(outer, inner, &mut FxHashMap::default());
    }

    fn round_products_with(
        &mut self,
        outer: &mut Vec<StmId>,
        inner: &mut Vec<StmId>,
        ones: &mut FxHashMap<PrimType, VarId>,
    ) {
        for stm in std::mem::take(inner) {
            for body in self.function[stm].op.bodies() {
                let mut nested = std::mem::take(&mut self.function[body].stms);
                descend(|| self.round_products_with(outer, &mut nested, ones));
                self.function[body].stms = nested;
            }
            inner.push(stm);
            let Op::Scalar { op, .. } = self.function[stm].op else { continue };
            if op.operator() == Operator::FMul {
                let one = Op::Opaque(Scalar::from_float(op.ty(), 1.0).into());
                let one =
                    *ones.entry(op.ty()).or_insert_with(|| self.define(outer, "one", op.ty().into(), one));
                let product = self.function[stm].pattern[0];
                let unrounded = self.twin(product);
                self.function[stm].pattern[0] = unrounded;
                self.emit(
                    inner,
                    Stm::new([product], Op::Scalar { op, args: [unrounded.into(), one.into()].into() }),
                );
            }
        }
    }

    pub fn twin(&mut self, var: VarId) -> VarId {
        self.function.add_var_like(var, "", self.function.ty(var).clone())
    }

    pub fn settle(&mut self, var: VarId, cell: VarId) {
        let home = Home {
            array: cell,
            slice: vec![first_element()],
            certificates: SmallVec::new(),
            may_escape: true,
        };
        self.homes.insert(var, home);
    }

    /// Binds `target` to the scalar `var`, from its home.
    pub fn load(&mut self, stms: &mut Vec<StmId>, var: VarId, target: VarId) {
        let Home { array, slice, certificates, .. } = self.homes[var].clone();
        self.emit(stms, Stm { certificates, ..Stm::new([target], Op::Index { array, slice }) });
    }

    /// A certificate that keeps Futhark from hoisting a statement out of its kernel. It comes of a load from a
    /// cell, which Futhark never hoists, and which takes no code since it is of a `unit`. `outer` gets the cell.
    pub fn anchor(&mut self, outer: &mut Vec<StmId>, inner: &mut Vec<StmId>) -> VarId {
        let ty = Type::array(PrimType::Unit, [1i64.into()]);
        let blank = self.define(outer, "anchor_dev", ty.clone(), Op::Scratch);
        // The first `opaque` keeps the load from being folded away, and the second from sinking into a branch.
        let array = self.define(outer, "anchor_dev", ty, Op::Opaque(blank.into()));
        let load = Op::Index { array, slice: vec![first_element()] };
        let loaded = self.define(inner, "anchor", PrimType::Unit.into(), load);
        self.define(inner, "anchor", PrimType::Unit.into(), Op::Opaque(loaded.into()))
    }

    /// A `segmap` over `dims`, whose body is yet to be filled. `stms` gets the sizes of its launch.
    pub fn empty_map(&mut self, stms: &mut Vec<StmId>, dims: &[Operand]) -> SegOp {
        const THREADS: i64 = 256;
        let mut index = |base: &str| {
            self.function.add_var(Name { base: base.into(), number: None }, PrimType::I64.into())
        };
        let flat_index = index("thread");
        let space = dims.iter().map(|&size| (index("index"), size)).collect();
        let points = dims[1..]
            .iter()
            .fold(dims[0], |points, &size| self.binary(stms, Operator::MulNoWrap, points, size));
        let blocks = self.binary(stms, Operator::SDivUp, points, THREADS.into());
        let grid = Some(Grid { blocks, threads: THREADS.into() });
        let (level, virtualisation) = (Level::Thread, Virtualisation::None);
        let body = self.function.add_body(Body::default());
        SegOp { kind: SegKind::Map, level, virtualisation, grid, space, flat_index, body }
    }

    /// Loads each of `vars` once, and returns the variables that now stand for them.
    pub fn load_all(&mut self, stms: &mut Vec<StmId>, vars: Vec<VarId>) -> FxHashMap<VarId, VarId> {
        let mut loaded = FxHashMap::default();
        for var in vars {
            loaded.entry(var).or_insert_with(|| {
                let twin = self.twin(var);
                self.load(stms, var, twin);
                twin
            });
        }
        loaded
    }

    pub fn kernel(
        &mut self,
        stms: &mut Vec<StmId>,
        cells: &[VarId],
        inner: Vec<StmId>,
        results: Vec<BodyResult>,
    ) {
        let body = self.function.add_body(Body { params: Vec::new(), stms: inner, results });
        self.emit(stms, Stm::new(cells.iter().copied(), Op::Gpu(body)));
    }

    /// An array of one element that holds `value`: a view of its home where that will do.
    pub fn cell_holding(&mut self, stms: &mut Vec<StmId>, value: Operand, escapes: bool) -> VarId {
        let housed = value.var().filter(|&var| self.homes.contains_idx(var));
        if let Some(home) =
            housed.map(|var| self.homes[var].clone()).filter(|home| home.may_escape || !escapes)
        {
            if is_cell_load(self.function, home.array, &home.slice) && home.certificates.is_empty() {
                return home.array;
            }
            let (view, op) =
                (self.cell_for(value), Op::Index { array: home.array, slice: widened(&home.slice) });
            self.emit(stms, Stm { certificates: home.certificates, ..Stm::new([view], op) });
            return view;
        }
        let mut inner = Vec::new();
        let result = self.load_all(&mut inner, housed.into_iter().collect()).into_values().next();
        let cell = self.cell_for(value);
        self.kernel(stms, &[cell], inner, vec![result.map_or(value, Operand::Var).into()]);
        cell
    }

    /// Binds the certificate `var` on the host, once the device has passed its check.
    ///
    /// Taking a certificate out of an array waits for nothing, in Futhark's back end and in ours. So the
    /// host reads a real value that depends on it: every read reports the failures before it.
    pub fn await_check(&mut self, stms: &mut Vec<StmId>, var: VarId) {
        let mut inner = Vec::new();
        let certificates = self.load_all(&mut inner, vec![var]).into_values().collect();
        let [on_device, on_host] =
            [(); 2].map(|()| self.function.add_var_like(var, "_passed", Type::Prim(PrimType::Bool)));
        self.emit(&mut inner, Stm { certificates, ..Stm::new([on_device], Op::Opaque(true.into())) });
        let cell = self.cell_for(on_device.into());
        self.kernel(stms, &[cell], inner, vec![on_device.into()]);
        self.emit(stms, Stm::new([on_host], Op::Index { array: cell, slice: vec![first_element()] }));
        let message = vec![MessagePart::Text("a check failed on the device".into())];
        self.emit(stms, Stm::new([var], Op::Assert { condition: on_host.into(), message }));
    }
}
