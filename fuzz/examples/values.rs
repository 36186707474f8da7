//! Any bytes are refused with a message, or are values that survive every format.

#![no_main]

use syncut::{ValueType, read_values};

const ELEMENTS: [&str; 12] =
    ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64", "bool"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, input)) = data.split_first() else { return };
    let choice = usize::from(choice);
    let ty = ValueType::from_name(ELEMENTS[choice % 12]).unwrap().with_rank(choice / 12 % 4);
    match read_values(input, &vec![ty; 1 + choice / 128]) {
        Ok(values) => {
            for value in values {
                let mut encodings = [value.to_string().into_bytes(), Vec::new(), Vec::new()];
                value.write_binary(&mut encodings[1]).unwrap();
                value.write_npy(&mut encodings[2]).unwrap();
                for encoded in encodings {
                    assert!(
                        read_values(&encoded, &[ty]).expect("what is written can be read")[0]
                            .agrees_with(&value, 0.0)
                    );
                }
            }
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
