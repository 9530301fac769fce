//! Making a program, and declaring its ops, its choices and how it is tuned.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_longlong, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use khumbu::Error;
use khumbu::graph::Kind;
use khumbu_front::{Callback, Coordinator, Session};

use crate::boundary::{closure, declaring, list, null, status, text, with};
use crate::ranks::Ranks;
use crate::{KHUMBU_OK, khumbu_callback, khumbu_program, khumbu_ranks};

/// The device that runs ops on the CPU.
pub const KHUMBU_HOST: c_int = 0;
/// The GPU of the calling thread's CUDA context; call `cudaSetDevice` first.
pub const KHUMBU_CUDA: c_int = 1;

/// Collective: makes an empty program in `*program`, on `KHUMBU_HOST` or `KHUMBU_CUDA`. It takes over
/// `ranks`, which `khumbu_mpi` gives. If that is null, there is one rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_create(
    program: Option<&mut *mut khumbu_program>,
    name: *const c_char,
    ranks: Option<&khumbu_ranks>,
    device: c_int,
) -> c_int {
    status(|| {
        let ranks = ranks.map(|ranks| Ranks::new(*ranks).map(|ranks| Rc::new(ranks) as Rc<dyn Coordinator>));
        let program = program.ok_or_else(|| null("the place for the program"))?;
        *program = null_mut();
        if ![KHUMBU_HOST, KHUMBU_CUDA].contains(&device) {
            return Err(Error::Input(format!("the device is {device}, not KHUMBU_HOST or KHUMBU_CUDA")));
        }
        // SAFETY: the crate's contract.
        let name = unsafe { text(name, "the program's name") }?;
        let session = RefCell::new(Session::new(name, ranks.transpose()?, device == KHUMBU_CUDA)?);
        *program = Box::into_raw(Box::new(khumbu_program {
            session,
            verdict: RefCell::default(),
            thread: std::thread::current().id(),
            stop: Default::default(),
        }));
        Ok(())
    })
}

/// Frees a program, or does nothing if it is null. A tuning in a time loop saves its trials so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_destroy(program: *mut khumbu_program) -> c_int {
    // SAFETY: the crate's contract.
    match unsafe { program.as_ref() }.map(|program| with(Some(program), |_| Ok(()))) {
        Some(KHUMBU_OK) => status(|| {
            // SAFETY: `khumbu_create` boxed it, and it is not in use.
            drop(unsafe { Box::from_raw(program) });
            Ok(())
        }),
        refused => refused.unwrap_or(KHUMBU_OK),
    }
}

unsafe fn op(
    program: Option<&khumbu_program>,
    kind: Kind,
    name: *const c_char,
    clauses: *const c_char,
    callback: Option<Callback>,
) -> c_int {
    declaring(program, |session| {
        // SAFETY: the crate's contract.
        let (name, clauses) =
            unsafe { (text(name, "an op's name")?, if clauses.is_null() { "" } else { text(clauses, "a clause")? }) };
        session.op(name, kind, clauses, callback).map(drop)
    })
}

/// Adds an op that is queued on a stream. Its edges follow, in the order of declaration, from clauses such
/// as `reads u[0:3], f; writes v[1, 1:-1]; accumulates norm; after fill; uses block`. With the clause
/// "replayable" it promises the same work whenever its buffers and parameters are the same, which a CUDA graph may replay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_device(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Device, name, clauses, closure(callback, user)) }
}

/// Adds an op that is done when it returns. If it blocks on other ranks, it has the clause
/// "collective", or, for a send, "channel NAME".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_host(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Host, name, clauses, closure(callback, user)) }
}

/// Adds an op that starts sends or receives. It has the clause "channel NAME", or "collective" if it starts a
/// nonblocking collective. It holds its buffers until its wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_post(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Post, name, clauses, closure(callback, user)) }
}

/// Adds the op that completes one post or several. It has the clause "for POST" or "for POST, POST".
/// It may also unpack what has come, with "reads" and "writes" of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_wait(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Wait, name, clauses, closure(callback, user)) }
}

/// Opens a choice. Each op or compound up to `khumbu_end` is an alternative; the first is the baseline's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_begin_choice(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Choice, name, clauses, None) }
}

/// Opens a group of ops, whose names and channels get the prefix "NAME/".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_begin_compound(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Compound, name, clauses, None) }
}

/// Closes the latest choice or compound.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_end(program: Option<&khumbu_program>) -> c_int {
    declaring(program, Session::end)
}

unsafe fn add_parameter<T: Copy + Into<i64> + 'static>(
    program: Option<&khumbu_program>,
    name: *const c_char,
    count: usize,
    values: *const T,
    chosen: *mut T,
) -> c_int {
    declaring(program, |session| {
        // SAFETY: the crate's contract.
        let (name, values) =
            unsafe { (text(name, "a parameter's name")?, list(values, count, "its list of values")?.to_vec()) };
        let chosen = std::ptr::NonNull::new(chosen).ok_or_else(|| null("the place for a parameter's value"))?;
        let listed = values.iter().map(|&value| khumbu::graph::Value::Integer(value.into())).collect();
        // SAFETY: it outlives the program, and no op runs while a schedule is loaded.
        let set = move |index: usize| values.get(index).into_iter().for_each(|&value| unsafe { chosen.write(value) });
        set(0);
        session.parameter(name, listed, set)
    })
}

/// Adds a parameter, whose first value is the baseline's. `*chosen` is set to the schedule's value,
/// now and whenever that changes, so it must outlive the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_parameter(
    program: Option<&khumbu_program>,
    name: *const c_char,
    count: usize,
    values: *const c_int,
    chosen: *mut c_int,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { add_parameter(program, name, count, values, chosen) }
}

/// As `khumbu_parameter`, for integers of 64 bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_parameter64(
    program: Option<&khumbu_program>,
    name: *const c_char,
    count: usize,
    values: *const c_longlong,
    chosen: *mut c_longlong,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { add_parameter(program, name, count, values, chosen) }
}

/// Adds a condition on the parameters that every schedule must meet, such as "x * y <= 1024".
/// The first values must meet it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_constraint(program: Option<&khumbu_program>, expression: *const c_char) -> c_int {
    // SAFETY: the crate's contract.
    let expression = unsafe { text(expression, "a constraint") };
    declaring(program, |session| expression.and_then(|text| session.hook(|program| program.constraint(text))))
}

/// Says that all values of a choice or a parameter give the same result, so that
/// `khumbu_tune_online` may vary it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_equivalent(program: Option<&khumbu_program>, name: *const c_char) -> c_int {
    // SAFETY: the crate's contract.
    let name = unsafe { text(name, "a choice's name") };
    declaring(program, |session| name.and_then(|name| session.hook(|program| program.equivalent(name))))
}

/// Marks a buffer that must match the baseline's; if none is marked, all that are written must. If a step
/// writes all of it without reading it, a non-zero `rewritten` has it poisoned before each check.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_output(
    program: Option<&khumbu_program>,
    name: *const c_char,
    rewritten: c_int,
) -> c_int {
    // SAFETY: the crate's contract.
    declaring(program, |session| session.output(unsafe { text(name, "an output's name") }?, rewritten != 0))
}

/// Sets the schedule to beat: all ops in order, each with its stream if not 0, as in "top@1, bulk, sum".
/// On a GPU, "top@1, bulk, sum; high_priority 1" also gives stream 1 high priority.
/// Without one it is the order of declaration, on one stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_baseline(program: Option<&khumbu_program>, order: *const c_char) -> c_int {
    // SAFETY: the crate's contract.
    declaring(program, |session| session.baseline(unsafe { text(order, "the baseline") }?))
}

/// Registers the step as your code has it today. It does one whole step on the program's buffers, and gets a
/// null stream and the tag -1. It gives the result that schedules must match and the time that they must beat,
/// and `khumbu_step` calls it for as long as no schedule has been shown to be faster.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_original(
    program: Option<&khumbu_program>,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    let step = unsafe { closure(callback, user) }.ok_or_else(|| null("the callback"));
    declaring(program, |session| {
        let step = step?;
        session.hook(|program| program.original(move |_| step(null_mut(), -1)))
    })
}

/// Sets untimed code that resets state outside the buffers. Tuning restores the buffers itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_on_reset(
    program: Option<&khumbu_program>,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    let hook = unsafe { closure(callback, user) }.ok_or_else(|| null("the callback"));
    declaring(program, |session| {
        hook.and_then(|hook| session.hook(|program| program.on_reset(move |_| hook(null_mut(), -1))))
    })
}

/// Sets an untimed check of the result of one step from the reset state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_verify(
    program: Option<&khumbu_program>,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    let hook = unsafe { closure(callback, user) }.ok_or_else(|| null("the callback"));
    declaring(program, |session| {
        hook.and_then(|hook| session.hook(|program| program.verify(move |_| hook(null_mut(), -1))))
    })
}

/// Makes tuning reset the program after at most this many steps, for a step that updates in place.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_longest_batch(program: Option<&khumbu_program>, steps: usize) -> c_int {
    declaring(program, |session| session.hook(|program| program.longest_batch(steps)))
}

/// Lets the host device run device ops on threads of its own, and side by side. They must then be safe to run at the
/// same time, and need nothing of the calling thread but its floating-point mode. Under CUDA it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_allow_threads(program: Option<&khumbu_program>) -> c_int {
    declaring(program, Session::allow_threads)
}

/// Makes the program use a `cudaStream_t` of yours, which must outlive it, before it makes its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_adopt_stream(program: Option<&khumbu_program>, stream: *mut c_void) -> c_int {
    // SAFETY: the crate's contract.
    declaring(program, |session| unsafe { session.adopt_stream(stream) })
}
