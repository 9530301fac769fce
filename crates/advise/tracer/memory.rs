//! Measures how much data the rank uses, from the accessed bits of its pages, and notes the cache's size.
//!
//! The tracer does not know the step. So it measures over ever longer spans, and the analysis picks one.

use std::ffi::c_int;
use std::fs;

use crate::recorder::Notes;
use crate::system::{mmap, munmap, now, sched_getcpu};

/// When the first span begins, in nanoseconds after `MPI_Init`.
const FIRST: i64 = 100_000_000;
/// A span lasts for this fraction of the time before it.
const SPAN_DIVISOR: i64 = 4;
/// Walking the page tables may take one part in so many of the run.
const COST_DIVISOR: i64 = 300;

pub struct WorkingSet {
    began: i64,
    /// When `advance` is to be called.
    pub due: i64,
    /// When the present span began, and how long that took.
    span: Option<(i64, i64)>,
}

/// A page whose address the TLB still has is not marked again. Linux empties the TLB when many pages are unmapped.
fn empty_tlb() {
    const BYTES: usize = 256 << 10;
    const READ: c_int = 0x1;
    const PRIVATE_ANONYMOUS_POPULATE: c_int = 0x2 | 0x20 | 0x8000;
    // SAFETY: the mapping is new, and nothing else knows of it.
    unsafe {
        let at = mmap(0, BYTES, READ, PRIVATE_ANONYMOUS_POPULATE, -1, 0);
        if at != -1 {
            munmap(at, BYTES);
        }
    }
}

fn kilobytes(text: &str) -> Option<u64> {
    text.trim_matches(|char: char| !char.is_ascii_digit()).parse::<u64>().ok().map(|count| count << 10)
}

/// Leaves out code and files, whose bits other processes set too.
fn referenced_data() -> Option<u64> {
    let maps = String::from_utf8_lossy(&fs::read("/proc/self/smaps").ok()?).into_owned();
    let field = |name| maps.lines().filter_map(move |line| kilobytes(line.strip_prefix(name)?));
    Some(field("Referenced:").zip(field("Anonymous:")).map(|(referenced, data)| referenced.min(data)).sum())
}

impl WorkingSet {
    pub fn new(began: i64) -> Self {
        Self { began, due: began + FIRST, span: None }
    }

    /// Begins or ends a span.
    pub fn advance(&mut self, notes: &mut Notes) {
        let start = now();
        let elapsed = start - self.began;
        if let Some((opened, cost)) = self.span.take() {
            if let Some(bytes) = referenced_data() {
                notes.add(format_args!("touched {opened} {start} {bytes}"));
            }
            self.due = start + (elapsed / 2).max((cost + now() - start) * COST_DIVISOR);
        } else if fs::write("/proc/self/clear_refs", "1").is_ok() {
            empty_tlb();
            self.span = Some((start, now() - start));
            self.due = now() + elapsed / SPAN_DIVISOR;
        } else {
            self.due = i64::MAX;
        }
    }
}

pub fn note_cache(notes: &mut Notes) {
    let core = sched_getcpu();
    let read = |index, name| fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/cache/index{index}/{name}"));
    let caches =
        (0..).map_while(|index| Some((kilobytes(&read(index, "size").ok()?)?, read(index, "shared_cpu_list").ok()?)));
    if let Some((bytes, cores)) = caches.max() {
        notes.add(format_args!("cache {bytes} {}", cores.trim()));
    }
}
