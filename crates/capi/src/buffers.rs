//! Declaring buffers: their types, and how their elements lie in memory.

use std::ffi::{c_char, c_int, c_void};

use khumbu::Error;
use khumbu_front::{Array, Element, Number};

use crate::boundary::{declaring, list, text};
use crate::khumbu_program;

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
