//! The scalar instructions and the control flow that all code shares.

use la_arena::Idx;
use smallvec::{SmallVec, smallvec};
use syncut_ir::{Origin, ScalarOp, descend};

use super::MessageId;
use super::atom::{Atom, Reg, regs};

/// Instructions, in order.
pub type Block<Op> = Vec<Instr<Op>>;

/// A loop of a plan. A region's copy of a host loop has the same id.
pub type LoopId = Idx<Loop>;

/// What is known about a loop, apart from its code.
#[derive(Clone, Debug)]
pub struct Loop {
    /// The statement that it comes from.
    pub origin: Origin,
    /// Whether `#[syncut(host)]` keeps it out of regions.
    pub is_pinned: bool,
}

/// One instruction. Positions and counts are `i64`, and count elements.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Instr<Op> {
    /// Scalar arithmetic, which never traps. Operands past the operation's arity are constants.
    Compute { dst: Reg, op: ScalarOp, args: [Atom; 3] },
    /// Copies a scalar, or a buffer's handle.
    Set { dst: Reg, src: Atom },
    /// Runs the first arm whose condition holds, or else `otherwise`.
    If { arms: Vec<(Atom, Block<Op>)>, otherwise: Block<Op> },
    /// Runs `body` with `index` from 0 up to `count`.
    For { id: LoopId, index: Reg, count: Atom, body: Block<Op> },
    /// Runs `body` as long as `condition` holds.
    While { id: LoopId, condition: Atom, body: Block<Op> },
    /// Fails with the message unless `condition` holds.
    Check { condition: Atom, message: MessageId, values: Vec<Atom> },
    /// What only the host, a kernel or a region can do.
    Op(Op),
}

/// An operation that may hold code of its own kind.
pub trait Nesting: Sized {
    /// That code.
    fn body(&self) -> Option<&Block<Self>>;

    /// [`Self::body`], to change it.
    fn body_mut(&mut self) -> Option<&mut Block<Self>>;
}

/// An operation that names every register that it touches.
pub trait Operation: Nesting {
    /// What it reads, apart from what its body does.
    fn operands(&self) -> SmallVec<[Atom; 4]>;

    /// What it writes, apart from what its body does.
    fn results(&self) -> SmallVec<[Reg; 2]>;
}

/// The instructions of a block, each before those nested inside it.
pub fn walk<Op: Nesting>(block: &[Instr<Op>]) -> impl Iterator<Item = &Instr<Op>> {
    let mut open: SmallVec<[_; 4]> = smallvec![block.iter()];
    std::iter::from_fn(move || {
        loop {
            if let Some(instr) = open.last_mut()?.next() {
                open.extend(instr.blocks().into_iter().rev().map(|nested| nested.iter()));
                return Some(instr);
            }
            open.pop();
        }
    })
}

/// The operations among [`walk`].
pub fn ops<Op: Nesting>(block: &[Instr<Op>]) -> impl Iterator<Item = &Op> {
    walk(block).filter_map(Instr::op)
}

/// Lends the operations of a block to `edit`, in the order of [`ops`].
pub(crate) fn edit_ops<Op: Nesting>(code: &mut Block<Op>, edit: &mut impl FnMut(&mut Op)) {
    for instr in code {
        if let Instr::Op(op) = instr {
            edit(op);
        }
        for nested in instr.blocks_mut() {
            descend(|| edit_ops(nested, edit));
        }
    }
}

impl<Op> Instr<Op> {
    /// The operation, if this is one.
    pub fn op(&self) -> Option<&Op> {
        if let Self::Op(op) = self { Some(op) } else { None }
    }

    /// The loop, if this is one.
    pub fn loop_id(&self) -> Option<LoopId> {
        match *self {
            Self::For { id, .. } | Self::While { id, .. } => Some(id),
            _ => None,
        }
    }

    /// What it reads itself, with `of_op` to answer for an operation.
    pub fn operands_with(&self, of_op: impl FnOnce(&Op) -> SmallVec<[Atom; 4]>) -> SmallVec<[Atom; 4]> {
        match self {
            Self::Compute { args, .. } => args[..].into(),
            Self::Set { src: atom, .. }
            | Self::For { count: atom, .. }
            | Self::While { condition: atom, .. } => smallvec![*atom],
            Self::If { arms, .. } => arms.iter().map(|&(condition, _)| condition).collect(),
            Self::Check { condition, values, .. } => values.iter().chain([condition]).copied().collect(),
            Self::Op(op) => of_op(op),
        }
    }

    /// [`Self::operands_with`], to replace them.
    pub(crate) fn atoms_mut_with(&mut self, of_op: impl FnOnce(&mut Op) -> Vec<&mut Atom>) -> Vec<&mut Atom> {
        match self {
            Self::Compute { args, .. } => args.iter_mut().collect(),
            Self::If { arms, .. } => arms.iter_mut().map(|(condition, _)| condition).collect(),
            Self::Check { condition, values, .. } => values.iter_mut().chain([condition]).collect(),
            Self::Set { src: atom, .. }
            | Self::For { count: atom, .. }
            | Self::While { condition: atom, .. } => vec![atom],
            Self::Op(op) => of_op(op),
        }
    }

    /// The same for another kind of code, if there is no operation in it.
    pub(crate) fn as_scalar<Other>(&self) -> Option<Instr<Other>> {
        let block =
            |code: &Block<Op>| code.iter().map(|instr| descend(|| instr.as_scalar())).collect::<Option<_>>();
        Some(match *self {
            Self::Compute { dst, op, args } => Instr::Compute { dst, op, args },
            Self::Set { dst, src } => Instr::Set { dst, src },
            Self::Check { condition, message, ref values } => {
                Instr::Check { condition, message, values: values.clone() }
            }
            Self::If { ref arms, ref otherwise } => Instr::If {
                arms: arms
                    .iter()
                    .map(|(condition, arm)| Some((*condition, block(arm)?)))
                    .collect::<Option<_>>()?,
                otherwise: block(otherwise)?,
            },
            Self::For { id, index, count, ref body } => Instr::For { id, index, count, body: block(body)? },
            Self::While { id, condition, ref body } => Instr::While { id, condition, body: block(body)? },
            Self::Op(_) => return None,
        })
    }

    /// What it writes itself, with `of_op` to answer for an operation.
    pub fn writes_with(&self, of_op: impl FnOnce(&Op) -> SmallVec<[Reg; 2]>) -> SmallVec<[Reg; 2]> {
        match self {
            Self::Compute { dst, .. } | Self::Set { dst, .. } | Self::For { index: dst, .. } => {
                smallvec![*dst]
            }
            Self::If { .. } | Self::While { .. } | Self::Check { .. } => SmallVec::new(),
            Self::Op(op) => of_op(op),
        }
    }
}

impl<Op: Nesting> Instr<Op> {
    /// The blocks nested directly inside.
    pub fn blocks(&self) -> SmallVec<[&Block<Op>; 2]> {
        match self {
            Self::If { arms, otherwise } => arms.iter().map(|(_, arm)| arm).chain([otherwise]).collect(),
            Self::For { body, .. } | Self::While { body, .. } => smallvec![body],
            Self::Op(op) => op.body().into_iter().collect(),
            _ => SmallVec::new(),
        }
    }

    /// [`Self::blocks`], to change them.
    pub fn blocks_mut(&mut self) -> SmallVec<[&mut Block<Op>; 2]> {
        match self {
            Self::If { arms, otherwise } => arms.iter_mut().map(|(_, arm)| arm).chain([otherwise]).collect(),
            Self::For { body, .. } | Self::While { body, .. } => smallvec![body],
            Self::Op(op) => op.body_mut().into_iter().collect(),
            _ => SmallVec::new(),
        }
    }

    /// This instruction, and then those nested inside it.
    pub fn tree(&self) -> impl Iterator<Item = &Self> {
        walk(std::slice::from_ref(self))
    }

    /// Whether there is no operation in it, so that it means the same wherever it runs.
    pub fn is_scalar(&self) -> bool {
        self.tree().all(|instr| instr.op().is_none())
    }
}

impl<Op: Operation> Instr<Op> {
    /// The registers that it reads, apart from those of nested blocks.
    pub fn reads(&self) -> impl Iterator<Item = Reg> + use<Op> {
        regs(self.operands_with(Op::operands))
    }

    /// The registers that it writes, apart from those of nested blocks.
    pub fn writes(&self) -> SmallVec<[Reg; 2]> {
        self.writes_with(Op::results)
    }
}
