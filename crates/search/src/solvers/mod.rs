//! Solvers, and how one is picked by name.

mod anneal;
mod earlier;
mod guided;
mod list;
mod mcts;
mod openings;
mod simple;
mod strategy;

use std::fmt;
use std::str::FromStr;

pub use earlier::Earlier;
pub use guided::{Guided, GuidedConfig};
use khumbu_core::{Process, Profile, Schedule, Space};
pub use mcts::Mcts;
pub use simple::{DepthFirst, Random};
pub use strategy::{Coverage, MinTime, RandomValue, Stats, Strategy};

/// Proposes schedules, and learns from their times.
pub trait Solver {
    /// A schedule that was neither proposed nor observed before, or `None` if none is left.
    fn propose(&mut self) -> Option<Schedule>;

    /// Takes the seconds a step of any legal schedule, proposed or not; `None` if it failed.
    fn observe(&mut self, schedule: &Schedule, seconds: Option<f64>);

    /// Takes the per-op timings of one step, from each rank.
    fn hint(&mut self, _schedule: &Schedule, _profiles: &[Profile]) {}

    /// Takes an earlier tuning as a guide. Its times were not measured here, so they count as no trials.
    fn recall(&mut self, _earlier: &Earlier) {}

    /// Takes the share of its time by which the samples of the trial that is observed next scattered.
    fn note_noise(&mut self, _share: f64) {}

    /// Whether more trials are unlikely to gain 1%. `None` if the solver has no way to tell.
    fn is_done(&self) -> Option<bool> {
        None
    }

    /// The search tree in DOT, if the solver has one.
    fn to_dot(&self) -> Option<String> {
        None
    }
}

/// A legal schedule as the space has it, if its choices are the space's. That takes tight syncs if
/// it has any to spare, and folds its streams if it has too many.
fn into_space(space: &Space, schedule: Schedule) -> Schedule {
    if space.contains(&schedule) {
        return schedule.canonical();
    }
    let mut order = schedule.order();
    for issue in &mut order {
        issue.stream = issue.stream.map(|stream| stream % space.streams());
    }
    space.graph().place(schedule.choices, &order).canonical()
}

macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$each])* $variant,)*
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(format!("{text:?} is not one of {}", [$($text),*].join(", "))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

named! {
    /// The built-in solvers.
    SolverKind {
        /// See [`Guided`].
        #[default]
        Guided = "guided",
        /// See [`Mcts`].
        Mcts = "mcts",
        /// See [`Random`].
        Random = "random",
        /// See [`DepthFirst`].
        DepthFirst = "dfs",
    }
}

named! {
    /// The built-in strategies of [`Mcts`].
    StrategyKind {
        /// See [`MinTime`].
        #[default]
        MinTime = "min-time",
        /// See [`Coverage`].
        Coverage = "coverage",
        /// See [`RandomValue`].
        Random = "random",
    }
}

named! {
    /// What [`Guided`] spends its trials on.
    Goal {
        /// Finding the fastest schedule.
        #[default]
        Speed = "speed",
        /// Telling fast schedules from slow ones, for design rules.
        Rules = "rules",
    }
}

/// A built-in solver and its options.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Search {
    /// Which solver.
    pub solver: SolverKind,
    /// For `mcts`: the exploitation term.
    pub strategy: StrategyKind,
    /// For `mcts`: whether rollouts become part of the tree.
    pub keep_rollouts: bool,
    /// For `guided`: what trials are spent on.
    pub goal: Goal,
    /// The same seed and the same times give the same proposals.
    pub seed: u64,
}

impl Search {
    /// The solver, on `process`.
    pub fn build<P: Process + Clone + 'static>(&self, process: P) -> Box<dyn Solver> {
        match self.solver {
            SolverKind::Guided => Box::new(Guided::new(process, self.seed).goal(self.goal)),
            SolverKind::Random => Box::new(Random::new(process, self.seed)),
            SolverKind::DepthFirst => Box::new(DepthFirst::new(process, self.seed)),
            SolverKind::Mcts => {
                let mcts = Mcts::new(process, self.seed).keep_rollouts(self.keep_rollouts);
                Box::new(match self.strategy {
                    StrategyKind::MinTime => mcts,
                    StrategyKind::Coverage => mcts.strategy(Coverage),
                    StrategyKind::Random => mcts.strategy(RandomValue),
                })
            }
        }
    }
}
