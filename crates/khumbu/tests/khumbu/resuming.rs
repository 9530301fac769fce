use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use khumbu::graph::{Graph, Kind, OpSpec, Parameter, Run, Schedule, Spec, StopReason};
use khumbu::search::{Effort, Evaluator, Failure};
use khumbu::{Comm, Error, Options, Program, Tuner};
use khumbu_testkit::within;

/// A simulated machine on which each value of one parameter takes a fixed time, until its samples run out.
struct Fixed {
    seconds: [f64; 4],
    samples: usize,
}

impl Evaluator for Fixed {
    fn effort(&self) -> Effort {
        Effort::COSTLY
    }

    fn sample(&mut self, schedule: &Schedule) -> Result<f64, Failure> {
        self.samples = self.samples.checked_sub(1).ok_or_else(|| Failure::Trial("the disk is gone".into()))?;
        // A wobble of 1% that does not favour any schedule.
        Ok(self.seconds[schedule.choices[0].unwrap()] * (1.0 + 0.01 * ((self.samples % 1000) as f64 * 2.4).sin()))
    }
}

fn tune(folder: &Path, machine: Fixed, more: &[(&str, &str)]) -> Result<Run, Error> {
    let mut spec = Spec::new("one");
    spec.parameters.push(Parameter::new("size", (0..4).map(Into::into).collect()));
    spec.ops.push_mut(OpSpec::new("work", Kind::Host)).parameters.push("size".into());
    let mut options = Options::default();
    [("solver", "dfs")].iter().chain(more).for_each(|(key, value)| options.set(key, value).unwrap());
    Tuner::external(&Graph::new(spec).unwrap(), machine).options(options).resume(folder).tune()
}

fn healthy(seconds: [f64; 4]) -> Fixed {
    Fixed { seconds, samples: 1 << 20 }
}

fn rounds(run: &Run) -> usize {
    run.summary.as_ref().unwrap().verdict.as_ref().unwrap().rounds[0].1.len()
}

#[test]
fn an_outage_blames_nothing_and_loses_no_winner() {
    for samples in 0..30 {
        let (folder, seconds) = (tempfile::tempdir().unwrap(), [4.0, 2.0, 2.0, 2.0]);
        let first = tune(folder.path(), healthy(seconds), &[("trials", "2")]).unwrap();
        let error = tune(folder.path(), Fixed { seconds, samples }, &[("trials", "4")]).unwrap_err().to_string();
        assert!(error.contains("the disk is gone") && error.contains("none is blamed"), "{error}");
        assert_eq!(khumbu::store::load_run(folder.path()).unwrap().best(), first.best());

        let last = tune(folder.path(), healthy(seconds), &[]).unwrap();
        assert_eq!((last.timed().count(), last.best()), (4, first.best()), "after {samples} samples");
    }
}

#[test]
fn an_outage_from_the_start_leaves_nothing_to_get_in_the_way() {
    let (folder, seconds) = (tempfile::tempdir().unwrap(), [4.0, 2.0, 2.0, 2.0]);
    assert!(tune(folder.path(), Fixed { seconds, samples: 0 }, &[]).is_err());
    assert_eq!(tune(folder.path(), healthy(seconds), &[]).unwrap().timed().count(), 4);
}

#[test]
fn a_faster_trial_replaces_the_stored_winner() {
    let folder = tempfile::tempdir().unwrap();
    let first = tune(folder.path(), healthy([4.0, 2.0, 2.0, 2.0]), &[("trials", "2")]).unwrap();
    let mut seconds = [4.0, 1.0, 1.0, 1.0];
    seconds[first.trials[1].schedule.choices[0].unwrap()] = 2.0;
    assert!(tune(folder.path(), healthy(seconds), &[("trials", "4")]).unwrap().best() > Some(1));
}

#[test]
fn a_resumed_run_keeps_each_option_that_is_not_given_again() {
    let folder = tempfile::tempdir().unwrap();
    let tune = |given: &[(&str, &str)]| {
        let (mut options, folder) = (Options::default(), folder.path().to_owned());
        given.iter().for_each(|(key, value)| options.set(key, value).unwrap());
        let job = move |comm: Comm| {
            let mut program = Program::new("four", &comm);
            for name in ["a", "b", "c", "d"] {
                program.device(name).run(|_| ());
            }
            Ok(Tuner::new(program).options(options.clone()).resume(&folder).tune()?.record().cloned())
        };
        let run = within(120, move || khumbu::launch(2, job)).unwrap().remove(0).unwrap();
        let stored = ["solver", "strategy", "time", "race rounds", "tolerance"]
            .map(|key| run.provenance.options.get(key).map_or("-", String::as_str));
        format!("{} trials, seed {}, {}", run.trials.len(), run.provenance.seed, stored.join(" "))
    };
    let first = [
        ("trials", "3"),
        ("time", "1h"),
        ("seed", "7"),
        ("strategy", "coverage"),
        ("race_rounds", "0"),
        ("tolerance", "0.5"),
    ];
    assert_eq!(tune(&first), "3 trials, seed 7, mcts coverage 1h 0 5e-1");
    assert_eq!(tune(&[]), "3 trials, seed 7, mcts coverage 1h 0 5e-1");
    assert_eq!(tune(&[("trials", "4"), ("seed", "0")]), "4 trials, seed 0, mcts coverage - 0 5e-1");
    assert_eq!(tune(&[("solver", "guided"), ("tolerance", "0")]), "4 trials, seed 0, guided - - 0 0e0");
}

#[test]
fn asking_for_more_rounds_gives_them() {
    let (folder, seconds) = (tempfile::tempdir().unwrap(), [4.0, 2.0, 3.0, 5.0]);
    assert_eq!(rounds(&tune(folder.path(), healthy(seconds), &[]).unwrap()), 12);
    assert_eq!(rounds(&tune(folder.path(), healthy(seconds), &[("race_rounds", "80")]).unwrap()), 80);
    assert_eq!(rounds(&tune(folder.path(), Fixed { seconds, samples: 0 }, &[("race_rounds", "80")]).unwrap()), 80);
}

#[test]
fn the_finalists_race_again_on_another_placement() {
    let folder = tempfile::tempdir().unwrap();
    tune(folder.path(), healthy([4.0, 2.0, 3.0, 5.0]), &[]).unwrap();
    let header = folder.path().join("run.json");
    let elsewhere = "\"hardware\": {\"placement\": \"7 nodes\",";
    std::fs::write(&header, std::fs::read_to_string(&header).unwrap().replace("\"hardware\": {", elsewhere)).unwrap();

    let again = tune(folder.path(), healthy([4.0, 3.0, 1.0, 5.0]), &[]).unwrap();
    assert_eq!(again.trials[again.best().unwrap()].schedule.choices, [Some(2)]);
    assert_eq!(tune(folder.path(), Fixed { seconds: [1.0; 4], samples: 0 }, &[]).unwrap().best(), again.best());
}

#[test]
fn any_rank_can_stop_a_tuning() {
    for in_a_time_loop in [false, true] {
        let job = move |comm: Comm| {
            let (mut program, stop) = (Program::new("stopped", &comm), Arc::new(AtomicBool::new(false)));
            let (flag, rank, mut runs) = (Arc::clone(&stop), comm.rank(), 0);
            program.host("signal").run(move |_| {
                runs += 1;
                // By then even the longest first trial has ended.
                flag.store(rank == 1 && runs > 40, Relaxed);
                std::thread::sleep(Duration::from_millis(25));
            });
            // With values to try, a time loop does not give up early.
            program.parameter("value", [1, 2]);
            program.equivalent("value");
            for op in 0..12 {
                program.device(&op.to_string()).run(|_| ());
            }
            let mut step = program.build()?;
            let tuner = Tuner::on(&mut step).time(Duration::from_secs(3600)).race_rounds(10_000).stop_on(stop);
            if !in_a_time_loop {
                return tuner.tune();
            }
            let mut online = tuner.online(100_000)?;
            (0..44).try_for_each(|_| online.step(&mut step))?;
            Ok(online.record().cloned())
        };
        let run = within(120, move || khumbu::launch(2, job)).unwrap().remove(0).unwrap();
        assert_eq!(run.summary.unwrap().stop, StopReason::Interrupted);
    }
}

#[test]
fn a_time_of_zero_is_refused_however_it_is_given() {
    let refusal = Options::default().set("time", "0").unwrap_err().to_string();
    let built = Tuner::external(&khumbu_testkit::spmv(), healthy([1.0; 4])).time(Duration::ZERO).tune().unwrap_err();
    assert!(
        [refusal, built.to_string()].iter().all(|said| said.ends_with("give a positive time, such as 30s, 5m or 1h"))
    );
}

/// Format 1 does not say that an op is collective, so a program that does not either stores what format 1 would.
#[test]
fn a_run_of_format_1_that_overlaps_a_collective_with_communication_loads_and_resumes() {
    let build = |is_collective: bool| {
        let mut program = Program::new("nccl", &Comm::alone());
        program.device("nccl").communicates("c").run(|_| ());
        program.device("other").run(|_| ());
        let reduce = program.host("reduce");
        if is_collective { reduce.collective() } else { reduce }.run(|_| ());
        program.build().unwrap()
    };
    within(120, move || {
        let (folder, lone) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let tune = |step: &mut khumbu::Step, trials: usize| {
            Tuner::on(step).trials(trials).race_rounds(2).resume(folder.path()).tune().unwrap().unwrap()
        };
        let (old, mut step) = (tune(&mut build(false), 1), build(true));
        assert!(step.graph().check(&old.trials[0].schedule).is_err());

        std::fs::copy(folder.path().join("best.json"), &lone).unwrap();
        for path in [folder.path(), &folder.path().join("best.json"), lone.path()] {
            khumbu::load_schedule(&mut step, path).unwrap();
            step.run().unwrap();
        }

        let resumed = tune(&mut step, 3);
        assert!(resumed.trials.len() > 1 && resumed.trials[0].seconds() == old.trials[0].seconds());
        assert!(resumed.trials.iter().all(|trial| step.graph().check(&trial.schedule).is_ok()));
        let stored = khumbu::store::load_run(folder.path()).unwrap();
        assert_eq!((stored.trials.len(), stored.best()), (resumed.trials.len(), resumed.best()));
        assert!(stored.summary.is_some());
    });
}

#[test]
fn a_run_of_format_1_goes_on_to_reorder_communication_and_then_says_so() {
    within(120, || {
        let mut program = Program::new("nccl", &Comm::alone());
        program.device("halo").communicates("halo").run(|_| ());
        program.device("sum").communicates("sum").run(|_| ());
        let (mut step, folder) = (program.build().unwrap(), tempfile::tempdir().unwrap());
        let mut tune = |trials: usize| {
            Tuner::on(&mut step).streams(1).trials(trials).race_rounds(2).resume(folder.path()).tune().unwrap().unwrap()
        };
        tune(1);
        let header = folder.path().join("run.json");
        let now = std::fs::read_to_string(&header).unwrap();
        assert!(now.contains(r#""format": 2"#));
        std::fs::write(&header, now.replace(r#""format": 2"#, r#""format": 1"#)).unwrap();

        assert!(tune(4).trials.iter().any(|trial| trial.schedule.order()[0].op == 1));
        assert!(std::fs::read_to_string(&header).unwrap().contains(r#""format": 2"#));
    });
}
