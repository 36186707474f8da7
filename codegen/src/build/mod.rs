//! Builds a plan, one instruction after another. It knows nothing of programs.
//!
//! Each array operation is written once, in terms of [`Builder::for_each_point`]. What that means depends on the
//! [`Level`]: the host launches a kernel, a block shares the points among its threads, and a thread loops.

/// Emits an instruction that host code and device code both have.
macro_rules! emit {
    ($builder:expr, $instr:expr) => {
        if $builder.level == $crate::build::Level::Host {
            $builder.host.push($instr)
        } else {
            $builder.device.push($instr)
        }
    };
}

mod arithmetic;
mod control;
mod copy;
mod kernel;
mod memory;
mod view;

use kernel::OpenKernel;
use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{Error, Origin, PrimType};
pub(crate) use view::{Select, View};

use crate::plan::{Atom, Block, DeviceOp, HostOp, Instr, Message, MessageId, Plan, Reg, RegType};

/// Who runs the code that is being emitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Host,
    /// All the threads of a block, in step.
    Block,
    Thread,
}

pub(crate) struct Builder {
    pub plan: Plan,
    /// The statement that the next instructions come from.
    pub origin: Origin,
    /// Whether the next kernels have checks that later ones may rely on.
    pub certifies: bool,
    /// Whether the device code is host code that has moved, and so must round and fail as the host would.
    pub exact: bool,
    level: Level,
    /// The innermost open block of each side. While a kernel is open, the host's ends where its launch will be.
    host: Block<HostOp>,
    device: Block<DeviceOp>,
    /// `None` on the host, and in a device function.
    kernel: Option<OpenKernel>,
    /// The buffer registers of kernels that a reservation sets, and so hold no other memory.
    reserved: FxHashSet<Reg>,
    /// For some of the buffers that a block shares, a lock for each element.
    locks: FxHashMap<Reg, Reg>,
    refusal: Option<Error>,
}

impl Builder {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            origin: Origin::default(),
            certifies: false,
            exact: false,
            level: Level::Host,
            host: Block::new(),
            device: Block::new(),
            kernel: None,
            reserved: FxHashSet::default(),
            locks: FxHashMap::default(),
            refusal: None,
        }
    }

    /// The plan, or the first thing that was refused.
    pub fn finish(self) -> Result<Plan, Error> {
        self.refusal.map_or(Ok(self.plan), Err)
    }

    pub fn level(&self) -> Level {
        self.level
    }

    /// Notes that the program cannot be run. Building goes on, and its result is dropped.
    pub fn refuse(&mut self, what: &str) {
        let error = Error::new(format!("the back end does not support {what}")).at(self.origin.position);
        self.refusal.get_or_insert(error);
    }

    /// Registers are numbered in order, so this tells those made so far from those made later.
    pub fn next_reg(&self) -> Reg {
        Reg::from_raw((self.plan.registers.len() as u32).into())
    }

    pub fn scalar_reg(&mut self, ty: PrimType) -> Reg {
        self.plan.registers.alloc(RegType::Scalar(ty))
    }

    pub fn index_reg(&mut self) -> Reg {
        self.scalar_reg(PrimType::I64)
    }

    pub fn buffer_reg(&mut self, element: PrimType) -> Reg {
        self.plan.registers.alloc(RegType::Buffer(element))
    }

    /// The type of a scalar, or of a buffer's elements.
    pub fn type_of(&self, atom: Atom) -> PrimType {
        self.plan.type_of(atom).element()
    }

    /// Emits into the host's code: ahead of the launch, if a kernel is open.
    pub fn host_op(&mut self, op: HostOp) {
        debug_assert!(
            self.level == Level::Host || self.kernel.is_some(),
            "a device function has no host code"
        );
        self.host.push(Instr::Op(op));
    }

    pub fn device_op(&mut self, op: DeviceOp) {
        debug_assert_ne!(self.level, Level::Host);
        self.device.push(Instr::Op(op));
    }

    pub fn set(&mut self, dst: Reg, src: Atom) {
        if src != dst.into() {
            emit!(self, Instr::Set { dst, src });
        }
    }

    /// Sets each register as if all were set at once.
    pub fn set_all(&mut self, moves: Vec<(Reg, Atom)>) {
        for (dst, src) in self.plan.sequence_moves(moves) {
            self.set(dst, src);
        }
    }

    /// `pieces` is the text around the values.
    pub fn message(&mut self, pieces: Vec<String>, values: &[Atom]) -> MessageId {
        let types = values.iter().map(|&value| self.type_of(value)).collect();
        self.plan.messages.alloc(Message { pieces, types, origin: self.origin.clone() })
    }

    pub fn check(&mut self, condition: Atom, pieces: Vec<String>, values: Vec<Atom>) {
        if condition != Atom::TRUE {
            let message = self.message(pieces, &values);
            emit!(self, Instr::Check { condition, message, values });
        }
    }
}
