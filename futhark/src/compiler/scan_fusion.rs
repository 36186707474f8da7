//! Keeps Futhark from a fusion that gives wrong results, in releases from 0.25.37 on.
//!
//! A reduction or scan must never be fused with a scan whose results it reads. Futhark checks that, but looks at the
//! wrong results once the scan has been fused with some other reduction, and the consumer then sees the scan's inputs.
//! So each such input is hidden behind an `opaque` while Futhark fuses, which forbids nothing that is right.
//!
//! This works on the text of Futhark's SOACS IR, where each statement starts a line and its other lines are indented.

use std::collections::HashMap;
use std::ops::Range;

/// The name of each barrier's result.
const HIDDEN: &str = "syncut_unfused";
const NAME_SOURCE: &str = "name_source {";

const SCANS: [&str; 2] = ["scanomap", "screma"];
const CONSUMERS: [&str; 3] = ["redomap", "scanomap", "screma"];
/// Those whose second argument lists their inputs.
const PARALLEL: [&str; 6] = ["map", "redomap", "scanomap", "screma", "streamSeq", "flatmap"];
/// Nothing is fused through the results of these.
const OPAQUE: [&str; 6] = ["loop", "if", "match", "apply", "hist", "opaque"];

/// The items of the list that starts at the first bracket from `start` on, and where it ends.
fn list(text: &str, start: usize) -> (Vec<Range<usize>>, usize) {
    let (mut items, mut depth, mut first) = (Vec::new(), 0, start);
    for (at, byte) in (start..).zip(text[start..].bytes()) {
        match (byte, depth) {
            (b'(' | b'{' | b'[', 0) => (depth, first) = (1, at + 1),
            (b'(' | b'{' | b'[', _) => depth += 1,
            (b')' | b'}' | b']' | b',', 1) => {
                items.push(at - text[first..at].trim_start().len()..at);
                first = at + 1;
                if byte != b',' {
                    return (items, at + 1);
                }
            }
            (b')' | b'}' | b']', 2..) => depth -= 1,
            _ => {}
        }
    }
    (items, text.len())
}

/// The arrays among some binders, each by its name and with its type.
fn arrays(text: &str, binders: Vec<Range<usize>>) -> Vec<(&str, &str)> {
    let typed = binders.into_iter().filter_map(|binder| text[binder].rsplit_once(" : "));
    typed.map(|(name, ty)| (name, ty.trim_start_matches('*'))).filter(|(_, ty)| ty.starts_with('[')).collect()
}

/// A statement whose lines are being read.
struct Open<'a> {
    indentation: usize,
    operation: &'a str,
    results: Vec<(&'a str, &'a str)>,
    reads_scan: bool,
    has_scan: bool,
}

/// The program with a barrier wherever one is needed, unless that is nowhere.
pub(super) fn with_barriers(text: &str) -> Option<String> {
    let counter = text.find(NAME_SOURCE).map(|header| list(text, header).0.remove(0))?;
    let mut fresh: u64 = text[counter.clone()].parse().ok()?;
    // The arrays that fusion could compute from a scan's results, with their types.
    let (mut scanned, mut open) = (HashMap::new(), Vec::<Open<'_>>::new());
    let (mut edits, mut start, mut annotated) = (Vec::new(), 0, None);
    for line in text.split_inclusive('\n') {
        let (code, line_start) = (line.trim_start_matches(' '), start);
        let indentation = line.len() - code.len();
        start += line.len();
        while let Some(done) = open.pop_if(|last| last.indentation >= indentation) {
            if (done.reads_scan || done.has_scan) && !OPAQUE.contains(&done.operation) {
                scanned.extend(done.results);
                open.last_mut().into_iter().for_each(|around| around.has_scan = true);
            }
        }
        // Names start afresh in each function.
        if line.starts_with("fun") || line.starts_with("entry(") {
            scanned.clear();
        }
        // A statement's place and attributes stand on the lines before it.
        let first_line = annotated.take().unwrap_or(line_start);
        if code.starts_with('"') || code.starts_with("#[") {
            annotated = Some(first_line);
        }
        if code.starts_with("\\ {") && open.last().is_some_and(|last| last.reads_scan) {
            scanned.extend(arrays(text, list(text, line_start).0));
        }
        if !code.starts_with("let {") {
            continue;
        }
        let (pattern, end) = list(text, line_start);
        let mut rest = text[end..].trim_start_matches([' ', '=', '\n']);
        while rest.starts_with('#') {
            rest = text[list(text, text.len() - rest.len()).1..].trim_start();
        }
        let operation = rest.split(['(', ' ', '\n']).next().unwrap_or_default();
        let mut reads_scan = false;
        if PARALLEL.contains(&operation) {
            // The width comes first. Its name may hold brackets, but no line ends.
            let inputs =
                text.len() - rest.len() + rest.find(", {").into_iter().chain(rest.find(",\n")).min()?;
            for input in list(text, inputs).0 {
                let name = &text[input.clone()];
                let Some(ty) = scanned.get(name) else { continue };
                reads_scan = true;
                if CONSUMERS.contains(&operation) {
                    let barrier =
                        format!("{:indentation$}let {{{HIDDEN}_{fresh} : {ty}}} = opaque({name})\n", "");
                    edits.extend([(first_line..first_line, barrier), (input, format!("{HIDDEN}_{fresh}"))]);
                    fresh += 1;
                }
            }
        } else if operation != "with_acc" {
            // A view of one array, which is named first.
            let words = rest.split(['(', ')', '[', ',', ' ', '\n']).filter(|word| !word.is_empty());
            reads_scan = words.take(2).any(|word| scanned.contains_key(word));
        }
        let (results, has_scan) = (arrays(text, pattern), SCANS.contains(&operation));
        open.push(Open { indentation, operation, results, reads_scan, has_scan });
    }
    edits.first()?;
    edits.push((counter, fresh.to_string()));
    edits.sort_by_key(|(place, _)| place.start);
    let (mut guarded, mut copied) = (String::new(), 0);
    for (place, new) in edits {
        guarded.extend([&text[copied..place.start], &new]);
        copied = place.end;
    }
    Some(guarded + &text[copied..])
}

/// The fused program, in which the barriers would only hinder later passes.
pub(super) fn without_barriers(text: &str) -> String {
    let start = format!("let {{{HIDDEN}_");
    let mut pieces = text.split(&start);
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (binder, rest) = piece.split_once("opaque(").unwrap_or((piece, ""));
        let (operand, rest) = rest.split_once(")\n").unwrap_or((rest, ""));
        plain.extend([&start, binder, operand, "\n", rest]);
    }
    plain
}

/// Whether Futhark differentiates any of the program, after which it fuses again.
pub(super) fn has_derivatives(text: &str) -> bool {
    has_operation(text, "vjp(") || has_operation(text, "jvp(")
}

/// Whether the program says for itself what some derivative is.
pub(super) fn has_custom_derivatives(text: &str) -> bool {
    has_operation(text, "with_vjp(")
}

fn has_operation(text: &str, start: &str) -> bool {
    text.lines().any(|line| line.trim_start().starts_with(start))
}

#[test]
fn only_what_a_scan_leads_to_is_hidden_from_a_reduction_or_a_scan() {
    let text = include_str!("../../../fixtures/miscompiled/scans.fut_soacs");
    let guarded = with_barriers(text).unwrap();
    let barriers = |text: &str| {
        Vec::from_iter(text.split("\nentry(").skip(1).map(|entry| entry.matches(HIDDEN).count() / 2))
    };
    assert_eq!(barriers(&guarded), [1; 5]);
    assert_eq!(without_barriers(&guarded).matches("opaque(").count(), text.matches("opaque(").count());
    // The copies have the same names as the first, but no scans.
    let again = text.to_owned() + &text[text.find("\nfun").unwrap()..].replace("scanomap(", "map(");
    assert_eq!(barriers(&with_barriers(&again).unwrap()), [1, 1, 1, 1, 1, 0, 0, 0, 0, 0]);
    assert!(!has_custom_derivatives(text) && has_custom_derivatives(&text.replace("vjp(", "with_vjp(")));
    assert!(has_derivatives(text) && with_barriers(&text.replace("scanomap(", "map(")).is_none());
}
