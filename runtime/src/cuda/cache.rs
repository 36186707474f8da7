//! Keeps compiled kernels on disk.
//!
//! An entry is named after the digest of all that went into it. It holds [`HEADER`], a digest of its name
//! and contents, and the contents. Anything else is rebuilt, and a cache that cannot be written
//! is only slower.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use crate::error::RunResult;
use crate::nvrtc::Toolchain;

const HEADER: &[u8] = b"syncut kernels 1\n";
const EXTENSION: &str = ".cubin";
/// Past this, the entries that have gone unused for the longest are removed.
const MOST_BYTES: u64 = 1 << 30;

pub(crate) fn compiled(source: &str, toolchain: Toolchain, folder: Option<&Path>) -> RunResult<Vec<u8>> {
    let compile = || toolchain.compile(source);
    let Some(folder) = folder else { return compile() };
    cached(folder, &recipe(source, toolchain), compile)
}

/// What [`compiled`] has kept.
pub(super) fn find(source: &str, toolchain: Toolchain, folder: &Path) -> Option<Vec<u8>> {
    read(folder, &recipe(source, toolchain))
}

fn recipe(source: &str, toolchain: Toolchain) -> String {
    format!("{}\n{source}", toolchain.describe())
}

fn cached(folder: &Path, recipe: &str, build: impl FnOnce() -> RunResult<Vec<u8>>) -> RunResult<Vec<u8>> {
    if let Some(image) = read(folder, recipe) {
        return Ok(image);
    }
    build().inspect(|image| write(folder, recipe, image))
}

fn name(recipe: &str) -> String {
    format!("{:x}{EXTENSION}", Sha256::digest(recipe))
}

fn seal(name: &str, contents: &[u8]) -> Vec<u8> {
    [HEADER, &Sha256::new().chain_update(name).chain_update(contents).finalize()].concat()
}

fn read(folder: &Path, recipe: &str) -> Option<Vec<u8>> {
    let name = name(recipe);
    let entry = fs::read(folder.join(&name)).ok()?;
    let (found, contents) = entry.split_at_checked(HEADER.len() + Sha256::output_size())?;
    let file = fs::File::options().write(true).open(folder.join(&name));
    _ = file.and_then(|file| file.set_modified(SystemTime::now()));
    (found == seal(&name, contents)).then(|| contents.into())
}

fn write(folder: &Path, recipe: &str, contents: &[u8]) {
    let name = name(recipe);
    let stored = store(folder, &name, &[&seal(&name, contents), contents].concat());
    // Names are as good as random, so this looks through the folder once in sixteen times.
    let evicts = name.starts_with('0');
    if let Err(error) = stored.and_then(|()| if evicts { evict(folder, MOST_BYTES) } else { Ok(()) }) {
        log::warn!("the cache in {} cannot be written: {error}", folder.display());
    }
}

/// By renaming, so that another process never sees half an entry.
fn store(folder: &Path, name: &str, entry: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(entry)?;
    file.persist(folder.join(name))?;
    Ok(())
}

/// Keeps the most recently used entries that fit. Files with other names are not the cache's.
fn evict(folder: &Path, most_bytes: u64) -> io::Result<()> {
    let is_digest =
        |stem: &str| stem.len() == 2 * Sha256::output_size() && stem.bytes().all(|c| c.is_ascii_hexdigit());
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        // Another process may be removing entries too.
        if name.strip_suffix(EXTENSION).is_some_and(is_digest)
            && let Ok(about) = entry.metadata()
        {
            entries.push((about.modified()?, about.len(), entry.path()));
        }
    }
    entries.sort_unstable();
    let mut total = 0;
    for (_, bytes, path) in entries.into_iter().rev() {
        total += bytes;
        if total > most_bytes {
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_reused_until_it_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let get = |recipe: &str, fresh: &str| cached(folder.path(), recipe, || Ok(fresh.into())).unwrap();
        assert_eq!(get("a", "first"), b"first");
        assert_eq!(get("a", "second"), b"first");

        let path = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        let intact = fs::read(&path).unwrap();
        let flipped = [&intact[..intact.len() - 1], b"!"].concat();
        for damaged in [&intact[..intact.len() - 1], &flipped, b""] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(get("a", "rebuilt"), b"rebuilt");
            assert_eq!(get("a", "again"), b"rebuilt");
        }
        assert_eq!(get("b", "other"), b"other");
    }

    #[test]
    fn the_entries_that_were_used_least_recently_go_first() {
        let folder = tempfile::tempdir().unwrap();
        let get =
            |recipe: &str, fresh: u8| cached(folder.path(), recipe, || Ok(vec![fresh; 1000])).unwrap()[0];
        assert_eq!(["a", "b", "c"].map(|recipe| get(recipe, 1)), [1; 3]);
        fs::write(folder.path().join("mine.cubin"), [0; 5000]).unwrap();
        for entry in fs::read_dir(folder.path()).unwrap() {
            let file = fs::File::options().write(true).open(entry.unwrap().path()).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        get("b", 2);
        evict(folder.path(), 1500).unwrap();
        assert_eq!(["a", "b", "c"].map(|recipe| get(recipe, 3)), [3, 1, 3]);
        assert!(folder.path().join("mine.cubin").exists());
    }

    #[test]
    fn a_folder_that_cannot_be_written_is_no_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(cached(file.path(), "a", || Ok(vec![7])).unwrap(), [7]);
    }
}
