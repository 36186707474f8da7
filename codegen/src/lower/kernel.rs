//! Opens and closes kernels, finds room for their arrays, and runs code at every point of a space.

use rustc_hash::FxHashSet;
use syncut_ir::{Operator, PrimType};

use super::view::{View, known_product};
use super::{Level, Lowering, simplify, tidy};
use crate::plan::{Atom, Block, Instr, Kernel, Reg, Schedule, Space};

/// Arrays up to this size can be left to the CUDA compiler, which keeps them in registers if it can.
const LOCAL_BYTES: i64 = 1024;
const ALIGNMENT: i64 = 16;

/// The kernel that is being emitted.
#[derive(Clone)]
pub(super) struct OpenKernel {
    /// How many of the open blocks are the host's.
    pub host_depth: usize,
    /// Earlier registers are the host's.
    first_reg: Reg,
    /// Later registers that are the host's too.
    hoisted: FxHashSet<Reg>,
    thread_bytes: Atom,
    block_bytes: Atom,
    /// The size of its blocks, if it is known and the kernel is at block level.
    pub threads: Option<i64>,
    pub exact: bool,
    /// Whether the host launches it only if its shared memory fits.
    pub fits: bool,
}

impl OpenKernel {
    fn is_on_host(&self, reg: Reg) -> bool {
        reg < self.first_reg || self.hoisted.contains(&reg)
    }
}

impl Lowering<'_> {
    fn open(&mut self) -> &mut OpenKernel {
        self.kernel.as_mut().expect("device code is emitted into a kernel")
    }

    pub(super) fn configure(&mut self, change: impl FnOnce(&mut OpenKernel)) {
        change(self.open());
    }

    pub(super) fn is_on_host(&self, atom: Atom) -> bool {
        atom.reg().zip(self.kernel.as_ref()).is_none_or(|(reg, kernel)| kernel.is_on_host(reg))
    }

    /// Notes that the host sets a register that was made while a kernel was open.
    pub(super) fn share_with_host(&mut self, reg: Reg) {
        self.kernel.iter_mut().for_each(|kernel| _ = kernel.hoisted.insert(reg));
    }

    pub(super) fn at_level<R>(&mut self, level: Level, emit: impl FnOnce(&mut Self) -> R) -> (Block, R) {
        let outer = std::mem::replace(&mut self.level, level);
        let result = self.block(emit);
        self.level = outer;
        result
    }

    /// Launches the kernel whose schedule `build` gives.
    pub(super) fn launch(&mut self, purpose: &'static str, build: impl FnOnce(&mut Self) -> Schedule) {
        let origin = self.origin.clone();
        self.kernel = Some(OpenKernel {
            host_depth: self.blocks.len(),
            first_reg: self.next_reg(),
            hoisted: FxHashSet::default(),
            thread_bytes: Atom::ZERO,
            block_bytes: Atom::ZERO,
            threads: None,
            exact: false,
            fits: false,
        });
        let mut schedule = build(self);
        let open = self.kernel.take().expect("kernels do not nest");
        simplify::device_code(&mut schedule);
        let mut params = tidy::device_code(&mut schedule);
        if schedule.blocks().iter().all(|block| block.is_empty()) {
            return;
        }
        params.extend([open.thread_bytes, open.block_bytes].into_iter().filter_map(Atom::reg));
        let mut seen = FxHashSet::default();
        params.retain(|&reg| open.is_on_host(reg) && seen.insert(reg));
        let kernel = Kernel {
            purpose,
            origin,
            params,
            thread_bytes: open.thread_bytes,
            block_bytes: open.block_bytes,
            may_spill: !open.fits
                && open.block_bytes.known().is_none_or(|bytes| bytes > Kernel::SHARED_BYTES),
            exact: open.exact,
            may_fail: schedule.any(Instr::may_fail),
            certifies: self.certifies,
            traces: schedule.any(|instr| matches!(instr, Instr::Trace { .. })),
            uses_heap: schedule.any(|instr| matches!(instr, Instr::Reserve { space: Space::Heap, .. })),
            schedule,
        };
        if !self.append_to_reduction(&kernel) {
            let id = self.plan.kernels.alloc(kernel);
            self.emit(Instr::Launch(id));
        }
    }

    /// Launches a block for each point of a space. `point` gets the indices and their row-major position.
    pub(super) fn for_each_block(
        &mut self,
        purpose: &'static str,
        dims: &[Atom],
        threads: Atom,
        point: impl FnOnce(&mut Self, &[Atom], Atom),
    ) {
        let count = self.volume(dims);
        self.launch(purpose, |this| {
            this.open().threads = threads.known().filter(|threads| (1..=1024).contains(threads));
            let (index, body) = this.point_code(Level::Block, dims, point);
            Schedule::Blocks { index, count, threads, body }
        });
    }

    fn point_code(
        &mut self,
        level: Level,
        dims: &[Atom],
        point: impl FnOnce(&mut Self, &[Atom], Atom),
    ) -> (Reg, Block) {
        let index = self.index_reg();
        let (body, ()) = self.at_level(level, |this| {
            let flat = if known_product(dims) == Some(1) { Atom::ZERO } else { index.into() };
            let indices = this.unflatten(flat, dims);
            point(this, &indices, flat);
        });
        (index, body)
    }

    /// Has a thread run `point` for each point of a space, with as many threads as this level has.
    /// `point` gets the indices and their row-major position.
    pub(super) fn for_each_point(
        &mut self,
        purpose: &'static str,
        dims: &[Atom],
        point: impl FnOnce(&mut Self, &[Atom], Atom),
    ) {
        match self.level {
            Level::Host => {
                let count = self.volume(dims);
                self.launch(purpose, |this| {
                    let (index, body) = this.point_code(Level::Thread, dims, point);
                    Schedule::Threads { index, count, body }
                });
            }
            Level::Block => self.spread(dims, true, point),
            Level::Thread => {
                let counters: Vec<_> =
                    dims.iter().map(|&dim| (dim != Atom::ONE).then(|| self.index_reg())).collect();
                let indices: Vec<_> =
                    counters.iter().map(|counter| counter.map_or(Atom::ZERO, Atom::Reg)).collect();
                let (mut body, ()) = self.block(|this| {
                    let flat = indices.iter().zip(dims).fold(Atom::ZERO, |flat, (&index, &dim)| {
                        let start = this.mul(flat, dim);
                        this.add(start, index)
                    });
                    point(this, &indices, flat);
                });
                for (index, &count) in
                    counters.into_iter().zip(dims).rev().filter_map(|(c, dim)| Some((c?, dim)))
                {
                    body = vec![Instr::For { index, count, body, origin: self.origin.clone() }];
                }
                body.into_iter().for_each(|instr| self.emit(instr));
            }
        }
    }

    pub(super) fn spread(
        &mut self,
        dims: &[Atom],
        joins: bool,
        point: impl FnOnce(&mut Self, &[Atom], Atom),
    ) {
        let count = self.volume(dims);
        let (index, body) = self.point_code(Level::Thread, dims, point);
        self.emit(Instr::Spread { index, count, body, joins });
    }

    /// A fresh dense array, in memory that suits the level.
    pub(super) fn allocate(&mut self, element: PrimType, dims: Vec<Atom>) -> View {
        self.allocate_with(element, dims, false)
    }

    pub(super) fn allocate_with(&mut self, element: PrimType, dims: Vec<Atom>, unspecified: bool) -> View {
        let dst = self.buffer_reg(element);
        // Certificates take no room.
        let stored = if element == PrimType::Unit { vec![Atom::ZERO] } else { dims.clone() };
        if self.level == Level::Host {
            self.emit(Instr::Alloc { dst, shape: stored, unspecified });
            return self.dense_view(dst, Atom::ZERO, dims, Atom::ONE);
        }
        let count = self.volume(&stored);
        let (space, step) = match self.level {
            Level::Block if !self.is_on_host(count) => {
                self.refuse("an array in shared memory whose size differs from block to block");
                (Space::Heap, Atom::ONE)
            }
            Level::Block => {
                (Space::Block { offset: self.claim(element, count, |k| &mut k.block_bytes) }, Atom::ONE)
            }
            _ if is_small(element, count.known()) => (Space::Local, Atom::ONE),
            _ if !self.is_on_host(count) => (Space::Heap, Atom::ONE),
            _ => {
                let (offset, stride) =
                    (self.claim(element, count, |k| &mut k.thread_bytes), self.index_reg());
                (Space::Thread { offset, stride }, stride.into())
            }
        };
        self.youngest.insert(dst, dst);
        self.emit(Instr::Reserve { dst, count, space, unspecified });
        self.dense_view(dst, Atom::ZERO, dims, step)
    }

    /// An array whose first `outer` dimensions number the block's threads, each of which will touch only
    /// its own part. It is private if the sizes allow, and otherwise shared.
    pub(super) fn allocate_private(&mut self, element: PrimType, dims: Vec<Atom>, outer: usize) -> View {
        let available =
            self.kernel.as_ref().and_then(|kernel| kernel.threads).filter(|_| self.level == Level::Block);
        let (threads, count) = (known_product(&dims[..outer]), known_product(&dims[outer..]));
        let Some((threads, count)) =
            threads.zip(count).filter(|&(n, c)| Some(n) <= available && is_small(element, Some(c)))
        else {
            return self.allocate(element, dims);
        };
        let (dst, stride) = (self.buffer_reg(element), self.index_reg());
        self.youngest.insert(dst, dst);
        let space = Space::Private { threads, stride };
        self.emit(Instr::Reserve { dst, count: Atom::index(count), space, unspecified: false });
        let among_threads = self.dense_view(dst, Atom::ZERO, dims[..outer].to_vec(), stride.into());
        let within = self.dense_view(dst, Atom::ZERO, dims[outer..].to_vec(), Atom::ONE);
        let strides = [among_threads.strides, within.strides].concat();
        View { dims, strides, dense: false, private: Some(threads), ..within }
    }

    /// Adds room for `count` elements to one of the kernel's totals, and gives its byte offset.
    fn claim(
        &mut self,
        element: PrimType,
        count: Atom,
        total: impl Fn(&mut OpenKernel) -> &mut Atom,
    ) -> Atom {
        let offset = *total(self.open());
        let end = self.padded_end(offset, element, count);
        *total(self.open()) = end;
        offset
    }

    /// Where the next array can start, after `count` elements at a byte offset.
    pub(super) fn padded_end(&mut self, offset: Atom, element: PrimType, count: Atom) -> Atom {
        // The limit is far beyond any memory, and keeps sums of sizes from wrapping around.
        let count = self.binary(Operator::SMin, count, Atom::index(1 << 44));
        let count = self.binary(Operator::SMax, count, Atom::ZERO);
        let units = self.divide_up(count, Atom::index(ALIGNMENT / element.bytes() as i64));
        let bytes = self.mul(units, Atom::index(ALIGNMENT));
        self.add(offset, bytes)
    }
}

fn is_small(element: PrimType, count: Option<i64>) -> bool {
    count.is_some_and(|count| (0..=LOCAL_BYTES / element.bytes() as i64).contains(&count))
}
