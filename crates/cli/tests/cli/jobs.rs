//! A tuning that goes on over several jobs, and its races.

use serde_json::{Value, json};

use crate::survival::{signal, until};
use crate::{Desk, end};

/// One op with a parameter. Searched depth first, the fourth trial is the fastest.
const GRAPH: &str = r#"name = "one"
parameter = [{name = "cost", values = [9, 8, 7, 1, 5, 6]}]
op = [{name = "kernel", kind = "device", parameters = ["cost"]}]
"#;
/// Prints the parameter's value as its time.
const COST: &str = r#"sed -E 's/.*"cost": ?([0-9]).*/\1/' "$KHUMBU_SCHEDULE""#;
const TUNE: &str = "tune one.toml --solver dfs --streams 1 --out run --resume";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("one.toml", GRAPH);
    desk
}

fn stored(desk: &Desk, name: &str) -> Value {
    serde_json::from_str(&desk.read(name)).unwrap()
}

fn rounds(desk: &Desk) -> usize {
    stored(desk, "run/result.json")["summary"]["verdict"]["rounds"][0][1].as_array().unwrap().len()
}

#[test]
fn an_outage_blames_no_schedule_and_keeps_the_winner() {
    let command = format!("left=$(cat left); echo $((left - 1)) > left; [ $left -gt 0 ] && {COST}");
    // The command stops working before the new trial, and at several places in the race.
    for runs in [0, 3, 6, 20] {
        let desk = desk();
        desk.write("left", "9999");
        assert_eq!(desk.json(TUNE, &["--trials", "5", "--command", &command])["best_seconds"], 1.0);
        let winner = desk.read("run/best.json");

        desk.write("left", &runs.to_string());
        let ended = desk.run(TUNE, &["--trials", "6", "--command", &command]);
        assert!(ended.status == 1 && ended.stderr.contains("none is blamed"), "{runs}: {}", ended.stderr);
        assert_eq!(desk.read("run/best.json"), winner);

        desk.write("left", "9999");
        let resumed = desk.json(TUNE, &["--command", &command]);
        assert!(resumed["trials"] == 6 && resumed["failed"] == 0 && resumed["significant"] == true, "{resumed}");
        assert_eq!(desk.read("run/best.json"), winner);
    }
}

#[test]
fn a_stored_winner_outlasts_one_failure_but_not_two() {
    let command = format!(
        r#"cost=$({COST}); left=$(cat failures)
        if [ $cost = 1 ] && [ $left -gt 0 ]; then echo $((left - 1)) > failures; exit 1; fi; echo $cost"#
    );
    for (failures, best_seconds) in [(1, 1.0), (2, 5.0)] {
        let desk = desk();
        desk.write("failures", "0");
        assert_eq!(desk.json(TUNE, &["--command", &command, "--race-rounds", "12"])["best_seconds"], 1.0);
        desk.write("failures", &failures.to_string());
        let resumed = desk.json(TUNE, &["--command", &command, "--race-rounds", "14"]);
        assert_eq!(resumed["best_seconds"], best_seconds, "after {failures} failures");
    }
}

#[test]
fn a_finished_run_races_again_for_more_rounds_or_on_more_nodes() {
    let desk = desk();
    let command = format!("echo >> log; {COST}");
    desk.json(TUNE, &["--command", &command]);
    assert!(rounds(&desk) < 80);
    desk.json(TUNE, &["--command", &command, "--race-rounds", "80"]);
    assert_eq!(rounds(&desk), 80);

    desk.write("log", "");
    desk.json(TUNE, &["--command", &command]);
    assert_eq!(desk.read("log"), "");
    let moved = end(desk.command(TUNE, &["--command", &command]).env("SLURM_JOB_NUM_NODES", "2").spawn().unwrap());
    assert!(moved.status == 0 && moved.stderr.contains("2 nodes"), "{}", moved.stderr);
    assert!(desk.read("log").lines().count() >= 2 * 80);
}

#[test]
fn an_interrupted_search_shows_the_share_that_it_did() {
    let desk = desk();
    let command = format!(r#"[ "$({COST})" != 1 ] || {{ touch held; sleep 1000; }}; {COST}"#);
    let child = desk.command(TUNE, &["--trials", "6", "--command", &command]).spawn().unwrap();
    until(|| desk.path("held").exists());
    signal(&child, libc::SIGUSR1);
    let progress = end(child).stderr;
    assert!(progress.contains(" 50%: 3 trials") && !progress.contains("100%"), "{progress}");
}

#[test]
fn a_stop_before_the_first_trial_is_not_a_failure() {
    let desk = desk();
    let command = format!("[ -e held ] || {{ touch held; sleep 1000; }}; {COST}");
    let child = desk.command(TUNE, &["--command", &command]).spawn().unwrap();
    until(|| desk.path("held").exists());
    signal(&child, libc::SIGUSR1);
    let ended = end(child);
    assert!(ended.status == 0 && ended.stdout.contains("before its first trial"), "{}", ended.stderr);
    assert_eq!(desk.json(TUNE, &["--command", &command])["best_seconds"], 1.0);
}

#[test]
fn a_size_goes_to_a_method_only_if_it_wins_both_races() {
    let desk = Desk::new();
    let sweep = "tune allreduce --bytes 64 --trials 2 --race-rounds 10 --out sweep --resume";
    let winner = || desk.json(sweep, &[])["table"]["rows"][0]["winner"].clone();
    // A finished race is not run again, so its outcome can be set. Trial 0 is the library's.
    let set_winner = |folder: &str, trial: usize| {
        let name = format!("sweep/64-bytes/{folder}/result.json");
        let mut result = stored(&desk, &name);
        result["summary"]["best"] = json!(trial);
        desk.write(&name, &result.to_string());
    };
    winner();
    let challenger = desk.trials("sweep/64-bytes")[1]["schedule"]["choices"]["allreduce"].clone();
    let second_race = format!("second-race-{}", challenger.as_str().unwrap());
    set_winner(".", 1);
    winner();
    assert_eq!(desk.trials(&format!("sweep/64-bytes/{second_race}")).len(), 2);
    for (first, second, expected) in [(1, 1, &challenger), (1, 0, &json!("library")), (0, 1, &json!("library"))] {
        set_winner(".", first);
        set_winner(&second_race, second);
        assert_eq!(&winner(), expected);
        assert_eq!(&stored(&desk, "sweep/table.json")["rows"][0]["winner"], expected);
    }
}
