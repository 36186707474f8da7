//! The runtime of syncut: one executor over CUDA, the CPU and a simulated device.
//!
//! The executor owns control flow, buffer lifetimes and failure checks, so the devices cannot count
//! differently. This crate is an internal part of `syncut`, which re-exports the items that are covered
//! by its compatibility promise.

mod array;
#[cfg(feature = "cuda")]
mod bundle;
#[cfg(feature = "cuda")]
mod calibrate;
mod config;
mod context;
#[expect(unsafe_code, reason = "it runs native code")]
mod cpu;
#[cfg(feature = "cuda")]
#[expect(unsafe_code, reason = "graphs are built through the driver's C interface")]
mod cuda;
mod device;
mod device_loops;
#[cfg(feature = "cuda")]
#[expect(unsafe_code, reason = "the driver is a C library")]
pub mod driver;
mod eligibility;
mod error;
mod exec;
mod executable;
mod failures;
#[expect(unsafe_code, reason = "it asks the C library to tell it of the exit")]
mod idle;
mod interpret;
mod interrupt;
#[expect(unsafe_code, reason = "it asks the C library about threads, and to end the process")]
mod jit;
mod machine;
mod meter;
mod model;
#[cfg(feature = "cuda")]
#[expect(unsafe_code, reason = "NVRTC is a C library")]
mod nvrtc;
mod options;
mod outcome;
mod pipeline;
mod placement;
mod planning;
#[cfg(feature = "cuda")]
mod precompile;
#[expect(unsafe_code, reason = "it asks the C library to tell it of forks")]
mod process;
mod profile;
mod timing;
mod tune;
mod value;

pub use array::{Array, DeviceView};
#[cfg(feature = "cuda")]
pub use bundle::KernelBundle;
pub use context::Context;
#[cfg(feature = "cuda")]
pub use cuda::Guest;
#[cfg(feature = "cuda")]
pub use cudarc;
pub use device::MemoryUse;
pub use device_loops::DeviceLoop;
pub use error::{Failure, RunError};
pub use executable::Executable;
pub use failures::Caller;
pub use interpret::interpret;
pub use interrupt::Interrupt;
#[cfg(feature = "cuda")]
pub use jit::exit_if_compiling;
pub use machine::MachineProfile;
pub use meter::Counts;
#[cfg(feature = "cuda")]
pub use nvrtc::{compile_cuda, compile_for_card};
pub use options::{CardChoice, DeviceChoice, LoopControl, Processor, RunOptions};
pub use outcome::Outcome;
pub use pipeline::Pipeline;
pub use placement::{Placement, loop_placements};
pub use planning::{cuda_source, device_loops, plan_stages, plan_text, sync_sites};
pub use profile::{MeasuredSite, MeasuredWork, Profile, ScheduledCall};
pub use syncut_codegen::Control;
pub use syncut_codegen::plan::{Form, HostLoop, HostReason, Team};
pub use syncut_codegen::sites::{Occurrence, Site, SyncKind};
pub use timing::Timing;
pub use tune::Search;
pub use value::{Value, read_values};
