//! The backtracking search for values that meet some constraints.

use super::Constraint;
use crate::tables::Tables;
use crate::{GraphError, Key};

/// The work after which a search for one set of values gives up: a few milliseconds. A solver makes many such searches for
/// one proposal, and looks at its time limit only between proposals.
pub(super) const BUDGET: usize = 200_000;

/// The values to try for each parameter, in order.
pub(super) type Values<'a> = &'a dyn Fn(usize) -> Vec<usize>;

/// A backtracking search over the open parameters of some constraints.
pub(super) struct Search<'a> {
    tables: &'a Tables,
    constraints: Vec<&'a Constraint>,
    /// The parameters in the order in which they get values, with the values to try.
    pub open: Vec<(usize, Vec<usize>)>,
    /// How much more work may be done.
    pub budget: usize,
}

impl<'a> Search<'a> {
    /// A search of `start`, and of all else in `open` that constraints link to it. It takes them out of `open`.
    pub fn linked(
        tables: &'a Tables,
        made: &[Option<usize>],
        start: usize,
        open: &mut Vec<usize>,
        values: Values,
    ) -> Self {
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
        Self { tables, constraints, open, budget: BUDGET }
    }

    /// Calls `found` for each way to give values to the open parameters from `depth` on, until it returns true.
    /// Returns whether it did, and then leaves those values in `made`.
    pub fn visit(&mut self, depth: usize, made: &mut [Option<usize>], found: &mut dyn FnMut() -> bool) -> bool {
        let Some(&(parameter, _)) = self.open.get(depth) else { return found() };
        for index in 0..self.open[depth].1.len() {
            if self.budget == 0 {
                break;
            }
            self.budget -= 1;
            made[parameter] = Some(self.open[depth].1[index]);
            let broken = |constraint: &&Constraint| {
                constraint.parameters.contains(&parameter)
                    && constraint.rules_out(&self.tables.choices, made, &mut self.budget)
            };
            if !self.constraints.iter().any(broken) && self.visit(depth + 1, made, found) {
                return true;
            }
        }
        made[parameter] = None;
        false
    }

    pub fn solve(&mut self, made: &mut [Option<usize>]) -> bool {
        self.visit(0, made, &mut || true)
    }
}

/// Refuses a constraint that the first values break. It says so if no other values would do either.
pub(crate) fn check_defaults(tables: &Tables, place: &[Key]) -> Result<(), GraphError> {
    /// The work to do before giving up on the better message.
    const PATIENCE: usize = 100 * BUDGET;
    let (choices, defaults) = (&tables.choices, vec![Some(0); tables.choices.len()]);
    let Some(broken) = tables.constraints.iter().find(|constraint| constraint.is_broken(choices, &defaults)) else {
        return Ok(());
    };
    let mut made = vec![None; choices.len()];
    let impossible = broken.parameters.first().is_none_or(|&start| {
        let all = |parameter: usize| (0..choices[parameter].values.len()).collect();
        let mut search = Search::linked(tables, &made, start, &mut (0..choices.len()).collect(), &all);
        search.budget = PATIENCE;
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
