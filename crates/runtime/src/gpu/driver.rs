//! The one table of the driver's functions. Nothing else in Khumbu names a symbol of the driver.
//!
//! Results are plain integers, since a newer driver may return a code that no header of today has. No name ends in
//! `_ptsz`, so a null stream is always the legacy default stream.

use std::ffi::{c_char, c_int, c_uint, c_ulonglong, c_void};
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::Error;

/// The driver's own name. Plain `libcuda.so` is often the toolkit's stub, which serves only for linking.
const LIBRARY: &str = "libcuda.so.1";

/// What every function returns if it succeeds.
pub(crate) const SUCCESS: c_int = 0;
pub(crate) const INVALID_VALUE: c_int = 1;
pub(crate) const OUT_OF_MEMORY: c_int = 2;
/// What `cuInit` returns in the toolkit's stub.
pub(crate) const STUB_LIBRARY: c_int = 34;
/// What a query returns while work is still queued. It is no failure.
pub(crate) const NOT_READY: c_int = 600;

pub(crate) type CUdevice = c_int;
pub(crate) type CUdeviceptr = u64;

macro_rules! handles {
    ($($name:ident = $object:ident),* $(,)?) => {$(
        #[repr(C)]
        pub(crate) struct $object([u8; 0]);
        pub(crate) type $name = *mut $object;
    )*};
}

handles! {
    CUcontext = ContextObject,
    CUstream = StreamObject,
    CUevent = EventObject,
    CUmodule = ModuleObject,
    CUfunction = FunctionObject,
    CUgraph = GraphObject,
    CUgraphNode = NodeObject,
    CUgraphExec = ExecutableObject,
}

/// The legacy default stream, which CuPy, PyTorch and most C codes use.
pub(crate) const DEFAULT_STREAM: CUstream = std::ptr::null_mut();

/// A stream with this flag and the legacy default stream do not wait for each other.
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;

macro_rules! driver {
    (
        required { $($name:ident($($argument:ty),* $(,)?);)* }
        optional { $($extra:ident($($extra_argument:ty),* $(,)?);)* }
    ) => {
        #[expect(non_snake_case, reason = "the names are the driver's")]
        pub(crate) struct Driver {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
            $(#[allow(dead_code)] pub $extra: Option<unsafe extern "C" fn($($extra_argument),*) -> c_int>,)*
            _library: Library,
        }

        impl Driver {
            /// The error is the name of a required function that the library lacks.
            fn look_up(library: Library) -> Result<Self, &'static str> {
                Ok(Self {
                    // SAFETY: each type is that of cuda.h, and the table keeps the library loaded.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(|_| stringify!($name))?,)*
                    // SAFETY: as above.
                    $($extra: unsafe { library.get(stringify!($extra)) }.ok().map(|function| *function),)*
                    _library: library,
                })
            }
        }
    };
}

driver! {
    // All of these are in every driver from CUDA 11.0 on.
    required {
        cuInit(c_uint);
        cuGetErrorString(c_int, *mut *const c_char);

        cuDeviceGetCount(*mut c_int);
        cuDeviceGet(*mut CUdevice, c_int);
        cuDeviceGetName(*mut c_char, c_int, CUdevice);
        cuDeviceGetAttribute(*mut c_int, c_int, CUdevice);
        cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);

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

    // Khumbu stays right without any of these, though it may be slower or offer the search less.
    optional {
        cuDriverGetVersion(*mut c_int);
        cuStreamQuery(CUstream);
        cuStreamGetCtx(CUstream, *mut CUcontext);
        // From CUDA 12.0 on.
        cuCtxGetId(CUcontext, *mut c_ulonglong);
        cuLaunchHostFunc(CUstream, extern "C" fn(*mut c_void), *mut c_void);
        cuMemGetInfo_v2(*mut usize, *mut usize);
        cuPointerGetAttribute(*mut c_void, c_int, CUdeviceptr);
        cuModuleLoadDataEx(*mut CUmodule, *const c_void, c_uint, *mut c_int, *mut *mut c_void);

        // Capture and graphs, from CUDA 11.4 on.
        cuStreamBeginCapture_v2(CUstream, c_int);
        cuThreadExchangeStreamCaptureMode(*mut c_int);
        cuStreamEndCapture(CUstream, *mut CUgraph);
        cuStreamIsCapturing(CUstream, *mut c_int);
        cuStreamGetCaptureInfo_v2(CUstream, *mut c_int, *mut u64, *mut CUgraph, *mut *const CUgraphNode, *mut usize);
        cuEventRecordWithFlags(CUevent, CUstream, c_uint);
        cuGraphGetNodes(CUgraph, *mut CUgraphNode, *mut usize);
        cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, c_ulonglong);
        cuGraphUpload(CUgraphExec, CUstream);
        cuGraphLaunch(CUgraphExec, CUstream);
        cuGraphExecDestroy(CUgraphExec);
        cuGraphDestroy(CUgraph);
        // From CUDA 12.0 on. It writes a `CUgraphExecUpdateResultInfo`, which is three words.
        cuGraphExecUpdate_v2(CUgraphExec, CUgraph, *mut [usize; 3]);
    }
}

fn open_library() -> Result<Library, Error> {
    // SAFETY: loading the driver runs only its own initialisers.
    let opened = unsafe { Library::new(LIBRARY) };
    // A program that has itself loaded a driver under the plain name makes its own calls there, so Khumbu must too.
    // SAFETY: this loads nothing.
    let in_use = || unsafe { Library::open(Some("libcuda.so"), RTLD_LAZY | libc::RTLD_NOLOAD) };
    opened.or_else(|_| in_use()).map_err(|_| {
        let advice = "install it, load your cluster's CUDA module, or use the host device";
        Error::Input(format!("the CUDA driver ({LIBRARY}) was not found; {advice}"))
    })
}

impl Driver {
    /// The table, which is filled when it is first needed.
    pub fn get() -> Result<&'static Self, Error> {
        static TABLE: OnceLock<Driver> = OnceLock::new();
        if let Some(table) = TABLE.get() {
            return Ok(table);
        }
        let table = Self::look_up(open_library()?)
            .map_err(|name| Error::Input(format!("the CUDA driver has no {name}; it must be for CUDA 11 or later")))?;
        Ok(TABLE.get_or_init(|| table))
    }
}

/// A version of CUDA, as drivers and compilers have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    pub major: c_int,
    pub minor: c_int,
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
