//! The package's exceptions.

use std::fmt::Display;

use pyo3::prelude::*;
use syncut::{RunError, location};
use syncut_futhark::Refusal;

pyo3::import_exception!(syncut._errors, Error);
pyo3::import_exception!(syncut._errors, ArgumentError);

pub fn plain(cause: impl Display) -> PyErr {
    Error::new_err(format!("{cause:#}"))
}

/// A failed check gives its place too.
pub fn raised(cause: impl Into<Refusal>) -> PyErr {
    let cause = cause.into();
    let Refusal::Run(RunError::Failed(failure)) = &cause else { return plain(cause) };
    match location::spans(&failure.origin).first() {
        Some(span) => Error::new_err((cause.to_string(), span.file.to_owned(), span.start.line)),
        None => plain(cause),
    }
}
