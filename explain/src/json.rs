//! An explanation for scripts.

use serde::Serialize;
use syncut_ir::{Origin, location};

use crate::paths::Path;
use crate::{Explanation, RemovedRead, SyncSite};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    entry: &'a str,
    syncs: Vec<Site<'a>>,
    fallback_syncs: Vec<Site<'a>>,
    removed: Vec<Removed<'a>>,
    host_loops: Vec<HostLoop<'a>>,
    device_loops: Vec<DeviceLoop<'a>>,
    as_written: AsWritten,
}

#[derive(Serialize)]
struct AsWritten {
    syncs: usize,
    in_loops: usize,
}

/// The fields that say where a statement is.
#[derive(Serialize)]
struct Place<'a> {
    location: String,
    file: &'a str,
    line: Option<u32>,
    ir_line: Option<u32>,
    called_from: Vec<String>,
}

#[derive(Serialize)]
struct Site<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    id: usize,
    kind: String,
    in_loop: bool,
    loop_depth: usize,
    loops: Vec<String>,
    conditional: bool,
    in_version: bool,
    reason: &'a str,
    help: &'a [String],
    values: Vec<Value<'a>>,
}

#[derive(Serialize)]
struct Value<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    name: &'a str,
    needed_for: String,
    path: Vec<Step<'a>>,
    skipped_steps: usize,
}

#[derive(Serialize)]
struct Step<'a> {
    name: &'a str,
    role: &'a str,
    location: String,
}

#[derive(Serialize)]
struct Removed<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    in_loop: bool,
    loop_depth: usize,
    reason: &'a str,
}

#[derive(Serialize)]
struct HostLoop<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    reason: &'a str,
}

#[derive(Serialize)]
struct DeviceLoop<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    setting: &'a str,
    facts: &'a [String],
}

pub(crate) fn document<'a>(explanation: &'a Explanation) -> String {
    let sites = |sites: &'a [SyncSite]| sites.iter().map(|sync| site(explanation, sync)).collect();
    let removed = |read: &'a RemovedRead| Removed {
        place: place(explanation, &read.origin),
        in_loop: read.loop_depth > 0,
        loop_depth: read.loop_depth,
        reason: read.how.words(),
    };
    let host_loop =
        |(origin, reason): &'a (Origin, String)| HostLoop { place: place(explanation, origin), reason };
    let document = Document {
        version: VERSION,
        entry: &explanation.entry,
        syncs: sites(&explanation.syncs),
        fallback_syncs: sites(&explanation.fallback),
        removed: explanation.removed.iter().map(removed).collect(),
        host_loops: explanation.host_loops.iter().map(host_loop).collect(),
        device_loops: (explanation.device_loops.iter())
            .map(|own| DeviceLoop {
                place: place(explanation, &own.origin),
                setting: &own.setting,
                facts: &own.facts,
            })
            .collect(),
        as_written: AsWritten { syncs: explanation.before.0, in_loops: explanation.before.1 },
    };
    serde_json::to_string_pretty(&document).expect("every key is a string")
}

fn place<'a>(explanation: &'a Explanation, origin: &'a Origin) -> Place<'a> {
    let spans = location::spans(origin);
    Place {
        location: explanation.texts.location(origin),
        file: spans.first().map_or(explanation.texts.ir_name(), |span| span.file),
        line: spans.first().map(|span| span.start).or(origin.position).map(|at| at.line),
        ir_line: origin.position.map(|at| at.line),
        called_from: spans.iter().skip(1).map(ToString::to_string).collect(),
    }
}

fn site<'a>(explanation: &'a Explanation, sync: &'a SyncSite) -> Site<'a> {
    Site {
        place: place(explanation, &sync.origin),
        id: sync.id,
        kind: sync.kind.to_string(),
        in_loop: !sync.loops.is_empty(),
        loop_depth: sync.loops.len(),
        loops: sync.loops.iter().map(|origin| explanation.texts.location(origin)).collect(),
        conditional: sync.is_conditional,
        in_version: sync.is_in_version,
        reason: &sync.reason,
        help: &sync.help,
        values: sync.paths.iter().map(|path| value(explanation, path)).collect(),
    }
}

fn value<'a>(explanation: &'a Explanation, path: &Path) -> Value<'a> {
    let step = |&id: &_| {
        let node = &explanation.graph[id];
        Step { name: &node.label, role: node.role.name(), location: explanation.texts.location(&node.origin) }
    };
    let cut = &explanation.graph[path.cut];
    Value {
        place: place(explanation, &cut.origin),
        name: &cut.label,
        needed_for: path.need.to_string(),
        path: path.nodes.iter().map(step).collect(),
        skipped_steps: path.skipped,
    }
}
