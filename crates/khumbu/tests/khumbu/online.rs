//! Tuning in a time loop, on a simulated clock.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use khumbu::graph::{Run, Summary};
use khumbu::search::Search;
use khumbu::{Buffer, Comm, Error, Program, Step, Tuner};
use khumbu_testkit::within;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::simulated::{Clock, noise};

/// Three ops, each of which counts its runs. The second value of `vouched` halves a step's time.
fn counters(comm: &Comm, name: &str) -> Result<(Step, Buffer<u32>, Clock), Error> {
    let (mut program, clock) = (Program::new(name, comm), Clock::default());
    let counts = program.buffer("counts", vec![0; 3]);
    let [vouched, unknown] = ["vouched", "unknown"].map(|name| program.parameter(name, [1, 2]));
    program.equivalent("vouched");
    let (count, own) =
        (move |op: &khumbu::Context, place| op.write(counts.part(place..place + 1))[0] += 1, clock.clone());
    program.host("middle").writes(counts.part(0..1)).run(move |op| count(op, 0));
    program.device("left").uses(vouched).uses(unknown).writes(counts.part(1..2)).run(move |op| {
        own.pass(1.0 / *op.value(vouched) as f64);
        count(op, 1);
    });
    program.device("right").writes(counts.part(2..3)).run(move |op| count(op, 2));
    Ok((program.build()?, counts, clock))
}

/// Runs a job of `steps`, and returns how many it took to settle, and its record.
fn job(folder: &Path, steps: u32) -> (u32, Option<Run>) {
    job_with(Search::default(), folder, steps)
}

fn job_with(search: Search, folder: &Path, steps: u32) -> (u32, Option<Run>) {
    let folder = folder.to_owned();
    let job = move |comm: Comm| {
        let ((mut step, counts, clock), mut unsettled) = (counters(&comm, "counters")?, 0);
        let mut online = clock.drive(Tuner::on(&mut step)).search(search).out(&folder).online(200)?;
        for _ in 0..steps {
            unsettled += u32::from(!online.is_settled());
            online.step(&mut step)?;
        }
        assert_eq!(step.buffers().get(counts), [steps; 3]);
        // Only one rank goes on, which would hang if the tuner still communicated.
        if online.is_settled() && comm.rank() == 1 {
            online.step(&mut step)?;
        }
        Ok((unsettled, online.record().cloned()))
    };
    within(120, move || khumbu::launch(2, job)).unwrap().remove(0)
}

fn values(run: &Run, choice: usize) -> usize {
    run.trials.iter().map(|trial| trial.schedule.choices[choice]).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_time_loop_settles_within_its_budget_and_the_next_job_starts_settled() {
    let folder = tempfile::tempdir().unwrap();
    let (unsettled, run) = job(folder.path(), 210);
    let run = run.unwrap();
    assert!(unsettled <= 200 && [values(&run, 0), values(&run, 1)] == [2, 1]);
    let summary = run.summary.as_ref().unwrap();
    assert!(summary.verdict.as_ref().unwrap().significant && summary.break_even.is_some());
    let (unsettled, again) = job(folder.path(), 5);
    assert_eq!((unsettled, again.unwrap().best()), (0, run.best()));
}

#[test]
fn a_job_that_ends_early_leaves_its_trials_to_the_next() {
    let folder = tempfile::tempdir().unwrap();
    assert!(job(folder.path(), 60).1.is_none());
    let early = khumbu::store::load_run(folder.path()).unwrap().trials;
    let (unsettled, run) = job(folder.path(), 200);
    assert!(early.len() > 5 && run.unwrap().trials.starts_with(&early) && unsettled < 190, "{unsettled}");
}

#[test]
fn jobs_shorter_than_the_race_settle_in_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let run = (0..30).find_map(|_| job(folder.path(), 40).1).unwrap();
    assert!(run.summary.unwrap().verdict.unwrap().significant);
}

/// Two loops, which take a second in all, but are `gain` times as fast in tiles. Also returns a factor on their time.
fn tiled_step(gain: f64) -> (Step, Clock, Arc<Mutex<f64>>) {
    const ROWS: usize = 64;
    let (mut program, clock) = (Program::new("tiled", &Comm::alone()), Clock::default());
    let (u, factor) = (program.grid("u", [ROWS, 1024], vec![0u8; ROWS * 1024]), Arc::new(Mutex::new(1.0)));
    for name in ["first", "second"] {
        let (clock, factor) = (clock.clone(), factor.clone());
        program.loop_over(name, [("j", 0..ROWS)]).writes(u, "j, :").run(move |_, tile| {
            let share = tile[0].len() as f64 / ROWS as f64;
            clock.pass(share / 2.0 * *factor.lock().unwrap() / if share < 1.0 { gain } else { 1.0 });
        });
    }
    (program.build().unwrap(), clock, factor)
}

/// A job of such `steps`, each of which takes `disturb` times as long. Returns the tuning's result, and the job's seconds.
fn tiled_job(budget: usize, steps: usize, gain: f64, mut disturb: impl FnMut() -> f64) -> (Summary, f64) {
    let (mut step, clock, factor) = tiled_step(gain);
    let mut online = clock.drive(Tuner::on(&mut step)).online(budget).unwrap();
    for taken in 1..=steps {
        *factor.lock().unwrap() = disturb();
        online.step(&mut step).unwrap();
        assert!(taken < budget || online.is_settled());
    }
    (online.record().unwrap().summary.clone().unwrap(), clock.seconds())
}

#[test]
fn twelve_steps_find_a_gain_although_any_one_is_disturbed() {
    for disturbed in 1..=12 {
        let mut taken = 0;
        let (summary, _) = tiled_job(12, 12, 1.3, || {
            taken += 1;
            if taken == disturbed { 5.0 } else { 1.0 }
        });
        let verdict = summary.verdict.unwrap();
        assert!(verdict.significant && (verdict.speedup - 1.3).abs() < 1e-3, "step {disturbed}: {verdict:?}");
    }
}

#[test]
fn a_short_job_gains_and_a_larger_budget_costs_at_most_a_few_percent() {
    assert!(tiled_job(12, 40, 2.0, || 1.0).1 < 40.0 / 1.3);
    for gain in [0.5, 1.0, 2.0] {
        let smallest = tiled_job(12, 400, gain, || 1.0);
        for budget in [10, 20, 50, 100, 400] {
            let (summary, seconds) = tiled_job(budget, 400, gain, || 1.0);
            assert!(summary.best_seconds < 1.001 * smallest.0.best_seconds && summary.verdict.is_some());
            assert!(
                seconds < smallest.1 + 1.0 + 0.05 * budget as f64,
                "{gain}, {budget}: {seconds} for {}",
                smallest.1
            );
        }
    }
}

#[test]
fn an_obvious_gain_costs_three_slow_steps_whatever_the_budget() {
    for budget in [12, 24] {
        assert_eq!(tiled_job(budget, budget, 2.0, || 1.0).0.verdict.unwrap().rounds[0].1.len(), 3);
    }
}

#[test]
fn a_guess_that_leads_in_too_few_rounds_is_kept_without_a_claim() {
    for (gain, is_kept) in [(1.05, false), (1.2, true)] {
        let (folder, (mut step, clock, _)) = (tempfile::tempdir().unwrap(), tiled_step(gain));
        let mut online = clock.drive(Tuner::on(&mut step)).out(folder.path()).online(12).unwrap();
        (0..6).for_each(|_| online.step(&mut step).unwrap());
        drop(online);
        let summary = khumbu::store::load_run(folder.path()).unwrap().summary.unwrap();
        assert_eq!((summary.best != 0, summary.verdict.unwrap().significant), (is_kept, false));
    }
}

#[test]
fn noise_alone_is_rarely_called_a_gain() {
    for (budget, jobs) in [(10, 400), (12, 400), (60, 200)] {
        let mut rng = SmallRng::seed_from_u64(0);
        let mut disturb = || noise(&mut rng, 0.1) * if rng.random_bool(0.1) { 3.0 } else { 1.0 };
        let gains = (0..jobs).filter(|_| tiled_job(budget, budget, 1.0, &mut disturb).0.best != 0).count();
        // Twice the level leaves room for chance.
        assert!(gains <= jobs / 20, "{gains} of {jobs} with a budget of {budget}");
    }
}

#[test]
fn only_whole_steps_are_timed_and_a_job_without_any_goes_on() {
    for (whole_one_in, is_tuned) in [(2, true), (usize::MAX, false)] {
        let (mut program, clock, mut taken) = (Program::new("ending", &Comm::alone()), Clock::default(), 0);
        let (x, own) = (program.buffer("x", vec![0]), clock.clone());
        program.host("done").may_end().writes(x).run(move |op| {
            taken += 1;
            if taken % whole_one_in != 0 {
                op.end_step();
            }
        });
        program.device("work").writes(x).run(move |_| own.pass(1.0));
        let mut step = program.build().unwrap();
        let mut online = clock.drive(Tuner::on(&mut step)).online(60).unwrap();
        (0..61).for_each(|_| online.step(&mut step).unwrap());
        assert!(online.is_settled());
        assert_eq!(online.record().and_then(Run::best_seconds), is_tuned.then_some(1.0));
    }
}

/// It counts its steps, but not if both parameters are 2, which is fastest.
fn trap(vouched: bool, clock: Clock) -> (Step, Buffer<u32>) {
    let mut program = Program::new("trap", &Comm::alone());
    let (count, [x, y]) = (program.buffer("count", vec![0]), ["x", "y"].map(|name| program.parameter(name, [1, 2])));
    ["x", "y"].into_iter().filter(|_| vouched).for_each(|name| program.equivalent(name));
    program.device("work").uses(x).uses(y).writes(count).run(move |op| {
        if *op.value(x) + *op.value(y) < 4 {
            clock.pass(1.0);
            op.write(count)[0] += 1;
        }
        clock.pass(1.0);
    });
    for name in ["a", "b"] {
        program.device(name).run(|_| ());
    }
    (program.build().unwrap(), count)
}

/// The count after 100 steps of tuning.
fn counted(folder: &Path, vouched: bool) -> u32 {
    let clock = Clock::default();
    let (mut step, count) = trap(vouched, clock.clone());
    // A solver that is guided by times may never come to the wrong pair.
    let tuner = clock.drive(Tuner::on(&mut step)).solver(|space| khumbu::search::Random::new(space, 0));
    let mut online = tuner.out(folder).online(100).unwrap();
    (0..100).for_each(|_| online.step(&mut step).unwrap());
    step.buffers().get(count)[0]
}

#[test]
fn values_that_passed_apart_are_not_tried_together() {
    within(120, || {
        let folder = tempfile::tempdir().unwrap();
        let (mut step, _) = trap(false, Clock::default());
        let tuner = Tuner::on(&mut step).solver(|space| khumbu::search::Random::new(space, 0));
        let run = tuner.trials(20).race_rounds(0).out(folder.path()).tune().unwrap().unwrap();
        assert!(run.timed().count() < 20);
        assert_eq!(counted(folder.path(), false), 100);
    });
}

#[test]
fn a_trial_from_a_time_loop_does_not_count_as_verified() {
    for checks in [false, true] {
        within(120, move || {
            let (folder, (mut step, count)) = (tempfile::tempdir().unwrap(), trap(false, Clock::default()));
            assert!(counted(folder.path(), true) < 100);
            if checks {
                Tuner::on(&mut step).trials(1).resume(folder.path()).tune().unwrap();
                step.run().unwrap();
                assert_eq!(step.buffers().get(count), [1]);
            }
            assert_eq!(counted(folder.path(), false), 100);
        });
    }
}

#[test]
fn values_that_an_earlier_tuning_verified_are_varied() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_owned();
    // The first tuning's times are real, so a solver that is guided by them would follow noise.
    let search = || {
        let mut search = Search::default();
        search.solver = "random".parse().unwrap();
        search
    };
    let verify = move |comm: Comm| {
        Tuner::on(&mut counters(&comm, "counters")?.0).search(search()).trials(10).race_rounds(0).out(&path).tune()
    };
    assert_eq!(values(&within(120, move || khumbu::launch(2, verify)).unwrap().remove(0).unwrap(), 1), 2);
    let mut run = job_with(search(), folder.path(), 200).1.unwrap();
    run.trials.drain(..10);
    assert_eq!(values(&run, 1), 2);
}

#[test]
fn a_loop_with_two_kinds_of_step_tunes_both() {
    let job = |comm: Comm| {
        let ((mut even, evens, _), (mut odd, odds, _)) = (counters(&comm, "even")?, counters(&comm, "odd")?);
        let (mut first, mut second) = (Tuner::on(&mut even).online(20)?, Tuner::on(&mut odd).online(40)?);
        for _ in 0..40 {
            first.step(&mut even)?;
            second.step(&mut odd)?;
        }
        assert!(first.is_settled() && second.is_settled());
        Ok([even.buffers().get(evens)[2], odd.buffers().get(odds)[2]])
    };
    assert_eq!(within(120, move || khumbu::launch(2, job)).unwrap(), [[40; 2]; 2]);
}
