//! Writes seeded Futhark programs that are one loop or one recursion, of the kinds that regions treat specially.
//!
//! Each takes three sizes and the turn in which it is to fail, and states the inputs that it is meant for.

use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Each point reads its near neighbours.
    Stencil,
    /// Vectors and a matrix that are small enough to stay on the chip.
    Resident,
    /// Arrays that change their sizes.
    Changing,
    /// Needs Futhark 0.27.
    Recursive,
}

const HEADER: &str = "def noise (i: i64) : i64 = ((i * 2654435761 + 12345) >> 7) % 97\n\
                      entry main (n: i64) (m: i64) (k: i64) (bad: i64) =\n  let table = opaque [0i64, 0]\n";

pub fn program(kind: Kind, seed: u64) -> String {
    let rng = &mut Rng::with_seed(seed);
    let (sizes, before, body) = match kind {
        Kind::Stencil => stencil(rng, seed),
        Kind::Resident => resident(rng),
        Kind::Changing => changing(rng),
        Kind::Recursive => recursive(rng),
    };
    let failing = format!("{} {}", sizes[0], rng.u8(2..7));
    let inputs = sizes.iter().map(|sizes| format!("{sizes} -1")).chain([failing]);
    let inputs: String = inputs.map(|input| format!("-- input {{{input}}} \n")).collect();
    format!("{inputs}{before}{HEADER}{body}")
}

/// The sizes, the functions and the entry point's body.
type Parts = ([String; 2], String, String);

fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

/// Zero, or an index out of bounds in the turn `bad` where `place` holds.
fn hazard(place: &str) -> String {
    format!("table[if turn == bad && {place} then 2 + turn else 0]")
}

/// The seed goes through each number of dimensions, kind of edge and ending in turn.
fn stencil(rng: &mut Rng, seed: u64) -> Parts {
    let seed = seed as usize;
    let (rank, edge, ending) = (seed % 3 + 1, (seed + seed / 3) % 3, (seed + seed / 9) % 4);
    let (axes, ty) = (
        &[("i", "n"), ("j", "m"), ("l", "k")][..rank],
        if ending < 2 { pick(rng, &["f32", "i32"]) } else { "f64" },
    );
    let (indices, extents): (Vec<_>, Vec<_>) = axes.iter().copied().unzip();
    let tabulate = |element: String| {
        let name = ["tabulate", "tabulate_2d", "tabulate_3d"][rank - 1];
        format!("{name} {} (\\{} -> {element})", extents.join(" "), indices.join(" "))
    };
    let neighbour = |rng: &mut Rng, array: &str| {
        let reach = if rank < 3 && rng.u8(..4) == 0 { 2 } else { 1 };
        let moved = Vec::from_iter(
            axes.iter().map(|(index, extent)| (format!("({index} + {})", rng.i8(-reach..=reach)), extent)),
        );
        let index = |(index, extent): &(String, _)| match edge {
            0 => format!("i64.max 0 (i64.min ({extent} - 1) {index})"),
            1 => index.clone(),
            _ => format!("({index} + {extent}) % {extent}"),
        };
        let read = format!("{array}[{}]", Vec::from_iter(moved.iter().map(index)).join(", "));
        let inside =
            Vec::from_iter(moved.iter().map(|(index, extent)| format!("{index} >= 0 && {index} < {extent}")));
        if edge == 1 { format!("(if {} then {read} else 1)", inside.join(" && ")) } else { read }
    };
    let (own, stages) = (indices.join(", "), rng.usize(1..=4 - rank));
    let mut sweeps = String::new();
    for stage in 1..=stages {
        let sum = Vec::from_iter((0..4).map(|_| neighbour(rng, &format!("u{}", stage - 1)))).join(" + ");
        let (element, place) =
            (format!("({sum} + u0[{own}]) / 6 + source[{own}]"), format!("{} == n / 2", indices.join(" + ")));
        let edges = axes
            .iter()
            .flat_map(|(index, extent)| [format!("{index} == 0"), format!("{index} == {extent} - 1")]);
        let arms = edges.filter(|_| seed % 5 < 2).map(|edge| {
            let [a, b, c] = [(); 3].map(|()| neighbour(rng, &format!("u{}", stage - 1)));
            format!("if {edge} then {a} / 7 + {b} / 5 + {c} / 9 + source[{own}] else ")
        });
        let element = format!("({}{element})", String::from_iter(arms));
        // Sweeps do not run ahead of the loop's test if their count decides what they read.
        let element = match ending {
            _ if stage < stages => element,
            0 | 1 => format!("{element} + {ty}.i64 {}", hazard(&place)),
            _ => format!("assert (turn != bad || !({place})) ({element})"),
        };
        sweeps += &format!("    let u{stage} = {}\n", tabulate(element));
    }
    let flat = |array: String| format!("({}{array})", ["", "flatten ", "flatten_3d "][rank - 1]);
    let changes =
        format!("(map2 (\\a b -> {ty}.abs (a - b)) {} {})", flat("u0".into()), flat(format!("u{stages}")));
    let (form, change) = match ending {
        0 => ("for _turn < 37", "0".into()),
        1 => ("while turn < 23", "0".into()),
        2 => ("while change > 1e-3", format!("{ty}.maximum {changes}")),
        _ => ("while change > 1e-1", format!("{ty}.sum {changes}")),
    };
    let start = |salt| tabulate(format!("{ty}.i64 (noise ({} + {salt}))", indices.join(" * 131 + ")));
    let body = format!(
        "  let source = opaque ({})\n  in loop (u0, turn, change) = ({}, 0i64, 1{ty}) {form} do\n{sweeps}    in (u{stages}, turn + 1, {change})\n",
        start(5),
        start(0)
    );
    let sides: &[u32] =
        [&[511, 1025, 3000, 4096, 9001][..], &[31, 32, 47, 65, 96], &[9, 15, 16, 17, 24]][rank - 1];
    let mut sizes = || format!("{} {} {}", pick(rng, sides), pick(rng, sides), pick(rng, sides));
    ([sizes(), sizes()], String::new(), body)
}

fn resident(rng: &mut Rng) -> Parts {
    let steps = [
        "let y = map (\\row -> i64.sum (map2 (*) row x) % 1009) a",
        "let x = map (\\column -> i64.maximum (map2 (+) column y) % 1013) (transpose a)",
        "let x = let total = i64.sum y in map (\\v -> (v + total) % 997) x",
        "let y = map2 (\\v i -> (v + y[(i * 7 + turn) % n]) % 991) y (iota n)",
        "let x = map (% 983) (scan (+) 0 x)",
        "let a = map2 (\\row v -> map2 (\\e w -> (e + v * w) % 977) row x) a y",
        "let y = let least = i64.minimum x in map (^ least) y",
        "let x = x with [turn % m] = y[turn % n]",
    ];
    let chosen: String = (0..rng.u8(2..6)).map(|_| format!("    {}\n", pick(rng, &steps))).collect();
    let body = format!(
        "  let a = opaque (tabulate_2d n m (\\i j -> noise (i * m + j)))\n  \
         in loop (a, x, y, turn) = (a, tabulate m noise, tabulate n (+ k), 0i64) while turn < 9 + y[0] % 3 do\n{chosen}    \
         in (a, x, map2 (\\v i -> v + 1 + {}) y (iota n), turn + 1)\n",
        hazard("i == n / 2")
    );
    let (rows, columns) = ([1, 5, 31, 33, 64, 130, 1025], [1, 4, 32, 33, 70]);
    let mut sizes = || format!("{} {} 3", pick(rng, &rows), pick(rng, &columns));
    ([sizes(), sizes()], String::new(), body)
}

fn changing(rng: &mut Rng) -> Parts {
    let steps = [
        "filter (\\x -> (x + turn) % 11 != 0) xs",
        "xs ++ map (* 3) (take (length xs / 9) xs)",
        "let (low, high) = partition (\\x -> x % 3 == 0) xs in high ++ low",
        "map (% 1009) (scan (+) 0 xs)",
        "xs ++ iota (i64.sum xs % m)",
        "map2 (+) xs (rotate 1 xs)",
    ];
    let chosen: String =
        (0..rng.u8(1..4)).map(|_| format!("    let xs = ({})\n", pick(rng, &steps))).collect();
    let body = format!(
        "  in loop (xs, turn) = (tabulate n noise, 0i64) while turn < k && length xs < 3 * n + 99 do\n{chosen}    \
         in (filter (\\x -> x % 17 != 1) (map (\\x -> x % 4099 + {}) xs), turn + 1)\n",
        hazard("x >= 0")
    );
    (
        [format!("{} 50 12", pick(rng, &[513, 2049, 5000])), format!("{} 7 300", rng.u8(..40))],
        String::new(),
        body,
    )
}

fn recursive(rng: &mut Rng) -> Parts {
    let split = pick(
        rng,
        &["partition (\\x -> (x >> turn) & 1 == 0) xs", "(take (length xs / 3) xs, drop (length xs / 3) xs)"],
    );
    let join =
        pick(rng, &["high ++ low", "low ++ [i64.sum high] ++ high", "map (+ i64.maximum xs) (low ++ high)"]);
    let (first, second) =
        ("visit table bad limit (turn + 1)", pick(rng, &["low", "(map (+ 1) low)", "(reverse low)"]));
    let function = format!(
        "def visit [t] [s] (table: [t]i64) (bad: i64) (limit: i64) (turn: i64) (xs: [s]i64) : []i64 =\n  \
         if length xs < 4 || turn > limit then map (+ turn) xs\n  \
         else let (low, high) = {split}\n       let low = {first} {second}\n       \
         let high = {first} (map (\\x -> x + {}) high)\n       in {join}\n",
        hazard("x >= 0")
    );
    let sizes = [format!("{} 1 6", pick(rng, &[513, 2049, 5000])), format!("{} 1 40", rng.u8(..60))];
    (sizes, function, "  in visit table bad k 0 (tabulate n (\\i -> noise i * m))\n".into())
}
