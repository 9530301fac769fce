//! When a nest is deferred, and when the queue runs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Instant;

use crate::band::{Band, Span};
use crate::frame::Frame;
use crate::openmp::has_threads;
use crate::say;
use crate::schedule::{Order, Schedule};
use crate::stalls::Stalls;
use crate::tuning::Tuning;

/// A nest with fewer iterations is small: its data fit a core's cache, so it never starts a queue.
const LARGE: i64 = 1 << 16;
/// So much data may fit the last cache. If fusing it saves no more than the guards and the rows that run out of turn may
/// cost, which a tile's timing does not see, nests of that size count as small from then on.
const CACHED_BYTES: i64 = 16 << 20;
const OVERHEAD_PERCENT: u128 = 15;
/// After this many large nests, the queue runs when the first of them comes again. Longer chains gain little more, and
/// ending there makes the same sequences recur.
const CHAIN: usize = 48;
/// It does so sooner if a row of all arrays for each nest is this much, as with the planes of a large grid. That is
/// about what the wavefront needs in the cache.
const WAVEFRONT_BYTES: i64 = 8 << 20;
/// A row goes across an array if it spans more than so many times the distance from the first row to the last.
const ACROSS: i64 = 32;
/// A nest that has run unfused so many times in a row starts a queue only once in `RETRY` times.
const FUTILE: u64 = 10;
const RETRY: u64 = 256;
/// Bounds the search for conflicts.
const MOST_NESTS: usize = 256;
/// A count from a bound that is never used may be anything. This keeps sums of them in range.
const MOST_ITERATIONS: i64 = 1 << 48;
/// After so many calls in a row that found the queue empty, translated code stops making them.
const IDLE_CALLS: u32 = 4096;
/// While nests are queued, each guard and each small nest takes time. Large nests earn credit for that, one for each
/// iteration, and the queue runs when it is spent. At these prices they add a few percent at most.
const GUARD_PRICE: i64 = 1 << 11;
const SMALL_NEST_PRICE: i64 = 1 << 14;
/// Under `KHUMBU_DEFER=all`, a queue runs in this many tiles.
const TEST_TILES: i64 = 7;

/// A COMMON block, which translated code tests before it makes a call.
#[repr(C)]
pub(crate) struct Switches {
    /// Whether guards are needed.
    active: AtomicI64,
    /// A nest with fewer iterations just runs.
    least: AtomicI64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Off,
    On,
    /// Defers and fuses nests of any size, so that a small test shows what a large job would compute.
    All,
}

/// The nest that is being described.
#[derive(Default)]
pub(crate) struct Draft {
    pub frame: Frame,
    pub bands: Vec<Band>,
    /// How many of the bands belong to the arrays before the latest.
    pub earlier: usize,
    /// Whether an array shares memory with another, or has a reach that makes no sense.
    pub is_spoilt: bool,
    is_open: bool,
    count: i64,
}

impl Draft {
    pub fn add_reach(&mut self, reach: &[i64], writes: bool) {
        let known = self.bands.len();
        self.is_spoilt |= self.frame.add_bands(reach, writes, &mut self.bands).is_none();
        // The body is compiled on the promise that its arguments do not overlap.
        let overlaps = |band: &Band| self.bands[..self.earlier].iter().any(|other| other.conflicts_with(band));
        self.is_spoilt |= self.bands[known..].iter().any(overlaps);
    }
}

pub(crate) struct Process {
    switches: &'static Switches,
    mode: Mode,
    /// A nest with fewer iterations never starts a queue.
    large: i64,
    /// The most iterations of any queued nest.
    largest: i64,
    schedule: Schedule,
    /// The first `queued` belong to the schedule's nests. The others are spare.
    frames: Vec<Frame>,
    queued: usize,
    /// Where the queue's large nests are in the source.
    sites: Vec<i64>,
    /// For each of those places, how many times in a row it has not been fused.
    unfused: HashMap<i64, u64>,
    tuning: Tuning,
    stalls: Stalls,
    idle: u32,
    credit: i64,
    pub draft: Draft,
    /// How many nests were ever queued.
    pub deferred: u64,
    /// The procedure that a translated caller is about to call, and that may return with nests queued.
    pub callee: i64,
}

impl Process {
    pub fn new(switches: &'static Switches) -> Self {
        let mode = match std::env::var_os("KHUMBU_DEFER").unwrap_or_default().to_string_lossy().to_lowercase().trim() {
            "" | "on" | "1" => Mode::On,
            "off" | "0" => Mode::Off,
            "all" => Mode::All,
            other => {
                say(format_args!("KHUMBU_DEFER is {other:?}, but may be on, off or all; taking it as off"));
                Mode::Off
            }
        };
        let folder = std::env::var_os("KHUMBU_WINNERS").filter(|folder| !folder.is_empty());
        let process = Self {
            switches,
            mode,
            large: match mode {
                Mode::Off => i64::MAX,
                Mode::On => LARGE,
                Mode::All => 1,
            },
            largest: 0,
            schedule: Schedule::default(),
            frames: Vec::new(),
            queued: 0,
            sites: Vec::new(),
            tuning: Tuning::new(folder.map(Into::into)),
            unfused: HashMap::new(),
            stalls: Stalls::default(),
            idle: 0,
            credit: 0,
            draft: Draft::default(),
            deferred: 0,
            callee: 0,
        };
        process.set_active(false);
        process
    }

    fn set_active(&self, is_active: bool) {
        self.switches.active.store(is_active.into(), Relaxed);
        self.switches.least.store(if is_active { i64::MIN } else { self.large }, Relaxed);
    }

    /// Whether the queue is empty. Guards go on for a while after it has run: a compiler reloads an array only if it
    /// has been passed to one.
    fn is_idle(&mut self) -> bool {
        self.stalls.end_message();
        self.idle = if self.queued == 0 { self.idle.saturating_add(1) } else { 0 };
        if self.idle == IDLE_CALLS {
            self.set_active(false);
        }
        self.queued == 0
    }

    fn pay(&mut self, price: i64) {
        if self.queued > 0 && self.credit < price {
            self.drain();
        } else if self.queued > 0 {
            self.credit -= price;
        }
    }

    /// Starts the description of a nest of `count` iterations, unless it may as well run now.
    pub fn open(&mut self, count: i64, has_results: bool) -> bool {
        if count < self.large {
            self.pay(SMALL_NEST_PRICE);
        }
        if self.is_idle() && (count < self.large || has_results) {
            return false;
        } else if has_threads() {
            self.drain();
            return false;
        }
        self.draft.bands.clear();
        (self.draft.is_spoilt, self.draft.is_open, self.draft.count) = (false, true, count.min(MOST_ITERATIONS));
        true
    }

    /// Queues the nest that has been described. If it returns false, the nest must run now, and safely can.
    pub fn add(&mut self, site: i64, order: Order) -> bool {
        let (rows, is_large) = (self.draft.frame.rows(), self.draft.count >= self.large);
        self.draft.is_open = self.draft.is_spoilt;
        if self.draft.is_spoilt || rows == 0 {
            return false;
        }
        // With its loops in the wrong order, each row crosses the whole array and nothing can be fused with it. In its
        // place the compiler may have swapped them, and then it is many times as fast as the body.
        let mut written = self.draft.bands.iter().filter(|band| band.writes);
        let is_across = written.any(|band| band.stride != 0 && band.bytes.len() > band.stride.abs() * rows * ACROSS);
        let stays = if is_large { is_across && self.mode == Mode::On } else { order == Order::Carried };
        if stays {
            std::mem::take(&mut self.draft.bands).iter().for_each(|band| self.settle(band));
            return false;
        }
        if self.queued == 0 && self.is_futile(site) {
            return false;
        }
        let is_long = || {
            self.sites.len() >= CHAIN || self.sites.len() as i64 * self.schedule.footprint() / rows >= WAVEFRONT_BYTES
        };
        if is_large && self.sites.first() == Some(&site) && is_long() || self.queued == MOST_NESTS {
            self.drain();
        }
        if !is_large && !self.draft.bands.iter().any(|band| self.schedule.conflicts_with(band)) {
            return false;
        }
        self.schedule.push(rows, (self.draft.count / rows).max(1), self.draft.bands.clone(), order);
        self.largest = self.largest.max(self.draft.count);
        if is_large {
            self.sites.push(site);
            self.credit = self.credit.saturating_add(self.draft.count.max(LARGE));
        }
        self.frames.resize_with(self.frames.len().max(self.queued + 1), Frame::default);
        let place = self.queued;
        std::mem::swap(&mut self.frames[place], &mut self.draft.frame);
        (self.queued, self.deferred, self.idle) = (place + 1, self.deferred + 1, 0);
        self.set_active(true);
        if order == Order::Carried {
            self.drain();
            std::mem::swap(&mut self.frames[place], &mut self.draft.frame);
        }
        true
    }

    /// Whether a nest had better not start a queue. Its body may be slower than the original, of which the compiler
    /// knew more, and only fusing makes up for that.
    fn is_futile(&mut self, site: i64) -> bool {
        let Some(times) = self.unfused.get_mut(&site).filter(|times| **times >= FUTILE) else { return false };
        *times += 1;
        !times.is_multiple_of(RETRY)
    }

    /// Ends a description. A nest that could not be described may touch anything.
    pub fn close(&mut self) {
        if std::mem::take(&mut self.draft.is_open) {
            self.drain();
        }
    }

    /// Runs what must come before an access to `bytes`.
    pub fn touch(&mut self, bytes: Span, writes: bool) {
        self.pay(GUARD_PRICE);
        if !self.is_idle() {
            self.settle(&Band::new(bytes, 0, writes, 1));
        }
    }

    fn settle(&mut self, access: &Band) {
        if !self.schedule.settle(access, &mut |index, rows| self.frames[index].run(rows)) {
            self.drain();
        }
    }

    /// Notes the procedure that is about to be called.
    pub fn call(&mut self, callee: i64) {
        self.pay(GUARD_PRICE);
        self.is_idle();
        self.callee = callee;
    }

    /// Comes before a call of MPI, which may wait for another rank.
    pub fn message(&mut self) {
        if self.stalls.take_turns() && self.mode == Mode::On {
            self.drain();
        } else if !self.is_idle() {
            self.stalls.start_message();
        }
    }

    /// Runs all queued nests.
    pub fn drain(&mut self) {
        self.callee = 0;
        if self.is_idle() {
            return;
        }
        let start = Instant::now();
        let (schedule, mut run) = (&mut self.schedule, |index: usize, rows| self.frames[index].run(rows));
        let may_fuse = if self.mode == Mode::All {
            schedule.drain(TEST_TILES, &mut run);
            true
        } else if self.sites.len() < 2 {
            schedule.drain(1, &mut run);
            false
        } else {
            // The key leaves out addresses, and takes the size only roughly, so that later jobs find it.
            let bytes = schedule.footprint().max(1);
            let mix = |key: u64, &site: &i64| (key ^ site as u64).wrapping_mul(0x0100_0000_01b3);
            let key = self.sites.iter().fold(bytes.ilog2().into(), mix);
            let percent = if bytes <= CACHED_BYTES { OVERHEAD_PERCENT } else { 0 };
            let may_fuse =
                self.tuning.run(key, schedule.work(), percent, |tile| schedule.drain(bytes / tile, &mut run));
            if bytes <= CACHED_BYTES && self.tuning.is_in_vain() {
                self.large = self.large.max(self.largest + 1);
            }
            may_fuse
        };
        for &site in &self.sites {
            let times = self.unfused.entry(site).or_default();
            *times = if may_fuse { 0 } else { *times + 1 };
        }
        self.stalls.ran(self.sites.len(), start.elapsed());
        (self.queued, self.largest) = (0, 0);
        self.sites.clear();
    }

    pub fn verdict(&self) -> Option<String> {
        match self.mode {
            Mode::Off => None,
            _ if self.deferred == 0 && has_threads() => Some("nests are not deferred under OpenMP threads".into()),
            Mode::On if self.stalls.take_turns() => {
                Some(self.tuning.verdict(self.deferred) + "; ranks waited for each other, so messages ended the queue")
            }
            _ => Some(self.tuning.verdict(self.deferred)),
        }
    }
}
