//! The kernels that a program carries are refused with a message, or survive being stored again.

#![no_main]

use sha2::{Digest, Sha256};
use syncut::KernelBundle;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The second has the right digest, so that its body is read.
    for bytes in [data, &[b"syncut kernel bundle 1\n", &Sha256::digest(data)[..], data].concat()] {
        match KernelBundle::from_bytes(bytes) {
            Ok(bundle) => {
                let stored = bundle.to_bytes();
                assert_eq!(KernelBundle::from_bytes(&stored).unwrap().to_bytes(), stored);
            }
            Err(error) => assert!(!error.to_string().is_empty()),
        }
    }
});
