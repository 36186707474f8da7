//! `syncut._native`, over which the Python package is a thin layer.
//!
//! A context's lock is only ever taken without the GIL, since a call that holds that lock takes the GIL now and then to let
//! Python handle its signals.

mod arguments;
mod array;
#[expect(unsafe_code, reason = "DLPack is a C interface")]
mod dlpack;
mod error;
mod home;
mod module;
mod pass;
mod results;
mod signals;
#[expect(unsafe_code, reason = "XLA calls it through a C interface")]
mod xla;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::Array,
        module::Module,
        pass::{Explanation, Ir},
        xla::{admit_loop, xla_handler},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command as this script, and gives its exit status.
    #[pyfunction]
    fn command(py: Python<'_>, script: PathBuf, arguments: Vec<OsString>) -> u8 {
        let words = [script.clone().into()].into_iter().chain(arguments.clone()).collect();
        syncut_futhark::Invocation { command: script, arguments }.declare_script();
        py.detach(|| syncut_cli::run(words))
    }
}
