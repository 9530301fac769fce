//! What every call to MPI needs.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use ::mpi::ffi::{self, MPI_Datatype};

use crate::{Error, Result};

#[inline(always)]
pub(super) fn check(function: &str, code: c_int) -> Result<()> {
    #[cold]
    fn describe(function: &str, code: c_int) -> Error {
        let (mut text, mut length) = (vec![0u8; ffi::MPI_MAX_ERROR_STRING as usize], 0);
        // SAFETY: the buffer has the size that MPI asks for.
        unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut length) };
        Error::System(format!("{function} failed: {}", String::from_utf8_lossy(&text[..length as usize])))
    }
    if code == ffi::MPI_SUCCESS as c_int { Ok(()) } else { Err(describe(function, code)) }
}

/// The value that an MPI call writes through its last argument.
pub(super) fn output<T: Copy>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::zeroed();
    call(value.as_mut_ptr())?;
    // SAFETY: these are C integers, handles and statuses, for which zero is valid too.
    Ok(unsafe { value.assume_init() })
}

#[inline]
pub(super) fn byte() -> MPI_Datatype {
    // SAFETY: MPI's constants never change.
    unsafe { ffi::RSMPI_UINT8_T }
}
