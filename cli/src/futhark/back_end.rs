//! From optimised GPU IR to what `futhark cuda` makes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use syncut::Program;

use super::{c_compiler, futhark, run};
use crate::{files, terminal};

/// Futhark's GPU pipeline after its own sync pass, as far as `futhark dev` has flags for it.
const PASSES: &str = "-e --cse -e --sink --optimise-array-layout-gpu -e --cse -a -e --cse -e \
                      --double-buffer-gpu -e --cse --lift-allocations-gpu -e --short-circuit-gpu -e --cse -e \
                      --lower-allocations-gpu --cse -e --memory-block-merging -e --expand-allocations -e";

/// CUDA 13 gave `cuCtxCreate` a fourth parameter, which this call does not pass. The shim goes after the
/// first inclusion of CUDA's header.
const OLD_CONTEXT_CALL: &str = "cuCtxCreate(&ctx->cu_ctx, 0, ctx->dev)";
const CUDA_INCLUDE: &str = "\n#include <cuda.h>\n";
const CUDA_13_SHIM: &str = "#if CUDA_VERSION >= 13000
#undef cuCtxCreate
#define cuCtxCreate(context, flags, device) cuCtxCreate_v4(context, NULL, flags, device)
#endif
";

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Executable,
    Library,
    Server,
}

impl Product {
    fn flag(self) -> &'static str {
        match self {
            Self::Executable => "--executable",
            Self::Library => "--library",
            Self::Server => "--server",
        }
    }

    /// The files that it consists of.
    pub fn files(self, stem: &Path) -> Vec<PathBuf> {
        let endings: &[_] = if self == Self::Library { &[".c", ".h", ".json"] } else { &[".c", ""] };
        endings
            .iter()
            .map(|ending| {
                [stem.as_os_str(), ending.as_ref()].into_iter().collect::<std::ffi::OsString>().into()
            })
            .collect()
    }
}

/// Makes the product in a temporary folder, so that a failure leaves nothing at `output`.
pub fn build(program: &Program, product: Product, output: &Path) -> Result<()> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let stem = folder.path().join("program");
    let (ir, source) = (stem.with_extension("fut_gpu"), stem.with_extension("c"));
    fs::write(&ir, syncut_ir::for_futhark(program))
        .with_context(|| format!("cannot write {}", ir.display()))?;

    let mut command = futhark();
    command.args(["dev", "-w"]).args(PASSES.split_whitespace()).args(["--backend=cuda", product.flag()]);
    // With a C compiler that does nothing, Futhark only generates its C.
    command.arg("--").arg(&ir).env("CC", "true");
    let failure = "Futhark cannot compile the optimised program";
    terminal::working("Generating C with Futhark", || run(&mut command, failure))?;

    let text = fs::read_to_string(&source).context("cannot read the C that Futhark generated")?;
    if text.contains(OLD_CONTEXT_CALL) {
        let mended = text.replacen(CUDA_INCLUDE, &[CUDA_INCLUDE, CUDA_13_SHIM].concat(), 1);
        fs::write(&source, mended).with_context(|| format!("cannot write {}", source.display()))?;
    }
    if product != Product::Library {
        terminal::working("Compiling C", || c_compiler::link(&source, &stem))?;
    }
    // `CC=true` is how Futhark's users ask for the C alone.
    let made = product.files(&stem).into_iter().zip(product.files(output)).filter(|(from, _)| from.exists());
    files::install(&made.collect::<Vec<_>>())
}
