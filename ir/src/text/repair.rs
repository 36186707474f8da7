//! Mends a fault that is already in the IR which Futhark writes, from 0.25.27 to 0.27.1.
//!
//! Its one-dimensional tiling splits `n` inputs into `n / tile` whole tiles and a residue of `n % tile`. An input that is
//! not itself tiled is then read from `(n / tile) * (n % tile)` on, where the second factor should be `tile`. No source
//! program can compute that product, since it cannot name the size of a block.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    BodyId, Error, Function, MatchKind, Op, Operand, Operator, Scalar, SizeClass, SizeOp, StmId, VarId,
    descend,
};

/// # Errors
/// If the fault is there but cannot be mended, and the kernel has no other version.
pub(crate) fn partial_tiles(function: &mut Function) -> Result<(), Error> {
    let is_block_size = |op: &Op| matches!(op, Op::Size(size) if matches!(**size, SizeOp::Get { class: SizeClass::ThreadBlock, .. }));
    let (mut tiles, mut divisions) = (FxHashSet::default(), FxHashMap::default());
    let (mut mended, mut unmended) = (Vec::new(), Vec::new());
    for stm in function.statements() {
        let (op, Some(&var)) = (&function[stm].op, function.pattern(stm).first()) else { continue };
        tiles.extend(is_block_size(op).then_some(var));
        let Op::Scalar { op, args } = op else { continue };
        match (op.operator(), &args[..]) {
            (Operator::SQuot | Operator::SQuotSafe, &[n, Operand::Var(tile)]) if tiles.contains(&tile) => {
                divisions.insert(var, (Part::WholeTiles, n, tile));
            }
            (Operator::SRem | Operator::SRemSafe, &[n, Operand::Var(tile)]) if tiles.contains(&tile) => {
                divisions.insert(var, (Part::Residue, n, tile));
            }
            (Operator::Mul | Operator::MulNoWrap, &[Operand::Var(left), Operand::Var(right)]) => {
                match (divisions.get(&left), divisions.get(&right)) {
                    (Some(&(first, n, tile)), Some(&(second, m, same)))
                        if first != second && (n, tile) == (m, same) =>
                    {
                        mended.push((stm, usize::from(second == Part::Residue), tile));
                    }
                    // Some other tool has rewritten it, and only Futhark's names still tell what it is.
                    _ if is_named(function, var, "slice_offset")
                        && [left, right]
                            .into_iter()
                            .any(|factor| is_named(function, factor, "residual_input")) =>
                    {
                        unmended.push(stm);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }
    for (stm, position, tile) in mended {
        if let Op::Scalar { args, .. } = &mut function[stm].op {
            args[position] = tile.into();
        }
    }
    for stm in unmended {
        let mut wrong = FxHashSet::from_iter(function.pattern(stm).iter().copied());
        if !avoid(function, function.body(), &mut wrong) {
            let problem = "Futhark's tiling has put this last tile at the wrong offset, and the kernel has no other \
                           version; lower the program from its source again";
            return Err(Error::new(problem).at(function.origin(stm).position));
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    WholeTiles,
    Residue,
}

fn is_named(function: &Function, var: VarId, name: &str) -> bool {
    function.name_parts(var).base.starts_with(name)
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
