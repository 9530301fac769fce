//! Design rules: classes of time, and a tree that tells them apart.
//!
//! A few trials leave a tree free to pick features that only happen to fit. So a second tree is
//! fitted to the trials together with many more schedules, labelled by the timeline model. Cross-
//! validation, on measured trials alone, decides between the two and sets the number of leaves.

use std::fmt;

use fixedbitset::FixedBitSet;
use khumbu_core::{Decision, Graph, Process, Run, Schedule, Space, format_seconds};
use khumbu_search::Model;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::evidence::Evidence;
use crate::features::{Catalogue, Feature};
use crate::table::Table;
use crate::tree::{self, Labels, Leaf};
use crate::words::count;
use crate::worth::{self, Worth};
use crate::{advice, outcome};

const MOST_LEAVES: usize = 15;
/// Where nothing beat the baseline, there is little to act on, and so a rule has at most three clauses.
const MOST_LEAVES_WITHOUT_GAIN: usize = 4;
const FOLDS: usize = 5;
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

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
    /// The rules that lead here, best supported first. Each has the support of a measured trial.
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
    /// What to do, in at most five sentences, as in the verdict.
    pub advice: Vec<String>,
    advice_caveats: Vec<String>,
    /// Whether the race showed a gain, if there was one.
    has_gain: Option<bool>,
    catalogue: Catalogue,
    leaves: Vec<Branch>,
}

/// A leaf of the tree that was picked.
#[derive(Clone, Debug)]
struct Branch {
    conditions: Vec<(Feature, bool)>,
    /// The same in words, less those that the others imply.
    clauses: Vec<String>,
    class: usize,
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

impl Rules {
    /// The rules of a run's successful trials, or `None` if it has none.
    pub fn of(run: &Run) -> Option<Self> {
        let (graph, mut rng) = (&run.graph, SmallRng::seed_from_u64(0));
        let evidence = Evidence::of(run, &mut rng)?;
        let decisions = worth::rank(run, &evidence);
        let Evidence { catalogue, trials, mut facts, features, boundaries, .. } = evidence;
        let all: Vec<(&Schedule, f64)> =
            outcome::scheduled(run).map(|(_, schedule, seconds)| (schedule, seconds)).collect();

        let mut classes = vec![
            Class { min_seconds: f64::INFINITY, max_seconds: 0.0, trials: 0, rules: Vec::new() };
            boundaries.len() + 1
        ];
        for &(_, seconds) in &all {
            let class = &mut classes[class_of(&boundaries, seconds)];
            (class.min_seconds, class.max_seconds, class.trials) =
                (class.min_seconds.min(seconds), class.max_seconds.max(seconds), class.trials + 1);
        }
        let advice = advice::advice(run, || decisions.clone());
        let mut rules = Self {
            classes,
            accuracy: None,
            model_labelled: false,
            advice: advice.sentences,
            advice_caveats: advice.caveats,
            decisions,
            has_gain: outcome::has_gain(run),
            catalogue,
            leaves: Vec::new(),
        };
        if boundaries.is_empty() {
            return Some(rules);
        }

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
        let most_leaves = if self.has_gain == Some(false) { MOST_LEAVES_WITHOUT_GAIN } else { MOST_LEAVES };
        let best = |right: &[usize]| right[..most_leaves].iter().copied().max().unwrap_or(0);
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
        let within = |slack: usize| (0..most_leaves).filter(move |&limit| right[limit] + slack >= best(right));
        let limit =
            if trusted { within(count / 50).next_back() } else { within(count / 400).next() }.unwrap_or(0).max(1);
        self.accuracy = Some(right[limit] as f64 / count as f64);
        let trees = problem.grow(|_| true, self.model_labelled);
        let tree = largest(&trees, limit + 1);
        let feature = |&(column, holds): &(usize, bool)| (problem.table.columns[column].0, holds);
        let branch = |leaf: &Leaf| Branch {
            conditions: leaf.conditions.iter().map(feature).collect(),
            clauses: crate::features::clauses(problem.graph, &problem.simplify(leaf)),
            class: leaf.class,
        };
        self.leaves = tree.iter().map(branch).collect();
    }

    /// Makes a rule of each leaf that a trial reaches. The others rest on the model alone, and serve only to predict.
    fn count(&mut self, trials: &[(&Schedule, f64)], boundaries: &[f64]) {
        let mut counts = vec![vec![0; self.classes.len()]; self.leaves.len()];
        for &(schedule, seconds) in trials {
            counts[self.leaf(schedule)][class_of(boundaries, seconds)] += 1;
        }
        for (leaf, by_class) in self.leaves.iter_mut().zip(counts) {
            let reached: usize = by_class.iter().sum();
            if reached == 0 {
                continue;
            }
            // Where every trial contradicts the model, the trials are right.
            if by_class[leaf.class] == 0 {
                leaf.class = (0..by_class.len()).max_by_key(|&class| by_class[class]).unwrap_or(leaf.class);
            }
            let (conditions, support) = (leaf.clauses.clone(), by_class[leaf.class]);
            self.classes[leaf.class].rules.push(Rule { conditions, support, exceptions: reached - support });
        }
        self.classes.iter_mut().for_each(|class| class.rules.sort_by_key(|rule| std::cmp::Reverse(rule.support)));
    }

    fn leaf(&self, schedule: &Schedule) -> usize {
        let facts = self.catalogue.facts(schedule);
        self.leaves
            .iter()
            .position(|leaf| leaf.conditions.iter().all(|&(feature, holds)| feature.holds(&facts) == holds))
            .unwrap_or(0)
    }

    /// The index of the class that the rules put a legal schedule in.
    pub fn predict(&self, schedule: &Schedule) -> usize {
        self.leaves.get(self.leaf(schedule)).map_or(0, |leaf| leaf.class)
    }
}

/// A trial's choices, where each parameter in turn gets a random value if the constraints allow it. Asking the space for
/// the values that are allowed would take a search, which is too slow for thousands of schedules.
fn varied(graph: &Graph, trial: &Schedule, rng: &mut SmallRng) -> Vec<Option<usize>> {
    let mut choices = trial.choices.clone();
    for (index, parameter) in graph.choices().iter().enumerate().filter(|(_, choice)| choice.is_parameter) {
        let before = choices[index];
        choices[index] = before.map(|_| rng.random_range(0..parameter.values.len()));
        if !graph.allows(&choices) {
            choices[index] = before;
        }
    }
    choices
}

/// A schedule for the model to label: half the time a random one, and otherwise one that begins as
/// a trial does, so that the rules are sharpest among schedules like those that were tried.
fn unmeasured(space: &Space, trials: &[(Schedule, f64)], rng: &mut SmallRng) -> Schedule {
    let mut start = Vec::new();
    if rng.random_bool(0.5) {
        start = space.path(&trials[rng.random_range(0..trials.len())].0);
        start.truncate(rng.random_range(0..=start.len()));
    }
    let (graph, mut start) = (space.graph(), start.into_iter());
    let mut choices = graph.choose(|choice| match start.next() {
        Some(Decision::Choose { value, .. }) => value,
        _ => rng.random_range(0..graph.choices()[choice].values.len()),
    });
    if !graph.allows(&choices) {
        choices = varied(graph, &trials[rng.random_range(0..trials.len())].0, rng);
    }
    let mut state = space.initial();
    graph.choose(|choice| {
        let value = choices[choice].unwrap_or(0);
        space.advance(&mut state, Decision::Choose { choice, value });
        value
    });
    start.for_each(|decision| space.advance(&mut state, decision));
    loop {
        let decisions = space.decisions(&state);
        if decisions.is_empty() {
            return space.schedule(&state);
        }
        space.advance(&mut state, decisions[rng.random_range(0..decisions.len())]);
    }
}

impl Rules {
    /// What must be said of the rules before they are read, such as why there are none.
    pub(crate) fn caveat(&self) -> Option<&'static str> {
        match (self.classes.len(), self.has_gain) {
            (1, Some(true)) => Some(
                "The race shows a gain, but the search's trials are too few, too noisy or too much alike to give rules. \
                 If there are more schedules to try, --goal rules may help.",
            ),
            (1, Some(false)) => Some("No schedule beat the baseline, and the trials give no rules."),
            (1, None) => Some("These trials are too few or too much alike to give rules."),
            (_, Some(false)) => Some("No schedule beat the baseline, so the rules only say what makes one slower."),
            _ => None,
        }
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.advice.is_empty() {
            writeln!(f, "What to do:")?;
            self.advice.iter().try_for_each(|sentence| writeln!(f, "  {sentence}"))?;
            self.advice_caveats.iter().try_for_each(|caveat| writeln!(f, "{caveat}"))?;
            writeln!(f)?;
        }
        if let Some(caveat) = self.caveat() {
            writeln!(f, "{caveat}\n")?;
        }
        for (index, class) in self.classes.iter().enumerate() {
            let [fastest, slowest] = [class.min_seconds, class.max_seconds].map(format_seconds);
            writeln!(f, "Class {index}: {fastest} to {slowest}, {}", count(class.trials, "trial"))?;
            for rule in &class.rules {
                let support = count(rule.support, "trial");
                match rule.exceptions {
                    0 => writeln!(f, "  {rule} ({support})"),
                    others => writeln!(f, "  {rule} ({support}, and {others} not in this class)"),
                }?;
            }
            writeln!(f)?;
        }
        let Some(accuracy) = self.accuracy else { return Ok(()) };
        writeln!(f, "Cross-validated accuracy: {:.1}%", 100.0 * accuracy)?;
        if self.model_labelled {
            writeln!(
                f,
                "The rules were also fitted to schedules labelled by the timeline model. Counts are of measured trials only."
            )?;
        }
        if !self.decisions.is_empty() {
            writeln!(
                f,
                "\nDecisions, by the time per step that they save on average (savings overlap, so do not add them):"
            )?;
        }
        self.decisions
            .iter()
            .try_for_each(|worth| writeln!(f, "  {:>8}  {}", format_seconds(worth.seconds), worth.decision))
    }
}
