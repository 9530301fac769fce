//! Where the caller's memory is.

use std::ffi::c_int;

use super::Gpu;
use super::driver::INVALID_VALUE;
use crate::Error;

const POINTER_MEMORY_TYPE: c_int = 2;
const POINTER_IS_MANAGED: c_int = 8;
const POINTER_DEVICE_ORDINAL: c_int = 9;
const MEMORY_TYPE_DEVICE: c_int = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// This GPU's own memory, or managed memory, which moves to whichever GPU uses it.
    Gpu,
    /// The memory of the GPU with this ordinal.
    OtherGpu(c_int),
    Pinned,
    /// Host memory that the driver does not know.
    Pageable,
}

impl Gpu {
    pub(crate) fn place(&self, address: *const u8) -> Result<Place, Error> {
        let ask = |attribute: c_int| {
            let (mut value, ask): (c_int, _) = (0, self.0.driver.cuPointerGetAttribute);
            // SAFETY: none of the attributes is larger than an integer.
            match ask.map(|ask| unsafe { ask((&raw mut value).cast(), attribute, address.addr() as u64) }) {
                None | Some(INVALID_VALUE) => Ok(None),
                Some(code) => self.0.check("cuPointerGetAttribute", code).map(|()| Some(value)),
            }
        };
        Ok(match ask(POINTER_MEMORY_TYPE)? {
            None => Place::Pageable,
            Some(MEMORY_TYPE_DEVICE) => match ask(POINTER_DEVICE_ORDINAL)? {
                Some(other) if other != self.ordinal() && ask(POINTER_IS_MANAGED)? == Some(0) => Place::OtherGpu(other),
                _ => Place::Gpu,
            },
            Some(_) => Place::Pinned,
        })
    }

    /// Refuses a buffer on another GPU. Libraries would run its kernels there, where no sync of a schedule reaches them.
    pub(crate) fn check_buffer(&self, name: &str, start: *const u8) -> Result<(), Error> {
        let Place::OtherGpu(other) = self.place(start)? else { return Ok(()) };
        Err(Error::Input(format!(
            "buffer {name:?} is on GPU {other}, but the program is on GPU {}; select the GPU first, as with \
             cudaSetDevice, and then make the arrays and the program",
            self.ordinal()
        )))
    }
}
