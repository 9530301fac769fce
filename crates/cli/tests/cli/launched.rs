//! Commands that start other processes, and signals from outside.

use crate::survival::until;
use crate::{Desk, end};

const ONE_TRIAL: &str = "tune spmv.toml --trials 1 --race-rounds 0 --out run";

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|line| !line.contains(") Z "))
}

#[test]
fn nothing_outlives_a_command_that_is_cut_short() {
    // As ranks do under launchers, these leave the command's process group, or its session, or ignore SIGTERM.
    let command = r#"
        bash -mc 'sleep 100 & echo $! >> pids'
        setsid sleep 100 & echo $! >> pids
        setsid sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 100' &
        wait"#;
    let desk = Desk::new();
    let child = desk.command(ONE_TRIAL, &["--command", command]).spawn().unwrap();
    until(|| desk.read("pids").lines().count() == 3);
    assert!(desk.read("pids").lines().all(is_running));
    crate::survival::signal(&child, libc::SIGUSR1);
    end(child);
    assert!(!desk.read("pids").lines().any(is_running));
}

#[test]
fn a_launcher_gets_time_to_end_its_ranks() {
    let launcher = r#"sh -c 'trap "sleep 1; touch cleaned; exit" TERM; touch ready; sleep 100 & wait'; true"#;
    let desk = Desk::new();
    let child = desk.command(ONE_TRIAL, &["--command", launcher]).spawn().unwrap();
    until(|| desk.path("ready").exists());
    crate::survival::signal(&child, libc::SIGTERM);
    end(child);
    assert!(desk.path("cleaned").exists());
}

#[test]
fn a_command_that_is_killed_from_outside_is_run_again() {
    // A launcher reports SIGUSR1 to its tasks as status 138.
    let command = "echo >> count; case $(wc -l < count) in 1) kill -KILL $$;; 2) exit 138;; *) echo 1;; esac";
    let desk = Desk::new();
    let ended = desk.run(ONE_TRIAL, &["--command", command]);
    assert!(ended.status == 0 && ended.stdout.contains("0 failed"), "{}", ended.stderr);
    assert!(ended.stderr.contains("killed by SIGKILL") && ended.stderr.contains("killed by SIGUSR1"));
}

#[test]
fn a_schedule_that_is_always_killed_or_that_crashes_fails() {
    for (signal, runs) in [("KILL", 3), ("SEGV", 1)] {
        let command = format!(
            r#"[ -e first ] || cp "$KHUMBU_SCHEDULE" first
            cmp -s first "$KHUMBU_SCHEDULE" || {{ echo >> count; ulimit -c 0; kill -{signal} $$; }}; echo 1"#
        );
        let desk = Desk::new();
        assert_eq!(desk.json("tune spmv.toml --trials 2 --race-rounds 0 --command", &[&command])["failed"], 1);
        assert_eq!(desk.read("count").lines().count(), runs, "{signal}");
    }
}
