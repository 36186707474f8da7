//! As much of XLA's foreign function interface as a handler needs, after `xla/ffi/api/c_api.h`. Each struct starts with its
//! size and a list of extensions, and later releases only add to its end.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

/// A version newer than JAX knows would stop its back end from starting, and all that is used here is in this one.
const VERSION: [c_int; 2] = [0, 1];
const METADATA: c_int = 1;
const EXECUTE: c_int = 3;
const STRING: c_int = 4;
const INTERNAL_ERROR: c_int = 13;

/// XLA's, or null for success.
pub type Error = *mut c_void;

#[repr(C)]
struct Versioned<T> {
    size: usize,
    extensions: *const Extension,
    fields: T,
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: c_int,
    next: *const Extension,
    /// Only that of its kind has this.
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Versioned<[c_int; 2]>,
    traits: u32,
}

#[repr(C)]
struct Pair<A, B>(A, B);

#[repr(C)]
struct Allocation {
    context: *mut c_void,
    bytes: usize,
    alignment: usize,
    address: *mut c_void,
}

type Function<T> = unsafe extern "C" fn(*mut Versioned<T>) -> Error;

#[repr(C)]
struct Api {
    version: Versioned<[c_int; 2]>,
    internal: *const c_void,
    create_error: Function<Pair<*const c_char, c_int>>,
    error_details: *const c_void,
    destroy_error: unsafe extern "C" fn(*mut Versioned<Error>),
    register_handler: *const c_void,
    stream: Function<Pair<*mut c_void, *mut c_void>>,
    types_and_states: [*const c_void; 4],
    allocate: Function<Allocation>,
    free: Function<Pair<*mut c_void, Pair<usize, *mut c_void>>>,
    threads_futures_and_run: [*const c_void; 6],
    device_ordinal: Function<Pair<*mut c_void, i32>>,
}

#[repr(C)]
struct List<T> {
    length: i64,
    kinds: *const c_int,
    items: *const *const T,
}

#[repr(C)]
struct Span(*const u8, usize);

/// An element type, and an address.
type Buffer = Versioned<Pair<c_int, *mut u8>>;

#[repr(C)]
struct Fields {
    api: *const Versioned<Api>,
    context: *mut c_void,
    stage: c_int,
    args: Versioned<List<Buffer>>,
    results: Versioned<List<Buffer>>,
    attributes: Versioned<Pair<List<Span>, *const *const Span>>,
}

/// One call of a handler. Only XLA makes one, so all that it points to is valid while a reference to it lives.
#[repr(transparent)]
pub struct CallFrame(Versioned<Fields>);

fn versioned<T>(fields: T) -> Versioned<T> {
    Versioned { size: size_of::<Versioned<T>>(), extensions: null(), fields }
}

impl<T> List<T> {
    fn iter(&self) -> impl Iterator<Item = &T> {
        // SAFETY: it has so many items.
        (0..self.length as usize).map(|at| unsafe { &**self.items.add(at) })
    }
}

impl Span {
    fn bytes(&self) -> &[u8] {
        // SAFETY: it has so many bytes.
        if self.1 == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0, self.1) } }
    }
}

impl CallFrame {
    /// Answers a question about the handler, or else has `execute` do the call.
    pub fn handle(&self, execute: impl FnOnce(&Self) -> Result<(), String>) -> Error {
        let extension = self.0.extensions;
        // SAFETY: an extension of this kind has its metadata, which is ours to fill in.
        unsafe {
            if !extension.is_null() && (*extension).kind == METADATA {
                let metadata = (*extension).metadata;
                ((*metadata).version, (*metadata).traits) = (versioned(VERSION), 0);
                return null_mut();
            }
        }
        let run =
            std::panic::AssertUnwindSafe(
                || if self.0.fields.stage == EXECUTE { execute(self) } else { Ok(()) },
            );
        let Err(message) =
            std::panic::catch_unwind(run).unwrap_or_else(|_| Err("this is a bug: it has panicked".into()))
        else {
            return null_mut();
        };
        let message = CString::new(format!("syncut: {message}")).unwrap_or_default();
        // SAFETY: XLA copies the message.
        unsafe { (self.api().create_error)(&mut versioned(Pair(message.as_ptr(), INTERNAL_ERROR))) }
    }

    fn api(&self) -> &Api {
        // SAFETY: see the type.
        unsafe { &(*self.0.fields.api).fields }
    }

    fn ask<T>(&self, function: Function<T>, fields: T) -> Option<T> {
        let mut args = versioned(fields);
        // SAFETY: these are the function's arguments, and an error is ours to destroy.
        unsafe {
            let error = function(&mut args);
            if !error.is_null() {
                (self.api().destroy_error)(&mut versioned(error));
                return None;
            }
        }
        Some(args.fields)
    }

    /// Those of the arguments, and then of the results.
    pub fn addresses(&self) -> impl Iterator<Item = *mut u8> {
        self.0
            .fields
            .args
            .fields
            .iter()
            .chain(self.0.fields.results.fields.iter())
            .map(|buffer| buffer.fields.1)
    }

    pub fn string(&self, name: &str) -> Option<&[u8]> {
        let Pair(names, values) = &self.0.fields.attributes.fields;
        let at = names.iter().position(|own| own.bytes() == name.as_bytes())?;
        // SAFETY: each name has a kind and a value, which for a string is a span.
        unsafe { (*names.kinds.add(at) == STRING).then(|| (**values.add(at)).bytes()) }
    }

    /// The call's stream, and the number of its card.
    pub fn stream(&self) -> Option<(*mut c_void, usize)> {
        let (api, context) = (self.api(), self.0.fields.context);
        Some((
            self.ask(api.stream, Pair(context, null_mut()))?.1,
            self.ask(api.device_ordinal, Pair(context, 0))?.1 as usize,
        ))
    }

    /// Device memory from XLA's allocator. Once it is freed, only later work in the stream gets it.
    pub fn allocate(&self, bytes: usize) -> Option<*mut c_void> {
        let wanted = Allocation { context: self.0.fields.context, bytes, alignment: 16, address: null_mut() };
        self.ask(self.api().allocate, wanted).map(|given| given.address)
    }

    pub fn free(&self, address: *mut c_void, bytes: usize) {
        self.ask(self.api().free, Pair(self.0.fields.context, Pair(bytes, address)));
    }
}
