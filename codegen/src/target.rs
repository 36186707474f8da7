//! What lowering and the passes know of the card.

/// The properties of a card. Counts and sizes are `i64`, as they are in a plan.
///
/// A plan is right on any card whose limits are at least these. The other properties only affect its speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// Whether neighbouring points run in step, and are quickest on neighbouring elements. A CPU runs them one after
    /// another, so each is quickest on a row of its own.
    pub is_gpu: bool,
    /// The multiprocessors.
    pub multiprocessors: i64,
    /// The threads that one multiprocessor holds at a time.
    pub threads_per_multiprocessor: i64,
    /// A limit: the threads in a block.
    pub block_threads: i64,
    /// A limit: the shared memory that a block gets without asking for more.
    pub shared_bytes: i64,
    /// A limit: the shared memory that a block can ask for.
    pub chip_bytes: i64,
    /// A limit: the registers of all the threads of a block.
    pub block_registers: i64,
    /// A limit: the size of a kernel's parameters.
    pub parameter_bytes: i64,
    /// The size of the last cache before device memory.
    pub cache_bytes: i64,
}

impl Target {
    /// The threads in a warp, on every card that CUDA runs on.
    pub const WARP: u32 = 32;

    /// A large card, with the limits that every supported one meets. It stands in where no card is at hand.
    pub const PORTABLE: Self = Self {
        is_gpu: true,
        multiprocessors: 128,
        threads_per_multiprocessor: 2048,
        block_threads: 1024,
        shared_bytes: 48 * 1024,
        chip_bytes: 64 * 1024,
        block_registers: 64 * 1024,
        parameter_bytes: 4096,
        cache_bytes: 4 << 20,
    };

    /// A CPU, each of whose cores stands for a multiprocessor and has a cache in place of shared memory.
    pub const fn cpu(cores: i64) -> Self {
        Self { is_gpu: false, multiprocessors: cores, shared_bytes: 256 * 1024, ..Self::PORTABLE }
    }

    /// The threads that the whole card holds at a time.
    pub const fn resident_threads(&self) -> i64 {
        self.multiprocessors * self.threads_per_multiprocessor
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::PORTABLE
    }
}
