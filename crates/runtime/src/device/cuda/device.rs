//! Streams and events on a GPU. Each of a schedule's syncs is one call to the driver, and a step
//! makes no others but those of its [gate](super::gate), unless it is profiled, fails, or has an op that is
//! [fenced](super::stray).

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use khumbu_core::Schedule;
use khumbu_core::replay::Replay;
use khumbu_teams::Pool;

use super::gate::Gate;
use super::host_copy::Suspects;
use super::stray;
use super::tracks::Replays;
use crate::body::op::CudaCode;
use crate::body::stream::OnStream;
use crate::cuda::{CudaContext, Gpu};
use crate::device::Device;
use crate::device::kernels::Kernels;
use crate::gpu::driver::CUstream;
use crate::gpu::resources::Event;
use crate::{Error, lock};

/// The events that time a step.
struct Clock {
    origin: Event,
    /// When the origin happened, while a step is profiled.
    started: Option<Instant>,
    /// For each op, its start and its end.
    ops: Vec<Option<[Event; 2]>>,
    issued: Vec<usize>,
}

pub(crate) struct CudaDevice {
    pub(super) gpu: Gpu,
    pub(super) kernels: Arc<Kernels>,
    /// For each op of the graph, its body if it is a device op of this rank.
    pub(super) bodies: Vec<Option<CudaCode>>,
    /// Whether there are other ranks.
    pub(super) has_peers: bool,
    one_thread: Pool,
    /// Khumbu's own streams, of normal and of high priority.
    own: [Vec<CUstream>; 2],
    /// For each of the schedule's streams and events: the real one, and the latest op before it.
    pub(super) streams: Vec<(CUstream, usize)>,
    events: Vec<(Event, usize)>,
    clock: Option<Clock>,
    gate: Gate,
    pub(super) replays: Replays,
    suspects: Suspects,
}

impl CudaDevice {
    pub fn new(gpu: Gpu, kernels: Arc<Kernels>, bodies: Vec<Option<CudaCode>>, has_peers: bool) -> Self {
        Self {
            gate: Gate::new(&gpu),
            gpu,
            kernels,
            bodies,
            has_peers,
            one_thread: Pool::new(1).expect("a pool of one starts no thread"),
            own: [Vec::new(), Vec::new()],
            streams: Vec::new(),
            events: Vec::new(),
            clock: None,
            replays: Replays::default(),
            suspects: Suspects::default(),
        }
    }

    pub(super) fn reserve_events(&mut self, count: usize) -> Result<(), Error> {
        for _ in self.events.len()..count {
            self.events.push((Event::new(&self.gpu, false)?, 0));
        }
        Ok(())
    }

    /// Readies the schedule's stream `index` for work that ends with `op`, and returns the real stream.
    #[inline]
    pub(super) fn admit(&mut self, op: usize, index: usize) -> Result<CUstream, Error> {
        let stream = self.streams[index].0;
        self.streams[index].1 = op;
        // SAFETY: the stream is ours or adopted.
        unsafe { self.gate.admit(index, stream) }.map(|()| stream)
    }

    /// Has an op put its work on a stream, unless the step has failed and no other rank needs that work.
    #[inline]
    pub(super) fn enqueue(&mut self, op: usize, stream: CUstream) -> Result<(), Error> {
        let communicates = self.kernels.graph.ops()[op].channel.is_some();
        if self.kernels.has_failed() && !communicates {
            return Ok(());
        }
        self.mark(op, 0, stream)?;
        match self.run_body(op, stream)? {
            Some(cause) if communicates => return Err(Error::Failed(cause)),
            Some(cause) => self.kernels.fail(cause),
            None => {}
        }
        self.mark(op, 1, stream)
    }

    /// Calls an op's body, and returns why that failed.
    #[inline]
    pub(super) fn run_body(&mut self, op: usize, stream: CUstream) -> Result<Option<String>, Error> {
        let is_watched = self.is_watched(op);
        let _index = OnStream::enter(self.streams.iter().position(|own| own.0 == stream).unwrap_or(0));
        let context = CudaContext { context: self.kernels.context(op, &self.one_thread), gpu: &self.gpu, stream };
        let body = self.bodies[op].as_mut().expect("only this rank's ops are issued");
        let mut call = || self.kernels.observe(op, || body.run(&context));
        let mut run = || match self.kernels.ops[op].conduct.needs_fence() {
            true => stray::run_fenced(&self.kernels, op, &context, &mut call),
            false => Ok(call()),
        };
        if is_watched { self.suspects.watch(&context, &self.kernels.graph.label(op), run) } else { run() }
    }

    /// Whether an op's next run must show that it writes [no host copy](super::host_copy). One that communicates cannot
    /// run alone.
    #[inline]
    pub(super) fn is_watched(&self, op: usize) -> bool {
        self.suspects.concern(&self.kernels.ops[op].grants) && self.kernels.graph.ops()[op].channel.is_none()
    }

    /// Records the start or the end of an op, if the step is profiled.
    #[inline]
    fn mark(&mut self, op: usize, end: usize, stream: CUstream) -> Result<(), Error> {
        let Some(clock) = self.clock.as_mut().filter(|clock| clock.started.is_some()) else { return Ok(()) };
        clock.issued.extend((end == 1).then_some(op));
        // SAFETY: the stream is ours or adopted.
        clock.ops[op].iter().try_for_each(|events| unsafe { events[end].record(stream) })
    }
}

impl Device for CudaDevice {
    fn reserve(&mut self, schedule: &Schedule) -> Result<(), Error> {
        let (adopted, mut taken, mut streams) = (self.gpu.0.adopted.borrow(), [0; 2], Vec::new());
        for high in (0..schedule.streams()).map(|stream| schedule.is_urgent(stream)) {
            let (own, taken) = (&mut self.own[usize::from(high)], &mut taken[usize::from(high)]);
            let adopted = adopted.iter().filter(|stream| stream.1 == high).map(|stream| stream.0);
            let stream = match adopted.chain(own.iter().copied()).nth(*taken) {
                Some(stream) => stream,
                None => *own.push_mut(self.gpu.0.take_stream(high)?),
            };
            streams.push((stream, 0));
            *taken += 1;
        }
        let records = schedule.actions.iter().filter(|action| action.op().is_none() && action.awaited().is_none());
        self.streams = streams;
        drop(adopted);
        self.reserve_events(records.count())?;
        for op in schedule.actions.iter().filter_map(|action| action.op()) {
            if let Some(body) = &mut self.bodies[op] {
                self.kernels.prepare(op, || body.prepare());
            }
        }
        Ok(())
    }

    #[inline]
    fn issue(&mut self, op: usize, index: usize) -> Result<(), Error> {
        let stream = self.admit(op, index)?;
        self.enqueue(op, stream)
    }

    fn reserve_replay(&mut self, schedule: &Schedule, replay: &Replay) -> Result<(), Error> {
        self.keep_replay(schedule, replay)
    }

    #[inline]
    fn replay(&mut self, segment: usize, is_due: bool) -> Result<(), Error> {
        self.play(segment, is_due)
    }

    fn rebound(&mut self, buffer: usize) {
        self.forget_shared_graphs(buffer);
    }

    fn suspect(&mut self, suspects: Suspects) {
        self.suspects = suspects;
    }

    #[inline]
    fn record(&mut self, event: usize, stream: usize) -> Result<(), Error> {
        let ((event, op), (stream, latest)) = (&mut self.events[event], self.streams[stream]);
        *op = latest;
        // SAFETY: the stream is ours or adopted.
        unsafe { event.record(stream) }
    }

    #[inline]
    fn stream_wait(&mut self, event: usize, stream: usize) -> Result<(), Error> {
        // SAFETY: the stream is ours or adopted.
        unsafe { self.events[event].0.hold(self.streams[stream].0) }
    }

    #[inline]
    fn host_wait(&mut self, event: usize) -> Result<(), Error> {
        let (event, op) = &self.events[event];
        self.kernels.ops[*op].running.store(true, Relaxed);
        let waited = event.wait();
        self.kernels.ops[*op].running.store(false, Relaxed);
        waited.map_err(|cause| Error::Failed(format!("waiting for op {:?}: {cause}", self.kernels.graph.label(*op))))
    }

    unsafe fn start_after(&mut self, stream: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.gate.add(stream.cast()) }
    }

    #[inline]
    fn begin_step(&mut self) -> Result<(), Error> {
        self.gate.begin_step()
    }

    #[inline]
    fn admit_host(&mut self) -> Result<(), Error> {
        self.gate.admit_host()
    }

    fn prepare_clock(&mut self, schedule: &Schedule) -> Result<(), Error> {
        let clock = match &mut self.clock {
            Some(clock) => clock,
            none => {
                let ops = self.kernels.ops.iter().map(|_| None).collect();
                none.insert(Clock { origin: Event::new(&self.gpu, true)?, started: None, ops, issued: Vec::new() })
            }
        };
        for issue in schedule.order() {
            if issue.stream.is_some() && clock.ops[issue.op].is_none() {
                clock.ops[issue.op] = Some([Event::new(&self.gpu, true)?, Event::new(&self.gpu, true)?]);
            }
        }
        Ok(())
    }

    fn start_clock(&mut self) -> Result<(), Error> {
        let Some(clock) = &mut self.clock else { return Ok(()) };
        // SAFETY: the stream lives as long as the GPU's handle.
        unsafe { clock.origin.record(self.gpu.0.service) }?;
        clock.origin.wait().map(|()| clock.started = Some(Instant::now()))
    }

    fn read_clock(&mut self) -> Result<(), Error> {
        let Some((started, clock)) = self.clock.as_mut().and_then(|clock| Some((clock.started.take()?, clock))) else {
            return Ok(());
        };
        let time = |event: &Event| {
            Ok::<_, Error>(started + Duration::from_secs_f64(event.seconds_since(&clock.origin)?.max(0.0)))
        };
        for op in clock.issued.drain(..) {
            if let Some([start, end]) = &clock.ops[op] {
                *lock(&self.kernels.ops[op].ran) = Some((time(start)?, time(end)?));
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Error> {
        // SAFETY: the streams are ours or adopted.
        self.streams.iter().try_for_each(|&(stream, _)| unsafe { call!(self.gpu.0, cuStreamSynchronize(stream)) })
    }

    #[inline]
    fn drain(&mut self, failed: bool) {
        // A schedule that ran to its end has left the host after every op.
        for &(stream, _) in self.streams.iter().filter(|_| failed) {
            // SAFETY: the stream is ours or adopted.
            self.gpu.0.release(|| unsafe { call!(self.gpu.0, cuStreamSynchronize(stream)) });
        }
    }
}

impl Drop for CudaDevice {
    fn drop(&mut self) {
        for (streams, high) in self.own.iter().zip([false, true]) {
            // The next program then gets them in the same order.
            streams.iter().rev().for_each(|&stream| self.gpu.0.return_stream(stream, high));
        }
    }
}
