//! Holds a number for each point of a vector, in as many vector registers as its width needs.
//!
//! Narrow numbers fill only the start of a register. A truth value is a mask, which is as wide as the widest number.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I8X16};
use cranelift_codegen::ir::{Endianness, InstBuilder, MemFlags, Type, Value};
use syncut_codegen::plan::{Atom, Reg};
use syncut_ir::PrimType;

use super::Vectors;
use super::survey::Spread;
use crate::emit::CHECKED;
use crate::emit::registers::machine_type;

/// The widest vectors that Cranelift has.
pub(super) const VECTOR_BYTES: usize = 16;

/// The vector registers for one number of each point.
pub(super) type Parts = Vec<Value>;

#[derive(Clone)]
pub(super) struct Lanes {
    pub parts: Parts,
    /// The same as scalars, if it was made from those. Cranelift drops the form that nothing uses.
    pub scalars: Option<Vec<Value>>,
}

impl From<Parts> for Lanes {
    fn from(parts: Parts) -> Self {
        Self { parts, scalars: None }
    }
}

pub(super) fn vector_of(lane: Type) -> Type {
    lane.by(VECTOR_BYTES as u32 / lane.bytes()).expect("the lanes fill a vector")
}

fn integer(bytes: usize) -> Type {
    Type::int_with_byte_size(bytes as u16).expect("it is the size of a number")
}

impl Vectors<'_, '_> {
    pub(super) fn lane_type(&self, ty: PrimType) -> Type {
        if ty == PrimType::Bool { integer(self.survey.width) } else { machine_type(ty) }
    }

    pub(super) fn part_count(&self, lane: Type) -> usize {
        (self.survey.lanes() * lane.bytes() as usize).div_ceil(VECTOR_BYTES)
    }

    pub(super) fn type_of(&self, value: Value) -> Type {
        self.e.b.func.dfg.value_type(value)
    }

    pub(super) fn cast(&mut self, ty: Type, value: Value) -> Value {
        if self.type_of(value) == ty {
            return value;
        }
        self.e.b.ins().bitcast(ty, MemFlags::new().with_endianness(Endianness::Little), value)
    }

    /// A scalar in the form of a lane.
    fn as_lane(&mut self, ty: PrimType, scalar: Value) -> Value {
        if ty != PrimType::Bool {
            return scalar;
        }
        let wide = self.e.resize(self.lane_type(ty), scalar, false);
        self.e.b.ins().ineg(wide)
    }

    pub(super) fn splat(&mut self, ty: PrimType, scalar: Value) -> Parts {
        let (lane, scalar) = (self.lane_type(ty), self.as_lane(ty, scalar));
        vec![self.e.b.ins().splat(vector_of(lane), scalar); self.part_count(lane)]
    }

    pub(super) fn pack(&mut self, ty: PrimType, scalars: Vec<Value>) -> Lanes {
        let (vector, lanes) = (vector_of(self.lane_type(ty)), scalars.iter());
        let lanes = Vec::from_iter(lanes.map(|&scalar| self.as_lane(ty, scalar)));
        let parts = lanes.chunks(vector.lane_count() as usize).map(|lanes| {
            let first = self.e.b.ins().splat(vector, lanes[0]);
            (1..).zip(&lanes[1..]).fold(first, |part, (at, &lane)| self.e.b.ins().insertlane(part, lane, at))
        });
        Lanes { parts: parts.collect(), scalars: Some(scalars) }
    }

    pub(super) fn unpack(&mut self, ty: PrimType, parts: &[Value]) -> Vec<Value> {
        let each = self.type_of(parts[0]).lane_count() as usize;
        let scalar = |at| {
            let lane = self.e.b.ins().extractlane(parts[at / each], (at % each) as u8);
            if ty == PrimType::Bool { self.e.b.ins().icmp_imm(IntCC::NotEqual, lane, 0) } else { lane }
        };
        (0..self.survey.lanes()).map(scalar).collect()
    }

    /// How far each lane of a linear number is from the first.
    fn steps(&mut self, stride: Value) -> Vec<Value> {
        (0..self.survey.lanes()).map(|lane| self.e.b.ins().imul_imm(stride, lane as i64)).collect()
    }

    pub(super) fn get(&mut self, atom: Atom) -> Lanes {
        let ty = self.e.type_of(atom);
        if let (Atom::Reg(reg), Spread::Varying) = (atom, self.survey.spread(atom)) {
            return self.values.get(&reg).cloned().unwrap_or_else(|| {
                Lanes::from(Vec::from_iter(
                    self.variables(reg).into_iter().map(|part| self.e.b.use_var(part)),
                ))
            });
        }
        let first = self.first(atom);
        let firsts = self.splat(ty, first);
        let Some(stride) = self.stride(atom) else {
            return Lanes { parts: firsts, scalars: Some(vec![first; self.survey.lanes()]) };
        };
        let steps = self.steps(stride);
        let scalars = steps.iter().map(|&step| self.e.b.ins().iadd(first, step)).collect();
        let steps = self.pack(ty, steps).parts;
        Lanes { parts: self.zip(&firsts, &steps, |v, x, y| v.e.b.ins().iadd(x, y)), scalars: Some(scalars) }
    }

    pub(super) fn each_lane(&mut self, atom: Atom) -> Vec<Value> {
        let Lanes { parts, scalars } = self.get(atom);
        scalars.unwrap_or_else(|| self.unpack(self.e.type_of(atom), &parts))
    }

    fn variables(&mut self, reg: Reg) -> Vec<cranelift_frontend::Variable> {
        let lane = self.lane_type(self.e.type_of(reg));
        let count = self.part_count(lane);
        let declare = || (0..count).map(|_| self.e.b.declare_var(vector_of(lane))).collect();
        self.variables.entry(reg).or_insert_with(declare).clone()
    }

    /// Sets a varying register, in all lanes.
    pub(super) fn set(&mut self, reg: Reg, lanes: impl Into<Lanes>) {
        if !self.e.registers.is_mutable(reg) {
            self.values.insert(reg, lanes.into());
            return;
        }
        self.defined.insert(reg);
        for (variable, part) in self.variables(reg).into_iter().zip(lanes.into().parts) {
            self.e.b.def_var(variable, part);
        }
    }

    pub(super) fn map(&mut self, xs: &[Value], mut each: impl FnMut(&mut Self, Value) -> Value) -> Parts {
        xs.iter().map(|&x| each(self, x)).collect()
    }

    pub(super) fn zip(
        &mut self,
        xs: &[Value],
        ys: &[Value],
        mut each: impl FnMut(&mut Self, Value, Value) -> Value,
    ) -> Parts {
        xs.iter().zip(ys).map(|(&x, &y)| each(self, x, y)).collect()
    }

    /// The bytes at some positions of two vectors, one after the other.
    pub(super) fn shuffle(&mut self, ty: Type, pair: &[Value], position: impl Fn(usize) -> usize) -> Value {
        let [x, y] = [pair[0], pair[pair.len() - 1]].map(|part| self.cast(I8X16, part));
        let positions = (0..VECTOR_BYTES).map(|byte| position(byte) as u8).collect();
        let positions = self.e.b.func.dfg.immediates.push(positions);
        let bytes = self.e.b.ins().shuffle(x, y, positions);
        self.cast(ty, bytes)
    }

    /// Extends or truncates integers or masks.
    pub(super) fn resize(&mut self, lane: Type, mut parts: Parts, is_signed: bool) -> Parts {
        loop {
            let bytes = self.type_of(parts[0]).lane_type().bytes() as usize;
            parts = match bytes.cmp(&(lane.bytes() as usize)) {
                std::cmp::Ordering::Equal => return parts,
                std::cmp::Ordering::Greater => {
                    let (half, ty) = (bytes / 2, vector_of(integer(bytes / 2)));
                    let low_halves = |pair| self.shuffle(ty, pair, |at| at / half * bytes + at % half);
                    parts.chunks(2).map(low_halves).collect()
                }
                std::cmp::Ordering::Less => (0..self.part_count(integer(2 * bytes)))
                    .map(|at| match (is_signed, at % 2) {
                        (true, 0) => self.e.b.ins().swiden_low(parts[at / 2]),
                        (true, _) => self.e.b.ins().swiden_high(parts[at / 2]),
                        (false, 0) => self.e.b.ins().uwiden_low(parts[at / 2]),
                        (false, _) => self.e.b.ins().uwiden_high(parts[at / 2]),
                    })
                    .collect(),
            };
        }
    }

    /// The mask of the integers that are not zero.
    pub(super) fn nonzero(&mut self, parts: &[Value]) -> Parts {
        let masks = self.map(parts, |v, part| {
            let ty = v.type_of(part);
            let zero = v.e.b.ins().iconst(ty.lane_type(), 0);
            let zeros = v.e.b.ins().splat(ty, zero);
            v.e.b.ins().icmp(IntCC::NotEqual, part, zeros)
        });
        self.resize(self.lane_type(PrimType::Bool), masks, true)
    }

    /// A mask as integers that are zero or one.
    pub(super) fn as_numbers(&mut self, lane: Type, mask: Parts) -> Parts {
        let mask = self.resize(lane, mask, true);
        self.map(&mask, |v, part| v.e.b.ins().ineg(part))
    }

    pub(super) fn blend(&mut self, mask: &[Value], if_so: &[Value], if_not: &[Value]) -> Parts {
        let ty = self.type_of(if_so[0]);
        let mask = self.resize(ty.lane_type().as_int(), mask.into(), true);
        let blend = |at: usize| {
            let mask = self.cast(ty, mask[at]);
            self.e.b.ins().bitselect(mask, if_so[at], if_not[at])
        };
        (0..mask.len()).map(blend).collect()
    }

    /// Whether any lane of a mask is set.
    pub(super) fn any(&mut self, mask: &[Value]) -> Value {
        let all = mask[1..].iter().fold(mask[0], |all, &part| self.e.b.ins().bor(all, part));
        self.e.b.ins().vany_true(all)
    }

    /// The integer that holds all the lanes of a type, if they do not fill a vector.
    fn short(&self, lane: Type) -> Option<Type> {
        let bytes = self.survey.lanes() * lane.bytes() as usize;
        (bytes < VECTOR_BYTES).then(|| integer(bytes))
    }

    pub(super) fn load_neighbours(&mut self, ty: PrimType, address: Value) -> Parts {
        let lane = machine_type(ty);
        let parts = if let Some(short) = self.short(lane) {
            let all = self.e.b.ins().load(short, CHECKED, address, 0);
            let part = self.e.b.ins().scalar_to_vector(vector_of(short), all);
            vec![self.cast(vector_of(lane), part)]
        } else {
            let offsets = (0..).step_by(VECTOR_BYTES).take(self.part_count(lane));
            offsets
                .map(|offset: i32| self.e.b.ins().load(vector_of(lane), CHECKED, address, offset))
                .collect()
        };
        if ty == PrimType::Bool { self.nonzero(&parts) } else { parts }
    }

    pub(super) fn store_neighbours(&mut self, ty: PrimType, address: Value, parts: Parts) {
        let mut parts = if ty == PrimType::Bool { self.as_numbers(I8, parts) } else { parts };
        if let Some(short) = self.short(machine_type(ty)) {
            let part = self.cast(vector_of(short), parts[0]);
            parts[0] = self.e.b.ins().extractlane(part, 0);
        }
        for (offset, part) in (0i32..).step_by(VECTOR_BYTES).zip(parts) {
            self.e.b.ins().store(CHECKED, part, address, offset);
        }
    }
}
