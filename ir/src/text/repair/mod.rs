//! Mends the faults of Futhark's tiling, from 0.25.27 to 0.27.1, which are already in the IR that it writes.

mod idle_threads;
mod last_tile;

use rustc_hash::FxHashSet;

use crate::{BodyId, Error, Function, MatchKind, Op, Scalar, StmId, VarId, descend};

/// # Errors
/// If a fault is there but cannot be mended, and the kernel has no other version.
pub(crate) fn tiling(function: &mut Function) -> Result<(), Error> {
    let faults = [
        (last_tile::mend(function), "has put this last tile at the wrong offset"),
        (idle_threads::mend(function), "fills this tile from threads that have computed nothing"),
    ];
    for (unmended, fault) in faults {
        for stm in unmended {
            let mut wrong = FxHashSet::from_iter(function.pattern(stm).iter().copied());
            if !avoid(function, function.body(), &mut wrong) {
                let problem = format!("Futhark's tiling {fault}, and the kernel has no other version");
                return Err(Error::new(problem).at(function.origin(stm).position));
            }
        }
    }
    Ok(())
}

/// Steers each choice of versions away from the kernels that use a wrong value. False if the body may still run one.
fn avoid(function: &mut Function, body: BodyId, wrong: &mut FxHashSet<VarId>) -> bool {
    let mut is_safe = true;
    for stm in function[body].stms.clone() {
        is_safe &= descend(|| avoid_in(function, stm, wrong));
    }
    is_safe
}

fn avoid_in(function: &mut Function, stm: StmId, wrong: &mut FxHashSet<VarId>) -> bool {
    let mut is_affected = false;
    if !matches!(function[stm].op, Op::Match { .. } | Op::Loop { .. } | Op::WithAcc { .. }) {
        function.for_each_deep_use(stm, &mut |var| is_affected |= wrong.contains(&var));
        wrong.extend(function.pattern(stm).iter().filter(|_| is_affected));
        return !(is_affected && matches!(function[stm].op, Op::Seg(_)));
    }
    let are_safe =
        Vec::from_iter(function[stm].op.bodies().into_iter().map(|body| avoid(function, body, wrong)));
    if let Op::Match { kind: MatchKind::Equivalent, scrutinees, cases, .. } = &mut function[stm].op
        && let ([condition], [case], &[first, second]) = (&mut scrutinees[..], &cases[..], &are_safe[..])
        && first != second
        && case.patterns == [Some(Scalar::from(true))]
    {
        *condition = Scalar::from(first).into();
        return true;
    }
    !are_safe.contains(&false)
}
