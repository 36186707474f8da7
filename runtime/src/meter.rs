//! Counts launches and syncs. The executor reaches its device only through the meter.

use std::rc::Rc;

use syncut_codegen::plan::{KernelId, Plan};
use syncut_ir::PrimType;

use crate::device::{Device, Fetch, Registers};
use crate::error::{Failure, Ran, RunError};

/// What one run asked of the device, from its arguments being there until its work was done and its
/// scalar results were on the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// How often the host waited for the device, for any reason.
    pub syncs: u64,
    /// How many scalars and traced arrays the host fetched.
    pub reads: u64,
    /// How many kernels were launched, copies and fills included.
    pub launches: u64,
}

/// Takes each line that the program traces.
pub(crate) type Tracer<'a> = &'a mut dyn FnMut(&str);

pub(crate) struct Meter<D> {
    device: D,
    plan: Rc<Plan>,
    pub counts: Counts,
    /// Whether anything was launched since the last wait.
    is_busy: bool,
    /// Whether any of that may fail, or print.
    may_report: bool,
}

impl<D: Device> Meter<D> {
    pub fn new(device: D, plan: Rc<Plan>) -> Self {
        Self { device, plan, counts: Counts::default(), is_busy: false, may_report: false }
    }

    pub fn allocate(&mut self, element: PrimType, count: u64, unspecified: bool) -> Ran<D::Buffer> {
        self.device.allocate(element, count, unspecified)
    }

    pub fn upload(&mut self, element: PrimType, bytes: &[u8]) -> Ran<D::Buffer> {
        self.counts.syncs += 1;
        self.device.upload(element, bytes)
    }

    pub fn launch(&mut self, id: KernelId, registers: &Registers<D::Buffer>) -> Ran<()> {
        if self.device.launch(id, registers, self.may_report)? {
            let kernel = &self.plan.kernels[id];
            self.counts.launches += 1;
            self.is_busy = true;
            self.may_report |= kernel.may_fail || kernel.traces;
        }
        Ok(())
    }

    pub fn read(&mut self, fetch: Fetch<'_, D::Buffer>, trace: Tracer<'_>) -> Ran<()> {
        self.counts.reads += 1;
        self.wait(Some(fetch), trace)
    }

    /// Waits for whatever is still running.
    pub fn finish(&mut self, trace: Tracer<'_>) -> Ran<()> {
        if self.is_busy { self.wait(None, trace) } else { Ok(()) }
    }

    /// Waits only if a kernel may have something to report, which must come before what the host will.
    pub fn catch_up(&mut self, trace: Tracer<'_>) -> Ran<()> {
        if self.may_report { self.wait(None, trace) } else { Ok(()) }
    }

    /// Reports a failure that is already known. Until there is one, this costs no wait.
    pub fn stop_if_failed(&mut self, trace: Tracer<'_>) -> Ran<()> {
        if self.may_report && self.device.has_failed() { self.wait(None, trace) } else { Ok(()) }
    }

    fn wait(&mut self, fetch: Option<Fetch<'_, D::Buffer>>, trace: Tracer<'_>) -> Ran<()> {
        self.counts.syncs += 1;
        (self.is_busy, self.may_report) = (false, false);
        let report = self.device.wait(fetch)?;
        report
            .traces
            .iter()
            .for_each(|&(message, value)| trace(&self.plan.messages[message].render(&[value])));
        if report.traces_were_lost {
            trace("(kernels traced more values than are kept between two syncs)");
        }
        let Some((message, values)) = report.failure else { return Ok(()) };
        let message = &self.plan.messages[message];
        Err(RunError::Failed(Failure { message: message.render(&values), origin: message.origin.clone() }))
    }
}
