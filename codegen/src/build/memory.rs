//! Finds room for arrays.

use syncut_ir::{Operator, PrimType};

use super::kernel::OpenKernel;
use super::view::{View, known_product};
use super::{Builder, Level};
use crate::plan::{Atom, DeviceOp, HostOp, Literal, Reg, Space};

/// Arrays up to this size can be left to the CUDA compiler, which keeps them in registers if it can.
const LOCAL_BYTES: i64 = 1024;
const ALIGNMENT: i64 = 16;

impl Builder {
    /// A fresh dense array, in memory that suits the level.
    pub fn allocate(&mut self, element: PrimType, dims: Vec<Atom>) -> View {
        self.allocate_with(element, dims, false)
    }

    /// [`Self::allocate`]. It is no mistake to read an `unspecified` array before writing it.
    pub fn allocate_with(&mut self, element: PrimType, dims: Vec<Atom>, unspecified: bool) -> View {
        let dst = self.buffer_reg(element);
        // Certificates take no room.
        let stored = if element == PrimType::Unit { vec![Atom::ZERO] } else { dims.clone() };
        if self.level == Level::Host {
            self.host_op(HostOp::Alloc { dst, shape: stored, unspecified, over: Vec::new() });
            return self.dense_view(dst, Atom::ZERO, dims, Atom::ONE);
        }
        let count = self.volume(&stored);
        let (space, step) = match self.level {
            _ if self.is_in_device_func() => (Space::HEAP, Atom::ONE),
            Level::Block if !self.is_on_host(count) => {
                self.refuse("an array in shared memory whose size differs from block to block");
                (Space::HEAP, Atom::ONE)
            }
            Level::Block => {
                (Space::Block { offset: self.claim(element, count, |k| &mut k.block_bytes) }, Atom::ONE)
            }
            _ if is_small(element, count.known()) => (Space::Local, Atom::ONE),
            _ if !self.is_on_host(count) => {
                let stride = self.index_reg();
                (Space::Lanes { stride }, stride.into())
            }
            _ => {
                let (offset, stride) =
                    (self.claim(element, count, |k| &mut k.thread_bytes), self.index_reg());
                (Space::Thread { offset, stride }, stride.into())
            }
        };
        self.reserve(dst, count, space, unspecified);
        self.dense_view(dst, Atom::ZERO, dims, step)
    }

    /// An array whose first `outer` dimensions number the block's threads, each of which will touch only
    /// its own part. It is private if the sizes allow, and otherwise shared.
    pub fn allocate_private(&mut self, element: PrimType, dims: Vec<Atom>, outer: usize) -> View {
        let available = self.kernel.as_ref().and_then(|kernel| kernel.threads);
        let (Some(threads), Some(count)) = (known_product(&dims[..outer]), known_product(&dims[outer..]))
        else {
            return self.allocate(element, dims);
        };
        if self.level != Level::Block || Some(threads) > available || !is_small(element, Some(count)) {
            return self.allocate(element, dims);
        }
        let (dst, stride) = (self.buffer_reg(element), self.index_reg());
        self.reserve(dst, Atom::index(count), Space::Private { threads, stride }, false);
        let among_threads = self.dense_view(dst, Atom::ZERO, dims[..outer].to_vec(), stride.into());
        let within = self.dense_view(dst, Atom::ZERO, dims[outer..].to_vec(), Atom::ONE);
        let strides = [among_threads.strides, within.strides].concat();
        View { dims, strides, dense: false, private: Some(threads), ..within }
    }

    /// Whether a thread's array of a view's shape would be left to the CUDA compiler.
    pub fn fits_registers(&self, view: &View) -> bool {
        is_small(view.element, known_product(&view.dims))
    }

    /// A fresh array of a view's shape, which is private if the view is.
    pub fn allocate_like(&mut self, view: &View) -> View {
        match view.thread_axes() {
            Some(outer) => self.allocate_private(view.element, view.dims.clone(), outer),
            None => self.allocate(view.element, view.dims.clone()),
        }
    }

    pub fn reserve(&mut self, dst: Reg, count: Atom, space: Space, unspecified: bool) {
        self.reserved.insert(dst);
        self.device_op(DeviceOp::Reserve { dst, count, space, unspecified });
    }

    /// Whether a buffer register only ever holds the memory that is reserved for it.
    pub fn is_reserved(&self, buffer: Reg) -> bool {
        self.reserved.contains(&buffer)
    }

    /// Makes a lock for each element of a block's dense array. They must be set to zero.
    pub fn allocate_locks(&mut self, bins: &View) -> View {
        let locks = self.allocate(PrimType::I32, bins.dims.clone());
        self.locks.insert(bins.buffer, locks.buffer);
        locks
    }

    pub fn locks_of(&self, bins: Reg) -> Option<Reg> {
        self.locks.get(&bins).copied()
    }

    /// A table of constants, which must not be written. A device function can have none.
    pub fn literal(&mut self, element: PrimType, values: Vec<u64>) -> View {
        let (dst, dims) = (self.buffer_reg(element), vec![Atom::index(values.len() as i64)]);
        let literal = self.plan.literals.alloc(Literal { element, values });
        self.host_op(HostOp::Literal { dst, literal });
        if self.level != Level::Host {
            self.share_with_host(dst);
        }
        self.dense_view(dst, Atom::ZERO, dims, Atom::ONE)
    }

    /// Adds room for `count` elements to one of the kernel's totals, and gives its byte offset.
    fn claim(
        &mut self,
        element: PrimType,
        count: Atom,
        total: impl Fn(&mut OpenKernel) -> &mut Atom,
    ) -> Atom {
        let offset = *total(self.open_kernel());
        let end = self.padded_end(offset, element, count);
        *total(self.open_kernel()) = end;
        offset
    }

    /// Where the next array can start, after `count` elements at a byte offset.
    pub fn padded_end(&mut self, offset: Atom, element: PrimType, count: Atom) -> Atom {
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
