//! Ranks as threads.
//!
//! Each rank has an inbox, under a lock, in which sends meet receives. A small send is copied into
//! the inbox and is done at once. Otherwise, once both sides are there, whichever rank looks first
//! copies straight from buffer to buffer, outside the lock. So the copy falls to a rank that had
//! nothing else to do, and neither needs the other to make progress.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock, PoisonError};
#[cfg(not(loom))]
use std::sync::{Mutex, MutexGuard, atomic::AtomicBool, atomic::AtomicUsize};

use khumbu_bell::{Bell, Padded};
#[cfg(loom)]
use loom::sync::{Mutex, MutexGuard, atomic::AtomicBool, atomic::AtomicUsize};

use crate::span::Span;
use crate::transport::{Side, Ticket, Transport, wrong_call, wrong_type};
use crate::{Comm, Error, Result, panic_text, require};

#[cfg(all(test, loom))]
mod models;

const EAGER_BYTES: usize = 256;
/// Small sends stop being eager when this many entries wait, so that a sender cannot run far ahead.
const EAGER_ENTRIES: usize = 32;
const STACK_BYTES: usize = 8 << 20;
const MOST_RANKS: usize = 4096;

/// A communicator, a sending thread and a tag.
type Key = (usize, usize, u32);

enum Phase {
    Open,
    Copying,
    Done(Result<usize>),
}

struct Entry {
    key: Key,
    /// The send and the receive. An eager send's start is null.
    spans: [Option<Span>; 2],
    phase: Phase,
    tickets: u8,
    eager: [MaybeUninit<u8>; EAGER_BYTES],
}

struct Inbox {
    entries: Vec<Entry>,
    free: Vec<usize>,
    /// The entries that lack a side, oldest first.
    unmatched: VecDeque<usize>,
}

impl Inbox {
    /// The place in `unmatched` of the oldest entry that lacks `side`.
    fn awaiting(&self, key: Key, side: Side) -> Option<usize> {
        self.unmatched
            .iter()
            .position(|&index| self.entries[index].key == key && self.entries[index].spans[side as usize].is_none())
    }

    fn release(&mut self, index: usize) {
        self.entries[index].tickets -= 1;
        self.free.extend((self.entries[index].tickets == 0).then_some(index));
    }
}

struct Station {
    inbox: Padded<Mutex<Inbox>>,
    /// Counts whatever this rank may be waiting for.
    news: Padded<AtomicUsize>,
    bell: Padded<Bell>,
    ended: AtomicBool,
}

struct World {
    stations: Vec<Station>,
    aborted: OnceLock<String>,
    contexts: AtomicUsize,
    cores: usize,
}

impl World {
    fn inbox(&self, thread: usize) -> MutexGuard<'_, Inbox> {
        self.stations[thread].inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tell(&self, thread: usize) {
        self.stations[thread].news.fetch_add(1, Release);
        self.stations[thread].bell.ring();
    }

    fn tell_all(&self) {
        (0..self.stations.len()).for_each(|thread| self.tell(thread));
    }

    /// Why nothing more will come from `peer`, if so.
    fn gone(&self, peer: usize) -> Option<Error> {
        let ended = || {
            self.stations[peer]
                .ended
                .load(Acquire)
                .then(|| format!("rank {peer} ended while another rank was waiting for it"))
        };
        self.aborted.get().cloned().or_else(ended).map(Error::Peer)
    }
}

struct Threads {
    world: Arc<World>,
    context: usize,
    thread: usize,
    /// The thread of each rank.
    members: Vec<usize>,
}

impl Threads {
    /// Repeats `look` whenever there is news, until it has a result.
    fn watch<R>(&self, mut look: impl FnMut() -> Option<R>) -> R {
        let station = &self.world.stations[self.thread];
        loop {
            let seen = station.news.load(Acquire);
            if let Some(result) = look() {
                return result;
            }
            station.bell.wait(self.cores() == 0, || station.news.load(Acquire) != seen);
        }
    }

    /// Moves the ticket's transfer along, and ends the ticket if there is a result.
    /// With `give_up`, there is one unless the peer is copying.
    fn look(&self, ticket: &Ticket, give_up: Option<Error>) -> Option<Result<usize>> {
        let [peer, index, _] = ticket.words;
        let mut inbox = self.world.inbox(if ticket.side == Side::Send { peer } else { self.thread });
        let entry = &mut inbox.entries[index];
        let result = match (&entry.phase, entry.spans) {
            (Phase::Done(result), _) => result.clone(),
            (Phase::Copying, _) => return None,
            (Phase::Open, [Some(send), Some(receive)]) if send.start.is_null() => {
                // SAFETY: the entry holds the eager bytes, and the receiver's ticket is alive.
                unsafe { deliver(Span { start: entry.eager.as_mut_ptr().cast(), ..send }, receive, entry.key) }
            }
            (Phase::Open, [Some(send), Some(receive)]) => {
                let key = entry.key;
                entry.phase = Phase::Copying;
                drop(inbox);
                #[cfg(loom)]
                loom::thread::yield_now(); // so that the peer can act between the unlocking and the copy
                // SAFETY: both tickets are alive, and neither can end while the phase is `Copying`.
                let result = unsafe { deliver(send, receive, key) };
                inbox = self.world.inbox(if ticket.side == Side::Send { peer } else { self.thread });
                inbox.entries[index].phase = Phase::Done(result.clone());
                inbox.release(index);
                drop(inbox);
                self.world.tell(peer);
                return Some(result);
            }
            (Phase::Open, _) => {
                let cause = give_up?;
                inbox.unmatched.retain(|&other| other != index);
                Err(cause)
            }
        };
        inbox.release(index);
        Some(result)
    }
}

/// # Safety
/// Both spans must be valid, and nothing else may use `receive`.
unsafe fn deliver(send: Span, receive: Span, (_, sender, tag): Key) -> Result<usize> {
    let (bytes, room) = (send.bytes, receive.bytes);
    if send.label != receive.label {
        return Err(wrong_call(sender));
    }
    require!(
        bytes <= room,
        "a message of {bytes} bytes from rank {sender} with tag {tag} does not fit a receive of {room}"
    );
    if bytes > 0 && send.kind != receive.kind {
        return Err(wrong_type(sender, tag));
    }
    // SAFETY: the caller promises both, and the message fits.
    unsafe { std::ptr::copy(send.start, receive.start, bytes) };
    Ok(bytes)
}

/// The index in the ticket of an eager send, which is done already.
const SENT: usize = usize::MAX;

impl Transport for Threads {
    unsafe fn start(&self, side: Side, span: Span, peer: usize, tag: u32) -> Result<Ticket> {
        let peer = self.members[peer];
        let (sender, receiver) = if side == Side::Send { (self.thread, peer) } else { (peer, self.thread) };
        let (key, mut guard) = ((self.context, sender, tag), self.world.inbox(receiver));
        let inbox = &mut *guard;
        let eager = side == Side::Send && span.bytes <= EAGER_BYTES && inbox.unmatched.len() < EAGER_ENTRIES;
        let matched = inbox.awaiting(key, side).and_then(|place| inbox.unmatched.remove(place));
        let index = matched.unwrap_or_else(|| {
            let index = inbox.free.pop().unwrap_or_else(|| {
                inbox.entries.push(Entry {
                    key,
                    spans: [None; 2],
                    phase: Phase::Open,
                    tickets: 0,
                    eager: [MaybeUninit::uninit(); EAGER_BYTES],
                });
                inbox.entries.len() - 1
            });
            let entry = &mut inbox.entries[index];
            (entry.key, entry.spans, entry.phase) = (key, [None; 2], Phase::Open);
            inbox.unmatched.push_back(index);
            index
        });
        let entry = &mut inbox.entries[index];
        if eager {
            // SAFETY: the caller promises the source, and the entry has room.
            unsafe { std::ptr::copy_nonoverlapping(span.start, entry.eager.as_mut_ptr().cast(), span.bytes) };
        }
        entry.spans[side as usize] =
            Some(Span { start: if eager { std::ptr::null_mut() } else { span.start }, ..span });
        entry.tickets += u8::from(!eager);
        let awaited = side == Side::Send || entry.tickets == 2;
        drop(guard);
        if awaited {
            self.world.tell(peer);
        }
        Ok(Ticket { side, words: [peer, if eager { SENT } else { index }, 0] })
    }

    fn finish(&self, ticket: &mut Ticket, block: bool) -> Result<Option<usize>> {
        if ticket.words[1] == SENT {
            return Ok(Some(0));
        }
        // A rank sends before it ends, so asking in this order cannot miss its last message.
        let look = || self.look(ticket, self.world.gone(ticket.words[0]));
        if block { Some(self.watch(look)) } else { look() }.transpose()
    }

    fn cancel(&self, ticket: Ticket) {
        if ticket.words[1] != SENT {
            drop(self.watch(|| self.look(&ticket, Some(Error::Usage(String::new())))));
        }
    }

    fn probe(&self, _: Span, from: usize, tag: u32) -> Result<usize> {
        self.watch(|| {
            let (gone, inbox) = (self.world.gone(self.members[from]), self.world.inbox(self.thread));
            let place = inbox.awaiting((self.context, self.members[from], tag), Side::Receive);
            place
                .and_then(|place| inbox.entries[inbox.unmatched[place]].spans[0])
                .map(|send| Ok(send.bytes))
                .or(gone.map(Err))
        })
    }

    fn subset(&self, members: &[usize], first: &dyn Fn(usize) -> Result<usize>) -> Result<Box<dyn Transport>> {
        let context = first(self.world.contexts.fetch_add(1, Relaxed))?;
        let members = members.iter().map(|&rank| self.members[rank]).collect();
        Ok(Box::new(Self { world: Arc::clone(&self.world), context, thread: self.thread, members }))
    }

    fn node(&self) -> Result<usize> {
        Ok(0)
    }

    fn cores(&self) -> usize {
        self.world.cores / self.world.stations.len()
    }

    fn library(&self) -> String {
        "thread ranks".into()
    }

    fn abort(&self, cause: &str) {
        self.world.aborted.get_or_init(|| format!("rank {}: {cause}", self.thread));
        self.world.tell_all();
    }
}

impl World {
    fn new(ranks: usize) -> Arc<Self> {
        let station = |_| {
            let room = 2 * EAGER_ENTRIES;
            let inbox = Inbox {
                entries: Vec::with_capacity(room),
                free: Vec::with_capacity(room),
                unmatched: VecDeque::with_capacity(room),
            };
            Station {
                inbox: Padded::new(Mutex::new(inbox)),
                news: Padded::default(),
                bell: Padded::default(),
                ended: AtomicBool::new(false),
            }
        };
        let cores = khumbu_bell::cpus::cores();
        Arc::new(Self {
            stations: (0..ranks).map(station).collect(),
            aborted: OnceLock::new(),
            contexts: AtomicUsize::new(1),
            cores,
        })
    }

    /// Says that a rank will start no more transfers.
    fn end(&self, thread: usize) {
        self.stations[thread].ended.store(true, Release);
        self.tell_all();
    }

    fn comm(self: &Arc<Self>, thread: usize) -> Comm {
        let ranks = self.stations.len();
        Comm::new(
            thread,
            ranks,
            Box::new(Threads { world: Arc::clone(self), context: 0, thread, members: (0..ranks).collect() }),
        )
    }
}

impl Comm {
    /// A communicator of one rank: the calling thread.
    pub fn alone() -> Self {
        World::new(1).comm(0)
    }
}

/// Runs `program` once on each of `ranks` threads, the caller's being rank 0, and returns each one's result.
///
/// # Errors
/// With the error or panic of the first rank to fail. A rank that waits for one that has ended
/// fails in turn, so none hangs.
pub fn launch<R: Send, E: From<Error> + Send>(
    ranks: usize,
    program: impl Fn(Comm) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    if !(1..=MOST_RANKS).contains(&ranks) {
        return Err(Error::Usage(format!("cannot run {ranks} ranks as threads: the limit is 1 to {MOST_RANKS}")).into());
    }
    let world = World::new(ranks);
    let failure = std::sync::Mutex::new(None);
    let end = |thread: usize, outcome: Result<R, E>| {
        let result =
            outcome.map_err(|error| _ = failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error));
        world.end(thread);
        result.ok()
    };
    let run = |thread: usize| {
        let comm = world.comm(thread);
        let panicked =
            |panic: Box<_>| Err(Error::Peer(format!("rank {thread} panicked: {}", panic_text(&*panic))).into());
        end(thread, catch_unwind(AssertUnwindSafe(|| program(comm))).unwrap_or_else(panicked))
    };
    let cpus = khumbu_bell::cpus::Cpus::of_process();
    let results: Vec<Option<R>> = std::thread::scope(|scope| {
        let spawn = |thread: usize| {
            let spawned = std::thread::Builder::new()
                .name(format!("rank-{thread}"))
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, move || {
                    cpus.adopt();
                    run(thread)
                });
            spawned
                .map_err(|cause| end(thread, Err(Error::System(format!("cannot start rank {thread}: {cause}")).into())))
                .ok()
        };
        let others: Vec<_> = (1..ranks).map(spawn).collect();
        [run(0)].into_iter().chain(others.into_iter().map(|thread| thread?.join().ok()?)).collect()
    });
    failure
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner)
        .map_or_else(|| Ok(results.into_iter().flatten().collect()), Err)
}
