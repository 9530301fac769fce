//! What crosses the boundary: handles, strings, callbacks and errors.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::ThreadId;

use khumbu::Error;
use khumbu_front::{DefaultFloats, Session};

/// The call succeeded.
pub const KHUMBU_OK: c_int = 0;
/// Something failed while running, or a check found mistakes.
pub const KHUMBU_FAILED: c_int = 1;
/// A declaration, a file, an option or an argument is wrong.
pub const KHUMBU_BAD_INPUT: c_int = 2;

/// One step of an application.
pub struct khumbu_program {
    pub(crate) session: RefCell<Session>,
    pub(crate) verdict: RefCell<CString>,
    pub(crate) thread: ThreadId,
    /// The only field that other threads and signal handlers touch.
    pub(crate) stop: Arc<AtomicBool>,
}

/// An op's code, which returns 0 on success. `tag` is its channel's, or -1.
///
/// Under CUDA, a device op must only enqueue on `stream`, a `cudaStream_t`. On the host device it
/// does its work at once, and only after `khumbu_allow_threads` on another thread than the caller's.
pub type khumbu_callback = Option<unsafe extern "C" fn(user: *mut c_void, stream: *mut c_void, tag: c_int) -> c_int>;

thread_local! {
    static ERROR: RefCell<CString> = RefCell::default();
    /// What the callback that is running gave to `khumbu_fail`.
    static CAUSE: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The cause of this thread's latest error. It is good until the next one.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_error() -> *const c_char {
    ERROR.with_borrow(|error| error.as_ptr())
}

/// Gives the cause of a failure, in a callback: `return khumbu_fail("the mesh is tangled");`
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_fail(cause: *const c_char) -> c_int {
    // SAFETY: it is a C string.
    CAUSE.set((!cause.is_null()).then(|| unsafe { CStr::from_ptr(cause) }.to_string_lossy().into_owned()));
    KHUMBU_FAILED
}

/// How many threads the calling op may use, as in `#pragma omp parallel for num_threads(khumbu_threads())`.
/// Device ops on streams that run side by side share the rank's threads. Any other caller gets them all.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_threads() -> c_int {
    c_int::try_from(khumbu_front::threads()).unwrap_or(c_int::MAX)
}

/// The index of the calling device op's stream, from 0, on either device. Ops with the same index never run at the same
/// time, so it can pick scratch memory or a library's handle. Any other caller gets 0.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_stream_index() -> c_int {
    khumbu_front::stream_index() as c_int
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Runs Khumbu's own code, where the caller's floating-point traps must not fire.
pub(crate) fn status(work: impl FnOnce() -> Result<(), Error>) -> c_int {
    let _floats = DefaultFloats::enter();
    caught(work)
}

/// Turns an outcome or a panic into a status.
fn caught(work: impl FnOnce() -> Result<(), Error>) -> c_int {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Failed(format!("Khumbu panicked: {}", cause.unwrap_or_default())))
    });
    let Err(error) = outcome else { return KHUMBU_OK };
    ERROR.set(c_string(&error.to_string()));
    if matches!(error, Error::Input(_)) { KHUMBU_BAD_INPUT } else { KHUMBU_FAILED }
}

pub(crate) fn null(what: &str) -> Error {
    Error::Input(format!("{what} is a null pointer"))
}

/// Runs `work` on a program that is not in use.
#[inline]
pub(crate) fn with(program: Option<&khumbu_program>, work: impl FnOnce(&mut Session) -> Result<(), Error>) -> c_int {
    let _floats = DefaultFloats::enter();
    stepping(program, work)
}

/// As `with`, but in the caller's floating-point mode, so that a step need not switch back to that for each op.
#[inline]
pub(crate) fn stepping(
    program: Option<&khumbu_program>,
    work: impl FnOnce(&mut Session) -> Result<(), Error>,
) -> c_int {
    caught(|| {
        let program = program.ok_or_else(|| null("the program"))?;
        let session = (program.thread == std::thread::current().id()).then(|| program.session.try_borrow_mut().ok());
        let refusal =
            || Error::Input("a program cannot be called from its own ops, or from another thread than made it".into());
        work(&mut *session.flatten().ok_or_else(refusal)?)
    })
}

/// As `with`, for a declaration: after an error, the program never runs.
pub(crate) fn declaring(
    program: Option<&khumbu_program>,
    work: impl FnOnce(&mut Session) -> Result<(), Error>,
) -> c_int {
    with(program, |session| work(session).inspect_err(|error| session.spoil(error)))
}

/// `pointer` must be null or a C string that outlives the call.
pub(crate) unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str, Error> {
    // SAFETY: the caller's promise.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }).ok_or_else(|| null(what))?;
    text.to_str().map_err(|_| Error::Input(format!("{what}, {text:?}, is not UTF-8")))
}

/// `pointer` must be null or point to `count` elements that outlive the call.
pub(crate) unsafe fn list<'a, T>(pointer: *const T, count: usize, what: &str) -> Result<&'a [T], Error> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(what)),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

/// `callback` must be good to call with `user` while the program lives.
pub(crate) unsafe fn closure(callback: khumbu_callback, user: *mut c_void) -> Option<khumbu_front::Callback> {
    let (callback, user) = (callback?, user.expose_provenance());
    Some(Arc::new(move |stream, tag| {
        // SAFETY: the caller's promise. The header says which threads call it.
        called(|| unsafe { callback(std::ptr::with_exposed_provenance_mut(user), stream, tag) })
    }))
}

/// Makes a call of the user's, and turns its status into the cause that it gave to `khumbu_fail`.
#[inline]
pub(crate) fn called(call: impl FnOnce() -> c_int) -> Result<(), String> {
    CAUSE.set(None);
    match call() {
        0 => Ok(()),
        code => Err(CAUSE.take().unwrap_or_else(|| format!("its callback returned {code}"))),
    }
}
