//! Search guided by a model of the trials so far.
//!
//! The first proposals are [openings](super::openings), which need no model. After those, each proposal
//! changes either the [order](orders) of a fast schedule or the [values] of its parameters. One
//! model serves both, and the kind of change that lately promised more is made more often.

mod history;
mod orders;
mod progress;
mod terrain;
mod values;

use khumbu_core::{Process, Profile, Schedule};
use rand::Rng;

use super::openings::Openings;
use super::{Earlier, Goal, Random, Solver};

use crate::model::{Fitter, Scratch, Timings};
use history::{History, Origin};
use progress::Progress;
use terrain::Terrain;

/// The model picks no order before this many trials have succeeded.
const FIRST_TRIALS: usize = 4;
/// Each kind of change gets at least this share of the proposals, as its promise is only a guess.
const LEAST_SHARE: f64 = 0.1;
/// A distrusted model gets this share of the picks, with which to earn trust back.
const SECOND_CHANCE: f64 = 0.2;
/// For rules, a trial is picked from this many random schedules.
const CANDIDATES: usize = 30;

/// A proposal, and the gain in log time that the model expects of it.
struct Pick {
    schedule: Schedule,
    promise: f64,
}

/// The default solver. It measures what a model fitted to the trials so far finds promising, and
/// falls back to random sampling while the model's picks do no better than chance.
pub struct Guided<P: Process> {
    random: Random<P>,
    goal: Goal,
    terrain: Terrain,
    openings: Option<Openings>,
    timings: Timings,
    earlier: Option<Earlier>,
    /// One for orders and one for values, which see the times on different scales. Each is made when first needed.
    fitters: [Option<Fitter>; 2],
    history: History,
    progress: Progress,
    /// The latest promise of a change of order, and of values.
    promises: [f64; 2],
    /// The latest proposal's fingerprint and origin, until it is observed.
    pending: Option<(u64, Origin)>,
}

const ORDERS: usize = 0;
const VALUES: usize = 1;

impl<P: Process + Clone> Guided<P> {
    /// Starts a search of `process` for its fastest schedule.
    pub fn new(process: P, seed: u64) -> Self {
        let terrain = Terrain::new(&process);
        Self {
            goal: Goal::Speed,
            openings: process.space().map(Openings::new),
            timings: Timings::new(process.graph()),
            earlier: None,
            fitters: [None, None],
            history: History::default(),
            progress: Progress::new(&terrain),
            // Values promise much until they have been looked at, or a search could end without trying any.
            promises: [0.0, f64::INFINITY],
            pending: None,
            terrain,
            random: Random::new(process, seed),
        }
    }

    /// Sets what trials are spent on.
    #[must_use]
    pub fn goal(mut self, goal: Goal) -> Self {
        self.goal = goal;
        self
    }
}

/// What a step of the search works with.
struct Context<'a> {
    terrain: &'a Terrain,
    history: &'a History,
    fitter: &'a mut Fitter,
    /// The fingerprints of all that was proposed or observed.
    seen: &'a rustc_hash::FxHashSet<u64>,
    rng: &'a mut rand::rngs::SmallRng,
}

impl<P: Process> Guided<P> {
    fn context(&mut self, kind: usize) -> Context<'_> {
        let (graph, rng) = (&self.terrain.graph, &mut self.random.rng);
        let fitter = self.fitters[kind].get_or_insert_with(|| {
            let mut fitter = Fitter::new(graph, &self.timings);
            if let Some(earlier) = &self.earlier {
                let mut trials = history::sample(earlier.trials());
                if kind == VALUES {
                    values::even_out(&mut trials);
                }
                fitter.recall(&trials, earlier.timings(), rng);
            }
            fitter
        });
        Context { terrain: &self.terrain, history: &self.history, fitter, seen: &self.random.seen, rng }
    }

    fn change(&mut self, kind: usize) -> Option<(Schedule, Origin)> {
        let informed = self.earlier.is_some();
        let (pick, origin) = if kind == VALUES {
            (values::pick(self.context(VALUES), informed), Origin::Other)
        } else if self.history.trusts_the_model() || self.random.rng.random_bool(SECOND_CHANCE) {
            (orders::pick(self.context(ORDERS)), Origin::Model)
        } else {
            (None, Origin::Chance)
        };
        self.promises[kind] = pick.as_ref().map_or(0.0, |pick| pick.promise);
        let pick = pick?;
        self.progress.promised(pick.promise);
        Some((pick.schedule, origin))
    }

    /// The next schedule in a search for speed, or `None` for a random one.
    fn towards_speed(&mut self) -> Option<(Schedule, Origin)> {
        if let Some(openings) = &mut self.openings
            && let Some(opening) = openings.find(|opening| !self.random.seen.contains(&opening.fingerprint()))
        {
            return Some((opening, Origin::Other));
        }
        if !self.terrain.has_parameters {
            return if self.history.trials.len() < FIRST_TRIALS { None } else { self.change(ORDERS) };
        }
        if self.history.trials.is_empty() {
            return None;
        }
        let [orders, values] = self.promises.map(|promise| promise.max(f64::EPSILON));
        let orders_first =
            self.random.rng.random_bool((orders / (orders + values)).clamp(LEAST_SHARE, 1.0 - LEAST_SHARE));
        let (first, second) = if orders_first { (ORDERS, VALUES) } else { (VALUES, ORDERS) };
        self.change(first).or_else(|| self.change(second))
    }

    /// Of some random schedules, the one on which two fits disagree most.
    fn least_understood(&mut self) -> Option<Schedule> {
        let mut context = self.context(ORDERS);
        let mut models = [context.draw_model(), context.draw_model()].map(|model| (model, Scratch::default()));
        let candidates: Vec<_> = (0..CANDIDATES).map(|_| self.random.sample()).collect();
        let doubt = |schedule: Schedule| {
            let [a, b] = models.each_mut().map(|(model, scratch)| model.log_time(&schedule, scratch));
            ((a - b).abs(), schedule)
        };
        let unseen = candidates.into_iter().filter(|schedule| !self.random.seen.contains(&schedule.fingerprint()));
        unseen.map(doubt).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
    }
}

impl<P: Process> Solver for Guided<P> {
    fn propose(&mut self) -> Option<Schedule> {
        let trials = self.history.trials.len();
        let pick = match self.goal {
            Goal::Speed => self.towards_speed(),
            // Every other trial is random, so that the times still show how large each class is.
            Goal::Rules if trials >= FIRST_TRIALS && self.history.len() % 2 == 1 => {
                self.least_understood().map(|schedule| (schedule, Origin::Other))
            }
            Goal::Rules => None,
        };
        let Some((schedule, origin)) = pick else { return self.random.propose() };
        self.pending = Some((schedule.fingerprint(), origin));
        self.random.seen.insert(schedule.fingerprint());
        self.history.configurations.insert(schedule.choices.clone());
        Some(schedule)
    }

    fn observe(&mut self, schedule: &Schedule, seconds: Option<f64>) {
        self.random.observe(schedule, seconds);
        let seconds = seconds.filter(|seconds| seconds.is_normal() && *seconds > 0.0);
        let pending = self.pending.take_if(|(fingerprint, _)| *fingerprint == schedule.fingerprint());
        self.history.add(schedule.canonical(), seconds, pending.map_or(Origin::Chance, |(_, origin)| origin));
        self.progress.measured(seconds);
    }

    fn hint(&mut self, schedule: &Schedule, profiles: &[Profile]) {
        self.timings = Timings::read(&self.terrain.graph, schedule, profiles);
        self.fitters = [None, None];
        if let Some(space) = &self.terrain.space {
            self.openings = Some(Openings::after(space, schedule, &self.timings));
        }
    }

    fn recall(&mut self, earlier: &Earlier) {
        self.earlier = Some(earlier.clone()).filter(|earlier| !earlier.trials().is_empty());
        self.fitters = [None, None];
    }

    fn note_noise(&mut self, share: f64) {
        self.progress.scattered(share);
    }

    fn is_done(&self) -> Option<bool> {
        (self.goal == Goal::Speed).then(|| self.progress.is_done())
    }
}
