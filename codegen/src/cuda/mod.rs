//! Turns a plan's kernels into CUDA C++ that needs no header.
//!
//! A kernel becomes a struct: its parameters are members, and its code is member functions. A template
//! in `schedule/` runs those functions over the grid.
//! No text from the program reaches the source: messages are numbers, and names are made up.

pub mod abi;
mod calls;
mod code;
mod device;
mod facts;
mod funcs;
mod geometry;
mod pairs;
mod region;
mod routes;
mod scalar;
mod schedule;
mod tallies;
mod unrolling;
mod widths;

use std::fmt::Write;

use rustc_hash::FxHashMap;
use syncut_ir::Origin;

use crate::plan::{Dynamism, Kernel, Plan, Read, Region, Shape};
use device::DeviceWriter;
pub use facts::{Build, Compiled};
use funcs::DeviceFuncs;
pub use geometry::{BLOCKS_PER_PROCESSOR, Capacity, Geometry};
pub(crate) use region::block_threads;
pub use region::{CompiledRegion, Constants, GraphKernel, Node, Style, Variant};
pub use schedule::loss_in_region;
pub(crate) use schedule::{grain, lanes_of_short_segment};
pub(crate) use unrolling::loops as unrolled_loops;

/// What all kernels call.
const TEMPLATES: [&str; 5] = [
    include_str!("scalar.cuh"),
    include_str!("context.cuh"),
    include_str!("selections.cuh"),
    include_str!("tallies.cuh"),
    include_str!("warps.cuh"),
];

/// The source for one kernel that the host launches. It says nothing of the kernel's place in the program, so an edit
/// elsewhere leaves it as it is.
pub fn generate(plan: &Plan, kernel: &Kernel, build: Build) -> (String, Compiled) {
    let mut structs = Structs::new(None);
    let facts = write_kernel(plan, kernel, build, &mut structs);
    (structs.text, facts)
}

/// The source for [`abi::GATHER`].
pub fn generate_gather() -> String {
    format!("constexpr int MOST_GATHERED = {};\n{}", Read::MOST_AT_ONCE, include_str!("gather.cuh"))
}

/// The source for one region. If it is `tailored`, that has the threads in its blocks.
pub(crate) fn generate_region(
    plan: &Plan,
    variant: &Variant,
    tailored: Option<u32>,
) -> (String, CompiledRegion) {
    let (blocks, style) = (variant.constants.as_ref().map(|constants| constants.blocks), variant.style);
    let threads = tailored.unwrap_or_else(|| match style.is_dynamic {
        true => Region::THREADS as u32,
        false => {
            block_threads(plan, &plan.regions[variant.region], style.shape, variant.reached.iter().copied())
        }
    });
    let mut structs =
        Structs::new(Some(abi::region_constants(style, variant.calls_phases(plan), blocks, threads)));
    if threads == abi::WARP {
        structs.text.insert_str(0, include_str!("one_warp.cuh"));
    }
    structs.text.extend(region::TAILORED_TEMPLATES.into_iter().filter(|_| tailored.is_some()));
    structs.text.extend(style.is_dynamic.then(region::dynamic_templates));
    let facts = region::write(plan, variant, threads, &mut structs);
    (structs.text, facts)
}

/// One translation unit with the compact build of every kernel, and every region in this style, whole.
pub fn generate_all(plan: &Plan, style: Style) -> String {
    let threads = Region::THREADS as u32;
    let recurses = |region: &Region| region.dynamism == Dynamism::ForRecursion;
    let style = if plan.regions.values().any(recurses) && style.shape != Shape::Graph {
        style.dynamic()
    } else {
        style
    };
    let mut structs =
        Structs::new((!plan.regions.is_empty()).then(|| abi::region_constants(style, false, None, threads)));
    structs.has_places = true;
    structs.text.extend(style.is_dynamic.then(region::dynamic_templates));
    for kernel in plan.kernels.values() {
        write_kernel(plan, kernel, Build::Compact, &mut structs);
    }
    for region in plan.outermost_regions() {
        let is_dynamic = recurses(&plan.regions[region]);
        if style.is_dynamic || !is_dynamic {
            region::write(
                plan,
                &Variant::whole(plan, region, Style { is_dynamic, ..style }),
                threads,
                &mut structs,
            );
        }
    }
    structs.text
}

fn write_kernel(plan: &Plan, kernel: &Kernel, build: Build, structs: &mut Structs) -> Compiled {
    let known = structs.names.len();
    let mut compiled = Compiled::for_launch(plan, kernel, build);
    compiled.name = structs.name(plan, kernel, &compiled);
    if structs.names.len() > known {
        let runner = schedule::with(plan, kernel, |mapping| mapping.runner(&compiled));
        // A bound of twice the threads keeps the compiler from taking all the registers for one block.
        let bound = compiled.threads.unwrap_or(abi::MOST_THREADS) * if compiled.is_long { 2 } else { 1 };
        let name = &compiled.name;
        let run = match compiled.tallies.is_empty() {
            true => format!("{runner}(k)"),
            false => format!("with_tallies(k, {runner}<{name}_code>)"),
        };
        _ = write!(
            structs.text,
            "extern \"C\" __global__ void __launch_bounds__({bound}) {name}(const {name}_code k) {{\n  \
             await_earlier_kernels();\n  if (!k.launch.is_cancelled()) {run};\n}}\n"
        );
    }
    compiled
}

/// A translation unit, and the name of each struct in it by its members.
struct Structs {
    text: String,
    names: FxHashMap<String, String>,
    funcs: DeviceFuncs,
    /// Whether comments give lines of the IR, for a reader.
    has_places: bool,
}

impl Structs {
    /// `regions` has their constants, if there will be any.
    fn new(regions: Option<String>) -> Self {
        let mut parts = vec![abi::constants(), TEMPLATES.join("\n"), schedule::TEMPLATES.join("\n")];
        match regions {
            Some(constants) => parts.extend([constants, region::TEMPLATES.join("\n")]),
            None => parts.push("DEVICE void stop_team(Context*, u64) {}\n".into()),
        }
        Self {
            text: parts.join("\n"),
            names: FxHashMap::default(),
            funcs: DeviceFuncs::default(),
            has_places: false,
        }
    }

    fn place(&self, origin: &Origin) -> String {
        origin
            .position
            .filter(|_| self.has_places)
            .map_or(String::new(), |at| format!("// From line {}.\n", at.line))
    }

    /// The name of a kernel's struct, less `_code`. It is written unless an equal one has been.
    fn name(&mut self, plan: &Plan, kernel: &Kernel, facts: &Compiled) -> String {
        self.funcs.write_callees(plan, kernel.schedule.ops(), &mut self.text);
        let (count, place) = (self.names.len(), self.place(&kernel.origin));
        let mut writer = DeviceWriter::for_kernel(plan, kernel, facts);
        schedule::with(plan, kernel, |mapping| mapping.write_members(&mut writer, facts));
        let entry = self.names.entry(writer.out.finish());
        let name = entry.or_insert_with_key(|members| {
            let name = format!("{}_{count}", kernel.purpose);
            _ = write!(self.text, "\n{place}struct {name}_code {{\n{members}}};\n");
            name
        });
        name.clone()
    }
}
