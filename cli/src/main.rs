//! The `syncut` command. Data goes to standard output and messages to standard error. The exit status is
//! 0 when done, 1 for bad input or a program that failed, and 2 for bad usage.

mod commands;
mod files;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{compare, emit, opt, run, table};

/// Removes blocking transfers between host and GPU from programs in Futhark's GPU IR.
#[derive(Parser)]
#[command(name = "syncut", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the optimised IR
    Opt(opt::Args),
    /// Print the migration table: what moves to the device, and why
    Table(table::Args),
    /// Print the CUDA source of the optimised program's kernels
    Emit(emit::Args),
    /// Run a program on arguments from standard input, and print its results
    Run(run::Args),
    /// Run a program before and after the pass, check that the results agree, and print both counts
    Compare(compare::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Opt(args) => opt::run(&args),
        Command::Table(args) => table::run(&args),
        Command::Emit(args) => emit::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Compare(args) => compare::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // With a capital, as Futhark's programs have it and its tests expect.
            files::say(format_args!("Error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
