//! `khumbu run`.

use std::path::PathBuf;
use std::time::Instant;

use khumbu::comm::Max;
use khumbu::graph::format_seconds;
use khumbu::{Error, store};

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

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    let run = store::load_run(&arguments.run).map_err(file_error)?;
    let best =
        run.best().ok_or_else(|| Error::Input(format!("{} has no successful trial", arguments.run.display())))?;
    let (best, subject) = (run.graph.name(&run.trials[best].schedule), &run.provenance.subject);
    let device = if subject.contains_key("device") { Device::Cuda } else { Device::Host };
    let name = subject.get("workload").filter(|name| Workload::NAMES.contains(&name.as_str()));
    let name = name.ok_or_else(|| {
        Error::Input("only a run of a built-in workload can be run; load best.json in your own program".into())
    })?;
    let mut options = Options::noted(&run.provenance);
    options.matrix = arguments.matrix.clone().or(options.matrix);

    let ranks = subject.get("ranks").and_then(|ranks| ranks.parse().ok());
    ranks::on_ranks(
        ranks,
        |ranks| Workload::load(name, &options, ranks),
        |comm, workload| {
            let facts = workload.subject();
            ranks::require_same(comm, &facts)?;
            if comm.rank() == 0 {
                for (key, _) in facts.into_iter().filter(|(key, value)| subject.get(*key) != Some(value)) {
                    khumbu::say(format_args!(
                        "warning: the schedule was tuned on another {key}, so it may not be the fastest here"
                    ));
                }
            }
            let (program, describe) = workload.program(comm, device)?;
            let mut step = program.build()?;
            // The kernels on offer depend on the machine and the matrix, so the graph need not be the run's.
            step.load(&step.graph().resolve(&best)?)?;
            if comm.rank() == 0 {
                khumbu::warn_of_other_hardware(&run, &step);
            }
            step.run()?;
            let result = describe(&mut step)?;
            (0..3).try_for_each(|_| step.run())?;
            comm.barrier()?;
            let start = Instant::now();
            (0..arguments.steps).try_for_each(|_| step.run())?;
            let seconds = comm.allreduce(start.elapsed().as_secs_f64(), Max)? / f64::from(arguments.steps);
            let text = format!(
                "{} a step, over {} steps\nWorkload: {}\n",
                format_seconds(seconds),
                arguments.steps,
                summary::facts(&result)
            );
            Ok(Output::new(text, serde_json::json!({"seconds": seconds, "steps": arguments.steps, "workload": result})))
        },
    )
}
