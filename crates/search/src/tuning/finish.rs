//! The end of a tuning: picking the finalists, and deciding among them.

use khumbu_core::{Run, StopReason, Summary};

use super::{Tuning, optional, survivable};
use crate::{Evaluator, Failure, race};

const FINALISTS: usize = 3;
/// Extra finalists: trials that may have been measured just after the machine slowed down.
const HOPEFULS: usize = 2;

impl Tuning {
    fn ranking(&self) -> Vec<(usize, f64)> {
        let mut times: Vec<_> = self.run.timed().map(|(index, _, seconds)| (index, seconds)).collect();
        times.sort_by(|a, b| a.1.total_cmp(&b.1));
        times
    }

    /// Whether a trial may win. One whose result has never been checked is admitted again, unless there is no time.
    fn is_sound(&mut self, trial: usize, evaluator: &mut dyn Evaluator) -> Result<bool, Failure> {
        let trials = &self.run.trials;
        if trial == 0 || trials[trial].outcome.as_ref().is_ok_and(|measurement| !measurement.unchecked) {
            return Ok(true);
        }
        // An evaluator learns what is right from the first schedule that it admits.
        let admitted = [0, trial].iter().try_for_each(|&trial| evaluator.admit(&trials[trial].schedule));
        if admitted == Err(Failure::Interrupted) {
            return Ok(false);
        }
        Ok(survivable(admitted)?.map_err(|cause| self.run.dropped.insert(trial, cause)).is_ok())
    }

    /// The first `count` of `times` that may win, the baseline aside.
    fn pick(
        &mut self,
        times: Vec<(usize, f64)>,
        count: usize,
        evaluator: &mut dyn Evaluator,
    ) -> Result<Vec<(usize, f64)>, Failure> {
        let mut picked = Vec::new();
        for time in times {
            if picked.len() < count && time.0 != 0 && self.is_sound(time.0, evaluator)? {
                picked.push(time);
            }
        }
        Ok(picked)
    }

    fn entrants(&mut self, evaluator: &mut dyn Evaluator) -> Result<race::Rounds, Failure> {
        let finalists = self.pick(self.ranking(), FINALISTS, evaluator)?;
        let (cut, mut hopes) = (finalists.last().map_or(0.0, |last| last.1), self.hopes.clone());
        hopes.retain(|hope| hope.1 < cut && finalists.iter().all(|finalist| finalist.0 != hope.0));
        hopes.sort_by(|a, b| a.1.total_cmp(&b.1));
        let hopefuls = self.pick(hopes, HOPEFULS, evaluator)?;
        let all = [(0, 0.0)].into_iter().chain(finalists).chain(hopefuls);
        Ok(all.take(1 + evaluator.effort().finalists).map(|entrant| (entrant.0, Vec::new())).collect())
    }

    /// The fastest trial that may win, as a result.
    fn unraced(&mut self, stop: StopReason, evaluator: &mut dyn Evaluator) -> Result<Summary, Failure> {
        for (trial, seconds) in self.ranking() {
            if self.is_sound(trial, evaluator)? {
                return Ok(Summary::new(trial, seconds, stop));
            }
        }
        let (cause, count) =
            (self.run.trials.first().and_then(|trial| trial.outcome.clone().err()), self.run.trials.len());
        Err(Failure::Fatal(
            cause.map_or("no trial was finished".into(), |cause| {
                format!("all {count} trials failed; the first: {cause}")
            }),
        ))
    }

    /// Races, going on from `rounds` if they are of the same finalists.
    fn decide(
        &mut self,
        stop: StopReason,
        mut rounds: race::Rounds,
        evaluator: &mut dyn Evaluator,
        hurry: &dyn Fn() -> bool,
    ) -> Result<Summary, Failure> {
        let mut effort = evaluator.effort();
        effort.rounds = self.rounds.filter(|_| effort.rounds.1 > 0).map_or(effort.rounds, |rounds| (rounds, rounds));
        if !self.has_baseline() || effort.rounds.1 == 0 {
            return self.unraced(stop, evaluator);
        } else if !hurry() {
            optional(self.reference(evaluator))?;
        }
        let entrants = self.entrants(evaluator)?;
        if rounds.len() < entrants.len() || !entrants.iter().zip(&rounds).all(|(now, then)| now.0 == then.0) {
            rounds = entrants;
        } else {
            rounds.truncate(entrants.len());
        }
        let finalists = rounds.len() - 1;
        let ended = self.timed("racing", |Self { run, .. }| {
            race::race(evaluator, &run.trials, &mut rounds, effort, hurry, &mut run.dropped)
        })?;
        let mut summary = match race::judge(rounds.clone(), finalists) {
            Some((winner, verdict)) => {
                let mut summary = Summary::new(winner, verdict.baseline_seconds / verdict.speedup, stop);
                summary.verdict = Some(verdict);
                summary
            }
            None => self.unraced(stop, evaluator)?,
        };
        if !ended {
            summary.unfinished_race = rounds;
            summary.stop = if hurry() { StopReason::Interrupted } else { stop };
        }
        Ok(summary)
    }

    fn has_baseline(&self) -> bool {
        self.baseline.is_some() && self.run.timed().next().is_some_and(|first| first.0 == 0)
    }

    /// Races the finalists against the baseline, and profiles the winner. Once `hurry` returns
    /// true nothing more is measured, and without a race the fastest trial wins. A run that was
    /// resumed and has no new trials keeps its verdict, or goes on with its race.
    ///
    /// # Errors
    /// If no trial succeeded, or the evaluator fails for good.
    pub fn finish(
        mut self,
        stop: StopReason,
        evaluator: &mut dyn Evaluator,
        hurry: &dyn Fn() -> bool,
    ) -> Result<Run, Failure> {
        let (mut before, trials) = self.before.take().unzip();
        let rounds = before.as_mut().map(|before| std::mem::take(&mut before.unfinished_race)).unwrap_or_default();
        let confirmed = match before.filter(|before| before.verdict.is_some()) {
            Some(before) => self.is_sound(before.best, evaluator)?.then_some(before),
            None => None,
        };
        let grew = trials != Some(self.run.trials.len());
        if let Some(confirmed) = confirmed.clone().filter(|_| !grew && rounds.is_empty()) {
            self.run.summary = Some(confirmed);
            return Ok(self.run);
        }
        let mut summary = self.decide(stop, rounds, evaluator, hurry)?;
        // A step or two of an application do not overturn a race.
        let stands =
            |confirmed: &Summary| !evaluator.checks_results() && !self.run.dropped.contains_key(&confirmed.best);
        if let Some(confirmed) = confirmed.filter(|confirmed| summary.verdict.is_none() && stands(confirmed)) {
            (summary.best, summary.best_seconds, summary.verdict) =
                (confirmed.best, confirmed.best_seconds, confirmed.verdict);
        }
        for trial in self.has_baseline().then_some(0).into_iter().chain([summary.best]).filter(|_| !hurry()) {
            let profiles =
                optional(self.timed("profiling", |tuning| evaluator.profile(&tuning.run.trials[trial].schedule)))?;
            summary.profiles.extend((!profiles.is_empty()).then_some((trial, profiles)));
        }
        summary.spent = self.spent;
        self.run.summary = Some(summary);
        Ok(self.run)
    }
}
