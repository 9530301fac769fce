//! Turns a nested spec into flat tables, resolving and checking every name.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::constraints::{self, Constraint};
use crate::keys::{check_keys, lacks_wait};
use crate::loops::{self, Map};
use crate::tables::{Guard, Node, Tables, Tie};
use crate::{
    Access, Cause, Choice, ChoiceKind, Graph, GraphError, Key, Kind, MAX_NESTING, MAX_OPS, Op, OpSpec, Parameter, Spec,
    did_you_mean,
};
use crate::{ahead, replay};

type Result<T> = std::result::Result<T, GraphError>;

/// Each takes the graph so far to one with more choices or edges. What is there keeps its index, so a schedule of the declared
/// ops means the same in all.
const PASSES: [fn(&Spec, &mut Tables) -> Result<()>; 5] =
    [ahead::add_late_ops, loops::add_cuts, loops::add_time_tiling, replay::add_replay, add_listed_conflicts];

impl Graph {
    /// The graph of just what `spec` says. [`Graph::new`] also works out how to cut its loops.
    pub(crate) fn expanded(spec: Spec) -> Result<Self> {
        let tables = expand(&spec)?;
        Self::of_tables(spec, tables)
    }
}

/// Where in the nesting an op is being expanded.
#[derive(Clone, Default)]
struct Scope<'a> {
    /// What the names of ops and channels begin with.
    prefix: String,
    /// What the ops' paths begin with. Unlike the prefix, it names alternatives too.
    path: String,
    guard: Guard,
    depth: usize,
    binds: Vec<&'a BTreeMap<String, Access>>,
}

/// What a declared op expanded to.
struct Item {
    enter: Node,
    leave: Node,
    ops: Range<usize>,
}

struct Expander<'a> {
    root: &'a Spec,
    tables: Tables,
    maps: Vec<Arc<Map>>,
    channels: FxHashMap<String, usize>,
    choice_names: FxHashSet<String>,
    /// The parameters of the enclosing graphs, innermost last.
    visible: Vec<(&'a str, usize)>,
}

pub(crate) fn expand(root: &Spec) -> Result<Tables> {
    let mut names = FxHashSet::default();
    for (index, graph) in root.graphs.iter().enumerate() {
        let place = item(&[], "graph", index);
        if !names.insert(&graph.name) {
            return Err(GraphError::at(&place, "name", format!("two graphs are named {:?}; rename one", graph.name)));
        }
        if !graph.conflicts.is_empty() {
            return Err(GraphError::at(&place, "conflict", "list every conflict at the top level".into()));
        }
        if !graph.maps.is_empty() || !graph.cuts.is_empty() || graph.time_tiling.is_some() {
            return Err(GraphError::new(&place, "declare every map and cut at the top level".into()));
        }
        if graph.run_ahead || !graph.swaps.is_empty() {
            return Err(GraphError::new(&place, "declare `run_ahead` and `swaps` at the top level".into()));
        }
        if !graph.graphs.is_empty() {
            return Err(GraphError::at(&place, "graph", "declare every reusable graph at the top level".into()));
        }
    }
    let mut expander = Expander {
        root,
        tables: Tables { fixed_turns: root.fixes_turns(), ..Tables::default() },
        maps: loops::maps(root)?,
        channels: FxHashMap::default(),
        choice_names: FxHashSet::default(),
        visible: Vec::new(),
    };
    expander.whole_graph(root, &[], &Scope::default())?;
    if expander.tables.ops.is_empty() {
        return Err(GraphError::new(&[], format!("graph {:?} has no ops; add one", root.name)));
    }
    PASSES.iter().try_for_each(|pass| pass(root, &mut expander.tables))?;
    Ok(expander.tables)
}

fn add_listed_conflicts(root: &Spec, tables: &mut Tables) -> Result<()> {
    let paths: FxHashMap<&str, usize> = tables.ops.iter().map(|op| op.path.as_str()).zip(0..).collect();
    let (mut conflicts, mut ties) = (Vec::new(), Vec::new());
    for (index, conflict) in root.conflicts.iter().enumerate() {
        let find = |path: &str| {
            paths.get(path).copied().ok_or_else(|| {
                let hint = did_you_mean(path, tables.ops.iter().map(|op| op.path.as_str()));
                let fault = format!("a conflict names op {path:?}, which does not exist{hint}");
                GraphError::new(&item(&[], "conflict", index), fault)
            })
        };
        let (first, second) = (find(&conflict.first)?, find(&conflict.second)?);
        let buffer = conflict.buffer.as_str().into();
        match conflict.steps_later.into() {
            _ if !tables.together(first, second) => {}
            0 => conflicts.push((first, second, buffer)),
            steps => ties.push(Tie { from: first, to: second, steps, cause: Cause::Buffer(buffer) }),
        }
    }
    (tables.conflicts, tables.listed_ties) = (conflicts, ties);
    Ok(())
}

fn item(place: &[Key], list: &'static str, index: usize) -> Vec<Key> {
    [place, &[Key::Field(list), Key::Item(index)]].concat()
}

/// Indexes `ops` by name.
fn by_name<'a>(ops: &'a [OpSpec], place: &[Key], list: &'static str) -> Result<FxHashMap<&'a str, usize>> {
    let mut names = FxHashMap::default();
    for (index, op) in ops.iter().enumerate() {
        let fault = if op.name.is_empty() || op.name.contains('/') {
            format!("{:?} cannot name an {list}: a name is not empty and has no \"/\"", op.name)
        } else if names.insert(op.name.as_str(), index).is_some() {
            format!("two {list}s are named {:?}; rename one", op.name)
        } else {
            continue;
        };
        return Err(GraphError::at(&item(place, list, index), "name", fault));
    }
    Ok(names)
}

impl<'a> Expander<'a> {
    /// Expands a graph that may have parameters and constraints of its own.
    fn whole_graph(&mut self, spec: &'a Spec, place: &[Key], scope: &Scope<'a>) -> Result<Vec<Item>> {
        let outer = self.visible.len();
        for (index, parameter) in spec.parameters.iter().enumerate() {
            self.parameter(parameter, &item(place, "parameter", index), scope)?;
        }
        for (index, text) in spec.constraints.iter().enumerate() {
            let constraint = Constraint::new(text, &self.visible, &self.tables.choices)
                .map_err(|fault| GraphError::new(&item(place, "constraints", index), fault))?;
            self.tables.constraints.push(constraint);
        }
        if !spec.constraints.is_empty() {
            constraints::check_defaults(&self.tables, place)?;
        }
        let items = self.graph(&spec.ops, place, scope)?;
        self.visible.truncate(outer);
        Ok(items)
    }

    fn graph(&mut self, ops: &'a [OpSpec], place: &[Key], scope: &Scope<'a>) -> Result<Vec<Item>> {
        let names = by_name(ops, place, "op")?;
        let mut items = Vec::new();
        for (index, op) in ops.iter().enumerate() {
            items.push(self.op(op, format!("{}{}", scope.prefix, op.name), &item(place, "op", index), scope)?);
        }
        for (index, op) in ops.iter().enumerate() {
            let (place, name) = (item(place, "op", index), format!("{}{}", scope.prefix, op.name));
            let find = |other: &str, key, relation| {
                names.get(other).copied().ok_or_else(|| {
                    let hint = did_you_mean(other, ops.iter().map(|op| op.name.as_str()).filter(|&n| n != op.name));
                    GraphError::at(&place, key, format!("op {name:?} {relation} {other:?}, which does not exist{hint}"))
                })
            };
            let mut earlier =
                op.after.iter().map(|other| find(other, "after", "comes after")).collect::<Result<Vec<_>>>()?;
            earlier.sort_unstable();
            earlier.dedup();
            self.tables
                .links
                .extend(earlier.iter().map(|&other| (items[other].leave, items[index].enter, scope.guard)));
            for post in op.posts(|name| names.contains_key(name)) {
                let post = find(post, "for", "waits for")?;
                self.pair(&ops[post], items[post].ops.clone(), items[index].ops.start, op.channel.is_some())?;
            }
        }
        let first = items.first().map_or(self.tables.ops.len(), |item| item.ops.start);
        if let Some(post) = self.tables.ops[first..].iter().find(|op| op.kind == Kind::Post && op.wait.is_none()) {
            return Err(lacks_wait(&post.name, &post.place));
        }
        Ok(items)
    }

    /// Ties `wait` to a post, or to a choice between posts.
    fn pair(&mut self, declared: &OpSpec, posts: Range<usize>, wait: usize, names_channel: bool) -> Result<()> {
        let ops = &mut self.tables.ops;
        let (name, place) = (ops[wait].name.clone(), ops[wait].place.clone());
        let fault = |cause: &str| {
            Err(GraphError::at(&place, "for", format!("wait {name:?} is for {:?}, {cause}", declared.name)))
        };
        let is_post = |op: &OpSpec| op.kind == Kind::Post;
        if !(is_post(declared) || declared.kind == Kind::Choice && declared.alternatives.iter().all(is_post)) {
            return fault(&format!("which is a {} op; name a post", declared.kind));
        }
        for post in posts {
            match ops[post].wait.replace(wait) {
                Some(other) if other == wait => return fault("which it names twice"),
                Some(other) => {
                    let advice = "remove one wait, or give each a post of its own";
                    return fault(&format!("which {:?} already completes; {advice}", ops[other].name));
                }
                None => ops[wait].posts.push(post),
            }
            if names_channel && ops[wait].channel != ops[post].channel {
                return fault("which is on another channel; a wait need not name one");
            }
            ops[wait].channel = ops[wait].channel.or(ops[post].channel);
        }
        Ok(())
    }

    fn parameter(&mut self, parameter: &'a Parameter, place: &[Key], scope: &Scope) -> Result<()> {
        let name = format!("{}{}", scope.prefix, parameter.name);
        if let Some(fault) = fault_in_values(&parameter.values) {
            return Err(GraphError::at(place, "values", format!("parameter {name:?} {fault}")));
        }
        let declared = Choice::new(ChoiceKind::Declared, name, parameter.values.clone());
        let choice = Choice { is_parameter: true, guard: scope.guard, ..declared };
        let index = self.choice(choice, place)?;
        self.visible.push((&parameter.name, index));
        Ok(())
    }

    fn choice(&mut self, choice: Choice, place: &[Key]) -> Result<usize> {
        if self.tables.choices.len() == MAX_OPS {
            return Err(GraphError::new(
                place,
                format!("the graph passes the limit of {MAX_OPS} choices and parameters"),
            ));
        }
        // Two alternatives of one choice may each hold an inner choice of the same name.
        let exclusive = self
            .tables
            .choices
            .iter()
            .filter(|other| other.name == choice.name)
            .all(|other| self.tables.exclusive(other.guard, choice.guard));
        if !self.choice_names.insert(choice.name.clone()) && !exclusive {
            return Err(GraphError::at(
                place,
                "name",
                format!("two choices or parameters are named {:?}; rename one", choice.name),
            ));
        }
        self.tables.choices.push(choice);
        Ok(self.tables.choices.len() - 1)
    }

    fn op(&mut self, op: &'a OpSpec, name: String, place: &[Key], scope: &Scope<'a>) -> Result<Item> {
        check_keys(op, &name, place)?;
        let first = self.tables.ops.len();
        if !matches!(op.kind, Kind::Choice | Kind::Compound) {
            self.leaf(op, name, place, scope)?;
            return Ok(Item { enter: Node::Op(first), leave: Node::Op(first), ops: first..first + 1 });
        }
        if scope.depth == MAX_NESTING {
            let fault = format!(
                "op {:?} passes the limit of {MAX_NESTING} levels of nesting; does a graph contain itself?",
                op.name
            );
            return Err(GraphError::new(place, fault));
        }
        let group = self.tables.groups.len();
        if group == 2 * MAX_OPS {
            return Err(GraphError::new(place, format!("the graph passes the limit of {group} choices and compounds")));
        }
        self.tables.groups.push((name.clone(), place.to_vec()));
        let (enter, leave) = (Node::Enter(group), Node::Leave(group));
        let inner = Scope { depth: scope.depth + 1, path: format!("{}{}/", scope.path, op.name), ..scope.clone() };
        let members = match op.kind {
            Kind::Choice => self.alternatives(op, name, place, inner)?,
            _ => self.compound(op, &name, place, inner)?.into_iter().map(|item| (item, scope.guard)).collect(),
        };
        // The direct link carries dependencies across a group that turns out empty.
        self.tables.links.push((enter, leave, scope.guard));
        for (member, guard) in members {
            self.tables.links.extend([(enter, member.enter, guard), (member.leave, leave, guard)]);
        }
        Ok(Item { enter, leave, ops: first..self.tables.ops.len() })
    }

    fn alternatives(
        &mut self,
        op: &'a OpSpec,
        name: String,
        place: &[Key],
        mut scope: Scope<'a>,
    ) -> Result<Vec<(Item, Guard)>> {
        by_name(&op.alternatives, place, "alternative")?;
        let values = op.alternatives.iter().map(|alternative| alternative.name.as_str().into()).collect();
        let kind = if op.transfer { ChoiceKind::Transfer } else { ChoiceKind::Declared };
        let choice = Choice { guard: scope.guard, ..Choice::new(kind, &name, values) };
        let choice = self.choice(choice, place)?;
        let mut members = Vec::new();
        for (index, alternative) in op.alternatives.iter().enumerate() {
            let place = item(place, "alternative", index);
            if matches!(alternative.kind, Kind::Wait | Kind::Choice) {
                let fault =
                    format!("an alternative of {name:?} cannot be a {}; put it inside a compound", alternative.kind);
                return Err(GraphError::at(&place, "kind", fault));
            }
            if !alternative.after.is_empty() {
                return Err(GraphError::at(
                    &place,
                    "after",
                    format!("an alternative has no `after`; move it to the choice {name:?}"),
                ));
            }
            scope.guard = Some((choice, index));
            members.push((self.op(alternative, name.clone(), &place, &scope)?, scope.guard));
        }
        Ok(members)
    }

    fn compound(&mut self, op: &'a OpSpec, name: &str, place: &[Key], mut scope: Scope<'a>) -> Result<Vec<Item>> {
        scope.prefix = format!("{name}/");
        scope.binds.push(&op.bind);
        let Some(wanted) = &op.graph else { return self.graph(&op.ops, place, &scope) };
        if !op.ops.is_empty() {
            return Err(GraphError::at(
                place,
                "graph",
                format!("compound {name:?} has both `graph` and ops of its own; keep one"),
            ));
        }
        let graphs = &self.root.graphs;
        let Some(index) = graphs.iter().position(|graph| graph.name == *wanted) else {
            let hint = did_you_mean(wanted, graphs.iter().map(|graph| graph.name.as_str()));
            return Err(GraphError::at(
                place,
                "graph",
                format!("compound {name:?} uses graph {wanted:?}, which does not exist{hint}"),
            ));
        };
        self.whole_graph(&graphs[index], &item(&[], "graph", index), &scope)
    }

    fn leaf(&mut self, op: &OpSpec, name: String, place: &[Key], scope: &Scope) -> Result<()> {
        let index = self.tables.ops.len();
        if index == MAX_OPS {
            return Err(GraphError::new(place, format!("the graph passes the limit of {MAX_OPS} ops")));
        }
        let mut parameters = Vec::new();
        for wanted in &op.parameters {
            let Some(&(_, choice)) = self.visible.iter().rfind(|(known, _)| known == wanted) else {
                let hint = did_you_mean(wanted, self.visible.iter().map(|&(known, _)| known));
                let fault = format!("op {name:?} reads parameter {wanted:?}, which does not exist{hint}");
                return Err(GraphError::at(place, "parameters", fault));
            };
            self.tables.choices[choice].readers.push(index);
            parameters.push(choice);
        }
        let channel = match &op.channel {
            Some(channel) => Some(format!("{}{channel}", scope.prefix)),
            None => (op.kind == Kind::Post).then(|| format!("collective {name}")),
        };
        let channel = channel.map(|channel| {
            *self.channels.entry(channel).or_insert_with_key(|channel| {
                self.tables.channels.push(channel.clone());
                self.tables.channels.len() - 1
            })
        });
        let accesses = self.accesses(op, &name, place, scope)?;
        let place = place.to_vec();
        self.tables.ops.push(Op {
            name,
            path: format!("{}{}", scope.path, op.name),
            kind: op.kind,
            channel,
            wait: None,
            posts: Vec::new(),
            // The ranks agree on whether to end, which is a collective.
            collective: op.collective || op.may_end,
            buffered: op.buffered,
            may_end: op.may_end,
            replayable: op.replayable,
            parameters,
            alternative: scope.guard,
            accesses,
            place,
        });
        Ok(())
    }

    /// An op's reads, writes and accumulations, in the outermost graph's names. Notes its loop, if it has one.
    fn accesses(&mut self, op: &OpSpec, name: &str, place: &[Key], scope: &Scope) -> Result<[Vec<Access>; 3]> {
        if let Some(over) = &op.over {
            let declared = loops::read_loop(op, over, &self.maps, |access| bound(access, scope))
                .map_err(|cause| GraphError::at(place, "over", format!("loop {name:?} {cause}")))?;
            let accesses = declared.accesses();
            self.tables.loops.push(Some(declared));
            return Ok(accesses);
        }
        let lists = [&op.reads, &op.writes, &op.accumulates];
        let keyed = lists.into_iter().zip(["reads", "writes", "accumulates"]);
        let used = keyed.flat_map(|(list, key)| list.iter().map(move |access| (access, key)));
        for (access, key) in
            used.chain(scope.binds.iter().flat_map(|binds| binds.values()).map(|outer| (outer, "name")))
        {
            if let Err(cause) = access.buffer.parse::<Access>()
                && access.buffer.contains('[')
            {
                let fault = format!("op {name:?}: {cause}; only an op with `over` may name indices");
                return Err(GraphError::at(place, key, fault));
            }
        }
        self.tables.loops.push(None);
        Ok(lists.map(|list| list.iter().map(|access| bound(access, scope)).collect()))
    }
}

/// `access` in the outermost graph's names. A region of a bound region counts as all of the latter.
fn bound(access: &Access, scope: &Scope) -> Access {
    scope.binds.iter().rev().fold(access.clone(), |access, binds| match binds.get(&access.buffer) {
        Some(outer) if outer.region.is_empty() => Access { buffer: outer.buffer.clone(), region: access.region },
        Some(outer) => outer.clone(),
        None => access,
    })
}

/// What is wrong with a parameter's values. Schedules name a value by its text, so no two may read the same.
fn fault_in_values(values: &[crate::Value]) -> Option<String> {
    if !(1..=MAX_OPS).contains(&values.len()) {
        return Some(format!("has {} values, but needs 1 to {MAX_OPS}", values.len()));
    }
    let mut seen = FxHashSet::default();
    values.iter().find_map(|value| match value {
        crate::Value::Real(real) if !real.is_finite() => Some(format!("has the value {real}, which is not finite")),
        _ => (!seen.insert(value.to_string())).then(|| format!("has the value {value} twice")),
    })
}
