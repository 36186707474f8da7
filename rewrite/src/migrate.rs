//! Puts each moved statement into a kernel of one thread, and makes its users fetch from device memory.
//!
//! A variable that the host still has keeps its id, so host code and types need no change. Device code
//! gets fresh variables.

use rustc_hash::FxHashSet;
use syncut_analysis::{FunctionTable, MigrationStatus, Survey, can_unwrap_cells, is_cell, survey};
use syncut_ir::{
    Body, BodyId, BodyResult, DimIndex, Function, LoopForm, Op, Operand, Operator, PrimType, Scalar, Stm,
    StmId, Uses, VarId, descend,
};

use crate::residence::{Home, Residence, first_element, widened};

pub(crate) struct Migration<'a> {
    pub original: &'a Function,
    pub survey: &'a Survey,
    pub new: Residence<'a>,
    table: &'a FunctionTable,
    /// Variables that occur in types. If the host has one, types must go on naming that.
    sizes: FxHashSet<VarId>,
    /// Inside a loop: the statements that go ahead of the outermost one.
    preheader: Option<Vec<StmId>>,
}

/// Rewrites `function`, which starts as a copy of `original`.
pub(crate) fn run(original: &Function, table: &FunctionTable, function: &mut Function) {
    let mut sizes = FxHashSet::default();
    for var in original.variables() {
        original.ty(var).for_each_use(&mut |size| _ = sizes.insert(size));
    }
    let new = Residence::new(function);
    Migration { original, survey: survey(table), new, table, sizes, preheader: None }
        .body(original.body(), Vec::new());
}

impl Migration<'_> {
    fn status(&self, var: VarId) -> MigrationStatus {
        self.table.variable(var).status
    }

    pub fn moves(&self, stm: StmId) -> bool {
        self.table.statement(stm).status != MigrationStatus::StayOnHost
    }

    pub fn is_certificate(&self, var: VarId) -> bool {
        self.original.ty(var).scalar() == Some(PrimType::Unit)
    }

    /// Whether `var` is a scalar that the host has not waited for.
    pub fn only_on_device(&self, var: VarId) -> bool {
        self.new.homes.contains_idx(var) && self.status(var) == MigrationStatus::MoveToDevice
    }

    /// Whether something uses such a scalar.
    pub fn waits_for_device(&self, user: &(impl Uses + ?Sized)) -> bool {
        let mut waits = false;
        user.for_each_use(&mut |input| waits |= self.only_on_device(input));
        waits
    }

    fn body(&mut self, body: BodyId, mut stms: Vec<StmId>) {
        let mut rest = &self.original[body].stms[..];
        while let Some(&stm) = rest.first() {
            let taken = self.copy_rows_by_kernel(rest, &mut stms);
            if taken == 0 {
                descend(|| self.statement(stm, &mut stms));
            }
            rest = &rest[taken.max(1)..];
        }
        self.new.function[body].stms = stms;
    }

    fn statement(&mut self, id: StmId, stms: &mut Vec<StmId>) {
        let original = self.original;
        self.new.origin = original.origin(id).clone();
        if self.moves(id) {
            if !self.leave_in_place(id, stms) && !self.move_unless_idle(id, stms) {
                self.move_to_kernel(id, stms);
            }
            return;
        }
        let device_scalar =
            |value: &Operand| value.var().filter(|&v| self.only_on_device(v) && !self.is_certificate(v));
        match &original[id].op {
            Op::Match { .. } => self.with_results(id, &original[id].op.bodies(), stms),
            Op::Loop { inits, body, .. } => self.looping(id, inits, *body, stms),
            Op::WithAcc { inputs, body } => {
                for op in inputs.iter().filter_map(|input| input.operator.as_ref()) {
                    self.fetch_inside(op.body, stms);
                }
                self.with_results(id, &[*body], stms);
            }
            // The kernel that copies the row selects it too.
            Op::Index { .. } if self.survey.is_copied_row(id) && self.waits_for_device(&original[id]) => {}
            Op::Update { array, slice, value, checked } if self.waits_for_device(&original[id]) => {
                let is_placed =
                    !self.waits_for_device(slice) && !self.waits_for_device(&original[id].certificates[..]);
                match device_scalar(value) {
                    Some(var) if *checked || (is_placed && !self.is_computed(var)) => {
                        let value = self.new.cell_holding(stms, *value, false).into();
                        self.new.function[id].op =
                            Op::Update { array: *array, slice: widened(slice), value, checked: *checked };
                    }
                    None if is_placed => {}
                    _ => self.update_by_kernel(id, stms),
                }
                stms.push(id);
            }
            Op::Replicate(value) if device_scalar(value).is_some_and(|var| self.is_computed(var)) => {
                self.replicate_by_kernel(id, *value, stms)
            }
            Op::Replicate(value) if device_scalar(value).is_some() => self.replicate(id, *value, stms),
            op => {
                for body in op.bodies() {
                    self.fetch_inside(body, stms);
                }
                stms.push(id);
            }
        }
    }

    /// Moves a loop whose results the host reads, under a test that it will run at all. If it will not,
    /// the host has the results already.
    fn move_unless_idle(&mut self, id: StmId, stms: &mut Vec<StmId>) -> bool {
        let original = self.original;
        let (stm, pattern) = (&original[id], original.pattern(id));
        let Op::Loop { inits, form: LoopForm::For(count @ Operand::Var(_)), .. } = &stm.op else {
            return false;
        };
        let is_read =
            |&var: &VarId| self.status(var) == MigrationStatus::UsedOnHost && !self.is_certificate(var);
        if pattern.len() < 2 || !pattern.iter().all(is_read) || self.waits_for_device(stm) {
            return false;
        }
        let mut inner = Vec::new();
        self.move_to_kernel(id, &mut inner);
        let outside = pattern.iter().copied();
        let inside: Vec<_> = outside.clone().map(|var| self.new.twin(var)).collect();
        // The reads come last, one for each result.
        for ((&read, &twin), var) in
            inner[inner.len() - inside.len()..].iter().zip(&inside).zip(outside.clone())
        {
            self.new.function[read].pattern[0] = twin;
            self.new.homes.remove(var);
        }
        let zero = Scalar::from_bits(original.type_of(*count).element(), 0).into();
        let runs = self.new.binary(stms, Operator::SLt, zero, *count);
        let then =
            Body { stms: inner, results: inside.into_iter().map(Into::into).collect(), ..Body::default() };
        let op = self.new.branch(
            runs,
            then,
            Body { results: inits.iter().map(|&init| init.into()).collect(), ..Body::default() },
        );
        self.new.emit(stms, Stm { certificates: stm.certificates.clone(), ..Stm::new(outside, op) });
        true
    }

    /// A read at a position that the host knows needs no kernel: the element is in device memory already.
    fn leave_in_place(&mut self, id: StmId, stms: &mut Vec<StmId>) -> bool {
        let stm = &self.original[id];
        let Op::Index { array, slice } = &stm.op else { return false };
        let var = stm.pattern[0];
        let waits =
            self.original.ty(var).is_array() || self.is_certificate(var) || self.waits_for_device(stm);
        let (is_read, is_stable) =
            (self.status(var) == MigrationStatus::UsedOnHost, self.survey.is_stable(*array));
        if waits || !(is_read || is_stable) {
            return false;
        }
        if is_stable {
            let may_escape = self.survey.may_escape(*array);
            let home = Home {
                array: *array,
                slice: slice.clone(),
                certificates: stm.certificates.clone(),
                may_escape,
            };
            self.new.homes.insert(var, home);
        }
        if is_read {
            stms.push(id);
        }
        true
    }

    fn move_to_kernel(&mut self, id: StmId, stms: &mut Vec<StmId>) {
        let original = self.original;
        let pattern = &original[id].pattern;
        // The device's copy is taken even of what the host has read, so that kernels can merge.
        let mut inputs = Vec::new();
        original.for_each_deep_use(id, &mut |var| inputs.push(var));
        inputs.retain(|&var| {
            self.only_on_device(var) || (self.new.homes.contains_idx(var) && !self.sizes.contains(&var))
        });
        let mut inner = Vec::new();
        let loaded = self.new.load_all(&mut inner, inputs);
        self.new.function.substitute(id, &|var| loaded.get(&var).copied());

        // `[x]` is just what a kernel that returns `x` gives.
        let moved = &self.new.function[id];
        let element = match &moved.op {
            Op::Replicate(value) => Some(*value),
            Op::Literal(rows) => rows.first().copied(),
            _ => None,
        };
        if let Some(value) = element
            && is_cell(original.ty(pattern[0]))
        {
            let result = BodyResult { certificates: moved.certificates.clone(), ..value.into() };
            return self.new.kernel(stms, pattern, inner, vec![result]);
        }

        let twins: Vec<_> = pattern.iter().map(|&var| self.new.twin(var)).collect();
        self.new.function[id].pattern = twins.as_slice().into();
        let unwraps = can_unwrap_cells(original, id);
        if unwraps {
            self.new.unwrap_cells(id, &mut inner);
        }
        inner.push(id);
        self.new.round_products(stms, &mut inner);
        // The kernel gives an accumulator as it is, and puts an element back into a cell.
        let is_direct =
            |var: VarId| original.ty(var).accumulator().is_some() || (unwraps && is_cell(original.ty(var)));
        let cells: Vec<_> = pattern
            .iter()
            .map(|&var| if is_direct(var) { var } else { self.new.cell_for(var.into()) })
            .collect();
        self.new.kernel(stms, &cells, inner, twins.into_iter().map(Into::into).collect());
        for (&var, cell) in pattern.iter().zip(cells).filter(|&(&var, _)| !is_direct(var)) {
            self.arrive(var, cell, stms);
        }
    }

    /// Notes that `var` is in `cell`, and binds it on the host if the host uses it.
    fn arrive(&mut self, var: VarId, cell: VarId, stms: &mut Vec<StmId>) {
        let ty = self.original.ty(var);
        if ty.is_array() {
            let slice =
                [first_element()].into_iter().chain(ty.shape().iter().map(|&n| DimIndex::whole(n))).collect();
            return self.new.emit(stms, Stm::new([var], Op::Index { array: cell, slice }));
        }
        self.new.settle(var, cell);
        match (self.status(var) == MigrationStatus::UsedOnHost, self.is_certificate(var)) {
            (true, true) => self.new.await_check(stms, var),
            (false, false) => {}
            // A certificate keeps its check alive for later compilers, and costs nothing to take.
            _ => self.new.load(stms, var, var),
        }
    }

    /// Replicates the scalar's cell, and drops the extra dimension.
    fn replicate(&mut self, id: StmId, value: Operand, stms: &mut Vec<StmId>) {
        let result = self.original[id].pattern[0];
        let shape = self.original.ty(result).shape();
        let cell = self.new.cell_holding(stms, value, false);
        let ty = self.new.function.ty(cell).repeated(shape);
        let cells = self.new.function.add_var_like(result, "_dev", ty);
        self.new.function[id].pattern[0] = cells;
        self.new.function[id].op = Op::Replicate(cell.into());
        stms.push(id);
        let slice = shape.iter().map(|&size| DimIndex::whole(size)).chain([first_element()]).collect();
        self.new.emit(stms, Stm::new([result], Op::Index { array: cells, slice }));
    }

    /// The positions among `vars` of the scalars that the device computes.
    fn delayed(&self, vars: &[VarId]) -> Vec<usize> {
        (0..vars.len())
            .filter(|&position| self.status(vars[position]) != MigrationStatus::StayOnHost)
            .collect()
    }

    /// Rewrites the bodies of a statement that stays, and returns cells for the results that it delays.
    fn with_results(&mut self, id: StmId, bodies: &[BodyId], stms: &mut Vec<StmId>) {
        for &body in bodies {
            self.body(body, Vec::new());
        }
        self.return_cells(id, bodies, stms);
    }

    /// A cell that a branch returns or a loop carries. It is filled ahead of all loops, if it can be.
    fn escaping_cell(&mut self, stms: &mut Vec<StmId>, value: Operand) -> VarId {
        match &mut self.preheader {
            Some(preheader) if self.survey.is_invariant(value) => {
                self.new.cell_holding(preheader, value, true)
            }
            _ => self.new.cell_holding(stms, value, true),
        }
    }

    fn return_cells(&mut self, id: StmId, bodies: &[BodyId], stms: &mut Vec<StmId>) {
        let pattern = &self.original[id].pattern;
        self.new.origin = self.original.origin(id).clone();
        stms.push(id);
        for position in self.delayed(pattern) {
            for &body in bodies {
                // Counted from the end, since one accumulator stands for several arrays at the start.
                let index = position + self.original[body].results.len() - pattern.len();
                let mut inner = std::mem::take(&mut self.new.function[body].stms);
                let cell = self.escaping_cell(&mut inner, self.original[body].results[index].value);
                self.new.function[body].stms = inner;
                self.new.function[body].results[index].value = cell.into();
            }
            let cell = self.new.cell_for(pattern[position].into());
            self.new.function[id].pattern[position] = cell;
            self.arrive(pattern[position], cell, stms);
        }
    }

    fn looping(&mut self, id: StmId, inits: &[Operand], body: BodyId, stms: &mut Vec<StmId>) {
        let params = &self.original[body].params;
        let mut entry = Vec::new();
        for position in self.delayed(&params[..inits.len()]) {
            let init = self.escaping_cell(stms, inits[position]);
            if let Op::Loop { inits, .. } = &mut self.new.function[id].op {
                inits[position] = init.into();
            }
            let cell = self.new.cell_for(params[position].into());
            self.new.function[body].params[position] = cell;
            self.arrive(params[position], cell, &mut entry);
        }
        let (is_outermost, start) = (self.preheader.is_none(), stms.len());
        self.preheader.get_or_insert_default();
        self.body(body, entry);
        self.return_cells(id, &[body], stms);
        if is_outermost {
            stms.splice(start..start, self.preheader.take().unwrap_or_default());
        }
    }
}
