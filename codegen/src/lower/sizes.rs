//! Gives tunable sizes their values.

use syncut_ir::{Operator, SizeClass, SizeOp, interface};

use super::scope::Scope;
use crate::build::{Builder, Level};
use crate::plan::{Atom, Threshold};
use crate::target::Target;

/// These do not depend on the card, so that a tuning file means the same on all.
fn default_size(class: &SizeClass, target: &Target) -> i64 {
    match class {
        SizeClass::ThreadBlock => 256,
        SizeClass::Grid => 1024,
        SizeClass::Tile => 16,
        SizeClass::RegisterTile => 4,
        // About as many points as it takes to keep a large card busy, or a large CPU.
        SizeClass::Threshold(default, _) => default.unwrap_or(if target.is_gpu { 32 * 1024 } else { 128 }),
        SizeClass::Bespoke(_, default) => *default,
        SizeClass::SharedMemory | SizeClass::Registers | SizeClass::Cache => largest_size(class, target),
    }
}

fn largest_size(class: &SizeClass, target: &Target) -> i64 {
    match class {
        SizeClass::ThreadBlock => target.block_threads,
        // A square tile has a thread for each element.
        SizeClass::Tile | SizeClass::RegisterTile => target.block_threads.isqrt(),
        SizeClass::SharedMemory => target.shared_bytes,
        SizeClass::Registers => target.block_registers,
        SizeClass::Cache => target.cache_bytes,
        SizeClass::Grid | SizeClass::Threshold(..) | SizeClass::Bespoke(..) => i64::from(i32::MAX),
    }
}

pub(super) fn lower(b: &mut Builder, s: &Scope<'_>, op: &SizeOp) -> Atom {
    let (tuning, target) = (s.lowering.tuning, b.plan.target);
    let given =
        |name: &str| tuning.get(&interface::qualified_size(s.function, name)).or(tuning.get(name)).copied();
    let tuned = |name: &str, class| Atom::index(given(name).unwrap_or_else(|| default_size(class, &target)));
    match op {
        SizeOp::Get { name, class } => tuned(name, class),
        SizeOp::Max(class) => Atom::index(largest_size(class, &target)),
        SizeOp::AtMost { name, class, value } => {
            // A constant size settles the matter now, so that the other versions need not be compiled.
            let size = s.atom(*value);
            let least = if given(name).is_none() && size.known().is_none() && b.level() == Level::Host {
                threshold(b, interface::qualified_size(s.function, name), default_size(class, &target), false)
            } else {
                tuned(name, class)
            };
            b.binary(Operator::SLe, least, size)
        }
        SizeOp::User { name, default } => given(name).map_or(s.atom(*default), Atom::index),
        SizeOp::Blocks { work, name, threads } => {
            let enough = b.divide_up(s.atom(*work), s.atom(*threads));
            let blocks = b.binary(Operator::SMin, enough, tuned(name, &SizeClass::Grid));
            b.binary(Operator::SMax, blocks, Atom::ONE)
        }
    }
}

/// The register of a threshold that the runtime may change.
pub(super) fn threshold(b: &mut Builder, name: String, default: i64, depends_on_data: bool) -> Atom {
    if let Some(known) = b.plan.thresholds.iter().find(|known| known.name == name) {
        return known.reg.into();
    }
    let reg = b.index_reg();
    b.plan.thresholds.push(Threshold { name, reg, default, keeps_bits: depends_on_data, depends_on_data });
    reg.into()
}
