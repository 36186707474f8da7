//! The tests of the command, in one binary so that it is linked once.

mod commands;
mod common;
mod cuda;
mod explain;
mod futhark;
mod machine;
mod released;
mod server;
mod sources;
mod transfers;
mod tune;
