//! The listing for snapshots.

use crate::common::{fixtures, load};
use syncut::{Listing, Program};

fn listed(program: &Program) -> (String, String) {
    let table = syncut::analyse_prog(program);
    let listing = Listing::new(program, &table);
    (listing.to_string(), listing.without_numbers().to_string())
}

#[test]
fn renumbering_changes_only_the_listing_that_has_numbers() {
    for path in ["rules", "workloads"].map(|folder| fixtures(folder, "fut_gpu")).concat() {
        let program = load(&path);
        let renumbered = syncut::parse(&syncut_ir::for_futhark(&program)).unwrap();
        let (before, after) = (listed(&program), listed(&renumbered));
        assert_ne!(before.0, after.0, "{}", path.display());
        assert_eq!(before.1, after.1, "{}", path.display());
    }
}

#[test]
fn equal_names_are_told_apart_by_their_order() {
    let function =
        |name| format!("fun {name} (x_7 : i64) : {{i64}} = {{ let {{x_3 : i64}} = x_7 in {{x_3}} }}");
    let program = syncut::parse(&["step_812", "step_90", "log2"].map(function).concat()).unwrap();
    let row = "\n  x#2  StayOnHost    the host has all its inputs\n";
    assert_eq!(listed(&program).1, ["step", row, "step#2", row, "log2", row].concat());
}

#[test]
fn listings_are_those_that_the_first_release_stored() {
    let program = syncut::parse(include_str!("../fixtures/rules/scalar_function.fut_gpu")).unwrap();
    let table = syncut::analyse_prog(&program);
    let listing = Listing::new(&program, &table);
    assert_eq!(listing.to_string(), include_str!("../fixtures/released/scalar_function.table"));
    assert_eq!(listing.to_json() + "\n", include_str!("../fixtures/released/scalar_function.table.json"));
}
