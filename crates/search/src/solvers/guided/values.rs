//! Picks the next values of the parameters, for the order of a fast trial.
//!
//! The pick has the highest expected improvement, discounted by its chance of failing, among random
//! configurations and those within one change of that trial. The search then climbs on from the pick.

use khumbu_core::Schedule;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rustc_hash::FxHashSet;

use super::context::{Context, Pick};
use super::history;
use super::terrain::Terrain;
use crate::model::Timed;

/// Of a parameter with more values than this, a sample is tried for single changes.
const MOST_VALUES: usize = 32;
/// Constraints rule many candidates out, so this many attempts are made for each that is wanted.
const ATTEMPTS: usize = 4;
/// One in this many attempts that break a constraint is repaired, which is slower than drawing another.
const REPAIR_EVERY: usize = 16;
/// Parameters that only some alternatives read get their turn too, for up to this many sets of alternatives.
const MOST_BASES: usize = 3;
/// The limits of the range of log times after [`even_out`].
const RANGE: (f64, f64) = (0.02, 1.0);

type Choices = Vec<Option<usize>>;

/// Replaces the times of trials, which are sorted fastest first, so that their logarithms are evenly spaced.
///
/// A bad configuration can be a hundred times slower than a good one. On the true times the model would
/// spend itself on telling bad from worse. The median stays where it was, unless that is very far.
pub(super) fn even_out(trials: &mut [Timed]) {
    let seconds: Vec<f64> = trials.iter().map(|trial| trial.1).collect();
    let range = (2.0 * (seconds[seconds.len() / 2] / seconds[0]).ln()).clamp(RANGE.0, RANGE.1);
    for trial in trials {
        let rank = seconds.partition_point(|&other| other < trial.1);
        trial.1 = seconds[0] * (range * rank as f64 / seconds.len() as f64).exp();
    }
}

/// What is left of a promise, given the chance of failure. It falls steeply once failure is the likelier
/// outcome, because the model of times stays hopeful for ever where no trial has given a time.
fn discount(risk: f64) -> f64 {
    const STEEPNESS: i32 = 4;
    (1.0 - risk) * (2.0 * (1.0 - risk)).min(1.0).powi(STEEPNESS)
}

/// Parameters that are turned together: one, or one in each of some twins.
struct Knob {
    parameters: Vec<usize>,
    values: Vec<usize>,
}

impl Knob {
    fn set(&self, choices: &mut Choices, value: usize) {
        self.parameters.iter().for_each(|&parameter| choices[parameter] = Some(value));
    }

    fn spin(&self, choices: &mut Choices, rng: &mut SmallRng) {
        self.set(choices, self.values[rng.random_range(0..self.values.len())]);
    }
}

/// Makes untried configurations from one trial's.
struct Neighbourhood<'a> {
    terrain: &'a Terrain,
    tried: &'a FxHashSet<Choices>,
    /// A knob for each set of kin among the parameters that arise.
    knobs: Vec<Knob>,
    /// For each of those sets with several members, a knob for one of them.
    singles: Vec<Knob>,
}

impl<'a> Neighbourhood<'a> {
    fn new(terrain: &'a Terrain, tried: &'a FxHashSet<Choices>, base: &Choices, rng: &mut SmallRng) -> Self {
        let mut knobs: Vec<Knob> = Vec::new();
        for parameter in (0..base.len()).filter(|&choice| base[choice].is_some() && terrain.is_knob(choice)) {
            let (kin, values) = (&terrain.kin.choices, terrain.values(parameter));
            match knobs.iter_mut().find(|knob| kin[knob.parameters[0]] == kin[parameter] && knob.values == values) {
                Some(knob) => knob.parameters.push(parameter),
                None => knobs.push(Knob { parameters: vec![parameter], values }),
            }
        }
        let turn = rng.random::<u32>() as usize;
        let single = |knob: &Knob| Knob {
            parameters: vec![knob.parameters[turn % knob.parameters.len()]],
            values: knob.values.clone(),
        };
        let singles = knobs.iter().filter(|knob| knob.parameters.len() > 1).map(single).collect();
        Self { terrain, tried, knobs, singles }
    }

    /// `choices` if they are allowed and untried. Given the parameters to keep, it repairs those that break a constraint.
    fn admit(&self, choices: Choices, kept: Option<&[usize]>) -> Option<Choices> {
        let choices = match self.terrain.allows(&choices) {
            true => choices,
            false => self.terrain.space.as_ref()?.repair(&choices, kept?)?,
        };
        (!self.tried.contains(&choices)).then_some(choices)
    }

    fn one_change(&self, from: &Choices, rng: &mut SmallRng) -> Vec<Choices> {
        let mut found = Vec::new();
        for knob in self.knobs.iter().chain(&self.singles) {
            for &value in knob.values.choose_multiple(rng, MOST_VALUES) {
                let mut choices = from.clone();
                knob.set(&mut choices, value);
                found.extend(self.admit(choices, Some(&knob.parameters)));
            }
        }
        found
    }

    /// Up to `count` configurations with random values.
    fn random(&self, from: &Choices, count: usize, rng: &mut SmallRng) -> Vec<Choices> {
        let attempt = |attempt: usize| {
            let mut choices = from.clone();
            self.knobs.iter().for_each(|knob| knob.spin(&mut choices, rng));
            self.admit(choices, attempt.is_multiple_of(REPAIR_EVERY).then_some(&[]))
        };
        (1..=ATTEMPTS * count).filter_map(attempt).take(count).collect()
    }
}

/// The fastest trial for each set of parameters that arise together, of trials that are sorted fastest first.
fn bases<'a>(terrain: &Terrain, ranked: &'a [Timed]) -> Vec<&'a Schedule> {
    let mut known = FxHashSet::default();
    let is_new = |schedule: &&Schedule| {
        let arising =
            (0..schedule.choices.len()).filter(|&choice| schedule.choices[choice].is_some() && terrain.is_knob(choice));
        let arising: Vec<usize> = arising.collect();
        !arising.is_empty() && known.insert(arising)
    };
    ranked.iter().map(|trial| &trial.0).filter(is_new).take(MOST_BASES).collect()
}

/// `informed` says that the model has a prior from an earlier tuning, and so needs no random start.
pub(super) fn pick(context: Context, informed: bool) -> Option<Pick> {
    /// What a random start promises, as log time: enough that it comes before most changes of order.
    const RANDOM_PROMISE: f64 = 0.05;
    let Context { config, terrain, history, fitter, seen, rng } = context;
    let mut ranked = history::sample(&history.trials);
    even_out(&mut ranked);
    let bases = bases(terrain, &ranked);
    let mut risk = history.risk(terrain);
    let mut safety = |schedule: &mut Schedule, choices: &Choices| {
        risk.as_mut().map_or(1.0, |risk| {
            schedule.choices.clone_from(choices);
            discount(risk.of(schedule))
        })
    };

    let succeeded: FxHashSet<_> = ranked.iter().map(|trial| &trial.0.choices).collect();
    if succeeded.len() < config.first_trials && !informed {
        let base = *bases.first()?;
        let candidates = Neighbourhood::new(terrain, &history.configurations, &base.choices, rng).random(
            &base.choices,
            config.combinations,
            rng,
        );
        let mut probe = base.clone();
        let weights = Vec::from_iter(candidates.iter().map(|choices| (choices, safety(&mut probe, choices))));
        let (choices, _) = weights.choose_weighted(rng, |each| each.1).ok()?;
        return Some(Pick { schedule: terrain.with_values(base, choices), promise: RANDOM_PROMISE });
    }

    bases.first()?;
    let model = fitter.fit(&ranked, 0.0, rng);
    let mut best: Option<(f64, &Schedule, Choices)> = None;
    for base in bases {
        let (around, mut probe) =
            (Neighbourhood::new(terrain, &history.configurations, &base.choices, rng), base.clone());
        let mut candidates = around.one_change(&base.choices, rng);
        candidates.extend(around.random(&base.choices, config.combinations, rng));
        candidates.sort_unstable();
        candidates.dedup();
        for _ in 0..=config.climbs {
            let beliefs = model.forecast(base, &candidates);
            let mut climbed = None;
            for (choices, belief) in candidates.into_iter().zip(beliefs) {
                let beats_best = |promise: f64| best.as_ref().is_none_or(|best| promise > best.0);
                let gain = belief.expected_improvement(ranked[0].1.ln());
                // The risk is costly to work out, and can only lower the promise.
                let promise = if beats_best(gain) { gain * safety(&mut probe, &choices) } else { gain };
                if beats_best(promise) {
                    climbed = Some(choices.clone());
                    best = Some((promise, base, choices));
                }
            }
            let Some(climbed) = climbed else { break };
            candidates = around.one_change(&climbed, rng);
        }
    }
    let (promise, base, choices) = best?;
    let schedule = terrain.with_values(base, &choices);
    (!seen.contains(&schedule.fingerprint())).then_some(Pick { schedule, promise })
}
