//! A value that knows where its current copies are.

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::marker::PhantomData;
use std::rc::Rc;

use syncut_ir::ValueType;

use crate::Value;

/// An array or a scalar, with a copy on the host, on a [`crate::Pipeline`]'s device, or both. It moves only when
/// the side that lacks a current copy is used. A clone shares the copies until either is changed.
#[derive(Clone)]
pub struct Array(pub(super) Rc<Copies>);

#[derive(Clone)]
pub(super) struct Copies {
    pub ty: ValueType,
    pub shape: Vec<usize>,
    pub host: OnceCell<Value>,
    pub device: OnceCell<Resident>,
}

/// An array in device memory.
#[derive(Clone)]
pub(crate) struct Resident {
    /// The device's own kind of buffer.
    pub buffer: Rc<dyn Any>,
    pub position: u64,
    pub batch: Rc<Batch>,
}

/// The work between two waits of one pipeline. Its results are lost if any of it fails.
#[derive(Default)]
pub(crate) struct Batch {
    pub pipeline: Rc<()>,
    pub has_failed: Cell<bool>,
}

impl Batch {
    /// A new batch of the same pipeline.
    pub fn another(&self) -> Rc<Self> {
        Rc::new(Self { pipeline: self.pipeline.clone(), has_failed: false.into() })
    }
}

impl From<Value> for Array {
    fn from(value: Value) -> Self {
        let (ty, shape) = (value.ty(), value.shape().to_vec());
        Self(Rc::new(Copies { ty, shape, host: value.into(), device: OnceCell::new() }))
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
        Self(Rc::new(Copies { ty, shape, host: OnceCell::new(), device: resident.into() }))
    }

    /// The type.
    pub fn ty(&self) -> ValueType {
        self.0.ty
    }

    /// The size of each dimension; empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// Whether the host has a current copy, so that reading it costs nothing.
    pub fn is_on_host(&self) -> bool {
        self.0.host.get().is_some()
    }

    /// Whether a device has a current copy, or will have once its work is done.
    pub fn is_on_device(&self) -> bool {
        self.0.device.get().is_some()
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
    pub(super) fn new(pointer: u64, shape: &'a [usize]) -> Self {
        let stride =
            |axis: usize| shape[axis + 1..].iter().fold(1usize, |stride, &size| stride.saturating_mul(size));
        Self { pointer, shape, strides: (0..shape.len()).map(stride).collect(), borrow: PhantomData }
    }
}
