//! Contexts, and their errors.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex};

use clap::Parser;
use syncut::{Caller, RunError};

use super::{CProgram, Context, Name, arguments, guarded, malloced, name};
use crate::embedded::{Choices, announce};
use crate::instance::{Instance, lock};
use crate::refusal::{Answer, Refusal};

pub type LogLine = unsafe extern "C" fn(*mut c_void, Name);

const SUCCESS: c_int = 0;
const OTHER_ERROR: c_int = 1;
const PROGRAM_ERROR: c_int = 2;
const OUT_OF_MEMORY: c_int = 3;

pub struct OpenContext {
    /// Or why it did not start, which every request then fails with.
    instance: Answer<Instance>,
    errors: Mutex<Vec<Error>>,
}

/// A thread's last error, until it is taken.
struct Error {
    /// With none, any thread may take it.
    caller: Option<Caller>,
    message: String,
    /// What the next `sync` returns. Under Futhark a copy does not wait, so the failure of an earlier kernel shows
    /// only there. Here the copy learns of it first, and its caller may not look.
    deferred: c_int,
}

fn code(refusal: &Refusal) -> c_int {
    match refusal {
        Refusal::Run(RunError::OutOfMemory(_)) | Refusal::HostMemory(_) => OUT_OF_MEMORY,
        Refusal::Run(RunError::Failed(_) | RunError::Request(_)) | Refusal::Type { .. } => PROGRAM_ERROR,
        _ => OTHER_ERROR,
    }
}

impl OpenContext {
    /// Does a request, keeps its error, and gives its code.
    pub fn request(&self, work: impl FnOnce(&Instance) -> Answer<()>) -> c_int {
        self.attempt(false, work)
    }

    /// The same, for a request that may come upon the failure of an earlier kernel.
    pub fn transfer(&self, work: impl FnOnce(&Instance) -> Answer<()>) -> c_int {
        self.attempt(true, work)
    }

    fn attempt(&self, defers: bool, work: impl FnOnce(&Instance) -> Answer<()>) -> c_int {
        match &self.instance {
            Ok(instance) => {
                guarded(|| work(instance)).map_or_else(|refusal| self.fail(defers, &refusal), |()| SUCCESS)
            }
            Err(refusal) => self.fail(false, refusal),
        }
    }

    fn fail(&self, defers: bool, refusal: &Refusal) -> c_int {
        let mut errors = lock(&self.errors);
        // What follows from a failure that nobody has seen must not hide it.
        if !errors.iter().any(|error| error.is_here() && error.deferred != SUCCESS) {
            let is_deferred =
                defers && matches!(refusal, Refusal::Run(RunError::Failed(_) | RunError::Fault(_)));
            let deferred = if is_deferred { code(refusal) } else { SUCCESS };
            errors.retain(|error| !error.is_here());
            errors.push(Error { caller: Some(Caller::current()), message: refusal.to_string(), deferred });
        }
        code(refusal)
    }
}

impl Error {
    fn is_here(&self) -> bool {
        self.caller.as_ref().is_none_or(Caller::is_here)
    }
}

pub unsafe extern "C" fn open(
    program: &CProgram,
    count: c_int,
    options: *const Name,
    log: LogLine,
    argument: *mut c_void,
) -> Context {
    // The argument is the C side's context, which outlives this one and may be used from any thread.
    let argument = argument.expose_provenance();
    let log = move |line: &str| {
        let line = line.replace('\0', " ") + "\0";
        // SAFETY: the line is a C string, and the argument is as `log` expects it.
        unsafe { log(ptr::with_exposed_provenance_mut(argument), line.as_ptr().cast()) }
    };
    let instance = guarded(|| {
        // SAFETY: generated C passes so many options.
        let choices = Choices::try_parse_from(unsafe { arguments(count, options) }?);
        let choices = choices.map_err(|usage| Refusal::Option(usage.to_string()))?;
        // SAFETY: generated C passes its own program.
        let (program, options) = unsafe { program.embedded() }?.load(&choices)?;
        let instance = Instance::new(program, options, &choices.settings, Arc::new(log))?;
        announce(&instance.context);
        instance.context.prepare(&instance.entries.keys().map(String::as_str).collect::<Vec<_>>())?;
        Ok(instance)
    });
    let error = instance.as_ref().err().map(|refusal| Error {
        caller: None,
        message: refusal.to_string(),
        deferred: SUCCESS,
    });
    Box::into_raw(Box::new(OpenContext { instance, errors: Vec::from_iter(error).into() }))
}

pub unsafe extern "C" fn close(context: Context) {
    _ = guarded(|| {
        // SAFETY: `open` made it, and C frees each context once.
        drop(unsafe { Box::from_raw(context.cast_mut()) });
        Ok(())
    });
}

pub extern "C" fn take_error(context: &OpenContext) -> *mut c_char {
    let mut errors = lock(&context.errors);
    errors.iter().rposition(Error::is_here).map_or(ptr::null_mut(), |at| malloced(&errors.remove(at).message))
}

pub extern "C" fn sync(context: &OpenContext) -> c_int {
    let code = context.request(Instance::sync);
    let mut errors = lock(&context.errors);
    let unseen = errors.iter_mut().find(|error| error.deferred != SUCCESS && error.is_here());
    unseen.map_or(code, |error| std::mem::take(&mut error.deferred))
}

pub extern "C" fn clear_caches(context: &OpenContext) -> c_int {
    context.request(|instance| Ok(instance.context.clear_caches()?))
}

pub extern "C" fn pause_profiling(context: &OpenContext, is_paused: c_int) -> c_int {
    context.request(|instance| {
        instance.pause_profiling(is_paused != 0);
        Ok(())
    })
}

pub extern "C" fn report(context: &OpenContext, out: &mut *mut c_char) -> c_int {
    context.transfer(|instance| instance.report().map(|report| *out = malloced(&report)))
}

pub unsafe extern "C" fn set_size(context: &OpenContext, size: Name, value: i64) -> c_int {
    // SAFETY: the name is a C string.
    context.request(|instance| instance.set_size(unsafe { name(size) }?, value))
}
