//! A checked graph, with every alternative and compound expanded into one table of ops.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::dag::Cycle;
use crate::tables::{Tables, holds};
use crate::{Choice, Dag, GraphError, Op, Spec, Value};

#[derive(Debug)]
struct Shared {
    spec: Spec,
    tables: Tables,
    dags: Mutex<FxHashMap<Vec<Option<usize>>, Arc<Dag>>>,
}

/// A checked graph. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Graph(Arc<Shared>);

impl Graph {
    /// Refuses tables whose edges form a cycle.
    pub(crate) fn of_tables(spec: Spec, tables: Tables) -> Result<Self, GraphError> {
        Dag::build(&tables, None)?;
        Ok(Self(Arc::new(Shared { spec, tables, dags: Mutex::default() })))
    }

    pub(crate) fn tables(&self) -> &Tables {
        &self.0.tables
    }

    /// What the graph was made from.
    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    /// The ops of every alternative, in declaration order.
    #[inline]
    pub fn ops(&self) -> &[Op] {
        &self.0.tables.ops
    }

    /// The choices and parameters, in declaration order.
    #[inline]
    pub fn choices(&self) -> &[Choice] {
        &self.0.tables.choices
    }

    /// The names of the channels.
    pub fn channels(&self) -> &[String] {
        &self.0.tables.channels
    }

    /// An op's name, followed by its alternative's if it is one: `yl (sliced)`.
    pub fn label(&self, op: usize) -> String {
        let (alternative, op) = (self.tables().declared_alternative(op), &self.ops()[op]);
        match alternative.map(|(choice, value)| (&self.choices()[choice], value)) {
            Some((choice, value)) if choice.name == op.name => format!("{} ({})", op.name, choice.values[value]),
            _ => op.name.clone(),
        }
    }

    /// The next choice that needs a value, given those made so far.
    ///
    /// Choices inside an alternative that was not taken need none, and nor do parameters whose
    /// readers were all left out. So parameters come last.
    pub(crate) fn open_choice(&self, made: &[Option<usize>]) -> Option<usize> {
        let open = |parameters: bool| {
            self.choices().iter().enumerate().position(|(index, choice)| {
                made[index].is_none() && choice.is_parameter == parameters && self.arises(index, made)
            })
        };
        open(false).or_else(|| open(true))
    }

    /// Whether the alternatives taken so far give a choice any effect.
    pub(crate) fn arises(&self, choice: usize, made: &[Option<usize>]) -> bool {
        let choice = &self.choices()[choice];
        let is_read = || choice.readers.iter().any(|&op| holds(self.ops()[op].alternative, made));
        holds(choice.guard, made) && (choice.readers.is_empty() || is_read())
    }

    /// A full set of choices. `pick` is asked, for each choice that needs one, for a value's index.
    pub fn choose(&self, mut pick: impl FnMut(usize) -> usize) -> Vec<Option<usize>> {
        let mut made = vec![None; self.choices().len()];
        while let Some(choice) = self.open_choice(&made) {
            made[choice] = Some(pick(choice));
        }
        made
    }

    /// The ops and edges that a full set of choices leaves.
    ///
    /// # Panics
    /// If `choices` is shorter than [`Graph::choices`].
    pub fn dag(&self, choices: &[Option<usize>]) -> Arc<Dag> {
        const CACHED_OPS: usize = 1 << 16;
        let structural = |(made, choice): (&Option<usize>, &Choice)| made.filter(|_| !choice.is_parameter);
        let key: Vec<_> = choices.iter().zip(self.choices()).map(structural).collect();
        let mut dags = self.0.dags.lock().unwrap_or_else(PoisonError::into_inner);
        if dags.len() * self.ops().len() > CACHED_OPS {
            dags.clear();
        }
        let build = |key: &Vec<_>| match self.0.tables.runs_ahead {
            true => Dag::of_pass(&self.0.tables, key),
            false => Dag::build(&self.0.tables, Some(key)).expect("all alternatives together are acyclic"),
        };
        Arc::clone(dags.entry(key).or_insert_with_key(|key| Arc::new(build(key))))
    }

    /// What orders the ops under `choices` if steps run ahead, whether the graph says so or not.
    pub(crate) fn cycle(&self, choices: &[Option<usize>]) -> Arc<Cycle> {
        let known = self.dag(choices).cycle.clone();
        known.or_else(|| Dag::of_pass(&self.0.tables, choices).cycle).expect("a pass has its cycle")
    }

    /// The edges of all alternatives at once.
    pub fn all_alternatives(&self) -> Dag {
        Dag::build(&self.0.tables, None).expect("checked when the graph was made")
    }

    /// A line for each op, choice, constraint and edge. Graphs with equal outlines have the same schedules.
    pub fn outline(&self) -> Vec<String> {
        let ops = self.ops().iter().enumerate().map(|(index, op)| {
            let channel = op.channel.map(|channel| format!(" on channel {:?}", self.channels()[channel]));
            let ending = if op.may_end { ", which may end the step" } else { "" };
            format!("{} op {:?}{}{ending}", op.kind, self.label(index), channel.unwrap_or_default())
        });
        let choices = self.choices().iter().map(|choice| {
            let values: Vec<_> = choice.values.iter().map(Value::to_string).collect();
            format!("choice {:?} of {}", choice.name, values.join(", "))
        });
        let all = self.all_alternatives();
        let edges =
            all.edges().iter().map(|edge| format!("edge {:?} -> {:?}", self.label(edge.from), self.label(edge.to)));
        let constraints =
            self.tables().constraints.iter().map(|constraint| format!("constraint {:?}", constraint.text));
        let ahead = self.spec().run_ahead.then(|| "steps that run ahead".to_owned());
        let swaps = self.spec().swaps.iter().map(|[a, b]| format!("swap of {a:?} and {b:?}"));
        ops.chain(ahead).chain(swaps).chain(choices).chain(constraints).chain(edges).collect()
    }
}
