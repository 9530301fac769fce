//! Declaring loops and maps.

use std::ffi::{c_char, c_int, c_void};

use khumbu::Error;
use khumbu::graph::loops::Map;

use crate::boundary::{called, declaring, list, null, text};
use crate::khumbu_program;

/// The iterations that one call of a loop's body does: each index, in the order of `over`, runs from its
/// `from` up to but not including its `to`. A box is never empty. An index that the loop lacks runs from 0 to 1.
#[repr(C)]
pub struct khumbu_box {
    /// The first value of each index.
    pub from: [isize; 3],
    /// One past the last value of each.
    pub to: [isize; 3],
}

/// A loop's body, which is otherwise as a device op's `khumbu_callback`. On the host device its calls never overlap
/// each other. On a GPU, the kernels that it enqueues for two boxes, such as a core and a rim, can run side by side.
pub type khumbu_loop_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, stream: *mut c_void, iterations: *const khumbu_box) -> c_int>;

unsafe fn add_loop(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    inclusive: bool,
    callback: khumbu_loop_callback,
    user: *mut c_void,
) -> c_int {
    declaring(program, |session| {
        // SAFETY: the crate's contract.
        let (name, clauses) = unsafe { (text(name, "a loop's name")?, text(clauses, "a loop's clauses")?) };
        let (callback, user) = (callback.ok_or_else(|| null("the callback"))?, user.expose_provenance());
        let body: khumbu_front::LoopCallback = Box::new(move |stream, tile| {
            let iterations =
                khumbu_box { from: tile.from.map(|from| from as isize), to: tile.to.map(|to| to as isize) };
            // SAFETY: the crate's contract.
            called(|| unsafe { callback(std::ptr::with_exposed_provenance_mut(user), stream, &iterations) })
        });
        session.add_loop(name, clauses, inclusive, body).map(drop)
    })
}

/// Adds a loop: a device op whose body can do any box of its iterations, which are independent apart from what they
/// accumulate. Tuning may split it around messages, and run it tile by tile with its neighbours. Its regions say what
/// one iteration reaches: `over j in 1:513, i in 1:511; reads u[j-1:j+2, i-1:i+2]; writes v[j, i]; accumulates change`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_loop(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_loop_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { add_loop(program, name, clauses, false, callback, user) }
}

/// As `khumbu_loop`, but `over` gives the last value of each index. A box still ends one past that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_fortran_loop(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_loop_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { add_loop(program, name, clauses, true, callback, user) }
}

/// `pointer` must point to `count` signed integers of `size` bytes each.
unsafe fn integers(pointer: *const c_void, count: usize, size: usize, what: &str) -> Result<Vec<i64>, Error> {
    match size {
        // SAFETY: the caller's promise.
        4 => Ok(unsafe { list(pointer.cast::<i32>(), count, what) }?.iter().map(|&entry| entry.into()).collect()),
        // SAFETY: the caller's promise.
        8 => Ok(unsafe { list(pointer.cast::<i64>(), count, what) }?.to_vec()),
        _ => Err(Error::Input(format!("a map's integers have {size} bytes, but must have 4 or 8"))),
    }
}

/// Adds a map, for regions such as `p[columns(i)]`, as compressed rows: iteration `first + r` touches the elements that
/// `indices` lists from `offsets[r]` up to `offsets[r + 1]`. There are `rows + 1` offsets; if that pointer is null, the
/// indices are a table with rows of one length. There are `count` indices. Both lists hold integers of `size` bytes, and are copied.
/// Rows and offsets count from `first`, which is 0, or 1 in Fortran.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_map(
    program: Option<&khumbu_program>,
    name: *const c_char,
    rows: usize,
    offsets: *const c_void,
    count: usize,
    indices: *const c_void,
    size: usize,
    first: c_int,
) -> c_int {
    declaring(program, |session| {
        // SAFETY: the crate's contract.
        let (name, indices) = unsafe { (text(name, "a map's name")?, integers(indices, count, size, "its indices")?) };
        let offsets = match count.checked_div(rows) {
            // SAFETY: the crate's contract.
            _ if !offsets.is_null() => Some(unsafe { integers(offsets, rows.saturating_add(1), size, "its offsets") }?),
            Some(width) if width * rows == count => {
                Some((0..=rows).map(|row| (row * width) as i64 + i64::from(first)).collect())
            }
            Some(_) => {
                return Err(Error::Input(format!(
                    "map {name:?} has {count} indices, which do not make {rows} rows of one length; give it offsets"
                )));
            }
            None => None,
        };
        session.add_map(Map::new(name, offsets.as_deref(), indices, first.into()))
    })
}
