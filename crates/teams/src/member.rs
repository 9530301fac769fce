//! What a thread can do as part of a team.

use std::ops::Range;

use crate::arena::Space;
use crate::meeting::Meeting;
use crate::{Atomic, Reducer, Scalar, Sum, reducer, share};

/// One thread's view of one work item.
///
/// Methods that say *together* must be called by all members of the team, in the same order, and
/// are barriers. If members disagree, the launch panics; it does not hang or race.
pub struct Member<'a> {
    pub(crate) meeting: &'a Meeting<'a>,
    pub(crate) item: usize,
    pub(crate) items: usize,
    pub(crate) thread: usize,
    pub(crate) vector_length: usize,
    pub(crate) space: Space,
}

impl Member<'_> {
    /// Which work item this is.
    #[inline]
    pub fn league_rank(&self) -> usize {
        self.item
    }

    /// How many work items there are.
    #[inline]
    pub fn league_size(&self) -> usize {
        self.items
    }

    /// This member's place in its team. The leader's is 0.
    #[inline]
    pub fn team_rank(&self) -> usize {
        self.meeting.rank
    }

    /// How many members the team has.
    #[inline]
    pub fn team_size(&self) -> usize {
        self.meeting.size()
    }

    /// The launch's vector length.
    #[inline]
    pub fn vector_length(&self) -> usize {
        self.vector_length
    }

    /// This thread's number in the pool.
    #[inline]
    pub fn thread(&self) -> usize {
        self.thread
    }

    /// Together: waits for the whole team.
    #[inline]
    pub fn barrier(&self) {
        self.meeting.agree(());
    }

    /// Together: the leader runs `work` alone while the others are held, and all get its result.
    #[inline]
    pub fn rendezvous<R: Copy + Send + 'static>(&self, work: impl FnOnce() -> R) -> R {
        self.meeting.rendezvous(work)
    }

    /// Runs `work` on the leader only. Nobody waits.
    #[inline]
    pub fn single<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        (self.team_rank() == 0).then(work)
    }

    /// Together: returns the value of the member `root`.
    ///
    /// # Panics
    /// If the team has no such member.
    #[inline]
    pub fn broadcast<V: Copy + Send + 'static>(&self, value: V, root: usize) -> V {
        assert!(root < self.team_size(), "a team of {} has no member {root}", self.team_size());
        self.meeting.gather(value, value, |kept, rank, value| if rank == root { value } else { kept })
    }

    /// Together: combines the members' values in order, and gives all the result.
    #[inline]
    pub fn reduce<V: Copy + Send + 'static>(&self, reducer: impl Reducer<V>, value: V) -> V {
        self.prefix(&reducer, value).1
    }

    /// Together: combines the values of the members before this one.
    #[inline]
    pub fn scan<V: Copy + Send + 'static>(&self, reducer: impl Reducer<V>, value: V) -> V {
        self.prefix(&reducer, value).0
    }

    /// Together: adds the team's values to `total`, and returns what it held plus the values of the
    /// members before this one. So every member of every team gets a slot of its own.
    #[inline]
    pub fn scan_into<V: Scalar>(&self, total: &Atomic<V>, value: V) -> V
    where
        Sum: Reducer<V>,
    {
        let (before, sum) = self.prefix(&Sum, value);
        Sum.join(self.broadcast(self.single(|| total.add(sum)).unwrap_or(sum), 0), before)
    }

    /// The combined values of the members before this one, and of all.
    #[inline]
    fn prefix<V: Copy + Send + 'static>(&self, reducer: &impl Reducer<V>, value: V) -> (V, V) {
        let step = |(before, total), rank, value| {
            (if rank == self.team_rank() { total } else { before }, reducer.join(total, value))
        };
        self.meeting.gather(value, (reducer.init(), reducer.init()), step)
    }

    /// This member's consecutive share of `range`.
    #[inline]
    pub fn thread_range(&self, range: Range<usize>) -> Range<usize> {
        let vectors = share(range.len().div_ceil(self.vector_length), self.team_rank(), self.team_size());
        let index = |vector: usize| range.start + vector.saturating_mul(self.vector_length).min(range.len());
        index(vectors.start)..index(vectors.end)
    }

    /// Calls `body` with each index of this member's share of `range`. Nobody waits.
    #[inline]
    pub fn thread_for(&self, range: Range<usize>, body: impl FnMut(usize)) {
        self.thread_range(range).for_each(body);
    }

    /// Together: combines the value of each index, and gives all the result.
    #[inline]
    pub fn thread_reduce<V: Copy + Send + 'static>(
        &self,
        range: Range<usize>,
        reducer: impl Reducer<V>,
        value: impl FnMut(usize) -> V,
    ) -> V {
        self.prefix(&reducer, reducer::fold(&reducer, self.thread_range(range), value)).1
    }

    /// Together: calls `emit` with each index of this member's share and the combined values of the
    /// indices before it. Returns those of all. `value` is called twice for each index.
    #[inline]
    pub fn thread_scan<V: Copy + Send + 'static>(
        &self,
        range: Range<usize>,
        reducer: impl Reducer<V>,
        value: impl Fn(usize) -> V,
        emit: impl FnMut(usize, V),
    ) -> V {
        let own = self.thread_range(range);
        let (before, total) = self.prefix(&reducer, reducer::fold(&reducer, own.clone(), &value));
        reducer::scan(&reducer, own, before, value, emit);
        total
    }

    /// Calls `body` with each index and element, in a loop that the compiler can vectorise.
    #[inline]
    pub fn vector_for<T>(&self, output: &mut [T], mut body: impl FnMut(usize, &mut T)) {
        output.iter_mut().enumerate().for_each(|(index, element)| body(index, element));
    }

    /// Combines the value of each index on this thread, in SIMD lanes if the reducer is commutative.
    #[inline]
    pub fn vector_reduce<V>(&self, range: Range<usize>, reducer: impl Reducer<V>, value: impl FnMut(usize) -> V) -> V {
        reducer::fold(&reducer, range, value)
    }

    /// On this thread, calls `emit` with each index and the combined values of those before it.
    /// Returns those of all.
    #[inline]
    pub fn vector_scan<V: Clone>(
        &self,
        range: Range<usize>,
        reducer: impl Reducer<V>,
        value: impl Fn(usize) -> V,
        emit: impl FnMut(usize, V),
    ) -> V {
        reducer::scan(&reducer, range, reducer.init(), value, emit)
    }
}
