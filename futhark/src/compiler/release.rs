//! Futhark's releases, and the flags that each takes.

use std::fmt;

/// A release of the Futhark compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub(crate) u32, pub(crate) u32, pub(crate) u32);

/// The flags of `futhark dev` that extract kernels, from the release that brought each until the next row's.
const EXTRACTING_KERNELS: [(Release, &str); 2] =
    [(Release(0, 0, 0), "--extract-kernels -e"), (Release(0, 27, 0), "--flatten -e --add-global-params")];

/// The steps of `-s`, where they must be taken one by one: up to fusion, fusion, what tidies up after it, and the
/// derivatives that come between two rounds of that.
pub(super) const BEFORE_FUSION: &str = "-e --inline-conservatively -e --inline-aggressively -e --cse -e";
pub(super) const FUSION: &str = "--fuse";
pub(super) const AFTER_FUSION: &str = "--cse -e --remove-dead-functions";
pub(super) const DERIVATIVES: &str = "--ad -e --cse";

/// What follows in every release, up to Futhark's own sync pass.
const BEFORE_THE_PASS: &str =
    "--optimise-generalized-reductions -e --tile-loops -e --hist-accs --unstream --cse -e --sink";

/// The pipeline after that pass, as far as `futhark dev` has flags for it.
pub(super) const AFTER_THE_PASS: &str = "-e --cse -e --sink --optimise-array-layout-gpu -e --cse -a -e --cse -e --double-buffer-gpu -e --cse \
     --lift-allocations-gpu -e --short-circuit-gpu -e --cse -e --lower-allocations-gpu --cse -e \
     --memory-block-merging -e --expand-allocations -e";

impl Release {
    /// The oldest release that syncut works with.
    pub const OLDEST: Self = Self(0, 25, 27);
    /// The newest one that it is known to work with.
    pub const NEWEST: Self = Self(0, 27, 1);

    /// The release that `futhark --version` names, as in `Futhark 0.27.1.` or `Futhark 0.28.0 (prerelease`.
    pub(super) fn of_banner(banner: &str) -> Option<Self> {
        let mut numbers = banner.split_whitespace().nth(1)?.split('.').map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next()??))
    }

    /// The flags of `futhark dev` that take a fused program to the IR that the pass reads.
    pub(super) fn kernel_flags(self) -> String {
        let row = EXTRACTING_KERNELS.partition_point(|&(since, _)| since <= self) - 1;
        format!("{} {BEFORE_THE_PASS}", EXTRACTING_KERNELS[row].1)
    }

    /// Whether it may fuse a scan with a reduction of that scan's results.
    pub(super) fn misfuses_scans(self) -> bool {
        self >= Self(0, 25, 37)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
