//! The one table of the driver's functions. Nothing else in Khumbu names a symbol of the driver.
//!
//! Results are plain integers, since a newer driver may return a code that no header of today has.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUdeviceptr, CUevent, CUfunction, CUmodule, CUstream};

use crate::Error;

/// What every function returns if it succeeds.
pub(super) const SUCCESS: c_int = 0;

macro_rules! driver {
    ($($name:ident($($argument:ty),* $(,)?);)*) => {
        #[expect(non_snake_case, reason = "the names are the driver's")]
        pub(super) struct Driver {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl Driver {
            /// The error is the name of a function that the library lacks.
            ///
            /// # Safety
            /// The driver's library must be present.
            unsafe fn look_up() -> Result<Self, &'static str> {
                // SAFETY: the caller's promise. The library stays loaded, and each type is that of cuda.h.
                unsafe { Ok(Self { $($name: *sys::culib().get(stringify!($name)).map_err(|_| stringify!($name))?,)* }) }
            }
        }
    };
}

// All of these are in every driver from CUDA 11.0 on.
driver! {
    cuInit(c_uint);
    cuGetErrorString(c_int, *mut *const c_char);

    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetAttribute(*mut c_int, sys::CUdevice_attribute, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);

    cuCtxGetCurrent(*mut CUcontext);
    cuCtxSetCurrent(CUcontext);
    cuCtxGetDevice(*mut CUdevice);
    cuCtxGetStreamPriorityRange(*mut c_int, *mut c_int);
    cuCtxSynchronize();

    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);

    cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int);
    cuStreamGetPriority(CUstream, *mut c_int);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuStreamSynchronize(CUstream);
    cuStreamDestroy_v2(CUstream);

    cuEventCreate(*mut CUevent, c_uint);
    cuEventRecord(CUevent, CUstream);
    cuEventSynchronize(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuEventDestroy_v2(CUevent);

    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleUnload(CUmodule);
    cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream, *mut *mut c_void, *mut *mut c_void,
    );
}

impl Driver {
    /// The table, which is filled when it is first needed.
    pub fn get() -> Result<&'static Self, Error> {
        static TABLE: OnceLock<Result<Driver, &str>> = OnceLock::new();
        // SAFETY: loading the driver runs only its own initialisers.
        if TABLE.get().is_none() && !unsafe { sys::is_culib_present() } {
            let advice = "install it, load your cluster's CUDA module, or use the host device";
            return Err(Error::Input(format!("the CUDA driver (libcuda.so.1) was not found; {advice}")));
        }
        // SAFETY: the library is present.
        let table = TABLE.get_or_init(|| unsafe { Self::look_up() });
        table
            .as_ref()
            .map_err(|name| Error::Input(format!("the CUDA driver has no {name}; it must be for CUDA 11 or later")))
    }
}
