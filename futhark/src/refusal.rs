//! Why a request to a running program fails.

use std::io;

use syncut::RunError;

use crate::files::WriteError;
use crate::tuning::UnknownSize;
use crate::tuning::file::FileError;

pub(crate) type Answer<T> = Result<T, Refusal>;

/// Why a command of the server, a function of the C API or a run of an executable fails.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message explains it")]
pub enum Refusal {
    #[error("the line is empty")]
    EmptyLine,
    #[error("the line is not UTF-8 text")]
    NotText,
    #[error("a quotation is not closed")]
    OpenQuotation,
    #[error("usage: {0}")]
    Usage(&'static str),
    #[error("{0}")]
    Option(String),
    /// What was looked for, and by which name.
    #[error("there is no {0} `{1}`")]
    Unknown(&'static str, String),
    /// Futhark's tools know it by these words.
    #[error("Unknown variable: {0}")]
    UnknownVariable(String),
    #[error(
        "syncut's runtime has no unified memory, so the host could not follow a raw pointer; do not ask for it, and copy arrays with `futhark_values_*`"
    )]
    UnifiedMemory,
    #[error("the variable `{0}` already exists")]
    Taken(String),
    #[error("{what} has type {found}, but must have type {wanted}")]
    Type { what: String, found: String, wanted: String },
    #[error("expected {wanted} {of}, but got {given}")]
    Count { of: &'static str, wanted: usize, given: usize },
    /// The type, and what it should have been.
    #[error("the type {0} is not {1}")]
    Kind(String, &'static str),
    #[error("the value is not of the variant `{0}`")]
    Variant(String),
    #[error("Index {0:?} out of bounds for array of shape {1:?}.")]
    Bounds(Vec<i64>, Vec<usize>),
    #[error("no array can have the shape {0:?}")]
    Shape(Vec<i64>),
    #[error("the shapes {0:?} and {1:?} must be the same")]
    Irregular(Vec<usize>, Vec<usize>),
    #[error("the bytes are not those of a stored value of type {0}")]
    Stored(String),
    #[error("values of type {0} have no external representation")]
    Opaque(String),
    #[error("this is a bug in syncut: {0}")]
    Panic(String),
    #[error("the server cannot go on: {0}")]
    Stopped(io::Error),
    #[error("a pointer is NULL")]
    Null,
    #[error("the host has no room for {0} bytes")]
    HostMemory(usize),
    #[error("`{0}` is not an integer")]
    NotInteger(String),
    #[error("cannot read {0}: {1}")]
    Read(String, io::Error),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Tuning(#[from] FileError),
    #[error(transparent)]
    Size(#[from] UnknownSize),
    #[error(transparent)]
    Values(#[from] syncut::Error),
    #[error(transparent)]
    Run(#[from] RunError),
}

/// Checks that there are as many of something as there must be.
pub(crate) fn check_count(of: &'static str, wanted: usize, given: usize) -> Answer<()> {
    if wanted == given { Ok(()) } else { Err(Refusal::Count { of, wanted, given }) }
}
