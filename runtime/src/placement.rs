//! Where each loop that launches or reads will run, as far as that is known before a run.

use std::collections::BTreeMap;
use std::fmt;

use syncut_codegen::plan::{Form, HostOp, HostReason, ops};
use syncut_codegen::{Control, Target};
use syncut_ir::{Origin, Program};

use crate::eligibility::LoopOptions;
use crate::error::RunError;
use crate::options::RunOptions;
use crate::planning::{Scope, plan};

/// Where a loop runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// In a region.
    Device,
    /// In a region of the form that the options ask for.
    DeviceAs(Form),
    /// In a region, unless the sizes of a run make the host faster.
    DeviceIfFaster,
    /// On the host, for a reason of its own.
    Host(HostReason),
    /// On the host, since [`RunOptions::control`] keeps it there.
    HostByControl,
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device => f.write_str("on the device"),
            Self::DeviceAs(Form::Graph) => f.write_str("on the device, as a graph"),
            Self::DeviceAs(_) => f.write_str("on the device, as a persistent kernel"),
            Self::DeviceIfFaster => f.write_str("on the device, unless the sizes make the host faster"),
            Self::Host(reason) => write!(f, "on the host: {reason}"),
            Self::HostByControl => f.write_str("on the host: the options keep control there"),
        }
    }
}

/// Each loop of an entry point, as it is written, that launches kernels or reads from the device; and where it runs.
/// A function that calls itself last is such a loop, at the place of that call.
///
/// # Errors
/// An unknown entry point or size, or a construct that is not supported.
pub fn loop_placements(
    program: &Program,
    options: &RunOptions,
) -> Result<Vec<(Origin, Placement)>, RunError> {
    // Regions are what finds the loops, even if none is to be used.
    let with_regions = RunOptions { control: Control::Device, ..options.clone() };
    let (plan, _) = plan(program, &with_regions, Scope::Named, Target::PORTABLE)?;
    let (loop_options, mut placements) = (LoopOptions::new(options), BTreeMap::new());
    for op in plan.host_code().flat_map(|code| ops(code)) {
        let HostOp::Region { region, .. } = *op else { continue };
        let region = &plan.regions[region];
        let placement = match (loop_options.setting(&plan, region), loop_options.refusal(&plan, region)) {
            (None, _) if !matches!(options.control, Control::Auto | Control::Device) => {
                Placement::HostByControl
            }
            (_, Some(reason)) => Placement::Host(reason),
            (Some((Control::Auto, _)), _) => Placement::DeviceIfFaster,
            (Some((_, Some(form))), _) => Placement::DeviceAs(form),
            _ => Placement::Device,
        };
        // A loop that one region leaves to the host may still have a smaller region of its own.
        for &id in &region.loops {
            let known = placements.entry(id).or_insert_with(|| placement.clone());
            if let Placement::Host(_) | Placement::HostByControl = known {
                *known = placement.clone();
            }
        }
    }
    let in_regions = placements.into_iter().map(|(id, placement)| (plan.loops[id].origin.clone(), placement));
    let on_host = plan.host_loops.iter().map(|own| (own.origin.clone(), Placement::Host(own.reason.clone())));
    let mut all: Vec<_> = in_regions.chain(on_host).collect();
    all.sort_by_key(|(origin, _)| origin.position);
    Ok(all)
}
