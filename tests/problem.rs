//! The solver, used as the documentation of `syncut::problem` tells another compiler to.

use syncut::problem::{Cost, Mobility, Problem, Region, Side, Solution, State};
use syncut::{HostUse, Prices};

fn solved(problem: &Problem) -> Solution {
    let solution = problem.solve();
    problem.check(&solution).unwrap();
    solution
}

/// `x = first; while x < xs[i] { x = x + ys[i] }; return x`
#[test]
fn a_loop_moves_whole_unless_it_is_pinned() {
    for mobility in [Mobility::Free, Mobility::Pinned] {
        let mut problem = Problem::new();
        let first = problem.computation(Region::ROOT);
        let body = problem.looping(Region::ROOT, None);
        problem.restrict(body, mobility);
        let (carried, gate) = (problem.junction(body), problem.gate(body));
        let [limit, step] = [(); 2].map(|()| problem.read(body));
        let [x, goes_on, next] = [(); 3].map(|()| problem.computation(body));
        let result = problem.computation(Region::ROOT);
        let inputs = [(carried, first), (carried, next), (x, carried), (result, carried), (result, gate)];
        for (user, input) in
            inputs.into_iter().chain([(goes_on, x), (goes_on, limit), (next, x), (next, step)])
        {
            problem.depends(user, input);
        }
        problem.host_use_unless_moved(body, goes_on, HostUse::LoopCondition);
        problem.host_use(result, HostUse::Result);

        let solution = solved(&problem);
        let expected = match mobility {
            Mobility::Free => [Side::Device, Side::Device],
            _ => [Side::Host, Side::Cut(HostUse::LoopCondition)],
        };
        assert_eq!([solution.side(gate), solution.side(goes_on)], expected);
        assert_eq!((solution.side(step), solution.side(result)), (Side::Device, Side::Cut(HostUse::Result)));
    }
}

#[test]
fn a_charge_can_outweigh_a_read() {
    for (launches, expected) in [(1, Side::Cut(HostUse::Result)), (3, Side::Host)] {
        let mut problem = Problem::with_prices(Prices::default());
        let sum = problem.computation(Region::ROOT);
        for _ in 0..2 {
            let term = problem.read(Region::ROOT);
            problem.depends(sum, term);
        }
        problem.host_use(sum, HostUse::Result);
        problem.charge(State::Computed(sum), State::Never, Cost::launches(launches), Region::ROOT);
        assert_eq!(solved(&problem).side(sum), expected);
    }
}

#[test]
fn the_host_waits_for_a_check_only_before_a_hazard() {
    for is_hazard in [false, true] {
        let mut problem = Problem::new();
        let element = problem.read(Region::ROOT);
        let [check, guarded] = [(); 2].map(|()| problem.computation(Region::ROOT));
        problem.depends(check, element);
        problem.guarded_by(guarded, check);
        problem.host_use(guarded, HostUse::Result);
        if is_hazard {
            problem.hazard(guarded);
        }
        assert_eq!(solved(&problem).side(check) == Side::Device, !is_hazard);
    }
}

/// `if a + b > c { y = xs[0] }; print(y)`, in which the host uses `y` without going through the gate.
#[test]
fn a_branch_does_not_move_if_the_host_reads_from_inside_it() {
    let mut problem = Problem::new();
    let (condition, branch) = (problem.read(Region::ROOT), problem.branch(Region::ROOT));
    let inside = problem.read(branch);
    problem.host_use_unless_moved(branch, condition, HostUse::BranchCondition);
    problem.host_use_unless_moved(Region::ROOT, inside, HostUse::Trace);
    let solution = solved(&problem);
    let sides = [problem.gate(branch), condition, inside].map(|node| solution.side(node));
    assert_eq!(sides, [Side::Host, Side::Cut(HostUse::BranchCondition), Side::Cut(HostUse::Trace)]);
}

/// A kernel adds 1 to an element for the next launch. That is worth one launch, but not one for each of many terms.
#[test]
fn what_moves_between_two_launches_shares_a_kernel() {
    for (is_split, expected) in [(false, "0 syncs, 1 added launch"), (true, "1 sync, 0 added launches")] {
        let mut problem = Problem::with_prices(Prices::default());
        let mut value = problem.read(Region::ROOT);
        for _ in 0..20 {
            let next = problem.computation(Region::ROOT);
            problem.depends(next, std::mem::replace(&mut value, next));
            if is_split {
                problem.launch(Region::ROOT);
            }
        }
        assert_eq!(
            problem.listing(&solved(&problem)).lines().next(),
            Some(&*format!("function: {expected}"))
        );
    }
}

#[test]
fn a_label_stays_text_in_a_graph() {
    let mut problem = Problem::new();
    let read = problem.read(Region::ROOT);
    problem.label(read, "\"]; evil\n&");
    problem.host_use(read, HostUse::Size);
    let dot = problem.to_dot(&solved(&problem));
    assert!(dot.contains(r#"[label="\"]; evil &amp;\nread for the size of an array","#), "{dot}");
}

/// Rows of scalars that are wired at random, with prices of many sizes, so that much of the flow must be rerouted.
#[test]
fn random_meshes_are_cut_as_the_oracle_cuts_them() {
    let (mut rng, mut cut_past_the_reads) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..300 {
        let mut problem = if rng.bool() { Problem::new() } else { Problem::with_prices(Prices::default()) };
        // Loops of unknown length make weights that need each width of integer.
        let region = (0..rng.usize(..7)).fold(Region::ROOT, |outer, _| problem.looping(outer, None));
        problem.restrict(region, Mobility::Pinned);
        let regions = [Region::ROOT, region];
        let mut row: Vec<_> = (0..rng.usize(1..30)).map(|_| problem.read(regions[rng.usize(..2)])).collect();
        let mut computed = Vec::new();
        for _ in 0..rng.usize(1..8) {
            let next: Vec<_> =
                (0..rng.usize(1..30)).map(|_| problem.computation(regions[rng.usize(..2)])).collect();
            for &node in &next {
                for _ in 0..rng.usize(1..4) {
                    problem.depends(node, row[rng.usize(..row.len())]);
                }
                if rng.usize(..4) == 0 {
                    problem.charge(State::Computed(node), State::Never, Cost::steps(rng.u32(..5000)), region);
                }
            }
            computed.extend(next.iter().copied());
            row = next;
        }
        for node in row {
            problem.host_use(node, HostUse::Result);
        }
        let solution = solved(&problem);
        cut_past_the_reads +=
            usize::from(computed.iter().any(|&node| matches!(solution.side(node), Side::Cut(_))));
    }
    assert!(cut_past_the_reads > 100, "{cut_past_the_reads}");
}
