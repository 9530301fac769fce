//! The trials that a guided search has been told of.

use std::hash::BuildHasher;

use khumbu_core::Schedule;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Terrain;
use crate::model::{Risk, Timed};

/// A fit takes this many of the fastest trials, of the latest, and of an even spread of all.
const FASTEST: usize = 40;
const LATEST: usize = 30;
const SPREAD: usize = 50;
/// The model of failures takes this many of the latest failures, and as many successes.
const FAILURES: usize = 80;
/// The model is judged on this many of its latest picks, against this many of the latest others.
const JUDGED: usize = 12;
const RIVALS: usize = 200;

/// Why a schedule was tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The model picked its order.
    Model,
    /// It was random, or the caller's own.
    Chance,
    /// It says nothing about how well the model picks orders.
    Other,
}

#[derive(Default)]
pub(super) struct History {
    /// The trials that succeeded.
    pub trials: Vec<Timed>,
    failures: Vec<Schedule>,
    /// Each set of choices that was proposed or observed.
    pub configurations: FxHashSet<Vec<Option<usize>>>,
    /// How often each order was observed.
    orders: FxHashMap<u64, usize>,
    /// How often each sequence of ops was observed, on whatever streams.
    sequences: FxHashMap<u64, usize>,
    /// The times of the model's picks of new orders, and of the trials that came by chance.
    picked: Vec<f64>,
    unpicked: Vec<f64>,
}

fn order_of(schedule: &Schedule) -> u64 {
    FxBuildHasher.hash_one((&schedule.choices, schedule.order(), schedule.high_priority))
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
    pub fn add(&mut self, schedule: Schedule, seconds: Option<f64>, origin: Origin) {
        let repeats = self.orders.entry(order_of(&schedule)).or_default();
        match origin {
            Origin::Model if *repeats == 0 => self.picked.push(seconds.unwrap_or(f64::INFINITY)),
            Origin::Chance => self.unpicked.push(seconds.unwrap_or(f64::INFINITY)),
            _ => {}
        }
        *repeats += 1;
        *self.sequences.entry(sequence_of(&schedule)).or_default() += 1;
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

    /// How often a canonical schedule's order was observed, wherever its syncs were.
    pub fn repeats(&self, schedule: &Schedule) -> usize {
        self.orders.get(&order_of(schedule)).copied().unwrap_or(0)
    }

    /// How often a schedule's sequence of ops was observed, whatever its streams were.
    pub fn visits(&self, schedule: &Schedule) -> usize {
        self.sequences.get(&sequence_of(schedule)).copied().unwrap_or(0)
    }

    /// How many trials have succeeded since the fastest.
    pub fn since_fastest(&self) -> usize {
        let ages = self.trials.iter().rev().enumerate();
        ages.min_by(|a, b| a.1.1.total_cmp(&b.1.1)).map_or(0, |(age, _)| age)
    }

    /// Whether the model's latest picks beat schedules that came by chance, two times in three.
    pub fn trusts_the_model(&self) -> bool {
        let Some(picked) = self.picked.last_chunk::<JUDGED>() else { return true };
        let others = latest(&self.unpicked, RIVALS);
        let wins: usize = picked.iter().map(|pick| others.iter().filter(|&other| pick < other).count()).sum();
        3 * wins >= 2 * JUDGED * others.len()
    }

    /// A model of failures, if there were any.
    pub fn risk(&self, terrain: &Terrain) -> Option<Risk> {
        let failures = latest(&self.failures, FAILURES).iter().map(|schedule| (schedule, true));
        let successes = latest(&self.trials, FAILURES).iter().map(|trial| (&trial.0, false));
        (!self.failures.is_empty())
            .then(|| Risk::fit(&terrain.graph, &terrain.kin, &failures.chain(successes).collect::<Vec<_>>()))
    }
}
