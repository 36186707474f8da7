//! Any text is refused with a message, or is a module whose fused program is valid and that every later stage handles.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    match syncut::parse_stablehlo(text, "module") {
        Ok(program) => {
            syncut::parse(&program.to_string()).expect("fusion keeps a program valid");
            _ = syncut::cuda_source(&program, &syncut::RunOptions::default());
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
