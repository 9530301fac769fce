//! The guided solver on staged programs, on simulated machines.

use khumbu_core::{Kind, Process, Schedule, Space};
use khumbu_search::{Guided, Solver};
use khumbu_testkit::best_order;
use khumbu_testkit::staged::{Rank, conjugate_gradients, stages, stages_with_choices, weather};

/// A solver that has been told of the baseline.
fn start(rank: &Rank, space: &Space) -> Guided<Space> {
    let (mut solver, baseline) = (Guided::new(space.clone(), 0), space.graph().default_schedule());
    solver.hint(&baseline, &[rank.profile(&baseline)]);
    solver.observe(&baseline, Some(rank.seconds(&baseline)));
    solver
}

/// The next trial.
fn trial(solver: &mut Guided<Space>, rank: &Rank, space: &Space) -> (Schedule, f64) {
    let schedule = solver.propose().unwrap();
    let seconds = rank.seconds(&schedule);
    assert!(space.contains(&schedule));
    solver.observe(&schedule, Some(seconds));
    (schedule, seconds)
}

#[test]
fn the_first_proposal_hides_the_messages_of_a_staged_program() {
    let graphs =
        [stages(3, Kind::Device), stages(3, Kind::Host), stages(12, Kind::Device), weather(), conjugate_gradients()];
    for graph in &graphs {
        let (space, baseline) = (Space::new(graph, 2).unwrap(), graph.default_schedule());
        for (machine, rank) in Rank::both(graph) {
            let (_, found) = trial(&mut start(&rank, &space), &rank, &space);
            let best = best_order(&space, &baseline, 10_000, |schedule| rank.seconds(schedule));
            assert!(best < 0.9 * rank.seconds(&baseline), "there is something to find");
            assert!(found < 1.05 * best, "{} on {machine}: {found} against {best}", graph.spec().name);
        }
    }
}

#[test]
fn fifteen_trials_find_the_best_kernels_and_order_of_twelve_stages() {
    let graph = stages_with_choices(12);
    let space = Space::new(&graph, 2).unwrap();
    for (machine, rank) in Rank::both(&graph) {
        let mut solver = start(&rank, &space);
        let (schedule, found) =
            (0..15).map(|_| trial(&mut solver, &rank, &space)).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
        assert_eq!(schedule.choices, [Some(5); 12], "on {machine}");
        assert!(
            found < 1.05 * best_order(&space, &schedule, 10_000, |schedule| rank.seconds(schedule)),
            "on {machine}"
        );
    }
}

#[test]
fn the_search_is_soon_done_when_the_first_guess_cannot_be_beaten() {
    let graph = stages(3, Kind::Device);
    let (space, [(_, rank), _]) = (Space::new(&graph, 2).unwrap(), Rank::both(&graph));
    let mut solver = start(&rank, &space);
    let done = |_: &usize| {
        trial(&mut solver, &rank, &space);
        solver.is_done() == Some(true)
    };
    let trials = (1..100).find(done);
    assert!(trials.is_some_and(|trials| (10..=40).contains(&trials)), "{trials:?}");
}
