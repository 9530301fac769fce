//! Cuts as a graph holds them, and how they become ops and choices.
//!
//! The pieces of loops and their choices are added after all that was declared, so every declared op
//! and choice keeps its index. A piece has a place of its own in the declared order.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::tables::{Guard, Node, Tables};
use crate::{Access, Choice, Graph, GraphError, Key, Kind, MAX_OPS, Op, Value};

/// The first value of a cut's choice, with which each loop runs as it was declared.
const WHOLE: &str = "whole";

/// One decision about some loops. Ops are given by their index in [`Graph::ops`].
///
/// It adds the choice `NAME.cut`, and the parameters `NAME.tile` and `NAME.chain` if they have values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Cut {
    /// The name of its first loop.
    pub name: String,
    /// Its loops, ascending.
    pub loops: Vec<usize>,
    /// The sizes that a tile may have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiles: Vec<Value>,
    /// What the size of a tile counts, such as "row".
    pub step: String,
    /// The values for the most loops that run together in a tile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<usize>,
    /// The ways to run the loops, besides each whole.
    #[serde(rename = "way")]
    pub ways: Vec<Way>,
}

/// One way to cut some loops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Way {
    /// Its name in schedules.
    pub name: String,
    /// The ops that stand for the loops.
    #[serde(rename = "piece")]
    pub pieces: Vec<Piece>,
}

/// Which iterations of its loops a piece does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// All of them.
    Whole,
    /// Those that a later message waits for.
    EarlyRim,
    /// Those that neither need nor feed a message, one loop after another.
    Core,
    /// The same, tile by tile.
    TiledCore,
    /// Those that wait for a message, or for another op.
    LateRim,
}

/// A device op that does part of one or more loops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Piece {
    /// Its name in schedules.
    pub name: String,
    /// Which iterations it does.
    pub part: Part,
    /// The loop whose place it takes in the declared order.
    pub at: usize,
    /// Its loops, ascending.
    pub loops: Vec<usize>,
    /// The share of each loop's iterations that it does, on the first rank.
    pub shares: Vec<f64>,
    /// Those iterations, in words.
    pub over: Vec<String>,
    /// What it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<Access>,
    /// What it writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Access>,
    /// What it adds to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accumulates: Vec<Access>,
}

/// Where a cut is in the tables.
#[derive(Debug)]
pub(crate) struct Placed {
    choice: usize,
    tile: Option<usize>,
    limit: Option<usize>,
    /// For each way, the ops of its pieces.
    ops: Vec<Range<usize>>,
}

/// What a schedule picks for a cut whose loops do not run whole. Each is an index into the cut's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Selection {
    pub cut: usize,
    pub way: usize,
    pub tile: usize,
    pub limit: usize,
}

/// Divides a chain of `loops` evenly into as few groups as have at most `limit` each.
pub(super) fn groups(loops: usize, limit: Option<&usize>) -> impl Iterator<Item = Range<usize>> {
    let count = limit.map_or(1, |&limit| loops.div_ceil(limit));
    (0..count).map(move |group| group * loops / count..(group + 1) * loops / count)
}

/// Refuses a cut that does not fit the `declared` ops, as one in a damaged file might not.
fn check(tables: &Tables, declared: usize, cut: &Cut) -> Result<Guard, &'static str> {
    let guard = cut.loops.first().and_then(|&op| tables.ops.get(op)).ok_or("has no loop")?.alternative;
    let is_free = guard.is_none_or(|(choice, _)| tables.cuts.iter().all(|other| other.choice != choice));
    let is_loop =
        |&op: &usize| op < declared && (tables.ops[op].kind, tables.ops[op].alternative) == (Kind::Device, guard);
    if !is_free || !cut.loops.is_sorted_by(|a, b| a < b) || !cut.loops.iter().all(is_loop) {
        return Err("names ops that are not loops of its own");
    }
    let fits = |piece: &Piece| {
        let counts = [piece.shares.len(), piece.over.len()];
        !piece.loops.is_empty()
            && counts == [piece.loops.len(); 2]
            && piece.loops.iter().chain([&piece.at]).all(|op| cut.loops.contains(op))
    };
    let pieces = || cut.ways.iter().flat_map(|way| &way.pieces);
    if !pieces().all(fits) || cut.limits.contains(&0) {
        return Err("has a piece that does not fit its loops");
    }
    let is_taken =
        |piece: &Piece| piece.part != Part::Whole && tables.ops[..declared].iter().any(|op| op.name == piece.name);
    if pieces().any(is_taken) {
        return Err("has a piece with the name of an op");
    }
    if tables.ops.len() + pieces().count() > MAX_OPS {
        return Err("passes the limit on the number of ops");
    }
    Ok(guard)
}

/// Adds the ops and choices of `cuts` to the tables of a graph's declared ops.
pub(crate) fn add_cuts(tables: &mut Tables, cuts: &[Cut]) -> Result<(), GraphError> {
    let declared = tables.ops.len();
    // For each declared op, the pieces that do some of it, and those that take its place.
    let (mut stand_ins, mut placed_at) = (vec![Vec::new(); declared], vec![Vec::new(); declared]);
    for (index, cut) in cuts.iter().enumerate() {
        let place = [Key::Field("cut"), Key::Item(index)];
        let refuse = |fault: &str| GraphError::new(&place, format!("the cut of {:?} {fault}", cut.name));
        let guard = check(tables, declared, cut).map_err(refuse)?;
        let mut add_choice = |suffix: &str, values: Vec<Value>, is_parameter: bool| {
            let name = format!("{}.{suffix}", cut.name);
            if tables.choices.iter().any(|other| other.name == name && !tables.exclusive(other.guard, guard)) {
                return Err(refuse(&format!("needs the name {name:?}, which is taken")));
            }
            let index = (!values.is_empty()).then_some(tables.choices.len());
            tables.choices.extend(index.map(|_| Choice { name, values, is_parameter, guard, readers: Vec::new() }));
            Ok(index)
        };
        let names = [WHOLE].into_iter().chain(cut.ways.iter().map(|way| way.name.as_str()));
        let choice = add_choice("cut", names.map(Value::from).collect(), false)?.expect("it has a first value");
        let tile = add_choice("tile", cut.tiles.clone(), true)?;
        let limit = add_choice("chain", cut.limits.iter().map(|&limit| limit.into()).collect(), true)?;

        let mut ops = Vec::new();
        for (way, value) in cut.ways.iter().zip(1..) {
            let first = tables.ops.len();
            for piece in &way.pieces {
                let own = [tile, limit.filter(|_| piece.loops.len() > 2)];
                let own = own.into_iter().flatten().filter(|_| piece.part == Part::TiledCore);
                let op = add_piece(tables, piece, &way.name, (choice, value), own);
                piece.loops.iter().for_each(|&whole| stand_ins[whole].push(op));
                placed_at[piece.at].push(op);
            }
            ops.push(first..tables.ops.len());
        }
        cut.loops.iter().for_each(|&op| tables.ops[op].alternative = Some((choice, 0)));
        tables.cuts.push(Placed { choice, tile, limit, ops });
    }

    tables.positions = vec![0; tables.ops.len()];
    let order = placed_at.iter().enumerate().flat_map(|(op, pieces)| pieces.iter().copied().chain([op]));
    order.enumerate().for_each(|(position, op)| tables.positions[op] = position);
    inherit_links(tables, &stand_ins);
    Ok(())
}

/// Adds the op of a piece. It reads its loops' parameters, and `own`.
fn add_piece(
    tables: &mut Tables,
    piece: &Piece,
    way: &str,
    alternative: (usize, usize),
    own: impl Iterator<Item = usize>,
) -> usize {
    let (index, first) = (tables.ops.len(), &tables.ops[piece.loops[0]]);
    let mut parameters: Vec<usize> =
        piece.loops.iter().flat_map(|&op| tables.ops[op].parameters.clone()).chain(own).collect();
    parameters.sort_unstable();
    parameters.dedup();
    parameters.iter().for_each(|&parameter| tables.choices[parameter].readers.push(index));
    let op = Op {
        name: piece.name.clone(),
        path: format!("{}/{way}/{}", first.path, piece.name),
        parameters,
        alternative: Some(alternative),
        accesses: [&piece.reads, &piece.writes, &piece.accumulates].map(Vec::clone),
        ..first.clone()
    };
    tables.ops.push(op);
    index
}

/// Gives each piece the explicit edges of its loops.
fn inherit_links(tables: &mut Tables, stand_ins: &[Vec<usize>]) {
    let all = |node: Node| {
        let pieces = if let Node::Op(op) = node { &stand_ins[op][..] } else { &[] };
        [node].into_iter().chain(pieces.iter().map(|&op| Node::Op(op)))
    };
    let links = std::mem::take(&mut tables.links);
    for (from, to, guard) in links {
        tables.links.extend(all(from).flat_map(|from| all(to).map(move |to| (from, to, guard))));
    }
}

impl Tables {
    /// The alternative of the user's that an op belongs to, leaving aside how its loop is cut.
    pub(crate) fn declared_alternative(&self, op: usize) -> Guard {
        match self.ops[op].alternative {
            Some((choice, _)) if self.cuts.iter().any(|cut| cut.choice == choice) => self.choices[choice].guard,
            own => own,
        }
    }
}

impl Graph {
    /// What an op does, if it is a piece of some loops.
    pub fn piece(&self, op: usize) -> Option<&Piece> {
        let (choice, value) = self.ops()[op].alternative?;
        let cut = self.tables().cuts.iter().position(|cut| cut.choice == choice)?;
        let way = value.checked_sub(1)?;
        self.spec().cuts[cut].ways[way].pieces.get(op - self.tables().cuts[cut].ops[way].start)
    }

    /// Whether a choice or a parameter only says how loops are cut. All its values then give the same result.
    pub fn is_cut(&self, choice: usize) -> bool {
        self.tables().cuts.first().is_some_and(|first| choice >= first.choice)
    }

    /// `base`, with all loops cut alike, in each way that an expert would try. The likeliest come first.
    pub fn likely_cuts(&self, base: &[Option<usize>]) -> Vec<Vec<Option<usize>>> {
        let mut all = Vec::new();
        for (wanted, tile) in super::outline::first_trials() {
            let pick = |choice: usize| {
                let values = &self.choices()[choice].values;
                let position = |name: &&str| values.iter().position(|value| *value == Value::from(*name));
                match self.tables().cuts.iter().find(|cut| cut.choice == choice || cut.tile == Some(choice)) {
                    Some(cut) if cut.choice == choice => wanted.iter().find_map(position).unwrap_or(0),
                    Some(_) => tile.min(values.len() - 1),
                    None => base.get(choice).copied().flatten().unwrap_or(0),
                }
            };
            let choices = self.choose(pick);
            if self.selections(&choices).next().is_some() && !all.contains(&choices) {
                all.push(choices);
            }
        }
        all
    }

    pub(super) fn selections(&self, choices: &[Option<usize>]) -> impl Iterator<Item = Selection> {
        let value = |choice: Option<usize>| choices.get(choice?).copied().flatten();
        self.tables().cuts.iter().enumerate().filter_map(move |(cut, placed)| {
            let way = value(Some(placed.choice))?.checked_sub(1)?;
            Some(Selection { cut, way, tile: value(placed.tile).unwrap_or(0), limit: value(placed.limit).unwrap_or(0) })
        })
    }

    /// The selected pieces, with their ops.
    pub(super) fn pieces(&self, selection: Selection) -> impl Iterator<Item = (usize, &Piece)> {
        let ops = self.tables().cuts[selection.cut].ops[selection.way].clone();
        ops.zip(&self.spec().cuts[selection.cut].ways[selection.way].pieces)
    }

    /// All ops, with each piece in its place among those that were declared.
    pub(super) fn declared_order(&self) -> Vec<usize> {
        let mut ops = Vec::from_iter(0..self.ops().len());
        ops.sort_by_key(|&op| self.tables().positions[op]);
        ops
    }
}
