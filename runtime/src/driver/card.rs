//! The cards that the driver sees.

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{DriverError, result};
use syncut_codegen::Target;

use super::status::{checked, describe};

/// What the driver says of a card. Asking opens no context on it.
#[derive(Clone, Debug)]
pub struct Card {
    /// Its number among the cards that CUDA sees.
    pub device: sys::CUdevice,
    /// Its name.
    pub name: String,
    /// Its compute capability, such as 90.
    pub architecture: u32,
    /// Its multiprocessors.
    pub processors: u64,
    /// What plans for it may assume.
    pub(crate) target: Target,
    /// The size of its memory.
    pub bytes: usize,
    /// Whether it can promise that all the blocks of a grid run at once.
    pub cooperates: bool,
    /// Whether it drives a display, so that a kernel which runs for seconds is killed.
    pub has_watchdog: bool,
    /// The driver's CUDA version, as its major and minor numbers.
    pub driver: (u32, u32),
}

/// Why the machine has no card at all, if that is so. A card that is there may still be of no use.
pub(crate) fn absence() -> Option<String> {
    use sys::CUresult::{CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY};
    // SAFETY: this only tries to load the driver. Without the probe, cudarc would panic on its absence.
    if !unsafe { sys::is_culib_present() } {
        return Some("NVIDIA's driver library (libcuda) was not found".into());
    }
    match result::init().and_then(|()| result::device::get_count()) {
        Ok(0) => Some("the driver sees no card".into()),
        Err(error @ DriverError(CUDA_ERROR_NO_DEVICE | CUDA_ERROR_STUB_LIBRARY)) => Some(describe(error)),
        _ => None,
    }
}

/// Every card in the driver's order, or why there is none.
pub fn cards() -> Result<Vec<Card>, String> {
    absence().map_or(Ok(()), Err)?;
    let list = || {
        result::init()?;
        (0..result::device::get_count()?).map(|number| Card::query(result::device::get(number)?)).collect()
    };
    Result::map_err(list(), describe)
}

impl Card {
    pub(super) fn query(device: sys::CUdevice) -> Result<Self, DriverError> {
        // SAFETY: `device` came from the driver, which only writes `version`.
        unsafe {
            let attribute = |which| result::device::get_attribute(device, which).map(i32::unsigned_abs);
            let mut version = 0;
            sys::cuDriverGetVersion(&mut version).result()?;
            // The kernels' templates are written for limits no higher than the portable ones.
            let limit = |which, portable: i64| attribute(which).map(|own| portable.min(own.into()));
            let portable = Target::PORTABLE;
            let target = Target {
                is_gpu: true,
                multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.into(),
                threads_per_multiprocessor: attribute(
                    Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
                )?
                .into(),
                cache_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
                chip_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                    .into(),
                block_threads: limit(
                    Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                    portable.block_threads,
                )?,
                shared_bytes: limit(
                    Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK,
                    portable.shared_bytes,
                )?,
                block_registers: limit(
                    Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK,
                    portable.block_registers,
                )?,
                ..portable
            };
            Ok(Self {
                target,
                device,
                name: result::device::get_name(device)?,
                architecture: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                    + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                processors: target.multiprocessors.unsigned_abs(),
                bytes: result::device::total_mem(device)?,
                cooperates: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
                has_watchdog: attribute(Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
                driver: (version.unsigned_abs() / 1000, version.unsigned_abs() % 1000 / 10),
            })
        }
    }

    /// Its address on the PCI bus as Linux spells it, such as `0000:3b:00.0`, if the driver says.
    pub fn pci_address(&self) -> Option<String> {
        // SAFETY: the device came from the driver.
        let attribute = |which| unsafe { result::device::get_attribute(self.device, which) }.ok();
        let domain = attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?;
        let bus = attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?;
        let slot = attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?;
        Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.0"))
    }

    /// Whether it can address the memory of another card, or that is the same one.
    pub fn reaches(&self, owner: &Self) -> bool {
        let mut can = 0;
        // SAFETY: both devices came from the driver, which only writes `can`.
        self.device == owner.device
            || checked(unsafe { sys::cuDeviceCanAccessPeer(&mut can, self.device, owner.device) }).is_ok()
                && can != 0
    }
}
