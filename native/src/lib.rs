//! Compiles kernels and host code to the host's machine code, with Cranelift.
//!
//! The code checks every position against its buffer's length, so no program can make it touch other memory. This
//! crate is an internal part of `syncut`.

#![expect(unsafe_code, reason = "it runs the code that it makes")]

mod abi;
mod code;
mod emit;
mod host_function;
mod host_loop;
mod kernel;
mod storage;
mod worker;

pub use abi::{Checks, Part};
pub use code::CompileError;
pub use host_function::NativeFunction;
pub use host_loop::NativeLoop;
pub use kernel::{Arguments, Compiler, NativeKernel, Task};
pub use storage::{BadAccess, Span, Storage};
pub use worker::{Access, Host, Stop, Worker};
