//! What the executor needs from a device.

use syncut_codegen::plan::{Atom, KernelId, MessageId, Reg, slot};
use syncut_ir::PrimType;

use crate::error::Ran;

/// A device that runs the kernels of one plan, in the order in which they are launched.
pub(crate) trait Device {
    /// A handle on device memory, which goes back to the device's pool with the last clone.
    /// Only the device can see what is in it.
    type Buffer: Clone;

    fn allocate(&mut self, element: PrimType, count: u64, unspecified: bool) -> Ran<Self::Buffer>;

    /// A buffer with these elements, in their little-endian form. This waits.
    fn upload(&mut self, element: PrimType, bytes: &[u8]) -> Ran<Self::Buffer>;

    /// Starts a kernel, and says whether there was anything to do. This does not wait. If
    /// `may_be_cancelled`, the kernel must do nothing after a failure that has not been reported.
    fn launch(
        &mut self,
        kernel: KernelId,
        registers: &Registers<Self::Buffer>,
        may_be_cancelled: bool,
    ) -> Ran<bool>;

    /// Waits for all that was launched, and fetches some elements unless a kernel has failed.
    fn wait(&mut self, fetch: Option<Fetch<'_, Self::Buffer>>) -> Ran<Report>;

    /// Whether a kernel is known to have failed. This neither waits nor asks the device.
    fn has_failed(&self) -> bool;
}

/// Elements that the host wants.
pub(crate) struct Fetch<'a, Buffer> {
    pub buffer: &'a Buffer,
    pub element: PrimType,
    pub position: i64,
    /// Takes the elements' little-endian form, and so says how many are wanted.
    pub into: &'a mut [u8],
}

/// What kernels have had to say since the last wait.
#[derive(Default)]
pub(crate) struct Report {
    pub traces: Vec<(MessageId, u64)>,
    /// Whether there were more traces than the device could keep.
    pub traces_were_lost: bool,
    pub failure: Option<(MessageId, Vec<u64>)>,
}

/// The host's registers.
pub(crate) struct Registers<Buffer> {
    pub scalars: Vec<u64>,
    pub buffers: Vec<Option<Buffer>>,
}

impl<Buffer> Registers<Buffer> {
    pub fn bits(&self, atom: Atom) -> u64 {
        match atom {
            Atom::Reg(reg) => self.scalars[slot(reg)],
            Atom::Const(value) => value.bits(),
        }
    }

    pub fn index(&self, atom: Atom) -> i64 {
        self.bits(atom) as i64
    }

    /// A size, where a negative one counts as zero.
    pub fn size(&self, atom: Atom) -> u64 {
        self.index(atom).max(0) as u64
    }

    pub fn buffer(&self, reg: Reg) -> &Buffer {
        self.buffers[slot(reg)].as_ref().expect("a plan releases a buffer only after its last use")
    }
}
