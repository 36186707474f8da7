//! `syncut build`.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{Consumer, FILE_HELP, Pass};
use crate::files;
use crate::futhark::{self, FrontEnd, Product};

const EXAMPLES: &str = "Examples:
  syncut build solver.fut                      writes solver and solver.c
  syncut build solver.fut --library -o lib/cg  writes lib/cg.c, lib/cg.h and lib/cg.json
  CC=clang CFLAGS='-O2 -std=c99' syncut build solver.fut --server

It needs `futhark` on PATH. Except for a library, it also needs a C compiler and the CUDA toolkit, which it
looks for in CUDA_HOME or CUDA_PATH, around `nvcc`, and in /usr/local/cuda.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
    /// The executable, or the library's files without their extensions [default: FILE without its extension]
    #[arg(long, short, value_name = "OUT", required_if_eq("file", "-"))]
    output: Option<PathBuf>,
    /// Generate an executable, which is the default
    #[arg(long, overrides_with_all = ["library", "server"])]
    executable: bool,
    /// Generate C source, a header and a manifest
    #[arg(long, overrides_with_all = ["executable", "server"])]
    library: bool,
    /// Generate an executable that speaks Futhark's server protocol
    #[arg(long, overrides_with_all = ["executable", "library"])]
    server: bool,
    #[command(flatten)]
    front_end: FrontEnd,
    #[command(flatten)]
    pass: Pass,
}

pub fn run(args: &Args) -> Result<()> {
    let product = match (args.library, args.server) {
        (true, _) => Product::Library,
        (_, true) => Product::Server,
        _ => Product::Executable,
    };
    let output = args.output.clone().unwrap_or_else(|| args.file.with_extension(""));
    if files::is_standard(&output) {
        bail!("`build` writes several files, so they cannot go to standard output");
    }
    let program = files::read_program_with(&args.file, &args.front_end)?;
    if product.files(&output).iter().any(|file| files::are_same(file, &args.file)) {
        bail!("the output would replace {}; name another with `-o`", args.file.display());
    }
    futhark::build(&args.pass.apply(&program, Consumer::Any), product, &output)
}
