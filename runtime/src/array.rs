//! A value that knows where its current copies are.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use syncut_ir::ValueType;

use crate::Value;
use crate::failures::{Loss, Sources};

/// An array or a scalar, with a copy on the host, on the device of a [`crate::Context`] or a [`crate::Pipeline`],
/// or both. It moves only when the side that lacks a current copy is used. A clone shares the copies until either
/// is changed. It may go to any thread, and may outlive its context.
#[derive(Clone)]
pub struct Array(pub(crate) Arc<Copies>);

#[derive(Clone)]
pub(crate) struct Copies {
    pub ty: ValueType,
    /// Only the result of a call that a scheduler has yet to end has none.
    pub shape: OnceLock<Vec<usize>>,
    pub host: OnceLock<Value>,
    /// Its copy in a context with one device.
    pub device: OnceLock<Resident>,
    pub spread: OnceLock<Arc<Mutex<Spread>>>,
}

pub(crate) const ELSEWHERE: &str =
    "this array is on another pipeline's or context's device: read it there first";

/// What schedulers know of an array.
#[derive(Default)]
pub(crate) struct Spread {
    pub parts: Vec<Part>,
    /// When the call that made it ended.
    pub ready_at: Duration,
    /// The failure of that call, or of one that it depends on.
    pub loss: Option<Arc<Loss>>,
}

/// Some rows of an array, or all of them, on one of a scheduler's lanes.
#[derive(Clone)]
pub(crate) struct Part {
    pub lane: u64,
    pub rows: Range<usize>,
    pub copy: Array,
    pub last_use: u64,
}

/// An array in device memory.
#[derive(Clone)]
pub(crate) struct Resident {
    pub slice: Slice,
    pub owner: Arc<Owner>,
    pub sources: Sources,
}

impl Resident {
    /// The same memory, from a later element on.
    pub fn skip(&self, elements: u64) -> Self {
        Self { slice: self.slice.skip(elements), ..self.clone() }
    }
}

/// Stands for a context's device, until that is reset.
#[derive(Default)]
pub(crate) struct Owner {
    pub is_reset: AtomicBool,
}

impl Copies {
    fn none(ty: ValueType) -> Self {
        let (shape, host, device, spread) = Default::default();
        Self { ty, shape, host, device, spread }
    }
}

impl From<Value> for Array {
    fn from(value: Value) -> Self {
        let (ty, shape) = (value.ty(), value.shape().to_vec().into());
        Self(Arc::new(Copies { shape, host: value.into(), ..Copies::none(ty) }))
    }
}

impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Array").field("ty", &self.ty()).field("shape", &self.shape()))
            .field("is_on_host", &self.is_on_host())
            .field("is_on_device", &self.is_on_device())
            .finish()
    }
}

impl Array {
    pub(crate) fn on_device(ty: ValueType, shape: Vec<usize>, resident: Resident) -> Self {
        let ty = ty.with_rank(shape.len());
        Self(Arc::new(Copies { shape: shape.into(), device: resident.into(), ..Copies::none(ty) }))
    }

    /// A result of a call that has yet to run.
    pub(crate) fn pending(ty: ValueType) -> Self {
        Self(Arc::new(Copies::none(ty)))
    }

    /// The host's copy, which it must have. That is moved out if nothing else shares it, so the array must be replaced.
    pub(crate) fn take_host_value(&mut self) -> Value {
        Arc::make_mut(&mut self.0).host.take().expect("it is on the host")
    }

    pub(crate) fn spread(&self) -> &Mutex<Spread> {
        self.0.spread.get_or_init(Arc::default)
    }

    /// Some rows of an array that is on one device. They share its memory.
    pub(crate) fn rows(&self, rows: Range<usize>) -> Self {
        let (resident, shape) = (self.0.device.get().expect("it is on a device"), self.shape());
        let start = self.count().checked_div(shape[0] as u64).unwrap_or(0) * rows.start as u64;
        Self::on_device(self.ty(), [&[rows.len()], &shape[1..]].concat(), resident.skip(start))
    }

    /// The type.
    pub fn ty(&self) -> ValueType {
        self.0.ty
    }

    /// The size of each dimension; empty for a scalar. In a context with several devices this waits for the call that
    /// makes the array, and if that has failed the sizes are zero.
    pub fn shape(&self) -> &[usize] {
        self.0.shape.wait()
    }

    /// The number of its elements.
    pub(crate) fn count(&self) -> u64 {
        self.shape().iter().fold(1u64, |count, &size| count.saturating_mul(size as u64))
    }

    /// The host's copy, if that is current. A scalar always has one.
    pub fn host_value(&self) -> Option<&Value> {
        self.0.host.get()
    }

    /// Whether the host has a current copy, so that reading it costs nothing.
    pub fn is_on_host(&self) -> bool {
        self.0.host.get().is_some()
    }

    /// Whether a device has a current copy, or will have once its work is done.
    pub fn is_on_device(&self) -> bool {
        let has_parts = self.0.spread.get().is_some_and(|spread| !spread.lock().parts.is_empty());
        self.0.device.get().is_some() || has_parts || self.0.shape.get().is_none()
    }
}

/// Where an array is in device memory, for a kernel of the caller's own on the pipeline's stream. The address
/// is a plain number, so the host cannot touch the memory through it. The view keeps the array borrowed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceView<'a> {
    /// The device address of the first element.
    pub pointer: u64,
    /// The size of each dimension.
    pub shape: &'a [usize],
    /// The distance between neighbours along each dimension, in elements.
    pub strides: Vec<usize>,
    borrow: PhantomData<&'a Array>,
}

impl<'a> DeviceView<'a> {
    pub(crate) fn new(pointer: u64, shape: &'a [usize]) -> Self {
        let stride =
            |axis: usize| shape[axis + 1..].iter().fold(1usize, |stride, &size| stride.saturating_mul(size));
        Self { pointer, shape, strides: (0..shape.len()).map(stride).collect(), borrow: PhantomData }
    }
}

/// The elements of a buffer from some position on. The buffer is of the device's own kind.
#[derive(Clone)]
pub(crate) struct Slice {
    pub buffer: Arc<dyn Any + Send + Sync>,
    pub position: u64,
}

impl Slice {
    pub fn new(buffer: impl Any + Send + Sync, position: u64) -> Self {
        Self { buffer: Arc::new(buffer), position }
    }

    pub fn skip(&self, elements: u64) -> Self {
        Self { buffer: self.buffer.clone(), position: self.position + elements }
    }

    pub fn buffer<B: Any>(&self) -> &B {
        self.buffer.downcast_ref().expect("a context passes only its own device's buffers")
    }
}
