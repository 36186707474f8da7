//! Whether a region or XLA's separate kernels are expected to run a loop sooner. All times are in microseconds, and are about
//! those of an H100. Only their ratios matter.

/// What XLA takes for a kernel or a call of a library, and for a decision on the host.
const LAUNCH: f64 = 2.5;
const SYNC: f64 = 10.0;
/// What a region takes for a phase on the whole card, and to be started.
const PHASE: f64 = 1.2;
const START: f64 = 10.0;
/// A region loads both operands of each product, unless the matrices are so large that XLA is faster in any case.
const PRODUCTS_PER_MICROSECOND: f64 = 1e6;
const BYTES_PER_MICROSECOND: f64 = 2.5e6;
/// The share of the time for memory that a region may lose, since all its phases have the same threads and registers.
const LOSS: f64 = 0.1;

/// What a program asks for, counting a loop of unknown length as a few dozen iterations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    /// What XLA spends on starting work, and what a region does.
    xla_overhead: f64,
    own_overhead: f64,
    /// What a region loses on products and comparisons that XLA's libraries do better, and on memory.
    on_products: f64,
    on_memory: f64,
}

impl Effort {
    pub(crate) fn kernel(&mut self, times: f64, phases: f64, products: f64, bytes: f64) {
        let memory = bytes / BYTES_PER_MICROSECOND;
        self.xla_overhead += times * LAUNCH;
        self.own_overhead += times * phases * PHASE;
        self.on_products += times * (products / PRODUCTS_PER_MICROSECOND - memory).max(0.0);
        self.on_memory += times * LOSS * memory;
    }

    pub(crate) fn decision(&mut self, times: f64) {
        self.xla_overhead += times * SYNC;
    }

    /// Why XLA is expected to be faster, if it is.
    pub fn objection(&self) -> Option<&'static str> {
        let saved = self.xla_overhead - self.own_overhead - START;
        (saved < self.on_products + self.on_memory).then_some(match () {
            () if saved <= 0.0 => "it is too short to pay for starting a region",
            () if self.on_products > self.on_memory => "XLA is faster at its large products or sorts",
            () => "its arrays are so large that launches and syncs do not matter",
        })
    }
}
