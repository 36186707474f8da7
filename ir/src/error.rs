//! The error for a program that cannot be read or is not valid.

use std::fmt;

/// A place in a text. Lines and columns count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Position {
    /// The line.
    pub line: u32,
    /// The column.
    pub column: u32,
}

impl Position {
    /// The position of a byte offset in `text`.
    pub fn of_offset(text: &str, offset: usize) -> Self {
        let before = &text[..offset];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Self::new(
            before.bytes().filter(|&b| b == b'\n').count() + 1,
            before[line_start..].chars().count() + 1,
        )
    }

    pub(crate) fn new(line: usize, column: usize) -> Self {
        let clamp = |n| u32::try_from(n).unwrap_or(u32::MAX);
        Self { line: clamp(line), column: clamp(column) }
    }
}

/// Why a program, or a value given to it, was refused, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    message: String,
    file: Option<String>,
    position: Option<Position>,
    /// The offending line, cut to a readable width, and the column within that excerpt.
    excerpt: Option<(String, usize)>,
}

const EXCERPT_RADIUS: usize = 60;

impl Error {
    /// An error that has no place in a text.
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), file: None, position: None, excerpt: None }))
    }

    /// An error at a byte offset of `text`.
    pub fn at_offset(message: impl Into<String>, text: &str, offset: usize) -> Self {
        Self::new(message).at(Some(Position::of_offset(text, offset))).quoting(text)
    }

    /// Gives the error a place.
    #[must_use]
    pub fn at(mut self, position: Option<Position>) -> Self {
        self.0.position = position;
        self
    }

    pub(crate) fn quoting(mut self, text: &str) -> Self {
        self.0.excerpt = self.0.position.and_then(|position| {
            let line = text.split('\n').nth(position.line as usize - 1)?;
            let column = position.column as usize - 1;
            let skipped = column.saturating_sub(EXCERPT_RADIUS);
            // Control characters would move the caret, or reach the user's terminal.
            let shown = line.chars().skip(skipped).take(2 * EXCERPT_RADIUS);
            let shown: String = shown.map(|c| if c.is_control() { ' ' } else { c }).collect();
            Some((shown.trim_end().to_owned(), column - skipped))
        });
        self
    }

    /// Names the file that the text came from.
    #[must_use]
    pub fn in_file(mut self, file: impl Into<String>) -> Self {
        self.0.file = Some(file.into());
        self
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The place, if the program came from a text.
    pub fn position(&self) -> Option<Position> {
        self.0.position
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, file, position, excerpt } = &*self.0;
        match (file, position) {
            (Some(file), Some(at)) => write!(f, "{file}:{}:{}: ", at.line, at.column)?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, Some(at)) => write!(f, "line {}, column {}: ", at.line, at.column)?,
            (None, None) => {}
        }
        f.write_str(message)?;
        match excerpt {
            Some((line, column)) if !line.is_empty() => write!(f, "\n  | {line}\n  | {:column$}^", ""),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Error {}
