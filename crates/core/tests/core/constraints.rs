use std::collections::BTreeSet;

use khumbu_core::{Graph, GraphError, Kind, OpSpec, Parameter, Space, Spec, Value, Walk};

const X: [i32; 4] = [1, 2, 3, 8];
const Y: [i32; 3] = [1, 4, 6];
const PAD: [i32; 3] = [0, 2, 3];

fn spec(constraints: &[&str]) -> Spec {
    let mut spec = Spec::new("kernel");
    let numbers = |name, values: &[i32]| Parameter::new(name, values.iter().map(|&value| value.into()).collect());
    spec.parameters = vec![numbers("x", &X), numbers("y", &Y), numbers("pad", &PAD)];
    spec.constraints = constraints.iter().map(ToString::to_string).collect();
    spec.ops.push(OpSpec::new("kernel", Kind::Host));
    spec
}

fn graph(constraints: &[&str]) -> Result<Graph, GraphError> {
    Graph::new(spec(constraints))
}

/// Checks that the space lists and counts just the values that `meets` accepts.
fn agrees(constraints: &[&str], meets: fn(i32, i32, i32) -> bool) {
    let graph = graph(constraints).unwrap();
    let mut expected = BTreeSet::new();
    for index in 0..X.len() * Y.len() * PAD.len() {
        let (x, y, pad) = (index / 9, index / 3 % 3, index % 3);
        let mut schedule = graph.default_schedule();
        schedule.choices = vec![Some(x), Some(y), Some(pad)];
        assert_eq!(graph.check(&schedule).is_ok(), meets(X[x], Y[y], PAD[pad]), "{constraints:?}");
        if meets(X[x], Y[y], PAD[pad]) {
            expected.insert(schedule.choices);
        }
    }
    let space = Space::new(&graph, 1).unwrap();
    let listed: Vec<_> = Walk::new(space.clone()).map(|schedule| schedule.choices).collect();
    assert_eq!(listed, Vec::from_iter(expected), "{constraints:?}");
    assert_eq!(space.orders().count, listed.len().to_string());
}

#[test]
fn a_space_holds_just_the_values_that_meet_the_constraints() {
    agrees(&["x * y <= 12"], |x, y, _| x * y <= 12);
    agrees(&["pad == 0 || x % pad == 0"], |x, _, pad| pad == 0 || x % pad == 0);
    agrees(&["x <= y", "y <= pad + 1"], |x, y, pad| x <= y && y <= pad + 1);
    agrees(&["!(x == 2.0) && max(x, y) < 8", "pad != 3"], |x, y, pad| x != 2 && x.max(y) < 8 && pad != 3);
    agrees(&["6 / (2 - pad) != 0"], |_, _, pad| pad != 2);
}

#[test]
fn flags_and_names_can_be_compared() {
    let mut spec = spec(&["shared == false || layout == \"rows\"", "!shared || x > 1", "layout != \"a'//b\""]);
    spec.parameters.push(Parameter::new("shared", vec![false.into(), true.into()]));
    spec.parameters.push(Parameter::new("layout", vec![Value::from("rows"), "columns".into()]));
    let space = Space::new(&Graph::new(spec).unwrap(), 1).unwrap();
    assert_eq!(space.orders().count, (9 * (2 * 4 + 3)).to_string());
}

#[test]
fn a_constraint_applies_only_where_its_parameters_arise() {
    let mut spec = spec(&["x <= y"]);
    let (mut tiled, mut choice) = (OpSpec::new("tiled", Kind::Host), OpSpec::new("kernel", Kind::Choice));
    tiled.parameters = vec!["y".into()];
    choice.alternatives = vec![OpSpec::new("plain", Kind::Host), tiled];
    spec.ops = vec![choice];
    let space = Space::new(&Graph::new(spec).unwrap(), 1).unwrap();
    assert_eq!((Walk::new(space.clone()).count(), space.orders().count), (3 * (4 + 7), "33".into()));
}

#[test]
fn each_instance_of_a_graph_has_its_own_constraints() {
    let mut outer = Spec::new("outer");
    outer.graphs.push(spec(&["x <= y", "pad == 0"]));
    for name in ["first", "second"] {
        let mut instance = OpSpec::new(name, Kind::Compound);
        instance.graph = Some("kernel".into());
        outer.ops.push(instance);
    }
    assert_eq!(Space::new(&Graph::new(outer).unwrap(), 1).unwrap().orders().count, (2 * 7 * 7).to_string());
}

#[test]
fn repair_changes_other_parameters_only_as_far_as_it_must() {
    let space = Space::new(&graph(&["x <= y"]).unwrap(), 1).unwrap();
    assert_eq!(space.repair(&[Some(2), Some(0), Some(2)], &[0]), Some(vec![Some(2), Some(1), Some(2)]));
    assert_eq!(space.repair(&[Some(3), Some(0), Some(0)], &[0]), None);
}

#[test]
fn a_bad_constraint_is_refused_with_its_cause() {
    let deep = "(".repeat(490) + "x" + &")".repeat(490);
    let cases: [(&[&str], &str); 19] = [
        (&["x * padd < 4"], "names \"padd\", which is not a parameter (did you mean \"pad\"?)"),
        (&["x > 8"], "no values of the parameters meet constraint \"x > 8\";"),
        (&["x > y", "y > x"], "together with the other constraints"),
        (&["1 > 2"], "no values"),
        (&["x * y >= 4"], "the baseline breaks constraint \"x * y >= 4\" with x = 1, y = 1"),
        (&["x = 1"], "compare with =="),
        (&["x < 4 and y < 4"], "write it as in C"),
        (&["1 <= x <= 4"], "join two comparisons with &&"),
        (&["x <= 8 // y"], "// is not an operator"),
        (&["x == 'one'"], "needs double quotes"),
        (&["!pad || x > 1"], "a number stands where a condition is needed"),
        (&["x <= 1,024"], "a comma"),
        (&["x ** 2 < 9"], "an operator is unknown"),
        (&["(x < 4"], "brackets do not match"),
        (&["x == 1 || y + 1"], "write it as in C"),
        (&["x == \"one\""], "write it as in C"),
        (&[""], "write it as in C"),
        (&[&deep], "write it as in C"),
        (&[&"x + ".repeat(300)], "limit of 1000 characters"),
    ];
    for (constraints, cause) in cases {
        let error = graph(constraints).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// Eight parameters from 1 to 10, which is as many combinations as a constraint may have.
fn large_space(constraint: &str) -> Space {
    let mut spec = spec(&[constraint]);
    let parameter = |name| Parameter::new(name, (1..=10).map(Value::from).collect());
    spec.parameters = ["a", "b", "c", "d", "e", "f", "g", "h"].map(parameter).into();
    Space::new(&Graph::new(spec).unwrap(), 1).unwrap()
}

#[test]
fn a_few_values_among_a_hundred_million_are_all_found() {
    khumbu_testkit::within(60, || {
        // Up to two steps from the first values; or from the last, with the first values too; or three factors of 2.
        let cases = [
            ("a+b+c+d+e+f+g+h <= 10", 45),
            ("a+b+c+d+e+f+g+h >= 78 || max(a,b,c,d,e,f,g,h) == 1", 46),
            ("a*b*c*d*e*f*g*h == 8 || a*b*c*d*e*f*g*h < 2", 121),
        ];
        for (constraint, count) in cases {
            let space = large_space(constraint);
            assert_eq!((Walk::new(space.clone()).count(), space.orders().count), (count, count.to_string()));
        }
    });
}

#[test]
fn a_constraint_that_intervals_cannot_see_through_still_gives_legal_values() {
    khumbu_testkit::within(60, || {
        let space = large_space("(a + 2*(b+c+d+e+f+g+h)) % 2 == 1");
        let choices = space.choose(|_, values| values[values.len() - 1]);
        assert_eq!(choices, [8, 9, 9, 9, 9, 9, 9, 9].map(Some));
    });
}
