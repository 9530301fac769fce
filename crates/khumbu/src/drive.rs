//! The tuning loop, with its budget and its run folder.

use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;

use khumbu_core::{Graph, Run, Schedule, Source, StopReason};
use khumbu_runtime::Error;
use khumbu_search::{Evaluator, Failure, Goal, Solver, SolverKind, Tuning};
use khumbu_store::{InFlight, RunFolder};

use crate::crash::LastWords;
use crate::online::Meter;
use crate::options::Options;
use crate::{Progress, file_error, provenance};

struct Files {
    folder: RunFolder,
    note: InFlight,
    _last_words: Option<LastWords>,
}

fn describe(options: &Options, graph: &Graph, custom: bool, baseline: Option<String>, source: Source) -> Run {
    let (search, mut provenance) = (options.search, provenance::here());
    let mcts = !custom && search.solver == SolverKind::Mcts;
    let named = [
        ("solver", Some(if custom { "the program's own".into() } else { search.solver.to_string() })),
        ("strategy", mcts.then(|| search.strategy.to_string())),
        ("rollouts", mcts.then(|| if search.keep_rollouts { "kept" } else { "dropped" }.into())),
        ("goal", (search.goal != Goal::Speed).then(|| search.goal.to_string())),
        ("trials", options.trials.map(|trials| trials.to_string())),
        ("time", options.time.map(|time| humantime::format_duration(time).to_string())),
        ("baseline", baseline),
    ];
    provenance.options.clone_from(&options.notes);
    provenance.hardware.clone_from(&options.hardware);
    provenance.options.extend(named.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
    (provenance.source, provenance.seed, provenance.subject) = (source, search.seed, options.subject.clone());
    Run::new(graph.clone(), provenance)
}

/// A crash is blamed on the schedule in flight if the process is `ours`, and not in an application's time loop.
fn open(
    options: &Options,
    run: &mut Run,
    baseline: Option<&Schedule>,
    ours: bool,
) -> Result<Option<Files>, khumbu_store::Error> {
    let Some(path) = &options.out else { return Ok(None) };
    let mut now = run.provenance.clone();
    let folder = if options.resume { RunFolder::resume(path, run) } else { RunFolder::create(path, run) }?;
    let given = baseline.filter(|_| options.baseline.is_some()).zip(run.trials.first());
    if given.is_some_and(|(baseline, first)| baseline.fingerprint() != first.schedule.fingerprint()) {
        return Err(khumbu_store::Error::Input(format!(
            "{}: cannot resume, because the run has another baseline; leave the baseline out, or name another folder",
            path.display()
        )));
    }
    // The run keeps its baseline, and takes the options of its latest job, for the next to go on with.
    if !run.trials.is_empty() {
        now.options.remove("baseline");
        now.options.extend(run.provenance.options.get("baseline").map(|origin| ("baseline".into(), origin.clone())));
    }
    if (&now.options, now.seed) != (&run.provenance.options, run.provenance.seed) {
        (run.provenance.options, run.provenance.seed) = (now.options, now.seed);
        folder.describe(run)?;
    }
    let note = InFlight::open(&folder)?;
    Ok(Some(Files { _last_words: ours.then(|| LastWords::to(note.file())), folder, note }))
}

/// `solver` comes with whether it is the user's own, and `baseline` with where it is from.
pub(crate) fn drive(
    mut options: Options,
    graph: &Graph,
    (solver, custom): (Box<dyn Solver>, bool),
    baseline: Option<(Schedule, String)>,
    source: Source,
    evaluator: &mut dyn Evaluator,
    meter: Option<&Meter>,
) -> Result<Run, Error> {
    if options.trials == Some(0) {
        return Err(Error::Input("a tuning needs at least one trial".into()));
    }
    let (baseline, origin) = baseline.unzip();
    let mut run = describe(&options, graph, custom, origin, source);
    let mut files = open(&options, &mut run, baseline.as_ref(), meter.is_none()).map_err(file_error)?;
    let mut unfinished = files.as_mut().and_then(|files| files.note.unfinished(&run));
    let mut tuning = Tuning::new(run, solver, baseline);
    options.race_rounds.into_iter().for_each(|rounds| tuning.race_rounds(rounds));
    let mut progress = options.progress.take().unwrap_or_else(|| Box::new(drop));
    let stopped = || options.stop.load(Relaxed);
    let fatal = |failure: Failure| Error::Failed(failure.to_string());

    let stop = loop {
        let trials = tuning.run().trials.len();
        let by_trials = options.trials.map_or(0.0, |most| trials as f64 / most as f64);
        let by_time = options.time.filter(|_| trials > 0).map_or(0.0, |time| tuning.elapsed() / time.as_secs_f64());
        let by_steps = meter.map_or(0.0, Meter::searched);
        progress(Progress { trials, fastest: tuning.fastest(), done: by_trials.max(by_time).max(by_steps).min(1.0) });
        let next = match () {
            () if stopped() => break StopReason::Interrupted,
            () if by_trials >= 1.0 => break StopReason::Trials,
            () if by_time >= 1.0 => break StopReason::Time,
            () if by_steps >= 1.0 && trials > 0 => break StopReason::Steps,
            // Without its baseline a run has nothing to check results against, so that is always retried.
            () => unfinished.take().filter(|_| trials > 0).or_else(|| Some((tuning.propose()?, None))),
        };
        let trial = match next {
            None => break StopReason::Exhausted,
            Some((schedule, Some(cause))) => tuning.record(schedule, Err(cause)),
            Some((schedule, None)) => {
                graph
                    .check(&schedule)
                    .map_err(|cause| Error::Failed(format!("the solver proposed an illegal schedule: {cause}")))?;
                files.iter_mut().try_for_each(|files| files.note.begin(tuning.run(), &schedule)).map_err(file_error)?;
                match tuning.measure(schedule, evaluator) {
                    Err(Failure::Interrupted) if meter.is_some_and(Meter::is_spent) => break StopReason::Steps,
                    Err(Failure::Interrupted) => break StopReason::Interrupted,
                    // The next job goes past a schedule that ended this one, as one that poisons a GPU's context does.
                    Err(Failure::Fatal(cause)) => {
                        files.iter().for_each(|files| drop(writeln!(files.note.file(), "{cause}")));
                        return Err(Error::Failed(cause));
                    }
                    trial => trial.map_err(fatal)?,
                }
            }
        };
        files.iter_mut().try_for_each(|files| files.folder.append(graph, trial)).map_err(file_error)?;
    };

    let folder = files.map(|Files { folder, note, .. }| {
        note.remove();
        folder
    });
    progress(Progress { trials: tuning.run().trials.len(), fastest: tuning.fastest(), done: 1.0 });
    if let Some((folder, tree)) = folder.as_ref().and_then(|folder| Some((folder, tuning.solver().to_dot()?))) {
        folder.write("tree.dot", &tree).map_err(file_error)?;
    }
    let mut run = tuning.finish(stop, evaluator, &stopped).map_err(fatal)?;
    meter.inspect(|meter| meter.conclude(&mut run));
    if let Some(folder) = folder {
        folder
            .finish(&run)
            .and_then(|()| folder.write("report.html", &khumbu_explain::report(&run)))
            .map_err(file_error)?;
    }
    Ok(run)
}
