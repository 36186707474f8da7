//! Futhark's binary format: `b`, the version, the rank, four bytes that name the type, each size as
//! eight bytes, and the elements. All is little-endian.

use std::io;

use syncut_ir::ValueType;

use super::{Value, byte_count};

const VERSION: u8 = 2;

/// The value at the start of `bytes`, and its length.
pub(super) fn read(bytes: &[u8]) -> Result<(Value, usize), String> {
    let cut_off = || "the binary value is cut off".to_owned();
    let (&[_, version, rank, ref name @ ..], rest) = bytes.split_first_chunk::<7>().ok_or_else(cut_off)?;
    if version != VERSION {
        return Err(format!(
            "version {version} of the binary format is not supported, only version {VERSION}"
        ));
    }
    let name = String::from_utf8_lossy(name);
    let element = ValueType::from_name(name.trim()).ok_or_else(|| format!("{name:?} is not a type"))?;
    let (sizes, rest) = rest.split_at_checked(8 * usize::from(rank)).ok_or_else(cut_off)?;
    let size = |bytes: &[u8; 8]| usize::try_from(u64::from_le_bytes(*bytes)).unwrap_or(usize::MAX);
    let shape: Vec<_> = sizes.as_chunks().0.iter().map(size).collect();
    let data = payload(rest, element, &shape)?;
    let length = bytes.len() - rest.len() + data.len();
    Ok((Value { ty: element.with_rank(shape.len()), shape, bytes: data.into() }, length))
}

/// The elements at the start of `bytes`. Nothing is allocated on the word of a header.
pub(super) fn payload<'a>(bytes: &'a [u8], element: ValueType, shape: &[usize]) -> Result<&'a [u8], String> {
    let needed =
        byte_count(element.element, shape).ok_or_else(|| format!("no array can have the shape {shape:?}"))?;
    bytes
        .get(..needed)
        .ok_or_else(|| format!("the shape {shape:?} needs {needed} bytes, but only {} follow", bytes.len()))
}

impl Value {
    /// Writes the value in Futhark's binary format.
    ///
    /// # Errors
    /// Those of `out`, or a rank above 255.
    pub fn write_binary(&self, mut out: impl io::Write) -> io::Result<()> {
        out.write_all(&[b'b', VERSION, u8::try_from(self.shape.len()).map_err(io::Error::other)?])?;
        write!(out, "{:>4}", self.ty.with_rank(0).to_string())?;
        self.shape.iter().try_for_each(|&size| out.write_all(&(size as u64).to_le_bytes()))?;
        out.write_all(&self.bytes)
    }
}
