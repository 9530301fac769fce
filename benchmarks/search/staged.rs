//! Staged programs on simulated machines: how near the first few trials come to the best order.

use khumbu::graph::{Graph, Kind, Process, Schedule, Space};
use khumbu_testkit::best_order;
use khumbu_testkit::staged::{Rank, conjugate_gradients, stages, stages_with_choices, weather};

use crate::{Figures, best_so_far, mean, search};

const SEEDS: u64 = 5;
const TRIALS: usize = 15;
const NOISE: f64 = 0.01;
/// The moves of the annealing that finds the best order.
const STEPS: usize = 100_000;

/// The baseline with each choice's last alternative, which in these graphs is the fastest.
fn with_best_choices(graph: &Graph) -> Schedule {
    let choices = graph.choose(|choice| graph.choices()[choice].values.len() - 1);
    let mut order = graph.default_schedule().order();
    order.iter_mut().zip(graph.dag(&choices).ops()).for_each(|(issue, &op)| issue.op = op);
    graph.place(choices, &order)
}

pub fn compare(figures: &mut Figures) {
    let programs = [
        ("3 stages", stages(3, Kind::Device)),
        ("12 stages", stages(12, Kind::Device)),
        ("3 stages of host ops", stages(3, Kind::Host)),
        ("a staged finite-volume step", weather()),
        ("conjugate gradients", conjugate_gradients()),
        ("3 stages with choices", stages_with_choices(3)),
        ("12 stages with choices", stages_with_choices(12)),
    ];
    println!("\nstaged programs, simulated: percent over the best order, {SEEDS} seeds");
    println!("{:34}{:>9}{:>9}{:>9}{:>9}{:>12}", "", "baseline", "1 trial", "5", TRIALS, "random, 15");
    let mut worst = f64::NEG_INFINITY;
    for (program, graph) in programs {
        let (space, baseline) = (Space::new(&graph, 2).unwrap(), graph.default_schedule());
        for (machine, rank) in Rank::both(space.graph()) {
            let seconds = |schedule: &Schedule| rank.seconds(schedule);
            let best = best_order(&space, &with_best_choices(&graph), STEPS, seconds);
            let excess = |time: f64| 100.0 * (time.min(seconds(&baseline)) / best - 1.0);
            let runs = |solver: &str| -> Vec<Vec<f64>> {
                let run = |seed| {
                    let mut solver = search(solver, seed).build(space.clone());
                    solver.hint(&baseline, &[rank.profile(&baseline)]);
                    solver.observe(&baseline, Some(seconds(&baseline)));
                    best_so_far(&mut *solver, TRIALS, NOISE, seconds).into_iter().map(excess).collect()
                };
                (0..SEEDS).map(run).collect()
            };
            let guided = runs("guided");
            worst = guided.iter().map(|run| run[TRIALS - 1]).fold(worst, f64::max);
            let (guided, random) = (mean(&guided), mean(&runs("random"))[TRIALS - 1]);
            let case = format!("{program}, {machine}");
            let start = excess(f64::INFINITY);
            println!("{case:34}{start:9.1}{:9.1}{:9.1}{:9.1}{random:12.1}", guided[0], guided[4], guided[TRIALS - 1]);
        }
    }
    println!("the worst run of guided is {worst:.1}% over after {TRIALS} trials");
    figures.insert("staged_worst_excess_percent_15".into(), worst);
}
