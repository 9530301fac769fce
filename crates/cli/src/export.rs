//! `khumbu export`, `report` and `dot`: runs and graphs in other formats.

use std::path::PathBuf;

use khumbu::collectives::Table;
use khumbu::{Error, explain, store};

use crate::file_error;
use crate::output::Output;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A C header that runs the best schedule
    C,
    /// A row for each trial
    Csv,
    /// Chrome trace JSON of the best schedule, for each rank
    Perfetto,
    /// Tenzing's result file
    Tenzing,
    /// The best schedule in Graphviz's language
    Dot,
    /// For a sweep under Open MPI: its dynamic rules file
    Openmpi,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The run folder
    run: PathBuf,
    /// The format to print
    #[arg(long)]
    to: Format,
    /// For openmpi: also use the algorithms that are wrong for an operator that does not commute
    #[arg(long)]
    commutative: bool,
}

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    if arguments.commutative && !matches!(arguments.to, Format::Openmpi) {
        return Err(Error::Input("--commutative is for --to openmpi".into()));
    }
    let run = || crate::sweep::load_run(&arguments.run);
    let no_best = || Error::Input(format!("{} has no successful trial", arguments.run.display()));
    Ok(match arguments.to {
        Format::Openmpi => crate::sweep::openmpi_rules(&arguments.run, arguments.commutative)?,
        Format::C => Output::document("c", explain::to_c(&run()?).ok_or_else(no_best)?),
        Format::Csv => Output::document("csv", explain::to_csv(&run()?)),
        Format::Tenzing => Output::document("tenzing", store::to_tenzing(&run()?)),
        Format::Dot => {
            let run = run()?;
            Output::document(
                "dot",
                explain::schedule_to_dot(&run.graph, &run.trials[run.best().ok_or_else(no_best)?].schedule),
            )
        }
        Format::Perfetto => {
            let trace = explain::to_perfetto(&run()?).ok_or_else(no_best)?;
            Output::new(trace.clone(), serde_json::from_str(&trace).expect("the trace is JSON"))
        }
    })
}

#[derive(clap::Args)]
pub(crate) struct ReportArguments {
    /// The run folder
    run: PathBuf,
}

pub(crate) fn report(arguments: &ReportArguments) -> Result<Output, Error> {
    let (path, is_sweep) = (arguments.run.join("report.html"), arguments.run.join(Table::FILE).exists());
    let page = match is_sweep {
        true => crate::sweep::rewrite_reports(&arguments.run)?,
        false => explain::report(&crate::sweep::load_run(&arguments.run)?),
    };
    store::write_whole(&path, &page).map_err(file_error)?;
    Ok(Output::new(format!("{}\n", path.display()), serde_json::json!({"report": path.to_string_lossy()})))
}

#[derive(clap::Args)]
pub(crate) struct DotArguments {
    /// The graph file
    graph: PathBuf,
    /// A schedule to draw in place of the graph
    schedule: Option<PathBuf>,
}

pub(crate) fn dot(arguments: &DotArguments) -> Result<Output, Error> {
    let graph = store::read_graph(&arguments.graph).map_err(file_error)?;
    let schedule =
        arguments.schedule.as_ref().map(|path| store::read_schedule(&graph, path)).transpose().map_err(file_error)?;
    Ok(Output::document(
        "dot",
        schedule.map_or_else(|| explain::graph_to_dot(&graph), |schedule| explain::schedule_to_dot(&graph, &schedule)),
    ))
}
