//! Loops over a plain range of indices.

use std::ops;

use crate::deque::Work;
use crate::pool::Results;
use crate::{Divided, Pool, Reducer, Schedule, reducer};

/// Under the dynamic schedule, each thread's share is cut into this many chunks by default.
const CHUNKS: usize = 64;

/// A parallel loop over indices, made by [`Pool::range`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until a loop is called"]
pub struct Range<'a> {
    pool: &'a Pool,
    indices: ops::Range<usize>,
    schedule: Schedule,
    chunk: Option<usize>,
}

impl Pool {
    /// A loop over `indices`, under the static schedule.
    #[inline]
    pub fn range(&self, indices: ops::Range<usize>) -> Range<'_> {
        Range { pool: self, indices, schedule: Schedule::Static, chunk: None }
    }
}

impl Range<'_> {
    /// Sets the schedule.
    #[inline]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Sets how many indices are taken at a time under the dynamic schedule.
    #[inline]
    pub fn chunk(self, indices: usize) -> Self {
        Self { chunk: Some(indices), ..self }
    }

    /// Calls `each` on every thread with its number, and the work to take from, counted from 0.
    #[inline]
    fn launch(&self, each: impl Fn(usize, Work) + Copy + Sync) {
        let (length, threads) = (self.indices.len(), self.pool.threads());
        let Some(mut turn) = self.pool.turn() else {
            // The same shares as ever, one after another, so that results do not depend on nesting.
            let work = Work::new(Schedule::Static, length, 1, &self.pool.deques);
            return (0..threads).for_each(|thread| each(thread, work));
        };
        let chunk =
            self.chunk.unwrap_or(if self.schedule == Schedule::Static { 1 } else { length / (CHUNKS * threads) });
        let work = Work::new(self.schedule, length, chunk, &self.pool.deques);
        turn.run(move |thread| each(thread, work));
    }

    /// Calls `body` with each index.
    #[inline]
    pub fn for_each(self, body: impl Fn(usize) + Sync) {
        self.for_each_block(move |block| block.for_each(&body));
    }

    /// Calls `body` with consecutive blocks that together make up the range.
    #[inline]
    pub fn for_each_block(self, body: impl Fn(ops::Range<usize>) + Sync) {
        let (start, body) = (self.indices.start, &body);
        self.launch(move |thread, work| {
            work.take(thread).for_each(|block| body(start + block.start..start + block.end))
        });
    }

    /// Calls `body` with each index and that element of `output`.
    ///
    /// # Panics
    /// If the range goes past the end of `output`.
    #[inline]
    pub fn for_each_mut<T: Send>(self, output: &mut [T], body: impl Fn(usize, &mut T) + Sync) {
        self.for_each_block_mut(output, 1, move |block, output| {
            block.zip(output).for_each(|(index, element)| body(index, element))
        });
    }

    /// Calls `body` with blocks of the range and their parts of `output`, in which each index owns
    /// `width` elements. The last index may own fewer.
    ///
    /// # Panics
    /// If an index owns no element.
    #[inline]
    pub fn for_each_block_mut<T: Send>(
        self,
        output: &mut [T],
        width: usize,
        body: impl Fn(ops::Range<usize>, &mut [T]) + Sync,
    ) {
        let fits = self.indices.is_empty() || width > 0 && self.indices.end <= output.len().div_ceil(width);
        assert!(fits, "indices {:?} of width {width} go past an output of {}", self.indices, output.len());
        let output = Divided::new(output);
        self.for_each_block(move |block| {
            // SAFETY: blocks do not overlap, and so nor do their parts.
            let part = unsafe { &mut *output.part(block.start.saturating_mul(width)..block.end.saturating_mul(width)) };
            body(block, part);
        });
    }

    /// Combines the value of each index.
    #[inline]
    pub fn reduce<V: Send>(self, reducer: impl Reducer<V>, value: impl Fn(usize) -> V + Sync) -> V {
        self.partials(&reducer, &|block| reducer::fold(&reducer, block, &value)).join(&reducer)
    }

    /// Combines the value of each block. The blocks together make up the range.
    #[inline]
    pub fn reduce_blocks<V: Send>(self, reducer: impl Reducer<V>, value: impl Fn(ops::Range<usize>) -> V + Sync) -> V {
        self.partials(&reducer, &value).join(&reducer)
    }

    #[inline]
    fn partials<V: Send>(
        &self,
        reducer: &impl Reducer<V>,
        value: &(impl Fn(ops::Range<usize>) -> V + Sync),
    ) -> Results<V> {
        let (start, results) = (self.indices.start, Results::new(self.pool.threads()));
        let shared = &results;
        self.launch(move |thread, work| {
            let values = work.take(thread).map(|block| value(start + block.start..start + block.end));
            shared.put(thread, values.fold(reducer.init(), |total, value| reducer.join(total, value)));
        });
        results
    }

    /// Sets each index's element of `output` to the combined values of the indices before it, and
    /// returns those of all. `value` is called twice for each index. The schedule is always static.
    ///
    /// # Panics
    /// If the range goes past the end of `output`.
    pub fn scan<V: Clone + Send>(
        self,
        reducer: impl Reducer<V>,
        output: &mut [V],
        value: impl Fn(usize) -> V + Sync,
    ) -> V {
        let this = self.schedule(Schedule::Static);
        let partials = this.partials(&reducer, &|block| reducer::fold(&reducer, block, &value));
        let total = (0..this.pool.threads()).fold(reducer.init(), |before, thread| {
            let own = partials.take(thread).expect("every thread has a share");
            partials.put(thread, before.clone());
            reducer.join(before, own)
        });
        let (start, output) = (this.indices.start, Divided::new(&mut output[this.indices.clone()]));
        this.launch(|thread, work| {
            let (Some(block), Some(before)) = (work.take(thread).next(), partials.take(thread)) else { return };
            // SAFETY: shares do not overlap.
            let part = unsafe { &mut *output.part(block.clone()) };
            let first = start + block.start;
            reducer::scan(&reducer, first..start + block.end, before, &value, |index, before| {
                part[index - first] = before
            });
        });
        total
    }
}
