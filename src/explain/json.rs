//! An explanation for scripts.

use serde_json::{Value, json};
use syncut_ir::{Origin, location};

use super::paths::Path;
use super::{Explanation, RemovedRead, SyncSite};

const VERSION: u32 = 1;

pub(super) fn document(explanation: &Explanation) -> Value {
    let sites = |sites: &[SyncSite]| sites.iter().map(|sync| site(explanation, sync)).collect::<Value>();
    let removed = |read: &RemovedRead| {
        let fields = json!({ "in_loop": read.loop_depth > 0, "loop_depth": read.loop_depth, "reason": read.how.words() });
        placed(explanation, &read.origin, fields)
    };
    let host_loop =
        |(origin, reason): &(Origin, String)| placed(explanation, origin, json!({ "reason": reason }));
    json!({
        "version": VERSION,
        "entry": explanation.entry,
        "syncs": sites(&explanation.syncs),
        "fallback_syncs": sites(&explanation.fallback),
        "removed": explanation.removed.iter().map(removed).collect::<Value>(),
        "host_loops": explanation.host_loops.iter().map(host_loop).collect::<Value>(),
        "as_written": { "syncs": explanation.before.0, "in_loops": explanation.before.1 },
    })
}

/// The fields, after those that say where the statement is.
fn placed(explanation: &Explanation, origin: &Origin, mut fields: Value) -> Value {
    let spans = location::spans(origin);
    let mut object = json!({
        "location": explanation.texts.location(origin),
        "file": spans.first().map_or(explanation.texts.ir_name(), |span| span.file),
        "line": spans.first().map(|span| span.start).or(origin.position).map(|at| at.line),
        "ir_line": origin.position.map(|at| at.line),
        "called_from": spans.iter().skip(1).map(ToString::to_string).collect::<Value>(),
    });
    object
        .as_object_mut()
        .zip(fields.as_object_mut())
        .into_iter()
        .for_each(|(object, fields)| object.append(fields));
    object
}

fn site(explanation: &Explanation, sync: &SyncSite) -> Value {
    let fields = json!({
        "id": sync.id,
        "kind": sync.kind.to_string(),
        "in_loop": !sync.loops.is_empty(),
        "loop_depth": sync.loops.len(),
        "loops": sync.loops.iter().map(|origin| explanation.texts.location(origin)).collect::<Value>(),
        "conditional": sync.is_conditional,
        "in_version": sync.is_in_version,
        "reason": sync.reason,
        "help": sync.help,
        "values": sync.paths.iter().map(|path| value(explanation, path)).collect::<Value>(),
    });
    placed(explanation, &sync.origin, fields)
}

fn value(explanation: &Explanation, path: &Path) -> Value {
    let step = |&id: &_| {
        let node = &explanation.graph[id];
        json!({ "name": node.label, "role": node.role.name(), "location": explanation.texts.location(&node.origin) })
    };
    let cut = &explanation.graph[path.cut];
    let fields = json!({
        "name": cut.label,
        "needed_for": path.need.to_string(),
        "path": path.nodes.iter().map(step).collect::<Value>(),
        "skipped_steps": path.skipped,
    });
    placed(explanation, &cut.origin, fields)
}
