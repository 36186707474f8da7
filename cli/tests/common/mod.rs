//! Runs the binary.

#[cfg(unix)]
pub mod project;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

/// A path from the root of the repository.
pub fn rooted(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// With no GPU in sight, whatever the machine has.
pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_syncut"));
    command
        .args(args)
        .env("CUDA_VISIBLE_DEVICES", "")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn finish(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let mut child = command.spawn().unwrap();
    // It may rightly stop before it reads.
    _ = child.stdin.take().unwrap().write_all(input.as_ref());
    child.wait_with_output().unwrap()
}

pub fn syncut(args: &[&str], input: impl AsRef<[u8]>) -> Output {
    finish(&mut command(args), input)
}

/// What a command that must succeed has printed.
#[track_caller]
pub fn printed(output: Output) -> String {
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{stderr}{stdout}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_failed(output: &Output, status: i32, cause: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(status) && message.contains(cause) && output.stdout.is_empty(),
        "{output:?}"
    );
}

#[track_caller]
pub fn succeeds(args: &[&str], input: impl AsRef<[u8]>) -> String {
    printed(syncut(args, input))
}

#[track_caller]
pub fn fails(status: i32, args: &[&str], input: impl AsRef<[u8]>, cause: &str) {
    assert_failed(&syncut(args, input), status, cause);
}

/// With the emulator for a GPU, from the folder that `SYNCUT_EMULATOR` names.
pub fn emulated(args: &[&str]) -> Command {
    let folder = PathBuf::from(std::env::var_os("SYNCUT_EMULATOR").expect("SYNCUT_EMULATOR names no folder"));
    let mut command = command(args);
    command.env("LD_LIBRARY_PATH", &folder).env("SYNCUT_CACHE", folder.join("cache"));
    command
}
