//! What a running program has to say.

use std::io::{self, Write};
use std::sync::Arc;

use syncut::{PrimType, Program, Type};
use syncut_ir::{Op, SizeOp, Stm, interface};

/// Takes one line at a time.
pub type Log = Arc<dyn Fn(&str) + Send + Sync>;

/// If standard error is closed, there is nobody left to tell.
pub fn say(line: &str) {
    _ = writeln!(io::stderr(), "{line}");
}

/// The program, with a trace of the amount of work that each threshold is compared with. `futhark autotune` learns
/// from these which values of a threshold are worth trying.
pub(super) fn tracing_thresholds(program: &Program) -> Program {
    program.map_functions(|_, original| {
        let mut function = original.clone();
        let inner = original.host_statements().flat_map(|stm| original.host_bodies(stm));
        for body in inner.chain([original.body()]) {
            let mut stms = Vec::new();
            for &stm in &original[body].stms {
                if let Op::Size(size) = &original[stm].op
                    && let SizeOp::AtMost { name, value, .. } = &**size
                {
                    let name = interface::qualified_size(original, name);
                    let label = format!("Compared {} <=", name.trim_start_matches('.')).into();
                    let traced =
                        function.add_var_like(original.pattern(stm)[0], "work", Type::from(PrimType::I64));
                    let trace = Stm::new([traced], Op::Trace { label, value: *value });
                    stms.push(function.add_stm(trace, original.origin(stm).clone()));
                }
                stms.push(stm);
            }
            function[body].stms = stms;
        }
        Some(function)
    })
}

/// A trace has a colon after its label, and Futhark's line about a threshold has none.
pub(super) fn tracer(log: Log) -> Box<dyn FnMut(&str) + Send> {
    Box::new(move |line| match line.starts_with("Compared ") {
        true => log(&line.replacen("<=: ", "<= ", 1)),
        false => log(line),
    })
}
