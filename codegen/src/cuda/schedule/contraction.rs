//! Contractions. A block takes a tile of the result, and goes through both factors a panel at a time.

use syncut_ir::{Operator, PrimType};

use super::{Losses, Mapping, Turn, tuples};
use crate::cuda::Compiled;
use crate::cuda::device::DeviceWriter;
use crate::cuda::geometry::{Capacity, Geometry, THREADS};
use crate::passes::dead_code;
use crate::plan::{Atom, Combining, DeviceOp, Instr, Matrices, Plan, Schedule};

/// The results in a small tile, and in all those of a contraction whose sums may be split.
const TILE: u64 = 64 * 64;
const MOST_SPLIT: u64 = 64 * TILE;
/// The shared memory of a launch: two blocks fit a large multiprocessor, or one that has all its registers.
const SHARED_BYTES: [i64; 2] = [111 << 10, 166 << 10];

pub(super) struct Contraction<'a> {
    pub plan: &'a Plan,
    pub parts: &'a Combining,
    pub matrices: &'a Matrices,
}

impl Contraction<'_> {
    fn definition(&self, value: Atom) -> Option<&Instr<DeviceOp>> {
        self.parts.element.body.iter().find(|instr| {
            matches!(**instr, Instr::Compute { dst, .. } | Instr::Op(DeviceOp::Load { dst, .. }) if value == dst.into())
        })
    }

    /// What the panels hold. A product of two halves is exact in `f32`, so those need not be converted first.
    fn factors(&self) -> [Atom; 2] {
        let Some(&Instr::Compute { args: [left, right, _], .. }) =
            self.definition(self.parts.element.results[0])
        else {
            unreachable!("a contraction's element is a product");
        };
        let half = |factor| match *self.definition(factor)? {
            Instr::Compute { op, args: [half, ..], .. } => {
                let conversion = (op.operator(), op.ty(), op.result_type());
                (conversion == (Operator::FpConv, PrimType::F16, PrimType::F32)).then_some(half)
            }
            _ => None,
        };
        half(left).zip(half(right)).map_or([left, right], Into::into)
    }

    fn factor_type(&self) -> PrimType {
        self.plan.type_of(self.factors()[0]).element()
    }

    /// Writes a function with only as much of the element's code as some values need.
    fn write_part(&self, writer: &mut DeviceWriter<'_>, name: &str, ty: &str, results: &[Atom]) {
        let mut parts = Box::new(self.parts.clone());
        parts.element.results = results.into();
        let mut schedule = Schedule::Reduce(parts);
        dead_code::in_kernel(&mut schedule);
        let signature = format!("bool {name}(i64 segment, i64 position, {ty}& out)");
        let inputs = [(self.parts.segment, "segment".into()), (self.parts.position, "position".into())];
        writer.function(&signature, &inputs, schedule.blocks()[0], results);
    }

    fn partial_bytes(&self) -> u64 {
        TILE * self.plan.type_of(self.parts.neutral[0]).element().bytes() as u64
    }
}

impl Mapping for Contraction<'_> {
    fn describe(&self, facts: &mut Compiled) {
        tuples::describe(self.plan, self.parts, facts);
        facts.partial_bytes = self.partial_bytes();
    }

    fn describe_launch(&self, facts: &mut Compiled) {
        facts.is_long = self.factor_type().bytes() == 4;
        facts.shared_bytes =
            SHARED_BYTES[usize::from(!facts.is_long)].min(self.plan.target.chip_bytes) as u32;
    }

    fn write_members(&self, writer: &mut DeviceWriter<'_>, facts: &Compiled) {
        let (sum, [rows, columns]) =
            (self.plan.type_of(self.parts.neutral[0]).element(), self.matrices.sides);
        writer.out.line(&format!("typedef {} Factor; typedef {sum} Sum;", self.factor_type()));
        writer.getter("i64", "segments", self.parts.segments);
        writer.getter("i64", "length", self.parts.length);
        writer.getter("i64", "rows", rows);
        writer.getter("i64", "columns", columns);
        let (mut plain, mut across) = (0, 0);
        for (side, (factor, layout)) in self.factors().into_iter().zip(self.matrices.factors).enumerate() {
            across |= u32::from(layout.is_across) << side;
            self.write_part(writer, &format!("factor{side}"), "Factor", &[factor]);
            if let Some(&Instr::Op(DeviceOp::Load { buffer, position, .. })) =
                self.definition(factor).filter(|_| layout.is_plain)
            {
                plain |= 1 << side;
                self.write_part(writer, &format!("place{side}"), "Place<Factor>", &[buffer.into(), position]);
            }
        }
        let bytes = i64::from(facts.shared_bytes).max(Matrices::SHARED_BYTES);
        writer
            .out
            .line(&format!("static constexpr int PLAIN = {plain}, ACROSS = {across}, BYTES = {bytes};"));
        let inputs = [(self.parts.segment, "point".into()), (self.parts.left[0], "sum".into())];
        writer.function("bool store(i64 point, Sum sum)", &inputs, &self.parts.store, &[]);
    }

    fn runner(&self, _: &Compiled) -> &'static str {
        "run_contraction"
    }

    fn geometry(&self, _: &Compiled, size: &dyn Fn(Atom) -> u64, card: Capacity) -> Geometry {
        let blocks = card.resident();
        let workspace_bytes =
            if size(self.parts.segments) <= MOST_SPLIT { blocks * self.partial_bytes() } else { 0 };
        Geometry { blocks, threads: THREADS, workspace_bytes, ..Geometry::default() }
    }

    fn steps(&self, turn: &Turn) -> Vec<String> {
        // Without room for the parts of a sum, one block takes them all.
        let partials = match turn.bytes >= self.partial_bytes() {
            true => turn.area(&format!("{}_code::Sum", turn.name), 0),
            false => "nullptr".into(),
        };
        vec![format!("divide_contraction(k, {partials}, {});", turn.area("u32", 1))]
    }

    fn losses(&self) -> Losses {
        // A phase only has small tiles, and few sums in each thread.
        Losses { shares: [1.5, 2.0, 1.5], threads: 1.0 }
    }
}
