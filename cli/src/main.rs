//! The `syncut` command.

fn main() -> std::process::ExitCode {
    syncut_cli::run(std::env::args_os().collect()).into()
}
