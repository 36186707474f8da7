//! Each dialect is detected, runs, and is written back as it was read.

mod common;

use common::{arguments, fixtures, interpret, load, run, run_options, run_with};
use syncut::{Control, Dialect};

fn check(extension: &str, dialect: Dialect, input: &str, output: &str) -> String {
    let program = load(&fixtures("dialects", extension)[0]);
    assert_eq!(program.dialect(), dialect);
    assert_eq!(syncut::parse(&program.to_string()).unwrap(), program);

    let text = syncut::optimise(&program).to_string();
    let optimised = syncut::parse(&text).unwrap();
    assert_eq!(optimised.dialect(), dialect);
    let args = arguments(&program, input);
    assert_eq!(interpret(&program, &args).text(), output);
    assert_eq!(run(&optimised, &args, Control::Host).0.text(), output);
    text
}

const INPUT: &str = "2 [[1, 2], [3, 4]]";
const OUTPUT: &str = "[1077936138u32, 1077936140u32, 1077936139u32, 1077936141u32]";

#[test]
fn futhark_0_25_27() {
    assert!(check("0_25_27", Dialect::V0_25_27, INPUT, OUTPUT).contains("apply to_bits32"));
}

#[test]
fn futhark_0_25_32_keeps_its_source_locations() {
    let text = check("0_25_32", Dialect::V0_25_32, INPUT, OUTPUT);
    assert!(text.contains("fptobits f32") && text.contains("\"every_change.fut:7:"), "{text}");
}

#[test]
fn futhark_0_27() {
    let text = check("0_27", Dialect::V0_27, "[1, 2, 3]", "[2i64, 6i64, 12i64] 8i64");
    assert!(text.starts_with("name_source {") && text.contains("Doubled prefix sums"), "{text}");

    let (program, mut options) = (syncut::parse(&text).unwrap(), run_options(Control::Host));
    options.params.insert("factor".into(), 10);
    assert_eq!(run_with(&program, &arguments(&program, "[1, 2]"), &options).0.text(), "[10i64, 30i64] 40i64");
}
