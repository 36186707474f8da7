//! Input and output.

use std::fs;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use syncut::Program;
use syncut_futhark::compiler::{FrontEnd, Futhark};
pub use syncut_futhark::files::{cache_folder, check_output, is_module, is_source, is_standard};

use crate::terminal::{self, say};

pub fn read(path: &Path) -> Result<Vec<u8>> {
    if !is_standard(path) {
        return fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(bytes)
}

/// The lines of a file that people type, in whichever way their editor has saved it.
pub fn read_lines(path: &Path) -> Result<Vec<String>> {
    syncut_futhark::files::lines(&read(path)?)
        .map_err(|error| anyhow!("{}: {error}", place(path, error.line)))
}

pub fn shown(path: &Path) -> String {
    if is_standard(path) { "<stdin>".into() } else { path.display().to_string() }
}

pub fn place(path: &Path, line: usize) -> String {
    format!("{}:{line}", shown(path))
}

/// What to call the text that a program's lines and columns count in.
pub fn shown_ir(path: &Path) -> String {
    if is_source(path) || is_module(path) {
        format!("<the GPU IR of {}>", path.display())
    } else {
        shown(path)
    }
}

/// Reads GPU IR or StableHLO, or has Futhark lower a `.fut` file.
pub fn read_program(path: &Path) -> Result<Program> {
    Ok(read_program_and_ir(path)?.0)
}

/// The program, and the text that its lines and columns count in.
pub fn read_program_and_ir(path: &Path) -> Result<(Program, String)> {
    let ir = read_ir(path, &FrontEnd::quiet())?;
    Ok((ir.parse(path)?, String::from_utf8(ir.text)?))
}

/// GPU IR that has not been parsed.
pub struct Ir {
    pub text: Vec<u8>,
    /// The compiler that made it from source, if one did.
    pub futhark: Option<Futhark>,
}

pub fn read_ir(path: &Path, front_end: &FrontEnd) -> Result<Ir> {
    // Read even if Futhark will read it again, so that a missing file is not blamed on Futhark.
    let text = read(path)?;
    // Futhark's source may start with `module` too.
    if let Some(module) =
        std::str::from_utf8(&text).ok().filter(|text| !is_source(path) && syncut::is_mlir(text))
    {
        let program =
            terminal::working("Translating StableHLO", || syncut::parse_stablehlo(module, &shown(path)));
        return Ok(Ir {
            text: program.map_err(|error| error.in_file(shown(path)))?.to_string().into(),
            futhark: None,
        });
    }
    if !is_source(path) {
        return Ok(Ir { text, futhark: None });
    }
    let futhark = Futhark::on_path()?;
    let lowered = terminal::working("Compiling with Futhark", || futhark.lower(path, front_end))?;
    if !lowered.warnings.is_empty() {
        say(lowered.warnings);
    }
    Ok(Ir { text: lowered.ir, futhark: Some(futhark) })
}

impl Ir {
    pub fn parse(&self, path: &Path) -> Result<Program> {
        parse(&self.text, path).map_err(|error| match &self.futhark {
            Some(futhark) => anyhow!("{error:#}\n{}", futhark.identity()),
            None => error,
        })
    }
}

/// A source file that a program's locations name, from the working folder or else from the program's. It ends
/// up in reports, so IR cannot have any other kind of file read.
pub fn read_named_source(name: &str, program: &Path) -> Option<String> {
    let candidates = [PathBuf::from(name), program.parent().unwrap_or(program).join(name)];
    let path = candidates.into_iter().find(|path| (is_source(path) || is_module(path)) && path.is_file())?;
    fs::read_to_string(path).ok()
}

pub fn parse(bytes: &[u8], path: &Path) -> Result<Program> {
    if bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]) {
        bail!("{}: the file is UTF-16; save it as UTF-8", shown(path));
    }
    let parsed = match std::str::from_utf8(bytes) {
        Ok(text) => terminal::working("Reading the program", || syncut::parse(text)),
        Err(error) => {
            let text = String::from_utf8_lossy(bytes);
            Err(syncut::Error::at_offset("this is not UTF-8 text", &text, error.valid_up_to()))
        }
    };
    Ok(parsed.map_err(|error| error.in_file(shown_ir(path)))?)
}

/// A reader that has closed its pipe, as `head` does, wants no more. That is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Replaces a file in one step, so that it is never left half written.
pub fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if is_standard(path) {
        return print(write);
    }
    Ok(syncut_futhark::files::save(path, write)?)
}
