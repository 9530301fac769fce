//! Reading loops, the ways in which they are cut, and the check of a cut.

use std::sync::Arc;

use khumbu_core::loops::{Call, Extent, Loop, Map, Mode, Outline, Plan, Written, verify};
use khumbu_core::{Graph, Kind, OpSpec, Spec};
use serde_json::{Value, json};

fn graph(ops: Value) -> Graph {
    Graph::new(serde_json::from_value(json!({"name": "step", "op": ops})).unwrap()).unwrap()
}

fn each(name: &str, over: &str, reads: &[&str], writes: &[&str]) -> Value {
    json!({"name": name, "kind": "loop", "over": over, "reads": reads, "writes": writes})
}

fn exchange(name: &str, reads: &[&str], writes: &[&str]) -> [Value; 2] {
    [
        json!({"name": name, "kind": "post", "channel": name, "reads": reads, "writes": writes}),
        json!({"name": format!("{name}_done"), "kind": "wait", "for": name}),
    ]
}

fn ways(graph: &Graph) -> Vec<Vec<&str>> {
    graph.spec().cuts.iter().map(|cut| cut.ways.iter().map(|way| way.name.as_str()).collect()).collect()
}

/// The choices with which the first cut takes a way.
fn taking(graph: &Graph, way: &str) -> Vec<Option<usize>> {
    let value = 1 + ways(graph)[0].iter().position(|&name| name == way).unwrap();
    graph.choose(|choice| if choice == 0 { value } else { 0 })
}

/// Each piece of a way, with its iterations.
fn pieces(graph: &Graph, way: &str) -> Vec<String> {
    let dag = graph.dag(&taking(graph, way));
    let pieces = dag.ops().iter().filter_map(|&op| graph.piece(op));
    pieces.map(|piece| format!("{}: {}", piece.name, piece.over.join(" | "))).collect()
}

/// Whether two ops may run at the same time under a way.
fn overlap(graph: &Graph, way: &str, a: &str, b: &str) -> bool {
    let dag = graph.dag(&taking(graph, way));
    let [a, b] = [a, b].map(|name| *dag.ops().iter().find(|&&op| graph.ops()[op].name == name).unwrap());
    !dag.precedes(a, b) && !dag.precedes(b, a)
}

#[test]
fn a_loop_that_feeds_a_message_does_its_rim_first() {
    let [post, wait] = exchange("halo", &["v[1]", "v[512]"], &["v[0]", "v[513]"]);
    let graph = graph(json!([each("relax", "j in 1:513", &["u[j-1:j+2]"], &["v[j]"]), post, wait]));
    assert_eq!(ways(&graph), [["rim first", "fused", "split and fused"]]);
    assert_eq!(pieces(&graph, "rim first"), ["relax.rim: j in 1:2 and 512:513", "relax.core: j in 2:512"]);
    assert!(overlap(&graph, "rim first", "relax.core", "halo_done"));
    assert!(overlap(&graph, "rim first", "relax.core", "relax.rim"));
    assert!(!overlap(&graph, "rim first", "relax.rim", "halo"));
    assert_eq!(graph.default_schedule().order()[0].op, 0, "the baseline runs the loop whole");
}

fn weather_stage(stage: usize) -> Vec<Value> {
    let name = |op: &str| format!("{op}{stage}");
    let mut ops = vec![json!({"name": name("pack"), "kind": "device", "writes": ["out"],
        "reads": ["state[0:4, 2:52, 2:4]", "state[0:4, 2:52, 50:52]"]})];
    ops.extend(exchange(&name("halo"), &["out"], &["in"]));
    ops.push(json!({"name": name("unpack"), "kind": "device", "reads": ["in"],
        "writes": ["state[0:4, 2:52, 0:2]", "state[0:4, 2:52, 52:54]"]}));
    let cells = "k in 0:50, i in 0:50";
    ops.push(each(&name("flux"), "k in 0:50, i in 0:51", &["state[0:4, k+2, i:i+4]"], &["flux[0:4, k, i]"]));
    ops.push(each(&name("tend"), cells, &["flux[0:4, k, i:i+2]"], &["tend[0:4, k, i]"]));
    ops.push(each(&name("apply"), cells, &["tend[0:4, k, i]"], &["state[0:4, k+2, i+2]"]));
    ops
}

#[test]
fn splitting_follows_the_innermost_index_through_several_loops() {
    let graph = graph(json!(weather_stage(1)));
    assert_eq!(ways(&graph), [["core first", "split through", "fused", "split and fused"]]);
    let cores = "flux1+tend1+apply1.core: k in 0:50, i in 2:49 | k in 0:50, i in 2:48 | k in 0:50, i in 3:47";
    assert_eq!(pieces(&graph, "split through")[0], cores);
    assert!(overlap(&graph, "split through", "flux1+tend1+apply1.core", "unpack1"));
    assert!(!overlap(&graph, "split through", "flux1+tend1+apply1.rim", "unpack1"));
    assert!(overlap(&graph, "core first", "flux1.core", "unpack1"));
    assert_eq!(
        graph.describe_loops(&taking(&graph, "fused")),
        ["flux1, tend1 and apply1 run together in tiles of 16 rows"]
    );
}

#[test]
fn many_loops_make_few_decisions() {
    let stages = graph(json!((0..14).flat_map(weather_stage).collect::<Vec<_>>()));
    let reduced = |step: usize| {
        let total = json!({"name": format!("total{step}"), "kind": "host", "reads": ["u"], "writes": ["scale"]});
        [each(&format!("scale{step}"), "i in 0:100000", &["scale"], &["u[i]"]), total]
    };
    let apart = graph(json!((0..40).flat_map(reduced).collect::<Vec<_>>()));
    for graph in [stages, apart] {
        assert!((2..=12).contains(&graph.choices().len()), "{:?}", graph.choices());
        assert!(graph.likely_cuts(&graph.choose(|_| 0)).len() >= 3);
    }
}

#[test]
fn cores_are_fused_across_periodic_copies_but_not_across_after() {
    let copy =
        json!({"name": "wrap", "kind": "device", "reads": ["b[64]", "b[0:66, 64]"], "writes": ["b[0]", "b[0:66, 0]"]});
    let first = each("first", "j in 1:65, i in 1:65", &["a[j, i]"], &["b[j, i]"]);
    let mut second = each("second", "j in 1:65, i in 1:65", &["b[j-1:j+1, i-1:i+1]"], &["c[j, i]"]);
    let fused = graph(json!([first, copy, second]));
    let cores = "first+second.core: j in 1:65, i in 1:65 | j in 2:65, i in 2:65";
    assert_eq!(pieces(&fused, "fused"), [cores, "second.rim: j in 1:2, i in 1:65; j in 2:65, i in 1:2"]);

    second["after"] = json!(["wrap"]);
    let apart = graph(json!([first, copy, second]));
    assert_eq!(apart.spec().cuts.len(), 2);
    let dag = apart.dag(&apart.choose(|choice| usize::from(!apart.choices()[choice].is_parameter)));
    assert!(dag.precedes(1, *dag.ops().last().unwrap()), "a piece keeps its loop's `after`");
}

#[test]
fn a_map_finds_the_rows_that_need_ghosts_and_the_graph_survives_storing() {
    let [post, wait] = exchange("halo", &[], &["p[8:10]"]);
    let map =
        json!({"name": "columns", "offsets": [0, 2, 3, 4, 4, 6, 7, 8, 9], "indices": [0, 8, 1, 2, 4, 9, 5, 6, 7]});
    let spec = json!({"name": "cg", "map": [map], "op": [post, wait, each("product", "i in 0:", &["p[columns(i)]"], &["q[i]"])]});
    let refused = Graph::new(serde_json::from_value(spec.clone()).unwrap()).unwrap_err().to_string();
    assert!(refused.contains("give a number"), "{refused}");

    let graph = Graph::new(serde_json::from_str(&spec.to_string().replace("i in 0:", "i in 0:8")).unwrap()).unwrap();
    assert_eq!(pieces(&graph, "core first"), ["product.core: i in 1:4 and 5:8", "product.rim: i in 0:1 and 4:5"]);
    assert!(overlap(&graph, "core first", "product.core", "halo_done"));
    let reread = Graph::new(serde_json::from_str(&serde_json::to_string(graph.spec()).unwrap()).unwrap()).unwrap();
    assert_eq!(reread.outline(), graph.outline());
}

#[test]
fn the_first_guess_fuses_what_outgrows_the_cache_in_tiles_that_fit_all_its_data() {
    let guess = |side: usize, inputs: usize| {
        let (over, row) = (format!("j in 1:{side}"), |buffer: &str| format!("{buffer}[j, 0:{side}]"));
        let reads = Vec::from_iter((0..inputs).map(|input| row(&format!("in{input}"))));
        let mut reads = Vec::from_iter(reads.iter().map(String::as_str));
        let (first, second) = (row("a"), row("b"));
        let before = each("first", &over, &reads, &[&first]);
        reads.push(&first);
        let graph = graph(json!([before, each("second", &over, &reads, &[&second])]));
        let guess = graph.first_guess(&graph.choose(|_| 0))?;
        assert_eq!((graph.check(&guess), &graph.likely_cuts(&guess.choices)[0]), (Ok(()), &guess.choices));
        Some(graph.describe_loops(&guess.choices).concat())
    };
    assert_eq!(guess(128, 2), None);
    assert_eq!(guess(2048, 2).unwrap(), "first and second run together in tiles of 16 rows");
    assert_eq!(guess(2048, 14).unwrap(), "first and second run together in tiles of 4 rows");
}

/// A loop on buffers of 10 by 10, from accesses such as `reads u[j]`.
fn parse(over: &str, accesses: &[&str]) -> Result<Loop, String> {
    let maps = [("near", 9), ("far", 10)].map(|(name, last)| Arc::new(Map::new(name, None, [0, 0, last], 0).unwrap()));
    let fortran = accesses.iter().any(|access| access.ends_with(')'));
    let written = accesses.iter().map(|access| {
        let (keyword, text) = access.split_once(' ').unwrap();
        let (buffer, region) = text.split_at(1);
        let extent = Extent { shape: Some(vec![10, 10]), lower: vec![0, -1] };
        Written { mode: Mode::ALL.into_iter().find(|mode| mode.keyword() == keyword).unwrap(), buffer, region, extent }
    });
    let mut parsed = Loop::parse(over, fortran, &written.collect::<Vec<_>>(), &maps)?;
    // Fortran's first index varies fastest, so it is the last in memory.
    parsed.reaches.iter_mut().filter(|_| fortran).for_each(|reach| reach.along.reverse());
    Ok(parsed)
}

#[test]
fn both_notations_mean_the_same() {
    let numpy = parse("j in 1:-1, i in 1:9", &["reads u[j-1:j+2, 1+i]", "writes v[j, 1:-1]"]).unwrap();
    let fortran = parse("i in 1:8, j = 0:end-1", &["reads u(i + 1, j-1:j+1)", "writes v(1:end-1, j)"]).unwrap();
    assert_eq!(numpy.accesses(), fortran.accesses());
    assert_eq!(numpy.accesses()[0][0].to_string(), "u[0:10, 2:10]");
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    for (over, access, cause) in [
        ("j in 0:10", "reads u[j-1:j+1]", "at j = 0 it reaches -1, outside that dimension, which runs from 0 to 9"),
        ("j in 0:10", "reads u[0, j:j+2]", "at j = 9 it reaches 10"),
        ("j in 0:9", "reads u(0, j)", "at j = 9 it reaches 9, outside that dimension, which runs from -1 to 8"),
        ("j in 0:10", "reads u[j, j]", "the index j is in two dimensions"),
        ("j in 0:3", "reads u[far(j)]", "the map \"far\" is wrong: at j = 2 it reaches 10"),
        ("j in 0:4", "reads u[near(j)]", "has 3 rows, and none for j = 3"),
        ("j in 0:3", "reads u[naer(j)]", "did you mean \"near\""),
        ("j in 0:10", "reads u[k]", "\"k\" is not one of the loop's indices (j)"),
        ("j in 0:10", "reads u[0:j]", "both ends must be j"),
        ("j in 0:10", "reads u[j:j]", "has no elements"),
        ("j in 0:10", "reads u[2*j]", "is not a number, a range"),
        ("j in 0:10", "writes u[wrap(j+1)]", "only what a loop reads"),
        ("j in 0:10", "reads u[clamp(j+11)]", "at j = 9 it reaches 20"),
        ("j in 0:10", "reads u[edges(1)]", "for ops that are no loops"),
        ("j in 0:n", "reads u[j]", "NAME in START:END"),
        ("j in 0:1, j in 0:1", "reads u[j]", "two indices named j"),
        ("a in 0:1, b in 0:1, c in 0:1, d in 0:1", "reads u", "one to 3"),
    ] {
        let message = parse(over, &[access]).unwrap_err();
        assert!(message.contains(cause), "{over}; {access}: {message}");
    }
    assert!(Map::new("m", Some(&[0, 2, 1]), [1, 2], 0).unwrap_err().contains("has 1 as offset number 2"));
    assert!(Map::new("m", None, [1, -2], 0).unwrap_err().contains("index number 1 is -2"));
    let plain = json!({"name": "g", "op": [{"name": "a", "kind": "device", "reads": ["u[j]"]}]});
    assert!(Graph::new(serde_json::from_value(plain).unwrap()).unwrap_err().to_string().contains("`over`"));
}

#[test]
fn iterations_that_depend_on_each_other_are_found_and_never_cut() {
    let dependence = |accesses: &[&str]| parse("j in 1:3", accesses).unwrap().dependence();
    assert_eq!(dependence(&["reads u[j]", "writes u[j]", "accumulates s", "reads v[j-1:j+2]"]), None);
    assert_eq!(dependence(&["reads u[j-1, 0]", "writes u[j, 1]", "writes v[near(j)]"]), None);
    assert!(
        dependence(&["reads u[j-1]", "writes u[j]"])
            .unwrap()
            .contains("\"u\" that it writes at j = 1, an offset of -1")
    );
    assert!(dependence(&["writes s"]).unwrap().contains("the same elements of buffer \"s\" at every j"));
    assert!(parse("j in 0:3", &["writes u[near(j)]"]).unwrap().dependence().is_some());
    assert!(graph(json!([each("sweep", "j in 1:99", &["u[j-1]"], &["u[j]"])])).choices().is_empty());
}

#[test]
fn the_check_of_a_cut_refuses_each_kind_of_fault() {
    let declared = [["reads a[j]", "writes b[j]"], ["reads b[j-1:j+2]", "writes a[j]"]]
        .map(|list| parse("j in 1:9", &list).unwrap());
    let mut spec = Spec::new("pair");
    for (name, declared) in ["first", "second"].into_iter().zip(&declared) {
        let op = spec.ops.push_mut(OpSpec::new(name, Kind::Device));
        [op.reads, op.writes, op.accumulates] = declared.accesses();
    }
    let (whole, loops) = (Graph::new(spec).unwrap(), Vec::from(declared.map(Some)));
    let mut plan = Plan::new(&whole, loops.clone(), Outline::new(&whole, &loops, Some(&Default::default())));
    let graph = plan.finish(&plan.rims()).unwrap();
    let (op, calls) = plan.calls(&taking(&graph, "fused")).unwrap().remove(0);
    let fault = |graph: &Graph, change: fn(&mut Vec<Call>)| {
        let mut calls = calls.to_vec();
        change(&mut calls);
        verify(graph, &loops, &[0, 1], &[(op, &calls)]).err().unwrap_or_default()
    };
    assert_eq!(fault(&graph, |_| ()), "");
    assert!(fault(&graph, |calls| calls.swap(0, 1)).contains("out of order"));
    assert!(fault(&graph, |calls| calls.truncate(4)).contains("0 times"));
    assert!(fault(&graph, |calls| calls.push(calls[0])).contains("2 times"));
    assert!(fault(&graph, |calls| calls[0].tile.from[0] = 0).contains("outside its iterations"));
    let mut spec = graph.spec().clone();
    spec.cuts[0].ways[0].pieces[0].writes.pop();
    assert!(fault(&Graph::new(spec).unwrap(), |_| ()).contains("without declaring it"));
}
