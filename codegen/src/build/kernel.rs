//! Opens and closes kernels, and runs code at every point of a space.

use rustc_hash::FxHashSet;

use super::view::known_product;
use super::{Builder, Level};
use crate::plan::{Atom, Block, DeviceOp, Effects, HostOp, Kernel, Reg, Schedule};

/// The kernel that is being emitted.
pub(super) struct OpenKernel {
    /// Earlier registers are the host's.
    first_reg: Reg,
    /// Later registers that are the host's too.
    hoisted: FxHashSet<Reg>,
    pub thread_bytes: Atom,
    pub block_bytes: Atom,
    /// The size of its blocks, if it is known and the kernel is at block level.
    pub threads: Option<i64>,
    is_block_level: bool,
    /// Whether the host launches it only if its shared memory fits.
    fits: bool,
}

impl Builder {
    pub(super) fn open_kernel(&mut self) -> &mut OpenKernel {
        self.kernel.as_mut().expect("only a kernel has memory to plan")
    }

    /// Whether the code is in a device function, which has no launch of its own to prepare for it.
    pub fn is_in_device_func(&self) -> bool {
        self.level != Level::Host && self.kernel.is_none()
    }

    /// Whether the code is in a kernel whose points are blocks.
    pub fn is_in_block(&self) -> bool {
        self.kernel.as_ref().is_some_and(|kernel| kernel.is_block_level)
    }

    /// Promises that the host has checked that the open kernel's shared memory fits.
    pub fn assume_shared_memory_fits(&mut self) {
        self.open_kernel().fits = true;
    }

    /// Gives each block of the open kernel shared memory that its schedule lays out.
    pub fn allow_shared_memory(&mut self, bytes: i64) {
        self.open_kernel().block_bytes = Atom::index(bytes);
    }

    /// Whether the host has a value that the open kernel uses.
    pub(super) fn is_on_host(&self, atom: Atom) -> bool {
        match (atom, &self.kernel) {
            (Atom::Reg(reg), Some(kernel)) => reg < kernel.first_reg || kernel.hoisted.contains(&reg),
            _ => true,
        }
    }

    /// Notes that the host sets a register that was made while a kernel was open.
    pub(super) fn share_with_host(&mut self, reg: Reg) {
        self.open_kernel().hoisted.insert(reg);
    }

    /// The device code that `emit` produces at a level.
    pub fn device_code<R>(
        &mut self,
        level: Level,
        emit: impl FnOnce(&mut Self) -> R,
    ) -> (Block<DeviceOp>, R) {
        let outer = std::mem::replace(&mut self.level, level);
        let (code, result) = self.fragment(emit);
        self.level = outer;
        (code.into(), result)
    }

    /// The body of a device function, which shares nothing with the kernel that is open.
    pub fn device_func_code<R>(&mut self, emit: impl FnOnce(&mut Self) -> R) -> (Block<DeviceOp>, R) {
        let (kernel, origin) = (self.kernel.take(), self.origin.clone());
        let result = self.device_code(Level::Thread, emit);
        (self.kernel, self.origin) = (kernel, origin);
        result
    }

    /// Launches the kernel whose schedule `build` gives.
    pub fn launch(&mut self, purpose: &'static str, build: impl FnOnce(&mut Self) -> Schedule) {
        debug_assert_eq!(self.level, Level::Host, "kernels do not nest");
        let origin = self.origin.clone();
        self.kernel = Some(OpenKernel {
            first_reg: self.next_reg(),
            hoisted: FxHashSet::default(),
            thread_bytes: Atom::ZERO,
            block_bytes: Atom::ZERO,
            threads: None,
            is_block_level: false,
            fits: false,
        });
        let schedule = build(self);
        let &mut OpenKernel { thread_bytes, block_bytes, fits, .. } = self.open_kernel();
        self.kernel = None;
        let may_spill =
            !fits && block_bytes.known().is_none_or(|bytes| bytes > self.plan.target.shared_bytes);
        let kernel = self.plan.kernels.alloc(Kernel {
            purpose,
            origin,
            params: Vec::new(),
            schedule,
            thread_bytes,
            block_bytes,
            may_spill,
            exact: std::mem::take(&mut self.exact),
            certifies: self.certifies,
            effects: Effects::default(),
        });
        self.host_op(HostOp::Launch { kernel, args: Vec::new() });
    }

    /// Launches a block for each point of a space. `point` gets the indices and their row-major position.
    pub fn for_each_block(
        &mut self,
        purpose: &'static str,
        dims: &[Atom],
        threads: Atom,
        point: impl FnOnce(&mut Self, &[Atom], Atom),
    ) {
        let count = self.volume(dims);
        let possible = 1..=self.plan.target.block_threads;
        self.launch(purpose, |b| {
            b.open_kernel().is_block_level = true;
            b.open_kernel().threads = threads.known().filter(|threads| possible.contains(threads));
            let (index, body) = b.point_code(Level::Block, dims, point);
            Schedule::Blocks { index, count, threads, body }
        });
    }

    /// Has a thread run `point` for each point of a space, with as many threads as this level has.
    /// `point` gets the indices and their row-major position.
    pub fn for_each_point(
        &mut self,
        purpose: &'static str,
        dims: &[Atom],
        point: impl FnOnce(&mut Self, &[Atom], Atom),
    ) {
        match self.level {
            Level::Host => {
                let count = self.volume(dims);
                self.launch(purpose, |b| {
                    let (index, body) = b.point_code(Level::Thread, dims, point);
                    Schedule::Threads { index, count, body }
                });
            }
            Level::Block => self.parallel_for(dims, true, point),
            Level::Thread => self.loop_nest(dims, point),
        }
    }

    pub(super) fn parallel_for(
        &mut self,
        dims: &[Atom],
        joins: bool,
        point: impl FnOnce(&mut Self, &[Atom], Atom),
    ) {
        let count = self.volume(dims);
        let (index, body) = self.point_code(Level::Thread, dims, point);
        self.device_op(DeviceOp::ParallelFor { index, count, body, joins });
    }

    fn point_code(
        &mut self,
        level: Level,
        dims: &[Atom],
        point: impl FnOnce(&mut Self, &[Atom], Atom),
    ) -> (Reg, Block<DeviceOp>) {
        let index = self.index_reg();
        let (body, ()) = self.device_code(level, |b| {
            let flat = if known_product(dims) == Some(1) { Atom::ZERO } else { index.into() };
            let indices = b.unflatten(flat, dims);
            point(b, &indices, flat);
        });
        (index, body)
    }
}
