//! `khumbu advise` on programs without MPI. The suite `advise` has those with it.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use crate::Desk;

#[test]
fn output_and_status_pass_through() {
    let desk = Desk::new();
    let ended = desk.run("advise -- sh -c", &["echo \"$0\"; echo warning >&2; exit 3", "--json"]);
    assert_eq!((ended.status, ended.stdout.as_str()), (3, "--json\n"));
    assert!(ended.stderr.starts_with("warning\n") && ended.stderr.contains("made no MPI calls"), "{}", ended.stderr);
    let advice = desk.json("advise --from khumbu-advice", &[]);
    assert!(advice["step_seconds"].is_null() && advice["cause"].is_string());
}

#[test]
fn a_killed_program_still_leaves_advice() {
    let desk = Desk::new();
    let child = desk.command("advise --out killed -- sh -c", &["kill -KILL $$"]).spawn().unwrap();
    let output = khumbu_testkit::within(60, || child.wait_with_output().unwrap());
    assert_eq!(output.status.signal(), Some(libc::SIGKILL));
    assert!(desk.read("killed/advice.json").contains("\"overlap_speedup\": null"));
}

#[test]
fn the_tracer_is_loaded_beside_another_preloaded_library() {
    let desk = Desk::new();
    let mut command = desk.command("advise -- cat /proc/self/maps", &[]);
    let ended = crate::end(command.env("LD_PRELOAD", "libm.so.6").spawn().unwrap());
    assert!(ended.stdout.contains("khumbu-tracer") && ended.stdout.contains("libm.so"), "{}", ended.stdout);
}

#[test]
fn the_program_inherits_the_same_descriptors_and_ignored_signals() {
    let desk = Desk::new();
    for setup in ["ulimit -n 32", "trap '' PIPE XFSZ"] {
        let show = "sh -c 'ls /proc/self/fd; grep SigIgn /proc/self/status'";
        let [plain, traced] = ["", "\"$0\" advise --"].map(|advise| {
            let script = format!("{setup}; {advise} {show}");
            let mut shell = Command::new("sh");
            shell.args(["-c", &script, env!("CARGO_BIN_EXE_khumbu")]).current_dir(desk.path(""));
            crate::end(shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).stdout
        });
        assert!(plain.contains("SigIgn"));
        assert_eq!(plain, traced);
    }
}

#[test]
fn a_wrapper_may_take_any_descriptor() {
    let script = "for n in {3..250}; do eval \"exec $n>lock\"; done; cat /proc/self/maps";
    let ended = Desk::new().run("advise -- bash -c", &[script]);
    assert!(ended.stdout.contains("khumbu-tracer"), "{}", ended.stderr);
}

#[test]
fn a_wrapper_that_drops_the_tracer_is_named_as_a_cause() {
    let ended = Desk::new().run("advise -- env LD_PRELOAD= true", &[]);
    assert!(ended.stderr.contains("overwrites LD_PRELOAD"), "{}", ended.stderr);
}

#[test]
fn a_job_whose_folder_is_taken_says_so() {
    let ended = Desk::new().run("advise -- sh -c", &["\"$0\" advise -- true", env!("CARGO_BIN_EXE_khumbu")]);
    assert!(ended.stderr.contains("another job has replaced"), "{}", ended.stderr);
}

#[test]
fn bad_input_is_refused_before_the_program_runs() {
    let desk = Desk::new();
    desk.refuses("advise --out spmv.toml/advice -- touch ran", &[], "cannot write spmv.toml/advice: Not a directory");
    assert!(!desk.path("ran").exists());
    desk.refuses("advise -- ./missing", &[], "cannot start ./missing: No such file");
    desk.refuses("advise --from missing", &[], "cannot read missing");
    desk.refuses("advise", &[], "<PROGRAM>");
}
