//! The calls that stand in for loops of JAX.

mod ffi;
mod loops;

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use syncut::RunError;

use ffi::CallFrame;
use loops::Loop;

/// Why a loop must stay with XLA, or `None` if it can be taken. Unless it is `forced`, XLA keeps one that it is expected to
/// run faster. One that `is_for_gpu` must fit one kernel, and starts to compile if its `card` is known.
#[pyfunction]
#[pyo3(signature = (key, text, *, forced, is_for_gpu, card))]
pub fn admit_loop(
    py: Python<'_>,
    key: &str,
    text: &str,
    forced: bool,
    is_for_gpu: bool,
    card: Option<usize>,
) -> Option<String> {
    let admit = || {
        let looping = Loop::get(key.as_bytes(), text.as_bytes())?;
        if let Some(objection) = looping.effort.objection().filter(|_| !forced) {
            return Err(objection.into());
        }
        let outcome = match card {
            Some(card) => looping.on_card(card, |_| Ok(())),
            None if is_for_gpu => looping.check(),
            None => Ok(()),
        };
        outcome.map_err(|error| error.to_string())
    };
    py.detach(admit).err()
}

/// The handler of those calls, for `jax.ffi.register_ffi_target`.
#[pyfunction]
pub fn xla_handler(py: Python<'_>, is_for_gpu: bool) -> PyResult<Bound<'_, PyCapsule>> {
    let handler: extern "C" fn(&CallFrame) -> ffi::Error = if is_for_gpu { on_card } else { on_host };
    let address = NonNull::new(handler as *mut c_void).expect("a function has an address");
    // SAFETY: the function lives as long as the process, since Python never unloads a module.
    unsafe { PyCapsule::new_with_pointer(py, address, c"xla._CUSTOM_CALL_TARGET") }
}

fn called(frame: &CallFrame) -> Result<Arc<Loop>, String> {
    let (key, text) = frame.string("key").zip(frame.string("stablehlo")).ok_or("the call has no loop")?;
    Loop::get(key, text)
}

extern "C" fn on_host(frame: &CallFrame) -> ffi::Error {
    frame.handle(|frame| {
        // SAFETY: the call has the types of the loop's own function.
        unsafe { called(frame)?.run_on_host(&Vec::from_iter(frame.addresses())) }
            .map_err(|error| error.to_string())
    })
}

extern "C" fn on_card(frame: &CallFrame) -> ffi::Error {
    frame.handle(|frame| {
        let ((stream, card), mut lent) = (frame.stream().ok_or("XLA gives no stream")?, None);
        let addresses = Vec::from_iter(frame.addresses().map(|address| address.addr() as u64));
        let lend = |bytes: u64| {
            lent = frame.allocate(bytes as usize).map(|address| (address, bytes as usize));
            lent.map(|(address, _)| address.addr() as u64).ok_or_else(|| {
                RunError::OutOfMemory(format!("XLA has no room for the {bytes} bytes of a loop's arrays"))
            })
        };
        // SAFETY: XLA uses each card's primary context, and the call has the types of the loop's own function.
        let outcome =
            called(frame)?.on_card(card, |guest| unsafe { guest.launch(stream.cast(), &addresses, lend) });
        lent.inspect(|&(address, bytes)| frame.free(address, bytes));
        outcome.map_err(|error| error.to_string())
    })
}
