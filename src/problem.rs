//! The solver alone, for a compiler with an IR of its own.
//!
//! State the scalars of one function as a [`Problem`]: which are read from device arrays, what is computed
//! from them, and which the host needs. [`Problem::solve`] gives each a [`Side`]. Rewriting is then up to
//! the compiler: it computes on the device all that is not [`Side::Host`], and reads back each [`Side::Cut`].
//!
//! ```
//! use syncut::HostUse;
//! use syncut::problem::{Problem, Region, Side};
//!
//! // print(xs[0] + xs[1])
//! let mut problem = Problem::new();
//! let (first, second) = (problem.read(Region::ROOT), problem.read(Region::ROOT));
//! let sum = problem.computation(Region::ROOT);
//! problem.label(sum, "sum");
//! problem.depends(sum, first);
//! problem.depends(sum, second);
//! problem.host_use(sum, HostUse::Trace);
//!
//! let solution = problem.solve();
//! assert_eq!(solution.side(first), Side::Device);
//! assert_eq!(solution.side(sum), Side::Cut(HostUse::Trace));
//! assert!(problem.listing(&solution).ends_with("read   sum: the host needs it for a trace\n"));
//! ```
//!
//! | In the IR | In the problem |
//! |---|---|
//! | A branch or loop | A [`Region`], from [`Problem::branch`] or [`Problem::looping`], that holds its nodes |
//! | A launch | [`Problem::launch`], between the nodes before it and those after |
//! | A branch or loop with anything else that one GPU thread cannot do | [`Problem::restrict`] it to [`Mobility::Pinned`] |
//! | Its condition | [`Problem::host_use_unless_moved`] |
//! | Its results | Computations outside it, which depend on what is returned and on its [gate](Problem::gate). It moves whole if the gate is on the device |
//! | What a loop carries | A [junction](Problem::junction) inside it, which depends on the first value and on the next. The loop's parameter and its result depend on that |
//! | An assertion | A computation, by which its users are [guarded](Problem::guarded_by) |
//!
//! `examples/stack_machine.rs` optimises and runs programs for a small stack machine.

pub use syncut_analysis::{Cost, Mobility, Node, Problem, Region, Side, Solution, State};
