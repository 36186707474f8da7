//! Uses the solver alone, on an IR that has nothing in common with syncut's: code for a stack machine.
//!
//! The compiler states its code as a `Problem`, solves it, and places each instruction as the solution says.

use syncut::problem::{Mobility, Node, Problem, Region, Side};
use syncut::{HostUse, Prices};

#[derive(Clone, Copy, Debug)]
enum Op {
    Push(i64),
    /// Pushes a cell of device memory.
    Load(usize),
    Add,
    Max,
    /// Pops a value, and launches a kernel that adds it to every cell.
    AddToAll,
    /// Pops a value, which the host prints.
    Print,
}

/// Source code: an instruction, or a loop that leaves the stack as it found it.
enum Code {
    Op(Op),
    Repeat(u64, Vec<Code>),
}

/// Code in which every instruction has a place.
#[derive(Debug)]
enum Placed {
    Host(Op),
    Device(Op),
    /// The host waits for the value on top of the stack.
    ReadBack,
    Repeat(u64, Vec<Placed>),
}

/// Runs the code on a stack of nodes, and notes the node of each value that is pushed.
fn state(code: &[Code], region: Region, problem: &mut Problem, nodes: &mut Vec<Node>) {
    let mut stack = Vec::new();
    for item in code {
        let mut pop = || stack.pop().expect("the code is well formed");
        let pushed = match item {
            Code::Op(Op::Push(_)) => Some(problem.computation(region)),
            Code::Op(Op::Load(_)) => Some(problem.read(region)),
            Code::Op(Op::Add | Op::Max) => {
                let result = problem.computation(region);
                problem.depends(result, pop());
                problem.depends(result, pop());
                Some(result)
            }
            // A kernel can take its argument from either side.
            Code::Op(Op::AddToAll) => {
                pop();
                problem.launch(region);
                None
            }
            Code::Op(Op::Print) => {
                problem.host_use(pop(), HostUse::Trace);
                None
            }
            Code::Repeat(trips, body) => {
                // This machine's device cannot loop.
                let inner = problem.looping(region, Some(*trips));
                problem.restrict(inner, Mobility::Pinned);
                problem.label(problem.gate(inner), "repeat");
                state(body, inner, problem, nodes);
                None
            }
        };
        if let (Some(node), Code::Op(op)) = (pushed, item) {
            stack.push(problem.label(node, format!("{op:?}")));
            nodes.push(node);
        }
    }
}

/// Places the code. `side_of` is asked about each instruction that pushes a value, in order.
fn place(code: &[Code], side_of: &mut impl FnMut(Op) -> Side) -> Vec<Placed> {
    let mut placed = Vec::new();
    for item in code {
        match *item {
            Code::Repeat(trips, ref body) => placed.push(Placed::Repeat(trips, place(body, side_of))),
            Code::Op(op @ Op::AddToAll) => placed.push(Placed::Device(op)),
            Code::Op(op @ Op::Print) => placed.push(Placed::Host(op)),
            Code::Op(op) => match side_of(op) {
                Side::Host => placed.push(Placed::Host(op)),
                Side::Cut(_) => placed.extend([Placed::Device(op), Placed::ReadBack]),
                _ => placed.push(Placed::Device(op)),
            },
        }
    }
    placed
}

/// What a simple compiler does: every load is read back at once.
fn as_written(code: &[Code]) -> Vec<Placed> {
    place(code, &mut |op| if matches!(op, Op::Load(_)) { Side::Cut(HostUse::Operand) } else { Side::Host })
}

/// The code, and a listing of the decisions.
fn optimised(code: &[Code]) -> (Vec<Placed>, String) {
    let (mut problem, mut nodes) = (Problem::with_prices(Prices::default()), Vec::new());
    state(code, Region::ROOT, &mut problem, &mut nodes);
    let solution = problem.solve();
    let mut sides = nodes.into_iter().map(|node| solution.side(node));
    (place(code, &mut |_| sides.next().expect("`state` made a node for each")), problem.listing(&solution))
}

#[derive(Default)]
struct Machine {
    cells: Vec<i64>,
    /// Each value, and whether the host has it.
    stack: Vec<(i64, bool)>,
    printed: Vec<i64>,
    syncs: usize,
}

impl Machine {
    fn after(code: &[Placed]) -> Self {
        let mut machine = Self { cells: vec![3, 1, 4], ..Self::default() };
        machine.run(code);
        machine
    }

    fn run(&mut self, code: &[Placed]) {
        for step in code {
            match step {
                Placed::Host(op) => self.execute(*op, true),
                Placed::Device(op) => self.execute(*op, false),
                Placed::Repeat(trips, body) => (0..*trips).for_each(|_| self.run(body)),
                Placed::ReadBack => {
                    self.syncs += 1;
                    self.stack.last_mut().expect("a value was just pushed").1 = true;
                }
            }
        }
    }

    fn execute(&mut self, op: Op, on_host: bool) {
        let mut pop = || {
            let (value, host_has_it) = self.stack.pop().expect("the code is well formed");
            assert!(host_has_it || !on_host, "the host uses a value that it has not read");
            value
        };
        let value = match op {
            Op::Push(value) => value,
            Op::Load(cell) => self.cells[cell],
            Op::Add => pop() + pop(),
            Op::Max => pop().max(pop()),
            Op::AddToAll => {
                let amount = pop();
                return self.cells.iter_mut().for_each(|cell| *cell += amount);
            }
            Op::Print => return self.printed.push(pop()),
        };
        self.stack.push((value, on_host));
    }
}

/// Ten times: adds the larger of two cells to all, and prints their total plus 100.
fn example() -> Vec<Code> {
    use Op::{Add, AddToAll, Load, Max, Print, Push};
    let step = [Load(0), Load(1), Max, AddToAll, Load(0), Load(1), Add, Load(2), Add, Push(100), Add, Print];
    vec![Code::Repeat(10, step.into_iter().map(Code::Op).collect())]
}

fn main() {
    let (optimised, listing) = optimised(&example());
    println!("{listing}");
    for (name, code) in [("as written", as_written(&example())), ("optimised", optimised)] {
        let Machine { printed, syncs, .. } = Machine::after(&code);
        println!("{name}: {code:?}\nprints {printed:?} with {syncs} syncs\n");
    }
}

#[test]
fn one_read_is_left_for_each_print() {
    let (before, after) = (Machine::after(&as_written(&example())), Machine::after(&optimised(&example()).0));
    assert_eq!((&before.printed[..2], before.syncs), (&[117, 135][..], 50));
    assert_eq!((after.printed, after.syncs), (before.printed, 10));
}

#[test]
fn the_decisions_are_pinned() {
    insta::assert_snapshot!(optimised(&example()).1);
}
