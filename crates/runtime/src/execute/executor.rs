//! Carries out a plan. A step is *launched*, which issues every instruction, and then *finished*, which
//! waits until nothing is queued or in flight. It allocates nothing.

use std::sync::atomic::Ordering::Relaxed;

use khumbu_teams::Pool;

use crate::body::host::HostContext;
use crate::body::messages::Traffic;
use crate::body::op::{Communication, HostCode};
use crate::device::Device;
use crate::device::floats::UsersFloats;
use crate::device::kernels::Kernels;
use crate::execute::plan::{Instruction, Plan, Stage};
use crate::{Coordinator, Error, lock};

/// What the control thread keeps of one of this rank's ops.
pub(super) struct Control {
    pub body: Option<HostCode>,
    pub communication: Communication,
}

/// What a body on the control thread is for, which decides what the device does meanwhile.
#[derive(Clone, Copy)]
enum Role {
    Work,
    Post,
    Wait,
}

/// The steps that one pass through a plan issues ops of, each by the slot of its addresses.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    /// There is none in the pass that finishes steps which ran ahead.
    pub early: Option<usize>,
    /// There is none in a first pass.
    pub late: Option<usize>,
}

impl Pass {
    #[inline]
    fn has(self, stage: Stage) -> bool {
        match stage {
            Stage::Sync => true,
            Stage::Early => self.early.is_some(),
            Stage::Late => self.late.is_some(),
        }
    }
}

/// A step that is under way. However it is left, even by a panic, it drains the streams and the messages,
/// which until then hold pointers into the buffers. Only a step that runs ahead, and has been issued whole, leaves
/// that to its [`Step`](crate::Step).
pub(super) struct Launch<'a> {
    pub plan: &'a Plan,
    pub device: &'a mut dyn Device,
    pub traffic: &'a mut Traffic,
    pub kernels: &'a Kernels,
    /// For each op of the graph, unless this rank lacks it.
    pub controls: &'a mut [Option<Control>],
    pub one_thread: &'a Pool,
    pub ranks: &'a dyn Coordinator,
    /// Gets the cause if the step is given up.
    pub broken: &'a mut Option<Error>,
    /// Whether the device has let the host start on this step.
    pub is_admitted: bool,
    /// Whether every instruction has been issued.
    pub is_issued: bool,
    pub runs_ahead: bool,
}

impl Drop for Launch<'_> {
    #[inline]
    fn drop(&mut self) {
        /// Ending the other ranks calls the user's code, so the streams have a guard of their own.
        struct Drain<'a>(&'a mut dyn Device, bool);

        impl Drop for Drain<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.drain(self.1);
            }
        }

        if self.is_issued && self.runs_ahead {
            return;
        }
        let _drain = Drain(self.device, !self.is_issued);
        if !self.is_issued {
            let error = self.broken.get_or_insert_with(|| Error::Failed("a panic cut a step short".into()));
            self.kernels.fail(error.to_string());
            self.ranks.abort(&error.to_string());
            self.traffic.cancel();
        }
    }
}

impl Launch<'_> {
    /// Issues the plan, calls `after` as each instruction ends, and returns whether an op ended the step early.
    /// An error leaves the ranks out of step, and so ends them all.
    pub fn issue(mut self, pass: Pass, mut after: impl FnMut()) -> Result<bool, Error> {
        let plan = self.plan;
        self.traffic.begin_step();
        self.device.begin_step().map_err(|error| self.broken.insert(error).clone())?;
        if self.runs_ahead {
            self.kernels.early_slot.store(pass.early.unwrap_or(0), Relaxed);
            self.kernels.late_slot.store(pass.late.unwrap_or(0), Relaxed);
            self.device.begin_pass(!plan.has_late_ops() || pass.early.and(pass.late).is_some());
        }
        let (mut instructions, mut has_ended) = (&plan.instructions, false);
        for index in 0..instructions.len() {
            let is_due = plan.stages.get(index).is_none_or(|&stage| pass.has(stage));
            match self.carry_out(if is_due { instructions[index] } else { instructions[index].left_out() }) {
                Ok(None) => {}
                Ok(Some(ending)) => (instructions, has_ended) = (&plan.endings[ending], true),
                Err(error) => return Err(self.broken.insert(error).clone()),
            }
            after();
        }
        if self.runs_ahead {
            self.device.end_pass().map_err(|error| self.broken.insert(error).clone())?;
        }
        self.is_issued = true;
        Ok(has_ended)
    }

    /// Carries out a few instructions of a step, and returns the ending to go on by, if one of them ends it.
    pub fn carry_out_all(mut self, instructions: &[Instruction]) -> Result<Option<usize>, Error> {
        let mut ending = None;
        for &instruction in instructions {
            ending = self.carry_out(instruction).map_err(|error| self.broken.insert(error).clone())?.or(ending);
        }
        self.is_issued = true;
        Ok(ending)
    }

    /// Returns the ending to go on by, if the instruction ends the step.
    #[inline(always)]
    fn carry_out(&mut self, instruction: Instruction) -> Result<Option<usize>, Error> {
        match instruction {
            Instruction::Nothing => {}
            Instruction::Host { op } => drop(self.run_body(op, Role::Work)?),
            Instruction::MayEnd { op, ending } => {
                let asks = self.run_body(op, Role::Work)?;
                return Ok((self.ranks.max(u8::from(asks).into())? > 0.0).then_some(ending));
            }
            Instruction::Post { op } => {
                for twin in self.kernels.ops[op].grants.iter().flat_map(|grant| &grant.twin) {
                    lock(&twin.received).clear();
                }
                self.traffic.filling.get_mut().clear();
                self.run_body(op, Role::Post)?;
            }
            Instruction::Poll { op } => {
                self.kernels.as_user(|| self.traffic.poll())?;
                self.run_body(op, Role::Work)?;
            }
            Instruction::Wait { op } => {
                self.complete(op).map_err(|cause| self.failed_wait(op, &cause))?;
                self.run_body(op, Role::Wait)?;
            }
            Instruction::Issue { op, stream } => self.device.issue(op, stream)?,
            Instruction::Record { event, stream } => self.device.record(event, stream)?,
            Instruction::StreamWait { event, stream } => self.device.stream_wait(event, stream)?,
            Instruction::HostWait { event } => self.device.host_wait(event)?,
            Instruction::Replay { segment, is_due } => self.device.replay(segment, is_due)?,
        }
        Ok(None)
    }

    /// Runs an op's body on this thread, if it has one, and returns whether it asked to end the step.
    #[inline(always)]
    fn run_body(&mut self, op: usize, role: Role) -> Result<bool, Error> {
        let Some(Control { body: Some(body), communication }) = &mut self.controls[op] else { return Ok(false) };
        let kernels = self.kernels;
        if *communication == Communication::None && kernels.has_failed() {
            return Ok(false);
        }
        if !self.is_admitted {
            self.device.admit_host()?;
            self.is_admitted = true;
        }
        match (role, *communication) {
            (Role::Post, _) => {}
            // This body is the wait itself. It spins inside MPI, where nothing else would run on its core.
            (Role::Wait, Communication::Certain) => while self.device.host_idle() {},
            _ => self.device.host_busy(op),
        }
        let context = HostContext::new(kernels.context(op, self.one_thread), &kernels.graph, op, self.traffic);
        match kernels.observe(op, || body.run(&context)) {
            Some(cause) if *communication == Communication::Certain => return Err(Error::Failed(cause)),
            Some(cause) => kernels.fail(cause),
            None => {}
        }
        Ok(context.ends.get())
    }

    /// Completes what the wait's posts handed over. While that travels, the host runs the device's queued ops.
    #[inline]
    fn complete(&mut self, wait: usize) -> Result<(), Error> {
        let pending = &mut self.traffic.pending.get_mut()[wait];
        if pending.is_empty() {
            return Ok(());
        }
        // MPI may do the arithmetic of a reduction here.
        let _floats = UsersFloats::enter(self.kernels.traps.load(Relaxed));
        let running = &self.kernels.ops[wait].running;
        running.store(true, Relaxed);
        while let Some(last) = pending.last_mut() {
            if self.device.needs_host() && !last.test()? && self.device.host_idle() {
                continue;
            }
            if let Some(last) = pending.pop() {
                last.wait()?;
            }
        }
        running.store(false, Relaxed);
        Ok(())
    }

    #[cold]
    fn failed_wait(&self, op: usize, cause: &Error) -> Error {
        let graph = &self.kernels.graph;
        let mut channels: Vec<_> = graph.ops()[op].posts.iter().filter_map(|&post| graph.ops()[post].channel).collect();
        channels.sort_unstable();
        channels.dedup();
        let channels: Vec<_> = channels.iter().map(|&channel| format!("{:?}", graph.channels()[channel])).collect();
        Error::Failed(format!("op {:?} failed on channel {}: {cause}", graph.label(op), channels.join(" or ")))
    }
}
