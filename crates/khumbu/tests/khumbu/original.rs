use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use khumbu::{Buffer, Comm, Program, Step, Tuner, explain};
use khumbu_testkit::within;

fn nap(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

struct Counter {
    step: Step,
    count: Buffer<u32>,
    /// How often the original step was called.
    calls: Rc<Cell<u32>>,
}

/// Two naps of 3 ms that can overlap, one of which counts by way of scratch. The original takes `milliseconds`.
fn counter(comm: &Comm, milliseconds: u64, adds: u32) -> Counter {
    let mut program = Program::new("counter", comm);
    let [count, scratch] = ["count", "scratch"].map(|name| program.buffer(name, vec![0]));
    program.device("idle").run(move |_| nap(3));
    program.device("count").writes(count).writes(scratch).run(move |op| {
        nap(3);
        op.write(scratch)[0] = 7;
        op.write(count)[0] += 1;
    });
    let calls = Rc::new(Cell::new(0));
    let counted = Rc::clone(&calls);
    program.original(move |buffers| {
        nap(milliseconds);
        counted.update(|calls| calls + 1);
        buffers.get_mut(count)[0] += adds;
    });
    Counter { step: program.build().unwrap(), count, calls }
}

impl Counter {
    fn runs_the_original(&mut self) -> bool {
        let (calls, count) = (self.calls.get(), self.step.buffers().get(self.count)[0]);
        self.step.run().unwrap();
        assert_eq!(self.step.buffers().get(self.count), [count + 1]);
        self.calls.get() > calls
    }
}

#[test]
fn the_original_runs_until_a_schedule_beats_it() {
    for (milliseconds, is_beaten) in [(0, false), (30, true)] {
        let tune = move |comm: Comm| {
            let mut counter = counter(&comm, milliseconds, 1);
            assert!(counter.runs_the_original());
            let run = Tuner::on(&mut counter.step).trials(5).race_rounds(14).tune()?;
            assert_eq!(counter.runs_the_original(), !is_beaten);
            Ok(run)
        };
        let run = within(120, move || khumbu::launch(2, tune)).unwrap().remove(0).unwrap();
        assert_eq!((run.timed().count(), run.best() != Some(0)), (run.trials.len(), is_beaten));
        assert!(explain::verdict(&run).contains("original step"), "{}", explain::verdict(&run));
        assert!(explain::report(&run).contains("The declared ops"));
    }
}

#[test]
fn a_stored_run_remembers_that_the_original_won() {
    within(120, || {
        let folder = tempfile::tempdir().unwrap();
        Tuner::on(&mut counter(&Comm::alone(), 0, 1).step).trials(3).out(folder.path()).tune().unwrap();
        let best = std::fs::read_to_string(folder.path().join("best.json")).unwrap();
        assert!(best.contains("\"format\": 2"), "an older release would run the stand-in: {best}");

        let mut next = counter(&Comm::alone(), 0, 1);
        next.step.load(&next.step.graph().default_schedule()).unwrap();
        assert!(!next.runs_the_original());
        khumbu::load_schedule(&mut next.step, folder.path()).unwrap();
        assert!(next.runs_the_original());
    });
}

#[test]
fn a_time_loop_takes_each_step_once_whichever_wins() {
    for (milliseconds, is_beaten) in [(0, false), (20, true)] {
        within(120, move || {
            let mut counter = counter(&Comm::alone(), milliseconds, 1);
            let mut online = Tuner::on(&mut counter.step).online(100).unwrap();
            (0..100).for_each(|_| online.step(&mut counter.step).unwrap());
            assert!(online.is_settled() && counter.step.buffers().get(counter.count) == [100]);
            assert_eq!(counter.runs_the_original(), !is_beaten);
        });
    }
}

#[test]
fn ops_that_differ_from_the_original_are_an_error() {
    within(120, || {
        let mut counter = counter(&Comm::alone(), 0, 2);
        let error = Tuner::on(&mut counter.step).trials(5).tune().unwrap_err().to_string();
        assert!(error.contains("do not do what the original step does") && error.contains("\"count\""), "{error}");
        assert!(counter.step.schedule().is_original());
    });
}

#[test]
fn a_time_loop_gives_up_when_the_profile_shows_nothing_to_gain() {
    within(120, || {
        let mut program = Program::new("chain", &Comm::alone());
        // A profile is always real. The op outlasts the delays of a busy machine, which are taken off the bound.
        program.host("long").run(|_| nap(50));
        for name in ["a", "b", "c"] {
            program.device(name).run(|_| ());
        }
        let mut step = program.build().unwrap();
        let mut online = Tuner::on(&mut step).race_rounds(0).online(10_000).unwrap();
        (0..30).for_each(|_| online.step(&mut step).unwrap());
        let run = online.record().expect("it has settled");
        assert_eq!(run.summary.as_ref().unwrap().stop, khumbu::graph::StopReason::LittleToGain);
    });
}

#[test]
fn an_original_on_only_some_ranks_is_refused() {
    let build = |comm: Comm| {
        let mut program = Program::new("uneven", &comm);
        program.host("nothing").run(|_| ());
        if comm.rank() == 0 {
            program.original(|_| ());
        }
        Ok(program.build().err().map(|error| error.to_string()))
    };
    for refusal in within(60, move || khumbu::launch(2, build)).unwrap() {
        assert!(refusal.unwrap().contains("on rank 1, no original step"));
    }
}

#[test]
fn the_original_may_borrow_several_buffers_but_none_twice() {
    for is_twice in [false, true] {
        let mut program = Program::new("copy", &Comm::alone());
        let (from, to) = (program.buffer("from", vec![7u8]), program.buffer("to", vec![0u8]));
        program.host("nothing").run(|_| ());
        program.original(move |buffers| {
            let [from, to] = buffers.get_disjoint_mut([from, if is_twice { from } else { to }]);
            to.copy_from_slice(from);
        });
        let mut step = program.build().unwrap();
        assert_eq!(step.run().is_err_and(|error| error.to_string().contains("\"from\" is given twice")), is_twice);
        assert_eq!(step.buffers().get(to), [if is_twice { 0 } else { 7 }]);
    }
}

#[test]
fn an_original_that_ends_the_step_on_one_rank_ends_it_on_all() {
    within(60, || {
        khumbu::launch(2, |comm| {
            let mut program = Program::new("countdown", &comm);
            let left = program.buffer("left", vec![2 + 10 * comm.rank()]);
            program.host("done").may_end().reads(left).run(move |op| {
                if op.read(left)[0] == 0 {
                    op.end_step();
                }
            });
            program.device("count").writes(left).run(move |op| op.write(left)[0] -= 1);
            program.original(move |buffers| match buffers.get_mut(left) {
                [0] => khumbu::end_original_step(),
                left => {
                    left[0] -= 1;
                    Ok(())
                }
            });
            let mut step = program.build()?;
            for ends in [false, false, true] {
                step.run()?;
                assert_eq!(step.ended_early(), ends);
            }
            Ok(())
        })
        .unwrap();

        let mut program = Program::new("undeclared", &Comm::alone());
        program.device("nothing").run(|_| ());
        program.original(|_| khumbu::end_original_step());
        assert!(program.build().unwrap().run().unwrap_err().to_string().contains("declare that op `may_end`"));
    });
}
