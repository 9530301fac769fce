//! Proves plans right without running them.
//!
//! All ranks' plans are played on symbols. A message moves only once both its sides are posted, as
//! with no buffering at all. Since transfers between two ranks match in order, and a round may not
//! touch what it receives, every real execution computes the same as this one.

use std::collections::VecDeque;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::{Collective, Place, Plan, Shape, Step};

/// One element of the inputs of `ranks` ranks from `first` on, wrapping around, combined.
/// With no ranks it is undefined.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Symbol {
    element: u32,
    first: u32,
    ranks: u32,
    shuffled: bool,
}

impl Symbol {
    fn of(element: usize, first: usize, ranks: usize) -> Self {
        Self { element: element as u32, first: first as u32, ranks: ranks as u32, shuffled: false }
    }

    fn combine(left: Self, right: Self, all: u32) -> Option<Self> {
        let follows = |a: Self, b: Self| (a.first + a.ranks) % all == b.first;
        let in_order = left.first + left.ranks == right.first;
        let first = if follows(left, right) { left.first } else { follows(right, left).then_some(right.first)? };
        let ranks = Some(left.ranks + right.ranks)
            .filter(|&ranks| ranks <= all && left.ranks * right.ranks > 0 && left.element == right.element)?;
        Some(Self {
            first: if ranks == all { 0 } else { first },
            ranks,
            shuffled: left.shuffled || right.shuffled || !in_order,
            ..left
        })
    }
}

struct Rank {
    areas: [Vec<Symbol>; 3],
    next: usize,
    /// Its round's transfers that are not matched yet.
    open: usize,
    /// The ranks known to have entered: as of its last round, and with this one's messages.
    heard: [FixedBitSet; 2],
}

impl Rank {
    fn at(&mut self, place: Place) -> &mut [Symbol] {
        if place.length == 0 { &mut [] } else { &mut self.areas[place.area as usize][place.range()] }
    }
}

/// Checks that `plans`, one for each rank, match every send with a receive of its length, cannot
/// deadlock, and leave the right result on every rank. With `in_order`, reductions must combine the
/// ranks in order. Each reduction must join neighbouring runs of ranks, which may wrap around.
///
/// # Errors
/// With the first fault.
pub fn check(collective: Collective, shape: &Shape, plans: &[Plan], in_order: bool) -> Result<(), String> {
    let &Shape { ranks: size, count, root, .. } = shape;
    if plans.len() != size {
        return Err(format!("there are {} plans for {size} ranks", plans.len()));
    }
    let start = |(rank, plan): (usize, &Plan)| {
        let [input, output] = collective.lengths(size, count, rank == root);
        let scratch = plan.validate([input, output]).map_err(|fault| format!("on rank {rank}, {fault}"))?;
        let own = |length: usize, defined: bool| {
            (0..length).map(|element| Symbol::of(element, rank, defined.into())).collect()
        };
        let mut heard = FixedBitSet::with_capacity(size);
        heard.insert(rank);
        let areas =
            [own(input, true), own(output, collective == Collective::Bcast && rank == root), own(scratch, false)];
        Ok(Rank { areas, next: 0, open: 0, heard: [heard.clone(), heard] })
    };
    let mut ranks = plans.iter().enumerate().map(start).collect::<Result<Vec<_>, String>>()?;
    play(plans, &mut ranks)?;

    for (rank, state) in ranks.iter().enumerate() {
        if collective == Collective::Barrier && !state.heard[1].is_full() {
            return Err(format!(
                "rank {rank} can leave before rank {} has come",
                state.heard[1].zeroes().next().unwrap_or(0)
            ));
        }
        for (index, &symbol) in state.areas[1].iter().enumerate() {
            let wanted = match collective {
                Collective::Allgather => Symbol::of(index % count, index / count, 1),
                Collective::Alltoall => Symbol::of(rank * count + index % count, index / count, 1),
                Collective::Bcast => Symbol::of(index, root, 1),
                _ => Symbol::of(index, 0, size),
            };
            if (Symbol { shuffled: symbol.shuffled && in_order, ..symbol }) != wanted {
                return Err(format!(
                    "on rank {rank}, element {index} of the output is {symbol:?}, and should be {wanted:?}"
                ));
            }
        }
    }
    Ok(())
}

fn play(plans: &[Plan], ranks: &mut [Rank]) -> Result<(), String> {
    // For each sender and receiver: the unmatched transfers, and whether they are sends.
    let mut posted: FxHashMap<(usize, usize), VecDeque<(bool, Place)>> = FxHashMap::default();
    let (size, mut ready) = (ranks.len(), Vec::from_iter(0..ranks.len()));
    while let Some(rank) = ready.pop() {
        let state = &mut ranks[rank];
        let [before, now] = &mut state.heard;
        before.clone_from(now);
        let Some(step) = plans[rank].steps.get(state.next) else { continue };
        state.next += 1;
        match *step {
            Step::Copy { from, to } => {
                let source = state.at(from).to_vec();
                state.at(to).copy_from_slice(&source);
            }
            Step::Reduce { from, into, lower } => {
                let (source, step) = (state.at(from).to_vec(), state.next - 1);
                for (own, other) in state.at(into).iter_mut().zip(source) {
                    let (left, right) = if lower { (other, *own) } else { (*own, other) };
                    *own = Symbol::combine(left, right, size as u32)
                        .ok_or_else(|| format!("on rank {rank}, step {step} combines {left:?} with {right:?}"))?;
                }
            }
            Step::Round { ref sends, ref receives } => {
                state.open = 1 + sends.len() + receives.len();
                for (sending, &(peer, place)) in
                    sends.iter().map(|send| (true, send)).chain(receives.iter().map(|receive| (false, receive)))
                {
                    let (from, to) = if sending { (rank, peer) } else { (peer, rank) };
                    let queue = posted.entry((from, to)).or_default();
                    let Some((_, other)) = queue.pop_front_if(|other| other.0 != sending) else {
                        queue.push_back((sending, place));
                        continue;
                    };
                    if queue.is_empty() {
                        posted.remove(&(from, to));
                    }
                    let (source, target) = if sending { (place, other) } else { (other, place) };
                    if source.length != target.length {
                        return Err(format!(
                            "rank {from} sends {} elements to rank {to}, which expects {}",
                            source.length, target.length
                        ));
                    }
                    let (data, heard) = (ranks[from].at(source).to_vec(), ranks[from].heard[0].clone());
                    ranks[to].at(target).copy_from_slice(&data);
                    ranks[to].heard[1].union_with(&heard);
                    ranks[rank].open -= 1;
                    ranks[peer].open -= 1;
                    ready.extend((ranks[peer].open == 0).then_some(peer));
                }
                ranks[rank].open -= 1;
            }
        }
        ready.extend((ranks[rank].open == 0).then_some(rank));
    }
    match posted.iter().min_by_key(|(pair, _)| **pair) {
        Some(((from, to), queue)) if queue[0].0 => {
            Err(format!("deadlock: rank {from} sends to rank {to}, which never receives it"))
        }
        Some(((from, to), _)) => Err(format!("deadlock: rank {to} waits for rank {from}, which never sends")),
        None => Ok(()),
    }
}
