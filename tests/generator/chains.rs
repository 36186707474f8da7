//! Long chains of scalar reads, branches and loops over short vectors of `i64`, which is where the pass has most
//! to decide. Any bytes give a program and its arguments, and fewer and smaller bytes give a simpler one.

use syncut::{FunctionBuilder, Operand, Operator, PrimType, Program, ProgramBuilder, Type, Value};

const DEEPEST: usize = 3;

/// How long the loops run whose trip counts are not constants.
#[derive(Clone, Copy, PartialEq)]
pub enum Loops {
    MayBeEmpty,
    Long,
}

pub struct Choices<'a> {
    bytes: std::slice::Iter<'a, u8>,
    loops: Loops,
    /// The length of every array.
    elements: i64,
    /// The same, as a constant or as an argument. A region treats small constant arrays differently.
    length: Operand,
}

/// What a statement can use.
#[derive(Clone)]
struct Scope {
    scalars: Vec<Operand>,
    /// Arrays that nothing updates.
    arrays: Vec<Operand>,
    /// The array that is updated in place, if this body has it.
    buffer: Option<Operand>,
    depth: usize,
}

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8], loops: Loops) -> Self {
        Self::with_length(bytes, loops, 5)
    }

    pub fn with_length(bytes: &'a [u8], loops: Loops, elements: i64) -> Self {
        Self { bytes: bytes.iter(), loops, elements, length: elements.into() }
    }

    fn below(&mut self, bound: usize) -> usize {
        self.bytes.next().map_or(0, |&byte| usize::from(byte) % bound)
    }

    fn number(&mut self) -> i64 {
        self.below(9) as i64
    }

    /// Mostly one of the latest, so that chains grow.
    fn pick(&mut self, among: &[Operand]) -> Operand {
        let reach = if self.below(4) == 3 { among.len() } else { among.len().min(3) };
        among[among.len() - 1 - self.below(reach)]
    }

    pub fn program(mut self) -> (Program, Vec<Value>) {
        let elements: Vec<_> = (0..self.elements).map(|_| self.number()).collect();
        let args = vec![
            self.elements.into(),
            Value::array(PrimType::I64, &[self.elements as usize], elements).unwrap(),
            self.number().into(),
        ];
        let mut builder = ProgramBuilder::new();
        builder.function("mix", |f| {
            let (a, b) = (f.param("a", PrimType::I64), f.param("b", PrimType::I64));
            let differ = f.scalar(Operator::Xor, &[a, b]);
            let is_usual = f.scalar(Operator::ULt, &[differ, 1000i64.into()]);
            let checked = f.assert(is_usual, "unusual", &[a, b]);
            vec![f.after(checked).scalar(Operator::Add, &[differ, a])]
        });
        builder.entry("main", |f| {
            self.length = [self.length, f.param("n", PrimType::I64)][self.below(2)];
            let xs = f.param("xs", Type::array(PrimType::I64, [self.length]));
            let mut scope = Scope {
                scalars: vec![f.param("k", PrimType::I64)],
                arrays: vec![xs],
                buffer: Some(f.replicate(&[], xs)),
                depth: 0,
            };
            self.statements(f, &mut scope, 24);
            let scalars: Vec<_> = (0..=self.below(3)).map(|_| self.pick(&scope.scalars)).collect();
            scalars.into_iter().chain([self.pick(&scope.arrays)]).chain(scope.buffer).collect()
        });
        (builder.finish().unwrap(), args)
    }

    fn statements(&mut self, f: &mut FunctionBuilder<'_>, scope: &mut Scope, most: usize) {
        for _ in 0..self.below(most + 1) {
            self.statement(f, scope);
        }
    }

    fn condition(&mut self, f: &mut FunctionBuilder<'_>, scope: &Scope) -> Operand {
        let (a, b) = (self.pick(&scope.scalars), self.pick(&scope.scalars));
        f.scalar([Operator::SLe, Operator::SLt, Operator::Eq][self.below(3)], &[a, b])
    }

    /// A position, and the certificate that it is in bounds if that is not certain.
    fn position(&mut self, f: &mut FunctionBuilder<'_>, scope: &Scope) -> (Operand, Option<Operand>) {
        let (kind, value) = (self.below(8), self.pick(&scope.scalars));
        if kind < 4 {
            return ((self.number() % self.elements).into(), None);
        }
        let position = f.scalar(Operator::SMod, &[value, (self.elements + i64::from(kind == 7)).into()]);
        let certificate = (kind >= 6).then(|| {
            let is_inside = f.scalar(Operator::SLt, &[position, self.elements.into()]);
            f.assert(is_inside, "out of bounds", &[position, value])
        });
        (position, certificate)
    }

    fn statement(&mut self, f: &mut FunctionBuilder<'_>, scope: &mut Scope) {
        let (a, b, array) = (self.pick(&scope.scalars), self.pick(&scope.scalars), self.pick(&scope.arrays));
        let scalar = match (self.below(24), scope.buffer) {
            (kind @ 0..=5, buffer) => {
                let (position, certificate) = self.position(f, scope);
                if let Some(certificate) = certificate {
                    f.after(certificate);
                }
                f.read(buffer.filter(|_| kind >= 4).unwrap_or(array), &[position])
            }
            (6..=7, Some(buffer)) => {
                let (position, certificate) = self.position(f, scope);
                if let Some(certificate) = certificate {
                    f.after(certificate);
                }
                return scope.buffer = Some(f.update(buffer, &[position], a));
            }
            (8..=10, _) if scope.depth < DEEPEST => return self.branch(f, scope),
            (11..=12, _) if scope.depth < DEEPEST - 1 => return self.looping(f, scope),
            (kind @ 13..=14, buffer) => {
                let array = buffer.filter(|_| self.below(4) == 3).unwrap_or(array);
                let mapped = f.map(self.length, |f, index| {
                    let mirrored = f.scalar(Operator::Sub, &[(self.elements - 1).into(), index]);
                    let element = f.read(array, &[if kind == 13 { index } else { mirrored }]);
                    vec![f.scalar(Operator::Add, &[element, a])]
                });
                return scope.arrays.extend(mapped);
            }
            (15, _) => {
                let total =
                    f.reduce(self.length, Operator::Add, 0i64.into(), |f, index| f.read(array, &[index]));
                f.read(total, &[0i64.into()])
            }
            (16, _) => {
                let array = if self.below(2) == 0 || self.length != self.elements.into() {
                    f.replicate(&[self.length], a)
                } else {
                    f.literal(&Vec::from_iter(
                        [a, b, a, 1i64.into(), b].into_iter().cycle().take(self.elements as usize),
                    ))
                };
                return scope.arrays.push(array);
            }
            (17, _) => {
                let divisor = f.scalar(Operator::SMod, &[b, 7i64.into()]);
                let is_nonzero = f.scalar(Operator::SLt, &[0i64.into(), divisor]);
                let checked = f.assert(is_nonzero, "no divisor", &[b]);
                f.after(checked).scalar(Operator::SDiv, &[a, divisor])
            }
            (18, _) => {
                let small = f.scalar(Operator::And, &[a, 3i64.into()]);
                let size = f.scalar(Operator::Add, &[small, 1i64.into()]);
                let range = f.iota(size);
                f.read(range, &[small])
            }
            (19, _) if self.below(2) == 0 => f.trace("seen", a),
            (19, _) => f.call("mix", &[a, b])[0],
            _ => f.scalar(
                [Operator::Add, Operator::Sub, Operator::Xor, Operator::SMax][self.below(4)],
                &[a, b],
            ),
        };
        scope.scalars.push(scalar);
    }

    /// The scope inside a branch or loop, which may take the buffer along.
    fn inner(&mut self, scope: &Scope) -> Scope {
        Scope { buffer: scope.buffer.filter(|_| self.below(3) == 2), depth: scope.depth + 1, ..scope.clone() }
    }

    /// Fills a body, and gives `count` scalars, then an array if `with_array`, then the buffer if it has it.
    fn body(
        &mut self,
        f: &mut FunctionBuilder<'_>,
        mut scope: Scope,
        count: usize,
        with_array: bool,
    ) -> Vec<Operand> {
        self.statements(f, &mut scope, 5);
        let scalars: Vec<_> = (0..count).map(|_| self.pick(&scope.scalars)).collect();
        scalars.into_iter().chain(with_array.then(|| self.pick(&scope.arrays))).chain(scope.buffer).collect()
    }

    fn branch(&mut self, f: &mut FunctionBuilder<'_>, scope: &mut Scope) {
        let (condition, inner, count, with_array) =
            (self.condition(f, scope), self.inner(scope), 1 + self.below(2), self.below(5) == 4);
        let this = std::cell::RefCell::new(self);
        let case = |f: &mut FunctionBuilder<'_>| this.borrow_mut().body(f, inner.clone(), count, with_array);
        let results = f.if_else(condition, case, case);
        scope.receive(&results, count, with_array);
    }

    fn looping(&mut self, f: &mut FunctionBuilder<'_>, scope: &mut Scope) {
        let (mut inner, count, with_array) = (self.inner(scope), 1 + self.below(2), self.below(4) == 3);
        let scalars: Vec<_> = (0..count).map(|_| self.pick(&scope.scalars)).collect();
        let inits: Vec<_> = scalars
            .into_iter()
            .chain(with_array.then(|| self.pick(&scope.arrays)))
            .chain(inner.buffer)
            .collect();
        let (kind, least) = (self.below(3), if self.loops == Loops::Long { 16i64 } else { 0 });
        let few = f.scalar(Operator::And, &[self.pick(&scope.scalars), 3i64.into()]);
        let trips = if kind == 0 {
            (self.number() % 4).into()
        } else {
            f.scalar(Operator::Add, &[few, least.into()])
        };
        let mut step = |f: &mut FunctionBuilder<'_>, index, carried: &[Operand]| {
            inner.scalars.push(index);
            inner.receive(carried, count, with_array);
            let mut next = self.body(f, inner.clone(), count, with_array);
            // A loop that updates nothing does not consume its array, so it must not hand it on either.
            if let Some(buffer) = next.last_mut().filter(|_| inner.buffer.is_some()) {
                *buffer = f.update(*buffer, &[0i64.into()], index);
            }
            next
        };
        if kind < 2 {
            return scope.receive(&f.for_loop(trips, &inits, step), count, with_array);
        }
        let starts = f.scalar(Operator::SLt, &[0i64.into(), trips]);
        let results = f.while_loop(&[&[starts, 0i64.into()], &inits[..]].concat(), |f, carried| {
            let next = step(f, carried[1], &carried[2..]);
            // The stride depends on the body, so the condition may need the device.
            let odd = f.scalar(Operator::And, &[next[0], 1i64.into()]);
            let further = f.scalar(Operator::Add, &[carried[1], odd]);
            let index = f.scalar(Operator::Add, &[further, 1i64.into()]);
            [&[f.scalar(Operator::SLt, &[index, trips]), index], &next[..]].concat()
        });
        scope.receive(&results[2..], count, with_array);
    }
}

impl Scope {
    /// Takes in what [`Choices::body`] gives.
    fn receive(&mut self, values: &[Operand], count: usize, with_array: bool) {
        self.scalars.extend(&values[..count]);
        self.arrays.extend(values.get(count).filter(|_| with_array));
        self.buffer = values.get(count + usize::from(with_array)).copied().or(self.buffer);
    }
}
