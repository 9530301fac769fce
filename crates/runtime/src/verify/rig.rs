//! Runs a step again and again from one state, or from changes to it.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use khumbu_core::{Candidate, Kind};

use crate::execute::serial::{self, Serial};
use crate::memory::elements::Regions;
use crate::memory::free::RANKS_ON_NODE;
use crate::memory::snapshot::Snapshot;
use crate::verify::accesses::{self, Set};
use crate::verify::change::Change;
use crate::verify::recording::{Recording, Written};
use crate::{Error, Fault, Step};

/// As a float of any size, this is a NaN that no arithmetic makes.
pub(crate) const POISON: u8 = 0xff;
/// Enough for a rendezvous: its request, its answer and its data.
const BARRIERS: usize = 3;
/// No more runs of changed elements than this are listed.
pub(crate) const MOST_RUNS: usize = 1 << 20;

/// Copies of some buffers, by their indices.
pub(crate) type Snapshots = BTreeMap<usize, Rc<Snapshot>>;

/// The state that the program came in.
pub(crate) const AS_GIVEN: &[Change] = &[];

/// Whether this process is running ops on changed data. It is only for the report of a crash.
pub(crate) static IS_DISTURBED: AtomicBool = AtomicBool::new(false);

/// The elements that differ from their copies, apart from some that may.
pub(crate) fn changes(step: &Step, before: &Snapshots, allowed: &Regions) -> Result<Regions, Error> {
    let of_buffer = |(&buffer, before): (&usize, &Rc<Snapshot>)| {
        let (storage, size) = (&step.buffers.storage[buffer], step.buffers.types[buffer].size);
        Ok((buffer, before.changes(storage, size, allowed.get(&buffer), MOST_RUNS)?))
    };
    let mut changes: Regions = before.iter().map(of_buffer).collect::<Result<_, Error>>()?;
    changes.retain(|_, elements| !elements.is_empty());
    Ok(changes)
}

/// A step, and the state to return it to.
pub(crate) struct Rig<'a> {
    pub step: &'a mut Step,
    /// How far floats may differ, if not by the default of their kind.
    pub tolerance: Option<f64>,
    /// The first contents of each buffer that could change.
    pub saved: Snapshots,
    /// Copies that are no longer needed. Filling them again is much quicker than filling new memory.
    pub spare: Snapshots,
    /// The copies that buffers have been seen to match since anything last ran or was restored, by their memory.
    matched: BTreeMap<*mut u8, Weak<Snapshot>>,
    /// The buffers that a step changes, by its declarations or as far as has been seen.
    pub changing: Set,
    /// The others that have been changed since they were last restored.
    disturbed: Set,
    /// The buffers that are filled with poison before a step that is to be compared.
    pub poisoned: Set,
    /// In a running job, this is put back in the place of its ops.
    pub recording: Option<Recording>,
    /// The ops that have been examined for [ignoring their streams](super::streams).
    pub examined: Set,
    /// The loops whose calls take too long for them to be run in thin parts.
    pub slow_loops: Set,
    /// Counts the starts, for a caller that needs to know whether the latest step was its own.
    pub starts: usize,
}

impl<'a> Rig<'a> {
    /// Saves the buffers. If there is no room for that, nothing has changed.
    pub fn new(step: &'a mut Step, tolerance: Option<f64>) -> Result<Self, Error> {
        step.complete()?;
        step.hooks.swaps.mark(&step.buffers);
        RANKS_ON_NODE.store(step.ranks.on_node()?.1, Relaxed);
        let is_writable = |buffer: &usize| step.buffers.storage[*buffer].is_writable();
        let mut changing = &accesses::written(step, &accesses::all_ops(step)) | &accesses::marked(step);
        changing.extend(accesses::swapped(step));
        changing.retain(is_writable);
        let is_all_declared = step.trust.are_reaches_enforced && !step.has_original() && step.hooks.reset.is_none();
        let all = (0..step.buffers.names.len())
            .filter(|buffer| changing.contains(buffer) || !is_all_declared && is_writable(buffer));
        let all = Vec::from_iter(all);
        let mut rig = Self::resume(step, tolerance, Default::default(), changing);
        rig.saved = rig.snapshot(all)?;
        Ok(rig)
    }

    /// Goes on with what an earlier rig has `saved`. Nothing but steps may have happened since.
    pub fn resume(step: &'a mut Step, tolerance: Option<f64>, [saved, spare]: [Snapshots; 2], changing: Set) -> Self {
        let ([disturbed, poisoned, examined, slow_loops], matched) = Default::default();
        Self {
            step,
            tolerance,
            saved,
            spare,
            matched,
            changing,
            disturbed,
            poisoned,
            recording: None,
            examined,
            slow_loops,
            starts: 0,
        }
    }

    /// Waits for all work on the GPU. The user's own, as in a hook, is on streams that nothing else here waits for.
    fn await_gpu(&mut self) -> Result<(), Error> {
        self.step.fatally(|step| step.gpu().map_or(Ok(()), crate::cuda::Gpu::synchronize))
    }

    /// Copies of some buffers. A lack of room on any rank is an error on all, after which the program can go on.
    pub fn snapshot(&mut self, buffers: impl IntoIterator<Item = usize>) -> Result<Snapshots, Error> {
        self.await_gpu()?;
        let (storage, buffers) = (&self.step.buffers.storage, Vec::from_iter(buffers));
        let mut take = |buffer: usize| match self.spare.remove(&buffer).and_then(Rc::into_inner) {
            Some(mut spare) => spare.retake(&storage[buffer]).map(|()| spare),
            None => Snapshot::of(&storage[buffer]),
        };
        let taken: Result<_, Error> = buffers.iter().map(|&buffer| Ok((buffer, Rc::new(take(buffer)?)))).collect();
        let megabytes = buffers.iter().map(|&buffer| storage[buffer].len()).sum::<usize>().div_ceil(1_000_000);
        let complaint = taken.as_ref().err().map(|cause| format!("saving {megabytes} MB of buffers failed: {cause}"));
        self.agree(complaint)?.map_or(taken, |cause| Err(Error::Failed(cause)))
    }

    /// Those of some `buffers` that no longer hold what they were given. It is not collective.
    pub fn changed(&mut self, buffers: &Set) -> Result<Set, Error> {
        let mut given = self.saved.clone();
        given.retain(|buffer, _| buffers.contains(buffer));
        self.changed_since(&given)
    }

    /// The buffers that no longer hold what they did `before`. It is not collective.
    pub fn changed_since(&mut self, before: &Snapshots) -> Result<Set, Error> {
        self.await_gpu()?;
        let mut changed = Set::new();
        for (&buffer, before) in before {
            changed
                .extend((!self.step.fatally(|step| before.matches(&step.buffers.storage[buffer]))?).then_some(buffer));
        }
        Ok(changed)
    }

    /// After a step: whether a buffer has the very bytes of `copy`. Asking again costs nothing. It is not collective.
    pub fn holds(&mut self, buffer: usize, copy: &Rc<Snapshot>) -> Result<bool, Error> {
        let holds =
            self.has_matched(buffer, copy) || self.step.fatally(|step| copy.matches(&step.buffers.storage[buffer]))?;
        self.matched.extend(holds.then(|| (self.step.buffers.storage[buffer].start, Rc::downgrade(copy))));
        Ok(holds)
    }

    fn has_matched(&self, buffer: usize, copy: &Rc<Snapshot>) -> bool {
        self.matched
            .get(&self.step.buffers.storage[buffer].start)
            .is_some_and(|known| known.as_ptr() == Rc::as_ptr(copy))
    }

    /// After a step: learns which buffers it changes without declaring that. Returns whether any rank found one.
    pub fn note_changes(&mut self) -> Result<bool, Error> {
        let found = self.changed(&(&(&self.saved.keys().copied().collect() - &self.changing) - &self.disturbed))?;
        self.changing.extend(&found);
        self.anywhere(!found.is_empty())
    }

    /// The buffers in which `check` looks for stray accesses. Integers that no step changes may be a table of indices, and
    /// are left alone unless a loop says where it reads them.
    pub fn watched(&self) -> Set {
        let of_loops = accesses::touched(self.step, &Vec::from_iter(self.step.cuts.loops.keys().copied()));
        let has_floats =
            |buffer: usize| self.step.buffers.types[buffer].fields.iter().all(|field| field.number.is_float());
        let is_watched =
            |buffer: &usize| self.changing.contains(buffer) || of_loops.contains(buffer) || has_floats(*buffer);
        self.saved.keys().copied().filter(is_watched).collect()
    }

    /// Returns the program to the state that it came in.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.set_disturbed(false);
        self.restore()?;
        self.call_reset_hook()
    }

    /// The same, also for the buffers that no step was seen to change. Returns those of them that one has changed.
    pub fn reset_all(&mut self) -> Result<Set, Error> {
        self.await_gpu()?;
        self.step.hooks.swaps.undo(&mut self.step.buffers);
        let mended = self.mend(&(&self.changing | &self.disturbed))?;
        self.reset().map(|()| mended)
    }

    /// Restores the buffers that have changed, `except` some, and returns them. It is not collective.
    pub fn mend(&mut self, except: &Set) -> Result<Set, Error> {
        let mut mended = Set::new();
        for (&buffer, saved) in self.saved.iter().filter(|(buffer, _)| !except.contains(buffer)) {
            mended.extend(self.step.fatally(|step| saved.mend(&mut step.buffers.storage[buffer]))?.then_some(buffer));
        }
        Ok(mended)
    }

    /// After some real `steps`, of which the last lacks its swaps: makes `dry_runs`, which get their result, and puts that back.
    pub fn aside<T>(
        &mut self,
        steps: usize,
        dry_runs: impl FnOnce(&mut Self, Snapshots) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let real = self.snapshot(self.changing.clone())?;
        let found = dry_runs(self, real.clone());
        self.set_disturbed(false);
        self.step.hooks.swaps.undo(&mut self.step.buffers);
        (1..steps).for_each(|_| self.step.hooks.swaps.end_step(&mut self.step.buffers));
        for (&buffer, own) in &real {
            if !self.has_matched(buffer, own) {
                self.step.fatally(|step| own.restore(&mut step.buffers.storage[buffer]))?;
            }
        }
        self.mend(&real.keys().copied().collect())?;
        self.spare.extend(real);
        found
    }

    fn restore(&mut self) -> Result<(), Error> {
        self.await_gpu()?;
        self.step.hooks.swaps.undo(&mut self.step.buffers);
        let stale = &std::mem::take(&mut self.disturbed) | &self.changing;
        self.write(&stale)
    }

    fn write(&mut self, buffers: &Set) -> Result<(), Error> {
        self.matched.clear();
        let restore = |step: &mut Step, buffer: usize| self.saved[&buffer].restore(&mut step.buffers.storage[buffer]);
        self.step.fatally(|step| buffers.iter().try_for_each(|&buffer| restore(step, buffer)))
    }

    /// Says that ops will get values which are not the program's, so that its floating-point traps must not fire.
    pub fn set_disturbed(&mut self, is_disturbed: bool) {
        IS_DISTURBED.store(is_disturbed, Relaxed);
        self.step.set_traps(!is_disturbed);
    }

    /// Prepares a step that is to be compared: it starts from the program's state, with `changes` to it.
    pub fn start(&mut self, changes: &[Change]) -> Result<(), Error> {
        self.start_in(changes, false)
    }

    /// The same, and if it `is_swapped`, in the memory that the buffers have after the swaps.
    pub fn start_in(&mut self, changes: &[Change], is_swapped: bool) -> Result<(), Error> {
        self.starts += 1;
        let changed = Set::from_iter(changes.iter().map(|change| change.buffer));
        self.await_gpu()?;
        self.step.hooks.swaps.undo(&mut self.step.buffers);
        // A buffer that is changed for the first time still holds what it was given.
        for &buffer in &(&changed - &self.saved.keys().copied().collect()) {
            self.saved.insert(buffer, Rc::new(self.step.fatally(|step| Snapshot::of(&step.buffers.storage[buffer]))?));
        }
        // Read-only memory cannot take another buffer's contents.
        if is_swapped && accesses::swapped(self.step).is_subset(&self.changing) {
            self.step.hooks.swaps.apply(&mut self.step.buffers);
        }
        let stale = &std::mem::replace(&mut self.disturbed, changed.clone()) | &self.changing;
        self.write(&stale)?;
        self.set_disturbed(!changes.is_empty() || self.recording.is_some());
        let apply = |step: &mut Step| changes.iter().try_for_each(|change| change.apply(step));
        self.step.fatally(apply)?;
        // The hook may derive its own state from the buffers, or set them anew. So they are changed on both sides of it.
        if self.step.hooks.reset.is_some() && self.recording.is_none() {
            self.call_reset_hook()?;
            self.write(&changed)?;
            self.step.fatally(apply)?;
        }
        let poison =
            |step: &mut Step| self.poisoned.iter().try_for_each(|&buffer| step.buffers.storage[buffer].fill(POISON));
        self.step.fatally(poison)
    }

    fn call_reset_hook(&mut self) -> Result<(), Error> {
        self.step.fatally(|step| match step.call_hook(|hooks, buffers| hooks.reset.as_mut()?(buffers)) {
            Some(cause) => Err(Error::Failed(format!("resetting the program failed: {cause}"))),
            None => Ok(()),
        })?;
        self.await_gpu()
    }

    pub fn load(&mut self, schedule: &(impl Clone + Into<Candidate>)) -> Result<(), Error> {
        self.matched.clear();
        if self.step.schedule == Into::<Candidate>::into(schedule.clone()) { Ok(()) } else { self.step.load(schedule) }
    }

    /// Runs `steps` of a schedule, without the swaps, and returns why one failed, if it did on any rank.
    pub fn run(&mut self, schedule: &(impl Clone + Into<Candidate>), steps: usize) -> Result<Option<Fault>, Error> {
        self.load(schedule)?;
        for _ in 0..steps {
            self.step.execute(|| ())?;
            self.step.await_original()?;
            if let Some(failure) = self.failure()? {
                return Ok(Some(failure));
            }
        }
        Ok(None)
    }

    pub fn failure(&mut self) -> Result<Option<Fault>, Error> {
        let failure = self.step.take_failure();
        self.agree(failure)
    }

    /// The complaint of the lowest rank that has one.
    pub fn agree(&self, complaint: Option<String>) -> Result<Option<String>, Error> {
        self.step.ranks.first_complaint(complaint)
    }

    /// Whether something holds on any rank.
    pub fn anywhere(&self, holds: bool) -> Result<bool, Error> {
        Ok(self.step.ranks.lowest(holds)?.is_some())
    }

    /// The ops of a step with these choices, in their declared order.
    pub fn order(&self, choices: &[Option<usize>]) -> Vec<usize> {
        self.step.graph().dag(choices).ops().to_vec()
    }

    /// Goes through one step in `order`. `each` must run the op that it gets, by [`Self::run_op`] or in parts. Returns why
    /// the step failed.
    pub fn walk(
        &mut self,
        choices: &[Option<usize>],
        order: &[usize],
        mut each: impl FnMut(&mut Self, &mut Serial, usize) -> Result<(), Error>,
    ) -> Result<Option<Fault>, Error> {
        self.load(&serial::schedule(self.step.graph(), choices, order))?;
        let mut serial = Serial::begin(self.step)?;
        let walked = order.iter().try_for_each(|&op| each(self, &mut serial, op));
        self.step.fatally(|_| walked)?;
        self.failure()
    }

    /// Runs one step in the declared order, one op at a time.
    pub fn run_serially(&mut self, choices: &[Option<usize>]) -> Result<Option<Fault>, Error> {
        self.walk(choices, &self.order(choices), Self::run_op)
    }

    /// Runs the declared order for real, after the step that was recorded `earlier`, and returns why it failed. The recording
    /// is an error if there is no room for it.
    pub fn record(
        &mut self,
        choices: &[Option<usize>],
        earlier: Option<&Recording>,
    ) -> Result<(Option<Fault>, Result<Recording, Error>), Error> {
        let mut all = Vec::new();
        let failure = self.walk(choices, &self.order(choices), |rig, serial, op| {
            if accesses::is_repeatable(rig.step, op) {
                return serial.run(rig.step, op);
            }
            let written =
                Written::by(rig.step, serial, op, earlier.and_then(|earlier| earlier.get(&op)).map(Rc::as_ref))?;
            all.push(written.map(|written| (op, written.into())));
            Ok(())
        })?;
        Ok((failure, self.step.ranks.agree(all.into_iter().collect())))
    }

    /// During a walk: runs an op to its end, or puts back what the recording has of it.
    pub fn run_op(&mut self, serial: &mut Serial, op: usize) -> Result<(), Error> {
        if let Some(written) = self.recording.as_ref().and_then(|recording| recording.get(&op)) {
            return written.patch.restore(&mut self.step.buffers);
        }
        serial.run(self.step, op)?;
        // MPI may read a message's buffer at any time up to the wait. With all ranks in it, it does so now.
        if self.step.graph().ops()[op].kind == Kind::Post {
            (0..BARRIERS).try_for_each(|_| self.step.ranks.barrier())?;
        }
        Ok(())
    }
}
