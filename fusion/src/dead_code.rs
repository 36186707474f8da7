//! Removes what no result of a pure function depends on: statements, and single results of kernels, branches and loops.

use rustc_hash::FxHashSet;
use syncut_ir::{BodyId, Function, LoopForm, Op, SegKind, SideTable, StmId, Uses, VarId, descend};

/// Whether the results of a statement can go one by one, each with what it has at its position in each body.
fn is_separable(op: &Op) -> bool {
    matches!(op, Op::Match { .. } | Op::Loop { .. })
        || matches!(op, Op::Seg(seg) if matches!(seg.kind, SegKind::Map | SegKind::Reduce(_)))
}

pub(crate) fn remove(mut function: Function) -> Function {
    let (live, body) = (live_variables(&function), function.body());
    sweep(&mut function, body, &live);
    function.compacted()
}

fn live_variables(function: &Function) -> FxHashSet<VarId> {
    let mut sources: SideTable<VarId, (StmId, usize)> = SideTable::default();
    for stm in function.statements() {
        sources.extend(function.pattern(stm).iter().enumerate().map(|(at, &var)| (var, (stm, at))));
        if let Op::Loop { ref inits, body, .. } = function[stm].op {
            sources.extend(
                function[body].params[..inits.len()].iter().enumerate().map(|(at, &var)| (var, (stm, at))),
            );
        }
    }
    let (mut live, mut pending) = (FxHashSet::default(), Vec::new());
    function[function.body()].results.for_each_use(&mut |var| pending.push(var));
    while let Some(var) = pending.pop() {
        let Some(&(stm, at)) = sources.get(var).filter(|_| live.insert(var)) else { continue };
        let (pattern, need) = (function.pattern(stm), &mut |var| pending.push(var));
        match &function[stm].op {
            Op::Loop { inits, form, body } => {
                let condition = if let LoopForm::While(at) = *form { Some(pattern[at]) } else { None };
                (pattern[at], inits[at], (*form, condition)).for_each_use(need);
                function[*body].results[at].for_each_use(need);
            }
            op @ Op::Match { .. } => {
                op.for_each_use(need);
                op.bodies().into_iter().for_each(|arm| function[arm].results[at].for_each_use(need));
            }
            op @ Op::Seg(seg) if is_separable(op) => {
                function[seg.body].results[at].for_each_use(need);
                let mut start = 0;
                for reducer in seg.kind.reducers() {
                    let own = start..start + reducer.neutral.len();
                    start = own.end;
                    if own.contains(&at) {
                        pattern[own].for_each_use(need);
                        reducer.for_each_use(need);
                        function[reducer.body].results.for_each_use(need);
                    }
                }
            }
            _ => function.for_each_own_use(stm, need),
        }
    }
    live
}

fn keep<T>(items: &mut Vec<T>, is_live: &[bool]) {
    let mut flags = is_live.iter();
    items.retain(|_| *flags.next().unwrap_or(&true));
}

fn sweep(function: &mut Function, body: BodyId, live: &FxHashSet<VarId>) {
    let mut stms = std::mem::take(&mut function[body].stms);
    stms.retain(|&stm| function.pattern(stm).iter().any(|var| live.contains(var)));
    for &stm in &stms {
        if is_separable(&function[stm].op) {
            narrow(function, stm, live);
        }
        for nested in function[stm].op.bodies() {
            descend(|| sweep(function, nested, live));
        }
    }
    function[body].stms = stms;
}

fn narrow(function: &mut Function, stm: StmId, live: &FxHashSet<VarId>) {
    let is_live = Vec::from_iter(function.pattern(stm).iter().map(|var| live.contains(var)));
    function[stm].pattern.retain(|var| live.contains(var));
    let bodies = match &mut function[stm].op {
        Op::Loop { inits, form, body } => {
            keep(inits, &is_live);
            if let LoopForm::While(at) = form {
                *at = is_live[..*at].iter().filter(|&&is_live| is_live).count();
            }
            let body = *body;
            keep(&mut function[body].params, &is_live);
            vec![body]
        }
        Op::Seg(seg) => {
            if let SegKind::Reduce(reducers) = &mut seg.kind {
                let mut start = 0;
                reducers.retain(|reducer| {
                    start += reducer.neutral.len();
                    is_live[start - 1]
                });
            }
            vec![seg.body]
        }
        op => op.bodies().into_vec(),
    };
    for body in bodies {
        keep(&mut function[body].results, &is_live);
    }
}
