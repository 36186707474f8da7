//! The plan: a program in which every allocation, launch and read is explicit.
//!
//! Arrays are gone. A register holds a scalar or a flat buffer, and positions are computed by ordinary
//! arithmetic. All code has the same scalar instructions and structured control flow, in [`Instr`], but the
//! operations depend on who runs it: [`HostOp`], [`DeviceOp`] or [`RegionOp`]. So a launch inside a thread, or a
//! load on the host, cannot be written.
//!
//! A plan displays as text, and [`verify()`] lists its invariants.

mod aliases;
mod atom;
mod call;
mod derive;
mod device;
mod host;
mod instr;
mod kernel;
pub(crate) mod liveness;
mod print;
mod region;
mod resident;
mod shape;
mod stencil;
mod supply;
mod verify;

use std::collections::BTreeSet;

pub(crate) use aliases::Aliases;
pub use atom::{Atom, Reg, RegType, regs};
pub use call::{Call, Calls, Func, Recursion};
pub(crate) use device::substitute;
pub use device::{BlockScan, Code, DeviceFuncId, DeviceOp, Effects, Space};
pub use host::{DyingInput, Foresight, HostFuncId, HostOp, Read, SiteId};
pub(crate) use instr::edit_ops;
pub use instr::{Block, Instr, Loop, LoopId, Nesting, Operation, ops, walk};
pub use kernel::{Combining, Factor, Kernel, Matrices, Schedule};
use la_arena::{Arena, Idx};
pub use region::{
    Allocation, AllocationId, Checkpoint, CheckpointId, Distribution, Dynamism, HostLoop, HostReason,
    PendingFailure, Phase, PhaseId, Reached, Region, RegionOp,
};
pub use resident::{Deal, Held, Home, Readers};
use rustc_hash::FxHashSet;
pub use shape::{Form, Shape, Team};
pub use stencil::{AXES, Axis, Stage, StageKernel, Stencil, StencilId, StencilOp, Tiling, Vector};
pub use supply::Supply;
use syncut_ir::{Operator, Origin, PrimType, Scalar, ScalarOp, ValueType};
pub use verify::{InvalidPlan, verify};

use crate::target::Target;

/// A kernel of a plan.
pub type KernelId = Idx<Kernel>;
/// A region of a plan.
pub type RegionId = Idx<Region>;
/// A message of a plan.
pub type MessageId = Idx<Message>;
/// A constant array of a plan.
pub type LiteralId = Idx<Literal>;

/// The position of an id in its arena, for tables that are plain vectors.
pub fn slot<T>(id: Idx<T>) -> usize {
    id.into_raw().into_u32() as usize
}

/// Everything needed to run some entry points of a program.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The card that it was made for.
    pub target: Target,
    /// The type of each register.
    pub registers: Arena<RegType>,
    /// The thresholds that the runtime may choose.
    pub thresholds: Vec<Threshold>,
    /// Computes the top-level constants, into registers that every host function may read and none writes.
    pub setup: Block<HostOp>,
    /// The functions that the host runs.
    pub host_funcs: Arena<Func<HostOp>>,
    /// The functions that kernels call. Each comes after the others that it calls.
    pub device_funcs: Arena<Func<DeviceOp>>,
    /// Kernels.
    pub kernels: Arena<Kernel>,
    /// Host code that can run on the device.
    pub regions: Arena<Region>,
    /// The loops that cannot, if regions were looked for.
    pub host_loops: Vec<HostLoop>,
    /// Where each loop comes from.
    pub loops: Arena<Loop>,
    /// The texts of failures and traces.
    pub messages: Arena<Message>,
    /// Constant arrays, which are uploaded once.
    pub literals: Arena<Literal>,
    /// The entry points.
    pub entries: Vec<Entry>,
    sites: u32,
}

impl Plan {
    /// A plan with nothing in it.
    pub fn new(target: Target) -> Self {
        Self { target, ..Self::default() }
    }

    /// An id for one more place where the host may wait.
    pub fn new_site(&mut self) -> SiteId {
        self.sites += 1;
        SiteId(self.sites - 1)
    }

    /// What an atom holds.
    pub fn type_of(&self, atom: Atom) -> RegType {
        match atom {
            Atom::Reg(reg) => self.registers[reg],
            Atom::Const(value) => RegType::Scalar(value.ty()),
        }
    }

    /// Whether a register holds a buffer.
    pub fn is_buffer(&self, reg: Reg) -> bool {
        matches!(self.registers[reg], RegType::Buffer(_))
    }

    /// A new register, which an instruction at the end of some code sets to the result of an operation.
    pub(crate) fn compute<Op>(&mut self, operator: Operator, operands: &[Atom], code: &mut Block<Op>) -> Reg {
        let ty = self.type_of(operands[operands.len() - 1]).element();
        let op = ScalarOp::new(operator, ty).expect("the operator takes that type");
        let dst = self.registers.alloc(RegType::Scalar(op.result_type()));
        code.push(Instr::Compute {
            dst,
            op,
            args: [0, 1, 2].map(|at| *operands.get(at).unwrap_or(&Atom::ZERO)),
        });
        dst
    }

    /// A new register of the same type as an atom.
    pub(crate) fn like(&mut self, atom: impl Into<Atom>) -> Reg {
        self.registers.alloc(self.type_of(atom.into()))
    }

    /// Moves that, one after another, have the effect of making these all at once.
    pub(crate) fn sequence_moves(&mut self, mut moves: Vec<(Reg, Atom)>) -> Vec<(Reg, Atom)> {
        moves.retain(|&(dst, src)| src != dst.into());
        let overwritten: FxHashSet<Atom> = moves.iter().map(|&(dst, _)| dst.into()).collect();
        let mut sequence = Vec::new();
        for (_, src) in moves.iter_mut().filter(|(_, src)| overwritten.contains(src)) {
            let saved = self.registers.alloc(self.type_of(*src));
            sequence.push((saved, std::mem::replace(src, saved.into())));
        }
        sequence.append(&mut moves);
        sequence
    }

    /// The setup, and then the body of every host function.
    pub fn host_code(&self) -> impl Iterator<Item = &Block<HostOp>> {
        [&self.setup].into_iter().chain(self.host_funcs.values().map(|func| &func.body))
    }

    /// The kernels that the host may launch for an entry point, or with none for the constants, in order.
    pub fn kernels_of(&self, entry: Option<&Entry>) -> Vec<KernelId> {
        let own = entry.map_or(&self.setup, |entry| &self.host_funcs[entry.func].body);
        let code = self.callees(own).into_iter().map(|func| &self.host_funcs[func].body).chain([own]);
        let launched =
            |op: &HostOp| if let HostOp::Launch { kernel, .. } = *op { Some(kernel) } else { None };
        BTreeSet::from_iter(code.flat_map(|code| ops(code)).filter_map(launched)).into_iter().collect()
    }

    /// The functions that some host code may come to call, in order.
    pub fn callees(&self, code: &[Instr<HostOp>]) -> Vec<HostFuncId> {
        let (mut pending, mut called) = (vec![code], BTreeSet::new());
        while let Some(code) = pending.pop() {
            let calls = ops(code).filter_map(Calls::call).filter(|call| called.insert(call.func));
            pending.extend(calls.map(|call| &self.host_funcs[call.func].body[..]));
        }
        called.into_iter().collect()
    }

    /// The host code that a region stands for.
    pub fn fallback_of(&self, id: RegionId) -> &[Instr<HostOp>] {
        let own = self
            .host_code()
            .flat_map(|code| ops(code))
            .find(|op| matches!(op, HostOp::Region { region, .. } if *region == id));
        own.and_then(Nesting::body).expect("every region has its place")
    }

    /// The regions that are not in another's fallback, where they would only repeat a part of it.
    pub fn outermost_regions(&self) -> Vec<RegionId> {
        let (mut all, mut inner) = (Vec::new(), FxHashSet::default());
        let region_of =
            |op: &HostOp| if let HostOp::Region { region, .. } = *op { Some(region) } else { None };
        for op in self.host_code().flat_map(|code| ops(code)) {
            all.extend(region_of(op));
            inner.extend(op.body().into_iter().flat_map(|fallback| ops(fallback)).filter_map(region_of));
        }
        all.retain(|region| !inner.contains(region));
        all
    }

    /// Lends each piece of [`Self::host_code`] to `edit`, with the rest of the plan.
    pub(crate) fn edit_host_code(&mut self, mut edit: impl FnMut(&mut Self, &mut Block<HostOp>)) {
        let mut setup = std::mem::take(&mut self.setup);
        edit(self, &mut setup);
        self.setup = setup;
        for id in ids(&self.host_funcs) {
            let mut body = std::mem::take(&mut self.host_funcs[id].body);
            edit(self, &mut body);
            self.host_funcs[id].body = body;
        }
    }
}

/// The ids that an arena has now. They do not borrow it.
pub(crate) fn ids<T>(arena: &Arena<T>) -> impl DoubleEndedIterator<Item = Idx<T>> + use<T> {
    (0..arena.len() as u32).map(|number| Idx::from_raw(number.into()))
}

/// A host function that the outside calls.
///
/// An array is passed in as a buffer and its sizes, and returned as a buffer, the position of its first
/// element and its sizes. Both are in row-major order.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The name by which it is called.
    pub name: String,
    /// The code.
    pub func: HostFuncId,
    /// Each argument's type, and whether it is updated in place.
    pub params: Vec<(ValueType, bool)>,
    /// Each result's type.
    pub results: Vec<ValueType>,
}

/// A size from which one version of some code runs in place of another that computes the same.
#[derive(Clone, Debug)]
pub struct Threshold {
    /// Its name, with that of its function.
    pub name: String,
    /// The register that has it. All host code may read it, as the first operand of a comparison, and none writes it.
    pub reg: Reg,
    /// Its value until another is chosen.
    pub default: i64,
    /// Whether both versions give the same bits, or may both vary anyway.
    pub keeps_bits: bool,
    /// Whether it is the data, and not the sizes, that make one of them quicker.
    pub depends_on_data: bool,
}

/// The text of a failure or a trace.
#[derive(Clone, Debug)]
pub struct Message {
    /// The text around the values: one piece more than there are values.
    pub pieces: Vec<String>,
    /// The type of each value.
    pub types: Vec<PrimType>,
    /// The statement that it belongs to.
    pub origin: Origin,
}

impl Message {
    /// The text, with the values whose bits are given. Missing values show as `?`.
    pub fn render(&self, values: &[u64]) -> String {
        let mut text = self.pieces[0].clone();
        for (position, (&ty, piece)) in self.types.iter().zip(&self.pieces[1..]).enumerate() {
            text += &values.get(position).map_or("?".into(), |&bits| Scalar::from_bits(ty, bits).plain());
            text += piece;
        }
        text
    }
}

/// A constant array.
#[derive(Clone, Debug)]
pub struct Literal {
    /// The type of its elements.
    pub element: PrimType,
    /// The elements, as [`Scalar::bits`].
    pub values: Vec<u64>,
}

impl Literal {
    /// The elements, as they lie in memory.
    pub fn bytes(&self) -> Vec<u8> {
        self.values
            .iter()
            .flat_map(|bits| bits.to_le_bytes().into_iter().take(self.element.bytes()))
            .collect()
    }
}
