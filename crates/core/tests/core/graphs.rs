use khumbu_core::{Access, Cause, Graph, GraphError, Notation, Space, Span};
use serde_json::{Value, json};

pub fn build(mut spec: Value) -> Result<Graph, GraphError> {
    if spec.is_array() {
        spec = json!({"name": "test", "op": spec});
    }
    Graph::new(serde_json::from_value(spec).unwrap())
}

fn edges(graph: &Graph, pick: usize) -> Vec<String> {
    let name = |op: usize| &graph.ops()[op].name;
    let mut edges: Vec<_> =
        graph.dag(&graph.choose(|_| pick)).edges().iter().map(|e| format!("{}>{}", name(e.from), name(e.to))).collect();
    edges.sort();
    edges
}

#[test]
fn accesses_give_edges_unless_regions_are_disjoint_or_both_accumulate() {
    let graph = build(json!([
        {"name": "top", "kind": "device", "writes": ["grid[0, :]"], "accumulates": ["norm"]},
        {"name": "even", "kind": "device", "writes": ["grid[1:9, 0::2]"], "accumulates": ["norm"]},
        {"name": "odd", "kind": "device", "writes": ["grid[1:9, 1::2]"]},
        {"name": "column", "kind": "host", "reads": ["grid[:, 3]"]},
        {"name": "total", "kind": "host", "reads": ["norm"]},
    ]))
    .unwrap();
    assert_eq!(edges(&graph, 0), ["even>total", "odd>column", "top>column", "top>total"]);
    assert_eq!(graph.dag(&[]).edges()[0].cause, Cause::Buffer("grid".into()));
}

#[test]
fn spans_that_share_an_index_are_never_called_disjoint() {
    let spans: Vec<_> = (0..6)
        .flat_map(|start| (start..9).flat_map(move |end| (1..5).map(move |step| Span { start, end, step })))
        .collect();
    for a in &spans {
        for b in &spans {
            let shared = (0..9).any(|index| a.contains(index) && b.contains(index));
            assert!(a.may_overlap(b) || !shared, "{a:?} {b:?}");
            if a.step == b.step || a.step.min(b.step) == 1 {
                assert_eq!(a.may_overlap(b), shared, "{a:?} {b:?}");
            }
        }
    }
    for text in ["grid", "grid[0:3, 2::4]", "größe[5:6]"] {
        assert_eq!(text.parse::<Access>().unwrap().to_string(), text);
    }
    for text in ["", "a[", "a[3:1]", "a[0:4:0]", "a[-1]", "[1]", "a[]"] {
        assert!(text.parse::<Access>().is_err(), "{text}");
    }
}

#[test]
fn channels_order_posts_then_blocking_sends_then_waits_and_posts_hold_buffers() {
    let graph = build(json!([
        {"name": "send", "kind": "host", "channel": "x"},
        {"name": "receive", "kind": "post", "channel": "x", "writes": ["halo"]},
        {"name": "unpack", "kind": "device", "reads": ["halo"]},
        {"name": "wait", "kind": "wait", "for": "receive"},
        {"name": "nccl", "kind": "device", "channel": "sum"},
    ]))
    .unwrap();
    assert_eq!(edges(&graph, 0), ["receive>send", "send>wait", "wait>nccl", "wait>unpack"]);
}

#[test]
fn compounds_expand_in_place_with_their_own_names_channels_and_buffers() {
    let graph = build(json!({"name": "test",
        "graph": [{"name": "face", "op": [
            {"name": "post", "kind": "post", "channel": "c", "writes": ["halo"]},
            {"name": "wait", "kind": "wait", "for": "post"}]}],
        "op": [
            {"name": "left", "kind": "compound", "graph": "face", "bind": {"halo": "grid[0]"}},
            {"name": "right", "kind": "compound", "graph": "face", "bind": {"halo": "grid[9]"}},
            {"name": "use", "kind": "device", "reads": ["grid[5:]"]}]}))
    .unwrap();
    assert_eq!(graph.channels(), ["left/c", "right/c"]);
    assert_eq!(edges(&graph, 0), ["left/post>left/wait", "right/post>right/wait", "right/wait>use"]);
}

#[test]
fn dependencies_cross_an_empty_alternative_and_unread_parameters_are_not_varied() {
    let graph = build(json!({"name": "test", "parameter": [{"name": "block", "values": [1, 2, 3]}], "op": [
        {"name": "a", "kind": "host"},
        {"name": "b", "kind": "choice", "after": ["a"], "alternative": [
            {"name": "skip", "kind": "compound"},
            {"name": "tiled", "kind": "host", "parameters": ["block"]}]},
        {"name": "c", "kind": "host", "after": ["b"]}]}))
    .unwrap();
    assert_eq!(edges(&graph, 0), ["a>c"]);
    assert_eq!(edges(&graph, 1), ["a>b", "b>c"]);
    assert_eq!(Space::new(&graph, 1).unwrap().orders().count, "4");
}

#[test]
fn faults_are_named() {
    let host = |name: &str, after: &str| json!({"name": name, "kind": "host", "after": [after]});
    let post = json!({"name": "p", "kind": "post", "channel": "x"});
    let wait = |name: &str| json!({"name": name, "kind": "wait", "for": "p"});
    let many: Vec<_> = (0..4097).map(|op| json!({"name": op.to_string(), "kind": "host"})).collect();
    let itself = json!([{"name": "again", "kind": "compound", "graph": "g"}]);
    for (spec, message) in [
        (json!([host("a", "b"), host("b", "a")]), r#"cycle: "a" comes after "b", which comes after "a""#),
        (json!([host("a", "a")]), "cycle"),
        (json!([host("pack", "unpak"), host("unpack", "pack")]), r#"(did you mean "unpack"?)"#),
        (json!([host("a", "b"), host("a", "b")]), r#"two ops are named "a""#),
        (json!([post]), "has no wait"),
        (json!([wait("w")]), "does not exist"),
        (json!([post, wait("v"), wait("w")]), "already completes"),
        (json!([{"name": "p", "kind": "host"}, wait("w")]), "name a post"),
        (json!([{"name": "p", "kind": "post"}]), "needs `channel`"),
        (json!([{"name": "p", "kind": "host", "for": "q"}]), "cannot have `for`"),
        (json!([]), "no ops"),
        (json!(many), "limit of 4096 ops"),
        (json!({"name": "t", "graph": [{"name": "g", "op": itself}], "op": itself}), "32 levels"),
    ] {
        let fault = build(spec).unwrap_err().to_string();
        assert!(fault.contains(message), "{fault}");
    }
}

#[test]
fn a_fault_is_told_in_the_notation_of_its_graph() {
    let fault = build(json!([{"name": "p", "kind": "post", "channel": "x"}])).unwrap_err();
    for (notation, advice) in [
        (Notation::File, r#"kind = "wait" and for = "p""#),
        (Notation::Clauses, r#"the clause "for p""#),
        (Notation::Python, r#".wait(NAME, "p")"#),
    ] {
        assert!(fault.in_notation(notation).ends_with(advice), "{fault}");
    }
}

#[test]
fn one_wait_completes_posts_on_several_channels_and_has_accesses_of_its_own() {
    for posts in [json!("left, right"), json!(["left", "right"])] {
        let graph = build(json!([
            {"name": "fill", "kind": "device", "writes": ["u"]},
            {"name": "left", "kind": "post", "channel": "l", "writes": ["a"]},
            {"name": "right", "kind": "post", "channel": "r", "writes": ["b"]},
            {"name": "send", "kind": "host", "channel": "r"},
            {"name": "unpack", "kind": "wait", "for": posts, "reads": ["a", "b"], "writes": ["u"]},
            {"name": "use", "kind": "device", "reads": ["u"]},
        ]))
        .unwrap();
        assert_eq!(edges(&graph, 0), ["fill>unpack", "left>unpack", "right>send", "send>unpack", "unpack>use"]);
        assert_eq!(graph.ops()[4].posts, [1, 2]);
    }
}

#[test]
fn collectives_overlap_no_device_op_that_communicates() {
    let graph = build(json!([
        {"name": "blocking", "kind": "host", "collective": true},
        {"name": "post", "kind": "post", "collective": true, "buffered": true, "reads": ["own"]},
        {"name": "again", "kind": "device", "writes": ["own"]},
        {"name": "wait", "kind": "wait", "for": "post"},
        {"name": "nccl", "kind": "device", "channel": "sum", "reads": ["own"]},
    ]))
    .unwrap();
    assert_eq!(edges(&graph, 0), ["again>nccl", "blocking>nccl", "post>again", "post>wait", "wait>nccl"]);
}

#[test]
fn ops_do_not_overtake_one_that_may_end_the_step() {
    let graph = build(json!([
        {"name": "early", "kind": "device"},
        {"name": "post", "kind": "post", "channel": "c"},
        {"name": "test", "kind": "host", "may_end": true},
        {"name": "wait", "kind": "wait", "for": "post"},
        {"name": "late", "kind": "device"},
    ]))
    .unwrap();
    assert_eq!(edges(&graph, 0), ["post>wait", "test>late"]);
}
