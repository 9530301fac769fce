//! Variants that take the whole process down. Each test runs itself again as the victim.

use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;

use khumbu::search::DepthFirst;
use khumbu::{Program, Tuner};
use khumbu_testkit::within;

const FOLDER: &str = "KHUMBU_TEST_VICTIM";

fn tune(folder: &Path, disaster: fn()) {
    let rank = |comm: khumbu::Comm| {
        let (mut program, rank) = (Program::new("fragile", &comm), comm.rank());
        program.choice("kernel", |program| {
            program.device("safe").run(|_| ());
            program.device("fatal").run(move |_| (rank == 1).then(disaster).unwrap_or(()));
            program.device("last").run(|_| ());
        });
        Tuner::new(program)
            .solver(|space| DepthFirst::new(space, 0))
            .timeout(Duration::from_secs(3))
            .race_rounds(10)
            .resume(folder)
            .tune()
            .map(drop)
    };
    khumbu::launch(2, rank).unwrap();
}

/// Tunes until the run ends. Returns the outputs of the processes that died, and the failed trial's cause.
fn survive(disaster: fn()) -> Option<(Vec<Output>, String)> {
    if let Some(folder) = std::env::var_os(FOLDER) {
        tune(folder.as_ref(), disaster);
        return None;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    within(120, move || {
        let folder = tempfile::tempdir().unwrap();
        let attempt = |_| {
            Command::new(std::env::current_exe().unwrap())
                .args([&test, "--exact", "--nocapture"])
                .env(FOLDER, folder.path())
                .output()
                .unwrap()
        };
        let deaths: Vec<_> = (0..4).map(attempt).take_while(|output| !output.status.success()).collect();
        let run = khumbu::store::load_run(folder.path()).unwrap();
        assert_eq!(run.trials.iter().map(|trial| trial.outcome.is_ok()).collect::<Vec<_>>(), [true, false, true]);
        Some((deaths, run.trials[1].outcome.clone().unwrap_err()))
    })
}

#[test]
fn a_crash_is_marked_failed_on_resuming() {
    // SAFETY: it is not safe: this process is meant to crash.
    let Some((deaths, cause)) = survive(|| unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(0) })
    else {
        return;
    };
    assert_eq!((deaths.len(), &*cause), (1, "the process crashed with SIGSEGV"));
}

#[test]
fn an_outside_kill_is_retried_once() {
    let kill = || drop(Command::new("sh").args(["-c", "kill -9 $PPID"]).status());
    let Some((deaths, cause)) = survive(kill) else { return };
    assert!(deaths.len() == 2 && cause.contains("killed twice"), "{cause}");
}

#[test]
fn a_hang_is_ended_and_named() {
    let Some((deaths, cause)) = survive(|| std::thread::sleep(Duration::from_secs(1000))) else { return };
    let said = String::from_utf8_lossy(&deaths[0].stderr);
    assert!(deaths.len() == 1 && said.contains(r#""choices":{"kernel":"fatal"}"#), "{said}");
    assert_eq!(cause, r#"rank 1 was stuck for 3s in op "kernel (fatal)""#);
}

#[test]
fn a_forked_child_drops_a_step_whose_threads_it_lacks() {
    within(60, || {
        let mut program = Program::new("forking", &khumbu::Comm::alone());
        program.device("nothing").run(|_| ());
        let (mut step, pool) = (program.build().unwrap(), khumbu::teams::Pool::new(2).unwrap());
        step.run().unwrap();
        // SAFETY: the child only frees memory, which glibc allows after a fork, and exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let dropped = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop((step, pool))));
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(dropped.is_err().into()) };
        }
        let mut status = -1;
        // SAFETY: the pointer is to a live integer.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
    });
}
