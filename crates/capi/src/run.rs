//! Tuning and running a program.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use khumbu::graph::did_you_mean;
use khumbu::{Error, Tuner};
use khumbu_front::Session;

use crate::boundary::{c_string, null, stepping, text, with};
use crate::{KHUMBU_BAD_INPUT, KHUMBU_OK, khumbu_program};

/// Sets an option of later tunings: streams, trials, time, seed, solver, strategy, goal, race_rounds,
/// baseline (a file), from, out or resume (a run folder), tolerance, timeout, or about.KEY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_set(
    program: Option<&khumbu_program>,
    key: *const c_char,
    value: *const c_char,
) -> c_int {
    // SAFETY: the crate's contract.
    with(program, |session| unsafe { session.settings.set(text(key, "an option's name")?, text(value, "its value")?) })
}

/// Collective: tunes now, loads the winner, and leaves the buffers as they were.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_tune(program: Option<&khumbu_program>) -> c_int {
    with(program, |session| session.tune(|tuner| stoppable(tuner, program)))
}

/// Collective: makes up to `steps` calls of `khumbu_step` try candidates, and later ones use the winner.
/// No host op is repeated. With the option "out", the next job starts from this one's result.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_tune_online(program: Option<&khumbu_program>, steps: usize) -> c_int {
    with(program, |session| session.tune_online(steps, |tuner| stoppable(tuner, program)))
}

/// Ends the tuning on all ranks after the step in hand, with its trials saved and its best so far loaded. Later
/// tunings of the program end at once. Any one rank may call it, from any thread or from a signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_stop(program: Option<&khumbu_program>) -> c_int {
    let Some(program) = program else { return KHUMBU_BAD_INPUT };
    program.stop.store(true, Relaxed);
    KHUMBU_OK
}

fn stoppable<S>(tuner: Tuner<S>, program: Option<&khumbu_program>) -> Tuner<S> {
    tuner.stop_on(program.map(|program| Arc::clone(&program.stop)).unwrap_or_default())
}

/// Collective: loads a run folder's best schedule, or a schedule's file such as best.json.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_load(program: Option<&khumbu_program>, path: *const c_char) -> c_int {
    // SAFETY: the crate's contract.
    with(program, |session| session.load(unsafe { text(path, "the path") }?.as_ref()))
}

/// Collective: looks for missing dependencies and undeclared writes. If there are any, it fails, and
/// the error has a line for each. The buffers end as they were.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_check(program: Option<&khumbu_program>) -> c_int {
    with(program, |session| {
        let mistakes = session.check()?;
        if mistakes.is_empty() { Ok(()) } else { Err(Error::Failed(mistakes.join("\n"))) }
    })
}

/// Collective: runs one step, and returns when all its ops are done. Until a tuning or a load, it runs
/// the original, or the baseline if there is none. If an op that communicates fails, all ranks are aborted.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_step(program: Option<&khumbu_program>) -> c_int {
    stepping(program, Session::step)
}

/// Makes the next step start after the work that is now on a `cudaStream_t`. It is collective if the
/// program has not run yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_start_after(program: Option<&khumbu_program>, stream: *mut c_void) -> c_int {
    // SAFETY: the crate's contract.
    with(program, |session| unsafe { session.built()?.start_after(stream) })
}

/// Tells the program, between steps, that two buffers have exchanged their memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_swap(program: Option<&khumbu_program>, a: *const c_char, b: *const c_char) -> c_int {
    // SAFETY: the crate's contract.
    with(program, |session| unsafe { session.swap(text(a, "a buffer's name")?, text(b, "a buffer's name")?) })
}

/// Tells the program, between steps, that a buffer is now other memory of the same shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_rebind(
    program: Option<&khumbu_program>,
    name: *const c_char,
    data: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    with(program, |session| unsafe { session.rebind(text(name, "a buffer's name")?, data) })
}

/// Returns 0 while steps still try candidates, and else 1.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_is_settled(program: Option<&khumbu_program>) -> c_int {
    let mut settled = false;
    with(program, |session| {
        settled = session.is_settled();
        Ok(())
    });
    settled.into()
}

/// The result of the latest tuning in a sentence or two, good until the next call of this. It is empty
/// before one has ended, and on ranks other than 0.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_verdict(program: Option<&khumbu_program>) -> *const c_char {
    let mut verdict = c"".as_ptr();
    with(program, |session| {
        if let Some((program, run)) = program.zip(session.record()) {
            program.verdict.replace(c_string(&khumbu::explain::verdict(run)));
            verdict = program.verdict.borrow().as_ptr();
        }
        Ok(())
    });
    verdict
}

/// Sets `*value` to a figure of the latest tuning: best_seconds, baseline_seconds, speedup, trials or
/// break_even (a step). It is NaN where the tuning has none, and wherever the verdict is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_figure(
    program: Option<&khumbu_program>,
    name: *const c_char,
    value: *mut f64,
) -> c_int {
    with(program, |session| {
        let (run, summary) = (session.record(), session.record().and_then(|run| run.summary.as_ref()));
        let figures = [
            ("best_seconds", run.and_then(|run| run.best_seconds())),
            ("baseline_seconds", run.and_then(|run| run.baseline_seconds())),
            ("speedup", run.and_then(|run| run.speedup())),
            ("trials", run.map(|run| run.trials.len() as f64)),
            ("break_even", summary.and_then(|summary| Some(summary.break_even? as f64))),
        ];
        // SAFETY: the crate's contract.
        let name = unsafe { text(name, "a figure's name") }?;
        let unknown = || {
            Error::Input(format!("there is no figure {name:?}{}", did_you_mean(name, figures.map(|figure| figure.0))))
        };
        let figure = figures.iter().find(|figure| figure.0 == name).ok_or_else(unknown)?.1;
        let place = std::ptr::NonNull::new(value).ok_or_else(|| null("the place for the figure"))?;
        // SAFETY: the crate's contract.
        unsafe { place.write(figure.unwrap_or(f64::NAN)) };
        Ok(())
    })
}
