//! The driver that tunes at once: each request goes straight to a program, or to an evaluator.

use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;
use std::sync::Arc;

use khumbu_core::{Candidate, Graph, Process, Recording, Run, Source, Space};
use khumbu_runtime::{Error, Step};
use khumbu_search::{Effort, Evaluator, Failure};

use super::live::Live;
use super::protocol::{self, Tuning};
use super::requests::{Reply, Request, failed};
use super::setup::{Problem, Setup, winner};
use super::watchdog::DEFAULT_TIMEOUT;
use crate::messages::say;
use crate::provenance;

/// Runs a tuning to its end. The `method` is how much to sample, and whether results are checked.
fn drive(
    setup: Setup,
    mut problem: Problem,
    method: (Effort, bool),
    mut measure: impl FnMut(Request, &Candidate) -> Result<Reply, Failure>,
) -> Tuning {
    problem.files.iter_mut().for_each(|files| files.blame_crashes());
    let budget = Rc::new(setup.budget(&problem.run, setup.clock.seconds()));
    let (mut tuning, mut answer) = (protocol::start(setup, problem, budget, method), None);
    loop {
        match tuning.resume(answer) {
            Continue((request, schedule)) => {
                answer = Some(measure(request, &schedule).map_or_else(failed, |reply| Ok(Ok(reply))))
            }
            Break(ended) => return ended,
        }
    }
}

fn evaluate(setup: Setup, problem: Problem, evaluator: &mut impl Evaluator) -> Result<Run, Error> {
    let method = (evaluator.effort(), evaluator.checks_results());
    let tuning = drive(setup, problem, method, |request, schedule| match request {
        Request::Admit => match evaluator.stored(schedule) {
            None => evaluator.admit(schedule).map(|()| Reply::default()),
            stored => Ok(Reply { stored, ..Reply::default() }),
        },
        Request::Sample => evaluator.sample(schedule).map(Reply::timed),
        Request::Profile => evaluator.profile(schedule).map(|profiles| Reply::profiled((0.0, profiles))),
    });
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
                let tuning =
                    drive(setup, problem, (Effort::CHEAP, true), |request, schedule| live.answer(request, schedule));
                let run = tuning.close(|winner| {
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
    evaluate(setup, problem, &mut recording)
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
    evaluate(setup, problem, evaluator)
}
