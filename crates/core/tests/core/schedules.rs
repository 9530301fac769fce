use khumbu_core::{Measurement, Process, Space, format_seconds};
use khumbu_testkit::random_graph;
use serde_json::json;

use crate::graphs::build;

#[test]
fn the_check_names_each_fault() {
    let graph = build(json!([
        {"name": "fill", "kind": "device", "writes": ["a"]},
        {"name": "sum", "kind": "device", "reads": ["a"]}]))
    .unwrap();
    let op = |name: &str, stream: usize| json!({"op": name, "stream": stream});
    let record = |event: usize, stream: usize| json!({"record": event, "stream": stream});
    let end = json!({"host_wait": 7});
    let resolve = |actions| graph.resolve(&serde_json::from_value(json!({"format": 1, "actions": actions})).unwrap());
    resolve(json!([op("fill", 0), record(3, 0), {"stream_wait": 3, "stream": 1}, op("sum", 1), record(7, 1), end]))
        .unwrap();
    resolve(json!([op("fill", 0), record(3, 0), {"host_wait": 3}, op("sum", 1), record(7, 1), end, end])).unwrap();
    for (actions, message) in [
        (json!([op("fill", 0), op("sum", 1)]), r#"edge "fill" -> "sum" (buffer "a") is not covered"#),
        (json!([record(3, 0), op("fill", 0), {"host_wait": 3}, op("sum", 1)]), "not covered"),
        (json!([op("sum", 0)]), r#"issued before "fill""#),
        (json!([op("fill", 0), op("sum", 0)]), r#"ends while "sum" may still run"#),
        (json!([op("fill", 0), record(7, 0), end]), r#""sum" is never issued"#),
        (json!([op("fill", 0), op("fill", 0)]), "issued twice"),
        (json!([record(7, 0), record(7, 1)]), "recorded twice"),
        (json!([end]), "before it is recorded"),
        (json!([{"op": "fill"}]), "needs a stream"),
        (json!([op("fill", 64)]), "limit of 64 streams"),
        (json!([op("fil", 0)]), r#"did you mean "fill""#),
        (json!([{"record": 1}]), "action 0 must have"),
    ] {
        let fault = resolve(actions).unwrap_err().to_string();
        assert!(fault.contains(message), "{fault}");
    }
}

#[test]
fn schedules_survive_json() {
    for seed in 0..100 {
        let graph = random_graph(seed, 12);
        let schedule = Space::new(&graph, 3).unwrap().sample(&mut |count| (seed as usize * 7 + 1) % count);
        let text = serde_json::to_string(&graph.name(&schedule)).unwrap();
        assert_eq!(graph.resolve(&serde_json::from_str(&text).unwrap()).unwrap(), schedule);
    }
}

#[test]
fn samples_are_summarised() {
    let samples: Vec<_> = (0..=100).rev().map(f64::from).collect();
    let measurement = Measurement::of(&samples);
    assert_eq!(measurement.percentiles, [1.0, 10.0, 50.0, 90.0, 99.0]);
    assert!((measurement.deviation - 29.3).abs() < 0.01);
    assert_eq!([53.64e-6, 0.99999e-3, 120.4, 0.0].map(format_seconds), ["53.6 µs", "1.00 ms", "120 s", "0 ns"]);
}
