//! Bad programs and values get an error that names the place and the cause; odd but good ones just work.

use std::fmt::Write;
use std::fs;

use crate::common::{all_options, arguments, fixtures, interpret, load, run};
use syncut::{
    Control, CostModel, Listing, NESTING_LIMIT, PrimType, RunOptions, Value, ValueType, read_values,
};

/// A function of `n_1` and `xs_2` whose statements start on line 2.
fn function(statements: &str) -> String {
    format!("fun f (n_1 : i64, xs_2 : *[n_1]i64) : {{i64}} = {{\n{statements}\nin {{n_1}} }}")
}

#[track_caller]
fn refused(text: &str, line: u32, cause: &str) {
    let error = syncut::parse(text).expect_err("the text is accepted");
    assert!(error.message().contains(cause), "{error}");
    assert_eq!(error.position().map(|position| position.line), Some(line), "{error}");
}

#[test]
fn an_error_quotes_the_offending_text() {
    let error =
        syncut::parse(&function("let {é_3 : i64} = add64(n_1, m_9)")).unwrap_err().in_file("p.fut_gpu");
    let expected = "p.fut_gpu:2:30: `m_9` is not defined\n  | let {é_3 : i64} = add64(n_1, m_9)\n  |                              ^";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn invalid_programs_are_refused() {
    let kernel = |body: &str| {
        format!(
            "let {{ys_3 : [n_1]i64}} = segmap(thread; ; ) (i_4 < n_1) (~t_5) : {{i64}} {{\n{body} return {{returns i_4}} }}"
        )
    };
    for (statements, line, cause) in [
        ("let {a_3 : i64} = add64(n_1, 1i32)", 2, "expected type i64, found i32"),
        ("let {a_3 : f64} = xs_2[0i64]", 2, "expected type i64, found f64"),
        ("let {a_3 : i64} = xs_2[0i64, 0i64]", 2, "indices: expected 1, found 2"),
        ("let {a_3 : i8} = 300i8", 2, "found `300i8`"),
        ("let {a_1 : i64} = n_1", 2, "already bound"),
        ("let {a_3 : i64} = a_3", 2, "`a_3` is not in scope"),
        ("let {a_3 : [m_9]i64} = xs_2", 2, "this size is not defined"),
        ("let {a_3 : i64} = frobnicate(n_1)", 2, "`frobnicate` is not an operation"),
        ("let {a_3 : i64} = apply g(n_1) : {i64}", 2, "there is no function `g`"),
        ("let {a_3 : i64} = #{xs_2} n_1", 2, "expected type [n_1]unit, found [n_1]i64"),
        (
            "let {a_3 : i64} = if true then {1i64} else {2i64} : {i32}",
            2,
            "expected the types {i64}, found {i32}",
        ),
        (
            "let {a_3 : i64} = if true then { let {b_4 : i64} = n_1 in {b_4} } else {n_1} : {i64}\nlet {c_5 : i64} = b_4",
            3,
            "not in scope",
        ),
        (
            "let {ys_3 : [n_1]i64} = xs_2 with [0i64] = 1i64\nlet {a_4 : i64} = xs_2[0i64]",
            3,
            "used after its memory was updated",
        ),
        (
            "let {v_3 : [1i64]i64} = xs_2[0i64 :+ 1i64 * 1i64]\nlet {ys_4 : [n_1]i64} = xs_2 with [0i64] = 1i64\nlet {a_5 : i64} = v_3[0i64]",
            4,
            "used after",
        ),
        (&kernel("let {g_6 : [1i64]i64} = gpu : {i64} { {n_1} }"), 3, "launched inside a kernel"),
        ("let {a_3 : i64} = trace(\"never closed, n_1)", 2, "this string never ends"),
    ] {
        refused(&function(statements), line, cause);
    }
}

#[test]
fn other_languages_are_recognised() {
    refused("def main (x: i32) = x + 1", 1, "Futhark source code");
    refused(&function("let {ys_3 : [n_1]i64} = map(n_1, {xs_2}, nilFn)"), 2, "SOACS IR");
    refused("fun f (m_1 : mem) : {} = { {} }", 1, "IR with memory blocks");
    refused(&function("let {ys_3 : [n_1]i64} = segmap() (i_4 < n_1) (~t_5)"), 2, "multicore IR");
    refused("name_source {9}\nlet {c_1 : unit} = assert(true, {}, \"here\")", 2, "unknown dialect");
    refused("", 1, "expected a program");
}

#[test]
fn a_program_that_is_cut_off_anywhere_is_refused() {
    let text = fs::read_to_string(&fixtures("dialects", "0_25_32")[0]).unwrap();
    let start = text.find("entry").unwrap();
    for end in (start + 1..text.trim_end().len()).filter(|&end| text.is_char_boundary(end)) {
        assert!(syncut::parse(&text[..end]).unwrap_err().position().is_some(), "cut at {end}");
    }
}

#[test]
fn layout_changes_nothing() {
    let path = &fixtures("workloads", "fut_gpu")[0];
    let text = fs::read_to_string(path).unwrap();
    for variant in [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        text.replace("  ", "\t"),
        text.replace('\n', " -- a comment with \" and {\n\n"),
    ] {
        assert_eq!(syncut::parse(&variant).unwrap(), load(path));
    }
}

/// Branches and loops in turn, each of which adds an element to a sum.
fn nested(depth: usize) -> String {
    let mut text = "entry(\"main\", {xs: []i64}, {i64}) entry_main (xs_1 : [1i64]i64) : {i64} = {\nlet {s_10 : i64} = 0i64\n".to_owned();
    let sum = |level: usize| 10 * (level + 1);
    for level in 0..depth {
        let (s, next) = (sum(level), sum(level + 1));
        _ = writeln!(
            text,
            "let {{i_{} : i64}} = smin64(s_{s}, 0i64) let {{x_{} : i64}} = xs_1[i_{}]",
            s + 1,
            s + 2,
            s + 1
        );
        _ = match level % 2 {
            0 => writeln!(
                text,
                "let {{c_{0} : bool}} = slt64(0i64, x_{1}) let {{r_{2} : i64}} = if c_{0} then {{",
                s + 3,
                s + 2,
                s + 4
            ),
            _ => writeln!(
                text,
                "let {{r_{} : i64}} = loop {{p_{} : i64}} = {{s_{s}}} for k_{}:i64 < x_{} do {{",
                s + 4,
                s + 5,
                s + 6,
                s + 2
            ),
        };
        _ = writeln!(text, "let {{s_{next} : i64}} = add64(s_{s}, x_{})", s + 2);
    }
    _ = writeln!(text, "in {{s_{}}} }}", sum(depth));
    for level in (0..depth).rev() {
        _ = writeln!(
            text,
            "{} in {{r_{}}} }}",
            if level % 2 == 0 { "else {0i64} : {i64}" } else { "" },
            sum(level) + 4
        );
    }
    text
}

#[test]
fn everything_works_at_the_nesting_limit_on_a_small_stack() {
    let work = || {
        let program = syncut::parse(&nested(NESTING_LIMIT)).unwrap();
        let (args, expected) = (arguments(&program, "[1]"), format!("{NESTING_LIMIT}i64"));
        assert_eq!(interpret(&program, &args).text(), expected);
        assert_eq!(run(&program, &args, Control::AsWritten).0.text(), expected);
        assert!(Listing::new(&program, &syncut::analyse_prog(&program)).to_json().contains("UsedOnHost"));
        for options in all_options() {
            let optimised = syncut::parse(&syncut::optimise_with(&program, &options).to_string()).unwrap();
            for control in [Control::Host, Control::Device] {
                assert_eq!(run(&optimised, &args, control).0.text(), expected);
            }
            // Counting time, the innermost loop stays, since it reads nothing. Counting reads, all moves.
            let source = syncut::cuda_source(&optimised, &RunOptions::default()).unwrap();
            assert!(source.contains("gpu_0") || options.model == CostModel::Time);
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap();
}

#[test]
fn nesting_past_the_limit_is_refused() {
    for depth in [NESTING_LIMIT + 1, 50_000] {
        assert!(syncut::parse(&nested(depth)).unwrap_err().message().contains("nested more than 256 deep"));
    }
}

fn ty(name: &str, rank: usize) -> ValueType {
    ValueType::from_name(name).unwrap().with_rank(rank)
}

#[test]
fn values_are_read_as_people_write_them() {
    for (text, name, rank, printed) in [
        ("\u{feff}[1,\t2i32, -- two\r\n 0x10, 1_000,]", "i32", 1, "[1i32, 2i32, 16i32, 1000i32]"),
        ("[[255u8], [0b11]]", "u8", 2, "[[255u8], [3u8]]"),
        (
            "[1, -2.5e1f32, 0x1.8p1, f32.nan, -f32.inf]",
            "f32",
            1,
            "[1.0f32, -25.0f32, 3.0f32, f32.nan, -f32.inf]",
        ),
        ("empty([2][0]bool)", "bool", 2, "empty([2][0]bool)"),
        ("18446744073709551615", "u64", 0, "18446744073709551615u64"),
        // These are what Futhark's executables make of them.
        ("[]", "i32", 1, "empty([0]i32)"),
        ("[[], []]", "i32", 2, "empty([2][0]i32)"),
        ("[255i8, 128, 010, -010, 0]", "i8", 1, "[-1i8, -128i8, 8i8, -8i8, 0i8]"),
        ("[-1, 0_17]", "u8", 1, "[255u8, 15u8]"),
        ("010", "u64", 0, "10u64"),
        ("[0x10, 010, 0x1.8]", "f32", 1, "[16.0f32, 10.0f32, 1.5f32]"),
        ("0.1f16", "f16", 0, "0.099975586f16"),
    ] {
        let value = read_values(text.as_bytes(), &[ty(name, rank)]).unwrap().remove(0);
        assert_eq!(value.to_string(), printed);
        let mut packed = Vec::new();
        value.write_binary(&mut packed).and_then(|()| value.write_npy(&mut packed)).unwrap();
        assert_eq!(read_values(&packed, &[value.ty(); 2]).unwrap(), [value.clone(), value]);
    }
}

#[test]
fn a_big_endian_column_major_npy_array_is_reordered() {
    let header = b"{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
    let bytes =
        [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]]
            .concat();
    assert_eq!(
        read_values(&bytes, &[ty("i16", 2)]).unwrap(),
        [Value::array(PrimType::I16, &[2, 3], 1i16..=6).unwrap()]
    );
}

#[test]
fn bad_values_are_refused() {
    let huge = [&b"b\x02\x01 i32"[..], &(1u64 << 60).to_le_bytes()].concat();
    for (bytes, rank, cause) in [
        (&b"1.5"[..], 0, "line 1, column 1: argument 1 of 1 (type i32): expected i32, found `1.5`"),
        (b"1i64", 0, "expected i32, found `1i64`"),
        (b"4294967296", 0, "out of range"),
        (b"-2147483649", 0, "out of range"),
        (b"09", 0, "whose leading zero makes it octal"),
        (b"PK\x03\x04", 1, "a `.npz` archive"),
        (b"1 2", 0, "expected 1 value, but there is more input"),
        (b"", 0, "found the end of the input"),
        (b"[1, 2", 1, "expected `,` or `]`"),
        (b"[[1]]", 1, "expected i32, found `[`"),
        (b"[[1, 2],\n [3]]", 2, "line 2, column 4: argument 1 of 1 (type [][]i32): the array is irregular"),
        (b"[]", 2, "`empty([0][0]i32)`"),
        (b"[[], [1]]", 2, "the array is irregular"),
        (b"[,]", 1, "expected i32, found `,`"),
        (b"empty([3]i32)", 1, "not that of an empty array"),
        (b"b\x02\x00 f32\0\0\0\0", 0, "found a value of type f32"),
        (&huge, 1, "but only 0 follow"),
        (b"\x93NUMPY\x01\x00\xff\x00{", 1, "header is cut off"),
    ] {
        let error = read_values(bytes, &[ty("i32", rank)]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_array_that_no_device_has_room_for_is_refused_before_it_is_filled() {
    let mut builder = syncut::ProgramBuilder::new();
    builder.entry("main", |f| {
        let n = f.param("n", syncut::PrimType::I64);
        vec![f.iota(n)]
    });
    let program = builder.finish().unwrap();
    for device in [syncut::DeviceChoice::Simulated, syncut::DeviceChoice::Cpu] {
        let mut options = syncut::RunOptions::default();
        options.device = device;
        let outcome = syncut::Executable::load(&program, &options).unwrap().run(&[(1i64 << 44).into()]);
        assert!(matches!(outcome, Err(syncut::RunError::OutOfMemory(_))), "{:?}", outcome.err());
    }
}
