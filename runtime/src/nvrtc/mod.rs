//! Compiles CUDA source with a release of NVRTC that suits the card and the driver. This needs no GPU.

mod library;
mod search;

use library::{Nvrtc, OPTIONS, Output};

use crate::error::{RunError, RunResult};

/// A major and a minor number.
pub(crate) type Version = (u32, u32);

/// The oldest release whose C++ the generated code is written in.
const OLDEST: Version = (12, 0);
/// The first release, of the driver and of NVRTC, whose graphs can loop.
pub(crate) const CONDITIONAL_NODES: Version = (12, 4);
/// The first release of NVRTC that has the stores with which the blocks of a cluster send each other their results.
pub(crate) const ASYNC_STORES: Version = (12, 1);
/// The first compute capability that has clusters.
pub(crate) const CLUSTERS: u32 = 90;

/// A release of NVRTC, and what it is to make.
#[derive(Clone, Copy)]
pub(crate) struct Toolchain {
    nvrtc: &'static Nvrtc,
    output: Output,
}

/// What a release can make for a card. Machine code loads on any driver of the same major version or later, but
/// PTX only on one that is as new as the compiler. With no driver, the code must not rely on one.
fn output(release: Version, known: &[u32], architecture: u32, driver: Option<Version>) -> Option<Output> {
    if release < OLDEST || driver.is_some_and(|driver| driver.0 < release.0) {
        return None;
    }
    if known.contains(&architecture) {
        return Some(Output::Cubin(architecture));
    }
    let older = known.iter().copied().filter(|&older| older < architecture).max()?;
    (driver? >= release).then_some(Output::Ptx(older))
}

fn advice(architecture: u32, driver: Option<Version>) -> &'static str {
    match (architecture, driver) {
        (_, Some((..12, _))) => "a driver for CUDA 12 or later",
        (..75, _) | (_, Some((12, _))) => {
            "NVRTC 12 (`pip install nvidia-cuda-nvrtc-cu12`, or a CUDA 12 toolkit)"
        }
        _ => "NVRTC 13 (`pip install nvidia-cuda-nvrtc`, or a CUDA 13 toolkit)",
    }
}

impl Toolchain {
    /// The first release that can make machine code for such a card, or else the first that can make PTX.
    pub fn choose(architecture: u32, driver: Option<Version>) -> RunResult<Self> {
        let (mut with_ptx, mut found) = (None, Vec::new());
        for nvrtc in search::installed() {
            match output(nvrtc.version, &nvrtc.architectures, architecture, driver) {
                Some(output @ Output::Cubin(_)) => return Ok(Self { nvrtc, output }),
                Some(output) => _ = with_ptx.get_or_insert(Self { nvrtc, output }),
                None => found.push(format!("{}.{}", nvrtc.version.0, nvrtc.version.1)),
            }
        }
        found.sort_unstable();
        found.dedup();
        let on_driver =
            driver.map_or(String::new(), |(major, minor)| format!(" on a driver for CUDA {major}.{minor}"));
        let problem = match &found[..] {
            [] => "NVRTC 12 or 13 (libnvrtc) was not found".into(),
            _ => format!("NVRTC {} cannot compile for sm_{architecture}{on_driver}", found.join(" and ")),
        };
        with_ptx.ok_or_else(|| {
            RunError::NoDevice(format!(
                "{problem}; install {}, and if it is not found, set CUDA_HOME or LD_LIBRARY_PATH",
                advice(architecture, driver)
            ))
        })
    }

    pub fn version(self) -> Version {
        self.nvrtc.version
    }

    /// All but the source that decides what it makes.
    pub fn describe(self) -> String {
        format!("NVRTC {:?} to {:?} with {OPTIONS:?}", self.nvrtc.version, self.output)
    }

    pub fn compile(self, source: &str) -> RunResult<Vec<u8>> {
        // For an `exit` on any thread but the main one. Handlers run in reverse order, so this must come after a first
        // compilation, in which NVRTC makes its statics.
        static GUARD: std::sync::Once = std::sync::Once::new();
        GUARD.call_once(|| {
            _ = self.nvrtc.compile(&syncut_codegen::cuda::generate_gather(), self.output);
            // SAFETY: the handler only waits.
            unsafe { libc::atexit(crate::jit::await_all_jobs) };
        });
        let start = std::time::Instant::now();
        let image = self.nvrtc.compile(source, self.output)?;
        log::debug!(
            "compiled {} bytes of source in {:?}: {}",
            source.len(),
            start.elapsed(),
            self.describe()
        );
        Ok(image)
    }
}

/// Compiles CUDA source to machine code for a compute capability such as 90.
///
/// # Errors
/// If no NVRTC for it is there, or that rejects the source.
pub fn compile_cuda(source: &str, architecture: u32) -> Result<Vec<u8>, RunError> {
    Toolchain::choose(architecture, None)?.compile(source)
}

/// Compiles CUDA source to an image that this card and its driver can load.
///
/// # Errors
/// As for [`compile_cuda`].
pub fn compile_for_card(source: &str, card: &crate::driver::Card) -> Result<Vec<u8>, RunError> {
    Toolchain::choose(card.architecture, Some(card.driver))?.compile(source)
}

#[test]
fn a_release_makes_only_what_the_card_and_the_driver_can_load() {
    let (old, new) = (((12, 4), &[70, 80, 90][..]), ((13, 0), &[75, 80, 90, 100, 120][..]));
    for ((release, known), architecture, driver, expected) in [
        (new, 90, Some((13, 0)), Some(Output::Cubin(90))),
        (new, 90, None, Some(Output::Cubin(90))),
        (new, 90, Some((12, 4)), None),
        (new, 70, Some((13, 0)), None),
        (old, 70, Some((12, 0)), Some(Output::Cubin(70))),
        (old, 120, Some((12, 8)), Some(Output::Ptx(90))),
        (old, 120, Some((12, 2)), None),
        (old, 120, None, None),
        (((11, 8), old.1), 90, Some((13, 0)), None),
    ] {
        assert_eq!(
            output(release, known, architecture, driver),
            expected,
            "{release:?} {architecture} {driver:?}"
        );
    }
}
