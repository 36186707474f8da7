//! Chooses the maps whose elements are computed where they are read.
//!
//! It goes backwards, so that it knows how often each reader runs, be that inlined itself or not. Costs are about a thread's
//! cycles.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{
    BodyId, DimIndex, Function, LoopForm, Op, Operand, Operator, ResultForm, SegKind, SegOp, SideTable,
    StmId, Uses, VarId, descend,
};

use crate::subset::{destinations, space_of, volume};

const READ: f64 = 4.0;
const LIBRARY_FUNCTION: f64 = 12.0;
/// What it is worth to each thread that it need not wait for a kernel of its own, and to each element that it is not stored.
const PHASE: f64 = 100.0;
const STORE: f64 = 8.0;
/// About how many threads a card runs side by side at full speed.
const THREADS: f64 = 32768.0;
/// What a loop of unknown length is taken to run.
const TRIPS: f64 = 32.0;
/// The most that all copies of a map's code may cost.
const MOST_CODE: f64 = 600.0;
/// The most reads in a view, with the views that it reads, and the most that it may cost without those.
const MOST_READS: usize = 32;
const DEAREST_VIEW: f64 = 400.0;
/// How many reads of each element are many. A small view is mostly read at constant positions, where its choices fold.
const OFTEN: f64 = 16.0;
const SMALL_VIEW: u64 = 64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Policy {
    Nothing,
    /// Those that only move elements, or make them of their positions.
    Views,
    /// Those whose elements are then computed no more often.
    Once,
    /// Also those that cost less to compute again than to wait for.
    Cheap,
}

/// How some code is run, or how an array is read.
#[derive(Clone, Copy, Default)]
struct Demand {
    /// For each run of the function.
    times: f64,
    copies: f64,
    /// The threads that share that, times the runs of their kernel.
    threads: f64,
    /// The number of the last statement that does it.
    last: usize,
}

impl Demand {
    fn plus(self, other: Self) -> Self {
        Self { times: self.times + other.times, copies: self.copies + other.copies, ..self.max(other) }
    }

    fn max(self, other: Self) -> Self {
        let (times, copies) = (self.times.max(other.times), self.copies.max(other.copies));
        Self { times, copies, threads: self.threads.max(other.threads), last: self.last.max(other.last) }
    }
}

#[derive(Clone, Copy, Default)]
struct Readers {
    demand: Demand,
    /// Whether any needs all of it in memory.
    is_stored: bool,
    /// Whether any reads another element than that of its own point, so that it could not be merged with the map.
    strays: bool,
}

struct Chooser<'a> {
    function: &'a Function,
    policy: Policy,
    /// Host statements are numbered in order. This is the first and the last number in each.
    spans: SideTable<StmId, (usize, usize)>,
    /// For each array, the numbers of the statements that may update its memory.
    updates: FxHashMap<VarId, Vec<usize>>,
    views: FxHashMap<VarId, usize>,
    readers: FxHashMap<VarId, Readers>,
    chosen: FxHashSet<VarId>,
}

pub(crate) fn choose(function: &Function, policy: Policy) -> FxHashSet<VarId> {
    let (spans, updates, views, readers, chosen) = Default::default();
    let mut chooser = Chooser { function, policy, spans, updates, views, readers, chosen };
    if policy != Policy::Nothing {
        chooser.number(function.body(), &mut 0);
        chooser.find_updates();
        chooser.body(function.body(), 1.0, None);
    }
    chooser.chosen
}

/// The statements of a kernel's body that a result depends on, from the last.
fn slice(function: &Function, body: BodyId, result: usize) -> Vec<StmId> {
    let mut needed = FxHashSet::default();
    function[body].results[result].for_each_use(&mut |var| _ = needed.insert(var));
    let is_needed = |&stm: &StmId| {
        let is_needed = function.pattern(stm).iter().any(|var| needed.contains(var));
        if is_needed {
            function.for_each_deep_use(stm, &mut |var| _ = needed.insert(var));
        }
        is_needed
    };
    function[body].stms.iter().copied().rev().filter(is_needed).collect()
}

fn trips(op: &Op) -> f64 {
    match op {
        Op::Loop { form: LoopForm::For(Operand::Const(count)), .. } => count.as_i64().max(1) as f64,
        Op::Loop { .. } => TRIPS,
        _ => 1.0,
    }
}

fn cost(function: &Function, stm: StmId) -> f64 {
    match &function[stm].op {
        Op::Index { .. } => READ,
        Op::Scalar { op, .. }
            if op.is_library_function()
                || matches!(op.operator(), Operator::FDiv | Operator::FPow | Operator::FMod) =>
        {
            LIBRARY_FUNCTION
        }
        Op::Scalar { .. } => 1.0,
        op => {
            trips(op)
                * op.bodies()
                    .iter()
                    .flat_map(|&body| &function[body].stms)
                    .map(|&inner| descend(|| cost(function, inner)))
                    .sum::<f64>()
        }
    }
}

impl Chooser<'_> {
    fn number(&mut self, body: BodyId, next: &mut usize) {
        for &stm in &self.function[body].stms {
            let first = *next;
            *next += 1;
            for nested in self.function.host_bodies(stm) {
                descend(|| self.number(nested, next));
            }
            self.spans.insert(stm, (first, *next - 1));
            if let (Op::Seg(seg), &[array], Policy::Views) =
                (&self.function[stm].op, self.function.pattern(stm), self.policy)
            {
                self.views.extend(self.reads_of_view(seg).map(|reads| (array, reads)));
            }
        }
    }

    /// How many elements it reads for one, if the map is a view.
    fn reads_of_view(&self, seg: &SegOp) -> Option<usize> {
        let (function, mut loaded, mut reads) = (self.function, FxHashSet::default(), 0);
        let stms = &function[seg.body].stms;
        for &stm in stms {
            let is_loaded = |value: &Operand| value.var().is_some_and(|var| loaded.contains(&var));
            match &function[stm].op {
                Op::Index { array, slice }
                    if !slice.iter().any(|dim| matches!(dim, DimIndex::Fix(index) if is_loaded(index))) =>
                {
                    reads += self.views.get(array).unwrap_or(&1);
                    // What all points read alike is as good as a scalar from outside.
                    if slice.iter().all(|dim| matches!(dim, DimIndex::Fix(Operand::Const(_)))) {
                        continue;
                    }
                }
                Op::Scalar { op, args } if !op.is_library_function() && !args.iter().any(is_loaded) => {
                    continue;
                }
                Op::Scalar { op, args } if op.operator() == Operator::Select && !is_loaded(&args[0]) => {}
                _ => return None,
            }
            loaded.extend(function.pattern(stm).iter().copied());
        }
        let is_cheap =
            reads <= MOST_READS && stms.iter().map(|&stm| cost(function, stm)).sum::<f64>() <= DEAREST_VIEW;
        (seg.kind == SegKind::Map && function[seg.body].results[0].form == ResultForm::Plain && is_cheap)
            .then_some(reads)
    }

    /// Follows each array that is updated back to all that it may be.
    fn find_updates(&mut self) {
        let (function, mut sources) = (self.function, FxHashMap::<VarId, Vec<VarId>>::default());
        for stm in function.host_statements() {
            for (target, source) in crate::in_place::flows(function, stm) {
                sources.entry(target).or_default().push(source);
            }
        }
        for stm in function.host_statements() {
            let (mut pending, number) = (destinations(function, stm), self.spans[stm].0);
            while let Some(array) = pending.pop() {
                let known = self.updates.entry(array).or_default();
                if known.last() != Some(&number) {
                    known.push(number);
                    pending.extend(sources.get(&array).into_iter().flatten());
                }
            }
        }
    }

    /// `looping` is the last number in the outermost loop around the body.
    fn body(&mut self, body: BodyId, runs: f64, looping: Option<usize>) {
        let function = self.function;
        let end = function[body].stms.last().map(|&last| self.spans[last].1);
        for array in function[body].results.iter().filter_map(|result| result.value.var()) {
            self.store(array, end.or(looping).unwrap_or(0));
        }
        for &stm in function[body].stms.iter().rev() {
            let (op, (number, last)) = (&function[stm].op, self.spans[stm]);
            match op {
                Op::Seg(seg) => self.kernel(stm, seg, runs),
                Op::Index { .. } => {
                    self.reads(stm, Demand { times: runs, copies: 1.0, threads: runs, last: number }, None)
                }
                _ => {
                    for nested in op.bodies() {
                        descend(|| {
                            self.body(
                                nested,
                                runs * trips(op),
                                looping.or(matches!(op, Op::Loop { .. }).then_some(last)),
                            )
                        });
                    }
                    self.outer_uses(stm);
                }
            }
        }
    }

    /// An array that a loop carries unchanged is only read where it is inside.
    fn outer_uses(&mut self, stm: StmId) {
        let (function, (number, last)) = (self.function, self.spans[stm]);
        let Op::Loop { ref inits, body, .. } = function[stm].op else {
            return function[stm].op.for_each_use(&mut |array| self.store(array, number));
        };
        for (at, array) in inits.iter().enumerate().filter_map(|(at, init)| Some((at, init.var()?))) {
            let param = function[body].params[at];
            let inside = [param, function.pattern(stm)[at]]
                .map(|var| self.readers.get(&var).copied().unwrap_or_default().demand.last);
            self.store(
                array,
                if function[body].results[at].value == param.into() {
                    inside[0].max(inside[1])
                } else {
                    number
                },
            );
        }
        // What a loop reads, it reads again after all that it updates.
        function.for_each_deep_use(stm, &mut |var| {
            if let Some(readers) = self.readers.get_mut(&var) {
                readers.demand.last =
                    readers.demand.last.max(if readers.demand.last > number { last } else { 0 });
            }
        });
    }

    fn store(&mut self, array: VarId, number: usize) {
        let readers = self.readers.entry(array).or_default();
        (readers.is_stored, readers.demand.last) = (true, readers.demand.last.max(number));
    }

    /// Notes the reads of a statement that is run so. `own` is the index and the size of a kernel that could be merged.
    fn reads(&mut self, stm: StmId, demand: Demand, own: Option<(VarId, Operand)>) {
        let (function, op) = (self.function, &self.function[stm].op);
        if let Op::Index { array, slice } = op {
            let readers = self.readers.entry(*array).or_default();
            readers.demand = readers.demand.plus(demand);
            readers.strays |= own.is_none_or(|(index, size)| {
                slice[..] != [DimIndex::Fix(index.into())] || function.ty(*array).shape() != [size]
            });
        }
        for &inner in op.bodies().iter().flat_map(|&body| &function[body].stms) {
            descend(|| self.reads(inner, Demand { times: demand.times * trips(op), ..demand }, own));
        }
    }

    fn kernel(&mut self, stm: StmId, seg: &SegOp, runs: f64) {
        let (function, number, points) = (self.function, self.spans[stm].0, volume(&space_of(seg)) as f64);
        let own =
            Demand { times: runs * points, copies: 1.0, threads: runs * points.min(THREADS), last: number };
        let mut demands = FxHashMap::<StmId, (Demand, bool)>::default();
        let slices =
            Vec::from_iter((0..function[seg.body].results.len()).map(|at| slice(function, seg.body, at)));
        let mut users = FxHashMap::<StmId, usize>::default();
        slices.iter().flatten().for_each(|&inner| *users.entry(inner).or_default() += 1);
        for ((at, result), slice) in function[seg.body].results.iter().enumerate().zip(slices) {
            let (mut demand, mut moves) = (own, false);
            if seg.kind == SegKind::Map && result.form == ResultForm::Plain {
                let array = function.pattern(stm)[at];
                let readers = self.readers.get(&array).copied().unwrap_or_default();
                let cost = |is_counted: &dyn Fn(&&StmId) -> bool| {
                    slice.iter().filter(is_counted).map(|&inner| cost(function, inner)).sum()
                };
                if self.pays(array, [cost(&|_| true), cost(&|inner| users[*inner] == 1)], own, readers)
                    && !self.passes_update(&slice, number, readers.demand.last)
                {
                    self.chosen.insert(array);
                    (demand, moves) = (
                        if readers.is_stored { readers.demand.plus(own) } else { readers.demand },
                        readers.strays,
                    );
                }
            }
            for inner in slice {
                demands
                    .entry(inner)
                    .and_modify(|known| *known = (known.0.max(demand), known.1 || moves))
                    .or_insert((demand, moves));
            }
        }
        let is_flat = seg.space[..seg.space.len() - 1].iter().all(|&(_, size)| size == 1i64.into());
        for (inner, (demand, moves)) in
            function[seg.body].stms.iter().filter_map(|inner| Some((*inner, *demands.get(inner)?)))
        {
            self.reads(inner, demand, seg.space.last().copied().filter(|_| is_flat && !moves));
        }
        for array in destinations(function, stm) {
            self.store(array, number);
        }
    }

    /// `alone` is the part of an element's cost that no other result of its kernel shares.
    fn pays(&self, array: VarId, [cost, alone]: [f64; 2], own: Demand, readers: Readers) -> bool {
        let Readers { demand, is_stored, strays } = readers;
        let more = cost * demand.times - if is_stored { 0.0 } else { alone * own.times };
        let memory = READ * demand.times + if is_stored { 0.0 } else { STORE * own.times };
        let is_small = demand.copies <= 1.0 || demand.copies * cost <= MOST_CODE;
        match self.policy {
            // One that chooses among several reads is left to later rounds if it is read again and again.
            Policy::Views => self.views.get(&array).is_some_and(|&reads| {
                reads <= 1
                    || demand.times <= OFTEN * own.times
                    || self.function.ty(array).known_count() <= Some(SMALL_VIEW)
            }),
            // Merging does for the others, and computes nothing twice.
            _ if !strays => is_small && more <= 0.0,
            Policy::Once => is_small && !is_stored && more <= memory,
            _ => is_small && more <= memory + PHASE * demand.threads,
        }
    }

    /// Whether some code would read an array after its update, if it moved. The update would then need a copy.
    fn passes_update(&self, slice: &[StmId], from: usize, to: usize) -> bool {
        let is_updated = |array| {
            self.updates
                .get(&array)
                .is_some_and(|all| all.iter().any(|number| (from + 1..=to).contains(number)))
        };
        let mut all = slice.iter().flat_map(|&stm| self.function.statement_tree(stm));
        all.any(|stm| matches!(self.function[stm].op, Op::Index { array, .. } if is_updated(array)))
    }
}
