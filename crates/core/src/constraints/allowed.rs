//! The choices that a graph and a space allow under their constraints.

use num_bigint::BigUint;

use super::Constraint;
use super::search::{BUDGET, Search};
use crate::{Graph, Process, Space};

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
        let (graph, all) = (self.graph(), self.values(choice));
        if !graph.tables().constraints.iter().any(|constraint| constraint.parameters.contains(&choice)) {
            return all.to_vec();
        }
        let values = |parameter: usize| self.values(parameter).to_vec();
        let mut search = Search::linked(graph.tables(), made, choice, &mut graph.open_parameters(made), &values);
        // A value whose search gives up is left out, unless that would leave none.
        let mut budget = BUDGET;
        loop {
            let mut gave_up = false;
            let can_be_completed = |&value: &usize| {
                (search.open[0].1, search.budget) = (vec![value], budget);
                let is_solved = search.solve(&mut made.to_vec());
                gave_up |= search.budget == 0;
                is_solved
            };
            let allowed: Vec<usize> = all.iter().copied().filter(can_be_completed).collect();
            if !allowed.is_empty() {
                return allowed;
            } else if !gave_up {
                // Only a restriction that drops first values can leave nothing, and they meet every constraint.
                return vec![0];
            }
            budget = budget.saturating_mul(2);
        }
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
    /// where it must. Returns `None` if it finds no such change.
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
    /// `None` if that takes more than `work`, which it uses up.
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
