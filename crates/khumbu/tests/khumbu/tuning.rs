use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use khumbu::graph::{Run, StopReason};
use khumbu::search::DepthFirst;
use khumbu::{Comm, Error, Program, Tuner};
use khumbu_testkit::within;

fn nap(microseconds: u64) {
    std::thread::sleep(Duration::from_micros(microseconds));
}

fn on_two_ranks(tune: fn(&Comm) -> Result<Option<Run>, Error>) -> Result<Run, Error> {
    within(120, move || Ok(khumbu::launch(2, |comm| tune(&comm))?.swap_remove(0).unwrap()))
}

#[test]
fn tuning_finds_overlap() {
    let run = on_two_ranks(|comm| {
        let mut program = Program::new("naps", comm);
        program.device("left").run(|_| nap(8000));
        program.device("right").run(|_| nap(8000));
        program.host("middle").run(|_| nap(8000));
        program.baseline([("middle", 0), ("left", 0), ("right", 0)]);
        let mut tuned = Tuner::new(program).trials(25).race_rounds(16).tune()?;
        let order = tuned.schedule().order();
        assert!(
            order[2].stream.is_none() && order[0].stream != order[1].stream,
            "every rank has the winner: {order:?}"
        );
        tuned.run()?;
        Ok(tuned.record().cloned())
    });
    let summary = run.unwrap().summary.unwrap();
    assert!(summary.verdict.unwrap().significant);
    assert_eq!(summary.profiles.values().map(Vec::len).collect::<Vec<_>>(), [2, 2]);
}

#[test]
fn wrong_and_failing_variants_never_win_and_buffers_are_left_as_found() {
    let run = on_two_ranks(|comm| {
        let (mut program, rank, peer) = (Program::new("variants", comm), comm.rank(), 1 - comm.rank());
        let [y, other] = ["y", "other"].map(|name| program.buffer(name, vec![1.0; 500]));
        program.rewritten_output(y);
        let prepared = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&prepared);
        program.choice("kernel", |program| {
            program
                .device("right")
                .writes(y)
                .run_prepared(move || count.fetch_add(1, SeqCst), move |_, op| (op.write(y).fill(1.0), nap(2000)).0);
            program.device("close").writes(y).run(move |op| (op.write(y).fill(1.0 + 1e-12), nap(2000)).0);
            program.device("wrong").writes(y).run(move |op| op.write(y).fill(1.0 + 1e-6 * rank as f64));
            program.device("lazy").writes(y).run(|_| ());
            program
                .device("errs")
                .writes(y)
                .run(move |op| if rank == 1 { Err("planted") } else { Ok(op.write(y)).map(|y| y.fill(1.0)) });
            program.device("unprepared").writes(y).run_prepared(|| panic!("no memory"), |(), _| ());
        });
        program.post("post", "x").reads(y).writes(other).run(move |op| op.send(y, peer).and(op.receive(other, peer)));
        program.wait("wait", "post");
        program.host("scale").writes(other).run(move |op| op.write(other)[0] *= 2.0);
        let mut tuned =
            Tuner::new(program).solver(|space| DepthFirst::new(space, 0)).race_rounds(12).trials(100).tune()?;
        assert_eq!((tuned.buffers().get(other)[0], prepared.load(SeqCst)), (1.0, 1));
        Ok(tuned.record().cloned())
    });
    let run = run.unwrap();
    let causes = [
        "",
        "",
        "on rank 1, the result is wrong: element 0",
        "is NaN",
        r#"on rank 1, op "kernel (errs)" failed: planted"#,
        "no memory",
    ];
    assert_eq!((run.trials.len(), run.summary.as_ref().unwrap().stop), (6, StopReason::Exhausted));
    for trial in &run.trials {
        let expected = causes[trial.schedule.choices[0].unwrap()];
        assert!(
            trial
                .outcome
                .as_ref()
                .map_or_else(|cause| !expected.is_empty() && cause.contains(expected), |_| expected.is_empty()),
            "{trial:?}"
        );
    }
}

#[test]
fn hooks_reset_verify_and_bound_a_step_that_updates_in_place() {
    let run = on_two_ranks(|comm| {
        let (mut program, steps) = (Program::new("in place", comm), Rc::new(Cell::new(0)));
        let x = program.buffer("x", vec![1.0f32]);
        let factor = program.parameter("factor", [2.0, 2.01, 3.0]);
        let (counted, reset) = (Rc::clone(&steps), Rc::clone(&steps));
        program.host("double").writes(x).uses(factor).run(move |op| {
            assert!(counted.replace(counted.get() + 1) < 4, "the batch is too long");
            op.write(x)[0] *= *op.value(factor) as f32;
        });
        program.on_reset(move |_| reset.set(0));
        program.verify(move |buffers| if buffers.get(x)[0] < 2.5 { Ok(()) } else { Err("too large") });
        program.longest_batch(4);
        Ok(Tuner::new(program).tolerance(0.01).race_rounds(12).tune()?.record().cloned())
    });
    let failures: Vec<_> = run.unwrap().trials.into_iter().filter_map(|trial| trial.outcome.err()).collect();
    assert_eq!(failures, ["on rank 0, the result is wrong: too large"]);
}

#[test]
fn a_bad_baseline_or_option_is_an_error_on_every_rank() {
    let errors = |configure: fn(Program) -> Tuner<Program>| {
        let rank = move |comm: Comm| {
            let mut program = Program::new("step", &comm);
            let y = program.buffer("y", vec![0.0; 4]);
            program.rewritten_output(y);
            program.device("half").writes(y).run(move |op| op.write(y)[..2].fill(1.0));
            Ok(configure(program).tune().err().unwrap())
        };
        let errors = within(60, move || khumbu::launch(3, rank).unwrap());
        assert!(errors.iter().all(|error| *error == errors[0]));
        errors[0].clone()
    };
    assert!(matches!(errors(Tuner::new), Error::Failed(cause) if cause.contains("element 2 is not")));
    assert!(
        matches!(errors(|program| Tuner::new(program).streams(65)), Error::Input(cause) if cause.contains("1 to 64"))
    );
    assert!(
        matches!(errors(|program| Tuner::new(program).baseline("missing.json")), Error::Input(cause) if cause.contains("missing.json"))
    );
}

#[test]
fn a_saved_schedule_loads_into_its_own_graph_only() {
    let folder = tempfile::tempdir().unwrap();
    let test = move |comm: Comm| {
        let program = |name: &str| {
            let mut program = Program::new("step", &comm);
            program.device(name).run(|_| ());
            program.device("other").run(|_| ());
            program
        };
        let tuned = Tuner::new(program("first")).trials(4).race_rounds(10).out(folder.path()).tune()?;
        let (mut step, best) = (program("first").build()?, folder.path().join("best.json"));
        khumbu::load_schedule(&mut step, &best)?;
        assert_eq!(step.schedule(), tuned.schedule());
        khumbu::load_schedule(&mut program("second").build()?, &best)
    };
    let said = within(60, move || khumbu::launch(1, test)).unwrap_err().to_string();
    assert!(["made for another graph", "first", "second"].iter().all(|part| said.contains(part)), "{said}");
}

#[test]
fn a_stop_takes_effect_within_a_trial() {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
    static LATE: AtomicUsize = AtomicUsize::new(0);
    let (stop, mut program) =
        (std::sync::Arc::new(AtomicBool::new(false)), Program::new("stop", &khumbu::Comm::alone()));
    let (flag, choice) = (stop.clone(), program.parameter("stops", [false, true]));
    program
        .host("op")
        .uses(choice)
        .run(move |op| _ = LATE.fetch_add(flag.fetch_or(*op.value(choice), SeqCst).into(), SeqCst));
    let tuned = Tuner::new(program).stop_on(stop).timeout(Duration::from_secs(60)).tune().unwrap();
    assert_eq!((tuned.record().unwrap().trials.len(), LATE.load(SeqCst)), (1, 0));
}

#[test]
fn a_slow_step_gets_some_trials_with_no_budget() {
    let mut program = Program::new("slow", &khumbu::Comm::alone());
    program.host("nap").run(|_| std::thread::sleep(std::time::Duration::from_millis(600)));
    for name in ["left", "right"] {
        program.device(name).run(|_| ());
    }
    let mut step = program.build().unwrap();
    let run = Tuner::on(&mut step).race_rounds(0).tune().unwrap().unwrap();
    assert_eq!(run.trials.len(), 6);
}

#[test]
fn a_timeout_of_zero_is_refused_and_is_no_hang() {
    let mut program = Program::new("idle", &Comm::alone());
    program.host("idle").run(|_| ());
    let refusal = Tuner::new(program).timeout(Duration::ZERO).tune().err().unwrap();
    assert!(matches!(&refusal, Error::Input(cause) if cause.contains("give a positive time")), "{refusal}");
}
