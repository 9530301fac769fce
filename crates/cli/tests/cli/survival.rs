use std::collections::HashSet;
use std::process::Child;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{COUNTING, Desk, end};

pub fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the condition never held");
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub fn signal(child: &Child, signal: i32) {
    // SAFETY: `kill` touches no memory, and the child has not been waited for.
    unsafe { libc::kill(child.id() as i32, signal) };
}

#[test]
fn a_hundred_kills_lose_nothing() {
    let (desk, mut rng) = (Desk::new(), SmallRng::seed_from_u64(0));
    let words = "tune spmv.toml --solver random --trials 1500 --race-rounds 0 --out run --resume --command";
    let whole = || desk.read("run/trials.jsonl").rsplit_once('\n').map_or(String::new(), |parts| parts.0.into());
    for kill in 0..100 {
        let (before, mut child) =
            (whole(), desk.command(words, &["cat \"$KHUMBU_SCHEDULE\" >> log; sleep 0.002; echo 1"]).spawn().unwrap());
        // Half the kills land while it starts up, and half while it measures.
        until(|| kill % 2 == 0 || whole().len() > before.len());
        std::thread::sleep(Duration::from_micros(rng.random_range(0..8000)));
        child.kill().unwrap();
        end(child);
        assert!(whole().starts_with(&before));
    }
    let (finished, logged) = (whole(), desk.read("log").len());
    assert_eq!(
        desk.json("tune spmv.toml --solver random --race-rounds 0 --out run --resume --command", &[COUNTING])["trials"],
        1500
    );
    let schedules: Vec<_> = desk.trials("run").iter().map(|trial| trial["schedule"].to_string()).collect();
    assert!(whole().starts_with(&finished) && schedules.iter().collect::<HashSet<_>>().len() == 1500);
    let later: HashSet<_> = desk.read("log")[logged..]
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .map(|value| value.to_string())
        .collect();
    // The first trial is the reference, which is timed again now and then.
    assert!(schedules[1..finished.lines().count()].iter().all(|schedule| !later.contains(schedule)));
}

#[test]
fn a_signal_ends_the_tuning_with_its_best_and_its_report() {
    let slow = ["echo >> count; [ $(wc -l < count) -lt 4 ] || sleep 1000; echo 1"];
    for (number, words, more) in [
        (libc::SIGINT, "spmv --rows 2000", &[][..]),
        (libc::SIGTERM, "spmv --rows 2000", &[]),
        (libc::SIGUSR1, "spmv.toml --command", &slow),
    ] {
        let desk = Desk::new();
        let child = desk.command(&format!("tune --time 1h --out run {words}"), more).spawn().unwrap();
        until(|| desk.read("run/trials.jsonl").lines().count() >= 3);
        signal(&child, number);
        let ended = end(child);
        assert!(
            ended.status == 0 && ended.stdout.contains("interrupted") && ended.stdout.contains("0 failed"),
            "{}",
            ended.stderr
        );
        assert!(desk.read("run/best.json").contains("actions") && desk.read("run/report.html").contains("interrupted"));
    }
}

#[test]
fn a_second_signal_ends_it_at_once() {
    let desk = Desk::new();
    // A shell runs a trap only between commands, so they are short.
    let stubborn = "trap ': > asked' TERM; for i in $(seq 250); do : > ready; sleep 0.02; done";
    let child = desk.command("tune spmv.toml --command", &[stubborn]).spawn().unwrap();
    for mark in ["ready", "asked"] {
        until(|| desk.path(mark).exists());
        signal(&child, libc::SIGINT);
    }
    assert_eq!(end(child).status, 130);
}

#[test]
fn a_folder_in_use_or_finished_is_left_alone() {
    let desk = Desk::new();
    let child = desk
        .command(
            "tune spmv.toml --trials 3 --race-rounds 0 --out run --command",
            &["touch ready; while [ ! -e go ]; do sleep 0.05; done; echo 1"],
        )
        .spawn()
        .unwrap();
    until(|| desk.path("ready").exists());
    desk.refuses("tune spmv.toml --out run --resume --command", &["echo 1"], "another tuning is using");
    desk.refuses("tune spmv.toml --out run --command", &["echo 1"], "another tuning is using");
    desk.refuses("tune allreduce --bytes 8 --out run", &[], "another tuning is using");
    desk.write("go", "");
    assert_eq!(end(child).status, 0);
    let contents = || {
        ["run.json", "trials.jsonl", "best.json", "result.json", "report.html"]
            .map(|name| desk.read(&format!("run/{name}")))
    };
    let before = contents();
    desk.refuses("tune spmv.toml --out run --command", &["echo 1"], "already holds a run");
    desk.refuses("tune stencil.toml --out run --resume --command", &["echo 1"], "difference in graph");
    assert_eq!(contents(), before);
}

/// Runs the command under a shell's `ulimit`.
pub fn limited(desk: &Desk, limit: &str, words: &str) -> crate::Ended {
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", &format!("ulimit {limit}; exec \"$0\" {words}"), env!("CARGO_BIN_EXE_khumbu")])
        .current_dir(desk.path(""));
    end(shell.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped()).spawn().unwrap())
}

#[test]
fn a_full_or_unwritable_disk_is_an_error_that_loses_nothing() {
    let desk = Desk::new();
    let ended = desk.run("tune spmv.toml --out spmv.toml/run --command", &[COUNTING]);
    assert!(ended.status == 1 && ended.stderr.contains("cannot write") && !desk.path("log").exists());
    let ended = limited(&desk, "-f 16", "tune spmv.toml --solver random --trials 60 --out run --command 'echo 1'");
    assert!(ended.status == 1 && ended.stderr.contains("cannot write run/trials.jsonl"), "{}", ended.stderr);
    assert!(desk.json("check spmv.toml run", &[])["legal"].as_u64().unwrap() > 5);
    assert_eq!(desk.json("tune spmv.toml --solver random --out run --resume --command", &["echo 1"])["trials"], 60);
}

#[test]
fn input_past_a_limit_is_refused_within_a_gibibyte() {
    let desk = Desk::new();
    let ops =
        |count: usize| (0..count).map(|op| format!("[[op]]\nname = \"{op}\"\nkind = \"host\"\n")).collect::<String>();
    let double = |level: usize| {
        format!(
            "[[graph]]\nname = \"{level}\"\nop = [{{name = \"a\", kind = \"compound\", graph = \"{0}\"}}, {{name = \"b\", kind = \"compound\", graph = \"{0}\"}}]\n",
            level + 1
        )
    };
    let bomb = format!(
        "[[op]]\nname = \"a\"\nkind = \"compound\"\ngraph = \"0\"\n{}[[graph]]\nname = \"30\"\n",
        (0..30).map(double).collect::<String>()
    );
    let deep = format!("op = {}{}", "[{name = \"a\", kind = \"compound\", op = ".repeat(5000), "[]}".repeat(5000));
    for (text, message) in [
        (ops(4097), "4096 ops"),
        (ops(400_000), "4096 ops"),
        (ops(500_000), "16 MiB"),
        (bomb, "limit"),
        (format!("z = [{}]", "1,".repeat(8_000_000)), "lines and values"),
        (format!("z = [{}]", "1,".repeat(1_000_000)), "unknown field"),
        ((0..1_000_000).map(|table| format!("[t{table}]\n")).collect(), "tables"),
        (deep, "32 levels"),
    ] {
        desk.write("big.toml", &format!("name = \"big\"\n{text}"));
        let ended = limited(&desk, "-v 1048576", "space big.toml");
        assert!(ended.status == 2 && ended.stderr.contains(message), "{message}: {}", ended.stderr);
    }
    assert!(limited(&desk, "-v 1048576", "tune allgather --bytes 1073741824").stderr.contains("too little memory"));
}

/// A desk that has a copy of a stored run folder as `run`.
fn with_stored_run(name: &str) -> Desk {
    let desk = Desk::new();
    let fixture = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    std::fs::create_dir(desk.path("run")).unwrap();
    for file in fixture.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), desk.path("run").join(file.file_name())).unwrap();
    }
    desk
}

#[test]
fn a_run_folder_of_format_1_always_opens() {
    let desk = with_stored_run("format-1");
    let run = khumbu::store::load_run(&desk.path("run")).unwrap();
    let summary = run.summary.as_ref().unwrap();
    assert!(run.timed().count() == 4 && summary.verdict.is_some() && !summary.profiles.is_empty());
    assert_eq!(
        khumbu::store::read_schedule(&run.graph, &desk.path("run/best.json")).unwrap(),
        run.trials[summary.best].schedule
    );
    desk.json("report run", &[]);
    assert!(desk.read("run/report.html").contains("measured: one profiled step"));
}

/// A Python program wrote this folder. It has a constraint, a loop, a swap, steps that run ahead and an original step.
#[test]
fn a_run_folder_of_format_2_always_opens() {
    let desk = with_stored_run("format-2");
    let run = khumbu::store::load_run(&desk.path("run")).unwrap();
    let (spec, summary) = (run.graph.spec(), run.summary.as_ref().unwrap());
    assert!(spec.constraints == ["x * y <= 32"] && spec.run_ahead && spec.swaps == [["old", "new"]], "{spec:?}");
    assert!(run.timed().count() == 23 && run.trials[0].schedule.is_original());
    assert!(run.timed().any(|(_, schedule, _)| !run.graph.describe_loops(&schedule.choices).is_empty()));
    assert!(summary.verdict.as_ref().unwrap().significant && summary.profiles.contains_key(&summary.best));
    assert_eq!(summary.attribution.as_ref().unwrap().changes.len(), 3);
    assert_eq!(
        khumbu::store::read_schedule(&run.graph, &desk.path("run/best.json")).unwrap(),
        run.trials[summary.best].schedule
    );

    assert_eq!(desk.json("rules run", &[])["advice"][0], "Set x to 32: saves 2.11 ms.");
    assert!(desk.json("export run --to c", &[])["c"].as_str().unwrap().contains("smooth_launch"));
    desk.json("report run", &[]);
    let page = desk.read("run/report.html");
    assert!(page.contains("original step") && page.contains("The longest chain of dependent ops takes"));
}

#[test]
fn resuming_keeps_the_latest_options_and_the_baseline() {
    let desk = Desk::new();
    let tune = "tune spmv.toml --race-rounds 0 --out run";
    desk.json(&format!("{tune} --solver dfs --seed 7 --trials 2"), &["--command", COUNTING]);
    desk.json(&format!("{tune} --resume --trials 4"), &["--command", COUNTING]);
    let header: serde_json::Value = serde_json::from_str(&desk.read("run/run.json")).unwrap();
    assert!(header["seed"] == 7 && header["options"]["solver"] == "dfs" && header["options"]["trials"] == "4");

    desk.write("other.json", &desk.trials("run")[1]["schedule"].to_string());
    desk.refuses(&format!("{tune} --resume --baseline other.json"), &["--command", COUNTING], "another baseline");
    assert!(desk.run(&format!("{tune} --resume"), &["--command", "echo 1"]).stderr.contains("another command"));
    assert_eq!(desk.trials("run").len(), 4);

    desk.json("tune bcast --bytes 8,16 --trials 2 --race-rounds 0 --out sweep", &[]);
    assert_eq!(desk.json("tune bcast --race-rounds 0 --out sweep --resume", &[])["trials"], 4);
}

#[test]
fn options_that_do_not_apply_are_refused() {
    let desk = Desk::new();
    desk.refuses("tune allgather --rows 5", &[], "for a workload");
    desk.refuses("tune spmv --bytes 8", &[], "for a collective");
    let ended = desk.run("tune spmv --json --trails 3", &[]);
    assert!(serde_json::from_str::<serde_json::Value>(&ended.stdout).unwrap()["error"].is_string());
}
