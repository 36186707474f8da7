//! Whatever the cache holds as a measured choice, results stay the same. This needs a GPU or the emulator.

#![no_main]

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};
use syncut::{DeviceChoice, Executable, Program, RunOptions, ValueType};
use tempfile::TempDir;

static PROGRAM: LazyLock<Program> =
    LazyLock::new(|| syncut::parse(include_str!("../../fixtures/choices/row_sums.fut_gpu")).unwrap());
static CACHE: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
/// Where the runtime keeps its choice. Timed runs make it measure one.
static ENTRY: LazyLock<PathBuf> = LazyLock::new(|| {
    run(2);
    let mut paths = CACHE.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.extension().unwrap() == "choice").expect("no choice was kept")
});

fn run(runs: usize) {
    let mut options = RunOptions::default();
    (options.device, options.cache) = (DeviceChoice::Cuda, Some(CACHE.path().into()));
    let types = [1, 2, 0].map(|rank| ValueType::from_name("i64").unwrap().with_rank(rank));
    let arguments = syncut::read_values(b"[100, 200] [[1, 2], [3, 4]] 2", &types).unwrap();
    let mut executable = Executable::load(&PROGRAM, &options).unwrap();
    let outcome = executable.run_with(&arguments, NonZeroUsize::new(runs).unwrap(), &mut |_| {}).unwrap();
    assert_eq!(outcome.values[0].to_string(), "[104i64, 220i64]");
}

libfuzzer_sys::fuzz_target!(|contents: &[u8]| {
    // With the right digest, so that the contents are read.
    let digest =
        Sha256::new().chain_update(ENTRY.file_name().unwrap().as_encoded_bytes()).chain_update(contents);
    std::fs::write(&*ENTRY, [b"syncut kernels 1\n", &digest.finalize()[..], contents].concat()).unwrap();
    run(1);
});
