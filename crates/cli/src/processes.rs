//! Running a command, and ending it together with all that it started.
//!
//! A process group is not enough for that. `mpirun` gives each rank a group of its own, and MPICH's
//! launcher gives each a session. So the command leads a new session, and its **family** is that
//! session with all descendants of its members.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

/// How long a family gets to end after SIGTERM. Only a launcher can reach its ranks on other nodes,
/// and `mpirun` takes up to three seconds to end them.
const GRACE: Duration = Duration::from_secs(5);
/// How long to wait after SIGKILL. A process that outlasts this is stuck in the kernel.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// A process's start time and number. Numbers are used again, but not both together.
type Identity = (u64, libc::pid_t);

/// A line of `/proc/PID/stat`.
struct Process {
    identity: Identity,
    parent: libc::pid_t,
    session: libc::pid_t,
}

impl Process {
    /// `None` if the process has ended.
    fn read(pid: libc::pid_t) -> Option<Self> {
        let line = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let line = String::from_utf8_lossy(&line);
        // The name may hold any character, and ends at the last parenthesis. See proc_pid_stat(5).
        let fields: Vec<&str> = line.rsplit_once(')')?.1.split_whitespace().collect();
        let (state, parent, session, started) = (fields.first()?, fields.get(1)?, fields.get(3)?, fields.get(19)?);
        if *state == "Z" {
            return None;
        }
        Some(Self {
            identity: (started.parse().ok()?, pid),
            parent: parent.parse().ok()?,
            session: session.parse().ok()?,
        })
    }

    fn all() -> io::Result<Vec<Self>> {
        let pids = std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(pids.filter_map(Self::read).collect())
    }
}

/// Calls `done` until it returns true, more rarely as time passes. It gets the time waited so far.
fn poll(mut done: impl FnMut(Duration) -> io::Result<bool>) -> io::Result<()> {
    let start = Instant::now();
    while !done(start.elapsed())? {
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(20)));
    }
    Ok(())
}

/// A running command.
pub(crate) struct Family {
    leader: Child,
    /// Those alive at the last look. They stay members even if their parents have ended since.
    members: BTreeSet<Identity>,
}

impl Family {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let new_session = || {
            // SAFETY: `setsid` touches no memory.
            if unsafe { libc::setsid() } < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
        };
        // SAFETY: the closure allocates nothing and takes no lock, so it may run between fork and exec.
        let leader = unsafe { command.pre_exec(new_session) }.spawn()?;
        Ok(Self { leader, members: BTreeSet::new() })
    }

    /// Waits for the command itself. Returns `None` once `give_up` says so, given the time waited.
    pub fn wait(&mut self, give_up: impl Fn(Duration) -> bool) -> io::Result<Option<ExitStatus>> {
        poll(|waited| Ok(self.leader.try_wait()?.is_some() || give_up(waited)))?;
        self.leader.try_wait()
    }

    /// Asks every member to end, and kills those that do not in time.
    pub fn end(mut self) -> io::Result<()> {
        self.look()?;
        self.signal(libc::SIGTERM);
        poll(|waited| Ok(self.look()? == 0 || waited > GRACE))?;
        poll(|waited| {
            self.signal(libc::SIGKILL);
            Ok(self.look()? == 0 || waited > LAST_WAIT)
        })?;
        self.leader.try_wait().map(drop)
    }

    /// Finds the living members, and returns their number.
    fn look(&mut self) -> io::Result<usize> {
        let session = self.leader.id() as libc::pid_t;
        let (mut found, mut others): (Vec<_>, Vec<_>) = Process::all()?
            .into_iter()
            .partition(|process| process.session == session || self.members.contains(&process.identity));
        let mut next = 0;
        while let Some(member) = found.get(next) {
            let (_, pid) = member.identity;
            found.extend(others.extract_if(.., |process| process.parent == pid));
            next += 1;
        }
        self.members = found.iter().map(|process| process.identity).collect();
        Ok(self.members.len())
    }

    /// The oldest come first, so that a launcher is told before it sees its own ranks end.
    fn signal(&self, signal: libc::c_int) {
        for &(_, pid) in &self.members {
            // SAFETY: `kill` touches no memory.
            unsafe { libc::kill(pid, signal) };
        }
    }
}
