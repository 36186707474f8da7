//! Starts each read as early as it can, and waits for it as late as it can, within its block.
//!
//! Certificates are gone by now, so any instruction may rely on an earlier check. Only arithmetic, which
//! cannot fail, ever overtakes one.

use la_arena::Arena;
use rustc_hash::FxHashSet;
use syncut_ir::descend;

use crate::plan::{Block, Instr, Kernel, Read, Reg};

/// How many instructions a read looks back over.
const LONGEST_SEARCH: usize = 64;

pub(super) fn reads(block: &mut Block, kernels: &Arena<Kernel>) {
    block.iter_mut().flat_map(Instr::blocks_mut).for_each(|nested| descend(|| reads(nested, kernels)));
    if !block.iter().any(|instr| matches!(instr, Instr::Fetch(_))) {
        return;
    }
    let mut order = Order::new(kernels);
    std::mem::take(block).into_iter().for_each(|instr| order.place(instr));
    order.settle();
    *block = order.done.into_iter().map(|(instr, _)| instr).collect();
}

/// What an instruction touches, with those nested inside it.
#[derive(Default)]
struct Footprint {
    reads: FxHashSet<Reg>,
    writes: FxHashSet<Reg>,
    /// Whether it may fail on the host, print, or take any time at all.
    is_barrier: bool,
    launches: bool,
}

struct Order<'a> {
    kernels: &'a Arena<Kernel>,
    done: Vec<(Instr, Footprint)>,
    /// Buffers that were made in this block, and that no other register has a handle on.
    unshared: FxHashSet<Reg>,
    /// Instructions that must come after the wait for the transfers that have been started.
    held: Vec<(Instr, Footprint)>,
    /// What they touch; the registers of those transfers count as written.
    behind: Footprint,
}

impl<'a> Order<'a> {
    fn new(kernels: &'a Arena<Kernel>) -> Self {
        Self {
            kernels,
            done: Vec::new(),
            unshared: FxHashSet::default(),
            held: Vec::new(),
            behind: Footprint::default(),
        }
    }

    fn footprint(&mut self, instr: &Instr) -> Footprint {
        let mut footprint = Footprint::default();
        Instr::walk(std::slice::from_ref(instr), &mut |inner| {
            footprint.reads.extend(inner.inputs(self.kernels));
            footprint.writes.extend(inner.writes());
            match inner {
                Instr::Launch(_) => footprint.launches = true,
                Instr::Alloc { dst, .. } if std::ptr::eq(inner, instr) => _ = self.unshared.insert(*dst),
                Instr::Set { .. } | Instr::Call { .. } => {
                    inner.reads().for_each(|reg| _ = self.unshared.remove(&reg))
                }
                _ => {}
            }
            footprint.is_barrier |= matches!(
                inner,
                Instr::Check { .. }
                    | Instr::Trace { .. }
                    | Instr::TraceArray { .. }
                    | Instr::For { .. }
                    | Instr::While { .. }
                    | Instr::Call { .. }
            );
        });
        footprint
    }

    fn place(&mut self, instr: Instr) {
        if matches!(instr, Instr::Await) {
            return;
        }
        let footprint = self.footprint(&instr);
        let is_arithmetic = !Instr::any(std::slice::from_ref(&instr), |inner| {
            !matches!(inner, Instr::Compute { .. } | Instr::Set { .. } | Instr::If { .. })
        });
        let depends = !footprint.reads.is_disjoint(&self.behind.writes)
            || !footprint.writes.is_disjoint(&self.behind.writes)
            || !footprint.writes.is_disjoint(&self.behind.reads)
            || (self.behind.is_barrier && !is_arithmetic);
        if depends && (is_arithmetic || matches!(instr, Instr::Check { .. })) {
            self.behind.reads.extend(&footprint.reads);
            self.behind.writes.extend(&footprint.writes);
            self.behind.is_barrier |= footprint.is_barrier;
            return self.held.push((instr, footprint));
        }
        if depends {
            self.settle();
        }
        match instr {
            Instr::Fetch(reads) => reads.into_iter().for_each(|read| self.start(read)),
            _ => self.done.push((instr, footprint)),
        }
    }

    /// Puts a read at the earliest place that it can have, or into a transfer that it meets on the way.
    fn start(&mut self, read: Read) {
        self.behind.writes.insert(read.dst);
        let inputs = || [read.buffer].into_iter().chain(read.position.reg());
        let is_unshared = self.unshared.contains(&read.buffer);
        let stops = |(instr, before): &(Instr, Footprint)| {
            let may_write = before.launches && (!is_unshared || before.reads.contains(&read.buffer));
            let has_room = matches!(instr, Instr::Fetch(reads) if reads.len() < Read::MOST_AT_ONCE);
            has_room
                || matches!(instr, Instr::Await)
                || may_write
                || before.is_barrier
                || inputs().any(|reg| before.writes.contains(&reg))
        };
        let passed = self.done.iter().rev().take(LONGEST_SEARCH).take_while(|before| !stops(before)).count();
        let place = self.done.len() - passed;
        match place.checked_sub(1).map(|before| &mut self.done[before]) {
            Some((Instr::Fetch(reads), footprint)) if reads.len() < Read::MOST_AT_ONCE => {
                footprint.writes.insert(read.dst);
                reads.push(read);
            }
            _ => {
                let instr = Instr::Fetch(vec![read]);
                let footprint = self.footprint(&instr);
                self.done.insert(place, (instr, footprint));
            }
        }
    }

    fn settle(&mut self) {
        if !std::mem::take(&mut self.behind).writes.is_empty() {
            self.done.push((Instr::Await, Footprint::default()));
            self.done.append(&mut self.held);
        }
    }
}
