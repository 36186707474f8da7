//! The tests of the back end, in one binary so that it is linked once.

mod passes;
mod plans;
