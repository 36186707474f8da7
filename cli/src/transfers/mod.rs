//! The files that `syncut transfers` reads and writes.

pub mod config;
pub mod report;
