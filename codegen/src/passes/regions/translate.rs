//! Rewrites host code as the code of a region, with no barriers yet: reads become loads, launches become phases, and
//! calls are inlined.

use la_arena::Arena;
use syncut_ir::{Operator, Origin, PrimType, ScalarOp, descend};

use crate::plan::{
    Allocation, Atom, Block, Checkpoint, Dynamism, HostOp, Instr, Kernel, KernelId, LoopId, Phase, Plan, Reg,
    RegType, Region, RegionOp, ops,
};

/// The region, and the instructions that give it its constant arrays. One that `recurses` gets no code of its own.
pub(super) fn region(
    plan: &mut Plan,
    host: &[Instr<HostOp>],
    origin: Origin,
    recurses: bool,
) -> (Block<HostOp>, Region) {
    let (loops, body, literals, inputs, outputs, released, groups) = Default::default();
    let (allocations, phases, checkpoints, stencils) = Default::default();
    let (blocks, dynamism) =
        (plan.like(Atom::ZERO), if recurses { Dynamism::ForRecursion } else { Dynamism::Never });
    let mut region = Region {
        origin,
        is_one_loop: false,
        loops,
        body,
        dynamism,
        literals,
        inputs,
        outputs,
        released,
        blocks,
        allocations,
        phases,
        checkpoints,
        stencils,
        groups,
    };
    let mut registers = std::mem::take(&mut plan.registers);
    let code = plan.callees(host).into_iter().map(|func| &plan.host_funcs[func].body[..]).chain([host]);
    for op in code.flat_map(ops) {
        if let HostOp::Literal { dst, literal } = *op
            && region.literals.iter().all(|known| known.0 != literal)
        {
            region.literals.push((literal, registers.alloc(registers[dst])));
        }
    }
    let mut translator = Translator { plan, registers, region };
    translator.region.body = translator.block(if recurses { &[] } else { host });
    let Translator { registers, region, .. } = translator;
    plan.registers = registers;
    (
        region.literals.iter().map(|&(literal, dst)| Instr::Op(HostOp::Literal { dst, literal })).collect(),
        region,
    )
}

struct Translator<'a> {
    plan: &'a Plan,
    registers: Arena<RegType>,
    region: Region,
}

impl Translator<'_> {
    fn block(&mut self, code: &[Instr<HostOp>]) -> Block<RegionOp> {
        let mut out = Block::new();
        self.append(code, &mut out);
        out
    }

    fn append(&mut self, code: &[Instr<HostOp>], out: &mut Block<RegionOp>) {
        for instr in code {
            descend(|| self.instr(instr, out));
        }
    }

    fn loop_body(&mut self, id: LoopId, code: &[Instr<HostOp>]) -> Block<RegionOp> {
        let mut out = Block::new();
        if !code.iter().all(Instr::is_scalar) {
            self.region.loops.push(id);
            out.push(Instr::Op(RegionOp::Pause(self.region.checkpoints.alloc(Checkpoint::default()))));
        }
        self.append(code, &mut out);
        out
    }

    fn instr(&mut self, instr: &Instr<HostOp>, out: &mut Block<RegionOp>) {
        out.push(match *instr {
            Instr::Compute { dst, op, args } => Instr::Compute { dst, op, args },
            Instr::Set { dst, src } => Instr::Set { dst, src },
            Instr::Check { condition, message, ref values } => {
                Instr::Check { condition, message, values: values.clone() }
            }
            Instr::If { ref arms, ref otherwise } => {
                let arms = arms.iter().map(|(condition, arm)| (*condition, self.block(arm))).collect();
                Instr::If { arms, otherwise: self.block(otherwise) }
            }
            Instr::For { id, index, count, ref body } => {
                Instr::For { id, index, count, body: self.loop_body(id, body) }
            }
            Instr::While { id, condition, ref body } => {
                Instr::While { id, condition, body: self.loop_body(id, body) }
            }
            Instr::Op(ref op) => return self.op(op, out),
        });
    }

    fn op(&mut self, op: &HostOp, out: &mut Block<RegionOp>) {
        let set = |(&dst, &src): (&Reg, &Atom)| Instr::Set { dst, src };
        match *op {
            HostOp::Alloc { dst, ref shape, unspecified, .. } => {
                self.allocate(dst, shape.clone(), unspecified, out)
            }
            HostOp::Literal { dst, literal } => {
                let tables = self.region.literals.iter().filter(|own| own.0 == literal);
                out.extend(tables.map(|own| Instr::Set { dst, src: own.1.into() }));
            }
            HostOp::Fetch { ref reads, .. } => {
                for read in reads {
                    out.push(Instr::Op(RegionOp::Load {
                        dst: read.dst,
                        buffer: read.buffer,
                        position: read.position,
                    }));
                }
            }
            HostOp::Launch { kernel, .. } => self.phase(kernel, out),
            HostOp::Call(ref call) => {
                debug_assert!(call.recursion.is_none());
                let callee = &self.plan.host_funcs[call.func];
                out.extend(callee.params.iter().zip(&call.args).map(set));
                self.append(&callee.body, out);
                out.extend(call.results.iter().zip(&callee.results).map(set));
            }
            HostOp::Await(_) | HostOp::Release(_) | HostOp::Foresee(_) => {}
            HostOp::Trace { .. } | HostOp::TraceArray { .. } | HostOp::Region { .. } => {
                unreachable!("a region holds only host code that the device can run")
            }
        }
    }

    fn allocate(&mut self, dst: Reg, shape: Vec<Atom>, unspecified: bool, out: &mut Block<RegionOp>) {
        let id = self.region.allocations.alloc(Allocation::new(dst, shape, unspecified));
        match out.last_mut() {
            Some(Instr::Op(RegionOp::Alloc(_, made))) => made.push(id),
            _ => out.push(Instr::Op(RegionOp::Alloc(
                self.region.checkpoints.alloc(Checkpoint::default()),
                vec![id],
            ))),
        }
    }

    fn compute(&mut self, operator: Operator, args: [Atom; 3], out: &mut Block<RegionOp>) -> Atom {
        let op = ScalarOp::new(operator, PrimType::I64).expect("the operator takes sizes");
        let dst = self.registers.alloc(RegType::Scalar(op.result_type()));
        out.push(Instr::Compute { dst, op, args });
        dst.into()
    }

    fn room(&mut self, bytes: Vec<Atom>, out: &mut Block<RegionOp>) -> Reg {
        let dst = self.registers.alloc(RegType::Buffer(PrimType::I8));
        self.allocate(dst, bytes, true, out);
        dst
    }

    fn phase(&mut self, kernel: KernelId, out: &mut Block<RegionOp>) {
        let own @ &Kernel { thread_bytes, block_bytes, may_spill, .. } = &self.plan.kernels[kernel];
        let blocks = self.region.blocks.into();
        let spill = may_spill.then(|| {
            let available = Atom::index(self.plan.target.shared_bytes);
            let spills = self.compute(Operator::SLt, [available, block_bytes, Atom::ZERO], out);
            let bytes = self.compute(Operator::Select, [spills, block_bytes, Atom::ZERO], out);
            self.room(vec![bytes, blocks], out)
        });
        let scratch = (thread_bytes != Atom::ZERO).then(|| {
            let mut holders =
                self.compute(Operator::Mul, [blocks, Atom::index(Region::THREADS), Atom::ZERO], out);
            if let Some([a, b]) = own.scratch_users() {
                let users = self.compute(Operator::Mul, [a, b, Atom::ZERO], out);
                holders = self.compute(Operator::SMin, [holders, users, Atom::ZERO], out);
            }
            self.room(vec![thread_bytes, holders], out)
        });
        let phase = Phase { scratch, spill, ..Phase::new(kernel) };
        out.push(Instr::Op(RegionOp::Run(self.region.phases.alloc(phase))));
    }
}
