//! Lends our arrays to other libraries.

use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use syncut::{RunError, ValueType};
use syncut_runtime::driver::{Event, Gpu};

use super::{Device, Managed, Owned, PLAIN, Tensor, VERSION, VERSIONED, Versioned};
use crate::error::raised;

/// What the protocol lets a consumer say in place of a stream's handle.
const NO_ORDER: i64 = -1;
const LEGACY_STREAM: i64 = 1;

/// The arrays that consumers have let go of, and whose kernels may still be running on streams that we do not know.
#[derive(Default)]
pub struct Returns(Mutex<Vec<syncut::Array>>);

impl Returns {
    /// Frees them for what is put into our stream from now on. The host does not wait.
    pub fn reclaim(&self, gpu: Option<&Arc<Gpu>>) -> Result<(), RunError> {
        let returned = std::mem::take(&mut *self.0.lock());
        let Some(gpu) = gpu.filter(|_| !returned.is_empty()) else { return Ok(()) };
        let (_entered, event) = (gpu.enter()?, Event::new(gpu)?);
        // The stream that the consumer named may have been destroyed since, so this follows them all.
        event.record_after_all_streams()?;
        // SAFETY: the stream lives as long as `gpu`.
        unsafe { event.precede(gpu.stream()) }
    }
}

/// What a tensor points into.
struct Loan {
    array: syncut::Array,
    shape_then_strides: Vec<i64>,
    /// Unless the consumer uses the legacy default stream, which the driver keeps in order with ours.
    returns: Option<Arc<Returns>>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(returns) = &self.returns {
            returns.0.lock().push(self.array.clone());
        }
    }
}

unsafe extern "C" fn delete_plain(managed: *mut Managed) {
    // SAFETY: both came from boxes, and a deleter is called once.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).manager.cast::<Loan>()) });
}

unsafe extern "C" fn delete_versioned(managed: *mut Versioned) {
    // SAFETY: as above.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).manager.cast::<Loan>()) });
}

unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this with the capsule, and holds the GIL.
    drop(unsafe { Owned::take(capsule) });
}

/// A capsule with an array, given with its type and its address. The consumer's stream waits until the array is complete.
pub fn export<'py>(
    py: Python<'py>,
    (gpu, returns): (Option<&Arc<Gpu>>, &Arc<Returns>),
    (array, ty, address): (syncut::Array, ValueType, u64),
    stream: Option<i64>,
    max_version: Option<(u32, u32)>,
) -> PyResult<Bound<'py, PyAny>> {
    let other = gpu.zip(stream.filter(|&stream| stream != LEGACY_STREAM));
    if let Some((gpu, stream)) = other.filter(|&(_, stream)| stream != NO_ORDER) {
        let handle =
            usize::try_from(stream).map_err(|_| PyBufferError::new_err(format!("{stream} is no stream")))?;
        let order = || {
            let (_entered, event) = (gpu.enter()?, Event::new(gpu)?);
            event.record()?;
            // SAFETY: the protocol has the consumer name a stream that exists.
            unsafe { event.precede(with_exposed_provenance_mut(handle)) }
        };
        order().map_err(raised)?;
    }
    let shape = Vec::from_iter(array.shape().iter().map(|&size| size as i64));
    let strides = (1..=ty.rank)
        .map(|axis| shape[axis..].iter().fold(1i64, |stride, &size| stride.saturating_mul(size)));
    let shape_then_strides = shape.iter().copied().chain(strides).collect();
    let loan = Box::new(Loan { array, shape_then_strides, returns: other.map(|_| returns.clone()) });
    let tensor = Tensor {
        data: with_exposed_provenance_mut(address as usize),
        device: Device::of(gpu),
        rank: ty.rank as i32,
        ty: ty.into(),
        shape: loan.shape_then_strides.as_ptr(),
        strides: loan.shape_then_strides[ty.rank..].as_ptr(),
        byte_offset: 0,
    };
    let manager = Box::into_raw(loan).cast();
    let (managed, [name, _]) = if max_version.is_some_and(|(major, _)| major >= VERSION[0]) {
        let managed =
            Versioned { version: VERSION, manager, deleter: Some(delete_versioned), flags: 0, tensor };
        (Box::into_raw(Box::new(managed)).cast(), VERSIONED)
    } else {
        (Box::into_raw(Box::new(Managed { tensor, manager, deleter: Some(delete_plain) })).cast(), PLAIN)
    };
    // SAFETY: the name is static, and the capsule deletes the tensor unless a consumer takes it.
    unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(managed, name.as_ptr(), Some(delete_if_unused)))
    }
}
