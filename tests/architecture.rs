//! The architecture page shows the real text of each stage.

use std::fs;

use crate::common::{arguments, fixtures, load, options, run, run_options};
use syncut::{BackEnd, Control, CostModel, Listing};

#[test]
fn every_excerpt_is_what_its_stage_prints() {
    let path = &fixtures("tour", "fut_gpu")[0];
    let (program, running) = (load(path), run_options(Control::Auto));
    let optimised = syncut::optimise_with(&program, &options(CostModel::Time, BackEnd::Syncut));
    let stages = [
        ("futhark", fs::read_to_string(path.with_extension("fut")).unwrap()),
        ("ir", fs::read_to_string(path).unwrap()),
        ("table", Listing::new(&program, &syncut::analyse_prog(&program)).to_string()),
        ("optimised", optimised.to_string()),
        ("lowered", syncut::plan_text(&optimised, &running, Some("lower"), true, None).unwrap()),
        ("plan", syncut::plan_text(&optimised, &running, None, true, None).unwrap()),
        ("cuda", syncut::cuda_source(&optimised, &running).unwrap()),
    ];
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/architecture.md")).unwrap();
    for (stage, text) in stages {
        let (_, rest) = page.split_once(&format!("```{stage}\n")).unwrap();
        let (excerpt, _) = rest.split_once("```").unwrap();
        let mut printed = text.lines();
        for line in excerpt.lines().filter(|line| line.trim() != "...") {
            assert!(
                printed.any(|own| own == line),
                "the stage `{stage}` does not print `{line}` there:\n{text}"
            );
        }
    }

    let args = arguments(&program, "[1, 3] 10");
    for (program, control, wanted) in
        [(&program, Control::AsWritten, (11, 20)), (&optimised, Control::Auto, (1, 1))]
    {
        let counts = run(program, &args, control).1.unwrap();
        assert_eq!((counts.syncs, counts.launches), wanted);
    }
}
