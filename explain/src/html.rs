//! An explanation as one page. The program's own text only ever reaches it as JSON.

use serde_json::{Value, json};
use syncut_analysis::{Decision, MigrationStatus, Obstacle, Reason};
use syncut_ir::Origin;

use crate::graph::{Node, Role};
use crate::texts::Texts;
use crate::{Explanation, SyncSite, wording};

pub(crate) fn page(explanation: &Explanation) -> String {
    // With no `<`, nothing in the data can end its element or open a comment.
    let data = data(explanation).to_string().replace('<', "\\u003c");
    format!(
        include_str!("page/page.html"),
        style = include_str!("page/page.css"),
        data = data,
        script = concat!(
            include_str!("page/code.js"),
            include_str!("page/graph.js"),
            include_str!("page/main.js")
        ),
    )
}

/// Each text and line that has the statement, the source first.
fn lines(texts: &Texts, origin: &Origin) -> Value {
    let mut quotes: Vec<_> = texts.quote(origin).into_iter().chain(texts.in_ir(origin)).collect();
    quotes.dedup();
    quotes.into_iter().map(|quote| json!([quote.text.0, quote.line])).collect()
}

fn data(explanation: &Explanation) -> Value {
    let Explanation { texts, graph, .. } = explanation;
    let place = |origin: &Origin| json!({ "location": texts.location_with_call(origin), "lines": lines(texts, origin) });
    let site = |sync: &SyncSite| {
        let paths = sync.paths.iter().map(|path| {
            json!({ "nodes": path.nodes.iter().map(|id| id.0).collect::<Value>(), "skipped": path.skipped })
        });
        json!({
            "id": sync.id,
            "place": place(&sync.origin),
            "depth": sync.loops.len(),
            "reason": sync.reason,
            "condition": wording::condition(sync),
            "help": sync.help,
            "paths": paths.collect::<Value>(),
        })
    };
    let node = |node: &Node| {
        let code =
            texts.source_text(&node.origin).filter(|_| !matches!(node.role, Role::Use(_) | Role::Kernel));
        json!({ "label": node.label, "code": code, "role": node.role.name(), "place": place(&node.origin) })
    };
    let status = |decision: &Decision| match (decision.status, decision.reason) {
        (MigrationStatus::StayOnHost, Reason::CannotMove(Obstacle::Kernel)) => "kernel",
        (MigrationStatus::StayOnHost, _) => "host",
        _ => "device",
    };
    let statements = graph.statements.iter().map(|(origin, decision)| (origin, status(decision)));
    let on_the_border = graph.nodes.iter().filter(|node| matches!(node.role, Role::Cut(_) | Role::Use(_)));
    let statuses = statements.chain(on_the_border.map(|node| (&node.origin, node.role.name())));
    let statuses = statuses.chain(explanation.host_loops.iter().map(|(at, _)| (at, "host loop")));
    let removed = explanation.removed.iter().map(
        |read| json!({ "place": place(&read.origin), "depth": read.loop_depth, "reason": read.how.words() }),
    );
    let host_loops =
        explanation.host_loops.iter().map(|(at, reason)| json!({ "place": place(at), "reason": reason }));
    json!({
        "summary": wording::summary(explanation),
        "texts": texts.all.iter().map(|text| json!({ "name": text.name, "content": text.content })).collect::<Value>(),
        "statuses": statuses.map(|(at, status)| json!([status, lines(texts, at)])).collect::<Value>(),
        "nodes": graph.nodes.iter().map(node).collect::<Value>(),
        "edges": graph.edges.iter().map(|(from, to)| json!([from.0, to.0])).collect::<Value>(),
        "syncs": explanation.syncs.iter().map(site).collect::<Value>(),
        "fallback": explanation.fallback.iter().map(site).collect::<Value>(),
        "whenFallback": wording::FALLBACK,
        "removed": removed.collect::<Value>(),
        "deviceLoops": explanation.device_loops.iter().flat_map(|own| {
            own.facts.iter().map(|fact| json!({ "place": place(&own.origin), "reason": format!("{fact} ({})", own.setting) }))
        }).collect::<Value>(),
        "hostLoops": host_loops.collect::<Value>(),
    })
}
