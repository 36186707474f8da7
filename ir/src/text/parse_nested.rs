//! Parses branches, loops, accumulators and functions as operands.

use super::cursor::Parsed;
use super::parse::Parser;
use crate::{AccInput, AccOperator, Body, BodyId, Case, LoopForm, MatchKind, Op, Type, VarId, descend};

impl Parser<'_> {
    pub(super) fn branch(&mut self, is_if: bool, pattern: &[VarId]) -> Parsed<Op> {
        let kind = if self.cursor.eat("<fallback>") {
            MatchKind::Fallback
        } else if self.cursor.eat("<equiv>") {
            MatchKind::Equivalent
        } else {
            MatchKind::Normal
        };
        let scrutinees = if is_if { vec![self.operand()?] } else { self.operands()? };
        let mut cases = Vec::new();
        if is_if {
            self.cursor.expect_word("then")?;
            cases.push(Case { patterns: vec![Some(true.into())], body: self.case_body()? });
            self.cursor.expect_word("else")?;
        } else {
            while self.cursor.eat_word("case") {
                let patterns = self.list("{", "}", |p| {
                    if p.cursor.eat_word("_") {
                        Ok(None)
                    } else {
                        p.cursor.scalar("a constant or `_`").map(Some)
                    }
                })?;
                self.cursor.expect("->")?;
                cases.push(Case { patterns, body: self.case_body()? });
            }
            self.cursor.expect("default")?;
            self.cursor.expect("->")?;
        }
        let default = self.case_body()?;
        let written = self.annotation(pattern)?;
        self.agree(written, &self.types_of(pattern))?;
        Ok(Op::Match { kind, scrutinees, cases, default })
    }

    /// A case with no statements is just its results, with no braces around them.
    fn case_body(&mut self) -> Parsed<BodyId> {
        let mut ahead = self.cursor.clone();
        ahead.expect("{")?;
        if matches!(ahead.word(), "let" | "in") || ahead.at("\"") || ahead.at("{") {
            self.nested(|p| p.braced(Vec::new()))
        } else {
            self.nested(|p| Ok(Body { results: p.results()?, ..Body::default() }))
        }
    }

    fn braced(&mut self, params: Vec<VarId>) -> Parsed<Body> {
        self.cursor.expect("{")?;
        self.then(|p| p.contents(params), "}")
    }

    pub(super) fn looping(&mut self) -> Parsed<Op> {
        let mut params = self.then(|p| p.binders("{", "}"), "=")?;
        let inits = self.operands()?;
        let form = if self.cursor.eat_word("for") {
            let index = self.then(Self::bind, ":")?;
            self.function[index].ty = self.then(|p| p.cursor.prim_type(), "<")?.into();
            params.push(index);
            LoopForm::For(self.operand()?)
        } else if self.cursor.eat_word("while") {
            let condition = self.var()?;
            params
                .iter()
                .position(|&param| param == condition)
                .map_or(LoopForm::WhileOuter(condition), LoopForm::While)
        } else {
            return self.cursor.expected("`for` or `while`");
        };
        self.cursor.expect_word("do")?;
        Ok(Op::Loop { inits, form, body: self.nested(|p| p.braced(params))? })
    }

    pub(super) fn gpu_body(&mut self, start: usize) -> Parsed<Op> {
        if std::mem::replace(&mut self.in_gpu_body, true) {
            return self.cursor.error_at(start, "a kernel is launched inside a kernel");
        }
        let written = self.annotation(&[])?;
        let body = descend(|| self.braced(Vec::new()))?;
        self.in_gpu_body = false;
        self.agree(written, &self.returned(&body))?;
        Ok(Op::Gpu(self.function.add_body(body)))
    }

    fn returned(&self, body: &Body) -> Vec<Type> {
        body.results.iter().map(|result| self.function.type_of(result.value)).collect()
    }

    pub(super) fn lambda(&mut self) -> Parsed<BodyId> {
        self.nested(|p| {
            if p.cursor.eat_word("nilFn") {
                return Ok(Body::default());
            }
            p.cursor.expect("\\")?;
            let params = p.binders("{", "}")?;
            let written = p.then(|p| p.annotation(&[]), "->")?;
            let body = p.contents(params)?;
            p.agree(written, &p.returned(&body)).map(|()| body)
        })
    }

    pub(super) fn with_acc(&mut self) -> Parsed<Op> {
        self.cursor.expect("(")?;
        let inputs = self.list("{", "}", |p| {
            p.cursor.expect("(")?;
            let shape = p.then(|p| p.shape(&[]), ",")?;
            let arrays = p.list("{", "}", Self::var)?;
            let mut operator = None;
            if p.cursor.eat(",") {
                p.cursor.expect("(")?;
                operator = Some(AccOperator {
                    body: p.then(Self::lambda, ",")?,
                    neutral: p.then(Self::operands, ")")?,
                });
            }
            p.cursor.expect(")").map(|()| AccInput { shape, arrays, operator })
        })?;
        self.cursor.expect(",")?;
        Ok(Op::WithAcc { inputs, body: self.then(Self::lambda, ")")? })
    }
}
