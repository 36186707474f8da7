//! Parses parallel operations and tunable sizes.

use super::cursor::Parsed;
use super::dialect::{Feature, not_gpu_ir};
use super::parse::Parser;
use crate::{
    Body, BodyResult, Grid, HistOp, Level, Op, Reducer, ResultForm, SegKind, SegOp, SizeClass, SizeOp,
    Virtualisation,
};

impl Parser<'_> {
    pub(super) fn seg_op(&mut self, keyword: &str) -> Parsed<Op> {
        let (level, virtualisation, grid) = self.level()?;
        let space = self.list("(", ")", |p| Ok((p.then(Self::bind, "<")?, p.operand()?)))?;
        self.cursor.expect("(")?;
        self.cursor.expect("~")?;
        let flat_index = self.then(Self::bind, ")")?;

        let mut kind = (keyword == "segmap").then_some(SegKind::Map);
        if kind.is_none() && self.cursor.at("(") {
            self.note(Feature::OPERATORS_FIRST)?;
            kind = Some(self.operators(keyword)?);
        }
        let written = self.annotation(&[])?;
        let body = self.nested(|p| {
            p.cursor.expect("{")?;
            let stms = p.statements()?;
            if !p.cursor.eat_word("return") {
                return p.cursor.expected("`let` or `return`");
            }
            let results = p.then(|p| p.list("{", "}", Self::kernel_result), "}")?;
            Ok(Body { params: Vec::new(), stms, results })
        })?;
        self.agree(written, &self.function.kernel_result_types(body))?;
        let kind = match kind {
            Some(kind) => kind,
            None => self.note(Feature::OPERATORS_LAST).and_then(|()| self.operators(keyword))?,
        };
        Ok(Op::Seg(Box::new(SegOp { kind, level, virtualisation, grid, space, flat_index, body })))
    }

    fn level(&mut self) -> Parsed<(Level, Virtualisation, Option<Grid>)> {
        self.cursor.expect("(")?;
        if self.cursor.at(")") {
            return self.cursor.error_at(self.cursor.offset(), not_gpu_ir("Futhark's multicore IR"));
        }
        let level = self.cursor.take("`thread`, `block` or `inblock`", |word| match word {
            "thread" => Some(Level::Thread),
            "block" => Some(Level::Block),
            "inblock" => Some(Level::InBlock),
            _ => None,
        })?;
        self.cursor.expect(";")?;
        let virtualisation = if self.cursor.eat_word("full") {
            Virtualisation::Full(self.list("[", "]", Self::number)?)
        } else if self.cursor.eat_word("virtualise") {
            Virtualisation::Virtual
        } else {
            Virtualisation::None
        };
        let mut grid = None;
        if level != Level::InBlock {
            self.cursor.expect(";")?;
            if self.cursor.eat("grid=") {
                let blocks = self.then(Self::operand, ";")?;
                self.cursor.expect("blocksize=")?;
                grid = Some(Grid { blocks, threads: self.operand()? });
            }
        }
        self.cursor.expect(")").map(|()| (level, virtualisation, grid))
    }

    fn operators(&mut self, keyword: &str) -> Parsed<SegKind> {
        if keyword == "seghist" {
            let ops = self.list("(", ")", |p| {
                let bins = p.then(|p| p.shape(&[]), ",")?;
                let race_factor = p.then(Self::operand, ",")?;
                let dests = p.then(|p| p.list("{", "}", Self::var), ",")?;
                Ok(HistOp {
                    bins,
                    race_factor,
                    dests,
                    reducer: Reducer { commutative: true, ..p.reducer()? },
                })
            });
            return ops.map(SegKind::Hist);
        }
        let reducers = self.list("(", ")", Self::reducer)?;
        if keyword == "segred" {
            Ok(SegKind::Reduce(reducers))
        } else if self.cursor.at("\\") || self.cursor.word() == "nilFn" {
            self.note(Feature::SCAN_FUNCTION)?;
            Ok(SegKind::Scan(reducers, Some(self.lambda()?)))
        } else {
            self.note(Feature::BARE_SCAN).map(|()| SegKind::Scan(reducers, None))
        }
    }

    fn reducer(&mut self) -> Parsed<Reducer> {
        let neutral = self.then(Self::operands, ",")?;
        let shape = self.then(|p| p.shape(&[]), ",")?;
        let commutative = self.cursor.eat_word("commutative");
        Ok(Reducer { body: self.lambda()?, neutral, shape, commutative })
    }

    fn kernel_result(&mut self) -> Parsed<BodyResult> {
        let certificates = self.certificates()?;
        let form = if self.cursor.eat_word("returns") {
            if self.cursor.eat("(manifest)") {
                ResultForm::Manifest
            } else if self.cursor.eat("(private)") {
                ResultForm::Private
            } else {
                ResultForm::Plain
            }
        } else if self.cursor.eat_word("tile") {
            ResultForm::Tile(self.list("(", ")", |p| Ok((p.then(Self::operand, "/")?, p.operand()?)))?)
        } else if self.cursor.eat_word("blkreg_tile") {
            ResultForm::RegisterTile(self.list("(", ")", |p| {
                let total = p.then(Self::operand, "/")?;
                p.cursor.expect("(")?;
                Ok((total, p.then(Self::operand, "*")?, p.then(Self::operand, ")")?))
            })?)
        } else {
            let value = self.var()?.into();
            self.cursor.expect_word("with")?;
            self.note(Feature::SCATTER_RESULT)?;
            let writes = self.list("(", ")", |p| Ok((p.then(Self::slice, "=")?, p.operand()?)))?;
            return Ok(BodyResult { value, certificates, form: ResultForm::Scatter(writes) });
        };
        Ok(BodyResult { value: self.operand()?, certificates, form })
    }

    pub(super) fn size_op(&mut self, keyword: &str) -> Parsed<Op> {
        self.cursor.expect("(")?;
        let name = |p: &mut Self| p.then(|p| p.cursor.name().map(Box::from), ",");
        let op = match keyword {
            "get_size" => SizeOp::Get { name: name(self)?, class: self.then(Self::size_class, ")")? },
            "get_size_max" => SizeOp::Max(self.then(Self::size_class, ")")?),
            "cmp_size" => {
                let (name, class) = (name(self)?, self.then(Self::size_class, ")")?);
                self.cursor.expect("<=")?;
                SizeOp::AtMost { name, class, value: self.operand()? }
            }
            "user_param" => {
                self.note(Feature::USER_PARAM)?;
                SizeOp::User { name: name(self)?, default: self.then(Self::operand, ")")? }
            }
            _ => SizeOp::Blocks {
                work: self.then(Self::operand, ",")?,
                name: name(self)?,
                threads: self.then(Self::operand, ")")?,
            },
        };
        Ok(Op::Size(Box::new(op)))
    }

    fn size_class(&mut self) -> Parsed<SizeClass> {
        if self.cursor.eat_word("threshold") {
            self.cursor.expect("(")?;
            let default = if self.cursor.eat_word("def") { None } else { Some(self.cursor.number()?) };
            self.cursor.expect(",")?;
            let mut path = Vec::new();
            while !self.cursor.eat(")") {
                let outcome = !self.cursor.eat("!");
                path.push((self.cursor.name()?.into(), outcome));
            }
            return Ok(SizeClass::Threshold(default, path));
        }
        if self.cursor.eat_word("bespoke") {
            self.cursor.expect("(")?;
            let name = self.then(|p| p.cursor.name(), ",")?;
            return Ok(SizeClass::Bespoke(name.into(), self.then(|p| p.cursor.number(), ")")?));
        }
        let named = |word| super::print_kernel::SIZE_CLASSES.into_iter().find(|(name, _)| *name == word);
        self.cursor.take("a class of sizes", named).map(|(_, class)| class)
    }
}
