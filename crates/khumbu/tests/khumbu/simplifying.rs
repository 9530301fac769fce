//! Undoing a winner's needless changes, on simulated machines.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use khumbu::explain::Explanation;
use khumbu::graph::{Attribution, Graph, Parameter, Run, Schedule, StopReason};
use khumbu::search::Effort;
use khumbu_testkit::{Machine, random_graph, spmv};

use crate::simulated::Simulated;

/// A machine on which a schedule takes what `truth` says, or has a wrong result.
fn machine(seed: u64, noise: f64, truth: impl Fn(&Schedule) -> Option<f64> + 'static) -> Simulated {
    Simulated::new(Effort::CHEAP, seed, noise, move |schedule, _| truth(schedule))
}

/// The SpMV, with parameters of which only the first matters.
fn graph() -> Graph {
    let mut spec = spmv().spec().clone();
    spec.parameters = ["block", "pad", "unroll"].map(|name| Parameter::new(name, vec![1.into(), 2.into()])).into();
    Graph::new(spec).unwrap()
}

/// A step of 100 µs. The second block saves 20 µs, and `yl` on another stream than `Scatter` saves 10 µs.
fn planted(schedule: &Schedule) -> Option<f64> {
    let stream = |op: usize| schedule.order().iter().find(|issue| issue.op == op).unwrap().stream;
    Some(1e-6 * (100.0 - 20.0 * f64::from(schedule.choices[0] == Some(1)) - 10.0 * f64::from(stream(0) != stream(1))))
}

fn attribution(run: &Run) -> &Attribution {
    run.summary.as_ref().unwrap().attribution.as_ref().unwrap()
}

fn winner(run: &Run) -> &Schedule {
    &run.trials[run.best().unwrap()].schedule
}

#[test]
fn the_changes_that_matter_stay_and_each_has_its_worth() {
    let is_near = |value: f64, truth: f64| (value / truth - 1.0).abs() < 0.15;
    let is_right = |&seed: &u64| {
        let run = machine(seed, 0.006, planted).tuner(&graph()).tune().unwrap();
        assert_eq!(planted(winner(&run)), Some(1e-6 * 70.0));
        let (changes, explanation) = (&attribution(&run).changes, Explanation::of(&run));
        let [choices, order] = explanation.gains.unwrap();
        assert!((choices * order / run.speedup().unwrap() - 1.0).abs() < 1e-9);
        assert!((choices - 100.0 / 80.0).abs() < 0.03 && (order - 80.0 / 70.0).abs() < 0.03, "{choices} and {order}");
        assert!(explanation.advice[0].starts_with("Set block to 2: saves "), "{explanation}");
        changes.len() == 2 && is_near(changes[0].seconds.unwrap(), 20e-6) && is_near(changes[1].seconds.unwrap(), 10e-6)
    };
    let right = (0..10).filter(is_right).count();
    assert!(right >= 9, "{right} of 10");
}

#[test]
fn noise_is_no_reason_to_undo_a_small_gain() {
    let with_padding =
        |schedule: &Schedule| Some(planted(schedule)? * if schedule.choices[1] == Some(1) { 0.98 } else { 1.0 });
    let loses_it = |&seed: &u64| {
        let run = machine(seed, 0.03, with_padding).tuner(&graph()).tune().unwrap();
        let is_padded = |trial: usize| run.trials[trial].schedule.choices[1] == Some(1);
        finalists(&run).any(is_padded) && !is_padded(run.best().unwrap())
    };
    // The noise is greater than the gain, so the race alone misses it now and then.
    let lost = (0..40).filter(loses_it).count();
    assert!(lost <= 13, "{lost} of 40");
}

#[test]
fn a_budget_of_trials_holds_and_still_gives_a_simple_winner() {
    for effort in [Effort::CHEAP, Effort::COSTLY] {
        let machine = Simulated::new(effort, 0, 0.0, |schedule, _| planted(schedule));
        let run = machine.tuner(&graph()).trials(60).tune().unwrap();
        let admitted = &machine.log.borrow().admitted;
        assert!(run.trials.len() == 60 && admitted.iter().all(|ran| run.trials.iter().any(|own| own.schedule == *ran)));
        let worths =
            Vec::from_iter(attribution(&run).changes.iter().map(|change| change.seconds.map(|s| (s * 1e6).round())));
        assert_eq!(worths, [Some(20.0), Some(10.0)], "{:?}", attribution(&run));
    }
}

#[test]
fn a_simpler_schedule_with_a_wrong_result_never_wins() {
    let needs_padding = |schedule: &Schedule| planted(schedule).filter(|_| schedule.choices[..2] != [Some(1), Some(0)]);
    for seed in 0..3 {
        let machine = machine(seed, 0.006, needs_padding);
        let run = machine.tuner(&graph()).tune().unwrap();
        assert_eq!(winner(&run).choices, [Some(1), Some(1), Some(0)]);
        assert!(machine.log.borrow().admitted.contains(winner(&run)));
    }
}

#[test]
fn the_advice_for_a_move_names_the_op_that_had_to_be_passed() {
    // `yl` is declared before both posts, and only `PostSend` has to come before it.
    let truth = |schedule: &Schedule| {
        let place = |op: usize| schedule.order().iter().position(|issue| issue.op == op);
        Some(if place(3) < place(1) { 80e-6 } else { 100e-6 })
    };
    for seed in 0..3 {
        let run = machine(seed, 0.006, truth).tuner(&spmv()).tune().unwrap();
        let advice = Explanation::of(&run).advice;
        assert!(advice.len() == 1 && advice[0].contains("PostSend before yl"), "{advice:?}");
    }
}

#[test]
fn a_late_op_that_pays_stays_in_steps_that_run_ahead() {
    let mut spec = spmv().spec().clone();
    spec.run_ahead = true;
    let graph = Graph::new(spec).unwrap();
    let late = graph.late_choice().unwrap();
    let truth = move |schedule: &Schedule| Some(if schedule.choices[late] == Some(0) { 100e-6 } else { 80e-6 });
    let run = machine(0, 0.006, truth).tuner(&graph).tune().unwrap();
    let explanation = Explanation::of(&run);
    assert_eq!(attribution(&run).changes.len(), 1, "{:?}", attribution(&run));
    assert!(explanation.advice[0].contains(", and what follows it, during the next step: saves "), "{explanation}");
}

/// The trials in the race, after the baseline.
fn finalists(run: &Run) -> impl Iterator<Item = usize> {
    run.summary.as_ref().unwrap().verdict.as_ref().unwrap().rounds[1..].iter().map(|entrant| entrant.0)
}

#[test]
fn on_any_graph_it_takes_at_most_a_fifth_of_the_time_and_loses_none() {
    let mut undone = 0;
    for seed in 0..12 {
        let graph = random_graph(seed, 10);
        let (gpu, same_gpu) = (Machine::new(&graph, seed), Machine::new(&graph, seed));
        let run = machine(seed, 0.01, move |schedule| Some(same_gpu.seconds(schedule))).tuner(&graph).tune().unwrap();
        let spent = &run.summary.as_ref().unwrap().spent;
        assert!(spent.get("simplifying").is_none_or(|own| 5.0 * own <= spent.values().sum()), "seed {seed}: {spent:?}");
        let truth = |trial: usize| gpu.seconds(&run.trials[trial].schedule);
        let fastest = finalists(&run).map(truth).fold(f64::INFINITY, f64::min);
        assert!(truth(run.best().unwrap()) < 1.025 * fastest, "seed {seed}");
        graph.check(winner(&run)).unwrap();
        undone += run.summary.unwrap().attribution.map_or(0, |gain| gain.undone);
    }
    assert!(undone >= 12, "only {undone} changes were undone");
}

#[test]
fn a_tuning_that_is_stopped_anywhere_keeps_its_trials_and_ends_alike() {
    let whole = machine(0, 0.005, planted);
    let (best, all) = (planted(winner(&whole.tuner(&graph()).tune().unwrap())), whole.log.borrow().samples);
    for at in (1..8).map(|eighth| eighth * all / 8).chain([all - 1]) {
        let (folder, flag) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
        let raised = Arc::clone(&flag);
        let stopping = Simulated::new(Effort::CHEAP, 0, 0.005, move |schedule, log| {
            raised.store(log.samples >= at, SeqCst);
            planted(schedule)
        });
        let stopped = stopping.tuner(&graph()).stop_on(flag).out(folder.path()).tune().unwrap();
        assert_eq!(stopped.summary.unwrap().stop, StopReason::Interrupted);

        let again = machine(1, 0.005, planted);
        let resume = || again.tuner(&graph()).resume(folder.path()).tune().unwrap();
        let (resumed, samples) = (resume(), again.log.borrow().samples);
        assert!(resumed.trials.iter().zip(&stopped.trials).all(|(now, then)| now.schedule == then.schedule));
        assert_eq!((planted(winner(&resumed)), attribution(&resumed).changes.len()), (best, 2), "stopped at {at}");
        assert_eq!((resume().best(), again.log.borrow().samples), (resumed.best(), samples), "stopped at {at}");
    }
}
