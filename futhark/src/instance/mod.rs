//! A program on a device, with values that stay there: what the server, the C API and executables all drive.

mod arrays;
mod datum;
mod fillers;
mod log;
mod report;
mod settings;
mod storage;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use arrays::{byte_count, checked_shape};
pub use datum::Datum;
pub use log::{Log, say};
use report::Tally;
pub use settings::Settings;
use syncut::{Array, Context, DeviceChoice, Program, RunOptions};

use crate::entries::{self, Entry};
use crate::refusal::{Answer, Refusal, check_count};
use crate::tuning::sizes;
use crate::types::{Type, Types};

pub struct Instance {
    pub program: Program,
    pub types: Types,
    pub entries: BTreeMap<String, Entry>,
    pub context: Context,
    /// Where to say what is called, if that was asked for.
    call_log: Option<Log>,
    tally: Mutex<Tally>,
}

/// A panic is reported to the one who met it, and must not fail every later request too.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Instance {
    /// Opens the device for a program, as it is written. `log` takes traces, and whatever the settings ask for.
    pub fn new(program: Program, mut options: RunOptions, settings: &Settings, log: Log) -> Answer<Self> {
        settings.configure(&mut options, &program)?;
        let context = match settings.logs() {
            true => Context::new(&log::tracing_thresholds(&program), &options)?,
            false => Context::new(&program, &options)?,
        };
        context.set_tracer(log::tracer(log.clone()));
        let call_log = settings.logs().then_some(log);
        if let Some(log) = &call_log {
            let file = process_path::get_dylib_path().unwrap_or_default();
            log(&format!("Using runtime: syncut {} in {}", env!("CARGO_PKG_VERSION"), file.display()));
            log(&format!("Using device: {}", context.device()));
        }
        let (types, tally) = (
            Types::of(&program),
            Mutex::new(Tally::new(settings.profiles(), options.device == DeviceChoice::All)),
        );
        let instance =
            Self { entries: entries::of(&program, &types), program, types, context, call_log, tally };
        instance.pause_profiling(false);
        Ok(instance)
    }

    pub fn entry(&self, name: &str) -> Answer<&Entry> {
        self.entries.get(name).ok_or_else(|| Refusal::Unknown("entry point", name.into()))
    }

    pub fn type_named(&self, name: &str) -> Answer<Arc<Type>> {
        self.types.named(name).ok_or_else(|| Refusal::Unknown("type", name.into()))
    }

    /// The arrays and scalars that some arguments are made of.
    pub fn parts(&self, entry: &Entry, arguments: &[&Datum]) -> Answer<Vec<Array>> {
        check_count("arguments", entry.params.len(), arguments.len())?;
        for (argument, param) in arguments.iter().zip(&entry.params) {
            argument.check_type(&param.ty.name, || format!("the argument for `{}`", param.name))?;
        }
        let mut parts: Vec<_> = arguments.iter().flat_map(|argument| &argument.parts).cloned().collect();
        if entry.params.iter().any(|param| self.has_sums(&param.ty)) {
            self.fit_fillers(entry, arguments, &mut parts)?;
        }
        Ok(parts)
    }

    /// As [`Context::settle`].
    pub fn settle(&self, entry: &Entry, arguments: &[&Datum]) -> Answer<()> {
        Ok(self.context.settle(&entry.name, &self.parts(entry, arguments)?)?)
    }

    /// Starts a call, and gives a value for each result. As under Futhark, a consumed argument is updated where
    /// it is, and a kernel's failure may be reported only by a later request.
    pub fn call(&self, entry: &Entry, arguments: &[&Datum]) -> Answer<Vec<Datum>> {
        let parts = self.parts(entry, arguments)?;
        if let Some(log) = &self.call_log {
            log(&format!("Calling entry point {}.", entry.name));
        }
        let mut parts = self.context.call_in_place(&entry.name, &parts)?.into_iter();
        let result =
            |ty: &Arc<Type>| Datum { ty: ty.clone(), parts: parts.by_ref().take(ty.parts.len()).collect() };
        Ok(entry.results.iter().map(|result| &result.ty).map(result).collect())
    }

    /// Waits for all calls, and reports the first failure among them.
    pub fn sync(&self) -> Answer<()> {
        Ok(self.context.sync()?)
    }

    /// Changes a tunable size for the calls to come. Values stay valid.
    pub fn set_size(&self, name: &str, value: i64) -> Answer<()> {
        let mut params = self.context.params();
        sizes::assign(&mut params, &self.program, name, value)?;
        Ok(self.context.set_params(params)?)
    }
}
