//! Values on their way in from C, and out to it.

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::{Arc, OnceLock};
use std::{ptr, slice};

use syncut::ValueType;

use super::context::OpenContext;
use super::{In, Name, Out, guarded, items, name};
use crate::instance::{Datum, Instance, byte_count, checked_shape};
use crate::refusal::{Answer, Refusal};
use crate::types::{Kind, Member, Type};

/// What C has for an array or an opaque value.
pub struct Handle {
    datum: Datum,
    /// Among several devices, an array has its shape only once its call has ended. So that is not asked for early.
    shape: OnceLock<Vec<i64>>,
}

impl Handle {
    /// As C reads it, and empty unless this is an array.
    fn shape(&self) -> &[i64] {
        self.shape
            .get_or_init(|| self.datum.shape().unwrap_or_default().iter().map(|&size| size as i64).collect())
    }
}

fn datum(handle: Option<&Handle>) -> Answer<&Datum> {
    handle.map(|handle| &handle.datum).ok_or(Refusal::Null)
}

unsafe fn input<'a>(instance: &Instance, ty: &Arc<Type>, given: In) -> Answer<Cow<'a, Datum>> {
    let Some(scalar) = ty.as_scalar() else {
        // SAFETY: a value that is no scalar is passed as a live handle, or as NULL.
        return datum(unsafe { given.cast::<Handle>().as_ref() }).map(Cow::Borrowed);
    };
    // SAFETY: a scalar is passed as the address of one of its type.
    let part = instance.part(scalar, &[], unsafe { items(given.cast(), scalar.element.bytes()) }?)?;
    Ok(Cow::Owned(Datum { ty: ty.clone(), parts: vec![part] }))
}

/// Reads a value of each type, and lends them to `work`.
unsafe fn with_inputs<T>(
    instance: &Instance,
    types: impl ExactSizeIterator<Item = Answer<Arc<Type>>>,
    given: *const In,
    work: impl FnOnce(&[&Datum]) -> Answer<T>,
) -> Answer<T> {
    // SAFETY: there is one argument for each type.
    let given = unsafe { items(given, types.len()) }?;
    // SAFETY: each argument is of its type.
    let values = types.zip(given).map(|(ty, &given)| unsafe { input(instance, &ty?, given) });
    work(&values.collect::<Answer<Vec<_>>>()?.iter().map(AsRef::as_ref).collect::<Vec<_>>())
}

fn types_of(instance: &Instance, members: &[Member]) -> impl ExactSizeIterator<Item = Answer<Arc<Type>>> {
    members.iter().map(|member| instance.type_named(&member.ty))
}

unsafe fn output(datum: Datum, out: Out) -> Answer<()> {
    // SAFETY: the caller has room for one value.
    unsafe { outputs(vec![datum], &out) }
}

/// Writes all the values, or none.
unsafe fn outputs(values: Vec<Datum>, outs: *const Out) -> Answer<()> {
    // SAFETY: there is one place for each value.
    let outs = unsafe { items(outs, values.len()) }?;
    if outs.iter().any(|out| out.is_null()) {
        return Err(Refusal::Null);
    }
    for (datum, &out) in values.into_iter().zip(outs) {
        if datum.ty.as_scalar().is_some() {
            let bytes = datum.parts[0].host_value().expect("scalars are on the host").bytes();
            // SAFETY: the place is not NULL, and is for a scalar of this type.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), out.cast(), bytes.len()) };
        } else {
            let shape = OnceLock::new();
            // SAFETY: the place is not NULL, and is for a handle.
            unsafe { out.cast::<*mut Handle>().write(Box::into_raw(Box::new(Handle { datum, shape }))) };
        }
    }
    Ok(())
}

/// Memory of the caller's that is to be filled.
unsafe fn room<'a>(start: *mut u8, size: usize) -> Answer<&'a mut [u8]> {
    match size {
        0 => Ok(&mut []),
        _ if start.is_null() => Err(Refusal::Null),
        // SAFETY: it is not NULL, and the caller has set so many bytes aside.
        _ => Ok(unsafe { slice::from_raw_parts_mut(start, size) }),
    }
}

/// Makes an array of scalars with `make`, which gets its type, its shape and the number of its bytes.
unsafe fn primitive_array(
    instance: &Instance,
    (ty, out, sizes): (Name, Out, *const i64),
    make: impl FnOnce(ValueType, &[usize], usize) -> Answer<syncut::Array>,
) -> Answer<()> {
    // SAFETY: generated C passes the name of a type as a literal.
    let ty = instance.type_named(unsafe { name(ty) }?)?;
    let Kind::Primitive(array) = ty.kind else {
        return Err(Refusal::Kind(ty.name.clone(), "an array of scalars"));
    };
    // SAFETY: there is a size for each dimension.
    let (shape, count) = checked_shape(unsafe { items(sizes, array.rank) }?)?;
    // SAFETY: `out` is the place for the new handle.
    unsafe { output(Datum { ty, parts: vec![make(array, &shape, count * array.element.bytes())?] }, out) }
}

pub unsafe extern "C" fn free(handle: *mut Handle) {
    _ = guarded(|| {
        if !handle.is_null() {
            // SAFETY: `outputs` made it, and C frees each handle once.
            drop(unsafe { Box::from_raw(handle) });
        }
        Ok(())
    });
}

pub extern "C" fn shape(array: Option<&Handle>) -> *const i64 {
    array.map_or(ptr::null(), |array| array.shape().as_ptr())
}

pub unsafe extern "C" fn call(
    context: &OpenContext,
    entry: Name,
    outs: *const Out,
    given: *const In,
) -> c_int {
    // SAFETY: there is an argument for each of the entry point's parameters, and a place for each result.
    context.request(|instance| unsafe {
        let entry = instance.entry(name(entry)?)?;
        let types = entry.params.iter().map(|param| Ok(param.ty.clone()));
        outputs(with_inputs(instance, types, given, |arguments| instance.call(entry, arguments))?, outs)
    })
}

pub unsafe extern "C" fn settle(context: &OpenContext, entry: Name, given: *const In) -> c_int {
    // SAFETY: there is an argument for each of the entry point's parameters.
    context.request(|instance| unsafe {
        let entry = instance.entry(name(entry)?)?;
        let types = entry.params.iter().map(|param| Ok(param.ty.clone()));
        with_inputs(instance, types, given, |arguments| instance.settle(entry, arguments))
    })
}

pub unsafe extern "C" fn upload(
    context: &OpenContext,
    ty: Name,
    out: Out,
    elements: *const u8,
    sizes: *const i64,
) -> c_int {
    // SAFETY: there is a size for each dimension, and as many elements as they imply.
    context.transfer(|instance| unsafe {
        primitive_array(instance, (ty, out, sizes), |ty, shape, bytes| {
            instance.part(ty, shape, items(elements, bytes)?)
        })
    })
}

pub unsafe extern "C" fn download(context: &OpenContext, array: Option<&Handle>, elements: *mut u8) -> c_int {
    context.transfer(|instance| {
        let array = &datum(array)?.parts[0];
        // SAFETY: the caller has room for the whole array.
        Ok(instance.context.read_into(array, unsafe { room(elements, byte_count(array)) }?)?)
    })
}

pub unsafe extern "C" fn borrow(
    context: &OpenContext,
    ty: Name,
    out: Out,
    address: u64,
    sizes: *const i64,
) -> c_int {
    // SAFETY: the application vouches for device memory of that shape, until it frees the array.
    context.request(|instance| unsafe {
        primitive_array(instance, (ty, out, sizes), |ty, shape, _| {
            Ok(instance.context.borrow_memory(address, ty, shape)?)
        })
    })
}

pub extern "C" fn address(context: &OpenContext, array: Option<&Handle>, out: &mut u64) -> c_int {
    context.request(|instance| {
        *out = instance.context.address(&datum(array)?.parts[0])?;
        Ok(())
    })
}

pub unsafe extern "C" fn array(
    context: &OpenContext,
    ty: Name,
    out: Out,
    elements: *const In,
    sizes: *const i64,
) -> c_int {
    // SAFETY: there is a size for each dimension, and a handle for each element.
    context.transfer(|instance| unsafe {
        let ty = instance.type_named(name(ty)?)?;
        let (rank, element) = ty.as_array()?;
        let (sizes, element) = (items(sizes, rank)?, instance.type_named(&element)?);
        let types = (0..checked_shape(sizes)?.1).map(|_| Ok(element.clone()));
        output(with_inputs(instance, types, elements, |elements| instance.array(&ty, sizes, elements))?, out)
    })
}

pub unsafe extern "C" fn index(
    context: &OpenContext,
    out: Out,
    array: Option<&Handle>,
    indices: *const i64,
) -> c_int {
    // SAFETY: there is an index for each dimension, and `out` is a place of the element's type.
    context.transfer(|instance| unsafe {
        let array = datum(array)?;
        output(instance.index(array, items(indices, array.shape()?.len())?)?, out)
    })
}

pub unsafe extern "C" fn set(
    context: &OpenContext,
    array: Option<&mut Handle>,
    element: Option<&Handle>,
    indices: *const i64,
) -> c_int {
    context.transfer(|instance| {
        let array = array.ok_or(Refusal::Null)?;
        // SAFETY: there is an index for each dimension.
        let indices = unsafe { items(indices, array.shape().len()) }?;
        instance.set(&mut array.datum, indices, datum(element)?)
    })
}

pub unsafe extern "C" fn record(context: &OpenContext, ty: Name, out: Out, fields: *const In) -> c_int {
    // SAFETY: there is a value for each field.
    context.request(|instance| unsafe {
        let ty = instance.type_named(name(ty)?)?;
        let types = types_of(instance, ty.fields()?);
        output(with_inputs(instance, types, fields, |fields| instance.record(&ty, fields))?, out)
    })
}

pub unsafe extern "C" fn project(
    context: &OpenContext,
    out: Out,
    record: Option<&Handle>,
    field: usize,
) -> c_int {
    context.request(|instance| {
        let record = datum(record)?;
        // SAFETY: `out` is a place of the field's type.
        unsafe { output(instance.member(record, &record.ty.fields()?[field])?, out) }
    })
}

pub unsafe extern "C" fn sum(
    context: &OpenContext,
    ty: Name,
    out: Out,
    variant: usize,
    payload: *const In,
) -> c_int {
    // SAFETY: there is a value for each part of this variant's payload.
    context.request(|instance| unsafe {
        let ty = instance.type_named(name(ty)?)?;
        let types = types_of(instance, &ty.variants()?[variant].payload);
        output(with_inputs(instance, types, payload, |payload| instance.sum(&ty, variant, payload))?, out)
    })
}

pub unsafe extern "C" fn destruct(
    context: &OpenContext,
    outs: *const Out,
    sum: Option<&Handle>,
    variant: usize,
) -> c_int {
    context.request(|instance| {
        let sum = datum(sum)?;
        let wanted = &sum.ty.variants()?[variant];
        if sum.variant()?.0 != variant {
            return Err(Refusal::Variant(wanted.name.clone()));
        }
        let payload = wanted.payload.iter().map(|member| instance.member(sum, member));
        // SAFETY: there is a place for each value of this variant's payload.
        unsafe { outputs(payload.collect::<Answer<_>>()?, outs) }
    })
}

pub extern "C" fn variant(context: &OpenContext, sum: Option<&Handle>, out: &mut c_int) -> c_int {
    context.request(|_| datum(sum)?.variant().map(|(number, _)| *out = number as c_int))
}

/// With no `bytes`, this only gives the size. If they point to NULL, it allocates.
pub unsafe extern "C" fn store(
    context: &OpenContext,
    value: Option<&Handle>,
    bytes: *mut *mut u8,
    size_out: *mut usize,
) -> c_int {
    // SAFETY: memory that the caller gives has the size that an earlier call has told it.
    context.transfer(|instance| unsafe {
        let value = datum(value)?;
        let size = value.stored_size();
        *size_out.as_mut().ok_or(Refusal::Null)? = size;
        let Some(bytes) = bytes.as_mut() else { return Ok(()) };
        if !bytes.is_null() {
            return instance.store(value, room(*bytes, size)?);
        }
        let fresh = libc::calloc(size.max(1), 1).cast();
        let stored = instance.store(value, room(fresh, size).map_err(|_| Refusal::HostMemory(size))?);
        stored.map(|()| *bytes = fresh).inspect_err(|_| libc::free(fresh.cast()))
    })
}

pub unsafe extern "C" fn restore(context: &OpenContext, ty: Name, out: Out, mut bytes: *const u8) -> c_int {
    // SAFETY: the bytes are what `store` wrote, and their header says how many there are.
    context.transfer(|instance| unsafe {
        let mut take = |count| items(bytes, count).ok().inspect(|_| bytes = bytes.wrapping_add(count));
        output(instance.restore(&instance.type_named(name(ty)?)?, &mut take)?, out)
    })
}
