//! Design rules: classes of time, and a tree that tells them apart.
//!
//! A few trials leave a tree free to pick features that only happen to fit. So a second tree is
//! fitted to the trials together with many more schedules, labelled by the timeline model. Cross-
//! validation, on measured trials alone, decides between the two and sets the number of leaves.

use fixedbitset::FixedBitSet;
use khumbu_core::{Graph, Process, Run, Schedule, Space};
use khumbu_search::Model;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::features::{Catalogue, Facts, Feature};
use crate::table::Table;
use crate::tree::{self, Labels, Leaf};
use crate::{Worth, classes, worth};

const MOST_LEAVES: usize = 15;
const FOLDS: usize = 5;
/// Bounds on the work: the trials and the features that trees are fitted to.
const MOST_TRIALS: usize = 4000;
const MOST_FEATURES: usize = 2500;
/// With more trials than this, the model's labels add nothing.
const FEW_TRIALS: usize = 600;
/// How many schedules the model labels, times the ops of each, and at most.
const MODELLED: (usize, usize) = (100_000, 4000);

/// Conditions that together put a schedule in a class.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rule {
    /// Each condition, as a clause.
    pub conditions: Vec<String>,
    /// The measured trials that meet them and are in the class.
    pub support: usize,
    /// The measured trials that meet them and are not.
    pub exceptions: usize,
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.conditions.split_last() {
            Some((last, [])) => write!(f, "When {last}."),
            Some((last, others)) => write!(f, "When {}, and {last}.", others.join(", ")),
            None => f.write_str("Always."),
        }
    }
}

/// Trials of about the same time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Class {
    /// The fastest one's seconds a step.
    pub min_seconds: f64,
    /// The slowest one's.
    pub max_seconds: f64,
    /// How many there are.
    pub trials: usize,
    /// The rules that lead here, best supported first.
    pub rules: Vec<Rule>,
}

/// What a run says about why some schedules are faster than others.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rules {
    /// The classes, fastest first. If times differ only by noise there is one, without rules.
    pub classes: Vec<Class>,
    /// The cross-validated share of measured trials that the rules put in their own class.
    pub accuracy: Option<f64>,
    /// Whether the tree was also fitted to schedules labelled by the timeline model.
    pub model_labelled: bool,
    /// The decisions that the time depends on, most valuable first.
    pub decisions: Vec<Worth>,
    /// Whether the race showed a gain, if there was one.
    pub(crate) has_gain: Option<bool>,
    catalogue: Catalogue,
    leaves: Vec<(Vec<(Feature, bool)>, usize)>,
}

/// The trials, followed in the table by the unmeasured schedules.
struct Problem<'a> {
    graph: &'a Graph,
    trials: &'a [(Schedule, f64)],
    unmeasured: Vec<Schedule>,
    table: Table,
    boundaries: &'a [f64],
}

fn class_of(boundaries: &[f64], seconds: f64) -> usize {
    boundaries.partition_point(|&boundary| boundary < seconds)
}

impl Problem<'_> {
    /// Trees fitted to the trials that `learn` picks, and with `modelled` to what those say of the rest.
    fn grow(&self, learn: impl Fn(usize) -> bool, modelled: bool) -> Vec<Vec<Leaf>> {
        let rows: Vec<usize> = (0..self.trials.len()).filter(|&row| learn(row)).collect();
        let none = FixedBitSet::with_capacity(self.table.rows);
        // The model's labels weigh four times as much as the trials, all told.
        let weight = 4.0 * rows.len() as f64 / self.unmeasured.len().max(1) as f64;
        let mut labels: Labels = vec![vec![(none.clone(), 1.0), (none, weight)]; self.boundaries.len() + 1];
        rows.iter().for_each(|&row| labels[class_of(self.boundaries, self.trials[row].1)][0].0.insert(row));
        let model = modelled
            .then(|| Model::fit(self.graph, &rows.iter().map(|&row| self.trials[row].clone()).collect::<Vec<_>>()))
            .flatten();
        for (row, seconds) in (self.trials.len()..)
            .zip(model.iter().flat_map(|model| self.unmeasured.iter().map(|schedule| model.predict(schedule))))
        {
            labels[class_of(self.boundaries, seconds)][1].0.insert(row);
        }
        tree::grow(&self.table, &labels, MOST_LEAVES)
    }

    /// For each limit on the leaves, from 1, the trials that trees fitted without them get right.
    fn validate(&self, modelled: bool) -> Vec<usize> {
        let mut right = vec![0; MOST_LEAVES];
        for fold in 0..FOLDS {
            let trees = self.grow(|row| row % FOLDS != fold, modelled);
            for (limit, right) in (1..).zip(&mut right) {
                let correct = |leaf: &Leaf, row: usize| {
                    leaf.rows.contains(row) && leaf.class == class_of(self.boundaries, self.trials[row].1)
                };
                let tree = largest(&trees, limit);
                *right += (fold..self.trials.len())
                    .step_by(FOLDS)
                    .filter(|&row| tree.iter().any(|leaf| correct(leaf, row)))
                    .count();
            }
        }
        right
    }

    /// Drops each condition that the others imply, as far as the table shows.
    fn simplify(&self, leaf: &Leaf) -> Vec<(Feature, bool)> {
        let mut kept = leaf.conditions.clone();
        for dropped in &leaf.conditions {
            let meets = |row: usize| {
                kept.iter()
                    .filter(|&condition| condition != dropped)
                    .all(|&(column, holds)| self.table.columns[column].1.contains(row) == holds)
            };
            if leaf.rows.zeroes().all(|row| !meets(row)) {
                kept.retain(|condition| condition != dropped);
            }
        }
        kept.into_iter().map(|(column, holds)| (self.table.columns[column].0, holds)).collect()
    }
}

fn largest(trees: &[Vec<Leaf>], limit: usize) -> &[Leaf] {
    trees.iter().rfind(|tree| tree.len() <= limit).expect("growth starts from one leaf")
}

/// The features worth keeping, and how many distinct ones there were if some had to go.
fn screen(catalogue: &Catalogue, facts: &[Facts], seconds: &[f64]) -> (Vec<Feature>, usize) {
    let features = catalogue.features();
    if features.len() <= MOST_FEATURES {
        return (features, 0);
    }
    let step = facts.len().div_ceil((20_000_000 / features.len()).max(64));
    let table = Table::new(&features, &facts.iter().step_by(step).collect::<Vec<_>>());
    let logs: Vec<_> = seconds.iter().step_by(step).map(|seconds| Some(seconds.ln())).collect();
    let mut ranked: Vec<_> = table.contrasts(&logs).map(|contrast| contrast.1).enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked.truncate(MOST_FEATURES);
    ranked.sort_by_key(|ranked| ranked.0);
    (ranked.iter().map(|ranked| table.columns[ranked.0].0).collect(), features.len())
}

impl Rules {
    /// The rules of a run's successful trials, or `None` if it has none.
    pub fn of(run: &Run) -> Option<Self> {
        let (graph, mut rng) = (&run.graph, SmallRng::seed_from_u64(0));
        let mut all: Vec<(&Schedule, f64)> =
            crate::scheduled(run).map(|(_, schedule, seconds)| (schedule, seconds)).collect();
        all.first()?;
        all.shuffle(&mut rng);
        let trials: Vec<_> =
            all.iter().take(MOST_TRIALS).map(|&(schedule, seconds)| (schedule.clone(), seconds)).collect();
        let (catalogue, seconds) = (Catalogue::new(graph), trials.iter().map(|trial| trial.1).collect::<Vec<_>>());
        let mut facts: Vec<Facts> = trials.iter().map(|trial| catalogue.facts(&trial.0)).collect();
        let (features, considered) = screen(&catalogue, &facts, &seconds);
        let measured = Table::new(&features, &facts.iter().collect::<Vec<_>>());
        let boundaries = classes::boundaries(&seconds, &measured, considered.max(measured.columns.len()));

        let mut classes = vec![
            Class { min_seconds: f64::INFINITY, max_seconds: 0.0, trials: 0, rules: Vec::new() };
            boundaries.len() + 1
        ];
        for &(_, seconds) in &all {
            let class = &mut classes[class_of(&boundaries, seconds)];
            (class.min_seconds, class.max_seconds, class.trials) =
                (class.min_seconds.min(seconds), class.max_seconds.max(seconds), class.trials + 1);
        }
        let mut rules = Self {
            classes,
            accuracy: None,
            model_labelled: false,
            decisions: Vec::new(),
            has_gain: crate::has_gain(run),
            catalogue,
            leaves: Vec::new(),
        };
        if boundaries.is_empty() {
            return Some(rules);
        }
        rules.decisions = worth::rank(graph, &measured, &seconds);

        let space = Space::new(graph, trials.iter().map(|trial| trial.0.streams()).max()?.max(1)).ok()?;
        let space = space.with_priorities(trials.iter().any(|trial| trial.0.high_priority != 0));
        let count = if trials.len() <= FEW_TRIALS { (MODELLED.0 / graph.ops().len()).min(MODELLED.1) } else { 0 };
        let unmeasured: Vec<_> = (0..count).map(|_| unmeasured(&space, &trials, &mut rng)).collect();
        facts.extend(unmeasured.iter().map(|schedule| rules.catalogue.facts(schedule)));
        let table = Table::new(&features, &facts.iter().collect::<Vec<_>>());
        let problem = Problem { graph, trials: &trials, unmeasured, table, boundaries: &boundaries };
        rules.fit(&problem);
        rules.count(&all, &boundaries);
        Some(rules)
    }

    fn fit(&mut self, problem: &Problem) {
        let count = problem.trials.len();
        let best = |right: &[usize]| right.iter().copied().max().unwrap_or(0);
        let plain = problem.validate(false);
        // Few trials cannot tell close scores apart, and then the tree that has seen more is the safer.
        let modelled = (!problem.unmeasured.is_empty())
            .then(|| problem.validate(true))
            .filter(|right| best(right) + count / 40 >= best(&plain));
        self.model_labelled = modelled.is_some();
        let right = modelled.unwrap_or(plain);
        // A model that is nearly always right knows cases that the trials missed, so its tree keeps them.
        let trusted = self.model_labelled && 20 * best(&right) >= 19 * count;
        let right = &right;
        let within = |slack: usize| (0..MOST_LEAVES).filter(move |&limit| right[limit] + slack >= best(right));
        let limit =
            if trusted { within(count / 50).next_back() } else { within(count / 400).next() }.unwrap_or(0).max(1);
        self.accuracy = Some(right[limit] as f64 / count as f64);
        let trees = problem.grow(|_| true, self.model_labelled);
        let tree = largest(&trees, limit + 1);
        let exact = |leaf: &Leaf| {
            (
                leaf.conditions.iter().map(|&(column, holds)| (problem.table.columns[column].0, holds)).collect(),
                leaf.class,
            )
        };
        self.leaves = tree.iter().map(exact).collect();
        for leaf in tree {
            let conditions = crate::features::clauses(problem.graph, &problem.simplify(leaf));
            self.classes[leaf.class].rules.push(Rule { conditions, support: 0, exceptions: 0 });
        }
    }

    fn count(&mut self, trials: &[(&Schedule, f64)], boundaries: &[f64]) {
        for &(schedule, seconds) in trials {
            let leaf = self.leaf(schedule);
            let class = self.leaves[leaf].1;
            let rule =
                &mut self.classes[class].rules[self.leaves[..leaf].iter().filter(|other| other.1 == class).count()];
            *if class == class_of(boundaries, seconds) { &mut rule.support } else { &mut rule.exceptions } += 1;
        }
        self.classes.iter_mut().for_each(|class| class.rules.sort_by_key(|rule| std::cmp::Reverse(rule.support)));
    }

    fn leaf(&self, schedule: &Schedule) -> usize {
        let facts = self.catalogue.facts(schedule);
        self.leaves
            .iter()
            .position(|leaf| leaf.0.iter().all(|&(feature, holds)| feature.holds(&facts) == holds))
            .unwrap_or(0)
    }

    /// The index of the class that the rules put a legal schedule in.
    pub fn predict(&self, schedule: &Schedule) -> usize {
        self.leaves.get(self.leaf(schedule)).map_or(0, |leaf| leaf.1)
    }
}

/// A schedule for the model to label: half the time a random one, and otherwise one that begins as
/// a trial does, so that the rules are sharpest among schedules like those that were tried.
fn unmeasured(space: &Space, trials: &[(Schedule, f64)], rng: &mut SmallRng) -> Schedule {
    let mut state = space.initial();
    if rng.random_bool(0.5) {
        let path = space.path(&trials[rng.random_range(0..trials.len())].0);
        path[..rng.random_range(0..=path.len())].iter().for_each(|&decision| space.advance(&mut state, decision));
    }
    loop {
        let decisions = space.decisions(&state);
        if decisions.is_empty() {
            return space.schedule(&state);
        }
        space.advance(&mut state, decisions[rng.random_range(0..decisions.len())]);
    }
}
