//! The driver's status codes, as errors.

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;

use crate::error::RunError;

/// Whether a status is one that every later call in its context gives too.
pub(super) fn is_sticky(status: CUresult) -> bool {
    use CUresult::*;
    matches!(
        status,
        CUDA_ERROR_ILLEGAL_ADDRESS
            | CUDA_ERROR_MISALIGNED_ADDRESS
            | CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUDA_ERROR_INVALID_PC
            | CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUDA_ERROR_ASSERT
            | CUDA_ERROR_LAUNCH_FAILED
            | CUDA_ERROR_LAUNCH_TIMEOUT
            | CUDA_ERROR_ECC_UNCORRECTABLE
            | CUDA_ERROR_NVLINK_UNCORRECTABLE
            | CUDA_ERROR_EXTERNAL_DEVICE
            | CUDA_ERROR_CONTEXT_IS_DESTROYED
    )
}

pub(super) fn describe(error: DriverError) -> String {
    // Nothing is asked of the driver before `cuInit`, so only a fork leads to this.
    if error.0 == CUresult::CUDA_ERROR_NOT_INITIALIZED {
        return "the driver does not serve a process that was forked after CUDA had started".into();
    }
    error.error_string().map_or_else(|_| format!("{:?}", error.0), |text| text.to_string_lossy().into_owned())
}

/// The error for a status other than success.
pub fn checked(status: CUresult) -> Result<(), RunError> {
    status.result().map_err(|error| match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => RunError::OutOfMemory(describe(error)),
        // A card that is shared may have fewer multiprocessors to give than it says.
        CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => {
            RunError::NoDevice(format!("the card would not run all its blocks at once: {}", describe(error)))
        }
        _ => RunError::Fault(describe(error)),
    })
}
