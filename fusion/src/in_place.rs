//! Leaves the pure form: each update is in place, of a copy only where the old array is still needed.
//!
//! An array that will be updated must be the only name for its memory. So it is *moved* into each branch's result and each
//! loop that it passes through on the way, and copied there if it cannot be moved.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{
    BodyId, DimIndex, Function, Op, Operand, Operator, ResultForm, SegKind, Stm, StmId, VarId, descend,
};

use crate::subset::destinations;

/// Each array that a statement binds and that may have the memory of another, with that other.
pub(crate) fn flows(function: &Function, stm: StmId) -> Vec<(VarId, VarId)> {
    let (pattern, op) = (function.pattern(stm), &function[stm].op);
    let returned = |targets: &[VarId], body: BodyId| {
        Vec::from_iter(targets.iter().copied().zip(function[body].results.iter().map(|result| result.value)))
    };
    let all = match *op {
        Op::Atom(value) | Op::Replicate(value) => vec![(pattern[0], value)],
        Op::Reshape { array, .. } => vec![(pattern[0], array.into())],
        Op::Match { .. } => op.bodies().into_iter().flat_map(|arm| returned(pattern, arm)).collect(),
        Op::Loop { ref inits, body, .. } => {
            let params = &function[body].params;
            let ends = pattern.iter().zip(params).map(|(&end, &param)| (end, param.into()));
            params
                .iter()
                .copied()
                .zip(inits.iter().copied())
                .chain(returned(params, body))
                .chain(ends)
                .collect()
        }
        _ => Vec::new(),
    };
    all.into_iter()
        .filter_map(|(target, source)| Some((target, source.var()?)))
        .filter(|&(target, _)| function.ty(target).is_array())
        .collect()
}

pub(crate) fn restore(function: &mut Function) {
    let all = Vec::from_iter(function.host_statements().flat_map(|stm| flows(function, stm)));
    let mut sources = FxHashMap::<VarId, Vec<VarId>>::default();
    all.iter().for_each(|&(target, source)| sources.entry(target).or_default().push(source));
    let (mut owned, mut pending) = (
        FxHashSet::default(),
        Vec::from_iter(function.host_statements().flat_map(|stm| destinations(function, stm))),
    );
    while let Some(array) = pending.pop() {
        if owned.insert(array) {
            pending.extend(sources.get(&array).into_iter().flatten());
        }
    }
    let mut pinned =
        FxHashSet::from_iter(function.params().iter().copied().filter(|&param| !function[param].unique));
    for stm in function.host_statements() {
        match function[stm].op {
            Op::Literal(_) => pinned.extend(function.pattern(stm)),
            Op::Loop { body, .. } => {
                // A loop's parameter ends with it, so what becomes of its result is no second name.
                let params = &function[body].params;
                let shared = flows(function, stm)
                    .into_iter()
                    .filter(|(target, _)| params.contains(target) && !owned.contains(target));
                pinned.extend(shared.map(|(_, source)| source));
            }
            _ => pinned.extend(
                flows(function, stm)
                    .into_iter()
                    .filter(|(target, _)| !owned.contains(target))
                    .map(|(_, source)| source),
            ),
        }
    }
    let mut uses = FxHashMap::<VarId, usize>::default();
    function.for_each_use_in(function.body(), &mut |var| *uses.entry(var).or_default() += 1);
    for stm in function.host_statements() {
        if let Op::Reshape { array, .. } = function[stm].op
            && (pinned.contains(&array) || uses[&array] > 1)
        {
            pinned.extend([array, function.pattern(stm)[0]]);
        }
    }
    let (body, params) = (function.body(), function.params().iter().copied().collect());
    Mover { function, owned, pinned }.body(body, &[], &params);
}

struct Mover<'a> {
    function: &'a mut Function,
    /// The arrays that must be the only names for their memory.
    owned: FxHashSet<VarId>,
    /// Those that cannot be moved, since they are not the function's or have another name.
    pinned: FxHashSet<VarId>,
}

impl Mover<'_> {
    /// `targets` are what its results become. Of the arrays from outside it, only the `dying` may be moved.
    fn body(&mut self, body: BodyId, targets: &[VarId], dying: &FxHashSet<VarId>) {
        let stms = self.function[body].stms.clone();
        let mut free = dying.clone();
        free.extend(
            stms.iter()
                .flat_map(|&stm| self.function.pattern(stm))
                .filter(|&&var| self.function.ty(var).is_array()),
        );
        free.retain(|array| !self.pinned.contains(array));
        // From the last to the first, so `free` loses each array at its last use.
        let (mut backwards, origin) = (Vec::new(), stms.last().copied());
        let mut results = self.function[body].results.clone();
        for (result, _) in results
            .iter_mut()
            .zip(targets)
            .filter(|(_, target)| self.owned.contains(target))
            .collect::<Vec<_>>()
        {
            result.value = self.taken(result.value, &mut free, origin, &mut backwards).into();
        }
        self.function[body]
            .results
            .iter()
            .filter_map(|result| result.value.var())
            .for_each(|array| _ = free.remove(&array));
        self.function[body].results = results;
        for &stm in stms.iter().rev() {
            let mut used = Vec::new();
            self.function.for_each_deep_use(stm, &mut |var| used.push(var));
            backwards.push(stm);
            descend(|| self.statement(stm, &mut free, &mut backwards));
            used.iter().for_each(|array| _ = free.remove(array));
        }
        backwards.reverse();
        self.function[body].stms = backwards;
    }

    /// The array itself if it is free, and otherwise a copy.
    fn taken(
        &mut self,
        array: impl Into<Operand>,
        free: &mut FxHashSet<VarId>,
        near: Option<StmId>,
        code: &mut Vec<StmId>,
    ) -> VarId {
        let array = array.into().var().expect("an array is a variable");
        if free.remove(&array) {
            return array;
        }
        let copy = self.function.add_var_like(array, "_copy", self.function.ty(array).clone());
        let origin = near.map(|stm| self.function.origin(stm).clone()).unwrap_or_default();
        code.push(self.function.add_stm(Stm::new([copy], Op::Replicate(array.into())), origin));
        copy
    }

    fn statement(&mut self, stm: StmId, free: &mut FxHashSet<VarId>, code: &mut Vec<StmId>) {
        let (mut op, pattern) = (self.function[stm].op.clone(), self.function.pattern(stm).to_vec());
        match &mut op {
            Op::Match { .. } => {
                self.function[stm].op.bodies().into_iter().for_each(|arm| self.body(arm, &pattern, free))
            }
            Op::Loop { inits, body, .. } => {
                let params = self.function[*body].params.clone();
                self.function.for_each_use_in(*body, &mut |var| _ = free.remove(&var));
                for (init, &param) in inits
                    .iter_mut()
                    .zip(&params)
                    .filter(|(_, param)| self.owned.contains(param))
                    .collect::<Vec<_>>()
                {
                    *init = self.taken(*init, free, Some(stm), code).into();
                    self.function[param].unique = true;
                }
                self.body(
                    *body,
                    &params,
                    &params.iter().copied().filter(|param| self.owned.contains(param)).collect(),
                );
            }
            Op::Seg(seg) => {
                for array in self.read_elsewhere(stm, seg.body) {
                    free.remove(&array);
                }
                if let SegKind::Hist(ops) = &mut seg.kind {
                    ops.iter_mut()
                        .flat_map(|op| &mut op.dests)
                        .for_each(|dest| *dest = self.taken(*dest, free, Some(stm), code));
                }
                for at in 0..self.function[seg.body].results.len() {
                    if let result @ syncut_ir::BodyResult { form: ResultForm::Scatter(_), .. } =
                        &self.function[seg.body].results[at]
                    {
                        self.function[seg.body].results[at].value =
                            self.taken(result.value, free, Some(stm), code).into();
                    }
                }
            }
            _ => {}
        }
        self.function[stm].op = op;
    }

    /// The arrays of which a point of a kernel reads some other element than the one that it updates.
    fn read_elsewhere(&self, stm: StmId, body: BodyId) -> Vec<VarId> {
        let (function, mut own) = (&*self.function, Vec::<(Operand, DimIndex)>::new());
        for result in &function[body].results {
            let ResultForm::Scatter(writes) = &result.form else { continue };
            let DimIndex::Fix(position) = writes[0].0[0] else { continue };
            let made = function[body]
                .stms
                .iter()
                .find(|&&inner| function.pattern(inner).iter().any(|&var| position == var.into()));
            let place = match made.map(|&inner| &function[inner].op) {
                Some(Op::Scalar { op, args })
                    if op.operator() == Operator::Select && args[2] == (-1i64).into() =>
                {
                    args[1]
                }
                _ => position,
            };
            own.push((result.value, DimIndex::Fix(place)));
        }
        let stray = |inner: StmId| match function[inner].op {
            Op::Index { array, ref slice } if !own.contains(&(array.into(), slice[0])) => Some(array),
            _ => None,
        };
        function.statement_tree(stm).filter_map(stray).collect()
    }
}
