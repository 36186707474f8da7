//! Writes a run of sweeps: the structs of its stages, and the statements that take a block through its tiles.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::writer::RegionWriter;
use crate::cuda::facts::{tuple_layout, types_of};
use crate::cuda::routes::Routes;
use crate::cuda::{Build, Compiled, Structs};
use crate::plan::{
    Axis, DeviceOp, Instr, KernelId, Plan, Region, Schedule, Stage, StageKernel, Stencil, StencilId,
    StencilOp, slot, walk,
};

/// A stencil's place in one build.
#[derive(Clone)]
pub(super) struct StencilCode {
    /// The name of its tiling.
    tiling: String,
    stages: Vec<StageCode>,
    /// Where its two areas start in a block's share of the workspace, and the size of each. Each starts with a verdict.
    offset: u64,
    bytes: u64,
}

#[derive(Clone)]
struct StageCode {
    /// Its struct for any tile, and that for the interior if there is one.
    names: Vec<String>,
    /// Where a reduction has its threads' totals in shared memory, and its blocks' in an area.
    totals: Option<(u64, u64)>,
}

impl StencilCode {
    /// `workspace_bytes` gets what it needs.
    pub fn new(
        plan: &Plan,
        (id, stencil): (StencilId, &Stencil),
        structs: &mut Structs,
        workspace_bytes: &mut u64,
    ) -> Self {
        let (own, tiling) = (&stencil.tiling, format!("tiling_{}", slot(id)));
        let axis = |at: usize| {
            let axis @ Axis { extent, side, halo, wraps } = own.axes[at];
            format!("Axis{{{extent}, {side}, {halo}, {}, {wraps}}}", axis.tiles())
        };
        _ = write!(
            structs.text,
            "\nstruct {tiling} {{\n  \
             static constexpr int POINTS = {}, TILES = {}, CELLS = {}, ALONG = {}, ROWS = {}, DEPTH = {}, MARGIN = {}, PAD = {}, PLANES = {}, PLANE_BYTES = {}, MENDS = {};\n  \
             static DEVICE Axis axis(int at) {{ return at == 0 ? {} : at == 1 ? {} : {}; }}\n}};\n",
            own.axes.iter().map(|axis| axis.extent).product::<i64>(),
            own.tiles(),
            own.cells(),
            own.along,
            own.rows,
            own.depth,
            own.margin,
            own.pad,
            own.planes.0,
            own.planes.1,
            own.mends,
            axis(0),
            axis(1),
            axis(2),
        );
        let (mut shared, mut bytes, mut stages) = (2 * (own.planes.0 * own.planes.1) as u64, 8, Vec::new());
        for stage in stencil.stages.values() {
            let kernels = [(&stage.general, false)]
                .into_iter()
                .chain((own.mends || own.has_interior()).then_some((&stage.interior, true)));
            let names = kernels.map(|(code, is_interior)| {
                let kernel = &plan.kernels[code.kernel];
                let mut facts = Compiled::for_phase(plan, kernel, Build::Compact, &|_| false);
                (facts.batch, facts.overlaps) = (1, false);
                facts.routes =
                    routes(plan, stage, code, format!("Cell<{tiling}, {is_interior}> cell;"), own.mends);
                structs.name(plan, kernel, &facts)
            });
            let mut code = StageCode { names: names.collect(), totals: None };
            if let Schedule::Reduce(parts) = &plan.kernels[stage.general.kernel].schedule {
                let all = own.depth as u64
                    * tuple_layout(&types_of(plan, &parts.left)).0.next_multiple_of(8) as u64;
                code.totals = Some((shared, bytes));
                (shared, bytes) = (shared + all * Region::THREADS as u64, bytes + all);
            }
            stages.push(code);
        }
        *workspace_bytes += 2 * bytes;
        Self { tiling, stages, offset: *workspace_bytes - 2 * bytes, bytes }
    }

    /// A place in the area of the next meeting or, `ago`, of the last.
    fn area(&self, element: &str, start: u64, ago: u32) -> String {
        format!("grid.area<{element}>({}, {}, (grid.meetings - {ago}) % 2)", self.offset + start, self.bytes)
    }
}

fn routes(plan: &Plan, stage: &Stage, code: &StageKernel, member: String, mends: bool) -> Routes {
    let quotients = if mends { code.quotients.clone() } else { Vec::new() };
    let mut routes = Routes { member, quotients, is_silent: true, ..Routes::default() };
    for op in crate::plan::ops(plan.kernels[code.kernel].schedule.blocks()[0]) {
        match *op {
            DeviceOp::Load { dst, buffer, .. } => {
                let Some(&(_, way)) = code.reads.iter().find(|read| read.0 == dst) else { continue };
                routes.loads.insert(
                    dst,
                    match (stage.published.iter().position(|&field| field == buffer), way) {
                        (None, _) => "cell.own".into(),
                        (Some(plane), Some([z, y, x])) => format!("cell.near<{plane}, {z}, {y}, {x}>"),
                        (Some(plane), None) => format!("cell.found<{plane}>"),
                    },
                );
            }
            DeviceOp::Store { buffer, .. } if stage.terms.contains(&buffer) => {
                _ = routes.stores.insert(buffer, "cell.term".into())
            }
            DeviceOp::Store { buffer, .. } => _ = routes.places.insert(buffer, "cell.own".into()),
            _ => {}
        }
    }
    routes
}

impl RegionWriter<'_> {
    fn stage(&mut self, name: &str, kernel: KernelId) -> String {
        let params: String = self.plan.kernels[kernel]
            .params
            .iter()
            .map(|&param| format!(", {}", self.out.reg(param)))
            .collect();
        format!("{name}_code{{{{}}{params}}}")
    }

    pub(super) fn sweep(&mut self, id: StencilId) {
        let (stencil, code) = (&self.region.stencils[id], self.stencils[id].clone());
        let (tiling, mut reductions) = (&code.tiling, Vec::new());
        self.out.open("{");
        self.out.line(&format!("begin_tiles<{tiling}>();"));
        for (stage, own) in stencil.stages.values().zip(&code.stages) {
            let Some((shared, start)) = own.totals else { continue };
            let k = self.stage(&own.names[0], stage.general.kernel);
            self.out.line(&format!("clear_totals<{tiling}>({k}, {shared});"));
            reductions.push((k, format!("{}_code::Tuple", own.names[0]), shared, start));
        }
        self.out.line("bool passed = true;");
        self.out.open(&format!(
            "for (u32 tile = blockIdx.x, turn = 0; tile < {tiling}::TILES; tile += team_blocks()) {{"
        ));
        if stencil.tiling.has_interior() && !stencil.tiling.mends {
            self.out.open(&format!("if (is_interior<{tiling}>(tile)) {{"));
            self.tile(stencil, &code, true);
            self.out.line("continue;");
            self.out.close("}");
        }
        self.tile(stencil, &code, false);
        self.out.close("}");

        if stencil.passed.is_some() || !reductions.is_empty() {
            self.out.line("passed = __syncthreads_and(passed);");
        }
        if stencil.passed.is_some() {
            self.out.line(&format!("if (threadIdx.x == 0) {}[blockIdx.x] = passed;", code.area("u32", 0, 0)));
        }
        for (k, tuple, shared, start) in &reductions {
            self.out.line(&format!("post_totals<{tiling}>({k}, {shared}, {});", code.area(tuple, *start, 0)));
        }
        self.out.line("if (!grid.barrier()) return false;");
        for (k, tuple, _, start) in &reductions {
            self.out.line(&format!("collect_totals<{tiling}>({k}, {});", code.area(tuple, *start, 1)));
        }
        if let Some(passed) = stencil.passed {
            let (passed, verdicts) = (self.out.reg(passed), code.area("u32", 0, 1));
            self.out.line(&format!(
                "{passed} = __syncthreads_and(threadIdx.x >= team_blocks() || {verdicts}[threadIdx.x]);"
            ));
        } else if !reductions.is_empty() {
            self.out.line("__syncthreads();");
        }
        self.out.close("}");
    }

    /// The registers of the stencil's code hide the region's of the same names.
    fn tile(&mut self, stencil: &Stencil, code: &StencilCode, is_interior: bool) {
        self.out.line(&format!("const Strip<{}, {is_interior}> strip(tile);", code.tiling));
        let loaded = |op: &StencilOp| {
            if let StencilOp::Load { dst, .. } = *op { [dst].as_slice().into() } else { Default::default() }
        };
        let written = walk(&stencil.code).flat_map(|instr| instr.writes_with(loaded));
        for reg in BTreeSet::from_iter(
            written.chain(stencil.fields.iter().copied()).chain(stencil.inputs.iter().map(|pair| pair.0)),
        ) {
            let (name, source) = (
                self.out.reg(reg),
                stencil.inputs.iter().find(|pair| pair.0 == reg).map(|pair| self.out.reg(pair.1)),
            );
            let line = match stencil.fields.contains(&reg) {
                true => {
                    let load =
                        source.map_or(String::new(), |source| format!(" strip.load({name}, {source});"));
                    format!(
                        "{} {name}[{}]{{}};{load}",
                        self.plan.registers[reg].element(),
                        stencil.tiling.rows
                    )
                }
                false => format!("{} {name}{{{}}};", self.out.type_name(reg), source.unwrap_or_default()),
            };
            self.out.line(&line);
        }
        let condition =
            stencil.condition.map_or(String::new(), |condition| format!(" && {}", self.out.reg(condition)));
        let limit = self.out.atom(stencil.limit);
        self.out.line("#pragma unroll 1");
        self.out.open(&format!("for (int sweep = 0; sweep < i32({limit}){condition}; sweep++) {{"));
        for instr in &stencil.code {
            match *instr {
                Instr::Set { dst, src } if stencil.fields.contains(&dst) => {
                    let line = format!("strip.copy({}, {});", self.out.reg(dst), self.out.atom(src));
                    self.out.line(&line);
                }
                Instr::Check { condition, .. } => {
                    let line = format!("if (!{}) {{ passed = false; break; }}", self.out.atom(condition));
                    self.out.line(&line);
                }
                Instr::Op(StencilOp::Load { dst, buffer, position }) => self.out.load(dst, buffer, position),
                Instr::Op(StencilOp::Run(id)) => self.run_stage(
                    (stencil, &code.tiling),
                    &stencil.stages[id],
                    &code.stages[slot(id)],
                    is_interior,
                ),
                _ => self.out.statement(instr, &|_, _| unreachable!("scalar code has no operations")),
            }
        }
        self.out.close("}");
        for &(field, buffer) in &stencil.outputs {
            let line = format!("strip.store({}, {});", self.out.reg(buffer), self.out.reg(field));
            self.out.line(&line);
        }
    }

    fn run_stage(
        &mut self,
        (stencil, tiling): (&Stencil, &str),
        stage: &Stage,
        code: &StageCode,
        is_interior: bool,
    ) {
        if !stage.published.is_empty() {
            let planes = stage.published.iter().enumerate();
            let publishing: String = planes
                .map(|(plane, &field)| format!(" strip.publish({plane}, turn, {});", self.out.reg(field)))
                .collect();
            self.out.line(&format!("turn ^= 1;{publishing} __syncthreads();"));
        }
        let totals = code.totals.map_or(String::new(), |(shared, _)| format!(", {shared}"));
        let sweep = |own: &mut Self, is_interior: bool, strip: &str| {
            let kernel = if is_interior { &stage.interior } else { &stage.general }.kernel;
            format!(
                "sweep_cells({}, {strip}, sweep, turn{totals})",
                own.stage(&code.names[usize::from(is_interior)], kernel)
            )
        };
        if !stencil.tiling.mends {
            let failed = sweep(self, is_interior, "strip");
            return self.out.line(&format!("passed &= !({failed} & strip.owned);"));
        }
        let failed = sweep(self, true, "strip.inwards()");
        self.out.open(&format!("for (Mender<{tiling}> mender(strip, {failed}); mender.next();) {{"));
        let (kernel, mut hidden, mut given) =
            (&self.plan.kernels[stage.general.kernel], String::new(), String::new());
        for &field in kernel.params.iter().filter(|param| stencil.fields.contains(param)) {
            let stores = |op: &DeviceOp| matches!(*op, DeviceOp::Store { buffer, .. } if buffer == field);
            let (name, is_read) =
                (self.out.reg(field), !crate::plan::ops(kernel.schedule.blocks()[0]).any(stores));
            let value = if is_read && !stage.published.contains(&field) {
                format!("mender.borrow({name})")
            } else {
                String::new()
            };
            self.out.line(&format!("{} one_{name}[1]{{{value}}};", self.plan.registers[field].element()));
            _ = write!(hidden, "auto {name} = one_{name}; ");
            if !is_read {
                _ = write!(given, "mender.give_back({name}, one_{name}[0]); ");
            }
        }
        let failed = sweep(self, false, "mender.strip");
        self.out.line(&format!(
            "if (mender.has_cell()) {{ {hidden}passed &= !({failed} & mender.strip.owned); }}"
        ));
        self.out.line(given.trim_end());
        self.out.close("}");
    }
}
