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
