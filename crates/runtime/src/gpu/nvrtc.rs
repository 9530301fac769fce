//! NVRTC, the compiler of CUDA C++ that comes as a library, and choosing one that suits the driver and the GPU.
//!
//! Machine code loads on a driver of the compiler's major version or a later one. And each major version drops old
//! GPUs: 13 compiles for nothing before `sm_75`. So the newest that meets both is taken.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use libloading::os::unix::Library;

use super::driver::{SUCCESS, Version};
use crate::{Error, lock};

/// The newest major version to look for by name, unless the driver's is newer.
const NEWEST_MAJOR: c_int = 13;
/// From this version on, the library is named for its major version alone.
const FIRST_PLAIN_MAJOR: c_int = 12;
/// The names of CUDA 11's, of which 11.1 was the first to give machine code, and that of a toolkit's own link.
const OTHER_NAMES: [&str; 3] = ["libnvrtc.so.11.2", "libnvrtc.so.11.1", "libnvrtc.so"];

type Program = *mut c_void;
type Names = *const *const c_char;

/// One result of a compilation: a function that gives its size, and one that copies it.
struct Output {
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    copy: unsafe extern "C" fn(Program, *mut u8) -> c_int,
}

impl Output {
    /// The error is NVRTC's code.
    ///
    /// # Safety
    /// `program` must be alive.
    unsafe fn of(&self, program: Program) -> Result<Vec<u8>, c_int> {
        let mut size = 0;
        // SAFETY: the caller's promise.
        succeeded(unsafe { (self.size)(program, &mut size) })?;
        let mut bytes = vec![0; size];
        // SAFETY: the buffer has the size that NVRTC asked for.
        succeeded(unsafe { (self.copy)(program, bytes.as_mut_ptr()) }).map(|()| bytes)
    }
}

fn succeeded(code: c_int) -> Result<(), c_int> {
    if code == SUCCESS { Ok(()) } else { Err(code) }
}

pub(crate) struct Nvrtc {
    pub version: Option<Version>,
    /// What it compiles for, if it says.
    architectures: Option<Vec<c_int>>,
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Names, Names) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Names) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    machine_code: Output,
    log: Output,
    _library: Library,
}

/// # Safety
/// `F` must be the function's type, and the library must stay loaded while it is used.
unsafe fn function<F: Copy>(library: &Library, name: &str) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe { library.get::<F>(name) }.ok().map(|function| *function)
}

fn version(library: &Library) -> Option<Version> {
    // SAFETY: the type is that of nvrtc.h.
    let ask: extern "C" fn(&mut c_int, &mut c_int) -> c_int = unsafe { function(library, "nvrtcVersion") }?;
    let (mut major, mut minor) = (0, 0);
    succeeded(ask(&mut major, &mut minor)).ok().map(|()| Version { major, minor })
}

fn architectures(library: &Library) -> Option<Vec<c_int>> {
    type Ask = unsafe extern "C" fn(*mut c_int) -> c_int;
    let mut count = 0;
    // SAFETY: the type is that of nvrtc.h, and it writes one integer.
    succeeded(unsafe { function::<Ask>(library, "nvrtcGetNumSupportedArchs")?(&mut count) }).ok()?;
    let mut all = vec![0; usize::try_from(count).ok()?];
    // SAFETY: likewise, and it writes as many as it has just said.
    succeeded(unsafe { function::<Ask>(library, "nvrtcGetSupportedArchs")?(all.as_mut_ptr()) }).ok().map(|()| all)
}

impl Nvrtc {
    fn load(name: &str) -> Option<Self> {
        // SAFETY: loading NVRTC runs only its own initialisers.
        let library = unsafe { Library::new(name) }.ok()?;
        // SAFETY: the types are those of nvrtc.h, and the library is kept beside them.
        let output =
            |size, copy| unsafe { Some(Output { size: function(&library, size)?, copy: function(&library, copy)? }) };
        let (machine_code, log) =
            (output("nvrtcGetCUBINSize", "nvrtcGetCUBIN")?, output("nvrtcGetProgramLogSize", "nvrtcGetProgramLog")?);
        // SAFETY: as above.
        let (create, compile, destroy) = unsafe {
            (
                function(&library, "nvrtcCreateProgram")?,
                function(&library, "nvrtcCompileProgram")?,
                function(&library, "nvrtcDestroyProgram")?,
            )
        };
        let (version, architectures) = (version(&library), architectures(&library));
        Some(Self { version, architectures, create, compile, destroy, machine_code, log, _library: library })
    }

    /// Each library is loaded once, and stays.
    fn named(name: &str) -> Option<&'static Self> {
        static LOADED: Mutex<BTreeMap<String, Option<&'static Nvrtc>>> = Mutex::new(BTreeMap::new());
        *lock(&LOADED).entry(name.into()).or_insert_with(|| Some(Box::leak(Box::new(Self::load(name)?))))
    }

    /// The newest that compiles for `architecture`, and whose code a driver of this version can load.
    pub fn suiting(architecture: u32, driver: Option<Version>) -> Result<&'static Self, Error> {
        let newest = driver.map_or(NEWEST_MAJOR, |driver| driver.major.max(NEWEST_MAJOR));
        let names = (FIRST_PLAIN_MAJOR..=newest).rev().map(|major| format!("libnvrtc.so.{major}"));
        let mut refusals = Vec::new();
        for name in names.chain(OTHER_NAMES.map(String::from)) {
            let Some(nvrtc) = Self::named(&name) else { continue };
            match nvrtc.flaw(architecture, driver) {
                Some(flaw) => refusals.push(format!("{name} {flaw}")),
                None => return Ok(nvrtc),
            }
        }
        let problem = match refusals.is_empty() {
            true => "the CUDA compiler NVRTC (libnvrtc.so) was not found".into(),
            false => format!("no CUDA compiler NVRTC suits this GPU and its driver: {}", refusals.join(", and ")),
        };
        let toolkit =
            driver.map_or("a CUDA toolkit".into(), |driver| format!("a toolkit of CUDA {} or older", driver.major));
        Err(Error::Input(format!("{problem}; add the lib64 folder of {toolkit} to LD_LIBRARY_PATH")))
    }

    fn flaw(&self, architecture: u32, driver: Option<Version>) -> Option<String> {
        if let Some((own, driver)) = self.version.zip(driver).filter(|(own, driver)| own.major > driver.major) {
            return Some(format!("is of CUDA {own}, which is too new for a driver of CUDA {driver}"));
        }
        let is_unknown = !self.architectures.as_ref()?.contains(&(architecture as c_int));
        is_unknown.then(|| format!("cannot compile for sm_{architecture}"))
    }

    /// Machine code for `architecture`.
    pub fn compile(&self, source: &CStr, architecture: u32) -> Result<Vec<u8>, Error> {
        let failed =
            |code: c_int| format!("NVRTC cannot compile the kernels for sm_{architecture} (NVRTC error {code})");
        let mut program = null_mut();
        // SAFETY: the source is a C string, and the handle is written to a local.
        let created = unsafe { (self.create)(&mut program, source.as_ptr(), null(), 0, null(), null()) };
        succeeded(created).map_err(|code| Error::Failed(failed(code)))?;

        let target = CString::new(format!("--gpu-architecture=sm_{architecture}")).expect("it has no zero byte");
        let options = [&*target, c"--std=c++17", c"-lineinfo"].map(CStr::as_ptr);
        // SAFETY: the program lives until the last of these calls, and the options are C strings.
        let (code, log, destroyed) = unsafe {
            let compiled = succeeded((self.compile)(program, options.len() as c_int, options.as_ptr()));
            let code = compiled.and_then(|()| self.machine_code.of(program));
            (code, self.log.of(program).unwrap_or_default(), succeeded((self.destroy)(&mut program)))
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        destroyed.and(code).map_err(|code| Error::Input(format!("{}\n{log}", failed(code))))
    }
}
