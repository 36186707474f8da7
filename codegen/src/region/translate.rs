//! Rewrites host code as the steps of a region, with no barriers yet.

use la_arena::Arena;
use syncut_ir::{Operator, Origin, PrimType, ScalarOp, descend};

use crate::plan::{
    Atom, Block, Exit, Instr, Kernel, KernelId, Phase, Plan, Reg, RegType, Region, Sharing, Site, Step,
};

/// The region, and the instructions that give it its constant arrays.
pub(super) fn region(plan: &mut Plan, host: &[Instr], origin: Origin) -> (Block, Region) {
    let mut registers = std::mem::take(&mut plan.registers);
    let region = Region {
        origin,
        is_one_loop: false,
        loops: Vec::new(),
        steps: Vec::new(),
        inputs: Vec::new(),
        outputs: Vec::new(),
        released: Vec::new(),
        blocks: registers.alloc(RegType::Scalar(PrimType::I64)),
        sites: Arena::new(),
        phases: Arena::new(),
        exits: Arena::new(),
    };
    let mut translator = Translator { plan, registers, region, literals: Block::new() };
    translator.region.steps = translator.block(host);
    let Translator { registers, region, literals, .. } = translator;
    plan.registers = registers;
    (literals, region)
}

struct Translator<'a> {
    plan: &'a Plan,
    registers: Arena<RegType>,
    region: Region,
    literals: Block,
}

fn is_scalar(instr: &Instr) -> bool {
    matches!(
        instr,
        Instr::Compute { .. }
            | Instr::Set { .. }
            | Instr::Check { .. }
            | Instr::If { .. }
            | Instr::For { .. }
            | Instr::While { .. }
    )
}

impl Translator<'_> {
    fn block(&mut self, code: &[Instr]) -> Vec<Step> {
        let mut steps = Vec::new();
        self.append(code, &mut steps);
        steps
    }

    fn append(&mut self, code: &[Instr], steps: &mut Vec<Step>) {
        descend(|| code.iter().for_each(|instr| self.instr(instr, steps)));
    }

    fn loop_body(&mut self, code: &[Instr], origin: &Origin) -> Vec<Step> {
        self.region.loops.push(origin.clone());
        let mut steps = vec![Step::Pause(self.region.exits.alloc(Exit::default()))];
        self.append(code, &mut steps);
        steps
    }

    fn instr(&mut self, instr: &Instr, steps: &mut Vec<Step>) {
        if !Instr::any(std::slice::from_ref(instr), |inner| !is_scalar(inner)) {
            return steps.push(Step::Scalar(instr.clone()));
        }
        let set = |(&dst, src): (&Reg, Atom)| Step::Scalar(Instr::Set { dst, src });
        match instr {
            Instr::If { arms, otherwise } => {
                let arms = arms.iter().map(|(condition, arm)| (*condition, self.block(arm))).collect();
                steps.push(Step::If { arms, otherwise: self.block(otherwise) });
            }
            &Instr::For { index, count, ref body, ref origin } => {
                steps.push(Step::For { index, count, body: self.loop_body(body, origin) });
            }
            &Instr::While { condition, ref body, ref origin } => {
                steps.push(Step::While { condition, body: self.loop_body(body, origin) });
            }
            &Instr::Alloc { dst, ref shape, unspecified } => {
                self.claim(dst, shape.clone(), unspecified, steps)
            }
            &Instr::Literal { dst, literal } => {
                let table = self.registers.alloc(self.registers[dst]);
                self.literals.push(Instr::Literal { dst: table, literal });
                steps.push(set((&dst, table.into())));
            }
            Instr::Fetch(reads) => steps.extend(reads.iter().map(|read| {
                Step::Scalar(Instr::Load { dst: read.dst, buffer: read.buffer, position: read.position })
            })),
            Instr::Launch(kernel) => self.phase(*kernel, steps),
            Instr::Call { routine, args, results } => {
                let routine = &self.plan.routines[*routine];
                steps.extend(routine.params.iter().zip(args.iter().copied()).map(set));
                self.append(&routine.body, steps);
                steps.extend(results.iter().zip(routine.results.iter().copied()).map(set));
            }
            Instr::Await | Instr::Release(_) => {}
            _ => unreachable!("a region holds only host code that the device can run"),
        }
    }

    fn claim(&mut self, dst: Reg, shape: Vec<Atom>, unspecified: bool, steps: &mut Vec<Step>) {
        let site = Site { dst, shape, unspecified, rivals: Vec::new(), is_replicated: false };
        let site = self.region.sites.alloc(site);
        match steps.last_mut() {
            Some(Step::Claim(_, sites)) => sites.push(site),
            _ => steps.push(Step::Claim(self.region.exits.alloc(Exit::default()), vec![site])),
        }
    }

    fn compute(&mut self, operator: Operator, args: [Atom; 3], steps: &mut Vec<Step>) -> Atom {
        let op = ScalarOp::new(operator, PrimType::I64).expect("the operator takes sizes");
        let dst = self.registers.alloc(RegType::Scalar(op.result_type()));
        steps.push(Step::Scalar(Instr::Compute { dst, op, args }));
        dst.into()
    }

    /// A buffer with this many bytes for each block.
    fn room(&mut self, mut bytes: Vec<Atom>, steps: &mut Vec<Step>) -> Reg {
        let dst = self.registers.alloc(RegType::Buffer(PrimType::I8));
        bytes.push(self.region.blocks.into());
        self.claim(dst, bytes, true, steps);
        dst
    }

    fn phase(&mut self, kernel: KernelId, steps: &mut Vec<Step>) {
        let Kernel { thread_bytes, block_bytes, may_spill, .. } = self.plan.kernels[kernel];
        let spill = may_spill.then(|| {
            let spills = self.compute(
                Operator::SLt,
                [Atom::index(Kernel::SHARED_BYTES), block_bytes, Atom::ZERO],
                steps,
            );
            let bytes = self.compute(Operator::Select, [spills, block_bytes, Atom::ZERO], steps);
            self.room(vec![bytes], steps)
        });
        let scratch = (thread_bytes != Atom::ZERO)
            .then(|| self.room(vec![thread_bytes, Atom::index(Region::THREADS)], steps));
        steps.push(Step::Run(self.region.phases.alloc(Phase {
            kernel,
            sharing: Sharing::Divided,
            is_independent: true,
            scratch,
            spill,
        })));
    }
}
