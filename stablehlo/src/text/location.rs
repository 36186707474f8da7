//! Finds the place in a source file that an operation comes from.

use super::{Module, Operation, Parser};

/// Bounds the search, since aliases could go round in circles.
const MOST_STEPS: usize = 32;

impl Module<'_> {
    /// The innermost frame, as `FILE:LINE:COLUMN-COLUMN`.
    pub fn source_of(&self, operation: &Operation<'_>) -> Option<String> {
        let mut parser = Parser::new(operation.location?);
        for _ in 0..MOST_STEPS {
            if parser.eat("#") {
                parser = Parser::new(self.aliases.get(parser.word().ok()?)?);
            } else if !["loc(", "callsite(", "fused[", "("].iter().any(|start| parser.eat(start)) {
                let name = parser.string().ok()?;
                if parser.eat(":") {
                    let line = parser.word().ok()?.parse::<u32>().ok()?;
                    let column = if parser.eat(":") { parser.number().ok()? + 1 } else { 1 };
                    let end = if parser.eat("to :") { parser.number().ok()? + 1 } else { column + 1 };
                    return Some(format!("{name}:{line}:{column}-{end}"));
                }
            }
        }
        None
    }
}
