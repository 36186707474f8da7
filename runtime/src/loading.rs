//! Puts a plan onto the device that the options ask for.

use std::rc::Rc;

use syncut_codegen::plan::Plan;

use crate::error::{Ran, RunError};
use crate::executor::{Executor, Runner};
use crate::sim::Simulator;
use crate::{DeviceChoice, RunOptions};

pub(crate) struct Loaded {
    pub runner: Box<dyn Runner>,
    pub device: String,
    /// Why there is no GPU, if one would have been taken.
    pub fallback: Option<String>,
    pub is_simulated: bool,
}

pub(crate) fn load(plan: &Rc<Plan>, options: &RunOptions) -> Ran<Loaded> {
    #[cfg(feature = "cuda")]
    let on_cuda = || load_on_cuda(plan, options, None);
    #[cfg(not(feature = "cuda"))]
    let on_cuda = || Err(RunError::NoDevice("syncut was built without its `cuda` feature".into()));
    let fallback = match (options.device != DeviceChoice::Simulated).then(on_cuda) {
        None => None,
        Some(Err(RunError::NoDevice(reason))) if options.device == DeviceChoice::Auto => Some(reason),
        Some(outcome) => return outcome,
    };
    let runner = Box::new(Executor::new(Simulator::new(plan.clone(), options), plan.clone(), options)?);
    Ok(Loaded { runner, device: "the simulated device".into(), fallback, is_simulated: true })
}

#[cfg(feature = "cuda")]
pub(crate) fn load_on_cuda(
    plan: &Rc<Plan>,
    options: &RunOptions,
    stream: Option<std::sync::Arc<cudarc::driver::CudaStream>>,
) -> Ran<Loaded> {
    let cuda = crate::cuda::Cuda::load(plan.clone(), options, stream)?;
    let device = cuda.name().to_owned();
    Ok(Loaded {
        runner: Box::new(Executor::new(cuda, plan.clone(), options)?),
        device,
        fallback: None,
        is_simulated: false,
    })
}
