//! Keeps compiled kernels on disk.
//!
//! An entry is named after the digest of all that went into it. It holds [`HEADER`], a digest of its name
//! and machine code, and the machine code. Anything else is rebuilt, and a cache that cannot be written
//! is only slower.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::nvrtc;
use crate::error::Ran;

const HEADER: &[u8] = b"syncut kernels 1\n";

pub(super) fn compiled(source: &str, architecture: u32, folder: Option<&Path>) -> Ran<Vec<u8>> {
    let compile = || nvrtc::compile_cuda(source, architecture);
    let Some(folder) = folder else { return compile() };
    let recipe = format!("{:?} {architecture} {:?}\n{source}", nvrtc::version()?, nvrtc::OPTIONS);
    cached(folder, &recipe, compile)
}

fn cached(folder: &Path, recipe: &str, build: impl FnOnce() -> Ran<Vec<u8>>) -> Ran<Vec<u8>> {
    let name = format!("{:x}.cubin", Sha256::digest(recipe));
    let seal =
        |image: &[u8]| [HEADER, &Sha256::new().chain_update(&name).chain_update(image).finalize()].concat();
    let entry = fs::read(folder.join(&name)).unwrap_or_default();
    if let Some((found, image)) = entry.split_at_checked(HEADER.len() + Sha256::output_size())
        && found == seal(image)
    {
        return Ok(image.into());
    }
    let image = build()?;
    _ = store(folder, &name, &[seal(&image), image.clone()].concat());
    Ok(image)
}

/// By renaming, so that another process never sees half an entry.
fn store(folder: &Path, name: &str, entry: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(entry)?;
    file.persist(folder.join(name))?;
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
    fn a_folder_that_cannot_be_written_is_no_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(cached(file.path(), "a", || Ok(vec![7])).unwrap(), [7]);
    }
}
