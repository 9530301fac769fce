//! What the benchmark suites share: interleaved timing, and peers written in C.

pub use khumbu_testkit::timing::*;

/// A function of the shared library that the suite's script built, and named in `KHUMBU_PEER`.
///
/// # Safety
/// `F` must be the function's type.
pub unsafe fn peer<F: Copy>(name: &str) -> F {
    use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
    let path = std::env::var_os("KHUMBU_PEER").expect("run this through scripts/bench");
    // SAFETY: the library is ours, and is never unloaded.
    let library =
        Box::leak(Box::new(unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) }.expect("the peer was built")));
    // SAFETY: the caller's promise.
    *unsafe { library.get::<F>(name.as_bytes()) }.expect("the peer has the function")
}
