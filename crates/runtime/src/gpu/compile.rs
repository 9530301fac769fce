//! Kernels from CUDA C++ source.

use std::ffi::CString;
use std::ptr::null_mut;
use std::rc::Rc;

use super::Gpu;
use super::driver::{CUfunction, CUmodule, SUCCESS};
use super::nvrtc::Nvrtc;
use crate::Error;

fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error::Input("CUDA source and kernel names cannot hold a zero byte".into()))
}

/// Compiles `source` with NVRTC to machine code for an architecture, such as 90 for `sm_90`. It needs no GPU.
///
/// # Errors
/// If there is no NVRTC for that architecture, or with its log.
pub fn compile(source: &str, architecture: u32) -> Result<Vec<u8>, Error> {
    Nvrtc::suiting(architecture, None)?.compile(&c_string(source)?, architecture)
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

/// A kernel, for [`CudaContext::launch`](crate::cuda::CudaContext::launch). Clones are cheap.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) function: CUfunction,
    _module: Rc<Loaded>,
}

impl Gpu {
    /// Compiles `source` for this GPU, with the newest NVRTC that suits it and its driver, and loads it.
    ///
    /// # Errors
    /// As [`compile`], or if the driver refuses the code.
    pub fn module(&self, source: &str) -> Result<Module, Error> {
        let nvrtc = Nvrtc::suiting(self.0.architecture, self.0.driver_version)?;
        let (code, mut module) = (nvrtc.compile(&c_string(source)?, self.0.architecture)?, null_mut());
        self.0.nvrtc_version.set(nvrtc.version);
        // SAFETY: the image is NVRTC's, and the handle is written to a local.
        unsafe { call!(self.0, cuModuleLoadData(&mut module, code.as_ptr().cast())) }?;
        Ok(Module(Rc::new(Loaded(self.clone(), module))))
    }

    /// Has the driver compile and load PTX, if it can.
    pub(crate) fn module_from_ptx(&self, ptx: &str) -> Option<Module> {
        let (load, text, mut module) = (self.0.driver.cuModuleLoadDataEx?, c_string(ptx).ok()?, null_mut());
        // SAFETY: the image is a C string, there are no options, and the handle is written to a local.
        let code = unsafe { load(&mut module, text.as_ptr().cast(), 0, null_mut(), null_mut()) };
        (code == SUCCESS).then(|| Module(Rc::new(Loaded(self.clone(), module))))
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
