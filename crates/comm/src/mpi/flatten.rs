//! From an MPI datatype back to runs of numbers, through its envelope.

use std::ffi::c_int;
use std::sync::OnceLock;

use ::mpi::ffi::{self, MPI_Aint, MPI_Datatype};

use super::calls::output;
use crate::{Datatype, Distribution, Error, Order, Primitive, Result};

#[derive(Clone, Copy, PartialEq)]
enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Resized,
    Subarray,
    Darray,
}

/// The counts of a type's integers, addresses and types, and its combiner's code.
///
/// # Safety
/// `raw` must be a valid datatype.
unsafe fn envelope(raw: MPI_Datatype) -> Result<[c_int; 4]> {
    let [mut integers, mut addresses, mut types, mut code] = [0; 4];
    // SAFETY: the caller's promise.
    unsafe { call!(MPI_Type_get_envelope(raw, &mut integers, &mut addresses, &mut types, &mut code)) }?;
    Ok([integers, addresses, types, code])
}

/// Libraries name and number the combiners differently, so this makes a type of each kind, and asks.
fn combiners() -> Result<Vec<(c_int, Combiner)>> {
    // SAFETY: MPI's constants never change.
    let old = unsafe { ffi::RSMPI_INT32_T };
    let (one, two, zero, address, order) = (&1, &2, &0, &0, ffi::MPI_ORDER_C as c_int);
    let (dealt, by) = (&(ffi::MPI_DISTRIBUTE_BLOCK as c_int), &(ffi::MPI_DISTRIBUTE_DFLT_DARG as c_int));
    // SAFETY: each call has valid arguments, and arrays of the one entry that it is told of.
    let samples = unsafe {
        [
            (Combiner::Dup, output(|new| call!(MPI_Type_dup(old, new)))),
            (Combiner::Contiguous, output(|new| call!(MPI_Type_contiguous(2, old, new)))),
            (Combiner::Vector, output(|new| call!(MPI_Type_vector(2, 1, 2, old, new)))),
            (Combiner::Hvector, output(|new| call!(MPI_Type_create_hvector(2, 1, 8, old, new)))),
            (Combiner::Indexed, output(|new| call!(MPI_Type_indexed(1, two, zero, old, new)))),
            (Combiner::Hindexed, output(|new| call!(MPI_Type_create_hindexed(1, two, address, old, new)))),
            (Combiner::IndexedBlock, output(|new| call!(MPI_Type_create_indexed_block(1, 2, zero, old, new)))),
            (Combiner::HindexedBlock, output(|new| call!(MPI_Type_create_hindexed_block(1, 2, address, old, new)))),
            (Combiner::Struct, output(|new| call!(MPI_Type_create_struct(1, two, address, &old, new)))),
            (Combiner::Resized, output(|new| call!(MPI_Type_create_resized(old, 0, 8, new)))),
            (Combiner::Subarray, output(|new| call!(MPI_Type_create_subarray(1, two, one, zero, order, old, new)))),
            (
                Combiner::Darray,
                output(|new| call!(MPI_Type_create_darray(1, 0, 1, two, dealt, by, one, order, old, new))),
            ),
        ]
    };
    // SAFETY: the type is predefined.
    let mut codes = vec![(unsafe { envelope(old) }?[3], Combiner::Named)];
    for (combiner, sample) in samples {
        let mut sample = sample?;
        // SAFETY: the type was just made.
        codes.push((unsafe { envelope(sample) }?[3], combiner));
        // SAFETY: likewise.
        unsafe { call!(MPI_Type_free(&mut sample)) }?;
    }
    Ok(codes)
}

/// The layout of any MPI datatype, named or derived.
///
/// # Errors
/// For Fortran's parameterised types, and types whose parts MPI does not name.
pub fn flatten(datatype: &impl ::mpi::raw::AsRaw<Raw = MPI_Datatype>) -> Result<Datatype> {
    static COMBINERS: OnceLock<Result<Vec<(c_int, Combiner)>>> = OnceLock::new();
    // SAFETY: `AsRaw` promises a valid handle.
    unsafe { decode(datatype.as_raw(), COMBINERS.get_or_init(combiners).as_ref().map_err(Clone::clone)?) }
}

/// # Safety
/// `raw` must be a valid datatype.
unsafe fn decode(raw: MPI_Datatype, codes: &[(c_int, Combiner)]) -> Result<Datatype> {
    let (mut lower, mut extent): (MPI_Aint, MPI_Aint) = (0, 0);
    // SAFETY: the caller's promise.
    let [integers, addresses, types, code] =
        unsafe { call!(MPI_Type_get_extent(raw, &mut lower, &mut extent)).and(envelope(raw)) }?;
    let unknown = || Error::Usage(format!("cannot flatten a datatype whose combiner is {code}"));
    let combiner = codes.iter().find(|known| known.0 == code).ok_or_else(unknown)?.1;
    let flat = if combiner == Combiner::Named {
        // SAFETY: the caller's promise.
        unsafe { named(raw) }?
    } else {
        let (mut numbers, mut places, mut parts) =
            (vec![0; integers as usize], vec![0; addresses as usize], vec![raw; types as usize]);
        // SAFETY: the arrays have the sizes that the envelope gave.
        unsafe {
            call!(MPI_Type_get_contents(
                raw,
                integers,
                addresses,
                types,
                numbers.as_mut_ptr(),
                places.as_mut_ptr(),
                parts.as_mut_ptr()
            ))
        }?;
        // SAFETY: MPI has just returned each part, and those that are derived are ours to free.
        let take = |mut part: MPI_Datatype| unsafe {
            let flat = decode(part, codes);
            if envelope(part)?[3] != codes[0].0 {
                call!(MPI_Type_free(&mut part))?;
            }
            flat
        };
        let parts: Vec<_> = parts.into_iter().map(take).collect();

        derived(
            combiner,
            &numbers,
            &places.into_iter().map(bytes).collect::<Vec<_>>(),
            &parts.into_iter().collect::<Result<Vec<_>>>()?,
        )?
    };
    // MPI pads structs, and its word on the extent is the one that counts.
    Ok(flat.resized(bytes(lower), bytes(extent)))
}

#[allow(clippy::unnecessary_cast, reason = "the type differs between MPI libraries")]
fn bytes(address: MPI_Aint) -> isize {
    address as isize
}

/// The arguments are laid out as in the standard's section on decoding a datatype.
fn derived(combiner: Combiner, numbers: &[c_int], places: &[isize], parts: &[Datatype]) -> Result<Datatype> {
    let (size, offset) = (|index: usize| numbers[index] as usize, |index: usize| numbers[index] as isize);
    let order =
        || if numbers.last() == Some(&(ffi::MPI_ORDER_C as c_int)) { Order::RowMajor } else { Order::ColumnMajor };
    let Some(inner) = parts.first() else { return Ok(Datatype::structure([])) };
    Ok(match combiner {
        Combiner::Named | Combiner::Dup | Combiner::Resized => inner.clone(),
        Combiner::Contiguous => inner.contiguous(size(0)),
        Combiner::Vector => inner.vector(size(0), size(1), offset(2)),
        Combiner::Hvector => inner.hvector(size(0), size(1), places[0]),
        Combiner::Indexed => inner.indexed((1..=size(0)).map(|block| (offset(size(0) + block), size(block)))),
        Combiner::Hindexed => inner.hindexed((0..size(0)).map(|block| (places[block], size(1 + block)))),
        Combiner::IndexedBlock => inner.indexed((0..size(0)).map(|block| (offset(2 + block), size(1)))),
        Combiner::HindexedBlock => inner.hindexed(places.iter().map(|&place| (place, size(1)))),
        Combiner::Struct => {
            Datatype::structure((0..size(0)).map(|block| (places[block], size(1 + block), &parts[block])))
        }
        Combiner::Subarray => {
            let dimension = |index: usize| {
                let [whole, length, start] = [0, 1, 2].map(|array| size(1 + array * size(0) + index));
                (whole, start..start + length)
            };
            inner.subarray(&(0..size(0)).map(dimension).collect::<Vec<_>>(), order())?
        }
        Combiner::Darray => {
            // The grid of ranks is row-major, whatever the array's order.
            let (mut below, count) = (size(0), size(2));
            let dimension = |index: usize| {
                let [whole, how, argument, ranks] = [0, 1, 2, 3].map(|array| numbers[3 + array * count + index]);
                let (whole, ranks) = (whole as usize, ranks as usize);
                below /= ranks;
                let (block, ranks) = match argument == ffi::MPI_DISTRIBUTE_DFLT_DARG as c_int {
                    _ if how == ffi::MPI_DISTRIBUTE_NONE as c_int => (whole, 1),
                    true if how == ffi::MPI_DISTRIBUTE_BLOCK as c_int => (whole.div_ceil(ranks), ranks),
                    true => (1, ranks),
                    false => (argument as usize, ranks),
                };
                Distribution { size: whole, block, ranks, rank: size(1) / below % ranks }
            };
            inner.darray(&(0..count).map(dimension).collect::<Vec<_>>(), order())?
        }
    })
}

/// # Safety
/// `raw` must be a predefined datatype.
unsafe fn named(raw: MPI_Datatype) -> Result<Datatype> {
    let (mut name, mut length) = (vec![0u8; ffi::MPI_MAX_OBJECT_NAME as usize], 0);
    // SAFETY: the caller's promise, and the buffer has the size that MPI asks for.
    let size = unsafe {
        call!(MPI_Type_get_name(raw, name.as_mut_ptr().cast(), &mut length))
            .and(output(|size| call!(MPI_Type_size(raw, size))))
    }? as u8;
    let name = String::from_utf8_lossy(&name[..length as usize]).into_owned();
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let number = |bytes: u8| match () {
        () if has(&["FLOAT", "DOUBLE", "REAL", "COMPLEX"]) => Datatype::from(Primitive::Float(bytes)),
        () if has(&["UNSIGNED", "UINT", "BYTE", "BOOL", "PACKED"]) => Primitive::Unsigned(bytes).into(),
        () => Primitive::Signed(bytes).into(),
    };
    Ok(match name.as_str() {
        _ if size == 0 => Datatype::structure([]),
        _ if has(&["COMPLEX", "MPI_2"]) => number(size / 2).contiguous(2),
        // The pairs of MPI_MINLOC: a value, then an aligned int.
        "MPI_FLOAT_INT" | "MPI_DOUBLE_INT" | "MPI_LONG_DOUBLE_INT" | "MPI_LONG_INT" | "MPI_SHORT_INT" => {
            Datatype::structure([
                (0, 1, &number(size - 4)),
                ((size - 4).max(4).into(), 1, &Primitive::Signed(4).into()),
            ])
        }
        _ => number(size),
    })
}
