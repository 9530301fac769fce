//! The one protocol behind every team operation: each member posts a value and reads everyone's.
//!
//! A member writes its value in a note of its own, then stores the meeting's stamp there with
//! release ordering. It leaves once it has loaded that stamp, with acquire ordering, from every
//! member's note. So all that any member did before the meeting happens before all that any does
//! after it: a meeting is a barrier, and the values are safe to read. It costs one transfer of a
//! cache line, and when threads outnumber cores, one turn on a core for each.
//!
//! A member has two notes and alternates them. It rewrites a note two meetings later, so only after
//! all have arrived at the meeting between, and each did that after it had read the note.
//!
//! The rendezvous is two meetings with the leader's work between them: the first orders the work
//! after everyone's past, and the second orders it before everyone's future.
//!
//! A note also names the type of its value. Members that take different paths find that out, or
//! that one of them has left the launch, and panic instead of misreading or hanging.

use std::any::TypeId;
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Release};
#[cfg(not(loom))]
use std::{cell::UnsafeCell, sync::atomic::AtomicU64};

use khumbu_bell::{Bell, Padded};
#[cfg(loom)]
use loom::{cell::UnsafeCell, sync::atomic::AtomicU64};

const INLINE: usize = 64;
/// A stamp is the launch's number, then this many bits that count its meetings.
const COUNT_BITS: u32 = 16;

#[repr(C)]
struct Content {
    kind: TypeId,
    inline: [MaybeUninit<u8>; INLINE],
    spilled: Vec<MaybeUninit<u8>>,
}

#[repr(C)]
struct Note {
    stamp: AtomicU64,
    /// The last launch that the member has left.
    left: AtomicU64,
    content: UnsafeCell<Content>,
}

impl Default for Note {
    fn default() -> Self {
        let content =
            Content { kind: TypeId::of::<()>(), inline: [MaybeUninit::uninit(); INLINE], spilled: Vec::new() };
        Self { stamp: AtomicU64::new(0), left: AtomicU64::new(0), content: UnsafeCell::new(content) }
    }
}

impl Note {
    #[inline]
    fn with<R>(&self, use_it: impl FnOnce(*const Content) -> R) -> R {
        cfg_select! { loom => self.content.with(use_it), _ => use_it(self.content.get()) }
    }

    #[inline]
    fn with_mut<R>(&self, use_it: impl FnOnce(*mut Content) -> R) -> R {
        cfg_select! { loom => self.content.with_mut(use_it), _ => use_it(self.content.get()) }
    }
}

/// What one thread brings to meetings. A team uses its leader's bell.
#[derive(Default)]
pub(crate) struct Seat {
    notes: [Padded<Note>; 2],
    bell: Padded<Bell>,
}

// SAFETY: the protocol above keeps a note's writer and its readers apart, and values are `Send`.
unsafe impl Sync for Seat {}

/// Unwinds a member whose team cannot meet because another member has left.
pub(crate) struct Abandoned;

/// One member's part in its team's meetings, for one launch.
pub(crate) struct Meeting<'a> {
    seats: &'a [Seat],
    pub rank: usize,
    launch: u64,
    crowded: bool,
    count: Cell<u64>,
    /// Set during a meeting, and for good if one fails, so that unwinding cannot break the protocol.
    busy: Cell<bool>,
}

impl<'a> Meeting<'a> {
    /// # Safety
    /// `launch` is above 0 and new to these seats, earlier launches on them have ended, and each
    /// rank is taken once.
    #[inline]
    pub unsafe fn join(seats: &'a [Seat], rank: usize, launch: u64, crowded: bool) -> Self {
        Self { seats, rank, launch, crowded, count: Cell::new(0), busy: Cell::new(false) }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.seats.len()
    }

    /// Meets the team, and folds each member's rank and value, in order.
    #[inline]
    pub fn gather<T: Copy + Send + 'static, A>(&self, value: T, init: A, mut fold: impl FnMut(A, usize, T) -> A) -> A {
        if self.seats.len() == 1 {
            return fold(init, 0, value);
        }
        assert!(!self.busy.replace(true), "a team operation was called inside another, or after one failed");
        let count = self.count.replace((self.count.get() + 1) % (1 << COUNT_BITS));
        let (side, stamp) = (count as usize % 2, self.launch << COUNT_BITS | count);
        let own = &self.seats[self.rank].notes[side];
        own.with_mut(|content| {
            // SAFETY: all have finished with this note, as argued above.
            let content = unsafe { &mut *content };
            content.kind = TypeId::of::<T>();
            if size_of::<T>() > INLINE {
                content.spilled.resize(size_of::<T>(), MaybeUninit::uninit());
            }
            let place =
                if size_of::<T>() > INLINE { content.spilled.as_mut_ptr() } else { content.inline.as_mut_ptr() };
            // SAFETY: the place has room for a `T`.
            unsafe { place.cast::<T>().write_unaligned(value) };
        });
        own.stamp.store(stamp, Release);
        self.await_all(side, stamp);

        let read = |content: *const Content| {
            // SAFETY: the stamp has published the note, and it stays as it is until our next meeting.
            let content = unsafe { &*content };
            assert!(content.kind == TypeId::of::<T>(), "the members of a team called different team operations");
            let place = if size_of::<T>() > INLINE { content.spilled.as_ptr() } else { content.inline.as_ptr() };
            // SAFETY: the note holds a `T`, which may be copied to another thread.
            unsafe { place.cast::<T>().read_unaligned() }
        };
        let each = |total, (rank, seat): (usize, &Seat)| {
            fold(total, rank, if rank == self.rank { value } else { seat.notes[side].with(read) })
        };
        let total = self.seats.iter().enumerate().fold(init, each);
        self.busy.set(false);
        total
    }

    #[inline]
    fn await_all(&self, side: usize, stamp: u64) {
        let (bell, mut arrived, mut abandoned) = (&self.seats[0].bell, 0, false);
        bell.wait(self.crowded, || {
            while let Some(note) = self.seats.get(arrived).map(|seat| &seat.notes[side]) {
                if arrived != self.rank && note.stamp.load(Acquire) != stamp {
                    // It may have arrived and left between the two loads, so look again.
                    abandoned = note.left.load(Acquire) == self.launch && note.stamp.load(Acquire) != stamp;
                    return abandoned;
                }
                arrived += 1;
            }
            true
        });
        if abandoned {
            std::panic::resume_unwind(Box::new(Abandoned));
        }
        // Sleepers need everyone, so it is enough to ring now, when our store has long been done.
        bell.ring();
    }

    /// Meets the team, and returns what `work` gave on the leader, which ran it alone.
    #[inline]
    pub fn rendezvous<R: Copy + Send + 'static>(&self, work: impl FnOnce() -> R) -> R {
        self.agree(());
        let result = self.gather((self.rank == 0).then(|| self.apart(work)), None, |first, _, result| first.or(result));
        result.expect("the leader gives a result")
    }

    /// Runs `work`, during which a team operation panics.
    #[inline]
    pub fn apart<R>(&self, work: impl FnOnce() -> R) -> R {
        let before = self.busy.replace(true);
        let result = work();
        self.busy.set(before);
        result
    }

    /// Meets the team, and panics unless all give the same value.
    #[inline]
    pub fn agree<T: Copy + PartialEq + Send + 'static>(&self, value: T) {
        self.gather(value, (), |(), _, other| {
            assert!(other == value, "the members of a team passed different arguments to a team operation")
        });
    }
}

impl Drop for Meeting<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.seats.len() > 1 {
            self.seats[self.rank].notes.iter().for_each(|note| note.left.store(self.launch, Release));
            self.seats[0].bell.ring();
        }
    }
}

#[cfg(all(test, loom))]
mod tests {
    use super::*;

    struct Racy(UnsafeCell<usize>);
    // SAFETY: loom checks every access.
    unsafe impl Sync for Racy {}

    impl Racy {
        fn add(&self, more: usize) {
            // SAFETY: loom checks every access.
            self.0.with_mut(|value| unsafe { *value += more });
        }

        fn get(&self) -> usize {
            // SAFETY: loom checks every access.
            self.0.with(|value| unsafe { *value })
        }
    }

    fn team(size: usize, preemptions: usize, member: fn(&Meeting, &[Racy])) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(preemptions);
        model.check(move || {
            let seats: &[Seat] = Vec::leak((0..size).map(|_| Seat::default()).collect());
            let cells: &[Racy] = Vec::leak((0..size).map(|_| Racy(UnsafeCell::new(0))).collect());
            // SAFETY: the seats are new, and each rank is taken once.
            let run = move |rank| member(&unsafe { Meeting::join(seats, rank, 1, true) }, cells);
            let others: Vec<_> = (1..size).map(|rank| loom::thread::spawn(move || run(rank))).collect();
            run(0);
            others.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }

    #[test]
    fn loom_a_barrier_publishes_writes() {
        team(3, 1, |meeting, cells| {
            cells[meeting.rank].add(1);
            meeting.agree(());
            assert_eq!(cells.iter().map(Racy::get).sum::<usize>(), 3);
        });
    }

    #[test]
    fn loom_notes_are_reused_safely() {
        team(2, 2, |meeting, _| {
            for round in 0..3 {
                assert_eq!(meeting.gather(round + meeting.rank, 0, |sum, _, value| sum + value), 2 * round + 1);
            }
        });
    }

    #[test]
    fn loom_the_leader_is_alone_in_a_rendezvous() {
        team(2, 3, |meeting, cells| {
            cells[meeting.rank].add(1);
            meeting.rendezvous(|| cells.iter().for_each(|cell| cell.add(10)));
            assert_eq!(cells.iter().map(Racy::get).sum::<usize>(), 22);
        });
    }
}
