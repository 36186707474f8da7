//! From a call's results to Python's objects.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple, PyType};
use syncut_futhark::instance::Datum;
use syncut_futhark::types::{Kind, Member};

use crate::array::part;
use crate::error::raised;
use crate::home::Home;

type Object<'py> = PyResult<Bound<'py, PyAny>>;

/// A number, an array, a tuple, or one of the classes of `syncut._values`. Those hold their members as Python's objects,
/// so they need no program to be taken apart or pickled.
pub fn to_python<'py>(py: Python<'py>, home: &Arc<Home>, mut datum: Datum) -> Object<'py> {
    static CLASSES: [PyOnceLock<Py<PyType>>; 3] = [const { PyOnceLock::new() }; 3];
    let class = |at: usize| CLASSES[at].import(py, "syncut._values", ["Record", "Variant", "Opaque"][at]);
    let ty = datum.ty.clone();
    let members = |members: &[Member]| {
        let each = |member| to_python(py, home, home.instance.member(&datum, member).map_err(raised)?);
        PyTuple::new(py, members.iter().map(each).collect::<PyResult<Vec<_>>>()?)
    };
    match &ty.kind {
        &Kind::Primitive(own) => part(py, home, datum.parts.remove(0), own),
        Kind::Record(fields) if ty.as_tuple().is_some() => members(fields).map(Bound::into_any),
        Kind::Record(fields) | Kind::Array { fields: Some(fields), .. } => {
            let by_name = PyDict::new(py);
            fields
                .iter()
                .zip(members(fields)?)
                .try_for_each(|(field, value)| by_name.set_item(&field.name, value))?;
            class(0)?.call1((&ty.name, by_name))
        }
        Kind::Sum(_) => {
            let (_, variant) = datum.variant().map_err(raised)?;
            class(1)?.call1((&variant.name, members(&variant.payload)?))
        }
        Kind::Array { .. } | Kind::Hidden => {
            let parts =
                datum.parts.into_iter().zip(&ty.parts).map(|(array, &own)| part(py, home, array, own));
            class(2)?.call1((&ty.name, PyTuple::new(py, parts.collect::<PyResult<Vec<_>>>()?)?))
        }
    }
}
