//! When an access must wait for a barrier, among the threads of a block or the blocks of a team.
//!
//! Two accesses conflict if they may be to the same buffer and one of them writes, unless each point touches only its own
//! share in both, and so stays with its thread.

use std::collections::BTreeSet;

use syncut_ir::descend;

use crate::plan::{Atom, Block, Instr, Nesting, Reg};

/// What alone each point touches of a buffer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Share {
    /// The element that is this far past its own number.
    Element(Atom),
    /// The row with its number, among rows of this length.
    Row(i64),
}

/// An access that other threads may not have finished. An `Object` stands for some buffers.
#[derive(Clone, PartialEq)]
pub(super) struct Touch<Object> {
    pub objects: BTreeSet<Object>,
    /// The registers that are certain to hold the buffer.
    pub holders: BTreeSet<Reg>,
    pub writes: bool,
    pub share: Option<Share>,
}

impl<Object: Ord> Touch<Object> {
    /// Of any element of one object.
    pub fn of(object: Object, writes: bool) -> Self {
        Self { objects: [object].into(), holders: BTreeSet::new(), writes, share: None }
    }
}

/// The accesses that no barrier has followed yet.
#[derive(Clone)]
pub(super) struct Hazards<Object> {
    pub touches: Vec<Touch<Object>>,
    /// Pairs of registers, in both orders, that are certain to hold different buffers.
    apart: BTreeSet<(Reg, Reg)>,
    /// Registers that are certain to hold zero, as the offset of a fresh array does after a branch or a call.
    zeros: BTreeSet<Reg>,
}

impl<Object> Default for Hazards<Object> {
    fn default() -> Self {
        Self { touches: Vec::new(), apart: BTreeSet::new(), zeros: BTreeSet::new() }
    }
}

/// What has happened since the last barrier.
pub(super) trait Pending: Clone {
    /// Makes this true of either of two paths, and says whether that changed anything.
    fn merge(&mut self, other: &Self) -> bool;

    /// Goes through a branch, with `place` for each of its arms.
    fn branch<Op: Nesting>(
        &mut self,
        branch: &mut Instr<Op>,
        mut place: impl FnMut(&mut Block<Op>, &mut Self),
    ) {
        let before = self.clone();
        for (position, arm) in branch.blocks_mut().into_iter().enumerate() {
            let mut after = before.clone();
            descend(|| place(arm, &mut after));
            if position == 0 { *self = after } else { _ = self.merge(&after) }
        }
    }
}

impl<Object: Clone + Ord> Pending for Hazards<Object> {
    fn merge(&mut self, other: &Self) -> bool {
        let summary = |all: &Self| (all.touches.len(), all.apart.len(), all.zeros.len());
        let before = summary(self);
        for touch in &other.touches {
            self.note(touch.clone());
        }
        self.apart.retain(|pair| other.apart.contains(pair));
        self.zeros.retain(|reg| other.zeros.contains(reg));
        before != summary(self)
    }
}

impl<Object: Ord> Hazards<Object> {
    pub fn note(&mut self, touch: Touch<Object>) {
        if !touch.objects.is_empty() && !self.touches.contains(&touch) {
            self.touches.push(touch);
        }
    }

    pub fn conflicts_with(&self, new: &Touch<Object>) -> bool {
        self.touches.iter().any(|old| {
            let mut pairs = old.holders.iter().flat_map(|&a| new.holders.iter().map(move |&b| (a, b)));
            let is_own = old.share.is_some() && old.share == new.share;
            // With equal shares, the same buffer is no conflict, and a different one is none either.
            (old.writes || new.writes)
                && !is_own
                && !old.objects.is_disjoint(&new.objects)
                && !pairs.any(|pair| self.apart.contains(&pair))
        })
    }

    /// Notes that a register changes, to what `src` holds if that is known.
    pub fn assign(&mut self, dst: Reg, src: Option<Atom>) {
        match src.map(|src| self.resolved(src)) {
            Some(Atom::ZERO) => self.zeros.insert(dst),
            _ => self.zeros.remove(&dst),
        };
        let src = src.and_then(Atom::reg);
        for touch in &mut self.touches {
            match src.is_some_and(|src| touch.holders.contains(&src)) {
                true => touch.holders.insert(dst),
                false => touch.holders.remove(&dst),
            };
            touch.share = touch.share.filter(|&share| share != Share::Element(dst.into()));
        }
        self.apart.retain(|&(a, b)| a != dst && b != dst);
        let inherited: Vec<_> =
            self.apart.iter().filter(|pair| Some(pair.0) == src).map(|pair| pair.1).collect();
        self.set_apart(dst, &inherited);
    }

    pub fn resolved(&self, atom: Atom) -> Atom {
        if atom.reg().is_some_and(|reg| self.zeros.contains(&reg)) { Atom::ZERO } else { atom }
    }

    pub fn set_apart(&mut self, reg: Reg, others: &[Reg]) {
        self.apart.extend(others.iter().flat_map(|&other| [(reg, other), (other, reg)]));
    }
}
