//! What a tuning can try: a schedule, or the program's original step.

use std::ops::{Deref, DerefMut};

use crate::schedule::Schedule;

/// A way to take a step. It derefs to the schedule that it runs, or that stands in for it.
///
/// Solvers, spaces and the legality check know only schedules. What runs, stores or compares a step takes a candidate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Candidate {
    /// The program's original step, as the user's own code runs it. The schedule is the same work in the declared order,
    /// which stands in for it in exports and wherever no original is registered.
    Original(Schedule),
    /// The declared ops, under this schedule.
    Schedule(Schedule),
}

impl Candidate {
    /// The original step if that `is_original`, and otherwise `schedule`.
    pub fn new(schedule: Schedule, is_original: bool) -> Self {
        if is_original { Self::Original(schedule) } else { Self::Schedule(schedule) }
    }

    /// Whether it is the program's original step.
    #[inline]
    pub fn is_original(&self) -> bool {
        matches!(self, Self::Original(_))
    }

    /// Its schedule, or the one that stands in for it.
    pub fn into_schedule(self) -> Schedule {
        let (Self::Original(schedule) | Self::Schedule(schedule)) = self;
        schedule
    }

    /// As [`Schedule::canonical`].
    #[must_use]
    pub fn canonical(&self) -> Self {
        Self::new(Schedule::canonical(self), self.is_original())
    }

    /// As [`Schedule::fingerprint`]. The original step's differs from its stand-in's.
    pub fn fingerprint(&self) -> u64 {
        Schedule::fingerprint(self) ^ u64::from(self.is_original())
    }
}

impl Deref for Candidate {
    type Target = Schedule;

    #[inline]
    fn deref(&self) -> &Schedule {
        let (Self::Original(schedule) | Self::Schedule(schedule)) = self;
        schedule
    }
}

impl DerefMut for Candidate {
    fn deref_mut(&mut self) -> &mut Schedule {
        let (Self::Original(schedule) | Self::Schedule(schedule)) = self;
        schedule
    }
}

impl From<Schedule> for Candidate {
    fn from(schedule: Schedule) -> Self {
        Self::Schedule(schedule)
    }
}

impl<T: Clone + Into<Candidate>> From<&T> for Candidate {
    fn from(borrowed: &T) -> Self {
        borrowed.clone().into()
    }
}

impl PartialEq<Schedule> for Candidate {
    fn eq(&self, other: &Schedule) -> bool {
        matches!(self, Self::Schedule(own) if own == other)
    }
}
