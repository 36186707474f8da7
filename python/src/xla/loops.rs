//! The loops that XLA has been given as calls. Each call carries its loop's text, so that one from JAX's persistent cache
//! needs nothing else.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use syncut::{Context, Control, DeviceChoice, Program, RunError, RunOptions};
use syncut_runtime::Guest;
use syncut_stablehlo::{Convention, Effort};

/// The one that was used longest ago makes room for another, and is translated again if it comes back.
const MOST_LOOPS: usize = 512;

static KNOWN: Mutex<VecDeque<(Vec<u8>, Arc<Loop>)>> = Mutex::new(VecDeque::new());

pub struct Loop {
    program: Program,
    pub effort: Effort,
    guests: Mutex<HashMap<usize, Guest>>,
    on_host: Mutex<Option<Arc<Context>>>,
}

fn options() -> RunOptions {
    let mut options = RunOptions::default();
    options.cache = syncut_futhark::files::cache_folder();
    options
}

impl Loop {
    /// `key` is a digest of the text.
    pub fn get(key: &[u8], text: &[u8]) -> Result<Arc<Self>, String> {
        let mut known = KNOWN.lock();
        if let Some(found) = known.iter().position(|(own, _)| own == key).and_then(|at| known.remove(at)) {
            known.push_front(found);
            return Ok(known[0].1.clone());
        }
        drop(known);
        syncut_futhark::install_logger();
        let translated =
            syncut_stablehlo::translate(&String::from_utf8_lossy(text), "loop", Convention::Buffers);
        let (program, effort) = translated.map_err(|error| error.message().to_owned())?;
        let new = Arc::new(Self { program, effort, guests: Mutex::default(), on_host: Mutex::default() });
        let mut known = KNOWN.lock();
        known.truncate(MOST_LOOPS - 1);
        known.push_front((key.into(), new.clone()));
        Ok(new)
    }

    pub fn check(&self) -> Result<(), RunError> {
        Guest::check(&self.program, &options())
    }

    pub fn on_card<T>(
        &self,
        card: usize,
        work: impl FnOnce(&mut Guest) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        match self.guests.lock().entry(card) {
            Entry::Occupied(mut known) => work(known.get_mut()),
            Entry::Vacant(room) => {
                let mut options = options();
                options.card = card.into();
                work(room.insert(Guest::new(&self.program, &options)?))
            }
        }
    }

    /// Runs it on the CPU or, for tests, on the device that `SYNCUT_DEVICE` names: `sim` or `cuda`.
    ///
    /// # Safety
    /// There must be host memory of the right size for each argument and then each result.
    pub unsafe fn run_on_host(&self, addresses: &[*mut u8]) -> Result<(), RunError> {
        let context = self.context()?;
        let main = self.program.entry_named("main").expect("the translation has one");
        let (function, (types, _)) = (&self.program[main], self.program.signature(main));
        let (mut args, mut results) = (Vec::new(), Vec::new());
        for ((&param, ty), &address) in function.params().iter().zip(types).zip(addresses) {
            let shape = Vec::from_iter(
                function.ty(param).shape().iter().filter_map(|size| Some(size.constant()?.as_u64() as usize)),
            );
            let length = shape.iter().product::<usize>() * ty.element.bytes();
            let bytes = std::ptr::slice_from_raw_parts_mut(
                if length == 0 { std::ptr::dangling_mut() } else { address },
                length,
            );
            if function[param].unique {
                args.push(context.upload(ty, &shape, &vec![0; length])?);
                results.push(bytes);
            } else {
                // SAFETY: the caller's promise.
                args.push(context.upload(ty, &shape, unsafe { &*bytes })?);
            }
        }
        for (array, bytes) in context.call("main", args)?.iter().zip(results) {
            // SAFETY: the caller's promise.
            context.read_into(array, unsafe { &mut *bytes })?;
        }
        Ok(())
    }

    fn context(&self) -> Result<Arc<Context>, RunError> {
        let (mut known, mut options) = (self.on_host.lock(), options());
        if let Some(context) = &*known {
            return Ok(context.clone());
        }
        (options.device, options.control) = match std::env::var("SYNCUT_DEVICE").as_deref() {
            Ok("sim") => (DeviceChoice::Simulated, Control::Device),
            Ok("cuda") => (DeviceChoice::Cuda, Control::Device),
            _ => (DeviceChoice::Cpu, options.control),
        };
        Ok(known.insert(Context::new(&self.program, &options)?.into()).clone())
    }
}
