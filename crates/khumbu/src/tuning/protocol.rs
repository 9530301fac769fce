//! A tuning, from top to bottom: see [`Tuning::tune`].
//!
//! Any measurement may [halt](Halt) it. [`Tuning::close`] then makes the best of what there is.

use std::rc::Rc;

use khumbu_core::{Candidate, Entry, Measurement, Run, Source, StopReason, Summary};
use khumbu_runtime::Error;
use khumbu_search::{Effort, lower_bound};

use super::budget::Budget;
use super::race::{LEVEL, Length, Race, WORTH_KNOWING};
use super::requests::{Halt, Mailbox, Paused};
use super::setup::{Problem, Progress, Setup};
use super::trials::Trials;
use super::undo::{self, SUBSTANTIAL, Undoing};
use super::verified::Freedom;
use crate::messages::{file_error, say};

/// The fewest and the most rounds of a time loop's first race. Six allow for one disturbed step, at half the level.
const FIRST_ROUNDS: (usize, usize) = (2, 6);
/// A final race gives no verdict on fewer rounds.
const ROUNDS_FOR_A_VERDICT: usize = 6;
/// This many of the fastest trials enter the final race, and this many more that the machine's drift may have wronged.
const FINALISTS: (usize, usize) = (3, 2);
/// In a time loop, only trials within this factor of the baseline's time are worth a race's steps.
const SLOWEST_FINALIST: f64 = 1.02;
/// The race takes one sample for this many of the search's, up to this many rounds, which tell gains of well under 1%.
const SEARCH_TO_RACE: usize = 5;
const AMPLE_ROUNDS: usize = 200;
/// An undecided race may go on for as long as the search took, or for this many times its usual time.
const PATIENCE: f64 = 4.0;
/// A user who has declared values equivalent wants them tried, so a time loop makes this many trials at any cost.
const TRIALS_FOR_VALUES: usize = 30;
/// A time loop's search ends when the fastest trial is within this factor of what the profile says is possible.
const NEAR_THE_BOUND: f64 = 1.05;

pub(super) struct Tuning {
    trials: Trials,
    setup: Setup,
    /// What a time loop races first: the first of these that may run.
    guesses: Vec<Candidate>,
    freedom: Freedom,
    /// The latest result that a race has confirmed, in this job or an earlier one.
    result: Option<Summary>,
    /// The winner of the latest race, even if its verdict no longer applies.
    old_winner: Option<usize>,
    /// How many trials there were when this job began.
    earlier_trials: usize,
    /// The chance of a false gain that is left for the final race.
    level: f64,
    /// Whether the solver has been given a profile.
    is_hinted: bool,
    /// Whether this job has made no trial, and enough of the final race to judge it.
    has_only_raced: bool,
    undoing: Undoing,
    /// Why the search has ended, once it has.
    stop: Option<StopReason>,
    halt: Option<Halt>,
}

/// Readies a tuning for its driver, which measures with that `Effort`, and says whether it checks results.
pub(super) fn start(setup: Setup, problem: Problem, budget: Rc<Budget>, method: (Effort, bool)) -> Paused<Tuning> {
    let (Problem { mut run, solver, baseline, files, guesses, freedom }, mailbox) = (problem, Rc::<Mailbox>::default());
    let result = run.summary.take().filter(|summary| summary.verdict.is_some());
    let mut tuning = Tuning {
        old_winner: result.as_ref().map(|result| result.best).or(run.earlier_winner),
        earlier_trials: run.trials.len(),
        trials: Trials::new(run, solver, baseline, files, budget, method, Rc::clone(&mailbox)),
        setup,
        guesses,
        freedom,
        result,
        level: LEVEL,
        is_hinted: false,
        has_only_raced: false,
        undoing: Undoing::default(),
        stop: None,
        halt: None,
    };
    Paused::new(mailbox, async move {
        tuning.halt = tuning.tune().await.err();
        tuning
    })
}

impl Tuning {
    async fn tune(&mut self) -> Result<(), Halt> {
        // The schedule that an earlier job died on is tried again, or counts as failed if it was the cause.
        let mut unfinished = self.trials.files.as_mut().and_then(|files| files.unfinished(&self.trials.run));
        let is_fatal = unfinished.as_ref().is_some_and(|(_, fault)| fault.is_some());

        // A job pays for each step of its tuning, so it first takes the gain that needs no search.
        if self.is_in_a_time_loop() && self.trials.run.trials.is_empty() && self.races() && !is_fatal {
            self.first_race().await?;
        }

        // Simplifying is for the reader of a result, and a job is not made to pay for it.
        let undoes =
            !self.is_in_a_time_loop() && (self.races() || self.trials.run.provenance.source == Source::Replayed);
        let reserves = undoes && self.races() && self.setup.searches_for_speed();
        let mut stop = self.search(&mut unfinished, reserves).await?;
        if undoes && (self.old_winner.is_none() || self.trials.run.trials.len() > self.earlier_trials) {
            let may_add = stop != StopReason::Exhausted && !self.setup.has_own_solver;
            let left = self.trials.budget.trials_left(&self.trials.run).filter(|_| stop == StopReason::Trials);
            self.undoing.run(&mut self.trials, may_add, left.unwrap_or(0)).await?;
        }
        if reserves && stop == StopReason::Trials {
            stop = self.search(&mut unfinished, false).await?;
        }
        self.end_search(stop);

        self.admit_winner().await?;
        if self.is_unchanged() {
            return Ok(());
        }
        if self.races() && self.trials.run.baseline().is_some() {
            self.final_race(stop).await?;
            self.admit_winner().await?;
        }

        // The report shows the winner beside the declared order. A time loop does not spend a slow step on that.
        let declared = self.declared().filter(|_| !self.is_in_a_time_loop()).map(|declared| declared.0);
        for trial in declared.into_iter().chain(self.winner()) {
            self.trials.profile(&self.trials.schedule(trial)).await?;
        }
        Ok(())
    }

    fn is_in_a_time_loop(&self) -> bool {
        self.trials.budget.steps.is_some()
    }

    fn races(&self) -> bool {
        self.trials.effort.rounds.1 > 0 && self.setup.options.race_rounds != Some(0)
    }

    /// The baseline, and after an original step the same work as declared ops. Every search begins with these.
    fn references(&self) -> Vec<Candidate> {
        let original = self.trials.baseline.clone().filter(Candidate::is_original);
        let declared = original.map(|original| original.into_schedule().into());
        self.trials.baseline.iter().cloned().chain(declared).collect()
    }

    /// The trial that runs the baseline's work as declared ops, and its seconds.
    fn declared(&self) -> Option<(usize, f64)> {
        let trial =
            self.trials.find(&self.references().pop()?).filter(|&trial| self.trials.run.failure(trial).is_none())?;
        Some((trial, self.trials.run.trials[trial].seconds()?))
    }

    /// Races the baseline against one guess. No time has led to that guess, so the same samples are both their trials and a
    /// verdict.
    async fn first_race(&mut self) -> Result<(), Halt> {
        let guess = match self.first_guess().await {
            // After a mistake in the declarations, the baseline can still be timed.
            Ok(None) | Err(Halt::Interrupted) => return Ok(()),
            guess => guess?,
        };
        let (budget, schedules) = (Rc::clone(&self.trials.budget), self.trials.baseline.iter().cloned().chain(guess));
        let entrants = Vec::from_iter(schedules.enumerate());
        budget.steps.iter().for_each(|steps| steps.make_room_for(FIRST_ROUNDS.0));
        let rounds = self.affordable_rounds(entrants.iter().map(|entrant| &entrant.1)).min(FIRST_ROUNDS.1);
        // It shares the level with the final race, unless it leaves no steps for one.
        self.level = if rounds < FIRST_ROUNDS.1 { LEVEL } else { LEVEL / 2.0 };

        let mut race = Race::new(entrants, self.level);
        let raced = race.run(&mut self.trials, Length::fixed(rounds.max(1))).await;
        if race.rounds() > 0 && race.failed.is_empty() {
            for entrant in &race.entrants {
                self.trials.record(entrant.schedule.clone(), Ok(Measurement::of(&entrant.times)))?;
            }
            self.judge(&race, FIRST_ROUNDS.0);
        }
        raced
    }

    /// The first guess that may run. After the graph's come the solver's first proposals, and last the declared ops.
    async fn first_guess(&mut self) -> Result<Option<Candidate>, Halt> {
        let mut references = self.references();
        for guess in std::mem::take(&mut self.guesses) {
            if !references.contains(&guess) && self.may_run(&guess).await? {
                return Ok(Some(guess));
            }
        }
        // The solver has not seen the declared order yet, and so may propose that once.
        for _ in 0..2 {
            if let Some(guess) = self.proposal().await?.filter(|guess| !references.contains(guess))
                && self.may_run(&guess).await?
            {
                return Ok(Some(guess));
            }
        }
        Ok(references.split_off(1).pop())
    }

    async fn may_run(&mut self, guess: &Candidate) -> Result<bool, Halt> {
        self.trials.announce(guess)?;
        Ok(self.trials.admit(guess).await?.is_ok())
    }

    /// The solver's next schedule. Before its first, it gets a profile of the declared ops.
    async fn proposal(&mut self) -> Result<Option<Candidate>, Halt> {
        if !std::mem::replace(&mut self.is_hinted, true)
            && let Some(declared) = self.references().pop()
        {
            let profiles = self.trials.profile(&declared).await?;
            self.trials.solver.hint(&declared, &profiles);
        }
        let Some(schedule) = self.trials.propose() else { return Ok(None) };
        let illegal = |cause| Halt::Failed(Error::Failed(format!("the solver proposed an illegal schedule: {cause}")));
        self.trials.run.graph.check(&schedule).map_err(illegal)?;
        Ok(Some(schedule))
    }

    /// Makes trials until there is a reason to stop. If it `reserves` any, a budget's last ones are left to the undoing.
    async fn search(
        &mut self,
        unfinished: &mut Option<(Candidate, Option<String>)>,
        reserves: bool,
    ) -> Result<StopReason, Halt> {
        let (budget, references) = (Rc::clone(&self.trials.budget), self.references());
        let mut mark = None;
        loop {
            let (run, left) = (&self.trials.run, budget.trials_left(&self.trials.run));
            // The references are what results are checked against, so they are always tried again.
            let reference = references.iter().find(|reference| self.trials.find(reference).is_none()).cloned();
            unfinished.take_if(|(schedule, _)| references.contains(schedule) || self.trials.find(schedule).is_some());
            if let Some((schedule, Some(fault))) =
                unfinished.take_if(|(_, fault)| fault.is_some() && !run.trials.is_empty() && left != Some(0))
            {
                self.trials.record(schedule, Err(fault))?;
                continue;
            }

            let (searched, limit) = budget.searched(run);
            if budget.is_stopped() {
                return Err(Halt::Interrupted);
            } else if searched >= 1.0 {
                return Ok(limit);
            } else if reserves && left.is_some_and(|left| undo::needs(&self.trials, left)) {
                return Ok(StopReason::Trials);
            } else if budget.is_default && self.trials.solver.is_done() == Some(true) {
                return Ok(StopReason::Converged);
            }
            // A time loop tries one schedule besides the references in any case.
            if self.is_in_a_time_loop()
                && run.trials.iter().any(|trial| !references.contains(&trial.schedule))
                && (self.freedom != Freedom::Values || run.trials.len() >= TRIALS_FOR_VALUES)
                && let Some((_, _, baseline_seconds)) = run.timed().next()
            {
                let settled = self.result.as_ref().map_or(baseline_seconds, |result| result.best_seconds);
                let (mark, made) = (*mark.get_or_insert(budget.mark(settled)), run.trials.len() - self.earlier_trials);
                if self.freedom == Freedom::Order && self.is_near_the_bound() {
                    return Ok(StopReason::LittleToGain);
                } else if made > 0 && !budget.affords_a_trial(mark, made, baseline_seconds) {
                    return Ok(StopReason::Cost);
                }
            }

            self.report(searched, false);
            let next = match reference.or_else(|| Some(unfinished.take()?.0)) {
                None => self.proposal().await?,
                next => next,
            };
            let Some(schedule) = next else { return Ok(StopReason::Exhausted) };
            self.trials.add(schedule).await?;
        }
    }

    /// Whether the profile shows that no order could be much faster than the fastest trial. The system may have interrupted
    /// an op, which would show as work. No more time can be lost so than the profiled step took longer than the timed ones.
    fn is_near_the_bound(&self) -> bool {
        let bound = self.declared().and_then(|(trial, seconds)| {
            let (Trials { run, profiles, scale, .. }, schedule) = (&self.trials, self.trials.schedule(trial));
            let profiles = profiles.get(&schedule.fingerprint())?;
            let lost = profiles.iter().map(|profile| profile.seconds() - seconds * scale).fold(0.0, f64::max);
            Some(lower_bound(&run.graph, &schedule, profiles)?.seconds - lost)
        });
        bound.zip(self.trials.fastest()).is_some_and(|(bound, fastest)| fastest < NEAR_THE_BOUND * bound)
    }

    fn report(&mut self, done: f64, is_last: bool) {
        let (trials, fastest) = (self.trials.run.trials.len(), self.trials.fastest());
        self.setup.progress.iter_mut().for_each(|report| report(Progress { trials, fastest, done, is_last }));
    }

    fn end_search(&mut self, stop: StopReason) {
        self.stop = Some(stop);
        let done = if stop == StopReason::Interrupted { self.trials.budget.searched(&self.trials.run).0 } else { 1.0 };
        self.report(done, true);
    }

    /// The confirmed result, unless one of the trials in its race has failed since, or its winner cannot be trusted.
    fn result(&self) -> Option<&Summary> {
        let has_failed = |entrant: &(usize, _)| self.trials.run.failure(entrant.0).is_some();
        let is_whole = |result: &&Summary| !result.verdict.iter().flat_map(|verdict| &verdict.rounds).any(has_failed);
        self.result.as_ref().filter(is_whole).filter(|result| self.trials.is_sound(result.best))
    }

    /// The confirmed result, if its race had as many rounds as are asked for.
    fn full_result(&self) -> Option<&Summary> {
        let rounds = |result: &Summary| Some(result.verdict.as_ref()?.rounds.first()?.1.len());
        self.result().filter(|result| rounds(result) >= self.setup.options.race_rounds)
    }

    /// Whether an earlier job has finished the run, and this one has nothing to add.
    fn is_unchanged(&self) -> bool {
        self.trials.run.trials.len() == self.earlier_trials
            && self.full_result().is_some_and(|result| result.stop != StopReason::Interrupted)
    }

    /// The trial that wins as things stand.
    fn winner(&self) -> Option<usize> {
        self.best_of(|trial| self.trials.is_sound(trial))
    }

    fn best_of(&self, may_win: impl Fn(usize) -> bool) -> Option<usize> {
        let mut ranking = self.trials.ranking();
        ranking.retain(|ranked| may_win(ranked.0));
        let timed = |trial: Option<usize>| ranking.iter().find(|ranked| Some(ranked.0) == trial);
        // Where races count, a trial's time overturns none.
        let raced = timed(self.old_winner).filter(|_| self.races() || self.is_unchanged());
        // The user's own step, and the baseline of a running job, give way only to what a race has shown to be faster.
        let is_kept =
            self.is_in_a_time_loop() && self.races() || self.trials.baseline.iter().any(|own| own.is_original());
        let kept = timed(self.trials.run.baseline()).filter(|_| is_kept);
        let simplest = timed(self.undoing.simplest).filter(|simplest| simplest.1 <= ranking[0].1);
        raced.or(kept).or(simplest).or(ranking.first()).map(|ranked| ranked.0)
    }

    /// Checks the winner in this job, though an earlier one may have timed it. If it fails, the next takes its place.
    async fn admit_winner(&mut self) -> Result<(), Halt> {
        while let Some(trial) = self.best_of(|_| true)
            && let Err(fault) = self.trials.admit(&self.trials.schedule(trial)).await?
        {
            self.trials.run.dropped.insert(trial, fault);
        }
        Ok(())
    }

    /// How many rounds of these schedules a time loop has steps left for.
    fn affordable_rounds<'a>(&self, schedules: impl Iterator<Item = &'a Candidate>) -> usize {
        let Some(steps) = &self.trials.budget.steps else { return usize::MAX };
        let in_a_sample =
            |schedule: &Candidate| steps.in_a_sample(self.trials.run.graph.steps_together(&schedule.choices));
        steps.left() / schedules.map(in_a_sample).sum::<usize>()
    }

    /// The baseline, the old winner, the simplified trial, the fastest ones, and those that drift may have wronged.
    fn entrants(&self) -> Vec<usize> {
        let Trials { run, slowed, effort, .. } = &self.trials;
        let seconds = |trial: usize| run.trials[trial].seconds().unwrap_or(f64::INFINITY);
        // A time loop that has a gain races again only for a clearly greater one.
        let slowest = match self.result().filter(|result| result.best != 0) {
            _ if !self.is_in_a_time_loop() => f64::INFINITY,
            Some(result) => seconds(result.best) / WORTH_KNOWING,
            None => SLOWEST_FINALIST * seconds(0),
        };
        let mut fastest = self.trials.ranking();
        fastest.retain(|&(trial, seconds)| trial != 0 && seconds <= slowest);
        fastest.truncate(FINALISTS.0);
        let last = fastest.get(FINALISTS.0 - 1).map_or(slowest, |last| last.1);
        let mut wronged = slowed.clone();
        wronged.retain(|&(trial, seconds)| seconds < last && trial != 0 && fastest.iter().all(|own| own.0 != trial));
        wronged.sort_by(|a, b| a.1.total_cmp(&b.1));
        // Beside an original step, the declared ops tell the gain of the port from that of the tuning.
        let declared = self.declared().filter(|_| !self.is_in_a_time_loop());

        let mut entrants = vec![0];
        let timed = fastest.into_iter().chain(declared).chain(wronged.into_iter().take(FINALISTS.1));
        for trial in self.old_winner.into_iter().chain(self.undoing.simplest).chain(timed.map(|timed| timed.0)) {
            let schedules = entrants.iter().chain([&trial]).map(|&trial| &run.trials[trial].schedule);
            let has_room = self.affordable_rounds(schedules) >= effort.rounds.0 && entrants.len() <= effort.finalists;
            if has_room && !entrants.contains(&trial) && run.failure(trial).is_none() {
                entrants.push(trial);
            }
        }
        entrants
    }

    async fn final_race(&mut self, stop: StopReason) -> Result<(), Halt> {
        let has_rival =
            |tuning: &Self| tuning.entrants().iter().any(|&trial| trial != 0 && Some(trial) != tuning.old_winner);
        if self.is_in_a_time_loop() && self.full_result().is_some() && !has_rival(self) {
            return Ok(());
        }
        self.trials.rescale_after(1).await?;
        let (entrants, effort) = (self.entrants(), self.trials.effort);
        let fewest = (self.trials.samples() / SEARCH_TO_RACE / entrants.len()).min(AMPLE_ROUNDS).max(effort.rounds.0);
        // A search that stopped by itself was short, and so is its race.
        let seconds = effort.race_time.as_secs_f64() / if stop == StopReason::Converged { 2.0 } else { 1.0 };
        let patience = Some(self.trials.budget.elapsed().max(PATIENCE * seconds));
        let length = Length { rounds: (fewest, fewest.max(effort.rounds.1)), seconds, patience };

        let mut race = Race::new(entrants.into_iter().map(|trial| (trial, self.trials.schedule(trial))), self.level);
        // It has come through a whole race, so an outage that has just ended is the likelier cause of a failure.
        race.excused = self.old_winner;
        let raced = race.run(&mut self.trials, self.setup.options.race_rounds.map_or(length, Length::fixed)).await;
        self.trials.run.dropped.extend(race.failed.drain(..));
        self.judge(&race, if self.is_in_a_time_loop() { FIRST_ROUNDS.0 } else { ROUNDS_FOR_A_VERDICT });
        raced
    }

    /// Why a trial races, if not for its time alone.
    fn entry(&self, trial: usize) -> Option<Entry> {
        match Some(trial) {
            _ if self.stop.is_none() => Some(Entry::Guess),
            own if own == self.old_winner => Some(Entry::EarlierWinner),
            own if own == self.undoing.simplest => Some(Entry::Simplified),
            _ => self.trials.slowed.iter().any(|slowed| slowed.0 == trial).then_some(Entry::Slowed),
        }
    }

    /// Takes the result from a race, if that had the `fewest` rounds.
    fn judge(&mut self, race: &Race, fewest: usize) {
        if race.rounds() < fewest {
            return;
        }
        self.has_only_raced = self.trials.run.trials.len() == self.earlier_trials;
        let favourites = [
            self.old_winner.map(|old| (old, f64::INFINITY)),
            self.undoing.simplest.map(|new| (new, 1.0 + SUBSTANTIAL)),
        ];
        let (mut winner, mut verdict) = race.judge(&Vec::from_iter(favourites.into_iter().flatten()));
        if let Some(likely) = race.likely_gain().filter(|_| self.stop.is_none() && !verdict.significant) {
            (winner, verdict.speedup) = likely;
        }
        verdict.entries = verdict.rounds[1..].iter().filter_map(|own| Some((own.0, self.entry(own.0)?))).collect();
        // A noisier race that fails to show the old winner's gain again has not shown it to be slower.
        let is_beaten = |old: usize| race.gain(winner, old).is_some_and(|gain| gain.is_real());
        let was_shown = |old: &Summary| old.verdict.iter().any(|verdict| verdict.significant);
        if self.full_result().is_some_and(|old| was_shown(old) && old.best != winner && !is_beaten(old.best)) {
            return;
        }
        let mut result = Summary::new(winner, verdict.baseline_seconds / verdict.speedup, StopReason::Interrupted);
        result.verdict = Some(verdict);
        result.attribution = self.result.take().filter(|old| old.best == winner).and_then(|old| old.attribution);
        (self.result, self.old_winner) = (Some(result), Some(winner));
    }

    /// Names the winner, and writes the result with the driver's `warnings` about it. There is no run if the tuning was
    /// halted before its first trial had ended.
    pub fn close(mut self, warnings: impl FnOnce(&Candidate) -> Vec<String>) -> Result<Option<Run>, Error> {
        let halt = self.halt.take();
        let stop = match (&halt, self.stop) {
            (Some(Halt::Failed(error)), _) => return Err(error.clone()),
            (None | Some(Halt::OutOfSteps), stop) => stop.unwrap_or(StopReason::Steps),
            // If a whole job was too short for the final race, the next would only begin it again.
            (Some(Halt::Interrupted), Some(stop)) if self.is_in_a_time_loop() && self.has_only_raced => stop,
            _ => StopReason::Interrupted,
        };
        if self.stop.is_none() {
            self.end_search(stop);
        }
        self.trials.run.summary = self.summary(stop);
        let Trials { mut run, files, solver, budget, .. } = self.trials;
        if let Some(summary) = &mut run.summary {
            let mut warnings = warnings(&run.trials[summary.best].schedule);
            warnings.retain(|warning| !summary.warnings.contains(warning));
            summary.warnings.extend(warnings);
        }
        files.map_or(Ok(()), |files| files.finish(&run, solver.to_dot())).map_err(file_error)?;
        match (halt, run.trials.first().map(|first| &first.outcome)) {
            (Some(Halt::Outage(cause)), _) => Err(Error::Failed(format!(
                "{cause}\nSo the fault is not a schedule's, and none is blamed. Resume the run once it is mended."
            ))),
            // A job that runs without Khumbu goes on with it.
            (None | Some(Halt::OutOfSteps), _) if run.summary.is_none() && budget.steps.is_some() => {
                say("warning: the step stays untuned, because too few whole steps ran within the budget");
                Ok(None)
            }
            (None, Some(Err(cause))) if run.summary.is_none() => {
                Err(Error::Failed(format!("all {} trials failed; the first: {cause}", run.trials.len())))
            }
            _ => Ok(run.summary.is_some().then_some(run)),
        }
    }

    fn summary(&mut self, stop: StopReason) -> Option<Summary> {
        if self.is_unchanged() {
            return self.result.take();
        }
        let best = self.winner()?;
        let confirmed = self.result().filter(|result| result.best == best).cloned();
        let Trials { run, budget, profiles, spent, .. } = &mut self.trials;
        let mut summary = confirmed.unwrap_or(Summary::new(best, run.trials[best].seconds()?, stop));
        (summary.stop, summary.spent) = (stop, std::mem::take(spent));
        summary.unfinished_race.clear();
        for (trial, ..) in run.timed() {
            let profiles =
                profiles.remove(&run.trials[trial].schedule.fingerprint()).filter(|profiles| !profiles.is_empty());
            summary.profiles.extend(profiles.map(|profiles| (trial, profiles)));
        }
        if let Some(verdict) = summary.verdict.as_ref().filter(|verdict| verdict.significant) {
            summary.break_even = budget.break_even(verdict.baseline_seconds, summary.best_seconds);
        }
        if summary.attribution.is_none() && (summary.verdict.is_some() || run.provenance.source == Source::Replayed) {
            run.summary = Some(summary.clone());
            summary.attribution = self.undoing.attribution(run);
        }
        Some(summary)
    }
}
