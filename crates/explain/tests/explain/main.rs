//! Tests of rules, the report and exports.

mod advice;
mod agreement;
mod browser;
mod outputs;
mod page;
mod rules;

use khumbu_core::{Graph, Measurement, Provenance, Run, Schedule, Space, Trial};
use khumbu_search::{Random, Solver};

fn run_of(graph: &Graph, solver: &mut dyn Solver, trials: usize, mut seconds: impl FnMut(&Schedule) -> f64) -> Run {
    let mut run = Run::new(graph.clone(), Provenance::default());
    while let Some(schedule) = solver.propose().filter(|_| run.trials.len() < trials) {
        let seconds = seconds(&schedule);
        solver.observe(&schedule, Some(seconds));
        run.trials.push(Trial::new(schedule, Ok(Measurement::of(&[seconds])), 0.0));
    }
    run
}

fn random_run(graph: &Graph, seed: u64, trials: usize, seconds: impl FnMut(&Schedule) -> f64) -> Run {
    run_of(graph, &mut Random::new(Space::new(graph, 2).unwrap(), seed), trials, seconds)
}
