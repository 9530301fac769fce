//! Running a schedule that an earlier tuning saved.

use std::path::Path;

use khumbu_core::Schedule;
use khumbu_runtime::{Error, Step};

use crate::tuning::orders::Order;
use crate::{file_error, warn_of_other_hardware};

fn read(step: &Step, path: &Path) -> Result<Schedule, Error> {
    let beside = path.parent().filter(|folder| path.ends_with("best.json") && folder.join("run.json").exists());
    let folder = path.is_dir().then_some(path).or(beside);
    let Some(run) = folder.map(khumbu_store::load_run).transpose().map_err(file_error)? else {
        return khumbu_store::read_schedule(step.graph(), path).map_err(file_error);
    };
    let refuse = |cause: &str| Error::Input(format!("{}: {cause}", path.display()));
    if let Some([then, now]) = run.graph.difference(step.graph()) {
        return Err(refuse(&format!(
            "the schedule was made for another graph, which has {then} where this one has {now}"
        )));
    }
    warn_of_other_hardware(&run, step);
    let ranks = khumbu_runtime::ranks(step).size().to_string();
    if let Some(then) = run.provenance.subject.get("ranks").filter(|then| **then != ranks) {
        crate::say(format_args!(
            "warning: the schedule was tuned on {then} ranks, not {ranks}, so it may not be the fastest here"
        ));
    }
    match beside {
        Some(_) => khumbu_store::read_schedule(step.graph(), path).map_err(file_error),
        None => Ok(run.trials[run.best().ok_or_else(|| refuse("the run has no successful trial"))?].schedule.clone()),
    }
}

/// Collective: loads a schedule's file, or the best schedule of a run folder. Only rank 0 reads it.
///
/// A run folder, and the `best.json` in one, say what they were made for. If that is other hardware
/// or another number of ranks, there is a warning on stderr.
///
/// # Errors
/// On every rank, if the file is not a schedule, or was made for another graph.
pub fn load_schedule(step: &mut Step, path: impl AsRef<Path>) -> Result<(), Error> {
    let ranks = khumbu_runtime::ranks(step);
    let order = || {
        read(step, path.as_ref()).map_or_else(|error| Order::failed(&error), |own| Order::Load(step.graph().name(&own)))
    };
    match Order::share((ranks.rank() == 0).then(order).as_ref(), &*ranks)? {
        Order::Load(named) => step.load(&step.graph().resolve(&named)?),
        _ => Err(Error::Failed("the ranks are out of step".into())),
    }
}
