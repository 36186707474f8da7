//! The last tile starts at the wrong offset.
//!
//! One-dimensional tiling splits `n` inputs into `n / tile` whole tiles and a residue of `n % tile`. An input that is
//! not itself tiled is then read from `(n / tile) * (n % tile)` on, where the second factor should be `tile`. No source
//! program can compute that product, since it cannot name the size of a block.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Function, Op, Operand, Operator, SizeClass, SizeOp, StmId, VarId};

/// Gives the statements that have the fault but cannot be mended.
pub(super) fn mend(function: &mut Function) -> Vec<StmId> {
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
    unmended
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    WholeTiles,
    Residue,
}

fn is_named(function: &Function, var: VarId, name: &str) -> bool {
    function.name_parts(var).base.starts_with(name)
}
