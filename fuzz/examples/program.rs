//! Any text is refused with a message, or is a program that every later stage handles.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    match syncut::parse(text) {
        Ok(program) => {
            let optimised = syncut::optimise_verified(&program, &syncut::Options::default())
                .expect("the pass keeps a program valid");
            syncut::parse(&optimised.to_string()).expect("what is printed can be read");
            _ = syncut::cuda_source(&optimised, &syncut::RunOptions::default());
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
