//! Each dialect is detected, runs, and is written back as it was read.

use crate::common::{arguments, fixtures, interpret, load, run, run_options, run_with};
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

/// The releases in between mix the syntax of their neighbours, so their texts are made from those.
#[test]
fn releases_between_those_keep_their_own_syntax() {
    let text = |extension| std::fs::read_to_string(&fixtures("dialects", extension)[0]).unwrap();
    let (early, late) = (text("0_25_27"), text("0_25_32"));

    let at = |part| early.find(part).unwrap();
    let (operators, body, end) = (at("({0.0f32},"), at(": {f32} {\n"), at("let {defunc_res_5529"));
    let release_28 =
        [&early[..operators], &early[body..end], &early[operators..body], &early[end..]].concat();
    let release_31 = (late.lines().filter(|line| !line.trim_start().starts_with('"')))
        .collect::<Vec<_>>()
        .join("\n")
        .replace(r#""]."})"#, r#""]."}, "every_change.fut:7:28-35")"#)
        .replace("fptobits f32 to_bits_arg0_5627 to i32", "apply to_bits32(to_bits_arg0_5627) : {i32}");
    let release_33 = format!("name_source {{6000}}\n{late}");

    let dialects = [Dialect::V0_25_28, Dialect::V0_25_31, Dialect::V0_25_33];
    for (text, dialect) in [release_28, release_31, release_33].iter().zip(dialects) {
        let program = syncut::parse(text).unwrap();
        let optimised = syncut::parse(&syncut::optimise(&program).to_string()).unwrap();
        assert_eq!([program.dialect(), optimised.dialect()], [dialect; 2]);
        assert!(Dialect::V0_25_27 < dialect && dialect < Dialect::V0_27);
        assert_eq!(interpret(&optimised, &arguments(&program, INPUT)).text(), OUTPUT);
    }
}
