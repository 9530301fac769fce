//! What a run's record says of its trials and its race. Every sentence and every page takes its figures from here.

use khumbu_core::{Attribution, Measurement, Profile, Run, Schedule};

/// Whether a trial ran the program's original step, and so no schedule.
pub(crate) fn is_original(run: &Run, trial: usize) -> bool {
    run.trials[trial].schedule.original
}

/// The trial whose ops show what `trial` did. The original step cannot be looked into, but the trial after it is the
/// same work in the declared order.
pub(crate) fn stand_in(run: &Run, trial: usize) -> usize {
    trial + usize::from(is_original(run, trial))
}

/// The index, schedule and seconds of each trial that ran a schedule.
pub(crate) fn scheduled(run: &Run) -> impl Iterator<Item = (usize, &Schedule, f64)> {
    run.timed().filter(|timed| !is_original(run, timed.0))
}

/// Whether the run's race showed a gain, if it had a race.
pub(crate) fn has_gain(run: &Run) -> Option<bool> {
    Some(run.summary.as_ref()?.verdict.as_ref()?.significant)
}

/// Where the gain comes from, if that was measured.
pub(crate) fn attribution(run: &Run) -> Option<&Attribution> {
    run.summary.as_ref()?.attribution.as_ref()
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
