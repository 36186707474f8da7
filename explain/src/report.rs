//! An explanation in the manner of a compiler's diagnostics.

use std::collections::BTreeMap;

use annotate_snippets::{AnnotationKind, Element, Group, Level, Renderer, Snippet};
use syncut_ir::{Origin, location};
use syncut_runtime::SyncKind;

use crate::graph::Role;
use crate::paths::Path;
use crate::texts::{Quote, Texts, printable};
use crate::wording::{self, Removal, counted};
use crate::{Explanation, SyncSite};

/// How many values of one sync are shown, and how many places in one list. The JSON has them all.
const MOST_PATHS: usize = 3;
const MOST_PLACES: usize = 8;
/// Lines further apart than this get a snippet each, since a snippet costs as much as the text that it spans.
const WIDEST_GAP: u32 = 500;

pub(crate) fn render(explanation: &Explanation, renderer: &Renderer) -> String {
    let syncs = explanation.syncs.iter().map(|sync| sync_site(explanation, sync));
    let stayed = explanation.host_loops.iter().map(|(origin, reason)| {
        let mut marks = Marks::new(&explanation.texts);
        marks.add(origin, "");
        Level::NOTE
            .primary_title(format!("this loop stays on the host: {reason}"))
            .elements(marks.snippets(origin))
    });
    let on_device = explanation.device_loops.iter().map(|own| {
        let mut marks = Marks::new(&explanation.texts);
        marks.add(&own.origin, "");
        Level::NOTE
            .primary_title(format!("this loop on the device, {}", own.setting))
            .elements(marks.snippets(&own.origin))
            .elements(own.facts.iter().map(|fact| Level::NOTE.message(fact)))
    });
    let summary = Group::with_title(
        Level::INFO.with_name("summary").primary_title(printable(&wording::summary(explanation))),
    );
    let groups = syncs
        .chain(stayed)
        .chain(on_device)
        .chain(fallback(explanation))
        .chain(removed(explanation))
        .chain([summary]);
    groups.map(|group| renderer.render(&[group])).collect::<Vec<_>>().join("\n\n") + "\n"
}

fn sync_site<'a>(explanation: &'a Explanation, sync: &SyncSite) -> Group<'a> {
    let Explanation { texts, graph, .. } = explanation;
    let shown = &sync.paths[..sync.paths.len().min(MOST_PATHS)];
    let mut marks = Marks::new(texts);
    let waits = if sync.kind == SyncKind::Read { "read by the host" } else { "waited for" };
    marks.add(&sync.origin, waits);
    for call in location::spans(&sync.origin).into_iter().skip(1) {
        marks.add_quote(texts.in_source(call), "in this call");
    }
    for path in shown {
        let (first, last) = (&graph[path.nodes[0]], &graph[path.nodes[path.nodes.len() - 1]]);
        if path.nodes[0] != path.cut {
            marks.add(&first.origin, "comes from the device");
        }
        marks.add(&graph[path.cut].origin, waits);
        if let Role::Use(need) = last.role {
            marks.add(&last.origin, &format!("needed for {need}"));
        }
    }

    let mut notes = Vec::new();
    if !sync.loops.is_empty() {
        let loops = abridged(sync.loops.iter().map(|origin| texts.location(origin))).join(", ");
        notes.push(format!("inside {}: {loops}", counted(sync.loops.len(), "loop")));
    }
    notes.extend((sync.paths.len() > 1).then(|| format!("{} reads share this sync", sync.paths.len())));
    notes.extend(wording::condition(sync).map(String::from));
    notes.extend(shown.iter().map(|path| route(explanation, path)));
    notes.extend(
        (sync.paths.len() > shown.len()).then(|| format!("and {} more", sync.paths.len() - shown.len())),
    );

    let level = if sync.loops.is_empty() { Level::NOTE } else { Level::WARNING };
    let name = format!("sync {}{}", sync.id, if sync.loops.is_empty() { "" } else { ", in a loop" });
    (level.with_name(name).primary_title(sync.reason.clone()).elements(marks.snippets(&sync.origin)))
        .elements(notes.iter().map(|note| Level::NOTE.message(printable(note))))
        .elements(sync.help.iter().map(|help| Level::HELP.message(help.clone())))
}

fn route(explanation: &Explanation, path: &Path) -> String {
    let step = |&id: &_| {
        let node = &explanation.graph[id];
        if id == path.cut { format!("[{}]", node.label) } else { node.label.clone() }
    };
    let skipped = if path.skipped > 0 {
        format!(" ({} left out)", counted(path.skipped, "step"))
    } else {
        String::new()
    };
    format!("path: {}{skipped}", path.nodes.iter().map(step).collect::<Vec<_>>().join(" -> "))
}

fn fallback(explanation: &Explanation) -> Option<Group<'_>> {
    let sites = &explanation.fallback;
    let site = |sync: &SyncSite| {
        let at = explanation.texts.location_with_call(&sync.origin);
        let line = format!("sync {} at {at}{}: {}", sync.id, depth(sync.loops.len()), sync.reason);
        Level::NOTE.no_name().message(printable(&line))
    };
    let more = if sites.len() > MOST_PLACES { format!("all {}", sites.len()) } else { "them".into() };
    (!sites.is_empty()).then(|| {
        (Level::NOTE.primary_title(wording::FALLBACK).elements(sites.iter().take(MOST_PLACES).map(site)))
            .element(
                Level::HELP
                    .message(format!("it then waits at these sites; `--control host` explains {more}")),
            )
    })
}

fn removed(explanation: &Explanation) -> Option<Group<'_>> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for read in &explanation.removed {
        let place =
            format!("{}{}", explanation.texts.location_with_call(&read.origin), depth(read.loop_depth));
        by_cause.entry(read.how).or_default().push(printable(&place));
    }
    let cause = |(how, reads): (Removal, Vec<String>)| {
        Level::NOTE.no_name().message(format!("{}:\n{}", how.words(), abridged(reads.into_iter()).join("\n")))
    };
    let causes = by_cause.into_iter().map(cause);
    let title = format!("{} of the program as it is written", counted(explanation.removed.len(), "read"));
    (!explanation.removed.is_empty())
        .then(|| Level::HELP.with_name("removed").primary_title(title).elements(causes))
}

fn depth(loops: usize) -> String {
    if loops == 0 { String::new() } else { format!(" (in {})", counted(loops, "loop")) }
}

fn abridged(all: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = (all.len() > MOST_PLACES).then(|| format!("and {} more", all.len() - MOST_PLACES));
    all.take(MOST_PLACES).chain(more).collect()
}

/// Labelled stretches of text. The first is the primary one.
struct Marks<'a> {
    texts: &'a Texts,
    marks: Vec<(Quote, Vec<String>)>,
}

impl<'a> Marks<'a> {
    fn new(texts: &'a Texts) -> Self {
        Self { texts, marks: Vec::new() }
    }

    fn add(&mut self, origin: &Origin, label: &str) {
        self.add_quote(self.texts.quote(origin), label);
    }

    fn add_quote(&mut self, quote: Option<Quote>, label: &str) {
        let Some(quote) = quote else { return };
        match self.marks.iter_mut().find(|(marked, _)| *marked == quote) {
            Some((_, labels)) if labels.iter().any(|known| known == label) => {}
            Some((_, labels)) => labels.push(label.into()),
            None => self.marks.push((quote, vec![label.into()])),
        }
    }

    fn snippets(self, origin: &Origin) -> Vec<Element<'a>> {
        let mut marks: Vec<_> = self.marks.into_iter().enumerate().collect();
        marks.sort_by_key(|(_, (quote, _))| (quote.text, quote.line));
        let mut groups: Vec<_> = marks
            .chunk_by(|(_, (a, _)), (_, (b, _))| a.text == b.text && b.line - a.line <= WIDEST_GAP)
            .collect();
        groups.sort_by_key(|group| group.iter().map(|&(order, _)| order).min());
        let snippet = |group: &[(usize, (Quote, Vec<String>))]| {
            let (first, last) = (&group[0].1.0, &group[group.len() - 1].1.0);
            let text = &self.texts.all[first.text.0];
            let (start, end) = (text.line(first.line)?.start, text.line(last.line)?.end);
            let annotations = group.iter().map(|(order, (quote, labels))| {
                let kind = if *order == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
                let label = Some(labels.join(", and ")).filter(|label| !label.is_empty());
                kind.span(quote.bytes.start - start..quote.bytes.end - start).label(label)
            });
            let snippet = Snippet::source(&text.content[start..end]).line_start(first.line as usize);
            Some(snippet.path(printable(&text.name)).annotations(annotations).into())
        };
        // The place is named even where there is no text for it.
        let is_quoted = match location::spans(origin).first() {
            Some(&span) => self.texts.in_source(span).is_some(),
            None => self.texts.in_ir(origin).is_some(),
        };
        let named = (!is_quoted)
            .then(|| annotate_snippets::Origin::path(printable(&self.texts.location(origin))).into());
        named.into_iter().chain(groups.into_iter().filter_map(snippet)).collect()
    }
}
