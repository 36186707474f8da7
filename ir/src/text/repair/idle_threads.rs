//! Idle threads fill a tile with what they have never computed.
//!
//! An array that is the same for all of a block's threads is tiled even if each thread makes it for itself, as a histogram
//! or a loop does. Each thread then brings one element of its own copy. But in the last block, the threads past the end
//! have skipped that work. In two dimensions, a thread that is idle in one of them still brings an element for the other, from
//! a position that it has not worked out. So idle threads are made to repeat the work of the last thread that has any.

use rustc_hash::FxHashSet;

use crate::{
    BodyId, Function, Level, Op, Operand, Operator, PrimType, ResultForm, ScalarOp, SegOp, Stm, StmId, VarId,
};

/// Gives the loads of tiles that have the fault but cannot be mended.
pub(super) fn mend(function: &mut Function) -> Vec<StmId> {
    let (mut guards, mut unmended) = (Vec::new(), Vec::new());
    for kernel in function.host_statements().filter_map(|stm| at_level(function, stm, Level::Block)) {
        let Some(load) = load_of_own_array(function, kernel) else { continue };
        // An update must not be repeated.
        if function.statements_in(kernel.body).any(|stm| matches!(function[stm].op, Op::UpdateAcc { .. })) {
            unmended.push(load);
        } else {
            guards.extend(guards_of(function, kernel));
        }
    }
    for guard in guards {
        clamp(function, guard);
    }
    unmended
}

fn at_level(function: &Function, stm: StmId, level: Level) -> Option<&SegOp> {
    match &function[stm].op {
        Op::Seg(seg) if seg.level == level => Some(seg),
        _ => None,
    }
}

/// A step of a block's threads. Tiles of two dimensions are filled at the level of threads.
fn step(function: &Function, stm: StmId) -> Option<&SegOp> {
    at_level(function, stm, Level::InBlock).or_else(|| at_level(function, stm, Level::Thread))
}

/// The first statement that fills a tile from an array that the block's threads keep to themselves.
fn load_of_own_array(function: &Function, kernel: &SegOp) -> Option<StmId> {
    let is_tiled =
        function[kernel.body].results.iter().any(|result| matches!(result.form, ResultForm::Tile(_)));
    let inside = || function.statements_in(kernel.body).filter(move |_| is_tiled);
    let bound =
        inside().flat_map(|stm| function.pattern(stm).iter().copied().chain(function.inner_binders(stm)));
    let own: FxHashSet<_> = bound.filter(|&var| function.ty(var).shape().len() > 1).collect();
    inside().find(|&stm| {
        let Some(seg) = step(function, stm) else { return false };
        let mut reads_own = false;
        function.for_each_use_in(seg.body, &mut |var| reads_own |= own.contains(&var));
        reads_own && function[seg.body].results.iter().any(|result| result.form == ResultForm::Manifest)
    })
}

/// Where a thread works out its index among all points, which it then compares with their number.
struct Guard {
    body: BodyId,
    index: StmId,
    count: Operand,
}

fn guards_of(function: &Function, kernel: &SegOp) -> Vec<Guard> {
    let binary = |stm: StmId, operator| match &function[stm].op {
        Op::Scalar { op, args } if op.operator() == operator => {
            Some((function.pattern(stm)[0], [args[0], args[1]]))
        }
        _ => None,
    };
    let uses = |args: [Operand; 2], vars: &[VarId]| vars.iter().any(|&var| args.contains(&var.into()));
    let is_count = |count: Operand| {
        function[kernel.body].results.iter().any(|result| {
            matches!(&result.form, ResultForm::Tile(dims) if dims.iter().any(|&(total, _)| total == count))
        })
    };
    let (blocks, mut starts, mut guards) = (Vec::from_iter(kernel.indices()), Vec::new(), Vec::new());
    for stm in function.statements_in(kernel.body) {
        starts.extend(
            binary(stm, Operator::MulNoWrap).filter(|&(_, args)| uses(args, &blocks)).map(|(var, _)| var),
        );
    }
    for seg in function.statements_in(kernel.body).filter_map(|stm| step(function, stm)) {
        let (threads, stms) = (Vec::from_iter(seg.indices()), &function[seg.body].stms);
        for &index in stms {
            let sum = binary(index, Operator::AddNoWrap);
            let Some((var, _)) = sum.filter(|&(_, args)| uses(args, &starts) && uses(args, &threads)) else {
                continue;
            };
            let mut tests = stms.iter().filter_map(|&stm| Some(binary(stm, Operator::SLt)?.1));
            let test = tests.find(|&[left, right]| left == var.into() && is_count(right));
            guards.extend(test.map(|[_, count]| Guard { body: seg.body, index, count }));
        }
    }
    guards
}

fn clamp(function: &mut Function, Guard { body, index, count }: Guard) {
    let of = |operator, args: [Operand; 2]| Op::Scalar {
        op: ScalarOp::new(operator, PrimType::I64).expect("it takes integers"),
        args: args.into(),
    };
    let (var, origin) = (function.pattern(index)[0], function.origin(index).clone());
    let [own, last] =
        ["_own", "_last"].map(|suffix| function.add_var_like(var, suffix, PrimType::I64.into()));
    let sum = std::mem::replace(&mut function[index].op, of(Operator::SMin, [own.into(), last.into()]));
    let added = [Stm::new([own], sum), Stm::new([last], of(Operator::SubNoWrap, [count, 1i64.into()]))]
        .map(|stm| function.add_stm(stm, origin.clone()));
    let stms = &mut function[body].stms;
    let at = stms.iter().position(|&stm| stm == index).expect("the guard is in its body");
    stms.splice(at..at, added);
}
