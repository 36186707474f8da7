//! The decisions, as plain data.

use std::fmt;
use std::sync::Arc;

use syncut_ir::{FunctionId, SideTable, StmId, VarId};

use crate::{HostUse, Survey};

/// Where a variable is computed, and whether the host has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MigrationStatus {
    /// Computed on the device, with no host use left.
    MoveToDevice,
    /// Computed on the device and still read by the host: the cut.
    UsedOnHost,
    /// Left where it is. Whatever is inside a kernel that the program already has counts as this too.
    StayOnHost,
}

impl fmt::Display for MigrationStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::MoveToDevice => "MoveToDevice",
            Self::UsedOnHost => "UsedOnHost",
            Self::StayOnHost => "StayOnHost",
        })
    }
}

/// Why a statement or a variable has its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// It reads an array element that the host can do without.
    DelayedRead,
    /// It uses a value that stays on the device.
    DeviceInput,
    /// It is carried by a loop, or returned by a branch, that leaves it on the device.
    LeftOnDevice,
    /// It would otherwise write scalars to the device one by one.
    AvoidsWrites,
    /// An attribute pins it to the device.
    Attribute,
    /// It is a branch or loop that would read or launch more on the host.
    CheaperOnDevice,
    /// It is inside a branch or loop that moves whole.
    InsideMovedParent,
    /// The host needs it, or something computed from it.
    NeededFor(HostUse),
    /// The host has everything that it depends on.
    HostInputs,
    /// It cannot run on one thread of the device.
    CannotMove(Obstacle),
    /// It is inside a kernel, or in a function that a kernel calls.
    InsideKernel,
}

/// What keeps a statement on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Obstacle {
    /// It launches a kernel, or prepares a launch.
    Kernel,
    /// Its work grows with the size of an array.
    ArrayWork,
    /// It returns an array, which a kernel of one thread would have to copy.
    ArrayResult,
    /// It calls a function that needs the host.
    HostFunction,
    /// It prints.
    Trace,
    /// An attribute pins it to the host.
    Attribute,
    /// Something inside it needs the host, or it may run for long with nothing to wait for.
    HostOnlyPart,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DelayedRead => "reads an element that the host can do without",
            Self::DeviceInput => "uses a value that stays on the device",
            Self::LeftOnDevice => "left on the device by a branch or loop",
            Self::AvoidsWrites => "would write scalars to the device one by one",
            Self::Attribute => "pinned to the device",
            Self::CheaperOnDevice => "cheaper as a whole on the device",
            Self::CannotMove(Obstacle::Attribute) => "pinned to the host",
            Self::InsideMovedParent => "inside a branch or loop that moves",
            Self::NeededFor(reason) => return write!(f, "the host needs it for {reason}"),
            Self::HostInputs => "the host has all its inputs",
            Self::CannotMove(Obstacle::Kernel) => "launches a kernel, or prepares a launch",
            Self::CannotMove(Obstacle::ArrayWork) => "its work grows with the size of an array",
            Self::CannotMove(Obstacle::ArrayResult) => "returns an array that would have to be copied",
            Self::CannotMove(Obstacle::HostFunction) => "calls a function that needs the host",
            Self::CannotMove(Obstacle::Trace) => "prints",
            Self::CannotMove(Obstacle::HostOnlyPart) => "part of it needs the host, or is faster there",
            Self::InsideKernel => "already inside a kernel",
        })
    }
}

/// A status, with its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Decision {
    /// What happens.
    pub status: MigrationStatus,
    /// Why.
    pub reason: Reason,
}

impl Decision {
    pub(crate) const fn moves(reason: Reason) -> Self {
        Self { status: MigrationStatus::MoveToDevice, reason }
    }

    pub(crate) const fn stays(reason: Reason) -> Self {
        Self { status: MigrationStatus::StayOnHost, reason }
    }
}

/// The decisions for one function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FunctionTable {
    pub(crate) variables: SideTable<VarId, Decision>,
    pub(crate) statements: SideTable<StmId, Decision>,
    pub(crate) survey: Survey,
}

/// What the decisions took for granted about how the function would be rewritten.
pub fn survey(table: &FunctionTable) -> &Survey {
    &table.survey
}

impl FunctionTable {
    /// The decision for a variable.
    pub fn variable(&self, var: VarId) -> Decision {
        self.variables[var]
    }

    /// The decision for a statement, whose status is never [`MigrationStatus::UsedOnHost`].
    pub fn statement(&self, stm: StmId) -> Decision {
        self.statements[stm]
    }
}

/// A decision for every statement and variable of a program, nested ones too.
///
/// A statement moves whole, with all its variables, or not at all. A branch or loop that stays may still
/// leave single results, and values that it carries, on the device.
///
/// The queries panic if given an id from another program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MigrationTable {
    functions: SideTable<FunctionId, Arc<FunctionTable>>,
}

/// The table of a program, from that of each of its functions.
pub fn join_tables(functions: impl Iterator<Item = (FunctionId, Arc<FunctionTable>)>) -> MigrationTable {
    MigrationTable { functions: functions.collect() }
}

impl MigrationTable {
    /// The decisions for one function, with their reasons.
    pub fn function(&self, function: FunctionId) -> &FunctionTable {
        &self.functions[function]
    }

    /// A variable's status.
    pub fn status_of(&self, function: FunctionId, var: VarId) -> MigrationStatus {
        self.function(function).variable(var).status
    }

    /// Whether the device computes the variable.
    pub fn should_move(&self, function: FunctionId, var: VarId) -> bool {
        self.status_of(function, var) != MigrationStatus::StayOnHost
    }

    /// Whether the host has the variable.
    pub fn used_on_host(&self, function: FunctionId, var: VarId) -> bool {
        self.status_of(function, var) != MigrationStatus::MoveToDevice
    }

    /// Whether the device runs the statement. A read of an element that is already in device memory
    /// counts as moved, though it needs no kernel.
    pub fn should_move_stm(&self, function: FunctionId, stm: StmId) -> bool {
        self.function(function).statement(stm).status != MigrationStatus::StayOnHost
    }
}
