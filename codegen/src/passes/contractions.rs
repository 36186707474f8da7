//! Gives each contraction a version that works on tiles, and that runs where the sizes suit those.
//!
//! Futhark's own tiling has lost what the kernel computes, but the version beside it still has the plain reduction. The new
//! version is a copy of that, and goes ahead of both.

use syncut_fusion::FEWEST_PRODUCTS;
use syncut_ir::{
    Attribute, Body, BodyId, Case, Function, MatchKind, Op, Operand, Operator, Program, ResultForm, Stm,
    StmId, VarId, descend,
};

use super::emitter::Emitter;
use crate::contraction::{ATTRIBUTE, Contraction};

/// With less than either of these, or too few products, most of a tile would be padding, or a loop would do better with its matrix in registers.
const SHORTEST_SIDE: i64 = 24;
const SHORTEST_SUM: i64 = 16;

pub(super) fn run(program: &Program) -> Program {
    program.map_functions(|_, original| {
        let mut new = None;
        in_body(original, original.body(), &mut new);
        new
    })
}

fn in_body(function: &Function, body: BodyId, new: &mut Option<Function>) {
    let mut stms = Vec::new();
    for &stm in &function[body].stms {
        let Some((plain, contraction, dims)) = candidate(function, stm) else {
            function
                .host_bodies(stm)
                .into_iter()
                .for_each(|nested| descend(|| in_body(function, nested, new)));
            stms.push(stm);
            continue;
        };
        let new = new.get_or_insert_with(|| function.clone());
        let (origin, pattern) = (function.origin(stm), function[stm].pattern.clone());
        let suits = suits(&mut Emitter { function: new, stms: &mut stms, origin }, &contraction, &dims);

        let own =
            Vec::from_iter(pattern.iter().map(|&var| new.add_var_like(var, "", function.ty(var).clone())));
        let results = own.iter().map(|&var| var.into()).collect();
        new[stm].pattern = own.into();
        let default = new.add_body(Body { params: Vec::new(), stms: vec![stm], results });
        let tiled = new.copy_of(plain.unwrap_or(default));
        mark(new, tiled);
        let cases = vec![Case { patterns: vec![Some(true.into())], body: tiled }];
        let choice = Op::Match { kind: MatchKind::Equivalent, scrutinees: vec![suits], cases, default };
        stms.push(new.add_stm(Stm::new(pattern, choice), origin.clone()));
    }
    if let Some(new) = new {
        new[body].stms = stms;
    }
}

/// A contraction with its dimensions, and with the version that holds it if the statement has Futhark's tiles too.
fn candidate(function: &Function, stm: StmId) -> Option<(Option<BodyId>, Contraction, Vec<Operand>)> {
    let of = |stm: StmId| match &function[stm].op {
        Op::Seg(seg) => Contraction::of(function, &function[stm]).map(|own| (own, seg.dims())),
        _ => None,
    };
    let has_tiles = |&stm: &StmId| {
        let is_tile = |form: &ResultForm| match form {
            ResultForm::Tile(dims) => dims.len() > 1,
            _ => matches!(form, ResultForm::RegisterTile(_)),
        };
        matches!(&function[stm].op, Op::Seg(seg) if function[seg.body].results.iter().any(|own| is_tile(&own.form)))
    };
    let (plain, (contraction, dims)) = match &function[stm].op {
        Op::Match { kind: MatchKind::Equivalent, cases, default, .. }
            if cases.iter().any(|case| function[case.body].stms.iter().any(has_tiles)) =>
        {
            (Some(*default), function[*default].stms.iter().find_map(|&stm| of(stm))?)
        }
        _ => (None, of(stm)?),
    };
    let is_inner = |var: VarId| function.statement_tree(stm).any(|own| function.pattern(own).contains(&var));
    let constant = |size: &Operand| if let Operand::Const(size) = size { Some(size.as_i64()) } else { None };
    let products = dims.iter().try_fold(1i64, |count, size| Some(count.saturating_mul(constant(size)?)));
    let sizes = function.pattern(stm).iter().flat_map(|&var| function.ty(var).shape()).chain(&dims);
    (!sizes.filter_map(|size| size.var()).any(is_inner)
        && products.is_none_or(|count| count >= FEWEST_PRODUCTS))
    .then_some((plain, contraction, dims))
}

fn suits(emitter: &mut Emitter<'_>, contraction: &Contraction, dims: &[Operand]) -> Operand {
    let [rows, columns] = contraction.sides(dims).map(|side| (SHORTEST_SIDE.into(), emitter.volume(side)));
    let bounds = [
        rows,
        columns,
        (SHORTEST_SUM.into(), dims[dims.len() - 1]),
        (FEWEST_PRODUCTS.into(), emitter.volume(dims)),
    ];
    emitter.and_all(true.into(), Operator::SLe, &bounds)
}

/// Marks a body's first contraction, and puts its factors in order.
fn mark(function: &mut Function, body: BodyId) {
    let mut stms = function[body].stms.iter();
    let (stm, own) = (stms.find_map(|&stm| Some((stm, Contraction::of(function, &function[stm])?))))
        .expect("it is a copy of a body that has one");
    function[stm].attributes = [Attribute(ATTRIBUTE.into())].into();
    if let Op::Scalar { args, .. } = &mut function[own.product].op {
        *args = own.factors.map(Operand::Var).into();
    }
}
