//! The program representation of syncut: data model, builder, text format, verifier and reference
//! interpreter.
//!
//! The text form is Futhark's GPU IR. This crate is an internal part of `syncut`, which re-exports
//! the items that are covered by its compatibility promise.

mod alias;
mod builder;
pub mod calls;
pub mod edit;
mod error;
pub mod interface;
pub mod interpret;
pub mod location;
mod scalar;
mod syntax;
mod text;
mod verify;

pub use alias::{Aliases, Storage};
pub use builder::{FunctionBuilder, Monoid, ProgramBuilder};
pub use calls::CALL_DEPTH_LIMIT;
pub use error::{Error, Position};
pub use scalar::{Operator, PrimType, Scalar, ScalarOp};
pub use syntax::dialect::Dialect;
pub use syntax::function::{
    Attribute, Body, BodyId, BodyResult, Function, Import, Name, Origin, ResultForm, ResultType, Stm, StmId,
    Var, VarId,
};
pub use syntax::kernel::{Grid, HistOp, Level, Reducer, SegKind, SegOp, SizeClass, SizeOp, Virtualisation};
pub use syntax::op::{
    AccInput, AccOperator, Argument, Call, Case, DimIndex, FlatSlice, LoopForm, MatchKind, MessagePart, Op,
    ReshapeKind, ResultAliasing, Splice,
};
pub use syntax::program::{
    EntryParam, EntryPoint, EntryType, FunctionId, OpaqueShape, OpaqueType, Program, ValueType,
};
pub use syntax::types::{AccType, Operand, Type};
pub use syntax::walk::Uses;
pub use text::{for_futhark, parse};
pub use verify::verify;

/// A table of facts about the variables, statements or bodies of one function.
pub type SideTable<Id, T> = la_arena::ArenaMap<Id, T>;

/// How deeply bodies may nest inside one function.
pub const NESTING_LIMIT: usize = 256;

/// Runs one level of a recursion over nested bodies, on a fresh stack segment if little is left.
///
/// Unoptimised builds have large frames, and callers' threads may have small stacks.
pub fn descend<R>(level: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(256 * 1024, 4 * 1024 * 1024, level)
}
