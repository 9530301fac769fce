//! A job's calls, as read from the files that `format` describes. Times are in nanoseconds.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::Error;
use crate::format::{Part, Record, rank_file, unescape};

/// A place in the code, which is the same on all ranks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// An index into `Trace::modules`.
    pub module: usize,
    /// The address in that file.
    pub address: u64,
}

/// A function of MPI, and where it is called.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// Without its prefix, as in `Isend`.
    pub function: String,
    pub place: Option<Place>,
    /// In Python, the calling function and its line.
    pub python: Option<(String, String)>,
}

/// A call of a rank's main thread, which is the one that makes the most calls.
pub struct Call {
    /// An index into `Trace::sites`.
    pub site: u32,
    pub start: i64,
    pub end: i64,
    /// Indices into the rank's `parts`.
    pub parts: Range<u32>,
    /// Whether real work comes before it, and not only packing.
    pub follows_work: bool,
    /// Of the ranks that it needs, the one that came last and when. The rank is an index into `Trace::ranks`.
    pub awaits: Option<(u32, i64)>,
}

impl Call {
    /// How long it waited for a late rank.
    pub fn late(&self) -> i64 {
        self.awaits.map_or(0, |(_, time)| (time - self.start).max(0))
    }

    /// The rest of its time.
    pub fn transfer(&self) -> i64 {
        self.end - self.start - self.late()
    }
}

/// The bytes of data that a rank used in a span of time.
pub struct Touched {
    pub span: Range<i64>,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Rank {
    pub number: usize,
    /// An index into `Trace::hosts`.
    pub host: usize,
    /// In order, and never overlapping.
    pub calls: Vec<Call>,
    /// Those of all its threads.
    pub parts: Vec<Part>,
    /// For each site as the rank numbers them, its index in `Trace::sites`.
    pub sites: Vec<u32>,
    pub samples: Vec<(i64, Place)>,
    /// At some times, for how long in all it had been kept from a core.
    pub preempted: Vec<(i64, i64)>,
    pub probes: Vec<Probe>,
    pub touched: Vec<Touched>,
    /// The size of its last level of cache, and the cores that share it.
    pub cache: Option<(u64, String)>,
    /// Whether its first calls were overwritten.
    pub is_cut: bool,
    pub has_threads: bool,
    pub is_unsampled: bool,
    pub has_finished: bool,
}

impl Rank {
    pub fn parts_of(&self, call: &Call) -> &[Part] {
        &self.parts[call.parts.start as usize..call.parts.end as usize]
    }

    /// The index of the first call that starts at `time` or later.
    pub fn call_from(&self, time: i64) -> usize {
        self.calls.partition_point(|call| call.start < time)
    }

    /// The indices of the calls that start in `window`.
    pub fn within(&self, window: &Range<i64>) -> Range<usize> {
        self.call_from(window.start)..self.call_from(window.end)
    }

    /// The time outside MPI before a call.
    pub fn gap_before(&self, call: usize) -> i64 {
        if call == 0 || call >= self.calls.len() { 0 } else { self.calls[call].start - self.calls[call - 1].end }
    }

    /// Changes every time. `correct` must keep them in order.
    pub fn correct_times(&mut self, correct: impl Fn(i64) -> i64) {
        let calls = self.calls.iter_mut().flat_map(|call| [&mut call.start, &mut call.end]);
        let spans = self.touched.iter_mut().flat_map(|touched| [&mut touched.span.start, &mut touched.span.end]);
        let posts = self.parts.iter_mut().map(|part| &mut part.posted);
        let samples =
            self.samples.iter_mut().map(|(time, _)| time).chain(self.preempted.iter_mut().map(|(time, _)| time));
        calls.chain(spans).chain(posts).chain(samples).for_each(|time| *time = correct(*time));
    }
}

pub struct Host {
    name: String,
    /// Added to its ranks' times, which puts them on its wall clock.
    epoch: i64,
}

#[derive(Default)]
pub struct Trace {
    /// The number of ranks of the job.
    pub size: usize,
    /// Those that left files, in order.
    pub ranks: Vec<Rank>,
    pub hosts: Vec<Host>,
    pub sites: Vec<Site>,
    pub modules: Vec<PathBuf>,
}

impl Trace {
    pub fn function(&self, site: u32) -> &str {
        &self.sites[site as usize].function
    }

    /// The function that started a part.
    pub fn function_of(&self, rank: &Rank, part: &Part) -> &str {
        rank.sites.get(usize::from(part.site)).map_or("", |&site| self.function(site))
    }

    /// The share of `window` in which other threads had the ranks' cores.
    pub fn preempted(&self, window: &Range<i64>) -> f64 {
        let share = |rank: &Rank| {
            let mut inside = rank.preempted.iter().filter(|(time, _)| window.contains(time));
            let (first, last) = (inside.next()?, inside.next_back()?);
            Some((last.1 - first.1) as f64 / (last.0 - first.0).max(1) as f64)
        };
        self.ranks.iter().filter_map(share).sum::<f64>() / self.ranks.len() as f64
    }

    /// The host of the rank with this number.
    pub fn host_of(&self, number: usize) -> Option<usize> {
        self.ranks.binary_search_by_key(&number, |rank| rank.number).ok().map(|at| self.ranks[at].host)
    }
}

struct Module {
    code: Range<u64>,
    bias: u64,
    index: usize,
}

fn place(modules: &[Module], address: u64) -> Option<Place> {
    let module = modules.iter().rev().find(|module| module.code.contains(&address))?;
    Some(Place { module: module.index, address: address.wrapping_sub(module.bias) })
}

/// Takes a number off the front of `line`.
fn take<T: FromStr>(line: &mut &str) -> Option<T> {
    let word;
    (word, *line) = line.split_once(' ').unwrap_or((line, ""));
    word.parse().ok()
}

#[derive(Default)]
struct Reader {
    trace: Trace,
    /// That of the first rank.
    id: Option<String>,
    sites: HashMap<Site, u32>,
    modules: HashMap<PathBuf, usize>,
}

impl Reader {
    /// `None` if the line is cut short, as a killed rank's last one may be.
    fn note(&mut self, rank: &mut Rank, modules: &mut Vec<Module>, mut line: &str) -> Option<()> {
        let (trace, rest) = (&mut self.trace, &mut line);
        match take::<String>(rest)?.as_str() {
            "job" => {
                let (size, epoch) = (take(rest)?, take(rest)?);
                trace.size = if trace.ranks.is_empty() { size } else { trace.size };
                rank.host = trace.hosts.iter().rposition(|host| host.name == line).unwrap_or_else(|| {
                    trace.hosts.push(Host { name: line.into(), epoch });
                    trace.hosts.len() - 1
                });
            }
            "module" => {
                let (code, bias, path) = (take(rest)?..take(rest)?, take(rest)?, unescape(rest)?);
                let index = *self.modules.entry(path.clone()).or_insert_with(|| {
                    trace.modules.push(path);
                    trace.modules.len() - 1
                });
                modules.push(Module { code, bias, index });
            }
            "site" => {
                // The return address is that of the instruction after the call, which may be on another line.
                let (function, place) = (take(rest)?, place(modules, take::<u64>(rest)?.saturating_sub(1)));
                let site = Site {
                    function,
                    place,
                    python: line.split_once(' ').map(|(caller, line)| (caller.into(), line.into())),
                };
                rank.sites.push(*self.sites.entry(site.clone()).or_insert_with(|| {
                    trace.sites.push(site);
                    trace.sites.len() as u32 - 1
                }));
            }
            "probe" => {
                rank.probes.push(Probe { peer: take(rest)?, bytes: take(rest)?, plain: take(rest)?, busy: take(rest)? })
            }
            "touched" => rank.touched.push(Touched { span: take(rest)?..take(rest)?, bytes: take(rest)? }),
            "cache" => rank.cache = Some((take(rest)?, line.into())),
            "unsampled" => rank.is_unsampled = true,
            "finished" => rank.has_finished = true,
            _ => {}
        }
        Some(())
    }

    fn add_rank(&mut self, folder: &Path, number: usize) -> Option<()> {
        // The calls are read first: the rank may still be running, and it writes a site before its calls.
        let ring = fs::read(rank_file(folder, number, "calls")).ok()?;
        let notes = fs::read(rank_file(folder, number, "notes")).ok()?;
        let (mut rank, mut modules) = (Rank { number, host: usize::MAX, ..Rank::default() }, Vec::new());
        let notes = String::from_utf8_lossy(&notes);
        let id = notes.lines().next()?.strip_prefix("id ")?;
        if self.id.get_or_insert_with(|| id.into()) != id {
            return None;
        }
        for line in notes.lines() {
            self.note(&mut rank, &mut modules, line);
        }
        let epoch = self.trace.hosts.get(rank.host)?.epoch;
        add_records(&mut rank, &modules, ring.as_chunks().0.iter().filter_map(Record::decode).collect());
        rank.correct_times(|time| time + epoch);
        self.trace.ranks.push(rank);
        Some(())
    }
}

fn add_records(rank: &mut Rank, modules: &[Module], mut records: Vec<Record>) {
    let mut calls_of_thread = HashMap::<u32, usize>::new();
    let (mut newest, mut last) = ((i64::MIN, 0), 0);
    for (at, record) in records.iter().enumerate() {
        if let Record::Call { thread, end, .. } = *record {
            *calls_of_thread.entry(thread).or_default() += 1;
            (newest, last) = (newest.max((end, at + 1)), at + 1);
        }
    }
    // Threads record their calls slightly out of order, so a ring has only wrapped if it ends with older calls.
    let first_end =
        records.iter().find_map(|record| if let Record::Call { end, .. } = *record { Some(end) } else { None });
    rank.is_cut = newest.1 != last && matches!(records[last - 1], Record::Call { end, .. } if Some(end) <= first_end);
    if rank.is_cut {
        records.rotate_left(newest.1);
    }
    rank.has_threads = calls_of_thread.len() > 1;
    let main = calls_of_thread.into_iter().map(|(thread, calls)| (calls, thread)).max().unwrap_or_default().1;

    let mut first_part = 0;
    for record in records {
        match record {
            Record::Part(part) => rank.parts.push(part),
            Record::Preempted { time, total } => rank.preempted.push((time, total)),
            Record::Sample { time, address } => rank.samples.extend(place(modules, address).map(|place| (time, place))),
            Record::Call { site, thread, start, end } => {
                let parts = std::mem::replace(&mut first_part, rank.parts.len() as u32)..rank.parts.len() as u32;
                let is_in_order = rank.calls.last().map_or(0, |last| last.end) <= start && start <= end;
                if let Some(&site) = rank.sites.get(usize::from(site)).filter(|_| thread == main && is_in_order) {
                    rank.calls.push(Call { site, start, end, parts, follows_work: false, awaits: None });
                }
            }
        }
    }
    // Samples are written in batches, and a ring that has wrapped begins with the last batch.
    rank.samples.sort_unstable();
}

/// Reads the ranks that left files in `folder`, as far as they are of rank 0's job.
pub fn read(folder: &Path) -> Result<Trace, Error> {
    let entries = fs::read_dir(folder).map_err(|cause| Error::Read { path: folder.into(), cause })?;
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".notes")?.parse().ok();
    let mut numbers: Vec<usize> = entries.flatten().filter_map(number).collect();
    numbers.sort_unstable();
    let mut reader = Reader::default();
    // Only rank 0 can say which job that is.
    for number in numbers {
        if number == 0 || number < reader.trace.size {
            reader.add_rank(folder, number);
        }
    }
    Ok(reader.trace)
}

/// Two ranks sent each other `bytes`. That took `plain` nanoseconds in MPI, and `busy` if they computed meanwhile.
pub struct Probe {
    pub peer: usize,
    pub bytes: u64,
    pub plain: f64,
    pub busy: f64,
}
