//! Ends the process when a schedule hangs. A thread that is stuck in a user's op cannot be stopped
//! any other way, and under MPI the launcher then ends the other ranks.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use khumbu_core::NamedSchedule;
use khumbu_runtime::Step;

use super::crash::LastWords;

/// How long a step may take, if no time-out is set.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// Time for the other ranks' watchdogs to say where they are.
const GRACE: Duration = Duration::from_millis(500);
/// Bytes of stack for its thread, which must start in a job that has filled its memory.
const STACK: usize = 256 << 10;

/// When the work in hand began, and what it is.
type Watched = Option<(Instant, Arc<str>)>;

/// Ends the process if the work that it watches takes too long.
pub struct Watchdog {
    watched: Arc<Mutex<Watched>>,
    /// Dropping this ends the thread.
    _alive: Sender<()>,
}

/// What the watchdog says of work under a schedule.
pub(crate) fn under(schedule: &NamedSchedule) -> Arc<str> {
    let advice = "Resume the run to go past it, or raise the time-out.";
    format!("under the schedule {}\n{advice}", super::orders::encode(schedule)).into()
}

impl Watchdog {
    pub(crate) fn start(step: &Step, limit: Duration) -> Self {
        Self::spawn(khumbu_runtime::ranks(step).rank(), limit, None, khumbu_runtime::running(step))
    }

    /// Watches work that is no step's, from now until the result is dropped. `what` ends the error's sentence.
    pub fn until_dropped(rank: usize, limit: Duration, what: &str) -> Self {
        Self::spawn(rank, limit, Some((Instant::now(), what.into())), Vec::new)
    }

    /// `running` gives the names of the ops that are running.
    fn spawn(rank: usize, limit: Duration, work: Watched, running: impl Fn() -> Vec<String> + Send + 'static) -> Self {
        let (watched, (alive, ended)) = (Arc::new(Mutex::new(work)), mpsc::channel());
        let shared = Arc::clone(&watched);
        let spawned = std::thread::Builder::new().stack_size(STACK).spawn(move || {
            while ended.recv_timeout(GRACE / 2) == Err(RecvTimeoutError::Timeout) {
                let late = shared
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .clone()
                    .filter(|watched| watched.0.elapsed() > limit);
                let Some((_, work)) = late else { continue };
                let ops = running();
                let place = if ops.is_empty() {
                    "waiting for other ranks".into()
                } else {
                    format!("in op {}", Vec::from_iter(ops.iter().map(|op| format!("{op:?}"))).join(" and "))
                };
                let cause = format!("rank {rank} was stuck for {} {place}", humantime::format_duration(limit));
                crate::messages::say(format_args!("error: {cause}, {work}"));
                std::thread::sleep(if ops.is_empty() { 2 * GRACE } else { GRACE });
                LastWords::exit(&cause);
            }
        });
        if let Err(cause) = spawned {
            crate::messages::say(format_args!(
                "warning: the time-out does not apply, because no thread could be started: {cause}"
            ));
        }
        Self { watched, _alive: alive }
    }

    pub(crate) fn watch<R>(&self, what: &Arc<str>, work: impl FnOnce() -> R) -> R {
        struct Rest<'a>(&'a Mutex<Watched>);
        impl Drop for Rest<'_> {
            fn drop(&mut self) {
                *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
            }
        }
        *self.watched.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), Arc::clone(what)));
        let _rest = Rest(&self.watched);
        work()
    }
}
