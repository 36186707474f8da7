//! A program's context, as its arrays see it.

use std::sync::Arc;

use syncut::Context;
use syncut_futhark::instance::Instance;
use syncut_runtime::driver::Gpu;

use crate::dlpack::{Device, Returns};

/// What a program's arrays keep alive.
pub struct Home {
    pub instance: Instance,
    /// Its stream, if its arrays have addresses on a card.
    pub gpu: Option<Arc<Gpu>>,
    pub returns: Arc<Returns>,
}

impl Home {
    pub fn context(&self) -> &Context {
        &self.instance.context
    }

    /// Where its arrays are, in DLPack's terms. Those that have no address are handed out as copies on the host.
    pub fn device(&self) -> Device {
        Device::of(self.gpu.as_ref())
    }
}
