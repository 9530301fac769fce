//! Feeds the parser that `PARSER` names, and then what commands do with its result.
#![no_main]

mod loops;

use std::path::PathBuf;
use std::sync::LazyLock;

use khumbu::graph::{Graph, Kind, Process, Space};
use khumbu::{explain, store};
use khumbu_front::{Array, Clauses, Element};

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").unwrap());
static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
static SPMV: LazyLock<Graph> = LazyLock::new(khumbu_testkit::spmv);

fn saved(name: &str, bytes: &[u8]) -> PathBuf {
    let path = FOLDER.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

fn graph(bytes: &[u8]) {
    let Ok(graph) = store::read_graph(&saved("graph.toml", bytes)) else { return };
    graph.check(&graph.default_schedule()).unwrap();
    let space = Space::new(&graph, 2).unwrap();
    let mut state = space.initial();
    while let Some(&decision) = space.decisions(&state).last() {
        state = space.apply(&state, decision);
    }
    let schedule = space.schedule(&state);
    graph.check(&schedule).unwrap();
    assert_eq!(graph.resolve(&graph.name(&schedule)).unwrap(), schedule);
}

fn schedules(bytes: &[u8]) {
    let path = saved("schedules", bytes);
    drop(store::read_recording(&SPMV, &path));
    drop(store::read_schedule(&SPMV, &path));
}

/// The input is a folder's files, with a zero byte between them.
fn run(bytes: &[u8]) {
    let mut parts = bytes.split(|&byte| byte == 0);
    for name in ["run.json", "trials.jsonl", "result.json"] {
        saved(name, parts.next().unwrap_or_default());
    }
    let Ok(run) = store::load_run(FOLDER.path()) else { return };
    drop((explain::report(&run), explain::to_csv(&run), explain::to_perfetto(&run), explain::to_c(&run)));
    drop(store::to_tenzing(&run));
}

fn clauses(text: &str) {
    let array = |name: &str, shape: &[usize], lower: &[isize]| Array {
        name: name.into(),
        element: Element::Real(8),
        shape: shape.into(),
        lower: lower.into(),
        column_major: !lower.is_empty(),
    };
    let arrays = [array("u", &[6, 4], &[]), array("v", &[3, 0, 5], &[-1, 1, 0]), array("s", &[], &[])];
    for reach in Clauses::parse("op", Kind::Host, text, &arrays).into_iter().flat_map(|clauses| clauses.reaches) {
        let shape = &arrays.iter().find(|array| array.name == reach.buffer).unwrap().shape;
        assert!(reach.region.iter().zip(shape).all(|(index, &size)| index.span.end <= size && index.span.step > 0));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match PARSER.as_str() {
    "graph" => graph(bytes),
    "market" => drop(khumbu_workloads::spmv::Matrix::read(&saved("matrix.mtx", bytes))),
    "schedules" | "tenzing" => schedules(bytes),
    "run" => run(bytes),
    "clauses" => clauses(&String::from_utf8_lossy(bytes)),
    "loops" => loops::loops(&String::from_utf8_lossy(bytes)),
    other => panic!("there is no parser {other}"),
});
