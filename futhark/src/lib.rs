//! All that syncut knows of Futhark the tool.
//!
//! This crate is an internal part of the `syncut` command. Its Rust API is not covered by the compatibility
//! promise; the formats and protocols that it speaks are. Built as a shared library, it is also the runtime that
//! the programs of `syncut cuda` load.

pub mod c;
pub mod compiler;
#[doc(hidden)]
pub mod embedded;
#[doc(hidden)]
pub mod entries;
mod executable;
#[expect(unsafe_code, reason = "these functions are called from C")]
mod exports;
pub mod files;
#[doc(hidden)]
pub mod instance;
mod invocation;
mod refusal;
pub mod server;
pub mod tuning;
#[doc(hidden)]
pub mod types;

pub use entries::parameters;
pub use instance::Settings;
pub use invocation::Invocation;
pub use refusal::Refusal;

/// Sends the log to standard error if `SYNCUT_LOG` asks for that, with a level such as `debug`.
pub fn install_logger() {
    _ = env_logger::try_init_from_env(env_logger::Env::new().filter_or("SYNCUT_LOG", "off"));
}
