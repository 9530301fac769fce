use khumbu_core::{Graph, Kind, OpSpec, Run, Spec};
use khumbu_explain::{changes, report, to_c, to_csv, to_perfetto};
use khumbu_testkit::{Machine, halo};
use serde_json::Value;

use crate::random_run;

const HOSTILE: &str = "=1+1\"><img src=x onerror=console.error(1)>&amp;";

fn hostile_run() -> Run {
    let mut spec = Spec::new("</title><script>console.error(1)</script>");
    let mut choice = OpSpec::new(HOSTILE, Kind::Choice);
    choice.alternatives = ["@first", "-second"].map(|name| OpSpec::new(name, Kind::Device)).into();
    spec.ops = vec![choice, OpSpec::new("größe", Kind::Device), OpSpec::new("+sum", Kind::Host)];
    let graph = Graph::new(spec).unwrap();
    let mut run = random_run(&graph, 0, 60, |schedule| 1e-3 * (1 + schedule.choices[0].unwrap()) as f64);
    run.trials[5].outcome = Err(HOSTILE.into());
    run.provenance.options.insert("baseline".into(), HOSTILE.into());
    run
}

#[test]
fn users_text_stays_text() {
    let run = hostile_run();
    let page = report(&run);
    assert!(
        !page.contains("<img")
            && !page.contains("<script>")
            && page.contains("&lt;img src=x")
            && page.contains("modelled")
    );
    let table = to_csv(&run);
    let rows: Vec<_> = csv::ReaderBuilder::new()
        .has_headers(false)
        .from_reader(table.as_bytes())
        .records()
        .map(Result::unwrap)
        .collect();
    assert_eq!((rows.len(), &rows[6][8]), (61, &*format!("'{HOSTILE}")));
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with(['=', '+', '-', '@'])));
}

#[test]
fn the_report_and_the_exported_c_say_how_loops_are_cut() {
    let each = |name: &str, reads: &str, writes: &str| serde_json::json!({"name": name, "kind": "loop", "over": "j in 1:2049", "reads": [reads], "writes": [writes]});
    let ops = [each("flux", "u[j, 0:2048]", "f[j, 0:2048]"), each("apply", "f[j-1:j+1, 0:2048]", "u[j, 0:2048]")];
    let graph = Graph::new(serde_json::from_value(serde_json::json!({"name": "step", "op": ops})).unwrap()).unwrap();
    let run = random_run(&graph, 0, 30, |schedule| schedule.choices[1].map_or(100.0, |tile| 1.0 + tile as f64));
    let (page, header) = (report(&run), to_c(&run).unwrap());
    for text in [&page, &header] {
        assert!(text.contains("flux and apply run together in tiles of 8 rows"), "{text}");
    }
    assert!(header.contains("it does loop \"apply\" over \"j in 1:2049\""), "{header}");
}

#[test]
fn the_trace_has_each_op_on_its_lane() {
    let graph = halo(2);
    let machine = Machine::new(&graph, 0);
    let run = random_run(&graph, 0, 30, |schedule| machine.seconds(schedule));
    let trace: Value = serde_json::from_str(&to_perfetto(&run).unwrap()).unwrap();
    let slices: Vec<_> = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
    let best = &run.trials[run.best().unwrap()];
    for issue in best.schedule.order() {
        let slice = slices.iter().find(|slice| slice["name"] == graph.ops()[issue.op].name).unwrap();
        assert_eq!(slice["tid"], issue.stream.map_or(0, |stream| stream + 1));
        assert!(
            slice["cat"] == "modelled"
                && slice["ts"].as_f64().unwrap() + slice["dur"].as_f64().unwrap() <= best.seconds().unwrap() * 1e6
        );
    }
}

#[test]
fn changes_are_the_fewest_moves() {
    let graph = khumbu_testkit::spmv();
    let (baseline, mut order) = (graph.default_schedule(), graph.default_schedule().order());
    order[1..4].rotate_left(1);
    assert_eq!(changes(&graph, &baseline, &graph.place(Vec::new(), &order)), ["yl is issued right after PostSend."]);
    assert!(changes(&graph, &baseline, &baseline).is_empty());
}

#[test]
fn large_and_empty_runs_give_reports_of_modest_size() {
    for (faces, trials) in [(66, 60), (2, 10_000), (2, 0)] {
        let graph = halo(faces);
        let machine = Machine::new(&graph, 0);
        let page = report(&random_run(&graph, 0, trials, |schedule| machine.seconds(schedule)));
        assert!(page.len() < 2 << 20 && !page.contains("NaN") && page.contains("Provenance"), "{} bytes", page.len());
    }
}

#[test]
fn names_stay_text_in_dot() {
    let mut spec = khumbu_core::Spec::new("g");
    spec.ops.push(khumbu_core::OpSpec::new("a\"]; b [label=\"\\N&lt;", khumbu_core::Kind::Device));
    let graph = khumbu_core::Graph::new(spec).unwrap();
    let escaped = r#"a\"]; b [label=\"\\N&amp;lt;""#;
    assert!(khumbu_explain::graph_to_dot(&graph).contains(escaped));
    assert!(khumbu_explain::schedule_to_dot(&graph, &graph.default_schedule()).contains(escaped));
}
