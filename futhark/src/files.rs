//! Reads files as people save them, and writes files so that nothing is lost.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use same_file::Handle;

/// Why a file was not written.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// It is a file that must be kept.
    #[error("the output would replace {}; name another", .0.display())]
    WouldReplace(PathBuf),
    /// The system refused.
    #[error("cannot write {path}: {cause}", path = .0.display(), cause = .1)]
    Io(PathBuf, io::Error),
}

/// A file that should hold text has something else on this line.
#[derive(Debug, thiserror::Error)]
#[error("this is not text; save the file as UTF-8")]
pub struct NotText {
    /// Counted from 1.
    pub line: usize,
}

/// Whether the path is `-`, which stands for standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

/// Whether the path is that of a Futhark program.
pub fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "fut")
}

/// Whether a file is named as StableHLO is.
pub fn is_module(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "mlir")
}

/// Where compiled kernels and measured choices are kept between processes, unless the user has turned that off.
pub fn cache_folder() -> Option<PathBuf> {
    match std::env::var_os("SYNCUT_CACHE") {
        Some(folder) => (!folder.is_empty()).then(|| folder.into()),
        None => dirs::cache_dir().map(|folder| folder.join("syncut")),
    }
}

/// The lines of a file that people type, in whichever way their editor has saved it.
pub fn lines(bytes: &[u8]) -> Result<Vec<String>, NotText> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        // Only comments can hold anything but ASCII, so another encoding does no harm.
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    let text = text.trim_end_matches('\x1a').replace('\u{feff}', "").replace("\r\n", "\n");
    let lines: Vec<String> = text.split(['\n', '\r']).map(Into::into).collect();
    match lines.iter().position(|line| line.contains('\0')) {
        Some(index) => Err(NotText { line: index + 1 }),
        None => Ok(lines),
    }
}

/// Refuses an output that is one of the inputs, under whatever name; `-` is the file behind standard input.
/// Any Futhark source is refused too, since the program may import it.
pub fn check_output<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<(), WriteError> {
    if is_standard(output) || !output.is_file() {
        return Ok(());
    }
    let is_written = |input: &Path| match is_standard(input) {
        true => is_behind(Handle::stdin(), output),
        false => is_behind(Handle::from_path(output), input),
    };
    let is_named_so = |path: &Path| is_source(path) || is_module(path);
    let is_program = is_named_so(output) || output.canonicalize().is_ok_and(|target| is_named_so(&target));
    if is_program || inputs.into_iter().any(is_written) {
        return Err(WriteError::WouldReplace(output.into()));
    }
    Ok(())
}

/// Whether the path leads to the regular file that is open as `handle`.
fn is_behind(handle: io::Result<Handle>, path: &Path) -> bool {
    // Opening a named pipe would wait for its other end.
    path.is_file() && matches!((handle, Handle::from_path(path)), (Ok(one), Ok(other)) if one == other)
}

/// Replaces a file in one step, so that it is never left half written.
pub fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), WriteError> {
    replace(path, write).map_err(|error| WriteError::Io(path.into(), error))
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    // A name such as /dev/stderr may lead to a file that this process is writing other things to.
    if is_behind(Handle::stdout(), path) {
        return write(&mut io::stdout()).and_then(|()| io::stdout().flush());
    }
    if is_behind(Handle::stderr(), path) {
        return write(&mut io::stderr());
    }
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
    let staged = staged.map_err(of_folder)?;
    existing.map_or(Ok(()), |found| staged.as_file().set_permissions(found.permissions()))?;
    fill(staged.as_file())?;
    staged.persist(target)?;
    Ok(())
}

/// Why a temporary file could not be made, without its name, which would mean nothing to the user.
fn of_folder(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
        kind => kind.into(),
    }
}

/// Copies files, with their permissions, each from the first path to the second. None is replaced before
/// all have been copied.
pub(crate) fn install(copies: &[(PathBuf, PathBuf)]) -> Result<(), WriteError> {
    let stage = |from: &Path, to: &Path| {
        if fs::metadata(to).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let target = std::path::absolute(to)?;
        let staged = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target));
        let staged = staged.map_err(of_folder)?.into_temp_path();
        fs::copy(from, &staged).map(|_| staged)
    };
    let mut staged = Vec::new();
    for (from, to) in copies {
        staged.push((stage(from, to).map_err(|error| WriteError::Io(to.clone(), error))?, to));
    }
    for (file, to) in staged {
        file.persist(to).map_err(|failure| WriteError::Io(to.clone(), failure.error))?;
    }
    Ok(())
}
