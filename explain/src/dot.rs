//! The graph and its cut, for Graphviz.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;

use crate::graph::Role;
use crate::texts::printable;
use crate::{Explanation, wording};

pub(crate) struct Dot<'a>(pub &'a Explanation);

fn escaped(text: &str) -> String {
    syncut_analysis::dot_escaped(&printable(text))
}

impl fmt::Display for Dot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Explanation { graph, syncs, texts, .. } = self.0;
        let (mut waits, mut on_paths) = (BTreeMap::<_, BTreeSet<_>>::new(), HashSet::new());
        for (sync, path) in syncs.iter().flat_map(|sync| sync.paths.iter().map(move |path| (sync, path))) {
            waits.entry(path.cut).or_default().insert(sync.id);
            on_paths.extend(path.nodes.windows(2).map(|pair| (pair[0], pair[1])));
        }
        writeln!(f, "digraph syncut {{")?;
        writeln!(f, "  label=\"{}\";", escaped(&wording::summary(self.0)))?;
        writeln!(f, "  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\", fontsize=10];")?;
        for id in graph.ids() {
            let node = &graph[id];
            let look = match node.role {
                Role::Device => "fillcolor=\"#cdeed3\"",
                Role::Cut(_) => "fillcolor=\"#ffd591\", penwidth=2",
                Role::Host => "fillcolor=\"#d9e6fa\"",
                Role::Use(_) => "fillcolor=\"#f9d0d0\", style=filled",
                Role::Kernel => "fillcolor=\"#e8e8e8\", style=filled",
            };
            let syncs: String =
                waits.get(&id).into_iter().flatten().map(|id| format!("\\nsync {id}")).collect();
            let (label, location) = (escaped(&node.label), escaped(&texts.location_with_call(&node.origin)));
            writeln!(f, "  n{} [label=\"{label}\\n{location}{syncs}\", {look}];", id.0)?;
        }
        for &(from, to) in &graph.edges {
            let look = if on_paths.contains(&(from, to)) { " [color=\"#c2410c\", penwidth=2]" } else { "" };
            writeln!(f, "  n{} -> n{}{look};", from.0, to.0)?;
        }
        writeln!(f, "}}")
    }
}
