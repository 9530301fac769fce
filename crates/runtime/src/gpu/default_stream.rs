//! Holding a stream back, and learning by that what a query of the default stream tells.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use super::driver::{CUstream, DEFAULT_STREAM};
use super::shared::Shared;
use crate::Error;

/// An op may rightly wait for the default stream, as `cudaMemcpy` does, so a hold must end by itself.
const LONGEST_HOLD: Duration = Duration::from_millis(50);

/// Keeps later work on a stream from starting until the result is dropped, if the driver can.
///
/// # Safety
/// The stream must be alive.
pub(crate) unsafe fn hold(gpu: &Shared, stream: CUstream) -> Result<Option<Sender<()>>, Error> {
    extern "C" fn wait(release: *mut c_void) {
        // SAFETY: it is the box from below, and the driver calls this once.
        let release = unsafe { Box::from_raw(release.cast::<Receiver<()>>()) };
        // Nothing is ever sent: it ends when the sender is dropped, or the time is up.
        release.recv_timeout(LONGEST_HOLD).unwrap_or_default();
    }

    let (hold, release) = channel::<()>();
    // SAFETY: the function makes no call to the driver. If it is never run, the box only leaks.
    let queued =
        unsafe { call_if_present!(gpu, cuLaunchHostFunc(stream, wait, Box::into_raw(Box::new(release)).cast())) };
    Ok(queued.transpose()?.map(|()| hold))
}

/// Whether the driver calls an idle default stream busy while a blocking stream has work.
pub(crate) fn default_query_is_enough(gpu: &Shared) -> Result<bool, Error> {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    // Threads wait for the first, as their own work on the default stream would pass for a yes.
    let mut outcome = Ok(false);
    let answer = *ANSWER.get_or_init(|| {
        outcome = try_default_query(gpu);
        matches!(outcome, Ok(true))
    });
    outcome.map(|_| answer)
}

fn try_default_query(gpu: &Shared) -> Result<bool, Error> {
    const BLOCKING: u32 = 0;
    let mut stream = std::ptr::null_mut();
    // SAFETY: the default stream always exists, and the other is alive from its creation to the last call.
    unsafe {
        call!(gpu, cuStreamSynchronize(DEFAULT_STREAM))?;
        call!(gpu, cuStreamCreateWithPriority(&mut stream, BLOCKING, gpu.priorities[0]))?;
        let is_busy = hold(gpu, stream).and_then(|_hold| gpu.is_busy(DEFAULT_STREAM));
        call!(gpu, cuStreamSynchronize(stream))?;
        call!(gpu, cuStreamDestroy_v2(stream))?;
        Ok(is_busy? == Some(true))
    }
}
