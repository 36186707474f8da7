//! Predicts how long a GPU would take. The host and the device each have a clock, and meet at every wait.

use std::time::Duration;

use syncut_codegen::cost::Work;
use syncut_codegen::cuda::loss_in_region;
use syncut_codegen::plan::{Kernel, Plan, Schedule, Shape};

use crate::MachineProfile;
use crate::device::Registers;

/// In nanoseconds.
pub(in crate::cpu) struct Clock {
    machine: MachineProfile,
    host: f64,
    device: f64,
    /// When the last transfer will have started, and what waiting for it adds.
    transfer: Option<(f64, f64)>,
    /// The shape of the dynamic region that the executor is standing in for.
    region: Option<Shape>,
}

impl Clock {
    pub fn new(machine: MachineProfile) -> Self {
        Self { machine, host: 0.0, device: 0.0, transfer: None, region: None }
    }

    pub fn now(&self) -> Duration {
        Duration::try_from_secs_f64(self.host * 1e-9).unwrap_or(Duration::MAX)
    }

    /// A small kernel is done well before the host has launched the next.
    fn small_kernel(&self) -> f64 {
        self.machine.launch / 2.0
    }

    pub fn set_region(&mut self, shape: Option<Shape>) {
        self.region = None;
        if shape.is_some() {
            self.launch()
        } else {
            self.wait(true)
        }
        self.region = shape;
    }

    pub fn launch(&mut self) {
        if let Some(shape) = self.region {
            return self.device += self.machine.phase(shape) + self.machine.dynamic_phase();
        }
        self.host += self.machine.launch;
        self.device = self.device.max(self.host);
    }

    /// A kernel runs: by itself, or in a region of this shape.
    pub fn kernel<B>(
        &mut self,
        kernel: &Kernel,
        plan: &Plan,
        registers: &Registers<B>,
        shape: Option<Shape>,
    ) {
        let (shape, (points, work)) =
            (shape.or(self.region), Work::of_launch(kernel, plan, |size| registers.size(size)));
        let work = self.machine.kernel((points, work));
        let combines = matches!(kernel.schedule, Schedule::Reduce(_) | Schedule::Scan(_));
        self.device += work
            * (1.0 + shape.map_or(0.0, |shape| loss_in_region(plan, kernel, points)[shape as usize]))
            + match shape {
                Some(shape) if shape != Shape::Graph => 0.0,
                _ if combines => self.machine.reduction,
                Some(_) => self.machine.graph_phase,
                None => self.small_kernel(),
            };
    }

    pub fn barrier(&mut self, shape: Shape) {
        self.device += if shape == Shape::Graph { 0.0 } else { self.machine.phase(shape) };
    }

    pub fn fetch(&mut self, elements: usize) {
        self.device = self.device.max(self.host);
        let MachineProfile { read, batched_read, launch, .. } = self.machine;
        self.transfer = Some((self.device, if elements > 1 { launch + batched_read } else { read }));
    }

    /// The price of a read was measured after a small kernel, whose time it includes.
    pub fn wait(&mut self, everything: bool) {
        let (started, price) = self.transfer.take().unwrap_or((self.device, self.machine.read));
        let ready = if everything { self.device } else { started };
        if self.region.is_none() {
            self.host = self.host.max(ready + (price - self.small_kernel()).max(0.0));
        }
    }
}
