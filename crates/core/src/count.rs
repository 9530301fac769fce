//! How many orders a space has.
//!
//! For one set of choices it is the number of topological orders, times the number of ways to
//! split the device ops among unnamed streams. Topological orders are counted over sets of
//! ops while those are few enough. Otherwise they are estimated by the mean product of the
//! branching along random playouts (Knuth, *Estimating the efficiency of backtrack programs*, 1975).

use num_bigint::BigUint;
use num_traits::{One, Zero};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustc_hash::FxHashMap;

use crate::{Dag, Graph, Kind, Process, Space};

/// The sets of ops that one variant may visit: above the 2^20 of 20 ops.
const SETS: usize = 1_200_000;
/// The work, in sets visited and ops built, that all variants together may take.
const WORK: usize = 40_000_000;

/// The size of a [`Space`], not counting the placement of syncs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Orders {
    /// The number of orders, in decimal.
    pub count: String,
    /// False if the count is an estimate, rounded to two digits.
    pub exact: bool,
}

impl Space {
    /// Counts the schedules without their syncs and priorities, up to renaming of streams, over all choices
    /// that meet the constraints.
    pub fn orders(&self) -> Orders {
        let exact = self.count(&mut vec![None; self.graph().choices().len()], &mut { WORK });
        Orders { exact: exact.is_some(), count: exact.map_or_else(|| self.estimate(), |count| count.to_string()) }
    }

    fn count(&self, made: &mut Vec<Option<usize>>, work: &mut usize) -> Option<BigUint> {
        let graph = self.graph();
        let (mut factor, before) = (BigUint::one(), made.clone());
        let total = loop {
            // Parameters are chosen last, and change no edge.
            let Some(choice) = graph.open_choice(made).filter(|&choice| !graph.choices()[choice].is_parameter) else {
                factor *= self.combinations(made, work)?;
                *work = work.checked_sub(100 * graph.ops().len())?;
                let dag = graph.dag(made);
                break topological_orders(&dag, work)? * partitions(devices(graph, &dag), self.streams());
            };
            let values = self.values(choice);
            if interchangeable(graph, choice) {
                made[choice] = Some(0);
                factor *= values.len();
                continue;
            }
            let each = |value| {
                made[choice] = Some(value);
                self.count(made, work)
            };
            break values.iter().copied().map(each).sum::<Option<BigUint>>()?;
        };
        *made = before;
        Some(total * factor)
    }

    fn estimate(&self) -> String {
        let graph = self.graph();
        let mut rng = SmallRng::seed_from_u64(0);
        let (variants, playouts) = (if graph.choices().is_empty() { 1 } else { 40 }, 2_000_000 / graph.ops().len());
        let mut logs = Vec::new();
        for _ in 0..variants {
            let mut log = 0.0;
            let made = self.choose(|_, values| {
                log += (values.len() as f64).log10();
                values[rng.random_range(0..values.len())]
            });
            let dag = graph.dag(&made);
            let digits = partitions(devices(graph, &dag), self.streams()).to_string();
            log += digits.len() as f64 + format!("0.{digits}").parse::<f64>().expect("decimal digits").log10();
            let count = (playouts / variants / (1 + dag.edges().len() / graph.ops().len())).max(1);
            logs.extend((0..count).map(|_| log + playout(graph, &dag, &mut rng)));
        }
        let top = logs.iter().copied().fold(0.0, f64::max);
        let log = top + (logs.iter().map(|log| 10f64.powf(log - top)).sum::<f64>() / logs.len() as f64).log10();
        let zeros = (log.floor() - 1.0).max(0.0);
        format!("{:.0}{}", 10f64.powf(log - zeros), "0".repeat(zeros as usize))
    }
}

/// Whether a choice's alternatives are single ops that all give the same edges.
fn interchangeable(graph: &Graph, choice: usize) -> bool {
    let ops: Vec<_> = graph.ops().iter().filter(|op| op.alternative.is_some_and(|(of, _)| of == choice)).collect();
    let choice = &graph.choices()[choice];
    ops.len() == choice.values.len()
        && graph.spec().conflicts.is_empty()
        && graph.late_choice().is_none()
        && ops.iter().all(|op| {
            let first = ops[0];
            op.name == choice.name
                && (op.kind, op.channel, [op.collective, op.buffered, op.may_end], &op.accesses, &op.parameters)
                    == (
                        first.kind,
                        first.channel,
                        [first.collective, first.buffered, first.may_end],
                        &first.accesses,
                        &first.parameters,
                    )
        })
}

fn devices(graph: &Graph, dag: &Dag) -> usize {
    dag.ops().iter().filter(|&&op| graph.ops()[op].kind == Kind::Device).count()
}

/// The ways to split `items` into at most `groups` groups: a sum of Stirling numbers.
fn partitions(items: usize, groups: usize) -> BigUint {
    let mut ways = vec![BigUint::zero(); groups + 1];
    ways[0] = BigUint::one();
    for _ in 0..items {
        for used in (1..=groups).rev() {
            ways[used] = &ways[used] * used + &ways[used - 1];
        }
        ways[0] = BigUint::zero();
    }
    ways.into_iter().sum()
}

fn topological_orders(dag: &Dag, work: &mut usize) -> Option<u128> {
    let ops = dag.ops();
    if ops.len() > u128::BITS as usize {
        return ops.windows(2).all(|pair| dag.precedes(pair[0], pair[1])).then_some(1);
    }
    let set =
        |holds: &dyn Fn(usize) -> bool| (0..ops.len()).filter(|&bit| holds(ops[bit])).map(|bit| 1u128 << bit).sum();
    let sides = |&op: &usize| [set(&|other| dag.precedes(other, op)), set(&|other| dag.precedes(op, other))];
    let mut counter = Counter { sides: ops.iter().map(sides).collect(), known: FxHashMap::default() };
    let orders = counter.orders(set(&|_| true))?;
    *work = work.checked_sub(counter.known.len())?;
    Some(orders)
}

/// Counts the orders of sets of ops. Unrelated parts are counted apart and interleaved (Kangas et al.,
/// *Counting linear extensions of sparse posets*, 2016).
struct Counter {
    /// For each op, the ops before it and the ops after it.
    sides: Vec<[u128; 2]>,
    known: FxHashMap<u128, u128>,
}

fn members(set: u128) -> impl Iterator<Item = usize> + Clone {
    let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}

impl Counter {
    /// `None` on overflow, or after too many sets.
    fn orders(&mut self, set: u128) -> Option<u128> {
        if let Some(&orders) = self.known.get(&set).or((set.count_ones() < 2).then_some(&1)) {
            return Some(orders);
        }
        (self.known.len() < SETS).then_some(())?;
        let (mut part, mut fresh) = (0, 1 << set.trailing_zeros());
        while fresh != 0 {
            part |= fresh;
            fresh = members(fresh).fold(0, |near, op| near | self.sides[op][0] | self.sides[op][1]) & set & !part;
        }
        let orders = if part == set {
            let ends =
                |side: usize| members(set).filter(|&op| self.sides[op][side] & set == 0).map(|op| 1u128 << op).sum();
            let fewer = std::cmp::min_by_key(ends(0), ends(1), |ends: &u128| ends.count_ones());
            members(fewer).try_fold(0u128, |sum, op| sum.checked_add(self.orders(set ^ 1 << op)?))?
        } else {
            let (own, others) = (u128::from(part.count_ones()), u128::from((set ^ part).count_ones()));
            let ways = (1..=own).try_fold(1u128, |ways, taken| Some(ways.checked_mul(others + taken)? / taken))?;
            ways.checked_mul(self.orders(part)?)?.checked_mul(self.orders(set ^ part)?)?
        };
        self.known.insert(set, orders);
        Some(orders)
    }
}

/// The decimal logarithm of the product of the branching along one random order.
fn playout(graph: &Graph, dag: &Dag, rng: &mut SmallRng) -> f64 {
    let mut lacking: Vec<usize> = (0..graph.ops().len()).map(|op| dag.predecessors(op).len()).collect();
    let mut ready: Vec<usize> = dag.ops().iter().copied().filter(|&op| lacking[op] == 0).collect();
    let mut log = 0.0;
    while !ready.is_empty() {
        log += (ready.len() as f64).log10();
        for &next in dag.successors(ready.swap_remove(rng.random_range(0..ready.len()))) {
            lacking[next] -= 1;
            ready.extend((lacking[next] == 0).then_some(next));
        }
    }
    log
}
