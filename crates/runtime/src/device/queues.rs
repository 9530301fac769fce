//! The protocol of the host device's streams: queues that one thread fills, and any thread runs.
//!
//! Only the host adds to a queue, and publishes each entry by a release store of `issued`. Whoever needs
//! a queue's work done may claim the queue and do it; the claim is a lock. `done` is stored with release
//! ordering after each entry, and waiters acquire it. An entry that waits only points at entries that were
//! queued earlier, so claims cannot form a cycle. Each queue also has a thread of its own, which sleeps
//! until the host sets its alarm.
//!
//! Ringing the bell costs as much as an empty op, so a thread that runs entries rings only when it lets go, and after
//! an entry at which an event was recorded. The host flags such an entry before it queues the next. So a thread whose
//! goal lies further on has acquired the flag along with that goal, and any other lets go there. The only other waits
//! are for the end of a queue, which no goal lies beyond, and those of its own thread, which nobody waits for.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(loom))]
use std::sync::atomic::{AtomicBool, AtomicU64};

use khumbu_bell::{Bell, Padded};
use khumbu_core::MAX_STREAMS;
#[cfg(loom)]
use loom::sync::atomic::{AtomicBool, AtomicU64};

/// The alarm that ends a queue's thread.
const STOP: u64 = u64::MAX;

/// What the queues run.
pub(super) trait Work {
    /// Is called by a thread that has claimed `stream`. It runs ops through the result until it lets go.
    /// Neither may unwind.
    fn enter(&self, stream: usize) -> impl FnMut(usize);
}

/// A point in a queue: it is reached once `count` of the stream's entries are done.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mark {
    stream: usize,
    count: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Entry {
    Op(usize),
    Await(Mark),
}

impl Entry {
    /// In the word of an entry, the low byte is a stream, or else this.
    const IS_OP: u64 = 0xff;
    /// The top bit says that an event was recorded right after the entry.
    const IS_RECORDED: u64 = 1 << 63;

    #[inline]
    fn pack(self) -> u64 {
        match self {
            Self::Op(op) => (op as u64) << u8::BITS | Self::IS_OP,
            Self::Await(mark) => mark.count << u8::BITS | mark.stream as u64,
        }
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        let word = word & !Self::IS_RECORDED;
        match word & Self::IS_OP {
            Self::IS_OP => Self::Op((word >> u8::BITS) as usize),
            stream => Self::Await(Mark { stream: stream as usize, count: word >> u8::BITS }),
        }
    }
}

struct Queue {
    /// Its length is a power of two.
    ring: Box<[AtomicU64]>,
    issued: AtomicU64,
    done: AtomicU64,
    claimed: AtomicBool,
    /// How far the queue's own thread is asked to go.
    alarm: Padded<AtomicU64>,
    bell: Bell,
}

impl Queue {
    fn new(capacity: usize) -> Self {
        Self {
            ring: (0..capacity.next_power_of_two()).map(|_| AtomicU64::new(0)).collect(),
            issued: AtomicU64::new(0),
            done: AtomicU64::new(0),
            claimed: AtomicBool::new(false),
            alarm: Padded::new(AtomicU64::new(0)),
            bell: Bell::default(),
        }
    }

    #[inline]
    fn slot(&self, index: u64) -> &AtomicU64 {
        &self.ring[index as usize & (self.ring.len() - 1)]
    }

    fn set_alarm(&self, count: u64) {
        self.alarm.store(count, Release);
        self.bell.ring();
    }
}

/// All methods but [`Queues::serve`] are for the host alone.
pub(super) struct Queues<W> {
    pub work: W,
    queues: [OnceLock<Box<Queue>>; MAX_STREAMS],
    /// Rings when an event is reached, or a claim is given up.
    progress: Bell,
}

impl<W: Work> Queues<W> {
    pub fn new(work: W) -> Self {
        Self { work, queues: [const { OnceLock::new() }; MAX_STREAMS], progress: Bell::default() }
    }

    /// Makes a stream's queue. The host waits whenever it would hold more than `capacity` entries.
    pub fn open(&self, stream: usize, capacity: usize) {
        self.queues[stream].get_or_init(|| Box::new(Queue::new(capacity)));
    }

    #[inline]
    fn queue(&self, stream: usize) -> &Queue {
        self.queues[stream].get().expect("the stream was opened")
    }

    #[inline]
    pub fn push(&self, stream: usize, entry: Entry) {
        let queue = self.queue(stream);
        let count = queue.issued.load(Relaxed);
        if count - queue.done.load(Acquire) == queue.ring.len() as u64 {
            self.reach(Mark { stream, count });
        }
        queue.slot(count).store(entry.pack(), Relaxed);
        queue.issued.store(count + 1, Release);
    }

    /// The point after all that has been queued on a stream.
    #[inline]
    pub fn end(&self, stream: usize) -> Mark {
        Mark { stream, count: self.queue(stream).issued.load(Relaxed) }
    }

    /// The same point, for a wait that may come after more has been queued.
    #[inline]
    pub fn record(&self, stream: usize) -> Mark {
        let mark = self.end(stream);
        if let Some(last) = mark.count.checked_sub(1) {
            let slot = self.queue(stream).slot(last);
            slot.store(slot.load(Relaxed) | Entry::IS_RECORDED, Relaxed);
        }
        mark
    }

    #[inline]
    pub fn is_reached(&self, mark: Mark) -> bool {
        self.queue(mark.stream).done.load(Acquire) >= mark.count
    }

    /// Returns once the mark is reached, running the entries before it if nobody else is.
    #[inline]
    pub fn reach(&self, mark: Mark) {
        if !self.is_reached(mark) {
            self.work_towards(self.queue(mark.stream), mark);
        }
    }

    fn work_towards(&self, queue: &Queue, mark: Mark) {
        let is_reached = || queue.done.load(Acquire) >= mark.count;
        while !is_reached() {
            if !self.try_run(mark) {
                self.progress.wait(true, || is_reached() || !queue.claimed.load(Relaxed));
            }
        }
    }

    /// Runs the entries before the mark, unless another thread has claimed their queue.
    fn try_run(&self, mark: Mark) -> bool {
        let queue = self.queue(mark.stream);
        if queue.claimed.compare_exchange(false, true, Acquire, Relaxed).is_err() {
            return false;
        }
        let mut run = self.work.enter(mark.stream);
        for index in queue.done.load(Relaxed)..mark.count.min(queue.issued.load(Acquire)) {
            let word = queue.slot(index).load(Relaxed);
            match Entry::unpack(word) {
                Entry::Op(op) => run(op),
                Entry::Await(other) => self.reach(other),
            }
            queue.done.store(index + 1, Release);
            if word & Entry::IS_RECORDED != 0 && index + 1 < mark.count {
                self.progress.ring();
            }
        }
        drop(run);
        queue.claimed.store(false, Release);
        self.progress.ring();
        true
    }

    /// Whether a stream has entries that are not done, and that its own thread has not been asked for.
    #[inline]
    pub fn is_unattended(&self, stream: usize) -> bool {
        let queue = self.queue(stream);
        queue.issued.load(Relaxed) > queue.done.load(Relaxed).max(queue.alarm.load(Relaxed))
    }

    /// Runs the next entry of an unattended stream, if that can start at once. Returns whether it did.
    pub fn help(&self, stream: usize) -> bool {
        let queue = self.queue(stream);
        let next = queue.done.load(Acquire);
        // An entry that waits for another stream could hold the host long after its message came.
        let can_start = match Entry::unpack(queue.slot(next).load(Relaxed)) {
            Entry::Op(_) => true,
            Entry::Await(other) => self.queue(other.stream).done.load(Relaxed) >= other.count,
        };
        next >= queue.alarm.load(Relaxed) && can_start && self.try_run(Mark { stream, count: next + 1 })
    }

    /// Asks a stream's thread to run all that is queued.
    pub fn wake(&self, stream: usize) {
        self.queue(stream).set_alarm(self.end(stream).count);
    }

    /// Makes a stream's thread return from [`Queues::serve`].
    pub fn stop(&self, stream: usize) {
        self.queue(stream).set_alarm(STOP);
    }

    /// The life of a stream's own thread. With a core to spare, it lingers before it sleeps.
    pub fn serve(&self, stream: usize, has_spare_core: bool) {
        let (queue, mut count) = (self.queue(stream), 0);
        loop {
            let is_asked = || queue.alarm.load(Acquire) > count;
            if has_spare_core {
                queue.bell.wait(true, is_asked);
            } else {
                queue.bell.sleep(is_asked);
            }
            count = queue.alarm.load(Acquire);
            if count == STOP {
                return;
            }
            self.reach(Mark { stream, count });
        }
    }
}

#[cfg(all(test, loom))]
mod tests {
    use std::sync::Arc;

    use loom::cell::UnsafeCell;

    use super::{Entry, Queues, Work};

    /// Each op adds its number to one list, without a lock. Loom fails if two are not ordered.
    struct Log(UnsafeCell<Vec<usize>>);

    // SAFETY: that the accesses are ordered is what the models check.
    unsafe impl Sync for Log {}

    impl Work for Log {
        fn enter(&self, _: usize) -> impl FnMut(usize) {
            // SAFETY: as above.
            |op| self.0.with_mut(|log| unsafe { (*log).push(op) })
        }
    }

    /// Runs `host` beside the threads of the `served` streams, and checks that ops 0 to `ops` ran in order.
    fn model(served: &'static [usize], capacity: usize, ops: usize, host: fn(&Queues<Log>)) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(if served.len() > 1 { 2 } else { 3 });
        model.check(move || {
            let queues = Arc::new(Queues::new(Log(UnsafeCell::new(Vec::new()))));
            (0..2).for_each(|stream| queues.open(stream, capacity));
            let serve = |&stream: &usize| {
                let queues = Arc::clone(&queues);
                loom::thread::spawn(move || queues.serve(stream, false))
            };
            let threads: Vec<_> = served.iter().map(serve).collect();
            host(&queues);
            // SAFETY: as above.
            assert_eq!(queues.work.0.with(|log| unsafe { (*log).clone() }), Vec::from_iter(0..ops));
            served.iter().for_each(|&stream| queues.stop(stream));
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }

    #[test]
    fn loom_the_host_and_a_woken_thread_run_each_op_once_though_the_ring_wraps() {
        model(&[0], 2, 3, |queues| {
            queues.push(0, Entry::Op(0));
            queues.wake(0);
            queues.push(0, Entry::Op(1));
            if queues.is_unattended(0) {
                queues.help(0);
            }
            queues.push(0, Entry::Op(2));
            queues.reach(queues.end(0));
        });
    }

    #[test]
    fn loom_a_stream_sees_the_work_that_it_waited_for() {
        model(&[0, 1], 4, 2, |queues| {
            queues.push(0, Entry::Op(0));
            queues.wake(0);
            queues.push(1, Entry::Await(queues.record(0)));
            queues.push(1, Entry::Op(1));
            queues.wake(1);
            queues.reach(queues.end(1));
        });
    }
}
