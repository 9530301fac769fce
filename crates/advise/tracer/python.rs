//! Finds the line of Python that called MPI through mpi4py, whose own code is the same for every line.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use crate::mpi::Entry;
use crate::system::{RTLD_DEFAULT, symbol};

/// A line of a function. `code` is the address of its code object.
#[derive(Clone, Copy)]
pub struct Line {
    pub code: usize,
    pub number: usize,
}

/// The functions of Python's stable C API that this needs.
struct Api {
    is_initialized: Entry,
    lock: Entry,
    unlock: Entry,
    frame: Entry,
    line: Entry,
    code: Entry,
    attribute: Entry,
    utf8: Entry,
    release: Entry,
    clear_error: Entry,
}

impl Api {
    fn find() -> Option<Self> {
        let find = |name| symbol(RTLD_DEFAULT, name).map(Entry::at);
        Some(Self {
            is_initialized: find("Py_IsInitialized")?,
            lock: find("PyGILState_Ensure")?,
            unlock: find("PyGILState_Release")?,
            frame: find("PyEval_GetFrame")?,
            line: find("PyFrame_GetLineNumber")?,
            code: find("PyFrame_GetCode")?,
            attribute: find("PyObject_GetAttrString")?,
            utf8: find("PyUnicode_AsUTF8AndSize")?,
            release: find("Py_DecRef")?,
            clear_error: find("PyErr_Clear")?,
        })
    }
}

/// Runs `read` with the interpreter locked. The tracer's own lock must not be held, or two threads could deadlock.
fn locked<T>(read: impl FnOnce(&Api) -> Option<T>) -> Option<T> {
    static API: OnceLock<Option<Api>> = OnceLock::new();
    let api = API.get_or_init(Api::find).as_ref()?;
    // SAFETY: any thread may lock a running interpreter, and the state goes back to the call that unlocks it.
    unsafe {
        let state = (api.is_initialized.call(&[]) != 0).then(|| api.lock.call(&[]))?;
        let result = read(api);
        api.unlock.call(&[state as usize]);
        result
    }
}

/// The line that this thread is running.
pub fn line() -> Option<Line> {
    // SAFETY: the interpreter is locked, and the frame keeps its code alive.
    locked(|api| unsafe {
        let frame = Some(api.frame.call_for_word(&[])).filter(|&frame| frame != 0)?;
        let code = api.code.call_for_word(&[frame]);
        api.release.call(&[code]);
        Some(Line { code, number: api.line.call(&[frame]) as usize })
    })
}

/// `FUNCTION FILE:NUMBER`.
///
/// # Safety
/// This thread must still be running that line.
pub unsafe fn describe(line: Line) -> Option<String> {
    locked(|api| {
        // SAFETY: the interpreter is locked, and the code is alive. The text is copied before its owner is released.
        let read = |name: &CStr| unsafe {
            let owner = api.attribute.call_for_word(&[line.code, name.as_ptr() as usize]);
            let text = if owner == 0 { 0 } else { api.utf8.call_for_word(&[owner, 0]) };
            let text = (text != 0).then(|| CStr::from_ptr(text as *const c_char).to_string_lossy().replace('\n', " "));
            api.release.call(&[owner]);
            if text.is_none() {
                api.clear_error.call(&[]);
            }
            text
        };
        let (function, path) = (read(c"co_name")?, read(c"co_filename")?);
        Some(format!("{} {}:{}", function.replace(' ', "_"), path.rsplit('/').next()?, line.number))
    })
}
