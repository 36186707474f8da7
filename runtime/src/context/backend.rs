//! The device that a context runs on. This is the only place that knows the devices by name.

use std::any::Any;
use std::sync::Arc;

use syncut_codegen::Target;
use syncut_codegen::plan::Plan;
use syncut_ir::PrimType;

use crate::array::{Owner, Slice};
use crate::cpu::{self, Cpu, Pool};
#[cfg(feature = "cuda")]
use crate::cuda::{self, Cuda, Resources};
use crate::device::MemoryUse;
use crate::error::{RunError, RunResult};
use crate::exec::{Executor, Runner};
use crate::jit::Jit;
use crate::{CardChoice, DeviceChoice, RunOptions};

#[cfg(not(feature = "cuda"))]
const WITHOUT_CUDA: &str = "syncut was built without its `cuda` feature";

/// A device's memory and compiled code, which outlive any one plan. A clone is the same device.
#[derive(Clone)]
pub(super) enum Backend {
    /// The CPU device or the simulated one, as the pool says.
    Cpu(Pool),
    #[cfg(feature = "cuda")]
    Cuda(Arc<Resources>),
}

impl Backend {
    /// The device that the options ask for; and why there is no GPU, if one would have been taken.
    pub fn open(options: &RunOptions) -> RunResult<(Self, Option<String>)> {
        let without_card = match options.device {
            DeviceChoice::Auto | DeviceChoice::Simulated => Pool::simulated(options.memory_limit),
            _ => Pool::real(),
        };
        if matches!(options.device, DeviceChoice::Simulated | DeviceChoice::Cpu) {
            return Ok((Self::Cpu(without_card), None));
        }
        // Whoever has a card, or names one, expects its speed and its addresses.
        let takes_any = options.device != DeviceChoice::Cuda && options.card == CardChoice::default();
        match Self::absence_of_cards().filter(|_| takes_any) {
            Some(reason) => {
                log::info!("running on {}: {reason}", without_card.device_name());
                Ok((Self::Cpu(without_card), Some(reason)))
            }
            None => Ok((Self::open_card(options)?, None)),
        }
    }

    /// Why the machine has no card, if it has none.
    pub fn absence_of_cards() -> Option<String> {
        #[cfg(feature = "cuda")]
        return crate::driver::absence();
        #[cfg(not(feature = "cuda"))]
        Some(WITHOUT_CUDA.into())
    }

    #[cfg(feature = "cuda")]
    pub fn open_card(options: &RunOptions) -> RunResult<Self> {
        let resources = Resources::open(options)?;
        resources.check_compiler().map(|()| Self::Cuda(resources))
    }

    #[cfg(not(feature = "cuda"))]
    pub fn open_card(_: &RunOptions) -> RunResult<Self> {
        Err(RunError::NoDevice(WITHOUT_CUDA.into()))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Cpu(pool) => pool.device_name(),
            #[cfg(feature = "cuda")]
            Self::Cuda(resources) => &resources.gpu.card.name,
        }
    }

    pub fn is_simulated(&self) -> bool {
        matches!(self, Self::Cpu(pool) if pool.is_simulated())
    }

    /// Whether it is a card, or stands for one.
    pub fn is_gpu(&self) -> bool {
        !matches!(self, Self::Cpu(pool) if !pool.is_simulated())
    }

    /// Whether it is a real card, whose times mean something and which has choices to make.
    pub fn is_card(&self) -> bool {
        !matches!(self, Self::Cpu(_))
    }

    /// Whether the two are streams of one card.
    pub fn is_on_card_of(&self, other: &Self) -> bool {
        match (self, other) {
            #[cfg(feature = "cuda")]
            (Self::Cuda(own), Self::Cuda(other)) => own.gpu.context() == other.gpu.context(),
            _ => false,
        }
    }

    /// How many cards CUDA sees.
    pub fn count_cards() -> usize {
        #[cfg(feature = "cuda")]
        return crate::driver::cards().map_or(0, |cards| cards.len());
        #[cfg(not(feature = "cuda"))]
        0
    }

    /// Copies bytes to this card from an address of any, and waits.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables, reason = "there are no cards"))]
    pub fn copy_between_cards(&self, to: u64, source: &Self, from: u64, bytes: u64) -> RunResult<()> {
        match (self, source) {
            #[cfg(feature = "cuda")]
            (Self::Cuda(own), Self::Cuda(source)) => own.gpu.copy_from(to, &source.gpu, from, bytes),
            _ => unreachable!("both are cards"),
        }
    }

    /// What a plan for it may assume. Code that was compiled ahead of time was planned with no card at hand.
    #[cfg_attr(
        not(feature = "cuda"),
        expect(unused_variables, reason = "only a card can be given compiled code")
    )]
    pub fn target(&self, options: &RunOptions) -> Target {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(resources) if options.kernels.is_none() => resources.gpu.card.target,
            Self::Cpu(pool) if !pool.is_simulated() => Target::cpu(cpu::threads::count() as i64),
            _ => Target::PORTABLE,
        }
    }

    /// Does some work with this as the thread's device. The caller's own is current again afterwards.
    pub fn enter<T>(&self, work: impl FnOnce() -> RunResult<T>) -> RunResult<T> {
        match self {
            Self::Cpu(pool) => pool.serve(work),
            #[cfg(feature = "cuda")]
            Self::Cuda(resources) => {
                let _entered = resources.gpu.enter()?;
                resources.serve(work)
            }
        }
    }

    pub fn load(
        &self,
        plan: &Arc<Plan>,
        options: &RunOptions,
        jit: &Jit,
        owner: &Arc<Owner>,
    ) -> RunResult<Box<dyn Runner>> {
        self.enter(|| -> RunResult<Box<dyn Runner>> {
            match self {
                Self::Cpu(pool) => {
                    let device = Cpu::new(plan.clone(), options, pool.clone(), jit);
                    Ok(Box::new(Executor::new(device, plan.clone(), options, jit, owner)?))
                }
                #[cfg(feature = "cuda")]
                Self::Cuda(resources) => {
                    let launch_limit = options.launch_limit.or(resources.launch_limit());
                    let device = Cuda::new(plan.clone(), resources.clone(), jit)?;
                    let options = RunOptions { launch_limit, ..options.clone() };
                    Ok(Box::new(Executor::new(device, plan.clone(), &options, jit, owner)?))
                }
            }
        })
    }

    /// Whether a fault has left it unable to do anything more. This waits.
    pub fn is_dead(&self) -> bool {
        match self {
            Self::Cpu(_) => false,
            #[cfg(feature = "cuda")]
            Self::Cuda(resources) => resources.is_dead(),
        }
    }

    /// Lets go of a dead device, so that it can be opened again.
    pub fn abandon(&self) {
        match self {
            Self::Cpu(_) => {}
            #[cfg(feature = "cuda")]
            Self::Cuda(resources) => resources.gpu.abandon(),
        }
    }

    /// Frees the memory that is only kept for reuse.
    pub fn clear(&self) {
        match self {
            Self::Cpu(pool) => pool.clear(),
            #[cfg(feature = "cuda")]
            Self::Cuda(resources) => resources.clear(),
        }
    }

    pub fn memory_use(&self) -> MemoryUse {
        match self {
            Self::Cpu(pool) => pool.memory_use(),
            #[cfg(feature = "cuda")]
            Self::Cuda(resources) => resources.memory_use(),
        }
    }

    /// The elements at an address, in memory that lasts as long as `owner`.
    ///
    /// # Safety
    /// As for [`crate::Context::borrow_memory`].
    #[expect(unsafe_code, reason = "the CPU follows any address")]
    pub unsafe fn borrow(
        &self,
        owner: Arc<dyn Any + Send + Sync>,
        address: u64,
        element: PrimType,
        bytes: u64,
    ) -> RunResult<Slice> {
        match self {
            Self::Cpu(pool) => {
                // SAFETY: the caller's promise.
                match unsafe { pool.buffer_at(owner, address, element, bytes / element.bytes() as u64) } {
                    Some((buffer, position)) => Ok(Slice::new(buffer, position)),
                    None => Err(RunError::Request(format!(
                        "the simulated device has no array of {element} at the address {address:#x}"
                    ))),
                }
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(_) => Ok(Slice::new(cuda::Buffer::foreign(address, bytes, owner), 0)),
        }
    }
}
