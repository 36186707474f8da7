//! Checks the types of operands and results.

use syncut_ir::PrimType;

use super::{Checked, InvalidPlan, in_setup, within};
use crate::plan::{
    Atom, Call, DeviceOp, Func, HostOp, Instr, Kernel, MessageId, Nesting, Plan, Reg, RegType, Region,
    RegionOp, Schedule, Space, slot, walk,
};

pub(super) fn check(plan: &Plan) -> Result<(), InvalidPlan> {
    let types = Types(plan);
    in_setup(types.code(&plan.setup, |op| types.host_op(op)))?;
    for (id, func) in plan.host_funcs.iter() {
        within("host", slot(id), types.code(&func.body, |op| types.host_op(op)))?;
    }
    for (id, func) in plan.device_funcs.iter() {
        within("device", slot(id), types.code(&func.body, |op| types.device_op(op)))?;
    }
    for (id, kernel) in plan.kernels.iter() {
        within("kernel", slot(id), types.kernel(kernel))?;
    }
    for (id, region) in plan.regions.iter() {
        within("region", slot(id), types.code(&region.body, |op| types.region_op(region, op)))?;
    }
    Ok(())
}

struct Types<'a>(&'a Plan);

impl Types<'_> {
    fn is(&self, atom: impl Into<Atom>, wanted: RegType) -> Checked {
        let atom = atom.into();
        match self.0.type_of(atom) {
            found if found == wanted => Ok(()),
            found => Err(format!("`{atom}` has type {found}, where {wanted} is needed")),
        }
    }

    fn scalar(&self, atom: impl Into<Atom>, wanted: PrimType) -> Checked {
        self.is(atom, RegType::Scalar(wanted))
    }

    fn sizes(&self, atoms: &[Atom]) -> Checked {
        atoms.iter().try_for_each(|&atom| self.scalar(atom, PrimType::I64))
    }

    fn buffer(&self, reg: Reg) -> Checked {
        self.is(reg, RegType::Buffer(self.0.registers[reg].element()))
    }

    /// `value` is, or is to be, the element at a position of a buffer.
    fn element(&self, buffer: Reg, position: Atom, value: impl Into<Atom>) -> Checked {
        self.buffer(buffer)?;
        self.sizes(&[position])?;
        self.scalar(value, self.0.registers[buffer].element())
    }

    /// Each value can go into its register.
    fn moves(&self, regs: &[Reg], values: &[Atom]) -> Checked {
        if regs.len() != values.len() {
            return Err(format!("{} values are given to {} registers", values.len(), regs.len()));
        }
        regs.iter().zip(values).try_for_each(|(&reg, &value)| self.is(value, self.0.registers[reg]))
    }

    fn message(&self, message: MessageId, values: &[Atom]) -> Checked {
        let types = &self.0.messages[message].types;
        if types.len() != values.len() {
            return Err(format!("a message with {} values is given {}", types.len(), values.len()));
        }
        values.iter().zip(types).try_for_each(|(&value, &ty)| self.scalar(value, ty))
    }

    fn call<Op>(&self, call: &Call<Op>, callee: &Func<Op>) -> Checked {
        self.moves(&callee.params, &call.args)?;
        self.moves(&call.results, &callee.results)
    }

    fn code<Op: Nesting>(&self, code: &[Instr<Op>], check_op: impl Fn(&Op) -> Checked) -> Checked {
        for instr in walk(code) {
            match instr {
                Instr::Compute { dst, op, args } => {
                    for (position, &arg) in args[..op.arity()].iter().enumerate() {
                        self.scalar(arg, op.operand_type(position))?;
                    }
                    self.scalar(*dst, op.result_type())?;
                }
                Instr::Set { dst, src } => self.moves(&[*dst], &[*src])?,
                Instr::If { arms, .. } => {
                    for &(condition, _) in arms {
                        self.scalar(condition, PrimType::Bool)?;
                    }
                }
                Instr::For { index, count, .. } => self.moves(&[*index], &[*count])?,
                Instr::While { condition, .. } => self.scalar(*condition, PrimType::Bool)?,
                Instr::Check { condition, message, values } => {
                    self.scalar(*condition, PrimType::Bool)?;
                    self.message(*message, values)?;
                }
                Instr::Op(op) => check_op(op)?,
            }
        }
        Ok(())
    }

    fn host_op(&self, op: &HostOp) -> Checked {
        match op {
            HostOp::Alloc { dst, shape, over, .. } => {
                over.iter().try_for_each(|input| {
                    self.is(input.buffer, self.0.registers[*dst]).and(self.sizes(&[input.offset]))
                })?;
                self.buffer(*dst).and(self.sizes(shape))
            }
            HostOp::Literal { dst, literal } => {
                self.is(*dst, RegType::Buffer(self.0.literals[*literal].element))
            }
            HostOp::Release(reg) => self.buffer(*reg),
            HostOp::Fetch { reads, .. } => {
                reads.iter().try_for_each(|read| self.element(read.buffer, read.position, read.dst))
            }
            HostOp::Trace { message, value, .. } => self.message(*message, &[*value]),
            HostOp::TraceArray { buffer, position, shape, .. } => {
                self.buffer(*buffer).and(self.sizes(&[*position])).and(self.sizes(shape))
            }
            HostOp::Call(call) => self.call(call, &self.0.host_funcs[call.func]),
            HostOp::Await(_) | HostOp::Launch { .. } | HostOp::Region { .. } | HostOp::Foresee(_) => Ok(()),
        }
    }

    fn device_op(&self, op: &DeviceOp) -> Checked {
        match *op {
            DeviceOp::Load { dst, buffer, position } => self.element(buffer, position, dst),
            DeviceOp::Store { buffer, position, value } => self.element(buffer, position, value),
            DeviceOp::Reserve {
                count: Atom::Reg(_), space: Space::Local | Space::Private { .. }, ..
            } => Err("an array in registers has a size that is not a constant".into()),
            DeviceOp::Reserve { dst, count, .. } => self.buffer(dst).and(self.sizes(&[count])),
            DeviceOp::Atomic { op, buffer, position, value } => {
                self.element(buffer, position, value).and(self.scalar(value, op.ty()))
            }
            DeviceOp::Exchange { buffer, position, value, operands, new, .. } => self
                .element(buffer, position, value)
                .and(self.moves(&operands, &[value, new]))
                .and(self.moves(&operands, &[new, value])),
            DeviceOp::Locked { key, .. } => self.sizes(&[key]),
            DeviceOp::Trace { message, value } => self.message(message, &[value]),
            DeviceOp::Call(ref call) => self.call(call, &self.0.device_funcs[call.func]),
            DeviceOp::ParallelFor { index, count, .. } => self.sizes(&[index.into(), count]),
            DeviceOp::Scan(ref scan) => {
                let elements =
                    scan.arrays.iter().map(|&array| RegType::Scalar(self.0.registers[array].element()));
                if !elements.eq(scan.left.iter().map(|&operand| self.0.registers[operand])) {
                    return Err("a scan's operands are not its arrays' elements".into());
                }
                scan.arrays.iter().try_for_each(|&array| self.buffer(array))?;
                self.sizes(&[scan.count, scan.length])?;
                self.moves(&scan.left, &scan.operator.results)
                    .and(self.moves(&scan.right, &scan.operator.results))
            }
            DeviceOp::Barrier => Ok(()),
        }
    }

    fn kernel(&self, kernel: &Kernel) -> Checked {
        self.sizes(&[kernel.thread_bytes, kernel.block_bytes])?;
        match &kernel.schedule {
            Schedule::Threads { index, count, .. } => self.sizes(&[(*index).into(), *count])?,
            Schedule::Blocks { index, count, threads, .. } => {
                self.sizes(&[(*index).into(), *count, *threads])?
            }
            Schedule::Reduce(parts) | Schedule::Scan(parts) => {
                self.sizes(&[parts.segments, parts.length])?;
                self.moves(&parts.right, &parts.element.results)?;
                for values in [&parts.neutral, &parts.element.results, &parts.operator.results] {
                    self.moves(&parts.left, values)?;
                }
            }
        }
        kernel.schedule.blocks().into_iter().try_for_each(|code| self.code(code, |op| self.device_op(op)))
    }

    fn region_op(&self, region: &Region, op: &RegionOp) -> Checked {
        match *op {
            RegionOp::Load { dst, buffer, position } => self.element(buffer, position, dst),
            RegionOp::Alloc(_, ref made) => made.iter().try_for_each(|&id| {
                self.buffer(region.allocations[id].dst).and(self.sizes(&region.allocations[id].shape))
            }),
            _ => Ok(()),
        }
    }
}
