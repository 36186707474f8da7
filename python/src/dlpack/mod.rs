//! DLPack, through which libraries share arrays: its structs, and its rules for who frees what and when.

mod export;
mod import;

use std::ffi::{CStr, c_void};
use std::sync::Arc;

pub use export::{Returns, export};
pub use import::{Lease, release_finished};
use pyo3::prelude::*;
use syncut::{PrimType, ValueType};
use syncut_runtime::driver::Gpu;

/// The names of a capsule with a `DLManagedTensor`, before and after it has been taken, and the same for the versioned kind.
const PLAIN: [&CStr; 2] = [c"dltensor", c"used_dltensor"];
const VERSIONED: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];
const VERSION: [u32; 2] = [1, 0];
const READ_ONLY: u64 = 1;

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Device {
    kind: i32,
    number: i32,
}

impl Device {
    const HOST: Self = Self { kind: 1, number: 0 };
    const CUDA: i32 = 2;
    const PINNED: i32 = 3;

    /// The card of a stream, or else the host.
    pub fn of(gpu: Option<&Arc<Gpu>>) -> Self {
        gpu.map_or(Self::HOST, |gpu| Self { kind: Self::CUDA, number: gpu.card.device })
    }

    pub fn is_host(self) -> bool {
        [Self::HOST.kind, Self::PINNED].contains(&self.kind)
    }

    pub fn from_python(pair: &Bound<'_, PyAny>) -> PyResult<Self> {
        pair.extract().map(|(kind, number)| Self { kind, number })
    }
}

impl From<Device> for (i32, i32) {
    fn from(device: Device) -> Self {
        (device.kind, device.number)
    }
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl From<ValueType> for DataType {
    fn from(ty: ValueType) -> Self {
        let code = match ty.element {
            PrimType::Bool | PrimType::Unit => 6,
            element if element.is_float() => 2,
            _ => ty.unsigned.into(),
        };
        Self { code, bits: ty.element.bits() as u8, lanes: 1 }
    }
}

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: Device,
    rank: i32,
    ty: DataType,
    shape: *const i64,
    /// In elements. Null stands for row-major order.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Managed {
    tensor: Tensor,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

/// A tensor that its holder must delete.
enum Owned {
    Plain(*mut Managed),
    Versioned(*mut Versioned),
}

// SAFETY: a deleter may be called from any thread, and nothing changes the struct before that.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the tensor is valid until its deleter is called, and only this calls it.
        unsafe {
            match *self {
                Self::Plain(managed) => (*managed).deleter.map(|delete| delete(managed)),
                Self::Versioned(managed) => (*managed).deleter.map(|delete| delete(managed)),
            };
        }
    }
}

impl Owned {
    /// Takes the tensor out of a capsule, unless that has been done or it holds none. No exception is left set.
    ///
    /// # Safety
    /// The GIL must be held, and `capsule` must be an object.
    unsafe fn take(capsule: *mut pyo3::ffi::PyObject) -> Option<Self> {
        use pyo3::ffi::{PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName};
        let take = |[fresh, used]: [&'static CStr; 2]| {
            // SAFETY: the caller's promise, and the names are static.
            unsafe {
                let managed = (PyCapsule_IsValid(capsule, fresh.as_ptr()) != 0)
                    .then(|| PyCapsule_GetPointer(capsule, fresh.as_ptr()));
                managed.filter(|_| PyCapsule_SetName(capsule, used.as_ptr()) == 0)
            }
        };
        take(VERSIONED)
            .map(|managed| Self::Versioned(managed.cast()))
            .or_else(|| Some(Self::Plain(take(PLAIN)?.cast())))
    }
}
