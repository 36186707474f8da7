//! Makes, reads and changes the arrays on a context's device.

use std::any::Any;
use std::sync::Arc;

use syncut_ir::{PrimType, ValueType};

use super::Context;
use crate::Value;
use crate::array::Array;
use crate::error::{RunError, RunResult};
use crate::value::byte_count;

fn refused<T>(why: impl Into<String>) -> RunResult<T> {
    Err(RunError::Request(why.into()))
}

/// The bytes of an array of such elements, if it can exist.
fn size_of(ty: ValueType, shape: &[usize]) -> RunResult<usize> {
    byte_count(ty.element, shape)
        .map_or_else(|| refused(format!("no array can have the shape {shape:?}")), Ok)
}

fn check_size(ty: ValueType, shape: &[usize], bytes: usize) -> RunResult<()> {
    match size_of(ty, shape)? {
        needed if needed == bytes => Ok(()),
        needed => {
            refused(format!("{} of shape {shape:?} takes {needed} bytes, not {bytes}", ty.with_rank(0)))
        }
    }
}

/// Where the part at some leading indices starts, in elements, and its shape.
fn locate<'a>(shape: &'a [usize], indices: &[usize]) -> RunResult<(u64, &'a [usize])> {
    if indices.len() > shape.len() || indices.iter().zip(shape).any(|(index, size)| index >= size) {
        return refused(format!("the index {indices:?} is out of bounds for an array of shape {shape:?}"));
    }
    // Only an array with no elements can overflow this, and then a later size of zero makes it right again.
    let indices_then_zeros = indices.iter().chain(std::iter::repeat(&0));
    let start = (shape.iter().zip(indices_then_zeros))
        .fold(0u64, |start, (&size, &index)| start.wrapping_mul(size as u64).wrapping_add(index as u64));
    Ok((start, &shape[indices.len()..]))
}

/// In all of these, only the elements' part of a [`ValueType`] matters: the shape gives the rank. Bytes are the
/// elements in row-major order, each in its little-endian form, where a `bool` is 0 or 1. Under a scheduler, a new
/// array stays on the host until a call needs it.
impl Context {
    #[cfg(feature = "cuda")]
    pub(crate) fn fresh_array(&self, ty: ValueType, shape: &[usize], slice: crate::array::Slice) -> Array {
        self.state().fresh_array(ty, shape, slice)
    }

    /// Under a scheduler, an array is read and changed on the host, so this gives it a copy there.
    fn gather(&self, array: &Array) -> RunResult<()> {
        if self.scheduler.moves_arrays { self.scheduler.read(array).map(drop) } else { Ok(()) }
    }

    fn check_one_device(&self) -> RunResult<()> {
        if self.scheduler.moves_arrays {
            refused("an array has no address of its own while a scheduler may move it")
        } else {
            Ok(())
        }
    }

    /// An array on the device with these bytes. The host keeps no copy, unless it is a scalar. The bytes are no
    /// longer needed when this returns, and it only waits if it must for room in its pinned buffers.
    ///
    /// # Errors
    /// If the shape has another number of bytes, or the device has no room.
    pub fn upload(&self, ty: ValueType, shape: &[usize], bytes: &[u8]) -> Result<Array, RunError> {
        check_size(ty, shape, bytes.len())?;
        if shape.is_empty() || self.scheduler.moves_arrays {
            return Ok(Value::from_bytes(ty, shape, bytes.into())?.into());
        }
        self.state().upload(ty, shape, bytes)
    }

    /// An array of zeros on the device. This does not wait.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn zeros(&self, ty: ValueType, shape: &[usize]) -> Result<Array, RunError> {
        let bytes = size_of(ty, shape)?;
        if shape.is_empty() || self.scheduler.moves_arrays {
            return Ok(Value::zeroed(ty.with_rank(shape.len()), shape.into())
                .map_err(RunError::OutOfMemory)?
                .into());
        }
        let mut state = self.state();
        let slice =
            state.with_device(|runner| runner.zeros(ty.element, (bytes / ty.element.bytes()) as u64))?;
        Ok(state.fresh_array(ty, shape, slice))
    }

    /// Copies an array into the caller's memory. Unless the host has a current copy, this waits for the device.
    ///
    /// # Errors
    /// If `into` has another size; or an array that a failure has lost, or that is another context's.
    pub fn read_into(&self, array: &Array, into: &mut [u8]) -> Result<(), RunError> {
        self.gather(array)?;
        check_size(array.ty(), array.shape(), into.len())?;
        if let Some(value) = array.host_value() {
            into.copy_from_slice(value.bytes());
            return Ok(());
        }
        self.state().read_into(array, into, &mut self.scheduler.tracer())
    }

    /// [`Self::read_into`], into a new value.
    ///
    /// # Errors
    /// As for [`Self::read_into`], or if the host has no room.
    pub fn read(&self, array: &Array) -> Result<Value, RunError> {
        let mut value = Value::zeroed(array.ty(), array.shape().into()).map_err(RunError::OutOfMemory)?;
        self.read_into(array, value.bytes_mut()).map(|()| value)
    }

    /// The part of an array at some leading indices. A row on the device shares the array's memory, and costs no
    /// wait. With an index for each dimension it is a scalar, which is read as by [`Self::read_into`].
    ///
    /// # Errors
    /// An index that is out of bounds, or as for [`Self::read_into`].
    pub fn index(&self, array: &Array, indices: &[usize]) -> Result<Array, RunError> {
        self.gather(array)?;
        let (ty, (start, shape)) = (array.ty(), locate(array.shape(), indices)?);
        let resident = if self.scheduler.moves_arrays { None } else { self.state().resident(array)? };
        match (resident, array.host_value()) {
            (Some(resident), on_host) if on_host.is_none() || !shape.is_empty() => {
                let part = Array::on_device(ty, shape.into(), resident.skip(start));
                if shape.is_empty() { self.read(&part).map(Array::from) } else { Ok(part) }
            }
            (_, on_host) => {
                let bytes = on_host.expect("an array has a copy on one side or the other").bytes();
                let part = &bytes[start as usize * ty.element.bytes()..][..size_of(ty, shape)?];
                Ok(Value::from_bytes(ty, shape, part.into())?.into())
            }
        }
    }

    /// Replaces the part of an array at some leading indices, on the device. Memory that the array shares with any
    /// other is copied first.
    ///
    /// # Errors
    /// An index that is out of bounds; a source of another type or shape; or an array that is lost or is another
    /// context's. The array then has the value that it had.
    pub fn update(&self, array: &mut Array, indices: &[usize], source: &Array) -> Result<(), RunError> {
        self.gather(array).and_then(|()| self.gather(source))?;
        let (element, (start, shape)) = (array.ty().element, locate(array.shape(), indices)?);
        if (source.ty().element, source.shape()) != (element, shape) {
            let (given, given_shape) = (source.ty().element, source.shape());
            return refused(format!(
                "{given} of shape {given_shape:?} cannot replace {element} of shape {shape:?}"
            ));
        }
        if let (true, Some(new)) = (self.scheduler.moves_arrays, source.host_value()) {
            let mut value = array.take_host_value();
            value.bytes_mut()[start as usize * element.bytes()..][..new.bytes().len()]
                .copy_from_slice(new.bytes());
            *array = value.into();
            return Ok(());
        }
        let mut state = self.state();
        let from = state.resident(source)?;
        if indices.is_empty() {
            *array = source.clone();
            return Ok(());
        }
        if element == PrimType::Unit || source.count() == 0 {
            return Ok(());
        }
        let target = state.make_writable(array)?;
        let to = target.slice.skip(start);
        let Some(from) = from else {
            let value = source.host_value().expect("an array has a copy on one side or the other");
            return state.with_device(|runner| runner.write(&to, element, value.bytes()));
        };
        state.with_device(|runner| runner.copy(&to, &from.slice, element, source.count()))?;
        // If the work that makes the source fails, this array is spoilt too.
        target.sources.add(&from.sources);
        Ok(())
    }

    /// Gives an array a copy on the device now, and not when it is first used there, and waits for that.
    pub(crate) fn make_resident(&self, array: &Array) -> RunResult<()> {
        // A scheduler does not know yet where it will be needed.
        if self.scheduler.moves_arrays {
            return Ok(());
        }
        let mut state = self.state();
        state.make_resident(array)?;
        state.with_device(|runner| runner.await_uploads())
    }

    /// Gives an array memory on the device that nothing else shares, and drops its copy on the host.
    ///
    /// # Errors
    /// As for [`Self::address`], or if the device has no room.
    pub fn make_writable(&self, array: &mut Array) -> Result<(), RunError> {
        self.check_one_device()?;
        self.state().make_writable(array).map(drop)
    }

    /// Makes sure that no failure will lose an array. This waits only if a kernel that it depends on has checks, and may
    /// still be running.
    ///
    /// # Errors
    /// That failure; or as for [`Self::address`].
    pub fn confirm(&self, array: &Array) -> Result<(), RunError> {
        self.check_one_device()?;
        self.state().confirm(array, &mut self.scheduler.tracer())
    }

    /// The device address of an array's first element, which stays valid as long as the array. The elements are
    /// there after [`Self::sync`]. The simulated device's addresses are made up, and only [`Self::borrow_memory`]
    /// can follow them.
    ///
    /// # Errors
    /// Under a scheduler; for a scalar; or for an array that is lost or is another context's.
    pub fn address(&self, array: &Array) -> Result<u64, RunError> {
        self.check_one_device()?;
        if array.shape().is_empty() {
            return refused("a scalar is not kept on the device");
        }
        let mut state = self.state();
        state.make_resident(array)?;
        match state.resident(array)? {
            Some(resident) => Ok(state.runner.address(&resident.slice, array.ty().element)),
            None => refused("this array is on another pipeline's or context's device"),
        }
    }

    /// An array in device memory of the caller's, with no copy. The context never frees it. An entry point that
    /// consumes the array may write to it.
    ///
    /// # Safety
    /// The memory must be the device's, which for the CPU is the host's, with room for the shape, until every array that may share it has been dropped
    /// and the context has been synced. Nothing else may write to it while the context's work uses it.
    ///
    /// # Errors
    /// Under a scheduler; for a scalar or an address that is not aligned; or on the simulated device, one that is not from
    /// [`Self::address`].
    #[expect(unsafe_code, reason = "a card may be able to reach the host's memory through any address")]
    pub unsafe fn borrow_memory(
        &self,
        address: u64,
        ty: ValueType,
        shape: &[usize],
    ) -> Result<Array, RunError> {
        // SAFETY: the caller's promise.
        unsafe { self.borrow_memory_of(Arc::new(()), address, ty, shape) }
    }

    /// [`Self::borrow_memory`], for memory that lasts as long as `owner`. That is dropped with the last array that
    /// shares the memory, when kernels that use it may still be running.
    ///
    /// # Safety
    /// As for [`Self::borrow_memory`].
    ///
    /// # Errors
    /// As for [`Self::borrow_memory`].
    #[expect(unsafe_code, reason = "as for `borrow_memory`")]
    pub unsafe fn borrow_memory_of(
        &self,
        owner: Arc<dyn Any + Send + Sync>,
        address: u64,
        ty: ValueType,
        shape: &[usize],
    ) -> Result<Array, RunError> {
        self.check_one_device()?;
        let bytes = size_of(ty, shape)? as u64;
        if shape.is_empty() {
            return refused("a scalar is not kept on the device");
        }
        if bytes == 0 {
            return self.zeros(ty, shape);
        }
        if !address.is_multiple_of(ty.element.bytes() as u64) || address.checked_add(bytes).is_none() {
            return refused(format!("no array of {} can be at the address {address:#x}", ty.with_rank(0)));
        }
        let state = self.state();
        // SAFETY: the caller's promise.
        let slice = unsafe { state.backend.borrow(owner, address, ty.element, bytes) }?;
        Ok(state.fresh_array(ty, shape, slice))
    }
}
