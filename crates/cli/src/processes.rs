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

use procfs_core::FromRead;
use procfs_core::process::Stat;

/// How long a family gets to end after SIGTERM. Only a launcher can reach its ranks on other nodes,
/// and `mpirun` takes up to three seconds to end them.
const GRACE: Duration = Duration::from_secs(5);
/// How long to wait after SIGKILL. A process that outlasts this is stuck in the kernel.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// A process's start time and number. Numbers are used again, but not both together.
type Identity = (u64, libc::pid_t);

fn identity(process: &Stat) -> Identity {
    (process.starttime, process.pid)
}

/// All processes that have not ended.
fn living() -> io::Result<impl Iterator<Item = Stat>> {
    let pids = std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
    Ok(pids.filter_map(|pid| Stat::from_file(format!("/proc/{pid}/stat")).ok()).filter(|process| process.state != 'Z'))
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
        let (mut found, mut others): (Vec<_>, Vec<_>) =
            living()?.partition(|process| process.session == session || self.members.contains(&identity(process)));
        let mut next = 0;
        while let Some(member) = found.get(next) {
            let pid = member.pid;
            found.extend(others.extract_if(.., |process| process.ppid == pid));
            next += 1;
        }
        self.members = found.iter().map(identity).collect();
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
