//! What the pass and the back end decide for an entry point, as a text that tests can pin.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Write};

use syncut_analysis::{BackEnd, MigrationStatus, MigrationTable, Options, analyse_with};
use syncut_ir::{BodyId, Function, FunctionId, Op, Position, Program, StmId, VarId, descend, location};
use syncut_rewrite::{Stage, rewrite};
use syncut_runtime::{RunError, RunOptions, loop_placements};

use crate::listing::{Occurrences, unnumbered};

const HEADER: &str = "syncut snapshot 1";

/// What moves to the device, what the host still reads, and where each loop runs, each with its reason.
///
/// It displays with no numbers of variables or lines, and names nothing that the host computes for itself. So it
/// changes when a decision does, and not when a program is renumbered, laid out anew or given more host code.
///
/// ```
/// use syncut::{Options, RunOptions, Snapshot};
///
/// let program = syncut::parse(
///     r#"entry("main", {xs: []i64}, {i64}) entry_main (xs_1 : [2i64]i64) : {i64} = {
///          let {a_2 : i64} = xs_1[0i64]
///          let {b_3 : i64} = xs_1[1i64]
///          let {sum_4 : i64} = add64(a_2, b_3)
///          in {sum_4}
///        }"#,
/// )?;
/// let snapshot = Snapshot::new(&program, &Options::default(), &RunOptions::default())?;
/// assert!(snapshot.to_string().ends_with("\n  read sum: the host needs it for a result\n"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot(String);

impl Snapshot {
    /// The decisions for the entry point that `run` names, once the program is optimised for [`BackEnd::Syncut`].
    /// Nothing is run and no device is opened, so they are the same on every machine.
    ///
    /// # Errors
    /// An unknown entry point or size, or a construct that the back end does not support.
    pub fn new(program: &Program, options: &Options, run: &RunOptions) -> Result<Self, RunError> {
        Self::of_entries(program, options, std::slice::from_ref(run))
    }

    /// [`Self::new`] for several entry points, each of which has options that name it. A function that they share is
    /// listed once, after the first that calls it.
    ///
    /// # Errors
    /// As for [`Self::new`].
    pub fn of_entries(program: &Program, options: &Options, runs: &[RunOptions]) -> Result<Self, RunError> {
        // The plan's loops are matched with the program's by their positions.
        let reparsed =
            (!location::has_distinct_positions(program)).then(|| syncut_ir::parse(&program.to_string()));
        let reparsed = reparsed.transpose()?;
        let program = reparsed.as_ref().unwrap_or(program);

        let mut options = *options;
        options.back_end = BackEnd::Syncut;
        let table = analyse_with(program, &options);
        let optimised = rewrite(program, &table, options.back_end, Stage::Safeguard);
        let mut placements = HashMap::<_, Vec<_>>::new();
        for run in runs {
            for (origin, placement) in loop_placements(&optimised, run)? {
                placements.entry(origin.position).or_default().push(placement.to_string());
            }
        }
        // A function that is called from several places can have a loop that runs in several ways.
        for ways in placements.values_mut() {
            ways.sort();
            ways.dedup();
        }

        let entry =
            |run: &RunOptions| program.entry_named(&run.entry).expect("the entry point has been lowered");
        let mut walk =
            Walk { program, table: &table, placements, functions: Vec::new(), seen: HashSet::new() };
        Ok(Self(walk.text(&Vec::from_iter(runs.iter().map(entry)))))
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

struct Walk<'a> {
    program: &'a Program,
    table: &'a MigrationTable,
    placements: HashMap<Option<Position>, Vec<String>>,
    /// Those that host code calls, in the order in which they are found. Their order in the text is the compiler's whim.
    functions: Vec<FunctionId>,
    seen: HashSet<FunctionId>,
}

/// A line of a snapshot.
struct Row {
    /// How many loops are around it.
    depth: usize,
    keyword: &'static str,
    /// A loop goes by its first result, if it has one.
    subject: Option<VarId>,
    reason: String,
}

impl Walk<'_> {
    fn text(&mut self, entries: &[FunctionId]) -> String {
        let (mut text, mut function_names) = (format!("{HEADER}\n"), Occurrences::default());
        for &id in [self.program.constants()].iter().chain(entries.first()) {
            self.reach(id);
        }
        let (mut next, mut unlisted) = (0, entries.iter());
        loop {
            let Some(&id) = self.functions.get(next) else {
                let Some(&entry) = unlisted.next() else { return text };
                self.reach(entry);
                continue;
            };
            next += 1;
            let (function, mut rows) = (&self.program[id], Vec::new());
            self.body(id, function.body(), 0, &mut rows);
            _ = match function.entry() {
                Some(point) if entries.contains(&id) => writeln!(text, "entry {}", point.name.escape_debug()),
                _ if rows.is_empty() => continue,
                _ if id == self.program.constants() => writeln!(text, "constants"),
                _ => writeln!(text, "function {}", function_names.next(unnumbered(function.name()))),
            };
            write_rows(&mut text, function, &rows);
        }
    }

    fn reach(&mut self, function: FunctionId) {
        if self.seen.insert(function) {
            self.functions.push(function);
        }
    }

    fn body(&mut self, id: FunctionId, body: BodyId, depth: usize, rows: &mut Vec<Row>) {
        for &stm in &self.program[id][body].stms {
            descend(|| self.statement(id, stm, depth, rows));
        }
    }

    fn statement(&mut self, id: FunctionId, stm: StmId, depth: usize, rows: &mut Vec<Row>) {
        let (function, table) = (&self.program[id], self.table.function(id));
        let variable = |var, depth| {
            let decision = table.variable(var);
            let keyword = match decision.status {
                MigrationStatus::MoveToDevice => "move",
                MigrationStatus::UsedOnHost => "read",
                MigrationStatus::StayOnHost => return None,
            };
            Some(Row { depth, keyword, subject: Some(var), reason: decision.reason.to_string() })
        };
        let place = self.place_of_loop(id, stm);
        let inner_depth = depth + usize::from(place.is_some());
        rows.extend(place.map(|reason| Row {
            depth,
            keyword: "loop",
            subject: function.pattern(stm).first().copied(),
            reason,
        }));
        // All that is inside a statement moves with it, so that needs no lines.
        if !self.table.should_move_stm(id, stm) {
            rows.extend(function.inner_binders(stm).into_iter().filter_map(|var| variable(var, inner_depth)));
            for body in function.host_bodies(stm) {
                self.body(id, body, inner_depth, rows);
            }
            if let Op::Call(call) = &function[stm].op {
                self.reach(self.program.callee(call));
            }
        }
        rows.extend(function.pattern(stm).iter().filter_map(|&var| variable(var, depth)));
    }

    /// Where a statement runs and why, if it is a loop or a call that has become one.
    fn place_of_loop(&self, id: FunctionId, stm: StmId) -> Option<String> {
        let function = &self.program[id];
        let is_loop = matches!(function[stm].op, Op::Loop { .. });
        if self.table.should_move_stm(id, stm) {
            let reason = self.table.function(id).statement(stm).reason;
            return is_loop.then(|| format!("on one thread of the device: {reason}"));
        }
        match self.placements.get(&function.origin(stm).position) {
            Some(ways) => Some(ways.join("; elsewhere ")),
            None => is_loop.then(|| "with the code around it: it has no work for the device".into()),
        }
    }
}

fn write_rows(text: &mut String, function: &Function, rows: &[Row]) {
    let (mut occurrences, mut names) = (Occurrences::default(), HashMap::new());
    for Row { depth, keyword, subject, reason } in rows {
        let name = names.entry(*subject).or_insert_with(|| {
            occurrences
                .next(subject.map_or("()", |var| &function.name_parts(var).base))
                .replace(char::is_control, " ")
        });
        _ = writeln!(text, "{}{keyword} {name}: {reason}", "  ".repeat(depth + 1));
    }
}
