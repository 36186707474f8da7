//! Arguments and results, in host memory.

mod binary;
mod npy;
mod number;
mod text;

use std::fmt;

use syncut_ir::{Error, PrimType, Scalar, ValueType};

/// A scalar or an array in host memory. It displays in Futhark's text format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    ty: ValueType,
    shape: Vec<usize>,
    /// The elements in row-major order, each in its little-endian form.
    bytes: Vec<u8>,
}

impl<T: Into<Scalar>> From<T> for Value {
    fn from(scalar: T) -> Self {
        let scalar = scalar.into();
        Self::from_scalars(scalar.ty(), Vec::new(), [scalar])
    }
}

/// The bytes of an array, if it can exist.
pub(crate) fn byte_count(element: PrimType, shape: &[usize]) -> Option<usize> {
    let fits = shape.iter().all(|&size| i64::try_from(size).is_ok());
    let count = if shape.contains(&0) {
        Some(0)
    } else {
        shape.iter().try_fold(element.bytes(), |n, &size| n.checked_mul(size))
    };
    count.filter(|_| fits)
}

/// Kernels rely on a true `bool` being 1.
fn normalise_bools(bytes: &mut [u8]) {
    for byte in bytes {
        *byte = u8::from(*byte != 0);
    }
}

impl Value {
    /// An array with its elements in row-major order.
    ///
    /// # Errors
    /// If an element has another type, or their number is not the product of the sizes.
    pub fn array<T: Into<Scalar>>(
        element: PrimType,
        shape: &[usize],
        elements: impl IntoIterator<Item = T>,
    ) -> Result<Self, Error> {
        let elements: Vec<Scalar> = elements.into_iter().map(Into::into).collect();
        if let Some(stranger) = elements.iter().find(|scalar| scalar.ty() != element) {
            return Err(Error::new(format!("{stranger} cannot be an element of an array of {element}")));
        }
        if byte_count(element, shape) != Some(elements.len() * element.bytes()) {
            return Err(Error::new(format!(
                "{} elements do not make an array of shape {shape:?}",
                elements.len()
            )));
        }
        Ok(Self::from_scalars(element, shape.into(), elements))
    }

    /// A value with these elements in row-major order, each in its little-endian form. Of the type, only the
    /// elements' matters: the shape gives the rank.
    ///
    /// # Errors
    /// If that shape has another number of bytes.
    pub fn from_bytes(ty: ValueType, shape: &[usize], mut bytes: Vec<u8>) -> Result<Self, Error> {
        if byte_count(ty.element, shape) != Some(bytes.len()) {
            let element = ty.with_rank(0);
            return Err(Error::new(format!(
                "{} bytes do not make {element} of shape {shape:?}",
                bytes.len()
            )));
        }
        if ty.element == PrimType::Bool {
            normalise_bools(&mut bytes);
        }
        Ok(Self { ty: ty.with_rank(shape.len()), shape: shape.into(), bytes })
    }

    pub(crate) fn from_scalars(
        element: PrimType,
        shape: Vec<usize>,
        elements: impl IntoIterator<Item = Scalar>,
    ) -> Self {
        let bytes = elements
            .into_iter()
            .flat_map(|scalar| scalar.bits().to_le_bytes().into_iter().take(element.bytes()));
        Self { ty: ValueType::new(element, shape.len()), shape, bytes: bytes.collect() }
    }

    /// No page of a large one is touched, so that the threads that fill it also share the page faults.
    pub(crate) fn zeroed(ty: ValueType, shape: Vec<usize>) -> Result<Self, String> {
        let bytes = byte_count(ty.element, &shape).and_then(|count| bytemuck::try_zeroed_vec(count).ok());
        let bytes = bytes.ok_or_else(|| format!("the host has no room for an array of shape {shape:?}"))?;
        Ok(Self { ty, shape, bytes })
    }

    pub(crate) fn with_signedness_of(mut self, ty: ValueType) -> Self {
        self.ty.unsigned = ty.unsigned;
        self
    }

    /// The type.
    pub fn ty(&self) -> ValueType {
        self.ty
    }

    /// The size of each dimension; empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Whether this is an array with no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The scalar, unless this is an array.
    pub fn as_scalar(&self) -> Option<Scalar> {
        self.elements().next().filter(|_| self.shape.is_empty())
    }

    /// The elements in row-major order.
    pub fn elements(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        self.bytes.chunks_exact(self.ty.element.bytes()).map(|bytes| {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            Scalar::from_bits(self.ty.element, u64::from_le_bytes(word))
        })
    }

    /// The elements in row-major order, each in its little-endian form.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// The tolerance for [`Self::agrees_with`] within which two orders of adding floats count as giving the same.
    pub fn rounding_tolerance(&self) -> f64 {
        match self.ty().element {
            PrimType::F16 => 1e-2,
            PrimType::F32 => 1e-3,
            _ => 1e-6,
        }
    }

    /// Whether two values are the same, where floats may differ by `tolerance` times the largest finite
    /// magnitude among them. NaN agrees with NaN.
    pub fn agrees_with(&self, other: &Self, tolerance: f64) -> bool {
        if !self.ty.element.is_float() || (self.ty, &self.shape) != (other.ty, &other.shape) {
            return self == other;
        }
        let magnitudes = self.elements().chain(other.elements()).map(|scalar| scalar.as_f64().abs());
        let allowed = tolerance * magnitudes.filter(|magnitude| magnitude.is_finite()).fold(0.0, f64::max);
        let mut pairs = self.elements().map(Scalar::as_f64).zip(other.elements().map(Scalar::as_f64));
        pairs.all(|(a, b)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= allowed)
    }

    /// The value as a trace shows it: with no type suffixes.
    pub(crate) fn plain(&self) -> String {
        let mut text = String::new();
        _ = self.write_nested(&mut text, |out, scalar| fmt::Write::write_str(out, &scalar.plain()));
        text
    }

    fn write_nested<W: fmt::Write>(
        &self,
        out: &mut W,
        element: impl Fn(&mut W, Scalar) -> fmt::Result,
    ) -> fmt::Result {
        if self.is_empty() {
            let sizes: String = self.shape.iter().map(|size| format!("[{size}]")).collect();
            return write!(out, "empty({sizes}{})", self.ty.with_rank(0));
        }
        // How many dimensions have a row that starts at this position.
        let starts = |position: usize| {
            let rows = self
                .shape
                .iter()
                .rev()
                .scan(1, |length, size| Some(*length * size).inspect(|&row| *length = row));
            rows.take_while(|&row| position.is_multiple_of(row)).count()
        };
        for (position, scalar) in self.elements().enumerate() {
            out.write_str(if position == 0 { "" } else { ", " })?;
            (0..starts(position)).try_for_each(|_| out.write_char('['))?;
            element(out, scalar)?;
            (0..starts(position + 1)).try_for_each(|_| out.write_char(']'))?;
        }
        Ok(())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_nested(f, |f, scalar| match self.ty.unsigned {
            true => write!(f, "{}{}", scalar.as_u64(), self.ty.with_rank(0)),
            false => scalar.fmt(f),
        })
    }
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Reads one value of each type, and nothing more. Each may be in Futhark's text format, in its binary
/// format or in NumPy's `.npy` format.
///
/// # Errors
/// A value that is malformed, missing, extra or of another type, with its place.
pub fn read_values(input: &[u8], types: &[ValueType]) -> Result<Vec<Value>, Error> {
    let mut reader = text::Reader::new(input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input));
    let mut values = Vec::new();
    for (number, &ty) in (1..).zip(types) {
        let context = |problem| format!("argument {number} of {} (type {ty}): {problem}", types.len());
        let start = reader.offset();
        let packed = match reader.rest() {
            bytes if bytes.starts_with(npy::MAGIC) => npy::read(bytes),
            [b'P', b'K', 3, 4, ..] => {
                Err("this is a `.npz` archive, which only the `syncut` command reads".into())
            }
            bytes @ [b'b', 0..=8, ..] => binary::read(bytes),
            _ => {
                values.push(reader.value(ty).map_err(|problem| reader.error(context(problem)))?);
                continue;
            }
        };
        let at_start = |problem| Error::new(context(format!("at byte {start}: {problem}")));
        let (mut value, length) = packed.map_err(at_start)?;
        if value.ty != ty {
            return Err(at_start(format!("found a value of type {}", value.ty)));
        }
        if ty.element == PrimType::Bool {
            normalise_bools(&mut value.bytes);
        }
        reader.advance(length);
        values.push(value);
    }
    if !reader.rest().is_empty() {
        return Err(
            reader.error(format!("expected {}, but there is more input", counted(types.len(), "value")))
        );
    }
    Ok(values)
}
