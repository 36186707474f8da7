//! Says, with no card at hand, what a large one does with each loop once its sizes have lasted.

use syncut_codegen::Target;
use syncut_codegen::cuda::{Build, Constants, Style, Variant, abi};
use syncut_codegen::plan::{Entry, Form, LoopId, Plan, Reg, RegionId, Shape};
use syncut_codegen::tailor::Tailored;
use syncut_ir::{Origin, Scalar};

use crate::eligibility::LoopOptions;
use crate::model::{Estimate, Forecast};
use crate::{RunOptions, Value};

/// The shared memory of a block and the cache of an H100.
const CARD: Target = Target { chip_bytes: 227 * 1024, cache_bytes: 50 << 20, ..Target::PORTABLE };
/// What every size and integer is taken to be if there are no arguments: the first that makes no array too long.
const SIZES: [u64; 3] = [65_536, 256, 40];
const LONGEST: u64 = 1 << 20;

/// What the device does with one loop.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceLoop {
    /// Where the loop is.
    pub origin: Origin,
    /// The sizes and the team that this holds for, in words that may change.
    pub setting: String,
    /// Which arrays stay on the chip and how many sweeps share a meeting, or why not, in words that may change.
    pub facts: Vec<String>,
}

pub(crate) fn of(
    plan: &Plan,
    entry: &Entry,
    options: &RunOptions,
    args: Option<&[Value]>,
) -> Vec<DeviceLoop> {
    let mut plan = plan.clone();
    plan.target = CARD;
    let longest = |estimate: &Estimate| {
        let inputs = estimate.visits.iter().flat_map(|visit| &visit.1);
        inputs.filter(|input| plan.is_buffer(input.0)).map(|input| input.1).max().unwrap_or(0)
    };
    let mut estimates = SIZES.into_iter().map(|size| (size, estimate(&plan, entry, options, args, size)));
    let (size, estimate) = estimates
        .find(|(size, own)| args.is_some() || longest(own) <= LONGEST || *size == SIZES[2])
        .expect("the last does");
    let sizes = if args.is_some() {
        "with these arguments".into()
    } else {
        format!("if each size and integer among the arguments is {size}")
    };

    let mut loops = Vec::<(LoopId, DeviceLoop)>::new();
    for (id, inputs) in estimate.visits {
        let setting = LoopOptions::new(options).setting(&plan, &plan.regions[id]);
        let is_new = plan.regions[id].loops.iter().any(|&own| loops.iter().all(|known| known.0 != own));
        if !is_new || setting.is_none_or(|(_, form)| form == Some(Form::Graph)) {
            continue;
        }
        let (team, findings) = findings(&plan, id, options, &inputs);
        for (own, fact) in findings {
            let known = loops.iter().position(|known| known.0 == own).unwrap_or(loops.len());
            let new = || DeviceLoop {
                origin: plan.loops[own].origin.clone(),
                setting: format!("{sizes}, in {team}"),
                facts: Vec::new(),
            };
            loops.extend((known == loops.len()).then(|| (own, new())));
            let facts = &mut loops[known].1.facts;
            facts.extend((!facts.contains(&fact)).then_some(fact));
        }
    }
    loops.into_iter().map(|own| own.1).collect()
}

/// With the versions that a call would choose. `size` stands in for each number if there are no arguments.
fn estimate(plan: &Plan, entry: &Entry, options: &RunOptions, args: Option<&[Value]>, size: u64) -> Estimate {
    let (func, machine) = (&plan.host_funcs[entry.func], options.machine.clone().unwrap_or_default());
    let (mut params, mut known) = (func.params.iter().copied(), Vec::new());
    for (at, (ty, _)) in entry.params.iter().enumerate() {
        let arg = args.and_then(|args| args.get(at));
        let shape =
            arg.map_or(vec![size; ty.rank], |arg| arg.shape().iter().map(|&size| size as u64).collect());
        let first = match ty.rank {
            0 => Some(arg.and_then(Value::as_scalar).unwrap_or(Scalar::from_bits(ty.element, size)).bits())
                .filter(|_| ty.element.is_integer()),
            _ => Some(shape.iter().copied().fold(1, u64::saturating_mul)),
        };
        known.extend(params.next().zip(first));
        known.extend(shape.into_iter().zip(params.by_ref()).map(|(size, reg)| (reg, size)));
    }
    let code = [&plan.setup[..], &func.body].concat();
    let versions = Estimate::of(plan, &machine, &code, known.iter().copied(), &Default::default()).versions;
    known.extend(
        plan.thresholds
            .iter()
            .enumerate()
            .map(|(at, own)| (own.reg, *versions.get(&at).unwrap_or(&own.default) as u64)),
    );
    Estimate::of(plan, &machine, &code, known.into_iter(), &versions)
}

/// The team that is expected to be fastest, and what becomes of each loop there.
fn findings(
    plan: &Plan,
    id: RegionId,
    options: &RunOptions,
    inputs: &[(Reg, u64)],
) -> (&'static str, Vec<(LoopId, String)>) {
    let (region, machine) = (&plan.regions[id], options.machine.clone().unwrap_or_default());
    let (buffers, scalars): (Vec<_>, Vec<_>) =
        inputs.iter().copied().partition(|input| plan.is_buffer(input.0));
    let longest = buffers.iter().map(|buffer| buffer.1).max().unwrap_or(0);
    let forecast = Forecast::of(
        plan,
        region,
        &machine,
        scalars.into_iter().chain([(region.blocks, CARD.multiprocessors as u64)]),
        longest,
    );
    let is_open = |shape: &Shape| {
        shape.form() == Form::Persistent && options.team.is_none_or(|team| team == shape.team())
    };
    let (usual, shapes) = (Shape::of(options.team), Shape::ALL.into_iter().filter(is_open));
    let is_dynamic = forecast.is_dynamic(usual, options.team);
    let shape = shapes
        .filter(|_| !is_dynamic)
        .min_by(|&a, &b| forecast.time(a).total_cmp(&forecast.time(b)))
        .unwrap_or(usual);
    let (team, blocks) = match shape {
        Shape::Block => ("one block", 1),
        Shape::Cluster => ("a cluster", abi::SMALL_TEAM.into()),
        _ => ("the whole grid", CARD.multiprocessors as u64 * u64::from(shape.blocks_per_processor())),
    };
    let value = |&(reg, bits): &(Reg, u64)| match plan.registers[reg].element() {
        _ if plan.is_buffer(reg) => Some((reg, Scalar::from(bits as i64))),
        ty => ty.is_integer().then(|| (reg, Scalar::from_bits(ty, bits))),
    };
    let mut variant = Variant {
        reached: forecast.reached,
        ..Variant::whole(plan, id, Style::new(shape, Build::Compact, false))
    };
    let is_whole = variant.calls_phases(plan);
    variant.constants = Some(Constants { blocks, inputs: inputs.iter().filter_map(value).collect() });
    let why_not = match (!is_dynamic && !is_whole).then(|| Tailored::new(plan, &variant)).flatten() {
        Some(tailored) => {
            return (
                team,
                tailored.findings.iter().map(|(own, finding)| (*own, finding.to_string())).collect(),
            );
        }
        None if is_dynamic => "the device runs the host's own code, with a stack and a pool of memory",
        None if is_whole => "it has too many kernels",
        None => "the sizes of its arrays depend on data, or are very large",
    };
    (
        team,
        region
            .loops
            .iter()
            .map(|&own| {
                (own, format!("no array stays on the chip, and no sweeps share a meeting: {why_not}"))
            })
            .collect(),
    )
}
