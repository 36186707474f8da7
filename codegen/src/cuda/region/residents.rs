//! Writes what keeps a phase's arrays on the chip.

use super::writer::RegionWriter;
use crate::cuda::device::declare;
use crate::cuda::routes::Routes;
use crate::plan::{Deal, DeviceOp, Distribution, Home, Phase, PhaseId, Plan, Readers, Schedule, slot};

pub(super) fn routes(plan: &Plan, phase: &Phase) -> Routes {
    let mut routes = Routes::default();
    for &(buffer, home) in &phase.residents {
        match home {
            Home::Owners => _ = routes.places.insert(buffer, "own_element".into()),
            Home::Mirrors(readers @ Readers(blocks)) if readers != Readers::OWN => {
                routes.stores.insert(buffer, format!("mirror<{blocks}u>"));
            }
            _ => {}
        }
    }
    if let Some(held) = &phase.held {
        let fields: String = held
            .loads
            .iter()
            .enumerate()
            .map(|(at, &reg)| format!(" {} v{at};", plan.registers[reg]))
            .collect();
        (routes.member, routes.held) = (format!("struct Held {{{fields} }} held;"), held.loads.clone());
    }
    routes
}

fn dealer(Deal { rounds, lanes, each, run }: Deal) -> String {
    format!("Deal<{rounds}, {lanes}, {each}, {run}>")
}

/// The statement that runs a phase whose points are dealt out. `post` is where a deferred reduction leaves its totals.
pub(super) fn step(plan: &Plan, (id, phase): (PhaseId, &Phase), post: &str) -> Option<String> {
    let (deal, held) =
        (dealer(phase.deal?), phase.held.as_ref().map_or("nullptr".into(), |_| format!("held{}", slot(id))));
    Some(match (&plan.kernels[phase.kernel].schedule, phase.distribution) {
        (Schedule::Threads { .. }, _) => format!("deal_threads<{deal}>(k, {held});"),
        (_, Distribution::Deferred) => {
            format!("post_total(k, {post}, fold_dealt_points<{deal}>(k, {held}));")
        }
        _ => format!("deal_segments<{deal}>(k, {held});"),
    })
}

impl RegionWriter<'_> {
    pub(super) fn declare_held(&mut self) {
        for (id, phase) in self.region.phases.iter().filter(|(_, phase)| phase.held.is_some()) {
            let slots = phase.deal.map_or(0, |deal| deal.rounds * deal.each);
            self.out.line(&format!("{}_code::Held held{}[{slots}];", self.phases[id].turn.name, slot(id)));
        }
    }

    pub(super) fn hold(&mut self, id: PhaseId) {
        let (phase, out) = (&self.region.phases[id], &mut self.out);
        let (Some(held), Some(deal)) = (&phase.held, phase.deal) else {
            unreachable!("the phase holds something")
        };
        let indices = match &self.plan.kernels[phase.kernel].schedule {
            Schedule::Threads { index, .. } | Schedule::Blocks { index, .. } => {
                vec![(*index, "outer".into())]
            }
            Schedule::Reduce(parts) | Schedule::Scan(parts)
                if phase.distribution == Distribution::Deferred =>
            {
                vec![
                    (parts.segment, "0".into()),
                    (parts.position, "outer".into()),
                    (parts.flat, "outer".into()),
                ]
            }
            Schedule::Reduce(parts) | Schedule::Scan(parts) => {
                let flat: String = format!("outer * {} + inner", out.atom(parts.length));
                vec![(parts.segment, "outer".into()), (parts.position, "inner".into()), (parts.flat, flat)]
            }
        };
        out.open(&format!("{}::for_slots([&](int slot, i64 outer, i64 inner) {{", dealer(deal)));
        for (reg, value) in indices {
            let line = format!("const i64 {} = {value};", out.reg(reg));
            out.line(&line);
        }
        declare(out, &held.code.body, &[], false);
        out.statements(&held.code.body, &|out, op| match *op {
            DeviceOp::Load { dst, buffer, position } => out.load(dst, buffer, position),
            _ => unreachable!("it only loads"),
        });
        let values = Vec::from_iter(held.code.results.iter().map(|&value| out.atom(value))).join(", ");
        out.line(&format!("held{}[slot] = {{{values}}};", slot(id)));
        out.close("});");
    }
}
