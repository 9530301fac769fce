//! The result that every schedule of a tuning must give, and the tests that the declared ops must pass to be trusted.

use std::collections::BTreeSet;
use std::time::Duration;

use khumbu_core::Candidate;

use crate::execute::serial;
use crate::verify::accesses::{self, Set};
use crate::verify::case::{Case, DECLARED_ORDER, Wrong};
use crate::verify::change::Noise;
use crate::verify::finding::Finding;
use crate::verify::mask;
use crate::verify::rig::{AS_GIVEN, POISON, Rig};
use crate::verify::variation::{self, has_cuts, uncut};
use crate::verify::{late, original};
use crate::{Error, Fault};

/// How long the baseline's outputs are watched after its first step, for work that has outlived an op.
const BRIEF_WATCH: Duration = Duration::from_millis(1);
/// How long they are watched if some op seems to have done nothing yet.
const LONG_WATCH: Duration = Duration::from_millis(50);

pub(crate) struct Reference {
    pub baseline: Candidate,
    /// The result from the program's own state: at first the baseline's, and once they are trusted, the declared ops'.
    pub case: Case,
    is_trusted: bool,
    /// The buffers that the original step changes, which are no alternative's scratch.
    results: Set,
    /// What it writes that no op declares.
    undeclared: Option<Finding>,
    /// The result from a roughened state, if the program's own is at rest and its loops can be cut.
    rough: Option<Case>,
    /// The ops that have passed under a mask, and the cuts that have passed from the roughened state.
    masked: Set,
    cuts: BTreeSet<Vec<Option<usize>>>,
}

pub(crate) enum Judgement {
    Right,
    Failed(Fault),
    Wrong(Fault),
    /// It is right within the tolerance, but should be so exactly.
    OtherBits(Fault),
}

impl Reference {
    /// Runs the baseline, which is loaded, and keeps its result. Also returns how that still changed once the step had returned.
    pub fn take(rig: &mut Rig, baseline: &Candidate) -> Result<Result<(Self, Option<String>), Fault>, Error> {
        rig.examine_loaded();
        rig.start(AS_GIVEN)?;
        if let Some(failure) = rig.run(baseline, 1)? {
            return Ok(Err(failure));
        }
        let (ops, known) = (rig.order(&baseline.choices), rig.changing.clone());
        let late_change = change_after_step(rig, &ops)?;
        if late_change.is_none()
            && let Some(fault) = verify(rig)?.or(unwritten(rig)?)
        {
            return Ok(Err(fault));
        }
        let results =
            if baseline.is_original() { original::results(rig)? } else { rig.note_changes().map(|_| Set::new())? };
        let written = &accesses::written(rig.step, &ops) | &(&rig.changing - &known);
        let outputs = if baseline.is_original() { results.clone() } else { accesses::outputs(rig.step, &written) };
        let case = Case::new(&uncut(rig.step.graph(), &baseline.choices), AS_GIVEN, 1, rig.snapshot(outputs)?);
        let undeclared = if baseline.is_original() { original::undeclared_write(rig)? } else { None };
        let (masked, cuts) = Default::default();
        Ok(Ok((
            Self {
                baseline: baseline.clone(),
                case,
                is_trusted: false,
                results,
                undeclared,
                rough: None,
                masked,
                cuts,
            },
            late_change,
        )))
    }

    /// The baseline's ops, with all loops whole.
    pub fn declared(&self, rig: &Rig) -> Candidate {
        let (graph, choices) = (rig.step.graph(), &self.case.choices);
        let is_whole = !self.baseline.is_original() && !has_cuts(graph, &self.baseline.choices);
        if is_whole { self.baseline.clone() } else { serial::schedule(graph, choices, &rig.order(choices)).into() }
    }

    /// How the schedule that gave the result fails, or gives another, when it is run again.
    pub fn unrepeatable(&mut self, rig: &mut Rig) -> Result<Option<String>, Error> {
        let schedule = if self.is_trusted { self.declared(rig) } else { self.baseline.clone() };
        self.case.difference(rig, "the first run", |rig| rig.run(&schedule, 1))
    }

    /// The first time that it is called: what keeps the baseline's ops from being trusted. If nothing does, the result is theirs
    /// from then on, as only that can be matched bit for bit.
    pub fn trust_declared_ops(&mut self, rig: &mut Rig) -> Result<Option<Finding>, Error> {
        if self.is_trusted || self.undeclared.is_some() {
            return Ok(self.undeclared.clone());
        }
        let (declared, choices) = (self.declared(rig), self.case.choices.clone());
        let mut unlike = None;
        if declared != self.baseline {
            unlike = self.case.difference(rig, "the baseline", |rig| rig.run(&declared, 1))?;
            if unlike.is_none() {
                let written = &accesses::written(rig.step, &rig.order(&choices)) | &self.case.buffers();
                self.case.recycle(rig);
                self.case = Case::new(&choices, AS_GIVEN, 1, rig.snapshot(accesses::outputs(rig.step, &written))?);
            }
        }
        match unlike {
            Some(difference) if self.baseline.is_original() => {
                return Ok(Some(Finding::UnlikeOriginal { difference, is_only_disturbed: false }));
            }
            Some(difference) => {
                return Ok(Some(Finding::Dependent { op: rig.step.graph().spec().cuts[0].name.clone(), difference }));
            }
            None => self.is_trusted = true,
        }
        if let Some(mistake) = self.mistake_of_new_ops(rig, &choices)? {
            return Ok(Some(mistake));
        } else if !self.baseline.is_original() {
            return Ok(None);
        }
        rig.start(AS_GIVEN)?;
        let Some(changes) = Case::roughening(rig, &choices, Noise::Visible)? else { return Ok(None) };
        let difference = original::difference_from(rig, &choices, &changes)?;
        Ok(difference.map(|difference| Finding::UnlikeOriginal { difference, is_only_disturbed: true }))
    }

    /// Runs those ops of these choices under a mask which have not passed that yet.
    pub fn mistake_of_new_ops(&mut self, rig: &mut Rig, choices: &[Option<usize>]) -> Result<Option<Finding>, Error> {
        let (graph, choices) = (rig.step.graph().clone(), uncut(rig.step.graph(), choices));
        let mut ops = rig.order(&choices);
        ops.retain(|&op| self.masked.insert(op));
        if ops.is_empty() || !mask::is_needed(rig, &ops, &mask::where_at_risk(rig, &choices))? {
            return Ok(None);
        }
        let mut case = match Case::roughened(rig, &choices)? {
            Ok(case) => case,
            Err(difference) => return Ok(Some(Finding::Unrepeatable { difference })),
        };
        let mistake = mask::first_mistake(rig, &mut case, &ops)?;
        if choices == self.case.choices && !graph.spec().cuts.is_empty() && rig.anywhere(!case.changes.is_empty())? {
            self.rough = Some(case);
        }
        // Another variant may have the op that is to blame.
        self.masked.retain(|op| mistake.is_none() || !ops.contains(op));
        Ok(mistake)
    }

    /// The buffers in which a schedule with these choices must give the result.
    pub fn outputs(&self, rig: &Rig, choices: &[Option<usize>]) -> Set {
        let scratch = &(&variation::scratch_of_others(rig.step, choices) - &self.results) - &accesses::marked(rig.step);
        &self.case.buffers() - &scratch
    }

    /// Runs a schedule from the program's own state, and a cut that is new also from the roughened one.
    pub fn judge(&mut self, rig: &mut Rig, schedule: &Candidate) -> Result<Judgement, Error> {
        let (graph, outputs) = (rig.step.graph().clone(), self.outputs(rig, &schedule.choices));
        let is_only_cut = has_cuts(&graph, &schedule.choices) && uncut(&graph, &schedule.choices) == self.case.choices;
        let rough = self.rough.as_mut().filter(|_| is_only_cut && self.cuts.insert(schedule.choices.clone()));
        for case in rough.into_iter().chain([&mut self.case]) {
            let (is_rough, mut verified) = (rig.anywhere(!case.changes.is_empty())?, None);
            let wrong = case.judge(rig, &outputs, if is_rough { DECLARED_ORDER } else { "the baseline" }, |rig| {
                let failure = rig.run(schedule, 1)?;
                verified = if failure.is_none() && !is_rough { verify(rig)? } else { None };
                Ok(failure)
            })?;
            let judgement = match (wrong, verified) {
                (Some(Wrong::Failure(failure)), _) => Judgement::Failed(failure),
                (_, Some(fault)) => Judgement::Wrong(fault),
                (Some(Wrong::Result(rank, difference)), _) => {
                    Judgement::Wrong(format!("on rank {rank}, the result is wrong: {difference}"))
                }
                (None, None) if is_only_cut => {
                    case.other_bits(rig, &outputs)?.map_or(Judgement::Right, Judgement::OtherBits)
                }
                (None, None) => Judgement::Right,
            };
            if let Judgement::Failed(fault) | Judgement::Wrong(fault) | Judgement::OtherBits(fault) = &judgement {
                rig.step.trust.wrong_cuts.extend(is_only_cut.then(|| (schedule.choices.clone(), fault.clone())));
                return Ok(judgement);
            }
        }
        Ok(Judgement::Right)
    }
}

/// Whether the buffers still change after the step of `ops` has returned.
fn change_after_step(rig: &mut Rig, ops: &[usize]) -> Result<Option<String>, Error> {
    let changed = rig.changed(&rig.changing.clone())?;
    let seems_idle = |&op: &usize| {
        let written = accesses::written(rig.step, &[op]);
        !written.is_empty() && written.is_disjoint(&changed)
    };
    let (time, regions) = (if ops.iter().any(seems_idle) { LONG_WATCH } else { BRIEF_WATCH }, rig.changing_regions());
    let change = rig.step.fatally(|step| late::watch(&step.buffers, &regions, time))?;
    rig.agree(change.map(|element| format!("{element} changed after the step had returned")))
}

/// What the program's own check says of the step that has just run. It may communicate, so it runs on all ranks.
fn verify(rig: &mut Rig) -> Result<Option<Fault>, Error> {
    let cause = rig.step.call_hook(|hooks, buffers| hooks.verify.as_mut()?(buffers));
    rig.agree(cause.map(|cause| format!("the result is wrong: {cause}")))
}

/// Poison that the baseline leaves in its outputs would hide the same fault in every schedule.
fn unwritten(rig: &mut Rig) -> Result<Option<Fault>, Error> {
    let mut complaint = None;
    for &buffer in &rig.poisoned {
        rig.step.fatally(|step| {
            let (buffers, element) = (&step.buffers, &step.buffers.types[buffer]);
            buffers.visit(buffer, &buffers.all(buffer), |first, bytes| {
                for field in element.fields.iter().filter(|field| field.number.is_float()) {
                    let is_poison =
                        |&place: &usize| bytes[place..][..field.number.size()].iter().all(|&byte| byte == POISON);
                    let gap =
                        element.places(field, bytes.len()).find(is_poison).map(|place| first + place / element.size);
                    let name = &buffers.names[buffer];
                    let in_words = |gap| {
                        format!(
                            "output {name:?} is marked as rewritten, but {} is not",
                            buffers.place_in_words(buffer, gap)
                        )
                    };
                    complaint = complaint.take().or(gap.map(in_words));
                }
                Ok(())
            })
        })?;
    }
    rig.agree(complaint)
}
