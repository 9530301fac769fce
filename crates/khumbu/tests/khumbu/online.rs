use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use khumbu::graph::Run;
use khumbu::{Buffer, Comm, Error, Program, Step, Tuner};
use khumbu_testkit::within;

/// Three naps that can overlap, each of which counts its runs. The parameters change nothing.
fn naps(comm: &Comm, name: &str) -> Result<(Step, Buffer<u32>), Error> {
    let mut program = Program::new(name, comm);
    let counts = program.buffer("counts", vec![0; 3]);
    let [vouched, unknown] = ["vouched", "unknown"].map(|name| program.parameter(name, [1, 2]));
    program.equivalent("vouched");
    let nap = move |op: &khumbu::Context, place: usize| {
        std::thread::sleep(Duration::from_millis(3));
        op.write(counts.part(place..place + 1))[0] += 1;
    };
    program.host("middle").writes(counts.part(0..1)).run(move |op| nap(op, 0));
    program.device("left").uses(vouched).uses(unknown).writes(counts.part(1..2)).run(move |op| nap(op, 1));
    program.device("right").writes(counts.part(2..3)).run(move |op| nap(op, 2));
    Ok((program.build()?, counts))
}

/// Runs a job of `steps`, and returns how many it took to settle, and its record.
fn job(folder: &Path, steps: u32) -> (u32, Option<Run>) {
    let folder = folder.to_owned();
    let job = move |comm: Comm| {
        let ((mut step, counts), mut unsettled) = (naps(&comm, "naps")?, 0);
        let mut online = Tuner::on(&mut step).out(&folder).online(200)?;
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
    // On a busy machine the ranks are slow to meet, and a trial may then take six steps.
    assert!(early.len() > 5 && run.unwrap().trials.starts_with(&early) && unsettled < 190, "{unsettled}");
}

#[test]
fn jobs_shorter_than_the_race_settle_in_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let run = (0..30).find_map(|_| job(folder.path(), 40).1).unwrap();
    assert!(run.summary.unwrap().verdict.unwrap().significant);
}

#[test]
fn a_small_budget_gives_a_verdict() {
    for budget in [50, 100, 140] {
        let job = move |comm: Comm| {
            let mut step = naps(&comm, "naps")?.0;
            let mut online = Tuner::on(&mut step).online(budget)?;
            (0..budget).try_for_each(|_| online.step(&mut step))?;
            Ok(online.record().unwrap().summary.clone())
        };
        assert!(within(120, move || khumbu::launch(1, job)).unwrap().remove(0).unwrap().verdict.is_some(), "{budget}");
    }
}

/// It counts its steps, but not if both parameters are 2, which is fastest.
fn trap(vouched: bool) -> (Step, Buffer<u32>) {
    let mut program = Program::new("trap", &Comm::alone());
    let (count, [x, y]) = (program.buffer("count", vec![0]), ["x", "y"].map(|name| program.parameter(name, [1, 2])));
    ["x", "y"].into_iter().filter(|_| vouched).for_each(|name| program.equivalent(name));
    program.device("work").uses(x).uses(y).writes(count).run(move |op| {
        if *op.value(x) + *op.value(y) < 4 {
            std::thread::sleep(Duration::from_millis(1));
            op.write(count)[0] += 1;
        }
    });
    for name in ["a", "b"] {
        program.device(name).run(|_| ());
    }
    (program.build().unwrap(), count)
}

/// The count after 100 steps of tuning.
fn counted(folder: &Path, vouched: bool) -> u32 {
    let (mut step, count) = trap(vouched);
    // A solver that is guided by noisy times may never come to the wrong pair.
    let tuner = Tuner::on(&mut step).solver(|space| khumbu::search::Random::new(space, 0));
    let mut online = tuner.out(folder).online(100).unwrap();
    (0..100).for_each(|_| online.step(&mut step).unwrap());
    step.buffers().get(count)[0]
}

#[test]
fn values_that_passed_apart_are_not_tried_together() {
    within(120, || {
        let folder = tempfile::tempdir().unwrap();
        let (mut step, _) = trap(false);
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
            let (folder, (mut step, count)) = (tempfile::tempdir().unwrap(), trap(false));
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
    let search = || {
        let mut search = khumbu::search::Search::default();
        search.solver = "random".parse().unwrap();
        search
    };
    let verify = move |comm: Comm| {
        Tuner::on(&mut naps(&comm, "naps")?.0).search(search()).trials(10).race_rounds(0).out(&path).tune()
    };
    assert_eq!(values(&within(120, move || khumbu::launch(2, verify)).unwrap().remove(0).unwrap(), 1), 2);
    let mut run = job(folder.path(), 200).1.unwrap();
    run.trials.drain(..10);
    assert_eq!(values(&run, 1), 2);
}

#[test]
fn a_loop_with_two_kinds_of_step_tunes_both() {
    let job = |comm: Comm| {
        let ((mut even, evens), (mut odd, odds)) = (naps(&comm, "even")?, naps(&comm, "odd")?);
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
