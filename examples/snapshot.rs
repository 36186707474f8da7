//! Pins the pass's decisions in a snapshot test with insta: `cargo test --example snapshot`.

use syncut::{Error, Listing};

const PROGRAM: &str = "
fun larger (xs_10 : [2i64]i64, scale_11 : i64) : {i64} = {
  let {x_12 : i64} = xs_10[0i64]
  let {x_13 : i64} = xs_10[1i64]
  let {larger_14 : i64} = smax64(x_12, x_13)
  let {scaled_15 : i64} = mul64(larger_14, scale_11)
  in {scaled_15}
}";

fn decisions(text: &str) -> Result<String, Error> {
    let program = syncut::parse(text)?;
    Ok(Listing::new(&program, &syncut::analyse_prog(&program)).without_numbers().to_string())
}

fn main() -> Result<(), Error> {
    print!("{}", decisions(PROGRAM)?);
    Ok(())
}

#[test]
fn the_host_reads_only_the_larger_element() {
    insta::assert_snapshot!(decisions(PROGRAM).unwrap(), @r"
    larger
      x       MoveToDevice  reads an element that the host can do without
      x#2     MoveToDevice  reads an element that the host can do without
      larger  UsedOnHost    the host needs it for a result
      scaled  StayOnHost    the host has all its inputs
    ");
}

#[test]
fn other_numbers_give_the_same_snapshot() {
    assert_eq!(decisions(&PROGRAM.replace("_1", "_947")), decisions(PROGRAM));
}
