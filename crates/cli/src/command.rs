//! Timing a schedule by running the user's command.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use khumbu::graph::{Graph, Schedule};
use khumbu::search::{Effort, Evaluator, Failure};

use crate::processes::Family;

/// The bytes kept from the end of an output.
const TAIL: u64 = 2000;
/// The signals that people and batch systems send, and that a faulty program does not raise by itself.
const FROM_OUTSIDE: [i32; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGKILL, libc::SIGUSR1, libc::SIGUSR2, libc::SIGXCPU];
/// How often a command that keeps being killed is run. Then the schedule is the likely cause, as when
/// it takes more memory than the job may have.
const ATTEMPTS: usize = 3;
/// A batch system signals all of a job's processes, and may reach this one so much later than the command.
const SIGNAL_LAG: Duration = Duration::from_secs(2);

pub(crate) struct Shell {
    pub graph: Graph,
    pub command: String,
    /// The folder for the schedule's file. A command may run on other nodes, which can see a run's
    /// folder but not this node's temporary one.
    pub folder: std::path::PathBuf,
    pub timeout: Duration,
    pub stop: Arc<AtomicBool>,
}

/// How one run of the command ended.
struct Ended {
    /// `None` if it was cut short, by the time-out or by a request to stop.
    status: Option<ExitStatus>,
    last_line: String,
    stderr: String,
}

fn tail(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}

/// The signal from outside that ended the command, if one did. Shells and launchers report a signal
/// to their child as a status of 128 plus its number.
fn outside_signal(status: ExitStatus) -> Option<i32> {
    let signal = status.signal().or(status.code().map(|code| code - 128));
    signal.filter(|signal| FROM_OUTSIDE.contains(signal))
}

fn announce_retry(signal: i32) {
    let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
    khumbu::say(format_args!("warning: the command was killed by {name}, so it is run again"));
    if signal == libc::SIGUSR1 && std::env::var_os("SLURM_JOB_ID").is_some() {
        khumbu::say("If the signal was meant to end the search, use --signal=B:USR1@60, and start khumbu with exec.");
    }
}

impl Shell {
    fn run_once(&self, schedule_file: &Path) -> io::Result<Ended> {
        // Files, unlike pipes, never fill up, and are not held open by what the command leaves running.
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(&self.command).env("KHUMBU_SCHEDULE", schedule_file);
        shell.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let mut family = Family::start(&mut shell)?;
        let status = family.wait(|waited| waited > self.timeout || self.stop.load(Relaxed))?;
        let was_killed = status.and_then(outside_signal).is_some();
        if was_killed && !self.stop.load(Relaxed) {
            std::thread::sleep(SIGNAL_LAG);
        }
        // What is left of a command that did not end by itself would slow down the next trials.
        if was_killed || status.is_none() {
            family.end()?;
        }
        let last_line = tail(stdout)?.lines().last().unwrap_or_default().trim().into();
        Ok(Ended { status, last_line, stderr: tail(stderr)? })
    }

    /// Runs the command, and again if it was killed from outside.
    fn run(&self, schedule: &Schedule) -> io::Result<Ended> {
        let path = std::path::absolute(self.folder.join("schedule.json"))?;
        std::fs::write(&path, serde_json::to_string(&self.graph.name(schedule))? + "\n")?;
        let mut ended = self.run_once(&path)?;
        for _ in 1..ATTEMPTS {
            let Some(signal) = ended.status.and_then(outside_signal) else { break };
            if self.stop.load(Relaxed) {
                break;
            }
            announce_retry(signal);
            ended = self.run_once(&path)?;
        }
        drop(std::fs::remove_file(&path));
        Ok(ended)
    }

    fn seconds(&self, Ended { status, last_line, stderr }: Ended) -> Result<f64, Failure> {
        let cause = match (status, last_line.parse::<f64>()) {
            (Some(status), Ok(seconds)) if status.success() && seconds.is_normal() && seconds > 0.0 => {
                return Ok(seconds);
            }
            _ if self.stop.load(Relaxed) => return Err(Failure::Interrupted),
            (Some(status), _) if status.success() => {
                format!("the command's last line, {last_line:?}, is not a positive number of seconds")
            }
            (Some(status), _) => format!("the command failed with {status}"),
            (None, _) => format!("the command timed out after {}", humantime::format_duration(self.timeout)),
        };
        Err(Failure::Trial(if stderr.is_empty() { cause } else { format!("{cause}; its stderr ends:\n{stderr}") }))
    }
}

impl Evaluator for Shell {
    fn effort(&self) -> Effort {
        Effort::COSTLY
    }

    fn sample(&mut self, schedule: &Schedule) -> Result<f64, Failure> {
        let ended = self.run(schedule).map_err(|cause| Failure::Fatal(format!("cannot run the command: {cause}")))?;
        self.seconds(ended)
    }
}
