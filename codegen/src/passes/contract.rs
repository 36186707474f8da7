//! Fuses each product of floats into the sums that follow it, as a `mad`, which a card rounds only once.
//!
//! A CUDA compiler would do that by itself, but to other products in each build of a kernel, and so give other bits. Code
//! that has moved from the host is left as it is. So is a product that has other uses than sums, as under NVRTC: with
//! `y = a * b`, a fused `y - floor y` could be negative.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{Operator, PrimType, ScalarOp, descend};

use crate::plan::{Atom, Block, DeviceOp, Instr, Plan, Reg, RegType, walk};

pub(super) fn run(plan: &mut Plan) {
    let Plan { kernels, device_funcs, registers, .. } = plan;
    let of_kernels =
        kernels.values_mut().filter(|kernel| !kernel.exact).flat_map(|kernel| kernel.schedule.blocks_mut());
    let of_funcs = device_funcs.values_mut().filter(|func| !func.is_exact).map(|func| &mut func.body);
    for code in of_kernels.chain(of_funcs) {
        let rounded = rounded(code);
        contract(code, &rounded, &mut |ty| registers.alloc(RegType::Scalar(ty)));
    }
    super::dead_code::run(plan);
}

/// The registers whose values are needed for anything but sums.
fn rounded(code: &Block<DeviceOp>) -> FxHashSet<Reg> {
    let mut needed = FxHashSet::default();
    for instr in Vec::from_iter(walk(code)).into_iter().rev() {
        let is_needed = match instr {
            Instr::Compute { op, .. } if matches!(op.operator(), Operator::FAdd | Operator::FSub) => false,
            Instr::Compute { op, dst, .. } if op.operator() == Operator::Neg => needed.contains(dst),
            Instr::Set { dst, .. } => needed.contains(dst),
            _ => true,
        };
        needed.extend(instr.reads().filter(|_| is_needed));
    }
    needed
}

/// The registers that hold a product.
#[derive(Default)]
struct Products {
    held: FxHashMap<Reg, Product>,
    /// Those of which each register is a factor.
    users: FxHashMap<Reg, Vec<Reg>>,
}

#[derive(Clone, Copy)]
struct Product {
    factors: [Atom; 2],
    is_negated: bool,
}

impl Products {
    fn get(&self, atom: Atom, negates: bool) -> Option<Product> {
        let product = *self.held.get(&atom.reg()?)?;
        Some(Product { is_negated: product.is_negated != negates, ..product })
    }

    fn set(&mut self, dst: Reg, product: Option<Product>) {
        for stale in self.users.remove(&dst).into_iter().flatten().chain([dst]) {
            self.held.remove(&stale);
        }
        if let Some(product) = product.filter(|product| !product.factors.contains(&dst.into())) {
            self.held.insert(dst, product);
            for factor in product.factors.into_iter().filter_map(Atom::reg) {
                self.users.entry(factor).or_default().push(dst);
            }
        }
    }

    /// The product that an instruction gives.
    fn made_by(&self, instr: &Instr<DeviceOp>) -> Option<Product> {
        match *instr {
            Instr::Set { src, .. } => self.get(src, false),
            Instr::Compute { op, args: [a, b, _], .. } => match op.operator() {
                Operator::FMul if op.ty() != PrimType::F16 => {
                    Some(Product { factors: [a, b], is_negated: false })
                }
                Operator::Neg => self.get(a, true),
                _ => None,
            },
            _ => None,
        }
    }
}

/// A product from outside a loop or a branch would only hold two registers in place of one, so each block starts afresh.
fn contract(
    block: &mut Block<DeviceOp>,
    rounded: &FxHashSet<Reg>,
    new_reg: &mut impl FnMut(PrimType) -> Reg,
) {
    let mut products = Products::default();
    for mut instr in std::mem::take(block) {
        if let Instr::Compute { op, args, .. } = &mut instr
            && matches!(op.operator(), Operator::FAdd | Operator::FSub)
        {
            let (ty, subtracts, [left, right, unused]) = (op.ty(), op.operator() == Operator::FSub, *args);
            let of = |operator| ScalarOp::new(operator, ty).expect("it takes floats");
            let mut negated_if = |atom: Atom, negates: bool| {
                let dst = if negates { new_reg(ty) } else { return atom };
                block.push(Instr::Compute { dst, op: of(Operator::Neg), args: [atom, unused, unused] });
                dst.into()
            };
            let first = products.get(left, false).map(|product| (product, right, subtracts));
            let second = products.get(right, subtracts).map(|product| (product, left, false));
            if let Some((Product { factors: [a, b], is_negated }, rest, negates)) = first.or(second) {
                (*op, *args) = (of(Operator::Mad), [negated_if(a, is_negated), b, negated_if(rest, negates)]);
            }
        }
        for nested in instr.blocks_mut() {
            descend(|| contract(nested, rounded, new_reg));
        }
        let product = products.made_by(&instr);
        for dst in instr.tree().flat_map(Instr::writes) {
            products.set(dst, product.filter(|_| !rounded.contains(&dst)));
        }
        block.push(instr);
    }
}
