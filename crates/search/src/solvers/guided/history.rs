//! The trials that a guided search has been told of.

use std::hash::BuildHasher;

use khumbu_core::Schedule;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::terrain::Terrain;
use crate::model::{Risk, Timed};

/// A fit takes this many of the fastest trials, of the latest, and of an even spread of all.
const FASTEST: usize = 40;
const LATEST: usize = 30;
const SPREAD: usize = 50;
/// The model of failures takes this many of the latest failures, and as many successes.
const FAILURES: usize = 80;

#[derive(Default)]
pub(super) struct History {
    /// The trials that succeeded.
    pub trials: Vec<Timed>,
    failures: Vec<Schedule>,
    /// Each set of choices that was proposed or observed.
    pub configurations: FxHashSet<Vec<Option<usize>>>,
    /// Each sequence of ops that was observed, on whatever streams.
    sequences: FxHashSet<u64>,
}

fn sequence_of(schedule: &Schedule) -> u64 {
    let ops: Vec<usize> = schedule.actions.iter().filter_map(|action| action.op()).collect();
    FxBuildHasher.hash_one((&schedule.choices, ops))
}

fn latest<T>(items: &[T], count: usize) -> &[T] {
    &items[items.len().saturating_sub(count)..]
}

/// The trials that a fit takes, fastest first.
pub(super) fn sample(trials: &[Timed]) -> Vec<Timed> {
    let count = trials.len();
    let mut ranked: Vec<usize> = (0..count).collect();
    ranked.sort_by(|&a, &b| trials[a].1.total_cmp(&trials[b].1));
    let spread: FxHashSet<usize> = (0..SPREAD).map(|part| part * count / SPREAD).collect();
    let is_taken = |&(rank, trial): &(usize, usize)| {
        count <= FASTEST + LATEST + SPREAD || rank < FASTEST || trial + LATEST >= count || spread.contains(&rank)
    };
    ranked.into_iter().enumerate().filter(is_taken).map(|(_, trial)| trials[trial].clone()).collect()
}

impl History {
    /// Adds a canonical schedule, with its seconds unless it failed.
    pub fn add(&mut self, schedule: Schedule, seconds: Option<f64>) {
        self.sequences.insert(sequence_of(&schedule));
        self.configurations.insert(schedule.choices.clone());
        match seconds {
            Some(seconds) => self.trials.push((schedule, seconds)),
            None => self.failures.push(schedule),
        }
    }

    /// How many trials there were, failures included.
    pub fn len(&self) -> usize {
        self.trials.len() + self.failures.len()
    }

    /// Whether a schedule's sequence of ops was observed, whatever its streams and syncs were.
    pub fn has_sequence(&self, schedule: &Schedule) -> bool {
        self.sequences.contains(&sequence_of(schedule))
    }

    /// A model of failures, if there were any.
    pub fn risk(&self, terrain: &Terrain) -> Option<Risk> {
        let failures = latest(&self.failures, FAILURES).iter().map(|schedule| (schedule, true));
        let successes = latest(&self.trials, FAILURES).iter().map(|trial| (&trial.0, false));
        (!self.failures.is_empty())
            .then(|| Risk::fit(&terrain.graph, &terrain.kin, &failures.chain(successes).collect::<Vec<_>>()))
    }
}
