//! Notices when ranks take turns to work, instead of working together.
//!
//! Holding nests over a message is free only if the other ranks hold theirs too. One that runs its queue in every step,
//! say to add a source or to read a timer, works while the others wait for its message, and then waits while they run
//! their queues. The job then takes up to twice as long. So a rank that waits about as long as it works, while it holds
//! nests, runs its queue before each message from then on.

use std::time::{Duration, Instant};

/// Waiting and work are compared once in so many large nests.
const WINDOW: usize = 48;
/// A window is stalled if the waiting is more than this share of the work.
const STALLED_PERCENT: u32 = 66;
/// A queue's waiting counts up to so many times its work. A longer wait has another cause, such as a rank's output.
const LONGEST_WAIT: u32 = 2;
/// A stalled window adds one to the score, and any other takes one off. It starts at 0 and stays within these, so two
/// stalled windows decide at the start, and a job that has gone well needs six.
const LEAST_SCORE: i32 = -4;
const MOST_SCORE: i32 = 2;

#[derive(Default)]
pub(crate) struct Stalls {
    /// When the latest message began, until the program next calls the queue.
    since: Option<Instant>,
    /// The time in messages since the queue last ran.
    held: Duration,
    /// The window so far.
    waited: Duration,
    worked: Duration,
    nests: usize,
    score: i32,
}

impl Stalls {
    pub fn start_message(&mut self) {
        self.since = Some(Instant::now());
    }

    pub fn end_message(&mut self) {
        if let Some(since) = self.since.take() {
            self.held += since.elapsed();
        }
    }

    /// Notes that a queue of so many large nests has run.
    pub fn ran(&mut self, nests: usize, time: Duration) {
        self.waited += std::mem::take(&mut self.held).min(time * LONGEST_WAIT);
        (self.worked, self.nests) = (self.worked + time, self.nests + nests);
        if self.nests >= WINDOW && !self.take_turns() {
            let change = if self.waited * 100 > self.worked * STALLED_PERCENT { 1 } else { -1 };
            *self = Self { score: LEAST_SCORE.max(self.score + change), ..Self::default() };
        }
    }

    /// Whether the ranks have been found to.
    pub fn take_turns(&self) -> bool {
        self.score == MOST_SCORE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each queue works for 10 ms, after waiting for so many.
    fn take_turns(nests: usize, waits: &[u64]) -> bool {
        let mut stalls = Stalls::default();
        for &wait in waits {
            stalls.held = Duration::from_millis(wait);
            stalls.ran(nests, Duration::from_millis(10));
        }
        stalls.take_turns()
    }

    #[test]
    fn only_lasting_waits_show_that_ranks_take_turns() {
        assert!(take_turns(WINDOW, &[10, 10, 0, 0]) && take_turns(2, &[10; WINDOW]));
        assert!(take_turns(WINDOW, &[[0; 9], [10; 9]].concat()));
        assert!(!take_turns(WINDOW, &[9999, 3, 3, 3, 10, 10, 3]));
        assert!(!take_turns(WINDOW / 4, &[9999, 0, 0, 0].repeat(9)));
    }
}
