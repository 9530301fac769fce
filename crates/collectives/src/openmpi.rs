//! Open MPI's own algorithms: running one of them, and the rules file that picks among them.
//!
//! The numbers are those of its `coll_tuned` component, and are the same in 4.1 and 5.0.

use khumbu_comm::Comm;

use crate::{Collective, Result, Row, Table};

pub(crate) const PREFIX: &str = "openmpi-";
/// Its default keeps a size unless another algorithm is faster by this factor.
const MARGIN: f64 = 1.05;

/// The collective's number in a rules file, and its algorithms from number 1 on.
fn catalogue(collective: Collective) -> (usize, &'static [&'static str]) {
    match collective {
        Collective::Allgather => (0, &["linear", "bruck", "recursive-doubling", "ring", "neighbor", "two-process"]),
        Collective::Allreduce => {
            (2, &["linear", "non-overlapping", "recursive-doubling", "ring", "segmented-ring", "rabenseifner"])
        }
        Collective::Alltoall => (3, &["linear", "pairwise", "bruck", "linear-sync", "two-process"]),
        Collective::Barrier => (6, &["linear", "double-ring", "recursive-doubling", "bruck", "two-process", "tree"]),
        Collective::Bcast => (
            7,
            &[
                "linear",
                "chain",
                "pipeline",
                "split-binary-tree",
                "binary-tree",
                "binomial",
                "knomial",
                "scatter-allgather",
                "scatter-allgather-ring",
            ],
        ),
        Collective::Reduce => {
            (11, &["linear", "chain", "pipeline", "binary", "binomial", "in-order-binary", "rabenseifner"])
        }
    }
}

/// The methods that Open MPI would really run on `comm`, and not replace by others.
pub(crate) fn methods(comm: &Comm, collective: Collective) -> impl Iterator<Item = String> {
    let setting = |name: &str| std::env::var(format!("OMPI_MCA_coll_tuned_{name}")).ok();
    let steerable = comm.library().starts_with("Open MPI")
        && setting("use_dynamic_rules").as_deref() == Some("1")
        && setting("dynamic_rules_filename").is_none();
    let applies = move |name: &&&str| match **name {
        _ if !steerable || comm.size() == 1 => false,
        "two-process" => comm.size() == 2,
        "neighbor" => comm.size().is_multiple_of(2),
        "recursive-doubling" if collective == Collective::Allgather => comm.size().is_power_of_two(),
        _ => true,
    };
    catalogue(collective).1.iter().filter(applies).map(|name| format!("{PREFIX}{name}"))
}

fn number(collective: Collective, method: &str) -> Option<usize> {
    Some(1 + catalogue(collective).1.iter().position(|name| Some(*name) == method.strip_prefix(PREFIX))?)
}

/// Collective: a duplicate of `comm` on which the collective runs `method`.
pub(crate) fn forcing(comm: &Comm, collective: Collective, method: &str) -> Result<Option<Comm>> {
    let offered = comm.all(methods(comm, collective).any(|name| name == method))?;
    let Some(number) = number(collective, method).filter(|_| offered) else { return Ok(None) };
    comm.duplicate_with(&format!("coll_tuned_{collective}_algorithm"), number as i32)
}

impl Table {
    /// The flags of `mpirun` that make Open MPI use the rules in `file`.
    pub fn openmpi_flags(file: &str) -> String {
        format!("--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_dynamic_rules_filename {file}")
    }

    /// A `coll_tuned` dynamic rules file with the fastest of Open MPI's own algorithms for each size.
    /// Other numbers of ranks, and sizes outside the sweep, are left to Open MPI.
    /// `None` if the sweep did not measure those algorithms.
    pub fn to_openmpi(&self) -> Option<String> {
        let collective = self.collective;
        let own = |row: &Row| {
            row.seconds
                .iter()
                .filter_map(|(name, &seconds)| Some((number(collective, name)?, seconds)))
                .min_by(|a, b| a.1.total_cmp(&b.1))
        };
        self.rows.iter().find_map(own)?;
        let pick = |row: &Row| {
            own(row)
                .filter(|best| row.seconds.get("library").is_none_or(|&default| best.1 * MARGIN < default))
                .map_or(0, |best| best.0)
        };
        // Open MPI sizes these two by all their blocks together.
        let scale = if matches!(collective, Collective::Allgather | Collective::Alltoall) { self.ranks } else { 1 };
        let beyond = self.rows.last().map(|row| (2 * row.bytes.max(1) * scale, 0));
        let mut rules: Vec<(usize, usize)> = [(0, 0)].into_iter().filter(|_| self.rows[0].bytes > 0).collect();
        rules.extend(self.rows.iter().map(|row| (row.bytes * scale, pick(row))).chain(beyond));
        rules.dedup_by_key(|rule| rule.1);

        // A communicator takes the last entry not above its size, or else the first, so both sides are fenced.
        let fence = |ranks: usize| format!("{ranks} # ranks\n1\n0 0 0 0\n");
        let lines: String = rules.iter().map(|(bytes, algorithm)| format!("{bytes} {algorithm} 0 0\n")).collect();
        Some(format!(
            "# For {collective} on {ranks} ranks. Use it with:\n# mpirun {}\n1 # collectives\n{} # {collective}\n3 # communicator sizes\n{}\
             {ranks} # ranks\n{} # rules: from bytes, algorithm, fan-out, segment bytes\n{lines}{}",
            Self::openmpi_flags("FILE"),
            catalogue(collective).0,
            fence(1),
            rules.len(),
            fence(self.ranks + 1),
            ranks = self.ranks,
        ))
    }
}
