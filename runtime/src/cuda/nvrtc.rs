//! Compiles CUDA source with NVRTC, which needs no GPU.

use std::ffi::CString;
use std::path::PathBuf;
use std::sync::OnceLock;

use cudarc::nvrtc::{result, sys};

use crate::error::{Ran, RunError};

/// Warnings are dropped: generated code has unused names in plenty.
pub(super) const OPTIONS: [&str; 2] = ["--std=c++17", "-w"];

/// Finds NVRTC where the system's loader looks, or else in a CUDA toolkit.
fn probe() -> Ran<()> {
    static FROM_TOOLKIT: OnceLock<Option<libloading::Library>> = OnceLock::new();
    FROM_TOOLKIT.get_or_init(|| {
        // SAFETY: this only tries to load NVRTC. Without the probe, cudarc would panic on its absence.
        if unsafe { sys::is_culib_present() } {
            return None;
        }
        let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
        let files =
            ["lib64/libnvrtc.so.13", "lib/libnvrtc.so.13", "lib64/libnvrtc.so.12", "lib/libnvrtc.so.12"];
        let mut paths =
            named.chain(["/usr/local/cuda".into()]).flat_map(|root| files.map(|file| root.join(file)));
        // SAFETY: as above. Once it is loaded, cudarc finds it by its name.
        paths.find_map(|path| unsafe { libloading::Library::new(path) }.ok())
    });
    // SAFETY: as above.
    if FROM_TOOLKIT.get().is_some_and(Option::is_some) || unsafe { sys::is_culib_present() } {
        return Ok(());
    }
    Err(RunError::NoDevice(
        "NVRTC 12 or 13 (libnvrtc) was not found; install the CUDA toolkit and set CUDA_HOME, or put the library \
         on LD_LIBRARY_PATH"
            .into(),
    ))
}

pub(super) fn version() -> Ran<(i32, i32)> {
    probe()?;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: NVRTC only writes the two numbers.
    _ = unsafe { sys::nvrtcVersion(&mut major, &mut minor) };
    Ok((major, minor))
}

/// Compiles CUDA source to machine code for a compute capability such as 90.
///
/// # Errors
/// If NVRTC is not there, or rejects the source.
pub fn compile_cuda(source: &str, architecture: u32) -> Result<Vec<u8>, RunError> {
    probe()?;
    let failed = |detail: String| RunError::Fault(format!("NVRTC could not compile the kernels: {detail}"));
    let source = CString::new(source).map_err(|error| failed(error.to_string()))?;
    let program =
        result::create_program(&source, Some(c"kernels.cu")).map_err(|error| failed(error.to_string()))?;
    let target = format!("--gpu-architecture=sm_{architecture}");
    // SAFETY: `program` is alive until it is destroyed below, and `image` has the size that NVRTC asks for.
    unsafe {
        let compiled = result::compile_program(program, &[&OPTIONS[..], &[target.as_str()]].concat())
            .and_then(|()| {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut image = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, image.as_mut_ptr().cast()).result().map(|()| image)
            });
        let compiled = compiled.map_err(|error| {
            let log: Vec<u8> =
                result::get_program_log(program).unwrap_or_default().iter().map(|&c| c as u8).collect();
            failed(format!("{:?}\n{}", error.0, String::from_utf8_lossy(&log).trim_end_matches('\0')))
        });
        _ = result::destroy_program(program);
        compiled
    }
}
