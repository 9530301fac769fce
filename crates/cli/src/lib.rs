//! The `khumbu` command, as a function. docs/commands.md describes it.

mod advise;
mod bench;
mod check;
mod command;
mod export;
mod output;
mod processes;
mod ranks;
mod rules;
mod run;
mod signals;
mod simulate;
mod space;
mod summary;
mod sweep;
mod translate;
mod tune;
mod workload;

use std::ffi::OsString;
use std::sync::atomic::Ordering::Relaxed;

use clap::{Parser, Subcommand};
use khumbu::Error;

use output::Output;

/// Finds the fastest way to run one step of an MPI + GPU program.
#[derive(Parser)]
#[command(name = "khumbu", version)]
struct Arguments {
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an MPI program as it is, and say what overlap would gain
    Advise(advise::Arguments),
    /// Translate a Fortran program, so that its loops are fused
    Translate(translate::Arguments),
    /// Search for the fastest schedule of a workload or a graph
    Tune(Box<tune::Arguments>),
    /// Run a workload under the best schedule of a run
    Run(run::Arguments),
    /// Count, list or sample a graph's schedules
    Space(space::Arguments),
    /// Check that schedules are legal for a graph
    Check(check::Arguments),
    /// Draw a graph, or a schedule of it, in Graphviz's DOT language
    Dot(export::DotArguments),
    /// Explain a run with design rules
    Rules(rules::Arguments),
    /// Write a run's report.html again
    Report(export::ReportArguments),
    /// Print a run in another tool's format
    Export(export::Arguments),
    /// Rank the algorithms of a collective on a simulated machine
    Simulate(simulate::Arguments),
    /// Measure the network
    Bench(bench::Arguments),
}

fn file_error(error: khumbu::store::Error) -> Error {
    match error {
        khumbu::store::Error::Input(cause) => Error::Input(cause),
        other => Error::Failed(other.to_string()),
    }
}

/// Runs the command with `arguments`, the first being its name, and returns its exit status:
/// 0 on success, 1 if a check or the tuning fails, and 2 on bad input.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments: Vec<OsString> = arguments.into_iter().collect();
    let Arguments { json, command } = match Arguments::try_parse_from(&arguments) {
        Ok(arguments) => arguments,
        Err(usage) => {
            ranks::defer_to_rank_0();
            drop(ranks::speaks().then(|| usage.print()));
            if usage.use_stderr() && ranks::speaks() {
                output::JSON.store(arguments.iter().any(|word| word == "--json"), Relaxed);
                drop(Output::error(&usage.to_string().trim_start_matches("error: ").trim_end()).print());
            }
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    output::JSON.store(json, Relaxed);
    let result = match command {
        Command::Advise(arguments) => advise::main(&arguments),
        Command::Translate(arguments) => translate::main(&arguments),
        Command::Tune(arguments) => tune::main(&arguments),
        Command::Run(arguments) => run::main(&arguments),
        Command::Bench(arguments) => bench::main(&arguments),
        Command::Simulate(arguments) => ranks::alone(|| simulate::main(&arguments)),
        Command::Space(arguments) => ranks::alone(|| space::main(&arguments)),
        Command::Check(arguments) => ranks::alone(|| check::main(&arguments)),
        Command::Dot(arguments) => ranks::alone(|| export::dot(&arguments)),
        Command::Rules(arguments) => ranks::alone(|| rules::main(&arguments)),
        Command::Report(arguments) => ranks::alone(|| export::report(&arguments)),
        Command::Export(arguments) => ranks::alone(|| export::main(&arguments)),
    };
    result.and_then(Output::print).unwrap_or_else(|error| {
        ranks::defer_to_rank_0();
        khumbu::say(format_args!("error: {error}"));
        if ranks::speaks() {
            drop(Output::error(&error).print());
        }
        if matches!(error, Error::Input(_)) { 2 } else { 1 }
    })
}
