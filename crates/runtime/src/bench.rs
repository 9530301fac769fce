//! A program on the test bench: checking a schedule's results, and timing it. All of it is collective.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use khumbu_comm::{Max, Sum};
use khumbu_core::{Interval, Profile, Schedule};

use crate::context::Mode;
use crate::kernels::guarded;
use crate::{Error, Step, first_complaint, lock};

/// As a float of either size, this is a NaN that no arithmetic makes.
const POISON: u8 = 0xff;
/// The default tolerances of `f64` and `f32`.
const TOLERANCES: [f64; 2] = [1e-9, 1e-4];

/// What is wrong with a schedule. All ranks agree on it, and can go on to another.
pub type Fault = String;

struct Expected {
    buffer: usize,
    bytes: Vec<u8>,
    /// The mean magnitude over all ranks.
    typical: f64,
}

/// Holds a step while it is tuned, and restores its buffers when dropped.
pub struct Bench<'a> {
    step: &'a mut Step,
    tolerance: Option<f64>,
    /// The first contents of each buffer that an op changes.
    saved: Vec<(usize, Vec<u8>)>,
    expected: Option<Vec<Expected>>,
    since_reset: usize,
}

fn floats(storage: &dyn Any, bytes: &[u8]) -> Option<(impl Iterator<Item = f64>, f64)> {
    let double = storage.is::<Vec<f64>>();
    let read = move |bytes: &[u8]| {
        if double { bytemuck::pod_read_unaligned(bytes) } else { bytemuck::pod_read_unaligned::<f32>(bytes).into() }
    };
    (double || storage.is::<Vec<f32>>())
        .then(|| (bytes.chunks_exact(if double { 8 } else { 4 }).map(read), TOLERANCES[usize::from(!double)]))
}

impl<'a> Bench<'a> {
    /// Saves the buffers. A float output may differ from the baseline's by `tolerance` times the sum
    /// of its own magnitude and the buffer's mean magnitude.
    pub fn new(step: &'a mut Step, tolerance: Option<f64>) -> Self {
        let mut changed = written(step, 0..step.graph().ops().len());
        changed.extend(step.hooks.outputs.iter().map(|output| output.0));
        changed.sort_unstable();
        changed.dedup();
        let saved = changed.into_iter().map(|buffer| (buffer, step.buffers.storage[buffer].bytes().to_vec())).collect();
        Self { step, tolerance, saved, expected: None, since_reset: 0 }
    }

    /// The step.
    pub fn step(&mut self) -> &mut Step {
        self.step
    }

    /// The program's own baseline folded onto `streams`, or `None` if it has none.
    pub fn baseline(&self, streams: usize) -> Result<Option<Schedule>, Error> {
        (!self.step.hooks.baseline.is_empty()).then(|| self.step.baseline(streams)).transpose()
    }

    /// A function, for any thread, that names the ops running now.
    pub fn running(&self) -> impl Fn() -> Vec<String> + Send + use<> {
        let kernels = Arc::clone(&self.step.kernels);
        move || {
            (0..kernels.ops.len())
                .filter(|&op| kernels.ops[op].running.load(Relaxed))
                .map(|op| kernels.graph.label(op))
                .collect()
        }
    }

    fn reset(&mut self) {
        let Step { buffers, hooks, .. } = &mut *self.step;
        self.saved.iter().for_each(|(buffer, bytes)| buffers.storage[*buffer].bytes().copy_from_slice(bytes));
        hooks.reset.iter_mut().for_each(|reset| reset(buffers));
        self.since_reset = 0;
    }

    /// Runs the loaded schedule once from the reset state, and compares its outputs with those of
    /// the first schedule that passed.
    pub fn check(&mut self) -> Result<Result<(), Fault>, Error> {
        self.reset();
        let step = &mut *self.step;
        step.hooks
            .outputs
            .iter()
            .filter(|output| output.1)
            .for_each(|output| step.buffers.storage[output.0].bytes().fill(POISON));
        step.execute(|| ())?;
        self.since_reset = 1;
        let verify = |step: &mut Step| {
            guarded(|| step.hooks.verify.as_mut()?(&step.buffers)).map(|cause| format!("the result is wrong: {cause}"))
        };
        // The hook may communicate, so it runs on all ranks or on none.
        if let Some(fault) = first_complaint(&step.traffic.own.clone(), step.take_failure())? {
            return Ok(Err(fault));
        }
        let complaint = verify(step).or_else(|| self.unwritten()).or_else(|| self.difference());
        if let Some(fault) = first_complaint(&self.step.traffic.own, complaint)? {
            return Ok(Err(fault));
        }
        if self.expected.is_none() {
            self.expected =
                Some(self.outputs().into_iter().map(|buffer| self.capture(buffer)).collect::<Result<_, _>>()?);
        }
        Ok(Ok(()))
    }

    fn outputs(&self) -> Vec<usize> {
        match &self.step.hooks.outputs[..] {
            [] => written(self.step, self.step.schedule.actions.iter().filter_map(|action| action.op())),
            marked => marked.iter().map(|output| output.0).collect(),
        }
    }

    fn capture(&mut self, buffer: usize) -> Result<Expected, Error> {
        let storage = &mut self.step.buffers.storage[buffer];
        let (bytes, mut totals) = (storage.bytes().to_vec(), [0.0; 2]);
        let finite =
            floats(&**storage, &bytes).into_iter().flat_map(|floats| floats.0).filter(|value| value.is_finite());
        let own = finite.fold([0.0; 2], |[sum, count], value| [sum + value.abs(), count + 1.0]);
        self.step.traffic.own.allreduce_into(&own, &mut totals, Sum)?;
        Ok(Expected { buffer, bytes, typical: totals[0] / totals[1].max(1.0) })
    }

    /// Poison in the baseline's outputs would hide the same fault in every schedule.
    fn unwritten(&mut self) -> Option<Fault> {
        let Step { buffers, hooks, .. } = &mut *self.step;
        hooks.outputs.iter().filter(|output| output.1 && self.expected.is_none()).find_map(|&(buffer, _)| {
            let storage = &*buffers.storage[buffer] as &dyn Any;
            let doubles = storage
                .downcast_ref::<Vec<f64>>()
                .and_then(|values| values.iter().position(|value| value.to_bits() == u64::MAX));
            let index = doubles
                .or_else(|| storage.downcast_ref::<Vec<f32>>()?.iter().position(|value| value.to_bits() == u32::MAX))?;
            Some(format!("output {:?} is marked as rewritten, but element {index} is not", buffers.names[buffer]))
        })
    }

    fn difference(&mut self) -> Option<Fault> {
        let (outputs, buffers) = (self.outputs(), &mut self.step.buffers);
        self.expected.iter().flatten().filter(|expected| outputs.contains(&expected.buffer)).find_map(|expected| {
            let (name, storage) = (&buffers.names[expected.buffer], &mut buffers.storage[expected.buffer]);
            if *storage.bytes() == expected.bytes {
                return None;
            }
            let bytes = storage.bytes().to_vec();
            let (Some((own, default)), Some((wanted, _))) = (floats(&**storage, &bytes), floats(&**storage, &expected.bytes)) else {
                let byte = bytes.iter().zip(&expected.bytes).position(|(own, wanted)| own != wanted)?;
                return Some(format!("the result is wrong: buffer {name:?} differs from the baseline's at byte {byte}"));
            };
            let close = |own: f64, wanted: f64| match wanted.is_finite() {
                true => (own - wanted).abs() <= self.tolerance.unwrap_or(default) * (wanted.abs() + expected.typical),
                false => own == wanted || own.is_nan() && wanted.is_nan(),
            };
            let (index, (own, wanted)) = own.zip(wanted).enumerate().find(|&(_, (own, wanted))| !close(own, wanted))?;
            Some(format!("the result is wrong: element {index} of buffer {name:?} is {own:e}, where the baseline gives {wanted:e}"))
        })
    }

    /// Resets the program if it could not take `steps` more, and returns how many it may.
    fn make_room(&mut self, steps: usize) -> usize {
        let longest = self.step.hooks.longest_batch.unwrap_or(usize::MAX);
        let steps = steps.clamp(1, longest);
        if self.since_reset.saturating_add(steps) > longest {
            self.reset();
        }
        self.since_reset += steps;
        steps
    }

    /// The slowest rank's `seconds`, or a fault on any.
    fn conclude(&mut self, seconds: f64) -> Result<Result<f64, Fault>, Error> {
        let failure = self.step.take_failure();
        let slowest = self.step.traffic.own.allreduce(if failure.is_some() { f64::INFINITY } else { seconds }, Max)?;
        if slowest.is_finite() {
            return Ok(Ok(slowest));
        }
        Ok(Err(first_complaint(&self.step.traffic.own, failure)?.unwrap_or_default()))
    }

    /// Runs a batch of up to `steps` from a barrier, and returns the slowest rank's seconds a step.
    pub fn time(&mut self, steps: usize) -> Result<Result<f64, Fault>, Error> {
        let steps = self.make_room(steps);
        self.step.traffic.own.barrier()?;
        let start = Instant::now();
        (0..steps).try_for_each(|_| self.step.execute(|| ()))?;
        self.conclude(start.elapsed().as_secs_f64().max(1e-9) / steps as f64)
    }

    /// Runs one step from a barrier, and returns the slowest rank's seconds with this rank's profile.
    pub fn profile(&mut self) -> Result<Result<(f64, Profile), Fault>, Error> {
        self.make_room(1);
        let mut marks = Vec::with_capacity(self.step.schedule.actions.len() + 1);
        self.step.kernels.profiling.store(true, Relaxed);
        self.step.traffic.own.barrier()?;
        marks.push(Instant::now());
        self.step.execute(|| marks.push(Instant::now()))?;
        self.step.kernels.profiling.store(false, Relaxed);
        let interval = |start: Instant, end: Instant| Interval {
            start: (start - marks[0]).as_secs_f64(),
            end: (end - marks[0]).as_secs_f64(),
        };
        let ran = |action: &khumbu_core::Action| action.stream().and(*lock(&self.step.kernels.ops[action.op()?].ran));
        let mut profile = Profile::default();
        profile.host = marks.windows(2).map(|pair| interval(pair[0], pair[1])).collect();
        profile.device = self
            .step
            .schedule
            .actions
            .iter()
            .map(|action| ran(action).map(|(start, end)| interval(start, end)))
            .collect();
        Ok(self.conclude(profile.host.last().map_or(0.0, |last| last.end))?.map(|seconds| (seconds, profile)))
    }
}

/// The buffers that `ops` change.
fn written(step: &Step, ops: impl Iterator<Item = usize>) -> Vec<usize> {
    let grants = ops.flat_map(|op| &step.kernels.ops[op].grants).filter(|grant| grant.mode != Mode::Reads);
    grants.map(|grant| grant.area.buffer as usize).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

impl Drop for Bench<'_> {
    fn drop(&mut self) {
        self.reset();
    }
}
