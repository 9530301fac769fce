//! Splitting times into classes.
//!
//! A group of sorted log times is cut where that best separates its two sides (Otsu's method), and
//! the cut then moves to the widest jump nearby. A cut stands if it explains a good share of all the
//! variation or lies in an unmistakable jump, and if within the group the time depends on the
//! schedule. That last test is at the 1% level, and holds for noise of any shape: under pure noise,
//! times could be dealt to schedules in any order.

use std::ops::Range;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use statrs::distribution::{ContinuousCDF, Normal};

use crate::table::Table;

/// The share of the total variance that a cut must explain, unless it lies in a clear jump.
const SHARE: f64 = 0.05;
/// A clear jump spans this share of its group's range.
const JUMP: f64 = 0.35;
const MOST_CLASSES: usize = 8;
/// Each of the two tests gets half of the 1% level.
const LEVEL: f64 = 0.005;

struct Sorted<'a> {
    /// Log times, ascending, with the extreme 1% at each end pulled in.
    logs: Vec<f64>,
    sums: Vec<f64>,
    /// The table's row for each.
    rows: Vec<usize>,
    table: &'a Table,
    /// How many features were considered, which may be more than the table kept.
    considered: usize,
}

/// The times at which one class ends and the next begins, ascending. `seconds` has one for each row.
pub(crate) fn boundaries(seconds: &[f64], table: &Table, considered: usize) -> Vec<f64> {
    let mut rows: Vec<usize> = (0..seconds.len()).collect();
    rows.sort_by(|&a, &b| seconds[a].total_cmp(&seconds[b]));
    let (count, log) = (rows.len(), |place: usize| seconds[rows[place]].ln());
    let logs: Vec<f64> =
        (0..count).map(|place| log(place.clamp(count / 100, count - 1 - count / 100)) - log(count / 2)).collect();
    let sums = [0.0].iter().chain(&logs).scan(0.0, |sum, log| Some(*sum + log).inspect(|next| *sum = *next)).collect();
    let sorted = Sorted { logs, sums, rows: rows.clone(), table, considered };
    let total: f64 = sorted.logs.iter().map(|log| (log - sorted.mean(0..count)).powi(2)).sum();

    let (mut edges, mut open) = (vec![0, count], std::collections::VecDeque::from([(0, count)]));
    while let Some((start, end)) = open.pop_front().filter(|_| edges.len() <= MOST_CLASSES) {
        let Some((cut, gain)) = sorted.best_cut(start..end) else { continue };
        let (gap, range) = (sorted.gap(sorted.snap(start..end, cut)), sorted.logs[end - 1] - sorted.logs[start]);
        let clear = gap > JUMP * range && (cut - start).min(end - cut) >= 5;
        if (gain >= SHARE * total || clear) && sorted.depends_on_schedule(start..end) {
            edges.insert(edges.partition_point(|&edge| edge < cut), cut);
            open.extend([(start, cut), (cut, end)]);
        }
    }
    // An early cut was placed before its neighbours existed.
    for last in [false, false, true] {
        for index in 1..edges.len() - 1 {
            let group = edges[index - 1]..edges[index + 1];
            let cut = sorted.best_cut(group.clone()).map_or(edges[index], |best| best.0);
            edges[index] = if last { sorted.snap(group, cut) } else { cut };
        }
    }
    edges[1..edges.len() - 1].iter().map(|&cut| (0.5 * (log(cut - 1) + log(cut))).exp()).collect()
}

impl Sorted<'_> {
    fn mean(&self, group: Range<usize>) -> f64 {
        (self.sums[group.end] - self.sums[group.start]) / group.len() as f64
    }

    fn gap(&self, cut: usize) -> f64 {
        self.logs[cut] - self.logs[cut - 1]
    }

    /// The cuts that leave a class's worth on both sides, and do not part equal times.
    fn cuts(&self, group: Range<usize>) -> impl Iterator<Item = usize> {
        let least = 3.max(self.logs.len() / 100);
        (group.start + least..(group.end + 1).saturating_sub(least)).filter(|&cut| self.gap(cut) > 0.0)
    }

    /// The cut that explains most variance, and how much.
    fn best_cut(&self, group: Range<usize>) -> Option<(usize, f64)> {
        let gain = |cut: usize| {
            let (low, high) = (group.start..cut, cut..group.end);
            (cut, (low.len() * high.len()) as f64 / group.len() as f64 * (self.mean(high) - self.mean(low)).powi(2))
        };
        self.cuts(group.clone()).map(gain).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The widest jump near `cut`. Jumps count for less the nearer they are to either side's mean.
    fn snap(&self, group: Range<usize>, cut: usize) -> usize {
        let (low, high) = (self.mean(group.start..cut), self.mean(cut..group.end));
        let score = |cut: usize| {
            let along = (0.5 * (self.logs[cut - 1] + self.logs[cut]) - low) / (high - low);
            self.gap(cut) * (0.5 - (along - 0.5).abs()).max(0.0).powi(2)
        };
        self.cuts(group).max_by(|&a, &b| score(a).total_cmp(&score(b))).unwrap_or(cut)
    }

    fn depends_on_schedule(&self, group: Range<usize>) -> bool {
        // Equal times share a rank, so that their order in the journal says nothing.
        let logs = &self.logs[group.clone()];
        let rank = |log: f64| {
            0.5 * (logs.partition_point(|&other| other < log) + logs.partition_point(|&other| other <= log)) as f64
        };
        let ranks: Vec<f64> = logs.iter().map(|&log| rank(log) - 0.5 * logs.len() as f64).collect();
        self.some_feature_matters(&self.rows[group.clone()], &ranks) || self.neighbours_agree(&self.rows[group], &ranks)
    }

    /// Wilcoxon's rank-sum test for each feature, with Bonferroni's correction.
    fn some_feature_matters(&self, rows: &[usize], ranks: &[f64]) -> bool {
        let mut values = vec![None; self.table.rows];
        rows.iter().zip(ranks).for_each(|(&row, &rank)| values[row] = Some(rank));
        let variance = ranks.iter().map(|rank| rank * rank).sum::<f64>() / (ranks.len() - 1) as f64;
        let needed = Normal::standard().inverse_cdf(LEVEL / (2 * self.considered.max(1)) as f64).powi(2);
        self.table.contrasts(&values).any(|(_, explained)| explained > needed * variance)
    }

    /// A permutation test of whether schedules with nearly the same features have similar times.
    /// It finds combinations of features of which none matters alone.
    fn neighbours_agree(&self, rows: &[usize], ranks: &[f64]) -> bool {
        const SHUFFLES: usize = 2000;
        const NEIGHBOURS: usize = 4;
        // Columns that were kept for their link to the times would bias the test.
        if self.considered > self.table.columns.len() {
            return false;
        }
        let mut sample: Vec<(usize, f64)> =
            rows.iter().copied().zip(ranks.iter().copied()).step_by(rows.len().div_ceil(300)).collect();
        sample.sort_by_key(|&(row, _)| row);
        let features = |row: usize| {
            (0..self.table.columns.len()).filter(|&column| self.table.columns[column].1.contains(row)).collect()
        };
        let features: Vec<fixedbitset::FixedBitSet> = sample.iter().map(|&(row, _)| features(row)).collect();
        let nearest = |own: usize| {
            let mut others: Vec<usize> = (0..sample.len()).filter(|&other| other != own).collect();
            others.sort_by_cached_key(|&other| features[own].symmetric_difference_count(&features[other]));
            others.into_iter().take(NEIGHBOURS).map(move |other| (own, other))
        };
        let pairs: Vec<_> = (0..sample.len()).flat_map(nearest).collect();
        let discord =
            |sample: &[(usize, f64)]| pairs.iter().map(|&(a, b)| (sample[a].1 - sample[b].1).powi(2)).sum::<f64>();
        let (observed, mut rng) = (discord(&sample), SmallRng::seed_from_u64(0));
        let as_low = |_: &usize| {
            sample.shuffle(&mut rng);
            discord(&sample) <= observed
        };
        (0..SHUFFLES).filter(as_low).nth((LEVEL * SHUFFLES as f64) as usize - 1).is_none()
    }
}
