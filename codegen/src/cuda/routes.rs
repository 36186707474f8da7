//! The loads and stores of a kernel that do not go to their buffers in the plain way.

use rustc_hash::FxHashMap;

use crate::plan::Reg;

/// Each text is a function that takes the buffer and the position.
#[derive(Clone, Debug, Default)]
pub(super) struct Routes {
    /// By the register that a load sets: what gives its value.
    pub loads: FxHashMap<Reg, String>,
    /// By buffer: what takes the value of a store too.
    pub stores: FxHashMap<Reg, String>,
    /// By buffer: what gives a reference to the element.
    pub places: FxHashMap<Reg, String>,
    /// The registers whose quotients the member `cell` works out.
    pub quotients: Vec<Reg>,
    /// The registers whose values are the fields of the member `held`.
    pub held: Vec<Reg>,
    /// The member of the kernel's struct that these need.
    pub member: String,
    /// Whether a failure is kept from the host.
    pub is_silent: bool,
}
