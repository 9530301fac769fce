//! One graph for ranks that declared different ones.
//!
//! The union has every rank's ops and every rank's edges. It is made in two steps. First it
//! [absorbs](Spec::absorb) the ops, parameters and explicit edges of each rank. Its ops keep the
//! accesses and the swaps of the first rank alone: a region means something else on each rank, so regions of
//! different ranks must never be compared. Then each rank says which of its own
//! [conflicts](Graph::lacking_conflicts) the union still lacks, and those are listed in it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ahead::ties;
use crate::edges::{conflicts, releaser};
use crate::expand::expand;
use crate::keys::lacks_wait;
use crate::tables::Tables;
use crate::tables::Tie;
use crate::{Cause, Conflict, Graph, GraphError, Kind, OpSpec, Spec};

type Result<T> = std::result::Result<T, GraphError>;

fn contradiction(what: &str, here: impl std::fmt::Display, there: impl std::fmt::Display) -> GraphError {
    GraphError::new(&[], format!("{what} {here}, but on a lower rank it {there}"))
}

/// Adds the items of `more` that `list` lacks.
fn extend_distinct<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}

impl Spec {
    /// Adds what another rank's graph has and this one lacks, apart from accesses.
    ///
    /// # Errors
    /// If the two contradict each other: an op has two kinds or two channels, or a choice or a parameter
    /// has different values. The message speaks from the side of `other`.
    pub fn absorb(&mut self, other: &Self) -> Result<()> {
        for parameter in &other.parameters {
            let Some(own) = self.parameters.iter().find(|own| own.name == parameter.name) else {
                self.parameters.push(parameter.clone());
                continue;
            };
            let [here, there] = [parameter, own].map(|parameter| {
                let values: Vec<_> = parameter.values.iter().map(ToString::to_string).collect();
                format!("has the values {}", values.join(", "))
            });
            if here != there {
                return Err(contradiction(&format!("parameter {:?}", parameter.name), here, there));
            }
        }
        if self.run_ahead != other.run_ahead {
            let [here, there] =
                [other, self].map(|spec| if spec.run_ahead { "runs ahead" } else { "does not run ahead" });
            return Err(contradiction("the step", here, there));
        }
        extend_distinct(&mut self.constraints, &other.constraints);
        self.communicates_in_order |= self.fixes_turns_with(other);
        absorb_ops(&mut self.ops, &other.ops)
    }
}

/// An op that `ops` lacks goes right after the one that it follows in `others`.
fn absorb_ops(ops: &mut Vec<OpSpec>, others: &[OpSpec]) -> Result<()> {
    let mut next = 0;
    for (index, other) in others.iter().enumerate() {
        if others[..index].iter().any(|earlier| earlier.name == other.name) {
            return Err(GraphError::new(&[], format!("two ops are named {:?}; rename one", other.name)));
        }
        let place = ops.iter().position(|op| op.name == other.name);
        match place {
            Some(place) => {
                let is_op = |name: &str| ops.iter().chain(others).any(|op| op.name == name);
                let mut posts = ops[place].posts(is_op);
                let known = posts.len();
                extend_distinct(&mut posts, &other.posts(is_op));
                if posts.len() > known {
                    ops[place].completes = Some(posts.join(", "));
                }
                absorb_op(&mut ops[place], other)?;
            }
            None => ops.insert(next, without_accesses(other.clone())),
        }
        next = place.unwrap_or(next).max(next.saturating_sub(1)) + 1;
    }
    Ok(())
}

fn absorb_op(op: &mut OpSpec, other: &OpSpec) -> Result<()> {
    let name = format!("op {:?}", op.name);
    if op.kind != other.kind {
        return Err(contradiction(&name, format!("is a {} op", other.kind), format!("is a {} op", op.kind)));
    }
    if let (Some(there), Some(here)) = (&op.channel, &other.channel)
        && here != there
    {
        return Err(contradiction(&name, format!("is on channel {here:?}"), format!("is on channel {there:?}")));
    }
    // A rank that did nothing for an alternative that it lacks would leave out the choice's work.
    let [here, there] = [other, op].map(|op| Vec::from_iter(op.alternatives.iter().map(|one| one.name.clone())));
    if here != there {
        let [here, there] = [here, there].map(|names| format!("has the alternatives {}", names.join(", ")));
        return Err(contradiction(&name, here, there));
    }
    op.channel = op.channel.take().or_else(|| other.channel.clone());
    op.collective |= other.collective;
    op.may_end |= other.may_end;
    op.buffered &= other.buffered;
    op.replayable &= other.replayable;
    extend_distinct(&mut op.after, &other.after);
    extend_distinct(&mut op.parameters, &other.parameters);
    for (alternative, other) in op.alternatives.iter_mut().zip(&other.alternatives) {
        absorb_op(alternative, other)?;
    }
    absorb_ops(&mut op.ops, &other.ops)
}

fn without_accesses(mut op: OpSpec) -> OpSpec {
    (op.reads, op.writes, op.accumulates) = (Vec::new(), Vec::new(), Vec::new());
    op.alternatives = op.alternatives.into_iter().map(without_accesses).collect();
    op.ops = op.ops.into_iter().map(without_accesses).collect();
    op
}

/// The conflicts over buffers, enough to give the edges under any choices, and the ties between steps that run ahead.
fn buffer_conflicts(tables: &Tables) -> impl Iterator<Item = Conflict> {
    let all = Vec::from_iter(0..tables.ops.len());
    let within = conflicts(tables, &all, |op| op.alternative.is_none());
    let within = within.into_iter().map(|(from, to, cause)| Tie { from, to, steps: 0, cause });
    let across = if tables.runs_ahead { ties::conflicts(tables, &all) } else { Vec::new() };
    within.chain(across).filter_map(|Tie { from, to, steps, cause }| {
        let Cause::Buffer(buffer) = cause else { return None };
        let [first, second] = [from, to].map(|op| tables.ops[op].path.clone());
        let steps_later = steps.try_into().expect("swaps are limited so that this fits");
        Some(Conflict { first, second, buffer: buffer.to_string(), steps_later })
    })
}

/// What a conflict demands, whatever its buffer.
fn demand(conflict: &Conflict) -> (String, String, u8) {
    (conflict.first.clone(), conflict.second.clone(), conflict.steps_later)
}

/// Gives `ops` the accesses of their namesakes in `own`, and none if they have no namesake.
fn take_accesses(ops: &mut [OpSpec], own: &[OpSpec]) {
    for op in ops {
        let Some(own) = own.iter().find(|own| own.name == op.name) else {
            *op = without_accesses(op.clone());
            continue;
        };
        (op.reads, op.writes, op.accumulates) = (own.reads.clone(), own.writes.clone(), own.accumulates.clone());
        take_accesses(&mut op.alternatives, &own.alternatives);
        take_accesses(&mut op.ops, &own.ops);
    }
}

/// Refuses a post whose wait is only on other ranks, as nothing would complete it on this one.
fn check_waits(ops: &[OpSpec], prefix: &str) -> Result<()> {
    let is_op = |name: &str| ops.iter().any(|op| op.name == name);
    let completed: FxHashSet<&str> = ops.iter().flat_map(|op| op.posts(is_op)).collect();
    for op in ops {
        let name = format!("{prefix}{}", op.name);
        let is_post = std::iter::once(op).chain(&op.alternatives).any(|op| op.kind == Kind::Post);
        if is_post && !completed.contains(op.name.as_str()) {
            return Err(lacks_wait(&name, &[]));
        }
        for compound in std::iter::once(op).chain(&op.alternatives) {
            check_waits(&compound.ops, &format!("{name}/"))?;
        }
    }
    Ok(())
}

impl Graph {
    /// The conflicts between the ops of one rank's graph that this one, which has [absorbed](Spec::absorb)
    /// it, does not order.
    ///
    /// # Errors
    /// If `own` is wrong in a way that other ranks' ops do not mend.
    pub fn lacking_conflicts(&self, own: &Spec) -> Result<Vec<Conflict>> {
        check_waits(&own.ops, "")?;
        // The rank's ops, with its own accesses and in its own order, among the others that they may name.
        let mut view = own.clone();
        view.absorb(self.spec())?;
        let view = expand(&view)?;

        let tables = self.tables();
        let index: FxHashMap<&str, usize> = tables.ops.iter().map(|op| op.path.as_str()).zip(0..).collect();
        let known = self.demands();
        // With alternatives, a path of edges may lead through an op that a schedule leaves out.
        let only_variant = self.choices().iter().all(|choice| choice.is_parameter).then(|| self.all_alternatives());
        let is_ordered = |conflict: &Conflict| {
            let ends = index.get(conflict.first.as_str()).zip(index.get(conflict.second.as_str()));
            let is_implied = only_variant.as_ref().zip(ends).is_some_and(|(dag, (&first, &second))| {
                let from = releaser(tables, first, &Cause::After);
                from == second || dag.precedes(from, second)
            });
            is_implied && conflict.steps_later == 0 || known.contains(&demand(conflict))
        };
        Ok(buffer_conflicts(&view).filter(|conflict| !is_ordered(conflict)).collect())
    }

    /// This graph, which has [absorbed](Spec::absorb) `own`, with that rank's accesses in place of the first
    /// rank's. There is none if the rank declared two conflicting ops in another order than this graph has them.
    pub fn with_accesses_of(&self, own: &Spec) -> Option<Self> {
        let mut view = own.clone();
        view.absorb(self.spec()).ok()?;
        let index: FxHashMap<&str, usize> = self.ops().iter().map(|op| op.path.as_str()).zip(0..).collect();
        let is_forward = |conflict: Conflict| {
            conflict.steps_later > 0 || index.get(conflict.first.as_str()) < index.get(conflict.second.as_str())
        };
        let mut spec = Spec { conflicts: Vec::new(), swaps: own.swaps.clone(), ..self.spec().clone() };
        take_accesses(&mut spec.ops, &own.ops);
        buffer_conflicts(&expand(&view).ok()?).all(is_forward).then(|| Self::new(spec).ok())?
    }

    /// The conflicts that this graph neither shows nor lists, of `own`, which has the same ops with other accesses.
    pub fn conflicts_only_in(&self, own: &Self) -> Vec<Conflict> {
        let known = self.demands();
        buffer_conflicts(own.tables()).filter(|conflict| !known.contains(&demand(conflict))).collect()
    }

    /// What the conflicts that this graph shows or lists demand.
    fn demands(&self) -> FxHashSet<(String, String, u8)> {
        let listed = self.spec().conflicts.iter().cloned();
        buffer_conflicts(self.tables()).chain(listed).map(|conflict| demand(&conflict)).collect()
    }
}
