//! What a graph can tell of its cuts, and which of them a schedule selects.

use std::ops::Range;

use crate::{Graph, Piece, Value};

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
