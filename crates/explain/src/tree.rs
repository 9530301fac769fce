//! A small decision tree on bit columns, grown best split first.
//!
//! Tree crates take dense floats and limit the depth. Here the limit is on leaves, which are the
//! rules that a person has to read, and counting bits keeps thousands of features cheap.

use fixedbitset::FixedBitSet;

use crate::table::Table;

/// For each class, its rows among those to learn from, with what each of them weighs.
pub(crate) type Labels = Vec<Vec<(FixedBitSet, f64)>>;

#[derive(Clone)]
pub(crate) struct Leaf {
    /// Columns, and whether each holds.
    pub conditions: Vec<(usize, bool)>,
    /// All the table's rows that meet them.
    pub rows: FixedBitSet,
    pub class: usize,
    /// The best column to split on, and its gain.
    split: Option<(usize, f64)>,
}

fn entropy(weights: &[f64]) -> f64 {
    let term = |weight: f64| if weight > 1e-9 { weight * weight.ln() } else { 0.0 };
    term(weights.iter().sum()) - weights.iter().map(|&weight| term(weight)).sum::<f64>()
}

impl Leaf {
    fn new(table: &Table, labels: &Labels, conditions: Vec<(usize, bool)>, rows: FixedBitSet) -> Self {
        let own: Labels = labels
            .iter()
            .map(|groups| groups.iter().map(|(members, weight)| (members & &rows, *weight)).collect())
            .collect();
        let weigh = |groups: &[(FixedBitSet, f64)], column: &FixedBitSet| {
            groups.iter().map(|(members, weight)| members.intersection_count(column) as f64 * weight).sum::<f64>()
        };
        let all: Vec<f64> = own.iter().map(|groups| weigh(groups, &rows)).collect();
        let (before, mut split, mut inside, mut outside) = (entropy(&all), None, all.clone(), all.clone());
        for (index, (_, column)) in table.columns.iter().enumerate().take_while(|_| before > 1e-6) {
            for class in 0..all.len() {
                inside[class] = weigh(&own[class], column);
                outside[class] = all[class] - inside[class];
            }
            // Ties go to the earlier feature, which is the plainer.
            let gain = before - entropy(&inside) - entropy(&outside);
            if gain > split.map_or(0.0, |(_, best)| best) + 1e-6 {
                split = Some((index, gain));
            }
        }
        let class = (0..all.len()).rev().max_by(|&a, &b| all[a].total_cmp(&all[b])).unwrap_or(0);
        Self { conditions, rows, class, split }
    }
}

/// The trees on the way from one leaf to `most`, as their leaves, with needless splits undone.
pub(crate) fn grow(table: &Table, labels: &Labels, most: usize) -> Vec<Vec<Leaf>> {
    let mut everything = FixedBitSet::with_capacity(table.rows);
    everything.insert_range(..);
    let mut leaves = vec![Leaf::new(table, labels, Vec::new(), everything)];
    let mut trees = vec![leaves.clone()];
    // Splits that change no verdict are undone, so growth may go on past `most`.
    for _ in 0..3 * most {
        let splits = leaves.iter().enumerate().filter_map(|(index, leaf)| Some((index, leaf.split?)));
        let Some((index, (column, _))) = splits.max_by(|a, b| a.1.1.total_cmp(&b.1.1)) else { break };
        let parent = leaves.swap_remove(index);
        let inside = &parent.rows & &table.columns[column].1;
        for (holds, rows) in [(false, &parent.rows ^ &inside), (true, inside)] {
            leaves.push(Leaf::new(table, labels, [&parent.conditions[..], &[(column, holds)]].concat(), rows));
        }
        trees.push(merge(leaves.clone()));
    }
    trees.retain(|tree| tree.len() <= most);
    trees
}

/// Joins sibling leaves of one class, as long as there are any.
fn merge(mut leaves: Vec<Leaf>) -> Vec<Leaf> {
    let siblings = |a: &Leaf, b: &Leaf| {
        a.class == b.class
            && a.conditions.split_last().map(|parts| parts.1) == b.conditions.split_last().map(|parts| parts.1)
    };
    while let Some((a, b)) =
        (0..leaves.len()).flat_map(|b| (0..b).map(move |a| (a, b))).find(|&(a, b)| siblings(&leaves[a], &leaves[b]))
    {
        let other = leaves.swap_remove(b);
        leaves[a].rows.union_with(&other.rows);
        leaves[a].conditions.pop();
    }
    leaves
}
