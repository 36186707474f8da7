//! Where a program waits for the device, and why.
//!
//! The sites come from the plan that a run would follow. The reasons come from the program as it was
//! written, and the two meet at the statements' positions in the IR text. This crate is an internal part of
//! `syncut`, which re-exports its items.

mod dot;
mod graph;
mod html;
mod json;
mod paths;
mod report;
mod texts;
mod wording;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use syncut_analysis::{BackEnd, Options, Reason, analyse_with};
use syncut_ir::{Origin, Position, Program, location};
use syncut_rewrite::{Stage, rewrite};
use syncut_runtime::{
    Control, DeviceLoop, Occurrence, Outcome, RunError, RunOptions, Site, SyncKind, Value, device_loops,
    sync_sites,
};

use graph::Graph;
use paths::{Path, Paths};
use texts::Texts;
use wording::Removal;

/// The syncs that remain in one entry point, and those that were removed. It displays in the manner of a
/// compiler's diagnostics.
#[derive(Clone, Debug)]
pub struct Explanation {
    entry: String,
    syncs: Vec<SyncSite>,
    /// The sites that only a run meets whose regions the host runs itself.
    fallback: Vec<SyncSite>,
    /// How many sites the program has as it is written, and how many of those are in loops.
    before: (usize, usize),
    removed: Vec<RemovedRead>,
    host_loops: Vec<(Origin, String)>,
    device_loops: Vec<DeviceLoop>,
    /// The optimised program and its options, from which those are worked out.
    subject: Arc<(Program, RunOptions)>,
    graph: Graph,
    texts: Texts,
}

/// A place where the host waits for the device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SyncSite {
    /// Its number, from 1. A [`syncut_runtime::Profile`] with the same options has the same numbers.
    pub id: usize,
    /// What the host waits for.
    pub kind: SyncKind,
    /// Where it is.
    pub origin: Origin,
    /// The loops on the host around it, from the outside in.
    pub loops: Vec<Origin>,
    /// Why the host waits, in words that may change.
    pub reason: String,
    /// What would remove it, if anything would.
    pub help: Vec<String>,
    /// The statements whose values it waits for.
    reads: Vec<Option<Position>>,
    is_conditional: bool,
    is_in_version: bool,
    /// One for each value that it waits for.
    paths: Vec<Path>,
}

#[derive(Clone, Debug)]
struct RemovedRead {
    origin: Origin,
    loop_depth: usize,
    how: Removal,
}

/// Says where the entry point that `run` names would wait for the device once the program is optimised, and
/// why. It is optimised for [`BackEnd::Syncut`], and nothing is run.
///
/// ```
/// # use {syncut_analysis::Options, syncut_explain::explain, syncut_ir::parse, syncut_runtime::RunOptions};
/// let program = parse(
///     r#"entry("main", {xs: []i64}, {i64}) entry_main (xs_1 : [2i64]i64) : {i64} = {
///          let {a_2 : i64} = xs_1[0i64]
///          let {b_3 : i64} = xs_1[1i64]
///          let {sum_4 : i64} = add64(a_2, b_3)
///          in {sum_4}
///        }"#,
/// )?;
/// let explanation = explain(&program, &Options::default(), &RunOptions::default())?;
/// let [sync] = explanation.syncs() else { panic!("{explanation}") };
/// assert_eq!((sync.origin.position.unwrap().line, sync.loops.len()), (4, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// In a program that was not parsed from one text, positions count in the text that it displays as.
///
/// # Errors
/// An unknown entry point or size, or a construct that the back end does not support.
pub fn explain(program: &Program, options: &Options, run: &RunOptions) -> Result<Explanation, RunError> {
    explain_for(BackEnd::Syncut, program, options, run)
}

/// [`explain`] for the program that Futhark's own back ends get. It is optimised for [`BackEnd::Any`], all its loops
/// stay on the host, and each read is a sync of its own. Of `run`, only the entry point and the tunable sizes count.
///
/// # Errors
/// As for [`explain`].
pub fn explain_portable(
    program: &Program,
    options: &Options,
    run: &RunOptions,
) -> Result<Explanation, RunError> {
    let mut as_written = RunOptions::default();
    (as_written.entry, as_written.params) = (run.entry.clone(), run.params.clone());
    as_written.control = Control::AsWritten;
    explain_for(BackEnd::Any, program, options, &as_written)
}

fn explain_for(
    back_end: BackEnd,
    program: &Program,
    options: &Options,
    run: &RunOptions,
) -> Result<Explanation, RunError> {
    let own_text = (!location::has_distinct_positions(program)).then(|| program.to_string());
    let reparsed = own_text.as_deref().map(syncut_ir::parse).transpose()?;
    let program = location::with_inferred_sources(reparsed.as_ref().unwrap_or(program));
    let mut options = *options;
    options.back_end = back_end;
    let table = analyse_with(&program, &options);
    let optimised = rewrite(&program, &table, options.back_end, Stage::Safeguard);
    let sites_under = |program: &Program, control| {
        let mut run = run.clone();
        run.control = control;
        sync_sites(program, &run)
    };

    let (sites, obstacles) = sites_under(&optimised, run.control)?;
    let has_regions = matches!(run.control, Control::Auto | Control::Device);
    let (with_regions, obstacles) = if has_regions || back_end == BackEnd::Any {
        (sites.clone(), obstacles)
    } else {
        sites_under(&optimised, Control::Device)?
    };
    let as_written = sites_under(&program, Control::AsWritten)?.0;

    let graph = Graph::of(&program, &table, &run.entry);
    let (paths, despite_regions) = (Paths::of(&graph), reads(&with_regions, Occurrence::Planned));
    let describe = |site: &Site| {
        let paths = paths.to_uses(site);
        let region_would_help = !has_regions
            && !site.loops.is_empty()
            && site.kind == SyncKind::Read
            && site.reads.iter().all(|read| !despite_regions.contains(&read.position));
        SyncSite {
            id: site.id,
            kind: site.kind,
            origin: site.origin.clone(),
            loops: site.loops.clone(),
            reason: wording::reason(site.kind, &paths),
            help: wording::help(site, &paths, region_would_help),
            reads: site.reads.iter().map(|read| read.position).collect(),
            is_conditional: site.is_conditional,
            is_in_version: graph.in_versions.contains(&site.origin.position),
            paths,
        }
    };
    let [syncs, fallback] = [Occurrence::Planned, Occurrence::Fallback]
        .map(|when| those(&sites, when).map(describe).collect::<Vec<_>>());

    let mut host_loops: Vec<_> =
        obstacles.into_iter().map(|stayed| (stayed.origin, stayed.reason.to_string())).collect();
    let mut listed: HashSet<_> = host_loops.iter().map(|(origin, _)| origin.position).collect();
    let around_syncs =
        syncs.iter().flat_map(|sync| &sync.loops).filter(|origin| listed.insert(origin.position));
    host_loops.extend(around_syncs.map(|origin| (origin.clone(), wording::host_loop(has_regions))));

    let before = || those(&as_written, Occurrence::Planned);
    Ok(Explanation {
        entry: run.entry.clone(),
        before: (before().count(), before().filter(|site| !site.loops.is_empty()).count()),
        removed: removed_reads(&as_written, &sites, &graph),
        syncs,
        fallback,
        host_loops,
        device_loops: if has_regions { device_loops(&optimised, run, None)? } else { Vec::new() },
        subject: Arc::new((optimised, run.clone())),
        graph,
        texts: Texts::new(own_text),
    })
}

fn those(sites: &[Site], when: Occurrence) -> impl Iterator<Item = &Site> {
    sites.iter().filter(move |site| site.occurrence == when)
}

fn reads(sites: &[Site], when: Occurrence) -> HashSet<Option<Position>> {
    those(sites, when).flat_map(|site| &site.reads).map(|read| read.position).collect()
}

fn removed_reads(as_written: &[Site], sites: &[Site], graph: &Graph) -> Vec<RemovedRead> {
    let [remaining, in_regions] = [Occurrence::Planned, Occurrence::Fallback].map(|when| reads(sites, when));
    // These are waited for too, by a sync that a later read causes.
    let carried = reads(sites, Occurrence::Never);
    let reasons: HashMap<_, _> =
        graph.statements.iter().map(|(at, decision)| (at.position, decision.reason)).collect();
    let removed = those(as_written, Occurrence::Planned).filter(|site| site.kind == SyncKind::Read);
    let describe = |site: &Site| {
        let at = site.origin.position;
        let how = match reasons.get(&at) {
            _ if remaining.contains(&at) => return None,
            _ if in_regions.contains(&at) => Removal::InRegion,
            _ if carried.contains(&at) => return None,
            _ if graph.known_reads.contains(&at) => Removal::Known,
            Some(Reason::DelayedRead | Reason::Attribute) => Removal::StaysOnDevice,
            Some(Reason::InsideMovedParent) | None => Removal::MovedWithParent,
            Some(_) => Removal::Unused,
        };
        Some(RemovedRead { origin: site.origin.clone(), loop_depth: site.loops.len(), how })
    };
    removed.filter_map(describe).collect()
}

impl Explanation {
    /// The places where a run waits if the device runs every region that it may, the costliest first.
    pub fn syncs(&self) -> &[SyncSite] {
        &self.syncs
    }

    /// The further places where a run waits if its sizes or its card leave a region to the host.
    pub fn fallback_syncs(&self) -> &[SyncSite] {
        &self.fallback
    }

    /// Keeps only the places where one run has waited, and the loops that it left on the host. The run must have
    /// had the same options, and [`RunOptions::profile`]; without that, this changes nothing.
    #[must_use]
    pub fn of_run(mut self, outcome: &Outcome) -> Self {
        let Some(profile) = &outcome.profile else { return self };
        let met: HashSet<_> = profile.sites.iter().map(|site| site.id).collect();
        self.syncs.append(&mut self.fallback);
        self.syncs.retain(|sync| met.contains(&sync.id));
        self.syncs.sort_by_key(|sync| std::cmp::Reverse(sync.loops.len()));
        let reads: HashSet<_> = self.syncs.iter().flat_map(|sync| &sync.reads).collect();
        self.removed.retain(|read| !reads.contains(&read.origin.position));
        for stayed in &outcome.host_loops {
            if self.host_loops.iter().all(|(origin, _)| origin.position != stayed.origin.position) {
                self.host_loops.push((stayed.origin.clone(), stayed.reason.to_string()));
            }
        }
        self
    }

    /// Says what stays on the chip with these arguments, and not with sizes that are made up.
    ///
    /// # Errors
    /// As for [`explain`].
    pub fn with_arguments(self, args: &[Value]) -> Result<Self, RunError> {
        Ok(Self { device_loops: device_loops(&self.subject.0, &self.subject.1, Some(args))?, ..self })
    }

    /// Gives it the texts to quote: the IR that the program was parsed from, with its name, and each source
    /// file that `read_source` finds under the name that the IR has for it.
    #[must_use]
    pub fn quoting(
        mut self,
        ir_name: &str,
        ir: &str,
        read_source: impl FnMut(&str) -> Option<String>,
    ) -> Self {
        let origins = self.graph.statements.iter().map(|(origin, _)| origin);
        self.texts.add(ir_name, ir, origins, read_source);
        self
    }

    /// What it displays as, with a terminal's colours.
    pub fn to_ansi(&self) -> String {
        report::render(self, &annotate_snippets::Renderer::styled())
    }

    /// All of it as JSON, in a format that has a version.
    pub fn to_json(&self) -> String {
        json::document(self)
    }

    /// The graph of the scalars that come from the device, with its cut, for Graphviz.
    pub fn to_dot(&self) -> String {
        dot::Dot(self).to_string()
    }

    /// One self-contained page, with the code beside the graph.
    pub fn to_html(&self) -> String {
        html::page(self)
    }
}

impl std::fmt::Display for Explanation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&report::render(self, &annotate_snippets::Renderer::plain()))
    }
}
