//! From Python's objects to a call's arguments.
//!
//! What has the right type and layout is taken here. Anything else first goes through NumPy, in `syncut._convert`.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use pyo3::exceptions::{PyBufferError, PyException};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyTuple, PyType};
use syncut::{PrimType, RunError, Scalar, Value, ValueType};
use syncut_futhark::entries::Entry;
use syncut_futhark::instance::Datum;
use syncut_futhark::types::{Kind, Member, Type};

use crate::array::{Array, dtype_name};
use crate::dlpack::{Device, Lease};
use crate::error::{ArgumentError, raised};
use crate::home::Home;

/// What must be seen to around a call.
pub struct Arguments<'a> {
    home: &'a Arc<Home>,
    /// The arrays in the caller's memory. Each has this second handle, so the call does not update it.
    borrowed: Vec<syncut::Array>,
    /// They are only taken from their objects once all arguments have turned out to fit.
    donations: Vec<Py<Array>>,
}

/// What a value is for.
#[derive(Clone, Copy)]
struct Place<'a> {
    name: &'a str,
    outer: Option<&'a Place<'a>>,
    is_consumed: bool,
    is_donated: bool,
}

impl Display for Place<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.outer.map_or(Ok(()), |outer| write!(f, "{outer}."))?;
        f.write_str(self.name)
    }
}

impl Place<'_> {
    fn refuses(&self, ty: impl Display, why: impl Display) -> PyErr {
        ArgumentError::new_err(format!("the parameter `{self}` has type {ty}, but {why}"))
    }

    /// Makes an exception of the conversion, or of another library, name the parameter.
    fn blaming(&self, py: Python<'_>, ty: impl Display, cause: PyErr) -> PyErr {
        if !cause.is_instance_of::<PyException>(py) {
            return cause;
        }
        let error = self.refuses(ty, cause.value(py));
        error.set_cause(py, Some(cause));
        error
    }
}

fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static CONVERT: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    CONVERT.get_or_try_init(py, || py.import("syncut._convert").map(Bound::unbind))?.bind(py).getattr(name)
}

/// A plain Python number that plainly fits.
fn number(value: &Bound<'_, PyAny>, ty: ValueType) -> Option<Scalar> {
    let element = ty.element;
    if let Ok(truth) = value.cast_exact::<PyBool>() {
        return (element == PrimType::Bool).then(|| truth.is_true().into());
    }
    if let Ok(float) = value.cast_exact::<PyFloat>() {
        return element
            .is_float()
            .then(|| Scalar::from_float(element, float.value()))
            .filter(|x| x.as_f64().is_finite());
    }
    let integer: i64 = value.cast_exact::<PyInt>().ok()?.extract::<i64>().ok()?;
    let scalar = Scalar::from_bits(element, integer as u64);
    let fits = if ty.unsigned {
        i128::from(scalar.as_u64()) == i128::from(integer)
    } else {
        scalar.as_i64() == integer
    };
    (element.is_integer() && fits).then_some(scalar)
}

impl<'a> Arguments<'a> {
    pub fn convert(
        home: &'a Arc<Home>,
        entry: &Entry,
        values: &Bound<'_, PyTuple>,
    ) -> PyResult<(Vec<Datum>, Self)> {
        let mut this = Self { home, borrowed: Vec::new(), donations: Vec::new() };
        let data = entry.params.iter().zip(values).map(|(param, value)| {
            let place =
                Place { name: &param.name, outer: None, is_consumed: param.is_unique, is_donated: false };
            this.datum(&value, &param.ty, place)
        });
        Ok((data.collect::<PyResult<_>>()?, this))
    }

    fn datum(&mut self, value: &Bound<'_, PyAny>, ty: &Arc<Type>, place: Place<'_>) -> PyResult<Datum> {
        static DONATED: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let (py, instance) = (value.py(), &self.home.instance);
        if value.get_type().is(DONATED.import(py, "syncut._values", "Donated")?) {
            let place = Place { is_donated: place.is_consumed, ..place };
            return self.datum(&value.getattr(intern!(py, "value"))?, ty, place);
        }
        let blame = |cause| place.blaming(py, &ty.name, cause);
        let mut members = |members: &[Member], values: Bound<'_, PyAny>| {
            let each = members.iter().zip(values.try_iter()?).map(|(member, value)| {
                let place = Place { name: &member.name, outer: Some(&place), ..place };
                self.datum(&value?, &instance.type_named(&member.ty).map_err(raised)?, place)
            });
            each.collect::<PyResult<Vec<_>>>()
        };
        let assembled = match &ty.kind {
            &Kind::Primitive(own) => {
                return Ok(Datum { ty: ty.clone(), parts: vec![self.part(value, own, place)?] });
            }
            Kind::Record(fields) | Kind::Array { fields: Some(fields), .. } => {
                let names = Vec::from_iter(fields.iter().map(|field| &field.name));
                let given = members(fields, helper(py, "fields")?.call1((value, names)).map_err(blame)?)?;
                py.detach(|| instance.record(ty, &Vec::from_iter(&given)))
            }
            Kind::Sum(variants) => {
                let shapes =
                    Vec::from_iter(variants.iter().map(|variant| (&variant.name, variant.payload.len())));
                let (number, payload): (usize, _) =
                    helper(py, "variant")?.call1((value, shapes)).map_err(blame)?.extract()?;
                let given = members(&variants[number].payload, payload)?;
                py.detach(|| instance.sum(ty, number, &Vec::from_iter(&given)))
            }
            Kind::Array { .. } | Kind::Hidden => {
                let values = helper(py, "parts")?.call1((value, &ty.name, ty.parts.len())).map_err(blame)?;
                let parts = ty
                    .parts
                    .iter()
                    .zip(values.try_iter()?)
                    .map(|(&own, value)| self.part(&value?, own, place));
                Ok(Datum { ty: ty.clone(), parts: parts.collect::<PyResult<_>>()? })
            }
        };
        assembled.map_err(|cause| place.refuses(&ty.name, cause))
    }

    /// A scalar or an array of scalars.
    fn part(&mut self, value: &Bound<'_, PyAny>, ty: ValueType, place: Place<'_>) -> PyResult<syncut::Array> {
        let py = value.py();
        if ty.rank == 0
            && let Some(scalar) = number(value, ty).or((ty.element == PrimType::Unit).then_some(Scalar::UNIT))
        {
            return Ok(Value::from(scalar).into());
        }
        if let Ok(own) = value.cast_exact::<Array>()
            && own.get().belongs_to(self.home, ty)
        {
            self.donations.extend(place.is_donated.then(|| own.clone().unbind()));
            return own.get().handle(py).map_err(|cause| place.blaming(py, ty, cause));
        }
        let blame = |cause| place.blaming(py, ty, cause);
        let (lease, is_own) = match self.lease(value, ty).map_err(blame)? {
            Some(lease) => (lease, false),
            None => {
                let copy = helper(py, "to_numpy")?.call1((value, dtype_name(ty), ty.rank)).map_err(blame)?;
                (Lease::of(&copy, None)?, true)
            }
        };
        let may_update = is_own || place.is_donated && !lease.is_read_only();
        let (array, is_borrowed) = py
            .detach(|| lease.into_array(self.home.context(), self.home.gpu.as_ref(), ty))
            .map_err(raised)?;
        self.borrowed.extend((is_borrowed && !may_update).then(|| array.clone()));
        Ok(array)
    }

    /// The memory of another library's array, if it has this type and is on the host or on our card.
    fn lease(&self, value: &Bound<'_, PyAny>, ty: ValueType) -> PyResult<Option<Lease>> {
        let py = value.py();
        let Some(locate) = value.getattr_opt(intern!(py, "__dlpack_device__"))? else { return Ok(None) };
        let device = Device::from_python(&locate.call0()?)?;
        if device.is_host() {
            // DLPack has no place for a mask.
            if value.getattr_opt(intern!(py, "mask"))?.is_some() {
                return Ok(None);
            }
            return match Lease::of(value, None) {
                Err(refusal) if refusal.is_instance_of::<PyBufferError>(py) => Ok(None),
                lease => Ok(Some(lease?).filter(|lease| lease.has_type(ty) && lease.is_packed())),
            };
        }
        if device != self.home.device() || ty.rank == 0 {
            return Ok(None);
        }
        let mut lease = Lease::of(value, self.home.gpu.as_ref())?;
        if lease.has_type(ty) && !lease.is_packed() {
            lease = Lease::of(&helper(py, "packed")?.call1((value,))?, self.home.gpu.as_ref())?;
        }
        Ok(Some(lease).filter(|lease| lease.has_type(ty) && lease.is_packed()))
    }

    pub fn give_up_donations(&self) {
        self.donations.iter().for_each(|array| array.get().give_up());
    }

    /// Copies each result that is a view of the caller's memory, which the caller is free to change.
    pub fn separate(&self, results: &mut [syncut::Array]) -> Result<(), RunError> {
        let context = self.home.context();
        let extent = |array: &syncut::Array| -> Result<Range<u64>, RunError> {
            let (start, count) = (context.address(array)?, array.shape().iter().product::<usize>());
            Ok(start..start + (count * array.ty().element.bytes()) as u64)
        };
        let lent = self.borrowed.iter().map(extent).collect::<Result<Vec<_>, _>>()?;
        for result in results.iter_mut().filter(|result| !lent.is_empty() && result.ty().rank > 0) {
            let start = context.address(result)?;
            if lent.iter().any(|range| (range.start..=range.end).contains(&start)) {
                context.make_writable(result)?;
            }
        }
        Ok(())
    }
}
