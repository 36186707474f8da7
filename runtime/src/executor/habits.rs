//! Has a region compiled again for its sizes, once it has been entered with the same ones for a while.

use std::time::{Duration, Instant};

use syncut_codegen::plan::{Plan, Reg, RegType, RegionId};
use syncut_ir::SideTable;

use super::Executor;
use crate::RunOptions;
use crate::device::{Device, Entry};

/// How long a region's constants must have held before it is compiled for them.
const LASTING: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Habits {
    is_forbidden: bool,
    /// Whether more runs with the same arguments are certain to follow.
    pub will_repeat: bool,
    /// For each region: the integers among its inputs that have been the same in all its visits, and since when. They
    /// only ever get fewer, so a region is compiled only a few times, however its sizes change.
    constants: SideTable<RegionId, (Vec<(Reg, u64)>, Instant)>,
}

impl Habits {
    pub fn new(options: &RunOptions) -> Self {
        Self { is_forbidden: options.repeatable || options.profile, ..Self::default() }
    }
}

impl<D: Device> Executor<D> {
    /// Notes that a region is entered with the registers as they are, whoever runs it.
    pub(super) fn note_inputs(&mut self, plan: &Plan, id: RegionId) {
        let (constants, since) = self.habits.constants.entry(id).or_insert_with(|| {
            let is_integer =
                |&reg: &Reg| matches!(plan.registers[reg], RegType::Scalar(ty) if ty.is_integer());
            // That one depends on the shape, which is not chosen yet.
            let integers = plan.regions[id]
                .inputs
                .iter()
                .copied()
                .filter(|&reg| reg != plan.regions[id].blocks)
                .filter(is_integer);
            (integers.map(|reg| (reg, self.registers.bits(reg.into()))).collect(), Instant::now())
        });
        let before = constants.len();
        constants.retain(|&(reg, bits)| self.registers.bits(reg.into()) == bits);
        if constants.len() < before {
            *since = Instant::now();
        }
    }

    /// Lets a visit use a specialised build. Those of a trial do not, so that it compares like with like.
    pub(super) fn specialise(&mut self, entry: &mut Entry) {
        let (constants, since) = &self.habits.constants[entry.region];
        let is_due = self.habits.will_repeat || since.elapsed() >= LASTING;
        if is_due && !constants.is_empty() && !self.habits.is_forbidden && self.trial.is_none() {
            entry.constants = Some(constants.clone());
            self.meter.specialise(entry);
        }
    }
}
