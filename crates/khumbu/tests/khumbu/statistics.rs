//! False gains, drift and failures, on a simulated machine.

use std::cell::Cell;
use std::rc::Rc;

use khumbu::Error;
use khumbu::graph::Run;
use khumbu::search::{Effort, Random};
use khumbu_testkit::spmv;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::simulated::Simulated;

/// Tunes a machine whose `seconds` follow from a trial's index, and from how many samples there have been.
fn tune(
    seed: u64,
    effort: Effort,
    trials: usize,
    noise: f64,
    seconds: impl Fn(usize, usize) -> f64 + 'static,
) -> Result<Run, Error> {
    let machine = Simulated::new(effort, seed, noise, move |schedule, log| {
        Some(seconds(log.admitted.iter().position(|known| known == schedule)?, log.samples))
    });
    machine.tuner(&spmv()).solver(move |space| Random::new(space, seed)).trials(trials).tune()
}

#[test]
fn noise_alone_is_rarely_called_a_gain() {
    for effort in [Effort::CHEAP, Effort::COSTLY] {
        let summaries: Vec<_> =
            (0..200).map(|seed| tune(seed, effort, 30, 0.02, |_, _| 1.0).unwrap().summary.unwrap()).collect();
        let (gains, kept): (Vec<_>, Vec<_>) =
            summaries.iter().partition(|summary| summary.verdict.as_ref().unwrap().significant);
        assert!(gains.len() <= 12, "{} of 200", gains.len());
        assert!(kept.iter().all(|summary| summary.best == 0 && summary.verdict.as_ref().unwrap().speedup == 1.0));
    }
}

#[test]
fn the_leader_wins_although_the_machine_slows_down() {
    for (effort, samples) in [(Effort::CHEAP, 1000), (Effort::COSTLY, 45)] {
        let wins = |&seed: &u64| {
            let mut rng = SmallRng::seed_from_u64(seed);
            let (leader, slow_from) = (rng.random_range(1..40), rng.random_range(0..samples));
            let seconds =
                move |trial, sample| if trial == leader { 0.95 } else { 1.0 } * if sample > slow_from { 1.3 } else { 1.0 };
            tune(seed, effort, 40, 0.01, seconds).unwrap().best() == Some(leader)
        };
        let wins = (0..100).filter(wins).count();
        assert!(wins >= 90, "{wins} of 100 with {effort:?}");
    }
}

#[test]
fn a_slow_reference_is_timed_more_rarely() {
    let samples_of_reference = |reference: f64| {
        let (mut effort, count) = (Effort::CHEAP, Rc::new(Cell::new(0)));
        effort.rounds = (0, 0);
        let counted = Rc::clone(&count);
        let seconds = move |trial, samples| {
            counted.update(|count| count + usize::from(trial == 0 && samples > 0));
            if trial == 0 { reference } else { 1.0 }
        };
        tune(0, effort, 33, 0.0, seconds).unwrap();
        count.get()
    };
    // Its own trial has 24 samples, and each later timing has 5.
    assert_eq!([1.5, 2.5, 100.0].map(samples_of_reference), [24 + 8 * 5, 24 + 4 * 5, 24 + 2 * 5]);
}

#[test]
fn the_interval_covers_the_true_speedup_and_comes_from_fresh_samples() {
    let covers = |&seed: &u64| {
        let verdict = tune(seed, Effort::COSTLY, 30, 0.03, |trial, _| if trial == 0 { 1.2 } else { 1.0 })
            .unwrap()
            .summary
            .unwrap()
            .verdict
            .unwrap();
        assert!(verdict.significant);
        (verdict.speedup_interval[0]..verdict.speedup_interval[1]).contains(&1.2)
    };
    assert!((0..200).filter(covers).count() >= 188);
}

#[test]
fn slow_schedules_are_dropped_early_and_trends_are_flagged() {
    let mut effort = Effort::CHEAP;
    effort.reference_every = 0;
    let run =
        tune(0, effort, 4, 0.001, |trial, sample| [1.0, 3.0, 1.0 + sample as f64 / 1000.0, f64::NAN][trial]).unwrap();
    let flags = |trial: usize| {
        run.trials[trial].outcome.as_ref().map(|time| (time.samples, time.cut_short, time.drifting)).ok()
    };
    assert_eq!(
        [0, 1, 2, 3].map(flags),
        [Some((24, false, false)), Some((3, true, false)), Some((24, false, true)), None]
    );
}

#[test]
fn failures_leave_a_result_while_any_trial_succeeds() {
    let failed_baseline =
        tune(0, Effort::COSTLY, 5, 0.0, |trial, _| if trial == 0 { f64::NAN } else { 1.0 / trial as f64 }).unwrap();
    assert_eq!((failed_baseline.best(), failed_baseline.summary.unwrap().verdict), (Some(4), None));
    let flaky =
        tune(
            0,
            Effort::COSTLY,
            5,
            0.0,
            |trial, sample| if trial == 4 && sample > 9 { f64::NAN } else { 1.0 / (1 + trial) as f64 },
        )
        .unwrap();
    assert_eq!(flaky.best(), Some(3));
    assert!(tune(0, Effort::COSTLY, 5, 0.0, |_, _| f64::NAN).unwrap_err().to_string().contains("all 5 trials failed"));
}

#[test]
fn a_finalist_that_fails_in_the_race_never_wins() {
    let mut too_short = Effort::COSTLY;
    too_short.rounds = (2, 2);
    for effort in [Effort::COSTLY, too_short] {
        let seconds = |trial, samples| match trial {
            1 if samples > 3 => f64::NAN,
            1 => 0.5,
            _ => 1.0 - 0.1 * trial as f64,
        };
        let run = tune(0, effort, 3, 0.001, seconds).unwrap();
        assert_eq!((run.best().unwrap(), run.dropped), (2, [(1, "planted".into())].into()));
    }
}

fn rounds(run: &Run) -> usize {
    run.summary.as_ref().unwrap().verdict.as_ref().unwrap().rounds[0].1.len()
}

#[test]
fn an_undecided_race_goes_on_and_a_clear_one_does_not() {
    let race =
        |seed, noise| tune(seed, Effort::COSTLY, 6, noise, |trial, _| if trial == 0 { 1.3 } else { 1.0 }).unwrap();
    let found = (0..100).filter(|&seed| race(seed, 0.3).best() != Some(0)).count();
    assert!(found >= 95, "{found} of 100");
    assert_eq!(rounds(&race(0, 0.01)), 12);
}

#[test]
fn a_race_that_goes_on_holds_its_error_rate() {
    let runs = Vec::from_iter((0..1000).map(|seed| tune(seed, Effort::COSTLY, 4, 0.3, |_, _| 1.0).unwrap()));
    assert!(runs.iter().filter(|run| rounds(run) > 12).count() > 500);
    let gains = runs.iter().filter(|run| run.best() != Some(0)).count();
    assert!(gains <= 25, "{gains} of 1000");
}

#[test]
fn the_race_grows_with_the_search() {
    let seconds = |trial, _| if trial == 0 { 1.3 } else { 1.0 };
    let [short, long] = [20, 1000].map(|trials| rounds(&tune(0, Effort::COSTLY, trials, 0.001, seconds).unwrap()));
    assert!(short == 12 && long >= 30, "{short} and {long}");
}

#[test]
fn no_schedule_is_blamed_when_the_baseline_fails_too() {
    for working in [3, 20] {
        let seconds = move |_, samples| if samples > working { f64::NAN } else { 1.0 };
        let failure = tune(0, Effort::COSTLY, 8, 0.01, seconds).unwrap_err();
        assert!(failure.to_string().contains("none is blamed"), "{failure}");
    }
    let at_first = |_, samples| if samples < 3 { f64::NAN } else { 1.0 };
    assert!(tune(0, Effort::COSTLY, 8, 0.01, at_first).unwrap_err().to_string().contains("none is blamed"));
}
