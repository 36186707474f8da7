//! Gives tunable sizes their values.

use std::collections::BTreeMap;

use syncut_ir::{Operator, SizeClass, SizeOp, interface};

use super::Lowering;
use crate::plan::{Atom, Kernel};

/// Values for a program's tunable sizes, by name, or as `function.name` for one function's alone. Other sizes
/// have their defaults.
pub type Tuning = BTreeMap<String, i64>;

fn default_size(class: &SizeClass) -> i64 {
    match class {
        SizeClass::ThreadBlock => 256,
        SizeClass::Grid => 1024,
        SizeClass::Tile => 16,
        SizeClass::RegisterTile => 4,
        // About as many points as it takes to keep a large card busy.
        SizeClass::Threshold(default, _) => default.unwrap_or(32 * 1024),
        SizeClass::Bespoke(_, default) => *default,
        SizeClass::SharedMemory | SizeClass::Registers | SizeClass::Cache => largest_size(class),
    }
}

/// Limits that every supported card meets, so that a plan does not depend on the card.
fn largest_size(class: &SizeClass) -> i64 {
    match class {
        SizeClass::ThreadBlock => 1024,
        SizeClass::Tile | SizeClass::RegisterTile => 32,
        SizeClass::SharedMemory => Kernel::SHARED_BYTES,
        SizeClass::Registers => 64 * 1024,
        SizeClass::Cache => 4 << 20,
        SizeClass::Grid | SizeClass::Threshold(..) | SizeClass::Bespoke(..) => i64::from(i32::MAX),
    }
}

impl Lowering<'_> {
    pub(super) fn size(&mut self, op: &SizeOp) -> Atom {
        let (tuning, function) = (self.tuning, self.function());
        let given = |name: &str| tuning.get(&interface::qualified_size(function, name)).or(tuning.get(name));
        let tuned =
            |name: &str, class| Atom::index(given(name).copied().unwrap_or_else(|| default_size(class)));
        match op {
            SizeOp::Get { name, class } => tuned(name, class),
            SizeOp::Max(class) => Atom::index(largest_size(class)),
            SizeOp::AtMost { name, class, value } => {
                self.binary(Operator::SLe, tuned(name, class), self.atom(*value))
            }
            SizeOp::User { name, default } => given(name).map_or(self.atom(*default), |&n| Atom::index(n)),
            SizeOp::Blocks { work, name, threads } => {
                let most = tuned(name, &SizeClass::Grid);
                let enough = self.divide_up(self.atom(*work), self.atom(*threads));
                let blocks = self.binary(Operator::SMin, enough, most);
                self.binary(Operator::SMax, blocks, Atom::ONE)
            }
        }
    }
}
