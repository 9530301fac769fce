//! Search guided by the timeline model.
//!
//! The first proposals are list schedules, which need no model. After those, each proposal fits the model to a freshly drawn prior and takes the
//! unmeasured schedule that it predicts fastest. The draw is what explores: costs that the trials
//! have not pinned down come out differently each time, as in Thompson sampling.

use std::cell::OnceCell;
use std::hash::{BuildHasher, Hash};

use khumbu_core::{Process, Profile, Schedule, Walk};
use rand::Rng;
use rand::seq::IndexedRandom;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::openings::Openings;
use super::{Goal, Random, Solver, anneal};
use crate::model::{Fitter, Model, Scratch};

const RANDOM_TRIALS: usize = 4;
/// A space is listed if its schedules hold no more actions than this.
const LISTED_ACTIONS: usize = 400_000;
/// A fit takes the fastest trials, the latest, and an even spread of all.
const FITTED: [usize; 3] = [40, 30, 50];
/// How far each fit's prior is moved, in its deviations.
const DRAW: f64 = 0.9;
/// In a listed space, this many of the most promising are ranked again by their mean less `HOPE`
/// deviations. Without that, the search stays in one family of schedules that the timeline overrates.
const SHORTLIST: usize = 400;
const HOPE: f64 = 3.0;
/// For rules, a trial is picked from this many random schedules.
const CANDIDATES: usize = 30;
/// The model is judged on this many of its latest picks.
const JUDGED: usize = 12;

/// The default solver. It measures what a model fitted to the trials so far finds promising, and
/// falls back to random sampling while the model's picks do no better than chance.
pub struct Guided<P: Process> {
    random: Random<P>,
    goal: Goal,
    openings: Option<Openings>,
    /// The latest opening. It counts neither for nor against the model.
    opening: Option<u64>,
    fitter: Fitter,
    /// Every schedule, in a space small enough.
    listed: OnceCell<Option<Vec<Schedule>>>,
    walk: Option<Walk<P>>,
    /// Failed trials count as twice the slowest, so that the model steers away from them.
    trials: Vec<(Schedule, f64)>,
    slowest: f64,
    /// How often each order was observed.
    orders: FxHashMap<u64, usize>,
    /// The model's latest pick, until it is observed.
    pick: Option<u64>,
    /// The times of the model's picks of new orders, and of all that it did not pick.
    picked: Vec<f64>,
    unpicked: Vec<f64>,
}

fn order_of(schedule: &Schedule) -> u64 {
    fn hash(value: impl Hash) -> u64 {
        FxBuildHasher.hash_one(value)
    }
    hash((&schedule.choices, schedule.order(), schedule.high_priority))
}

impl<P: Process + Clone> Guided<P> {
    /// Starts a search of `process` for its fastest schedule.
    pub fn new(process: P, seed: u64) -> Self {
        Self {
            listed: OnceCell::new(),
            walk: Some(Walk::new(process.clone())),
            openings: process.space().map(Openings::new),
            opening: None,
            fitter: Fitter::new(process.graph()),
            random: Random::new(process, seed),
            goal: Goal::Speed,
            trials: Vec::new(),
            slowest: 0.0,
            orders: FxHashMap::default(),
            pick: None,
            picked: Vec::new(),
            unpicked: Vec::new(),
        }
    }

    /// Sets what trials are spent on.
    #[must_use]
    pub fn goal(mut self, goal: Goal) -> Self {
        self.goal = goal;
        self
    }
}

impl<P: Process> Guided<P> {
    /// Whether the model's latest picks beat schedules that it did not pick, two times in three.
    fn trusted(&self) -> bool {
        let Some(picked) = self.picked.last_chunk::<JUDGED>() else { return true };
        let others = &self.unpicked[self.unpicked.len().saturating_sub(200)..];
        let wins: usize = picked.iter().map(|pick| others.iter().filter(|&other| pick < other).count()).sum();
        3 * wins >= 2 * JUDGED * others.len()
    }

    /// The trials' indices, fastest first.
    fn ranked(&self) -> Vec<usize> {
        let mut ranked: Vec<usize> = (0..self.trials.len()).collect();
        ranked.sort_by(|&a, &b| self.trials[a].1.total_cmp(&self.trials[b].1));
        ranked
    }

    fn fit(&mut self, ranked: &[usize]) -> Model {
        let ([fastest, latest, spread], count) = (FITTED, ranked.len());
        let mut subset: Vec<usize> =
            ranked.iter().take(fastest).copied().chain((0..count).rev().take(latest)).collect();
        subset.extend((0..spread).map(|part| ranked[part * count / spread]));
        subset.extend((0..count).filter(|_| count <= fastest + latest + spread));
        subset.sort_unstable();
        subset.dedup();
        self.fitter.fit(
            &subset.iter().map(|&trial| &self.trials[trial]).collect::<Vec<_>>(),
            DRAW,
            &mut self.random.rng,
        )
    }

    fn fastest(&mut self) -> Option<Schedule> {
        let ranked = self.ranked();
        let (mut model, mut scratch) = (self.fit(&ranked), Scratch::default());
        let Random { process, rng, seen, .. } = &mut self.random;
        // Moving the syncs of a measured order teaches little, above all when the model is poor.
        let repeat = 0.2 * model.error();
        let penalty = |schedule: &Schedule| match seen.contains(&schedule.fingerprint()) {
            true => f64::INFINITY,
            false => repeat * self.orders.get(&order_of(schedule)).map_or(0.0, |&count| count as f64),
        };
        let mut room = process.space().map_or(usize::MAX, |_| LISTED_ACTIONS);
        let fits = |schedule: Schedule| {
            room = room.checked_sub(schedule.actions.len() + 1)?;
            Some(schedule)
        };
        if let Some(listed) = self.listed.get_or_init(|| self.walk.take()?.map(fits).collect()) {
            let mut scored: Vec<_> =
                listed.iter().map(|schedule| (model.log_time(schedule, &mut scratch), schedule)).collect();
            scored.sort_by(|a, b| a.0.total_cmp(&b.0));
            let shortlist = scored.into_iter().map(|scored| scored.1).filter(|schedule| penalty(schedule).is_finite());

            let hope = |schedule| {
                let (mean, deviation) = model.belief(schedule, &mut scratch);
                (mean - HOPE * deviation + penalty(schedule), schedule)
            };
            return shortlist.take(SHORTLIST).map(hope).min_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1.clone());
        }
        // The model's own optimum tends to be where it is most wrong, so most proposals are held
        // near a schedule that was measured to be fast, some loosely and some tightly.
        let start = &self.trials[ranked[rng.random_range(0..ranked.len().min(2))]].0;
        model.anchor(start, model.error() * [0.0, 0.3, 1.0, 2.0].choose(rng)?);
        anneal::minimise(process.space()?, start, rng, |schedule| model.log_time(schedule, &mut scratch), penalty)
    }

    /// Of some random schedules, the one on which two fits disagree most.
    fn least_understood(&mut self) -> Option<Schedule> {
        let (ranked, mut scratch) = (self.ranked(), Scratch::default());
        let models = [self.fit(&ranked), self.fit(&ranked)];
        let candidates: Vec<_> = (0..CANDIDATES).map(|_| self.random.sample()).collect();
        let doubt = |schedule: Schedule| {
            (
                (models[0].log_time(&schedule, &mut scratch) - models[1].log_time(&schedule, &mut scratch)).abs(),
                schedule,
            )
        };
        let unseen = candidates.into_iter().filter(|schedule| !self.random.seen.contains(&schedule.fingerprint()));
        unseen.map(doubt).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
    }
}

impl<P: Process> Solver for Guided<P> {
    fn propose(&mut self) -> Option<Schedule> {
        if let (Goal::Speed, Some(openings)) = (self.goal, &mut self.openings)
            && let Some(opening) = openings.find(|opening| self.random.seen.insert(opening.fingerprint()))
        {
            self.opening = Some(opening.fingerprint());
            return Some(opening);
        }
        let pick = match self.goal {
            _ if self.trials.len() < RANDOM_TRIALS => None,
            // A distrusted model gets an occasional pick, with which to earn trust back.
            Goal::Speed if self.trusted() || self.random.rng.random_bool(0.2) => self.fastest(),
            // Every other trial is random, so that the times still show how large each class is.
            Goal::Rules if self.trials.len() % 2 == 1 => self.least_understood(),
            _ => None,
        };
        self.pick = pick.as_ref().map(Schedule::fingerprint);
        self.random.seen.extend(self.pick);
        pick.or_else(|| self.random.propose())
    }

    fn observe(&mut self, schedule: &Schedule, seconds: Option<f64>) {
        self.random.observe(schedule, seconds);
        let seconds = seconds.filter(|seconds| seconds.is_normal() && *seconds > 0.0);
        self.slowest = self.slowest.max(seconds.unwrap_or(0.0));
        let Some(seconds) = seconds.or((self.slowest > 0.0).then_some(2.0 * self.slowest)) else { return };
        let schedule = schedule.canonical();
        let repeats = self.orders.entry(order_of(&schedule)).or_default();
        match self.pick.take_if(|pick| *pick == schedule.fingerprint()) {
            Some(_) => self.picked.extend((*repeats == 0).then_some(seconds)),
            None if self.opening == Some(schedule.fingerprint()) => {}
            None => self.unpicked.push(seconds),
        }
        *repeats += 1;
        self.trials.push((schedule, seconds));
    }

    fn hint(&mut self, schedule: &Schedule, profiles: &[Profile]) {
        if let Some(openings) = &mut self.openings {
            openings.hint(schedule, profiles);
        }
        self.fitter.hint(schedule, profiles);
    }
}
