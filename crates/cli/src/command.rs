//! Timing a schedule by running the user's command.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use khumbu::graph::{Graph, Schedule};
use khumbu::search::{Effort, Evaluator, Failure};

/// The bytes kept from the end of an output.
const TAIL: u64 = 2000;
/// How long a launcher gets to end its tasks before it is killed.
const GRACE: Duration = Duration::from_millis(700);

pub(crate) struct Shell {
    pub graph: Graph,
    pub command: String,
    /// The folder for the schedule's file. A command may run on other nodes, which can see a run's
    /// folder but not this node's temporary one.
    pub folder: std::path::PathBuf,
    pub timeout: Duration,
    pub stop: Arc<AtomicBool>,
}

fn tail(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}

/// Waits for `child`, or returns `None` once `enough` does.
fn wait(child: &mut Child, enough: impl Fn(Duration) -> bool) -> io::Result<Option<ExitStatus>> {
    let start = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || enough(start.elapsed()) {
            return Ok(status);
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(20)));
    }
}

/// Ends the command with all that it started.
fn end(child: &mut Child) -> io::Result<()> {
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        // SAFETY: `kill` touches no memory, and the group is the one that the child leads.
        unsafe { libc::kill(-(child.id() as libc::pid_t), signal) };
        wait(child, |waited| waited > GRACE)?;
    }
    Ok(())
}

impl Shell {
    fn run(&self, schedule: &Schedule) -> io::Result<Result<f64, Failure>> {
        let path = std::path::absolute(self.folder.join("schedule.json"))?;
        std::fs::write(&path, serde_json::to_string(&self.graph.name(schedule))? + "\n")?;
        // Files, unlike pipes, never fill up, and are not held open by what the command leaves running.
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(&self.command).env("KHUMBU_SCHEDULE", &path).process_group(0);
        let mut child = shell.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
        let status = wait(&mut child, |waited| waited > self.timeout || self.stop.load(Relaxed))?;
        if status.is_none() {
            end(&mut child)?;
        }
        // A batch system signals all of a job's processes, and may reach the command before it reaches this one.
        let signal = status.and_then(|status| status.signal().or(status.code().map(|code| code - 128)));
        if matches!(signal, Some(libc::SIGHUP | libc::SIGINT | libc::SIGTERM | libc::SIGUSR1))
            && !self.stop.load(Relaxed)
        {
            std::thread::sleep(GRACE);
        }
        drop(std::fs::remove_file(&path));

        let output = tail(stdout)?;
        let last = output.lines().last().unwrap_or_default().trim();
        let cause = match (status, last.parse::<f64>()) {
            (Some(status), Ok(seconds)) if status.success() && seconds.is_normal() && seconds > 0.0 => {
                return Ok(Ok(seconds));
            }
            _ if self.stop.load(Relaxed) => return Ok(Err(Failure::Interrupted)),
            (Some(status), _) if status.success() => {
                format!("the command's last line, {last:?}, is not a positive number of seconds")
            }
            (Some(status), _) => format!("the command failed with {status}"),
            (None, _) => format!("the command timed out after {}", humantime::format_duration(self.timeout)),
        };
        let errors = tail(stderr)?;
        Ok(Err(Failure::Trial(if errors.is_empty() { cause } else { format!("{cause}; its stderr ends:\n{errors}") })))
    }
}

impl Evaluator for Shell {
    fn effort(&self) -> Effort {
        Effort::COSTLY
    }

    fn sample(&mut self, schedule: &Schedule) -> Result<f64, Failure> {
        self.run(schedule).map_err(|cause| Failure::Fatal(format!("cannot run the command: {cause}")))?
    }
}
