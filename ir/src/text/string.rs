//! String literals, whose escapes are Haskell's.

use std::fmt::{self, Write};

const CONTROL_NAMES: [&str; 33] = [
    "NUL", "SOH", "STX", "ETX", "EOT", "ENQ", "ACK", "BEL", "BS", "HT", "LF", "VT", "FF", "CR", "SO", "SI",
    "DLE", "DC1", "DC2", "DC3", "DC4", "NAK", "SYN", "ETB", "CAN", "EM", "SUB", "ESC", "FS", "GS", "RS",
    "US", "SP",
];

/// Decodes the escape that follows a backslash: its character, if it has one, and its length.
pub(super) fn unescape(text: &str) -> Option<(Option<char>, usize)> {
    let simple = |letter| "abfnrtv\\\"'".find(letter).map(|i| b"\x07\x08\x0c\n\r\t\x0b\\\"'"[i] as char);
    let first = text.chars().next()?;
    if first == '&' {
        return Some((None, 1));
    }
    if let Some(escaped) = simple(first) {
        return Some((Some(escaped), 1));
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    if digits > 0 {
        return Some((Some(char::from_u32(text[..digits].parse().ok()?)?), digits));
    }
    // `SOH` stands before `SO`, so the longer name wins.
    let names = (0u8..).zip(CONTROL_NAMES).chain([(127, "DEL")]);
    names
        .into_iter()
        .find(|(_, name)| text.starts_with(name))
        .map(|(code, name)| (Some(code as char), name.len()))
}

/// Displays as a string literal.
pub(super) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        let mut chars = self.0.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                '\n' => f.write_str("\\n")?,
                c if c.is_control() => {
                    write!(f, "\\{}", u32::from(c))?;
                    if chars.peek().is_some_and(char::is_ascii_digit) {
                        f.write_str("\\&")?;
                    }
                }
                c => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}
