//! Launching the [segments](khumbu_core::replay) of a schedule as graphs.
//!
//! A segment is first issued call by call, since a library may load kernels or connect to peers at its first use, which a
//! capture forbids. From then on it is captured once for each set of addresses that its buffers have, and launched.
//!
//! A segment with an op that communicates is *shared* with the other ranks. NCCL needs all of them to launch graphs from
//! the same capture, so whether to capture must not depend on the addresses that one rank's allocator hands out. Swaps
//! only rearrange a rank's addresses, and do so alike on all ranks. A rebind brings any address, so it makes a shared
//! segment start afresh.

use std::sync::atomic::Ordering::Relaxed;

use khumbu_core::replay::{Replay, Segment};
use khumbu_core::{Action, Schedule};

use super::CudaDevice;
use super::tracks::{Captured, Track};
use crate::Error;
use crate::device::Device;
use crate::gpu::capture::{Executable, is_capturing};
use crate::gpu::resources::Event;

/// The graphs of this many schedules are kept, so that a race, which loads its finalists in turn, times no capture.
const MOST_SCHEDULES: usize = 16;
/// A segment keeps graphs for this many sets of addresses. Two buffers that are swapped need two.
const MOST_ADDRESS_SETS: usize = 12;

const SPOILT: &str = "made a call that a capture forbids, such as to allocate or to wait";

impl CudaDevice {
    pub(super) fn keep_replay(&mut self, schedule: &Schedule, replay: &Replay) -> Result<(), Error> {
        self.reserve_events(replay.events)?;
        let inside = replay.segments.iter().flat_map(|segment| &segment.inside);
        let events = inside.filter_map(|action| match *action {
            Action::Record { event, .. } => Some(event + 1),
            _ => None,
        });
        for _ in self.replays.events.len()..events.max().unwrap_or(0) {
            self.replays.events.push(Event::new(&self.gpu, false)?);
        }
        let entry = match self.replays.schedules.iter().position(|(known, _)| known == schedule) {
            Some(place) => self.replays.schedules.remove(place),
            None => (schedule.clone(), replay.segments.iter().map(|segment| self.track(segment)).collect()),
        };
        if self.replays.schedules.len() == MOST_SCHEDULES {
            self.replays.schedules.remove(0);
        }
        self.replays.schedules.push(entry);
        Ok(())
    }

    fn track(&self, segment: &Segment) -> Track {
        let ops = segment.inside.iter().filter_map(|action| action.op());
        let ops = Vec::from_iter(ops.filter(|&op| self.bodies[op].is_some()));
        let (graph, names) = (&self.kernels.graph, &self.kernels.bindings.names);
        let is_shared = self.has_peers && ops.iter().any(|&op| graph.ops()[op].channel.is_some());
        // Other ranks may have other ops in the segment, with buffers that this rank uses only elsewhere.
        let counts = |op: &usize| if is_shared { graph.ops()[*op].replayable } else { ops.contains(op) };
        let grants = (0..graph.ops().len()).filter(counts).flat_map(|op| &self.kernels.ops[op].grants);
        let mut buffers = Vec::from_iter(grants.map(|grant| grant.area.buffer as usize));
        let swapped = graph.spec().swaps.iter().flatten().filter(|_| is_shared);
        buffers.extend(swapped.filter_map(|name| names.iter().position(|other| other == name)));
        buffers.sort_unstable();
        buffers.dedup();
        Track { segment: segment.clone(), ops, is_shared, buffers, has_run: false, graphs: Vec::new() }
    }

    /// Follows a rebind. A program that rebinds before every step so never captures a shared segment.
    pub(super) fn forget_shared_graphs(&mut self, buffer: usize) {
        let tracks = self.replays.schedules.iter_mut().flat_map(|(_, tracks)| tracks);
        for track in tracks.filter(|track| track.is_shared && track.buffers.contains(&buffer)) {
            track.graphs.clear();
            track.has_run = false;
        }
    }

    /// Issues a segment of the loaded schedule. Unless its ops are due, that is only the syncs around it.
    pub(super) fn play(&mut self, segment: usize, is_due: bool) -> Result<(), Error> {
        let mut schedules = std::mem::take(&mut self.replays.schedules);
        let (schedule, tracks) = schedules.last_mut().expect("the loaded schedule replays");
        let played = self.play_track(&mut tracks[segment], is_due, schedule.high_priority != 0);
        self.replays.schedules = schedules;
        played
    }

    fn play_track(&mut self, track: &mut Track, is_due: bool, has_priorities: bool) -> Result<(), Error> {
        track.segment.before.iter().try_for_each(|&action| self.sync_outside(action))?;
        if let Some(&last_op) = track.ops.last().filter(|_| is_due) {
            let origin = self.admit(last_op, track.segment.origin)?;
            let may_replay = std::mem::replace(&mut track.has_run, true) && !self.needs_bodies(track);
            match may_replay.then(|| self.graph_for(track, has_priorities)).flatten() {
                Some(Captured { executable, was_asked, .. }) => {
                    self.kernels.bindings.was_asked.fetch_or(*was_asked, Relaxed);
                    // SAFETY: the stream is ours or adopted, and the graph was captured with this step's addresses.
                    unsafe { executable.launch(origin) }?;
                }
                None => self.issue_by_calls(&track.segment)?,
            }
        }
        track.segment.after.iter().try_for_each(|&action| self.sync_outside(action))
    }

    /// Whether ops have to be issued one by one: to time each, to run one alone, or to leave some out after a failure.
    /// Other ranks do not know of a failure, and so launch their graphs.
    #[inline]
    fn needs_bodies(&self, track: &Track) -> bool {
        let runs_alone = |&op: &usize| self.kernels.ops[op].conduct.needs_fence() || self.is_watched(op);
        let skips_ops = self.kernels.has_failed() && !track.is_shared;
        self.kernels.profiling.load(Relaxed) || skips_ops || track.ops.iter().any(runs_alone)
    }

    /// The graph for this step's addresses. If it cannot be captured, the step fails, and the device stays sound.
    #[inline]
    fn graph_for<'a>(&mut self, track: &'a mut Track, has_priorities: bool) -> Option<&'a Captured> {
        let fits = |graph: &Captured| track.addresses(&self.kernels).eq(graph.addresses.iter().copied());
        if let Some(place) = track.graphs.iter().position(fits) {
            return Some(&track.graphs[place]);
        }
        let (gpu, origin) = (self.gpu.clone(), self.streams[track.segment.origin].0);
        // SAFETY: the stream is ours or adopted.
        let captured = unsafe { Executable::capture(&gpu, origin, has_priorities, || self.capture(&track.segment)) };
        let executable = captured.map_err(|cause| self.kernels.fail(format!("capturing a graph: {cause}"))).ok()?;
        if track.graphs.len() == MOST_ADDRESS_SETS {
            track.graphs.remove(0);
        }
        let addresses = track.addresses(&self.kernels).collect();
        let was_asked = self.kernels.bindings.was_asked.load(Relaxed);
        Some(track.graphs.push_mut(Captured { addresses, executable, was_asked }))
    }

    /// Enqueues a segment in a capture. After a failure it still makes the syncs, so that the streams are joined.
    #[cold]
    fn capture(&mut self, segment: &Segment) -> Result<(), Error> {
        let mut outcome = Ok(());
        for &action in &segment.inside {
            outcome = match action {
                Action::Device { op, stream } => outcome.and_then(|()| self.capture_op(op, stream)),
                _ => outcome.and(self.sync_inside(action)),
            };
        }
        outcome
    }

    fn capture_op(&mut self, op: usize, stream: usize) -> Result<(), Error> {
        let stream = self.streams[stream].0;
        if self.bodies[op].is_none() {
            return Ok(());
        }
        if let Some(cause) = self.run_body(op, stream)? {
            return Err(Error::Failed(cause));
        }
        // SAFETY: the stream is ours or adopted.
        match unsafe { is_capturing(&self.gpu, stream) }? {
            true => Ok(()),
            false => Err(Error::Failed(format!("op {:?} {SPOILT}", self.kernels.graph.label(op)))),
        }
    }

    /// Does what the segment's graph would.
    fn issue_by_calls(&mut self, segment: &Segment) -> Result<(), Error> {
        segment.inside.iter().try_for_each(|&action| match action {
            Action::Device { op, .. } if self.bodies[op].is_none() => Ok(()),
            Action::Device { op, stream } => self.enqueue(op, self.streams[stream].0),
            _ => self.sync_inside(action),
        })
    }

    fn sync_inside(&self, action: Action) -> Result<(), Error> {
        let events = &self.replays.events;
        match action {
            // SAFETY: the stream is ours or adopted.
            Action::Record { event, stream } => unsafe { events[event].record(self.streams[stream].0) },
            // SAFETY: likewise.
            Action::StreamWait { event, stream } => unsafe { events[event].hold(self.streams[stream].0) },
            _ => unreachable!("a graph has no action of the host's"),
        }
    }

    #[inline]
    fn sync_outside(&mut self, action: Action) -> Result<(), Error> {
        match action {
            Action::Record { event, stream } => self.record(event, stream),
            Action::StreamWait { event, stream } => self.stream_wait(event, stream),
            _ => unreachable!("only the streams' syncs stand around a graph"),
        }
    }
}
