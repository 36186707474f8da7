//! The table of functions that the shared library exports, which `c/runtime.h` describes.
//!
//! Only generated C calls these, with what its own caller gave it. So every pointer is as Futhark's C API demands:
//! a live handle, or memory of the size that the types imply. NULL is refused where the API can hand one out.
//! No panic leaves a function here.

mod context;
mod values;

use std::ffi::{CStr, OsString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use clap::Parser;
use context::{LogLine, OpenContext};
use values::Handle;

use crate::embedded::{Choices, Embedded};
use crate::executable;
use crate::refusal::{Answer, Refusal};

type Context = *const OpenContext;
type Name = *const c_char;
/// The address of a scalar, or a handle.
type In = *const c_void;
/// Where a scalar or a handle is to be written.
type Out = *mut c_void;

#[repr(C)]
struct CProgram {
    ir: *const *const c_char,
    kernels: *const u8,
    kernels_size: usize,
}

/// The order and the types are those of `struct syncut_runtime`. Programs that were compiled long ago rely on
/// them, so any change but an addition at the end needs a table with a new name.
#[repr(C)]
struct Runtime {
    main: unsafe extern "C" fn(&CProgram, c_int, c_int, *const Name) -> c_int,
    cuda_source: unsafe extern "C" fn(&CProgram) -> *mut c_char,
    open: unsafe extern "C" fn(&CProgram, c_int, *const Name, LogLine, *mut c_void) -> Context,
    close: unsafe extern "C" fn(Context),
    take_error: extern "C" fn(&OpenContext) -> *mut c_char,
    free: unsafe extern "C" fn(*mut Handle),
    shape: extern "C" fn(Option<&Handle>) -> *const i64,

    sync: extern "C" fn(&OpenContext) -> c_int,
    clear_caches: extern "C" fn(&OpenContext) -> c_int,
    pause_profiling: extern "C" fn(&OpenContext, c_int) -> c_int,
    report: extern "C" fn(&OpenContext, &mut *mut c_char) -> c_int,
    set_size: unsafe extern "C" fn(&OpenContext, Name, i64) -> c_int,
    call: unsafe extern "C" fn(&OpenContext, Name, *const Out, *const In) -> c_int,

    upload: unsafe extern "C" fn(&OpenContext, Name, Out, *const u8, *const i64) -> c_int,
    download: unsafe extern "C" fn(&OpenContext, Option<&Handle>, *mut u8) -> c_int,
    borrow: unsafe extern "C" fn(&OpenContext, Name, Out, u64, *const i64) -> c_int,
    address: extern "C" fn(&OpenContext, Option<&Handle>, &mut u64) -> c_int,
    array: unsafe extern "C" fn(&OpenContext, Name, Out, *const In, *const i64) -> c_int,
    index: unsafe extern "C" fn(&OpenContext, Out, Option<&Handle>, *const i64) -> c_int,
    set: unsafe extern "C" fn(&OpenContext, Option<&mut Handle>, Option<&Handle>, *const i64) -> c_int,

    record: unsafe extern "C" fn(&OpenContext, Name, Out, *const In) -> c_int,
    project: unsafe extern "C" fn(&OpenContext, Out, Option<&Handle>, usize) -> c_int,
    sum: unsafe extern "C" fn(&OpenContext, Name, Out, usize, *const In) -> c_int,
    destruct: unsafe extern "C" fn(&OpenContext, *const Out, Option<&Handle>, usize) -> c_int,
    variant: extern "C" fn(&OpenContext, Option<&Handle>, &mut c_int) -> c_int,
    store: unsafe extern "C" fn(&OpenContext, Option<&Handle>, *mut *mut u8, *mut usize) -> c_int,
    restore: unsafe extern "C" fn(&OpenContext, Name, Out, *const u8) -> c_int,

    settle: unsafe extern "C" fn(&OpenContext, Name, *const In) -> c_int,
}

#[unsafe(export_name = "syncut_runtime_release")]
static RELEASE: u64 = crate::c::RELEASE;

#[unsafe(export_name = "syncut_runtime_1")]
static RUNTIME: Runtime = Runtime {
    main,
    cuda_source,
    open: context::open,
    close: context::close,
    take_error: context::take_error,
    free: values::free,
    shape: values::shape,
    sync: context::sync,
    clear_caches: context::clear_caches,
    pause_profiling: context::pause_profiling,
    report: context::report,
    set_size: context::set_size,
    call: values::call,
    upload: values::upload,
    download: values::download,
    borrow: values::borrow,
    address: values::address,
    array: values::array,
    index: values::index,
    set: values::set,
    record: values::record,
    project: values::project,
    sum: values::sum,
    destruct: values::destruct,
    variant: values::variant,
    store: values::store,
    restore: values::restore,
    settle: values::settle,
};

/// Turns a panic into an error.
fn guarded<T>(work: impl FnOnce() -> Answer<T>) -> Answer<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let message =
            payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Refusal::Panic(message.unwrap_or("no message").into()))
    })
}

/// An array from C, which may be NULL if it is empty.
unsafe fn items<'a, T>(start: *const T, count: usize) -> Answer<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Refusal::Null),
        // SAFETY: it is not NULL, and the caller vouches for the count.
        _ => Ok(unsafe { slice::from_raw_parts(start, count) }),
    }
}

unsafe fn name<'a>(text: Name) -> Answer<&'a str> {
    // SAFETY: a name is a C string that outlives the call.
    unsafe { CStr::from_ptr(text) }.to_str().map_err(|_| Refusal::NotText)
}

unsafe fn arguments(count: c_int, start: *const Name) -> Answer<Vec<OsString>> {
    let argument = |&text: &Name| {
        // SAFETY: each argument is a C string.
        let bytes = unsafe { CStr::from_ptr(text) }.to_bytes();
        #[cfg(unix)]
        return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).to_owned();
        #[cfg(not(unix))]
        return String::from_utf8_lossy(bytes).into_owned().into();
    };
    // SAFETY: there are `count` arguments, as for `main`.
    Ok(unsafe { items(start, count.try_into().unwrap_or(0)) }?.iter().map(argument).collect())
}

/// A C string that its receiver frees with `free`, or NULL if there is no room.
fn malloced(text: &str) -> *mut c_char {
    let text = text.replace('\0', " ") + "\0";
    // SAFETY: the text ends in its only NUL.
    unsafe { libc::strdup(text.as_ptr().cast()) }
}

impl CProgram {
    unsafe fn embedded(&self) -> Answer<Embedded<'_>> {
        // SAFETY: the pieces end in NULL, and nothing is read past that.
        let pieces = (0..).map(|number| unsafe { *self.ir.add(number) }).take_while(|piece| !piece.is_null());
        // SAFETY: each piece is a string literal.
        let ir = pieces.flat_map(|piece| unsafe { CStr::from_ptr(piece) }.to_bytes()).copied().collect();
        // SAFETY: generated C gives the size of its own array.
        let kernels = unsafe { items(self.kernels, self.kernels_size) }?;
        Ok(Embedded { ir: String::from_utf8(ir).map_err(|_| Refusal::NotText)?, kernels })
    }
}

unsafe extern "C" fn main(program: &CProgram, is_server: c_int, count: c_int, start: *const Name) -> c_int {
    // A panic has printed its own message.
    // SAFETY: generated C passes its own program, and the arguments of its `main`.
    guarded(|| unsafe {
        Ok(executable::main(&program.embedded()?, is_server != 0, &arguments(count, start)?))
    })
    .unwrap_or(1)
}

unsafe extern "C" fn cuda_source(program: &CProgram) -> *mut c_char {
    let source = guarded(|| {
        // SAFETY: generated C passes its own program.
        let (program, options) = unsafe { program.embedded() }?.load(&Choices::parse_from([""; 0]))?;
        Ok(syncut::cuda_source(&program, &options)?)
    });
    source.map_or(ptr::null_mut(), |source| malloced(&source))
}
