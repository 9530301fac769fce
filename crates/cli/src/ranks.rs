//! Where a command's ranks come from: a launcher such as `mpirun`, or threads.

use khumbu::{Comm, Error};

use crate::output::Output;

/// The variables with the number of tasks and this task's rank, as Open MPI, MPICH and Slurm's `srun`
/// set them. Slurm comes last, because the others start their own helpers with `srun`.
const LAUNCHERS: [[&str; 2]; 3] = [
    ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"],
    ["PMI_SIZE", "PMI_RANK"],
    ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID"],
];
const DEFAULT_RANKS: usize = 2;

/// What a launcher has told this process.
struct Launched {
    tasks: usize,
    rank: usize,
}

fn launched() -> Option<Launched> {
    let number = |name: &str| std::env::var(name).ok()?.parse().ok();
    LAUNCHERS.iter().find_map(|[tasks, rank]| Some(Launched { tasks: number(tasks)?, rank: number(rank).unwrap_or(0) }))
}

/// The rank that a launcher gave this process.
pub(crate) fn own() -> usize {
    launched().map_or(0, |launched| launched.rank)
}

/// Whether this process is the one that prints.
pub(crate) fn speaks() -> bool {
    own() == 0
}

/// Call before reporting an error. A launcher ends all tasks as soon as one fails, and rank 0 most
/// likely has the same error, so the other ranks give it time to be the one that says so.
pub(crate) fn defer_to_rank_0() {
    if !speaks() {
        std::thread::sleep(std::time::Duration::from_secs(3));
    }
}

/// Refuses to be one of several copies.
fn refuse_copies(advice: &str) -> Result<(), Error> {
    let Some(Launched { tasks: tasks @ 2.., .. }) = launched() else { return Ok(()) };

    Err(Error::Input(format!("khumbu was launched as {tasks} tasks, which would each do the same work: {advice}")))
}

/// Runs a command that has no ranks.
pub(crate) fn alone(command: impl FnOnce() -> Result<Output, Error>) -> Result<Output, Error> {
    refuse_copies("run this command without a launcher")?;
    command()
}

/// Runs `program` on every rank, and returns rank 0's output on rank 0. `prepare` runs once in each
/// process, and gets the number of ranks.
pub(crate) fn on_ranks<S: Sync>(
    ranks: Option<usize>,
    prepare: impl FnOnce(usize) -> Result<S, Error>,
    program: impl Fn(&Comm, &S) -> Result<Output, Error> + Sync,
) -> Result<Output, Error> {
    #[cfg(feature = "mpi")]
    if launched().is_some_and(|launched| launched.tasks > 1 || ranks.is_none_or(|ranks| ranks == 1)) {
        return under_mpi(ranks, prepare, program);
    }
    refuse_copies(
        "this build has no MPI; build it with `--features mpi`, or run it without a launcher and use --ranks",
    )?;
    let ranks = ranks.unwrap_or(DEFAULT_RANKS);
    let shared = prepare(ranks)?;
    Ok(khumbu::launch(ranks, |comm| program(&comm, &shared))?.swap_remove(0))
}

/// Refuses tasks that MPI has not joined into one job. Under a launcher that it does not understand,
/// an MPI library takes each task for a job of one rank, and reports no error.
#[cfg(feature = "mpi")]
fn require_one_job(comm: &Comm) -> Result<(), Error> {
    let Some(Launched { tasks, .. }) = launched().filter(|launched| launched.tasks > comm.size()) else {
        return Ok(());
    };
    let library = comm.library();
    let (own_launcher, plugin) = if library.starts_with("Open MPI") { ("mpirun", "pmix") } else { ("mpiexec", "pmi2") };
    Err(Error::Input(format!(
        "the launcher started {tasks} tasks, but MPI sees a job of {}: the launcher does not match {library}, \
         which khumbu is linked to. Use that library's own {own_launcher}, or `srun --mpi={plugin}` under Slurm; \
         or build khumbu again with MPICC set to the compiler of the launcher's MPI",
        comm.size()
    )))
}

/// Collective: this rank's result if no rank has an error. Otherwise all get the first rank's cause, as bad input.
pub(crate) fn agree<T>(comm: &Comm, own: Result<T, Error>) -> Result<T, Error> {
    let (1, failed) = comm.max_with_rank(u8::from(own.is_err()))? else { return own };
    let cause = own.err().map(|error| error.to_string()).unwrap_or_default();
    Err(Error::Input(String::from_utf8_lossy(&comm.broadcastv(cause.as_bytes(), failed)?).into_owned()))
}

/// Bad input is agreed on by all ranks, which then end in good order. Any other error aborts the job.
#[cfg(feature = "mpi")]
fn under_mpi<S>(
    ranks: Option<usize>,
    prepare: impl FnOnce(usize) -> Result<S, Error>,
    program: impl Fn(&Comm, &S) -> Result<Output, Error>,
) -> Result<Output, Error> {
    khumbu::comm::mpi::launch(|comm| {
        let prepared = require_one_job(&comm).and_then(|()| match ranks {
            Some(ranks) if ranks != comm.size() => {
                Err(Error::Input(format!("{ranks} ranks are asked for, but the launcher started {}", comm.size())))
            }
            _ => prepare(comm.size()),
        });
        let result = agree(&comm, prepared).and_then(|shared| program(&comm, &shared));
        match result {
            Err(Error::Failed(cause)) => {
                defer_to_rank_0();
                drop(speaks().then(|| Output::error(&cause).print()));
                Err(Error::Failed(cause))
            }
            result => Ok(result.map(|output| if comm.rank() == 0 { output } else { Output::default() })),
        }
    })?
}

/// Collective: refuses input that differs between ranks, as a stale copy of a file on one node would.
pub(crate) fn require_same(comm: &Comm, facts: &[(&str, String)]) -> Result<(), Error> {
    for (key, own) in facts {
        let first = comm.broadcastv(own.as_bytes(), 0)?;
        if let (1, rank) = comm.max_with_rank(u8::from(first != own.as_bytes()))? {
            let other = comm.broadcastv(own.as_bytes(), rank)?;
            let [first, other] = [&first, &other].map(|text| String::from_utf8_lossy(text));
            return Err(Error::Input(format!(
                "the {key} differs between ranks: rank 0 has {first}, and rank {rank} has {other}"
            )));
        }
    }
    Ok(())
}

/// Lets Open MPI's own algorithms be picked one by one. It must come before any thread or MPI starts.
pub(crate) fn offer_openmpi_algorithms() {
    const SWITCH: &str = "OMPI_MCA_coll_tuned_use_dynamic_rules";
    if launched().is_some() && std::env::var_os(SWITCH).is_none() {
        // SAFETY: the command has started no other thread yet.
        unsafe { std::env::set_var(SWITCH, "1") };
    }
}
