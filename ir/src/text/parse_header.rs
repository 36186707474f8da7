//! Parses what describes a program to its callers: opaque types and entry points.

use super::cursor::Parsed;
use super::dialect::Feature;
use super::parse::Parser;
use crate::{EntryParam, EntryPoint, EntryType, OpaqueShape, OpaqueType, ValueType};

impl Parser<'_> {
    pub(super) fn header(&mut self) -> Parsed<Vec<OpaqueType>> {
        if self.cursor.eat_word("name_source") {
            self.note(Feature::NAME_SOURCE)?;
            self.list("{", "}", Self::number)?;
        }
        if self.cursor.eat_word("types") { self.block(Self::opaque_type) } else { Ok(Vec::new()) }
    }

    /// Items between braces, with nothing between them.
    fn block<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.cursor.expect("{")?;
        self.until_brace(item)
    }

    fn until_brace<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.cursor.eat("}") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn opaque_type(&mut self) -> Parsed<OpaqueType> {
        self.cursor.expect_word("type")?;
        let name = self.then(|p| p.cursor.string(), "=")?.into();
        let field = |p: &mut Self| Ok((p.then(|p| p.cursor.name(), ":")?.into(), p.entry_type()?));
        let rank = |p: &mut Self| p.then(Self::number, "d");
        let shape = if self.cursor.eat_word("opaque") {
            OpaqueShape::Opaque(self.block(Self::value_type)?)
        } else if self.cursor.eat_word("record") {
            OpaqueShape::Record(self.block(field)?)
        } else if self.cursor.eat_word("array") {
            OpaqueShape::Array(rank(self)?, self.cursor.string()?.into(), self.block(Self::value_type)?)
        } else if self.cursor.eat_word("record_array") {
            OpaqueShape::RecordArray(rank(self)?, self.cursor.string()?.into(), self.block(field)?)
        } else if self.cursor.eat_word("sum") {
            self.cursor.expect("{")?;
            let components = self.list("[", "]", Self::value_type)?;
            let variants = self.until_brace(|p| {
                p.cursor.expect("#")?;
                let (constructor, mut payloads) = (p.cursor.name()?.into(), Vec::new());
                while p.cursor.eat("(") {
                    payloads.push((
                        p.then(Self::entry_type, ",")?,
                        p.then(|p| p.list("[", "]", Self::number), ")")?,
                    ));
                }
                Ok((constructor, payloads))
            })?;
            OpaqueShape::Sum(components, variants)
        } else {
            return self.cursor.expected("`record`, `sum`, `array`, `record_array` or `opaque`");
        };
        Ok(OpaqueType { name, shape })
    }

    fn value_type(&mut self) -> Parsed<ValueType> {
        let mut rank = 0;
        while self.cursor.eat("[") {
            self.cursor.expect("]")?;
            rank += 1;
        }
        Ok(self.cursor.take("a type", ValueType::from_name)?.with_rank(rank))
    }

    fn entry_type(&mut self) -> Parsed<EntryType> {
        if self.cursor.eat_word("opaque") {
            Ok(EntryType::Opaque(self.cursor.string()?.into()))
        } else {
            self.value_type().map(EntryType::Value)
        }
    }

    fn entry_param(&mut self, name: &str) -> Parsed<EntryParam> {
        Ok(EntryParam { name: name.into(), unique: self.cursor.eat("*"), ty: self.entry_type()? })
    }

    pub(super) fn entry_point(&mut self) -> Parsed<EntryPoint> {
        self.cursor.expect("(")?;
        let name = self.then(|p| p.cursor.string(), ",")?.into();
        let params =
            self.list("{", "}", |p| p.then(|p| p.cursor.name(), ":").and_then(|name| p.entry_param(name)))?;
        self.cursor.expect(",")?;
        let results = if self.cursor.at("{") {
            self.note(Feature::RESULT_LIST)?;
            self.list("{", "}", |p| p.entry_param(""))?
        } else {
            let result = self.entry_param("")?;
            self.note(Feature::SINGLE_RESULT).map(|()| vec![result])?
        };
        let documentation = if self.cursor.eat(",") { Some(self.cursor.string()?.into()) } else { None };
        self.cursor.expect(")").map(|()| EntryPoint { name, params, results, documentation })
    }
}
