//! What the tracer needs of the C library, on 64-bit Linux.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;

pub const RTLD_DEFAULT: isize = 0;
pub const RTLD_NEXT: isize = -1;
pub const CLOCK_MONOTONIC: c_int = 1;
const CLOCK_THREAD_CPUTIME_ID: c_int = 3;

#[repr(C)]
struct Object {
    bias: usize,
    path: *const c_char,
    segments: *const Segment,
    count: u16,
}

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical: usize,
    in_file: usize,
    in_memory: usize,
    alignment: usize,
}

/// What a signal does. The default is to take the default action.
#[derive(Default)]
#[repr(C)]
pub struct Action {
    pub handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

impl Action {
    pub fn new(handler: usize) -> Self {
        Self { handler, ..Self::default() }
    }
}

unsafe extern "C" {
    pub fn sigaction(signal: c_int, new: Option<&Action>, old: Option<&mut Action>) -> c_int;
    pub safe fn raise(signal: c_int) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    safe fn getrlimit(resource: c_int, limits: &mut [usize; 2]) -> c_int;

    pub safe fn sched_getcpu() -> c_int;
    pub fn mmap(at: usize, bytes: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> isize;
    pub fn munmap(at: isize, bytes: usize) -> c_int;
    fn dlsym(library: isize, name: *const c_char) -> usize;
    fn dlopen(path: *const c_char, flags: c_int) -> isize;
    fn dl_iterate_phdr(each: extern "C" fn(&Object, usize, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    fn fflush(stream: *mut c_void) -> c_int;
    static stdout: *mut c_void;
}

fn nanoseconds(clock: c_int) -> i64 {
    let mut time = [0; 2];
    clock_gettime(clock, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

/// The monotonic clock, in nanoseconds.
pub fn now() -> i64 {
    nanoseconds(CLOCK_MONOTONIC)
}

/// For how many nanoseconds this thread has had a core.
pub fn thread_time() -> i64 {
    nanoseconds(CLOCK_THREAD_CPUTIME_ID)
}

/// Writing past this would kill the program.
pub fn largest_file() -> usize {
    const RLIMIT_FSIZE: c_int = 1;
    let mut limits = [usize::MAX; 2];
    getrlimit(RLIMIT_FSIZE, &mut limits);
    limits[0]
}

pub fn flush_stdout() {
    // SAFETY: the C library's own stream stays valid, even after it is closed.
    unsafe { fflush(stdout) };
}

/// A loaded file of code.
#[derive(PartialEq)]
pub struct Module {
    pub code: Range<usize>,
    /// An address in memory, less the same address in the file.
    pub bias: usize,
    /// Empty for the program itself.
    pub path: CString,
}

pub fn modules() -> Vec<Module> {
    extern "C" fn add(object: &Object, _: usize, modules: *mut c_void) -> c_int {
        const PT_LOAD: u32 = 1;
        const PF_X: u32 = 1;
        // SAFETY: the loader describes a loaded object, and `modules` is the vector below.
        let (segments, path, modules) = unsafe {
            let segments = std::slice::from_raw_parts(object.segments, object.count.into());
            (segments, CStr::from_ptr(object.path), &mut *modules.cast::<Vec<Module>>())
        };
        for segment in segments.iter().filter(|segment| segment.kind == PT_LOAD && segment.flags & PF_X != 0) {
            let start = object.bias.wrapping_add(segment.address);
            modules.push(Module { code: start..start + segment.in_memory, bias: object.bias, path: path.into() });
        }
        0
    }
    let mut modules = Vec::new();
    // SAFETY: `add` takes the pointer for what it is.
    unsafe { dl_iterate_phdr(add, (&raw mut modules).cast()) };
    modules
}

/// A symbol's address in `scope`, or else in a library that was loaded privately, as Python loads MPI.
pub fn symbol(scope: isize, name: &str) -> Option<usize> {
    const LAZY_IF_LOADED: c_int = 0x1 | 0x4;
    let name = CString::new(name).ok()?;
    // SAFETY: the name is a C string, and the library a handle of the loader's.
    let find = |library| Some(unsafe { dlsym(library, name.as_ptr()) }).filter(|&address| address != 0);
    find(scope).or_else(|| {
        let modules = modules();
        let own = &modules.iter().find(|module| module.is_tracer())?.code;
        // SAFETY: the path is a C string, and with these flags nothing is loaded.
        let libraries = modules.iter().map(|module| unsafe { dlopen(module.path.as_ptr(), LAZY_IF_LOADED) });
        libraries.filter(|&library| library != 0).filter_map(find).find(|address| !own.contains(address))
    })
}

impl Module {
    pub fn is_tracer(&self) -> bool {
        self.code.contains(&(modules as *const () as usize))
    }
}

/// Stirs `word` into `hash`. Ranks get the same result from the same words.
pub fn mix(hash: u64, word: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = u128::from(hash.rotate_left(23) ^ word ^ GOLDEN_RATIO) * u128::from(GOLDEN_RATIO);
    product as u64 ^ (product >> 64) as u64
}

/// A map whose keys are a few words. The standard hash would double the cost of a call.
pub type Map<K, V> = HashMap<K, V, BuildHasherDefault<Mixer>>;

#[derive(Default)]
pub struct Mixer(u64);

impl Hasher for Mixer {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn write_usize(&mut self, word: usize) {
        self.0 = mix(self.0, word as u64);
    }
}
