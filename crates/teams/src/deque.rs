//! Handing out work, statically or by stealing.
//!
//! Each taker's share is a range packed into one atomic word. Its owner moves the front and thieves
//! move the back, each by compare-and-swap on the whole word. All changes to one word are totally
//! ordered, so no item is taken twice. Shares only shrink, so one pass that finds them all empty
//! proves the work handed out. The words guard no other memory, so relaxed ordering is enough: the
//! launch publishes their first values.

use std::ops::Range;

use khumbu_bell::Padded;
#[cfg(loom)]
use loom::sync::atomic::{AtomicU64, Ordering::Relaxed};
#[cfg(not(loom))]
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Schedule, share};

#[derive(Debug, Default)]
pub(crate) struct Deque(AtomicU64);

impl Deque {
    fn take(&self, front: bool) -> Option<usize> {
        let halves = |word: u64| (word as u32, (word >> 32) as u32);
        let shrink =
            |word: u64| (halves(word).0 < halves(word).1).then(|| if front { word + 1 } else { word - (1 << 32) });
        let (first, end) = halves(self.0.fetch_update(Relaxed, Relaxed, shrink).ok()?);
        Some(if front { first } else { end - 1 } as usize)
    }
}

/// `0..length`, to be divided among takers.
#[derive(Clone, Copy)]
pub(crate) struct Work<'a> {
    pub schedule: Schedule,
    length: usize,
    chunk: usize,
    deques: &'a [Padded<Deque>],
}

impl<'a> Work<'a> {
    /// There is a taker for each deque. Dynamic work goes out in chunks of at least `chunk`.
    #[inline]
    pub fn new(schedule: Schedule, length: usize, chunk: usize, deques: &'a [Padded<Deque>]) -> Self {
        let chunk = chunk.max(length.div_ceil(u32::MAX as usize)).max(1);
        let schedule = if deques.len() == 1 { Schedule::Static } else { schedule };
        if schedule == Schedule::Dynamic {
            for (taker, deque) in deques.iter().enumerate() {
                let own = share(length.div_ceil(chunk), taker, deques.len());
                deque.0.store(own.start as u64 | (own.end as u64) << 32, Relaxed);
            }
        }
        Self { schedule, length, chunk, deques }
    }

    /// The ranges that `taker` gets.
    #[inline]
    pub fn take(self, taker: usize) -> impl Iterator<Item = Range<usize>> + 'a {
        let (takers, mut emptied) = (self.deques.len(), 0);
        std::iter::from_fn(move || {
            if self.schedule == Schedule::Static {
                return (std::mem::replace(&mut emptied, takers) == 0).then(|| share(self.length, taker, takers));
            }
            while emptied < takers {
                match self.deques[(taker + emptied) % takers].take(emptied == 0) {
                    Some(chunk) => {
                        return Some(chunk * self.chunk..self.length.min((chunk + 1).saturating_mul(self.chunk)));
                    }
                    None => emptied += 1,
                }
            }
            None
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(not(loom))]
    fn a_taker_goes_up_its_own_share_then_down_the_next() {
        let deques = [Padded::default(), Padded::default()];
        let taken: Vec<_> = Work::new(Schedule::Dynamic, 6, 1, &deques).take(1).flatten().collect();
        assert_eq!(taken, [3, 4, 5, 2, 1, 0]);
    }

    #[test]
    #[cfg(loom)]
    fn loom_stealing_takes_each_item_once() {
        loom::model(|| {
            let deques: &[Padded<Deque>] = Vec::leak(vec![Padded::default(), Padded::default()]);
            let work = Work::new(Schedule::Dynamic, 3, 1, deques);
            let other = loom::thread::spawn(move || work.take(1).flatten().collect::<Vec<_>>());
            let mut taken: Vec<_> = work.take(0).flatten().collect();
            taken.extend(other.join().unwrap());
            taken.sort_unstable();
            assert_eq!(taken, [0, 1, 2]);
        });
    }
}
