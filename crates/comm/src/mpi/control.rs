//! The library's control variables, through MPI's tool interface.

use std::ffi::{CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use ::mpi::ffi::{self, MPI_Comm};

use super::calls::{byte, output};
use crate::Result;

/// Starts the tool interface, and has it end with MPI. Open MPI does not close its components while the
/// interface is open, and its monitoring, for one, would then write nothing.
fn start() -> Result<()> {
    type Untyped = *mut c_void;
    extern "C" fn end(_: MPI_Comm, _: c_int, _: Untyped, _: Untyped) -> c_int {
        // SAFETY: the interface was started before this could be called.
        unsafe { ffi::MPI_T_finalize() }
    }
    unsafe extern "C" fn never_copy(
        _: MPI_Comm,
        _: c_int,
        _: Untyped,
        _: Untyped,
        _: Untyped,
        copy: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes the place for the answer.
        unsafe { copy.write(0) };
        ffi::MPI_SUCCESS as c_int
    }
    // SAFETY: the interface may start at any time.
    output(|provided| unsafe { call!(MPI_T_init_thread(ffi::RSMPI_THREAD_FUNNELED, provided)) })?;
    // SAFETY: both functions are of the types that MPI asks for.
    let key = output(|key| unsafe { call!(MPI_Comm_create_keyval(Some(never_copy), Some(end), key, null_mut())) })?;
    // SAFETY: the key was just made. `MPI_Finalize` begins by deleting this communicator's attributes.
    unsafe { call!(MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, null_mut())) }
}

/// The index of the variable of this name, if there is one and its values have the size of an `i32`.
fn find(name: &str) -> Option<c_int> {
    static STARTED: OnceLock<bool> = OnceLock::new();
    let name = CString::new(name).ok().filter(|_| *STARTED.get_or_init(|| start().is_ok()))?;
    // SAFETY: the name is a C string.
    let index = output(|index| unsafe { call!(MPI_T_cvar_get_index(name.as_ptr(), index)) }).ok()?;
    let (mut kind, text, number) = (byte(), null_mut(), null_mut());
    // SAFETY: null is allowed for each result that is not wanted.
    let described = unsafe {
        call!(MPI_T_cvar_get_info(index, text, number, number, &mut kind, null_mut(), text, number, number, number))
    };
    described.ok()?;
    // SAFETY: MPI has just named the type.
    let size = output(|size| unsafe { call!(MPI_Type_size(kind, size)) }).ok()?;
    (size as usize == size_of::<i32>()).then_some(index)
}

/// Reads an integer variable, and then sets it if `new` is given. `None` if either cannot be done.
pub(super) fn control(name: &str, new: Option<i32>) -> Option<i32> {
    let (index, mut count) = (find(name)?, 0);
    // SAFETY: the index is valid, and for a variable that needs an object the call fails.
    let mut handle =
        output(|handle| unsafe { call!(MPI_T_cvar_handle_alloc(index, null_mut(), handle, &mut count)) }).ok()?;
    let exchange = || {
        if count != 1 {
            return None;
        }
        // SAFETY: the variable holds one value, of the size of ours.
        let before = output(|value: *mut i32| unsafe { call!(MPI_T_cvar_read(handle, value.cast())) }).ok()?;
        if let Some(new) = new {
            // SAFETY: likewise.
            unsafe { call!(MPI_T_cvar_write(handle, (&raw const new).cast())) }.ok()?;
        }
        Some(before)
    };
    let before = exchange();
    // SAFETY: the handle is ours.
    unsafe { ffi::MPI_T_cvar_handle_free(&mut handle) };
    before
}
