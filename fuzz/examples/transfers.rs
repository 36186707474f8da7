//! A line of a transfer config is refused with a message, or stands for transfers that can be written out again.

#![no_main]

use std::sync::LazyLock;

use syncut::transfers::config::{self, LetterU, Line, Mistake, Topology};
use syncut::transfers::{Hardware, Transfer};

static TOPOLOGY: LazyLock<Topology> = LazyLock::new(|| Hardware::survey().topology());

fn transfers(text: &str) -> Result<Vec<Transfer>, Mistake> {
    match config::line(text)? {
        Some(Line::Test(test)) => TOPOLOGY.expand(&test, LetterU::Uncached),
        Some(Line::Echo(_)) | None => Ok(Vec::new()),
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    match transfers(text) {
        Ok(test) => {
            for transfer in test {
                let written = format!("-1 {transfer} {} {}", transfer.units, transfer.bytes);
                assert_eq!(transfers(&written).unwrap(), [transfer]);
            }
        }
        Err(mistake) => assert!(!mistake.to_string().is_empty()),
    }
});
