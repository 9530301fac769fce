//! `khumbu run`.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Instant;

use khumbu::comm::Max;
use khumbu::graph::{NamedSchedule, Provenance, Run, format_seconds};
use khumbu::{Comm, Error, store};

use crate::output::Output;
use crate::workload::{Device, Options, Workload};
use crate::{file_error, ranks, summary};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The run folder of a built-in workload
    run: PathBuf,
    /// The steps to time, after a warm-up
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// The matrix, if it has moved or another is wanted
    #[arg(long, value_name = "FILE")]
    matrix: Option<PathBuf>,
}

/// The steps that run between the checked one and the timed ones.
const WARM_UP: usize = 3;

/// What every rank must know of the run. Only rank 0 reads its folder, which other nodes may not see.
#[derive(serde::Serialize, serde::Deserialize)]
struct Winner {
    schedule: NamedSchedule,
    provenance: Provenance,
}

impl Winner {
    fn of(run: &Run, folder: &Path) -> Result<Self, Error> {
        let best = run.best().ok_or_else(|| Error::Input(format!("{} has no successful trial", folder.display())))?;
        Ok(Self { schedule: run.graph.name(&run.trials[best].schedule), provenance: run.provenance.clone() })
    }

    /// Collective: rank 0's winner.
    fn share(comm: &Comm, own: Option<&Self>) -> Result<Self, Error> {
        let text = serde_json::to_vec(&own).expect("a winner can be written as JSON");
        serde_json::from_slice(&comm.broadcastv(&text, 0)?)
            .map_err(|cause| Error::Failed(format!("rank 0 sent no schedule: {cause}")))
    }

    fn load_workload(&self, matrix: Option<&PathBuf>, ranks: usize) -> Result<Workload, Error> {
        let name = self.provenance.subject.get("workload").filter(|name| Workload::NAMES.contains(&name.as_str()));
        let name = name.ok_or_else(|| {
            Error::Input("only a run of a built-in workload can be run; load best.json in your own program".into())
        })?;
        let mut options = Options::noted(&self.provenance);
        options.matrix = matrix.cloned().or(options.matrix);
        Workload::load(name, &options, ranks)
    }
}

/// Collective: times `steps` under the winner. Rank 0 passes the whole run.
fn time(comm: &Comm, workload: &Workload, winner: &Winner, run: Option<&Run>, steps: u32) -> Result<Output, Error> {
    let (facts, subject) = (workload.subject(), &winner.provenance.subject);
    ranks::require_same(comm, &facts)?;
    let device = if subject.contains_key("device") { Device::Cuda } else { Device::Host };
    let gpu = device.open(comm, &Options::noted(&winner.provenance))?;
    let (program, describe) = workload.program(comm, gpu.as_ref())?;
    let mut step = program.build()?;
    if let Some(run) = run {
        for (key, _) in facts.into_iter().filter(|(key, value)| subject.get(*key) != Some(value)) {
            khumbu::say(format_args!(
                "warning: the schedule was tuned on another {key}, so it may not be the fastest here"
            ));
        }
        khumbu::warn_of_other_hardware(run, &step);
    }
    // The kernels on offer depend on the machine and the matrix, so the graph need not be the run's.
    let unfit = |cause| {
        Error::Input(format!("the run's winner does not fit this program: {cause}; tune again in a new folder"))
    };
    step.load(&step.graph().resolve(&winner.schedule).map_err(unfit)?)?;
    step.run()?;
    let result = describe(&mut step)?;
    (0..WARM_UP).try_for_each(|_| step.run())?;
    comm.barrier()?;
    let start = Instant::now();
    (0..steps).try_for_each(|_| step.run())?;
    let seconds = comm.allreduce(start.elapsed().as_secs_f64(), Max)? / f64::from(steps);
    let text =
        format!("{} per step, over {steps} steps\nWorkload: {}\n", format_seconds(seconds), summary::facts(&result));
    Ok(Output::new(text, serde_json::json!({"seconds": seconds, "steps": steps, "workload": result})))
}

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    let read = || {
        let run = store::load_run(&arguments.run).map_err(file_error)?;
        Ok((Winner::of(&run, &arguments.run)?, run))
    };
    let stored: Result<Option<(Winner, Run)>, Error> = ranks::speaks().then(read).transpose();
    let ranks = match &stored {
        Ok(Some((_, run))) => run.provenance.subject.get("ranks").and_then(|ranks| ranks.parse().ok()),
        _ => None,
    };
    // Ranks that are threads of one process share its copy of the input.
    let loaded = OnceLock::new();
    ranks::on_ranks(
        ranks,
        |_| stored,
        |comm, stored| {
            let stored = stored.as_ref().filter(|_| comm.rank() == 0);
            let winner = Winner::share(comm, stored.map(|(winner, _)| winner))?;
            let workload = loaded.get_or_init(|| winner.load_workload(arguments.matrix.as_ref(), comm.size()));
            let workload = ranks::agree(comm, workload.as_ref().map_err(Error::clone))?;
            time(comm, workload, &winner, stored.map(|(_, run)| run), arguments.steps)
        },
    )
}
