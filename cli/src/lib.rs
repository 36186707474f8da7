//! The `syncut` command. Data goes to standard output and messages to standard error. The exit status is
//! 0 when done, 1 for bad input or a program that failed, and 2 for bad usage.
//!
//! It is a library so that the Python package can hold it. Its Rust API is not covered by the compatibility promise.

mod arguments;
mod commands;
#[doc(hidden)]
pub mod files;
mod machine;
mod profile;
mod stats;
mod terminal;

use std::error::Error;
use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{build, compare, completions, emit, explain, opt, plan, run, table};
use syncut_futhark::compiler::{self, Futhark};

const EXAMPLES: &str = "Examples:
  echo 200 1 0.5 | syncut compare solver.fut   count the syncs before and after the pass
  syncut table solver.fut                      see what moves to the device, and why
  syncut explain solver.fut                    see where it still waits, and why
  syncut cuda solver.fut                       compile as `futhark cuda` does

A .fut file needs `futhark` on PATH. A file of GPU IR does not, except for `build`.
Futhark's other commands, such as `test`, `bench` and `c`, are passed on to it.";

/// Removes blocking transfers between host and GPU from Futhark programs.
#[derive(Parser)]
#[command(name = "syncut", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Compile as `futhark cuda` does, into a program that runs on syncut's runtime
    Cuda(commands::cuda::Args),
    /// Print the IR that the pass reads, in which messages and tuning files count lines
    Ir(commands::ir::Args),
    /// Print the optimised IR
    Opt(opt::Args),
    /// Print the migration table: what moves to the device, and why
    Table(table::Args),
    /// Print what moves, what the host reads and where each loop runs, in a stable form for tests
    Snapshot(commands::snapshot::Args),
    /// Say where the optimised program waits for the device, why, and what would help
    Explain(explain::Args),
    /// Print the plan that the runtime follows: every allocation, launch and read
    Plan(plan::Args),
    /// Print the CUDA source of the optimised program's kernels
    Emit(emit::Args),
    /// Run a program on arguments from standard input, and print its results
    Run(run::Args),
    /// Run a program before and after the pass, check that the results agree, and print both counts
    Compare(compare::Args),
    /// Find the sizes and the form of loops that are fastest on given arguments, and write them for `--tuning`
    Tune(commands::tune::Args),
    /// Compile with a back end of Futhark's, and syncut's pass in place of Futhark's
    Build(build::Args),
    /// Answer Futhark's server protocol on standard input and output, with syncut's runtime
    Server(commands::server::Args),
    /// Measure what syncs, launches and transfers cost on this machine, and write a profile for `--machine`
    Calibrate(commands::calibrate::Args),
    /// Time transfers between the host's and the cards' memories, from a config file of TransferBench's
    Transfers(commands::transfers::Args),
    /// Print the path of the shared library that the programs of `syncut cuda` load
    #[command(after_help = commands::cuda::RUNTIME_EXAMPLES)]
    Runtime,
    /// Print a script that completes these commands in a shell
    Completions(completions::Args),
}

/// Runs a command line, whose first word is skipped, and gives the exit status.
pub fn run(words: Vec<OsString>) -> u8 {
    syncut_futhark::install_logger();
    let arguments = words.get(1..).unwrap_or_default();
    if compiler::is_for_futhark(arguments) {
        return match Futhark::on_path().and_then(|futhark| futhark.pass_through(arguments)) {
            Ok(status) => status.code().unwrap_or(1) as u8,
            Err(error) => {
                terminal::report(&error.into());
                1
            }
        };
    }
    let cli = match Cli::try_parse_from(words) {
        Ok(cli) => cli,
        Err(error) => {
            let Some(machine::BadProfile(cause)) = error.source().and_then(|cause| cause.downcast_ref())
            else {
                error.exit()
            };
            terminal::report(cause);
            return 1;
        }
    };
    let outcome = match cli.command {
        Command::Cuda(args) => commands::cuda::run(&args),
        Command::Runtime => commands::cuda::print_runtime(),
        Command::Ir(args) => commands::ir::run(&args),
        Command::Opt(args) => opt::run(&args),
        Command::Table(args) => table::run(&args),
        Command::Snapshot(args) => commands::snapshot::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Emit(args) => emit::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Tune(args) => commands::tune::run(&args),
        Command::Build(args) => build::run(&args),
        Command::Server(args) => commands::server::run(&args),
        Command::Calibrate(args) => commands::calibrate::run(&args),
        Command::Transfers(args) => commands::transfers::run(&args),
        Command::Completions(args) => completions::run(&args, Cli::command()),
    };
    let status = u8::from(outcome.inspect_err(terminal::report).is_err());
    syncut::exit_if_compiling(status.into());
    status
}
