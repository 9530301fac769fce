//! Kernels for y = A·x: compressed rows, and sliced ELLPACK.

use std::ops::Range;

use khumbu::teams::Atomic;

use super::Matrix;
use super::lanes::{Column, LANES, Lanes};
use crate::threading::Spread;

/// Rows are sorted by length within windows of this many, which keeps the writes to y in cache.
const WINDOW: usize = 1024;
/// The rows in a work item of a team.
const ITEM: usize = 256;

fn dot(row: impl Iterator<Item = (u32, f64)>, x: &[f64]) -> f64 {
    // SAFETY: a matrix's columns are within its size, and each kernel checks x against that.
    row.fold(0.0, |sum, (column, value)| sum + value * unsafe { x.get_unchecked(column as usize) })
}

pub(super) fn csr(matrix: &Matrix, x: &[f64], y: &mut [f64], spread: Spread) {
    assert_eq!((y.len(), x.len()), (matrix.rows(), matrix.columns()));
    let y = Atomic::slice(y);
    spread.blocks(y.len(), ITEM, |rows| rows.for_each(|row| y[row].set(dot(matrix.row(row), x))));
}

/// A copy on huge pages.
fn on_huge_pages<T: Copy>(items: &[T]) -> Vec<T> {
    let mut copy: Vec<T> = Vec::with_capacity(items.len());
    crate::ask_for_huge_pages(&mut copy);
    copy.extend_from_slice(items);
    copy
}

/// Some columns of a matrix, in slices of eight rows that are padded to one length with zeros.
struct Tile<C> {
    columns: Range<usize>,
    /// For each slice: its rows, and where its entries start. One more marks the end.
    rows: Vec<[u32; LANES]>,
    starts: Vec<usize>,
    indices: Vec<[C; LANES]>,
    values: Vec<[f64; LANES]>,
    /// The rows that would pad a slice too much or do not fill one, and their entries.
    rest: (Vec<u32>, Matrix),
}

impl<C: Column> Tile<C> {
    /// Empty rows are kept only in the `first` tile, which is the one that sets y.
    fn new(matrix: &Matrix, columns: Range<usize>, first: bool) -> Self {
        let rest = (Vec::new(), Matrix::with_columns(columns.len()));
        let mut tile =
            Self { columns, rows: Vec::new(), starts: vec![0], indices: Vec::new(), values: Vec::new(), rest };
        let length = |row: u32| matrix.row(row as usize).len();
        for window in (0..matrix.rows()).step_by(WINDOW) {
            let mut rows: Vec<u32> = (window as u32..matrix.rows().min(window + WINDOW) as u32)
                .filter(|&row| first || length(row) > 0)
                .collect();
            rows.sort_by_key(|&row| std::cmp::Reverse(length(row)));
            let mut rows = &rows[..];
            while let [longest, others @ ..] = rows {
                let worthwhile = |slice: &&[u32; LANES]| {
                    LANES * length(*longest) <= 2 * slice.map(length).iter().sum::<usize>() + 4 * LANES
                };
                match rows.first_chunk().filter(worthwhile) {
                    Some(&slice) => {
                        tile.push(matrix, slice);
                        rows = &rows[LANES..];
                    }
                    None => {
                        tile.rest.0.push(*longest);
                        tile.rest.1.push_row(matrix.row(*longest as usize));
                        rows = others;
                    }
                }
            }
        }
        Self { indices: on_huge_pages(&tile.indices), values: on_huge_pages(&tile.values), ..tile }
    }

    fn push(&mut self, matrix: &Matrix, slice: [u32; LANES]) {
        let (mut rows, mut columns) = (slice.map(|row| matrix.row(row as usize)), [C::default(); LANES]);
        for _ in 0..rows[0].len() {
            let entries = rows.each_mut().map(Iterator::next);
            // Padding repeats the lane's last column, which is in cache.
            for (column, entry) in columns.iter_mut().zip(entries) {
                *column = entry
                    .map_or(*column, |entry| C::try_from(entry.0).ok().expect("a tile is within its indices' reach"));
            }
            self.indices.push(columns);
            self.values.push(entries.map(|entry| entry.map_or(0.0, |entry| entry.1)));
        }
        self.rows.push(slice);
        self.starts.push(self.values.len());
    }

    fn multiply<L: Lanes, const ADD: bool>(&self, x: &[f64], y: &[Atomic<f64>], spread: Spread) {
        let x = &x[self.columns.clone()];
        let store = move |row: u32, sum: f64| {
            // SAFETY: the rows are the matrix's, against which y was checked.
            let y = unsafe { y.get_unchecked(row as usize) };
            y.set(if ADD { y.get() + sum } else { sum });
        };
        spread.blocks(self.rows.len(), ITEM / LANES, |slices| {
            let (starts, indices, values) = (&self.starts[slices.start..], &self.indices[..], &self.values[..]);
            let rows = &self.rows[slices];
            // SAFETY: the indices are within the tile's columns, and the caller checked the CPU.
            unsafe { L::slices(rows, starts, indices, values, x, store) };
        });
        let (rows, rest) = &self.rest;
        let spread = Spread { schedule: spread.schedule.filter(|_| rest.entries() > 16 * WINDOW), ..spread };
        spread.blocks(rows.len(), spread.team_size, |block| {
            block.for_each(|index| store(rows[index], dot(rest.row(index), x)))
        });
    }
}

/// Sliced ELLPACK with rows sorted by length (Kreutzer et al., *A unified sparse matrix data format
/// for efficient general sparse matrix-vector multiplication*, 2014). A matrix with more columns
/// than `C` can number is cut into tiles, each of which also keeps its part of x in cache.
pub(super) struct Sliced<C> {
    rows: usize,
    tiles: Vec<Tile<C>>,
}

impl<C: Column> Sliced<C> {
    pub fn new(matrix: &Matrix) -> Self {
        let count = matrix.columns().div_ceil(C::REACH).max(1);
        let tile = |index: usize| {
            let columns = matrix.columns() * index / count..matrix.columns() * (index + 1) / count;
            if count == 1 {
                Tile::new(matrix, columns, true)
            } else {
                Tile::new(&matrix.tile(columns.clone()), columns, index == 0)
            }
        };
        Self { rows: matrix.rows(), tiles: (0..count).map(tile).collect() }
    }

    pub fn multiply<L: Lanes>(&self, x: &[f64], y: &mut [f64], spread: Spread) {
        assert!(y.len() == self.rows && L::available());
        let y = Atomic::slice(y);
        self.tiles[0].multiply::<L, false>(x, y, spread);
        self.tiles[1..].iter().for_each(|tile| tile.multiply::<L, true>(x, y, spread));
    }
}
