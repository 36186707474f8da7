//! StableHLO that JAX has made, with JAX's own results. The tests of the Python package compare far more with it.

#![expect(unsafe_code, reason = "a guest is launched on raw memory")]

use std::fs;
use std::path::Path;

use syncut::{Control, Program, Team, Value};
use syncut_runtime::Guest;
use syncut_runtime::driver::{DeviceMemory, Gpu, cards};
use syncut_stablehlo::{Convention, translate};

use crate::common::{arguments, fixtures, interpret, run, run_options, stem};

fn case(path: &Path) -> (Program, Vec<Value>, Vec<Value>) {
    let read = |extension| fs::read_to_string(path.with_extension(extension)).unwrap();
    let program = syncut::parse_stablehlo(&read("mlir"), stem(path)).unwrap();
    let results = program.signature(program.entry_named("main").unwrap()).1;
    let (args, expected) =
        (arguments(&program, &read("in")), syncut::read_values(read("out").as_bytes(), &results).unwrap());
    (program, args, expected)
}

#[test]
fn a_module_gives_the_results_of_jax() {
    for path in fixtures("stablehlo", "mlir") {
        let (program, args, expected) = case(&path);
        assert_eq!(interpret(&program, &args).outcome.as_ref(), Ok(&expected), "{}", stem(&path));
        for control in [Control::Host, Control::Device] {
            assert_eq!(
                run(&syncut::optimise(&program), &args, control).0.outcome.as_ref(),
                Ok(&expected),
                "{}",
                stem(&path)
            );
        }
    }
}

#[test]
fn an_iteration_is_a_few_kernels_and_copies_nothing() {
    for path in fixtures("stablehlo", "mlir") {
        let text = case(&path).0.to_string();
        let looping = text.split_once(" loop {").and_then(|(_, rest)| rest.split_once("\n  }\n")).unwrap().0;
        let kernels = looping.matches("(thread;").count();
        assert!((1..=3).contains(&kernels) && !looping.contains("copy("), "{text}");
        // The buffers of `history` and `batched` are only written where they change.
        assert!(!looping.contains("< 600i64)") && !looping.contains("< 700i64)"), "{text}");
    }
}

#[test]
fn a_mistake_has_its_place_and_its_cause() {
    let text = fs::read_to_string(&fixtures("stablehlo", "mlir")[2]).unwrap();
    for (from, to, cause) in [
        ("stablehlo.abs", "stablehlo.invented", "`stablehlo.invented` is not supported"),
        ("\"stablehlo.abs\"(%", "\"stablehlo.abs\"(%lost", "which is not defined"),
        (
            "edge_padding_low = array<i64: 1, 1>",
            "edge_padding_low = array<i64: 1, 2>",
            "do not fit each other",
        ),
        ("\"stablehlo.abs\"", "stablehlo.abs", "generic"),
    ] {
        let error = syncut::parse_stablehlo(&text.replacen(from, to, 1), "relax").unwrap_err();
        let line = text.lines().position(|line| line.contains(from)).unwrap() as u32 + 1;
        assert!(error.message().contains(cause) && error.position().unwrap().line == line, "{error}");
    }
    for end in (0..text.len() - 10).step_by(7) {
        assert!(syncut::parse_stablehlo(&text[..end], "relax").is_err(), "{end}");
    }
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(
        syncut::parse_stablehlo(&saved, "relax").unwrap(),
        syncut::parse_stablehlo(&text, "relax").unwrap()
    );
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_guest_runs_in_memory_that_it_is_lent() {
    let gpu = Gpu::open(&cards().unwrap()[0]).unwrap();
    let _entered = gpu.enter().unwrap();
    for (path, team) in fixtures("stablehlo", "mlir")
        .iter()
        .flat_map(|path| [Team::Block, Team::Cluster, Team::Grid].map(|team| (path, team)))
    {
        let ((_, args, expected), mut options) = (case(path), run_options(Control::Device));
        options.team = Some(team);
        let program = translate(&fs::read_to_string(path).unwrap(), "", Convention::Buffers).unwrap().0;
        let mut guest = Guest::new(&program, &options).unwrap();
        let filled = |bytes: &[u8]| {
            let memory = DeviceMemory::new(&gpu, bytes.len() as u64).unwrap();
            gpu.upload(memory.address(), bytes).map(|()| memory).unwrap()
        };
        // The second launch finds what the first has left of its own.
        for _ in 0..2 {
            let results = expected.iter().map(|result| filled(&vec![0xa5; result.bytes().len()]));
            let (arrays, mut lent) =
                (Vec::from_iter(args.iter().map(|arg| filled(arg.bytes())).chain(results)), None);
            let lend = |bytes| Ok(lent.insert(filled(&vec![0xa5; bytes as usize])).address());
            // SAFETY: the stream is of the primary context, and the arrays have the fixture's sizes.
            unsafe {
                guest.launch(gpu.stream(), &Vec::from_iter(arrays.iter().map(DeviceMemory::address)), lend)
            }
            .unwrap();
            for (array, result) in arrays[args.len()..].iter().zip(&expected) {
                let mut bytes = vec![0; result.bytes().len()];
                gpu.download(array.address(), &mut bytes).unwrap();
                assert_eq!(bytes, result.bytes(), "{} in a {team:?}", stem(path));
            }
        }
    }
}
