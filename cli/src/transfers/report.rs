//! The times of tests, as text, CSV and JSON.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};
use syncut_runtime::transfers::{Memory, Times, Transfer};

/// The version of the CSV and of the JSON.
const VERSION: u32 = 1;

pub const CSV_HEADER: &str =
    "version,test,line,transfer,source,executor,destination,units,bytes,time_us,gb_per_s";

/// A test that has run at one size, and whose bytes have been checked.
pub struct Measured {
    pub number: usize,
    pub line: usize,
    /// The `##` lines since the test before it.
    pub comments: Vec<String>,
    pub transfers: Vec<Transfer>,
    pub times: Times,
}

struct Rate {
    bytes: usize,
    microseconds: f64,
    gigabytes_per_second: f64,
}

impl Rate {
    fn of(bytes: usize, time: Duration) -> Self {
        // A clock may not have ticked.
        let nanoseconds = time.as_nanos().max(1) as f64;
        Self { bytes, microseconds: nanoseconds / 1e3, gigabytes_per_second: bytes as f64 / nanoseconds }
    }

    fn text(&self) -> String {
        format!(
            "{:>12} bytes {:>12.3} us {:>10.3} GB/s",
            self.bytes, self.microseconds, self.gigabytes_per_second
        )
    }

    fn csv(&self) -> String {
        format!("{},{:.3},{:.6}", self.bytes, self.microseconds, self.gigabytes_per_second)
    }
}

impl Measured {
    fn each(&self) -> impl Iterator<Item = (&Transfer, Rate)> {
        self.transfers
            .iter()
            .zip(&self.times.transfers)
            .map(|(transfer, &time)| (transfer, Rate::of(transfer.bytes, time)))
    }

    fn whole(&self) -> Rate {
        Rate::of(self.transfers.iter().map(|transfer| transfer.bytes).sum(), self.times.whole)
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{:26} {}", format!("Test {} (line {})", self.number, self.line), self.whole().text())?;
        self.each().try_for_each(|(transfer, rate)| {
            writeln!(out, "  {:24} {}", format!("{transfer} x{}", transfer.units), rate.text())
        })
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let test = format!("{VERSION},{},{}", self.number, self.line);
        for (number, (transfer, rate)) in (1..).zip(self.each()) {
            let (source, destination) =
                (Memory::spell(&transfer.sources), Memory::spell(&transfer.destinations));
            writeln!(
                out,
                "{test},{number},{source},{},{destination},{},{}",
                transfer.executor,
                transfer.units,
                rate.csv()
            )?;
        }
        writeln!(out, "{test},all,,,,,{}", self.whole().csv())
    }

    fn json(&self) -> Value {
        let transfers = self.each().map(|(transfer, rate)| {
            json!({
                "source": Memory::spell(&transfer.sources),
                "executor": transfer.executor.to_string(),
                "destination": Memory::spell(&transfer.destinations),
                "units": transfer.units,
                "bytes": rate.bytes,
                "time_us": rate.microseconds,
                "gb_per_s": rate.gigabytes_per_second,
            })
        });
        let whole = self.whole();
        json!({
            "test": self.number,
            "line": self.line,
            "comments": self.comments,
            "bytes": whole.bytes,
            "time_us": whole.microseconds,
            "gb_per_s": whole.gigabytes_per_second,
            "transfers": transfers.collect::<Vec<_>>(),
        })
    }
}

pub fn json(cards: &[&str], runs: usize, tests: &[Measured]) -> Value {
    json!({ "version": VERSION, "cards": cards, "runs": runs, "tests": tests.iter().map(Measured::json).collect::<Vec<_>>() })
}
