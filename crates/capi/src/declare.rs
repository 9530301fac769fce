//! Making a program, and declaring its buffers and ops.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_longlong, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use khumbu::Error;
use khumbu::graph::Kind;
use khumbu_front::{Array, Callback, Coordinator, Element, Number, Session};

use crate::boundary::{closure, declaring, list, null, status, text, with};
use crate::ranks::Ranks;
use crate::{KHUMBU_OK, khumbu_callback, khumbu_program, khumbu_ranks};

/// The device that runs ops on the CPU.
pub const KHUMBU_HOST: c_int = 0;
/// The GPU of the calling thread's CUDA context; call `cudaSetDevice` first.
pub const KHUMBU_CUDA: c_int = 1;

/// The type of a buffer of `double`. Floats are compared within a tolerance.
pub const KHUMBU_DOUBLE: c_int = -1;
/// The type of a buffer of `float`.
pub const KHUMBU_FLOAT: c_int = -2;
/// The type of a buffer of pairs of `double`.
pub const KHUMBU_COMPLEX_DOUBLE: c_int = -3;
/// The type of a buffer of pairs of `float`.
pub const KHUMBU_COMPLEX_FLOAT: c_int = -4;
/// The type of a buffer of IEEE half precision, as `_Float16` and CUDA's `__half` are.
pub const KHUMBU_HALF: c_int = -5;
/// The type of a buffer of bfloat16.
pub const KHUMBU_BFLOAT16: c_int = -6;
/// The type of a buffer of `long double`.
pub const KHUMBU_LONG_DOUBLE: c_int = -7;
/// The type of a buffer of IEEE quadruple precision, as `_Float128` and Fortran's `real128` are.
pub const KHUMBU_QUAD: c_int = -8;
/// The type of a buffer of pairs of `long double`.
pub const KHUMBU_COMPLEX_LONG_DOUBLE: c_int = -9;
/// The type of a buffer of pairs of quadruple precision.
pub const KHUMBU_COMPLEX_QUAD: c_int = -10;

/// Collective: makes an empty program in `*program`, on `KHUMBU_HOST` or `KHUMBU_CUDA`. It takes over
/// `ranks`, which `khumbu_mpi` gives. If that is null, there is one rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_create(
    program: Option<&mut *mut khumbu_program>,
    name: *const c_char,
    ranks: Option<&khumbu_ranks>,
    device: c_int,
) -> c_int {
    status(|| {
        let ranks = ranks.map(|ranks| Ranks::new(*ranks).map(|ranks| Rc::new(ranks) as Rc<dyn Coordinator>));
        let program = program.ok_or_else(|| null("the place for the program"))?;
        *program = null_mut();
        if ![KHUMBU_HOST, KHUMBU_CUDA].contains(&device) {
            return Err(Error::Input(format!("the device is {device}, not KHUMBU_HOST or KHUMBU_CUDA")));
        }
        // SAFETY: the crate's contract.
        let name = unsafe { text(name, "the program's name") }?;
        let session = RefCell::new(Session::new(name, ranks.transpose()?, device == KHUMBU_CUDA)?);
        *program = Box::into_raw(Box::new(khumbu_program {
            session,
            verdict: RefCell::default(),
            thread: std::thread::current().id(),
            stop: Default::default(),
        }));
        Ok(())
    })
}

/// Frees a program, or does nothing if it is null. A tuning in a time loop saves its trials so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_destroy(program: *mut khumbu_program) -> c_int {
    // SAFETY: the crate's contract.
    match unsafe { program.as_ref() }.map(|program| with(Some(program), |_| Ok(()))) {
        Some(KHUMBU_OK) => status(|| {
            // SAFETY: `khumbu_create` boxed it, and it is not in use.
            drop(unsafe { Box::from_raw(program) });
            Ok(())
        }),
        refused => refused.unwrap_or(KHUMBU_OK),
    }
}

/// The most dimensions that a buffer may have.
const DIMENSIONS: usize = 8;

/// The type that `code` stands for, in the buffer of that name.
fn element_of(buffer: &str, code: c_int) -> Result<Element, Error> {
    let (number, count) = match code {
        KHUMBU_HALF => (Number::F16, 1),
        KHUMBU_BFLOAT16 => (Number::BF16, 1),
        KHUMBU_FLOAT => (Number::F32, 1),
        KHUMBU_DOUBLE => (Number::F64, 1),
        KHUMBU_LONG_DOUBLE => (Number::LONG_DOUBLE, 1),
        KHUMBU_QUAD => (Number::F128, 1),
        KHUMBU_COMPLEX_FLOAT => (Number::F32, 2),
        KHUMBU_COMPLEX_DOUBLE => (Number::F64, 2),
        KHUMBU_COMPLEX_LONG_DOUBLE => (Number::LONG_DOUBLE, 2),
        KHUMBU_COMPLEX_QUAD => (Number::F128, 2),
        1.. => (Number::Bytes(code as usize), 1),
        _ => return Err(Error::Input(format!("buffer {buffer:?} has the type {code}, which is no type and no size"))),
    };
    Ok(Element::Of(number, count))
}

/// A row-major array.
unsafe fn array(name: *const c_char, element: c_int, dimensions: usize, shape: *const usize) -> Result<Array, Error> {
    // SAFETY: the crate's contract.
    let name = unsafe { text(name, "a buffer's name") }?.to_owned();
    let element = element_of(&name, element)?;
    if dimensions > DIMENSIONS {
        return Err(Error::Input(format!("buffer {name:?} has more than eight dimensions")));
    }
    // SAFETY: the crate's contract.
    let shape = unsafe { list(shape, dimensions, "a buffer's shape") }?.to_vec();
    Ok(Array { name, element, shape, lower: Vec::new(), column_major: false, strides: Vec::new() })
}

/// Declares memory of yours as a row-major buffer of 0 to 8 dimensions. `element` is one of the float
/// types, or else the `sizeof` of what is compared bit for bit. Under CUDA the memory may be of any kind, but not
/// another GPU's, or the host's copy of an array that OpenACC or OpenMP keeps on the GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_buffer(
    program: Option<&khumbu_program>,
    name: *const c_char,
    data: *mut c_void,
    element: c_int,
    dimensions: usize,
    shape: *const usize,
) -> c_int {
    // SAFETY: the crate's contract.
    declaring(program, |session| unsafe { session.buffer(array(name, element, dimensions, shape)?, data) })
}

/// As `khumbu_buffer`, for any order of the dimensions in memory, and for rows with padding. `strides` has the bytes
/// from an element to the next in each dimension. What lies between the elements is never compared or changed, and may
/// hold no other buffer. Regions and messages keep to your order of the indices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_strided_buffer(
    program: Option<&khumbu_program>,
    name: *const c_char,
    data: *mut c_void,
    element: c_int,
    dimensions: usize,
    shape: *const usize,
    strides: *const isize,
) -> c_int {
    // SAFETY: the crate's contract.
    declaring(program, |session| unsafe {
        session.buffer(with_strides(array(name, element, dimensions, shape)?, strides)?, data)
    })
}

/// `strides` must have an entry for each dimension.
unsafe fn with_strides(mut array: Array, strides: *const isize) -> Result<Array, Error> {
    // SAFETY: the caller's promise.
    let strides = unsafe { list(strides, array.shape.len(), "a buffer's strides") }?;
    if strides.iter().zip(&array.shape).any(|(&stride, &size)| stride < 0 && size > 1) && !array.shape.contains(&0) {
        let name = array.name;
        return Err(Error::Input(format!(
            "buffer {name:?} is reversed along a dimension; declare it as it lies in memory"
        )));
    }
    array.strides = strides.iter().map(|stride| stride.unsigned_abs()).collect();
    Ok(array)
}

/// As `khumbu_buffer`, but column-major, with each dimension's first index in `lower`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_fortran_array(
    program: Option<&khumbu_program>,
    name: *const c_char,
    data: *mut c_void,
    element: c_int,
    dimensions: usize,
    shape: *const usize,
    lower: *const isize,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { khumbu_fortran_section(program, name, data, element, dimensions, shape, lower, std::ptr::null()) }
}

/// The same, with strides as for `khumbu_strided_buffer` unless that pointer is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_fortran_section(
    program: Option<&khumbu_program>,
    name: *const c_char,
    data: *mut c_void,
    element: c_int,
    dimensions: usize,
    shape: *const usize,
    lower: *const isize,
    strides: *const isize,
) -> c_int {
    declaring(program, |session| {
        // SAFETY: the crate's contract.
        let (array, lower) =
            unsafe { (array(name, element, dimensions, shape)?, list(lower, dimensions, "a lower bound")?) };
        let array = Array { lower: lower.to_vec(), column_major: true, ..array };
        // SAFETY: the crate's contract.
        unsafe { session.buffer(if strides.is_null() { array } else { with_strides(array, strides)? }, data) }
    })
}

/// For the Fortran module: where the elements of an array are.
#[repr(C)]
pub struct khumbu_fortran_memory {
    /// The first element.
    pub data: *mut c_void,
    /// The size of an element.
    pub bytes: isize,
    /// As for `khumbu_strided_buffer`.
    pub strides: [isize; 8],
}

/// For the Fortran module: the memory of an array of `rank` dimensions. `array` and `probe` are C descriptors.
/// `probe` is of a contiguous array of 2 by 2 elements of an odd size.
// Only the C descriptor shows the stride of a component such as `cells%heat`, and compilers lay that descriptor out
// differently. But each begins with the address and the element's size, so the probe shows where the strides are: in the
// next words that hold once and twice that size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_fortran_memory_of(
    array: *const c_void,
    rank: c_int,
    probe: *const c_void,
) -> khumbu_fortran_memory {
    const ELEMENT_SIZE: usize = 1;
    // SAFETY: no word is read beyond a descriptor's last stride.
    let word = |descriptor: *const c_void, place: usize| unsafe { descriptor.cast::<isize>().add(place).read() };
    let [first, second] = [1, 2].map(|elements| {
        let stride = elements * word(probe, ELEMENT_SIZE);
        (ELEMENT_SIZE + 1..).find(|&place| word(probe, place) == stride).expect("the probe has two dimensions")
    });
    let stride =
        |dimension| if dimension < rank as usize { word(array, first + dimension * (second - first)) } else { 0 };
    let data = std::ptr::with_exposed_provenance_mut(word(array, 0) as usize);
    khumbu_fortran_memory { data, bytes: word(array, ELEMENT_SIZE), strides: std::array::from_fn(stride) }
}

/// Describes a member of the structs in a buffer: `count` values of the type `element`, as for `khumbu_buffer`, from
/// byte `offset` on. Once a buffer has fields, only they are compared, and all other bytes count as padding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_field(
    program: Option<&khumbu_program>,
    buffer: *const c_char,
    name: *const c_char,
    offset: usize,
    element: c_int,
    count: usize,
) -> c_int {
    declaring(program, |session| {
        // SAFETY: the crate's contract.
        let (buffer, name) = unsafe { (text(buffer, "a buffer's name")?, text(name, "a field's name")?) };
        session.field(buffer, name, offset, element_of(buffer, element)?, count)
    })
}

unsafe fn op(
    program: Option<&khumbu_program>,
    kind: Kind,
    name: *const c_char,
    clauses: *const c_char,
    callback: Option<Callback>,
) -> c_int {
    declaring(program, |session| {
        // SAFETY: the crate's contract.
        let (name, clauses) =
            unsafe { (text(name, "an op's name")?, if clauses.is_null() { "" } else { text(clauses, "a clause")? }) };
        session.op(name, kind, clauses, callback).map(drop)
    })
}

/// Adds an op that is queued on a stream. Its edges follow, in the order of declaration, from clauses such
/// as `reads u[0:3], f; writes v[1, 1:-1]; accumulates norm; after fill; uses block`. With the clause
/// "replayable" it promises the same work whenever its buffers and parameters are the same, which a CUDA graph may replay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_device(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Device, name, clauses, closure(callback, user)) }
}

/// Adds an op that is done when it returns. If it blocks on other ranks, it has the clause
/// "collective", or, for a send, "channel NAME".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_host(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Host, name, clauses, closure(callback, user)) }
}

/// Adds an op that starts sends or receives. It has the clause "channel NAME", or "collective" if it starts a
/// nonblocking collective. It holds its buffers until its wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_post(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Post, name, clauses, closure(callback, user)) }
}

/// Adds the op that completes one post or several. It has the clause "for POST" or "for POST, POST".
/// It may also unpack what has come, with "reads" and "writes" of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_wait(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Wait, name, clauses, closure(callback, user)) }
}

/// Opens a choice. Each op or compound up to `khumbu_end` is an alternative; the first is the baseline's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_begin_choice(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Choice, name, clauses, None) }
}

/// Opens a group of ops, whose names and channels get the prefix "NAME/".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_begin_compound(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { op(program, Kind::Compound, name, clauses, None) }
}

/// Closes the latest choice or compound.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_end(program: Option<&khumbu_program>) -> c_int {
    declaring(program, Session::end)
}

unsafe fn add_parameter<T: Copy + Into<i64> + 'static>(
    program: Option<&khumbu_program>,
    name: *const c_char,
    count: usize,
    values: *const T,
    chosen: *mut T,
) -> c_int {
    declaring(program, |session| {
        // SAFETY: the crate's contract.
        let (name, values) =
            unsafe { (text(name, "a parameter's name")?, list(values, count, "its list of values")?.to_vec()) };
        let chosen = std::ptr::NonNull::new(chosen).ok_or_else(|| null("the place for a parameter's value"))?;
        let listed = values.iter().map(|&value| khumbu::graph::Value::Integer(value.into())).collect();
        // SAFETY: it outlives the program, and no op runs while a schedule is loaded.
        let set = move |index: usize| values.get(index).into_iter().for_each(|&value| unsafe { chosen.write(value) });
        set(0);
        session.parameter(name, listed, set)
    })
}

/// Adds a parameter, whose first value is the baseline's. `*chosen` is set to the schedule's value,
/// now and whenever that changes, so it must outlive the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_parameter(
    program: Option<&khumbu_program>,
    name: *const c_char,
    count: usize,
    values: *const c_int,
    chosen: *mut c_int,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { add_parameter(program, name, count, values, chosen) }
}

/// As `khumbu_parameter`, for integers of 64 bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_parameter64(
    program: Option<&khumbu_program>,
    name: *const c_char,
    count: usize,
    values: *const c_longlong,
    chosen: *mut c_longlong,
) -> c_int {
    // SAFETY: the crate's contract.
    unsafe { add_parameter(program, name, count, values, chosen) }
}

/// Adds a condition on the parameters that every schedule must meet, such as "x * y <= 1024".
/// The first values must meet it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_constraint(program: Option<&khumbu_program>, expression: *const c_char) -> c_int {
    // SAFETY: the crate's contract.
    let expression = unsafe { text(expression, "a constraint") };
    declaring(program, |session| expression.and_then(|text| session.hook(|program| program.constraint(text))))
}

/// Says that all values of a choice or a parameter give the same result, so that
/// `khumbu_tune_online` may vary it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_equivalent(program: Option<&khumbu_program>, name: *const c_char) -> c_int {
    // SAFETY: the crate's contract.
    let name = unsafe { text(name, "a choice's name") };
    declaring(program, |session| name.and_then(|name| session.hook(|program| program.equivalent(name))))
}

/// Marks a buffer that must match the baseline's; if none is marked, all that are written must. If a step
/// writes all of it without reading it, a non-zero `rewritten` has it poisoned before each check.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_output(
    program: Option<&khumbu_program>,
    name: *const c_char,
    rewritten: c_int,
) -> c_int {
    // SAFETY: the crate's contract.
    declaring(program, |session| session.output(unsafe { text(name, "an output's name") }?, rewritten != 0))
}

/// Sets the schedule to beat: all ops in order, each with its stream if not 0, as in "top@1, bulk, sum".
/// On a GPU, "top@1, bulk, sum; high_priority 1" also gives stream 1 high priority.
/// Without one it is the order of declaration, on one stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_baseline(program: Option<&khumbu_program>, order: *const c_char) -> c_int {
    // SAFETY: the crate's contract.
    declaring(program, |session| session.baseline(unsafe { text(order, "the baseline") }?))
}

/// Registers the step as your code has it today. It does one whole step on the program's buffers, and gets a
/// null stream and the tag -1. It gives the result that schedules must match and the time that they must beat,
/// and `khumbu_step` calls it for as long as no schedule has been shown to be faster.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_original(
    program: Option<&khumbu_program>,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    let step = unsafe { closure(callback, user) }.ok_or_else(|| null("the callback"));
    declaring(program, |session| {
        let step = step?;
        session.hook(|program| program.original(move |_| step(null_mut(), -1)))
    })
}

/// Sets untimed code that resets state outside the buffers. Tuning restores the buffers itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_on_reset(
    program: Option<&khumbu_program>,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    let hook = unsafe { closure(callback, user) }.ok_or_else(|| null("the callback"));
    declaring(program, |session| {
        hook.and_then(|hook| session.hook(|program| program.on_reset(move |_| hook(null_mut(), -1))))
    })
}

/// Sets an untimed check of the result of one step from the reset state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_verify(
    program: Option<&khumbu_program>,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    // SAFETY: the crate's contract.
    let hook = unsafe { closure(callback, user) }.ok_or_else(|| null("the callback"));
    declaring(program, |session| {
        hook.and_then(|hook| session.hook(|program| program.verify(move |_| hook(null_mut(), -1))))
    })
}

/// Makes tuning reset the program after at most this many steps, for a step that updates in place.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_longest_batch(program: Option<&khumbu_program>, steps: usize) -> c_int {
    declaring(program, |session| session.hook(|program| program.longest_batch(steps)))
}

/// Lets the host device run device ops on threads of its own, and side by side. They must then be safe to run at the
/// same time, and need nothing of the calling thread but its floating-point mode. Under CUDA it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_allow_threads(program: Option<&khumbu_program>) -> c_int {
    declaring(program, Session::allow_threads)
}

/// Makes the program use a `cudaStream_t` of yours, which must outlive it, before it makes its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_adopt_stream(program: Option<&khumbu_program>, stream: *mut c_void) -> c_int {
    // SAFETY: the crate's contract.
    declaring(program, |session| unsafe { session.adopt_stream(stream) })
}
