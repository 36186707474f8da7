//! Borrows other libraries' arrays.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use syncut::{Context, PrimType, RunError, ValueType};
use syncut_runtime::driver::{Event, Gpu};

use super::{Device, Owned, READ_ONLY, Tensor, VERSION};

/// Another library's array. On a card it is only given back once our stream has passed all that may use it, since its owner
/// knows nothing of that stream and would use the memory again at once.
pub struct Lease {
    managed: Option<Owned>,
    gpu: Option<Arc<Gpu>>,
}

impl Lease {
    /// The owner has our stream wait for the work that makes the array.
    pub fn of(array: &Bound<'_, PyAny>, gpu: Option<&Arc<Gpu>>) -> PyResult<Self> {
        let (py, options) = (array.py(), PyDict::new(array.py()));
        let (method, newest) = (intern!(py, "__dlpack__"), intern!(py, "max_version"));
        gpu.map_or(Ok(()), |gpu| options.set_item(intern!(py, "stream"), gpu.stream().addr()))?;
        options.set_item(newest, (VERSION[0], VERSION[1]))?;
        let capsule = match array.call_method(method, (), Some(&options)) {
            // The protocol's way to find a producer from before there were versions.
            Err(error) if error.is_instance_of::<PyTypeError>(py) => {
                options.del_item(newest).and_then(|()| array.call_method(method, (), Some(&options)))
            }
            outcome => outcome,
        }?;
        // SAFETY: the GIL is held, and a versioned tensor starts with its version whatever that is.
        let managed = unsafe {
            Owned::take(capsule.as_ptr()).filter(
                |managed| !matches!(*managed, Owned::Versioned(own) if (*own).version[0] != VERSION[0]),
            )
        };
        let managed =
            managed.ok_or_else(|| PyBufferError::new_err("its `__dlpack__` gives no tensor of version 1"))?;
        Ok(Self { managed: Some(managed), gpu: gpu.cloned() })
    }

    fn tensor(&self) -> &Tensor {
        // SAFETY: it is valid until it is dropped.
        unsafe {
            match *self.managed.as_ref().expect("only `drop` takes it") {
                Owned::Plain(managed) => &(*managed).tensor,
                Owned::Versioned(managed) => &(*managed).tensor,
            }
        }
    }

    fn per_dimension(&self, list: *const i64) -> &[i64] {
        if list.is_null() {
            &[]
        } else {
            // SAFETY: the shape and the strides have an entry for each dimension.
            unsafe { std::slice::from_raw_parts(list, self.tensor().rank as usize) }
        }
    }

    fn shape(&self) -> Vec<usize> {
        self.per_dimension(self.tensor().shape).iter().map(|&size| size as usize).collect()
    }

    fn start(&self) -> *mut u8 {
        self.tensor().data.cast::<u8>().wrapping_add(self.tensor().byte_offset as usize)
    }

    fn byte_count(&self) -> usize {
        self.shape().into_iter().fold(usize::from(self.tensor().ty.bits / 8), usize::saturating_mul)
    }

    pub fn has_type(&self, ty: ValueType) -> bool {
        self.tensor().ty == ty.into() && self.tensor().rank as usize == ty.rank
    }

    /// Whether its elements are aligned, and in row-major order with no gaps.
    pub fn is_packed(&self) -> bool {
        let (tensor, mut step) = (self.tensor(), 1);
        let mut dims = self.per_dimension(tensor.shape).iter().zip(self.per_dimension(tensor.strides)).rev();
        let is_aligned = self.start().addr().is_multiple_of(usize::from(tensor.ty.bits / 8));
        let has_no_gaps = dims.all(|(&size, &stride)| {
            let is_next = size == 1 || stride == step;
            step = size.wrapping_mul(step);
            is_next
        });
        self.byte_count() == 0 || is_aligned && has_no_gaps
    }

    pub fn is_read_only(&self) -> bool {
        // SAFETY: as for `tensor`.
        matches!(self.managed, Some(Owned::Versioned(managed)) if unsafe { (*managed).flags } & READ_ONLY != 0)
    }

    /// Has the bytes of a fresh, packed array on the host written.
    pub fn fill<T>(&self, write: impl FnOnce(&mut [u8]) -> T) -> T {
        assert!(self.tensor().device.is_host() && self.is_packed());
        let count = self.byte_count();
        write(if count == 0 {
            &mut []
        } else {
            // SAFETY: those bytes are the array's, and nothing else has it yet.
            unsafe { std::slice::from_raw_parts_mut(self.start(), count) }
        })
    }

    /// The array on a program's device, and whether that is still the same memory. It must be packed and of this type, and
    /// on the host unless it is on that device.
    pub fn into_array(
        self,
        context: &Context,
        gpu: Option<&Arc<Gpu>>,
        ty: ValueType,
    ) -> Result<(syncut::Array, bool), RunError> {
        let (shape, count) = (self.shape(), self.byte_count());
        let is_on_host = self.tensor().device.is_host();
        assert!(
            self.has_type(ty) && self.is_packed() && (is_on_host || self.tensor().device == Device::of(gpu))
        );
        if count == 0 || ty.element == PrimType::Unit {
            return context.zeros(ty, &shape).map(|array| (array, false));
        }
        // NumPy lets any byte stand for true, where kernels need a 1.
        if is_on_host
            && (!context.has_addresses() || gpu.is_some() || ty.rank == 0 || ty.element == PrimType::Bool)
        {
            // SAFETY: those bytes are the array's, and the lease keeps them.
            let bytes = unsafe { std::slice::from_raw_parts(self.start(), count) };
            let truths =
                (ty.element == PrimType::Bool).then(|| Vec::from_iter(bytes.iter().map(|&byte| byte.min(1))));
            return context
                .upload(ty, &shape, truths.as_deref().unwrap_or(bytes))
                .map(|array| (array, false));
        }
        let address = self.start().expose_provenance() as u64;
        // SAFETY: the memory is the device's, and the lease keeps it until the device has done with it.
        unsafe { context.borrow_memory_of(Arc::new(self), address, ty, &shape) }.map(|array| (array, true))
    }
}

/// The tensors that a stream may still be using.
struct Unfinished {
    leases: Vec<(Arc<Gpu>, Event, Owned)>,
    has_reaper: bool,
}

static UNFINISHED: Mutex<Unfinished> = Mutex::new(Unfinished { leases: Vec::new(), has_reaper: false });

impl Drop for Lease {
    fn drop(&mut self) {
        let Some((gpu, managed)) = self.gpu.take().zip(self.managed.take()) else { return };
        let fence = || {
            let (_entered, event) = (gpu.enter()?, Event::new(&gpu)?);
            event.record().map(|()| event)
        };
        // A stream that takes no event has died, and uses nothing.
        let Ok(event) = fence() else { return };
        let mut unfinished = UNFINISHED.lock();
        unfinished.leases.push((gpu, event, managed));
        if !unfinished.has_reaper {
            unfinished.has_reaper =
                std::thread::Builder::new().name("syncut-dlpack".into()).spawn(reap).is_ok();
        }
    }
}

/// Gives back what no later call does, and ends once there has been nothing for a while.
fn reap() {
    const PAUSE: Duration = Duration::from_millis(20);
    const MOST_IDLE_PAUSES: u32 = 50;
    let mut idle = 0;
    loop {
        std::thread::sleep(PAUSE);
        let mut unfinished = UNFINISHED.lock();
        idle = if unfinished.leases.is_empty() { idle + 1 } else { 0 };
        unfinished.has_reaper = idle < MOST_IDLE_PAUSES;
        drop(unfinished);
        // While Python shuts down, no deleter may run.
        if idle == MOST_IDLE_PAUSES || idle == 0 && Python::try_attach(release_finished).is_none() {
            return;
        }
    }
}

/// Gives back the tensors that the card has done with.
pub fn release_finished(_: Python<'_>) {
    let mut unfinished = UNFINISHED.lock();
    // The newest are the least likely to be done, so this stops at the first that is not.
    let is_done =
        |(gpu, event, _): &&(Arc<Gpu>, Event, Owned)| gpu.enter().map_or(true, |_entered| event.is_reached());
    let count = unfinished.leases.iter().take_while(is_done).count();
    let done = Vec::from_iter(unfinished.leases.drain(..count));
    // A deleter may run any code.
    drop(unfinished);
    drop(done);
}
