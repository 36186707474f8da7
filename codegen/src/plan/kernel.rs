//! Kernels: pieces of code, and the schedule that runs them in parallel.

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};
use syncut_ir::{Operator, Origin, Scalar, ScalarOp};

use super::Plan;
use super::aliases::Aliases;
use super::atom::{Atom, Reg, regs};
use super::device::{Code, DeviceOp, Effects, Space, substitute};
use super::instr::{Block, Instr, ops, walk};
use super::region::Region;

/// What one launch does.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// What it is for, such as `segred` or `copy`.
    pub purpose: &'static str,
    /// The statement that it comes from.
    pub origin: Origin,
    /// Derived: the host's registers that it reads.
    pub params: Vec<Reg>,
    /// The code, and how it is run.
    pub schedule: Schedule,
    /// The bytes of scratch memory that each thread needs.
    pub thread_bytes: Atom,
    /// The bytes of shared memory that each block needs.
    pub block_bytes: Atom,
    /// Whether `block_bytes` may be more than the target's shared memory, so that device memory stands in.
    pub may_spill: bool,
    /// Whether floats must round as they do on the host. Otherwise a card rounds a `mad` or a `lerp` only once.
    pub exact: bool,
    /// Whether later kernels may rely on its checks for something other than what it stores.
    pub certifies: bool,
    /// Derived: what it may do besides computing and loading.
    pub effects: Effects,
}

/// How a kernel's code is run.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Schedule {
    /// A thread runs `body` for each `index` below `count`.
    Threads { index: Reg, count: Atom, body: Block<DeviceOp> },
    /// A block of at least `threads` runs `body` for each `index` below `count`. Outside a
    /// [`DeviceOp::ParallelFor`], all its threads do the same.
    Blocks { index: Reg, count: Atom, threads: Atom, body: Block<DeviceOp> },
    /// The elements of each segment are combined, and stored once.
    Reduce(Box<Combining>),
    /// The inclusive prefix of each element, within its segment, is stored.
    Scan(Box<Combining>),
}

/// The parts of a reduction or scan over tuples of scalars.
#[derive(Clone, Debug)]
pub struct Combining {
    /// The number of segments.
    pub segments: Atom,
    /// The elements in each.
    pub length: Atom,
    /// Whether the order of operands is free.
    pub commutative: bool,
    /// The segment, for `element` and for a reduction's `store`.
    pub segment: Reg,
    /// The position in the segment, for `element`.
    pub position: Reg,
    /// The position among all elements, for `element` and for a scan's `store`.
    pub flat: Reg,
    /// Computes one element.
    pub element: Code,
    /// The neutral element.
    pub neutral: Vec<Atom>,
    /// The operator's first operand, and the value for `store`.
    pub left: Vec<Reg>,
    /// The operator's second operand.
    pub right: Vec<Reg>,
    /// Combines `left` and `right`.
    pub operator: Code,
    /// Writes `left` to its place.
    pub store: Block<DeviceOp>,
    /// In code that has been rewritten for one build: the grain of the original, on which the order of a reduction depends.
    pub grain: Option<usize>,
    /// If it is a contraction that a card computes on tiles.
    pub matrices: Option<Matrices>,
}

/// A reduction's segments as a batch of matrices. Its element is the product of a factor that is the same in all columns, and
/// one that is the same in all rows.
#[derive(Clone, Debug)]
pub struct Matrices {
    /// The rows and the columns of each.
    pub sides: [Atom; 2],
    /// How those two factors lie in memory.
    pub factors: [Factor; 2],
}

/// How a factor of a contraction lies in memory.
#[derive(Clone, Copy, Debug)]
pub struct Factor {
    /// Whether its neighbours in memory belong to other sums.
    pub is_across: bool,
    /// Whether it is just an element of an array, whose position is linear in each index.
    pub is_plain: bool,
}

impl Matrices {
    /// The shared memory that a block needs at least.
    pub const SHARED_BYTES: i64 = 36 * 1024;
}

impl Combining {
    /// The most scalars in a tuple. More would not fit a scan's tile into shared memory.
    pub const MOST_SCALARS: usize = 16;

    /// The operation for each field, if that is all that the operator does.
    pub fn fieldwise(&self) -> Option<Vec<ScalarOp>> {
        let of_field = |field: usize| {
            let operands = [self.left[field], self.right[field]].map(Atom::Reg);
            self.operator.body.iter().find_map(|instr| match *instr {
                Instr::Compute { dst, op, args: [a, b, _] } if self.operator.results[field] == dst.into() => {
                    (operands == [a, b] || operands == [b, a]).then_some(op)
                }
                _ => None,
            })
        };
        (0..self.left.len())
            .map(of_field)
            .collect::<Option<_>>()
            .filter(|_| self.left.len() == self.operator.body.len())
    }

    /// Whether the operator may round, so that the result depends on how the operands are grouped.
    pub fn rounds(&self) -> bool {
        use Operator::*;
        walk(&self.operator.body).any(|instr| match instr {
            Instr::Compute { op, .. } => {
                op.result_type().is_float() && !matches!(op.operator(), Select | FMin | FMax | FAbs | Neg)
            }
            _ => matches!(instr, Instr::Op(DeviceOp::Call(_))),
        })
    }

    /// Whether any order gives the same bits. The program's word that its operator commutes is not enough, since one
    /// that picks a winner may not say which of two equals.
    pub fn is_free(&self) -> bool {
        self.commutative && !self.rounds() && self.fieldwise().is_some()
    }
}

impl Kernel {
    /// One that needs no memory of its own, and rounds as the host does.
    pub(crate) fn new(purpose: &'static str, origin: Origin, schedule: Schedule) -> Self {
        let (params, may_spill, certifies, effects) = Default::default();
        let (thread_bytes, block_bytes) = (Atom::ZERO, Atom::ZERO);
        Self {
            purpose,
            origin,
            params,
            schedule,
            thread_bytes,
            block_bytes,
            may_spill,
            exact: true,
            certifies,
            effects,
        }
    }

    /// Whether it does no harm, and ends, whatever its arrays hold: no value that it loads decides a branch or
    /// a position, and it has no loops or checks. It need then not wait to learn that an earlier map failed.
    pub fn survives_any_data(&self) -> bool {
        let (blocks, mut loaded) = match &self.schedule {
            Schedule::Threads { body, .. } => (vec![body], FxHashSet::default()),
            Schedule::Reduce(parts) => (
                vec![&parts.operator.body, &parts.store, &parts.element.body],
                parts.left.iter().chain(&parts.right).copied().collect(),
            ),
            _ => return false,
        };
        let only_computes = |instr: &Instr<DeviceOp>| {
            matches!(instr, Instr::Compute { .. } | Instr::Set { .. } | Instr::If { .. })
        };
        for instr in blocks.into_iter().flat_map(|block| walk(block)) {
            match *instr {
                Instr::Op(
                    DeviceOp::Load { buffer, position, .. } | DeviceOp::Store { buffer, position, .. },
                ) => {
                    if loaded.contains(&buffer) || position.reg().is_some_and(|reg| loaded.contains(&reg)) {
                        return false;
                    }
                    loaded.extend(instr.writes());
                }
                _ if !only_computes(instr) => return false,
                _ if instr.reads().any(|reg| loaded.contains(&reg)) => {
                    if !instr.tree().all(only_computes) {
                        return false;
                    }
                    loaded.extend(instr.tree().flat_map(Instr::writes));
                }
                _ => {}
            }
        }
        true
    }

    /// The same with some of the host's registers taken to be constants. Its parameters stay as they are.
    pub fn specialised(&self, constants: &[(Reg, Scalar)]) -> Self {
        let value = |reg| constants.iter().find(|known| known.0 == reg).map(|known| Atom::Const(known.1));
        let mut kernel = self.clone();
        for code in kernel.schedule.blocks_mut() {
            substitute(code, &value);
        }
        let mut sizes = match &mut kernel.schedule {
            Schedule::Threads { count, .. } => vec![count],
            Schedule::Blocks { count, threads, .. } => vec![count, threads],
            Schedule::Reduce(parts) | Schedule::Scan(parts) => {
                let sides = parts.matrices.iter_mut().flat_map(|own| &mut own.sides);
                [&mut parts.segments, &mut parts.length].into_iter().chain(sides).collect()
            }
        };
        sizes.push(&mut kernel.thread_bytes);
        for size in sizes {
            *size = size.reg().and_then(value).unwrap_or(*size);
        }
        kernel
    }

    /// The buffer, the position and the value, if all that it does is to store a value of the host's once.
    pub fn sole_store(&self) -> Option<(Reg, Atom, Atom)> {
        let Schedule::Threads { index, count: Atom::ONE, ref body } = self.schedule else { return None };
        let [Instr::Op(DeviceOp::Store { buffer, position, value })] = body[..] else { return None };
        (![position, value].contains(&index.into())).then_some((buffer, position, value))
    }

    /// Its matrices, if it is a contraction on tiles.
    pub fn matrices(&self) -> Option<&Matrices> {
        if let Schedule::Reduce(parts) = &self.schedule { parts.matrices.as_ref() } else { None }
    }

    /// Whether it is a scan whose order is fixed, since its operator rounds.
    pub fn is_ordered_scan(&self) -> bool {
        matches!(&self.schedule, Schedule::Scan(parts) if parts.rounds())
    }

    /// Whether it is a scan in any order whose elements come out the same, and leave the same behind, if they are
    /// computed twice.
    pub fn can_scan_in_passes(&self, plan: &Plan) -> bool {
        let Schedule::Scan(parts) = &self.schedule else { return false };
        let (aliases, mut read) = (Aliases::of(self, plan), Vec::new());
        for op in ops(&parts.element.body) {
            match *op {
                DeviceOp::Load { buffer, .. } => read.push(buffer),
                DeviceOp::Call(ref call) if !plan.device_funcs[call.func].effects.stores => {
                    read.extend(regs(call.args.iter().copied()).filter(|&reg| plan.is_buffer(reg)));
                }
                DeviceOp::Store { .. } | DeviceOp::Reserve { .. } => {}
                _ => return false,
            }
        }
        let stores = ops(&parts.element.body).filter(|op| !matches!(op, DeviceOp::Call(_)));
        let (read, written) =
            (aliases.origins(read), aliases.origins(stores.flat_map(|op| op.written_buffers(plan))));
        !parts.rounds()
            && !self.effects.uses_heap
            && !read.intersection(&written).any(|buffer| self.params.contains(buffer))
    }

    /// Two factors of the most threads that use scratch memory at once, however many threads there are.
    pub fn scratch_users(&self) -> Option<[Atom; 2]> {
        match &self.schedule {
            Schedule::Threads { count, .. } => Some([*count, Atom::ONE]),
            Schedule::Blocks { count, .. } => Some([*count, Atom::index(Region::THREADS)]),
            // Threads with no element of their own run the operator too.
            Schedule::Reduce(parts) | Schedule::Scan(parts) => {
                let mut others = ops(&parts.operator.body).chain(ops(&parts.store));
                let reserves =
                    others.any(|op| matches!(op, DeviceOp::Reserve { space: Space::Thread { .. }, .. }));
                (!reserves).then_some([parts.segments, parts.length])
            }
        }
    }

    /// The host's registers that a launch depends on, whether the device or the launcher reads them.
    pub fn inputs(&self) -> impl Iterator<Item = Reg> + '_ {
        let threads = match self.schedule {
            Schedule::Blocks { threads, .. } => threads.reg(),
            _ => None,
        };
        self.params.iter().copied().chain(threads)
    }
}

impl Schedule {
    /// Every piece of code.
    pub fn blocks(&self) -> SmallVec<[&Block<DeviceOp>; 3]> {
        match self {
            Self::Threads { body, .. } | Self::Blocks { body, .. } => smallvec![body],
            Self::Reduce(parts) | Self::Scan(parts) => {
                smallvec![&parts.element.body, &parts.operator.body, &parts.store]
            }
        }
    }

    /// [`Self::blocks`], to change them.
    pub fn blocks_mut(&mut self) -> SmallVec<[&mut Block<DeviceOp>; 3]> {
        match self {
            Self::Threads { body, .. } | Self::Blocks { body, .. } => smallvec![body],
            Self::Reduce(parts) | Self::Scan(parts) => {
                smallvec![&mut parts.element.body, &mut parts.operator.body, &mut parts.store]
            }
        }
    }

    /// What the schedule itself reads.
    pub fn operands(&self) -> Vec<Atom> {
        match self {
            Self::Threads { count, .. } | Self::Blocks { count, .. } => vec![*count],
            Self::Reduce(parts) | Self::Scan(parts) => [
                &[parts.segments, parts.length][..],
                &Vec::from_iter(parts.matrices.iter().flat_map(|own| own.sides)),
                &parts.neutral[..],
                &parts.element.results,
                &parts.operator.results,
            ]
            .concat(),
        }
    }

    /// The registers that the schedule itself sets.
    pub fn bound(&self) -> Vec<Reg> {
        match self {
            Self::Threads { index, .. } | Self::Blocks { index, .. } => vec![*index],
            Self::Reduce(parts) | Self::Scan(parts) => {
                [&[parts.segment, parts.position, parts.flat], &parts.left[..], &parts.right].concat()
            }
        }
    }

    /// Every instruction, each before those nested inside it.
    pub fn instrs(&self) -> impl Iterator<Item = &Instr<DeviceOp>> {
        self.blocks().into_iter().flat_map(|block| walk(block))
    }

    /// The operations among [`Self::instrs`].
    pub fn ops(&self) -> impl Iterator<Item = &DeviceOp> {
        self.instrs().filter_map(Instr::op)
    }
}
