//! The protocol's framing: a command is a line of words, and a marker ends its answer.

use std::io::{self, BufRead, BufWriter, Write};

use syncut::RunError;

use super::{Server, restart};
use crate::instance::lock;
use crate::refusal::{Answer, Refusal};

const MARKER: &str = "%%%";

/// Why a server has stopped answering.
#[derive(Debug, PartialEq)]
pub enum Ending {
    /// The client has closed its end.
    NoMoreCommands,
    /// The client has asked to clear a fault that this process cannot recover from, and awaits the answer.
    NeedsNewProcess,
}

impl Server {
    /// Answers commands on standard input, until that ends.
    pub fn serve(&mut self) -> io::Result<()> {
        // In a statement of its own, since the handing over needs the lock on the input.
        let ending = self.converse(io::stdin().lock(), io::stdout().lock())?;
        match ending {
            Ending::NoMoreCommands => Ok(()),
            Ending::NeedsNewProcess => restart::hand_over(&self.context().params()),
        }
    }

    /// Greets the client, and answers its commands.
    pub fn converse(&mut self, mut commands: impl BufRead, answers: impl Write) -> io::Result<Ending> {
        // One write for each answer, so that the client wakes once.
        let (mut out, mut line) = (BufWriter::new(answers), Vec::new());
        let mut outcome: Answer<Vec<String>> = Ok(Vec::new());
        loop {
            write_text(&mut out, &std::mem::take(&mut *lock(&self.logged)))?;
            match outcome {
                Ok(answer) => write_text(&mut out, &answer)?,
                Err(refusal) => {
                    writeln!(out, "{MARKER} FAILURE")?;
                    let lead = if matches!(refusal, Refusal::UnknownVariable(_)) { "" } else { "Error: " };
                    write_text(&mut out, &[format!("{lead}{refusal}")])?;
                }
            }
            writeln!(out, "{MARKER} OK")?;
            out.flush()?;
            line.clear();
            if commands.read_until(b'\n', &mut line)? == 0 {
                return Ok(Ending::NoMoreCommands);
            }
            outcome = words(&line).and_then(|words| self.execute(&words));
            if matches!(outcome, Err(Refusal::Run(RunError::Fault(_))))
                && words(&line).is_ok_and(|words| words == ["clear"])
            {
                return Ok(Ending::NeedsNewProcess);
            }
        }
    }
}

fn write_text(out: &mut impl Write, texts: &[String]) -> io::Result<()> {
    for line in texts.iter().flat_map(|text| text.lines()) {
        // A program's own message must not pass for a marker.
        writeln!(out, "{}{line}", if line.starts_with(MARKER) { " " } else { "" })?;
    }
    Ok(())
}

/// A word has no spaces, or else stands between double quotes.
fn words(line: &[u8]) -> Answer<Vec<&str>> {
    let mut rest = std::str::from_utf8(line).map_err(|_| Refusal::NotText)?.trim_ascii();
    let mut words = Vec::new();
    while !rest.is_empty() {
        let (word, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').ok_or(Refusal::OpenQuotation)?,
            None => rest.split_once([' ', '\t']).unwrap_or((rest, "")),
        };
        words.push(word);
        rest = after.trim_ascii_start();
    }
    Ok(words)
}
