//! Steps that run ahead, and buffers that are swapped after each step.

use std::ffi::{c_char, c_int, c_longlong, c_void};

use khumbu::Program;
use khumbu_front::Session;

use crate::boundary::{declaring, status, stepping, text, with};
use crate::khumbu_program;

/// Lets `khumbu_launch` issue a step while those before it still run, and has the steps tuned for that. Whatever the
/// callbacks share must then be in a buffer, or be ordered by "after". All ranks must declare it.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_run_ahead(program: Option<&khumbu_program>) -> c_int {
    declaring(program, |session| session.hook(Program::run_ahead))
}

/// As `khumbu_run_ahead`, and on the host device up to `steps` launched steps may also be held back, so that their loops
/// run together, tile by tile. A tuning decides how many. All other ops still run once in each step, and in order.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_run_ahead_by(program: Option<&khumbu_program>, steps: usize) -> c_int {
    declaring(program, |session| session.hook(|program| program.run_ahead_by(steps)))
}

/// In a callback, on its own thread: how many steps were run or launched before the callback's own. Elsewhere it is -1.
/// It stands still during `khumbu_tune` and `khumbu_check`.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_step_number() -> c_longlong {
    khumbu_front::step_number().map_or(-1, u64::cast_signed)
}

/// Makes two buffers of one shape exchange their memory after each step, the original one too. Callbacks must then
/// get that memory from `khumbu_address`. Several swaps take place in the order of their declaration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_swap_each_step(
    program: Option<&khumbu_program>,
    a: *const c_char,
    b: *const c_char,
) -> c_int {
    // SAFETY: the crate's contract.
    declaring(program, |session| unsafe {
        session.swap_each_step(text(a, "a buffer's name")?, text(b, "a buffer's name")?)
    })
}

/// An empty buffer may have no memory, but null stands for an error.
fn not_null(address: *mut c_void) -> *mut c_void {
    if address.is_null() { std::ptr::dangling_mut::<u128>().cast() } else { address }
}

/// The memory that a buffer has now, or null after an error. In a callback, that is in the callback's own step: ask on
/// its own thread, before any parallel region. Elsewhere it is an error if steps have been launched and not finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_address(program: Option<&khumbu_program>, buffer: *const c_char) -> *mut c_void {
    let mut address = std::ptr::null_mut();
    let mut name = None;
    status(|| {
        // SAFETY: the crate's contract.
        let buffer = unsafe { text(buffer, "a buffer's name") }?;
        match khumbu_front::address(buffer) {
            Some(found) => address = not_null(found?),
            None => name = Some(buffer),
        }
        Ok(())
    });
    if let Some(name) = name {
        with(program, |session| session.address(name).map(|found| address = not_null(found)));
    }
    address
}

/// Collective: issues one step of a program that runs ahead, and returns without waiting for it. Some of its ops may
/// run only during the next call, and an op's failure may be returned only then. Leave the buffers alone until
/// `khumbu_finish`.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_launch(program: Option<&khumbu_program>) -> c_int {
    stepping(program, Session::launch)
}

/// Collective: returns once all steps that were launched are done.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_finish(program: Option<&khumbu_program>) -> c_int {
    stepping(program, Session::finish)
}
