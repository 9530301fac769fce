//! Arrays that are spread over the ranks in order: sorting them, and evening them out.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

use crate::reduce::Tagged;
use crate::{Comm, Plain, Result, zeroed};

/// The samples that each splitter is chosen from. A rank's part is off by about one in this many.
const OVERSAMPLING: usize = 64;

/// All of these are collective. `data` is this rank's part of the array, of any length.
impl Comm {
    /// Sample sort. Each rank keeps its number of elements; equal ones may change order.
    pub fn sort_by<T: Plain>(&self, data: &mut [T], compare: impl Fn(&T, &T) -> Ordering) -> Result<()> {
        data.sort_unstable_by(&compare);
        self.merge_sorted(data, &compare)
    }

    /// Sample sort that keeps equal elements in order. Each rank keeps its number of elements.
    pub fn stable_sort_by<T: Plain>(&self, data: &mut [T], compare: impl Fn(&T, &T) -> Ordering) -> Result<()> {
        data.sort_by(&compare);
        self.merge_sorted(data, &compare)
    }

    /// Samples are evenly spaced over the whole array, and ties are broken by place in it. So equal
    /// keys and unequal parts divide as evenly as any, and the merge is stable.
    fn merge_sorted<T: Plain>(&self, data: &mut [T], compare: &impl Fn(&T, &T) -> Ordering) -> Result<()> {
        let counts = self.allgather(&[data.len()])?;
        let (first, total): (usize, usize) = (counts[..self.rank()].iter().sum(), counts.iter().sum());
        if self.size() == 1 || total == 0 {
            return Ok(());
        }
        let stride = total.div_ceil(self.size() * OVERSAMPLING.max(self.size().min(1024)));
        let places = (first.next_multiple_of(stride)..first + data.len()).step_by(stride);
        let (mut samples, _) =
            self.gatherv(&places.map(|place| Tagged(data[place - first], place)).collect::<Vec<_>>(), 0)?;
        samples.sort_by(|a, b| compare(&a.0, &b.0));
        let splitters = (1..self.size()).filter_map(|rank| samples.get(rank * samples.len() / self.size()).copied());
        let splitters = self.broadcastv(&splitters.collect::<Vec<_>>(), 0)?;

        let cut = |Tagged(key, place): &Tagged<T>| {
            let equal = [Ordering::Equal, Ordering::Greater]
                .map(|bound| data.partition_point(|element| compare(element, key) < bound));
            place.saturating_sub(first).max(equal[0]).min(equal[1])
        };
        let cuts: Vec<usize> = [0].into_iter().chain(splitters.iter().map(cut)).chain([data.len()]).collect();
        let (mut runs, lengths) =
            self.alltoallv(data, &cuts.windows(2).map(|cut| cut[1].saturating_sub(cut[0])).collect::<Vec<_>>())?;
        let (lower, upper) = merge_halves(&mut runs, &lengths, data, compare);

        // The last merge writes straight into `data`, but for its ends, which belong to neighbours.
        let (mut going, mut coming) = self.overlaps(lower.len() + upper.len(), &counts)?;
        let (rank, mut rest) = (self.rank(), [&*lower, &*upper]);
        let ([head, own, tail], before) = (
            [&going[..rank], &going[rank..=rank], &going[rank + 1..]].map(|parts| parts.iter().sum()),
            coming[..rank].iter().sum(),
        );
        let (mut leaving, mut arriving) = (zeroed(head + tail), zeroed(data.len() - own));
        merge(&mut rest, &mut leaving[..head], compare);
        merge(&mut rest, &mut data[before..before + own], compare);
        merge(&mut rest, &mut leaving[head..], compare);
        (going[rank], coming[rank]) = (0, 0);
        self.exchange_parts(&leaving, &going, &mut arriving, &coming)?;
        data[..before].copy_from_slice(&arriving[..before]);
        data[before + own..].copy_from_slice(&arriving[before..]);
        Ok(())
    }

    /// Bitonic sort, for any number of ranks. Each rank keeps its number of elements.
    ///
    /// It merges across the next power of two, as if the missing ranks held only infinities, and
    /// as if each part were padded with them to the longest. It sends each part log² times, so it
    /// suits short parts.
    pub fn bitonic_sort_by<T: Plain>(&self, data: &mut [T], compare: impl Fn(&T, &T) -> Ordering) -> Result<()> {
        let counts = self.allgather(&[data.len()])?;
        let (rank, room, mut part) = (self.rank(), counts.iter().copied().max().unwrap_or(0), data.to_vec());
        part.sort_unstable_by(&compare);
        for stage in 1..=self.size().next_power_of_two().ilog2() {
            let masks = [(1 << stage) - 1].into_iter().chain((0..stage - 1).rev().map(|bit| 1 << bit));
            for partner in masks.map(|mask| rank ^ mask).filter(|&partner| partner < self.size()) {
                let other = self.swap(&part, Some(partner), Some(partner))?.unwrap_or_default();
                let mut both = if rank < partner { [part, other] } else { [other, part] }.concat();
                both.sort_by(&compare);
                let upper = both.split_off(room.min(both.len()));
                part = if rank < partner { both } else { upper };
            }
        }
        self.refill(&part, data, &counts)
    }

    /// Whether the whole array is sorted.
    pub fn is_sorted_by<T: Plain>(&self, data: &[T], compare: impl Fn(&T, &T) -> Ordering) -> Result<bool> {
        let joined =
            self.last_before(data)?.zip(data.first()).is_none_or(|(last, first)| compare(&last, first).is_le());
        self.all(joined && data.is_sorted_by(|a, b| compare(a, b).is_le()))
    }

    /// Keeps only the first of each run of `same` elements in the whole array.
    pub fn unique_by<T: Plain>(&self, data: &mut Vec<T>, same: impl Fn(&T, &T) -> bool) -> Result<()> {
        let mut previous = self.last_before(data)?;
        data.retain(|element| previous.replace(*element).is_none_or(|previous| !same(&previous, element)));
        Ok(())
    }

    /// The same array in parts as equal as can be, the longer ones first.
    pub fn redistribute<T: Plain>(&self, data: &[T]) -> Result<Vec<T>> {
        let total = self.allreduce(data.len(), crate::Sum)?;
        let counts: Vec<usize> =
            (0..self.size()).map(|rank| total / self.size() + usize::from(rank < total % self.size())).collect();
        let mut even = zeroed(counts[self.rank()]);
        self.refill(data, &mut even, &counts)?;
        Ok(even)
    }

    /// The element before this rank's part.
    fn last_before<T: Plain>(&self, data: &[T]) -> Result<Option<T>> {
        let last = Tagged(data.last().copied().unwrap_or_else(T::zeroed), data.len());
        let before =
            self.exscan(last, |lower: Tagged<T>, higher: Tagged<T>| if higher.1 > 0 { higher } else { lower })?;
        Ok(before.filter(|before| before.1 > 0).map(|before| before.0))
    }

    /// Copies the array whose parts are `from` to the one whose parts are `to`, of lengths `counts`.
    fn refill<T: Plain>(&self, from: &[T], to: &mut [T], counts: &[usize]) -> Result<()> {
        let (going, coming) = self.overlaps(from.len(), counts)?;
        self.exchange_parts(from, &going, to, &coming)
    }

    /// What goes to and comes from each rank, when this one's `length` is to become its `counts`.
    fn overlaps(&self, length: usize, counts: &[usize]) -> Result<(Vec<usize>, Vec<usize>)> {
        let lengths = self.allgather(&[length])?;
        let overlaps = |own: &[usize], others: &[usize]| {
            let start: usize = own[..self.rank()].iter().sum();
            let within = |place: usize| place.clamp(start, start + own[self.rank()]);
            let overlap = |end: &mut usize, &length: &usize| {
                *end += length;
                Some(within(*end) - within(*end - length))
            };
            others.iter().scan(0, overlap).collect::<Vec<_>>()
        };
        Ok((overlaps(&lengths, counts), overlaps(counts, &lengths)))
    }
}

/// Merges consecutive sorted runs into two, stably. `spare` is overwritten.
fn merge_halves<'a, T: Plain>(
    runs: &'a mut [T],
    lengths: &[usize],
    spare: &mut [T],
    compare: &impl Fn(&T, &T) -> Ordering,
) -> (&'a mut [T], &'a mut [T]) {
    let (left, right) = lengths.split_at(lengths.len() / 2);
    let (lower, upper) = runs.split_at_mut(left.iter().sum());
    for (half, lengths) in [(&mut *lower, left), (&mut *upper, right)].into_iter().filter(|half| half.1.len() > 1) {
        let Some(spare) = spare.get_mut(..half.len()) else {
            half.sort_by(compare);
            continue;
        };
        let (a, b) = merge_halves(half, lengths, spare, compare);
        merge(&mut [a, b], spare, compare);
        half.copy_from_slice(spare);
    }
    (lower, upper)
}

/// Fills `out` with the least elements of two sorted runs, stably, and takes them off the runs.
fn merge<T: Plain>(runs: &mut [&[T]; 2], out: &mut [T], compare: &impl Fn(&T, &T) -> Ordering) {
    let [a, b] = *runs;
    let (mut low, mut high) = (out.len().saturating_sub(b.len()), out.len().min(a.len()));
    while low < high {
        let middle = low.midpoint(high);
        (low, high) =
            if compare(&b[out.len() - middle - 1], &a[middle]).is_lt() { (low, middle) } else { (middle + 1, high) };
    }
    let ((a, rest_of_a), (b, rest_of_b)) = (a.split_at(low), b.split_at(out.len() - low));
    *runs = [rest_of_a, rest_of_b];

    // Each step waits for the comparison before it, so working from both ends is nearly twice as fast.
    let (mut front, mut back) = ([0, 0], [a.len(), b.len()]);
    while front[0] < back[0] && front[1] < back[1] {
        let second = compare(&b[front[1]], &a[front[0]]).is_lt();
        out[front[0] + front[1]] = select_unpredictable(second, b[front[1]], a[front[0]]);
        front = [front[0] + usize::from(!second), front[1] + usize::from(second)];
        if front[0] < back[0] && front[1] < back[1] {
            let first = compare(&b[back[1] - 1], &a[back[0] - 1]).is_lt();
            out[back[0] + back[1] - 1] = select_unpredictable(first, a[back[0] - 1], b[back[1] - 1]);
            back = [back[0] - usize::from(first), back[1] - usize::from(!first)];
        }
    }
    let left = if front[0] < back[0] { &a[front[0]..back[0]] } else { &b[front[1]..back[1]] };
    out[front[0] + front[1]..back[0] + back[1]].copy_from_slice(left);
}
