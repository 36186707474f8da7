//! Reads attributes. Each method gives `None` if the attribute is not of its kind.

use syncut_ir::{PrimType, Scalar};

use super::{Parser, TensorType};

#[derive(Clone, Copy)]
pub(crate) struct Attribute<'a>(pub &'a str);

/// The numbers of a list, however it is nested.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(['[', ']', ',']).map(str::trim).filter(|item| !item.is_empty())
}

/// A truth value counts as 0 or 1. All that can be a size, a position or a step is within 32 bits.
fn small_integer(text: &str) -> Option<i64> {
    text.parse::<bool>().map(i64::from).ok().or_else(|| text.parse::<i32>().ok().map(i64::from))
}

impl<'a> Attribute<'a> {
    /// A string, or a symbol.
    pub fn name(self) -> &'a str {
        self.0.trim_start_matches('@').trim_matches('"')
    }

    /// The `LT` of `#stablehlo<comparison_direction LT>`.
    pub fn case(self) -> &'a str {
        self.0.trim_end_matches('>').rsplit([' ', '<']).next().unwrap_or_default()
    }

    pub fn integer(self) -> Option<i64> {
        small_integer(self.0.split(':').next()?.trim())
    }

    /// Those of an array, a list or a dense tensor, in row-major order.
    pub fn integers(self) -> Option<Vec<i64>> {
        const MOST_REPEATED: i64 = 256;
        if let Some(array) = self.0.strip_prefix("array<") {
            return items(array.strip_suffix('>')?.split_once(':').map_or("", |(_, list)| list))
                .map(small_integer)
                .collect();
        }
        let Some((list, ty)) = self.dense() else { return items(self.0).map(small_integer).collect() };
        let own: Vec<_> = items(list).map(small_integer).collect::<Option<_>>()?;
        Some(if own.len() == 1 { own.repeat(ty.count().min(MOST_REPEATED) as usize) } else { own })
    }

    /// An entry of a dictionary, or a field of a dialect's struct.
    pub fn field(self, name: &str) -> Option<Self> {
        let mut parser = Parser::new(&self.0[self.0.find(['<', '{'])?..]);
        let fields = parser.dictionary(if self.0.starts_with('{') { ["{", "}"] } else { ["<", ">"] }).ok()?;
        fields.into_iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// The letters and numbers in each pair of brackets of a convolution's dimensions.
    pub fn layouts(self) -> Vec<Vec<&'a str>> {
        self.0
            .split('[')
            .skip(1)
            .map(|part| items(part.split(']').next().unwrap_or_default()).collect())
            .collect()
    }

    fn dense(self) -> Option<(&'a str, TensorType)> {
        let (list, ty) = self.0.strip_prefix("dense<")?.split_once('>')?;
        Some((list, TensorType::parse(ty.trim_start().strip_prefix(':')?.trim_start())?))
    }

    /// Those of a dense tensor of this type: all of them, or one that stands for all.
    pub fn elements(self, ty: &TensorType) -> Option<Vec<Scalar>> {
        let (list, _) = self.dense().filter(|(_, own)| own == ty)?;
        let (element, count) = (ty.element.element, ty.count() as usize);
        let values: Vec<_> = match list.strip_prefix("\"0x") {
            Some(hex) => from_bytes(hex.strip_suffix('"')?, element, count)?,
            None => items(list).map(|item| scalar(item, element)).collect::<Option<_>>()?,
        };
        [1, count].contains(&values.len()).then_some(values)
    }
}

fn scalar(text: &str, ty: PrimType) -> Option<Scalar> {
    let bits = match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok()?,
        // By way of `f64`, it could be rounded twice.
        None if ty == PrimType::F32 => text.parse::<f32>().ok()?.to_bits().into(),
        None if ty.is_float() => return Some(Scalar::from_float(ty, text.parse().ok()?)),
        None => text
            .parse::<bool>()
            .map(u64::from)
            .or_else(|_| text.parse::<i128>().map(|value| value as u64))
            .ok()?,
    };
    Some(Scalar::from_bits(ty, bits))
}

fn from_bytes(hex: &str, ty: PrimType, count: usize) -> Option<Vec<Scalar>> {
    let byte = |at: usize| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
    let bytes = (0..hex.len()).step_by(2).map(byte).collect::<Option<Vec<_>>>()?;
    // Older releases of MLIR pack truth values, eight to a byte.
    if ty == PrimType::Bool && bytes.len() != count && bytes.len() == count.div_ceil(8) {
        return Some((0..count).map(|at| (bytes[at / 8] >> (at % 8) & 1 == 1).into()).collect());
    }
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes
        .len()
        .is_multiple_of(ty.bytes())
        .then(|| bytes.chunks(ty.bytes()).map(|own| Scalar::from_bits(ty, word(own))).collect())
}
