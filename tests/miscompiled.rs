//! The faults of Futhark's tiling are mended in the IR that is read, or else that version never runs.

use std::fs;

use syncut::{Control, DeviceChoice, Program};

use crate::common::case::cases;
use crate::common::{fixtures, run_options, run_with};

fn text() -> String {
    fs::read_to_string(&fixtures("miscompiled", "fut_gpu")[0]).unwrap()
}

fn check(program: &Program) {
    check_fixture(0, program);
}

/// With the tiled version asked for.
fn check_fixture(number: usize, program: &Program) {
    for case in cases(&fixtures("miscompiled", "fut_gpu")[number], program) {
        for device in [DeviceChoice::Cpu, run_options(Control::Auto).device] {
            let mut options = run_options(Control::Auto);
            (options.device, options.params) = (device, [("suff_outer_par_0".into(), 0)].into());
            case.check(&run_with(program, &case.args, &options).0, &format!("{device:?}"));
        }
    }
}

#[test]
fn a_partial_tile_is_read_from_its_own_offset() {
    let program = syncut::parse(&text()).unwrap();
    check(&program);
    // What `syncut opt` writes is right too, for whoever reads it.
    let written = syncut::optimise(&program).to_string();
    let offset = written.split("let {slice_offset").nth(1).unwrap().split("let").next().unwrap();
    assert!(offset.contains(", tile_size_"), "{offset}");
}

#[test]
fn idle_threads_bring_their_part_of_a_tile() {
    for number in [1, 2] {
        let text = fs::read_to_string(&fixtures("miscompiled", "fut_gpu")[number]).unwrap();
        let program = syncut::parse(&text).unwrap();
        check_fixture(number, &program);
        let mended = program.to_string();
        assert_eq!(syncut::parse(&mended).unwrap().to_string(), mended, "it is mended only once");
    }
}

#[test]
fn an_edited_function_is_mended_too() {
    let (text, empty) = (text(), syncut::parse("fun none () : {i64} = { {0i64} }").unwrap());
    let mut session = syncut::Session::new(empty, syncut::Options::default());
    session.redefine(&text[text.find("entry(").unwrap()..]).unwrap();
    check(session.program());
}

#[test]
fn a_version_that_cannot_be_mended_never_runs() {
    let disguised = text().replace("srem64(", "smod64(");
    check(&syncut::parse(&disguised).unwrap());
    let error = syncut::parse(&disguised.replace("<equiv>", "")).unwrap_err().to_string();
    assert!(error.contains("the kernel has no other version") && error.contains("slice_offset"), "{error}");
}
