//! Input and output.

use std::fs;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use syncut::{Program, Value, ValueType};

use crate::futhark::{self, FrontEnd};
use crate::terminal::{self, say};

/// Whether the path is `-`, which stands for standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "fut")
}

/// Whether both paths lead to one file that exists.
pub fn are_same(one: &Path, other: &Path) -> bool {
    matches!((one.canonicalize(), other.canonicalize()), (Ok(one), Ok(other)) if one == other)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    if !is_standard(path) {
        return fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(bytes)
}

/// The lines of a file that people type, in whichever way their editor has saved it.
pub fn read_lines(path: &Path) -> Result<Vec<String>> {
    let bytes = read(path)?;
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        // Only comments can hold anything but ASCII, so another encoding does no harm.
        _ => String::from_utf8_lossy(&bytes).into_owned(),
    };
    let text = text.trim_end_matches('\x1a').replace('\u{feff}', "").replace("\r\n", "\n");
    let lines: Vec<String> = text.split(['\n', '\r']).map(Into::into).collect();
    if let Some(line) = lines.iter().position(|line| line.contains('\0')) {
        bail!("{}: this is not text; save the file as UTF-8", place(path, line + 1));
    }
    Ok(lines)
}

pub fn shown(path: &Path) -> String {
    if is_standard(path) { "<stdin>".into() } else { path.display().to_string() }
}

pub fn place(path: &Path, line: usize) -> String {
    format!("{}:{line}", shown(path))
}

/// What to call the text that a program's lines and columns count in.
pub fn shown_ir(path: &Path) -> String {
    if is_source(path) { format!("<the GPU IR of {}>", path.display()) } else { shown(path) }
}

/// Reads GPU IR, or has Futhark make it from a `.fut` file.
pub fn read_program(path: &Path) -> Result<Program> {
    read_program_with(path, &FrontEnd::quiet())
}

pub fn read_program_with(path: &Path, front_end: &FrontEnd) -> Result<Program> {
    Ok(read_ir(path, front_end)?.0)
}

/// The program, and the text that its lines and columns count in.
pub fn read_program_and_ir(path: &Path) -> Result<(Program, String)> {
    let (program, ir) = read_ir(path, &FrontEnd::quiet())?;
    Ok((program, String::from_utf8(ir)?))
}

fn read_ir(path: &Path, front_end: &FrontEnd) -> Result<(Program, Vec<u8>)> {
    // Read even if Futhark will read it again, so that a missing file is not blamed on Futhark.
    let bytes = read(path)?;
    if !is_source(path) {
        return Ok((parse(&bytes, path)?, bytes));
    }
    let ir = front_end.gpu_ir(path)?;
    Ok((parse(&ir, path).map_err(futhark::doubt_version)?, ir))
}

/// A source file that a program's locations name, from the working folder or else from the program's. It ends
/// up in reports, so IR cannot have any other kind of file read.
pub fn read_named_source(name: &str, program: &Path) -> Option<String> {
    let candidates = [PathBuf::from(name), program.parent().unwrap_or(program).join(name)];
    let path = candidates.into_iter().find(|path| is_source(path) && path.is_file())?;
    fs::read_to_string(path).ok()
}

fn parse(bytes: &[u8], path: &Path) -> Result<Program> {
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

/// Reads the arguments from the files, one after another, or from standard input if there are none.
pub fn read_arguments(paths: &[impl AsRef<Path>], types: &[ValueType]) -> Result<Vec<Value>> {
    let mut paths: Vec<_> = paths.iter().map(AsRef::as_ref).collect();
    if paths.is_empty() && !types.is_empty() {
        if io::stdin().is_terminal() {
            let types: Vec<_> = types.iter().map(ToString::to_string).collect();
            say(format_args!("Type the arguments ({}), then the end of input.", types.join(" ")));
        }
        paths.push(Path::new("-"));
    }
    let mut input = Vec::new();
    for path in &paths {
        let bytes = read(path)?;
        input = if input.is_empty() { bytes } else { [input, bytes].join(&b'\n') };
    }
    let names: Vec<_> = paths.into_iter().map(shown).collect();
    Ok(syncut::read_values(&input, types).map_err(|error| error.in_file(names.join(" + ")))?)
}

pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).context("cannot write to standard output")
}

/// Replaces a file in one step, so that it is never left half written.
pub fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if is_standard(path) {
        return print(write);
    }
    replace(path, write).with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let fill = |file: &fs::File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush())
    };
    let existing = fs::metadata(path).ok();
    // A device or a pipe must be written to, not replaced.
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        return fill(&fs::OpenOptions::new().write(true).open(path)?);
    }
    let target = if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let folder = target.parent().unwrap_or(&target);
    // Made as any new file is, so that it gets the usual permissions.
    let staged = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path));
    let staged = staged.map_err(|error| io::Error::from(error.kind()))?;
    existing.map_or(Ok(()), |found| staged.as_file().set_permissions(found.permissions()))?;
    fill(staged.as_file())?;
    staged.persist(target)?;
    Ok(())
}

/// Copies files, with their permissions, each from the first path to the second. None is replaced before
/// all have been copied.
pub fn install(copies: &[(PathBuf, PathBuf)]) -> Result<()> {
    let stage = |from: &Path, to: &Path| {
        if fs::metadata(to).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let target = std::path::absolute(to)?;
        let staged = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target));
        let staged = staged.map_err(|error| io::Error::from(error.kind()))?.into_temp_path();
        fs::copy(from, &staged).map(|_| staged)
    };
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    let staged = copies.iter().map(|(from, to)| Ok((stage(from, to).with_context(|| cannot_write(to))?, to)));
    for (staged, to) in staged.collect::<Result<Vec<_>>>()? {
        staged.persist(to).with_context(|| cannot_write(to))?;
    }
    Ok(())
}
