use std::io::BufRead;

use serde_json::{Value, json};

use crate::{Desk, end};

#[test]
fn space_counts_lists_and_samples_what_check_accepts() {
    let desk = Desk::new();
    assert_eq!(desk.json("space spmv.toml", &[]), json!({"orders": "648", "exact": true}));
    assert_eq!(desk.json("space spmv.toml --streams 1", &[])["orders"], "81");
    for (graph, how, count) in [("spmv.toml", "--list", 15_592), ("stencil.toml", "--sample 200 --streams 3", 200)] {
        desk.write("all.jsonl", &desk.run(&format!("space {graph} {how}"), &[]).stdout);
        assert_eq!(desk.json(&format!("check {graph} all.jsonl"), &[]), json!({"legal": count, "illegal": []}));
    }
    assert!(desk.run("dot stencil.toml", &[]).stdout.contains("ends/bottom"));

    let mut endless = desk.command("space stencil.toml --streams 4 --list", &[]).spawn().unwrap();
    assert!(
        std::io::BufReader::new(endless.stdout.take().unwrap()).lines().next().unwrap().unwrap().contains("actions")
    );
    assert_eq!(end(endless).status, 0, "a reader may stop early");
}

#[test]
fn check_names_the_uncovered_edge() {
    let desk = Desk::new();
    let good = desk.run("space spmv.toml --sample 1 --streams 1", &[]).stdout;
    desk.write("two.jsonl", &format!("{good}{}", good.replace(r#"{"op":"y","stream":0}"#, r#"{"op":"y","stream":1}"#)));
    let ended = desk.run("check spmv.toml two.jsonl --json", &[]);
    let result: Value = serde_json::from_str(&ended.stdout).unwrap();
    assert_eq!((ended.status, &result["legal"], &result["illegal"][0]["index"]), (1, &json!(1), &json!(1)));
    assert!(result["illegal"][0]["reason"].as_str().unwrap().contains(r#"-> "y" (buffer "#));
}

#[test]
fn bad_input_exits_with_2_and_the_cause() {
    let desk = Desk::new();
    desk.write("typo.toml", &desk.read("spmv.toml").replace("for = \"PostRecv\"", "for = \"PostRcv\""));
    desk.write("cut.json", "{\"format\": 1,\n \"actions\": [");
    desk.write("newer.json", "{\"format\": 99, \"actions\": []}");
    desk.write("huge.mtx", "%%MatrixMarket matrix coordinate real general\n1000000000000 1000000000000 1\n1 1 1\n");
    for (words, message) in [
        (
            "space typo.toml",
            "typo.toml:37: op \"WaitRecv\" waits for \"PostRcv\", which does not exist (did you mean \"PostRecv\"?)",
        ),
        ("space missing.toml", "cannot read missing.toml"),
        ("space spmv.toml --streams 65", "1 to 64"),
        ("check spmv.toml cut.json", "cut.json:2: "),
        ("check spmv.toml newer.json", "format 99"),
        ("tune spvm", "did you mean \"spmv\""),
        ("tune spmv --solver best", "guided, mcts, random, dfs"),
        ("tune spmv --solver dfs --strategy coverage", "for --solver mcts"),
        ("tune spmv --time soon", "30s"),
        ("tune spmv --ranks 0", "--ranks"),
        ("tune spmv --matrix huge.mtx", "huge.mtx:2: "),
        ("rules .", "not a run folder"),
        ("bench alltoall --ranks 3 --ranks-per-node 2", "node 0 has 2 and node 1 has 1"),
        ("bench p2p --ranks 1", "two ranks"),
    ] {
        desk.refuses(words, &[], message);
    }
    assert!(!desk.path("khumbu-runs").exists());
}

#[test]
#[cfg(not(feature = "mpi"))]
fn a_build_without_mpi_refuses_to_be_many_tasks() {
    let desk = Desk::new();
    let ended = end(desk.command("tune spmv", &[]).env("SLURM_STEP_NUM_TASKS", "4").spawn().unwrap());
    assert!(ended.status == 2 && ended.stderr.contains("4 tasks") && ended.stderr.contains("--features mpi"));
}

#[test]
fn network_benchmarks_sweep_within_their_memory() {
    let desk = Desk::new();
    assert_eq!(desk.run("bench alltoall -m 0.000001 --ranks 4 --ranks-per-node 2 out.csv", &[]).stdout, "");
    let table = desk.read("out.csv");
    assert_eq!(table.lines().next(), Some("p,nnodes,q,m,n,min,avg,max"));
    let rows: Vec<Vec<f64>> =
        table.lines().skip(1).map(|line| line.split(',').map(|cell| cell.parse().unwrap()).collect()).collect();
    for row in &rows {
        let [p, nodes, q, m, n, min, avg, max] = row[..] else { panic!("{row:?}") };
        assert!(
            p == nodes * q && n == m * p * p && 2.0 * m * p * q <= 1074.0 && 0.0 < min && min <= avg && avg <= max,
            "{row:?}"
        );
    }
    assert_eq!(
        rows.iter().filter(|row| row[3] == 1.0).map(|row| [row[1], row[2]]).collect::<Vec<_>>(),
        [[1.0, 1.0], [1.0, 2.0], [2.0, 1.0], [2.0, 2.0]]
    );
    assert!(desk.run("bench p2p -m 0.00001 --ranks 3", &[]).stdout.contains("\n2,true,4096,"));
    assert!(desk.run("bench sort -m 0.0001 --ranks 3", &[]).stdout.contains("\n3,bitonic,256,"));
}

#[test]
fn simulate_ranks_the_algorithms_or_says_how_to_get_simgrid() {
    let desk = Desk::new();
    let missing = end(desk.command("simulate allgather --ranks 4", &[]).env("PATH", "").spawn().unwrap());
    assert!(missing.status == 1 && missing.stderr.contains("apt install libsimgrid-dev"));
    if std::env::var_os("KHUMBU_REQUIRE_TOOLS").is_none() {
        return std::io::Write::write_all(
            &mut std::io::stderr(),
            b"skipped simulating: set KHUMBU_REQUIRE_TOOLS if SimGrid is installed\n",
        )
        .unwrap();
    }
    let result = desk.json("simulate allgather --ranks 28 --bytes 8", &[]);
    let seconds = |name: &str| result["seconds"][name].as_f64().unwrap();
    assert!(result["simulated"] == true && seconds("mesh3d") < seconds("bruck") && seconds("bruck") < seconds("ring"));
    assert!(result["not_applicable"]["recursive-doubling"].is_string());
    desk.write("bad.xml", "<platform");
    desk.refuses("simulate barrier --ranks 2 --platform bad.xml", &[], "bad.xml: SimGrid failed");
}
