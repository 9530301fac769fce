//! Which parts of a graph are instances of the same thing, and so can share what is learnt.
//!
//! Two compounds are *twins* if they hold ops of the same names and kinds, in the same order. That
//! covers a graph that is used twice, and a compound that a loop in the user's code declares again
//! and again. Ops, choices and channels at the same place in twins are *kin*.

use std::collections::BTreeMap;
use std::ops::Range;

use khumbu_core::Graph;
use rustc_hash::{FxHashMap, FxHashSet};

/// The kinship in one graph.
#[derive(Clone, Debug)]
pub(crate) struct Kin {
    /// For each op, the first of its kin.
    pub ops: Vec<usize>,
    /// For each choice or parameter, the first of its kin.
    pub choices: Vec<usize>,
    /// Each set of twins, as the ops of each. Outer compounds come before those inside them.
    pub twins: Vec<Vec<Range<usize>>>,
}

/// The path of each compound, ending in a slash, with its ops.
fn compounds(graph: &Graph) -> Vec<(&str, Range<usize>)> {
    let mut compounds: BTreeMap<&str, Range<usize>> = BTreeMap::new();
    for (index, op) in graph.ops().iter().enumerate() {
        for (slash, _) in op.name.match_indices('/') {
            compounds.entry(&op.name[..=slash]).or_insert(index..index).end = index + 1;
        }
    }
    // The ops of a choice's alternatives bear its name, but are no instance of anything.
    let choices: FxHashSet<&str> = graph.choices().iter().map(|choice| choice.name.as_str()).collect();
    let mut compounds: Vec<_> =
        compounds.into_iter().filter(|(path, _)| !choices.contains(path.trim_end_matches('/'))).collect();
    compounds.sort_by_key(|(path, ops)| (path.matches('/').count(), ops.start));
    compounds
}

/// Makes each item point at the first of its kin, where it pointed at any earlier one.
fn resolve(first: &mut [usize]) {
    for item in 0..first.len() {
        first[item] = first[first[item]];
    }
}

impl Kin {
    pub fn new(graph: &Graph) -> Self {
        let (ops, choices) = (graph.ops(), graph.choices());
        let mut kin = Self { ops: (0..ops.len()).collect(), choices: (0..choices.len()).collect(), twins: Vec::new() };
        let named: FxHashMap<&str, usize> =
            choices.iter().enumerate().map(|(index, choice)| (choice.name.as_str(), index)).collect();
        let mut firsts = FxHashMap::default();
        for (path, range) in compounds(graph) {
            let contents: Vec<_> = ops[range.clone()].iter().map(|op| (op.name.strip_prefix(path), op.kind)).collect();
            let (first_path, set) = *firsts.entry(contents).or_insert((path, kin.twins.len()));
            if set == kin.twins.len() {
                kin.twins.push(Vec::new());
            }
            kin.twins[set].push(range.clone());
            for (op, first) in range.zip(kin.twins[set][0].clone()) {
                kin.ops[op] = kin.ops[op].min(first);
            }
            for (index, choice) in choices.iter().enumerate() {
                let Some(name) = choice.name.strip_prefix(path).filter(|_| path != first_path) else { continue };
                if let Some(&first) = named.get(format!("{first_path}{name}").as_str())
                    && (&choices[first].values, choices[first].is_parameter) == (&choice.values, choice.is_parameter)
                {
                    kin.choices[index] = kin.choices[index].min(first);
                }
            }
        }
        kin.twins.retain(|set| set.len() > 1);
        resolve(&mut kin.ops);
        resolve(&mut kin.choices);
        kin
    }

    /// The outermost set of twins that holds an op, and the ops of its own compound in that set.
    pub fn instance(&self, op: usize) -> Option<(&[Range<usize>], &Range<usize>)> {
        self.twins.iter().find_map(|set| Some((set.as_slice(), set.iter().find(|ops| ops.contains(&op))?)))
    }

    /// A choice and all its kin.
    pub fn siblings(&self, choice: usize) -> impl Iterator<Item = usize> {
        (0..self.choices.len()).filter(move |&other| self.choices[other] == self.choices[choice])
    }
}
