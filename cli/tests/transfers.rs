//! `syncut transfers`. The tests of cards are ignored unless asked for; `.ci/run` builds the emulator and asks.

use crate::common::{assert_failed, emulated, fails, finish, printed, rooted, succeeds, syncut};
use serde_json::Value;

/// Several tiles of the kernel, some quads, and three words.
const UNEVEN: &str = "70012";

fn config(name: &str) -> String {
    std::fs::read_to_string(rooted(&format!("fixtures/transfers/{name}.cfg"))).unwrap()
}

/// The rows of CSV without their times.
fn untimed(csv: &str) -> Vec<&str> {
    csv.lines().map(|row| row.rsplitn(3, ',').last().unwrap()).collect()
}

fn csv(config: impl AsRef<[u8]>) -> String {
    succeeds(&["transfers", "-", UNEVEN, "--runs", "1", "--format", "csv"], config)
}

#[test]
fn host_tests_run_with_no_card_in_each_format() {
    let text = succeeds(&["transfers", "-", "4k"], config("host"));
    assert!(text.starts_with("## A copy, by one thread and by two\nTest 1 (line 3) "), "{text}");
    assert_eq!(text.matches("GB/s").count(), 4 + 6);

    let csv = csv(config("host"));
    assert_eq!(
        untimed(&csv)[8..],
        ["1,4,8,1,C0U0,C0,B0U0,3,70012", "1,4,8,2,C0,C0,U0,1,12288", "1,4,8,all,,,,,82300"]
    );

    let json = succeeds(&["transfers", "-", "4", "--format", "json"], config("host"));
    let test = &serde_json::from_str::<Value>(&json).unwrap()["tests"][2];
    assert_eq!(test["comments"][0], "## Writing and reading at once");
    let number = |value: &Value| value.as_f64().unwrap();
    let (whole, first) = (number(&test["time_us"]), number(&test["transfers"][0]["time_us"]));
    assert!(first <= whole && (number(&test["gb_per_s"]) * whole * 1e3 - 8.0).abs() < 1e-6, "{test}");
}

#[test]
fn a_config_is_read_however_it_was_typed_and_saved() {
    let plain = config("host");
    let typed =
        plain.to_lowercase().replace(' ', "\t").replace(")\n", ") # a remark\n").replace('\n', "\r\n");
    let utf16: Vec<_> = format!("\u{feff}{typed}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [format!("\u{feff}{typed}").into_bytes(), plain.replace('\n', "\r").into_bytes(), utf16] {
        assert_eq!(untimed(&csv(variant)), untimed(&csv(&plain)));
    }
}

#[test]
fn what_u_was_taken_as_is_said_and_can_be_chosen() {
    let (old, recent) = ("1 1 C0 C0 U0", "1 1 H0 C0 U0");
    let remarks = |options: &[&str], config| {
        let output = syncut(&[&["transfers", "-", "4"], options].concat(), config);
        (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    let (has_run, said) = remarks(&[], old);
    assert!(has_run && said.contains("U is taken as unpinned") && said.contains("--u-means"), "{said}");
    let (has_run, said) = remarks(&[], recent);
    assert!(!has_run && said.contains("U is taken as uncached") && said.contains("touch U0"), "{said}");
    assert_eq!(remarks(&["--u-means", "unpinned"], recent), (true, String::new()));
    assert_eq!(remarks(&[], "1 1 C0 C0 H0"), (true, String::new()));
    fails(1, &["transfers", "-", "--u-means", "uncached"], old, "U0, which is device memory");
}

#[test]
fn what_cannot_run_is_refused_with_its_line_before_anything_runs() {
    for (line, cause) in [
        ("1 4 (C0->X0->C0)", "`X0` is no executor"),
        ("1 1 (C0->D0->G0)", "C0->D0->G0: D0 is not there"),
        ("1 1 (C0->C0->U999)", "C0->C0->U999: U999 is not there"),
        ("1 1 (G0->C0->C0)", "G0->C0->C0: under CUDA the host's threads cannot touch G0"),
        ("1 1 (U0->G0->G0)", "U0->G0->G0: a kernel cannot touch U0"),
        ("1 1 (C0->D0->C0)", "C0->D0->C0: under CUDA a copy engine needs its own card's memory"),
        ("1 1 (G0->D0->G0G1)", "G0->D0->G0G1: a copy engine takes one destination"),
        ("1 1 (C0->D*->G0)", "D* is not there"),
        ("1 1 (P0->C0->C0)", "P0 is not there"),
        ("1 1 (N0->C0->N0)", "N0->C0->N0: it has neither"),
        ("1 0 (C0->C0->C0)", "C0->C0->C0: it must have from 1 to 4096 threads"),
        ("\0", "this is not text"),
    ] {
        fails(
            1,
            &["transfers", "-"],
            format!("## First\n1 1 C0 C0 C0\n{line}\n"),
            &format!("<stdin>:3: {cause}"),
        );
    }
    fails(1, &["transfers", "-", "1000000G"], "1 1 C0 C0 C0", "<stdin>:1: C0->C0->C0: the ");
    fails(1, &["transfers", "-"], "# Nothing\n", "has no test");
    fails(2, &["transfers", "-", "7"], "", "not a multiple of 4");
}

#[test]
#[ignore = "needs the emulator"]
fn the_emulator_runs_each_kind_of_transfer() {
    let config =
        config("card") + "4 2 (G0->G0->G1) (G1->G0->G0) (G0->D0->G1) (G2->D0->G0)\n-1 (C0->D0->G0 1 5M)";
    let output = finish(&mut emulated(&["transfers", "-", UNEVEN, "-r", "1", "--format", "csv"]), config);
    assert!(String::from_utf8_lossy(&output.stderr).contains("F is ordinary device memory"), "{output:?}");
    assert_eq!(printed(output).matches(",all,").count(), 12);
}

#[test]
#[ignore = "needs the emulator"]
fn the_emulator_runs_todays_letters_and_wildcards() {
    let config = "1 1 (P*->D0->U0)\n1 2 (D0K0->G[0,1]->U[0..1])\n1 1 (H0->D2->G2)";
    let output = finish(&mut emulated(&["transfers", "-", "4K", "-r", "1", "--format", "csv"]), config);
    assert!(String::from_utf8_lossy(&output.stderr).contains("U is ordinary device memory"), "{output:?}");
    let csv = printed(output);
    let routes: Vec<_> = csv.lines().map(|row| row.split(',').collect::<Vec<_>>()[4..7].concat()).collect();
    assert_eq!(routes[1..].join(" "), "P0D0U0 P1D0U0 P2D0U0  D0K0G0U0 D0K0G0U1 D0K0G1U0 D0K0G1U1  H0D2G2 ");
}

#[test]
#[ignore = "needs the emulator"]
fn the_emulator_shows_missing_cards_peers_room_and_bytes() {
    for (line, cause) in [
        ("1 1 (G0->D0->G3)", "G3 is not there: cards are numbered from 0, and CUDA sees 3"),
        ("1 1 (G0->G0->G2)", "card 0 has no peer access to G2"),
        ("-1 (G0->D0->G0 1 3G)", "needs 6442450944 bytes on card 0"),
        (
            "1 1 (G0->D0->G1)",
            "<stdin>:1: G0->D0->G1: the wrong bytes arrived in G1, first in the word at byte 1020",
        ),
    ] {
        assert_failed(
            &finish(emulated(&["transfers", "-", "1K"]).env("EMULATOR_LOSES_BYTES", "1"), line),
            1,
            cause,
        );
    }
}
