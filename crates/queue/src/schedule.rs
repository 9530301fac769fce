//! The order in which the rows of queued nests run.
//!
//! A row runs only after each row of an earlier nest with which it conflicts. Within that rule:
//!
//! - [`Schedule::settle`] runs only what an access outside the queue needs, from either end of each nest. So a halo
//!   exchange takes a few rows, and the rest can still be fused with the nests that follow the message.
//! - [`Schedule::drain`] runs everything as a wavefront: each nest in turn does a tile of rows, or as many of those as
//!   are ready, so that it finds them in the cache. If the rows may run in any order, it starts at the end where the
//!   last one stopped, which is still in the cache.

use crate::band::{Band, Conflict, Span, independent};

/// A nest is thin if the heaviest has this many times its iterations, as with a boundary condition.
const THIN: i64 = 16;
/// Rows at the ends run unfused, so they are taken out of turn only up to this fraction of the pending work.
const ENDS_SHARE: i64 = 4;

/// Whether the rows of a nest may be taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// A loop. Its rows keep their order if they conflict with each other.
    Loop,
    /// A loop that carries a scalar from row to row, such as a sum.
    Carried,
    /// An array statement, which reads everything before it writes. It stays whole if its rows conflict.
    Statement,
}

struct Nest {
    /// The rows that have not run.
    pending: Span,
    rows: i64,
    /// The iterations in a row.
    weight: i64,
    bands: Vec<Band>,
    order: Order,
    is_independent: bool,
    /// Whether a later nest writes and reads just what it does. Each row of that one waits for the same row of this, so
    /// nothing later needs to look at this one, and a nest costs no more to queue in a long chain of repeated steps.
    is_repeated: bool,
    /// Its conflicts with earlier nests.
    after: Vec<(usize, Conflict)>,
}

impl Nest {
    fn is_whole(&self) -> bool {
        self.order == Order::Statement && !self.is_independent
    }

    /// Widens the pieces to take from the front and the back, so that they hold the pending ones of `rows`.
    fn want(&self, rows: Span, [front, back]: &mut [i64; 2]) {
        let rows = rows.and(self.pending);
        if rows.is_empty() {
            return;
        }
        let (from_front, from_back) = (rows.1 - self.pending.0 + 1, self.pending.1 - rows.0 + 1);
        if self.is_whole() {
            *front = self.pending.len();
        } else if self.is_independent && from_back < from_front {
            *back = from_back.max(*back);
        } else {
            *front = from_front.max(*front);
        }
    }

    fn ends(&self, [front, back]: [i64; 2]) -> [Span; 2] {
        let Span(first, last) = self.pending;
        [Span(first, first + front - 1), Span((last - back + 1).max(first + front), last)]
    }
}

/// The queued nests, numbered in the program's order.
#[derive(Default)]
pub(crate) struct Schedule {
    nests: Vec<Nest>,
    /// Whether the latest wavefront went from the last row to the first.
    is_backward: bool,
}

impl Schedule {
    pub fn push(&mut self, rows: i64, weight: i64, bands: Vec<Band>, order: Order) {
        let mut after: Vec<(usize, Conflict)> = Vec::new();
        let open = self.nests.iter_mut().enumerate().filter(|(_, nest)| !nest.is_repeated && !nest.pending.is_empty());
        for (index, earlier) in open {
            earlier.is_repeated =
                earlier.rows == rows && earlier.bands == bands && bands.iter().any(|band| band.writes);
            // Conflicts at a constant lead become one, which keeps the wavefront's bookkeeping short.
            let mut leads: Option<Span> = None;
            for own in &earlier.bands {
                for other in bands.iter().filter(|other| own.conflicts_with(other)) {
                    match own.conflict(other) {
                        conflict if conflict.lead == Span::ALL => after.push((index, conflict)),
                        Conflict { lead, .. } if lead.is_empty() => {}
                        Conflict { lead, .. } => leads = Some(leads.map_or(lead, |leads| leads.hull(lead))),
                    }
                }
            }
            after.extend(leads.map(|lead| (index, Conflict { earlier: Span::ALL, later: Span::ALL, lead })));
        }
        let is_independent = order != Order::Carried && independent(&bands);
        self.nests.push(Nest {
            pending: Span(0, rows - 1),
            rows,
            weight,
            bands,
            order,
            is_independent,
            is_repeated: false,
            after,
        });
    }

    /// The iterations that have not run.
    pub fn work(&self) -> i64 {
        self.nests.iter().map(|nest| nest.pending.len() * nest.weight).sum()
    }

    /// The bytes that the nests touch.
    pub fn footprint(&self) -> i64 {
        let mut spans: Vec<Span> = self
            .nests
            .iter()
            .filter(|nest| !nest.is_repeated)
            .flat_map(|nest| &nest.bands)
            .map(|band| band.whole)
            .collect();
        spans.sort_unstable_by_key(|span| span.0);
        let (mut bytes, mut next) = (0, i64::MIN);
        for span in spans {
            bytes += Span(span.0.max(next), span.1).len();
            next = next.max(span.1 + 1);
        }
        bytes
    }

    /// For each conflict with an access outside the queue, the nest and its pending rows.
    fn conflicts<'a>(&'a self, access: &'a Band) -> impl Iterator<Item = (usize, Span)> + 'a {
        self.nests.iter().enumerate().filter(|(_, nest)| !nest.is_repeated).flat_map(move |(index, nest)| {
            let bands = nest.bands.iter().filter(|band| band.conflicts_with(access));
            bands.map(move |band| (index, band.rows_at(access.whole).and(nest.pending))).filter(|hit| !hit.1.is_empty())
        })
    }

    pub fn conflicts_with(&self, access: &Band) -> bool {
        self.conflicts(access).next().is_some()
    }

    /// Runs the rows that conflict with `access`. If that would be much of the queue, it runs none and returns false.
    pub fn settle(&mut self, access: &Band, run: &mut impl FnMut(usize, Span)) -> bool {
        let wanted: Vec<_> = self.conflicts(access).collect();
        wanted.is_empty() || self.run_ends(&wanted, run)
    }

    /// Runs the `wanted` rows and those that they need, unless they are too many.
    fn run_ends(&mut self, wanted: &[(usize, Span)], run: &mut impl FnMut(usize, Span)) -> bool {
        let mut taken = vec![[0; 2]; self.nests.len()];
        for &(index, rows) in wanted {
            self.nests[index].want(rows, &mut taken[index]);
        }
        let mut work = 0;
        for (index, nest) in self.nests.iter().enumerate().rev() {
            for rows in nest.ends(taken[index]).into_iter().filter(|rows| !rows.is_empty()) {
                work += rows.len() * nest.weight;
                for (earlier, conflict) in &nest.after {
                    self.nests[*earlier].want(conflict.needed_by(rows), &mut taken[*earlier]);
                }
            }
        }
        if work > self.work() / ENDS_SHARE {
            return false;
        }
        for (index, nest) in self.nests.iter_mut().enumerate() {
            let [front, back] = nest.ends(taken[index]);
            [front, back].into_iter().filter(|rows| !rows.is_empty()).for_each(|rows| run(index, rows));
            nest.pending = Span(front.1 + 1, nest.pending.1 - back.len());
        }
        true
    }

    /// Runs and forgets all nests, in about so many tiles.
    pub fn drain(&mut self, tiles: i64, run: &mut impl FnMut(usize, Span)) {
        let sizes = self.nests.iter().map(|nest| (nest.rows * nest.weight, nest.rows));
        let (heaviest, rows) = sizes.max().unwrap_or((1, 1));
        let is_thin = |nest: &Nest| nest.rows * nest.weight < heaviest / THIN;
        if tiles > 1 {
            // A nest that sets the first and the last row would hold the wavefront back until its end.
            let is_edge =
                |nest: &Nest| is_thin(nest) && nest.bands.iter().all(|band| band.stride.abs() < heaviest / rows);
            let edges = self.nests.iter().enumerate().filter(|(_, nest)| is_edge(nest));
            self.run_ends(&Vec::from_iter(edges.map(|(index, nest)| (index, nest.pending))), run);
        }
        // Nests with about as many rows take exactly as many at a time, so that they do not drift apart.
        let height = |nest: &Nest| match tiles <= 1 || is_thin(nest) || nest.is_whole() {
            true => nest.rows,
            false => (rows / tiles).max(1) * ((nest.rows + rows / 2) / rows).max(1),
        };
        self.is_backward = !self.is_backward && tiles > 1 && self.nests.iter().all(|nest| nest.is_independent);
        let heights: Vec<i64> = self.nests.iter().map(height).collect();
        while let Some(oldest) = self.nests.iter().position(|nest| !nest.pending.is_empty()) {
            for (index, height) in heights.iter().enumerate().skip(oldest) {
                let ready = self.ready(index, *height, oldest);
                if !ready.is_empty() {
                    run(index, ready);
                    let Span(first, last) = &mut self.nests[index].pending;
                    if self.is_backward { *last = ready.0 - 1 } else { *first = ready.1 + 1 }
                }
            }
        }
        self.nests.clear();
    }

    /// Up to `height` rows at the wavefront's end of a nest that wait for no others. The nests before `oldest` have run.
    fn ready(&self, index: usize, height: i64, oldest: usize) -> Span {
        let nest = &self.nests[index];
        let height = height.min(nest.pending.len());
        let mut rows = if self.is_backward { nest.ends([0, height])[1] } else { nest.ends([height, 0])[0] };
        for (earlier, conflict) in nest.after.iter().rev() {
            if rows.is_empty() || *earlier < oldest {
                break;
            }
            let waiting = conflict.waiting_for(self.nests[*earlier].pending);
            if waiting.meets(rows) && self.is_backward {
                rows.0 = waiting.1 + 1;
            } else if waiting.meets(rows) {
                rows.1 = if nest.is_whole() { -1 } else { waiting.0 - 1 };
            }
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const ROWS: i64 = 48;
    const WIDTH: i64 = 4;
    const ARRAY: i64 = (ROWS + 8) * WIDTH;

    /// Mixes all that the rows read into all that they write, so that any conflict out of order shows.
    fn execute(memory: &mut [u64], (bands, order): &(Vec<Band>, Order), rows: Span, sum: &mut u64) {
        let before = memory.to_vec();
        for row in rows.0..=rows.1 {
            let cells =
                |band: &Band| (band.bytes.0 + row * band.stride) as usize..=(band.bytes.1 + row * band.stride) as usize;
            let source: &[u64] = if *order == Order::Statement { &before } else { memory };
            let mix = |hash: u64, value: u64| (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23);
            let mut hash = bands.iter().flat_map(cells).map(|cell| source[cell]).fold(row as u64 + 1, mix);
            if *order == Order::Carried {
                *sum = mix(*sum, hash);
                hash = *sum;
            }
            bands.iter().filter(|band| band.writes).flat_map(cells).for_each(|cell| memory[cell] = hash);
        }
    }

    fn band(random: &mut SmallRng, rows: i64, writes: bool) -> Band {
        let start = random.random_range(0..4) * ARRAY + random.random_range(0..3) * WIDTH;
        let (start, stride, length) = match random.random_range(0..24) {
            0 => (start + ROWS * WIDTH, -WIDTH, WIDTH),
            1 => (start + ROWS * WIDTH, 0, WIDTH),
            2 => (start, 1, 2),
            _ => (start, WIDTH, if writes { WIDTH } else { random.random_range(1..3 * WIDTH) }),
        };
        Band::new(Span(start, start + length - 1), stride, writes, rows)
    }

    #[test]
    fn any_queue_gives_the_results_of_the_programs_order() {
        let (mut partial, mut fused, mut backward) = (0, 0, 0);
        for seed in 0..3000 {
            let random = &mut SmallRng::seed_from_u64(seed);
            let (mut plain, mut memory) = (vec![1; 4 * ARRAY as usize], vec![1; 4 * ARRAY as usize]);
            let (mut schedule, mut nests, mut sums) = (Schedule::default(), Vec::new(), Vec::new());
            for _ in 0..random.random_range(1..10) {
                let rows = if random.random_ratio(1, 5) { 2 } else { ROWS - random.random_range(0..3) };
                let bands = Vec::from_iter((0..random.random_range(1..4)).map(|index| band(random, rows, index == 0)));
                let repeated =
                    schedule.nests.get(random.random_range(0..12)).map(|nest| (nest.rows, nest.bands.clone()));
                let (rows, bands) = repeated.unwrap_or((rows, bands));
                let order = [Order::Loop, Order::Loop, Order::Statement, Order::Carried][random.random_range(0..4)];
                schedule.push(rows, 8, bands.clone(), order);
                nests.push((bands, order));
                sums.push(0);
                execute(&mut plain, &nests[nests.len() - 1], Span(0, rows - 1), &mut 0);

                let (cell, writes) = (random.random_range(0..4 * ARRAY), random.random());
                let mut run = |index: usize, rows| {
                    partial += 1;
                    execute(&mut memory, &nests[index], rows, &mut sums[index]);
                };
                if schedule.settle(&Band::new(Span(cell, cell), 0, writes, 1), &mut run) {
                    assert_eq!(plain[cell as usize], memory[cell as usize], "seed {seed}");
                    if writes {
                        (plain[cell as usize], memory[cell as usize]) = (seed, seed);
                    }
                }
            }
            let mut latest = 0;
            schedule.is_backward = random.random_ratio(1, 4);
            schedule.drain(random.random_range(1..ROWS), &mut |index, rows| {
                fused += usize::from(index < std::mem::replace(&mut latest, index));
                execute(&mut memory, &nests[index], rows, &mut sums[index]);
            });
            assert_eq!(plain, memory, "seed {seed}");
            backward += usize::from(schedule.is_backward);
        }
        assert!(partial > 1000 && fused > 1000, "{partial} pieces ran early, and {fused} out of order");
        assert!(backward > 100, "only {backward} wavefronts went backward");
    }
}
