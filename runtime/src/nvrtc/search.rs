//! Finds the releases of NVRTC on this machine.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use super::library::Nvrtc;

const NAMES: &[&str] = match cfg!(windows) {
    true => &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"],
    false => &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"],
};
/// Where a toolkit has it.
const FOLDERS: [&str; 4] = ["lib64", "lib", "bin/x64", "bin"];
/// The toolkits that PyPI's packages make, for CUDA 13 and 12.
const PACKAGES: [&str; 2] = ["nvidia/cu13", "nvidia/cuda_nvrtc"];

/// Each release, the most preferred first. Loading one takes time, so that waits until it is looked at.
pub(super) fn installed() -> impl Iterator<Item = &'static Nvrtc> {
    static FILES: LazyLock<Vec<(PathBuf, OnceLock<Option<Nvrtc>>)>> =
        LazyLock::new(|| files().map(|file| (file, OnceLock::new())).collect());
    FILES.iter().filter_map(|(file, loaded)| {
        let load = || Nvrtc::load(file).inspect_err(|error| log::debug!("{}: {error}", file.display())).ok();
        loaded.get_or_init(load).as_ref()
    })
}

/// Where the system's loader looks, then a toolkit that is named, a Python environment, and the usual toolkit.
fn files() -> impl Iterator<Item = PathBuf> {
    let named =
        |variables: [&'static str; 2]| variables.into_iter().filter_map(env::var_os).map(PathBuf::from);
    // An environment's `python` is a link, which only the name that the process was started by still goes through.
    let as_started = env::args_os().next().and_then(|program| which::which(program).ok());
    let programs = as_started.into_iter().chain(env::current_exe());
    let own_prefixes = programs.filter_map(|program| Some(program.parent()?.parent()?.to_owned()));
    let environments = named(["VIRTUAL_ENV", "CONDA_PREFIX"]).chain(own_prefixes);
    let from_pypi = environments.flat_map(|prefix| site_packages(&prefix));
    let toolkits = named(["CUDA_HOME", "CUDA_PATH"])
        .chain(from_pypi.flat_map(|folder| PACKAGES.map(|package| folder.join(package))))
        .chain(["/usr/local/cuda".into()]);
    let folders = toolkits.flat_map(|toolkit| FOLDERS.map(|folder| toolkit.join(folder)));
    let in_folders = folders.flat_map(|folder| NAMES.iter().map(move |name| folder.join(name)));
    NAMES.iter().map(PathBuf::from).chain(in_folders.filter(|file| file.is_file()))
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let entries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"));
    pythons
        .map(|entry| entry.path())
        .chain([prefix.join("Lib")])
        .map(|lib| lib.join("site-packages"))
        .collect()
}
