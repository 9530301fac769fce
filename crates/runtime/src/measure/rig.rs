//! Runs a step again and again from one state, or from changes to it. All of it is collective.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use khumbu_core::{Action, Kind, Schedule};

use crate::measure::accesses;
use crate::measure::compare::Expected;
use crate::memory::snapshot::Snapshot;
use crate::{Buffers, Error, Step};

/// As a float of any size, this is a NaN that no arithmetic makes.
pub(crate) const POISON: u8 = 0xff;
/// Enough for a rendezvous: its request, its answer and its data.
const BARRIERS: usize = 3;

/// What is wrong with a schedule. All ranks agree on it, and can go on to another.
pub type Fault = String;

/// The bytes of some buffers, by their indices, on the host: to look at or to change.
pub(crate) type Contents = BTreeMap<usize, Vec<u8>>;

/// The same, kept beside the buffers: to restore them from or to compare them with.
pub(crate) type Snapshots = BTreeMap<usize, Rc<Snapshot>>;

/// The state that the program came in: no buffer is changed.
pub(crate) const AS_GIVEN: &Snapshots = &Snapshots::new();

/// Whether the latest step in this process was started from changed data. It is only for the report of a crash.
pub(crate) static IS_DISTURBED: AtomicBool = AtomicBool::new(false);

/// A copy of what `wanted` of the buffers hold.
pub(crate) fn copy(buffers: &Buffers, wanted: impl IntoIterator<Item = usize>) -> Result<Contents, Error> {
    wanted.into_iter().map(|buffer| Ok((buffer, buffers.storage[buffer].read()?.into_owned()))).collect()
}

/// Snapshots of `wanted` of the buffers.
pub(crate) fn snapshots(buffers: &Buffers, wanted: impl IntoIterator<Item = usize>) -> Result<Snapshots, Error> {
    wanted.into_iter().map(|buffer| Ok((buffer, Rc::new(Snapshot::of(&buffers.storage[buffer])?)))).collect()
}

/// A step, and the state to return it to.
pub(crate) struct Rig<'a> {
    pub step: &'a mut Step,
    /// How far floats may differ, if not by the default of their kind.
    pub tolerance: Option<f64>,
    /// The first contents of each buffer that may change.
    pub saved: Snapshots,
    /// The buffers that are filled with poison before a step that is to be compared.
    pub poisoned: BTreeSet<usize>,
    /// The ops that have been examined for [ignoring their streams](super::streams).
    pub examined: BTreeSet<usize>,
}

impl<'a> Rig<'a> {
    pub fn new(step: &'a mut Step, tolerance: Option<f64>, changing: BTreeSet<usize>) -> Result<Self, Error> {
        step.complete()?;
        step.hooks.swaps.mark(&step.buffers);
        let mut rig =
            Self { step, tolerance, saved: Snapshots::new(), poisoned: BTreeSet::new(), examined: BTreeSet::new() };
        rig.saved = rig.snapshot(changing)?;
        Ok(rig)
    }

    /// Waits for all work on the GPU. The user's own, as in a hook, is on streams that nothing else here waits for.
    fn await_gpu(&mut self) -> Result<(), Error> {
        self.step.fatally(|step| step.gpu().map_or(Ok(()), crate::cuda::Gpu::synchronize))
    }

    /// What some buffers hold, once the GPU has finished.
    pub fn read(&mut self, buffers: impl IntoIterator<Item = usize>) -> Result<Contents, Error> {
        self.await_gpu()?;
        self.step.fatally(|step| copy(&step.buffers, buffers))
    }

    /// The same, without bringing it to the host.
    pub fn snapshot(&mut self, buffers: impl IntoIterator<Item = usize>) -> Result<Snapshots, Error> {
        self.await_gpu()?;
        self.step.fatally(|step| snapshots(&step.buffers, buffers))
    }

    /// Puts contents that were made on the host beside their buffers.
    pub fn keep(&mut self, contents: Contents) -> Result<Snapshots, Error> {
        self.step.fatally(|step| {
            let keep = |(buffer, bytes)| Ok((buffer, Rc::new(Snapshot::beside(&step.buffers.storage[buffer], bytes)?)));
            contents.into_iter().map(keep).collect()
        })
    }

    /// The buffers that still hold what they did in `before`.
    pub fn unchanged(&mut self, before: Option<&Snapshots>) -> Result<BTreeSet<usize>, Error> {
        let (before, mut unchanged) = (before.unwrap_or(&self.saved), BTreeSet::new());
        self.step.fatally(|step| {
            for (&buffer, snapshot) in before {
                if snapshot.matches(&step.buffers.storage[buffer])? {
                    unchanged.insert(buffer);
                }
            }
            Ok(unchanged)
        })
    }

    /// Returns the program to the state that it came in.
    pub fn reset(&mut self) -> Result<(), Error> {
        IS_DISTURBED.store(false, Relaxed);
        self.await_gpu()?;
        self.step.hooks.swaps.undo(&mut self.step.buffers);
        write(self.step, &self.saved)?;
        self.call_reset_hook()
    }

    /// Prepares a step that is to be compared: it starts from the program's state, with `changes` to it.
    pub fn start(&mut self, changes: &Snapshots) -> Result<(), Error> {
        IS_DISTURBED.store(!changes.is_empty(), Relaxed);
        self.step.hooks.swaps.undo(&mut self.step.buffers);
        // A buffer that is changed for the first time still holds what it was given.
        let unsaved = Vec::from_iter(changes.keys().copied().filter(|buffer| !self.saved.contains_key(buffer)));
        let unsaved = self.snapshot(unsaved)?;
        self.saved.extend(unsaved);
        write(self.step, self.saved.iter().filter(|(buffer, _)| !changes.contains_key(buffer)))?;
        write(self.step, changes)?;
        // The hook may derive its own state from the buffers, or set them anew. So they are changed on both sides of it.
        if self.step.hooks.reset.is_some() {
            self.call_reset_hook()?;
            write(self.step, changes)?;
        }
        for &buffer in &self.poisoned {
            self.step.fatally(|step| step.buffers.storage[buffer].fill(POISON))?;
        }
        Ok(())
    }

    /// Makes the swaps that follow a step, but lets each buffer keep its contents. The next start undoes that.
    pub fn swap_memory(&mut self) -> Result<(), Error> {
        let contents = self.snapshot(accesses::swapped(self.step))?;
        self.step.hooks.swaps.apply(&mut self.step.buffers);
        write(self.step, &contents)
    }

    fn call_reset_hook(&mut self) -> Result<(), Error> {
        self.step.fatally(|step| match step.call_hook(|hooks, buffers| hooks.reset.as_mut()?(buffers)) {
            Some(cause) => Err(Error::Failed(format!("resetting the program failed: {cause}"))),
            None => Ok(()),
        })?;
        self.await_gpu()
    }

    /// Runs one step of the loaded schedule, and returns why it failed, if it did on any rank.
    pub fn advance(&mut self) -> Result<Option<Fault>, Error> {
        self.step.execute(|_| ())?;
        self.step.await_original()?;
        self.failure()
    }

    /// Starts from the state with `changes`, and advances.
    pub fn run(&mut self, changes: &Snapshots) -> Result<Option<Fault>, Error> {
        self.start(changes)?;
        self.advance()
    }

    fn failure(&mut self) -> Result<Option<Fault>, Error> {
        let failure = self.step.take_failure();
        self.agree(failure)
    }

    /// The complaint of the lowest rank that has one.
    pub fn agree(&self, complaint: Option<String>) -> Result<Option<String>, Error> {
        self.step.ranks.first_complaint(complaint)
    }

    /// Whether something holds on any rank.
    pub fn anywhere(&self, holds: bool) -> Result<bool, Error> {
        Ok(self.step.ranks.max(u8::from(holds).into())? > 0.0)
    }

    /// How the buffers that `counts` first differ from `expected`, which `origin` gave, on any rank.
    pub fn difference(
        &mut self,
        expected: &[Expected],
        counts: impl Fn(usize) -> bool,
        origin: &str,
    ) -> Result<Option<String>, Error> {
        let tolerance = self.tolerance;
        let difference = self.step.fatally(|step| {
            let mut counted = expected.iter().filter(|expected| counts(expected.buffer));
            counted.find_map(|expected| expected.difference(step, tolerance, origin).transpose()).transpose()
        })?;
        self.agree(difference)
    }

    /// Runs one step with its ops one at a time, in `order`, and calls `after` with each op once it is done.
    /// That schedule stays loaded.
    pub fn advance_serially(
        &mut self,
        choices: &[Option<usize>],
        order: &[usize],
        mut after: impl FnMut(usize, &Buffers) -> Result<(), Error>,
    ) -> Result<Option<Fault>, Error> {
        let (graph, ranks) = (self.step.graph().clone(), crate::ranks(self.step));
        // For each action, the op that is done when it ends.
        let (mut actions, mut done) = (Vec::new(), Vec::new());
        for (event, &op) in order.iter().enumerate() {
            match graph.ops()[op].kind {
                Kind::Device => actions.extend([
                    Action::Device { op, stream: 0 },
                    Action::Record { event, stream: 0 },
                    Action::HostWait { event },
                ]),
                _ => actions.push(Action::Host { op }),
            }
            done.resize(actions.len() - 1, None);
            done.push(Some(op));
        }
        let mut choices = graph.without_late_ops(choices);
        if let Some(replay) = graph.replay_choice() {
            choices[replay] = Some(0);
        }
        self.step.load(&Schedule::new(choices, actions))?;

        let (mut done, mut observed) = (done.into_iter(), Ok(()));
        self.step.execute(|buffers| {
            let Some(op) = done.next().flatten().filter(|_| observed.is_ok()) else { return };
            // MPI may read a message's buffer at any time up to the wait. With all ranks in it, it does so now.
            if graph.ops()[op].kind == Kind::Post {
                observed = (0..BARRIERS).try_for_each(|_| ranks.barrier());
            }
            if observed.is_ok() {
                observed = after(op, buffers);
            }
        })?;
        self.step.fatally(|_| observed)?;
        self.failure()
    }
}

fn write<'a>(step: &mut Step, contents: impl IntoIterator<Item = (&'a usize, &'a Rc<Snapshot>)>) -> Result<(), Error> {
    step.fatally(|step| {
        contents.into_iter().try_for_each(|(&buffer, kept)| kept.restore(&mut step.buffers.storage[buffer]))
    })
}
