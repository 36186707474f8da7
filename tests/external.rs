//! Checks by other compilers. They are ignored unless asked for, since the README's test command must
//! work without those; `.ci/run` installs them and asks.

use crate::common;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use crate::common::{all_options, fixtures, load};
use syncut::{BackEnd, CostModel, Form, RunOptions};

fn every_fixture() -> impl Iterator<Item = PathBuf> {
    ["rules", "traps", "workloads", "kernels", "regions"]
        .into_iter()
        .flat_map(|folder| fixtures(folder, "fut_gpu"))
}

fn compile(source: &str, name: &str) {
    let image = syncut::compile_cuda(source, 90).unwrap_or_else(|error| panic!("{name}: {error}"));
    assert!(image.starts_with(b"\x7fELF"));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_regions_that_resume_in_both_forms() {
    for (form, mark) in [(Form::Persistent, "IS_GRAPH = false"), (Form::Graph, "IS_GRAPH = true")] {
        let mut options = RunOptions::default();
        (options.form, options.launch_limit) = (Some(form), Some(std::time::Duration::ZERO));
        for path in fixtures("regions", "fut_gpu") {
            let source = syncut::cuda_source(&load(&path), &options).unwrap();
            assert!(source.contains(mark) && source.contains("RESUMES = true"));
            compile(&source, common::stem(&path));
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_fixture() {
    for path in every_fixture() {
        let (program, models) = (load(&path), [CostModel::Time, CostModel::FewestReads]);
        let optimised =
            models.map(|model| syncut::optimise_with(&program, &common::options(model, BackEnd::Syncut)));
        let sources =
            optimised.iter().chain([&program]).map(|each| syncut::cuda_source(each, &RunOptions::default()));
        for source in BTreeSet::from_iter(sources.map(Result::unwrap)) {
            compile(&source, common::stem(&path));
        }
    }
}

#[test]
#[ignore = "needs Futhark 0.25.27"]
fn futhark_accepts_every_output() {
    let (folder, mut refusals) = (tempfile::tempdir().unwrap(), String::new());
    let file = folder.path().join("output.fut_gpu");
    for path in every_fixture().chain(fixtures("guarded", "fut_gpu")) {
        for options in all_options() {
            std::fs::write(&file, syncut::optimise_with(&load(&path), &options).to_string()).unwrap();
            let checked = Command::new("futhark").args(["dev", "-w"]).arg(&file).output().unwrap();
            if !checked.status.success() {
                _ = writeln!(
                    refusals,
                    "{} with {options:?}: {}",
                    path.display(),
                    String::from_utf8_lossy(&checked.stderr)
                );
            }
        }
    }
    assert!(refusals.is_empty(), "{refusals}");
}
