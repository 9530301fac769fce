//! Graphs whose steps run ahead.

use khumbu_core::{Action, Graph, NamedSchedule, Schedule, Space, Spec};
use khumbu_testkit::random_graph;
use serde_json::{Value, json};

use crate::processes::conforms;

fn graph(spec: Value) -> Result<Graph, String> {
    Graph::new(serde_json::from_value::<Spec>(spec).unwrap()).map_err(|fault| fault.to_string())
}

fn resolve(graph: &Graph, schedule: Value) -> Result<Schedule, String> {
    graph
        .resolve(&serde_json::from_value::<NamedSchedule>(schedule).unwrap())
        .map(khumbu_core::Candidate::into_schedule)
        .map_err(|fault| fault.to_string())
}

/// A relaxation whose ghost rows a device op exchanges, and whose norm the host looks at.
fn relaxation(run_ahead: bool) -> Graph {
    let ops = json!([
        {"name": "edge", "kind": "device", "reads": ["old[0:3]"], "writes": ["new[1]"]},
        {"name": "inner", "kind": "device", "reads": ["old[1:9]"], "writes": ["new[2:8]", "norm"]},
        {"name": "ghosts", "kind": "device", "channel": "x", "reads": ["new[1]"], "writes": ["new[0]"]},
        {"name": "look", "kind": "host", "reads": ["norm"]},
    ]);
    graph(json!({"name": "relax", "run_ahead": run_ahead, "swaps": [["old", "new"]], "op": ops})).unwrap()
}

#[test]
fn playouts_are_legal_and_need_their_waits_for_the_step_before() {
    let (mut carried, mut needed, mut late) = (0, 0, 0);
    for seed in 0..300 {
        let mut spec = random_graph(seed, 2 + seed as usize % 14).spec().clone();
        spec.run_ahead = true;
        let plain = Graph::new(spec.clone()).unwrap();
        spec.swaps = vec![["a".into(), "b".into()]];
        let graph = Graph::new(spec).unwrap_or(plain);
        let space = Space::new(&graph, 1 + seed as usize % 4).unwrap();
        for schedule in conforms(&space, seed, 10) {
            let tight = graph.place(schedule.choices.clone(), &schedule.order());
            graph.check(&tight).unwrap();
            assert!(space.contains(&tight) && space.contains(&schedule), "seed {seed}: {tight:?}");
            assert_eq!(graph.resolve(&graph.name(&schedule)).unwrap(), schedule);
            late += schedule.order().iter().filter(|issue| graph.dag(&schedule.choices).is_late(issue.op)).count();
            for (place, event) in schedule.actions.iter().enumerate().filter_map(|(at, one)| Some((at, one.awaited()?)))
            {
                let is_its_record =
                    |action: &Action| matches!(*action, Action::Record { event: own, .. } if own == event);
                if schedule.actions[place..].iter().any(is_its_record) {
                    let mut without = schedule.clone();
                    without.actions.remove(place);
                    carried += 1;
                    needed += usize::from(graph.check(&without).is_err());
                }
            }
        }
    }
    // A wait that has to go before a record may make one that was found earlier spare.
    assert!(late > 500 && carried > 500 && needed > carried * 9 / 10, "{late} late ops; {needed} of {carried} needed");
}

#[test]
fn the_check_follows_memory_through_the_swaps() {
    let actions = |waits: &[usize]| {
        let mut actions = vec![json!({"op": "edge", "stream": 1}), json!({"record": 0, "stream": 1})];
        actions.splice(0..0, waits.contains(&1).then(|| json!({"stream_wait": 1, "stream": 1})));
        actions.splice(0..0, waits.contains(&0).then(|| json!({"stream_wait": 0, "stream": 0})));
        actions.extend([json!({"op": "inner", "stream": 0}), json!({"record": 1, "stream": 0})]);
        actions.extend([json!({"op": "ghosts", "stream": 1}), json!({"host_wait": 1}), json!({"op": "look"})]);
        json!({"actions": actions})
    };
    resolve(&relaxation(true), actions(&[0])).unwrap();
    let fault = resolve(&relaxation(true), actions(&[1])).unwrap_err();
    assert!(fault.contains(r#""edge" -> "inner" of the next step (buffer "#), "{fault}");
    let fault = resolve(&relaxation(false), actions(&[0])).unwrap_err();
    assert!(fault.contains("before it is recorded"), "{fault}");
}

#[test]
fn a_late_op_comes_before_the_next_step_reuses_its_buffer() {
    let graph = relaxation(true);
    let order = |names: [&str; 4]| {
        let action = |name| if name == "look" { json!({"op": name}) } else { json!({"op": name, "stream": 0}) };
        let mut actions = names.map(action).to_vec();
        actions.insert(names.iter().position(|&name| name == "look").unwrap(), json!({"host_wait": 0}));
        actions.push(json!({"record": 0, "stream": 0}));
        json!({"choices": {"late ops": "from look"}, "actions": actions})
    };
    let schedule = resolve(&graph, order(["edge", "look", "inner", "ghosts"])).unwrap();
    assert!(graph.describe(&schedule).iter().any(|(_, text)| text == "look, of the step before"));
    let fault = resolve(&graph, order(["edge", "inner", "look", "ghosts"])).unwrap_err();
    assert!(fault.contains(r#""look" -> "inner" (buffer "norm")"#), "{fault}");
}

#[test]
fn a_schedule_that_ends_with_a_streams_wait_is_checked_as_a_cycle() {
    let ending = |last: Value| {
        json!({"actions": [
            {"op": "edge", "stream": 1}, {"record": 0, "stream": 1}, {"op": "ghosts", "stream": 1},
            {"op": "inner", "stream": 0}, {"record": 1, "stream": 0}, {"host_wait": 1}, {"op": "look"}, last,
        ]})
    };
    let graph = relaxation(false);
    resolve(&graph, ending(json!({"stream_wait": 0, "stream": 0}))).unwrap();
    assert!(resolve(&graph, ending(json!({"stream_wait": 1, "stream": 1}))).unwrap_err().contains("of the next step"));
    assert!(resolve(&graph, ending(json!({"host_wait": 0}))).unwrap_err().contains("ends while"));
}

#[test]
fn after_orders_the_next_step_too() {
    let ops = json!([{"name": "fill", "kind": "device"}, {"name": "use", "kind": "device", "after": ["fill"]}]);
    let graph = graph(json!({"name": "hidden", "run_ahead": true, "op": ops})).unwrap();
    let actions = json!([
        {"op": "fill", "stream": 0}, {"record": 0, "stream": 0}, {"stream_wait": 0, "stream": 1}, {"op": "use", "stream": 1},
    ]);
    let fault = resolve(&graph, json!({"actions": actions})).unwrap_err();
    assert!(fault.contains(r#""use" -> "fill" of the next step (declared with `after`)"#), "{fault}");
}

#[test]
fn a_wrong_swap_is_refused_with_its_cause() {
    let with = |swaps: Value| {
        let ops = json!([{"name": "copy", "kind": "device", "reads": ["before"], "writes": ["after"]}]);
        let spec = json!({"name": "copy", "run_ahead": true, "swaps": swaps, "op": ops});
        khumbu_core::Graph::written(serde_json::from_value(spec).unwrap()).unwrap_err().to_string()
    };
    assert!(with(json!([["before", "aftre"]])).contains(r#"no op uses it (did you mean "after"?)"#));
    assert!(with(json!([["after", "after"]])).contains("swapped with itself"));
}
