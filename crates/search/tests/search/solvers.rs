use std::collections::HashSet;

use khumbu_core::{Action, Measurement, Process, Recording, Schedule, Space, Walk};
use khumbu_search::{Guided, Mcts, Model, Random, Search, Solver, Stats, Strategy};
use khumbu_testkit::{Machine, data, halo, random_graph, spmv};

fn searches(seed: u64) -> Vec<Search> {
    let options = ["dfs", "random", "guided", "guided rules", "mcts", "mcts coverage", "mcts random", "mcts keep"];
    let search = |text: &str| {
        let (solver, option) = text.split_once(' ').unwrap_or((text, ""));
        let mut search = Search::default();
        (search.solver, search.seed, search.keep_rollouts) = (solver.parse().unwrap(), seed, option == "keep");
        (search.strategy, search.goal) = (option.parse().unwrap_or_default(), option.parse().unwrap_or_default());
        search
    };
    options.map(search).into()
}

fn trials(solver: &mut dyn Solver, count: usize, seconds: impl Fn(&Schedule) -> Option<f64>) -> Vec<Schedule> {
    let trial = |_| solver.propose().inspect(|schedule| solver.observe(schedule, seconds(schedule)));
    (0..count).map_while(trial).collect()
}

fn best(solver: &mut dyn Solver, count: usize, seconds: impl Fn(&Schedule) -> f64) -> f64 {
    trials(solver, count, |schedule| Some(seconds(schedule))).iter().map(seconds).fold(f64::INFINITY, f64::min)
}

/// What every solver promises.
fn conforms<P: Process + Clone + 'static>(process: P) {
    let (all, machine): (Vec<_>, _) = (Walk::new(process.clone()).collect(), Machine::new(process.graph(), 0));
    let seconds =
        |schedule: &Schedule| (!schedule.fingerprint().is_multiple_of(7)).then(|| machine.seconds(schedule) + 1e-6);
    let mut foreign = process.graph().default_schedule();
    foreign.actions.extend([Action::Record { event: 70, stream: 5 }, Action::HostWait { event: 70 }]);
    for search in searches(3) {
        let run = || {
            let mut solver = search.build(process.clone());
            solver.observe(&foreign, Some(1e-3));
            all.iter().step_by(5).for_each(|schedule| solver.observe(schedule, seconds(schedule)));
            let mut proposed = Vec::from_iter(solver.propose());
            proposed.extend(trials(&mut *solver, all.len(), seconds));
            assert_eq!(solver.propose(), None);
            proposed
        };
        let proposed = run();
        assert_eq!(proposed, run(), "{search:?} depends only on its seed");
        assert_eq!(proposed.len() + all.len().div_ceil(5), all.len(), "{search:?}");
        assert_eq!(
            proposed.iter().chain(all.iter().step_by(5)).collect::<HashSet<_>>(),
            all.iter().collect(),
            "{search:?}"
        );
    }
}

#[test]
fn every_solver_proposes_each_unseen_schedule_once_and_then_stops() {
    let spaces = (0..200).map(|seed| Space::new(&random_graph(seed, 1 + seed as usize % 4), 2).unwrap());
    let small: Vec<_> = spaces.filter(|space| Walk::new(space.clone()).nth(40).is_none()).take(16).collect();
    assert_eq!(small.len(), 16);
    small.into_iter().for_each(conforms);
    let some = trials(&mut Random::new(Space::new(&spmv(), 2).unwrap(), 0), 40, |_| None);
    conforms(Recording::new(&spmv(), some.into_iter().map(|schedule| (schedule, Measurement::of(&[1.0])))).unwrap());
}

#[test]
fn in_large_spaces_proposals_are_new_and_belong_to_the_space() {
    for seed in 0..6 {
        let space = Space::new(&random_graph(seed, 16), 3).unwrap();
        let machine = Machine::new(space.graph(), seed);
        for search in searches(seed) {
            let proposed = trials(&mut *search.build(space.clone()), 15, |schedule| Some(machine.seconds(schedule)));
            assert_eq!(proposed.iter().map(Schedule::fingerprint).collect::<HashSet<_>>().len(), 15);
            assert!(proposed.iter().all(|schedule| space.contains(schedule)), "{search:?}");
        }
    }
}

#[test]
fn guided_beats_far_more_random_trials_on_a_simulated_halo() {
    let space = Space::new(&halo(6), 3).unwrap();
    let machine = Machine::new(space.graph(), 0);
    let seconds = |schedule: &Schedule| machine.seconds(schedule);
    assert!(
        best(&mut Guided::new(space.clone(), 0), 80, seconds) < 0.95 * best(&mut Random::new(space, 0), 2000, seconds)
    );
}

#[test]
fn guided_does_as_well_as_random_where_no_model_can_help() {
    let space = Space::new(&spmv(), 2).unwrap();
    let total = |solver: &dyn Fn(u64) -> Box<dyn Solver>| {
        let lottery = |seed: u64| {
            move |schedule: &Schedule| {
                let ops = schedule.actions.iter().copied().filter(|action| action.op().is_some());
                1.0 + (Schedule::new(vec![Some(seed as usize)], ops.collect()).fingerprint() % 1000) as f64 / 1000.0
            }
        };
        (0..24).map(|seed| best(&mut *solver(seed), 50, lottery(seed)) - 1.0).sum::<f64>() / 24.0
    };
    let (guided, random) = (
        total(&|seed| Box::new(Guided::new(space.clone(), seed))),
        total(&|seed| Box::new(Random::new(space.clone(), seed))),
    );
    // Either mean is about 0.02, give or take 0.004.
    assert!(guided < random + 0.015, "{guided} against {random}");
}

#[test]
fn a_strategy_of_ones_own_steers_the_tree() {
    struct Slowest;
    impl Strategy for Slowest {
        fn value(&mut self, root: &Stats, _: &Stats, child: &Stats, _: f64) -> f64 {
            child.range().zip(root.range()).map_or(0.0, |(child, root)| f64::from(child.1 == root.1))
        }
    }
    let space = Space::new(&spmv(), 2).unwrap();
    let first = |schedule: &Schedule| 1.0 + schedule.order()[0].op as f64;
    let mean = |solver: &mut dyn Solver| {
        trials(solver, 300, |schedule| Some(first(schedule))).iter().map(first).sum::<f64>() / 300.0
    };
    let mut slowest = Mcts::new(space.clone(), 0).strategy(Slowest);
    assert!(mean(&mut Mcts::new(space, 0)) < 1.3 && mean(&mut slowest) > 2.7);
    assert!(slowest.to_dot().unwrap().contains("Scatter on stream 0"));
}

fn perlmutter() -> Option<Recording> {
    Some(khumbu_store::read_recording(&spmv(), &data("perlmutter/spmv-150000.csv")?).unwrap())
}

#[test]
fn the_space_holds_every_recorded_schedule_that_has_no_spare_sync() {
    let Some(recording) = perlmutter() else { return };
    let (graph, recorded): (_, Vec<_>) = (spmv(), Walk::new(recording).collect());
    let spare = |schedule: &Schedule, index: usize| {
        let mut without = schedule.clone();
        without.actions.remove(index).op().is_none() && graph.check(&without).is_ok()
    };
    let lean: Vec<_> =
        recorded.iter().filter(|schedule| (0..schedule.actions.len()).all(|index| !spare(schedule, index))).collect();
    let listed: HashSet<_> = Walk::new(Space::new(&graph, 2).unwrap()).collect();
    assert_eq!((recorded.len(), lean.len()), (2036, 1808));
    assert!(lean.iter().all(|schedule| listed.contains(schedule)));
}

#[test]
fn the_model_and_guided_work_on_real_gpu_times() {
    let Some(recording) = perlmutter() else { return };
    let seconds = |schedule: &Schedule| recording.measurement(schedule).unwrap().seconds();
    let known: Vec<_> = trials(&mut Random::new(recording.clone(), 0), 60, |_| None)
        .into_iter()
        .map(|schedule| (schedule.clone(), seconds(&schedule)))
        .collect();
    let model = Model::fit(&spmv(), &known).unwrap();
    let error = Walk::new(recording.clone())
        .map(|schedule| (model.predict(&schedule) / seconds(&schedule) - 1.0).abs())
        .sum::<f64>()
        / 2036.0;
    assert!(error < 0.02, "{error}");
    let found = (0..8).map(|seed| best(&mut Guided::new(recording.clone(), seed), 50, seconds)).sum::<f64>() / 8.0;
    assert!(found < 53.6e-6 * 1.005, "{found}");
}
