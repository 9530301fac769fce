//! Features by schedules, as bits.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashSet;

use crate::features::{Facts, Feature};

/// For each feature, the rows in which it holds.
pub(crate) struct Table {
    pub rows: usize,
    pub columns: Vec<(Feature, FixedBitSet)>,
}

impl Table {
    /// Leaves out features that never vary, and those that divide the rows as an earlier one does.
    pub fn new(features: &[Feature], facts: &[&Facts]) -> Self {
        const WORD: usize = usize::BITS as usize;
        let mut words = vec![vec![0; facts.len().div_ceil(WORD)]; features.len()];
        for (word, facts) in facts.chunks(WORD).enumerate() {
            for (column, feature) in words.iter_mut().zip(features) {
                column[word] =
                    facts.iter().enumerate().map(|(bit, facts)| usize::from(feature.holds(facts)) << bit).sum();
            }
        }
        let mut seen = FxHashSet::from_iter([FixedBitSet::with_capacity(facts.len())]);
        let new = |(_, column): &(Feature, FixedBitSet)| {
            let mut division = column.clone();
            if division.contains(0) {
                division.toggle_range(..);
            }
            seen.insert(division)
        };
        let columns = words.into_iter().map(|words| FixedBitSet::with_capacity_and_blocks(facts.len(), words));
        Self { rows: facts.len(), columns: features.iter().copied().zip(columns).filter(new).collect() }
    }

    /// For each column: how far apart the mean values are where it holds and where not, and how
    /// much of the values' sum of squares that explains. Rows with no value are left out.
    pub fn contrasts(&self, values: &[Option<f64>]) -> impl Iterator<Item = (f64, f64)> {
        let mut present = FixedBitSet::with_capacity(self.rows);
        present.extend((0..self.rows).filter(|&row| values[row].is_some()));
        let count = present.count_ones(..) as f64;
        let mean = values.iter().flatten().sum::<f64>() / count;
        let centred: Vec<f64> = values.iter().map(|value| value.map_or(0.0, |value| value - mean)).collect();
        self.columns.iter().map(move |(_, column)| {
            let (holds, sum) =
                (column.intersection_count(&present) as f64, column.ones().map(|row| centred[row]).sum::<f64>());
            let spread = holds * (count - holds) / count;
            if spread > 0.0 { (sum / spread, sum * sum / spread) } else { (0.0, 0.0) }
        })
    }
}
