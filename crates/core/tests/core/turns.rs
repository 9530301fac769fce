//! Device ops that communicate run one at a time, in an order that the schedule chooses.

use std::collections::HashSet;

use khumbu_core::{Graph, Kind, Process, Schedule, Space, Spec, Walk};
use khumbu_testkit::random_graph;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::graphs::build;
use crate::processes::{assert_no_spare_sync, conforms};
use crate::union::{edges, spec, unite};

fn nccl(name: &str) -> Value {
    json!({"name": name, "kind": "device", "channel": name, "writes": [name]})
}

/// Whether the vector clocks, which the legality check does not use, put each such op after the one before it.
fn are_in_a_chain(graph: &Graph, schedule: &Schedule) -> bool {
    let communicates = |op: usize| graph.ops()[op].channel.is_some();
    let turns: Vec<(usize, usize)> = (1..)
        .zip(&schedule.actions)
        .filter(|(_, action)| action.op().is_some_and(communicates))
        .filter_map(|(position, action)| Some((position, action.stream()?)))
        .collect();
    let clocks = schedule.clocks();
    turns.windows(2).all(|pair| clocks.reach(pair[1].0, pair[0].1) >= pair[0].0)
}

#[test]
fn two_come_in_either_order_and_beside_a_kernel_but_never_at_once() {
    let graph = build(json!([nccl("halo"), nccl("sum"), {"name": "kernel", "kind": "device"}])).unwrap();
    let space = Space::new(&graph, 2).unwrap();
    assert_eq!(space.orders().count, "24");
    let schedules: Vec<_> = Walk::new(space).collect();
    assert_eq!(schedules.iter().map(Schedule::order).collect::<HashSet<_>>().len(), 24);
    assert!(schedules.iter().all(|schedule| graph.check(schedule).is_ok() && are_in_a_chain(&graph, schedule)));

    let at_once = json!({"actions": [
        {"op": "sum", "stream": 0}, {"op": "halo", "stream": 1}, {"op": "kernel", "stream": 1},
        {"record": 0, "stream": 0}, {"record": 1, "stream": 1}, {"host_wait": 0}, {"host_wait": 1}]});
    let fault = graph.resolve(&serde_json::from_value(at_once).unwrap()).unwrap_err().to_string();
    assert!(fault.contains(r#""sum" and "halo" both communicate, and may run at once"#), "{fault}");
}

#[test]
fn they_stay_on_their_side_of_mpi() {
    let graph = build(json!([
        nccl("a"), nccl("b"), {"name": "reduce", "kind": "host", "collective": true}, nccl("c"),
        {"name": "post", "kind": "post", "channel": "m"}, nccl("d"), {"name": "wait", "kind": "wait", "for": "post"},
    ]));
    assert_eq!(edges(&graph.unwrap()), ["a->reduce", "b->reduce", "reduce->c", "c->post", "wait->d", "post->wait"]);
}

#[test]
fn random_schedules_chain_them_with_no_spare_sync() {
    for seed in 0..150 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut spec = random_graph(seed, 3 + seed as usize % 12).spec().clone();
        for op in spec.ops.iter_mut().filter(|op| op.kind == Kind::Device && op.reads.is_empty()) {
            op.channel = rng.random_bool(0.6).then(|| "nccl".into());
        }
        let graph = Graph::new(spec).unwrap();
        let space = Space::new(&graph, 2 + seed as usize % 3).unwrap();
        for schedule in conforms(&space, seed, 12) {
            assert!(are_in_a_chain(&graph, &schedule), "seed {seed}: {schedule:?}");
            assert_no_spare_sync(&graph, &schedule);
            let tight = space.graph().place(schedule.choices.clone(), &schedule.order());
            assert!(graph.check(&tight).is_ok() && space.contains(&tight), "seed {seed}: {tight:?}");
        }
    }
}

#[test]
fn they_keep_their_order_where_one_may_be_answered_by_another() {
    let all = || spec(json!([nccl("a"), nccl("b"), nccl("c")]));
    assert!(edges(&unite(&[all(), all()]).unwrap()).is_empty());

    let lacking = spec(json!([nccl("b"), nccl("c")]));
    let send = json!({"name": "a", "kind": "device", "channel": "a", "reads": ["a"]});
    let sending = spec(json!([send, nccl("b"), nccl("c")]));
    let mut told = all();
    told.communicates_in_order = true;
    let cases: [&[Spec]; 5] =
        [&[all(), lacking.clone()], &[lacking, all()], &[all(), sending.clone()], &[sending], &[told]];
    for ranks in cases {
        let graph = unite(ranks).unwrap();
        assert_eq!(edges(&graph), ["a->b", "b->c"]);
    }
}
