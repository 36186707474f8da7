//! Kernels: pieces of code, and the schedule that runs them in parallel.

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};
use syncut_ir::Origin;

use super::{Atom, Block, Instr, Reg};

/// What one launch does.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// What it is for, such as `segred` or `copy`.
    pub purpose: &'static str,
    /// The statement that it comes from.
    pub origin: Origin,
    /// The host's registers that it reads.
    pub params: Vec<Reg>,
    /// The code, and how it is run.
    pub schedule: Schedule,
    /// The bytes of scratch memory that each thread needs.
    pub thread_bytes: Atom,
    /// The bytes of shared memory that each block needs.
    pub block_bytes: Atom,
    /// Whether `block_bytes` may be more than [`Kernel::SHARED_BYTES`], so that device memory stands in.
    pub may_spill: bool,
    /// Whether floats must round as they do on the host, with no fused multiply-add.
    pub exact: bool,
    /// Whether it has checks.
    pub may_fail: bool,
    /// Whether later kernels may rely on those checks for something other than what it stores.
    pub certifies: bool,
    /// Whether it has traces.
    pub traces: bool,
    /// Whether it reserves memory on the heap.
    pub uses_heap: bool,
}

/// How a kernel's code is run.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Schedule {
    /// A thread runs `body` for each `index` below `count`.
    Threads { index: Reg, count: Atom, body: Block },
    /// A block of at least `threads` runs `body` for each `index` below `count`. Outside a
    /// [`Instr::Spread`], all its threads do the same.
    Blocks { index: Reg, count: Atom, threads: Atom, body: Block },
    /// The elements of each segment are combined, and stored once.
    Reduce(Box<Combining>),
    /// The inclusive prefix of each element, within its segment, is stored.
    Scan(Box<Combining>),
}

/// A block that computes some scalars.
#[derive(Clone, Debug)]
pub struct Code {
    /// The instructions.
    pub body: Block,
    /// The scalars.
    pub results: Vec<Atom>,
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
    pub store: Block,
}

impl Kernel {
    /// The shared memory that every CUDA device gives a block without being asked.
    pub const SHARED_BYTES: i64 = 48 * 1024;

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
        let only_computes =
            |instr: &Instr| matches!(instr, Instr::Compute { .. } | Instr::Set { .. } | Instr::If { .. });
        let mut is_safe = true;
        for block in blocks {
            Instr::walk(block, &mut |instr| {
                let depends = instr.reads().any(|reg| loaded.contains(&reg));
                match instr {
                    Instr::Compute { .. } | Instr::Set { .. } if depends => loaded.extend(instr.writes()),
                    Instr::If { .. } if depends => Instr::walk(std::slice::from_ref(instr), &mut |inner| {
                        is_safe &= only_computes(inner);
                        loaded.extend(inner.writes());
                    }),
                    Instr::Load { buffer, position, .. } | Instr::Store { buffer, position, .. } => {
                        is_safe &=
                            !position.reg().into_iter().chain([*buffer]).any(|reg| loaded.contains(&reg));
                        loaded.extend(instr.writes());
                    }
                    _ => is_safe &= only_computes(instr),
                }
            });
        }
        is_safe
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
    pub fn blocks(&self) -> SmallVec<[&Block; 3]> {
        match self {
            Self::Threads { body, .. } | Self::Blocks { body, .. } => smallvec![body],
            Self::Reduce(parts) | Self::Scan(parts) => {
                smallvec![&parts.element.body, &parts.operator.body, &parts.store]
            }
        }
    }

    /// [`Self::blocks`], to change them.
    pub fn blocks_mut(&mut self) -> SmallVec<[&mut Block; 3]> {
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
                &[parts.segments, parts.length],
                &parts.neutral[..],
                &parts.element.results,
                &parts.operator.results,
            ]
            .concat(),
        }
    }

    /// Whether some instruction passes a test.
    pub fn any(&self, test: impl Fn(&Instr) -> bool) -> bool {
        self.blocks().into_iter().any(|block| Instr::any(block, &test))
    }
}
