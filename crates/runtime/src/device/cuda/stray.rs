//! Finds ops that ignore their stream, and keeps their results right and their times honest.
//!
//! Such an op puts work on another stream, mostly the default one, where no sync of a schedule reaches it. The driver
//! does not say where work went. So on request an op gets a *look*: it runs alone on an idle GPU, and once its own stream
//! has finished, nothing else may happen. There are two kinds of look, which take turns.
//!
//! | look | the op is a stray if | it misses |
//! | --- | --- | --- |
//! | free | the default stream is still busy, or the op's outputs still change | short work |
//! | held: the default stream cannot start until the op's own has finished | the outputs then change | work that changes nothing |
//!
//! From then on a stray is *fenced*: the host waits for the whole GPU before and after it.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::Error;
use crate::body::grant::Mode;
use crate::cuda::{CudaContext, Gpu};
use crate::device::kernels::Kernels;
use crate::gpu::default_stream::hold;
use crate::gpu::driver::DEFAULT_STREAM;
use crate::gpu::resources::Event;
use crate::memory::buffer::Area;
use crate::memory::snapshot::Snapshot;
use crate::memory::storage::Storage;

/// One look of each kind.
pub(crate) const BOTH_LOOKS: usize = 2;
/// Libraries leave events on the default stream, which are no work. They have passed after this long.
const GRACE: Duration = Duration::from_micros(50);
/// If the GPU has no room to copy a region, this many samples of it come to the host, each of at most so many bytes.
const SAMPLES: usize = 64;
const SAMPLE_BYTES: usize = 4096;

/// What the user is told of a stray.
pub(crate) fn complaint(label: &str) -> String {
    format!(
        "op {label:?} ignores its stream: it leaves work on another, such as the default stream, which no schedule \
         waits for. Pass the stream that it is given to every kernel, copy and library that it calls"
    )
}

/// Runs an op's `body` with nothing else on the GPU, until all its work is done. It takes a look if one is due.
#[cold]
pub(super) fn run_fenced<T>(
    kernels: &Kernels,
    op: usize,
    context: &CudaContext,
    body: impl FnOnce() -> T,
) -> Result<T, Error> {
    let conduct = &kernels.ops[op].conduct;
    context.gpu.synchronize()?;
    conduct.due.store(conduct.due.load(Relaxed).saturating_sub(1), Relaxed);
    // The op is alone on the GPU, so a fault there is its own.
    let blame = |cause: Error| Error::Failed(format!("waiting for op {:?}: {cause}", kernels.graph.label(op)));
    // An op that is given the default stream is right to use it.
    if conduct.is_stray() || context.stream == DEFAULT_STREAM {
        let outcome = body();
        return context.gpu.synchronize().map(|()| outcome).map_err(blame);
    }
    let is_held = conduct.looks.fetch_add(1, Relaxed) % BOTH_LOOKS == 1;
    let (outcome, is_stray) = look(context, is_held, body).map_err(blame)?;
    if is_stray {
        mark_as_stray(kernels, op);
        if conduct.warns.load(Relaxed) {
            eprintln!("warning: {}", complaint(&kernels.graph.label(op)));
        }
    }
    Ok(outcome)
}

/// The pieces of a loop run its body, so they are marked with it.
fn mark_as_stray(kernels: &Kernels, stray: usize) {
    for (op, state) in kernels.ops.iter().enumerate() {
        if op == stray || kernels.graph.piece(op).is_some_and(|piece| piece.loops.contains(&stray)) {
            state.conduct.is_stray.store(true, Relaxed);
        }
    }
}

/// Runs `body`, and returns its outcome and whether it has left work on another stream.
fn look<T>(op: &CudaContext, is_held: bool, body: impl FnOnce() -> T) -> Result<(T, bool), Error> {
    let gpu = op.gpu;
    // Ranks that are threads share the default stream, where one's work would be blamed on another.
    let has_default_stream = gpu.0.is_only_thread();
    let (mut outputs, done) = (Output::all(op)?, Event::new(gpu, false)?);
    // SAFETY: the default stream always exists.
    let hold = if is_held && has_default_stream { unsafe { hold(&gpu.0, DEFAULT_STREAM) }? } else { None };

    let outcome = body();
    // SAFETY: the op's stream is alive while it runs.
    unsafe { done.record(op.stream) }?;
    done.wait()?;
    if hold.is_none() && has_default_stream && stays_busy(gpu)? {
        return gpu.synchronize().map(|()| (outcome, true));
    }
    for output in &mut outputs {
        output.snapshot.retake(&output.storage)?;
    }
    drop(hold);
    gpu.synchronize()?;
    for Output { area, first, storage, snapshot } in &outputs {
        if snapshot.changes(storage, area.element, None, usize::MAX)?.iter().any(|own| area.holds(first + own)) {
            return Ok((outcome, true));
        }
    }
    Ok((outcome, false))
}

fn stays_busy(gpu: &Gpu) -> Result<bool, Error> {
    // A sleep would take far longer, and let real work finish too.
    let start = Instant::now();
    while start.elapsed() < GRACE {
        std::hint::spin_loop();
    }
    // SAFETY: the default stream always exists.
    Ok(unsafe { gpu.0.is_busy(DEFAULT_STREAM) }? == Some(true))
}

/// Memory that an op may change: the elements of an area's buffer from `first` on.
struct Output {
    area: Area,
    first: usize,
    storage: Storage,
    snapshot: Snapshot,
}

impl Output {
    fn all(op: &CudaContext) -> Result<Vec<Self>, Error> {
        let mut outputs = Vec::new();
        for grant in op.context.grants.iter().filter(|grant| grant.mode != Mode::Reads) {
            let (area, size) = (grant.area, grant.area.element.max(1));
            // Strides count from the start of the buffer, and its copy is kept on the host.
            let hull = if grant.strides.is_some() { 0..area.hull().end } else { area.hull() };
            let bytes = hull.len() * size;
            let is_whole = grant.strides.is_some() || bytes <= SAMPLES * SAMPLE_BYTES || op.gpu.can_spare(bytes)?;
            for part in if is_whole { vec![hull] } else { samples(&area) } {
                let start = op.context.base(area.buffer as usize).wrapping_add(part.start * size);
                // SAFETY: it lies in the buffer's memory, which is bound for this step, and only the driver reads it.
                let mut storage = unsafe { Storage::borrowed(start, part.len() * area.element, Some(op.gpu.clone())) };
                storage.strides.clone_from(&grant.strides);
                outputs.push(Self { area, first: part.start, snapshot: Snapshot::of(&storage)?, storage });
            }
        }
        Ok(outputs)
    }
}

/// Short runs of a buffer's elements. They start at elements of `area` that are spread evenly over it.
fn samples(area: &Area) -> Vec<Range<usize>> {
    let (count, length, end) = (area.elements(), SAMPLE_BYTES.div_ceil(area.element), area.hull().end);
    let starts = (0..count).step_by(count.div_ceil(SAMPLES)).map(|element| area.offset_of_nth(element));
    starts.map(|start| start..end.min(start + length)).collect()
}
