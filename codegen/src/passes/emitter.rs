//! Adds statements that work out sizes to a function of the program.

use syncut_ir::{Function, Name, Op, Operand, Operator, Origin, ScalarOp, Stm, StmId, VarId};

pub(super) struct Emitter<'a> {
    pub function: &'a mut Function,
    pub stms: &'a mut Vec<StmId>,
    pub origin: &'a Origin,
}

impl Emitter<'_> {
    pub fn statement(&mut self, var: VarId, op: Op) -> StmId {
        self.function.add_stm(Stm::new([var], op), self.origin.clone())
    }

    pub fn binary(&mut self, operator: Operator, a: Operand, b: Operand) -> Operand {
        let op = ScalarOp::new(operator, self.function.type_of(a).element())
            .expect("the operator takes its operands");
        let var = self
            .function
            .add_var(Name { base: operator.stem().into(), number: None }, op.result_type().into());
        let stm = self.statement(var, Op::Scalar { op, args: [a, b].into() });
        self.stms.push(stm);
        var.into()
    }

    /// Whether `all` holds, and a comparison does for each pair.
    pub fn and_all(
        &mut self,
        mut all: Operand,
        comparison: Operator,
        pairs: &[(Operand, Operand)],
    ) -> Operand {
        for &(left, right) in pairs {
            let holds = self.binary(comparison, left, right);
            all = self.binary(Operator::LogAnd, all, holds);
        }
        all
    }

    pub fn volume(&mut self, shape: &[Operand]) -> Operand {
        let mut volume = 1i64.into();
        for &size in shape {
            let size = self.binary(Operator::SMax, size, 0i64.into());
            volume = self.binary(Operator::MulNoWrap, volume, size);
        }
        volume
    }
}
