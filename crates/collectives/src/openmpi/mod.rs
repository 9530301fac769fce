//! Open MPI's own algorithms, and running one of them.
//!
//! They belong to its `tuned` component, and have the same numbers in 4.1 and 5.0. Each communicator
//! takes its collectives from the component of the highest priority. From 5.0 on that is `han`, if the
//! ranks are on several nodes and some share one. `han` ignores all that is asked of `tuned`.

mod rules;

use khumbu_comm::{Comm, Hybrid};

use crate::{Collective, Result};

pub(crate) const PREFIX: &str = "openmpi-";
/// The method that lets `tuned` pick its algorithm. It is on offer where the library's own call is `han`'s.
const TUNEDS_PICK: &str = "openmpi-tuned";
/// How many chains `chain` runs side by side. This is Open MPI's default for a forced algorithm.
const CHAIN_FAN_OUT: i32 = 4;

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

/// Whether `tuned` would follow a request for one of its algorithms.
pub(crate) fn is_steerable(comm: &Comm) -> bool {
    let setting = |name: &str| std::env::var(format!("OMPI_MCA_coll_tuned_{name}")).ok();
    comm.size() > 1
        && comm.library().starts_with("Open MPI")
        && setting("use_dynamic_rules").as_deref() == Some("1")
        && setting("dynamic_rules_filename").is_none()
}

/// Collective: whether `han` outranks `tuned` on `comm`.
fn han_leads(comm: &Comm) -> Result<bool> {
    let nodes = Hybrid::new(comm)?.node_count();
    let priority = |component: &str| comm.control(&format!("coll_{component}_priority"), None);
    comm.all(1 < nodes && nodes < comm.size() && priority("han") > priority("tuned"))
}

/// Whether Open MPI would really run `algorithm` on so many ranks, and not replace it by another.
fn suits(collective: Collective, algorithm: &str, ranks: usize) -> bool {
    match algorithm {
        "two-process" => ranks == 2,
        "neighbor" => ranks.is_multiple_of(2),
        "recursive-doubling" if collective == Collective::Allgather => ranks.is_power_of_two(),
        _ => true,
    }
}

/// Collective: the methods that are worth measuring on `comm`.
pub(crate) fn methods(comm: &Comm, collective: Collective) -> Result<Vec<String>> {
    if !comm.all(is_steerable(comm))? {
        return Ok(Vec::new());
    }
    let algorithms = catalogue(collective).1.iter().filter(|algorithm| suits(collective, algorithm, comm.size()));
    let mut methods: Vec<String> = algorithms.map(|algorithm| format!("{PREFIX}{algorithm}")).collect();
    if han_leads(comm)? {
        methods.push(TUNEDS_PICK.into());
    }
    Ok(methods)
}

/// One of `tuned`'s algorithms.
#[derive(Clone, Copy, PartialEq)]
struct Choice {
    number: i32,
    name: &'static str,
}

impl Choice {
    /// Leaves the choice to `tuned`.
    const OPEN: Self = Self { number: 0, name: "" };

    fn of(collective: Collective, method: &str) -> Option<Self> {
        if method == TUNEDS_PICK {
            return Some(Self::OPEN);
        }
        let wanted = method.strip_prefix(PREFIX)?;
        let (number, name) = (1..).zip(catalogue(collective).1).find(|(_, name)| **name == wanted)?;
        Some(Self { number, name })
    }

    /// Only `chain` has one. In a rule, 0 would turn it into `pipeline`.
    fn fan_out(self) -> i32 {
        if self.name == "chain" { CHAIN_FAN_OUT } else { 0 }
    }
}

/// Collective: a duplicate of `comm` on which the collective runs `method`, just as under a rule for it.
pub(crate) fn forcing(comm: &Comm, collective: Collective, method: &str) -> Result<Option<Comm>> {
    let choice = Choice::of(collective, method).filter(|choice| suits(collective, choice.name, comm.size()));
    let steerable = comm.all(is_steerable(comm))?;
    let Some(choice) = choice.filter(|_| steerable) else { return Ok(None) };

    // A communicator reads these variables as it is made. The site may have changed the defaults of the
    // last three, which a rule would not use; not every collective has them.
    let settings =
        [("", choice.number), ("_chain_fanout", choice.fan_out()), ("_segmentsize", 0), ("_max_requests", 0)];
    let earlier = settings.map(|(suffix, value)| {
        let variable = format!("coll_tuned_{collective}_algorithm{suffix}");
        comm.control(&variable, Some(value)).map(|before| (variable, before))
    });
    // The hint puts `tuned` first on this communicator, whatever the priorities are.
    let duplicate = comm.duplicate_with_hint(c"ompi_comm_coll_preference", c"tuned");
    for (variable, before) in earlier.iter().flatten() {
        comm.control(variable, Some(*before));
    }
    comm.all(earlier[0].is_some())?.then_some(duplicate).transpose()
}
