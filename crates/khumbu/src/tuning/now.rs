//! The driver that tunes at once: each request goes straight to an evaluator.

use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;
use std::sync::Arc;

use khumbu_core::{Graph, Process, Recording, Run, Schedule, Source, Space};
use khumbu_runtime::{Error, Step};
use khumbu_search::Evaluator;

use super::live::Live;
use super::protocol::{self, Tuning};
use super::requests::{Reply, Request, failed};
use super::setup::{Problem, Setup, winner};
use super::watchdog::DEFAULT_TIMEOUT;
use crate::messages::say;
use crate::provenance;

/// Runs a tuning to its end.
fn drive(setup: Setup, mut problem: Problem, evaluator: &mut impl Evaluator) -> Tuning {
    problem.files.iter_mut().for_each(|files| files.blame_crashes());
    let budget = Rc::new(setup.budget(&problem.run, setup.clock.seconds()));
    let mut tuning = protocol::start(setup, problem, budget, (evaluator.effort(), evaluator.checks_results()));
    let mut answer = None;
    loop {
        let reply = match tuning.resume(answer) {
            Break(ended) => return ended,
            Continue((Request::Admit, schedule)) => match evaluator.stored(&schedule) {
                None => evaluator.admit(&schedule).map(|()| Reply::default()),
                stored => Ok(Reply { stored, ..Reply::default() }),
            },
            Continue((Request::Sample, schedule)) => evaluator.sample(&schedule).map(Reply::timed),
            Continue((Request::Profile, schedule)) => {
                evaluator.profile(&schedule).map(|all| Reply::profiled((0.0, all)))
            }
        };
        answer = Some(reply.map_or_else(failed, |reply| Ok(Ok(reply))));
    }
}

fn required(tuning: Tuning) -> Result<Run, Error> {
    tuning.close(|_| Vec::new())?.ok_or_else(|| Error::Failed("no trial was finished".into()))
}

/// Collective: tunes a program, and leaves the winner loaded and the buffers as they were.
pub(crate) fn step(setup: Setup, step: &mut Step) -> Result<Option<Run>, Error> {
    let mut setup = setup.for_step(step)?;
    setup.limit_by_default(true);
    let before = step.schedule().clone();
    let search = (step.rank() == 0).then(|| setup.space_of(step));
    let timeout = setup.options.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let mut live = Live::new(step, setup.options.tolerance, timeout, Arc::clone(&setup.stop))?;
    let record = match search {
        Some(search) => {
            let run = search.and_then(|(space, baseline)| {
                let problem = setup.problem(space, baseline)?;
                let run = drive(setup, problem, &mut live).close(|winner: &Schedule| {
                    let warnings = live.warnings(winner);
                    warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
                    warnings
                })?;
                live.judge_search().map(|()| run)
            });
            live.dismiss(run.as_ref().map(|run| run.as_ref().map_or(&before, winner))).and(run)
        }
        None => live.follow().map(|()| None),
    };
    // The tuning's own error says more than one from going back would.
    let closed = live.close(&before, record.is_ok());
    record.and_then(|record| closed.map(|()| record))
}

/// Searches a recording in place of a machine.
pub(crate) fn replay(setup: Setup, mut recording: Recording) -> Result<Run, Error> {
    let setup = setup.without_step()?;
    let graph = recording.graph();
    let baseline = setup.options.baseline.as_ref().map(|_| setup.baseline(graph, None)).transpose()?;
    if baseline.as_ref().is_some_and(|baseline| recording.measurement(&baseline.schedule).is_none()) {
        return Err(Error::Input("the baseline is not one of the recorded schedules, so it has no time".into()));
    }
    let solver = setup.options.search.build(recording.clone());
    let problem = setup.open(&recording, solver, Source::Replayed, baseline)?;
    required(drive(setup, problem, &mut recording))
}

/// Tunes a graph whose schedules `evaluator` runs.
pub(crate) fn external(setup: Setup, graph: &Graph, evaluator: &mut impl Evaluator) -> Result<Run, Error> {
    let mut setup = setup.without_step()?;
    let baseline = setup.baseline(graph, None)?;
    // Only a baseline with priorities shows that the evaluator heeds them.
    let space = Space::new(graph, setup.options.streams)?.with_priorities(baseline.schedule.high_priority != 0);
    setup.options.about.insert("streams".into(), setup.options.streams.to_string());
    setup.hardware.extend(provenance::allocation().map(|nodes| (provenance::PLACEMENT.into(), nodes)));
    let problem = setup.problem(space, baseline)?;
    required(drive(setup, problem, evaluator))
}
