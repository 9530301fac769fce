//! The time that a thread waits in a loop of `MPI_Test` or `MPI_Iprobe`.
//!
//! Failed polls are not recorded, as their number differs from step to step. Their time goes to the next call that is,
//! which so seems to start earlier. Each gap between them is judged alone: it is waiting unless the thread worked in it.

use crate::system::{now, thread_time};

/// A gap of fewer nanoseconds holds no work.
const SPIN: i64 = 1_000;
/// In a gap of more, the thread may have slept or lost its core. Asking costs a system call, so it is done no oftener.
const PAUSE: i64 = 50_000;

pub struct Polls {
    /// When the latest call ended, if it was a failed poll.
    failed: Option<i64>,
    /// The waiting since the latest recorded call, up to then.
    waited: i64,
    /// For how long the thread had been off its core in all, and when that was.
    idle: i64,
    asked: i64,
}

impl Polls {
    pub const NONE: Self = Self { failed: None, waited: 0, idle: 0, asked: 0 };

    /// For how long the thread has been off its core since this was last asked.
    fn newly_idle(&mut self) -> i64 {
        self.asked = now();
        let before = std::mem::replace(&mut self.idle, self.asked - thread_time());
        self.idle - before
    }

    /// When a call counts as started that was `entered` at that time.
    pub fn start(&mut self, entered: i64, is_poll: bool) -> i64 {
        let Some(failed) = self.failed.take() else { return entered };
        let gap = entered - failed;
        // Going to sleep and waking take a little of the core.
        let is_waiting = gap < SPIN || is_poll && gap > PAUSE && self.newly_idle() > gap / 4 * 3;
        entered - self.waited - if is_waiting { gap } else { 0 }
    }

    /// Notes that the call which counts as lasting from `start` to `end` was a poll that failed.
    pub fn fail(&mut self, start: i64, end: i64) {
        (self.failed, self.waited) = (Some(end), end - start);
        if end - self.asked > PAUSE {
            self.newly_idle();
        }
    }
}
