//! Messages, colour and progress. The last two appear only on a terminal.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};

/// Work that ends sooner shows nothing, so that quick commands do not flicker.
const QUIET_START: Duration = Duration::from_millis(500);
const FRAME: Duration = Duration::from_millis(120);

thread_local! {
    /// The spinner that messages must not be written over.
    static SPINNER: RefCell<Option<ProgressBar>> = const { RefCell::new(None) };
}

/// Whether the stream is a terminal, unless `NO_COLOR` or `CLICOLOR_FORCE` says otherwise.
pub fn has_colour(stream: &impl RawStream) -> bool {
    AutoStream::choice(stream) != ColorChoice::Never
}

/// Writes a line to standard error. If that is closed, there is nobody left to tell.
pub fn say(message: impl Display) {
    let write = || _ = writeln!(io::stderr(), "{message}");
    SPINNER.with_borrow(|spinner| match spinner {
        Some(spinner) => spinner.suspend(write),
        None => write(),
    });
}

pub fn report(error: &anyhow::Error) {
    let style = if has_colour(&io::stderr()) { AnsiColor::Red.on_default().bold() } else { Style::new() };
    // With a capital, as Futhark's programs have it and its tests expect.
    say(format_args!("{style}Error:{style:#} {error:#}"));
}

/// Does `work`, and shows the activity and the time so far if it takes long.
pub fn working<T>(activity: &'static str, work: impl FnOnce() -> T) -> T {
    let style =
        ProgressStyle::with_template("{spinner} {prefix} ({elapsed})").expect("the template is valid");
    let spinner = ProgressBar::new_spinner().with_style(style).with_prefix(activity);
    if spinner.is_hidden() {
        return work();
    }
    let outer = SPINNER.replace(Some(spinner.clone()));
    let outcome = std::thread::scope(|scope| {
        // Dropping the sender, as this closure ends, stops the thread.
        let (_busy, ended) = mpsc::channel::<()>();
        let spinner = &spinner;
        scope.spawn(move || {
            let mut pause = QUIET_START;
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                spinner.tick();
                pause = FRAME;
            }
        });
        work()
    });
    spinner.finish_and_clear();
    SPINNER.set(outer);
    outcome
}
