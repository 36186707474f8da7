//! A program on a device.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use clap::Parser;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use syncut::Counts;
use syncut_futhark::embedded::{Choices, Embedded, announce};
use syncut_futhark::entries::Entry;
use syncut_futhark::instance::{Datum, Instance, say};

use crate::arguments::Arguments;
use crate::dlpack;
use crate::error::{plain, raised};
use crate::home::Home;
use crate::pass::Ir;
use crate::results::to_python;
use crate::signals::interruptibly;

/// An entry point's name, its parameters as name, type and whether it is consumed, the types of its results, and its doc comment.
type Description = (String, Vec<(String, String, bool)>, Vec<String>, Option<String>);

#[pyclass(frozen, module = "syncut._native")]
pub struct Module(Arc<Home>);

impl Module {
    fn entry(&self, name: &str) -> PyResult<&Entry> {
        self.0.instance.entry(name).map_err(raised)
    }
}

#[pymethods]
impl Module {
    /// The options are those of a compiled executable.
    #[new]
    fn new(py: Python<'_>, ir: &Ir, options: Vec<OsString>) -> PyResult<Self> {
        let choices = Choices::try_parse_from(options).map_err(plain)?;
        py.detach(|| {
            let (program, options) =
                Embedded { ir: ir.text.clone(), kernels: &[] }.load(&choices).map_err(raised)?;
            let instance =
                Instance::new(program, options, &choices.settings, Arc::new(say)).map_err(raised)?;
            announce(&instance.context);
            Ok(Self(Arc::new(Home { gpu: instance.context.gpu(), instance, returns: Arc::default() })))
        })
    }

    fn device(&self) -> &str {
        self.0.context().device()
    }

    fn entries(&self) -> Vec<Description> {
        let describe = |entry: &Entry| {
            let params =
                entry.params.iter().map(|param| (param.name.clone(), param.ty.name.clone(), param.is_unique));
            let results = entry.results.iter().map(|result| result.ty.name.clone());
            let documentation =
                self.0.instance.program[entry.function].entry().and_then(|own| own.documentation.as_deref());
            (entry.name.clone(), params.collect(), results.collect(), documentation.map(Into::into))
        };
        self.0.instance.entries.values().map(describe).collect()
    }

    /// There must be an argument for each parameter.
    fn call<'py>(&self, name: &str, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let (py, home, entry) = (arguments.py(), &self.0, self.entry(name)?);
        let (data, arguments) = Arguments::convert(home, entry, arguments)?;
        let outcome = interruptibly(py, |interrupt| {
            home.returns.reclaim(home.gpu.as_ref())?;
            let parts = home.instance.parts(entry, &Vec::from_iter(&data))?;
            drop(data);
            arguments.give_up_donations();
            let mut results = home.context().call_until(name, parts, interrupt)?;
            arguments.separate(&mut results)?;
            Ok::<_, syncut_futhark::Refusal>(results)
        });
        drop(arguments);
        dlpack::release_finished(py);
        let mut parts = outcome?.map_err(raised)?.into_iter();
        let mut results = entry.results.iter().map(|result| {
            let parts = parts.by_ref().take(result.ty.parts.len()).collect();
            to_python(py, home, Datum { ty: result.ty.clone(), parts })
        });
        match results.len() {
            1 => results.next().expect("there is one"),
            _ => PyTuple::new(py, results.collect::<PyResult<Vec<_>>>()?).map(Bound::into_any),
        }
    }

    fn settle(&self, name: &str, arguments: &Bound<'_, PyTuple>) -> PyResult<()> {
        let (py, entry) = (arguments.py(), self.entry(name)?);
        let (data, _borrowed) = Arguments::convert(&self.0, entry, arguments)?;
        py.detach(|| self.0.instance.settle(entry, &Vec::from_iter(&data))).map_err(raised)
    }

    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        let outcome = py.detach(|| self.0.instance.sync());
        dlpack::release_finished(py);
        outcome.map_err(raised)
    }

    fn clear_caches(&self, py: Python<'_>) -> PyResult<()> {
        let home = &self.0;
        py.detach(|| home.returns.reclaim(home.gpu.as_ref()).and(home.context().clear_caches()))
            .map_err(raised)
    }

    /// The syncs and launches of all calls so far, and the bytes of all transfers.
    fn counts(&self, py: Python<'_>) -> BTreeMap<&'static str, u64> {
        let context = self.0.context();
        let (Counts { syncs, launches, .. }, Counts { bytes_to_device, bytes_to_host, .. }) =
            py.detach(|| (context.counts_of_calls(), context.counts()));
        [
            ("syncs", syncs),
            ("launches", launches),
            ("bytes_to_device", bytes_to_device),
            ("bytes_to_host", bytes_to_host),
        ]
        .into()
    }
}
