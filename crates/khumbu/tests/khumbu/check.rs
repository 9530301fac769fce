use khumbu::{Comm, Program, Tuner};
use khumbu_testkit::within;

fn mistakes(declare: fn(&Comm) -> Program) -> Vec<String> {
    let check = move |comm: Comm| Tuner::on(&mut declare(&comm).build()?).check();
    let mut all = within(60, move || khumbu::launch(2, check)).unwrap();
    assert_eq!(all[0], all[1]);
    all.remove(0)
}

/// `late` takes what `early` left outside the buffers.
fn through_the_side(comm: &Comm, ordered: bool) -> Program {
    let side = std::sync::Arc::new(std::sync::Mutex::new(0.0));
    let (mut program, [given, taken]) = (Program::new("side", comm), [side.clone(), side.clone()]);
    let [a, b] = ["a", "b"].map(|name| program.buffer(name, vec![0.0]));
    program.on_reset(move |_| *side.lock().unwrap() = 0.0);
    program.device("early").run(move |_| *given.lock().unwrap() = 5.0);
    program.device("other").writes(b).run(move |op| op.write(b)[0] += 1.0);
    let late = program.host("late").writes(a).run(move |op| op.write(a)[0] = *taken.lock().unwrap());
    if ordered {
        late.after("early");
    }
    program
}

#[test]
fn a_pair_that_lacks_a_dependency_is_named() {
    assert_eq!(mistakes(|comm| through_the_side(comm, true)), [""; 0]);
    let found = mistakes(|comm| through_the_side(comm, false));
    assert!(found.len() == 1 && found[0].starts_with(r#"ops "early" and "late" lack a dependency"#), "{found:?}");
}

#[test]
fn state_that_is_not_reset_is_reported_as_that() {
    let found = mistakes(|comm| {
        let (mut program, mut calls) = (Program::new("count", comm), 0);
        let a = program.buffer("a", vec![0]);
        program.host("count").writes(a).run(move |op| {
            calls += 1;
            op.write(a)[0] = calls;
        });
        program
    });
    assert!(found.len() == 1 && found[0].contains("another result when it is repeated"), "{found:?}");
}

#[test]
fn state_that_matters_only_in_the_first_step_is_reported() {
    let found = mistakes(|comm| {
        let (mut program, mut cycle) = (Program::new("cycle", comm), 0);
        let dt = program.buffer("dt", vec![1.0]);
        program.host("advance").writes(dt).run(move |op| {
            op.write(dt)[0] *= if cycle == 0 { 1.0 } else { 2.0 };
            cycle += 1;
        });
        program
    });
    assert!(found.len() == 1 && found[0].contains("on_reset"), "{found:?}");
}

#[test]
fn a_correct_program_that_is_particular_about_its_data_passes() {
    let in_range = mistakes(|comm| {
        let mut program = Program::new("deposit", comm);
        let x = program.buffer("x", (0..1000).map(|index| 1.0 + (f64::from(index) + 0.5) / 1000.0).collect());
        let cells = program.buffer("cells", vec![0.0; 50]);
        program.device("deposit").reads(x).writes(cells).run(move |op| {
            let cells = op.write(cells);
            op.read(x).iter().for_each(|x| cells[((x - 1.0) * 50.0).floor() as isize as usize] += 1.0);
        });
        program
    });
    let whole_numbers = mistakes(|comm| {
        let mut program = Program::new("count", comm);
        let counts = program.buffer("counts", vec![1.0f64, 2.0, 3.0]);
        program.host("count").writes(counts).run(move |op| assert!(op.write(counts).iter().all(|n| n.fract() == 0.0)));
        program
    });
    assert_eq!([in_range, whole_numbers].concat(), [""; 0]);
}

#[test]
fn scratch_that_ops_accumulate_into_may_depend_on_their_order() {
    let found = mistakes(|comm| {
        let mut program = Program::new("sum", comm);
        let [scratch, sign] = ["scratch", "sign"].map(|name| program.buffer(name, vec![0.0f64]));
        for (name, term) in [("large", 1e20), ("opposite", -1e20), ("small", 1.0)] {
            program.device(name).accumulates(scratch).run(move |op| _ = op.accumulate(scratch)[0].add(term));
        }
        program.host("use").reads(scratch).writes(sign).run(move |op| op.write(sign)[0] = op.read(scratch)[0].signum());
        program
    });
    assert_eq!(found, [""; 0]);
}

#[test]
fn declared_ops_that_differ_from_the_original_are_reported() {
    fn doubling(comm: &Comm, x: f64, factor: f64) -> Program {
        let mut program = Program::new("double", comm);
        let [x, y, scratch] = [("x", x), ("y", 0.0), ("scratch", 0.0)].map(|(name, x)| program.buffer(name, vec![x]));
        program.original(move |buffers| buffers.get_mut(y)[0] = 2.0 * buffers.get(x)[0]);
        program.device("scale").reads(x).writes(scratch).run(move |op| op.write(scratch)[0] = factor * op.read(x)[0]);
        program.copy("copy", scratch, y);
        program
    }
    assert_eq!(mistakes(|comm| doubling(comm, 1.0, 2.0)), [""; 0]);
    let [plain, hidden] = [mistakes(|comm| doubling(comm, 1.0, 3.0)), mistakes(|comm| doubling(comm, 0.0, 3.0))];
    assert!(plain.len() == 1 && plain[0].ends_with("is 3e0, where the original gives 2e0"), "{plain:?}");
    assert!(hidden.len() == 1 && hidden[0].contains("data that the check has disturbed"), "{hidden:?}");
}

#[test]
fn state_that_shows_late_is_not_blamed_on_an_order() {
    // The check takes about ten steps, and the state first shows in one of its last.
    fn late<const STEPS: usize>(comm: &Comm) -> Program {
        let (mut program, mut steps) = (Program::new("late", comm), 0);
        let [a, b] = ["a", "b"].map(|name| program.buffer(name, vec![0]));
        program.host("count").writes(a).run(move |op| {
            steps += 1;
            op.write(a)[0] = i32::from(steps > STEPS);
        });
        program.host("other").writes(b).run(move |op| op.write(b)[0] = 1);
        program
    }
    let found = [late::<8>, late::<9>, late::<10>, late::<11>].map(mistakes).concat();
    assert!(!found.is_empty() && found.iter().all(|found| found.contains("when it is repeated")), "{found:?}");
}

#[test]
fn a_failure_that_happens_once_is_never_lost() {
    // The op's runs that are planted to fail span every part of the check.
    let check = |planted: usize| {
        let runs = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
        let (mut program, counted) = (Program::new("flaky", &Comm::alone()), runs.clone());
        let a = program.buffer("a", vec![1.0]);
        program.host("add").writes(a).run(move |op| {
            op.write(a)[0] += 1.0;
            if counted.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == planted { Err("planted") } else { Ok(()) }
        });
        let said = format!("{:?}", Tuner::on(&mut program.build().unwrap()).check());
        (said, runs.load(std::sync::atomic::Ordering::Relaxed))
    };
    within(120, move || {
        for planted in 0..check(usize::MAX).1 {
            let (said, _) = check(planted);
            assert!(said.contains("planted"), "run {planted}: {said}");
        }
    });
}
