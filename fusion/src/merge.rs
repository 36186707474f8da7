//! Merges kernels with the same space: siblings, and maps with the maps that read only their own points of them.
//!
//! Each statement gets the earliest *level* that it can have, which is the number of times that all threads must meet before
//! it. The statements are then ordered by level, so a region needs as few barriers as the longest chain has.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{
    BodyId, DimIndex, Function, Level, Op, Operand, Program, ResultForm, SegKind, SegOp, StmId, VarId,
};

use crate::subset::destinations;

/// The most scalars that one reduction combines. More would have to be stored first.
const MOST_OPERANDS: usize = 8;

/// What a statement is, in the order that they have within a level.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Scalar,
    Map,
    Reduction,
    /// It has a level of its own, as far as those that use it can tell.
    Other,
}

/// Merges the kernels of a function in the pure form.
pub(crate) fn kernels(function: &mut Function) {
    for body in host_bodies(function) {
        let stms = std::mem::take(&mut function[body].stms);
        function[body].stms = merged(function, stms);
    }
}

/// The program with the maps merged in each run of statements that only compute: they have no check, no read by the host and no
/// update.
pub fn siblings(program: &Program) -> Program {
    program.map_functions(|_, original| {
        let mut new = None;
        for body in host_bodies(original) {
            let only_computes = |stm: StmId| {
                let is_pure = |inner: StmId| match &original[inner].op {
                    op @ Op::Scalar { .. } => !op.may_divide_by_zero(),
                    Op::Index { .. } => inner != stm && !original.ty(original.pattern(inner)[0]).is_array(),
                    Op::Seg(seg) => inner == stm && seg.kind == SegKind::Map && is_of_scalars(original, seg),
                    Op::Match { .. } => inner != stm,
                    op => matches!(op, Op::Size(_)),
                };
                destinations(original, stm).is_empty()
                    && original
                        .statement_tree(stm)
                        .all(|inner| is_pure(inner) && original[inner].attributes.is_empty())
            };
            let mut stms = Vec::new();
            for run in original[body].stms.chunk_by(|&a, &b| only_computes(a) && only_computes(b)) {
                let has_several = run.iter().filter(|&&stm| original[stm].op.is_kernel()).count() > 1;
                let shorter =
                    has_several.then(|| merged(new.get_or_insert_with(|| original.clone()), run.into()));
                stms.extend(shorter.filter(|shorter| shorter.len() < run.len()).unwrap_or(run.into()));
            }
            new.iter_mut().for_each(|new| new[body].stms.clone_from(&stms));
        }
        new
    })
}

fn host_bodies(function: &Function) -> Vec<BodyId> {
    [function.body()]
        .into_iter()
        .chain(function.host_statements().flat_map(|stm| function.host_bodies(stm)))
        .collect()
}

fn is_of_scalars(function: &Function, seg: &SegOp) -> bool {
    let is_scalar = |result: &syncut_ir::BodyResult| {
        matches!(result.form, ResultForm::Scatter(_)) || function.type_of(result.value).scalar().is_some()
    };
    seg.level == Level::Thread && function[seg.body].results.iter().all(is_scalar)
}

fn kind(function: &Function, stm: StmId) -> Kind {
    match &function[stm].op {
        Op::Seg(seg) if seg.kind == SegKind::Map => Kind::Map,
        Op::Seg(seg) if matches!(seg.kind, SegKind::Reduce(_)) => Kind::Reduction,
        _ if function.statement_tree(stm).any(|inner| function[inner].op.is_kernel()) => Kind::Other,
        _ => Kind::Scalar,
    }
}

/// The dimensions that tell the points of a map or of a lone reduction apart.
fn points(seg: &SegOp) -> &[(VarId, Operand)] {
    match &seg.space[..] {
        [(_, segments), inner @ ..] if seg.kind != SegKind::Map && *segments == 1i64.into() => inner,
        all => all,
    }
}

/// Whether a statement of a kernel reads the element of an array that belongs to the kernel's point.
fn reads_own_point(function: &Function, seg: &SegOp, stm: StmId) -> bool {
    let Op::Index { array, slice } = &function[stm].op else { return false };
    let own = || points(seg).iter();
    slice.iter().copied().eq(own().map(|&(index, _)| DimIndex::Fix(index.into())))
        && function.ty(*array).shape().iter().eq(own().map(|(_, size)| size))
}

/// What a statement uses, and whether it only reads each point's own element of that.
fn uses(function: &Function, stm: StmId, kind: Kind) -> Vec<(VarId, bool)> {
    let mut uses = Vec::new();
    for inner in function.statement_tree(stm) {
        let is_own = matches!(&function[stm].op, Op::Seg(seg) if kind != Kind::Other && reads_own_point(function, seg, inner));
        function.for_each_own_use(inner, &mut |var| uses.push((var, is_own)));
    }
    uses
}

/// The arrays from outside that a statement may update.
fn updated(function: &Function, stm: StmId) -> FxHashSet<VarId> {
    let mut arrays =
        FxHashSet::from_iter(function.statement_tree(stm).flat_map(|inner| destinations(function, inner)));
    let flows = Vec::from_iter(
        function.statement_tree(stm).flat_map(|inner| crate::in_place::flows(function, inner)),
    );
    while let Some(&(_, source)) =
        flows.iter().find(|(target, source)| arrays.contains(target) && !arrays.contains(source))
    {
        arrays.insert(source);
    }
    arrays
}

/// Each statement's level and kind.
fn levels(function: &Function, stms: &[StmId]) -> Vec<(usize, Kind)> {
    // For each variable: the level from which a point can read its own element of it, and from which all can be used.
    let (mut ready, mut last_read) =
        (FxHashMap::<VarId, [usize; 2]>::default(), FxHashMap::<VarId, usize>::default());
    let mut levels = Vec::new();
    for &stm in stms {
        let (kind, updated) = (kind(function, stm), updated(function, stm));
        let uses = uses(function, stm, kind);
        let needed = uses.iter().filter_map(|&(var, is_own)| Some(ready.get(&var)?[usize::from(!is_own)]));
        let level =
            needed.chain(updated.iter().filter_map(|array| last_read.get(array).copied())).max().unwrap_or(0);
        let after = level + usize::from(kind != Kind::Scalar);
        for (var, _) in uses {
            last_read.entry(var).and_modify(|last| *last = after.max(*last)).or_insert(after);
        }
        for (at, &var) in function.pattern(stm).iter().enumerate() {
            let is_mapped = kind == Kind::Map
                && !matches!(function[function[stm].op.bodies()[0]].results[at].form, ResultForm::Scatter(_));
            ready.insert(var, [if is_mapped { level } else { after }, after]);
        }
        levels.push((level, kind));
    }
    levels
}

fn merged(function: &mut Function, stms: Vec<StmId>) -> Vec<StmId> {
    let mut order = Vec::from_iter(levels(function, &stms).into_iter().zip(stms));
    order.sort_by_key(|&(place, _)| place);
    let mut result = Vec::new();
    for peers in order.chunk_by(|a, b| a.0 == b.0) {
        let start = result.len();
        for &((_, kind), stm) in peers {
            let may_merge = matches!(kind, Kind::Map | Kind::Reduction);
            match result[start..].iter().find(|&&host| may_merge && fit(function, host, stm)) {
                Some(&host) => absorb(function, host, stm),
                None => result.push(stm),
            }
        }
        // The back end makes one kernel of a map and the reduction right after it.
        let dims = |stm: StmId| {
            if let Op::Seg(seg) = &function[stm].op {
                Vec::from_iter(points(seg).iter().map(|dim| dim.1))
            } else {
                Vec::new()
            }
        };
        if let (Some(&((level, Kind::Reduction), _)), Some(&first)) = (peers.first(), result.get(start)) {
            let is_producer =
                |stm: &StmId| order.contains(&((level, Kind::Map), *stm)) && dims(*stm) == dims(first);
            if let Some(at) = result[..start].iter().rposition(is_producer) {
                result[at..start].rotate_left(1);
            }
        }
    }
    result
}

fn fit(function: &Function, host: StmId, guest: StmId) -> bool {
    let (Op::Seg(a), Op::Seg(b)) = (&function[host].op, &function[guest].op) else { return false };
    let reducers = [a.kind.reducers(), b.kind.reducers()].concat();
    // A reduction that has kept its axes is a contraction, which needs a kernel of its own for its tiles.
    a.dims() == b.dims()
        && (reducers.is_empty() || a.space.len() <= 2)
        && reducers.iter().map(|reducer| reducer.neutral.len()).sum::<usize>() <= MOST_OPERANDS
        && reducers.windows(2).all(|pair| pair[0].commutative == pair[1].commutative)
}

fn absorb(function: &mut Function, host: StmId, guest: StmId) {
    let (Op::Seg(into), Op::Seg(from)) = (function[host].op.clone(), function[guest].op.clone()) else {
        unreachable!("both are kernels")
    };
    let indices = FxHashMap::from_iter(from.indices().zip(into.indices()));
    function.substitute(guest, &|var| indices.get(&var).copied());
    let made =
        FxHashMap::from_iter(function.pattern(host).iter().copied().zip(function[into.body].results.clone()));
    for stm in Vec::from_iter(function.statements_in(from.body)) {
        if let Op::Index { array, .. } = function[stm].op
            && let Some(result) = made.get(&array)
        {
            function[stm].op = Op::Atom(result.value);
            function[stm].certificates.extend(result.certificates.iter().copied());
        }
    }
    let (body, own) = (std::mem::take(&mut function[from.body]), function[guest].clone());
    function[into.body].stms.extend(body.stms);
    function[into.body].results.extend(body.results);
    function[host].pattern.extend(own.pattern);
    function[host].certificates.extend(own.certificates);
    if let (Op::Seg(seg), SegKind::Reduce(more)) = (&mut function[host].op, from.kind)
        && let SegKind::Reduce(reducers) = &mut seg.kind
    {
        reducers.extend(more);
    }
}
