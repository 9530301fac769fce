//! Which decisions the time depends on most: forward stepwise regression on the features.

use khumbu_core::Graph;

use crate::table::Table;

const MOST: usize = 8;

/// A decision, and what it is worth.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Worth {
    /// The faster way to decide it, as a clause.
    pub decision: String,
    /// The seconds a step that it saves on average, with the other listed decisions held fixed.
    pub seconds: f64,
}

/// The decisions that matter, most valuable first. `seconds` has one time for each row.
pub(crate) fn rank(graph: &Graph, table: &Table, seconds: &[f64]) -> Vec<Worth> {
    let squares = |values: &[f64]| {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        values.iter().map(|value| (value - mean).powi(2)).sum::<f64>()
    };
    let (total, mut left) = (squares(seconds), seconds.to_vec());
    let (mut chosen, mut effects) = (Table { rows: table.rows, columns: Vec::new() }, Vec::new());
    let wrap = |values: &[f64]| values.iter().copied().map(Some).collect::<Vec<_>>();
    while effects.len() < MOST {
        let values = wrap(&left);
        let best = table
            .contrasts(&values)
            .enumerate()
            .map(|(column, contrast)| (column, contrast.1))
            .reduce(|a, b| if b.1 > a.1 { b } else { a });
        // The best of many features explains about 2 ln(features) variances by chance alone.
        let chance = 2.0 * (10.0 * table.columns.len() as f64).ln() * squares(&left) / left.len() as f64;
        let Some((column, _)) = best.filter(|best| best.1 > chance.max(0.004 * total)) else { break };
        chosen.columns.push(table.columns[column].clone());
        effects.push(0.0);
        // Backfitting converges to the least-squares effects.
        for index in (0..effects.len()).rev().cycle().take(20 * effects.len()) {
            let change = chosen.contrasts(&wrap(&left)).nth(index).map_or(0.0, |contrast| contrast.0);
            chosen.columns[index].1.ones().for_each(|row| left[row] -= change);
            effects[index] += change;
        }
    }
    let worth = |((feature, _), effect): (&(crate::features::Feature, _), f64)| Worth {
        decision: feature.clause(graph, effect < 0.0),
        seconds: effect.abs(),
    };
    let mut ranked: Vec<Worth> = chosen.columns.iter().zip(effects).map(worth).collect();
    ranked.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    ranked
}
