//! Kernels from CUDA C++ source.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::sys::{CUfunction, CUmodule};
use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;

use super::Gpu;
use crate::Error;

fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error::Input("CUDA source and kernel names cannot hold a zero byte".into()))
}

/// # Safety
/// `program` must be compiled.
unsafe fn machine_code(program: sys::nvrtcProgram) -> Result<Vec<u8>, NvrtcError> {
    let mut size = 0;
    // SAFETY: the caller's promise.
    unsafe { sys::nvrtcGetCUBINSize(program, &mut size) }.result()?;
    let mut code = vec![0u8; size];
    // SAFETY: the buffer has the size that NVRTC asked for.
    unsafe { sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()) }.result().map(|()| code)
}

/// Compiles `source` with NVRTC to machine code for an architecture, such as 90 for `sm_90`. It needs no GPU.
///
/// # Errors
/// If NVRTC is missing, or with its log.
pub fn compile(source: &str, architecture: u32) -> Result<Vec<u8>, Error> {
    // SAFETY: loading the library runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        let advice = "add the lib64 folder of a CUDA toolkit to LD_LIBRARY_PATH";
        return Err(Error::Input(format!("the CUDA compiler NVRTC (libnvrtc.so) was not found; {advice}")));
    }
    let failed = |cause: NvrtcError| format!("NVRTC cannot compile the kernels for sm_{architecture}: {:?}", cause.0);
    let source = c_string(source)?;
    let program = result::create_program(&source, None).map_err(|cause| Error::Failed(failed(cause)))?;
    let options = [format!("--gpu-architecture=sm_{architecture}"), "--std=c++17".into(), "-lineinfo".into()];
    // SAFETY: the program lives until the last of these calls.
    let (code, log, ended) = unsafe {
        let code = result::compile_program(program, &options).and_then(|()| machine_code(program));
        (code, result::get_program_log(program).unwrap_or_default(), result::destroy_program(program))
    };
    let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default().to_string_lossy();
    code.and_then(|code| ended.map(|()| code)).map_err(|cause| Error::Input(format!("{}\n{log}", failed(cause))))
}

struct Loaded(Gpu, CUmodule);

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and each of its kernels held it.
        self.0.0.release(|| unsafe { call!(self.0.0, cuModuleUnload(self.1)) });
    }
}

/// Compiled source, loaded on a GPU.
pub struct Module(Rc<Loaded>);

/// A kernel, for [`CudaContext::launch`](super::CudaContext::launch). Clones are cheap.
#[derive(Clone)]
pub struct Kernel {
    pub(super) function: CUfunction,
    _module: Rc<Loaded>,
}

impl Gpu {
    /// Compiles `source` for this GPU, and loads it.
    ///
    /// # Errors
    /// As [`compile`], or if the driver refuses the code.
    pub fn module(&self, source: &str) -> Result<Module, Error> {
        let (code, mut module) = (compile(source, self.0.architecture)?, null_mut());
        // SAFETY: the image is NVRTC's, and the handle is written to a local.
        unsafe { call!(self.0, cuModuleLoadData(&mut module, code.as_ptr().cast())) }?;
        Ok(Module(Rc::new(Loaded(self.clone(), module))))
    }
}

impl Module {
    /// The `extern "C" __global__` function of this name.
    ///
    /// # Errors
    /// If there is none.
    pub fn kernel(&self, name: &str) -> Result<Kernel, Error> {
        let (Loaded(gpu, module), text, mut function) = (&*self.0, c_string(name)?, null_mut());
        // SAFETY: the module is loaded, and the handle is written to a local.
        let found = unsafe { call!(gpu.0, cuModuleGetFunction(&mut function, *module, text.as_ptr())) };
        found.map_err(|cause| Error::Input(format!("cannot find the kernel {name:?}: {cause}")))?;
        Ok(Kernel { function, _module: Rc::clone(&self.0) })
    }
}
