//! Search guided by a model of the trials so far.
//!
//! The first proposals are [openings](super::openings), which need no model. After those, each proposal
//! changes either the [order](orders) of a fast schedule or the [values] of its parameters. One
//! model serves both, and the kind of change that lately promised more is made more often.

mod config;
mod context;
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
pub use config::GuidedConfig;
use context::Context;
use history::History;
use progress::Progress;
use terrain::Terrain;

/// Each kind of change gets at least this share of the proposals, as its promise is only a guess.
const LEAST_SHARE: f64 = 0.1;
/// For rules, a trial is picked from this many random schedules.
const CANDIDATES: usize = 30;

/// The default solver. It measures what a model fitted to the trials so far finds promising.
pub struct Guided<P: Process> {
    random: Random<P>,
    goal: Goal,
    config: GuidedConfig,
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
}

const ORDERS: usize = 0;
const VALUES: usize = 1;

impl<P: Process + Clone> Guided<P> {
    /// Starts a search of `process` for its fastest schedule.
    pub fn new(process: P, seed: u64) -> Self {
        let terrain = Terrain::new(&process);
        Self {
            goal: Goal::Speed,
            config: GuidedConfig::default(),
            openings: process.space().map(Openings::new),
            timings: Timings::new(process.graph()),
            earlier: None,
            fitters: [None, None],
            history: History::default(),
            progress: Progress::new(&terrain),
            // Values promise much until they have been looked at, or a search could end without trying any.
            promises: [0.0, f64::INFINITY],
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

    /// Sets how it explores.
    #[must_use]
    pub fn config(mut self, config: GuidedConfig) -> Self {
        self.config = config;
        self
    }
}

impl<P: Process> Guided<P> {
    fn context(&mut self, kind: usize) -> Context<'_> {
        let (graph, rng) = (&self.terrain.graph, &mut self.random.rng);
        let fitter = self.fitters[kind].get_or_insert_with(|| {
            let mut fitter = Fitter::new(graph, &self.timings);
            fitter.least_residual = self.config.least_doubt;
            if let Some(earlier) = &self.earlier {
                let mut trials = history::sample(earlier.trials());
                if kind == VALUES {
                    values::even_out(&mut trials);
                }
                fitter.recall(&trials, earlier.timings(), rng);
            }
            fitter
        });
        Context {
            config: &self.config,
            terrain: &self.terrain,
            history: &self.history,
            fitter,
            seen: &self.random.seen,
            rng,
        }
    }

    fn change(&mut self, kind: usize) -> Option<Schedule> {
        let informed = self.earlier.is_some();
        let context = self.context(kind);
        let pick = if kind == VALUES { values::pick(context, informed) } else { orders::pick(context) };
        self.promises[kind] = pick.as_ref().map_or(0.0, |pick| pick.promise);
        let pick = pick?;
        self.progress.promised(pick.promise);
        Some(pick.schedule)
    }

    /// The next schedule in a search for speed, or `None` for a random one.
    fn towards_speed(&mut self) -> Option<Schedule> {
        if let Some(openings) = &mut self.openings
            && let Some(opening) = openings.find(|opening| !self.random.seen.contains(&opening.fingerprint()))
        {
            return Some(opening);
        }
        if !self.terrain.has_parameters {
            return if self.history.trials.len() < self.config.first_trials.max(1) {
                None
            } else {
                self.change(ORDERS)
            };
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
            Goal::Rules if trials >= self.config.first_trials.max(1) && self.history.len() % 2 == 1 => {
                self.least_understood()
            }
            Goal::Rules => None,
        };
        let Some(schedule) = pick else { return self.random.propose() };
        self.random.seen.insert(schedule.fingerprint());
        self.history.configurations.insert(schedule.choices.clone());
        Some(schedule)
    }

    fn observe(&mut self, schedule: &Schedule, seconds: Option<f64>) {
        self.random.observe(schedule, seconds);
        let seconds = seconds.filter(|seconds| seconds.is_normal() && *seconds > 0.0);
        self.history.add(schedule.canonical(), seconds);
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
