//! Steps that return once they are issued, and the swaps between steps.
//!
//! The steps from a first launch to the next finish are a *stretch*. Each launch issues one pass through the plan.
//! If the plan has late ops, the first pass has none to issue, and finishing takes one more pass for them alone.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::body::op::Op;
use crate::execute::executor::Pass;
use crate::execute::step::Tests;
use crate::memory::swaps::Swaps;
use crate::{Buffer, Buffers, Element, Error, Program, Step};

const NOT_DECLARED: &str = "only a program that is declared to run ahead can launch steps; call `run_ahead` before it is \
                            built";
const NEVER_ASKED: &str = "the program has its buffers swapped after each step, but none of its callbacks has asked \
                           where they are; get their memory from `khumbu_address` in each call";

/// Whether any of a rank's ops reaches an element of a swapped buffer. On a rank with no rows, none may.
pub(super) fn reaches_swapped_memory(ops: &[Op], buffers: &Buffers, swaps: &Swaps) -> bool {
    let swapped = || swaps.pairs.iter().flatten().filter(|&&buffer| buffers.storage[buffer].len() > 0);
    let accesses = ops.iter().flat_map(|op| [&op.spec.reads, &op.spec.writes, &op.spec.accumulates]).flatten();
    let mut reached = accesses.filter(|access| access.region.iter().all(|span| span.start < span.end));
    reached.any(|access| swapped().any(|&buffer| buffers.names[buffer] == access.buffer))
}

impl Program {
    /// Lets steps [launch](Step::launch) while those before them still run. They are then tuned for that, by their time
    /// in a long row of steps. All ranks must declare it.
    ///
    /// What orders the ops of different steps follows from what they declare, as it does within a step. So whatever a
    /// body shares with other bodies must be in a buffer, or be ordered by `after`.
    ///
    /// ```
    /// # use khumbu_runtime::Program;
    /// let mut program = Program::new("double", &khumbu_comm::Comm::alone());
    /// let [old, new] = ["old", "new"].map(|name| program.buffer(name, vec![1]));
    /// program.device("double").reads(old).writes(new).run(move |op| op.write(new)[0] = 2 * op.read(old)[0]);
    /// program.swap_each_step(old, new);
    /// program.run_ahead();
    ///
    /// let mut step = program.build()?;
    /// for _ in 0..10 {
    ///     step.launch()?;
    /// }
    /// step.finish()?;
    /// assert_eq!(step.buffers().get(old), [1024]);
    /// # Ok::<(), khumbu_runtime::Error>(())
    /// ```
    pub fn run_ahead(&mut self) {
        self.spec.run_ahead = true;
    }

    /// As [`run_ahead`](Self::run_ahead), and on the host device up to `steps` launched steps may also be held back, so that
    /// their [loops](Self::loop_over) run together, tile by tile. A tuning decides how many. All other ops still run once in
    /// each step and in order, and the results have the same bits.
    pub fn run_ahead_by(&mut self, steps: usize) {
        self.require(steps > 0, || "`run_ahead` needs a count of at least 1 step".into());
        self.run_ahead();
        self.hooks.most_held = steps;
    }

    /// Makes two buffers of one shape exchange their memory after each step, the [original](Self::original) one too.
    /// Several swaps take place in the order of their declaration, so two of them rotate three buffers.
    pub fn swap_each_step<T: Element>(&mut self, a: Buffer<T>, b: Buffer<T>) {
        let is_own = a.program == self.buffers.program && b.program == self.buffers.program;
        self.require(is_own, || "a buffer that is swapped belongs to another program".into());
        if is_own {
            self.add_swap([a.index as usize, b.index as usize]);
        }
    }

    pub(crate) fn add_swap(&mut self, pair: [usize; 2]) {
        self.spec.swaps.push(pair.map(|buffer| self.buffers.names[buffer].clone()));
        self.hooks.swaps.pairs.push(pair);
    }

    /// Notes a mistake if the two buffers of a swap are not alike. Their regions could not be compared then.
    pub(crate) fn check_swaps(&mut self) {
        let Buffers { names, areas, types, storage, .. } = &self.buffers;
        let kind = |buffer: usize| {
            (areas[buffer].shape, &types[buffer], &storage[buffer].strides, storage[buffer].gpu.is_some())
        };
        if let Some(&[a, b]) = self.hooks.swaps.pairs.iter().find(|&&[a, b]| kind(a) != kind(b)) {
            let (a, b) = (&names[a], &names[b]);
            let mistake = format!(
                "buffers {a:?} and {b:?} are swapped, but differ in shape, in type or in where they are, or have other strides"
            );
            self.require(false, || mistake);
        }
        self.hooks.swaps.mark(&self.buffers);
    }
}

impl Step {
    /// Collective: issues one step of a program that [runs ahead](Program::run_ahead), and returns without waiting for
    /// it. Some of its ops may run only during the next call, host ops among them.
    ///
    /// Until [`finish`](Self::finish) is called, the buffers are out of reach.
    ///
    /// # Errors
    /// If the program does not run ahead. Otherwise as [`run`](Self::run), though an op's failure may be
    /// returned only by a later call.
    #[inline]
    pub fn launch(&mut self) -> Result<(), Error> {
        self.check_can_launch()?;
        self.stretch.is_open = true;
        self.advance(|| ())?;
        self.outcome()
    }

    /// Returns an error unless the program [runs ahead](Program::run_ahead).
    #[inline]
    pub fn check_can_launch(&self) -> Result<(), Error> {
        if self.graph().spec().run_ahead { Ok(()) } else { Err(Error::Input(NOT_DECLARED.into())) }
    }

    /// Collective: returns once all steps that were [launched](Self::launch) are done. Running a step, loading a schedule
    /// and tuning finish them too.
    ///
    /// # Errors
    /// As [`run`](Self::run).
    pub fn finish(&mut self) -> Result<(), Error> {
        let start = Instant::now();
        self.complete()?;
        self.await_original()?;
        self.stretch.finishing += start.elapsed().as_secs_f64();
        self.outcome()
    }

    /// The seconds that all calls of [`finish`](Self::finish) have taken. They belong to the time of the launched steps.
    pub fn seconds_finishing(&self) -> f64 {
        self.stretch.finishing
    }

    /// Whether steps have been [launched](Self::launch) and not finished.
    pub fn is_launched(&self) -> bool {
        self.stretch.is_open
    }

    /// Takes the program one step on, swaps included. If the schedule runs ahead, the step may still be under way.
    #[inline]
    pub(crate) fn advance(&mut self, after: impl FnMut()) -> Result<(), Error> {
        if let Some(most) = self.steps_to_hold() {
            self.stretch.held += 1;
            return if self.stretch.held < most { self.check_unbroken() } else { self.release() };
        }
        match self.tests {
            Some(Tests::OfSteps(tests)) => self.check_unbroken().and_then(|()| self.test_first(tests))?,
            _ => self.start(after)?,
        }
        self.hooks.swaps.end_step(&mut self.buffers);
        Ok(())
    }

    /// Issues the next pass of the stretch.
    pub(super) fn issue_ahead(&mut self, after: impl FnMut()) -> Result<(), Error> {
        let slots = self.kernels.bindings.slots.len();
        let slot = self.stretch.passes % slots;
        let pass = Pass { early: Some(slot), late: self.stretch.passes.checked_sub(1).map(|last| last % slots) };
        if pass.late.is_none() {
            self.admit_host_for_late_ops()?;
        }
        self.bind(slot);
        self.stretch.passes += 1;
        self.issue(pass, true, after)
    }

    /// Waits for the streams that were given to [`start_after`](Self::start_after). They hold back only one pass, and
    /// a step is spread over two. The first and the last pass of a stretch may have no host op that would wait for them.
    fn admit_host_for_late_ops(&mut self) -> Result<(), Error> {
        if self.plan.has_late_ops() { self.fatally(|step| step.device.admit_host()) } else { Ok(()) }
    }

    /// Ends the stretch, if one is under way. Only fatal failures are returned.
    #[inline]
    pub(crate) fn complete(&mut self) -> Result<(), Error> {
        // The caller may now change the buffers.
        (self.stretch.is_open, self.stretch.gathered) = (false, None);
        if self.stretch.held > 0 {
            self.release()?;
        }
        if let passes @ 1.. = std::mem::take(&mut self.stretch.passes) {
            self.finish_stretch(passes)?;
        }
        if std::mem::take(&mut self.stretch.is_answer_due) && !self.kernels.bindings.was_asked.load(Relaxed) {
            self.kernels.fail(NEVER_ASKED.into());
        }
        Ok(())
    }

    fn finish_stretch(&mut self, passes: usize) -> Result<(), Error> {
        self.check_unbroken().and_then(|()| self.admit_host_for_late_ops()).inspect_err(|_| self.give_up())?;
        if self.plan.has_late_ops() {
            let late = Some((passes - 1) % self.kernels.bindings.slots.len());
            self.issue(Pass { early: None, late }, true, || ())?;
        }
        self.drain()
    }

    /// Waits for the device ops of the passes so far, and leaves the stretch open.
    pub(crate) fn await_device(&mut self) -> Result<(), Error> {
        if self.stretch.passes > 0 { self.drain() } else { Ok(()) }
    }

    fn drain(&mut self) -> Result<(), Error> {
        let finished = self.device.finish();
        self.device.drain(finished.is_err());
        self.fatally(|_| finished).inspect_err(|_| self.give_up())
    }
}

/// Streams and messages hold pointers into the buffers, and other ranks may be waiting for this one's late ops.
impl Drop for Step {
    fn drop(&mut self) {
        if self.stretch.passes + self.stretch.held == 0 || self.stretch.maker.is_elsewhere() {
            return;
        }
        if std::thread::panicking() {
            drop(self.fatally::<()>(|_| Err(Error::Failed("a panic cut steps short that ran ahead".into()))));
        }
        drop(self.complete());
    }
}
