//! What a run's record says of its trials and its race. Every sentence and every page takes its figures from here.

use khumbu_core::{Attribution, Measurement, Profile, Run, Schedule};

/// Whether a trial ran the program's original step, and so no schedule.
pub(crate) fn is_original(run: &Run, trial: usize) -> bool {
    run.trials[trial].schedule.is_original()
}

/// The trial whose ops show what `trial` did. The original step cannot be looked into, so for that it is the same work
/// in the declared order, if that was tried.
pub(crate) fn stand_in(run: &Run, trial: usize) -> Option<usize> {
    let own = &run.trials[trial].schedule;
    let is_alike = |other: &Schedule| other.choices == own.choices && other.actions == own.actions;
    if is_original(run, trial) {
        scheduled(run).find(|timed| is_alike(timed.1)).map(|timed| timed.0)
    } else {
        Some(trial)
    }
}

/// The index, schedule and seconds of each trial that ran a schedule.
pub(crate) fn scheduled(run: &Run) -> impl Iterator<Item = (usize, &Schedule, f64)> {
    run.timed().filter(|timed| !is_original(run, timed.0))
}

/// Whether the baseline lost the run's race, if it had a race.
pub(crate) fn has_gain(run: &Run) -> Option<bool> {
    Some(run.summary.as_ref()?.verdict.as_ref()?.speedup > 1.0)
}

/// Where the gain comes from, if that was measured.
pub(crate) fn attribution(run: &Run) -> Option<&Attribution> {
    run.summary.as_ref()?.attribution.as_ref()
}

/// How many steps a trial runs together, tile by tile, if more than one. No single one of those can be profiled.
pub(crate) fn steps_together(run: &Run, trial: usize) -> Option<usize> {
    Some(run.graph.steps_together(&run.trials[trial].schedule.choices)).filter(|&steps| steps > 1)
}

/// How the best trial cuts the loops, in sentences with no full stop.
pub(crate) fn cuts(run: &Run) -> Vec<String> {
    let best = run.best().filter(|&best| !is_original(run, best));
    best.map(|best| run.graph.describe_loops(&run.trials[best].schedule.choices)).unwrap_or_default()
}

/// What the best trial is called. Only a race makes a winner.
pub(crate) fn best_name(run: &Run) -> &'static str {
    if has_gain(run).is_some() { "winner" } else { "fastest" }
}

/// The length of a trial's profiled step on its slowest rank.
pub(crate) fn profiled(run: &Run, trial: usize) -> Option<f64> {
    run.summary.as_ref()?.profiles.get(&trial)?.iter().map(Profile::seconds).reduce(f64::max)
}

/// A trial that raced.
pub(crate) struct Entrant<'a> {
    pub trial: usize,
    pub rounds: &'a [f64],
    /// The median of its speed-ups over the baseline within rounds.
    pub speedup: f64,
    /// The baseline's median time, divided by that.
    pub seconds: f64,
}

fn entrants(rounds: &[(usize, Vec<f64>)]) -> Vec<Entrant<'_>> {
    let Some((_, baseline)) = rounds.first().filter(|first| !first.1.is_empty()) else { return Vec::new() };
    let mut entrants = Vec::new();
    for (trial, rounds) in rounds.iter().filter(|entrant| !entrant.1.is_empty()) {
        let ratios: Vec<f64> = baseline.iter().zip(rounds).map(|(baseline, own)| baseline / own).collect();
        let speedup = Measurement::of(&ratios).median();
        entrants.push(Entrant {
            trial: *trial,
            rounds,
            speedup,
            seconds: Measurement::of(baseline).median() / speedup,
        });
    }
    entrants[1..].sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    entrants
}

/// The entrants of each of a run's races, the baseline first. The race that the verdict is from comes first.
pub(crate) fn races(run: &Run) -> Vec<Vec<Entrant<'_>>> {
    let Some(summary) = &run.summary else { return Vec::new() };
    let last = summary.verdict.as_ref().map_or(&summary.unfinished_race, |verdict| &verdict.rounds);
    let first = summary.attribution.iter().map(|attribution| &attribution.first_race);
    let is_sound =
        |race: &Vec<Entrant>| !race.is_empty() && race.iter().all(|entrant| entrant.trial < run.trials.len());
    [last].into_iter().chain(first).map(|rounds| entrants(rounds)).filter(is_sound).collect()
}

/// A trial's time in the latest race that it ran in.
pub(crate) fn raced_seconds(run: &Run, trial: usize) -> Option<f64> {
    races(run).iter().flatten().find(|entrant| entrant.trial == trial).map(|entrant| entrant.seconds)
}

/// What the port gains with no tuning, as when the ops skip a copy that the original step makes.
#[derive(Clone, Copy)]
pub(crate) struct Port {
    /// The original's time, divided by that of the ops in their declared order.
    pub speedup: f64,
    /// Whether the two met in a race. Otherwise the times are those of their trials.
    pub is_raced: bool,
}

/// `None` unless both the original step and the declared order have a time.
pub(crate) fn port(run: &Run) -> Option<Port> {
    let original = run.baseline().filter(|&baseline| is_original(run, baseline))?;
    let (declared, best) = (stand_in(run, original)?, run.best()?);
    let raced = races(run).iter().flatten().find(|entrant| entrant.trial == declared).map(|entrant| entrant.speedup);
    let speedup = match raced {
        _ if best == declared => run.speedup()?,
        Some(speedup) => speedup,
        None => run.trials[original].seconds()? / run.trials[declared].seconds()?,
    };
    // Noise could make this part of a gain seem greater than the whole.
    let most = if best == original { f64::INFINITY } else { run.speedup()? };
    Some(Port { speedup: speedup.min(most), is_raced: raced.is_some() })
}

/// The seconds per step from which the tuning set out: the baseline's, less what the port gains.
pub(crate) fn untuned_seconds(run: &Run) -> Option<f64> {
    match port(run) {
        Some(port) if Some(port.speedup) == run.speedup() => run.best_seconds(),
        Some(port) => Some(run.baseline_seconds()? / port.speedup),
        None => run.baseline_seconds(),
    }
}
