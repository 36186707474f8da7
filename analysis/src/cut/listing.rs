//! A problem and its solution, as text that a test can pin and as a graph.

use std::collections::BTreeMap;
use std::fmt::Write;

use petgraph::visit::EdgeRef;

use super::network::Network;
use crate::problem::{Dependency, Kind, PARTS_OF_A_SYNC, Repeats};
use crate::{Cost, Mobility, Node, Problem, Region, Side, Solution, State};

impl Problem {
    /// Each read and computation with its side and the reason, inside its branches and loops, and what each of those costs
    /// whenever it runs. It has no numbers of nodes, so it only changes when a decision or a label does.
    pub fn listing(&self, solution: &Solution) -> String {
        let (gates, costs) = (self.gates(), self.completed().costs(solution));
        let mut members = vec![Vec::new(); self.regions.len()];
        for node in self.graph.node_indices().map(Node).skip(1) {
            members[self.region_of(node).index()].push(node);
        }
        let mut text = format!("function: {}\n", shown(costs[0]));
        let mut pending = Vec::from_iter(members[0].iter().rev().map(|&node| (node, 1)));
        while let Some((node, depth)) = pending.pop() {
            let (name, indentation) = (self.name(node, &gates), "  ".repeat(depth));
            if let Some(&region) = gates.get(&node) {
                let place = match (solution.side(node), self.mobility(region)) {
                    (Side::Host, Mobility::Free) => "stays on the host, since moving it would save nothing",
                    (Side::Host, Mobility::WithParent) => "stays on the host, with the code around it",
                    (Side::Host, _) => "stays on the host, where it is pinned",
                    _ => "moves to the device",
                };
                _ = writeln!(
                    text,
                    "{indentation}{name} {place}; each time: {}",
                    shown(costs[region.index()])
                );
                pending.extend(members[region.index()].iter().rev().map(|&inner| (inner, depth + 1)));
            } else if self.graph[node.0].kind != Kind::Junction {
                let (side, reason) = self.decision(node, solution);
                _ = writeln!(text, "{indentation}{side:6} {name}: {reason}");
            }
        }
        text
    }

    /// The dependencies and the cut, for Graphviz.
    pub fn to_dot(&self, solution: &Solution) -> String {
        let (gates, mut text) = (self.gates(), String::from("digraph syncut {\n"));
        text += "  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\", fontsize=10];\n";
        for node in self.graph.node_indices().map(Node).skip(1) {
            let (colour, note) = match solution.side(node) {
                Side::Device => ("#cdeed3", String::new()),
                Side::Cut(reason) => ("#ffd591", format!("\\nread for {reason}")),
                Side::Host => ("#d9e6fa", String::new()),
            };
            let label = dot_escaped(&self.name(node, &gates));
            _ = writeln!(text, "  n{} [label=\"{label}{note}\", fillcolor=\"{colour}\"];", node.0.index());
        }
        for edge in self.graph.edge_references() {
            let look = if *edge.weight() == Dependency::Check { " [style=dashed]" } else { "" };
            _ = writeln!(text, "  n{} -> n{}{look};", edge.source().index(), edge.target().index());
        }
        text + "}\n"
    }

    pub(super) fn name(&self, node: Node, gates: &BTreeMap<Node, Region>) -> String {
        let label = self.annotations.as_ref().and_then(|all| all.labels.get(&node));
        let label = label.map(|label| label.replace(char::is_control, " "));
        let Some(region) = gates.get(&node) else {
            return label.unwrap_or_else(|| format!("{:?}", self.graph[node.0].kind).to_lowercase());
        };
        let label = label.map_or(String::new(), |label| format!(" `{label}`"));
        match self.regions[region.index()].repeats {
            Repeats::Once => format!("branch{label}"),
            Repeats::Times(trips) => format!("loop{label} of {trips} iterations"),
            Repeats::Unknown => format!("loop{label}"),
        }
    }

    fn decision(&self, node: Node, solution: &Solution) -> (&'static str, String) {
        let mut inputs = self.graph.neighbors_directed(node.0, petgraph::Direction::Incoming).map(Node);
        let is_inside = solution.side(self.gate(self.region_of(node))) != Side::Host;
        let (side, reason) = match solution.side(node) {
            Side::Cut(reason) => return ("read", format!("the host needs it for {reason}")),
            Side::Device if is_inside => ("device", "it moves with the code around it"),
            Side::Device if self.graph[node.0].kind == Kind::Read => ("device", "the host does not need it"),
            Side::Device => ("device", "it uses what stays on the device"),
            Side::Host if inputs.any(|input| solution.side(input) != Side::Host) => {
                ("host", "it uses what has been read")
            }
            Side::Host => ("host", "the host has all that it needs"),
        };
        (side, reason.into())
    }

    /// What a solution pays in each region.
    fn costs(&self, solution: &Solution) -> Vec<Cost> {
        let (network, mut costs) = (Network::of(self), vec![Cost::default(); self.regions.len()]);
        let holds = |state| match state {
            State::Computed(node) => solution.side(node) != Side::Host,
            State::Kept(node) => solution.side(node) == Side::Device,
            State::Moved(region) => {
                network.absorber(region).is_some_and(|gate| solution.side(gate) != Side::Host)
            }
            other => other == State::Always,
        };
        let read =
            self.graph.node_indices().map(Node).filter(|&node| matches!(solution.side(node), Side::Cut(_)));
        let paid = self.charges.iter().filter(|charge| holds(charge.when) && !holds(charge.unless));
        for (cost, region) in read
            .map(|node| (Cost::syncs(1), self.region_of(node)))
            .chain(paid.filter_map(|charge| charge.cost))
        {
            costs[region.index()] = costs[region.index()].plus(cost);
        }
        costs
    }
}

fn shown(Cost { sync_parts, launches, steps }: Cost) -> String {
    let counted = |count: i64, one, many| format!("{count} {}", if count == 1 { one } else { many });
    let steps = if steps == 0 { String::new() } else { format!(", {}", counted(steps, "step", "steps")) };
    format!(
        "{}, {}{steps}",
        counted(sync_parts / PARTS_OF_A_SYNC, "sync", "syncs"),
        counted(launches, "added launch", "added launches")
    )
}

/// One line of a quoted label. Graphviz gives a meaning to escapes and to entities there, and refuses long strings.
pub fn dot_escaped(text: &str) -> String {
    const LONGEST_LINE: usize = 200;
    let text: String = text.chars().take(LONGEST_LINE).collect();
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
