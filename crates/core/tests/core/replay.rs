//! Schedules that replay, and the shapes of NVIDIA's multi-GPU Jacobi solvers (NVIDIA/multi-gpu-programming-models).

use khumbu_core::replay::Move;
use khumbu_core::{Action, Graph, Kind, NamedSchedule, OpSpec, Schedule, Space, Spec};
use khumbu_testkit::random_graph;
use serde_json::{Value, json};

use crate::processes::conforms;

fn graph(spec: Value) -> Result<Graph, String> {
    Graph::new(serde_json::from_value::<Spec>(spec).unwrap()).map_err(|fault| fault.to_string())
}

/// A relaxation of 64 rows, with the ops that exchange its ghost rows.
fn jacobi(run_ahead: bool, replayable: bool, exchange: &[Value]) -> Graph {
    let relax = |name: &str, rows: &str| json!({"name": name, "kind": "device", "reads": ["old"], "writes": [rows], "accumulates": ["norm"]});
    let mut ops = vec![json!({"name": "clear", "kind": "device", "writes": ["norm"]})];
    ops.extend([relax("first", "new[1]"), relax("last", "new[64]"), relax("inner", "new[2:64]")]);
    ops.push(json!({"name": "fetch", "kind": "device", "reads": ["norm"], "writes": ["fetched"]}));
    ops.extend_from_slice(exchange);
    ops.push(json!({"name": "sum", "kind": "host", "writes": ["fetched"]}));
    for op in ops.iter_mut().filter(|op| op["kind"] == "device") {
        op["replayable"] = replayable.into();
    }
    graph(json!({"name": "jacobi", "run_ahead": run_ahead, "swaps": [["old", "new"]], "op": ops})).unwrap()
}

fn with_nccl(replayable: bool) -> Graph {
    let (reads, writes) = (["new[1]", "new[64]"], ["new[0]", "new[65]"]);
    let halo = json!({"name": "halo", "kind": "device", "channel": "ring", "reads": reads, "writes": writes});
    jacobi(true, replayable, &[halo])
}

/// A legal schedule from words such as `inner@0`, `record:2@1`, `wait:2@0`, and for the host `wait:2`. Stream 0 has
/// normal priority, and the others high.
fn schedule(graph: &Graph, choices: Value, words: &str) -> Schedule {
    let action = |word: &str| {
        let (what, stream) = word.split_once('@').map_or((word, None), |(what, stream)| (what, Some(stream)));
        let (stream, event) = (stream.map(|stream| stream.parse::<usize>().unwrap()), str::parse::<usize>);
        match (what.split_once(':'), stream) {
            (None, _) => json!({"op": what, "stream": stream}),
            (Some(("record", number)), _) => json!({"record": event(number).unwrap(), "stream": stream}),
            (Some((_, number)), None) => json!({"host_wait": event(number).unwrap()}),
            (Some((_, number)), _) => json!({"stream_wait": event(number).unwrap(), "stream": stream}),
        }
    };
    let named = json!({"choices": choices, "actions": Vec::from_iter(words.split_whitespace().map(action))});
    let mut schedule = graph.resolve(&serde_json::from_value::<NamedSchedule>(named).unwrap()).unwrap();
    schedule.high_priority = (1 << schedule.streams()) - 2;
    schedule.into_schedule()
}

fn is_in_space(graph: &Graph, schedule: &Schedule) -> bool {
    Space::new(graph, schedule.streams()).unwrap().with_priorities(true).contains(schedule)
}

#[test]
fn mpi_overlap_is_legal_and_in_the_space() {
    let pass = |name: &str, from: &str, to: &str| json!({"name": name, "kind": "host", "collective": true, "reads": [from], "writes": [to]});
    let graph = jacobi(false, false, &[pass("up", "new[1]", "new[65]"), pass("down", "new[64]", "new[0]")]);
    let words = "clear@0 record:0@0 inner@0  wait:0@1 first@1 record:1@1  wait:0@2 last@2 record:2@2
                 wait:1@0 wait:2@0 fetch@0 record:3@0  wait:1 up wait:2 down  wait:3 sum";
    assert!(is_in_space(&graph, &schedule(&graph, json!({}), words)));
}

#[test]
fn nccl_overlap_is_legal_and_in_the_space() {
    let graph = with_nccl(false);
    let with = |early: &str, late: &str| {
        let words = format!(
            "clear@0 record:0@0  wait:0@1 first@1 last@1 record:1@1  {early} inner@0 wait:1@0 fetch@0 record:2@0
             halo@1 record:3@1  wait:2 sum {late}"
        );
        schedule(&graph, json!({}), &words)
    };
    // NVIDIA's loop waits for the halo as a step ends. The space has that wait in the next, where the halo is needed.
    let (as_written, as_generated) = (with("", "wait:3@0"), with("wait:3@0", ""));
    assert!(as_written.order() == as_generated.order() && is_in_space(&graph, &as_generated));
}

#[test]
fn nccl_graphs_is_legal_and_in_the_space_and_is_one_launch() {
    let graph = with_nccl(true);
    let words = "clear@0 record:0@0  wait:0@1 first@1 last@1 record:1@1 halo@1 wait:2@0 record:2@1
                 inner@0 wait:1@0 fetch@0 record:3@0  wait:3 sum";
    let schedule = schedule(&graph, json!({"graph replay": "on"}), words);
    assert!(is_in_space(&graph, &schedule));

    let replay = graph.replay(&schedule).unwrap();
    let [segment] = &replay.segments[..] else { panic!("{replay:?}") };
    assert!(segment.before.is_empty() && segment.after.is_empty(), "{segment:?}");
    assert_eq!(segment.inside.iter().filter_map(|action| action.op()).count(), 6);
    let moves = Vec::from_iter(replay.moves.into_iter().filter(|&each| each != Move::Nothing));
    let ending = schedule.actions[schedule.actions.len() - 3..].iter().map(|&action| Move::Direct(action));
    assert_eq!(moves, Vec::from_iter([Move::Launch(0)].into_iter().chain(ending)));
}

/// Makes two of three device ops replayable.
fn mark(ops: &mut [OpSpec], count: &mut usize) {
    for op in ops {
        *count += 1;
        op.replayable = op.kind == Kind::Device && !count.is_multiple_of(3);
        mark(&mut op.alternatives, count);
        mark(&mut op.ops, count);
    }
}

#[test]
fn random_replays_pass_the_check_which_misses_no_lost_wait_of_the_host() {
    let (mut branched, mut refused) = (0, 0);
    for seed in 0..200 {
        let mut spec = random_graph(seed, 3 + seed as usize % 14).spec().clone();
        spec.run_ahead = seed % 2 == 1;
        mark(&mut spec.ops, &mut (seed as usize));
        let graph = Graph::new(spec).unwrap();
        for schedule in conforms(&Space::new(&graph, 1 + seed as usize % 4).unwrap(), seed, 10) {
            let Some(mut replay) = graph.replay(&schedule) else { continue };
            graph.check_replay(&schedule, &replay).unwrap();
            let has_syncs = |inside: &[Action]| inside.iter().any(|action| action.op().is_none());
            branched += replay.segments.iter().filter(|segment| has_syncs(&segment.inside)).count();
            if replay.segments.is_empty() || graph.spec().run_ahead {
                continue;
            }
            replay.moves.retain(|each| !matches!(each, Move::Direct(Action::HostWait { .. })));
            assert!(graph.check_replay(&schedule, &replay).is_err(), "seed {seed}");
            refused += 1;
        }
    }
    assert!(branched > 50 && refused > 50, "{branched} graphs with branches, and {refused} refusals");
}

#[test]
fn a_schedule_from_before_ops_were_replayable_still_fits() {
    let (then, now) = (with_nccl(false), with_nccl(true));
    assert!(!now.replays(&now.resolve(&then.name(&then.default_schedule())).unwrap()));
}

#[test]
fn mistakes_are_refused_with_their_causes() {
    let op = |kind: &str| json!([{"name": "a", "kind": kind, "replayable": true}]);
    let fault = graph(json!({"name": "g", "op": op("host")})).unwrap_err();
    assert!(fault.contains("cannot have `replayable`, which is for device ops"), "{fault}");
    let taken = json!({"name": "g", "op": op("device"), "parameter": [{"name": "graph replay", "values": [1]}]});
    assert!(graph(taken).unwrap_err().contains("rename yours"));
    assert!(graph(json!({"name": "g", "op": op("device")})).is_ok());
}
