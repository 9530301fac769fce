//! Running a schedule that an earlier tuning saved.

use std::collections::BTreeMap;
use std::path::Path;

use khumbu_core::{Candidate, Graph, Kind, NamedSchedule, Provenance, Value};
use khumbu_runtime::{Error, Step, guard};

use crate::messages::{file_error, say};
use crate::provenance::{self, warn_of_other_hardware};
use crate::tuning::orders::Order;

/// `buffers` are the step's types and shapes.
fn read(step: &Step, buffers: &BTreeMap<String, String>, path: &Path) -> Result<Candidate, Error> {
    let beside = path.parent().filter(|folder| path.ends_with("best.json") && folder.join("run.json").exists());
    let folder = path.is_dir().then_some(path).or(beside);
    let Some(run) = folder.map(khumbu_store::load_run).transpose().map_err(file_error)? else {
        let then = khumbu_store::read_tuned_for(path);
        let schedule =
            read_file(step.graph(), path).map_err(|fault| match provenance::other_buffers(&then, buffers) {
                Some(sizes) => Error::Input(format!("{fault}; it was tuned at another size ({sizes})")),
                None => fault,
            })?;
        warn_of_other_data(&then, step, buffers);
        return Ok(schedule);
    };
    let refuse = |cause: &str| Error::Input(format!("{}: {cause}", path.display()));
    let difference = khumbu_store::difference(&run.graph, step.graph());
    // Edges, values and constraints may all follow from the size. The schedule is checked against the new ones.
    let sizes = provenance::other_buffers(&run.provenance, buffers);
    let is_resized = difference.is_some()
        && (differ_only_in_cuts(&run.graph, step.graph())
            || sizes.is_some() && declared_ops(&run.graph).eq(declared_ops(step.graph())));
    if let Some([then, now]) = difference.filter(|_| !is_resized) {
        return Err(refuse(&format!(
            "the schedule was made for another graph, which has {then} where this one has {now}"
        )));
    }
    warn_of_other_hardware(&run, step);
    warn_of_other_data(&run.provenance, step, buffers);
    let best = match beside {
        Some(_) if is_resized => read_file(&run.graph, path)?,
        Some(_) => return read_file(step.graph(), path),
        None => run.trials[run.best().ok_or_else(|| refuse("the run has no successful trial"))?].schedule.clone(),
    };
    if is_resized {
        let named = run.graph.name(&with_offered_tiles(best, &run.graph, step.graph()));
        let sizes = sizes.unwrap_or("the loops have other extents now".into());
        let unfit = |cause| {
            refuse(&format!("the schedule was tuned at another size ({sizes}), and does not fit this one: {cause}"))
        };
        return step.graph().resolve(&named).or_else(|fault| mend(step.graph(), &named).ok_or(fault)).map_err(unfit);
    }
    let named = run.graph.name(&best);
    Ok(step.graph().resolve(&named).or_else(|fault| mend(step.graph(), &named).ok_or(fault))?)
}

fn read_file(graph: &Graph, path: &Path) -> Result<Candidate, Error> {
    let mended = || match &khumbu_store::read_schedules(path).ok()?[..] {
        [only] => mend(graph, &only.schedule),
        _ => None,
    };
    khumbu_store::read_schedule(graph, path).or_else(|fault| mended().ok_or(file_error(fault)))
}

fn mend(graph: &Graph, stored: &NamedSchedule) -> Option<Candidate> {
    if let Some(refitted) = graph.refit(stored) {
        say(
            "warning: the loops are cut into other pieces than when the schedule was tuned, so it may not be the fastest",
        );
        return Some(refitted.into());
    }
    let mended = khumbu_store::mend(graph, stored)?;
    say(
        "warning: the schedule overlaps a collective with a device op that communicates, which can deadlock. They now \
         run one after the other, so it may not be the fastest",
    );
    Some(mended)
}

/// A graph's ops, without the pieces of its loops.
fn declared_ops(graph: &Graph) -> impl Iterator<Item = (&str, Kind)> {
    let declared = graph.ops().iter().enumerate().filter(|&(index, _)| graph.piece(index).is_none());
    declared.map(|(_, op)| (op.name.as_str(), op.kind))
}

/// Whether two graphs declare the same, though their loops may be cut in other ways, as at another size.
pub(crate) fn differ_only_in_cuts(then: &Graph, now: &Graph) -> bool {
    let uncut = |graph: &Graph| {
        let mut spec = graph.spec().clone();
        // Conflicts may name pieces. The schedule is still checked against those of the graph that runs it.
        spec.conflicts.clear();
        spec.cuts.clear();
        spec.time_tiling = None;
        Graph::new(spec)
    };
    let has_cuts = [then, now].iter().any(|graph| !graph.spec().cuts.is_empty());
    has_cuts
        && matches!((uncut(then), uncut(now)), (Ok(then), Ok(now)) if khumbu_store::difference(&then, &now).is_none())
}

/// A schedule of the graph `then`, where each tile that `now` does not offer gives way to the nearest that both do.
fn with_offered_tiles(mut schedule: Candidate, then: &Graph, now: &Graph) -> Candidate {
    for (index, choice) in then.choices().iter().enumerate() {
        let Some(chosen) = schedule.choices[index].filter(|_| then.is_cut(index) && choice.is_parameter) else {
            continue;
        };
        let is_offered = |value: &usize| {
            now.choices().iter().any(|other| other.name == choice.name && other.values.contains(&choice.values[*value]))
        };
        let distance = |value: &usize| match (&choice.values[*value], &choice.values[chosen]) {
            (Value::Integer(own), Value::Integer(wanted)) => own.abs_diff(*wanted),
            _ if *value == chosen => 0,
            _ => u64::MAX,
        };
        let nearest = (0..choice.values.len()).filter(is_offered).min_by_key(distance).unwrap_or(chosen);
        if nearest != chosen {
            let (name, [old, new]) = (&choice.name, [chosen, nearest].map(|value| &choice.values[value]));
            say(format_args!("warning: {name} cannot be {old} at this size, so it is {new}"));
        }
        schedule.choices[index] = Some(nearest);
    }
    schedule
}

fn warn_of_other_data(then: &Provenance, step: &Step, buffers: &BTreeMap<String, String>) {
    let ranks = khumbu_runtime::ranks(step).size().to_string();
    if let Some(then) = then.subject.get("ranks").filter(|then| **then != ranks) {
        say(format_args!(
            "warning: the schedule was tuned on {then} ranks, not {ranks}, so it may not be the fastest here"
        ));
    }
    provenance::warn_of_other_buffers(then, buffers);
}

/// Collective: loads a schedule's file, or the best schedule of a run folder. Only rank 0 reads it.
///
/// A run folder says what it was made for. If that is other hardware, another number of ranks, or buffers of other
/// types or shapes, there is a warning on stderr. A `best.json` without its folder still tells the last two.
///
/// If the program has loops to cut, its next step tests the schedule, and runs its device ops a few times more for that.
/// Should the schedule fail, the program goes on untuned, with a warning.
///
/// # Errors
/// On every rank, if the file is not a schedule, or was made for another graph, or if a check or a tuning of this step has
/// found a mistake in its declarations.
pub fn load_schedule(step: &mut Step, path: impl AsRef<Path>) -> Result<(), Error> {
    let (ranks, buffers) = (khumbu_runtime::ranks(step), step.shapes()?);
    let order = || {
        read(step, &buffers, path.as_ref())
            .map_or_else(|error| Order::failed(&error), |own| Order::Load(step.graph().name(&own)))
    };
    match Order::share((ranks.rank() == 0).then(order).as_ref(), &*ranks)? {
        Order::Load(named) => {
            crate::tuning::crash::catch_crashes();
            guard::begin(step, None, false)?;
            guard::load(step, &step.graph().resolve(&named)?)
        }
        _ => Err(Error::Failed("the ranks are out of step".into())),
    }
}
