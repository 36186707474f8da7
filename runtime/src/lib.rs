//! The runtime of syncut: one executor over a simulated device and CUDA.
//!
//! The executor owns control flow, buffer lifetimes and failure checks, so the two devices cannot count
//! differently. This crate is an internal part of `syncut`, which re-exports the items that are covered
//! by its compatibility promise.

mod backlog;
#[cfg(feature = "cuda")]
#[expect(unsafe_code, reason = "the driver and NVRTC are C libraries")]
mod cuda;
mod device;
mod error;
mod executable;
mod executor;
mod forecast;
mod interpret;
mod loading;
mod machine;
mod meter;
mod pipeline;
mod profile;
mod sim;
mod sites;
#[cfg(feature = "cuda")]
pub mod transfers;
mod value;

#[cfg(feature = "cuda")]
pub use cuda::compile_cuda;
#[cfg(feature = "cuda")]
pub use cudarc;
pub use error::{Failure, RunError};
pub use executable::{DeviceChoice, Executable, LoopControl, Outcome, RunOptions, cuda_source, sync_sites};
pub use interpret::interpret;
pub use machine::MachineProfile;
pub use meter::Counts;
pub use pipeline::{Array, DeviceView, Pipeline};
pub use profile::{MeasuredSite, Profile};
pub use sites::{Occurrence, Site, SyncKind};
pub use syncut_codegen::Control;
pub use syncut_codegen::plan::{Form, HostLoop, HostReason};
pub use value::{Value, read_values};
