//! Undoing a winner's needless changes, on simulated machines.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use khumbu::explain::Explanation;
use khumbu::graph::{Attribution, Graph, Parameter, Run, Schedule, StopReason};
use khumbu::search::{Effort, Evaluator, Failure};
use khumbu::{Tuner, store};
use khumbu_testkit::{Machine, random_graph, spmv};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// Gives a schedule's true seconds, or `None` if its result is wrong.
type Truth = Rc<dyn Fn(&Schedule) -> Option<f64>>;

/// What a simulated machine has been asked.
#[derive(Default)]
struct Log {
    admitted: Vec<Schedule>,
    samples: Arc<AtomicUsize>,
}

#[derive(Clone)]
struct Simulated {
    effort: Effort,
    truth: Truth,
    /// The most by which a sample is off, as a share.
    noise: f64,
    rng: SmallRng,
    log: Rc<RefCell<Log>>,
    /// The flag is raised at that sample.
    stop: Option<(usize, Arc<AtomicBool>)>,
}

impl Simulated {
    fn new(mut effort: Effort, seed: u64, noise: f64, truth: impl Fn(&Schedule) -> Option<f64> + 'static) -> Self {
        (effort.trial_time, effort.race_time, effort.rounds.1) = (Duration::MAX, Duration::MAX, effort.rounds.0);
        let rng = SmallRng::seed_from_u64(seed);
        Self { effort, truth: Rc::new(truth), noise, rng, log: Rc::default(), stop: None }
    }
}

impl Evaluator for Simulated {
    fn effort(&self) -> Effort {
        self.effort
    }

    fn admit(&mut self, schedule: &Schedule) -> Result<(), Failure> {
        (self.truth)(schedule).ok_or(Failure::Trial("the result is wrong".into()))?;
        self.log.borrow_mut().admitted.push(schedule.clone());
        Ok(())
    }

    fn sample(&mut self, schedule: &Schedule) -> Result<f64, Failure> {
        let taken = self.log.borrow().samples.fetch_add(1, SeqCst) + 1;
        if let Some((_, flag)) = self.stop.as_ref().filter(|stop| stop.0 == taken) {
            flag.store(true, SeqCst);
        }
        let seconds = (self.truth)(schedule).expect("only what was admitted is timed");
        Ok(seconds * (1.0 + self.noise * self.rng.random_range(-1.0..1.0)))
    }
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
        let run = Tuner::external(&graph(), Simulated::new(Effort::CHEAP, seed, 0.01, planted)).tune().unwrap();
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
        let run = Tuner::external(&graph(), Simulated::new(Effort::CHEAP, seed, 0.05, with_padding)).tune().unwrap();
        let is_padded = |trial: usize| run.trials[trial].schedule.choices[1] == Some(1);
        first_race(&run)[1..].iter().any(|finalist| is_padded(finalist.0)) && !is_padded(run.best().unwrap())
    };
    // The noise is greater than the gain, so the race alone misses it now and then.
    let lost = (0..40).filter(loses_it).count();
    assert!(lost <= 13, "{lost} of 40");
}

#[test]
fn a_budget_of_trials_holds_and_still_gives_a_simple_winner() {
    for effort in [Effort::CHEAP, Effort::COSTLY] {
        let machine = Simulated::new(effort, 0, 0.0, planted);
        let run = Tuner::external(&graph(), machine.clone()).trials(60).tune().unwrap();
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
        let machine = Simulated::new(Effort::CHEAP, seed, 0.01, needs_padding);
        let run = Tuner::external(&graph(), machine.clone()).tune().unwrap();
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
        let run = Tuner::external(&spmv(), Simulated::new(Effort::CHEAP, seed, 0.01, truth)).tune().unwrap();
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
    let run = Tuner::external(&graph, Simulated::new(Effort::CHEAP, 0, 0.01, truth)).tune().unwrap();
    let explanation = Explanation::of(&run);
    assert_eq!(attribution(&run).changes.len(), 1, "{:?}", attribution(&run));
    assert!(explanation.advice[0].contains(", and what follows it, during the next step: saves "), "{explanation}");
}

/// A tuning, and how many samples it had taken at the end of its first race and at its own end.
fn counted(graph: &Graph, machine: Simulated) -> (Run, [usize; 2]) {
    let (samples, searched) = (Arc::clone(&machine.log.borrow().samples), Arc::new(AtomicUsize::new(0)));
    let (from, to) = (Arc::clone(&samples), Arc::clone(&searched));
    let run = Tuner::external(graph, machine).progress(move |_| to.store(from.load(SeqCst), SeqCst)).tune().unwrap();
    let raced: usize = first_race(&run).iter().map(|entrant| entrant.1.len()).sum();
    (run, [searched.load(SeqCst) + raced, samples.load(SeqCst)])
}

fn first_race(run: &Run) -> &[(usize, Vec<f64>)] {
    let summary = run.summary.as_ref().unwrap();
    let replaced = summary.attribution.as_ref().map(|gain| &gain.first_race).filter(|rounds| !rounds.is_empty());
    replaced.unwrap_or(&summary.verdict.as_ref().unwrap().rounds)
}

#[test]
fn on_any_graph_it_takes_at_most_a_fifth_of_the_samples_and_loses_no_time() {
    let mut undone = 0;
    for seed in 0..12 {
        let graph = random_graph(seed, 10);
        let (gpu, same_gpu) = (Machine::new(&graph, seed), Machine::new(&graph, seed));
        let machine = Simulated::new(Effort::CHEAP, seed, 0.02, move |schedule| Some(same_gpu.seconds(schedule)));
        let (run, [before, all]) = counted(&graph, machine);
        assert!(5 * (all - before) <= all, "seed {seed}: {before} samples, and then {all}");
        let truth = |trial: usize| gpu.seconds(&run.trials[trial].schedule);
        let fastest = first_race(&run).iter().map(|entrant| truth(entrant.0)).fold(f64::INFINITY, f64::min);
        assert!(truth(run.best().unwrap()) < 1.025 * fastest, "seed {seed}");
        graph.check(winner(&run)).unwrap();
        undone += run.summary.unwrap().attribution.map_or(0, |gain| gain.undone);
    }
    assert!(undone >= 12, "only {undone} changes were undone");
}

#[test]
fn a_tuning_that_is_stopped_while_it_simplifies_keeps_its_verdict_and_goes_on_later() {
    let (whole, [before, all]) = counted(&graph(), Simulated::new(Effort::CHEAP, 0, 0.01, planted));
    for at in [before + (all - before) / 2, all - 1] {
        let (folder, flag) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
        let mut machine = Simulated::new(Effort::CHEAP, 0, 0.01, planted);
        machine.stop = Some((at, Arc::clone(&flag)));
        let stopped = Tuner::external(&graph(), machine).stop_on(flag).out(folder.path()).tune().unwrap();
        let summary = store::load_run(folder.path()).unwrap().summary.unwrap();
        assert_eq!((summary.best, summary.stop), (stopped.best().unwrap(), StopReason::Interrupted));
        assert!(summary.verdict.unwrap().significant);

        let resume = || {
            let machine = Simulated::new(Effort::CHEAP, 1, 0.01, planted);
            Tuner::external(&graph(), machine).resume(folder.path()).tune().unwrap()
        };
        let resumed = resume();
        assert_eq!(planted(winner(&resumed)), planted(winner(&whole)));
        assert_eq!(attribution(&resumed).changes.len(), 2, "{:?}", attribution(&resumed));
        assert_eq!(resume().best(), resumed.best());
    }
}
