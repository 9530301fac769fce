//! Clauses, options and sessions, as the C and Python interfaces use them.

use std::sync::Arc;

use khumbu::graph::Kind;
use khumbu_front::{Array, Clauses, Element, Session, Settings};
use khumbu_testkit::within;

fn array(name: &str, column_major: bool) -> Array {
    Array {
        name: name.into(),
        element: Element::Real(8),
        shape: vec![10, 6],
        lower: vec![1, 0],
        column_major,
        strides: Vec::new(),
    }
}

fn parse(text: &str) -> Result<Clauses, String> {
    Clauses::parse("op", Kind::Device, text, &[array("u", false), array("f", true)])
}

#[test]
fn regions_mean_what_they_do_in_their_language() {
    for (written, meant) in [
        ("u", "u"),
        ("u[-1]", "u[9:10, 0:6]"),
        ("u[ 1:-1 , ::2 ]", "u[1:9, 0:6:2]"),
        ("u[7:-7]", "u[7:7, 0:6]"),
        ("f[2]", "f[0:6, 2:3]"),
        ("f(2:end - 1, 0)", "f[0:1, 1:9]"),
        ("f (:, end)", "f[5:6, 0:10]"),
        ("f(1:0, 1:5:2)", "f[1:6:2, 0:0]"),
    ] {
        let spec = parse(&format!(" writes u ;reads\n{written}, u;")).unwrap().spec;
        assert_eq!((spec.reads.len(), spec.reads[0].to_string()), (2, meant.into()), "{written}");
    }
}

#[test]
fn edges_are_strips_that_keep_whole_rows_together() {
    let strips = |text: &str| Vec::from_iter(parse(text).unwrap().spec.reads.iter().map(ToString::to_string));
    assert_eq!(strips("reads u[edges(2)]"), ["u[0:2, 0:6]", "u[8:10, 0:6]", "u[2:8, 0:2]", "u[2:8, 4:6]"]);
    assert_eq!(strips("reads f(edges(1))"), ["f[0:1, 0:10]", "f[5:6, 0:10]", "f[1:5, 0:1]", "f[1:5, 9:10]"]);
    assert_eq!(strips("reads u[3, edges(1)]"), ["u[3:4, 0:1]", "u[3:4, 5:6]"]);
    assert_eq!(strips("reads u[edges(5)]"), ["u[0:10, 0:6]"]);
}

#[test]
fn a_range_of_no_rows_is_empty() {
    let none = Array { shape: vec![0, 6], ..array("u", false) };
    let spec = Clauses::parse("op", Kind::Device, "reads u[:1], u[-1:]", &[none]).unwrap().spec;
    assert!(spec.reads.iter().all(|access| access.to_string() == "u[0:0, 0:6]"), "{:?}", spec.reads);
}

#[test]
fn a_wrong_clause_says_what_is_wrong() {
    for (text, cause) in [
        ("read u", r#"did you mean "reads""#),
        ("reads u, writes f", "put a `;` before `writes`"),
        ("reads uu", r#"did you mean "u""#),
        ("reads", "names nothing"),
        ("reads u[10]", "runs from 0 to 9"),
        ("reads u[-11:]", "runs from 0 to 9"),
        ("reads f(0)", "runs from 1 to 10"),
        ("reads f(:, n)", "use numbers, `end`"),
        ("reads u[::0]", "start:end:step"),
        ("reads u[]", "start:end:step"),
        ("reads u[1, 2, 3]", "shape is [10, 6]"),
        ("reads u[edges(-1)]", "not a count"),
        ("reads u[1)", "brackets"),
        ("channel a, b", "exactly one name"),
        ("collective", "only on a host op"),
        ("replayable u", "stands alone"),
    ] {
        let said = parse(text).unwrap_err();
        assert!(said.contains(cause), "{text}: {said}");
    }
}

#[test]
fn a_wrong_option_says_what_is_wrong() {
    let set = |key, value| Settings::default().set(key, value).map_err(|error| error.to_string());
    assert_eq!([set("time", "1.5"), set("time", "2m"), set("about.mesh", "a")], [Ok(()), Ok(()), Ok(())]);
    for (key, value, cause) in [
        ("trails", "1", r#"mean "trials""#),
        ("solver", "best", "guided"),
        ("time", "-1", "positive"),
        ("tolerance", "nan", "0 or more"),
    ] {
        assert!(set(key, value).unwrap_err().contains(cause), "{key}");
    }
}

#[test]
fn a_mistake_that_was_ignored_still_stops_the_program() {
    within(60, || {
        let mut session = Session::new("half", None, false).unwrap();
        let mut op = |name, clauses| session.op(name, Kind::Host, clauses, Some(Arc::new(|_, _| Ok(()))));
        let mistake = op("a", "reads x").unwrap_err().to_string();
        op("b", "").unwrap();
        for error in [session.step(), session.tune(|tuner| tuner)] {
            assert!(error.unwrap_err().to_string().contains(&mistake));
        }
    });
}
