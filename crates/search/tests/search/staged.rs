//! The guided solver on staged programs, on simulated machines.

use khumbu_core::{Kind, Process, Schedule, Space};
use khumbu_search::{Guided, Solver};
use khumbu_testkit::best_order;
use khumbu_testkit::staged::{Rank, conjugate_gradients, stages, weather};

/// The least time among the baseline and `count` more trials.
fn tune(rank: &Rank, space: &Space, count: usize) -> f64 {
    let baseline = space.graph().default_schedule();
    let mut solver = Guided::new(space.clone(), 0);
    let mut best = rank.seconds(&baseline);
    solver.hint(&baseline, &[rank.profile(&baseline)]);
    solver.observe(&baseline, Some(best));
    for _ in 0..count {
        let schedule = solver.propose().unwrap();
        assert!(space.contains(&schedule));
        solver.observe(&schedule, Some(rank.seconds(&schedule)));
        best = best.min(rank.seconds(&schedule));
    }
    best
}

fn optimum(rank: &Rank, space: &Space, start: &Schedule) -> f64 {
    best_order(space, start, 10_000, |schedule| rank.seconds(schedule))
}

#[test]
fn the_first_proposal_hides_the_messages_of_a_staged_program() {
    let graphs =
        [stages(3, Kind::Device), stages(3, Kind::Host), stages(12, Kind::Device), weather(), conjugate_gradients()];
    for graph in &graphs {
        for (rank, space) in [Rank::one_core(graph), Rank::gpu(graph)] {
            let baseline = graph.default_schedule();
            let (found, best) = (tune(&rank, &space, 1), optimum(&rank, &space, &baseline));
            assert!(best < 0.9 * rank.seconds(&baseline), "there is something to find");
            assert!(found < 1.05 * best, "{} on {:?} cores: {found} against {best}", graph.spec().name, space.cores());
        }
    }
}
