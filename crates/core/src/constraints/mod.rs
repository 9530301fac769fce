//! Constraints on parameters, and the search for values that meet them.
//!
//! A constraint applies to a schedule only if all its parameters arise there. The parameters' first
//! values meet every constraint, so each set of alternatives has some values that do. A space offers
//! a value only if the parameters that are still open can then be given values too, so it has no dead end.

mod expression;

pub(crate) use expression::Constraint;
use num_bigint::BigUint;

use crate::tables::Tables;
use crate::{Graph, GraphError, Key, Process, Space};

/// The values to try for each parameter, in order.
type Values<'a> = &'a dyn Fn(usize) -> Vec<usize>;

/// A backtracking search over the open parameters of some constraints.
struct Search<'a> {
    tables: &'a Tables,
    constraints: Vec<&'a Constraint>,
    /// The parameters in the order in which they get values, with the values to try.
    open: Vec<(usize, Vec<usize>)>,
    /// How many more values may be tried.
    budget: usize,
}

impl<'a> Search<'a> {
    /// A search of `start`, and of all else in `open` that constraints link to it. It takes them out of `open`.
    fn linked(tables: &'a Tables, made: &[Option<usize>], start: usize, open: &mut Vec<usize>, values: Values) -> Self {
        let applies = |constraint: &&Constraint| {
            constraint.parameters.iter().all(|other| *other == start || made[*other].is_some() || open.contains(other))
        };
        let mut others: Vec<&Constraint> = tables.constraints.iter().filter(applies).collect();
        let (mut constraints, mut order) = (Vec::new(), vec![start]);
        open.retain(|&other| other != start);
        loop {
            // The constraint that is nearest to being decided comes next, so that a bad value shows early.
            let touches = |&at: &usize| others[at].parameters.iter().any(|parameter| order.contains(parameter));
            let undecided = |&at: &usize| others[at].parameters.iter().filter(|other| open.contains(other)).count();
            let Some(next) = (0..others.len()).filter(touches).min_by_key(undecided) else { break };
            let constraint = others.swap_remove(next);
            order.extend(open.extract_if(.., |parameter| constraint.parameters.contains(parameter)));
            constraints.push(constraint);
        }
        let open = order.into_iter().map(|parameter| (parameter, values(parameter))).collect();
        Self { tables, constraints, open, budget: usize::MAX }
    }

    /// Calls `found` for each way to give values to the open parameters from `depth` on, until it returns true.
    /// Returns whether it did, and then leaves those values in `made`.
    fn visit(&mut self, depth: usize, made: &mut [Option<usize>], found: &mut dyn FnMut() -> bool) -> bool {
        let Some(&(parameter, _)) = self.open.get(depth) else { return found() };
        for index in 0..self.open[depth].1.len() {
            if self.budget == 0 {
                break;
            }
            self.budget -= 1;
            made[parameter] = Some(self.open[depth].1[index]);
            let broken = |constraint: &&Constraint| {
                constraint.parameters.contains(&parameter) && constraint.is_broken(&self.tables.choices, made)
            };
            if !self.constraints.iter().any(broken) && self.visit(depth + 1, made, found) {
                return true;
            }
        }
        made[parameter] = None;
        false
    }

    fn solve(&mut self, made: &mut [Option<usize>]) -> bool {
        self.visit(0, made, &mut || true)
    }
}

/// Refuses a constraint that the first values break. It says so if no other values would do either.
pub(crate) fn check_defaults(tables: &Tables, place: &[Key]) -> Result<(), GraphError> {
    /// The values to try before giving up on the better message.
    const BUDGET: usize = 2_000_000;
    let (choices, defaults) = (&tables.choices, vec![Some(0); tables.choices.len()]);
    let Some(broken) = tables.constraints.iter().find(|constraint| constraint.is_broken(choices, &defaults)) else {
        return Ok(());
    };
    let mut made = vec![None; choices.len()];
    let impossible = broken.parameters.first().is_none_or(|&start| {
        let all = |parameter: usize| (0..choices[parameter].values.len()).collect();
        let mut search = Search::linked(tables, &made, start, &mut (0..choices.len()).collect(), &all);
        search.budget = BUDGET;
        !search.solve(&mut made) && search.budget > 0
    });
    let text = &broken.text;
    let fault = if impossible {
        let others = if tables.constraints.len() > 1 { " together with the other constraints" } else { "" };
        format!("no values of the parameters meet constraint {text:?}{others}; loosen it, or add values")
    } else {
        let values = broken.describe(choices, &defaults);
        format!("the baseline breaks constraint {text:?} with {values}; put values that meet it first in each list")
    };
    Err(GraphError::at(place, "constraints", fault))
}

impl Graph {
    /// Whether a full set of choices meets the constraints.
    ///
    /// # Panics
    /// If `choices` does not fit [`Graph::choices`].
    pub fn allows(&self, choices: &[Option<usize>]) -> bool {
        self.broken_constraint(choices).is_none()
    }

    pub(crate) fn broken_constraint(&self, made: &[Option<usize>]) -> Option<&Constraint> {
        self.tables().constraints.iter().find(|constraint| constraint.is_broken(self.choices(), made))
    }

    /// The parameters that arise and have no value yet, once every alternative has been picked.
    fn open_parameters(&self, made: &[Option<usize>]) -> Vec<usize> {
        let open = |&choice: &usize| made[choice].is_none() && self.arises(choice, made);
        (0..self.choices().len()).filter(open).collect()
    }
}

impl Space {
    /// The values that the next open choice may take after those in `made`.
    pub(crate) fn allowed(&self, choice: usize, made: &[Option<usize>]) -> Vec<usize> {
        let (graph, mut allowed) = (self.graph(), self.values(choice).to_vec());
        if !graph.tables().constraints.iter().any(|constraint| constraint.parameters.contains(&choice)) {
            return allowed;
        }
        let values = |parameter: usize| self.values(parameter).to_vec();
        let mut search = Search::linked(graph.tables(), made, choice, &mut graph.open_parameters(made), &values);
        allowed.retain(|&value| {
            search.open[0].1 = vec![value];
            search.solve(&mut made.to_vec())
        });
        // Only a restriction that drops first values can leave nothing, and they meet every constraint.
        if allowed.is_empty() { vec![0] } else { allowed }
    }

    /// A full set of choices that meets the constraints. For each choice that needs a value, `pick`
    /// is given the indices of those that it may still take, and returns one of them.
    pub fn choose(&self, mut pick: impl FnMut(usize, &[usize]) -> usize) -> Vec<Option<usize>> {
        let mut made = vec![None; self.graph().choices().len()];
        while let Some(choice) = self.graph().open_choice(&made) {
            made[choice] = Some(pick(choice, &self.allowed(choice, &made)));
        }
        made
    }

    /// Makes a full set of choices meet the constraints, by changing parameters other than `kept`
    /// where it must. Returns `None` if no such change does.
    ///
    /// # Panics
    /// If `choices` does not fit [`Graph::choices`].
    pub fn repair(&self, choices: &[Option<usize>], kept: &[usize]) -> Option<Vec<Option<usize>>> {
        let (graph, mut made) = (self.graph(), choices.to_vec());
        let own_first = |parameter: usize| {
            let mut values = self.values(parameter).to_vec();
            values.sort_by_key(|&value| value.abs_diff(choices[parameter].unwrap_or(0)));
            values
        };
        while let Some(broken) = graph.broken_constraint(&made) {
            let start = *broken.parameters.iter().find(|parameter| !kept.contains(parameter))?;
            let mut open: Vec<usize> =
                (0..made.len()).filter(|choice| made[*choice].is_some() && !kept.contains(choice)).collect();
            let mut search = Search::linked(graph.tables(), &made, start, &mut open, &own_first);
            search.open.iter().for_each(|&(parameter, _)| made[parameter] = None);
            if !search.solve(&mut made) {
                return None;
            }
        }
        Some(made)
    }

    /// In how many ways the parameters can be given values, once every alternative has been picked.
    /// `None` if that takes more than `work` tries, which it uses up.
    pub(crate) fn combinations(&self, made: &mut [Option<usize>], work: &mut usize) -> Option<BigUint> {
        let (graph, mut total) = (self.graph(), BigUint::from(1u8));
        let (mut open, values) = (graph.open_parameters(made), |parameter: usize| self.values(parameter).to_vec());
        while let Some(&start) = open.first() {
            let (mut search, mut count) = (Search::linked(graph.tables(), made, start, &mut open, &values), 0u64);
            search.budget = *work;
            search.visit(0, made, &mut || {
                count += 1;
                false
            });
            *work = Some(search.budget).filter(|&left| left > 0)?;
            total *= count;
        }
        Some(total)
    }
}
