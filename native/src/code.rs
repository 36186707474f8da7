//! Turns a function in Cranelift's IR into code that can be run.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cranelift_codegen::ir::{AbiParam, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleError, default_libcall_names};

use crate::abi;

/// Why there is no machine code: Cranelift does not know the processor, or the system forbids new code.
#[derive(Clone, Debug, thiserror::Error)]
#[error("no native code can be made: {0}")]
pub struct CompileError(String);

impl From<ModuleError> for CompileError {
    fn from(error: ModuleError) -> Self {
        Self(format!("{error:?}"))
    }
}

static PROCESSOR: LazyLock<Result<OwnedTargetIsa, CompileError>> = LazyLock::new(|| {
    let mut flags = settings::builder();
    let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
    for (name, value) in [
        ("opt_level", "speed"),
        ("enable_verifier", verifies),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
        ("unwind_info", "false"),
    ] {
        flags.set(name, value).expect("Cranelift has this setting");
    }
    let processor = cranelift_native::builder().map_err(|why| CompileError(why.into()))?;
    processor.finish(settings::Flags::new(flags)).map_err(|error| CompileError(error.to_string()))
});

/// A function, with the memory that holds it.
pub(crate) struct Code {
    pub entry: abi::Function,
    module: Mutex<Option<JITModule>>,
    /// Those whose addresses it has.
    _callees: Vec<Arc<Self>>,
}

impl Code {
    /// `emit` gets an empty function with the signature of [`abi::Function`].
    pub fn new(
        callees: Vec<Arc<Self>>,
        emit: impl FnOnce(FunctionBuilder<'_>),
    ) -> Result<Self, CompileError> {
        let mut module = JITModule::new(JITBuilder::with_isa(PROCESSOR.clone()?, default_libcall_names()));
        let mut context = module.make_context();
        context.func.signature.params = vec![AbiParam::new(types::I64); 2];
        context.func.signature.returns = vec![AbiParam::new(types::I64)];
        emit(FunctionBuilder::new(&mut context.func, &mut FunctionBuilderContext::new()));

        let id = module.declare_anonymous_function(&context.func.signature)?;
        module.define_function(id, &mut context)?;
        module.finalize_definitions()?;
        // SAFETY: the function has that signature, in the platform's own calling convention.
        let entry =
            unsafe { std::mem::transmute::<*const u8, abi::Function>(module.get_finalized_function(id)) };
        Ok(Self { entry, module: Some(module).into(), _callees: callees })
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(module) = self.module.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
            // SAFETY: whoever runs the function, or has its address, holds this value.
            unsafe { module.free_memory() };
        }
    }
}
