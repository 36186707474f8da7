//! Starts a loop's next iteration before its condition has arrived.

use syncut_codegen::plan::{Atom, Foresight, HostOp, Instr, Plan, slot};

use super::Executor;
use crate::device::Device;
use crate::error::RunResult;
use crate::meter::Tracer;

/// Every so many iterations start in the plain way, so that native code or a region can take the loop over there.
pub(super) const PLAIN_EVERY: i64 = 32;

/// A loop's foresight, and its position in the body.
pub(super) fn foresight(body: &[Instr<HostOp>]) -> Option<(usize, &Foresight)> {
    body.iter().enumerate().find_map(|(at, instr)| {
        if let HostOp::Foresee(own) = instr.op()? { Some((at, &**own)) } else { None }
    })
}

impl<D: Device> Executor<D> {
    /// Runs an iteration from the instruction at `start`, and the prefix of the next if there is one.
    pub(super) fn iteration_ahead(
        &mut self,
        plan: &Plan,
        (condition, body): (Atom, &[Instr<HostOp>]),
        (at, Foresight { flag, test, prefix, wait, written }): (usize, &Foresight),
        start: usize,
        trace: Tracer<'_>,
    ) -> RunResult<()> {
        self.block(plan, &body[start..at], trace)?;
        let quiet = self.meter.backlog_after_transfers();
        self.block(plan, test, trace)?;
        self.meter.counts.speculative += 1;
        let launches = self.meter.counts.launches;
        self.block(plan, &body[at..*wait], trace)?;
        let backlog =
            if self.meter.counts.launches == launches { quiet } else { self.meter.backlog_after_transfers() };

        let registers = || written.iter().map(|&reg| reg.into());
        let (own, before) = (self.get_all(registers()), self.meter.counts.launches);
        self.meter.only_if = self.registers.buffers[slot(*flag)].take();
        // A check or an allocation that fails there only counts if the loop goes on.
        let outcome = self.block(plan, &body[..*prefix], trace);
        self.meter.only_if = None;
        let (next, ahead) = (self.get_all(registers()), self.meter.counts.launches - before);
        self.put_all(written, own);

        self.block(plan, &body[*wait..], trace)?;
        if self.registers.bits(condition) == 0 {
            self.meter.counts.speculative += ahead;
            return self.meter.forget_launches(backlog, trace);
        }
        self.put_all(written, next);
        outcome
    }
}
