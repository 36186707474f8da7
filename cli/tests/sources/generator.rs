//! Writes seeded Futhark programs whose parallel operations nest, so that Futhark fuses, tiles and versions them.
//!
//! Each entry point takes the sizes `n`, `m` and `k`. A nest goes through each size at most once, which bounds its work.

use fastrand::Rng;

type Size = &'static str;

const SIZES: [Size; 3] = ["n", "m", "k"];
const ENTRIES: usize = 2;

/// What an expression may use, and the sizes that no operation around it goes through.
#[derive(Clone)]
struct Scope {
    values: Vec<(String, Vec<Size>)>,
    free: Vec<Size>,
    depth: usize,
}

impl Scope {
    fn with(&self, name: &str, shape: &[Size]) -> Self {
        let mut inner = self.deeper();
        inner.values.push((name.into(), shape.into()));
        inner
    }

    fn deeper(&self) -> Self {
        Self { depth: self.depth.saturating_sub(1), ..self.clone() }
    }

    fn across(mut self, size: Size) -> Self {
        self.free.retain(|&other| other != size);
        self
    }
}

struct Writer {
    rng: Rng,
    /// The one type of all elements. Integers give one right answer in any order.
    ty: &'static str,
    names: usize,
}

impl Writer {
    fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.rng.usize(..among.len())].clone()
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    /// Mostly a recent one.
    fn value(&mut self, scope: &Scope, fits: impl Fn(&[Size]) -> bool) -> Option<(String, Vec<Size>)> {
        let found: Vec<_> = scope.values.iter().filter(|(_, shape)| fits(shape)).cloned().collect();
        let skipped = if self.rng.bool() { found.len().saturating_sub(2) } else { 0 };
        (!found.is_empty()).then(|| self.pick(&found[skipped..]))
    }

    /// With its neutral element.
    fn operator(&mut self, must_commute: bool) -> String {
        let ty = self.ty;
        match self.rng.usize(..if must_commute { 5 } else { 6 }) {
            0..3 => "(+) 0".into(),
            3 => "(^) 0".into(),
            4 => format!("{ty}.max {ty}.lowest"),
            _ => "(\\a b -> if b == 0 then a else b) 0".into(),
        }
    }

    fn of(&mut self, scope: &Scope, shape: &[Size]) -> String {
        let text = if shape.is_empty() { self.scalar(scope) } else { self.array(scope, shape) };
        format!("({text})")
    }

    fn scalar(&mut self, scope: &Scope) -> String {
        let (ty, inner) = (self.ty, scope.deeper());
        let size = (!scope.free.is_empty()).then(|| self.pick(&scope.free));
        match (if scope.depth == 0 { 0 } else { self.rng.usize(..12) }, size) {
            (1..6, Some(size)) => format!("reduce {} {}", self.operator(false), self.of(&inner, &[size])),
            (6, Some(size)) => {
                let (left, right) = (self.leaf(scope, &[size]), self.leaf(scope, &[size]));
                format!("{ty}.sum (map2 (*) {left} {right})")
            }
            (7, Some(size)) => {
                format!("{ty}.i64 (length (filter (\\x -> x & 3 == 1) {}))", self.of(&inner, &[size]))
            }
            (8, Some(size)) => format!("if {size} > 0 then {}[{size} / 2] else 1", self.of(&inner, &[size])),
            (9, _) => {
                let [test, one, other] = [(); 3].map(|()| self.of(&inner, &[]));
                format!("if {test} & 1 == 0 then {one} else {other}")
            }
            (1.., _) => {
                let operator = self.pick(&["+", "-", "*", "^"]);
                format!("{} {operator} {}", self.of(&inner, &[]), self.of(&inner, &[]))
            }
            _ => self.value(scope, <[_]>::is_empty).map_or(format!("3{ty}"), |(name, _)| name),
        }
    }

    /// An array that is there already. Every order of the sizes is among the inputs.
    fn leaf(&mut self, scope: &Scope, shape: &[Size]) -> String {
        match (self.value(scope, |other| other == shape), shape) {
            (Some((name, _)), _) => name,
            (None, &[rows, columns]) => format!("(transpose {})", self.leaf(scope, &[columns, rows])),
            _ => unreachable!("there is a vector of each size"),
        }
    }

    fn array(&mut self, scope: &Scope, shape: &[Size]) -> String {
        let (ty, size, rest, inner, x) = (self.ty, shape[0], &shape[1..], scope.deeper(), self.name());
        let rows = |this: &mut Self| {
            let others: Vec<_> = scope.free.iter().copied().filter(|&other| other != size).collect();
            let row = Vec::from_iter((!others.is_empty() && this.rng.bool()).then(|| this.pick(&others)));
            let whole = [&[size], &row[..]].concat();
            (if this.rng.bool() { this.leaf(scope, &whole) } else { this.of(&inner, &whole) }, row)
        };
        match if scope.depth == 0 { 0 } else { self.rng.usize(..16) } {
            0 => self.leaf(scope, shape),
            1..5 => {
                let (y, (left, row), (right, other_row)) = (self.name(), rows(self), rows(self));
                let mut each = scope.with(&x, &row).across(size);
                each.values.push((y.clone(), other_row));
                let body = self.of(&each, rest);
                let mixed = if rest.is_empty() && row.is_empty() { format!("{x} + {body}") } else { body };
                format!("map2 (\\{x} {y} -> {mixed}) {left} {right}")
            }
            5..8 if rest.is_empty() => format!("scan {} {}", self.operator(false), self.of(&inner, shape)),
            8 if rest.is_empty() => {
                let (from, operator) = (self.pick(&scope.free), self.operator(true));
                let (keys, values) = (self.of(&inner, &[from]), self.of(&inner, &[from]));
                format!("hist {operator} {size} (map (\\x -> i64.{ty} x % ({size} + 1)) {keys}) {values}")
            }
            9 => {
                let (target, values) = (self.leaf(scope, shape), self.of(&inner, shape));
                format!("scatter (copy {target}) (map (\\i -> {size} - 2 * i) (iota {size})) {values}")
            }
            10 => format!("{} {}", self.pick(&["reverse", "rotate 1", "opaque"]), self.of(&inner, shape)),
            11 => {
                let (start, step) = (self.leaf(scope, shape), self.of(&scope.with(&x, shape), shape));
                let sizes: String = shape.iter().map(|size| format!("[{size}]")).collect();
                format!("loop ({x}: {sizes}{ty}) = {start} for _{x} < 2 + {size} % 2 do {step}")
            }
            12 => {
                format!("let {x} = {} in {}", self.of(&inner, shape), self.of(&scope.with(&x, shape), shape))
            }
            _ => {
                let (source, row) = rows(self);
                format!("map (\\{x} -> {}) {source}", self.of(&scope.with(&x, &row).across(size), rest))
            }
        }
    }

    fn entry(&mut self, number: usize) -> String {
        self.ty = self.pick(&["i32", "i32", "i64", "i16", "u8"]);
        let mut scope = Scope { values: Vec::new(), free: SIZES.into(), depth: 4 };
        let (mut text, mut types) = (String::new(), Vec::new());
        for (salt, shape) in
            [&["n"][..], &["m"], &["k"], &["n", "m"], &["m", "k"], &["k", "n"]].into_iter().enumerate()
        {
            let (name, ty) = (self.name(), self.ty);
            text += &match shape {
                [size] => {
                    format!("  let {name} = opaque (tabulate {size} (\\i -> {ty}.i64 (mix i {salt})))\n")
                }
                _ => format!(
                    "  let {name} = opaque (tabulate_2d {} (\\i j -> {ty}.i64 (mix (i * 1009 + j) {salt})))\n",
                    shape.join(" ")
                ),
            };
            scope.values.push((name, shape.into()));
        }
        let mut results = Vec::new();
        for _ in 0..3 {
            let mut shape = SIZES.to_vec();
            self.rng.shuffle(&mut shape);
            shape.truncate(self.pick(&[0, 1, 1, 2]));
            let name = self.name();
            text += &format!("  let {name} = {}\n", self.of(&scope, &shape));
            types.push(shape.iter().map(|size| format!("[{size}]")).collect::<String>() + self.ty);
            scope.values.push((name.clone(), shape));
            results.push(name);
        }
        let (types, results) = (types.join(", "), results.join(", "));
        format!("\nentry e{number} (n: i64) (m: i64) (k: i64) : ({types}) =\n{text}  in ({results})\n")
    }
}

pub fn program(seed: u64) -> String {
    let mut writer = Writer { rng: Rng::with_seed(seed), ty: "", names: 0 };
    let mix = "def mix (i: i64) (salt: i64) = let x = (i + 77 * salt + 1) * 6364136223846793005 in (x ^ (x >> 29)) >> 7\n";
    [mix.to_owned()].into_iter().chain((0..ENTRIES).map(|number| writer.entry(number))).collect()
}
