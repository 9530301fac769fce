//! A sweep's table, its page, and all that is shown of its sizes agree.

use serde_json::{Value, json};

use crate::Desk;

const SWEEP: &str = "tune allreduce --bytes 64,65536 --race-rounds 10 --out sweep";

/// Gives a stored race this outcome, in which a call of the library takes 60 µs.
fn set_race(desk: &Desk, folder: &str, challenger: usize, speedup: f64) {
    let name = format!("{folder}/result.json");
    let mut result: Value = serde_json::from_str(&desk.read(&name)).unwrap();
    let summary = &mut result["summary"];
    let rounds = json!([[0, vec![60e-6; 10]], [challenger, vec![60e-6 / speedup; 10]]]);
    let gain = speedup.max(1.0);
    summary["verdict"] = json!({
        "baseline_seconds": 60e-6, "speedup": gain, "speedup_interval": [speedup, speedup],
        "significant": gain > 1.0, "rounds": rounds,
    });
    (summary["best"], summary["best_seconds"]) = (json!(if gain > 1.0 { challenger } else { 0 }), json!(60e-6 / gain));
    desk.write(&name, &result.to_string());
}

#[test]
fn each_size_of_a_real_sweep_shows_the_tables_result() {
    let desk = Desk::new();
    let result = desk.json(SWEEP, &[]);
    let sweep = desk.read("sweep/report.html");
    for (row, size) in result["table"]["rows"].as_array().unwrap().iter().zip(result["sizes"].as_array().unwrap()) {
        let page = desk.read(&format!("sweep/{}-bytes/report.html", row["bytes"]));
        let speedup = row["speedup"].as_f64().unwrap();
        assert_eq!(
            (&size["best"]["choices"]["allreduce"], &size["baseline"]),
            (&row["winner"], &json!("the library's call"))
        );
        assert!((size["speedup"].as_f64().unwrap() / speedup - 1.0).abs() < 1e-9, "{size} against {row}");
        if row["winner"] == "library" {
            assert!(page.contains("the library's call is kept") && !page.contains("What to do"));
        } else {
            assert!(page.contains(&format!("{speedup:.3}× as fast as the library's call")));
            assert!(sweep.contains(&format!("wins: {speedup:.2}×")));
        }
        assert!(!page.contains("declaration order") && !page.contains("lower bound"));
    }
}

#[test]
fn a_size_has_the_result_of_its_second_race() {
    let desk = Desk::new();
    desk.json("tune allreduce --bytes 64 --trials 2 --race-rounds 10 --out sweep", &[]);
    let size = "sweep/64-bytes";
    let challenger = desk.trials(size)[1]["schedule"]["choices"]["allreduce"].as_str().unwrap().to_owned();
    let second = format!("{size}/second-race-{challenger}");
    let shown = || {
        desk.json("report sweep", &[]);
        (desk.read(&format!("{size}/report.html")), desk.json(&format!("rules {size}"), &[])["advice"].clone())
    };
    set_race(&desk, size, 1, 4.0);
    drop(std::fs::remove_dir_all(desk.path(&second)));
    let (page, advice) = shown();
    assert!(page.contains("needs a second") && !page.contains("4.000×") && advice == json!([]), "{advice}");

    // With two trials, the first race's folder has all that a second one's has.
    std::fs::create_dir(desk.path(&second)).unwrap();
    for file in ["run.json", "trials.jsonl", "result.json"] {
        desk.write(&format!("{second}/{file}"), &desk.read(&format!("{size}/{file}")));
    }
    set_race(&desk, &second, 1, 3.0);
    let (page, advice) = shown();
    assert!(page.contains("3.000× as fast as the library's call") && !page.contains("4.000×"));
    assert_eq!(advice, json!([format!("Use {challenger} for allreduce: saves 40.0 µs.")]));

    set_race(&desk, &second, 1, 0.9);
    let (page, advice) = shown();
    assert!(page.contains("the library's call is kept") && !page.contains("4.000×") && advice == json!([]), "{advice}");
}
