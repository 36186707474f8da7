//! The program that generated C carries, and how it is started.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Once;

use syncut::{BackEnd, CardChoice, Context, DeviceChoice, KernelBundle, Program, RunOptions};

use crate::files;
use crate::instance::{Settings, say};
use crate::refusal::{Answer, Refusal};
use crate::tuning::{Tuning, file, sizes};

/// The IR from before the pass, so that lines are those of `syncut ir`, and any kernels compiled ahead of time.
pub struct Embedded<'a> {
    pub ir: String,
    pub kernels: &'a [u8],
}

/// What the user of an executable can choose. A configuration of the C API is a list of these options too.
#[derive(clap::Parser)]
#[command(no_binary_name = true, args_override_self = true)]
pub struct Choices {
    /// Use the first card whose name contains NAME, or with `#k` the card of that number; or `cuda`, `cpu`, `sim` or `all`
    #[arg(long, short, value_name = "NAME")]
    device: Option<String>,
    /// Set a tunable size
    #[arg(long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
    /// Read sizes and the form of loops from a file that `syncut tune` or `futhark autotune` wrote
    #[arg(long, value_name = "FILE")]
    pub tuning: Option<PathBuf>,
    /// Choose nothing by measuring, and wait for all code, whatever SYNCUT_REPEATABLE says
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    repeatable: Option<bool>,
    /// Keep compiled kernels in this folder, or nowhere if it is empty, whatever SYNCUT_CACHE says
    #[arg(long, value_name = "FOLDER")]
    cache_folder: Option<OsString>,
    #[command(flatten)]
    pub settings: Settings,
}

/// The program after the pass, for syncut's own runtime.
pub fn optimised(program: &Program) -> Program {
    let mut options = syncut::Options::default();
    options.back_end = BackEnd::Syncut;
    syncut::optimise_with(&syncut::location::with_inferred_sources(program), &options)
}

impl Embedded<'_> {
    /// The optimised program, and the options to run it with.
    pub fn load(&self, choices: &Choices) -> Answer<(Program, RunOptions)> {
        crate::install_logger();
        let original = syncut::parse(&self.ir).map_err(|error| error.in_file("the embedded program"))?;
        let tuning = choices.tuning.as_ref().map(|path| file::read(path, &original)).transpose()?;
        let (program, mut options) =
            (optimised(&original), tuning.unwrap_or_else(Tuning::default).options_for_all());
        for assignment in &choices.params {
            let malformed = || Refusal::Option(format!("expected NAME=VALUE, but got `{assignment}`"));
            let (name, value) = assignment.rsplit_once('=').ok_or_else(malformed)?;
            let value = value.trim().parse().map_err(|_| Refusal::NotInteger(value.into()))?;
            sizes::assign(&mut options.params, &program, name.trim(), value)?;
        }
        let named =
            choices.device.clone().or_else(|| std::env::var("SYNCUT_DEVICE").ok()).unwrap_or_default();
        let Ok(card) = named.parse::<CardChoice>();
        (options.device, options.card) = match named.trim() {
            "cpu" => (DeviceChoice::Cpu, options.card),
            "all" => (DeviceChoice::All, options.card),
            "sim" => (DeviceChoice::Simulated, options.card),
            "cuda" => (DeviceChoice::Cuda, options.card),
            "" => (DeviceChoice::CudaOrCpu, options.card),
            // Whoever asks for a particular card is not served by the CPU.
            _ => (DeviceChoice::Cuda, card),
        };
        if !self.kernels.is_empty() {
            options.kernels = Some(KernelBundle::from_bytes(self.kernels)?);
        }
        options.cache = match &choices.cache_folder {
            Some(folder) => (!folder.is_empty()).then(|| folder.into()),
            None => files::cache_folder(),
        };
        options.repeatable = choices.repeatable.unwrap_or_else(crate::tuning::is_repeatable);
        Ok((program, options))
    }
}

/// Says that there is no GPU, if there is none, once in a process.
pub fn announce(context: &Context) {
    static SAID: Once = Once::new();
    if let Some(reason) = context.fallback_reason() {
        SAID.call_once(|| say(&format!("syncut: running on {}: {reason}", context.device())));
    }
}
