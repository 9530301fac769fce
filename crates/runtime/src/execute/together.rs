//! Holding launched steps back, and running them together as a [batch](super::batch).

use std::sync::atomic::Ordering::Relaxed;

use crate::body::bindings::Frame;
use crate::body::code::guarded;
use crate::body::stream::OnStream;
use crate::{Error, Step};

impl Step {
    /// How many steps are held back before they run, unless each runs as it is launched.
    #[inline]
    pub(super) fn steps_to_hold(&self) -> Option<usize> {
        self.cuts
            .batch
            .as_ref()
            .filter(|_| !self.schedule.is_original() && self.tests.is_none())
            .map(|batch| batch.steps)
    }

    /// Runs the steps that are held back, each to its end and with its swaps.
    pub(super) fn release(&mut self) -> Result<(), Error> {
        let (steps, was_open) = (std::mem::take(&mut self.stretch.held), self.stretch.is_open);
        self.check_unbroken()?;
        let ran = if steps > 1 { self.run_together(steps) } else { self.run_in_turn(steps) };
        self.stretch.is_open = was_open;
        ran
    }

    /// Runs steps one at a time, with their swaps. Only fatal failures are returned.
    pub(crate) fn run_in_turn(&mut self, steps: usize) -> Result<(), Error> {
        (0..steps).try_for_each(|_| self.execute(|| ()).map(|()| self.hooks.swaps.end_step(&mut self.buffers)))
    }

    /// Runs the first `steps` of the batch. Only fatal failures are returned.
    pub(crate) fn run_together(&mut self, steps: usize) -> Result<(), Error> {
        self.run_cores(steps);
        let ran = (0..steps).try_for_each(|step| {
            self.select_rims(Some(step));
            self.run_in_turn(1)
        });
        self.select_rims(None);
        ran
    }

    /// Makes the loops run only what the cores have left of one of the batch's steps, or with `None`, all again.
    pub(crate) fn select_rims(&self, step: Option<usize>) {
        self.cuts.batch.iter().for_each(|batch| batch.select(step));
    }

    /// Runs the cores of the batch's first `steps` on this thread. No op may be running.
    pub(crate) fn run_cores(&mut self, steps: usize) {
        let Self { cuts, kernels, buffers, hooks, device, one_thread, .. } = self;
        let Some(batch) = cuts.batch.as_mut().filter(|_| !kernels.has_failed()) else { return };
        let (frames, swaps) = (&mut batch.frames, &hooks.swaps);
        frames.resize_with(batch.steps, || Frame::new(buffers.storage.len()));
        frames[0].set(swaps.steps, buffers.storage.iter().map(|storage| storage.start));
        for step in 1..steps {
            let number = swaps.steps + if swaps.is_on_trial { 0 } else { step as u64 };
            frames[step].set(number, frames[step - 1].addresses.iter().map(|address| address.load(Relaxed)));
            swaps.pairs.iter().for_each(|&[a, b]| frames[step].addresses.swap(a, b));
        }

        let (pools, _first_stream) = (device.pools(), OnStream::enter(0));
        let pool = pools.as_ref().and_then(|pools| pools.first()).unwrap_or(one_thread);
        let failure = kernels.as_user(|| {
            batch.planned.cores.iter().filter(|call| call.0 < steps).find_map(|(step, call)| {
                let context = kernels.context_with(call.op, &frames[*step], pool);
                let running = &kernels.ops[call.op].running;
                running.store(true, Relaxed);
                let failure = guarded(|| cuts.loops[&call.op].0.call(&context, &call.tile, &mut batch.grants));
                running.store(false, Relaxed);
                failure.map(|cause| format!("op {:?} failed: {cause}", kernels.graph.label(call.op)))
            })
        });
        failure.into_iter().for_each(|failure| kernels.fail(failure));
    }
}
