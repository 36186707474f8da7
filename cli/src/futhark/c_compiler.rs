//! Compiles generated C as `futhark cuda` does, and also finds the CUDA toolkit.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

const DEFAULT_FLAGS: &str = "-O -std=c99";
const LIBRARIES: [&str; 4] = ["-lm", "-lcuda", "-lcudart", "-lnvrtc"];

pub fn link(source: &Path, executable: &Path) -> Result<()> {
    let compiler = env::var_os("CC").filter(|name| !name.is_empty()).unwrap_or_else(|| "cc".into());
    let flags = env::var_os("CFLAGS").unwrap_or_else(|| DEFAULT_FLAGS.into());
    let mut command = Command::new(&compiler);
    command.arg(source).arg("-o").arg(executable).args(flags.to_string_lossy().split_whitespace());
    let toolkit = toolkit();
    if let Some(toolkit) = &toolkit {
        command.arg("-I").arg(toolkit.join("include"));
        for folder in ["lib64", "lib"].map(|name| toolkit.join(name)).iter().filter(|folder| folder.is_dir())
        {
            // The stub of the driver is for linking only, and must never be loaded.
            command.arg("-L").arg(folder).arg("-L").arg(folder.join("stubs"));
            command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(folder);
        }
    }
    let compiler = compiler.display();
    let output = command.args(LIBRARIES).output();
    let output = output.with_context(|| format!("cannot run the C compiler `{compiler}`, which CC names"))?;
    if !output.status.success() {
        let hint = match toolkit {
            Some(toolkit) => format!("It was given the CUDA toolkit in {}.", toolkit.display()),
            None => {
                "No CUDA toolkit was found: install one and set CUDA_HOME. `--library` needs none.".into()
            }
        };
        bail!("`{compiler}` failed ({}):\n{}{hint}", output.status, String::from_utf8_lossy(&output.stderr));
    }
    Ok(())
}

/// The first likely folder that has CUDA's headers.
fn toolkit() -> Option<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let around_nvcc = env::split_paths(&path)
        .filter_map(|folder| Some(folder.join("nvcc").canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let candidates = named.chain(around_nvcc).chain(["/usr/local/cuda".into()]);
    candidates
        .filter_map(|folder| folder.canonicalize().ok())
        .find(|folder| folder.join("include/cuda.h").is_file())
}
