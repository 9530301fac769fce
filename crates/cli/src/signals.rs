//! What signals do to a tuning.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use khumbu::Error;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::flag;

/// A first signal sets `stop`. A second ends the process at once, as does any before there is something to save.
pub(crate) struct Signals {
    pub stop: Arc<AtomicBool>,
    loading: Arc<AtomicBool>,
}

/// Whether `nohup` or the like has asked for the signal to be ignored.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is an empty action, and without a new one the call only reads the present one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    pub fn handle() -> Result<Self, Error> {
        let (stop, loading) = (Arc::default(), Arc::new(AtomicBool::new(true)));
        let register = |signal| {
            flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(&loading))?;
            flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(&stop))?;
            flag::register(signal, Arc::clone(&stop)).map(drop)
        };
        let mut stops = [SIGINT, SIGTERM, SIGUSR1].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP));
        // With a handler, a write past the limit on file sizes is an error that can be reported.
        let registered = stops.try_for_each(register).and_then(|()| flag::register(SIGXFSZ, Arc::default()));
        registered.map_err(|cause| Error::Failed(format!("cannot handle signals: {cause}")))?;
        Ok(Self { stop, loading })
    }

    /// The flag, for a tuning that now begins.
    pub fn begin(&self) -> Arc<AtomicBool> {
        self.loading.store(false, Relaxed);
        Arc::clone(&self.stop)
    }
}
