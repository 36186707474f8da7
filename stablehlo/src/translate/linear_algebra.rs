//! Factors and solves of small matrices, in the last two dimensions. Each is a loop that eliminates one column at a time with a
//! map. For a few columns, fusion then unrolls that and leaves little of it.

use syncut_ir::Operator::*;
use syncut_ir::{Operand, PrimType, ValueType};

use super::Translator;
use super::emit::{Builder, Emit, Outcome, Tensor, values};
use super::reduction::totals;
use super::site::Site;

/// What XLA's call of a library takes, in launches.
const LIBRARY_LAUNCHES: usize = 4;

/// How `a x = b` is meant, or `x a = b` unless `a` is on the left.
pub(super) struct Solve {
    is_on_left: bool,
    is_lower: bool,
    is_transposed: bool,
    has_unit_diagonal: bool,
}

impl Solve {
    pub fn of_operation(site: &Site<'_>) -> Outcome<Self> {
        let is_transposed = site.attribute("transpose_a")?.case() != "NO_TRANSPOSE";
        Ok(Self {
            is_on_left: site.flag("left_side"),
            is_lower: site.flag("lower"),
            is_transposed,
            has_unit_diagonal: site.flag("unit_diagonal"),
        })
    }

    pub fn of_lapack(site: &Site<'_>) -> Self {
        let is = |name, letter: u8| site.setting(name) == Some(letter.into());
        Self {
            is_on_left: is("side", b'L'),
            is_lower: is("uplo", b'L'),
            is_transposed: !is("trans_x", b'N'),
            has_unit_diagonal: is("diag", b'U'),
        }
    }
}

/// The dimensions of the batch, and the rows and columns.
fn matrix<'t>(site: &Site<'_>, tensor: &'t Tensor) -> Outcome<(&'t [i64], [i64; 2])> {
    let split = tensor.shape().split_last_chunk().filter(|_| tensor.element().is_float());
    split
        .map(|(batch, &sides)| (batch, sides))
        .ok_or_else(|| site.operation.fault("needs a matrix of floats"))
}

/// A position's matrix in the batch, and its row and column, which are exchanged if it `turns`.
fn split(at: &[Operand], turns: bool) -> (&[Operand], [Operand; 2]) {
    let (batch, &[row, column]) = at.split_last_chunk().expect("it is in a matrix");
    (batch, if turns { [column, row] } else { [row, column] })
}

/// Reads from one matrix of a batch, or from its transpose.
fn reader<'t>(
    matrices: &'t Tensor,
    batch: &'t [Operand],
    turns: bool,
) -> impl Fn(&mut Builder<'_>, Operand, Operand) -> Operand + 't {
    move |f, row, column| {
        f.element(matrices, &[batch, &if turns { [column, row] } else { [row, column] }].concat())
    }
}

fn eliminate(
    f: &mut Builder<'_>,
    columns: i64,
    start: &[Tensor],
    step: impl FnOnce(&mut Builder<'_>, Operand, &[Tensor]) -> Vec<Tensor>,
) -> Vec<Tensor> {
    let typed = |values: &[Operand]| {
        Vec::from_iter(values.iter().zip(start).map(|(&value, own)| Tensor { value, ..own.clone() }))
    };
    typed(&f.for_loop(columns.into(), &values(start), |f, column, carried| {
        values(&step(f, column, &typed(carried)))
    }))
}

/// `x - a * b`.
fn less_product(f: &mut Builder<'_>, x: Operand, a: Operand, b: Operand) -> Operand {
    let product = f.op(FMul, [a, b]);
    f.op(FSub, [x, product])
}

/// One of three values, as an index is before, at or after the column at hand.
fn by_place(
    f: &mut Builder<'_>,
    index: Operand,
    column: Operand,
    [before, at, after]: [Operand; 3],
) -> Operand {
    let (is_before, is_at) = (f.op(SLt, [index, column]), f.op(Eq, [index, column]));
    let later = f.select(is_at, at, after);
    f.select(is_before, before, later)
}

/// LAPACK's report: the number, from 1, of the first entry on the diagonal that is bad, or else 0.
fn first_bad(
    f: &mut Builder<'_>,
    factors: &Tensor,
    batch: &[i64],
    count: i64,
    is_good: impl Fn(&mut Builder<'_>, Operand) -> Operand,
) -> Tensor {
    let (ty, none) = (ValueType::new(PrimType::I32, 0), Operand::from(-1i32));
    let monoid = f.monoid(&[none], |f, left, right| vec![f.op(UMin, [left[0], right[0]])]);
    let first = totals(f, [batch, &[count]], (monoid.commutative(), &[ty]), |f, batch, inner| {
        let (entry, number) =
            (reader(factors, batch, false)(f, inner[0], inner[0]), f.convert(SExt, inner[0], PrimType::I32));
        let is_good = is_good(f, entry);
        vec![f.select(is_good, none, number)]
    });
    f.tabulate(batch, ty, |f, at| {
        let number = f.element(&first[0], at);
        f.op(Add, [number, 1i32.into()])
    })
}

impl<'a> Translator<'a> {
    fn note_library(&mut self, phases: i64, work: &Tensor) {
        // Such a matrix mostly fits one block, whose phases are short.
        self.note_kernel(phases / 3, phases as f64 * work.ty.count() as f64, &[&work.ty]);
        (1..LIBRARY_LAUNCHES).for_each(|_| self.note_kernel(0, 0.0, &[]));
    }

    /// The factor, whose other triangle is as it was given, and LAPACK's report.
    pub(super) fn cholesky(
        &mut self,
        f: &mut Builder<'_>,
        site: &Site<'a>,
        is_lower: bool,
    ) -> Outcome<(Tensor, Tensor)> {
        let [given] = site.take()?;
        let (batch, [rows, columns]) = matrix(site, given)?;
        site.fits(rows == columns)?;
        self.note_library(columns, given);
        let step = |f: &mut Builder<'_>, k, old: &[Tensor]| {
            vec![f.tabulate(given.shape(), given.ty.element, |f, at| {
                let (batch, [i, j]) = split(at, !is_lower);
                let read = reader(&old[0], batch, !is_lower);
                let (own, pivot) = (read(f, i, j), read(f, k, k));
                let root = f.op(Sqrt, [pivot]);
                let [left, right] = [i, j].map(|row| read(f, row, k)).map(|entry| f.op(FDiv, [entry, root]));
                let (rest, is_in_triangle) = (less_product(f, own, left, right), f.op(SLe, [j, i]));
                let new = by_place(f, j, k, [own, left, rest]);
                f.select(is_in_triangle, new, own)
            })]
        };
        let factor = eliminate(f, columns, std::slice::from_ref(given), step).remove(0);
        let report = first_bad(f, &factor, batch, columns, |f, entry| f.op(FLt, [f.like(entry, 0.0), entry]));
        Ok((factor, report))
    }

    pub(super) fn triangular_solve(
        &mut self,
        f: &mut Builder<'_>,
        site: &Site<'a>,
        solve: Solve,
    ) -> Outcome<Tensor> {
        let [a, b] = site.take()?;
        let ((batch, [size, columns]), (same_batch, sides)) = (matrix(site, a)?, matrix(site, b)?);
        site.fits(
            batch == same_batch
                && size == columns
                && sides[usize::from(!solve.is_on_left)] == size
                && a.element() == b.element(),
        )?;
        self.note_library(size, b);
        // A solve from the right is one from the left with everything transposed.
        let turns = solve.is_transposed == solve.is_on_left;
        let goes_down = solve.is_lower != turns;
        let step = |f: &mut Builder<'_>, done, old: &[Tensor]| {
            let k = if goes_down { done } else { f.op(Sub, [(size - 1).into(), done]) };
            vec![f.tabulate(b.shape(), b.ty.element, |f, at| {
                let (batch, [i, j]) = split(at, !solve.is_on_left);
                let (of_a, of_x) = (reader(a, batch, turns), reader(&old[0], batch, !solve.is_on_left));
                let (own, factor, unscaled, pivot) =
                    (of_x(f, i, j), of_a(f, i, k), of_x(f, k, j), of_a(f, k, k));
                let solved = if solve.has_unit_diagonal { unscaled } else { f.op(FDiv, [unscaled, pivot]) };
                let rest = less_product(f, own, factor, solved);
                by_place(f, i, k, if goes_down { [own, solved, rest] } else { [rest, solved, own] })
            })]
        };
        Ok(eliminate(f, size, std::slice::from_ref(b), step).remove(0))
    }

    /// With partial pivoting: both factors in one matrix, the row that each step has exchanged from 1 on, and LAPACK's report.
    pub(super) fn lu(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        let [given] = site.take()?;
        let (batch, [rows, columns]) = matrix(site, given)?;
        let (steps, number) = (rows.min(columns), ValueType::new(PrimType::I32, 0));
        self.note_library(2 * steps, given);
        let exchanges = f.tabulate(&[batch, &[steps]].concat(), number, |_, _| 0i32.into());
        let step = |f: &mut Builder<'_>, k, old: &[Tensor]| {
            let pivots = pivot_rows(f, &old[0], batch, rows, k);
            let factors = f.tabulate(given.shape(), given.ty.element, |f, at| {
                let (batch, [i, j]) = split(at, false);
                let (read, chosen) = (reader(&old[0], batch, false), f.element(&pivots, batch));
                let chosen = f.clamped(chosen, rows - 1);
                let is_chosen = f.op(Eq, [i, chosen]);
                let [own, below] = [j, k].map(|column| {
                    let (moved, kept) = (read(f, k, column), read(f, i, column));
                    f.select(is_chosen, moved, kept)
                });
                let (above, pivot) = (read(f, chosen, j), read(f, chosen, k));
                let (ratio, is_singular) =
                    (f.op(FDiv, [below, pivot]), f.op(Eq, [pivot, f.like(pivot, 0.0)]));
                let factor = f.select(is_singular, below, ratio);
                let rest = less_product(f, own, factor, above);
                let later = by_place(f, j, k, [own, factor, rest]);
                by_place(f, i, k, [own, above, later])
            });
            let exchanges = f.tabulate(old[1].shape(), number, |f, at| {
                let (own, chosen) = (f.element(&old[1], at), f.element(&pivots, &at[..batch.len()]));
                let from_one = f.op(Add, [chosen, 1i64.into()]);
                let new = f.convert(SExt, from_one, PrimType::I32);
                by_place(f, at[batch.len()], k, [own, new, own])
            });
            vec![factors, exchanges]
        };
        let mut results = eliminate(f, steps, &[given.clone(), exchanges], step);
        let report =
            first_bad(f, &results[0], batch, steps, |f, entry| f.convert(FToB, entry, PrimType::Bool));
        results.push(report);
        Ok(results)
    }
}

/// In each matrix, the first row from `k` on whose entry in that column has the largest magnitude.
fn pivot_rows(f: &mut Builder<'_>, matrices: &Tensor, batch: &[i64], rows: i64, k: Operand) -> Tensor {
    let none = f.like(matrices.value, -1.0);
    let monoid = f.monoid(&[none, rows.into()], |f, left, right| {
        let (is_smaller, is_equal, is_later) =
            (f.op(FLt, [left[0], right[0]]), f.op(Eq, [left[0], right[0]]), f.op(SLt, [right[1], left[1]]));
        let loses = f.select(is_equal, is_later, is_smaller);
        vec![f.select(loses, right[0], left[0]), f.select(loses, right[1], left[1])]
    });
    let types = [matrices.ty.element, ValueType::new(PrimType::I64, 0)];
    let mut best = totals(f, [batch, &[rows]], (monoid.commutative(), &types), |f, batch, inner| {
        let entry = reader(matrices, batch, false)(f, inner[0], k);
        let magnitude = f.op(FAbs, [entry]);
        // NaN counts as zero, so that some row is chosen.
        let size = f.op(FMax, [magnitude, f.like(entry, 0.0)]);
        vec![by_place(f, inner[0], k, [none, size, size]), inner[0]]
    });
    best.remove(1)
}

/// The order of the rows after exchanges that count from 0. Each position goes back through them to where its row came from.
pub(super) fn permutation(f: &mut Builder<'_>, site: &Site<'_>) -> Outcome<Tensor> {
    let ([exchanges], ty) = (site.take()?, site.result()?);
    let (Some((&steps, batch)), Some((&rows, same_batch))) =
        (exchanges.shape().split_last(), ty.shape.split_last())
    else {
        return Err(site.operation.fault("needs a dimension"));
    };
    site.fits(batch == same_batch && exchanges.element() == PrimType::I32)?;
    Ok(f.tabulate(&ty.shape, ValueType::new(PrimType::I32, 0), |f, at| {
        let origin = f.for_loop(steps.into(), &at[batch.len()..], |f, done, row| {
            let k = f.op(Sub, [(steps - 1).into(), done]);
            let other = f.index(exchanges, &[&at[..batch.len()], &[k]].concat());
            let (is_own, is_other, is_row) =
                (f.op(Eq, [row[0], k]), f.op(Eq, [row[0], other]), f.is_below(other, rows));
            let moved = f.select(is_other, k, row[0]);
            let moved = f.select(is_own, other, moved);
            vec![f.select(is_row, moved, row[0])]
        });
        f.convert(SExt, origin[0], PrimType::I32)
    }))
}
