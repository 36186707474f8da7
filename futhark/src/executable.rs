//! What the `main` of a generated executable or server does.

use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Parser;
use syncut::{Program, RunOptions, Value};

use crate::embedded::{Choices, Embedded, announce};
use crate::entries::Entry;
use crate::files::{self, WriteError};
use crate::instance::{Datum, Instance, say};
use crate::refusal::{Answer, Refusal};
use crate::server::Server;
use crate::tuning::sizes;
use crate::types::Kind;

/// Runs a Futhark program on syncut's runtime.
#[derive(Parser)]
#[command(no_binary_name = false, infer_long_args = true, args_override_self = true, long_about = None)]
struct Common {
    /// Print the tunable sizes, and stop
    #[arg(long)]
    print_params: bool,
    /// Write the CUDA source of the kernels, and stop
    #[arg(long, value_name = "FILE")]
    dump_cuda: Option<PathBuf>,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Parser)]
struct Run {
    /// The entry point
    #[arg(long, short, default_value = "main", value_name = "NAME")]
    entry_point: String,
    /// Print the results in the binary format
    #[arg(long, short)]
    binary_output: bool,
    /// Do not print the results
    #[arg(long, short)]
    no_print_result: bool,
    /// Run this many times, after once more to warm up
    #[arg(long, short, value_name = "N")]
    runs: Option<NonZeroUsize>,
    /// Write the microseconds that each run took
    #[arg(long, short = 't', value_name = "FILE")]
    write_runtime_to: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

/// Gives the exit status. As under Futhark, that is 1 for any trouble, bad usage included.
pub fn main(embedded: &Embedded, is_server: bool, arguments: &[OsString]) -> i32 {
    let outcome = match is_server {
        true => Common::try_parse_from(arguments).map(|common| serve(embedded, &common)),
        false => Run::try_parse_from(arguments).map(|run| run.run(embedded)),
    };
    let status = match outcome {
        Ok(Ok(())) => 0,
        Ok(Err(refusal)) => {
            say(&format!("Error: {refusal}"));
            1
        }
        Err(usage) => i32::from(usage.print().is_err() || usage.use_stderr()),
    };
    syncut::exit_if_compiling(status);
    status
}

fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), WriteError> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out)
        .and_then(|()| out.flush())
        .map_err(|error| WriteError::Io("to standard output".into(), error))
}

impl Common {
    /// `None` if the options ask only for facts about the program.
    fn load(&self, embedded: &Embedded) -> Answer<Option<(Program, RunOptions)>> {
        let (program, options) = embedded.load(&self.choices)?;
        if self.print_params {
            let sizes = sizes::listed(&program, None);
            print(|out| sizes.iter().try_for_each(|(name, class)| writeln!(out, "{name} ({class})")))?;
        }
        if let Some(path) = &self.dump_cuda {
            self.check_output(path)?;
            let source = syncut::cuda_source(&program, &options)?;
            files::save(path, |out| out.write_all(source.as_bytes()))?;
        }
        Ok((!self.print_params && self.dump_cuda.is_none()).then_some((program, options)))
    }

    fn inputs(&self) -> Vec<PathBuf> {
        ["-".into()].into_iter().chain(self.choices.tuning.clone()).chain(std::env::current_exe()).collect()
    }

    fn check_output(&self, path: &Path) -> Result<(), WriteError> {
        files::check_output(path, self.inputs().iter().map(PathBuf::as_path))
    }
}

fn serve(embedded: &Embedded, common: &Common) -> Answer<()> {
    let Some((program, options)) = common.load(embedded)? else { return Ok(()) };
    let mut server = Server::new(program, options, &common.choices.settings, common.inputs())?;
    announce(server.context());
    server.serve().map_err(Refusal::Stopped)
}

impl Run {
    fn run(&self, embedded: &Embedded) -> Answer<()> {
        let settings = &self.common.choices.settings;
        if let Some(path) = &self.write_runtime_to {
            self.common.check_output(path)?;
        }
        let Some((program, mut options)) = self.common.load(embedded)? else { return Ok(()) };
        let is_timed = self.runs.is_some() || self.write_runtime_to.is_some() || settings.profiles();
        // Every run has the same arguments.
        options.called_once = true;
        let instance = Instance::new(program, options, settings, Arc::new(say))?;
        announce(&instance.context);
        instance.pause_profiling(true);
        let entry = instance.entry(&self.entry_point).map_err(|unknown| {
            let names: Vec<_> = instance.entries.keys().map(String::as_str).collect();
            Refusal::Option(format!(
                "{unknown}; choose one of these with --entry-point: {}",
                names.join(", ")
            ))
        })?;
        // Otherwise only the kernels that the arguments need are compiled, during the call.
        instance.context.prepare(is_timed.then_some(entry.name.as_str()).as_slice())?;
        let (results, times) = self.repeat(&instance, entry, &read_arguments(entry)?)?;

        if let Some(path) = &self.write_runtime_to {
            files::save(path, |out| times.iter().try_for_each(|time| writeln!(out, "{}", time.as_micros())))?;
        }
        if settings.profiles() {
            say(&instance.report()?);
        }
        if self.no_print_result {
            return Ok(());
        }
        results.iter().try_for_each(|result| self.print_value(&instance, result))
    }

    /// The last run's results, and the time of each run. Only the last is profiled.
    fn repeat(
        &self,
        instance: &Instance,
        entry: &Entry,
        values: &[Value],
    ) -> Answer<(Vec<Datum>, Vec<Duration>)> {
        let (warm_ups, runs) = self.runs.map_or((0, 1), |runs| (1, runs.get()));
        let (mut arguments, mut results, mut times) = (vec![None; values.len()], Vec::new(), Vec::new());
        for left in (0..runs.saturating_add(warm_ups)).rev() {
            results.clear();
            for ((argument, value), param) in arguments.iter_mut().zip(values).zip(&entry.params) {
                if argument.is_none() || param.is_unique {
                    *argument = None;
                    let part = instance.part(value.ty(), value.shape(), value.bytes())?;
                    *argument = Some(Datum { ty: param.ty.clone(), parts: vec![part] });
                }
            }
            instance.sync()?;
            if warm_ups > 0 && times.len() == warm_ups && runs > 1 {
                let parts: Vec<_> =
                    arguments.iter().flatten().flat_map(|argument| argument.parts.clone()).collect();
                instance.context.settle_exactly(&entry.name, &parts)?;
            }
            instance.pause_profiling(left > 0);
            let began = Instant::now();
            results = instance.call(entry, &arguments.iter().flatten().collect::<Vec<_>>())?;
            instance.sync()?;
            times.push(began.elapsed());
        }
        Ok((results, times.split_off(warm_ups)))
    }

    /// A tuple is printed as its elements.
    fn print_value(&self, instance: &Instance, datum: &Datum) -> Answer<()> {
        if let Some(elements) = datum.ty.as_tuple() {
            return elements
                .iter()
                .try_for_each(|element| self.print_value(instance, &instance.member(datum, element)?));
        }
        if !matches!(datum.ty.kind, Kind::Primitive(_)) {
            return Err(Refusal::Opaque(datum.ty.name.clone()));
        }
        let value = instance.context.read(&datum.parts[0])?;
        Ok(print(|out| match self.binary_output {
            true => value.write_binary(&mut *out).and_then(|()| writeln!(out)),
            false => writeln!(out, "{value}"),
        })?)
    }
}

fn read_arguments(entry: &Entry) -> Answer<Vec<Value>> {
    let (mut types, mut input) = (Vec::new(), Vec::new());
    for param in &entry.params {
        let Kind::Primitive(ty) = param.ty.kind else { return Err(Refusal::Opaque(param.ty.name.clone())) };
        types.push(ty);
    }
    if io::stdin().is_terminal() {
        let names: Vec<_> = types.iter().map(ToString::to_string).collect();
        say(&format!("Type the arguments ({}), then the end of input.", names.join(" ")));
    }
    io::stdin().read_to_end(&mut input).map_err(|error| Refusal::Read("standard input".into(), error))?;
    Ok(syncut::read_values(&input, &types).map_err(|error| error.in_file("<stdin>"))?)
}
