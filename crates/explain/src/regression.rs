//! Forward stepwise regression of times on a table's columns.

use nalgebra::{DMatrix, DVector};

use crate::table::Table;

/// The most effects that one fit adds.
const MOST_EFFECTS: usize = 8;
/// An effect must explain this share of the variation in the times.
const LEAST_SHARE: f64 = 0.004;
/// Keeps least squares solvable when two effects' columns divide the rows alike.
const RIDGE: f64 = 1e-6;
/// Columns that divide the rows alike differ by this share in what they explain.
const ROUNDING: f64 = 1e-9;
/// The search for a condition looks at this many cells of the table. In a large one, it tries only the plainest columns.
const MOST_CELLS: usize = 3_000_000;

/// The seconds that are added when the feature of a table's column holds.
#[derive(Clone, Copy)]
pub(crate) struct Effect {
    pub column: usize,
    pub seconds: f64,
}

/// Effects, and what they leave unexplained.
pub(crate) struct Fit<'a> {
    table: &'a Table,
    pub effects: Vec<Effect>,
    /// For each row that counts, its time less the effects.
    left: Vec<Option<f64>>,
    /// An effect's column must hold in this many rows, and fail in as many.
    fewest: usize,
}

impl<'a> Fit<'a> {
    /// Fits the `known` columns, and adds those that explain more than chance would. Rows without a time are left out.
    pub fn new(table: &'a Table, times: &[Option<f64>], known: &[Effect], fewest: usize) -> Self {
        let effects = known.iter().map(|effect| Effect { seconds: 0.0, ..*effect }).collect();
        let mut fit = Self { table, effects, left: times.to_vec(), fewest };
        fit.refit();
        while fit.effects.len() < known.len() + MOST_EFFECTS {
            let least = fit.chance(table.columns.len()).max(LEAST_SHARE * squares(times));
            let is_new = |effect: Effect| fit.effects.iter().all(|other| other.column != effect.column);
            let Some((effect, _)) = fit.strongest(&fit.left, least, is_new) else { break };
            fit.effects.push(Effect { seconds: 0.0, ..effect });
            fit.refit();
        }
        fit
    }

    /// Finds the effect that grows most under a condition, and takes that growth out of what is unexplained.
    /// Returns the whole effect under the condition, and the condition's column.
    ///
    /// `ideal` has a value for each column. A condition is that a column has its value, and an effect must favour its own.
    pub fn next_conditional(&mut self, ideal: &[bool]) -> Option<(Effect, usize)> {
        let columns = &self.table.columns;
        let conditions = columns.len().min(MOST_CELLS / (columns.len() * self.table.rows).max(1));
        let is_ideal = |column: usize, row: usize| columns[column].1.contains(row) == ideal[column];
        let favours_ideal = |effect: Effect| (effect.seconds < 0.0) == ideal[effect.column];
        let (mut least, mut found) = (self.chance(conditions * columns.len()), None);
        for condition in 0..conditions {
            let within: Vec<_> =
                self.left.iter().enumerate().map(|(row, time)| time.filter(|_| is_ideal(condition, row))).collect();
            if let Some((growth, explained)) = self.strongest(&within, least, favours_ideal) {
                (least, found) = (explained, Some((growth, condition)));
            }
        }
        let (growth, condition) = found?;
        for (row, time) in self.left.iter_mut().enumerate() {
            if is_ideal(condition, row) && !is_ideal(growth.column, row) {
                *time = time.map(|time| time - growth.seconds.abs());
            }
        }
        let average = self.effects.iter().find(|effect| effect.column == growth.column);
        let seconds = growth.seconds + average.map_or(0.0, |effect| effect.seconds);
        Some((Effect { seconds, ..growth }, condition))
    }

    /// What the best of that many candidates explains by chance alone, which is about 2 ln(candidates) variances.
    fn chance(&self, candidates: usize) -> f64 {
        2.0 * (10.0 * candidates as f64).ln() * squares(&self.left) / self.left.iter().flatten().count() as f64
    }

    /// The wanted effect that explains the most of `times`, if that is more than `least`, and how much it explains.
    /// Ties go to the earlier column, which is the plainer.
    fn strongest(
        &self,
        times: &[Option<f64>],
        mut least: f64,
        is_wanted: impl Fn(Effect) -> bool,
    ) -> Option<(Effect, f64)> {
        let rows = times.iter().flatten().count();
        let is_varied = |column: usize| {
            let holds = self.table.columns[column].1.ones().filter(|&row| times[row].is_some()).count();
            holds.min(rows - holds) >= self.fewest
        };
        let mut strongest = None;
        for (column, (seconds, explained)) in self.table.contrasts(times).enumerate() {
            let effect = Effect { column, seconds };
            if explained > least * (1.0 + ROUNDING) && is_wanted(effect) && is_varied(column) {
                (least, strongest) = (explained, Some((effect, explained)));
            }
        }
        strongest
    }

    /// Moves what the effects' columns explain of the times that are left into the effects, by least squares.
    fn refit(&mut self) {
        let Self { table, effects, left, .. } = self;
        let (rows, times): (Vec<usize>, Vec<f64>) = (0..left.len()).filter_map(|row| Some((row, left[row]?))).unzip();
        let holds = |row: usize, effect: usize| table.columns[effects[effect].column].1.contains(rows[row]);
        let plain = DMatrix::from_fn(rows.len(), effects.len(), |row, effect| f64::from(holds(row, effect)));
        // Columns without their means leave the mean time to none of the effects.
        let means = plain.row_mean();
        let centred = plain.map_with_location(|_, effect, cell| cell - means[effect]);
        let normal = centred.tr_mul(&centred) + DMatrix::from_diagonal_element(effects.len(), effects.len(), RIDGE);
        let factor = normal.cholesky().expect("the ridge keeps the matrix positive definite");
        let changes = factor.solve(&centred.tr_mul(&DVector::from_vec(times)));
        for (&row, explained) in rows.iter().zip(&(plain * &changes)) {
            left[row] = left[row].map(|time| time - explained);
        }
        effects.iter_mut().zip(&changes).for_each(|(effect, change)| effect.seconds += change);
    }
}

/// The sum of the squared distances from the mean.
fn squares(times: &[Option<f64>]) -> f64 {
    let mean = times.iter().flatten().sum::<f64>() / times.iter().flatten().count() as f64;
    times.iter().flatten().map(|time| (time - mean).powi(2)).sum()
}
