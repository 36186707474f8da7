//! Finds the positions in a kernel that no other point has.

use rustc_hash::FxHashMap;
use syncut_ir::{Operator, PrimType, ScalarOp};

use crate::passes::hazards::Share;
use crate::plan::{Atom, Reg};

/// What is known of an index.
#[derive(Clone, Copy)]
enum Known {
    /// It is the point's number times a length, and then from the first to the second of these more.
    Between(i64, [i64; 2]),
    /// It is the point's number, and then this much more in every point.
    Past(Atom),
    /// It is such a position, or else negative, so that a scatter skips it.
    OrSkipped(Share),
}

pub(super) struct Positions<'a> {
    params: &'a [Reg],
    known: FxHashMap<Atom, Known>,
}

impl<'a> Positions<'a> {
    /// `points` are the registers that hold the point's number.
    pub fn new(points: &[Reg], params: &'a [Reg]) -> Self {
        Self { params, known: points.iter().map(|&point| (point.into(), Known::Past(Atom::ZERO))).collect() }
    }

    fn span(&self, index: Atom) -> (i64, [i64; 2]) {
        match (index.known(), self.known.get(&index)) {
            (Some(value), _) => (0, [value; 2]),
            (_, Some(&Known::Between(length, ends))) => (length, ends),
            (_, Some(Known::Past(Atom::ZERO))) => (1, [0; 2]),
            _ => (0, [i64::MIN, i64::MAX]),
        }
    }

    pub fn follow(&mut self, dst: Reg, op: ScalarOp, [a, b, c]: [Atom; 3]) {
        let is_uniform = |atom: Atom| atom.reg().is_none_or(|reg| self.params.contains(&reg));
        let is_point = |atom| matches!(self.known.get(&atom), Some(Known::Past(Atom::ZERO)));
        let with = |is_other: &dyn Fn(Atom) -> bool| {
            [(a, b), (b, a)]
                .into_iter()
                .find(|&(point, other)| is_point(point) && is_other(other))
                .map(|pair| pair.1)
        };
        let known = match (op.operator(), self.span(a), self.span(b)) {
            _ if op.ty() != PrimType::I64 => None,
            (Operator::Add | Operator::AddNoWrap, (length, [low, high]), (other, [least, most])) => {
                with(&is_uniform).map(Known::Past).or_else(|| {
                    Some(Known::Between(
                        length.checked_add(other)?,
                        [low.checked_add(least)?, high.checked_add(most)?],
                    ))
                })
            }
            (Operator::MulNoWrap, ..) => with(&|length| length.known().is_some())
                .and_then(Atom::known)
                .map(|length| Known::Between(length, [0; 2])),
            (Operator::SMax, (0, [low, high]), (0, [least, most])) => {
                Some(Known::Between(0, [low.max(least), high.max(most)]))
            }
            (Operator::SMin, (0, [low, high]), (0, [least, most])) => {
                Some(Known::Between(0, [low.min(least), high.min(most)]))
            }
            (Operator::Select, ..) if c.known().is_some_and(|other| other < 0) => {
                self.share(b).map(Known::OrSkipped)
            }
            _ => None,
        };
        self.known.extend(known.map(|known| (dst.into(), known)));
    }

    pub fn share(&self, position: Atom) -> Option<Share> {
        match *self.known.get(&position)? {
            Known::Past(offset) => Some(Share::Element(offset)),
            Known::Between(length, [low, high]) => (0 <= low && high < length).then_some(Share::Row(length)),
            Known::OrSkipped(share) => Some(share),
        }
    }
}
