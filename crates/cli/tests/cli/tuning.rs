use khumbu_testkit::data;
use serde_json::{Value, json};

use crate::{COUNTING, Desk};

#[test]
fn spmv_is_tuned_stored_explained_and_run_again() {
    let desk = Desk::new();
    desk.write("a.mtx", "%%MatrixMarket matrix coordinate real general\n2 3 3\n1 1 2\n1 3 4\n2 2 8\n");
    let result = desk.json("tune spmv --matrix a.mtx --ranks 3 --trials 12 --race-rounds 12 --out run", &[]);
    assert_eq!(result["workload"], json!({"rows": 2, "columns": 3, "entries": 3, "checksum": 7.0 + 2.0 * 9.0}));
    assert_eq!((&result["trials"], &result["failed"], desk.trials("run").len()), (&json!(12), &json!(0), 12));
    let number = |value: &Value| value.as_f64().unwrap();
    let speedup = number(&result["speedup"]);
    assert!(
        number(&result["speedup_interval"][0]) <= speedup + 1e-9
            && speedup <= number(&result["speedup_interval"][1]) + 1e-9
    );
    assert_eq!(result["significant"], speedup > 1.0);
    assert_eq!(serde_json::from_str::<Value>(&desk.read("run/best.json")).unwrap(), result["best"]);
    assert_eq!(desk.json("check spmv.toml run", &[])["legal"], 12);
    assert!(desk.read("run/report.html").contains("measured: one profiled step"));
    assert_eq!(desk.json("run run --steps 3", &[])["workload"], result["workload"]);
    let trace = desk.json("export run --to perfetto", &[]);
    assert_eq!(trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "y").count(), 3);

    desk.refuses(
        "tune spmv --matrix a.mtx --out run --resume",
        &[],
        "difference in ranks: the run has 3, and this tuning has 2",
    );
    desk.refuses("tune spmv --rows 50 --ranks 3 --out run --resume", &[], "difference in matrix");
    assert_eq!(
        desk.json("tune spmv --matrix a.mtx --ranks 3 --trials 15 --race-rounds 12 --out run --resume", &[])["trials"],
        15
    );

    desk.write("own.json", &desk.run("space spmv.toml --sample 1", &[]).stdout);
    let text = desk.run("tune spmv --rows 500 --trials 2 --race-rounds 12 --baseline own.json", &[]);
    assert!(
        text.stdout.contains("(the schedule in own.json)")
            && text.stdout.contains("stream 0  ")
            && text.stderr.contains("searching"),
        "{}",
        text.stderr
    );
}

#[test]
fn a_command_is_tuned_and_its_run_replays() {
    let desk = Desk::new();
    let result = desk.json("tune spmv.toml --trials 40 --out run --command", &[COUNTING]);
    assert_eq!(
        (&result["best_seconds"], &result["baseline_seconds"], &result["significant"]),
        (&json!(0.7), &json!(1.0), &json!(true))
    );
    assert_eq!(desk.read("log").lines().collect::<std::collections::HashSet<_>>().len(), 40);
    desk.write("run.csv", &desk.run("export run --to tenzing", &[]).stdout);
    for (recording, solver) in [("run", "--solver dfs"), ("run.csv", "--strategy coverage --keep-rollouts --out tree")]
    {
        let replayed = desk.json(&format!("tune spmv.toml --replay {recording} {solver}"), &[]);
        assert_eq!(
            (&replayed["trials"], &replayed["best_seconds"], &replayed["speedup"]),
            (&json!(40), &json!(0.7), &Value::Null)
        );
    }
    desk.json("tune spmv.toml --replay run --trials 2 --out again", &[]);
    let (of_file, of_folder) = (desk.read("tree/report.html"), desk.read("again/report.html"));
    assert!(of_file.contains("replayed from run.csv") && !of_file.contains(std::env::consts::ARCH));
    assert!(of_folder.contains("recorded on") && of_folder.contains(std::env::consts::ARCH));
    assert!(desk.read("tree/tree.dot").contains("40 visits"));
    assert_eq!(desk.run("export run --to csv", &[]).stdout.lines().count(), 41);
}

#[test]
fn a_failing_command_fails_only_its_trial() {
    let desk = Desk::new();
    let command = r#"grep -qsxFf "$KHUMBU_SCHEDULE" seen || cat "$KHUMBU_SCHEDULE" >> seen
        case $(grep -nxFf "$KHUMBU_SCHEDULE" seen | cut -d: -f1) in
        2) echo oh no >&2; exit 3;; 3) echo done;; 4) sleep 100;; 5) echo nan;; *) echo 1;; esac"#;
    assert_eq!(
        desk.json("tune stencil.toml --trials 7 --timeout 2s --race-rounds 0 --out run --command", &[command])["failed"],
        4
    );
    let causes = [
        "exit status: 3; its stderr ends:\noh no",
        "\"done\", is not a positive number",
        "timed out after 2s",
        "\"nan\"",
    ];
    desk.trials("run")[1..]
        .iter()
        .zip(causes)
        .for_each(|(trial, cause)| assert!(trial["error"].as_str().unwrap().contains(cause), "{trial}"));
    let ended = desk.run("tune spmv.toml --trials 3 --command false", &[]);
    assert!(ended.status == 1 && ended.stderr.contains("all 3 trials failed"));
}

#[test]
fn tenzings_recording_is_checked_replayed_and_explained() {
    let Some(path) = data("perlmutter/spmv-150000.csv") else { return };
    let (desk, path) = (Desk::new(), std::path::absolute(path).unwrap());
    let recording = [path.to_str().unwrap()];
    assert_eq!(desk.json("check spmv.toml", &recording), json!({"legal": 2036, "illegal": []}));
    let result = desk.json("tune spmv.toml --solver random --trials 5000 --out run --replay", &recording);
    assert_eq!(result["trials"], 2036);
    let rules = desk.json("rules run --predict", &recording);
    assert_eq!((rules["classes"].as_array().unwrap().len(), rules["predicted"].as_array().unwrap().len()), (3, 2036));
    assert_eq!(rules["classes"][0]["min_seconds"], result["best_seconds"]);
}

#[test]
fn every_collective_is_swept_into_a_table() {
    let desk = Desk::new();
    for collective in khumbu::collectives::Collective::ALL {
        let result =
            desk.json(&format!("tune {collective} --ranks 3 --bytes 8,80000 --race-rounds 10 --out {collective}"), &[]);
        let table = khumbu::collectives::Table::read(&desk.path(&collective.to_string())).unwrap();
        assert_eq!(
            (&result["failed"], &result["trials"]),
            (&json!(0), &json!(table.rows.iter().map(|row| row.seconds.len()).sum::<usize>()))
        );
        assert!(table.rows.iter().all(|row| row.seconds.len() >= 4 && row.seconds.contains_key(&row.winner)));
        assert!(desk.read(&format!("{collective}/report.html")).contains("<polyline"));
    }
    let (sweep, size) = (desk.read("bcast/report.html"), desk.read("bcast/8-bytes/report.html"));
    assert!(sweep.contains(r#"href="8-bytes/report.html""#) && sweep.contains(r#"id="bytes-80000""#));
    assert!(size.contains("<title>bcast of 8 B") && size.contains(r#"href="../report.html#bytes-80000""#));
    std::fs::remove_file(desk.path("bcast/8-bytes/report.html")).unwrap();
    desk.json("report bcast", &[]);
    assert!(desk.read("bcast/report.html") == sweep && desk.read("bcast/8-bytes/report.html").contains("bcast of 8 B"));
    let offered = khumbu::launch(3, |comm| {
        Ok(khumbu::collectives::Runner::all(&comm, khumbu::collectives::Collective::Allgather)?.len())
    });
    assert_eq!(desk.trials("allgather/80000-bytes").len(), offered.unwrap()[0]);
    desk.refuses("tune allgather --ranks 3 --out allgather", &[], "already holds a run");
    desk.refuses("tune alltoall --ranks 3 --out allgather --resume", &[], "difference in workload");
    desk.refuses("export allgather --to openmpi", &[], "did not measure Open MPI");
    desk.json("tune allgather --ranks 3 --bytes 64 --trials 2 --race-rounds 10 --out allgather --resume", &[]);
    assert_eq!(
        khumbu::collectives::Table::read(&desk.path("allgather"))
            .unwrap()
            .rows
            .iter()
            .map(|row| row.bytes)
            .collect::<Vec<_>>(),
        [8, 64, 80_000]
    );
}

#[test]
fn the_halo_is_tuned_and_run_again() {
    let desk = Desk::new();
    let result = desk
        .json("tune halo --size 12 --radius 2 --order fastest --ranks 4 --trials 10 --race-rounds 10 --out run", &[]);
    assert_eq!((&result["failed"], &desk.json("run run --steps 2", &[])["workload"]), (&json!(0), &result["workload"]));
    desk.refuses("tune halo --size 12", &[], "at least 7 points");
}

#[test]
fn a_halo_run_with_an_interior_and_a_boundary_is_explained_and_asks_for_a_new_tuning() {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("old")).unwrap();
    desk.write("old/run.json", include_str!("../fixtures/halo-format-1/run.json"));
    desk.write("old/trials.jsonl", include_str!("../fixtures/halo-format-1/trials.jsonl"));
    desk.write("old/best.json", include_str!("../fixtures/halo-format-1/best.json"));
    desk.json("report old", &[]);
    assert!(desk.run("export old --to c", &[]).stdout.contains("run_boundary"));
    desk.refuses("run old", &[], "tune again in a new folder");
    let before = desk.read("old/trials.jsonl");
    desk.refuses("tune halo --size 16 --radius 2 --resume --out old", &[], "cannot resume");
    assert_eq!(desk.read("old/trials.jsonl"), before);
}

#[test]
fn a_graph_is_tuned_with_priorities_if_its_baseline_has_one() {
    let desk = Desk::new();
    let tune = "tune spmv.toml --solver random --trials 20 --race-rounds 0";
    let is_urgent = |trial: &&serde_json::Value| trial["schedule"].get("high_priority").is_some();
    desk.json(&format!("{tune} --out plain"), &["--command", "echo 1"]);
    let plain = desk.trials("plain");
    assert_eq!(plain.iter().filter(is_urgent).count(), 0);

    let mut schedules = plain.iter().map(|trial| trial["schedule"].clone());
    let mut baseline = schedules.find(|schedule| schedule.to_string().contains("\"stream\":1")).unwrap();
    baseline["high_priority"] = serde_json::json!([1]);
    desk.write("baseline.json", &baseline.to_string());
    desk.json(&format!("{tune} --baseline baseline.json --out urgent"), &["--command", "echo 1"]);
    let urgent = desk.trials("urgent");
    assert!(is_urgent(&&urgent[0]) && urgent.iter().filter(is_urgent).count() > 1);
}
