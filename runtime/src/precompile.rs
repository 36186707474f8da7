//! Compiles a program's kernels and regions ahead of time, with no GPU at hand.

use std::collections::BTreeSet;

use syncut_codegen::Target;
use syncut_codegen::cuda::{Build, Style, Variant, generate, generate_gather};
use syncut_codegen::plan::{Dynamism, Plan, Shape};
use syncut_codegen::tailor::generate_region;
use syncut_ir::Program;

use crate::RunOptions;
use crate::bundle::{Images, KernelBundle};
use crate::cuda::{bundled_styles, cache};
use crate::error::{RunError, RunResult};
use crate::jit::{Jit, Need};
use crate::nvrtc::{ASYNC_STORES, CLUSTERS, CONDITIONAL_NODES, Toolchain};
use crate::planning::{Scope, plan};

impl KernelBundle {
    /// Compiles all that a [`crate::Context`] with the same program and options may launch, for each of these
    /// compute capabilities, such as 90. It uses every core, and the options' cache.
    ///
    /// Each region is compiled in every form that the options allow, with all the versions of its kernels.
    ///
    /// # Errors
    /// An unknown size, or no NVRTC that can compile for one of the architectures.
    pub fn compile(program: &Program, options: &RunOptions, architectures: &[u32]) -> Result<Self, RunError> {
        let (plan, _) = plan(program, options, Scope::Supported, Target::PORTABLE)?;
        let toolchains = architectures.iter().map(|&one| Ok((one, Toolchain::choose(one, None)?)));
        let mut all = Vec::new();
        for (architecture, toolchain) in toolchains.collect::<RunResult<Vec<_>>>()? {
            let is_possible = |shape: &Shape| match shape {
                Shape::Cluster => architecture >= CLUSTERS && toolchain.version() >= ASYNC_STORES,
                Shape::Graph => toolchain.version() >= CONDITIONAL_NODES,
                _ => true,
            };
            let shapes: Vec<_> = Shape::ALL.into_iter().filter(is_possible).collect();
            let sources = Vec::from_iter(sources(&plan, options, &shapes));
            let mut images = Images::new(architecture, toolchain.version().0);
            let start = |source: &String| {
                let (source, folder) = (source.clone(), options.cache.clone());
                Jit::default().job(Need::Soon, move || cache::compiled(&source, toolchain, folder.as_deref()))
            };
            let jobs = Vec::from_iter(sources.iter().map(start));
            // The pool starts with the first.
            for (source, job) in sources.iter().zip(&jobs).rev() {
                images.insert(source, job.finish()?.to_vec());
            }
            all.push(images);
        }
        Ok(Self::new(all))
    }
}

/// The translation units that the CUDA device asks for.
fn sources(plan: &Plan, options: &RunOptions, shapes: &[Shape]) -> BTreeSet<String> {
    let mut sources = BTreeSet::from([generate_gather()]);
    for kernel in plan.kernels.values() {
        sources.extend([Build::Compact, Build::General].map(|build| generate(plan, kernel, build).0));
    }
    for (id, region) in plan.regions.iter() {
        if region.dynamism > Dynamism::Never {
            let style = Style::new(Shape::of(options.team), Build::General, true).dynamic();
            sources.insert(generate_region(plan, &Variant::whole(plan, id, style)).0);
        }
        let is_asked = |shape: Shape| shape == Shape::Graph && options.form == Some(shape.form());
        for &shape in shapes.iter().filter(|&&shape| {
            region.dynamism < Dynamism::ForCode || (region.dynamism == Dynamism::ForCode && is_asked(shape))
        }) {
            let is_wanted = !options.loops.is_empty()
                || !options.entry_controls.is_empty()
                || options.form.is_none_or(|form| form == shape.form());
            for style in bundled_styles(shape).into_iter().filter(|_| is_wanted) {
                sources.insert(generate_region(plan, &Variant::whole(plan, id, style)).0);
            }
        }
    }
    sources
}
