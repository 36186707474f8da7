//! Gets the machine code for a source: from a bundle, from the cache, or from NVRTC.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::OnceLock;

use super::cache;
use crate::RunOptions;
use crate::bundle::{Images, KernelBundle};
use crate::driver::Card;
use crate::error::{RunError, RunResult};
use crate::nvrtc::{Toolchain, Version};

pub(super) struct Compiler {
    architecture: u32,
    driver: Version,
    bundle: Option<KernelBundle>,
    cache: Option<PathBuf>,
    /// NVRTC is only loaded once it is needed.
    toolchain: OnceLock<RunResult<Toolchain>>,
}

impl Compiler {
    pub fn new(card: &Card, options: &RunOptions) -> Self {
        let (bundle, cache) = (options.kernels.clone(), options.cache.clone());
        Self {
            architecture: card.architecture,
            driver: card.driver,
            bundle,
            cache,
            toolchain: OnceLock::new(),
        }
    }

    fn bundled(&self) -> Option<&Images> {
        self.bundle.as_ref()?.for_card(self.architecture, self.driver.0)
    }

    fn toolchain(&self) -> RunResult<Toolchain> {
        let chosen = self.toolchain.get_or_init(|| Toolchain::choose(self.architecture, Some(self.driver)));
        match (chosen.clone(), &self.bundle) {
            (Err(RunError::NoDevice(why)), Some(_)) => Err(RunError::NoDevice(format!(
                "the kernels that were compiled ahead of time lack what sm_{} needs here, and {why}",
                self.architecture
            ))),
            (chosen, _) => chosen,
        }
    }

    /// It is an error if it can give no code at all.
    pub fn check(&self) -> RunResult<()> {
        if self.has_bundle() { Ok(()) } else { self.toolchain().map(drop) }
    }

    /// Whether there is a bundle with code for this card.
    pub fn has_bundle(&self) -> bool {
        self.bundled().is_some()
    }

    pub fn is_at_least(&self, release: Version) -> bool {
        self.has_bundle() || self.toolchain().is_ok_and(|toolchain| toolchain.version() >= release)
    }

    /// Whether [`Self::image`] would have nothing to compile.
    pub fn has_image(&self, source: &str) -> bool {
        let find = || cache::find(source, self.toolchain().ok()?, self.cache.as_deref()?);
        self.bundled().and_then(|images| images.get(source)).is_some() || find().is_some()
    }

    pub fn image(&self, source: &str) -> RunResult<Cow<'_, [u8]>> {
        match self.bundled().and_then(|images| images.get(source)) {
            Some(image) => Ok(image.into()),
            None => cache::compiled(source, self.toolchain()?, self.cache.as_deref()).map(Cow::from),
        }
    }
}
