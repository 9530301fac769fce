//! Where times come from.

use std::time::Duration;

use khumbu_core::{Measurement, Profile, Recording, Schedule};

/// Why a schedule has no time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// This schedule failed, and others may be tried.
    #[error("{0}")]
    Trial(String),
    /// Nothing more can be measured.
    #[error("{0}")]
    Fatal(String),
    /// The user asked to stop, so the sample was abandoned.
    #[error("interrupted")]
    Interrupted,
    /// Nothing can be measured for now, through no schedule's fault. The run can be resumed later.
    #[error("{0}")]
    Outage(String),
}

/// How much sampling an evaluator can afford.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Effort {
    /// The fewest and the most samples of a trial.
    pub samples: (usize, usize),
    /// The time after which a trial that has its fewest samples ends.
    pub trial_time: Duration,
    /// The trials between two measurements of the reference; 0 for none.
    pub reference_every: usize,
    /// The fewest and the most rounds of the final race; 0 for no race. It gets more after a long
    /// search, and while it is undecided.
    pub rounds: (usize, usize),
    /// The most schedules that race against the baseline.
    pub finalists: usize,
    /// The time after which a race that has its fewest rounds ends.
    pub race_time: Duration,
}

impl Effort {
    /// For samples that take about a millisecond, or one step if that is longer.
    pub const CHEAP: Self = Self {
        samples: (3, 24),
        trial_time: Duration::from_millis(40),
        reference_every: 4,
        rounds: (12, 200),
        finalists: 5,
        race_time: Duration::from_millis(1500),
    };

    /// For samples that each launch a program.
    pub const COSTLY: Self = Self { samples: (1, 1), reference_every: 10, rounds: (12, 12), ..Self::CHEAP };
}

/// Times schedules. Every schedule that it is given is legal.
pub trait Evaluator {
    /// How much to sample.
    fn effort(&self) -> Effort;

    /// Readies a schedule and checks its results, before its first sample in each job. In a tuning with a
    /// baseline, the first call is for the baseline.
    ///
    /// # Errors
    /// If the schedule cannot run, or is wrong.
    fn admit(&mut self, _schedule: &Schedule) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether a wrong result fails a trial. If not, the trial cannot win a later tuning that is stopped before it has checked.
    fn checks_results(&self) -> bool {
        true
    }

    /// One fresh sample of the seconds that a step takes.
    ///
    /// # Errors
    /// If the schedule fails.
    fn sample(&mut self, schedule: &Schedule) -> Result<f64, Failure>;

    /// A whole measurement, if one was stored and sampling is pointless.
    fn stored(&self, _schedule: &Schedule) -> Option<Measurement> {
        None
    }

    /// The times of each action in one step, for each rank. Empty if the evaluator cannot tell.
    ///
    /// # Errors
    /// If the schedule fails.
    fn profile(&mut self, _schedule: &Schedule) -> Result<Vec<Profile>, Failure> {
        Ok(Vec::new())
    }
}

impl Evaluator for Recording {
    fn effort(&self) -> Effort {
        Effort { reference_every: 0, rounds: (0, 0), ..Effort::COSTLY }
    }

    fn sample(&mut self, schedule: &Schedule) -> Result<f64, Failure> {
        self.measurement(schedule)
            .map(Measurement::seconds)
            .ok_or_else(|| Failure::Trial("the recording does not hold this schedule".into()))
    }

    fn stored(&self, schedule: &Schedule) -> Option<Measurement> {
        self.measurement(schedule).cloned()
    }
}
