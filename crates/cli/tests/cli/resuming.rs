use crate::{COUNTING, Desk, end};

#[test]
fn a_finished_run_keeps_its_verdict_and_measures_nothing() {
    let (desk, tune) = (Desk::new(), "tune spmv.toml --out run --resume --trials 5 --command");
    let (first, log) = (desk.json(tune, &[COUNTING]), desk.read("log"));
    assert!(first["significant"] == true && desk.json(tune, &[COUNTING]) == first && desk.read("log") == log);
}

#[test]
fn an_interrupted_race_is_run_afresh() {
    let (desk, tune) = (Desk::new(), "tune spmv.toml --out run --resume --trials 5 --command");
    let command = format!("{COUNTING}; [ $(wc -l < log) != 28 ] || {{ kill -USR1 $PPID; sleep 5; exit 1; }}");
    assert_eq!(desk.json(tune, &[&command])["stop"], "interrupted");
    let ended = desk.json(tune, &[&command]);
    assert!(ended["stop"] == "trials" && ended["significant"] == true);
    assert!(ended["trials"] == 5 && desk.read("log").lines().count() >= 28 + 12 * 4);
}

#[test]
fn a_finalist_that_failed_stays_out() {
    let desk = Desk::new();
    // The third call is the fastest, and its schedule fails from then on.
    let flaky = r#"cmp -s "$KHUMBU_SCHEDULE" third && exit 1; echo >> log
        [ $(wc -l < log) = 3 ] && cp "$KHUMBU_SCHEDULE" third && echo 0.5 || echo 1"#;
    for more in ["--trials 4", "--trials 5 --race-rounds 0", "--trials 6"] {
        let ended = desk.json(&format!("tune spmv.toml --out run --resume {more} --command"), &[flaky]);
        assert!(ended["best_seconds"] == 1.0 && ended["failed"] == 1, "{ended}");
        assert!(desk.read("run/report.html").contains("Failed trials"));
    }
}

#[test]
fn a_command_that_the_jobs_signal_reaches_first_has_not_failed() {
    let desk = Desk::new();
    let command = "echo >> log; [ $(wc -l < log) != 3 ] || { (sleep 0.05; kill $PPID) & kill $$; }; echo 1";
    let ended = desk.json("tune spmv.toml --out run --command", &[command]);
    assert!(ended["trials"] == 2 && ended["failed"] == 0, "{ended}");
}

#[test]
fn a_damaged_or_newer_folder_is_refused_and_keeps_its_options() {
    let (desk, resume) = (Desk::new(), "tune spmv.toml --out run --resume --command");
    desk.json("tune spmv.toml --out run --trials 4 --race-rounds 0 --command", &["echo 1"]);
    desk.write("run/result.json", "");
    desk.refuses(resume, &["echo 1"], "delete it");
    std::fs::remove_file(desk.path("run/result.json")).unwrap();
    let ended = desk.json(resume, &["echo 1"]);
    assert!(ended["trials"] == 4 && ended["speedup_interval"].is_null());

    desk.write("run/trials.jsonl", &(desk.read("run/trials.jsonl") + "{\"seconds\":"));
    assert_eq!(desk.json("check spmv.toml run/trials.jsonl", &[])["legal"], 4);
    std::fs::rename(desk.path("run/trials.jsonl"), desk.path("moved")).unwrap();
    desk.refuses(resume, &["echo 1"], "trials.jsonl");
    desk.write("run/run.json", &desk.read("run/run.json").replacen("\"format\": 2", "\"format\": 3", 1));
    desk.refuses("check spmv.toml run", &[], "format 3");
}

#[test]
fn the_number_of_ranks_is_named_before_what_follows_from_it() {
    let (desk, tune) = (Desk::new(), "tune spmv --rows 1000 --trials 1 --race-rounds 0 --out run --resume");
    desk.json(tune, &[]);
    desk.refuses(tune, &["--ranks", "3"], "difference in ranks: the run has 2");
}

#[test]
fn a_sweeps_folder_is_protected() {
    let (desk, tune) = (Desk::new(), "tune bcast --bytes 8 --trials 2 --race-rounds 0 --out sweep");
    let full = std::fs::File::create("/dev/full").unwrap();
    assert_eq!(end(desk.command(tune, &[]).stderr(full).spawn().unwrap()).status, 0);
    let contents = || ["table.json", "report.html"].map(|name| desk.read(&format!("sweep/{name}")));
    let before = contents();
    desk.refuses(tune, &[], "already holds");
    desk.refuses("tune spmv --out sweep --resume --rows 1000", &[], "already holds");
    desk.refuses("tune allgather --bytes 16 --out sweep --resume", &[], "difference in workload");
    desk.refuses(tune, &["--resume", "--ranks", "3"], "difference in ranks");
    let held = std::fs::File::open(desk.path("sweep")).unwrap();
    held.lock().unwrap();
    desk.refuses(tune, &["--resume"], "another tuning is using");
    desk.refuses(tune, &[], "another tuning is using");
    held.unlock().unwrap();
    assert_eq!(contents(), before);
    desk.write("sweep/table.json", &before[0].replace("\"format\": 1", "\"format\": 2"));
    desk.refuses(tune, &["--resume"], "format 2");
}

#[test]
fn with_no_budget_the_search_stops_when_done_and_stays_done() {
    let (desk, tune) = (Desk::new(), "tune spmv.toml --out run --resume --race-rounds 0");
    let first = desk.json(tune, &["--command", "echo 1"]);
    assert!(first["stop"] == "converged" && first["trials"].as_u64() < Some(40), "{first}");
    let again = desk.json(tune, &["--command", "echo 1"]);
    assert!(again["stop"] == "converged" && again["trials"] == first["trials"], "{again}");
    // Format 1 has no word for this reason, and keeps it beside the summary.
    let result = desk.read("run/result.json").replace("converged", "trials");
    desk.write("run/result.json", &result.replacen('{', r#"{"stop": "converged","#, 1));
    let stored = khumbu::store::load_run(&desk.path("run")).unwrap();
    assert_eq!(stored.summary.unwrap().stop, khumbu::graph::StopReason::Converged);
    let more = desk.json(tune, &["--trials", "45", "--command", "echo 1"]);
    assert!(more["stop"] == "trials" && more["trials"] == 45, "{more}");
}

#[test]
fn an_earlier_winner_is_tried_first_and_is_not_trusted() {
    let desk = Desk::new();
    desk.json("tune spmv.toml --out small --solver random --trials 8 --command", &[COUNTING]);
    let winner: serde_json::Value = serde_json::from_str(&desk.read("small/best.json")).unwrap();
    let ended = desk.json("tune spmv.toml --out large --from small --trials 3 --command", &["echo 7"]);
    assert_eq!(desk.trials("large")[1]["schedule"]["actions"], winner["actions"]);
    assert!(winner["actions"].is_array() && ended["significant"] == false && ended["best_seconds"] == 7.0, "{ended}");

    desk.refuses("tune stencil.toml --out other --from small --command true", &[], "it tuned another graph");
    desk.refuses("tune spmv.toml --out other --from nowhere --command true", &[], "nowhere");
    assert!(!desk.path("other").exists());
}

#[test]
fn a_run_keeps_to_its_constraints_when_it_is_resumed() {
    let desk = Desk::new();
    let graph = |constraint: &str| {
        let sizes = "parameter = [{ name = 'x', values = [1, 2, 4] }, { name = 'y', values = [1, 2, 4] }]";
        format!("name = 'k'\nconstraints = ['{constraint}']\n{sizes}\nop = [{{ name = 'k', kind = 'host' }}]\n")
    };
    let tune = "tune k.toml --out run --resume --race-rounds 0 --command";
    desk.write("k.toml", &graph("x * y <= 4"));
    desk.json(tune, &["echo 1", "--trials", "3"]);
    let ended = desk.json(tune, &["echo 1", "--trials", "9"]);
    assert!(ended["trials"] == 6 && ended["stop"] == "exhausted", "{ended}");
    desk.write("k.toml", &graph("x * y <= 8"));
    desk.refuses(tune, &["echo 1"], "x * y <= 8");
    desk.write("k.toml", &graph("x * z <= 8"));
    desk.refuses("space k.toml", &[], "k.toml:2: constraint \"x * z <= 8\" names \"z\", which is not a parameter");
}
