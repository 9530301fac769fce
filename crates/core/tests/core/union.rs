use khumbu_core::{Graph, GraphError, Spec};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

pub fn spec(ops: Value) -> Spec {
    serde_json::from_value(json!({"name": "test", "op": ops})).unwrap()
}

pub fn unite(ranks: &[Spec]) -> Result<Graph, GraphError> {
    let mut united = ranks[0].clone();
    for rank in ranks {
        united.absorb(rank)?;
    }
    for rank in ranks {
        let lacking = Graph::new(united.clone())?.lacking_conflicts(rank)?;
        united.conflicts.extend(lacking);
    }
    // What is stored gives the same graph.
    Graph::new(serde_json::from_str(&serde_json::to_string(&united).unwrap()).unwrap())
}

pub fn edges(graph: &Graph) -> Vec<String> {
    graph.outline().iter().filter_map(|line| Some(line.strip_prefix("edge ")?.replace(['"', ' '], ""))).collect()
}

#[test]
fn regions_of_different_ranks_are_not_compared() {
    let rank = |split: usize| {
        spec(json!([
            {"name": "low", "kind": "device", "writes": [format!("u[0:{split}]")]},
            {"name": "high", "kind": "device", "writes": [format!("u[{split}:]")]}]))
    };
    let graph = unite(&[rank(3), rank(5)]).unwrap();
    assert!(edges(&graph).is_empty() && graph.spec().conflicts.is_empty());
}

#[test]
fn ranks_may_lack_ops_and_wait_for_different_posts() {
    let post = |name: &str| json!({"name": name, "kind": "post", "channel": "c", "writes": [name]});
    let graph = unite(&[
        spec(json!([post("a"), {"name": "all", "kind": "wait", "for": "a"}, {"name": "end", "kind": "host", "after": ["extra"]}])),
        spec(json!([post("a"), post("b"), {"name": "all", "kind": "wait", "for": "a, b"},
            {"name": "extra", "kind": "device", "reads": ["b"]}])),
    ])
    .unwrap();
    assert_eq!(edges(&graph), ["a->all", "b->all", "all->extra", "extra->end"]);
}

#[test]
fn only_contradictions_are_refused() {
    let writer = |name: &str| json!({"name": name, "kind": "device", "writes": ["u"]});
    let post = |channel: &str| json!({"name": "p", "kind": "post", "channel": channel});
    let wait = |name: &str| json!({"name": name, "kind": "wait", "for": "p"});
    let choice = |ops: Value| json!([{"name": "c", "kind": "choice", "alternative": ops}]);
    for (first, second, cause) in [
        (json!([writer("a"), writer("b")]), json!([writer("b"), writer("a")]), "cycle"),
        (
            json!([writer("a")]),
            json!([{"name": "a", "kind": "host"}]),
            "is a host op, but on a lower rank it is a device op",
        ),
        (json!([post("x"), wait("p")]), json!([post("x"), wait("p")]), r#"two ops are named "p""#),
        (json!([post("x"), wait("w")]), json!([post("y"), wait("w")]), r#"is on channel "y""#),
        (json!([post("x"), wait("v")]), json!([post("x"), wait("w")]), "already completes"),
        (json!([post("x"), wait("w")]), json!([post("x")]), "has no wait"),
        (choice(json!([writer("a"), writer("b")])), choice(json!([writer("a")])), "has the alternatives a, but"),
    ] {
        let said = unite(&[spec(first), spec(second)]).unwrap_err().to_string();
        assert!(said.contains(cause), "{said}");
    }
}

/// Each rank has a random part of one list of ops, with accesses of its own. Some ops may be left out by a choice.
#[test]
fn the_union_orders_what_any_rank_orders_and_nothing_else() {
    const OPS: usize = 7;
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..300 {
        let optional: Vec<bool> = (0..OPS).map(|_| rng.random_bool(0.3)).collect();
        let mut rank = || {
            let mut ops = vec![json!({"name": "always", "kind": "host"})];
            for (op, &optional) in optional.iter().enumerate() {
                let [reads, writes] = [(); 2].map(|()| format!("u[{}]", rng.random_range(0..6)));
                let mut own =
                    json!({"name": format!("op{op}"), "kind": "device", "reads": [reads], "writes": [writes]});
                if optional {
                    let skip = json!({"name": "skip", "kind": "compound"});
                    own = json!({"name": format!("op{op}"), "kind": "choice", "alternative": [own, skip]});
                }
                ops.extend(rng.random_bool(0.7).then_some(own));
            }
            spec(ops.into())
        };
        let ranks = [rank(), rank(), rank()];
        let skipped: Vec<bool> = (0..OPS).map(|_| rng.random_bool(0.5)).collect();
        // Whether one op precedes another, by the numbers in their names.
        let order = |graph: &Graph| {
            let number = |name: &str| name.strip_prefix("op").map(|number| number.parse::<usize>().unwrap());
            let dag = graph.dag(&graph.choose(|choice| skipped[number(&graph.choices()[choice].name).unwrap()].into()));
            let numbered = || dag.ops().iter().filter_map(|&op| Some((op, number(&graph.ops()[op].name)?)));
            let mut precedes = [[false; OPS]; OPS];
            for (early, row) in numbered() {
                for (late, column) in numbered() {
                    precedes[row][column] = dag.precedes(early, late);
                }
            }
            precedes
        };
        let mut expected = [[false; OPS]; OPS];
        for rank in &ranks {
            let own = order(&Graph::new(rank.clone()).unwrap());
            for (all, own) in expected.as_flattened_mut().iter_mut().zip(own.as_flattened()) {
                *all |= own;
            }
        }
        for by in 0..OPS {
            for (row, column) in (0..OPS * OPS).map(|cell| (cell / OPS, cell % OPS)) {
                expected[row][column] |= expected[row][by] && expected[by][column];
            }
        }
        assert_eq!(order(&unite(&ranks).unwrap()), expected, "{ranks:?}");
    }
}
