//! MLIR's generic form, in which every operation has the same syntax.
//!
//! Attributes, types and locations stay text until they are asked for, so one that nothing needs can be of any kind.

mod attribute;
mod location;
mod tensor;

pub(crate) use attribute::Attribute;
use rustc_hash::FxHashMap;
pub(crate) use tensor::{MOST_ELEMENTS, TensorType};

/// How deeply regions may nest.
const NESTING_LIMIT: usize = 64;

/// What is wrong, and at which byte of the text.
#[derive(Debug)]
pub(crate) struct Fault {
    pub message: String,
    pub offset: usize,
}

pub(crate) struct Module<'a> {
    pub functions: FxHashMap<&'a str, Operation<'a>>,
    /// What each `#name` stands for.
    aliases: FxHashMap<&'a str, &'a str>,
}

/// The name of some results, and the position of one among them.
pub(crate) type ValueName<'a> = (&'a str, usize);

pub(crate) struct Operation<'a> {
    pub name: &'a str,
    pub offset: usize,
    pub line: usize,
    pub results: Vec<ValueName<'a>>,
    pub operands: Vec<ValueName<'a>>,
    pub attributes: Vec<(&'a str, Attribute<'a>)>,
    pub regions: Vec<Region<'a>>,
    pub result_types: Vec<&'a str>,
    location: Option<&'a str>,
}

/// StableHLO's regions have one block.
#[derive(Default)]
pub(crate) struct Region<'a> {
    pub params: Vec<(&'a str, &'a str)>,
    pub operations: Vec<Operation<'a>>,
}

pub(crate) fn parse(text: &str) -> Result<Module<'_>, Fault> {
    let (mut parser, mut pending) = (Parser::new(text), Vec::new());
    let mut module = Module { functions: FxHashMap::default(), aliases: FxHashMap::default() };
    // What follows `{-#` is data for resources, which are not supported.
    while !parser.rest().is_empty() && !parser.rest().starts_with("{-#") {
        if parser.eat("#") || parser.eat("!") {
            let name = parser.word()?;
            parser.expect("=")?;
            module.aliases.insert(name, parser.balanced(b"\n")?);
        } else {
            pending.push(parser.operation(0)?);
        }
    }
    while let Some(operation) = pending.pop() {
        match (operation.name, operation.attribute("sym_name")) {
            ("func.func", Some(name)) => _ = module.functions.insert(name.name(), operation),
            ("builtin.module", _) => {
                pending.extend(operation.regions.into_iter().flat_map(|region| region.operations))
            }
            _ => {}
        }
    }
    Ok(module)
}

impl<'a> Operation<'a> {
    pub fn attribute(&self, name: &str) -> Option<Attribute<'a>> {
        self.attributes.iter().find(|(own, _)| *own == name).map(|&(_, value)| value)
    }

    pub fn fault(&self, problem: impl std::fmt::Display) -> Fault {
        Fault { message: format!("`{}` {problem}", self.name.escape_debug()), offset: self.offset }
    }
}

struct Parser<'a> {
    text: &'a str,
    offset: usize,
    /// A place that has been passed, and its line.
    counted: (usize, usize),
}

type Parsed<T> = Result<T, Fault>;

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, offset: 0, counted: (0, 1) }
    }

    /// From the next token on.
    fn rest(&mut self) -> &'a str {
        let mut rest = self.text[self.offset..].trim_start();
        while let Some(comment) = rest.strip_prefix("//") {
            rest = comment.split_once('\n').map_or("", |(_, after)| after).trim_start();
        }
        self.offset = self.text.len() - rest.len();
        rest
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        Err(Fault { message: format!("expected {what}"), offset: self.offset })
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_there = self.rest().starts_with(token);
        self.offset += if is_there { token.len() } else { 0 };
        is_there
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { self.expected(&format!("`{token}`")) }
    }

    fn word(&mut self) -> Parsed<&'a str> {
        let rest = self.rest();
        let length =
            rest.bytes().take_while(|&byte| byte.is_ascii_alphanumeric() || b"_$.-".contains(&byte)).count();
        self.offset += length;
        if length == 0 { self.expected("a name") } else { Ok(&rest[..length]) }
    }

    fn number(&mut self) -> Parsed<usize> {
        self.word()?.parse::<u16>().map(usize::from).or_else(|_| self.expected("a number below 65,536"))
    }

    /// Without its quotation marks, and with its escapes as they are.
    fn string(&mut self) -> Parsed<&'a str> {
        self.expect("\"")?;
        let (rest, mut is_escaped) = (&self.text[self.offset..], false);
        let ends = |byte| {
            let was_escaped = std::mem::take(&mut is_escaped);
            is_escaped = byte == b'\\' && !was_escaped;
            byte == b'"' && !was_escaped
        };
        let Some(length) = rest.bytes().position(ends) else {
            return self.expected("the end of this string");
        };
        self.offset += length + 1;
        Ok(&rest[..length])
    }

    /// Up to one of `ends`, a closing bracket or the end of the text, outside all brackets and strings.
    fn balanced(&mut self, ends: &[u8]) -> Parsed<&'a str> {
        let (rest, start, mut depth) = (self.rest(), self.offset, 0usize);
        loop {
            match self.text.as_bytes()[self.offset..] {
                [] if depth > 0 => return self.expected("a closing bracket"),
                [] => break,
                [byte, ..] if depth == 0 && (ends.contains(&byte) || b")]}>".contains(&byte)) => break,
                [b'"', ..] => {
                    self.string()?;
                    continue;
                }
                [b'-', b'>', ..] => self.offset += 1,
                [b'(' | b'[' | b'{' | b'<', ..] => depth += 1,
                [b')' | b']' | b'}' | b'>', ..] => depth -= 1,
                _ => {}
            }
            self.offset += 1;
        }
        Ok(rest[..self.offset - start].trim_end())
    }

    fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return self.expected(&format!("`,` or `{close}`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn dictionary(&mut self, brackets: [&str; 2]) -> Parsed<Vec<(&'a str, Attribute<'a>)>> {
        if !self.rest().starts_with(brackets[0]) {
            return Ok(Vec::new());
        }
        self.list(brackets, |p| {
            let name = if p.rest().starts_with('"') { p.string() } else { p.word() }?;
            Ok((name, Attribute(if p.eat("=") { p.balanced(b",")? } else { "" })))
        })
    }

    fn ty(&mut self) -> Parsed<&'a str> {
        self.balanced(b", \t\r\n")
    }

    fn location(&mut self) -> Parsed<Option<&'a str>> {
        let location = self.eat("loc(").then(|| self.balanced(b"")).transpose()?;
        location.map_or(Ok(()), |_| self.expect(")")).map(|()| location)
    }

    fn value(&mut self) -> Parsed<&'a str> {
        self.expect("%").and_then(|()| self.word())
    }

    fn operation(&mut self, depth: usize) -> Parsed<Operation<'a>> {
        let (mut results, mut has_more) = (Vec::new(), self.rest().starts_with('%'));
        let (offset, (passed, line)) = (self.offset, self.counted);
        let line = line + self.text[passed..offset].matches('\n').count();
        self.counted = (offset, line);
        while has_more {
            let (name, count) = (self.value()?, if self.eat(":") { self.number()? } else { 1 });
            // Each result takes a type, which takes some bytes.
            results.extend((0..count.min(self.rest().len())).map(|position| (name, position)));
            has_more = self.eat(",") && results.len() < self.rest().len();
            if !has_more {
                self.expect("=")?;
            }
        }
        if !self.rest().starts_with('"') {
            return self.expected(
                "an operation's name in quotation marks; print the module in the generic form, as \
                 `module.operation.get_asm(print_generic_op_form=True)` and `--mlir-print-op-generic` do",
            );
        }
        let name = self.string()?;
        let operands =
            self.list(["(", ")"], |p| Ok((p.value()?, if p.eat("#") { p.number()? } else { 0 })))?;
        let mut attributes = self.dictionary(["<{", "}>"])?;
        let regions = if self.rest().starts_with('(') {
            self.list(["(", ")"], |p| p.region(depth + 1))?
        } else {
            Vec::new()
        };
        attributes.extend(self.dictionary(["{", "}"])?);
        self.expect(":")?;
        self.list(["(", ")"], Self::ty)?;
        self.expect("->")?;
        let result_types =
            if self.rest().starts_with('(') { self.list(["(", ")"], Self::ty)? } else { vec![self.ty()?] };
        if !results.is_empty() && results.len() != result_types.len() {
            return self.expected("a type for each result");
        }
        let location = self.location()?;
        Ok(Operation { name, offset, line, results, operands, attributes, regions, result_types, location })
    }

    fn region(&mut self, depth: usize) -> Parsed<Region<'a>> {
        if depth > NESTING_LIMIT {
            return self.expected(&format!("no more than {NESTING_LIMIT} regions inside each other"));
        }
        self.expect("{")?;
        let mut region = Region::default();
        if self.eat("^") {
            self.word()?;
            if self.rest().starts_with('(') {
                region.params = self.list(["(", ")"], |p| {
                    let param = (p.value()?, p.expect(":").and_then(|()| p.ty())?);
                    p.location().map(|_| param)
                })?;
            }
            self.expect(":")?;
        }
        while !self.eat("}") {
            region.operations.push(self.operation(depth)?);
        }
        Ok(region)
    }
}
