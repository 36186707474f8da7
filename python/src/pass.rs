//! What the pass decides for a program. None of this opens a device.

use std::path::PathBuf;

use pyo3::prelude::*;
use syncut::{Listing, Options, Program, RunOptions, Snapshot, location};
use syncut_cli::files;

use crate::error::{plain, raised};

/// A program as it is written, with the text that its positions count in.
#[pyclass(frozen, module = "syncut._native")]
pub struct Ir {
    #[pyo3(get)]
    pub text: String,
    #[pyo3(get)]
    path: PathBuf,
    program: Program,
}

fn naming(entry: &str) -> RunOptions {
    let mut options = RunOptions::default();
    options.entry = entry.into();
    options
}

#[pymethods]
impl Ir {
    /// Reads a file, unless its IR is given.
    #[new]
    #[pyo3(signature = (path, text = None))]
    fn new(py: Python<'_>, path: PathBuf, text: Option<String>) -> PyResult<Self> {
        let (program, text) = py
            .detach(|| match text {
                Some(text) => files::parse(text.as_bytes(), &path).map(|program| (program, text)),
                None => files::read_program_and_ir(&path),
            })
            .map_err(plain)?;
        Ok(Self { text, path, program })
    }

    fn entry_names(&self) -> Vec<&str> {
        self.program.entry_names()
    }

    fn table(&self, py: Python<'_>) -> String {
        py.detach(|| Listing::new(&self.program, &syncut::analyse_prog(&self.program)).to_string())
    }

    fn snapshot(&self, py: Python<'_>, entries: Vec<String>) -> PyResult<String> {
        let runs = Vec::from_iter(entries.iter().map(|entry| naming(entry)));
        py.detach(|| Snapshot::of_entries(&self.program, &Options::default(), &runs))
            .map(|own| own.to_string())
            .map_err(raised)
    }

    fn explain(&self, py: Python<'_>, entry: &str) -> PyResult<Explanation> {
        let ir_name = files::shown_ir(&self.path);
        let own = py
            .detach(|| syncut::explain(&self.program, &Options::default(), &naming(entry)))
            .map_err(raised)?;
        Ok(Explanation(
            own.quoting(&ir_name, &self.text, |name| files::read_named_source(name, &self.path)),
            ir_name,
        ))
    }
}

/// With the name of its IR.
#[pyclass(frozen, module = "syncut._native")]
pub struct Explanation(syncut::Explanation, String);

#[pymethods]
impl Explanation {
    /// The number of each sync, its place, how many loops are around it, and its reason.
    fn syncs(&self) -> Vec<(usize, String, usize, &str)> {
        let syncs = self.0.syncs().iter();
        syncs
            .map(|sync| (sync.id, location::shown(&sync.origin, &self.1), sync.loops.len(), &*sync.reason))
            .collect()
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    fn json(&self) -> String {
        self.0.to_json()
    }

    fn dot(&self) -> String {
        self.0.to_dot()
    }

    fn html(&self) -> String {
        self.0.to_html()
    }
}
