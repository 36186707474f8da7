//! What can go wrong when a program is run.

use std::fmt;

use syncut_codegen::plan::{MessageId, Plan};
use syncut_ir::interpret::InterpretError;
use syncut_ir::{Origin, location};

/// Why a program could not be run to its end.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The program failed one of its own checks.
    #[error("{0}")]
    Failed(Failure),
    /// The program uses something that the back end does not have. Nothing was launched.
    #[error(transparent)]
    Unsupported(#[from] syncut_ir::Error),
    /// The entry point, the arguments or the options do not fit the program.
    #[error("{0}")]
    Request(String),
    /// The device that was asked for is not there.
    #[error("no CUDA device can be used: {0}")]
    NoDevice(String),
    /// An array does not fit.
    #[error("out of device memory: {0}")]
    OutOfMemory(String),
    /// The device reported a fault, such as an unchecked access out of bounds.
    #[error("device fault: {0}")]
    Fault(String),
    /// The call was stopped by its [`crate::Interrupt`].
    #[error("the call was interrupted")]
    Interrupted,
}

/// A check that failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The program's own message.
    pub message: String,
    /// Where the check is.
    pub origin: Origin,
}

/// The error for one of the program's own checks.
pub(crate) fn failure(plan: &Plan, message: MessageId, values: &[u64]) -> RunError {
    let message = &plan.messages[message];
    RunError::Failed(Failure { message: message.render(values), origin: message.origin.clone() })
}

/// The error for a run of the reference interpreter.
pub(crate) fn from_interpreter(error: InterpretError) -> RunError {
    match error {
        InterpretError::Failed { message, origin } => RunError::Failed(Failure { message, origin }),
        InterpretError::OutOfBounds => RunError::Fault(error.to_string()),
        InterpretError::TooLarge(_) => RunError::OutOfMemory(error.to_string()),
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let frames @ [_, _, ..] = &location::call_stack(&self.origin)[..] {
            f.write_str("\n\nBacktrace:")?;
            return frames.iter().enumerate().try_for_each(|(depth, (_, place))| {
                write!(f, "\n{:2} #{depth:<2} {place}", if depth == 0 { "->" } else { "" })
            });
        }
        match (&self.origin.source, self.origin.position) {
            (Some(source), _) => write!(f, "\n  at {source}"),
            (None, Some(position)) => write!(f, "\n  at line {} of the IR", position.line),
            (None, None) => Ok(()),
        }
    }
}

pub(crate) type RunResult<T> = Result<T, RunError>;
