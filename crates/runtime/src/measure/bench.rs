//! A program on the test bench: its state is reset, and its results are checked. All of it is collective.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use khumbu_core::Profile;

use crate::body::code::guarded;
use crate::body::grant::Mode;
use crate::measure::compare::Expected;
use crate::{Error, Step, stopwatch};

/// As a float of either size, this is a NaN that no arithmetic makes.
const POISON: u8 = 0xff;

/// What is wrong with a schedule. All ranks agree on it, and can go on to another.
pub type Fault = String;

/// The contents of some buffers.
pub(crate) struct Saved(pub Vec<(usize, Vec<u8>)>);

impl Saved {
    pub fn of(step: &mut Step, buffers: impl IntoIterator<Item = usize>) -> Result<Self, Error> {
        step.fatally(|step| {
            step.gpu().map(crate::cuda::Gpu::synchronize).transpose()?;
            let save = |buffer: usize| Ok((buffer, step.buffers.storage[buffer].read()?.into_owned()));
            buffers.into_iter().map(save).collect::<Result<_, _>>().map(Self)
        })
    }

    /// The buffers that still hold what was saved.
    fn unchanged(&self, step: &Step) -> Result<BTreeSet<usize>, Error> {
        let mut unchanged = BTreeSet::new();
        for (buffer, bytes) in &self.0 {
            if *step.buffers.storage[*buffer].read()? == **bytes {
                unchanged.insert(*buffer);
            }
        }
        Ok(unchanged)
    }

    /// Puts them back, and resets the program's other state.
    pub fn restore(&self, step: &mut Step) -> Result<(), Error> {
        step.fatally(|Step { buffers, hooks, .. }| {
            self.0.iter().try_for_each(|(buffer, bytes)| buffers.storage[*buffer].write(bytes))?;
            let failure = guarded(|| hooks.reset.as_mut()?(buffers));
            failure.map_or(Ok(()), |cause| Err(Error::Failed(format!("resetting the program failed: {cause}"))))
        })
    }
}

/// Holds a step while it is tuned.
pub struct Bench<'a> {
    step: &'a mut Step,
    tolerance: Option<f64>,
    /// The first contents of each buffer that an op changes.
    saved: Saved,
    expected: Option<Vec<Expected>>,
    /// The buffers that ops write but the original step left alone. They may be the ops' own scratch, so what
    /// they should hold is learnt from the first schedule that passes. `None` once it is, or with no original.
    scratch: Option<BTreeSet<usize>>,
    since_reset: usize,
}

/// A function, for any thread, that names the ops that `step` is running.
pub fn running(step: &Step) -> impl Fn() -> Vec<String> + Send + use<> {
    let kernels = Arc::clone(&step.kernels);
    move || {
        (0..kernels.ops.len())
            .filter(|&op| kernels.ops[op].running.load(Relaxed))
            .map(|op| kernels.graph.label(op))
            .collect()
    }
}

impl<'a> Bench<'a> {
    /// Saves the buffers. A float output may differ from the baseline's by `tolerance` times the sum
    /// of its own magnitude and the buffer's mean magnitude.
    pub fn new(step: &'a mut Step, tolerance: Option<f64>) -> Result<Self, Error> {
        let mut changed = written(step, 0..step.graph().ops().len());
        changed.extend(step.hooks.outputs.iter().map(|output| output.0));
        Ok(Self { saved: Saved::of(step, changed)?, step, tolerance, expected: None, scratch: None, since_reset: 0 })
    }

    /// The step.
    pub fn step(&mut self) -> &mut Step {
        self.step
    }

    /// Returns the program to the state that it came in.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.since_reset = 0;
        self.saved.restore(self.step)
    }

    /// Runs the loaded schedule once from the reset state, and compares its outputs with those of
    /// the first schedule that passed.
    pub fn check(&mut self) -> Result<Result<(), Fault>, Error> {
        self.reset()?;
        self.step.fatally(|Step { hooks, buffers, .. }| {
            hooks.outputs.iter().filter(|output| output.1).try_for_each(|output| {
                let storage = &mut buffers.storage[output.0];
                storage.write(&vec![POISON; storage.len()])
            })
        })?;
        self.step.execute(|_| ())?;
        self.step.await_original()?;
        self.since_reset = 1;
        // The hook may communicate, so it runs on all ranks or on none.
        let failure = self.step.take_failure();
        if let Some(fault) = self.step.ranks.first_complaint(failure)? {
            return Ok(Err(fault));
        }
        let Step { hooks, buffers, .. } = &mut *self.step;
        let wrong = guarded(|| hooks.verify.as_mut()?(buffers)).map(|cause| format!("the result is wrong: {cause}"));
        let compared = self.compare();
        let complaint = wrong.or(self.step.fatally(|_| compared)?);
        if let Some(fault) = self.step.ranks.first_complaint(complaint)? {
            return Ok(Err(fault));
        }
        self.learn().map(Ok)
    }

    /// Takes the outputs that are still unknown from the step that has just passed.
    fn learn(&mut self) -> Result<(), Error> {
        let (outputs, is_original) = (Vec::from_iter(self.outputs()), self.step.schedule.original);
        if self.expected.is_none() {
            let mut expected = Expected::capture(self.step, &outputs)?;
            if is_original && self.step.hooks.outputs.is_empty() {
                let scratch = self.saved.unchanged(self.step)?;
                expected.retain(|expected| !scratch.contains(&expected.buffer));
                self.scratch = Some(scratch);
            }
            self.expected = Some(expected);
        } else if let Some(scratch) = self.scratch.take_if(|_| !is_original) {
            let mut learnt = Expected::capture(self.step, &outputs)?;
            learnt.retain(|learnt| scratch.contains(&learnt.buffer));
            self.expected.get_or_insert_default().extend(learnt);
        }
        Ok(())
    }

    fn outputs(&self) -> BTreeSet<usize> {
        match &self.step.hooks.outputs[..] {
            [] => written(self.step, self.step.schedule.actions.iter().filter_map(|action| action.op())),
            marked => marked.iter().map(|output| output.0).collect(),
        }
    }

    fn compare(&self) -> Result<Option<Fault>, Error> {
        let Some(expected) = &self.expected else { return self.unwritten() };
        let mut outputs = self.outputs();
        if self.step.schedule.original && self.step.hooks.outputs.is_empty() {
            let scratch = self.saved.unchanged(self.step)?;
            outputs.retain(|output| !scratch.contains(output));
        }
        let mut expected = expected.iter().filter(|expected| outputs.contains(&expected.buffer));
        let difference =
            expected.find_map(|expected| expected.difference(self.step, self.tolerance, "the baseline").transpose());
        Ok(difference.transpose()?.map(|difference| format!("the result is wrong: {difference}")))
    }

    /// Poison in the baseline's outputs would hide the same fault in every schedule.
    fn unwritten(&self) -> Result<Option<Fault>, Error> {
        let Step { buffers, hooks, .. } = &*self.step;
        for &(buffer, _) in hooks.outputs.iter().filter(|output| output.1) {
            let (element, bytes) = (&buffers.types[buffer], buffers.storage[buffer].read()?);
            let poisoned = |field: &crate::memory::element::Field| {
                let is_poison =
                    |&place: &usize| bytes[place..][..field.number.size()].iter().all(|&byte| byte == POISON);
                element.places(field, bytes.len()).find(is_poison).map(|place| place / element.size)
            };
            if let Some(index) = element.fields.iter().filter(|field| field.number.is_float()).find_map(poisoned) {
                return Ok(Some(format!(
                    "output {:?} is marked as rewritten, but element {index} is not",
                    buffers.names[buffer]
                )));
            }
        }
        Ok(None)
    }

    /// Resets the program if it could not take `steps` more, and returns how many it may.
    fn make_room(&mut self, steps: usize) -> Result<usize, Error> {
        let longest = self.step.hooks.longest_batch.unwrap_or(usize::MAX);
        let steps = steps.clamp(1, longest);
        if self.since_reset.saturating_add(steps) > longest {
            self.reset()?;
        }
        self.since_reset += steps;
        Ok(steps)
    }

    /// As [`stopwatch::time`], for up to `steps`.
    pub fn time(&mut self, steps: usize) -> Result<Result<f64, Fault>, Error> {
        let steps = self.make_room(steps)?;
        stopwatch::time(self.step, steps)
    }

    /// As [`stopwatch::profile`].
    pub fn profile(&mut self) -> Result<Result<(f64, Vec<Profile>), Fault>, Error> {
        self.make_room(1)?;
        stopwatch::profile(self.step)
    }
}

/// The buffers that `ops` change.
fn written(step: &Step, ops: impl Iterator<Item = usize>) -> BTreeSet<usize> {
    let grants = ops.flat_map(|op| &step.kernels.ops[op].grants).filter(|grant| grant.mode != Mode::Reads);
    grants.map(|grant| grant.area.buffer as usize).collect()
}
