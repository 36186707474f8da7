//! NVIDIA's driver, which is loaded when it is first used. Its handles are wrapped so that any thread may use
//! them, and so that each is freed in its own context. This module is not covered by the compatibility promise.
//!
//! A call that takes no stream is about the thread's current context: hold [`Gpu::enter`] around it.
//!
//! A kernel or a copy that is given a wrong device address mostly faults. Where the card can reach the host's
//! memory (HMM, ATS) it may instead overwrite it, as a program whose bounds checks are turned off would on the
//! host. The `unsafe` here answers for host pointers and the lifetimes of handles, and not for that.

mod card;
mod context;
mod event;
mod gpu;
mod memory;
mod module;
mod status;

pub(crate) use card::absence;
pub use card::{Card, cards};
pub use context::Entered;
pub use event::Event;
pub use gpu::Gpu;
pub use memory::{DeviceMemory, HostWords, PinnedMemory};
pub use module::{Grid, Module};
pub use status::checked;
