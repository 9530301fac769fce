//! Starting from an earlier tuning.

use khumbu_core::{Graph, Measurement, Process, Provenance, Run, Schedule, Space, Trial};
use khumbu_search::{Earlier, Guided, Random, Solver};
use khumbu_testkit::{Machine, halo, spmv};

use crate::parameters::{kernel, least, times, valley};

fn run_of(graph: &Graph, solver: &mut dyn Solver, count: usize, seconds: impl Fn(&Schedule) -> f64) -> Run {
    let mut run = Run::new(graph.clone(), Provenance::default());
    for _ in 0..count {
        let schedule = solver.propose().unwrap();
        let time = seconds(&schedule);
        solver.observe(&schedule, Some(time));
        run.trials.push(Trial::new(schedule, Ok(Measurement::of(&[time])), 0.0));
    }
    run
}

fn winner(run: &Run) -> &Schedule {
    &run.trials[run.best().unwrap()].schedule
}

/// The valley, with each size's logarithm moved by `shift` and taken round its list.
fn moved(schedule: &Schedule, shift: [usize; 3]) -> f64 {
    let choices = schedule.choices.iter().zip(shift).map(|(value, shift)| value.map(|value| (value + shift) % 10));
    valley(&Schedule::new(choices.collect(), Vec::new()))
}

#[test]
fn a_like_problem_needs_fewer_trials_and_an_unlike_one_is_still_solved() {
    let space = kernel(&[]);
    let run = run_of(space.graph(), &mut Guided::new(space.clone(), 0), 50, valley);
    let mean = |warm: bool, trials: usize, shift: [usize; 3]| {
        let found = |seed| {
            let mut solver: Box<dyn Solver> = Box::new(Guided::new(space.clone(), seed));
            if warm {
                solver = Earlier::new(&space, &run).unwrap().start(solver);
            }
            // The problem is a thousand times as large now.
            least(&times(&mut *solver, trials, |schedule| Some(1000.0 * moved(schedule, shift)))) / 1000.0
        };
        (1..=3).map(found).sum::<f64>() / 3.0
    };
    let (warm, cold) = (mean(true, 12, [1, 0, 1]), mean(false, 12, [1, 0, 1]));
    assert!(warm - 1.0 < 0.5 * (cold - 1.0), "{warm} against {cold}");
    let misled = mean(true, 50, [7, 6, 4]);
    assert!(misled < 1.2, "{misled}");
}

#[test]
fn the_winner_comes_first_with_any_solver() {
    let space = Space::new(&spmv(), 2).unwrap();
    let machine = Machine::new(space.graph(), 0);
    let run = run_of(space.graph(), &mut Random::new(space.clone(), 0), 30, |schedule| machine.seconds(schedule));
    let mut solver = Earlier::new(&space, &run).unwrap().start(Box::new(Random::new(space.clone(), 1)));
    assert_eq!(solver.propose().as_ref(), Some(winner(&run)));
}

#[test]
fn winners_are_fitted_to_more_ops_fewer_streams_and_new_constraints() {
    let fits = |space: Space, run: &Run| {
        let mut solver = Earlier::new(&space, run).unwrap().start(Box::new(Guided::new(space.clone(), 0)));
        let checked = |schedule: &Schedule| {
            assert!(space.graph().check(schedule).is_ok() && space.contains(schedule));
            Some(schedule.actions.len() as f64)
        };
        assert_eq!(times(&mut *solver, 10, checked).len(), 10);
    };
    let (small, machine) = (Space::new(&halo(2), 3).unwrap(), Machine::new(&halo(2), 0));
    let run = run_of(small.graph(), &mut Random::new(small.clone(), 0), 10, |schedule| machine.seconds(schedule));
    fits(Space::new(&halo(3), 2).unwrap(), &run);
    let free = kernel(&[]);
    fits(kernel(&["x * y * z <= 16"]), &run_of(free.graph(), &mut Random::new(free.clone(), 0), 10, valley));
}

#[test]
fn a_run_of_another_graph_or_without_times_is_refused() {
    let space = kernel(&[]);
    let other = run_of(&spmv(), &mut Random::new(Space::new(&spmv(), 2).unwrap(), 0), 1, |_| 1.0);
    assert!(Earlier::new(&space, &other).unwrap_err().contains("another graph, \"spmv\""));
    let empty = Run::new(space.graph().clone(), Provenance::default());
    assert!(Earlier::new(&space, &empty).unwrap_err().contains("no trial"));
}
