//! Finds accesses that two threads of a region could make in either order, for want of a barrier.
//!
//! It looks at the elements that are really touched, and knows nothing of how barriers were placed.

use rustc_hash::FxHashMap;
use syncut_codegen::plan::Distribution;
use syncut_native::{Access, BadAccess, Span};

use crate::cpu::memory::Identity;

/// How many of a region's accesses are watched. Loops repeat themselves, and watching is slow.
const BUDGET: u64 = 1 << 18;

#[derive(Clone, Copy, PartialEq)]
struct Actor {
    phase: u64,
    /// The point, if that decides the thread. `None` stands for any number of threads.
    point: Option<u64>,
}

/// Who has read an element, or written it, since the last barrier.
#[derive(Clone, Copy)]
struct Actors {
    first_phase: u64,
    /// The point that all of them had, if they had the same.
    point: Option<u64>,
}

impl Actors {
    fn races_with(self, actor: Actor) -> bool {
        self.first_phase != actor.phase && (actor.point.is_none() || actor.point != self.point)
    }
}

pub(in crate::cpu) struct Watch {
    /// Readers, then writers.
    touched: FxHashMap<(u64, u64), [Option<Actors>; 2]>,
    /// The elements among those that are the totals of unfinished reductions.
    totals: Vec<(u64, u64)>,
    budget: u64,
    phase: u64,
    distribution: Distribution,
}

impl Default for Watch {
    fn default() -> Self {
        Self {
            touched: FxHashMap::default(),
            totals: Vec::new(),
            budget: BUDGET,
            phase: 0,
            distribution: Distribution::Repeated,
        }
    }
}

impl Watch {
    pub fn is_on(&self) -> bool {
        self.budget > 0
    }

    pub fn barrier(&mut self) {
        self.touched = FxHashMap::default();
        self.totals.clear();
    }

    pub fn all_reduce(&mut self) {
        for total in self.totals.drain(..) {
            self.touched.remove(&total);
        }
    }

    pub fn begin_phase(&mut self, distribution: Distribution) {
        (self.phase, self.distribution) = (self.phase + 1, distribution);
    }

    /// Watches an access of a kernel, if it is to one of the buffers that the kernel was `lent`. The rest are a thread's own.
    pub fn observe(&mut self, lent: &[(Span, Identity)], access: Access) -> Result<(), BadAccess> {
        match lent.iter().find(|(span, _)| span.address == access.buffer) {
            Some(&(_, buffer)) => self.access(buffer, access.position, access.point, access.writes),
            None => Ok(()),
        }
    }

    pub fn access(
        &mut self,
        buffer: Identity,
        position: u64,
        point: Option<u64>,
        writes: bool,
    ) -> Result<(), BadAccess> {
        let Some(budget) = self.budget.checked_sub(1) else { return Ok(()) };
        self.budget = budget;
        let is_divided = self.distribution != Distribution::Repeated && !buffer.is_replicated;
        let actor = Actor { phase: self.phase, point: point.filter(|_| is_divided) };
        let touched = self.touched.entry((buffer.number, position)).or_default();
        let mut interfering = touched[usize::from(!writes)..].iter().flatten();
        if interfering.any(|actors| actors.races_with(actor)) {
            return Err(BadAccess::Race { position });
        }
        match (buffer.is_replicated, writes, self.distribution) {
            (true, true, Distribution::Divided) => return Err(BadAccess::Replica { position }),
            // A block keeps its own accesses in order, but a total is not there until the barrier.
            (true, true, Distribution::Deferred) => self.totals.push((buffer.number, position)),
            (false, ..) => {}
            (true, ..) => return Ok(()),
        }
        let first = Actors { first_phase: actor.phase, point: actor.point };
        let actors = touched[usize::from(writes)].get_or_insert(first);
        actors.point = actors.point.filter(|&point| Some(point) == actor.point);
        Ok(())
    }
}
