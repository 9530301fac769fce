//! The table that a sweep produces, and calling collectives by it.

use std::collections::BTreeMap;
use std::path::Path;

use khumbu_comm::{Comm, Error, Operator};
use serde::{Deserialize, Serialize};

use crate::{Collective, Element, NoOperator, Result, Runner, openmpi};

const FORMAT: u64 = 1;

/// What was measured at one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// The bytes in a block.
    pub bytes: usize,
    /// The method to use from this size up to the next.
    pub winner: String,
    /// Its speed-up over the library's own call, from a race.
    pub speedup: f64,
    /// Each method's seconds a call, from its trial.
    pub seconds: BTreeMap<String, f64>,
}

impl Row {
    /// A row with these fields.
    pub fn new(bytes: usize, winner: String, speedup: f64, seconds: BTreeMap<String, f64>) -> Self {
        Self { bytes, winner, speedup, seconds }
    }
}

/// The fastest method of one collective for each size, on one number of ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Table {
    format: u64,
    /// The collective.
    pub collective: Collective,
    /// The number of ranks.
    pub ranks: usize,
    /// What [`Comm::library`] was.
    pub library: String,
    /// By ascending size.
    pub rows: Vec<Row>,
}

impl Table {
    /// Its name in a sweep's folder.
    pub const FILE: &str = "table.json";

    /// A table for the ranks of `comm`, with no rows yet.
    pub fn new(collective: Collective, comm: &Comm) -> Self {
        Self { format: FORMAT, collective, ranks: comm.size(), library: comm.library(), rows: Vec::new() }
    }

    /// Reads a table, or the one in a sweep's folder.
    ///
    /// # Errors
    /// If it is not a table, or is of a newer format.
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join(Self::FILE) } else { path.into() };
        let fault =
            |cause: &dyn std::fmt::Display| Error::Usage(format!("cannot read the table {}: {cause}", path.display()));
        let text = std::fs::read_to_string(&path).map_err(|cause| fault(&cause))?;
        let value: serde_json::Value =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| fault(&cause))?;
        if value["format"] != FORMAT {
            return Err(fault(&format_args!(
                "it has format {}, but this Khumbu reads format {FORMAT}",
                value["format"]
            )));
        }
        let table: Self = serde_json::from_value(value).map_err(|cause| fault(&cause))?;
        let sound = table.ranks < 1 << 24
            && table.rows.last().is_some_and(|last| last.bytes < 1 << 36)
            && table.rows.is_sorted_by(|a, b| a.bytes < b.bytes);
        sound.then_some(table).ok_or_else(|| fault(&"it needs rows of ascending sizes"))
    }
}

/// The runners of one collective, `library` first, and from which size on each is used.
struct Routes {
    runners: Vec<Runner>,
    ranges: Vec<(usize, usize)>,
}

/// Collectives that run what tuning found fastest for their size.
///
/// A collective without a table is the library's own. So is a reduction by an operator that does
/// not commute, where the winner needs one that does. Where one of Open MPI's algorithms won and
/// this job cannot pick them, the fastest other method runs; [`Dispatcher::method`] says which.
pub struct Dispatcher {
    comm: Comm,
    routes: Vec<Routes>,
}

impl Dispatcher {
    /// Collective: a dispatcher with these tables, the same on every rank.
    ///
    /// # Errors
    /// If a table is for another number of ranks, or names a method that does not apply here.
    pub fn new(comm: &Comm, tables: &[Table]) -> Result<Self> {
        let routes = |&collective: &Collective| {
            let mut routes = Routes { runners: vec![Runner::new(comm, collective, "library")?], ranges: Vec::new() };
            let Some(table) = tables.iter().rfind(|table| table.collective == collective) else { return Ok(routes) };
            if table.ranks != comm.size() {
                return Err(Error::Usage(format!(
                    "the table of {collective} is for {} ranks, and there are {}",
                    table.ranks,
                    comm.size()
                )));
            }
            let steerable = comm.all(openmpi::is_steerable(comm))?;
            for row in &table.rows {
                let usable = |name: &str| steerable || !name.starts_with(openmpi::PREFIX);
                let others = row.seconds.iter().filter(|method| usable(method.0));
                let runner_up = || others.min_by(|a, b| a.1.total_cmp(b.1)).map_or("library", |method| method.0);
                let winner = if usable(&row.winner) { &row.winner } else { runner_up() };
                let index =
                    routes.runners.iter().position(|runner| runner.name() == winner).unwrap_or(routes.runners.len());
                if index == routes.runners.len() {
                    routes.runners.push(Runner::new(comm, collective, winner)?);
                }
                routes.ranges.push((row.bytes, index));
            }
            routes.ranges.dedup_by_key(|range| range.1);
            Ok(routes)
        };
        Ok(Self { comm: comm.clone(), routes: Collective::ALL.iter().map(routes).collect::<Result<_>>()? })
    }

    #[inline]
    fn route(&self, collective: Collective, bytes: usize) -> usize {
        let ranges = &self.routes[collective as usize].ranges;
        ranges.iter().rfind(|range| range.0 <= bytes).or(ranges.first()).map_or(0, |range| range.1)
    }

    /// The method for blocks of `bytes`.
    pub fn method(&self, collective: Collective, bytes: usize) -> &str {
        self.routes[collective as usize].runners[self.route(collective, bytes)].name()
    }

    #[inline]
    fn run<T: Element>(
        &mut self,
        collective: Collective,
        input: &[T],
        output: &mut [T],
        operator: impl Operator<T> + Clone,
        root: usize,
    ) -> Result<()> {
        let index =
            self.route(collective, collective.count(self.comm.size(), [input.len(), output.len()]) * size_of::<T>());
        let runners = &mut self.routes[collective as usize].runners;
        let index = if operator.commutes() || runners[index].keeps_order() { index } else { 0 };
        runners[index].run(input, output, &operator, root)
    }

    /// As [`Comm::allgather_into`].
    #[inline]
    pub fn allgather<T: Element>(&mut self, own: &[T], all: &mut [T]) -> Result<()> {
        self.run(Collective::Allgather, own, all, NoOperator, 0)
    }

    /// As [`Comm::alltoall_into`].
    #[inline]
    pub fn alltoall<T: Element>(&mut self, send: &[T], receive: &mut [T]) -> Result<()> {
        self.run(Collective::Alltoall, send, receive, NoOperator, 0)
    }

    /// As [`Comm::allreduce_into`].
    #[inline]
    pub fn allreduce<T: Element>(
        &mut self,
        own: &[T],
        result: &mut [T],
        operator: impl Operator<T> + Clone,
    ) -> Result<()> {
        self.run(Collective::Allreduce, own, result, operator, 0)
    }

    /// As [`Comm::broadcast`].
    #[inline]
    pub fn broadcast<T: Element>(&mut self, data: &mut [T], root: usize) -> Result<()> {
        self.run(Collective::Bcast, &[], data, NoOperator, root)
    }

    /// As [`Comm::reduce_into`].
    #[inline]
    pub fn reduce<T: Element>(
        &mut self,
        own: &[T],
        result: &mut [T],
        operator: impl Operator<T> + Clone,
        root: usize,
    ) -> Result<()> {
        self.run(Collective::Reduce, own, if self.comm.rank() == root { result } else { &mut [] }, operator, root)
    }

    /// As [`Comm::barrier`].
    #[inline]
    pub fn barrier(&mut self) -> Result<()> {
        self.run::<u8>(Collective::Barrier, &[], &mut [], NoOperator, 0)
    }
}
