//! A checked graph, with every alternative and compound expanded into one table of ops.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::constraints::Constraint;
use crate::{Access, Dag, GraphError, Key, Kind, Spec, Value, expand};

/// The alternative, as (choice, index), that must be taken for something to exist.
pub(crate) type Guard = Option<(usize, usize)>;

/// An op that can be issued: its kind is host, device, post or wait.
///
/// Ops are identified by their index in [`Graph::ops`], which is declaration order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Op {
    /// Its name in schedules. The single-op alternatives of a choice all have the choice's.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// An index into [`Graph::channels`]. A wait has its post's.
    pub channel: Option<usize>,
    /// For a post, the wait that completes it.
    pub wait: Option<usize>,
    /// The parameters that it reads, as indices into [`Graph::choices`].
    pub parameters: Vec<usize>,
    /// The innermost alternative that it belongs to, as a choice and one of its values.
    pub alternative: Option<(usize, usize)>,
    /// Reads, writes and accumulations.
    pub(crate) accesses: [Vec<Access>; 3],
    pub(crate) place: Vec<Key>,
}

/// A choice op or a parameter: something for which a schedule picks a value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Choice {
    /// Its name in schedules.
    pub name: String,
    /// The names of its alternatives, or the parameter's values.
    pub values: Vec<Value>,
    /// Whether it is a parameter.
    pub is_parameter: bool,
    pub(crate) guard: Guard,
    pub(crate) readers: Vec<usize>,
}

impl Choice {
    /// The alternative that it lies in, as a choice and one of its values.
    pub fn within(&self) -> Option<(usize, usize)> {
        self.guard
    }
}

/// An end of an explicit edge. A group is a choice or a compound.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Node {
    Op(usize),
    Enter(usize),
    Leave(usize),
}

#[derive(Debug, Default)]
pub(crate) struct Tables {
    pub ops: Vec<Op>,
    pub choices: Vec<Choice>,
    pub constraints: Vec<Constraint>,
    pub channels: Vec<String>,
    pub groups: Vec<(String, Vec<Key>)>,
    pub links: Vec<(Node, Node, Guard)>,
}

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
    /// Expands and checks `spec`.
    ///
    /// # Errors
    /// On an unknown or repeated name, a post or wait without the other, a cycle, or a limit passed.
    pub fn new(spec: Spec) -> Result<Self, GraphError> {
        let tables = expand::expand(&spec)?;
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
        let op = &self.ops()[op];
        match op.alternative.map(|(choice, value)| (&self.choices()[choice], value)) {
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
        let build =
            |key: &Vec<_>| Dag::build(&self.0.tables, Some(key)).expect("all alternatives together are acyclic");
        Arc::clone(dags.entry(key).or_insert_with_key(|key| Arc::new(build(key))))
    }

    /// The edges of all alternatives at once.
    pub(crate) fn all_alternatives(&self) -> Dag {
        Dag::build(&self.0.tables, None).expect("checked when the graph was made")
    }

    /// A line for each op, choice, constraint and edge. Graphs with equal outlines have the same schedules.
    pub fn outline(&self) -> Vec<String> {
        let ops = self.ops().iter().enumerate().map(|(index, op)| {
            let channel = op.channel.map(|channel| format!(" on channel {:?}", self.channels()[channel]));
            format!("{} op {:?}{}", op.kind, self.label(index), channel.unwrap_or_default())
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
        ops.chain(choices).chain(constraints).chain(edges).collect()
    }

    /// The first line of the [outlines](Graph::outline) that differs: this graph's, and the other's.
    pub fn difference(&self, other: &Self) -> Option<[String; 2]> {
        let [own, other] = [self, other].map(|graph| graph.outline().into_iter().chain(["nothing more".into()]));
        own.zip(other).find(|(own, other)| own != other).map(Into::into)
    }
}

/// Whether the alternative that `guard` names was taken.
pub(crate) fn holds(guard: Guard, made: &[Option<usize>]) -> bool {
    guard.is_none_or(|(choice, value)| made[choice] == Some(value))
}
