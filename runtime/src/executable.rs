//! A program's entry point, loaded onto a device.

use std::num::NonZeroUsize;

use syncut_ir::{Program, ValueType};

use crate::context::Context;
use crate::error::RunError;
use crate::meter::to_standard_error;
use crate::planning::{Scope, check_types, find_function};
use crate::{MemoryUse, Outcome, RunOptions, Value};

/// An entry point that is ready to run, as it is written: optimise the program first.
pub struct Executable {
    context: Context,
    argument_types: Vec<ValueType>,
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Executable").field("device", &self.device()).finish_non_exhaustive()
    }
}

impl Executable {
    /// Lowers an entry point. Its kernels are compiled by the first run that needs them.
    ///
    /// # Errors
    /// An unknown entry point or size, a construct that is not supported, or a device that is not there.
    pub fn load(program: &Program, options: &RunOptions) -> Result<Self, RunError> {
        let own = RunOptions { entry_controls: Default::default(), ..options.clone() };
        let context = Context::open(program, &own, Scope::Named)?;
        Ok(Self { context, argument_types: program.signature(find_function(program, &options.entry)?).0 })
    }

    /// The device's name.
    pub fn device(&self) -> &str {
        self.context.device()
    }

    /// Whether the device is the simulated one, whose counts are exact but whose times mean nothing.
    pub fn is_simulated(&self) -> bool {
        self.context.is_simulated()
    }

    /// Why [`crate::DeviceChoice::Auto`] did not take a GPU, if it did not.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.context.fallback_reason()
    }

    /// The type of each argument. A value of an opaque type is passed as its components.
    pub fn argument_types(&self) -> Vec<ValueType> {
        self.argument_types.clone()
    }

    /// How much of the device's memory it takes, and has taken at most since it was loaded.
    pub fn memory(&self) -> MemoryUse {
        self.context.memory()
    }

    /// Runs once. Traces go to standard error.
    ///
    /// # Errors
    /// Arguments that do not fit, a failed check, or trouble with the device.
    pub fn run(&mut self, args: &[Value]) -> Result<Outcome, RunError> {
        self.run_with(args, NonZeroUsize::MIN, &mut to_standard_error)
    }

    /// Runs several times on the same arguments, and hands each traced line to `trace`.
    ///
    /// # Errors
    /// As for [`Self::run`].
    pub fn run_with(
        &mut self,
        args: &[Value],
        runs: NonZeroUsize,
        trace: &mut dyn FnMut(&str),
    ) -> Result<Outcome, RunError> {
        check_types(self.argument_types.iter().copied(), args.iter().map(Value::ty))?;
        self.context.run_first_entry(args, runs.get(), trace)
    }
}
