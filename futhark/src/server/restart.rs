//! After a fault such as an access out of bounds, NVIDIA's driver opens no card for the same process again. So the
//! last way to clear a server is to have a new process answer in its place.

use std::collections::BTreeMap;
use std::io;
use std::process::{Command, Stdio};

/// Runs this program again with these sizes, until it ends. Its greeting answers the command that is pending.
pub(super) fn hand_over(sizes: &BTreeMap<String, i64>) -> io::Result<()> {
    let crate::Invocation { command, mut arguments } = crate::Invocation::current()?;
    let end_of_options = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    let settings = sizes.iter().map(|(name, value)| format!("--param={name}={value}").into());
    arguments.splice(end_of_options..end_of_options, settings);

    let mut successor = Command::new(command).args(arguments).stdin(Stdio::piped()).spawn()?;
    // It cannot inherit the input, since this process may have read commands ahead.
    let mut commands = successor.stdin.take().expect("the input is a pipe");
    std::thread::Builder::new().spawn(move || io::copy(&mut io::stdin(), &mut commands))?;
    match successor.wait()? {
        status if status.success() => Ok(()),
        status => {
            Err(io::Error::other(format!("the server that took over after a fault ended with {status}")))
        }
    }
}
