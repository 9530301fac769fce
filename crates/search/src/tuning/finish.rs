//! The tasks that end a tuning: picking the finalists, racing them, and profiling the winner.

use std::collections::BTreeSet;
use std::time::Duration;

use khumbu_core::{Run, StopReason, Summary};

use super::{Need, Told, Tuning, mismatch, reference};
use crate::measure::race::{Length, Race};
use crate::measure::verdict::{self, Rounds};
use crate::{Answer, Failure, Request};

const FINALISTS: usize = 3;
/// Extra finalists: trials that may have been measured just after the machine slowed down.
const HOPEFULS: usize = 2;
/// The race takes at least one sample for this many of the search's, so that it grows with the budget.
const SEARCH_TO_RACE: usize = 5;
/// It grows that way to at most this many rounds, which tell gains of well under 1% from noise.
const AMPLE_ROUNDS: usize = 200;
/// An undecided race may go on for as long as the search took, or for this many times its usual time.
const PATIENCE: u32 = 4;

/// What the end of a tuning starts from, and what it has found out.
pub(super) struct Ending {
    pub stop: StopReason,
    pub fixed_rounds: Option<usize>,
    pub has_begun: bool,
    /// The result of an earlier job, if a race confirmed it.
    confirmed: Option<Summary>,
    /// The winner of an earlier job's race, even if its verdict no longer applies.
    holder: Option<usize>,
    /// Whether the holder has failed once in this job's race, and was given another try.
    is_holder_excused: bool,
    /// The rounds of a race that an earlier job had to leave.
    unfinished: Rounds,
    /// How many trials there were when this job began.
    earlier_trials: usize,
    /// The trials that had never been checked, and have now been admitted again.
    vetted: BTreeSet<usize>,
    /// The trials that have never been checked, and for which there is no time now.
    passed_over: BTreeSet<usize>,
}

impl Ending {
    pub fn taken_from(run: &mut Run) -> Self {
        let mut summary = run.summary.take();
        let unfinished = summary.as_mut().map(|summary| std::mem::take(&mut summary.unfinished_race));
        let confirmed = summary.filter(|summary| summary.verdict.is_some());
        Self {
            stop: StopReason::Interrupted,
            fixed_rounds: None,
            has_begun: false,
            holder: confirmed.as_ref().map(|confirmed| confirmed.best).or(run.earlier_winner),
            confirmed,
            is_holder_excused: false,
            unfinished: unfinished.unwrap_or_default(),
            earlier_trials: run.trials.len(),
            vetted: BTreeSet::new(),
            passed_over: BTreeSet::new(),
        }
    }
}

pub(super) enum Task {
    /// Decides whether there must be a race.
    Review,
    /// Admits a trial whose result has never been checked, since it may win.
    Vet(usize),
    /// Picks the finalists.
    Enter,
    Race(Box<Race>),
    /// The entrant whose turn it is has failed, with that cause. The baseline runs to show whose fault that is.
    Inquire(Box<Race>, String),
    /// Names the winner, after a race that was run to its end or not, or without one.
    Conclude {
        race: Option<Box<Race>>,
        was_cut_short: bool,
    },
    /// Undoes the winner's needless changes. The flag says whether another schedule may take its place.
    Simplify(bool),
    /// Picks the trials to profile.
    PickProfiles,
    Profile(usize),
    /// Notes where the time went.
    Account,
}

impl From<Task> for super::Task {
    fn from(task: Task) -> Self {
        Self::Finish(task)
    }
}

impl Task {
    pub(super) fn need(&mut self, run: &Run) -> Option<Need> {
        let schedule = |trial: usize| run.trials[trial].schedule.clone();
        match self {
            Self::Review | Self::Enter | Self::Conclude { .. } => None,
            Self::Simplify(_) | Self::PickProfiles | Self::Account => None,
            Self::Vet(trial) => Some((Request::Admit(schedule(*trial)), "checking")),
            Self::Race(race) => Some((Request::Sample(schedule(race.next_trial()?)), "racing")),
            Self::Inquire(..) => Some((Request::Sample(schedule(0)), "racing")),
            Self::Profile(trial) => Some((Request::Profile(schedule(*trial)), "profiling")),
        }
    }
}

impl Tuning {
    pub(super) fn advance_finish(&mut self, task: Task, told: Option<Told>) -> Result<(), Failure> {
        match (task, told) {
            (Task::Review, _) => self.review(),
            (Task::Enter, _) => self.enter(),
            (Task::Conclude { race, was_cut_short }, _) => return self.conclude(race, was_cut_short),
            (Task::Simplify(may_replace), _) => {
                // If the finish must begin again, as after an outage, the race's result is not lost.
                self.ending.confirmed = self.run.summary.clone().filter(|summary| summary.verdict.is_some());
                self.ending.holder = self.ending.confirmed.as_ref().map(|confirmed| confirmed.best);
                self.begin_simplifying(may_replace);
            }
            (Task::PickProfiles, _) => self.pick_profiles(),
            (Task::Account, _) => {
                if let Some(summary) = &mut self.run.summary {
                    summary.spent = self.spent.clone();
                }
            }

            // The baseline is admitted only so that the evaluator knows the right results.
            (Task::Vet(0), _) => {}
            (Task::Vet(trial), Some(Told::Failed(cause))) => drop(self.run.dropped.insert(trial, cause)),
            (Task::Vet(trial), Some(Told::Interrupted)) => _ = self.ending.passed_over.insert(trial),
            (Task::Vet(trial), _) => _ = self.ending.vetted.insert(trial),

            (Task::Race(race), None) => self.do_next(Task::Conclude { race: Some(race), was_cut_short: false }),
            (Task::Race(race) | Task::Inquire(race, _), Some(Told::Interrupted)) => {
                self.do_next(Task::Conclude { race: Some(race), was_cut_short: true });
            }
            (Task::Race(race), Some(Told::Failed(cause))) => self.do_next(Task::Inquire(race, cause)),
            (Task::Race(mut race), Some(Told::Answered(Answer::Seconds(seconds)))) => {
                race.add(seconds);
                self.do_next(Task::Race(race));
            }
            (Task::Inquire(race, _), Some(Told::Failed(cause))) => {
                // A caller that finishes again, without measuring, saves the rounds for a later job.
                self.ending.unfinished = race.rounds;
                return Err(reference::outage(&cause));
            }
            (Task::Inquire(mut race, cause), Some(Told::Answered(Answer::Seconds(seconds)))) => {
                if race.next_trial() == Some(0) {
                    race.add(seconds);
                } else if race.next_trial() == self.ending.holder && !self.ending.is_holder_excused {
                    // It has come through a whole race, so an outage that has just ended is the likelier cause.
                    self.ending.is_holder_excused = true;
                } else {
                    self.run.dropped.extend(race.disqualify().map(|trial| (trial, cause)));
                }
                self.do_next(Task::Race(race));
            }
            (Task::Race(_) | Task::Inquire(..), _) => mismatch(),

            (Task::Profile(trial), Some(Told::Answered(Answer::Profiles(profiles)))) if !profiles.is_empty() => {
                if let Some(summary) = &mut self.run.summary {
                    summary.profiles.insert(trial, profiles);
                }
            }
            (Task::Profile(_), _) => {}
        }
        Ok(())
    }

    /// The trials that may still win, with their times, the fastest first.
    fn ranking(&self) -> Vec<(usize, f64)> {
        let timed = self.run.timed().filter(|timed| !self.ending.passed_over.contains(&timed.0));
        let mut ranking: Vec<_> = timed.map(|(trial, _, seconds)| (trial, seconds)).collect();
        ranking.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranking
    }

    /// The first of `trials` whose result has never been checked.
    fn first_unchecked(&self, trials: impl IntoIterator<Item = usize>) -> Option<usize> {
        let is_unchecked = |trial: usize| self.run.trials[trial].outcome.as_ref().is_ok_and(|time| time.unchecked);
        trials.into_iter().find(|&trial| trial != 0 && is_unchecked(trial) && !self.ending.vetted.contains(&trial))
    }

    /// Checks a trial, and then takes up `task` again.
    fn vet(&mut self, trial: usize, task: Task) {
        self.do_next(task);
        self.do_next(Task::Vet(trial));
        self.do_next(Task::Vet(0));
    }

    pub(super) fn has_baseline(&self) -> bool {
        self.baseline.is_some() && self.run.timed().next().is_some_and(|first| first.0 == 0)
    }

    /// The winner of an earlier race, if it may still win.
    fn holder(&self) -> Option<usize> {
        self.ending.holder.filter(|&holder| self.ranking().iter().any(|ranked| ranked.0 == holder))
    }

    /// The result of an earlier race, if its winner may still win.
    fn confirmed(&self) -> Option<&Summary> {
        self.ending.confirmed.as_ref().filter(|_| self.holder().is_some())
    }

    /// Whether a result's race had as many rounds as are now asked for.
    fn is_long_enough(&self, summary: &Summary) -> bool {
        let baseline = summary.verdict.as_ref().and_then(|verdict| verdict.rounds.first());
        self.ending.fixed_rounds.unwrap_or(0) <= baseline.map_or(0, |baseline| baseline.1.len())
    }

    fn review(&mut self) {
        self.ending.has_begun = true;
        if let Some(trial) = self.first_unchecked(self.holder()) {
            return self.vet(trial, Task::Review);
        }
        let is_unchanged = self.run.trials.len() == self.ending.earlier_trials && self.ending.unfinished.is_empty();
        if let Some(confirmed) = self.confirmed().filter(|confirmed| is_unchanged && self.is_long_enough(confirmed)) {
            let mut summary = confirmed.clone();
            // With its race complete, a run can only have been interrupted while its winner was simplified.
            let goes_on = summary.stop == StopReason::Interrupted && self.ending.stop != StopReason::Interrupted;
            if goes_on {
                summary.stop = self.ending.stop;
            }
            self.run.summary = Some(summary);
            if goes_on && self.can_simplify() {
                self.agenda.extend([Task::Simplify(true), Task::PickProfiles].map(Into::into));
                self.do_next(reference::Task::Begin);
            }
        } else if self.has_baseline() && self.effort.rounds.1 > 0 && self.ending.fixed_rounds != Some(0) {
            self.do_next(Task::Enter);
            self.do_next(reference::Task::Begin);
        } else {
            self.do_next(Task::Conclude { race: None, was_cut_short: false });
        }
    }

    /// The baseline, the holder, the fastest trials, and those that drift may have wronged.
    fn entrants(&self) -> Vec<usize> {
        let slowest = self.effort.slowest_finalist * self.run.trials[0].seconds().unwrap_or(f64::INFINITY);
        let mut ranking = self.ranking();
        ranking.retain(|&(trial, _)| trial != 0);
        let mut fastest: Vec<_> =
            ranking.iter().copied().filter(|ranked| ranked.1 <= slowest).take(FINALISTS).collect();

        let cut = fastest.last().map_or(0.0, |last| last.1);
        let is_outsider = |trial: usize| ranking.iter().skip(fastest.len()).any(|ranked| ranked.0 == trial);
        let mut hopes = self.machine.hopes.clone();
        hopes.retain(|&(trial, seconds)| seconds < cut && is_outsider(trial));
        hopes.sort_by(|a, b| a.1.total_cmp(&b.1));

        // The simplest trial that is as fast takes the last place.
        if let Some((simplest, _)) = self.simplest_leader()
            && let Some(&ranked) = ranking.iter().skip(FINALISTS).find(|ranked| ranked.0 == simplest)
            && let Some(last) = fastest.get_mut(FINALISTS - 1)
        {
            *last = ranked;
        }

        let mut entrants = vec![0];
        let others = fastest.iter().chain(hopes.iter().take(HOPEFULS)).map(|other| other.0);
        for trial in self.holder().into_iter().chain(others) {
            if !entrants.contains(&trial) && entrants.len() <= self.effort.finalists {
                entrants.push(trial);
            }
        }
        entrants
    }

    /// The entrants of the race that an earlier job left, if they still are the ones to race. To pick them
    /// again, by this job's noise and effort, could give others, and the rounds so far would be lost.
    fn earlier_entrants(&self) -> Option<Vec<usize>> {
        let entrants: Vec<_> = self.ending.unfinished.iter().map(|entrant| entrant.0).collect();
        let ranking = self.ranking();
        let has_no_new_trials = self.run.trials.len() == self.ending.earlier_trials;
        let all_may_win = entrants.iter().all(|&trial| ranking.iter().any(|ranked| ranked.0 == trial));
        let has_holder = self.holder().is_none_or(|holder| entrants.contains(&holder));
        (entrants.first() == Some(&0) && has_no_new_trials && all_may_win && has_holder).then_some(entrants)
    }

    fn race_length(&self, entrants: usize) -> Length {
        if let Some(rounds) = self.ending.fixed_rounds {
            return Length::fixed(rounds);
        }
        let samples: usize = self.run.trials.iter().flat_map(|trial| &trial.outcome).map(|time| time.samples).sum();
        let fewest = (samples / SEARCH_TO_RACE / entrants).min(AMPLE_ROUNDS).max(self.effort.rounds.0);
        let searched = Duration::from_secs_f64(self.elapsed());
        Length {
            rounds: (fewest, fewest.max(self.effort.rounds.1)),
            time: self.effort.race_time,
            patience: Some(searched.max(self.effort.race_time.saturating_mul(PATIENCE))),
        }
    }

    fn enter(&mut self) {
        let entrants = self.earlier_entrants().unwrap_or_else(|| self.entrants());
        if let Some(trial) = self.first_unchecked(entrants.iter().copied()) {
            return self.vet(trial, Task::Enter);
        }
        // An unfinished race goes on if it has all of these entrants.
        let mut rounds = std::mem::take(&mut self.ending.unfinished);
        rounds.retain(|entrant| entrants.contains(&entrant.0));
        if rounds.len() < entrants.len() || rounds[0].0 != 0 {
            rounds = entrants.iter().map(|&trial| (trial, Vec::new())).collect();
        }
        let race = Race::new(rounds, self.race_length(entrants.len()), self.run.trials.len() as u64);
        self.do_next(Task::Race(Box::new(race)));
    }

    /// What a race shows, if it has enough rounds to show anything.
    fn outcome_of(&self, race: &Race) -> Option<Summary> {
        let (winner, verdict) = verdict::judge(&race.rounds, race.level(), self.holder())?;
        // A noisier race that fails to show the holder's gain again has not shown it to be slower.
        if let Some(confirmed) = self.confirmed().filter(|confirmed| confirmed.best != winner && confirmed.best != 0)
            && self.is_long_enough(confirmed)
            && !verdict::beats(&race.rounds, winner, confirmed.best, race.level())
        {
            return Some(confirmed.clone());
        }
        let mut summary = Summary::new(winner, verdict.baseline_seconds / verdict.speedup, self.ending.stop);
        summary.verdict = Some(verdict);
        if Some(winner) != self.holder() {
            self.prefer_simplest_finalist(&mut summary, race.level());
        }
        Some(summary)
    }

    fn conclude(&mut self, race: Option<Box<Race>>, was_cut_short: bool) -> Result<(), Failure> {
        let raced = race.as_deref().and_then(|race| self.outcome_of(race));
        // Neither a few rounds, nor a step or two of an application, overturn a whole race.
        let stands = race.is_some() || !self.checks_results;
        let earlier = self.confirmed().filter(|_| stands).cloned();
        let mut summary = match raced.or(earlier) {
            Some(summary) => summary,
            None => {
                let ranking = self.ranking();
                let held = ranking.iter().find(|ranked| stands && Some(ranked.0) == self.holder());
                // The user's own step gives way only to what a race has shown to be faster.
                let original = ranking.iter().find(|ranked| self.run.trials[ranked.0].schedule.original);
                let Some(&(best, seconds)) = held.or(original).or(ranking.first()) else {
                    return Err(self.no_result());
                };
                if let Some(trial) = self.first_unchecked([best]) {
                    self.vet(trial, Task::Conclude { race, was_cut_short });
                    return Ok(());
                }
                Summary::new(best, seconds, self.ending.stop)
            }
        };
        summary.stop = self.ending.stop;
        summary.unfinished_race = race.filter(|_| was_cut_short).map(|race| race.rounds).unwrap_or_default();
        let is_new = summary.attribution.is_none() && !was_cut_short;
        let may_replace = Some(summary.best) != self.holder();
        self.run.summary = Some(summary);
        self.do_next(Task::PickProfiles);
        if is_new && self.can_simplify() {
            self.do_next(Task::Simplify(may_replace));
        }
        Ok(())
    }

    fn pick_profiles(&mut self) {
        // The original step cannot be profiled, so the declared order, which is the next trial, stands in.
        let declared = self.run.timed().find(|timed| !timed.1.original).map(|timed| timed.0);
        let best = self.run.best().filter(|&best| !self.run.trials[best].schedule.original);
        let profiled = BTreeSet::from_iter(declared.filter(|_| self.has_baseline()).into_iter().chain(best));
        self.agenda.extend(profiled.into_iter().map(Task::Profile).chain([Task::Account]).map(Into::into));
    }

    fn no_result(&self) -> Failure {
        Failure::Fatal(match self.run.trials.first().and_then(|trial| trial.outcome.as_ref().err()) {
            Some(cause) => format!("all {} trials failed; the first: {cause}", self.run.trials.len()),
            None => "no trial was finished".into(),
        })
    }
}
