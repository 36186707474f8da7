//! What the host has asked of the device and not waited for. This alone decides whether a step must wait,
//! both in a run and when sync sites are found ahead of one.

use crate::plan::Kernel;

/// The kinds of work that are outstanding.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Backlog {
    outstanding: Work,
    /// The part of that which came after the last transfer.
    after_transfers: Work,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Work {
    any: bool,
    may_fail: bool,
    may_trace: bool,
}

impl Backlog {
    /// Notes a launch.
    pub fn launch(&mut self, kernel: &Kernel) {
        for work in [&mut self.outstanding, &mut self.after_transfers] {
            *work = Work {
                any: true,
                may_fail: work.may_fail || kernel.effects.may_fail,
                may_trace: work.may_trace || kernel.effects.traces,
            };
        }
    }

    /// A region may do anything.
    pub fn start_region(&mut self) {
        let work = Work { any: true, may_fail: true, may_trace: true };
        (self.outstanding, self.after_transfers) = (work, work);
    }

    /// Notes a copy on the device.
    pub fn copy(&mut self) {
        (self.outstanding.any, self.after_transfers.any) = (true, true);
    }

    /// Notes a transfer to the host.
    pub fn transfer(&mut self) {
        (self.outstanding.any, self.after_transfers) = (true, Work::default());
    }

    /// After a wait for everything, or only for the transfers.
    pub fn wait(&mut self, everything: bool) {
        self.after_transfers = if everything { Work::default() } else { self.after_transfers };
        self.outstanding = self.after_transfers;
    }

    /// Whether a wait for the transfers is one for everything. Traces can only be taken from an idle device.
    pub fn transfers_take_everything(self) -> bool {
        self.outstanding.may_trace || !self.after_transfers.any
    }

    /// Whether anything is outstanding.
    pub fn is_busy(self) -> bool {
        self.outstanding.any
    }

    /// Whether some of that may fail.
    pub fn may_fail(self) -> bool {
        self.outstanding.may_fail
    }

    /// Whether some of it may fail or print.
    pub fn may_report(self) -> bool {
        self.outstanding.may_fail || self.outstanding.may_trace
    }
}
