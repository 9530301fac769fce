//! A built program: loading a schedule, and running steps.

use std::ffi::c_void;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use khumbu_comm::Comm;
use khumbu_core::{Candidate, Graph, Schedule};
use khumbu_teams::Pool;

use crate::body::code::guarded;
use crate::body::messages::Traffic;
use crate::body::{addresses, running};
use crate::cuda::Gpu;
use crate::declare::program::Hooks;
use crate::device::Device;
use crate::device::kernels::Kernels;
use crate::execute::cuts::Cuts;
use crate::execute::executor::{Control, Launch, Pass};
use crate::execute::plan::Plan;
use crate::execute::stretch::Stretch;
use crate::execute::trust::Trust;
use crate::{Buffers, Coordinator, DefaultFloats, Error};

/// Takes the program one step on, without its swaps. An op's failure stays with the step.
pub(crate) type OneStep = fn(&mut Step) -> Result<(), Error>;

/// The tests that a schedule has still to pass. They take the place of the next steps.
#[derive(Clone, Copy)]
pub(crate) enum Tests {
    OfOneStep(OneStep),
    /// Of steps that run together. It takes the place of each launched step, again without its swaps, until a few have come in
    /// a row. None of those is held back, so they do just what the plain loop does.
    OfSteps(OneStep),
}

/// A built program with a schedule loaded: at first its original step, or else its baseline.
pub struct Step {
    pub(crate) device: Box<dyn Device>,
    pub(super) traffic: Traffic,
    pub(crate) kernels: Arc<Kernels>,
    /// For each op of the graph, unless this rank lacks it.
    pub(super) controls: Vec<Option<Control>>,
    pub(crate) buffers: Buffers,
    pub(crate) hooks: Hooks,
    pub(crate) cuts: Cuts,
    pub(crate) trust: Trust,
    /// Those of the loaded schedule.
    pub(crate) tests: Option<Tests>,
    /// For each of this rank's parameters, its index among the graph's choices.
    pub(super) parameters: Vec<usize>,
    pub(crate) schedule: Candidate,
    pub(super) plan: Plan,
    pub(super) one_thread: Pool,
    pub(crate) ranks: Rc<dyn Coordinator>,
    pub(crate) gpu: Option<Gpu>,
    pub(crate) stretch: Stretch,
    /// Whether any op may end the step, and so the original too.
    pub(super) may_end: bool,
    pub(super) ended_early: bool,
    /// Set once communication or the device has failed, after which ranks are no longer in step.
    pub(super) broken: Option<Error>,
}

impl Step {
    /// The program's graph.
    pub fn graph(&self) -> &Graph {
        &self.kernels.graph
    }

    /// The program's ranks.
    pub fn comm(&self) -> &Comm {
        &self.traffic.users
    }

    /// This rank, from 0, in a program of any language.
    pub fn rank(&self) -> usize {
        self.ranks.rank()
    }

    /// The program's GPU, unless it is on the host device.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()
    }

    /// Makes the next step start after the work that is now on a `cudaStream_t`. The host waits for
    /// it only if the step has a host op. On the host device it does nothing.
    ///
    /// # Errors
    /// If the driver fails.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn start_after(&mut self, stream: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.device.start_after(stream) }
    }

    /// The schedule that is loaded.
    pub fn schedule(&self) -> &Candidate {
        &self.schedule
    }

    /// Whether the program registered its [original step](crate::Program::original).
    pub fn has_original(&self) -> bool {
        self.hooks.original.is_some()
    }

    /// Sets whether the user's floating-point traps fire in ops and hooks, as they do at first. If not, those keep the
    /// user's rounding, but nothing traps, NumPy neither warns nor raises, and the exception flags stay as they were.
    /// That is for running them on values that are not the user's. Returns the earlier setting.
    pub fn set_traps(&mut self, traps: bool) -> bool {
        self.kernels.traps.swap(traps, Relaxed)
    }

    /// The buffers.
    ///
    /// # Panics
    /// If steps have been [launched](Self::launch) and not finished.
    pub fn buffers(&mut self) -> &mut Buffers {
        assert!(!self.is_launched(), "steps are still using the buffers; call `finish` first, on all ranks");
        &mut self.buffers
    }

    /// Checks and compiles a schedule, and prepares its ops. Every rank must load the same one.
    ///
    /// # Errors
    /// If it is not legal for the graph. Then the loaded schedule stays.
    pub fn load(&mut self, schedule: &(impl Clone + Into<Candidate>)) -> Result<(), Error> {
        let _floats = DefaultFloats::enter();
        let schedule: Candidate = schedule.clone().into();
        self.graph().check(&schedule)?;
        let schedule = Candidate::new(Schedule::canonical(&schedule), schedule.is_original() && self.has_original());
        let replay = self.gpu.as_ref().and_then(|_| self.graph().replay(&schedule));
        if let Some(replay) = &replay {
            self.graph().check_replay(&schedule, replay)?;
        }
        self.complete()?;
        self.tests = None;
        self.kernels.bindings.was_asked.store(false, Relaxed);
        self.cuts.load(&self.kernels.graph, &schedule.choices)?;
        self.await_original()?;
        self.choose_transfers(&schedule);
        let chosen = |parameter: usize| schedule.choices[self.parameters[parameter]].unwrap_or(0);
        for (parameter, setting) in self.kernels.bindings.parameters.iter().enumerate() {
            setting.chosen.store(chosen(parameter), Relaxed);
        }
        for (parameter, set) in &mut self.hooks.setters {
            set(chosen(*parameter));
        }
        let dag = self.graph().dag(&schedule.choices);
        for (op, state) in self.kernels.ops.iter().enumerate() {
            state.is_late.store(dag.is_late(op), Relaxed);
        }
        self.fatally(|step| step.device.reserve(&schedule))?;
        if let Some(replay) = &replay {
            self.fatally(|step| step.device.reserve_replay(&schedule, replay))?;
        }
        for op in schedule.actions.iter().filter_map(|action| action.op()) {
            if let Some(Control { body: Some(body), .. }) = &mut self.controls[op] {
                self.kernels.prepare(op, || body.prepare());
            }
        }
        let own = |op: usize| self.controls[op].as_ref().map(|control| control.communication);
        self.plan = Plan::compile(self.graph(), &schedule, replay.as_ref(), own);
        self.schedule = schedule;
        Ok(())
    }

    /// Collective: runs one step. After the first few, it allocates nothing.
    ///
    /// # Errors
    /// If an op fails on this rank. The step's messages are still exchanged, so that the other
    /// ranks go on. If an op that communicates fails, that is not possible, and all ranks are aborted.
    #[inline]
    pub fn run(&mut self) -> Result<(), Error> {
        if self.stretch.held > 0 {
            self.release()?;
        }
        self.execute(|| ())?;
        self.hooks.swaps.end_step(&mut self.buffers);
        self.outcome()
    }

    #[inline]
    pub(super) fn outcome(&mut self) -> Result<(), Error> {
        self.take_failure().map_or(Ok(()), |cause| Err(Error::Failed(cause)))
    }

    /// Whether [an op](crate::HostContext::end_step) or [the original](crate::end_original_step) ended the latest step
    /// early. All ranks get the same answer.
    pub fn ended_early(&self) -> bool {
        self.ended_early
    }

    #[inline]
    pub(crate) fn take_failure(&mut self) -> Option<String> {
        self.kernels.take_failure()
    }

    /// Collective: a note for each op and parameter that only some ranks have, as it may be misspelt.
    pub(crate) fn uneven_names(&self) -> Result<Vec<String>, Error> {
        let graph = self.graph();
        let ops = graph.ops().iter().zip(&self.controls).filter(|(_, control)| control.is_none());
        let is_lacking = |index: &usize| {
            graph.choices()[*index].is_parameter && !graph.is_cut(*index) && !self.parameters.contains(index)
        };
        let parameters = (0..graph.choices().len()).filter(is_lacking).map(|index| &graph.choices()[index].name);
        let lacking: Vec<String> = ops
            .map(|(op, _)| format!("op {:?}", op.path))
            .chain(parameters.map(|name| format!("parameter {name:?}")))
            .collect();
        crate::declare::ranks::uneven_names(&*self.ranks, &lacking)
    }

    /// Runs a step to its end, without its swaps, and calls `after` as each action of its first pass ends. Only fatal
    /// failures are returned.
    #[inline]
    pub(crate) fn execute(&mut self, after: impl FnMut()) -> Result<(), Error> {
        self.start(after)?;
        self.complete()
    }

    /// Issues a step. Unless its schedule runs ahead, it is then done.
    #[inline]
    pub(super) fn start(&mut self, after: impl FnMut()) -> Result<(), Error> {
        self.check_unbroken()?;
        if let Some(Tests::OfOneStep(tests)) = self.tests {
            return self.test_first(tests);
        }
        self.ended_early = false;
        self.stretch.note_step();
        if self.schedule.is_original() {
            self.run_original()
        } else if self.plan.runs_ahead {
            self.issue_ahead(after)
        } else {
            self.bind(0);
            self.issue(Pass { early: Some(0), late: None }, false, after)
        }
    }

    #[cold]
    pub(super) fn test_first(&mut self, tests: OneStep) -> Result<(), Error> {
        let (_floats, was_open) = (DefaultFloats::enter(), self.stretch.is_open);
        let tested = tests(self);
        self.stretch.is_open = was_open;
        tested
    }

    #[inline]
    pub(crate) fn check_unbroken(&self) -> Result<(), Error> {
        self.broken.clone().map_or(Ok(()), Err)
    }

    /// Notes where the buffers are now, for the ops of the step that is about to be issued.
    #[inline]
    pub(super) fn bind(&self, slot: usize) {
        let bindings = &self.kernels.bindings;
        assert_eq!(self.buffers.program, bindings.program, "the step has another program's buffers");
        bindings.slots[slot].set(self.hooks.swaps.steps, self.buffers.storage.iter().map(|storage| storage.start));
    }

    #[inline]
    pub(super) fn issue(&mut self, pass: Pass, runs_ahead: bool, after: impl FnMut()) -> Result<(), Error> {
        self.ended_early = self.begin_launch(runs_ahead).issue(pass, after)?;
        Ok(())
    }

    #[inline]
    pub(super) fn begin_launch(&mut self, runs_ahead: bool) -> Launch<'_> {
        Launch {
            plan: &self.plan,
            device: &mut *self.device,
            traffic: &mut self.traffic,
            kernels: &self.kernels,
            controls: &mut self.controls,
            one_thread: &self.one_thread,
            ranks: &*self.ranks,
            broken: &mut self.broken,
            is_admitted: false,
            is_issued: false,
            runs_ahead,
        }
    }

    /// Drops what steps that ran ahead have left queued or in flight, once the ranks are out of step.
    pub(super) fn give_up(&mut self) {
        self.kernels.fail("the steps were given up".into());
        self.traffic.cancel();
        self.device.drain(true);
    }

    /// Calls the user's code on all buffers, between steps, and returns why it failed.
    pub(crate) fn call_hook(
        &mut self,
        hook: impl FnOnce(&mut Hooks, &mut Buffers) -> Option<String>,
    ) -> Option<String> {
        self.bind(0);
        let Self { hooks, buffers, kernels, .. } = self;
        addresses::during(&kernels.bindings, &kernels.bindings.slots[0], || {
            kernels.as_user(|| guarded(|| hook(hooks, buffers)))
        })
    }

    fn run_original(&mut self) -> Result<(), Error> {
        self.fatally(|step| step.device.admit_host())?;
        let may_end = self.may_end;
        let (failure, ends) =
            running::as_original(may_end, || self.call_hook(|hooks, buffers| hooks.original.as_mut()?(buffers)));
        let Some(cause) = failure else {
            self.ended_early = may_end && self.fatally(|step| step.ranks.max(u8::from(ends).into()))? > 0.0;
            return Ok(());
        };
        let cause = format!("the original step failed: {cause}");
        if self.ranks.size() > 1 {
            // It may have left out messages that other ranks now wait for.
            return self.fatally(|_| Err(Error::Failed(cause)));
        }
        self.kernels.fail(cause);
        Ok(())
    }

    /// Waits for the work that the original step may have left on the GPU. Steps do not, because the
    /// user's own loop may gain from running ahead.
    pub(crate) fn await_original(&mut self) -> Result<(), Error> {
        self.fatally(|step| match &step.gpu {
            Some(gpu) if step.schedule.is_original() => gpu.synchronize(),
            _ => Ok(()),
        })
    }

    /// Runs work whose failure leaves the ranks out of step, and so ends them all.
    pub(crate) fn fatally<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        work(self).inspect_err(|error| self.break_off(error))
    }

    #[cold]
    fn break_off(&mut self, error: &Error) {
        if self.broken.is_none() {
            self.broken = Some(error.clone());
            self.ranks.abort(&error.to_string());
        }
    }
}

/// The ranks that `step` runs on.
pub fn ranks(step: &Step) -> Rc<dyn Coordinator> {
    Rc::clone(&step.ranks)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::time::Duration;

    use crate::Program;

    #[test]
    fn a_step_that_unwinds_has_drained_its_streams_and_runs_no_more() {
        khumbu_testkit::within(60, || {
            let mut program = Program::new("unwinding", &khumbu_comm::Comm::alone());
            let a = program.buffer("a", vec![0u64; 64]);
            let (started, has_started) = std::sync::mpsc::channel();
            program.device("slow").writes(a).run(move |op| {
                started.send(()).unwrap();
                std::thread::sleep(Duration::from_millis(50));
                op.write(a).fill(7);
            });
            program.device("other").run(|_| ());
            program.baseline([("slow", 0), ("other", 1)]);
            let mut step = program.build().unwrap();
            let interrupt = || panic!("planted after {:?}", has_started.recv());
            assert!(catch_unwind(AssertUnwindSafe(|| step.execute(interrupt))).is_err());
            assert_eq!(step.buffers().get(a), [7; 64]);
            assert!(step.run().unwrap_err().to_string().contains("cut a step short"));
        });
    }
}
