//! Transposes a matrix that kernels would read across its rows: once before a loop, or before a large reduction, scan
//! or block-level kernel that is in none.
//!
//! Neighbouring threads then read neighbouring elements. For a single map the copy would cost about what it saves. A
//! loop cannot update an array that it does not carry, so the copy stays current. Whether it pays depends on sizes, so
//! it is made in a branch, and the kernels take whichever matrix that gives.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{
    Body, BodyId, Case, DimIndex, Function, Level, LoopForm, MatchKind, Op, Operand, Operator, Program,
    Scalar, SegKind, SegOp, StmId, VarId, descend,
};

use super::emitter::Emitter;
use crate::contraction;

/// With less than any of these, the copy would not pay.
const LEAST_ELEMENTS: i64 = 1 << 15;
const SHORTEST_SIDE: i64 = 8;
const FEWEST_TRIPS: i64 = 4;
/// The same for a kernel that runs once. The threads of a warp that share short segments read nearly along the rows.
const LEAST_POINTS: i64 = 1 << 22;
const SHORTEST_SEGMENT: i64 = 256;
/// The same for blocks that take a row each, whose every load would fetch a sector of its own.
const LEAST_FOR_BLOCKS: i64 = 1 << 19;
/// A program that fitted the card without the copy should fit it still.
const MOST_BYTES: i64 = 1 << 30;

/// A matrix, and the axis along which neighbouring threads read it.
type Access = (VarId, usize);

/// What a copy is made for.
#[derive(Clone, Copy)]
enum Reader<'a> {
    Loop(LoopForm),
    Kernel(&'a SegOp),
}

pub(super) fn run(program: &Program) -> Program {
    program.map_functions(|_, original| {
        let mut pass =
            Layouts { original, new: None, definitions: FxHashMap::default(), copied: FxHashSet::default() };
        pass.body(original.body(), false);
        pass.new
    })
}

struct Layouts<'a> {
    original: &'a Function,
    /// Made when the first copy is.
    new: Option<Function>,
    /// The host's statements so far that give one array each.
    definitions: FxHashMap<VarId, &'a Op>,
    /// The kernels that have been given a copy, and of what.
    copied: FxHashSet<(StmId, VarId)>,
}

impl Layouts<'_> {
    fn body(&mut self, body: BodyId, is_repeated: bool) {
        let function = self.original;
        let mut stms = Vec::new();
        for &stm in &function[body].stms {
            let op = &function[stm].op;
            match op {
                &Op::Loop { form, body, .. } => {
                    self.copy_ahead_of(
                        stm,
                        Reader::Loop(form),
                        &function[body].params,
                        &function[body].stms,
                        &mut stms,
                    );
                }
                Op::Seg(seg)
                    if !is_repeated
                        && (matches!(seg.kind, SegKind::Reduce(_) | SegKind::Scan(..))
                            || seg.level == Level::Block) =>
                {
                    self.copy_ahead_of(stm, Reader::Kernel(seg), &[], &[stm], &mut stms);
                }
                _ => {}
            }
            for nested in function.host_bodies(stm) {
                descend(|| self.body(nested, is_repeated || matches!(op, Op::Loop { .. })));
            }
            if let [array] = *function.pattern(stm) {
                self.definitions.insert(array, &function[stm].op);
            }
            stms.push(stm);
        }
        if let Some(new) = &mut self.new {
            new[body].stms = stms;
        }
    }

    /// `code` is what the statement runs, and `params` what it binds for that.
    fn copy_ahead_of(
        &mut self,
        stm: StmId,
        reader: Reader<'_>,
        params: &[VarId],
        code: &[StmId],
        stms: &mut Vec<StmId>,
    ) {
        let function = self.original;
        let mut readers: BTreeMap<Access, Vec<StmId>> = BTreeMap::new();
        let mut own: FxHashSet<_> = params.iter().copied().collect();
        let mut pending = code.to_vec();
        while let Some(stm) = pending.pop() {
            own.extend(function.pattern(stm).iter().copied().chain(function.inner_binders(stm)));
            if function[stm].has_attribute(contraction::ATTRIBUTE) {
                // Tiles read a matrix whichever way it lies.
                continue;
            }
            if let Op::Seg(seg) = &function[stm].op {
                let uses = match reader {
                    Reader::Kernel(_) if seg.level == Level::Block => {
                        crate::accesses::of_rows(function, stm, seg)
                    }
                    _ => crate::accesses::of(function, stm),
                };
                for access in
                    agreed(function, uses).filter(|&(matrix, _)| !self.copied.contains(&(stm, matrix)))
                {
                    readers.entry(access).or_default().push(stm);
                }
            } else {
                pending
                    .extend(function.host_bodies(stm).into_iter().flat_map(|nested| &function[nested].stms));
            }
        }
        for (access @ (matrix, _), kernels) in readers {
            if own.contains(&matrix) || self.is_contiguous(access) {
                continue;
            }
            let new = self.new.get_or_insert_with(|| function.clone());
            let mut emitter = Emitter { function: new, stms, origin: function.origin(stm) };
            let Some(is_readable) = emitter.is_readable(matrix, &self.definitions) else { continue };
            let copy = emitter.copy_if_it_pays(access, reader, is_readable);
            for kernel in kernels {
                new.substitute(kernel, &|var| (var == matrix).then_some(copy));
                self.copied.insert((kernel, matrix));
            }
        }
    }

    /// Whether neighbours along an axis are neighbours in memory. An array of unknown origin counts as row-major.
    fn is_contiguous(&self, (mut array, mut axis): Access) -> bool {
        loop {
            (array, axis) = match self.definitions.get(&array) {
                Some(Op::Rearrange { array, order }) => (*array, order[axis]),
                Some(Op::Index { array, slice }) => {
                    let mut ranges =
                        slice.iter().enumerate().filter(|(_, dim)| matches!(dim, DimIndex::Range { .. }));
                    match ranges.nth(axis) {
                        Some((axis, DimIndex::Range { stride, .. })) if *stride == 1i64.into() => {
                            (*array, axis)
                        }
                        _ => return false,
                    }
                }
                Some(Op::Reshape { array, kind }) if kind.is_coercion() => (*array, axis),
                Some(
                    Op::Atom(Operand::Var(array))
                    | Op::Opaque(Operand::Var(array))
                    | Op::Update { array, .. },
                ) => (*array, axis),
                Some(Op::Manifest { order, .. }) => return order.last() == Some(&axis),
                _ => return axis + 1 == self.original.ty(array).shape().len(),
            };
        }
    }
}

/// The matrices that a kernel reads along one and the same axis in all its uses of them.
fn agreed(function: &Function, uses: Vec<(VarId, Option<usize>)>) -> impl Iterator<Item = Access> {
    let mut axes: BTreeMap<VarId, Option<usize>> = BTreeMap::new();
    for (array, axis) in uses {
        if function.ty(array).shape().len() == 2 {
            let known = axes.entry(array).or_insert(axis);
            *known = known.filter(|&known| Some(known) == axis);
        }
    }
    axes.into_iter().filter_map(|(matrix, axis)| Some((matrix, axis?)))
}

impl Emitter<'_> {
    /// Whether all of an array is inside its buffer, unless that cannot be told. A view costs nothing, so it may have
    /// been made ahead of the check or branch that guards its use.
    fn is_readable(&mut self, mut array: VarId, definitions: &FxHashMap<VarId, &Op>) -> Option<Operand> {
        let mut all = true.into();
        loop {
            array = match definitions.get(&array) {
                Some(Op::Index { array: source, slice }) => {
                    for (&dim, size) in slice.iter().zip(self.function.ty(*source).shape().to_vec()) {
                        let ends = self.ends(dim).map(|end| (end, size));
                        all = self.and_all(all, Operator::ULt, &ends);
                    }
                    *source
                }
                Some(Op::Reshape { array: source, kind }) => {
                    let [old, new] = [*source, array].map(|var| self.function.ty(var).shape().to_vec());
                    let same = match kind.is_coercion() {
                        true => old.into_iter().zip(new).collect(),
                        false => vec![(self.volume(&old), self.volume(&new))],
                    };
                    all = self.and_all(all, Operator::Eq, &same);
                    *source
                }
                Some(
                    Op::Rearrange { array: source, .. }
                    | Op::Trace { value: Operand::Var(source), .. }
                    | Op::Atom(Operand::Var(source))
                    | Op::Opaque(Operand::Var(source)),
                ) => *source,
                Some(Op::FlatIndex { .. }) => return None,
                _ => return Some(all),
            };
        }
    }

    /// The first and the last position that a slice takes from a dimension.
    fn ends(&mut self, dim: DimIndex) -> [Operand; 2] {
        match dim {
            DimIndex::Fix(index) => [index, index],
            DimIndex::Range { start, count, stride } => {
                let steps = self.binary(Operator::SubNoWrap, count, 1i64.into());
                let distance = self.binary(Operator::MulNoWrap, steps, stride);
                [start, self.binary(Operator::AddNoWrap, start, distance)]
            }
        }
    }

    fn copy_if_it_pays(&mut self, (matrix, axis): Access, reader: Reader<'_>, is_readable: Operand) -> VarId {
        let ty = self.function.ty(matrix).clone();
        let (count, side) =
            (self.volume(ty.shape()), self.binary(Operator::SMin, ty.shape()[0], ty.shape()[1]));
        let mut bounds = vec![
            (LEAST_ELEMENTS.into(), count),
            (count, (MOST_BYTES / ty.element().bytes() as i64).into()),
            (SHORTEST_SIDE.into(), side),
        ];
        match reader {
            Reader::Loop(LoopForm::For(trips)) => {
                let fewest = Scalar::from_bits(self.function.type_of(trips).element(), FEWEST_TRIPS as u64);
                bounds.push((fewest.into(), trips));
            }
            Reader::Loop(_) => {}
            Reader::Kernel(seg) if seg.level == Level::Block => {
                let (blocks, rows) = (self.volume(&seg.dims()), ty.shape()[1 - axis]);
                bounds.extend([(LEAST_FOR_BLOCKS.into(), count), (rows, blocks)]);
            }
            Reader::Kernel(seg) => {
                let (dims, points) = (seg.dims(), self.volume(&seg.dims()));
                bounds.extend([(LEAST_POINTS.into(), points), (count, points)]);
                bounds.extend(dims.last().map(|&length| (SHORTEST_SEGMENT.into(), length)));
            }
        }
        let pays = self.and_all(is_readable, Operator::SLe, &bounds);

        let [copy, chosen] = [(); 2].map(|()| self.function.add_var_like(matrix, "_laid_out", ty.clone()));
        let transpose = self.statement(copy, Op::Manifest { array: matrix, order: vec![1 - axis, axis] });
        let [body, default] = [(vec![transpose], copy), (Vec::new(), matrix)].map(|(stms, result)| {
            self.function.add_body(Body { params: Vec::new(), stms, results: vec![result.into()] })
        });
        let cases = vec![Case { patterns: vec![Some(true.into())], body }];
        let choice = self
            .statement(chosen, Op::Match { kind: MatchKind::Normal, scrutinees: vec![pays], cases, default });
        self.stms.push(choice);
        chosen
    }
}
