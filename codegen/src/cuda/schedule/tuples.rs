//! What reductions and scans have in common.

use syncut_ir::{Operator, PrimType, ScalarOp};

use crate::cuda::Compiled;
use crate::cuda::device::{DeviceWriter, tuple_fields};
use crate::cuda::facts::{tuple_layout, types_of, weight};
use crate::plan::{Atom, Block, Combining, DeviceOp, Instr, Plan, walk};

/// How many elements take about as long as one wait for memory. The order of a reduction depends on it, so it must be the
/// same in every build.
pub(crate) fn grain(parts: &Combining) -> usize {
    parts.grain.unwrap_or_else(|| match weight(&parts.element.body) {
        0..=12 => 8,
        13..=48 => 4,
        _ => 1,
    })
}

pub(super) fn describe(plan: &Plan, parts: &Combining, facts: &mut Compiled) {
    (facts.tuple_bytes, facts.tuple_alignment) = tuple_layout(&fields(plan, parts, facts));
    facts.batch = grain(parts);
}

fn fields(plan: &Plan, parts: &Combining, facts: &Compiled) -> Vec<PrimType> {
    let mut fields = types_of(plan, &parts.left);
    facts.counters.iter().for_each(|&at| fields[at] = PrimType::I32);
    fields
}

/// Gives 32 bits to each field that only counts elements, as those of a filter, a partition or a radix sort do.
pub(super) fn narrow_counts(plan: &Plan, parts: &Combining, facts: &mut Compiled) {
    let counts = |&(at, op): &(usize, ScalarOp)| {
        matches!(op.operator(), Operator::Add | Operator::AddNoWrap)
            && parts.neutral[at] == Atom::ZERO
            && is_bit(parts.element.results[at], &parts.element.body, 4)
    };
    let ops = parts.fieldwise().into_iter().flatten().enumerate();
    facts.counters = ops.filter(counts).map(|(at, _)| at).collect();
    describe(plan, parts, facts);
}

/// Whether some code only ever gives an `i64` the values zero and one, as far as so many `steps` back show.
fn is_bit(atom: Atom, code: &Block<DeviceOp>, steps: u32) -> bool {
    let Atom::Reg(reg) = atom else { return [Atom::ZERO, Atom::ONE].contains(&atom) };
    let was_bit = |atom| steps > 0 && is_bit(atom, code, steps - 1);
    let mut writers = walk(code).filter(|instr| instr.writes().contains(&reg)).peekable();
    writers.peek().is_some()
        && writers.all(|instr| match *instr {
            Instr::Compute { op, args: [_, a, b], .. } => {
                op.operator() == Operator::BToI
                    || (op.operator() == Operator::Select && was_bit(a) && was_bit(b))
            }
            Instr::Set { src, .. } => was_bit(src),
            _ => false,
        })
}

/// The function of `warps.cuh` that applies an operation across a warp.
fn across_warp(op: ScalarOp) -> Option<String> {
    use Operator::*;
    let exists = match op.operator() {
        Add | AddNoWrap | SMin | SMax | UMin | UMax | FAdd | FMin | FMax => op.ty().bytes() >= 4,
        LogAnd | LogOr => op.ty() == PrimType::Bool,
        _ => false,
    };
    exists.then(|| format!("warp_{}", op.operator().stem().trim_end_matches("_nw")))
}

/// The operator is plain if it has one such operation for each field.
fn write_plainness(writer: &mut DeviceWriter<'_>, parts: &Combining) {
    let call = |(field, op)| Some(format!("{}(own.v{field})", across_warp(op)?));
    let calls: Option<Vec<_>> =
        parts.fieldwise().and_then(|ops| ops.into_iter().enumerate().map(call).collect());
    writer.out.line(&format!("static constexpr bool IS_PLAIN = {};", calls.is_some()));
    if let Some(calls) = calls.map(|calls| calls.join(", ")) {
        // As a template, it is not looked at for a card that lacks these functions.
        writer
            .out
            .line(&format!("template <class T> DEVICE T across_warp(T own) const {{ return {{{calls}}}; }}"));
    }
}

pub(super) fn write_members(
    writer: &mut DeviceWriter<'_>,
    parts: &Combining,
    facts: &Compiled,
    constants: &str,
) {
    let (fields, Compiled { batch, overlaps, .. }) =
        (tuple_fields(&fields(writer.out.plan, parts, facts)), facts);
    writer.out.line(&format!("struct alignas({}) Tuple {{{fields} }};", facts.tuple_alignment));
    writer.out.line(&format!("static constexpr int BATCH = {batch}, OVERLAPS = {overlaps}, {constants};"));
    write_plainness(writer, parts);
    writer.getter("i64", "segments", parts.segments);
    writer.getter("i64", "length", parts.length);
    writer.count(parts.length);
    let neutral: Vec<_> = parts.neutral.iter().map(|&atom| writer.out.atom(atom)).collect();
    writer.out.line(&format!("DEVICE Tuple neutral() const {{ return {{{}}}; }}", neutral.join(", ")));

    let fields_of = |tuple: &str, regs: &[_]| {
        (0..).zip(regs).map(|(i, &reg)| (reg, format!("{tuple}.v{i}"))).collect::<Vec<_>>()
    };
    let place = [(parts.segment, "segment"), (parts.position, "position"), (parts.flat, "point")]
        .map(|(r, n)| (r, n.to_owned()));
    let (left, right) = (fields_of("left", &parts.left), fields_of("right", &parts.right));
    let Combining { element, operator, store, .. } = parts;
    writer.element(&place, element, facts.overlaps);
    let signature = "bool combine(Tuple left, Tuple right, Tuple& out, i64 point = LAST_POINT)";
    writer.function(signature, &[&left[..], &right].concat(), &operator.body, &operator.results);
    let inputs = [&[place[0].clone(), place[2].clone()], &left[..]].concat();
    writer.function("bool store(i64 segment, i64 point, Tuple left)", &inputs, store, &[]);
}
