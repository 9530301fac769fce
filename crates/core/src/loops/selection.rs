//! What a graph can tell of its cuts, and which of them a schedule selects.

use rustc_hash::FxHashSet;

use crate::{ChoiceKind, Cut, Graph, Issue, Kind, Piece, Schedule, Value};

/// What a schedule picks for a cut whose loops do not run whole. Each is an index into the cut's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Selection {
    pub cut: usize,
    pub way: usize,
    pub tile: usize,
    pub limit: usize,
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
        self.choices().get(choice).is_some_and(|own| own.kind == ChoiceKind::Cut)
    }

    /// How many steps run together under these choices, and in which tiles, unless each runs by itself.
    pub fn time_tiling(&self, choices: &[Option<usize>]) -> Option<(usize, &Value)> {
        let (tiling, choice) = self.spec().time_tiling.as_ref().zip(self.tables().time_tiling)?;
        let [Some(1), Some(count), Some(tile)] = *choices.get(choice..choice + 3)? else { return None };
        Some((tiling.counts[count], &tiling.tiles[tile]))
    }

    /// How many launched steps are held back and run together under these choices. It is 1 if none are.
    pub fn steps_together(&self, choices: &[Option<usize>]) -> usize {
        self.time_tiling(choices).map_or(1, |tiling| tiling.0)
    }

    /// `choices`, with each step running by itself.
    pub fn one_at_a_time(&self, choices: &[Option<usize>]) -> Vec<Option<usize>> {
        self.with_time_tiling(choices, None)
    }

    /// `choices`, with the indices of a count and a tile for time tiling, or with none.
    fn with_time_tiling(&self, choices: &[Option<usize>], tiling: Option<[usize; 2]>) -> Vec<Option<usize>> {
        let mut choices = choices.to_vec();
        if let Some(choice) = self.tables().time_tiling {
            let own = tiling.map_or([Some(0), None, None], |[count, tile]| [1, count, tile].map(Some));
            choices[choice..choice + 3].copy_from_slice(&own);
        }
        choices
    }

    /// `base`, in which each cut is as `pick` says, by the values of its choice, its tile and its limit.
    fn with_cuts(&self, base: &[Option<usize>], pick: impl Fn(&Cut) -> [usize; 3]) -> Vec<Option<usize>> {
        let mut wanted = Vec::from_iter((0..self.choices().len()).map(|choice| base.get(choice).copied().flatten()));
        for (cut, placed) in self.spec().cuts.iter().zip(&self.tables().cuts) {
            for (choice, value) in [Some(placed.choice), placed.tile, placed.limit].into_iter().zip(pick(cut)) {
                choice.into_iter().for_each(|choice| wanted[choice] = Some(value));
            }
        }
        self.one_at_a_time(&self.choose(|choice| wanted[choice].unwrap_or(0)))
    }

    fn guessed(&self, base: &[Option<usize>]) -> Vec<Option<usize>> {
        let choices = self.with_cuts(base, |cut| {
            let limit = |most: usize| cut.limits.iter().rposition(|&limit| limit >= most).unwrap_or(0);
            cut.guess.map_or([0; 3], |guess| [1 + guess.way, guess.tile, limit(guess.limit)])
        });
        self.with_time_tiling(&choices, self.spec().time_tiling.as_ref().and_then(|tiling| tiling.guess))
    }

    /// Whether these choices cut any loop, or run steps together.
    fn cuts_any(&self, choices: &[Option<usize>]) -> bool {
        self.selections(choices).next().is_some() || self.time_tiling(choices).is_some()
    }

    /// The schedule that is likeliest to pay, going by the sizes of the caches and of the data. It has the alternatives and
    /// values of `base`, and the declared order on one stream. There is none if no cut promises a gain.
    pub fn first_guess(&self, base: &[Option<usize>]) -> Option<Schedule> {
        let choices = Some(self.guessed(base)).filter(|choices| self.cuts_any(choices))?;
        let issue = |&op: &usize| Issue { op, stream: (self.ops()[op].kind == Kind::Device).then_some(0) };
        let order = Vec::from_iter(self.dag(&choices).ops().iter().map(issue));
        Some(self.place(choices, &order).canonical())
    }

    /// `base`, with its loops cut in each way that an expert would try. The likeliest come first.
    pub fn likely_cuts(&self, base: &[Option<usize>]) -> Vec<Vec<Option<usize>>> {
        let guessed = self.guessed(base);
        let mut all = vec![guessed.clone()];
        if let Some(tiling) = &self.spec().time_tiling {
            let [count, tile] = tiling.guess.unwrap_or_default();
            let near = (0..tiling.tiles.len()).map(|tile| [count, tile]).take(tiling.guess.map_or(1, |_| usize::MAX));
            let counts = [count + 1, count.wrapping_sub(1)].into_iter().filter(|&count| count < tiling.counts.len());
            let tilings = counts.map(|count| [count, tile]).chain(near);
            all.extend(tilings.map(|tiling| self.with_time_tiling(&guessed, Some(tiling))));
        }
        for (wanted, later) in super::outline::first_trials() {
            all.push(self.with_cuts(base, |cut| {
                let way = wanted.iter().find_map(|name| cut.ways.iter().position(|way| way.name == *name));
                let first = cut.guess.map_or(0, |guess| guess.tile);
                let tiles = [first].into_iter().chain((0..cut.tiles.len()).filter(|&tile| tile != first));
                [way.map_or(0, |way| way + 1), tiles.take(later.saturating_add(1)).last().unwrap_or(0), 0]
            }));
        }
        let mut seen = FxHashSet::default();
        all.retain(|choices| self.cuts_any(choices) && seen.insert(choices.clone()));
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
