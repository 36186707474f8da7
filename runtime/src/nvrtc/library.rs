//! One release of NVRTC. cudarc can only load one, and which will do depends on the card and the driver.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;

use crate::error::{RunError, RunResult};

/// Warnings are dropped: generated code has unused names in plenty. The plan says which products are fused into sums, since
/// NVRTC would fuse other ones in each build.
pub(crate) const OPTIONS: [&str; 3] = ["--std=c++17", "-w", "--fmad=false"];

type Program = *mut c_void;
type Strings = *const *const c_char;
/// The two functions that give one of a program's outputs: its size, and its bytes.
type Getter =
    (unsafe extern "C" fn(Program, *mut usize) -> c_int, unsafe extern "C" fn(Program, *mut u8) -> c_int);

/// What to compile to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Output {
    /// Machine code for this compute capability.
    Cubin(u32),
    /// PTX, which the driver compiles for any card from this compute capability on.
    Ptx(u32),
}

pub(crate) struct Nvrtc {
    pub version: (u32, u32),
    /// The compute capabilities that it knows.
    pub architectures: Vec<u32>,
    create:
        unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    cubin: Getter,
    ptx: Getter,
    log: Getter,
    _libraries: Vec<Library>,
}

/// Loads the library of built-ins beside a file. NVRTC asks the loader for it by name, and would not find it in a
/// folder that is not on the loader's path.
fn builtins(file: &Path) -> impl Iterator<Item = Library> {
    let beside = file.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let files = beside.filter(|entry| entry.file_name().to_string_lossy().contains("nvrtc-builtins"));
    // SAFETY: these libraries only hold data.
    files.filter_map(|entry| unsafe { Library::new(entry.path()) }.ok())
}

impl Nvrtc {
    /// `file` is a path, or a name for the system's loader.
    pub(super) fn load(file: &Path) -> Result<Self, libloading::Error> {
        type Query = unsafe extern "C" fn(*mut c_int) -> c_int;
        type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        // SAFETY: these are the types of NVRTC's functions, which `_libraries` keeps loaded. Each query only
        // writes as many numbers as it is given room for.
        unsafe {
            let library = Library::new(file.as_os_str())?;
            let (mut major, mut minor, mut count) = (0, 0, 0);
            library.get::<Version>("nvrtcVersion")?(&mut major, &mut minor);
            library.get::<Query>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; count.unsigned_abs() as usize];
            library.get::<Query>("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            Ok(Self {
                version: (major.unsigned_abs(), minor.unsigned_abs()),
                architectures: architectures.into_iter().map(c_int::unsigned_abs).collect(),
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
                ptx: (*library.get("nvrtcGetPTXSize")?, *library.get("nvrtcGetPTX")?),
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                _libraries: builtins(file).chain([library]).collect(),
            })
        }
    }

    /// An image that the driver can load.
    pub fn compile(&self, source: &str, output: Output) -> RunResult<Vec<u8>> {
        let failed = |detail: &str| RunError::Fault(format!("NVRTC could not compile the kernels: {detail}"));
        let (target, image) = match output {
            Output::Cubin(architecture) => (format!("--gpu-architecture=sm_{architecture}"), self.cubin),
            Output::Ptx(architecture) => (format!("--gpu-architecture=compute_{architecture}"), self.ptx),
        };
        let text = |text: &str| CString::new(text).map_err(|error| failed(&error.to_string()));
        let options = OPTIONS.into_iter().chain([&*target]).map(text).collect::<RunResult<Vec<_>>>()?;
        let (source, options): (_, Vec<_>) =
            (text(source)?, options.iter().map(|one| one.as_ptr()).collect());
        let mut program = null_mut();
        // SAFETY: the strings end with zeros, the program is alive until it is destroyed below, and each output
        // gets the room that NVRTC asks for.
        unsafe {
            if (self.create)(&mut program, source.as_ptr(), c"kernels.cu".as_ptr(), 0, null(), null()) != 0 {
                return Err(failed("it could not start"));
            }
            let take = |(size, fill): Getter| {
                let mut length = 0;
                (size(program, &mut length) == 0).then_some(())?;
                let mut bytes = vec![0; length];
                (fill(program, bytes.as_mut_ptr()) == 0).then_some(bytes)
            };
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let compiled = (status == 0).then(|| take(image)).flatten().ok_or_else(|| {
                let log = String::from_utf8_lossy(&take(self.log).unwrap_or_default()).into_owned();
                failed(&format!("status {status}\n{}", log.trim_end_matches('\0')))
            });
            (self.destroy)(&mut program);
            compiled
        }
    }
}
