//! Tuning at once: each question of the machine's goes straight to an evaluator.

use std::sync::Arc;
use std::time::Duration;

use khumbu_core::{Graph, Process, Recording, Run, Schedule, Source, Space};
use khumbu_runtime::{Error, Step};
use khumbu_search::Evaluator;

use super::live::Live;
use super::machine::{Machine, Method, Question};
use super::setup::{Problem, Setup};
use super::watchdog::DEFAULT_TIMEOUT;
use crate::provenance;

/// The budget of a program's tuning, if none is set.
const DEFAULT_TIME: Duration = Duration::from_secs(8);

/// The run, unless the tuning was stopped before it had a trial.
/// `warnings` gives what the evaluator has to say about the winner.
fn drive<E: Evaluator>(
    setup: Setup,
    problem: Problem,
    evaluator: &mut E,
    warnings: fn(&E, &Schedule) -> Vec<String>,
) -> Result<Option<Run>, Error> {
    let method = Method { effort: evaluator.effort(), checks_results: evaluator.checks_results() };
    let mut machine = Machine::start(setup, problem, method)?;
    machine.blame_crashes();
    loop {
        match machine.ask()? {
            Question::GoOn => machine.next_trial(0.0, |schedule| evaluator.stored(schedule))?,
            Question::Measure(request) => machine.tell(request.put_to(evaluator))?,
            Question::Ended => break,
        }
    }
    let run = machine.tuning().run();
    let winner = run.summary.as_ref().map(|summary| &run.trials[summary.best].schedule);
    let warnings = winner.map(|winner| warnings(evaluator, winner)).unwrap_or_default();
    machine.close(|summary| {
        for warning in warnings {
            crate::say(format_args!("warning: {warning}"));
            if !summary.warnings.contains(&warning) {
                summary.warnings.push(warning);
            }
        }
    })
}

fn required(run: Option<Run>) -> Result<Run, Error> {
    run.ok_or_else(|| Error::Failed("no trial was finished".into()))
}

/// Collective: tunes a program, and leaves the winner loaded and the buffers as they were.
pub(crate) fn step(setup: Setup, step: &mut Step) -> Result<Option<Run>, Error> {
    let mut setup = setup.for_step(step)?;
    if setup.options.trials.is_none() {
        setup.options.time.get_or_insert(DEFAULT_TIME);
    }
    let before = step.schedule().clone();
    let search = (khumbu_runtime::ranks(step).rank() == 0).then(|| setup.space_of(step));
    let timeout = setup.options.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let mut live = Live::new(step, setup.options.tolerance, timeout, Arc::clone(&setup.stop))?;
    let record = match search {
        Some(search) => {
            let run = search.and_then(|(space, baseline)| {
                let problem = setup.problem(space, baseline)?;
                let run = drive(setup, problem, &mut live, Live::warnings)?;
                live.judge_search().map(|()| run)
            });
            live.dismiss(run.as_ref().map(|run| run.as_ref().map_or(&before, super::winner))).and(run)
        }
        None => live.follow().map(|()| None),
    };
    // The tuning's own error says more than one from going back would.
    let closed = live.close(&before, record.is_ok());
    record.and_then(|record| closed.map(|()| record))
}

/// Searches a recording in place of a machine.
pub(crate) fn replay(setup: Setup, mut recording: Recording) -> Result<Run, Error> {
    let setup = setup.without_step();
    let graph = recording.graph();
    let baseline = setup.options.baseline.as_ref().map(|_| setup.baseline(graph, None)).transpose()?;
    if baseline.as_ref().is_some_and(|baseline| recording.measurement(&baseline.schedule).is_none()) {
        return Err(Error::Input("the baseline is not one of the recorded schedules, so it has no time".into()));
    }
    let problem = Problem {
        run: setup.describe(graph, Source::Replayed, baseline.as_ref()),
        solver: setup.warm_up(setup.options.search.build(recording.clone()), &recording)?,
        baseline: baseline.map(|baseline| baseline.schedule),
    };
    required(drive(setup, problem, &mut recording, |_, _| Vec::new())?)
}

/// Tunes a graph whose schedules `evaluator` runs.
pub(crate) fn external(setup: Setup, graph: &Graph, evaluator: &mut impl Evaluator) -> Result<Run, Error> {
    let mut setup = setup.without_step();
    let baseline = setup.baseline(graph, None)?;
    // Only a baseline with priorities shows that the evaluator heeds them.
    let space = Space::new(graph, setup.options.streams)?.with_priorities(baseline.schedule.high_priority != 0);
    setup.options.about.insert("streams".into(), setup.options.streams.to_string());
    setup.hardware.extend(provenance::allocation().map(|nodes| (provenance::PLACEMENT.into(), nodes)));
    let problem = setup.problem(space, baseline)?;
    required(drive(setup, problem, evaluator, |_, _| Vec::new())?)
}
