//! Every scalar operation gives the interpreter's results in a kernel.

use crate::common;
use std::collections::BTreeMap;

use syncut::{
    BackEnd, Control, CostModel, DeviceChoice, FunctionBuilder, Operand, Operator, PrimType, Program,
    ProgramBuilder, RunOptions, Scalar, Type, Value,
};
use syncut_ir::ScalarOp;

const EDGES: usize = 12;
/// Each pair of edge values.
const POINTS: usize = EDGES * EDGES;
/// A kernel takes only so many arrays.
const GROUP: usize = 60;
const GROUP_WITH_CONSTANTS: usize = 240;

/// What an operand may be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Domain {
    Any,
    NotZero,
    /// So small that nothing overflows. C leaves that undefined where it is used.
    Small,
}

fn domain(op: ScalarOp, position: usize) -> Domain {
    use Operator::{AddNoWrap, FpToSi, FpToUi, MulNoWrap, SubNoWrap};
    match op.operator() {
        AddNoWrap | SubNoWrap | MulNoWrap | FpToSi | FpToUi => Domain::Small,
        operator if position == 1 && operator.needs_nonzero_divisor() => Domain::NotZero,
        _ => Domain::Any,
    }
}

fn edge(ty: PrimType, domain: Domain, number: usize) -> Scalar {
    if ty.is_float() {
        let large = if domain == Domain::Small { 100.75 } else { 6.1e4 };
        let edges: [f64; EDGES] =
            [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 0.3, 1e-6, large, f64::INFINITY, f64::NAN];
        return Scalar::from_float(ty, edges[number]);
    }
    if !ty.is_integer() {
        return Scalar::from_bits(ty, u64::from(ty == PrimType::Bool && number % 2 == 1));
    }
    let (width, lowest) = (i64::from(ty.bits()), i64::MIN >> (64 - ty.bits()));
    let edges: [i64; EDGES] =
        [0, 1, -1, 2, 3, -7, width - 1, width, 100, lowest, !lowest, 0x5a3c_9e17_6b2d_c481];
    let value = match (domain, edges[number]) {
        (Domain::NotZero, 0) => 5,
        (Domain::Small, value) => value % 11,
        (_, value) => value,
    };
    Scalar::from_bits(ty, value as u64)
}

/// One operand's type, domain and position, which decide its value at each point.
type Column = (PrimType, Domain, usize);

fn columns(op: ScalarOp) -> impl Iterator<Item = Column> {
    (0..op.arity()).map(move |position| (op.operand_type(position), domain(op, position), position))
}

fn operand((ty, domain, position): Column, point: usize) -> Scalar {
    edge(ty, domain, [point, point / EDGES, point + point / EDGES * 5][position] % EDGES)
}

/// An operation, and perhaps the position of an operand that is a constant, with the number of its edge value. Compilers
/// have other code for that.
#[derive(Clone, Copy, Debug)]
struct Use(ScalarOp, Option<(usize, usize)>);

impl Use {
    fn with_constants(op: ScalarOp) -> impl Iterator<Item = Self> {
        (0..op.arity())
            .flat_map(move |position| (0..EDGES).map(move |number| Self(op, Some((position, number)))))
    }

    fn constant(self, (ty, domain, position): Column) -> Option<Scalar> {
        self.1.filter(|&(own, _)| own == position).map(|(_, number)| edge(ty, domain, number))
    }
}

/// The two have different code for floats: what came from the host must keep the host's bits.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kernel {
    Parallel,
    MovedFromHost,
}

/// A program that gives, for each operation, its result at each point.
fn program(ops: &[Use], kernel: Kernel) -> (Program, Vec<Value>) {
    let (mut builder, mut args) = (ProgramBuilder::new(), Vec::new());
    builder.entry("main", |f| {
        let (points, mut arrays) = (Operand::from(POINTS as i64), BTreeMap::new());
        for column in ops.iter().flat_map(|each| columns(each.0)) {
            arrays.entry(column).or_insert_with(|| {
                args.push(
                    Value::array(column.0, &[POINTS], (0..POINTS).map(|point| operand(column, point)))
                        .unwrap(),
                );
                f.param("xs", Type::array(column.0, [points]))
            });
        }
        let apply = |f: &mut FunctionBuilder<'_>, each @ Use(op, _), point| {
            let operand =
                |column| each.constant(column).map_or_else(|| f.read(arrays[&column], &[point]), Into::into);
            let args: Vec<_> = columns(op).map(operand).collect();
            match ScalarOp::new(op.operator(), op.ty()) {
                Some(_) => f.scalar(op.operator(), &args),
                None => f.convert(op.operator(), args[0], op.result_type()),
            }
        };
        if kernel == Kernel::Parallel {
            return f.map(points, |f, point| ops.iter().map(|&op| apply(f, op, point)).collect());
        }
        let blank = |Use(op, _): &Use| f.replicate(&[points], Scalar::from_bits(op.result_type(), 0).into());
        let blanks: Vec<_> = ops.iter().map(blank).collect();
        let results = f.for_loop(points, &blanks, |f, point, results| {
            let store = |(&op, &result)| {
                let value = apply(f, op, point);
                f.update(result, &[point], value)
            };
            ops.iter().zip(results).map(store).collect()
        });
        f.attribute("syncut(device)");
        results
    });
    let options = common::options(CostModel::Time, BackEnd::Syncut);
    (syncut::optimise_with(&builder.finish().unwrap(), &options), args)
}

fn groups(uses: Vec<Use>, size: usize) -> impl Iterator<Item = (Vec<Use>, Kernel)> {
    let of_floats: Vec<_> = uses.iter().copied().filter(|each| each.0.ty().is_float()).collect();
    let split =
        |uses: &[Use], kernel| uses.chunks(size).map(|group| (group.into(), kernel)).collect::<Vec<_>>();
    [split(&uses, Kernel::Parallel), split(&of_floats, Kernel::MovedFromHost)].into_iter().flatten()
}

fn on_variables() -> impl Iterator<Item = (Vec<Use>, Kernel)> {
    groups(ScalarOp::all().map(|op| Use(op, None)).collect(), GROUP)
}

/// With nothing but constants, an operation is done before any code is made.
fn with_constants() -> impl Iterator<Item = (Vec<Use>, Kernel)> {
    groups(
        ScalarOp::all().filter(|op| op.arity() > 1).flat_map(Use::with_constants).collect(),
        GROUP_WITH_CONSTANTS,
    )
}

fn agrees(op: ScalarOp, kernel: Kernel, found: Scalar, expected: Scalar) -> bool {
    use Operator::{FMax, FMin, FPow, Fma, Lerp, Mad, Sqrt};
    if found == expected || !op.result_type().is_float() {
        return found == expected;
    }
    let (found, expected) = (found.as_f64(), expected.as_f64());
    let is_approximate = match op.operator() {
        // Either zero may win.
        FMin | FMax => return found == expected || found.is_nan() && expected.is_nan(),
        Sqrt => false,
        FPow => true,
        // The product may be fused with the sum.
        Lerp | Mad => kernel == Kernel::Parallel,
        // It is rounded to an `f32` first.
        Fma => op.ty() == PrimType::F16,
        _ => op.is_library_function(),
    };
    let precision = match op.result_type() {
        PrimType::F16 => 2e-3,
        PrimType::F32 => 2e-6,
        _ => 4e-15,
    };
    found.is_nan() && expected.is_nan()
        || is_approximate && (found - expected).abs() <= precision * expected.abs().max(1e-2)
}

fn check(options: &RunOptions, groups: impl Iterator<Item = (Vec<Use>, Kernel)>) {
    let mut wrong = Vec::new();
    for (ops, kernel) in groups {
        let (program, args) = program(&ops, kernel);
        let (found, counts) = common::run_with(&program, &args, options);
        let found = found.outcome.unwrap();
        assert_eq!((found.len(), counts.unwrap().syncs), (ops.len(), 1), "the host computes some of {ops:?}");
        for (&each @ Use(op, _), results) in ops.iter().zip(found) {
            let mistake = results.elements().enumerate().find_map(|(point, found)| {
                let args: Vec<_> = columns(op)
                    .map(|column| each.constant(column).unwrap_or(operand(column, point)))
                    .collect();
                let expected = op.apply(&args);
                let shown = || args.iter().map(Scalar::to_string).collect::<Vec<_>>().join(", ");
                (!agrees(op, kernel, found, expected)).then(|| {
                    format!(
                        "{kernel:?}: {op}({}) is {expected}, not {found}, with the constant {:?}",
                        shown(),
                        each.1
                    )
                })
            });
            wrong.extend(mistake);
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_gives_its_results_in_kernels() {
    check(&common::run_options(Control::Host), on_variables());
}

#[test]
fn each_gives_its_results_with_each_edge_value_as_a_constant() {
    check(&common::run_options(Control::Host), with_constants());
}

/// A kernel with one operation is short enough for vectors, and has as many lanes as its types allow.
#[test]
fn each_gives_its_results_in_vectors_on_the_cpu() {
    let mut options = common::run_options(Control::Host);
    options.device = DeviceChoice::Cpu;
    let uses = ScalarOp::all()
        .filter(|op| op.ty() != PrimType::Unit)
        .flat_map(|op| [vec![Use(op, None)], Use::with_constants(op).filter(|_| op.arity() > 1).collect()]);
    check(&options, uses.filter(|uses| !uses.is_empty()).map(|uses| (uses, Kernel::Parallel)));
}

#[test]
#[ignore = "needs the emulator, or a GPU"]
fn each_gives_its_results_as_cuda_on_the_emulator() {
    let mut options = common::run_options(Control::Host);
    options.device = DeviceChoice::Cuda;
    check(&options, on_variables().chain(with_constants()));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_each() {
    for (ops, kernel) in on_variables() {
        let source =
            syncut::cuda_source(&program(&ops, kernel).0, &common::run_options(Control::Host)).unwrap();
        assert!(syncut::compile_cuda(&source, 90).unwrap().starts_with(b"\x7fELF"));
    }
}
