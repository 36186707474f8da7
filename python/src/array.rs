//! An array that stays on its device.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyBufferError, PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::{MutexExt, PyOnceLock};
use pyo3::types::{PyBool, PyDict, PyTuple};
use syncut::{PrimType, Value, ValueType};

use crate::dlpack::{self, Device, Lease};
use crate::error::{plain, raised};
use crate::home::Home;

/// An array on a program's device. `numpy.asarray` copies it to the host, and `from_dlpack` of any library shares it.
#[pyclass(frozen, module = "syncut")]
pub struct Array {
    ty: ValueType,
    contents: Mutex<Contents>,
    home: Arc<Home>,
}

struct Contents {
    /// `None` once it has been donated.
    array: Option<syncut::Array>,
    has_own_memory: bool,
}

const DONATED: &str = "this array has been donated to a call, so it cannot be used again";

/// NumPy's name for the type of the elements.
pub fn dtype_name(ty: ValueType) -> String {
    match ty.element {
        element if element.is_float() => format!("float{}", element.bits()),
        element if element.is_integer() => {
            format!("{}int{}", if ty.unsigned { "u" } else { "" }, element.bits())
        }
        _ => "bool".into(),
    }
}

impl Array {
    pub fn new(home: &Arc<Home>, array: syncut::Array, ty: ValueType) -> Self {
        Self {
            ty,
            contents: Contents { array: Some(array), has_own_memory: false }.into(),
            home: home.clone(),
        }
    }

    pub fn belongs_to(&self, home: &Arc<Home>, ty: ValueType) -> bool {
        Arc::ptr_eq(&self.home, home) && self.ty == ty
    }

    pub fn handle(&self, py: Python<'_>) -> PyResult<syncut::Array> {
        self.contents.lock_py_attached(py).array.clone().ok_or_else(|| plain(DONATED))
    }

    /// The GIL must not be held.
    pub fn give_up(&self) {
        self.contents.lock().array = None;
    }

    /// Under a scheduler this waits for the call.
    fn sizes(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        let array = self.handle(py)?;
        Ok(py.detach(|| array.shape().into()))
    }

    fn to_numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let array = self.handle(py)?;
        let copy = EMPTY.import(py, "numpy", "empty")?.call1((self.shape(py)?, dtype_name(self.ty)))?;
        let lease = Lease::of(&copy, None)?;
        py.detach(|| lease.fill(|bytes| self.home.context().read_into(&array, bytes)))
            .map_err(raised)
            .map(|()| copy)
    }

    /// A handle that another library may write through, and its address. Memory that it shares, as with a constant of the
    /// program, is copied once.
    fn lend(&self) -> PyResult<(syncut::Array, u64)> {
        let (Contents { array, has_own_memory }, context) = (&mut *self.contents.lock(), self.home.context());
        let array = array.as_mut().ok_or_else(|| plain(DONATED))?;
        context.confirm(array).map_err(raised)?;
        if !*has_own_memory {
            context.make_writable(array).map_err(raised)?;
        }
        *has_own_memory = true;
        Ok((array.clone(), context.address(array).map_err(raised)?))
    }
}

#[pymethods]
impl Array {
    /// The size of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.sizes(py)?)
    }

    /// The type of the elements, as NumPy's.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("numpy")?.call_method1("dtype", (dtype_name(self.ty),))
    }

    /// The number of dimensions.
    #[getter]
    fn ndim(&self) -> usize {
        self.ty.rank
    }

    /// The number of elements.
    #[getter]
    fn size(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.sizes(py)?.iter().fold(1, |count, &size| size.saturating_mul(count)))
    }

    /// The name of its device.
    #[getter]
    fn device(&self) -> &str {
        self.home.context().device()
    }

    /// The elements, as nested lists.
    fn tolist<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.to_numpy(py)?.call_method0("tolist")
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.sizes(py)?[0])
    }

    /// Integers give an element, or a row that stays on the device. Any other index is NumPy's, on a copy.
    fn __getitem__<'py>(&self, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = index.py();
        let items = index.cast::<PyTuple>().map_or_else(|_| vec![index.clone()], |all| all.iter().collect());
        let integer = |item: &Bound<'_, PyAny>| {
            item.extract::<isize>().ok().filter(|_| !item.is_instance_of::<PyBool>())
        };
        let Some(integers) = items.iter().map(integer).collect::<Option<Vec<_>>>() else {
            return self.to_numpy(py)?.get_item(index);
        };
        let (array, shape) = (self.handle(py)?, self.sizes(py)?);
        let inside = |(axis, &at): (usize, &isize)| {
            let size = *shape.get(axis)?;
            (if at < 0 { size } else { 0 }).checked_add_signed(at).filter(|&at| at < size)
        };
        let indices = integers.iter().enumerate().map(inside).collect::<Option<Vec<_>>>();
        let outside =
            || PyIndexError::new_err(format!("the index {index} is out of bounds for the shape {shape:?}"));
        let indices = indices.ok_or_else(outside)?;
        let row = py.detach(|| self.home.context().index(&array, &indices)).map_err(raised)?;
        part(py, &self.home, row, self.ty.with_rank(shape.len() - indices.len()))
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err(
                "this always copies; `numpy.from_dlpack` shares an array on the CPU",
            ));
        }
        let own = self.to_numpy(py)?;
        match dtype {
            Some(dtype) => py.import("numpy")?.call_method1("asarray", (own, dtype)),
            None => Ok(own),
        }
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        self.home.device().into()
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (home, own) = (&self.home, self.home.device());
        let wanted = dl_device.as_ref().map_or(Ok(own), Device::from_python)?;
        if wanted == own && home.context().has_addresses() && self.ty.element != PrimType::Unit {
            let duplicate = (copy == Some(true)).then(|| self.handle(py)).transpose()?;
            let duplicate = duplicate.map(|array| Self::new(home, array, self.ty));
            let (array, address) = py.detach(|| duplicate.as_ref().unwrap_or(self).lend())?;
            return dlpack::export(
                py,
                (home.gpu.as_ref(), &home.returns),
                (array, self.ty, address),
                stream,
                max_version,
            );
        }
        if !wanted.is_host() || copy == Some(false) {
            return Err(PyBufferError::new_err(format!(
                "an array on {} can only be copied, to the host",
                self.device()
            )));
        }
        let options = PyDict::new(py);
        options.set_item("max_version", max_version)?;
        self.to_numpy(py)?.call_method("__dlpack__", (), Some(&options))
    }

    /// It is pickled as NumPy's array, which any program takes.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyAny>,))> {
        Ok((py.import("numpy")?.getattr("asarray")?, (self.to_numpy(py)?,)))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        this.py().import("syncut._values")?.call_method1("describe", (this,))?.extract()
    }
}

/// A number, or else an array.
pub fn part<'py>(
    py: Python<'py>,
    home: &Arc<Home>,
    array: syncut::Array,
    ty: ValueType,
) -> PyResult<Bound<'py, PyAny>> {
    let Some(scalar) = array.host_value().and_then(Value::as_scalar) else {
        return Array::new(home, array, ty).into_bound_py_any(py);
    };
    match ty.element {
        PrimType::Unit => Ok(py.None().into_bound(py)),
        PrimType::Bool => scalar.as_bool().into_bound_py_any(py),
        element if element.is_float() => scalar.as_f64().into_bound_py_any(py),
        _ if ty.unsigned => scalar.as_u64().into_bound_py_any(py),
        _ => scalar.as_i64().into_bound_py_any(py),
    }
}
