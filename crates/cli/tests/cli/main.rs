//! Tests that drive the real binary.

mod advise;
mod commands;
mod jobs;
mod launched;
mod resuming;
mod sizes;
mod survival;
mod sweeps;
mod tuning;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

/// A scratch folder that holds the example graphs, and in which commands run.
struct Desk(tempfile::TempDir);

struct Ended {
    status: i32,
    stdout: String,
    stderr: String,
}

/// A command whose time is 1 s, less 0.1 s for each op on stream 1. It logs each schedule to `log`.
const COUNTING: &str = r#"cat "$KHUMBU_SCHEDULE" >> log; echo noise; echo "$((10 - $(grep -o '"op":"[a-zA-Z]*","stream":1' "$KHUMBU_SCHEDULE" | wc -l)))e-1""#;

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::Builder::new().prefix("größe ").tempdir().unwrap());
        desk.write("spmv.toml", include_str!("../../../../examples/graphs/spmv.toml"));
        desk.write("stencil.toml", include_str!("../../../../examples/graphs/stencil.toml"));
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn trials(&self, run: &str) -> Vec<Value> {
        self.read(&format!("{run}/trials.jsonl")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// `words` are split at spaces, and `more` are not.
    fn command(&self, words: &str, more: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_khumbu"));
        command
            .args(words.split(' '))
            .args(more)
            .current_dir(self.0.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn run(&self, words: &str, more: &[&str]) -> Ended {
        end(self.command(words, more).spawn().unwrap())
    }

    fn json(&self, words: &str, more: &[&str]) -> Value {
        let ended = self.run(&format!("--json {words}"), more);
        assert_eq!(ended.status, 0, "{}", ended.stderr);
        serde_json::from_str(&ended.stdout).unwrap()
    }

    fn refuses(&self, words: &str, more: &[&str], message: &str) {
        let ended = self.run(words, more);
        assert!(ended.status == 2 && ended.stderr.contains(message), "{words}: {} {}", ended.status, ended.stderr);
    }
}

fn end(child: std::process::Child) -> Ended {
    let output = khumbu_testkit::within(180, || child.wait_with_output().unwrap());
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { status: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
}
