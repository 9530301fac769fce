//! A state to start from, and the result that is right for it.

use std::collections::BTreeMap;

use crate::verify::accesses::{self, Set};
use crate::verify::change::{self, Change, Noise, Survey};
use crate::verify::compare::{Closeness, Expected};
use crate::verify::rig::{AS_GIVEN, Rig, Snapshots};
use crate::verify::rounding;
use crate::{Error, Fault};

/// What a step is called in messages when its ops run whole and one at a time.
pub(crate) const DECLARED_ORDER: &str = "the declared order";

pub(crate) struct Case {
    /// The alternatives and values that gave the result. All loops are whole.
    pub choices: Vec<Option<usize>>,
    pub changes: Vec<Change>,
    pub steps: usize,
    pub expected: Vec<Expected>,
    /// Whether it starts in the memory that the buffers have after the swaps.
    pub is_swapped: bool,
    is_noise_known: bool,
}

impl Case {
    /// The case of `steps` that have given `results` from the state with `changes`.
    pub fn new(choices: &[Option<usize>], changes: &[Change], steps: usize, results: Snapshots) -> Self {
        let is_changed = !changes.is_empty() || steps > 1;
        let expected = results.into_iter().map(|(buffer, result)| Expected::new(buffer, result, is_changed)).collect();
        Self {
            choices: choices.to_vec(),
            changes: changes.to_vec(),
            steps,
            expected,
            is_swapped: false,
            is_noise_known: false,
        }
    }

    /// The declared order's result from the state with `changes`, or why that fails.
    pub fn of_declared_order(
        rig: &mut Rig,
        choices: &[Option<usize>],
        changes: &[Change],
    ) -> Result<Result<Self, Fault>, Error> {
        Self::capture(rig, choices, changes, |rig| rig.run_serially(choices))
    }

    /// The same, where `run` runs that order.
    pub fn capture(
        rig: &mut Rig,
        choices: &[Option<usize>],
        changes: &[Change],
        run: impl FnOnce(&mut Rig) -> Result<Option<Fault>, Error>,
    ) -> Result<Result<Self, Fault>, Error> {
        rig.start(changes)?;
        if let Some(failure) = run(rig)? {
            rig.start(changes)?;
            // A failure that comes from the state comes again. Any other, such as a driver's, must not be lost.
            return match rig.run_serially(choices)? {
                Some(_) => Ok(Err(failure)),
                None => Err(Error::Failed(format!("{failure} (this did not happen again from the same state)"))),
            };
        }
        rig.note_changes()?;
        let results = rig.snapshot(rig.changing.clone())?;
        Ok(Ok(Self::new(choices, changes, 1, results)))
    }

    /// Noise for the floats that ops write, where they are at rest: among zeros, stale data looks just like fresh data.
    /// The buffers must be as they were given. It is `None` if no rank needs any.
    pub fn roughening(rig: &mut Rig, choices: &[Option<usize>], noise: Noise) -> Result<Option<Vec<Change>>, Error> {
        let (mut written, tolerance) = (accesses::changed_in_time(rig.step, &rig.order(choices)), rig.tolerance);
        written.retain(|buffer, _| rig.saved.contains_key(buffer) && !rig.poisoned.contains(buffer));
        let changes = rig.step.fatally(|step| {
            change::for_floats(&step.buffers, &written, (tolerance, noise), Survey::roughen_if_at_rest)
        })?;
        Ok(rig.anywhere(!changes.is_empty())?.then_some(changes))
    }

    /// As [`Self::of_declared_order`], from a roughened state if the program bears that, and else from its own.
    pub fn roughened(rig: &mut Rig, choices: &[Option<usize>]) -> Result<Result<Self, Fault>, Error> {
        rig.start(AS_GIVEN)?;
        if let Some(changes) = Self::roughening(rig, choices, Noise::Visible)?
            && let Ok(case) = Self::of_declared_order(rig, choices, &changes)?
        {
            return Ok(Ok(case));
        }
        Self::of_declared_order(rig, choices, AS_GIVEN)
    }

    /// Leaves its memory to the next copies that are made.
    pub fn recycle(&mut self, rig: &mut Rig) {
        rig.spare.extend(self.expected.drain(..).map(|expected| (expected.buffer, expected.snapshot)));
    }

    /// Leaves all but some buffers out of the comparisons.
    pub fn retain(&mut self, buffers: &Set) {
        self.expected.retain(|expected| buffers.contains(&expected.buffer));
    }

    /// Leaves out the elements that held the same `before` the step. Another kernel may well write again what this one leaves
    /// as it is, such as a boundary.
    pub fn ignore_unchanged(&mut self, mut before: Snapshots) {
        self.expected.iter_mut().for_each(|expected| expected.before = before.remove(&expected.buffer));
    }

    pub fn buffers(&self) -> Set {
        self.expected.iter().map(|expected| expected.buffer).collect()
    }

    /// How some `buffers` now differ from the right result, which `origin` gave.
    pub fn compare(
        &self,
        rig: &mut Rig,
        buffers: &Set,
        closeness: Closeness,
        origin: &str,
    ) -> Result<Option<Wrong>, Error> {
        let mut counted = self.expected.iter().filter(|expected| buffers.contains(&expected.buffer));
        let difference = counted.find_map(|own| difference(rig, own, closeness, origin).transpose()).transpose()?;
        let Some(rank) = rig.step.ranks.lowest(difference.is_some())? else { return Ok(None) };
        Ok(Some(Wrong::Result(rank, rig.step.ranks.share(&difference.unwrap_or_default(), rank)?)))
    }

    /// Calls `run` from this state. Returns why that fails, or how it leaves some `buffers` wrong.
    pub fn judge(
        &mut self,
        rig: &mut Rig,
        buffers: &Set,
        origin: &str,
        mut run: impl FnMut(&mut Rig) -> Result<Option<Fault>, Error>,
    ) -> Result<Option<Wrong>, Error> {
        loop {
            rig.start_in(&self.changes, self.is_swapped)?;
            if let Some(failure) = run(rig)? {
                return Ok(Some(Wrong::Failure(failure)));
            }
            let difference = self.compare(rig, buffers, Closeness::Within(rig.tolerance, self.steps), origin)?;
            // Measuring the noise takes steps, so it is put off until a difference needs explaining.
            if difference.is_none()
                || std::mem::replace(&mut self.is_noise_known, true)
                || !rounding::measure(rig, (&self.choices, &self.changes, self.steps), &mut self.expected)?
            {
                return Ok(difference);
            }
        }
    }

    /// The same for all its buffers, in words.
    pub fn difference(
        &mut self,
        rig: &mut Rig,
        origin: &str,
        run: impl FnMut(&mut Rig) -> Result<Option<Fault>, Error>,
    ) -> Result<Option<String>, Error> {
        Ok(self.judge(rig, &self.buffers(), origin, run)?.map(Wrong::cause))
    }

    /// After a cut has passed [`Self::judge`]: how it gives other bits than the whole loops in some `buffers`. It may where
    /// they depend on a sum, where they differ from run to run anyway, and if the user has set a tolerance.
    pub fn other_bits(&self, rig: &mut Rig, buffers: &Set) -> Result<Option<Fault>, Error> {
        let exact = buffers - &accesses::after_sums(rig.step, &rig.order(&self.choices));
        let differences = |rig: &mut Rig| {
            let mut differences = BTreeMap::new();
            for expected in self.expected.iter().filter(|expected| exact.contains(&expected.buffer)) {
                let own = difference(rig, expected, Closeness::SameBits, "the whole loop")?;
                differences.extend(own.map(|own| (expected.buffer, own)));
            }
            Ok::<_, Error>(differences)
        };
        let of_cut = if rig.tolerance.is_none() { differences(rig)? } else { BTreeMap::new() };
        if !rig.anywhere(!of_cut.is_empty())? {
            return Ok(None);
        }
        rig.start(&self.changes).and_then(|()| rig.run_serially(&self.choices))?;
        let of_whole = differences(rig)?;
        let difference = of_cut.into_iter().find(|(buffer, _)| !of_whole.contains_key(buffer));
        Ok(rig.agree(difference.map(|own| own.1))?.map(|difference| {
            format!(
                "its cuts give other bits: {difference}. If that is only rounding, as with a compiler's fast math, set a \
                 `tolerance` to allow it"
            )
        }))
    }

    /// How the declared order fails to give its own result again. If only scratch differs, as when threads append to a
    /// list, that is no fault, and only the marked outputs are compared from then on.
    pub fn unrepeatable(&mut self, rig: &mut Rig) -> Result<Option<String>, Error> {
        let (choices, marked) = (self.choices.clone(), accesses::marked(rig.step));
        let difference = self.difference(rig, "the first run", |rig| rig.run_serially(&choices))?;
        if difference.is_none() || !rig.anywhere(!marked.is_empty() && !self.buffers().is_subset(&marked))? {
            return Ok(difference);
        }
        self.retain(&marked);
        self.difference(rig, "the first run", |rig| rig.run_serially(&choices))
    }
}

/// As [`Expected::difference`], but quick if the bytes are the same. It is not collective.
fn difference(rig: &mut Rig, expected: &Expected, closeness: Closeness, origin: &str) -> Result<Option<String>, Error> {
    if rig.holds(expected.buffer, &expected.snapshot)? {
        return Ok(None);
    }
    rig.step.fatally(|step| expected.difference(&step.buffers, closeness, origin))
}

/// How a run went wrong.
pub(crate) enum Wrong {
    Failure(Fault),
    /// The lowest rank on which a result differs, and how.
    Result(usize, String),
}

impl Wrong {
    pub fn cause(self) -> String {
        match self {
            Self::Failure(cause) => cause,
            Self::Result(rank, difference) => format!("on rank {rank}, {difference}"),
        }
    }
}
