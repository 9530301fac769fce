//! Sparse matrices in compressed rows.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// A sparse matrix. Each row's columns are distinct and ascending.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub(super) columns: usize,
    pub(super) starts: Vec<usize>,
    pub(super) indices: Vec<u32>,
    pub(super) values: Vec<f64>,
}

impl Matrix {
    pub(super) fn with_columns(columns: usize) -> Self {
        Self { columns, starts: vec![0], indices: Vec::new(), values: Vec::new() }
    }

    pub(super) fn push_row(&mut self, entries: impl Iterator<Item = (u32, f64)>) {
        for (column, value) in entries {
            self.indices.push(column);
            self.values.push(value);
        }
        self.starts.push(self.indices.len());
    }

    /// From (row, column, value) entries within the size, in any order. Duplicates are summed.
    pub(super) fn from_entries(rows: usize, columns: usize, mut entries: Vec<(u32, u32, f64)>) -> Self {
        entries.sort_unstable_by_key(|&(row, column, _)| u64::from(row) << 32 | u64::from(column));
        let (mut matrix, mut rest) = (Self::with_columns(columns), &entries[..]);
        for row in 0..rows {
            let own =
                rest.split_off(..rest.iter().take_while(|entry| entry.0 as usize == row).count()).unwrap_or_default();
            matrix.push_row(
                own.chunk_by(|a, b| a.1 == b.1).map(|same| (same[0].1, same.iter().map(|entry| entry.2).sum())),
            );
        }
        matrix
    }

    /// A square matrix with about ten entries a row, at random within `rows ÷ ranks` of the diagonal.
    /// The same arguments always give the same matrix.
    ///
    /// # Panics
    /// If `rows` is 0 or does not fit 32 bits.
    pub fn band(rows: usize, ranks: usize) -> Self {
        assert!((1..=u32::MAX as usize).contains(&rows), "a band matrix has 1 to 2^32 − 1 rows");
        let (reach, mut rng) = (rows / ranks.max(1), SmallRng::seed_from_u64(0));
        let mut lengths = vec![0; rows];
        (0..10 * rows).for_each(|_| lengths[rng.random_range(0..rows)] += 1);
        let mut matrix = Self::with_columns(rows);
        for (row, length) in lengths.into_iter().enumerate() {
            let band = row.saturating_sub(reach)..rows.min(row + reach + 1);
            let mut columns = rand::seq::index::sample(&mut rng, band.len(), band.len().min(length)).into_vec();
            columns.sort_unstable();
            matrix.push_row(
                columns.into_iter().map(|column| ((band.start + column) as u32, rng.random_range(-1.0..1.0))),
            );
        }
        matrix
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// How many columns it has.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// How many entries it stores.
    pub fn entries(&self) -> usize {
        self.values.len()
    }

    /// A row's columns and values.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (u32, f64)> + Clone {
        let span = self.starts[row]..self.starts[row + 1];
        self.indices[span.clone()].iter().copied().zip(self.values[span].iter().copied())
    }

    /// The entries in `columns`, renumbered from its start.
    pub(super) fn tile(&self, columns: Range<usize>) -> Self {
        let mut tile = Self::with_columns(columns.len());
        for row in 0..self.rows() {
            tile.push_row(
                self.row(row)
                    .filter(|entry| columns.contains(&(entry.0 as usize)))
                    .map(|(column, value)| (column - columns.start as u32, value)),
            );
        }
        tile
    }

    /// A hash of the contents that stays the same between releases.
    pub fn digest(&self) -> u64 {
        let words =
            self.starts.iter().map(|&start| start as u64).chain(self.indices.iter().map(|&column| column.into()));
        let words = words.chain(self.values.iter().map(|value| value.to_bits())).chain([self.columns as u64]);
        words.fold(0xcbf2_9ce4_8422_2325, |hash, word| (hash ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29))
    }
}
