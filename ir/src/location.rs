//! Places in the source program, from the chains of calls that Futhark writes before statements.

use std::fmt;
use std::sync::Arc;

use crate::{BodyId, Dialect, Function, Op, Origin, Position, Program, SideTable, StmId, VarId, descend};

/// A stretch of a source file. The end is not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the type's comment explains its fields")]
pub struct Span<'a> {
    pub file: &'a str,
    pub start: Position,
    pub end: Position,
}

impl<'a> Span<'a> {
    /// Reads `FILE:LINE:COLUMN-COLUMN` or `FILE:LINE:COLUMN-LINE:COLUMN`.
    fn parse(text: &'a str) -> Option<Self> {
        let (start, end) = text.rsplit_once('-')?;
        let (rest, column) = start.rsplit_once(':')?;
        let (file, line) = rest.rsplit_once(':')?;
        let (end_line, end_column) = end.split_once(':').unwrap_or((line, end));
        let position =
            |line: &str, column: &str| Some(Position::new(line.parse().ok()?, column.parse().ok()?));
        Some(Self { file, start: position(line, column)?, end: position(end_line, end_column)? })
    }
}

impl fmt::Display for Span<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.start.line, self.start.column)
    }
}

/// The places in a statement's chain of calls, innermost first, each as it is written too.
pub fn call_stack(origin: &Origin) -> Vec<(Span<'_>, &str)> {
    let Some(chain) = origin.source.as_deref() else { return Vec::new() };
    let (mut frames, mut start) = (Vec::new(), 0);
    // A file's name may hold an arrow too.
    for end in chain.match_indices("->").map(|(end, _)| end).chain([chain.len()]) {
        if let Some(span) = Span::parse(&chain[start..end]) {
            frames.push((span, &chain[start..end]));
            start = end + "->".len();
        }
    }
    frames.reverse();
    frames
}

/// The statement's place in the user's own files, then each call that leads there, from the inside out.
pub fn spans(origin: &Origin) -> Vec<Span<'_>> {
    let mut spans: Vec<_> = call_stack(origin).into_iter().map(|(span, _)| span).collect();
    spans.retain(|span| !span.file.starts_with("/prelude/"));
    spans.dedup();
    spans
}

/// `FILE:LINE:COLUMN` in the source, or else in the IR, which is called `ir_name`.
pub fn shown(origin: &Origin, ir_name: &str) -> String {
    match (spans(origin).first(), origin.position) {
        (Some(span), _) => span.to_string(),
        (None, Some(at)) => format!("{ir_name}:{}:{}", at.line, at.column),
        (None, None) => ir_name.into(),
    }
}

/// [`shown`], with the outermost call, which tells the copies of an inlined function apart.
pub fn shown_with_call(origin: &Origin, ir_name: &str) -> String {
    match &spans(origin)[..] {
        [place, .., call] => format!("{place} via {call}"),
        _ => shown(origin, ir_name),
    }
}

/// The program with a place in the source for the host's statements that Futhark gave none, such as kernels
/// and the reads of their results. Each takes the place of what computes its value, or else of its first
/// user, or else of the statement around it.
pub fn with_inferred_sources(program: &Program) -> Program {
    // Before this only checks have places, which say little about their neighbours.
    if program.dialect() < Dialect::V0_25_32 {
        return program.clone();
    }
    program.map_functions(|_, function| {
        let mut inference =
            Inference { function, values: SideTable::default(), statements: SideTable::default() };
        inference.follow_values(function.body(), true);
        inference.follow_users();
        let mut located = function.clone();
        for (stm, source) in inference.statements {
            located.source.origins[stm].source = Some(source);
        }
        Some(located)
    })
}

struct Inference<'a> {
    function: &'a Function,
    values: SideTable<VarId, Arc<str>>,
    statements: SideTable<StmId, Arc<str>>,
}

impl Inference<'_> {
    fn follow_values(&mut self, body: BodyId, is_on_host: bool) {
        let function = self.function;
        for &stm in &function[body].stms {
            let (op, origin) = (&function[stm].op, function.origin(stm));
            for nested in op.bodies() {
                descend(|| self.follow_values(nested, is_on_host && !op.is_kernel()));
            }
            let own = if spans(origin).is_empty() { None } else { origin.source.clone() };
            let mut first = own.clone();
            for (position, &var) in function.pattern(stm).iter().enumerate() {
                let source = if own.is_none() && is_on_host { self.maker(op, position) } else { own.clone() };
                first = first.or(source.clone());
                if let Some(source) = source {
                    self.values.insert(var, source);
                }
            }
            if let Some(source) = first {
                self.statements.insert(stm, source);
            }
        }
    }

    /// The place of what computes one of an operation's results.
    fn maker(&self, op: &Op, position: usize) -> Option<Arc<str>> {
        let results = |body: BodyId| self.function[body].results.iter();
        let result = |body| self.values.get(results(body).nth(position)?.value.var()?);
        let inside = |body| self.function.statements_in(body).find_map(|stm| self.statements.get(stm));
        let source = match op {
            Op::Index { array, .. } | Op::Reshape { array, .. } | Op::Rearrange { array, .. } => {
                self.values.get(*array)
            }
            // Fused reductions are one kernel, and only their operators tell them apart.
            Op::Seg(seg) => (seg.operator_bodies().flat_map(results).nth(position))
                .and_then(|combined| self.values.get(combined.value.var()?))
                .or_else(|| result(seg.body))
                .or_else(|| inside(seg.body)),
            _ => op.bodies().into_iter().find_map(result),
        };
        source.cloned()
    }

    fn follow_users(&mut self) {
        let function = self.function;
        let statements: Vec<_> = function.host_statements().collect();
        let mut first_users = SideTable::<VarId, Arc<str>>::default();
        for &stm in statements.iter().rev() {
            let user = || function.pattern(stm).iter().find_map(|&var| first_users.get(var));
            let Some(source) = self.statements.get(stm).or_else(user).cloned() else { continue };
            function.for_each_own_use(stm, &mut |var| _ = first_users.insert(var, source.clone()));
            self.statements.insert(stm, source);
        }
        for stm in statements {
            let Some(source) = self.statements.get(stm).cloned() else { continue };
            for &inner in function.host_bodies(stm).iter().flat_map(|&body| &function[body].stms) {
                self.statements.entry(inner).or_insert_with(|| source.clone());
            }
        }
    }
}

/// Whether each statement outside kernels has a position of its own, as when the program is parsed from one text.
pub fn has_distinct_positions(program: &Program) -> bool {
    let mut seen = rustc_hash::FxHashSet::default();
    program.functions().all(|(_, function)| {
        function.host_statements().all(|stm| function.origin(stm).position.is_some_and(|at| seen.insert(at)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chains_are_read_from_the_inside_out_without_the_prelude() {
        let chain = "a->b-c.fut:3:5-4:9->lib:x.fut:7:1-12->/prelude/array.fut:94:3-11";
        let origin = Origin { position: None, source: Some(chain.into()) };
        let found: Vec<_> = spans(&origin).iter().map(|span| (span.to_string(), span.end)).collect();
        let wanted = [("lib:x.fut:7:1", Position::new(7, 12)), ("a->b-c.fut:3:5", Position::new(4, 9))];
        assert_eq!(found, wanted.map(|(start, end)| (start.to_owned(), end)));
    }
}
